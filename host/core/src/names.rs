//! Comparing, suggesting and escaping the names that users give to things.

use std::fmt::Write;

/// Whether two names are equal but for letter case.
pub fn same(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() {
        a.eq_ignore_ascii_case(b)
    } else {
        a.to_lowercase() == b.to_lowercase()
    }
}

/// The known name that `name` is most likely a slip for.
pub fn nearest<'a>(name: &str, known: &'a [String]) -> Option<&'a str> {
    const LONGEST: usize = 1024;
    let name = Some(name).filter(|name| name.len() <= LONGEST)?.to_lowercase();
    let likeness = |other: &str| {
        let other = other.to_lowercase();
        let contained = name.len().min(other.len()) >= 3 && (other.contains(&name) || name.contains(&other));
        strsim::normalized_damerau_levenshtein(&name, &other).max(if contained { 0.6 } else { 0.0 })
    };
    let scored = known.iter().rev().map(|other| (likeness(other), other));
    scored
        .filter(|(score, _)| *score >= 0.5)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name.as_str())
}

/// Names for a message, cut short when there are many.
pub fn list<S: AsRef<str>>(names: &[S]) -> String {
    const SHOWN: usize = 20;
    let shown: Vec<&str> = names.iter().take(SHOWN).map(AsRef::as_ref).collect();
    let more = if names.len() > SHOWN { format!(" and {} more", names.len() - SHOWN) } else { String::new() };
    shown.join(", ") + &more
}

/// A name as SQL needs it: bare if it can be, else in double quotes.
pub fn quoted(name: &str) -> String {
    let bare = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !["if", "primary"].iter().any(|word| same(word, name));
    if bare { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

/// Text as an SQL string.
pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// The command that runs a statement, as a shell needs it.
pub fn command(statement: &str) -> String {
    format!("weir sql '{}'", statement.replace('\'', r"'\''"))
}

/// A name as one folder of a path. Bytes that mean something in a path or URL become `~XX`.
pub fn to_folder(name: &str) -> String {
    let mut folder = String::with_capacity(name.len());
    for (index, byte) in name.bytes().enumerate() {
        if byte.is_ascii_alphanumeric() || b"_-".contains(&byte) || (byte == b'.' && index > 0) {
            folder.push(char::from(byte));
        } else {
            let _ = write!(folder, "~{byte:02X}");
        }
    }
    folder
}

/// The inverse of [`to_folder`].
pub fn from_folder(folder: &str) -> String {
    let mut parts = folder.split('~');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        match part
            .split_at_checked(2)
            .and_then(|(code, rest)| Some((u8::from_str_radix(code, 16).ok()?, rest)))
        {
            Some((byte, rest)) => bytes.extend([byte].iter().chain(rest.as_bytes())),
            None => bytes.extend(b"~".iter().chain(part.as_bytes())),
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// A value for a message: quoted, on one line, and cut short.
pub fn excerpt(value: &[u8]) -> String {
    let text = String::from_utf8_lossy(&value[..value.len().min(60)]);
    format!("{text:?}{}", if value.len() > 60 { "…" } else { "" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folders_stay_one_level_and_round_trip() {
        for name in ["orders", "..", "a/b", "a~41", "größe", ".hidden", "a b%20#?"] {
            let folder = to_folder(name);
            assert!(!folder.contains(['/', '%', '#', ' ']) && !folder.starts_with('.'), "{folder}");
            assert_eq!(from_folder(&folder), name);
        }
    }

    #[test]
    fn suggests_only_near_names() {
        let known = ["amount".to_owned(), "email".to_owned()];
        assert_eq!(nearest("AMUONT", &known), Some("amount"));
        assert_eq!(nearest("zzz", &known), None);
    }
}
