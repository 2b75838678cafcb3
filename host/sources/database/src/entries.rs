//! Options that are JSON arrays of objects, and the patterns in them.

use regex::{Regex, RegexBuilder};
use serde_json::{Map, Value};
use weir_core::{Error, Options, Result};

pub type Entry = Map<String, Value>;

pub fn mistake(message: impl Into<String>) -> Error {
    Error::new("bad-option", message)
}

/// Each entry of the option as `read` takes it. An entry may have only the `known` members.
pub fn parse<T>(
    options: &Options,
    key: &str,
    known: &[&str],
    read: impl Fn(&Entry) -> Result<T>,
) -> Result<Vec<T>> {
    let Some(text) = options.text(key)? else { return Ok(Vec::new()) };
    let entries: Vec<Entry> = serde_json::from_str(&text).map_err(|error| {
        let error = mistake(format!("'{key}' is not a JSON array of objects: {error}")).at(&text.place);
        error.fix(r#"write it as [{"database": "…", "schema": "…", "table": "…", …}]"#)
    })?;
    let entry = |(number, entry): (usize, &Entry)| {
        let unknown = entry.keys().find(|member| !known.contains(&member.as_str()));
        let read = unknown.map_or_else(|| read(entry), |member| Err(Error::unknown("member", member, known)));
        read.map_err(|error| error.within(format!("entry {number} of '{key}'")).at(&text.place))
    };
    (1..).zip(&entries).map(entry).collect()
}

pub fn text<'a>(entry: &'a Entry, member: &str) -> Result<Option<&'a str>> {
    let text =
        |value: &'a Value| value.as_str().ok_or_else(|| mistake(format!("\"{member}\" must be a string")));
    entry.get(member).map(text).transpose()
}

pub fn texts(value: &Value) -> Option<Vec<String>> {
    value.as_array()?.iter().map(|item| item.as_str().map(str::to_owned)).collect()
}

/// A regular expression that must match a whole name, in any case.
pub fn whole(pattern: &str) -> Result<Regex> {
    let anchored = || RegexBuilder::new(&format!("^(?:{pattern})$")).case_insensitive(true).build();
    Regex::new(pattern).and_then(|_| anchored()).map_err(|error| mistake(error.to_string()))
}
