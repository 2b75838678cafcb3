//! The options of a files source.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use encoding_rs::Encoding;
use weir_core::source::{Binding, Declaration, SourceTable};
use weir_core::{Error, Result};
use weir_records::{Columns, Hints};

use crate::listing::Location;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Csv,
    JsonLines,
    Parquet,
    Debezium,
}

impl Format {
    const ALL: [(&str, Self); 4] = [
        ("csv", Self::Csv),
        ("jsonl", Self::JsonLines),
        ("parquet", Self::Parquet),
        ("debezium-json", Self::Debezium),
    ];

    /// What its files in a folder may end with, before any `.gz` or `.zst`.
    pub fn extensions(self) -> &'static [&'static str] {
        match self {
            Self::Csv => &["csv", "tsv", "psv", "txt", "dat"],
            Self::JsonLines | Self::Debezium => &["jsonl", "json", "ndjson", "txt", "log"],
            Self::Parquet => &["parquet", "parq", "pq"],
        }
    }

    fn options(self) -> &'static [&'static str] {
        match self {
            Self::Csv => &[
                "encoding",
                "delimiter",
                "quote",
                "escape",
                "header",
                "skipRows",
                "decimalSeparator",
                "nullValue",
            ],
            Self::JsonLines => &["encoding"],
            Self::Debezium => &["encoding", "decimals", "timestampUnit"],
            Self::Parquet => &[],
        }
    }
}

pub struct Config {
    pub name: Arc<str>,
    pub location: Location,
    pub format: Format,
    pub declared: Option<SchemaRef>,
    key: Vec<String>,
    pub settle: Option<Duration>,
    /// By default it depends on how long ago a file came.
    pub poll: Option<Duration>,
    pub encoding: Option<&'static Encoding>,
    pub delimiter: Option<u8>,
    /// As in [`crate::csv::split::Syntax`].
    pub escape: Option<u8>,
    pub header: bool,
    pub skip_rows: Option<usize>,
    pub decimal_comma: Option<bool>,
    pub null_value: Option<String>,
    pub hints: Hints,
}

pub fn validate(declaration: &Declaration) -> Result<()> {
    match Config::new(declaration, None) {
        Err(error) if error.code != "environment" => Err(error),
        _ => Ok(()),
    }
}

impl Config {
    pub fn new(declaration: &Declaration, binding: Option<&Binding>) -> Result<Self> {
        const POLL: &str = "source.pollIntervalMs";
        let (options, place) =
            (&declaration.options.filter(|key| !weir_store::is_setting(key)), &declaration.name.place);
        let common = ["path", "format", "settleMs"];
        let every = Format::ALL.iter().flat_map(|(_, format)| format.options());
        options.allow_only(&common.iter().chain(every).copied().collect::<Vec<_>>())?;
        options.expect("path", "in/", place)?;
        let format = options.required("format", "csv", place)?.choose("format", &Format::ALL)?;
        options
            .allow_only(&[&common[..], format.options()].concat())
            .map_err(|error| error.fix("it is for another format"))?;
        let flow = binding.map(|binding| binding.options.clone()).unwrap_or_default();
        flow.allow_only(&[POLL, "source.maxRowsPerSecond"])?;
        let delimiter = |text: &str| match text.as_bytes() {
            b"\\t" | b"tab" => Some(b'\t'),
            &[byte] if !b"\"\r\n".contains(&byte) => Some(byte),
            _ => None,
        };
        let is_quoted = options.choice("quote", &[("\"", true), ("none", false)])?.unwrap_or(true);
        let escape = options.choice("escape", &[("\"", b'"'), ("\\", b'\\')])?;
        if let Some(setting) = options.find("escape").filter(|_| !is_quoted) {
            let error = Error::new("bad-option", "'escape' has no effect where nothing is quoted");
            return Err(error.at(&setting.key.place).fix("remove it"));
        }
        let config = Self {
            name: declaration.name.to_lowercase().into(),
            format,
            declared: declaration.columns.clone(),
            key: declaration.key.clone(),
            settle: options.number("settleMs", 0..=86_400_000)?.map(Duration::from_millis),
            poll: flow.number(POLL, 1..=86_400_000)?.map(Duration::from_millis),
            encoding: options.parsed(
                "encoding",
                "a name such as 'utf-8', 'utf-16le' or 'windows-1252'",
                |name| Encoding::for_label_no_replacement(name.as_bytes()),
            )?,
            delimiter: options.parsed("delimiter", "one ASCII character, or 'tab'", delimiter)?,
            escape: is_quoted.then(|| escape.unwrap_or(b'"')),
            header: options.flag("header")?.unwrap_or(true),
            skip_rows: options.number("skipRows", 0..=1000)?.map(|rows| rows as usize),
            decimal_comma: options.choice("decimalSeparator", &[(".", false), (",", true)])?,
            null_value: options.text("nullValue")?.map(|text| text.value),
            hints: Hints::parse(options, "")?,
            location: Location::new(
                &options.required("path", "in/", place)?,
                binding.map(|it| it.project),
                &declaration.options,
            )?,
        };
        if let Some(setting) = options.find("settleMs").filter(|_| config.location.is_remote()) {
            let error = Error::new(
                "bad-option",
                "'settleMs' is for local files, since an object appears only when it is whole",
            );
            return Err(error.at(&setting.key.place).fix("remove it"));
        }
        if !config.header && config.declared.is_none() {
            let error = Error::new("bad-option", "without a header, the columns must be declared");
            return Err(error
                .at(place)
                .fix("list them in the files' order: CREATE SOURCE name (id BIGINT, …) TYPE = 'files' …"));
        }
        Ok(config)
    }

    pub fn table(&self, columns: &Columns) -> SourceTable {
        SourceTable {
            name: self.name.clone(),
            path: None,
            schema: columns.schema.clone(),
            key: self.key.clone(),
            delete_carries: None,
            stay: 0,
            revision: String::new(),
            natives: Default::default(),
        }
    }
}
