//! A sync, the upkeep after it, and what the flow then shows.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use weir_core::source::{TableState, TableStatus};
use weir_core::{Error, Result, fault};
use weir_lake::{Pace, Table};

use super::Driver;
use crate::flow::history::PastSync;
use crate::flow::orders;
use crate::flow::shape::Shape;
use crate::flow::status::TableReport;
use crate::monitor::model::Step;

impl Driver<'_> {
    /// The tables whose reload is complete, and has yet to take effect.
    pub(super) fn reloaded(&self) -> Vec<Arc<str>> {
        let is_loaded = |shape: &&Shape| {
            let table = &shape.source_table;
            self.statuses
                .iter()
                .any(|it| it.name == *table && it.stay == shape.stay && it.state == TableState::Incremental)
                && self.journals.waiting().all(|record| record.source_table != *table)
                && !self.failed.contains(table)
                && !self.checkpoint.holds_branches()
        };
        self.outputs.branched().filter(is_loaded).map(|shape| shape.source_table.clone()).collect()
    }

    /// Unless it `merges`, the sync leaves the destinations as they are.
    pub fn sync(&mut self, merges: bool) -> Result<()> {
        self.sync_switching(merges, &if merges { self.reloaded() } else { Vec::new() })
    }

    /// A sync with which every branch takes effect.
    pub fn switch_all(&mut self) -> Result<()> {
        self.sync_switching(
            true,
            &self.outputs.branched().map(|it| it.source_table.clone()).collect::<Vec<_>>(),
        )
    }

    pub fn commit(&self) -> Result<()> {
        self.context.owner.check()?;
        if self.checkpoints.commit(&self.checkpoint)? {
            self.context.meter.lock().committed = self.checkpoint.for_meter();
            return Ok(());
        }
        self.context.owner.check()?;
        Err(Error::retry("conflict", "the process that ran before this one committed one more sync"))
    }

    fn sync_switching(&mut self, merges: bool, reloaded: &[Arc<str>]) -> Result<()> {
        self.last_sync = Instant::now();
        let (begun, rules) =
            (self.begun.take().unwrap_or_else(Instant::now), std::mem::take(&mut self.outputs.rules));
        if let Some(most) = self.flow.settings.max_rejected {
            self.checkpoint.history.judge(self.outputs.counts, &rules, most)?;
        }
        if fault::is_planted("acknowledge-early") {
            self.acknowledge_position();
            // Long enough for the source to pass it on.
            std::thread::sleep(std::time::Duration::from_millis(500));
        }
        self.share_rewrites();
        self.outputs.tables().chain(self.journals.tables()).try_for_each(Table::flush)?;
        self.outputs.prepare(&mut self.checkpoint, reloaded)?;
        self.end_reloads(&self.statuses.clone());
        let (checkpoint, flow, owner) = (&mut self.checkpoint, &self.flow, &self.context.owner);
        self.journals.prepare()?;
        checkpoint.journals.clone_from(&self.journals.records);
        fault::point("files-written")?;
        checkpoint.state = self.state.prepare(checkpoint.clock)?;
        fault::point("state-written")?;

        checkpoint.sync.0 += 1;
        let (counts, now) = (std::mem::take(&mut self.outputs.counts), chrono::Utc::now());
        let (duration_ms, note) = (begun.elapsed().as_millis() as u64, self.note.take());
        checkpoint.history.add(PastSync {
            sync: checkpoint.sync.0,
            at: now.timestamp_micros(),
            duration_ms,
            counts,
            rules: rules.clone(),
            note,
            plugins: flow.plugins.clone(),
        });
        checkpoint.outcomes.retain(|outcome| now.timestamp() - outcome.at < orders::OUTCOME_SECONDS);
        (checkpoint.definition_version, checkpoint.plugins) = (flow.version, flow.plugins.clone());
        self.commit()?;
        let checkpoint = &self.checkpoint;
        let mut report = self.context.report.lock();
        report.committed += counts;
        (report.uncommitted, report.waiting_since) = (0, None);
        self.context.meter.lock().count_sync(counts, std::mem::take(&mut self.outputs.by_table), &rules);
        report.progress += u64::from(std::mem::take(&mut self.advanced));
        drop(report);
        owner.check()?;
        fault::point("committed")?;

        self.journals.publish(checkpoint.sync)?;
        self.outputs.publish(checkpoint.sync)?;
        self.context.report.lock().delay.end_sync(Instant::now());
        let (rows, time) = (counts.read as usize, self.last_sync.elapsed());
        self.context.meter.lock().spend(Step::Commit, String::new(), rows, time);
        self.acknowledge_position();
        fault::point("acknowledged")?;

        self.dirty = false;
        flow.lookups.end_sync();
        owner.check()?;
        self.checkpoints.remove_before(checkpoint.sync)?;
        self.state.remove_unneeded(&checkpoint.state)?;
        fault::point("cleaned-up")?;
        self.outputs.tell_of_bad_rows(counts);
        self.admit_joiners();
        self.show_tables(false)?;
        self.upkeep(merges)?;
        self.rested_at = Instant::now() + self.last_sync.elapsed();
        Ok(())
    }

    fn acknowledge_position(&self) {
        if let Some((position, source)) = self.checkpoint.position.as_ref().zip(self.acknowledge.as_ref()) {
            let _ = source.send(position.clone());
        }
    }

    fn share_rewrites(&mut self) {
        let Some(crew) = self.crew().map(Arc::new) else { return };
        self.outputs
            .tables()
            .chain(self.journals.tables())
            .for_each(|table| table.rewrite_with(crew.clone()));
    }

    pub(super) fn upkeep(&mut self, of_destinations: bool) -> Result<()> {
        self.share_rewrites();
        let pace = match self.acknowledge {
            _ if self.behind => Pace::Backlog,
            Some(_) if !self.context.once => Pace::Live,
            _ => Pace::Last,
        };
        self.dirty |= self.journals.upkeep(pace, !self.checkpoint.holds_branches())?;
        if of_destinations { self.outputs.upkeep(pace) } else { Ok(()) }
    }

    /// Records the tables' states as of the last sync, if they have changed or `anyway`.
    pub(super) fn show_tables(&self, anyway: bool) -> Result<()> {
        let waiting: HashMap<_, _> =
            self.journals.waiting().map(|it| (&it.source_table, it.waiting_since)).collect();
        let branched: Vec<_> = self.outputs.branched().map(|shape| &shape.source_table).collect();
        let table = |status: &TableStatus| {
            let mut status = status.clone();
            status.behind_since = waiting.get(&status.name).copied().flatten().or(status.behind_since);
            if status.state == TableState::Incremental && branched.contains(&&status.name) {
                (status.state, status.progress) = (TableState::Snapshot, Some(1.0));
            }
            if status.state == TableState::Incremental
                && self.flow.settings.is_full_load
                && status.behind_since.is_none()
            {
                status.state = TableState::Completed;
            }
            TableReport { destination: self.destinations.get(&status.name).cloned(), status }
        };
        let mut report = self.context.report.lock();
        let has_recovered = |error: &mut Error| {
            self.has_caught_up
                && error
                    .table
                    .as_ref()
                    .is_none_or(|it| !self.failed.contains(it) && !waiting.contains_key(it))
        };
        let recovered: Vec<Error> = report.failed_tables.extract_if(.., has_recovered).collect();
        for table in recovered.iter().filter_map(|error| error.table.as_ref()) {
            tracing::info!("flow `{}`: {table} has recovered", self.flow.name.value);
        }
        let changed = !self.statuses.is_empty() && report.update(self.statuses.iter().map(table).collect());
        if changed || anyway || !recovered.is_empty() {
            report.record(&self.context.project, &self.flow.id)
        } else {
            Ok(())
        }
    }

    pub(super) fn caught_up(&mut self) -> Result<()> {
        let (mut report, name) = (self.context.report.lock(), &self.flow.name.value);
        report.progress += 1;
        if report.error.take().is_some() | std::mem::take(&mut report.retried) {
            tracing::info!("flow `{name}` has recovered");
        }
        drop(report);
        self.has_caught_up = true;
        self.admit_joiners();
        self.show_tables(true)
    }

    /// Lets the flows that join its tables start, unless its first rows still wait for their merge.
    fn admit_joiners(&self) {
        let is_loaded = self.checkpoint.counts.read > 0 || self.journals.waiting().next().is_none();
        self.context.report.lock().is_settled |=
            self.has_caught_up && is_loaded && !self.context.is_stopping();
    }
}
