//! JSON whose every value knows its path and its place in the file.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;
use weir_core::{Error, Located, Place, Result};

pub const ENVIRON: &str = "!Environ";
const MOST_DEPTH: usize = 32;

#[derive(Debug, Clone)]
pub struct Node {
    /// As in `$.rules[2].value`.
    pub path: String,
    pub place: Place,
    pub json: Json,
}

#[derive(Debug, Clone)]
pub enum Json {
    Null,
    /// A number or a boolean, as it was written.
    Word(String),
    Text(String),
    List(Vec<Node>),
    Object(Vec<(String, Node)>),
}

/// Those with one name stay apart.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Members(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

fn build(raw: &str, path: String, depth: usize, place_of: &dyn Fn(&str) -> Place) -> Result<Node> {
    let mut node = Node { path, place: place_of(raw), json: Json::Null };
    let invalid = |error: serde_json::Error| node.error(error);
    let inner =
        |raw: &RawValue, step: String| build(raw.get(), node.path.clone() + &step, depth + 1, place_of);
    node.json = match raw.as_bytes().first() {
        _ if depth > MOST_DEPTH => {
            return Err(node.error(format!("it is nested more than {MOST_DEPTH} deep")));
        }
        Some(b'{') => {
            let Members(members) = serde_json::from_str(raw).map_err(invalid)?;
            let member = |(name, raw): (String, _)| Ok((name.clone(), inner(raw, format!(".{name}"))?));
            Json::Object(members.into_iter().map(member).collect::<Result<_>>()?)
        }
        Some(b'[') => {
            let items: Vec<&RawValue> = serde_json::from_str(raw).map_err(invalid)?;
            Json::List(
                items
                    .into_iter()
                    .zip(0..)
                    .map(|(raw, at)| inner(raw, format!("[{at}]")))
                    .collect::<Result<_>>()?,
            )
        }
        Some(b'"') => Json::Text(serde_json::from_str(raw).map_err(invalid)?),
        Some(b'n') => Json::Null,
        _ => Json::Word(raw.into()),
    };
    Ok(node)
}

/// Of valid JSON, in which each value but the first follows a comma or an opening bracket.
fn check_size(json: &str) -> Result<()> {
    const MOST_VALUES: usize = 500_000;
    let (mut bytes, mut is_quoted, mut values) = (json.bytes(), false, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => is_quoted = !is_quoted,
            _ => values += usize::from(!is_quoted && b",[{".contains(&byte)),
        }
    }
    if values < MOST_VALUES {
        return Ok(());
    }
    Err(Error::new("limit", format!("it has more than {MOST_VALUES} values")).fix("split it"))
}

/// A slip of a letter or two for one of `known`.
pub fn misspelt<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let is_near = |other: &&str| {
        strsim::damerau_levenshtein(&name.to_lowercase(), &other.to_lowercase()) <= other.len() / 6
    };
    known.into_iter().find(is_near)
}

fn syntax(error: &serde_json::Error) -> Error {
    Error::new("syntax", format!("it is not valid JSON: {error}"))
}

impl Node {
    pub fn of_file(file: &str, text: &str) -> Result<Self> {
        let (file, breaks) = (file.into(), text.match_indices('\n').map(|(at, _)| at + 1));
        let starts: Vec<usize> = [0].into_iter().chain(breaks).collect();
        let at = |line: usize, column: usize| Place {
            file: Clone::clone(&file),
            line: line as u64,
            column: column.max(1) as u64,
        };
        let place_of = |part: &str| {
            let offset = part.as_ptr().addr() - text.as_ptr().addr();
            let line = starts.partition_point(|&start| start <= offset);
            at(line, offset - starts[line - 1] + 1)
        };
        let raw: &RawValue =
            serde_json::from_str(text).map_err(|it| syntax(&it).at(&at(it.line(), it.column())))?;
        check_size(text).map_err(|error| error.at(&at(1, 1)))?;
        build(raw.get(), "$".into(), 0, &place_of)
    }

    /// JSON within a string, whose place all its values have.
    pub fn of_text(text: &str, path: &str, place: &Place) -> Result<Self> {
        let raw: &RawValue = serde_json::from_str(text).map_err(|it| syntax(&it).within(path).at(place))?;
        check_size(text).map_err(|error| error.within(path).at(place))?;
        build(raw.get(), path.into(), 0, &|_| place.clone())
    }

    pub fn error(&self, message: impl fmt::Display) -> Error {
        self.blame(Error::new("bad-option", message.to_string()))
    }

    pub fn blame(&self, error: Error) -> Error {
        error.within(&self.path).at(&self.place)
    }

    pub fn is_null(&self) -> bool {
        matches!(self.json, Json::Null)
    }

    pub fn members(&self) -> Result<&[(String, Self)]> {
        let Json::Object(members) = &self.json else { return Err(self.error("it must be an object")) };
        Ok(members)
    }

    /// A member that is `null` counts as missing.
    pub fn get(&self, name: &str) -> Option<&Self> {
        let Json::Object(members) = &self.json else { return None };
        members.iter().rfind(|it| it.0 == name).map(|it| &it.1).filter(|it| !matches!(it.json, Json::Null))
    }

    pub fn require(&self, name: &str) -> Result<&Self> {
        self.members()?;
        self.get(name).ok_or_else(|| {
            let error = Error::new("missing-option", format!("{}.{name} is missing", self.path));
            error.at(&self.place).fix(format!("add \"{name}\""))
        })
    }

    /// Fails if a member's name is a slip for one of these, which it lacks.
    pub fn refuse_slips(&self, known: &[&str]) -> Result<()> {
        for (name, member) in self.members()?.iter().filter(|(name, _)| !known.contains(&&**name)) {
            if let Some(meant) =
                misspelt(name, known.iter().copied()).filter(|meant| self.get(meant).is_none())
            {
                return Err(member.blame(Error::unknown("key", name, [meant])));
            }
        }
        Ok(())
    }

    pub fn text(&self) -> Result<&str> {
        match (&self.json, self.get(ENVIRON)) {
            (Json::Text(text) | Json::Word(text), _) => Ok(text),
            // One that is set has been put in its place.
            (_, Some(variable)) => Err(self.blame(weir_core::unset_variable(variable.text()?))),
            (Json::Object(_), _) => {
                Err(self.error("it must be a string, or an object with just `!DependsOn` or `!Environ`"))
            }
            _ => Err(self.error("it must be a string")),
        }
    }

    /// An empty one counts as missing too.
    pub fn text_of(&self, name: &str) -> Result<Option<&str>> {
        Ok(self.get(name).map(Self::text).transpose()?.filter(|text| !text.is_empty()))
    }

    pub fn number_of(&self, name: &str) -> Result<Option<i64>> {
        let parse = |text: &str| {
            text.trim().parse().map_err(|_| self.get(name).unwrap_or(self).error("it must be a whole number"))
        };
        self.text_of(name)?.map(parse).transpose()
    }

    pub fn items(&self) -> Result<&[Self]> {
        let Json::List(items) = &self.json else { return Err(self.error("it must be an array")) };
        Ok(items)
    }

    pub fn items_of(&self, name: &str) -> Result<&[Self]> {
        self.get(name).map_or(Ok(&[]), Self::items)
    }

    pub fn texts(&self) -> Result<Vec<String>> {
        self.items()?.iter().map(|item| item.text().map(str::to_owned)).collect()
    }

    /// The choice that it names, in any case.
    pub fn choose<T: Copy>(&self, what: &str, choices: &[(&str, T)]) -> Result<T> {
        self.located(self.text()?.trim()).choose(what, choices).map_err(|error| self.blame(error))
    }

    pub fn located(&self, value: impl Into<String>) -> Located {
        Located { value: value.into(), place: self.place.clone() }
    }

    /// On one line, with its members in the order of their names and without those that are `null`.
    pub fn canonical(&self) -> String {
        match &self.json {
            Json::Null => "null".into(),
            Json::Word(word) => word.clone(),
            Json::Text(text) => Value::from(&**text).to_string(),
            Json::List(items) => {
                format!("[{}]", items.iter().map(Self::canonical).collect::<Vec<_>>().join(","))
            }
            Json::Object(members) => {
                let named: std::collections::BTreeMap<_, _> =
                    members.iter().map(|(name, it)| (name, it)).collect();
                let present = named.into_iter().filter(|(_, it)| !matches!(it.json, Json::Null));
                let texts: Vec<_> = present
                    .map(|(name, it)| format!("{}:{}", Value::from(&**name), it.canonical()))
                    .collect();
                format!("{{{}}}", texts.join(","))
            }
        }
    }
}
