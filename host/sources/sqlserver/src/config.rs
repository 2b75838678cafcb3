//! The options of a SQL Server source and of the flows that read it.

use std::path::PathBuf;
use std::time::Duration;

use chrono_tz::Tz;
use serde::{Deserialize, Serialize};
use weir_core::source::{Binding, Declaration};
use weir_core::{Error, Located, Options, Place, Result, expand_environment};
use weir_database::{Choice, POLL, Selection, parse_name};

use crate::connection::{Address, SOURCE_OPTIONS, parse_string};
use crate::position::TableState;

pub const INSTANCE: &str = "source.captureInstance";
pub const DROP_FOREIGN: &str = "source.dropForeignInstances";
pub const ISOLATION: &str = "source.snapshotIsolation";
pub const TIMEZONE: &str = "source.timezone";
pub const MAX_VALUE: &str = "source.maxValueBytes";
pub const OVERSIZED: &str = "source.oversizedValues";
pub const COMPANIONS: &str = "source.companionColumns";
const ENABLE: &str = "source.enableProcedure";
const DISABLE: &str = "source.disableProcedure";

pub const DEFAULT_SCHEMA: &str = "dbo";
/// The wrappers that enable and disable a capture instance: Weir's own, then Snowflake Openflow's.
pub const WRAPPERS: [[&str; 2]; 2] = [
    ["weir_cdc_enable_table", "sf_openflow_cdc_enable_table"],
    ["weir_cdc_disable_table", "sf_openflow_cdc_disable_table"],
];

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Oversized {
    Quarantine,
    Null,
    Fail,
}

pub struct Config {
    source: Options,
    place: Place,
    project: PathBuf,
    pub choice: Choice,
    pub poll: Duration,
    /// The capture instances that are read, whatever others their tables have.
    pub pinned: Vec<Located>,
    pub drops_foreign: bool,
    /// For enabling and for disabling, the schemas and names of the procedures to look for.
    pub wrappers: [Vec<Vec<String>>; 2],
    pub snapshot_isolation: bool,
    pub timezone: Option<Tz>,
    pub companions: bool,
    pub max_value_bytes: u64,
    pub oversized: Oversized,
}

pub fn validate(declaration: &Declaration) -> Result<()> {
    let (options, place) = (&declaration.options, &declaration.name.place);
    options.allow_only(&SOURCE_OPTIONS)?;
    options.expect("url", "Server=host,1433;Database=erp;User Id=weir;Password=…", place)?;
    if declaration.columns.is_some() {
        let error = Error::new("bad-option", "a SQL Server source takes its columns from the database");
        return Err(error.at(place).fix("remove the column list"));
    }
    match options.find("url").map(|url| &url.value).filter(|url| !url.contains("${")) {
        Some(url) => parse_string(url).map(drop).map_err(|error| error.at(&url.place)),
        None => Ok(()),
    }
}

impl Config {
    pub fn new(declaration: &Declaration, binding: &Binding) -> Result<Self> {
        let options = &binding.options;
        let own =
            [INSTANCE, DROP_FOREIGN, ISOLATION, TIMEZONE, MAX_VALUE, OVERSIZED, COMPANIONS, ENABLE, DISABLE];
        let choice = Choice::new(binding, &own, DEFAULT_SCHEMA)?;
        choice.refuse_without_changes(options, &[INSTANCE, DROP_FOREIGN, ENABLE, DISABLE])?;
        let wrapper = |key, known: [&str; 2]| {
            let name = |text: &str| parse_name(text, DEFAULT_SCHEMA).ok().filter(|parts| parts.len() == 2);
            let given = options.parsed(key, "a procedure's name, as schema.name", name)?;
            Ok::<_, Error>(
                given.map_or_else(|| known.iter().filter_map(|it| name(it)).collect(), |name| vec![name]),
            )
        };
        let names = |list: Located| {
            let name = |name: &str| Located { value: name.trim().to_owned(), place: list.place.clone() };
            list.split(',').map(name).collect()
        };
        let actions =
            [("quarantine", Oversized::Quarantine), ("null", Oversized::Null), ("fail", Oversized::Fail)];
        Ok(Self {
            source: declaration.options.clone(),
            place: declaration.name.place.clone(),
            project: binding.project.to_owned(),
            choice,
            poll: Duration::from_millis(options.number(POLL, 0..=3_600_000)?.unwrap_or(250).max(10)),
            pinned: options.text(INSTANCE)?.map(names).unwrap_or_default(),
            drops_foreign: options.flag(DROP_FOREIGN)?.unwrap_or(false),
            wrappers: [wrapper(ENABLE, WRAPPERS[0])?, wrapper(DISABLE, WRAPPERS[1])?],
            snapshot_isolation: options.flag(ISOLATION)?.unwrap_or(false),
            timezone: options.parsed(TIMEZONE, "an IANA time zone, such as 'Europe/Berlin'", |text| {
                text.trim().parse().ok()
            })?,
            companions: options.flag(COMPANIONS)?.unwrap_or(true),
            max_value_bytes: options.number(MAX_VALUE, 1..=256 << 20)?.unwrap_or(16 << 20),
            oversized: options.choice(OVERSIZED, &actions)?.unwrap_or(Oversized::Quarantine),
        })
    }

    /// Whether a table that a pattern no longer finds has been restarted, which takes it out of the flow.
    pub fn lets_go_of(&self, table: &TableState) -> bool {
        !matches!(self.choice.selection, Selection::Named(_))
            && table.stay.clone().renew(self.choice.restarts(&table.name()))
    }

    /// Reads the environment, so a flow can be checked in part where the variables are not set.
    pub fn address(&self) -> Result<Address> {
        let missing = || Error::new("missing-option", "the option 'url' is required").at(&self.place);
        let url = &self.source.find("url").ok_or_else(missing)?.value;
        let address = expand_environment(url).and_then(|url| Address::new(&url, &self.source, &self.project));
        address.map_err(|error| error.at(&url.place))
    }
}
