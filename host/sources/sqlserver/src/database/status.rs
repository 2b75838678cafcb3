//! What a database tells about its tables.

use std::time::{Duration, Instant};

use weir_core::source::{Backlog, TableState as State, TableStatus, restart_advice};

use super::Database;
use crate::config::{MAX_VALUE, OVERSIZED};
use crate::connection::LOCKED;
use crate::position::TableState;
use crate::reader::Shared;
use crate::tables::Active;

/// A count of rows is believed when it has stood this long, with no change captured meanwhile.
const COUNT_STANDS: Duration = Duration::from_secs(10);

fn state_of(table: &TableState) -> State {
    if table.is_copying_all() || table.settling.is_some() { State::Snapshot } else { State::Incremental }
}

fn progress(table: &TableState, active: &Active) -> f64 {
    table
        .copy
        .as_ref()
        .map_or(1.0, |copy| (copy.rows as f64 / active.reading.table.rows.max(1) as f64).min(1.0))
}

impl Database {
    pub(super) fn capture_warning(&self) -> Option<String> {
        self.link.as_ref()?.job.warning(&self.state.name, &self.pulse)
    }

    pub fn statuses(&self, shared: &Shared) -> Vec<TableStatus> {
        let name = &self.state.name;
        let shared_warnings = [
            self.outage.as_ref().map(|(error, _)| format!("the database {name} cannot be read for now: {}", error.message)),
            self.is_behind.then(|| {
                format!("the database {name} is behind what has been read of it, as a lagging replica would be; Weir waits for it")
            }),
            self.capture_warning(),
            self.pulse.zone_warning(shared.config.timezone),
        ];
        let shared_warnings: Vec<String> = shared_warnings.into_iter().flatten().collect();
        if self.active.is_empty() && self.problems.is_empty() {
            let is_read =
                |it: &&TableState| shared.selects(it) && !shared.request.paused.contains(&it.name().into());
            let last_known = |it: &TableState| match &it.loss {
                Some(why) => {
                    TableStatus { error: Some(why.clone()), ..TableStatus::new(it.name(), State::Failed) }
                }
                None => TableStatus {
                    stay: it.stay.number,
                    warnings: shared_warnings.clone(),
                    ..TableStatus::new(it.name(), state_of(it))
                },
            };
            return self.state.tables.iter().filter(is_read).map(last_known).collect();
        }
        let read = |active: &Active| {
            let (table, condition) = (&self.state.tables[active.index], &self.conditions[&active.index]);
            let status =
                TableStatus { stay: table.stay.number, ..TableStatus::new(table.name(), state_of(table)) };
            if let Some(error) = condition.failure() {
                return TableStatus { state: State::Failed, ..status }.because_of(error);
            }
            let nulled = condition.nulled.as_ref().map(|column| {
                format!(
                    "{}: values of `{column}` over '{MAX_VALUE}' have become NULL, as '{OVERSIZED}' says",
                    status.name
                )
            });
            let locked = condition.trouble.as_ref().filter(|it| it.1.code == LOCKED);
            let locked =
                locked.map(|_| format!("{} waits for a lock that another session holds", status.name));
            let isolation = self.isolation_warning(shared).filter(|_| status.state == State::Snapshot);
            let own = [condition.blocked.clone(), condition.imbalance.clone(), nulled, locked, isolation]
                .into_iter()
                .flatten();
            TableStatus {
                progress: (status.state == State::Snapshot).then(|| progress(table, active)),
                behind_since: condition.behind_since,
                warnings: shared_warnings
                    .iter()
                    .chain(&active.reading.warnings)
                    .cloned()
                    .chain(own)
                    .collect(),
                ..status
            }
        };
        let stopped = self.problems.iter().filter_map(|error| {
            let name = error.table.clone()?;
            let started = self.state.tables.iter().any(|table| table.name() == *name);
            Some(TableStatus::new(name, if started { State::Failed } else { State::New }).because_of(error))
        });
        self.active.iter().map(read).chain(stopped).collect()
    }

    pub fn backlog(&self) -> Option<Backlog> {
        let tables = self.active.iter().filter(|it| !self.conditions[&it.index].resting);
        let tables = tables.map(|active| (&self.state.tables[active.index], active));
        let copying: Vec<_> = tables.clone().filter(|(table, _)| table.is_copying_all()).collect();
        if let Some((first, _)) = copying.first() {
            let rows = |active: &Active| active.reading.table.rows.max(1) as f64;
            let (done, all) = copying
                .iter()
                .fold((0.0, 0.0), |sum, it| (sum.0 + progress(it.0, it.1) * rows(it.1), sum.1 + rows(it.1)));
            return Some(Backlog { what: format!("the snapshot (now {})", first.name()), done: done / all });
        }
        let oldest = tables
            .filter(|(_, active)| self.conditions[&active.index].behind_since.is_some())
            .map(|(table, _)| table.lsn)
            .min()?;
        Some(Backlog {
            what: "the backlog".into(),
            done: oldest.share_of_the_way(self.origin.unwrap_or_default(), self.pulse.lsn()),
        })
    }

    /// Whether all has been read that was there when the run began, and nothing waits to be done about it.
    pub fn has_caught_up(&self) -> bool {
        // A new instance starts at a commit that capture has yet to read, which it may not do for minutes.
        let expects_capture =
            self.capture_warning().is_none() && self.quiet_since.elapsed() < 2 * self.quiet();
        let is_done = |active: &Active| {
            let (table, condition) = (&self.state.tables[active.index], &self.conditions[&active.index]);
            let is_read = table.copy.is_none() && table.settling.is_none() && Some(table.lsn) >= self.target;
            condition.failure().is_some() || (is_read && !(active.reading.next.is_some() && expects_capture))
        };
        self.is_behind || (self.reviewed.is_some() && !self.awaits_commit && self.active.iter().all(is_done))
    }

    /// A partition can be switched without a change, and perhaps without a trace in `cdc.ddl_history`.
    pub(super) fn compare_counts(&mut self, shared: &Shared) {
        let is_captured = self.capture_warning().is_none();
        for active in self
            .active
            .iter()
            .filter(|it| it.reading.table.partitioning.is_some() && it.reading.instance.allows_switch)
        {
            let (table, condition) =
                (&mut self.state.tables[active.index], self.conditions.entry(active.index).or_default());
            let (rows, at_rest) = (
                active.reading.table.rows,
                is_captured && table.copy.is_none() && table.lsn >= self.pulse.lsn(),
            );
            match condition.counted.filter(|counted| at_rest && (counted.0, counted.1) == (rows, table.lsn)) {
                None => condition.counted = Some((rows, table.lsn, Instant::now())),
                Some((.., since)) if since.elapsed() < COUNT_STANDS => {}
                Some(_) => {
                    let implied = *table.balance.get_or_insert(rows);
                    condition.imbalance = (implied != rows).then(|| {
                        let advice = restart_advice(&shared.config.choice.flow, &table.path);
                        format!("{} has {rows} rows and its changes imply {implied}, as after a partition switch; {advice}", table.name())
                    });
                }
            }
        }
    }
}
