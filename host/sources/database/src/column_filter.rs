//! `source.columnFilter`: the columns that are replicated. Names ignore case, so that a slip lets nothing through.

use std::sync::Arc;

use regex::Regex;
use weir_core::{Options, Result, names};
use weir_dms::mappings::Hiding;

use crate::Candidate;
use crate::entries::{self, Entry, mistake, whole};

pub const OPTION: &str = "source.columnFilter";
const PARTS: [[&str; 2]; 3] =
    [["database", "databasePattern"], ["schema", "schemaPattern"], ["table", "tablePattern"]];
const INCLUDED: [&str; 2] = ["included", "includedPattern"];
const EXCLUDED: [&str; 2] = ["excluded", "excludedPattern"];

#[derive(Debug)]
struct Names {
    listed: Vec<String>,
    pattern: Option<Regex>,
}

impl Names {
    fn new(listed: Option<Vec<String>>, pattern: Option<&str>) -> Result<Option<Self>> {
        let (given, pattern) = (listed.is_some() || pattern.is_some(), pattern.map(whole).transpose()?);
        Ok(given.then(|| Self { listed: listed.unwrap_or_default(), pattern }))
    }

    fn has(&self, name: &str) -> bool {
        self.listed.iter().any(|it| names::same(it, name))
            || self.pattern.as_ref().is_some_and(|it| it.is_match(name))
    }
}

#[derive(Debug)]
struct Rule {
    /// For the database, the schema and the table. One that is left out matches any.
    parts: Vec<Option<Names>>,
    included: Option<Names>,
    excluded: Option<Names>,
}

impl Rule {
    fn new(entry: &Entry) -> Result<Self> {
        let part = |&[exact, pattern]: &[&str; 2]| match (
            entries::text(entry, exact)?,
            entries::text(entry, pattern)?,
        ) {
            (Some(_), Some(_)) => {
                Err(mistake(format!("it has both \"{exact}\" and \"{pattern}\"")).fix("keep one of them"))
            }
            (exact, pattern) => Names::new(exact.map(|name| vec![name.to_owned()]), pattern),
        };
        let columns = |[list, pattern]: [&str; 2]| {
            let names = |value| {
                entries::texts(value).ok_or_else(|| mistake(format!("\"{list}\" must be an array of names")))
            };
            Names::new(entry.get(list).map(names).transpose()?, entries::text(entry, pattern)?)
        };
        let (parts, included, excluded) =
            (PARTS.iter().map(part).collect::<Result<_>>()?, columns(INCLUDED)?, columns(EXCLUDED)?);
        if included.is_none() && excluded.is_none() {
            return Err(mistake("it filters nothing")
                .fix(format!("give one of: {}", [INCLUDED, EXCLUDED].concat().join(", "))));
        }
        Ok(Self { parts, included, excluded })
    }

    fn is_exact(&self) -> bool {
        self.parts.iter().flatten().all(|part| part.pattern.is_none()) && self.parts[2].is_some()
    }

    fn keeps(&self, column: &str) -> bool {
        self.included.as_ref().is_none_or(|it| it.has(column))
            && !self.excluded.as_ref().is_some_and(|it| it.has(column))
    }
}

pub struct ColumnFilter(Vec<Arc<Rule>>);

/// The filter as it applies to one table.
#[derive(Debug, Clone, Default)]
pub struct Kept {
    rule: Option<Arc<Rule>>,
    key: Vec<String>,
    /// What table mappings do with the columns that it keeps.
    pub(crate) hiding: Hiding,
}

impl ColumnFilter {
    pub fn new(options: &Options) -> Result<Self> {
        let known = [PARTS.as_flattened(), &INCLUDED, &EXCLUDED].concat();
        entries::parse(options, OPTION, &known, |entry| Rule::new(entry).map(Arc::new)).map(Self)
    }

    pub fn of(&self, path: &[String; 3], key: Vec<String>) -> Kept {
        let applies = |rule: &&Arc<Rule>| {
            rule.parts.iter().zip(path).all(|(part, name)| part.as_ref().is_none_or(|it| it.has(name)))
        };
        // Of equals, `max_by_key` gives the last.
        Kept {
            rule: self.0.iter().filter(applies).max_by_key(|rule| rule.is_exact()).cloned(),
            key,
            hiding: Hiding::default(),
        }
    }
}

impl Kept {
    pub fn has(&self, column: &str) -> bool {
        self.rule.as_ref().is_none_or(|rule| rule.keeps(column))
            || self.key.iter().any(|it| names::same(it, column))
    }

    /// Where the filter does not do what it seems to say.
    pub(crate) fn doubts(&self, columns: &[Candidate]) -> Vec<String> {
        let Some(rule) = &self.rule else { return Vec::new() };
        let listed = rule.included.iter().chain(&rule.excluded).flat_map(|names| &names.listed);
        let unknown =
            listed.filter(|name| rule.is_exact() && columns.iter().all(|it| !names::same(it.name, name)));
        let needed = self.key.iter().filter(|name| rule.excluded.as_ref().is_some_and(|it| it.has(name)));
        let unknown =
            unknown.map(|name| format!("'{OPTION}' names `{name}`, and the table has no such column"));
        unknown
            .chain(
                needed.map(|name| format!("`{name}` is part of the key, so '{OPTION}' does not exclude it")),
            )
            .collect()
    }
}
