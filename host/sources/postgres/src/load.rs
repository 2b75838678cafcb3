//! A full load: every table as of one moment, without a slot or a publication.

use std::sync::Arc;
use std::time::Duration;

use weir_core::source::{Inspection, KeyOf, SourceTable};
use weir_core::split::{self, Executors, Take};
use weir_core::{Error, Result};
use weir_database::Choice;
use weir_database::full_load::{Load, Loadable, Piece};

use crate::config::Config;
use crate::decode::Shape;
use crate::position::Position;
use crate::setup;
use crate::snapshot::{Progress, Snapshot};
use crate::split::Split;
use crate::tables::LOG_END;
use crate::wire::{Connection, identifier};

struct Loading<'a> {
    config: &'a Config,
    snapshot: Snapshot,
}

impl Loadable for Config {
    fn choice(&self) -> &Choice {
        &self.choice
    }

    fn begin(
        &self,
        batch_rows: usize,
        paused: &[Arc<str>],
        executors: Option<Arc<dyn Executors>>,
    ) -> Result<(Box<dyn Load + '_>, Inspection)> {
        let mut exporter = Connection::open(&self.address()?, false)?;
        let begun = exporter.one(&format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET lock_timeout = '30s';
             SELECT pg_export_snapshot(), ({LOG_END}), current_user"
        ))?;
        let mut snapshot =
            Snapshot::import(self, paused, begun.text(0), begun.lsn(1)?, batch_rows, executors)?;
        snapshot.keep_for_adding(exporter);
        let mut found = Inspection::default();
        for table in &snapshot.tables {
            setup::examine_table(table, &identifier(begun.text(2)), false, &mut found);
            found.problems.extend(table.problem.clone());
            found.tables.push(table.announcement(&table.columns, 0));
        }
        if paused.is_empty() {
            found.judge(
                self.choice.selection.judge(&snapshot.tables.iter().map(|it| &it.path).collect::<Vec<_>>()),
            );
        }
        Ok((Box::new(Loading { config: self, snapshot }), found))
    }

    fn read_split(&self, split: serde_json::Value, take: Take) -> Result<serde_json::Value> {
        split::answer(split, |split: Split| split.read(self, take))
    }

    fn excluded(&self, table: &SourceTable) -> Vec<String> {
        self.choice.excluded(table, |name| name)
    }
}

impl Load for Loading<'_> {
    fn copy(
        &mut self,
        announced: &SourceTable,
        record_key: &[String],
        take: &mut dyn FnMut(Piece) -> Result<()>,
    ) -> Result<()> {
        let Self { config, snapshot } = self;
        let table = snapshot.tables.iter().find(|it| Some(&it.path) == announced.path.as_ref());
        let (table, record_key) =
            (table.ok_or_else(|| Error::bug("a table vanished"))?.clone(), record_key.to_vec());
        let (key_of, mut position): (KeyOf, _) =
            (Arc::new(move |_| Ok(record_key.clone())), Position::default());
        let state = position.reconcile(&table, &config.choice, &mut Vec::new())?;
        snapshot.add(
            &config.choice,
            &table,
            state,
            &Shape::announce(&table, &state.columns, announced.stay, &key_of)?,
            true,
        )?;
        loop {
            match snapshot.next(Duration::from_secs(1))? {
                Progress::Rows(rows) => take(Piece::Rows(rows))?,
                Progress::Copied(_) => {
                    take(Piece::Reached(snapshot.progress(&announced.name).unwrap_or(0.0)))?
                }
                Progress::Waiting => {}
                Progress::Done => return Ok(()),
            }
        }
    }
}
