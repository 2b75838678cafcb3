//! Steps through the tokens of a text, knowing where each one is.

use std::sync::Arc;

use sqlparser::dialect::GenericDialect;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};
use weir_core::{Error, Located, Place, Result, names};

pub(crate) struct Cursor<'a> {
    file: Arc<str>,
    text: &'a str,
    line_starts: Vec<usize>,
    tokens: Vec<TokenWithSpan>,
    next: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(file: &str, text: &'a str) -> Result<Self> {
        let file: Arc<str> = file.into();
        let mut tokens = Tokenizer::new(&GenericDialect, text).tokenize_with_location().map_err(|error| {
            let Location { line, column } = error.location;
            Error::new("syntax", error.message.to_lowercase()).at(&Place { file: file.clone(), line, column })
        })?;
        tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
        let line_starts = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Ok(Self { file, text, line_starts, tokens, next: 0 })
    }

    pub fn tokens(&self) -> &[TokenWithSpan] {
        &self.tokens
    }

    pub fn peek_at(&self, ahead: usize) -> &Token {
        self.tokens.get(self.next + ahead).map_or(&Token::EOF, |token| &token.token)
    }

    pub fn peek(&self) -> &Token {
        self.peek_at(0)
    }

    pub fn advance(&mut self) {
        self.next += 1;
    }

    pub fn at_statement_end(&self) -> bool {
        matches!(self.peek(), Token::EOF | Token::SemiColon)
    }

    pub fn ends_with(&self, token: &Token) -> bool {
        self.tokens.last().is_some_and(|last| last.token == *token)
    }

    /// The words and values among the statement's next `most` tokens.
    pub fn words(&self, most: usize) -> Vec<String> {
        let tokens = (0..most).map(|ahead| self.peek_at(ahead));
        let word = |token: &Token| match token {
            Token::Word(word) => Some(word.value.clone()),
            Token::SingleQuotedString(text) | Token::Number(text, _) => Some(text.clone()),
            _ => None,
        };
        tokens.take_while(|token| **token != Token::SemiColon).filter_map(word).collect()
    }

    pub fn place(&self) -> Place {
        let end = self.tokens.last().map_or(Location::new(1, 1), |token| token.span.end);
        let Location { line, column } = self.tokens.get(self.next).map_or(end, |token| token.span.start);
        Place { file: self.file.clone(), line, column }
    }

    pub fn eat(&mut self, token: &Token) -> bool {
        let found = self.peek() == token;
        self.next += usize::from(found);
        found
    }

    pub fn expect(&mut self, token: &Token) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.unexpected(&format!("`{token}`"))) }
    }

    /// Takes a `>`, which may be the first half of a `>>`.
    pub fn close_angle(&mut self) -> Result<()> {
        if *self.peek() == Token::ShiftRight {
            self.tokens[self.next].token = Token::Gt;
            return Ok(());
        }
        self.expect(&Token::Gt)
    }

    pub fn is_word(&self, ahead: usize, keyword: &str) -> bool {
        matches!(self.peek_at(ahead), Token::Word(word) if word.quote_style.is_none() && names::same(&word.value, keyword))
    }

    /// Takes the space-separated keywords if they all come next.
    pub fn eat_words(&mut self, keywords: &str) -> bool {
        let found = keywords.split(' ').enumerate().all(|(ahead, keyword)| self.is_word(ahead, keyword));
        self.next += if found { keywords.split(' ').count() } else { 0 };
        found
    }

    /// Takes one of the keywords, or fails with the nearest.
    pub fn choose<T: Copy>(&mut self, what: &str, choices: &[(&str, T)]) -> Result<T> {
        if let Some((_, choice)) = choices.iter().find(|(keywords, _)| self.eat_words(keywords)) {
            return Ok(*choice);
        }
        let keywords: Vec<&str> = choices.iter().map(|(keywords, _)| *keywords).collect();
        Err(match self.peek() {
            Token::Word(_) if self.is_word(0, "CREATE") => self.unexpected("`;`"),
            Token::Word(word) => Error::unknown(what, &word.value, keywords).at(&self.place()),
            _ => self.unexpected(&format!("one of {}", names::list(&keywords))),
        })
    }

    /// A name: bare, in double quotes or backticks, or a string.
    pub fn name(&mut self, what: &str) -> Result<Located> {
        let value = match self.peek() {
            Token::Word(word) => word.value.clone(),
            Token::SingleQuotedString(text) | Token::DoubleQuotedString(text) => text.clone(),
            _ => return Err(self.unexpected(what)),
        };
        Ok(self.take(value))
    }

    /// A name, a string or a number, as text.
    pub fn value(&mut self, what: &str) -> Result<Located> {
        match (self.peek(), self.peek_at(1)) {
            (Token::Number(digits, _), _) => Ok(self.take(digits.clone())),
            (Token::Minus, Token::Number(digits, _)) => {
                let value = self.take(format!("-{digits}"));
                self.advance();
                Ok(value)
            }
            _ => self.name(what),
        }
    }

    fn take(&mut self, value: String) -> Located {
        let place = self.place();
        self.advance();
        Located { value, place }
    }

    /// The text up to the end of the statement, an unmatched `)`, or a place where `stop` holds
    /// outside parentheses.
    pub fn raw(&mut self, what: &str, stop: impl Fn(&Self) -> bool) -> Result<Located> {
        let (first, place, mut depth) = (self.next, self.place(), 0);
        while !(self.at_statement_end() || depth == 0 && (*self.peek() == Token::RParen || stop(self))) {
            depth += match self.peek() {
                Token::LParen | Token::LBracket | Token::LBrace => 1,
                Token::RParen | Token::RBracket | Token::RBrace => -1,
                _ => 0,
            };
            self.advance();
        }
        if self.next == first {
            return Err(self.unexpected(what));
        }
        let (start, end) = (self.tokens[first].span.start, self.tokens[self.next - 1].span.end);
        Ok(Located { value: self.text[self.offset(start)..self.offset(end)].to_owned(), place })
    }

    fn offset(&self, location: Location) -> usize {
        let line =
            self.line_starts.get(location.line.saturating_sub(1) as usize).map_or(self.text.len(), |at| *at);
        let character = self.text[line..].char_indices().nth(location.column.saturating_sub(1) as usize);
        character.map_or(self.text.len(), |(at, _)| line + at)
    }

    /// Never repeats a string, which may hold a password.
    pub fn unexpected(&self, expected: &str) -> Error {
        let found = match self.peek() {
            Token::EOF => "the end of the text".to_owned(),
            Token::Word(word) if word.quote_style.is_none() => format!("`{word}`"),
            token if token.to_string().contains(['\'', '"', '`', '$']) => "quoted text".to_owned(),
            token => format!("`{token}`"),
        };
        Error::new("syntax", format!("expected {expected}, but found {found}")).at(&self.place())
    }
}
