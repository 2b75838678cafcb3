//! The last steps of a batch, in source order: stages with state, then the table and the quarantine.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, new_null_array};
use arrow::datatypes::Field;
use weir_core::{Key, Metadata, Op, Result, types};
use weir_lake::{Packer, Table, Write};
use weir_stages::{Step, Work, continue_streaks};

use super::files;
use super::plan::{Plan, RecordKey};
use super::quarantine::Quarantine;
use super::status::Counts;
use super::versions::{self, Version};

/// `clock` is the latest time that the flow's changes have carried.
pub fn apply(
    plan: &Plan,
    work: &mut Work,
    table: &mut Table,
    quarantine: &mut Quarantine,
    clock: &mut i64,
) -> Result<Counts> {
    if let Some(marker) = work.changes.marker() {
        mark(marker, plan, work, table, quarantine)?;
        let count = u64::from(marker == Op::Truncate);
        return Ok(Counts { read: count, written: count, ..Counts::default() });
    }
    plan.mapping.cross(plan, work)?;
    finish_stages(plan, work, clock)?;
    let store = |work: &mut Work| judge(plan, work, quarantine).and_then(|()| write(plan, work, table));
    work.timed(Step::Write, "", store).map(|written| count(work, written))
}

/// Fails if a plugin is broken or a bad row must stop the flow, and else quarantines those.
pub fn judge(plan: &Plan, work: &Work, quarantine: &mut Quarantine) -> Result<()> {
    plan.streaks.as_ref().map_or(Ok(()), |state| continue_streaks(work, &**state))?;
    quarantine.record(plan, work)
}

/// The rest of [`apply`] on an executor, for a plan that [writes afar](Plan::writes_afar).
pub fn pack(plan: &Plan, work: &mut Work, table: &mut Packer) -> Result<Counts> {
    reject_unwritable(plan, work)?;
    let store = |work: &mut Work| {
        if !plan.shape.mutable {
            return table.write(Write::append(stored_rows(plan, work, &[])?)).map(|()| appended(work));
        }
        let keys = row_keys(plan, work)?;
        let versions = versions_of(plan, work, &keys);
        table.write(replacing(plan, work, &versions, &stored_rows(plan, work, &keys)?)?)?;
        Ok(upserted(work, &versions))
    };
    work.timed(Step::Write, "", store).map(|written| count(work, written))
}

fn count(work: &Work, written: usize) -> Counts {
    let (read, written, quarantined) =
        (work.changes.len() as u64, written as u64, work.rejected.len() as u64);
    Counts { read, written, quarantined, dropped: read - written - quarantined }
}

fn appended(work: &Work) -> usize {
    work.origins.chunk_by(|a, b| a == b).count()
}

fn upserted(work: &Work, versions: &[Version]) -> usize {
    let counts =
        |version: &Version| !version.rows.is_empty() || work.changes.ops[version.change] == Op::Delete;
    versions.chunk_by(|a, b| a.change == b.change).filter(|same| counts(&same[0])).count()
}

pub fn finish_stages(plan: &Plan, work: &mut Work, clock: &mut i64) -> Result<()> {
    plan.mapping.number(work)?;
    plan.pipeline.run(work, true)?;
    reject_unwritable(plan, work)?;
    if let Some((dedup, state)) = plan.dedup.as_ref().zip(plan.dedup_state.as_ref()) {
        // A late change counts as coming now, since the state may have forgotten what is older. One
        // from the future does not move the clock there.
        let wall = chrono::Utc::now().timestamp_micros();
        let tick = |&time: &i64| {
            *clock = time.min(wall).max(*clock);
            time.max(*clock)
        };
        let times: Vec<i64> = work.changes.times.iter().map(tick).collect();
        work.timed(Step::Deduplication, "", |work| dedup.apply(work, &row_keys(plan, work)?, &times, state))?;
    }
    Ok(())
}

/// Returns the number of changes that took effect and were not filtered out.
pub fn write(plan: &Plan, work: &Work, table: &mut Table) -> Result<usize> {
    if plan.shape.mutable {
        return upsert(plan, work, table);
    }
    if plan.shape.layout.format.is_delta() {
        table.write(Write::append(stored_rows(plan, work, &[])?))?;
    } else {
        files::write(&plan.stored, work, table)?;
    }
    Ok(appended(work))
}

fn mark(
    marker: Op,
    plan: &Plan,
    work: &mut Work,
    table: &mut Table,
    quarantine: &mut Quarantine,
) -> Result<()> {
    if marker == Op::Reload && table.branch().is_none() {
        table.start_branch(true)?;
    }
    if marker == Op::StartOver && !plan.shape.former.contains(&plan.source.name) {
        // What they stand for comes again, if the source still has it.
        quarantine.supersede_all(|table| *table == *plan.source.name)?;
    }
    if marker == Op::StartOver && !plan.shape.former.is_empty() {
        // The rows of an earlier source stay, and so do those that deduplication remembers.
        return if plan.dedup.is_none() && table.branch().is_some() {
            table.restart_branch()
        } else {
            Ok(())
        };
    }
    if !(plan.shape.mutable || marker == Op::Truncate || (marker == Op::Reload && plan.is_change_log())) {
        // A reload adds to a history of changes. Deduplication remembers the rows so far, and will drop their second coming.
        return if (marker == Op::Reload && plan.has_changes) || plan.dedup.is_some() {
            Ok(())
        } else {
            quarantine.supersede_all(|table| plan.shape.was_filled_by(table)).and_then(|()| table.truncate())
        };
    }
    if plan.shape.mutable || plan.is_change_log() {
        quarantine.supersede_all(|table| plan.shape.was_filled_by(table))?;
    }
    if !plan.shape.mutable {
        let output = &plan.pipeline.output;
        work.rows = types::batch(
            output.clone(),
            output.fields().iter().map(|field| new_null_array(field.data_type(), 1)).collect(),
            1,
        )?;
        if !plan.shape.layout.format.is_delta() {
            return files::write(&plan.stored, work, table);
        }
        let rows = stored_rows(plan, work, &[])?;
        // A transformation may have selected a metadata column itself.
        let column = |(field, column): (&Arc<Field>, &ArrayRef)| match Metadata::ALL
            .into_iter()
            .find(|it| it.field() == **field)
        {
            Some(which) => work.metadata(which),
            None => Ok(column.clone()),
        };
        let columns = plan.stored.fields().iter().zip(rows.columns()).map(column).collect::<Result<_>>()?;
        return table.write(Write::append(types::batch(plan.stored.clone(), columns, 1)?));
    }
    if plan.shape.soft_deletes {
        versions::mark_all_deleted(table, work.changes.times[0])
    } else if let Some(flags) = plan.mapping.flags.as_ref().filter(|_| marker != Op::StartOver) {
        plan.mapping.number(work)?;
        versions::flag_all(flags, work, table)
    } else {
        table.truncate()
    }
}

pub fn row_keys(plan: &Plan, work: &Work) -> Result<Vec<Option<Key>>> {
    match &plan.key {
        RecordKey::None => Ok(Vec::new()),
        RecordKey::Source(_) => Ok(work.origins.iter().map(|&change| work.keys[change as usize]).collect()),
        RecordKey::Output(columns) => plan.keys(&work.rows, columns),
    }
}

fn reject_unwritable(plan: &Plan, work: &mut Work) -> Result<()> {
    let mut unwritable = Vec::new();
    if plan.shape.mutable && matches!(plan.key, RecordKey::Output(_)) {
        let keys = row_keys(plan, work)?.into_iter().enumerate();
        unwritable.extend(keys.filter(|(_, key)| key.is_none()).map(|(row, _)| (row, plan.null_key())));
    }
    for name in &plan.shape.layout.partitions {
        let values = work.rows.column_by_name(name).and_then(|column| column.as_string_opt::<i32>());
        let empty = values.into_iter().flatten().enumerate().filter(|(_, value)| *value == Some(""));
        let reason = format!(
            "the partition key `{name}` is empty text, which Delta would read as NULL; use nullif({name}, '')"
        );
        unwritable.extend(empty.map(|(row, _)| (row, reason.clone())));
    }
    if unwritable.is_empty() {
        return Ok(());
    }
    for (row, reason) in unwritable {
        work.reject(work.origins[row], Step::Write, None, reason);
    }
    work.retain(|_, _| true)
}

/// The rows with the columns that Weir adds. Those of soft deletes are still NULL.
fn stored_rows(plan: &Plan, work: &Work, keys: &[Option<Key>]) -> Result<RecordBatch> {
    let mut columns = work.rows.columns().to_vec();
    for field in &plan.stored.fields()[columns.len()..] {
        columns.push(match Metadata::ALL.into_iter().find(|which| which.name() == field.name()) {
            Some(which) => work.metadata(which)?,
            None if field.name() == Key::COLUMN => Key::column(keys.iter().copied()),
            None => new_null_array(field.data_type(), work.origins.len()),
        });
    }
    types::batch(plan.stored.clone(), columns, work.origins.len())
}

/// `keys` are those of the rows.
fn versions_of(plan: &Plan, work: &Work, keys: &[Option<Key>]) -> Vec<Version> {
    let mut versions = Vec::with_capacity(work.changes.len());
    if let RecordKey::Output(_) = plan.key {
        let rows = keys.iter().zip(&work.origins).enumerate();
        versions.extend(rows.filter_map(|(row, (key, &change))| {
            Some(Version { key: (*key)?, change: change as usize, rows: row..row + 1 })
        }));
    } else {
        let (mut next, any_rejected) = (0, !work.rejected.is_empty());
        for (change, key) in work.keys.iter().enumerate() {
            let rows = next..next
                + work.origins[next..].iter().take_while(|&&origin| origin as usize == change).count();
            next = rows.end;
            if let Some(key) = key.filter(|_| !(any_rejected && work.rejected.contains_key(&(change as u32))))
            {
                versions.push(Version { key, change, rows });
            }
        }
    }
    versions
}

fn replacing(plan: &Plan, work: &Work, versions: &[Version], rows: &RecordBatch) -> Result<Write> {
    versions::to_write(
        versions,
        rows,
        work.changes.new_keys && plan.distinct_like_source && plan.shape.former.is_empty(),
    )
}

fn upsert(plan: &Plan, work: &Work, table: &mut Table) -> Result<usize> {
    let keys = row_keys(plan, work)?;
    let mut versions = versions_of(plan, work, &keys);
    if let Some(column) = plan.precombine {
        versions::precombine(plan, work, column, &mut versions, table)?;
    }
    let rows = stored_rows(plan, work, &keys)?;
    if plan.shape.soft_deletes {
        versions::write_softly(&versions, &rows, &work.changes, table)?;
    } else if let Some(flags) = &plan.mapping.flags {
        versions::write_flagged(flags, &versions, &rows, work, table)?;
    } else {
        table.write(replacing(plan, work, &versions, &rows)?)?;
    }
    Ok(upserted(work, &versions))
}
