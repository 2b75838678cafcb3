//! A client's text as tokens, and its parameters.

use std::ops::Range;

use sqlparser::dialect::GenericDialect;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use weir_core::{Error, Result};

const MAX_PARAMETERS: usize = u16::MAX as usize;

/// Text that cannot be split has none; parsing it will say why.
pub fn tokens(text: &str) -> Vec<TokenWithSpan> {
    if weir_sql::check_length(text).is_err() {
        return Vec::new();
    }
    let mut tokens = Tokenizer::new(&GenericDialect, text).tokenize_with_location().unwrap_or_default();
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    tokens
}

pub fn keyword(token: &Token) -> Keyword {
    if let Token::Word(word) = token { word.keyword } else { Keyword::NoKeyword }
}

pub struct Placeholder {
    /// From 0.
    pub number: usize,
    bytes: Range<usize>,
    /// It stands in `ANY(…)` or `ALL(…)`.
    pub is_list: bool,
}

pub fn placeholders(text: &str, tokens: &[TokenWithSpan]) -> Result<Vec<Placeholder>> {
    let (mut found, mut characters, mut at) = (Vec::new(), text.char_indices().peekable(), (1, 1));
    for (index, TokenWithSpan { token, span }) in tokens.iter().enumerate() {
        let Token::Placeholder(name) = token else { continue };
        let Some(number) = name.strip_prefix('$').and_then(|digits| digits.parse::<usize>().ok()) else {
            continue;
        };
        if !(1..=MAX_PARAMETERS).contains(&number) {
            return Err(Error::new(
                "syntax",
                format!("parameters are numbered from $1 to ${MAX_PARAMETERS}"),
            ));
        }
        while let Some((_, character)) = characters.next_if(|_| at < (span.start.line, span.start.column)) {
            at = if character == '\n' { (at.0 + 1, 1) } else { (at.0, at.1 + 1) };
        }
        let start = characters.peek().map_or(text.len(), |(start, _)| *start);
        let is_list = index >= 2
            && matches!(keyword(&tokens[index - 2].token), Keyword::ANY | Keyword::ALL)
            && tokens[index - 1].token == Token::LParen;
        found.push(Placeholder { number: number - 1, bytes: start..start + name.len(), is_list });
    }
    Ok(found)
}

/// Puts SQL in the place of each placeholder for which `sql` has some.
pub fn substitute<'a>(
    text: &str,
    placeholders: &[Placeholder],
    sql: impl Fn(usize) -> Option<&'a str>,
) -> String {
    let (mut done, mut from) = (String::new(), 0);
    for placeholder in placeholders {
        if let Some(sql) = sql(placeholder.number) {
            // The spaces keep a minus or a quote from joining the one before it.
            done.extend([&text[from..placeholder.bytes.start], " ", sql, " "]);
            from = placeholder.bytes.end;
        }
    }
    done + &text[from..]
}
