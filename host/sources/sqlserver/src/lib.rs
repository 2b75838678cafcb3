//! The SQL Server source: a snapshot in key order, and the change tables of change data capture.

mod catalog;
mod changes;
mod columns;
mod config;
mod connection;
mod database;
mod ddl;
mod decode;
mod extract;
#[doc(hidden)]
pub mod fuzz;
mod holders;
mod inspection;
mod instances;
mod keys;
mod load;
mod lsn;
mod position;
mod pulse;
mod reader;
mod reading;
mod refetch;
pub mod script;
mod shape;
mod snapshot;
mod split;
mod tables;
mod types;

use std::sync::Arc;

use weir_core::Result;
use weir_core::source::{Connector, Inspection, ReadRequest, Reader, Source, SourceTable};
use weir_core::split::Take;
use weir_database::full_load::{FullLoad, Loadable};

use crate::config::Config;
use crate::connection::Connection;
use crate::position::{DatabaseState, Position};
use crate::pulse::Pulse;

pub const CONNECTOR: Connector = Connector {
    name: "sqlserver",
    is_database: true,
    validate: config::validate,
    bind: |declaration, binding| {
        let config = Arc::new(Config::new(declaration, binding)?);
        Ok(if config.choice.changes { Box::new(SqlServer(config)) } else { Box::new(FullLoad(config)) })
    },
};

struct SqlServer(Arc<Config>);

impl Source for SqlServer {
    fn has_changes(&self) -> bool {
        true
    }

    fn inspect(&self, position: Option<&serde_json::Value>) -> Result<Inspection> {
        inspection::inspect(&self.0, Position::parse(position)?)
    }

    fn open(&self, request: ReadRequest) -> Result<Box<dyn Reader>> {
        Ok(Box::new(reader::SqlServerReader::open(self.0.clone(), request)?))
    }

    fn has_splits(&self) -> bool {
        true
    }

    fn read_split(&self, split: serde_json::Value, take: Take) -> Result<serde_json::Value> {
        self.0.read_split(split, take)
    }

    fn excluded(&self, table: &SourceTable) -> Vec<String> {
        self.0.choice.excluded(table, |name| shape::origin(&table.schema, name))
    }

    fn resumes(&self, position: &serde_json::Value) -> Result<bool> {
        let Ok(Position { databases }) = Position::parse(Some(position)) else { return Ok(false) };
        let address = self.0.address()?;
        let is_same = |state: &DatabaseState| -> Result<bool> {
            let mut connection = Connection::open(&address, Some(&state.name))?;
            Ok(Pulse::take(&mut connection, state)?.proves(state, &pulse::recovery_fork(&mut connection)?))
        };
        databases.iter().try_fold(!databases.is_empty(), |so_far, state| Ok(so_far && is_same(state)?))
    }

    fn present(&self) -> Option<Box<dyn Source>> {
        Some(Box::new(FullLoad(self.0.clone())))
    }

    /// A flow holds nothing in the server. Capture instances stay, because others may read them.
    fn release(&self) -> Result<()> {
        Ok(())
    }
}
