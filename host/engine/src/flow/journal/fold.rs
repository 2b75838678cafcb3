//! Folds a journal's old history to the latest row of each key, and the last one that was not quarantined.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use roaring::RoaringBitmap;
use weir_core::{Key, KeyHasher, KeyMap, Op, Result, fault, types};
use weir_lake::{Pace, Scan, SeenKeys, Snapshot, Table, in_order};

use super::record::{Origin, Record};
use super::{open_table, rows};
use crate::flow::quarantine::{SCHEMA, texts};
use crate::flow::{Context, Flow};
use crate::tables::TableName;

/// `cutoff` is a commit time. Only merged changes fold, and only those that no newer one comes before.
pub fn fold(context: &Context, flow: &Flow, record: &mut Record, cutoff: i64) -> Result<()> {
    let mut tables = Vec::new();
    for generation in &record.generations {
        tables.push(open_table(context, flow, &record.name(generation))?);
    }
    let mut present =
        tables.iter().map(|table| table.snapshot().exists()).chain([true]).take(tables.len() - 1);
    record.generations.retain(|_| present.next().unwrap_or(true));
    tables.retain(|table| table.snapshot().exists());
    let horizon = horizon(&tables, record, cutoff)?;
    // A fold reads every old key, so short runs do not each make one.
    let now = chrono::Utc::now().timestamp_micros();
    if horizon > record.folded
        && now - record.folded_at >= (now - cutoff) / 4
        && !record.record_key.is_empty()
    {
        let seen = SeenKeys::new(context.project.flow_cache(&flow.id).join("_fold"));
        let rejected = rejected_positions(context, flow)?;
        let mut search =
            Search { key: &record.record_key, hasher: flow.hasher, horizon, seen, emptied: false, rejected };
        let removals =
            tables.iter().rev().map(|table| search.superseded(table)).collect::<Result<Vec<_>>>()?;
        if removals.iter().flatten().any(|(_, rows)| rows.as_ref().is_none_or(|rows| !rows.is_empty())) {
            Origin::mark_folded(&context.project.lake, &record.stem)?;
        }
        let mut done = true;
        // Oldest first, so that a crash never leaves a row without the one that replaced it.
        for (table, removals) in tables.iter_mut().zip(removals.into_iter().rev()) {
            context.owner.check()?;
            fault::point("journal-folding")?;
            done = done && table.remove_rows(removals)?;
        }
        if done {
            (record.folded, record.folded_at) = (horizon, now);
        }
    }
    let closed = tables.len().saturating_sub(1);
    tables[..closed]
        .iter_mut()
        .try_for_each(|table| table.upkeep(flow.settings.retention, Pace::Last, &|| context.owner.check()))
}

/// The hashes of the positions of the changes that were quarantined, and not replayed.
fn rejected_positions(context: &Context, flow: &Flow) -> Result<KeyMap<()>> {
    let quarantine = Snapshot::load(TableName::quarantine(&flow.name).store(&context.project.lake)?)?;
    let columns = Arc::new(SCHEMA.project(&[SCHEMA.index_of("position")?, SCHEMA.index_of("state")?])?);
    let mut rejected = KeyMap::default();
    for entries in quarantine.scans()?.into_iter().flat_map(|scan| scan.read(columns.clone())) {
        let entries = entries?;
        let all = texts(&entries, "position")?.iter().zip(texts(&entries, "state")?);
        let positions = all.filter_map(|(position, state)| position.filter(|_| state != Some("replayed")));
        rejected.extend(positions.map(|position| (flow.hasher.bytes(position.as_bytes()), ())));
    }
    Ok(rejected)
}

/// The journal's own columns, and then `more` of the source's.
fn projected(table: &Table, more: &[usize]) -> Result<SchemaRef> {
    Ok(Arc::new(table.schema().project(&(0..=rows::TIME).chain(more.iter().copied()).collect::<Vec<_>>())?))
}

/// The sequence number up to which changes may fold.
fn horizon(tables: &[Table], record: &Record, cutoff: i64) -> Result<i64> {
    let mut horizon = record.merged;
    for table in tables {
        let schema = projected(table, &[])?;
        for scan in table.snapshot().scans()? {
            let [sequences, times] =
                [rows::SEQUENCE, rows::TIME].map(|it| scan.bounds(schema.field(it).name()));
            if times.is_some_and(|(_, latest)| latest < cutoff)
                || sequences.is_some_and(|(first, last)| last <= record.folded || first > horizon)
            {
                continue;
            }
            for batch in scan.read(schema.clone()) {
                let batch = batch?;
                let recent =
                    rows::sequences(&batch).iter().zip(rows::times(&batch)).filter(|it| *it.1 >= cutoff);
                horizon = recent.fold(horizon, |least, (sequence, _)| least.min(sequence - 1));
            }
        }
    }
    Ok(horizon)
}

/// Goes through a journal backwards.
struct Search<'a> {
    key: &'a [String],
    hasher: KeyHasher,
    horizon: i64,
    seen: SeenKeys,
    /// A marker has been passed, before which nothing counts.
    emptied: bool,
    /// These changes never took the place of an earlier one.
    rejected: KeyMap<()>,
}

impl Search<'_> {
    fn superseded(&mut self, table: &Table) -> Result<Vec<(Scan, Option<RoaringBitmap>)>> {
        let source = Schema::new(table.schema().fields()[rows::LEADING..].to_vec());
        let key: Option<Vec<usize>> =
            self.key.iter().map(|name| Some(rows::LEADING + types::find(&source, name)?)).collect();
        let (schema, mut scans) = (projected(table, &key.unwrap_or_default())?, table.snapshot().scans()?);
        let counter = schema.field(rows::SEQUENCE);
        scans.retain(|scan| scan.bounds(counter.name()).is_none_or(|(first, _)| first <= self.horizon));
        let mut gone = vec![RoaringBitmap::new(); scans.len()];
        for span in in_order(&scans, counter)?.into_iter().rev() {
            let batches = span.read(schema.clone()).collect::<Result<Vec<_>>>()?;
            let mut end = batches.iter().map(RecordBatch::num_rows).sum::<usize>();
            let origins: Vec<_> = span.origins().collect();
            for batch in batches.iter().rev() {
                end -= batch.num_rows();
                for (place, number) in self.superseded_in(batch)?.into_iter().map(|row| origins[end + row]) {
                    gone[place].insert(scans[place].place_of(number));
                }
            }
        }
        Ok(scans.into_iter().zip(gone.into_iter().map(Some)).collect())
    }

    fn superseded_in(&mut self, batch: &RecordBatch) -> Result<Vec<usize>> {
        let old = rows::sequences(batch).partition_point(|&sequence| sequence <= self.horizon);
        let marker = rows::ops(batch)?[..old].iter().rposition(|op| op.is_marker());
        let void = if self.emptied { old } else { marker.unwrap_or(0) };
        self.emptied |= marker.is_some();
        let keys = match &batch.columns()[rows::TIME + 1..] {
            [] => vec![None; old],
            columns => self.hasher.rows(columns)?,
        };
        let (rows, keys): (Vec<usize>, Vec<Key>) =
            (void..old).rev().filter_map(|row| Some((row, keys[row]?))).unzip();
        let [ops, positions] =
            [rows::OP, rows::POSITION].map(|column| batch.column(column).as_string::<i32>());
        let takes_effect = |&row: &usize| {
            let position = || self.hasher.bytes(positions.value(row).as_bytes());
            self.rejected.extend((ops.value(row) == rows::DISCARD).then(|| (position(), ())));
            self.rejected.is_empty()
                || ops.value(row) == Op::Delete.name()
                || !self.rejected.contains_key(&position())
        };
        let counts: Vec<bool> = rows.iter().map(takes_effect).collect();
        let replaced = rows.into_iter().zip(self.seen.add(&keys, &counts)?).filter(|(_, seen)| *seen);
        Ok((0..void).chain(replaced.map(|(row, _)| row)).collect())
    }
}
