//! The tokens of a batch, and a cursor over them.

use crate::error::{Fault, Outcome, fail, fault};

/// Words that cannot be a name unless they are quoted.
const RESERVED: &str = "add all alter and any as asc authorization backup begin between break by case check \
    clustered collate column commit constraint continue convert create cross database declare default delete \
    deny desc distinct drop else end except exec execute exists fetch file for foreign from full function \
    grant group having identity if in index inner insert intersect into is join key kill left like \
    nonclustered not null of off on option or order outer over percent plan primary print proc procedure \
    raiserror reconfigure references restore return revoke right rollback rule schema select set table then \
    to top tran transaction truncate union unique update use user values view waitfor when where while with";

#[derive(Debug, Clone, PartialEq)]
pub enum Token {
    Word(String),
    Quoted(String),
    Variable(String),
    Number(String),
    /// With whether it has the prefix `N`.
    Text(String, bool),
    Bytes(Vec<u8>),
    Symbol(&'static str),
    End,
}

pub struct Parser<'a> {
    text: &'a str,
    /// Each with where it starts.
    tokens: Vec<(Token, usize)>,
    pub next: usize,
}

/// The text up to `close`, which stands for itself when it is doubled, and the length with both ends.
fn enclosed(text: &str, close: char) -> Outcome<(String, usize)> {
    let (mut inner, mut rest) = (String::new(), &text[1..]);
    loop {
        let (part, after) = rest.split_once(close).ok_or_else(|| fault(105, "Unclosed quotation mark."))?;
        inner += part;
        match after.strip_prefix(close) {
            Some(more) => (inner, rest) = (format!("{inner}{close}"), more),
            None => return Ok((inner, text.len() - after.len())),
        }
    }
}

/// The token at the start of `text`, unless that is blank or a comment, and its length.
fn scan(text: &str) -> Outcome<(Option<Token>, usize)> {
    const SYMBOLS: [&str; 22] = [
        "<=", ">=", "<>", "!=", "::", "+=", "=", "<", ">", "+", "-", "*", "/", "%", "&", "|", "^", "(", ")",
        ",", ".", ";",
    ];
    let run = |from: usize, part: fn(char) -> bool| {
        text[from..].find(|c| !part(c)).map_or(text.len(), |at| from + at)
    };
    let first = text.chars().next().unwrap_or(' ');
    let (token, length) = match first {
        _ if first.is_whitespace() => return Ok((None, first.len_utf8())),
        '-' if text.starts_with("--") => return Ok((None, run(0, |c| c != '\n' && c != '\r'))),
        '/' if text.starts_with("/*") => return Ok((None, text.find("*/").map_or(text.len(), |at| at + 2))),
        '\'' => enclosed(text, '\'').map(|(inner, length)| (Token::Text(inner, false), length))?,
        'N' if text.starts_with("N'") => {
            enclosed(&text[1..], '\'').map(|(inner, it)| (Token::Text(inner, true), it + 1))?
        }
        '[' | '"' => enclosed(text, if first == '[' { ']' } else { '"' })
            .map(|(inner, it)| (Token::Quoted(inner), it))?,
        '0' if text.starts_with("0x") => {
            let length = run(2, |c| c.is_ascii_hexdigit());
            let digits = "0".repeat(length % 2) + &text[2..length];
            (Token::Bytes(hex::decode(digits).unwrap_or_default()), length)
        }
        '0'..='9' => {
            let mut length = run(0, |c| c.is_ascii_digit() || c == '.');
            if text[length..].starts_with(['e', 'E']) {
                length = run(length + 1 + usize::from(text[length + 1..].starts_with(['+', '-'])), |c| {
                    c.is_ascii_digit()
                });
            }
            (Token::Number(text[..length].into()), length)
        }
        _ if first.is_alphabetic() || "_@$".contains(first) => {
            let length = run(0, |c| c.is_alphanumeric() || "_@$#".contains(c));
            let word = &text[..length];
            (
                if first == '@' { Token::Variable(word.to_lowercase()) } else { Token::Word(word.into()) },
                length,
            )
        }
        _ => match SYMBOLS.iter().find(|symbol| text.starts_with(**symbol)) {
            Some(symbol) => (Token::Symbol(symbol), symbol.len()),
            None => return fail(102, format!("Incorrect syntax near '{first}'.")),
        },
    };
    Ok((Some(token), length))
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str) -> Outcome<Self> {
        let (mut tokens, mut at) = (Vec::new(), 0);
        while at < text.len() {
            let (token, length) = scan(&text[at..])?;
            tokens.extend(token.map(|token| (token, at)));
            at += length;
        }
        Ok(Self { text, tokens, next: 0 })
    }

    pub fn peek(&self) -> &Token {
        self.peek_at(0)
    }

    pub fn peek_at(&self, ahead: usize) -> &Token {
        self.tokens.get(self.next + ahead).map_or(&Token::End, |(token, _)| token)
    }

    pub fn take(&mut self) -> Token {
        let token = self.peek().clone();
        self.next += 1;
        token
    }

    /// The text from the token `first` to the next one.
    pub fn text_from(&self, first: usize) -> String {
        let start = |index: usize| self.tokens.get(index).map_or(self.text.len(), |(_, at)| *at);
        self.text[start(first)..start(self.next)].trim().into()
    }

    /// Whether these keywords and symbols, with spaces between them, come next.
    pub fn sees(&self, words: &str) -> bool {
        words.split(' ').enumerate().all(|(ahead, wanted)| match self.peek_at(ahead) {
            Token::Word(word) => word.eq_ignore_ascii_case(wanted),
            Token::Symbol(symbol) => *symbol == wanted,
            _ => false,
        })
    }

    pub fn eat(&mut self, words: &str) -> bool {
        let found = self.sees(words);
        self.next += if found { words.split(' ').count() } else { 0 };
        found
    }

    pub fn expect(&mut self, words: &str) -> Outcome {
        if self.eat(words) { Ok(()) } else { Err(self.unexpected()) }
    }

    pub fn one_of(&mut self, choices: &[&'static str]) -> Option<&'static str> {
        choices.iter().copied().find(|words| self.eat(words))
    }

    pub fn expect_one_of(&mut self, choices: &[&'static str]) -> Outcome<&'static str> {
        self.one_of(choices).ok_or_else(|| self.unexpected())
    }

    pub fn unexpected(&self) -> Fault {
        let rest = self.tokens.get(self.next).map_or("", |(_, at)| &self.text[*at..]);
        fault(102, format!("Incorrect syntax near '{}'.", rest.chars().take(40).collect::<String>()))
    }

    pub fn sees_name(&self) -> bool {
        match self.peek() {
            Token::Word(word) => !RESERVED.split(' ').any(|reserved| reserved.eq_ignore_ascii_case(word)),
            token => matches!(token, Token::Quoted(_)),
        }
    }

    pub fn name(&mut self) -> Outcome<String> {
        match self.sees_name().then(|| self.take()) {
            Some(Token::Word(name) | Token::Quoted(name)) => Ok(name),
            _ => Err(self.unexpected()),
        }
    }

    pub fn dotted_name(&mut self) -> Outcome<Vec<String>> {
        let mut parts = vec![self.name()?];
        while !self.sees(". *") && self.eat(".") {
            parts.push(if self.sees(".") { String::new() } else { self.name()? });
        }
        Ok(parts)
    }

    pub fn variable(&mut self) -> Option<String> {
        let Token::Variable(name) = self.peek().clone() else { return None };
        self.next += 1;
        Some(name)
    }

    pub fn string(&mut self) -> Outcome<String> {
        let Token::Text(text, _) = self.peek().clone() else { return Err(self.unexpected()) };
        self.next += 1;
        Ok(text)
    }

    pub fn integer(&mut self) -> Outcome<i32> {
        let sign = if self.eat("-") { -1 } else { 1 };
        let Token::Number(digits) = self.peek() else { return Err(self.unexpected()) };
        let number: i32 = digits.parse().map_err(|_| self.unexpected())?;
        self.next += 1;
        Ok(sign * number)
    }

    /// One or more, with commas between.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Outcome<T>) -> Outcome<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn enclosed<T>(&mut self, inner: impl FnOnce(&mut Self) -> Outcome<T>) -> Outcome<T> {
        self.expect("(")?;
        let value = inner(self)?;
        self.expect(")").map(|()| value)
    }

    /// Any number in parentheses, with commas between.
    pub fn enclosed_list<T>(&mut self, item: impl FnMut(&mut Self) -> Outcome<T>) -> Outcome<Vec<T>> {
        self.enclosed(|parser| if parser.sees(")") { Ok(Vec::new()) } else { parser.list(item) })
    }

    /// What follows `words`, if they come next.
    pub fn after<T>(
        &mut self,
        words: &str,
        parse: impl FnOnce(&mut Self) -> Outcome<T>,
    ) -> Outcome<Option<T>> {
        self.eat(words).then(|| parse(self)).transpose()
    }
}

/// A name in a string, as `OBJECT_ID` takes it.
pub fn parse_name(text: &str) -> Vec<String> {
    let parsed = Parser::new(text).and_then(|mut it| Ok((it.dotted_name()?, it.take())));
    match parsed {
        Ok((parts, Token::End)) => parts,
        _ => text.split('.').map(str::to_owned).collect(),
    }
}
