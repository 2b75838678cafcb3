//! The files source: a folder or glob that keeps receiving CSV, JSON Lines, Parquet or Debezium JSON.

mod arrivals;
mod config;
mod content;
mod csv;
mod digest;
#[doc(hidden)]
pub mod fuzz;
mod handle;
mod input;
mod listing;
mod parquet;
mod reader;
mod split;
mod survey;

use std::sync::Arc;

use weir_core::source::{Connector, Inspection, ReadRequest, Reader, Rewind, Source, no_history};
use weir_core::split::Take;
use weir_core::{Result, State};
use weir_records::Columns;

use crate::config::{Config, Format};

pub const CONNECTOR: Connector = Connector {
    name: "files",
    is_database: false,
    validate: config::validate,
    bind: |declaration, binding| Ok(Box::new(Files(Arc::new(Config::new(declaration, Some(binding))?)))),
};

struct Files(Arc<Config>);

impl Source for Files {
    fn has_changes(&self) -> bool {
        self.0.format == Format::Debezium
    }

    fn inspect(&self, position: Option<&serde_json::Value>) -> Result<Inspection> {
        let config = &self.0;
        let (files, mut columns) =
            (config.location.list(config.format)?.files, Columns::new(config.declared.as_ref(), position)?);
        let mut inspection = Inspection::default();
        if columns.is_empty() {
            // A file that cannot be read may be unfinished, and will be reported in its turn.
            columns.extend(survey::sample(config, &columns, files.iter())?);
            columns.check_limits()?;
        }
        if columns.is_empty() {
            inspection
                .warnings
                .push("there are no rows to take columns from yet, so its stages are not checked".into());
        } else {
            inspection.tables.push(config.table(&columns));
        }
        Ok(inspection)
    }

    fn open(&self, request: ReadRequest) -> Result<Box<dyn Reader>> {
        Ok(Box::new(reader::FileReader::new(self.0.clone(), request)?))
    }

    fn has_splits(&self) -> bool {
        true
    }

    fn read_split(&self, split: serde_json::Value, take: Take) -> Result<serde_json::Value> {
        weir_core::split::answer(split, |split: split::Split| split.run(&self.0, take))
    }

    fn rewind(&self, position: &serde_json::Value, state: &dyn State) -> Result<Rewind> {
        let Some(read) = position[reader::FILES_READ].as_u64() else { return Ok(Rewind::Unsure) };
        match read.saturating_sub(arrivals::count_as_read(&self.0, state)?) {
            0 => Ok(Rewind::From(None)),
            gone => {
                Err(no_history(format!("{gone} of the {read} file(s) that it has read are gone or changed")))
            }
        }
    }

    fn release(&self) -> Result<()> {
        Ok(())
    }
}
