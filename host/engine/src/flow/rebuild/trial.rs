//! A rebuild into a scratch lake, to see what it would give.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use weir_core::{Error, Result};
use weir_lake::Store;

use super::Way;
use super::history::History;
use crate::Project;
use crate::catalog::{Catalog, Entry};
use crate::flow::driver::Driver;
use crate::flow::supervisor::Setbacks;
use crate::flow::{Checkpoints, Context, Flow};
use crate::owner::Owner;
use crate::scratch::Scratch;
use crate::tables::TableName;

pub struct Trial {
    /// It has the flow's tables and its quarantine, under their own names.
    pub lake: Store,
    pub tables: Vec<TableName>,
    pub reads_source: bool,
    _scratch: Scratch,
}

impl Project {
    pub(crate) fn try_rebuild(
        &self,
        catalog: &Catalog,
        entry: &Entry,
        cancelled: &AtomicBool,
    ) -> Result<Trial> {
        let way = self.way_to_rebuild(catalog, entry)?;
        if way == Way::Reload {
            let error = Error::new(
                "no-history",
                "without a complete journal, only copying its tables again would tell",
            );
            return Err(error.fix("the ALTER itself works, and reloads them from the database"));
        }
        let (scratch, mut checkpoint) = (Scratch::new(self), Checkpoints::new(self, &entry.id)?.load()?);
        checkpoint.undo_rebuild();
        let project = Self {
            lake: scratch.lake()?,
            folder: scratch.path().to_owned(),
            cluster: None,
            link: None,
            ..self.clone()
        };
        let mut flow = Flow::resolve(self, catalog, entry)?;
        flow.lookups.keep_in(scratch.path().join("lookups"));
        (flow.settings.journal, flow.settings.max_rejected) = (false, None);
        let context = Context::alone(&project, Arc::new(Owner::claim(&project)?), catalog, entry)?;
        let (flow, setbacks) = (Arc::new(flow), Setbacks::default());
        let mut driver = Driver::recover(&context, flow.clone(), &setbacks)?;
        driver.outputs.is_quiet = true;
        let reads_source = way != Way::Journal;
        if let Way::Source { start, .. } = way {
            (driver.checkpoint.position, driver.checkpoint.from_start) = (start, true);
            driver.follow_source(&setbacks, false)?;
        } else {
            for known in &checkpoint.tables {
                let (journals, table) = (&checkpoint.journals, &known.shape.source_table);
                let merged = journals.iter().rfind(|it| it.source_table == *table).map_or(0, |it| it.merged);
                History::open(&self.lake, &flow, journals, table)?.replay(
                    &mut driver,
                    known,
                    0..=merged,
                    |_, _| {
                        let stopped = || Error::new("cancelled", "the statement was cancelled");
                        (!cancelled.load(Ordering::Relaxed)).then_some(true).ok_or_else(stopped)
                    },
                )?;
            }
            driver.switch_all()?;
        }
        let tables = checkpoint.tables.into_iter().map(|table| table.shape.destination).collect();
        Ok(Trial { lake: project.lake, tables, reads_source, _scratch: scratch })
    }
}
