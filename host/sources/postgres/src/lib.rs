//! The Postgres source: a consistent snapshot by binary `COPY`, then logical replication with pgoutput.

mod catalog;
mod config;
mod decode;
mod extract;
#[doc(hidden)]
pub mod fuzz;
mod load;
mod position;
mod reader;
mod refetch;
mod setup;
mod snapshot;
mod split;
mod stream;
mod tables;
mod values;
pub mod wire;

use std::sync::Arc;

use weir_core::source::{Connector, Inspection, ReadRequest, Reader, Source, SourceTable};
use weir_core::split::Take;
use weir_core::{Error, Result};
use weir_database::full_load::{FullLoad, Loadable};

use crate::config::Config;
use crate::position::Position;
use crate::wire::Connection;

pub const CONNECTOR: Connector = Connector {
    name: "postgres",
    is_database: true,
    validate: config::validate,
    bind: |declaration, binding| {
        let config = Arc::new(Config::new(declaration, binding)?);
        Ok(if config.choice.changes { Box::new(Postgres(config)) } else { Box::new(FullLoad(config)) })
    },
};

struct Postgres(Arc<Config>);

impl Source for Postgres {
    fn has_changes(&self) -> bool {
        true
    }

    fn inspect(&self, position: Option<&serde_json::Value>) -> Result<Inspection> {
        let (config, known) = (&self.0, position.map(Position::parse).transpose()?);
        let mut connection = Connection::open(&config.address()?, false)?;
        let mut tables = catalog::describe(&mut connection, config, &[])?;
        let verdict = config.choice.selection.judge(&tables.iter().map(|it| &it.path).collect::<Vec<_>>());
        let waiting: Vec<Error> = tables.iter().filter_map(setup::key_problem).collect();
        tables.retain(|table| setup::key_problem(table).is_none());
        let mut inspection = setup::examine(&mut connection, config, &tables, known.as_ref())?;
        inspection.judge(verdict);
        inspection.problems.extend(waiting);
        let mut position = known.unwrap_or_default();
        for table in &tables {
            match position.reconcile(table, &config.choice, &mut inspection.warnings) {
                Ok(state) => inspection.tables.push(table.announcement(&state.columns, state.stay.number)),
                Err(problem) => inspection.problems.push(problem),
            }
        }
        Ok(inspection)
    }

    fn open(&self, request: ReadRequest) -> Result<Box<dyn Reader>> {
        Ok(Box::new(reader::PostgresReader::open(self.0.clone(), request)?))
    }

    fn has_splits(&self) -> bool {
        true
    }

    fn read_split(&self, split: serde_json::Value, take: Take) -> Result<serde_json::Value> {
        self.0.read_split(split, take)
    }

    fn excluded(&self, table: &SourceTable) -> Vec<String> {
        self.0.choice.excluded(table, |name| name)
    }

    /// The slot's name is the flow's own, so a database that has it is the same one.
    fn resumes(&self, position: &serde_json::Value) -> Result<bool> {
        let Some(known) = Position::parse(position).ok().filter(|known| known.lsn > 0) else {
            return Ok(false);
        };
        Ok(setup::slot_problem(&mut Connection::open(&self.0.address()?, false)?, &self.0, &known)?.is_none())
    }

    fn present(&self) -> Option<Box<dyn Source>> {
        Some(Box::new(FullLoad(self.0.clone())))
    }

    fn release(&self) -> Result<()> {
        setup::release(&self.0)
    }
}
