//! `source.tableKeys`: keys that a user declares for tables.

use serde_json::Value;
use weir_core::{Error, Options, Place, Result, names};

use crate::entries::{self, mistake};

pub const OPTION: &str = "source.tableKeys";
const KEY: &str = "logicalKey";
const MANY_COLUMNS: usize = 5;

/// A column that a key might have.
pub struct Candidate<'a> {
    pub name: &'a str,
    pub nullable: bool,
    pub float: bool,
    pub large: bool,
    /// The source's changes do not carry it.
    pub computed: bool,
}

/// What is wrong with a key shows only when its table is met, and holds up only that table.
pub struct LogicalKeys {
    entries: Vec<([String; 3], Value)>,
    place: Option<Place>,
}

impl LogicalKeys {
    pub fn new(options: &Options) -> Result<Self> {
        let entries = entries::parse(options, OPTION, &["database", "schema", "table", KEY], |entry| {
            let part = |member| {
                entries::text(entry, member)?
                    .map(str::to_owned)
                    .ok_or_else(|| mistake(format!("it needs \"{member}\"")))
            };
            Ok((
                [part("database")?, part("schema")?, part("table")?],
                entry.get(KEY).cloned().unwrap_or_default(),
            ))
        })?;
        Ok(Self { entries, place: options.find(OPTION).map(|setting| setting.value.place.clone()) })
    }

    pub fn of(
        &self,
        path: &[String; 3],
        columns: &[Candidate],
        primary: &[String],
        warnings: &mut Vec<String>,
    ) -> Result<Option<Vec<String>>> {
        let Some((_, key)) = self.entries.iter().rfind(|(own, _)| own == path) else { return Ok(None) };
        let subject = format!("the logical key of {}", path.join("."));
        let reject = |why: &str| {
            let error = Error::new("logical-key", format!("{subject} {why}"));
            let fix = format!(
                "in '{OPTION}', make \"{KEY}\" an array of NOT NULL columns that tell the table's rows apart"
            );
            self.place.iter().fold(error.fix(fix), Error::at)
        };
        let wanted = match entries::texts(key) {
            _ if key.is_null() => return Err(reject("is missing")),
            None => return Err(reject("is not an array of column names")),
            Some(wanted) if wanted.is_empty() => return Err(reject("is empty")),
            Some(wanted) => wanted,
        };
        let mut found: Vec<&Candidate> = Vec::new();
        for name in &wanted {
            let by = |same: fn(&str, &str) -> bool| columns.iter().find(|column| same(column.name, name));
            found.push(match by(|a, b| a == b).or_else(|| by(names::same)) {
                None => {
                    return Err(reject(&format!(
                        "names the unknown column `{name}`, which may have been dropped or renamed"
                    )));
                }
                Some(it) if found.iter().any(|other| other.name == it.name) => {
                    return Err(reject(&format!("repeats the column `{name}`")));
                }
                Some(it) if it.computed => {
                    return Err(reject(&format!("names the computed column `{name}`")));
                }
                Some(it) if it.nullable => {
                    return Err(reject(&format!("names the nullable column `{name}`")));
                }
                Some(it) => it,
            });
        }
        let key: Vec<String> = found.iter().map(|column| column.name.to_owned()).collect();
        let mut warn = |doubt: String| warnings.push(format!("{subject} {doubt}"));
        for Candidate { name, float, large, .. } in found {
            float.then(|| {
                warn(format!("has the floating-point column `{name}`, whose values may not compare equal"))
            });
            large.then(|| {
                warn(format!("has the large object (LOB) column `{name}`, which a change may leave out"))
            });
        }
        if key.len() > MANY_COLUMNS {
            warn(format!("has {} columns; more than five make a slow key", key.len()));
        }
        if !primary.is_empty() && primary != key {
            warn(format!("overrides its primary key ({})", primary.join(", ")));
        }
        Ok(Some(key))
    }
}
