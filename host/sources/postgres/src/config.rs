//! The options of a Postgres source and of the flows that read it.

use std::path::PathBuf;
use std::time::Duration;

use regex::{Regex, RegexBuilder};
use weir_core::source::{Binding, Declaration};
use weir_core::{Error, Located, Options, Place, Result, expand_environment};

use crate::wire::Address;

const TABLE: &str = "source.table";
const TABLES: &str = "source.tables";
const PATTERN: &str = "source.tablePattern";
const PARALLELISM: &str = "source.snapshotParallelism";
const POLL: &str = "source.pollIntervalMs";
pub const PUBLICATION: &str = "source.publication";

pub enum Selection {
    /// Each is one to three parts, ending with the table's name.
    Named(Vec<Located<Vec<String>>>),
    Pattern(Regex, Place),
}

pub struct Config {
    source: Options,
    place: Place,
    project: PathBuf,
    pub selection: Selection,
    pub parallelism: usize,
    pub poll: Duration,
    /// Of the slot, and of the publication if Weir makes it.
    pub own_name: String,
    /// A publication of this name that someone else has made is used.
    pub offered_publication: String,
    pub publication_is_required: bool,
    pub flow: String,
    pub rebuild_advice: String,
}

pub fn validate(declaration: &Declaration) -> Result<()> {
    let (options, place) = (&declaration.options, &declaration.name.place);
    options.allow_only(&["url", "user", "password"])?;
    options.expect("url", "postgres://user:password@host:5432/database", place)?;
    if declaration.columns.is_some() {
        return Err(Error::new("bad-option", "a Postgres source takes its columns from the database")
            .at(place)
            .fix("remove the column list"));
    }
    match options.find("url").map(|url| &url.value).filter(|url| !url.contains("${")) {
        Some(url) => Address::parse(url, Some("user".into()), None, "".as_ref())
            .map(drop)
            .map_err(|error| error.at(&url.place)),
        None => Ok(()),
    }
}

/// Splits at `separator`, except within double quotes.
fn split_outside_quotes(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let mut quoted = false;
    let is_separator = move |c: char| {
        quoted ^= c == '"';
        c == separator && !quoted
    };
    text.split(is_separator).map(str::trim)
}

fn table_name(text: &str, place: &Place) -> Result<Located<Vec<String>>> {
    let unquote = |part: &str| {
        part.strip_prefix('"')
            .and_then(|it| it.strip_suffix('"'))
            .map_or(part.to_owned(), |it| it.replace("\"\"", "\""))
    };
    let parts: Vec<String> = split_outside_quotes(text, '.').map(unquote).collect();
    if parts.len() > 3 || parts.iter().any(String::is_empty) {
        let error = Error::new("bad-option", format!("'{text}' is not the name of a table"));
        return Err(error.at(place).fix(
            "give schema.table or database.schema.table, with double quotes around a part that has a dot",
        ));
    }
    Ok(Located { value: parts, place: place.clone() })
}

fn selection(options: &Options, flow: &Place) -> Result<Selection> {
    match (options.text(TABLE)?, options.text(TABLES)?, options.text(PATTERN)?) {
        (Some(one), None, None) => Ok(Selection::Named(vec![table_name(&one, &one.place)?])),
        (None, Some(list), None) => split_outside_quotes(&list, ',')
            .map(|name| table_name(name, &list.place))
            .collect::<Result<_>>()
            .map(Selection::Named),
        (None, None, Some(pattern)) => {
            let whole = Regex::new(&pattern).and_then(|_| {
                RegexBuilder::new(&format!("^(?:{})$", pattern.value)).case_insensitive(true).build()
            });
            let whole =
                whole.map_err(|error| Error::new("bad-option", error.to_string()).at(&pattern.place))?;
            Ok(Selection::Pattern(whole, pattern.place))
        }
        _ => {
            let error = Error::new(
                "missing-option",
                format!("a flow from Postgres takes exactly one of '{TABLE}', '{TABLES}' and '{PATTERN}'"),
            );
            Err(error.at(flow).fix(format!("as in WITH '{TABLE}' = 'public.orders'")))
        }
    }
}

impl Config {
    pub fn new(declaration: &Declaration, binding: &Binding) -> Result<Self> {
        let options = &binding.options;
        options.allow_only(&[
            TABLE,
            TABLES,
            PATTERN,
            PARALLELISM,
            POLL,
            PUBLICATION,
            "source.targetDatabase",
            "source.maxRowsPerSecond",
        ])?;
        let cores = std::thread::available_parallelism().map_or(2, usize::from);
        let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' };
        let stem = format!("weir_{}", binding.flow.chars().take(40).map(plain).collect::<String>());
        let publication = options.text(PUBLICATION)?;
        Ok(Self {
            source: declaration.options.clone(),
            place: declaration.name.place.clone(),
            project: binding.project.to_owned(),
            selection: selection(options, binding.place)?,
            parallelism: options
                .number(PARALLELISM, 1..=64)?
                .map_or(cores.min(4), |workers| workers as usize),
            poll: Duration::from_millis(options.number(POLL, 0..=5000)?.unwrap_or(50)),
            own_name: format!("{stem}_{}", binding.flow_id.chars().take(8).collect::<String>()),
            publication_is_required: publication.is_some(),
            offered_publication: publication.map_or(stem, |name| name.value),
            flow: binding.flow.value.clone(),
            rebuild_advice: binding.rebuild_advice.clone(),
        })
    }

    /// Reads the environment, so a flow can be checked in part where the variables are not set.
    pub fn address(&self) -> Result<Address> {
        let url = self
            .source
            .find("url")
            .ok_or_else(|| Error::new("missing-option", "the option 'url' is required").at(&self.place))?;
        let text = |key| self.source.text(key).map(|text| text.map(|text| text.value));
        let (user, password) = (text("user")?, text("password")?);
        expand_environment(&url.value)
            .and_then(|url| Address::parse(&url, user, password, &self.project))
            .map_err(|error| error.at(&url.value.place))
    }
}
