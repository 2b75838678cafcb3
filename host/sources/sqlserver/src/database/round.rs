//! The reading that a database does in one round.

use std::collections::BTreeMap;

use weir_core::{Class, Error, Result, fault};

use super::{Condition, Database, mark};
use crate::changes::{self, Window};
use crate::connection::{CHANGED, LOCKED};
use crate::decode::job;
use crate::lsn::Lsn;
use crate::position::{Copy, Settling};
use crate::reader::Shared;
use crate::snapshot::{Chunk, Order, Piece};
use crate::tables::{self, Active};

const MOST_COMMITS: usize = 16_384;
/// A window that had more batches than this makes the next one smaller.
const BATCHES_A_WINDOW: usize = 16;
/// A small table counts as this share of a chunk, so that a round takes many of them.
const SMALLEST_SHARE: usize = 32;

impl Condition {
    /// Deals with a query of the table that failed. Once it has handed on rows, only going back to
    /// the last sync can undo them. Says whether the catalog should be read again at once.
    fn fail(&mut self, error: Error, table: &Active, handed_on: bool) -> Result<bool> {
        let mut error = error.of_table(table.reading.changes.name.clone());
        if handed_on && error.code == CHANGED {
            error.class = Class::Retry;
        }
        let locked = error.code == LOCKED;
        if handed_on || (error.class == Class::Retry && !locked) {
            return Err(error);
        }
        let count = self.trouble.as_ref().map_or(1, |(count, _)| count + 1);
        (self.trouble, self.resting) = (Some((count, error)), true);
        Ok(self.failure().is_none() && !locked)
    }

    /// A table that is locked, or altered again and again, may well fail a few queries in a row.
    pub fn failure(&self) -> Option<&Error> {
        let (count, error) = self.trouble.as_ref()?;
        Some(error).filter(|error| *count >= if [CHANGED, LOCKED].contains(&error.code) { 20 } else { 2 })
    }
}

impl Database {
    /// Reads a window of each table's changes. Says whether any came, and whether more are waiting.
    pub fn read_changes(&mut self, shared: &Shared) -> Result<(bool, bool)> {
        let Some(link) = self.link.as_mut().filter(|_| !self.is_behind) else { return Ok((false, false)) };
        let (newest, batch_rows, mut groups) =
            (self.pulse.lsn(), shared.request.batch_rows, BTreeMap::<Lsn, Vec<&Active>>::new());
        for active in self.active.iter().filter(|it| !self.conditions[&it.index].resting) {
            groups.entry(self.state.tables[active.index].lsn).or_default().push(active);
        }
        let (mut rows, mut more) = (0, false);
        for (&after, tables) in groups.range(..newest) {
            let commits = changes::commits(&mut link.connection, after, newest, self.window)?;
            let last = commits.get(self.window - 1).map_or(newest, |commit| commit.0);
            let mut previous = i64::MIN;
            let in_utc = |&(lsn, time)| {
                previous = self.pulse.utc(time, shared.config.timezone, previous);
                (lsn, previous)
            };
            let times: Vec<(Lsn, i64)> = commits.iter().map(in_utc).collect();
            let idle = changes::idle(&mut link.connection, tables, after, last)?;
            more |= last < newest;
            for &table in tables {
                let (state, condition) =
                    (&mut self.state.tables[table.index], self.conditions.entry(table.index).or_default());
                let end = table
                    .reading
                    .next
                    .as_ref()
                    .and_then(|next| next.start)
                    .map(Lsn::previous)
                    .filter(|&end| end <= last);
                let window = Window {
                    table,
                    after,
                    last: end.unwrap_or(last),
                    times: &times,
                    lookup: &link.lookup,
                    batch_rows,
                };
                let before = rows;
                let mut emit = |changes: weir_core::Changes| {
                    rows += changes.len();
                    shared.send_job(job(changes))
                };
                match if idle.contains(&table.index) {
                    Ok(Default::default())
                } else {
                    window.read(&mut link.connection, &mut emit)
                } {
                    Ok(read) => {
                        (state.lsn, state.balance) =
                            (window.last, state.balance.map(|rows| rows + read.growth));
                        state.touched |= rows > before;
                        state.copy.iter_mut().for_each(|copy| copy.overlaps |= rows > before);
                        condition.trouble.take_if(|_| state.copy.is_none());
                        condition.nulled = condition.nulled.take().or(read.nulled);
                        condition.behind_since = (last < newest).then_some(previous);
                        self.reviewed.take_if(|_| end.is_some());
                    }
                    Err(error) => {
                        let changed = condition.fail(error, table, rows > before)?;
                        self.reviewed.take_if(|_| changed);
                        if link.connection.is_broken() {
                            return Ok((rows > 0, true));
                        }
                    }
                }
            }
        }
        self.window = match rows > BATCHES_A_WINDOW * batch_rows {
            true => (self.window / 2).max(1),
            false => (self.window << u8::from(more)).min(MOST_COMMITS),
        };
        Ok((rows > 0, more))
    }

    /// Copies the next few chunks. Says whether there were any.
    pub fn copy(&mut self, shared: &Shared) -> Result<bool> {
        let Some(link) = self.link.as_mut().filter(|it| !self.is_behind && !it.connection.is_broken()) else {
            return Ok(false);
        };
        let (config, batch_rows) = (&shared.config, shared.request.batch_rows);
        let (mut chunks, mut room): (Vec<Chunk>, _) =
            (Vec::new(), 2 * link.pool.connections.len() * SMALLEST_SHARE);
        for active in &self.active {
            let (state, condition) =
                (&mut self.state.tables[active.index], self.conditions.entry(active.index).or_default());
            let Some(copy) = state.copy.clone().filter(|_| room > 0 && !condition.resting) else { continue };
            let order = Order::of(active.subject(), &state.own_key, batch_rows, config)?;
            let mut copy = match copy {
                copy if copy.order == order.signature || (copy.partitions == 0 && copy.after.is_none()) => {
                    copy
                }
                Copy { only, .. } if only.is_empty() => {
                    mark(active, tables::reload(state, active.mirrored), state.lsn, shared)
                        .map(|()| Copy::default())?
                }
                Copy { only, .. } => Copy { only, overlaps: true, ..Copy::default() },
            };
            copy.order.clone_from(&order.signature);
            state.copy = Some(copy.clone());
            while room > 0 {
                match order.next(&mut link.connection, active.subject(), &copy) {
                    Ok(None) => break,
                    Ok(Some(chunk)) => {
                        let share = active.reading.table.rows as usize * SMALLEST_SHARE / order.chunk_rows;
                        room = room.saturating_sub(if chunk.copy.after.is_some() {
                            SMALLEST_SHARE
                        } else {
                            share.clamp(1, SMALLEST_SHARE)
                        });
                        copy = chunk.copy.clone();
                        chunks.push(chunk);
                        if active.extract.is_serial {
                            break;
                        }
                    }
                    Err(error) => {
                        let changed = condition.fail(error, active, false)?;
                        self.reviewed.take_if(|_| changed);
                        break;
                    }
                }
            }
        }
        let mut handed_on = false;
        link.pool.read(&chunks, batch_rows, |chunk, piece| {
            let index = chunk.subject.index;
            let (state, condition) =
                (&mut self.state.tables[index], self.conditions.entry(index).or_default());
            let Some(copy) = state.copy.as_mut().filter(|_| !condition.resting) else { return Ok(()) };
            match piece {
                Piece::Rows(rows) => {
                    handed_on = true;
                    return shared.send_rows(rows.place(state.lsn, &mut copy.rows));
                }
                Piece::End(Err(error)) => {
                    // A mirror can take the rows of a chunk twice.
                    copy.overlaps |= handed_on;
                    let table = self
                        .active
                        .iter()
                        .find(|it| it.index == index)
                        .ok_or_else(|| Error::bug("a table vanished"))?;
                    let repeatable = table.mirrored && error.code == LOCKED;
                    let changed = condition.fail(error, table, handed_on && !repeatable)?;
                    self.reviewed.take_if(|_| changed);
                }
                Piece::End(Ok(nulled)) => {
                    *copy = Copy { rows: copy.rows, ..chunk.copy.clone() };
                    (condition.trouble, condition.nulled) = (None, condition.nulled.take().or(nulled));
                    if state.copy.take_if(|_| chunk.is_last()).is_some_and(|done| done.only.is_empty()) {
                        state.settling =
                            Some(Settling::Copied { patient: std::mem::replace(&mut state.loaded, true) });
                    }
                    self.reviewed.take_if(|_| state.copy.is_none() && !state.unfilled.is_empty());
                    fault::point("chunk-copied")?;
                }
            }
            handed_on = false;
            Ok(())
        })?;
        if self.state.tables.iter().all(|table| table.copy.is_none()) {
            link.pool.connections.fill_with(|| None);
        }
        Ok(!chunks.is_empty())
    }

    /// Moves on the tables whose copy ended before the last pulse.
    pub fn settle(&mut self) {
        let idle = self.link.as_ref().and_then(|link| link.job.idle);
        // Where the scans can be seen, silence is no proof.
        let is_watched = idle.is_some() && self.capture_warning().is_none();
        let quiet = self.quiet() * if is_watched { 10 } else { 1 };
        let captured = self.pulse.newest.map(|(_, time)| time).max(idle);
        for table in self.state.tables.iter_mut().filter(|_| !self.is_behind) {
            table.settling = match table.settling {
                Some(Settling::Copied { patient: true }) => {
                    self.quiet_since = std::time::Instant::now();
                    Some(Settling::Capturing(self.pulse.now))
                }
                Some(Settling::Capturing(time))
                    if captured <= Some(time) && self.quiet_since.elapsed() < quiet =>
                {
                    table.settling
                }
                Some(Settling::Copied { .. } | Settling::Capturing(_)) => {
                    Some(Settling::Until(self.pulse.lsn()))
                }
                other => other,
            };
            table.settling.take_if(|it| matches!(it, Settling::Until(end) if table.lsn >= *end));
        }
    }
}
