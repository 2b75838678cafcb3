//! What a text may ask of the parser and the planner. A tree of SQL is walked by recursion, and an overflow of
//! the stack would end every flow; and some short texts take time and memory that double with each level.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};
use weir_core::{Error, Place, Result};

const MOST_TOKENS: usize = 1_000_000;
/// Operators and keywords in one expression. Twice as many may be around it.
const MOST_OPERATORS: usize = 4000;
const MOST_COMBINATIONS: usize = 500;
/// The parser gives up a little deeper.
const MOST_BRACKETS: usize = 45;
const MOST_DOUBLINGS: usize = 16;
const MOST_CUBED: usize = 12;

/// Counts roughly, before the tokens take their hundred bytes each.
pub fn check_length(text: &str) -> Result<()> {
    if text.len() <= MOST_TOKENS {
        return Ok(());
    }
    let (mut rest, mut tokens) = (text.as_bytes(), 0);
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii();
    while let [first, more @ ..] = rest {
        let length = match (first, more.first()) {
            (b'\'' | b'"' | b'`', _) => {
                Some(more.iter().position(|byte| byte == first).map_or(0, |at| at + 1))
            }
            (b'E' | b'e', Some(b'\'')) => {
                let mut is_escaped = true;
                let ends = |&byte: &u8| {
                    let was_escaped = is_escaped;
                    is_escaped = !was_escaped && byte == b'\\';
                    !was_escaped && byte == b'\''
                };
                more.iter().position(ends).map(|at| at + 1)
            }
            (b'-', Some(b'-')) => more.iter().position(|byte| *byte == b'\n'),
            (b'/', Some(b'*')) => more.windows(2).position(|pair| pair == b"*/").map(|at| at + 2),
            (b'$', Some(b'$')) => more[1..].windows(2).position(|pair| pair == b"$$").map(|at| at + 3),
            _ if is_word(first) => more.iter().position(|byte| !is_word(byte)),
            _ => Some(0),
        };
        (rest, tokens) = (&more[length.unwrap_or(more.len())..], tokens + 1);
    }
    if tokens <= MOST_TOKENS {
        return Ok(());
    }
    let error = Error::new("limit", format!("the text has more than {MOST_TOKENS} words, signs and spaces"));
    Err(error.fix("split it, or load so many values from a file"))
}

/// What stands between a pair of brackets.
#[derive(Default)]
struct Level {
    /// The word before it.
    opener: Option<Keyword>,
    items: usize,
    /// Since its last comma; and the most that anything within it has had.
    operators: usize,
    inner: usize,
    /// How often planning copies the most copied part: of all of it, of its present item, and of its last bracket.
    doublings: [usize; 3],
    lists_tables: bool,
    /// Of a type: its open `<`, and the `[]` or `INTERVAL` in a row.
    angles: usize,
    suffixes: usize,
}

#[derive(Default)]
struct Shape {
    outer: Vec<Level>,
    level: Level,
    combinations: usize,
}

fn keyword(token: &Token) -> Option<Keyword> {
    if let Token::Word(word) = token { Some(word.keyword) } else { None }
}

impl Shape {
    fn take(&mut self, before: &Token, token: &Token) {
        use Keyword::*;
        let level = &mut self.level;
        match (keyword(before), token) {
            (Some(ARRAY | STRUCT | MAP), Token::Lt) => level.angles += 1,
            (Some(INTERVAL), _) => level.suffixes += usize::from(keyword(token) == Some(INTERVAL)),
            (_, Token::Gt) => level.angles = level.angles.saturating_sub(1),
            (_, Token::ShiftRight) => level.angles = level.angles.saturating_sub(2),
            (_, Token::LBracket) if *before == Token::RBracket => level.suffixes += 1,
            (_, Token::LBracket | Token::RBracket) => {}
            _ => level.suffixes = 0,
        }
        match (token, keyword(token)) {
            (Token::SemiColon, _) => *self = Self::default(),
            (Token::LParen | Token::LBracket | Token::LBrace, _) => {
                let is_like_coalesce =
                    |word: &str| ["nvl", "ifnull"].iter().any(|it| it.eq_ignore_ascii_case(word));
                let opener = match before {
                    Token::Word(word) if is_like_coalesce(&word.value) => Some(COALESCE),
                    _ => keyword(before),
                };
                level.operators += 1;
                self.combinations += usize::from(opener == Some(AS));
                self.outer.push(std::mem::replace(level, Level { opener, ..Level::default() }));
            }
            (Token::RParen | Token::RBracket | Token::RBrace, _) => {
                let closed = std::mem::replace(level, self.outer.pop().unwrap_or_default());
                let own = closed.doublings[0].max(closed.doublings[1]);
                level.inner = level.inner.max(closed.operators + closed.inner);
                (level.doublings[1], level.doublings[2]) = (level.doublings[1].max(own), own);
            }
            (Token::Comma, _) | (_, Some(WHEN)) => {
                let [all, item, _] = level.doublings;
                level.doublings = [all.max(item + usize::from(level.opener == Some(COALESCE))), 0, 0];
                (level.operators, level.inner) = (0, level.inner.max(level.operators));
                level.items += usize::from(*token == Token::Comma);
                self.combinations += usize::from(level.lists_tables && *token == Token::Comma);
            }
            (Token::Number(..) | Token::SingleQuotedString(_), _) | (_, Some(NoKeyword)) => {}
            (_, word) => {
                level.operators += 1;
                self.combinations += usize::from(matches!(word, Some(UNION | INTERSECT | EXCEPT | JOIN)));
                match word {
                    Some(BETWEEN) => level.doublings[1] = level.doublings[1].max(level.doublings[2] + 1),
                    Some(FROM) => level.lists_tables = keyword(before) != Some(DISTINCT),
                    Some(SELECT | WHERE | BY | WINDOW | WITH) => level.lists_tables = false,
                    _ => {}
                }
            }
        }
    }

    /// The limit that it has passed, and the way out.
    fn excess(&self) -> Option<(String, &'static str)> {
        let (level, steps) =
            (&self.level, "compute its parts in steps, with WITH or in transformations of their own");
        // The parser reads what a cast holds twice if there is a mistake in it.
        let casts =
            self.outer.iter().filter(|it| matches!(it.opener, Some(Keyword::CAST | Keyword::TRY_CAST)));
        Some(if level.operators > MOST_OPERATORS || level.operators + level.inner > 2 * MOST_OPERATORS {
            (format!("{MOST_OPERATORS} operators in an expression"), "use IN (…) or VALUES for long lists")
        } else if self.combinations > MOST_COMBINATIONS {
            (
                format!("{MOST_COMBINATIONS} joins, unions and WITH queries"),
                "use IN (…) or VALUES for long lists",
            )
        } else if self.outer.len() + level.angles + level.suffixes > MOST_BRACKETS {
            (format!("{MOST_BRACKETS} levels of brackets"), steps)
        } else if level.doublings[0].max(level.doublings[1]).max(casts.count()) > MOST_DOUBLINGS {
            (format!("{MOST_DOUBLINGS} levels of CAST, COALESCE or BETWEEN"), steps)
        } else if level.opener == Some(Keyword::CUBE) && level.items >= MOST_CUBED {
            (format!("{MOST_CUBED} items in a CUBE"), "name the combinations that you need in GROUPING SETS")
        } else {
            return None;
        })
    }
}

/// `tokens` are without white space.
pub fn check_depth(file: &str, tokens: &[TokenWithSpan]) -> Result<()> {
    let (mut shape, mut before) = (Shape::default(), &Token::EOF);
    for TokenWithSpan { token, span } in tokens {
        shape.take(std::mem::replace(&mut before, token), token);
        if let Some((limit, fix)) = shape.excess() {
            let place = Place { file: file.into(), line: span.start.line, column: span.start.column };
            return Err(Error::new("limit", format!("the statement is too deep: the limit is {limit}"))
                .at(&place)
                .fix(fix));
        }
    }
    Ok(())
}
