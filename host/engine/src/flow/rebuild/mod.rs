//! Rebuilding a flow's tables with its present logic.
//!
//! Tables and quarantine are written to branches, under a fresh part of the state, and all switch with
//! one sync. Until then the checkpoint keeps what it was before, so cancelling only puts that back.

mod history;
mod trial;
mod way;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use weir_core::source::{Backlog, TableStatus, no_history};
use weir_core::{Error, Result, fault, names};

use self::history::History;
pub use self::way::Way;
use super::checkpoint::{Checkpoint, Standing, TableRecord};
use super::driver::Driver;
use super::journal::record::{Origin, Record};
use super::logic::Versions;
use super::status::Counts;
use super::supervisor::Setbacks;

#[derive(Clone, Serialize, Deserialize)]
pub struct Rebuild {
    pub way: Way,
    /// That of the logic which it began with.
    signature: String,
    /// In microseconds.
    pub started_at: i64,
    /// From 0 to 1.
    pub progress: f64,
    /// For each source table, the sequence number up to which its journal has been read.
    done: BTreeMap<Arc<str>, i64>,
    before: Before,
}

/// The parts of a checkpoint that a rebuild changes.
#[derive(Clone, Serialize, Deserialize)]
struct Before {
    position: Option<serde_json::Value>,
    from_start: bool,
    clock: i64,
    given_up: u64,
    counts: Counts,
    epochs: Epochs,
    tables: Vec<TableRecord>,
    journals: Vec<Record>,
    quarantine: Standing,
    logic: Versions,
}

/// Which parts of a flow's state count. Each rebuild takes new ones.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Epochs {
    pub stages: u64,
    pub source: u64,
}

impl Epochs {
    /// `switches` is the number of times that the flow has begun on another source.
    pub fn source_namespace(self, switches: u64) -> String {
        match (switches, self.source) {
            (0, 0) => "source".into(),
            (switches, 0) => format!("source/{switches}"),
            (switches, epoch) => format!("source/{switches}/{epoch}"),
        }
    }
}

impl Checkpoint {
    /// Makes it what it was before the rebuild that is under way, and says whether there was one to undo.
    pub fn undo_rebuild(&mut self) -> bool {
        let Some(Rebuild { before, .. }) = self.rebuild.take().filter(|it| it.way != Way::Reload) else {
            return false;
        };
        let Before {
            position,
            from_start,
            clock,
            given_up,
            counts,
            epochs,
            tables,
            journals,
            quarantine,
            logic,
        } = before;
        (self.position, self.from_start, self.clock, self.given_up) = (position, from_start, clock, given_up);
        (self.counts, self.epochs, self.tables, self.journals) = (counts, epochs, tables, journals);
        (self.quarantine, self.logic) = (quarantine, logic);
        true
    }

    /// Whether the tables' branches wait for a rebuild's end.
    pub fn holds_branches(&self) -> bool {
        self.rebuild.as_ref().is_some_and(|rebuild| rebuild.way != Way::Reload)
    }
}

impl Driver<'_> {
    /// Commits the checkpoint as it was before any rebuild, for an order. Says whether there was one.
    pub(super) fn cancel_rebuild(mut self, order: u64) -> Result<bool> {
        self.give_up_journals()?;
        if self.checkpoint.undo_rebuild() {
            (self.checkpoint.sync.0, self.checkpoint.undone_for) = (self.checkpoint.sync.0 + 1, order);
            self.commit()?;
            self.context.report.lock().forget_tables(&self.context.project, &self.flow.id)?;
        }
        Ok(self.checkpoint.undone_for == order)
    }

    /// Those that a rebuild from the source has begun will never have all.
    fn give_up_journals(&self) -> Result<()> {
        let Some(Rebuild { way: Way::Source { .. }, .. }) = &self.checkpoint.rebuild else { return Ok(()) };
        let lake = &self.context.project.lake;
        self.checkpoint.journals.iter().try_for_each(|record| Origin::mark_incomplete(lake, &record.stem))
    }

    /// Gives up the rebuild and begins it anew, in one sync.
    pub(super) fn restart_rebuild(self, way: Way) -> Result<()> {
        self.give_up_journals()?;
        let (context, flow, mut checkpoint) = (self.context, self.flow.clone(), self.into_checkpoint());
        checkpoint.undo_rebuild();
        let mut driver = Self::resume(context, flow, checkpoint, &Setbacks::default())?;
        driver.begin_rebuild(way)?;
        driver.sync(false)
    }

    pub(super) fn begin_rebuild(&mut self, way: Way) -> Result<String> {
        let checkpoint = &mut self.checkpoint;
        let before = Before {
            position: checkpoint.position.clone(),
            from_start: checkpoint.from_start,
            clock: checkpoint.clock,
            given_up: checkpoint.given_up,
            counts: checkpoint.counts,
            epochs: checkpoint.epochs,
            tables: self.outputs.records().cloned().collect(),
            journals: self.journals.records.clone(),
            quarantine: self.outputs.quarantine_standing.clone(),
            logic: checkpoint.logic.clone(),
        };
        // No sync's number comes twice.
        checkpoint.epochs.stages = checkpoint.sync.0 + 1;
        (self.outputs.clock, self.outputs.quarantine.given_up) = (0, 0);
        if let Way::Source { start, .. } = &way {
            (checkpoint.position, checkpoint.from_start) = (start.clone(), true);
            checkpoint.epochs.source = checkpoint.epochs.stages;
            self.journals.close();
        }
        checkpoint.counts = Counts::default();
        if way != Way::Reload {
            checkpoint.logic.begin_again(&self.flow.logic, self.outputs.quarantine.last_id);
            for record in self.outputs.destinations.iter_mut().map(|it| &mut it.record) {
                record.shape.yields = true;
                record
                    .standing
                    .stranded
                    .take()
                    .into_iter()
                    .for_each(|_| record.standing = Standing::default());
            }
            if self.outputs.quarantine.table.snapshot().exists() {
                self.outputs.quarantine.table.start_branch(true)?;
                self.outputs.quarantine.supersede_all(|_| true)?;
            }
        }
        let caveat = if way != Way::Journal && self.checkpoint.is_edited {
            ", which knows nothing of purges, repairs and discards"
        } else {
            ""
        };
        let answer =
            format!("the flow {} is being rebuilt from its {}{caveat}", self.flow.name.value, way.origin());
        let (signature, started_at) =
            (self.flow.logic.signature.clone(), chrono::Utc::now().timestamp_micros());
        self.checkpoint.rebuild =
            Some(Rebuild { way, signature, started_at, progress: 0.0, done: BTreeMap::new(), before });
        Ok(answer)
    }

    /// The way of a rebuild that began with other logic, and so must begin again.
    pub(super) fn outdated_rebuild(&self) -> Option<Way> {
        let rebuild = self.checkpoint.rebuild.as_ref().filter(|_| self.checkpoint.holds_branches())?;
        (rebuild.signature != self.flow.logic.signature).then(|| rebuild.way.clone())
    }

    /// Goes on with a rebuild from the journal, until it is complete or the flow is stopped.
    pub(super) fn rebuild_from_journal(&mut self) -> Result<()> {
        let Some(rebuild) = self.checkpoint.rebuild.as_ref().filter(|it| it.way == Way::Journal) else {
            return Ok(());
        };
        let (mut done, records) = (rebuild.done.clone(), self.journals.records.clone());
        let total = records.iter().map(Record::last).sum::<i64>().max(1);
        self.context.has_started();
        let (flow, lake) = (self.flow.clone(), self.context.project.lake.clone());
        let mut slice = Instant::now();
        for known in self.outputs.records().cloned().collect::<Vec<_>>() {
            let table = &known.shape.source_table;
            let (history, after) =
                (History::open(&lake, &flow, &records, table)?, done.get(table).copied().unwrap_or(0));
            history.replay(self, &known, after..=i64::MAX, |driver, sequence| {
                done.insert(table.clone(), sequence);
                if slice.elapsed() >= flow.settings.backlog_interval || driver.context.is_stopping() {
                    driver.note_progress(done.values().sum::<i64>() as f64 / total as f64);
                    driver.checkpoint.rebuild.iter_mut().for_each(|rebuild| rebuild.done.clone_from(&done));
                    driver.sync(true).and_then(|()| fault::point("rebuilding"))?;
                    slice = Instant::now();
                }
                Ok(!driver.context.is_stopping())
            })?;
            if self.context.is_stopping() {
                return Ok(());
            }
        }
        for table in self.outputs.records() {
            if let Some(lack) = self.context.project.journal_lacks(&flow.settings, &records, table)? {
                return Err(no_history(lack));
            }
        }
        let rebuilt: Vec<Arc<str>> = self.outputs.records().map(|it| it.shape.source_table.clone()).collect();
        for record in self.journals.records.iter_mut().filter(|it| rebuilt.contains(&it.source_table)) {
            (record.merged, record.waiting_since) = (record.last(), None);
        }
        self.complete_rebuild()
    }

    pub(super) fn note_progress(&mut self, done: f64) {
        self.checkpoint.rebuild.iter_mut().for_each(|rebuild| rebuild.progress = done);
        if self.checkpoint.rebuild.as_ref().is_some_and(|it| it.way == Way::Journal) {
            self.context.report.lock().backlog = Some(Backlog { what: "its journal".into(), done });
        }
    }

    /// Ends a rebuild that reads the source again, which has caught up.
    pub(super) fn end_reading_again(&mut self) -> Result<()> {
        let Some(Rebuild { way: Way::Source { least, .. }, before, .. }) = &self.checkpoint.rebuild else {
            return Ok(());
        };
        // Some of it may have gone since the statement looked.
        let (least, state) =
            (*least, self.state.namespace(&before.epochs.source_namespace(self.checkpoint.switches)));
        let rewound = before.position.as_ref().map(|position| self.flow.source.rewind(position, &*state));
        rewound.transpose()?;
        self.merge_all()?;
        let read = self.checkpoint.counts.read + self.outputs.counts.read;
        if read < least {
            let message = format!("the source has only {read} of the {least} changes that the flow had read");
            return Err(no_history(message));
        }
        if self.journals.waiting().next().is_none() { self.complete_rebuild() } else { Ok(()) }
    }

    /// Ends a rebuild by reloads, if every table that the source still has is through its own.
    pub(super) fn end_reloads(&mut self, statuses: &[TableStatus]) {
        let reloads = |it: &&mut Rebuild| it.way == Way::Reload && !statuses.is_empty();
        let Some(rebuild) = self.checkpoint.rebuild.as_mut().filter(reloads) else { return };
        let is_read = |table: &str| statuses.iter().any(|status| *status.name == *table);
        let is_through = |old: &TableRecord| {
            let mut now =
                self.checkpoint.tables.iter().filter(|it| it.shape.source_table == old.shape.source_table);
            now.all(|it| {
                it.shape.stay > old.shape.stay && (it.standing.branch.is_none() || it.standing.switches)
            })
        };
        rebuild.progress =
            statuses.iter().map(|it| it.progress.unwrap_or(1.0)).sum::<f64>() / statuses.len() as f64;
        if rebuild.before.tables.iter().all(|old| !is_read(&old.shape.source_table) || is_through(old)) {
            self.checkpoint.rebuild = None;
        }
    }

    fn complete_rebuild(&mut self) -> Result<()> {
        (self.checkpoint.rebuild, self.note) = (None, Some("rebuilt".into()));
        self.context.report.lock().backlog = None;
        self.switch_all()?;
        tracing::info!("flow `{}` is rebuilt", self.flow.name.value);
        Ok(())
    }

    pub(super) fn refuse_while_rebuilding(&self) -> Result<()> {
        if !self.checkpoint.holds_branches() {
            return Ok(());
        }
        Err(Error::new("reloading", "the flow is being rebuilt")
            .fix("wait until SHOW REBUILDS no longer lists it"))
    }
}

/// For an error that stops a rebuild. Starting from nothing would lose more than cancelling does.
pub fn with_cancel_advice(error: Error, flow: &str) -> Error {
    let cancel =
        format!("its tables are as they were; go on with them: CANCEL REBUILD {}", names::quoted(flow));
    match error.fix.clone().filter(|fix| !fix.contains("CLEAN_AND_RESTART")) {
        Some(fix) => error.fix(format!("{fix}\nor else, {cancel}")),
        None => error.fix(cancel),
    }
}
