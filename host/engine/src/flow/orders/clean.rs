//! Starting again: `CLEAN_AND_RESTART`, and the change to another source.

use weir_core::{Error, Result, fault, names};
use weir_sql::Body;

use crate::catalog::{Entry, read_definition};
use crate::flow::driver::{Driver, open_state};
use crate::flow::outputs::open_table;
use crate::flow::status::Counts;
use crate::flow::{archive, bind_to};

impl Driver<'_> {
    /// The tables are emptied before the sync that forgets the position. Until that is committed the
    /// order stands, so nothing else is written to them.
    pub(super) fn clean(&mut self, order: u64, at: i64) -> Result<String> {
        let mut archives = Vec::new();
        for shape in std::mem::take(&mut self.outputs.destinations).into_iter().map(|it| it.record.shape) {
            // Opened anew, because the flow's own may be in a branch.
            let mut table = open_table(self.context, &self.flow, &shape.destination, shape.layout.format)?;
            if table.snapshot().exists() {
                archives
                    .push(archive::make(self.context, &self.flow, &table, &shape, order, at)?.to_string());
                fault::point("archived")?;
                self.context.owner.check()?;
                table.clear()?;
                fault::point("cleared")?;
            }
        }
        self.outputs.quarantine.supersede_all(|_| true)?;
        self.journals.close();
        self.state = open_state(self.context, &self.flow, &[])?;
        let checkpoint = &mut self.checkpoint;
        (checkpoint.position, checkpoint.from_start, checkpoint.counts) = (None, true, Counts::default());
        (self.outputs.clock, self.outputs.quarantine.given_up) = (0, 0);
        self.context.report.lock().forget_tables(&self.context.project, &self.flow.id)?;
        let kept = if archives.is_empty() {
            String::new()
        } else {
            format!("; its rows so far are in {}", names::list(&archives))
        };
        Ok(format!("the flow {} reads from the start{kept}", self.flow.name.value))
    }

    /// `before` are the definitions of the source and the flow by which it read so far.
    pub(super) fn switch(
        &mut self,
        entry: &Entry,
        before: (&str, &str),
        keeps_position: bool,
    ) -> Result<String> {
        // The journals end here, so what they were last given must be published.
        if self.outputs.counts.read > 0 {
            self.sync(false)?;
        }
        if !keeps_position {
            let Body::Source(source) = read_definition(before.0)?.body else {
                return Err(Error::bug("not a source"));
            };
            let old = Entry { definition: read_definition(before.1)?, ..entry.clone() };
            // The new source may be the same database, and need the same names there.
            if let Err(error) =
                bind_to(&self.context.project, &source, &old).and_then(|source| source.release())
            {
                tracing::warn!(
                    "flow `{}`: what it held in its old source is not released: {error}",
                    self.flow.name.value
                );
            }
            (self.checkpoint.position, self.checkpoint.from_start) = (None, false);
            self.checkpoint.switches += 1;
        }
        self.journals.close();
        self.outputs.destinations.iter_mut().for_each(|it| it.record.vacate());
        self.context.report.lock().forget_tables(&self.context.project, &self.flow.id)?;
        let how = if keeps_position { "where it left off" } else { "anew" };
        Ok(format!("the flow {} reads its new source {how}", self.flow.name.value))
    }
}
