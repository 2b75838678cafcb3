//! The capture and clean-up jobs.

use std::sync::Arc;

use super::{Committed, Instance, Lsn, Record};
use crate::data::time::{self, MINUTE, SECOND};
use crate::data::types::{Base, Type};
use crate::data::value::{Row, Value};
use crate::database::Database;
use crate::error::Outcome;
use crate::row;
use crate::server::Handle;
use crate::statements::definitions::convert;

/// The columns of a change table before the captured ones.
pub const LEADING: usize = 5;
/// An idle database gets a row in `lsn_time_mapping` this often.
const HEARTBEAT: i64 = 5 * MINUTE;

pub fn datetime(ticks: i64) -> Value {
    time::fit(ticks, &Base::DateTime.into()).map(|ticks| Value::Time(ticks, 0)).into()
}

pub fn ticks(value: &Value) -> i64 {
    if let Value::Time(ticks, _) = value { *ticks } else { 0 }
}

pub fn commit(database: &mut Database, log: Vec<Record>, handle: &Handle) {
    if log.is_empty() {
        return;
    }
    let lsn = database.next_lsn();
    let Some(cdc) = &mut database.cdc else { return };
    cdc.pending.push_back(Arc::new(Committed { lsn, time: handle.now(), log }));
    if cdc.stopped.is_none() && cdc.polling == 0 {
        scan(database, handle);
    }
}

/// Scans if the job is due.
pub fn run_job(handle: &Arc<Handle>) {
    let is_due = |database: &Database| {
        let running = database.cdc.as_ref().filter(|cdc| cdc.stopped.is_none() && !cdc.instances.is_empty());
        running.is_some_and(|cdc| (handle.now() - cdc.scanned).abs() >= cdc.polling * SECOND)
    };
    if let Some(writer) = is_due(&handle.read()).then(|| handle.try_write()).flatten() {
        let mut database = Database::clone(&handle.read());
        scan(&mut database, handle);
        writer.commit(Arc::new(database));
    }
}

/// A transaction that cannot be captured halts the job there.
pub fn scan(database: &mut Database, handle: &Handle) {
    let now = handle.now();
    let last = database.last_captured().ok().flatten().map(|row| ticks(&row[2]));
    let heartbeat = last.is_some_and(|last| now - last >= HEARTBEAT).then(|| database.next_lsn());
    let Some(cdc) = &mut database.cdc else { return };
    cdc.scanned = now;
    if cdc.pending.is_empty() {
        cdc.idle = Some(now);
        cdc.pending.extend(heartbeat.map(|lsn| Arc::new(Committed { lsn, time: now, log: Vec::new() })));
    }
    while let Some(next) = database.cdc.as_ref().and_then(|cdc| cdc.pending.front().cloned()) {
        let mut captured = database.clone();
        if capture(&mut captured, &next, handle).is_err() {
            return;
        }
        *database = captured;
    }
}

fn capture(database: &mut Database, committed: &Committed, handle: &Handle) -> Outcome {
    let Committed { lsn, time, log } = committed;
    let cdc = database.cdc_mut()?;
    cdc.pending.pop_front();
    let (mapping, history, readings) = (cdc.mapping, cdc.history, Readings::of(handle));
    for (command, record) in (1..).zip(log) {
        let (Record::Row { table: source, .. } | Record::Definition { table: source, .. }) = record else {
            continue;
        };
        let instances: Vec<_> =
            database.instances_of(*source).filter(|it| it.start <= *lsn).cloned().collect();
        for instance in instances {
            match record {
                Record::Row { sequence, before, after, always, .. } => {
                    let sequence =
                        if readings.falling_sequence { Lsn(2 * lsn.0 - sequence.0) } else { *sequence };
                    let head =
                        Head { lsn: *lsn, sequence, command, always: *always || readings.idle_updates };
                    write_rows(database, &instance, &head, (before, after), &readings)?;
                }
                Record::Definition { text, retyped, .. } => {
                    let place = retyped.and_then(|(at, kind)| {
                        Some((instance.columns.iter().position(|it| *it == at)?, kind))
                    });
                    if let Some((place, kind)) = place {
                        let table = database.table_mut(instance.table);
                        let old = std::mem::replace(&mut table.columns[LEADING + place].kind, kind);
                        table.modified = handle.change_time();
                        convert(table, LEADING + place, old)?;
                    }
                    let entry =
                        row![*source, instance.table, place.is_some(), text.as_str(), *lsn, datetime(*time)];
                    database.table_mut(history).insert(entry.into())?;
                }
                Record::Administration => {}
            }
        }
    }
    let id = Value::Bytes(if log.is_empty() { [0].into() } else { lsn.0.to_be_bytes()[6..].into() });
    database.table_mut(mapping).insert(row![*lsn, datetime(*time), datetime(*time), id, *lsn].into())
}

/// Which way the server goes where that is not documented.
struct Readings {
    falling_sequence: bool,
    idle_updates: bool,
    omits_unchanged: bool,
    null_bits: bool,
    null_command: bool,
}

impl Readings {
    fn of(handle: &Handle) -> Self {
        Self {
            falling_sequence: handle.setting("falling_seqval") == 1,
            idle_updates: handle.setting("capture_idle_updates") == 1,
            omits_unchanged: handle.setting("omit_unchanged_lobs") == 1,
            null_bits: handle.setting("null_bits_in_deletes") == 1,
            null_command: handle.setting("command_id") == 2,
        }
    }
}

struct Head {
    lsn: Lsn,
    sequence: Lsn,
    command: i32,
    /// An update is written even if it changes no captured column.
    always: bool,
}

fn write_rows(
    database: &mut Database,
    instance: &Instance,
    head: &Head,
    (before, after): (&Option<Row>, &Option<Row>),
    readings: &Readings,
) -> Outcome {
    let (source, collation) = (database.tables[&instance.source].clone(), database.collation);
    let both = before.as_ref().zip(after.as_ref());
    let changed: Vec<bool> =
        instance.columns.iter().map(|&at| both.is_none_or(|(a, b)| a[at] != b[at])).collect();
    if !changed.contains(&true) && !head.always {
        return Ok(());
    }
    let mut mask = vec![0; changed.len().div_ceil(8)];
    changed.iter().enumerate().filter(|(_, it)| **it).for_each(|(n, _)| mask[n / 8] |= 1 << (n % 8));
    let mask = Value::Bytes(mask.into_iter().rev().collect());
    let (table, shift) = (database.table_mut(instance.table), if both.is_some() { 2 } else { 0 });
    for (operation, image) in [(1 + shift, before), (2 + shift, after)] {
        let Some(image) = image else { continue };
        let mut row = row![head.lsn, Value::Null, head.sequence, operation, mask.clone()];
        for (place, &at) in instance.columns.iter().enumerate() {
            let kind: Type = table.columns[LEADING + place].kind;
            let left_out = source.columns[at].computed.is_some()
                || (kind.is_legacy_large() && operation % 2 == 1)
                || (kind.is_max() && !changed[place] && (operation == 3 || readings.omits_unchanged))
                || (kind.base == Base::Bit && operation == 1 && readings.null_bits);
            row.push(match &image[at] {
                _ if left_out => Value::Null,
                // Text that is not Unicode passes through the database's code page.
                Value::Text(text) if !kind.is_wide() && kind.collation != collation => {
                    Value::Text(collation.decode(&collation.encode(text)).into())
                }
                value => value.clone(),
            });
        }
        if table.columns.len() > row.len() {
            row.push(Some(head.command).filter(|_| !readings.null_command).into());
        }
        table.insert(row.into())?;
    }
    Ok(())
}

/// Raises the start of each chosen instance to `low`, and deletes what lies before.
pub fn clean(database: &mut Database, low: Lsn, chosen: impl Fn(&Instance) -> bool) -> Outcome {
    let keep = |from: Lsn| move |row: Vec<Value>| Ok(Some(row).filter(|row| Lsn::of(&row[0]) >= from));
    for (key, instance) in
        database.cdc()?.instances.clone().into_iter().filter(|(_, it)| chosen(it) && it.start < low)
    {
        database.table_mut(instance.table).rewrite(keep(low))?;
        database
            .cdc_mut()?
            .instances
            .insert(key, Arc::new(Instance { start: low, ..Instance::clone(&instance) }));
    }
    let cdc = database.cdc()?;
    let (mapping, oldest) = (cdc.mapping, cdc.instances.values().map(|it| it.start).fold(low, Lsn::min));
    database.table_mut(mapping).rewrite(keep(oldest))
}

/// Retention counts back from the newest captured commit.
pub fn clean_by_retention(database: &mut Database) -> Outcome {
    let Some(newest) = database.last_captured()?.map(|row| ticks(&row[2])) else { return Ok(()) };
    let cdc = database.cdc()?;
    let kept = database.tables[&cdc.mapping]
        .rows
        .values()
        .find(|row| ticks(&row[2]) >= newest - cdc.retention * MINUTE);
    let low = kept.map_or(Lsn(0), |row| Lsn::of(&row[0]));
    clean(database, low, |_| true)
}
