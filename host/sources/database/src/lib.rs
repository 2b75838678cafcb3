//! What the sources that read databases share: TLS, which tables and columns a flow wants, and by what key.

mod column_filter;
mod entries;
mod excluded;
pub mod full_load;
mod logical_keys;
mod mapped;
mod paced;
mod selection;
mod stay;
pub mod tls;

use std::collections::BTreeMap;
use std::sync::Arc;

use weir_core::source::{Binding, SourceTable};
use weir_core::split::Executors;
use weir_core::{Error, Located, Options, Result};
use weir_dms::mappings::{BEFORE, HAS_BEFORE};

use crate::column_filter::ColumnFilter;
pub use crate::column_filter::Kept;
pub use crate::excluded::{Excluded, RENAMED};
pub use crate::logical_keys::Candidate;
use crate::logical_keys::LogicalKeys;
pub use crate::mapped::{Extract, Segments, with_before_images};
pub use crate::paced::Paced;
pub use crate::selection::{Selection, parse_name};
pub use crate::stay::Stay;

pub const POLL: &str = "source.pollIntervalMs";
const PARALLELISM: &str = "source.snapshotParallelism";
const SNAPSHOT: &str = "source.snapshot";
const CHANGES: &str = "source.changes";
const START: &str = "source.startingPosition";

pub fn check_url_length(url: &str) -> Result<()> {
    if url.len() <= 64 << 10 {
        return Ok(());
    }
    Err(Error::new("limit", "the 'url' is longer than 64 KiB").fix("check that it ends where it should"))
}

/// A flow's options that mean the same for every database.
pub struct Choice {
    pub selection: Selection,
    /// Whether a table is copied when it starts.
    pub snapshot: bool,
    /// Whether its changes are followed. If not, the flow is a full load.
    pub changes: bool,
    /// The option's value, if a table that is not copied starts with the oldest change there is.
    pub earliest: Option<Located>,
    parallelism: Option<usize>,
    pub flow: String,
    filter: ColumnFilter,
    keys: LogicalKeys,
    record_key: Vec<String>,
    restarts: BTreeMap<String, u64>,
    /// Changes with the options that select tables.
    selected_by: String,
}

impl Choice {
    /// `own` are the source's other options, and `schema` is the one that a table's name may leave out.
    pub fn new(binding: &Binding, own: &[&str], schema: &'static str) -> Result<Self> {
        let options = &binding.options;
        let shared =
            [column_filter::OPTION, logical_keys::OPTION, SNAPSHOT, CHANGES, START, PARALLELISM, POLL];
        let engine = ["source.targetDatabase", "source.maxRowsPerSecond"];
        options.allow_only(&[&selection::OPTIONS[..], &shared, &engine, own].concat())?;
        let snapshot = options.flag(SNAPSHOT)?.unwrap_or(true);
        let earliest = options.choice(START, &[("latest", false), ("earliest", true)])?;
        if let Some(start) = options.find(START).filter(|_| snapshot) {
            let error = Error::new("bad-option", format!("'{START}' has no effect while tables are copied"));
            return Err(error.at(&start.key.place).fix(format!("remove it, or set '{SNAPSHOT}' = 'false'")));
        }
        let changes = options.flag(CHANGES)?.unwrap_or(true);
        if let Some(setting) = options.find(CHANGES).filter(|_| !changes && !snapshot) {
            let error = Error::new(
                "bad-option",
                format!("without '{SNAPSHOT}' and '{CHANGES}' there is nothing to read"),
            );
            return Err(error.at(&setting.key.place).fix("remove one of them"));
        }
        let selecting =
            selection::OPTIONS.iter().filter_map(|key| options.find(key)).map(|it| it.value.as_bytes());
        let selected_by =
            format!("{:x}", xxhash_rust::xxh3::xxh3_64(&selecting.collect::<Vec<_>>().concat()));
        Ok(Self {
            selection: Selection::new(options, binding.place, schema)?,
            snapshot,
            changes,
            selected_by,
            earliest: options.text(START)?.filter(|_| earliest == Some(true)),
            parallelism: options.number(PARALLELISM, 1..=64)?.map(|workers| workers as usize),
            flow: binding.flow.value.clone(),
            filter: ColumnFilter::new(options)?,
            keys: LogicalKeys::new(options)?,
            record_key: binding.record_key.clone(),
            restarts: binding.restarts.clone(),
        })
    }

    /// How many connections copy at once.
    pub fn parallelism(&self, executors: Option<&Arc<dyn Executors>>) -> usize {
        let cores = || std::thread::available_parallelism().map_or(2, usize::from).min(4);
        self.parallelism.unwrap_or_else(|| executors.map_or_else(cores, |it| it.threads().clamp(2, 8)))
    }

    /// Fails if a full load has one of these options, which concern changes.
    pub fn refuse_without_changes(&self, options: &Options, keys: &[&str]) -> Result<()> {
        let Some(setting) =
            keys.iter().chain(&[POLL]).find_map(|key| options.find(key)).filter(|_| !self.changes)
        else {
            return Ok(());
        };
        let error = Error::new("bad-option", format!("'{}' has no effect in a full load", setting.key.value));
        Err(error.at(&setting.key.place).fix("remove it"))
    }

    /// How often the table has been told to restart.
    pub fn restarts(&self, table: &str) -> u64 {
        self.restarts.get(table).copied().unwrap_or(0)
    }

    /// The table's logical key, or else `own`. `primary` says whether that is a primary key.
    pub fn key(
        &self,
        path: &[String; 3],
        columns: &[Candidate],
        (own, primary): (&[String], bool),
        warnings: &mut Vec<String>,
    ) -> Result<Vec<String>> {
        let logical = self.keys.of(path, columns, if primary { own } else { &[] }, warnings);
        Ok(logical.map_err(|error| error.of_table(path.join(".")).waiting())?.unwrap_or_else(|| own.to_vec()))
    }

    /// The columns of `table` that the filter keeps out. `origin` names the source's column that one comes from.
    pub fn excluded(&self, table: &SourceTable, origin: impl Fn(&str) -> &str) -> Vec<String> {
        let Some(path) = &table.path else { return Vec::new() };
        let kept = self.filter.of(path, [&table.key[..], self.record_key(path)].concat());
        let names = table.schema.fields().iter().map(|field| field.name()).filter(|name| *name != HAS_BEFORE);
        names.filter(|name| !kept.has(origin(name.strip_prefix(BEFORE).unwrap_or(name)))).cloned().collect()
    }

    /// Which of a table's columns are replicated.
    pub fn kept(
        &self,
        path: &[String; 3],
        columns: &[Candidate],
        key: &[String],
        warnings: &mut Vec<String>,
    ) -> Kept {
        let mut kept = self.filter.of(path, [key, self.record_key(path)].concat());
        kept.hiding = self.mappings().map(|rules| rules.hiding(path)).unwrap_or_default();
        warnings.extend(kept.doubts(columns).into_iter().map(|doubt| format!("{}: {doubt}", path.join("."))));
        kept
    }
}
