//! An expression as SQLite cuts it up.

use super::value::{Value, number_prefix};

const SYMBOLS: [&str; 22] = [
    "||", "<<", ">>", "<=", ">=", "==", "!=", "<>", "(", ")", ",", "+", "-", "*", "/", "%", "&", "|", "~",
    "<", ">", "=",
];

#[derive(Debug, Clone, PartialEq)]
pub enum Token {
    Literal(Value<'static>),
    /// What follows a `$`.
    Variable(String),
    /// A keyword or a name in upper case, or a symbol.
    Word(String),
    End,
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '$' || !c.is_ascii()
}

/// What stands between the quotes that `text` starts with, and their length with it.
fn quoted(text: &str) -> Result<(String, usize), String> {
    let (quote, mut end) = (&text[..1], 0);
    while text[end..].starts_with(quote) {
        end += 2 + text[end + 1..].find(quote).ok_or_else(|| format!("a {quote} is not closed"))?;
    }
    Ok((text[1..end - 1].replace(&quote.repeat(2), quote), end))
}

fn number(text: &str) -> Result<(Value<'static>, usize), String> {
    let word = text.find(|c| !is_in_word(c)).unwrap_or(text.len());
    let hexadecimal =
        text[..word].to_lowercase().strip_prefix("0x").and_then(|it| u64::from_str_radix(it, 16).ok());
    match (hexadecimal, number_prefix(text).0) {
        (Some(bits), _) => Ok((Value::Integer(bits as i64), word)),
        (_, digits) if digits.is_empty() || text[digits.len()..].starts_with(is_in_word) => {
            Err("that is not a number".into())
        }
        (_, digits) => Ok((Value::text(digits).as_number(), digits.len())),
    }
}

/// `None` for spaces and comments.
fn first(text: &str) -> Result<(Option<Token>, usize), String> {
    let until =
        |end: &str, from: usize| text[from..].find(end).map_or(text.len(), |at| from + at + end.len());
    let literal = |(value, length)| (Some(Token::Literal(value)), length);
    Ok(match text.as_bytes() {
        [space, ..] if space.is_ascii_whitespace() => (None, 1),
        [b'-', b'-', ..] => (None, until("\n", 2)),
        [b'/', b'*', ..] => (None, until("*/", 2)),
        // With no table in sight, SQLite takes double quotes for a string.
        [b'\'' | b'"', ..] => literal(quoted(text).map(|(text, length)| (Value::text(text), length))?),
        [b'x' | b'X', b'\'', ..] => {
            let (digits, length) = quoted(&text[1..])?;
            literal((
                Value::Blob(hex::decode(digits).map_err(|_| "a blob takes pairs of hex digits")?.into()),
                length + 1,
            ))
        }
        [b'0'..=b'9' | b'.', ..] => literal(number(text)?),
        [b'$', b'"', ..] => {
            quoted(&text[1..]).map(|(name, length)| (Some(Token::Variable(name)), length + 1))?
        }
        _ => {
            let word = &text[..text.find(|c| !is_in_word(c) && c != '#').unwrap_or(text.len())];
            match (word.strip_prefix('$'), SYMBOLS.iter().find(|symbol| text.starts_with(**symbol))) {
                (Some(name), _) => (Some(Token::Variable(name.into())), word.len()),
                (_, Some(&symbol)) => (Some(Token::Word(symbol.into())), symbol.len()),
                _ if word.is_empty() => return Err("that character has no meaning here".into()),
                _ => (Some(Token::Word(word.to_ascii_uppercase())), word.len()),
            }
        }
    })
}

/// Each token with the text from it on. An error comes with the same.
pub fn split(mut text: &str) -> Result<Vec<(Token, &str)>, (String, &str)> {
    let mut tokens = Vec::new();
    while !text.is_empty() {
        let (token, length) = first(text).map_err(|why| (why, text))?;
        tokens.extend(token.map(|token| (token, text)));
        text = &text[length..];
    }
    tokens.push((Token::End, text));
    Ok(tokens)
}
