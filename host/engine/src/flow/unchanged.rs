//! Fills in the values that a source left out of an update because they did not change.

use std::collections::{BTreeSet, HashMap};

use arrow::array::{ArrayRef, new_empty_array};
use arrow::compute::interleave;
use weir_core::{Error, Fetched, Flaw, Key, KeyMap, Op, Result, Unchanged, Unusable, types};
use weir_lake::Table;
use weir_stages::Work;

use super::plan::Plan;
use super::quarantine::Quarantine;
use super::versions;

const IN_BATCH: usize = 0;
const IN_LAKE: usize = 1;
const IN_SOURCE: usize = 2;

/// A destination that has every change before those of the batch.
pub struct Stored<'a> {
    pub plan: &'a Plan,
    pub table: &'a mut Table,
    pub quarantine: &'a mut Quarantine,
}

pub fn fill(work: &mut Work, mutable: bool, mut destination: Option<Stored>) -> Result<()> {
    let unchanged = std::mem::take(&mut work.changes.unchanged);
    let mut columns = work.changes.rows.columns().to_vec();
    let (mut gone, mut unfit) = (Vec::new(), Vec::new());
    for column in unchanged.iter().map(|gap| gap.column).collect::<BTreeSet<_>>() {
        let gaps: HashMap<usize, Unchanged> =
            unchanged.iter().filter(|gap| gap.column == column).map(|gap| (gap.row, *gap)).collect();
        let (stored, in_lake) = stored_values(work, column, &gaps, destination.as_mut())?;
        let (mut picks, missing) = trace(work, column, &gaps, &in_lake);
        let (fetched, found) = match &work.changes.refetch {
            Some(source) if !missing.is_empty() => source.fetch(&work.changes.rows, &missing, column)?,
            _ => (new_empty_array(stored.data_type()), vec![Fetched::Gone; missing.len()]),
        };
        for (index, (&row, found)) in missing.iter().zip(found).enumerate() {
            match found {
                Fetched::Found => picks[row] = (IN_SOURCE, index),
                Fetched::Gone if gaps[&row].may_be_null => {}
                Fetched::Gone => gone.push((row, column)),
                Fetched::Unfit { text, reason } => {
                    unfit.push(Flaw { row, reason, unusable: Unusable::Value { column, text } })
                }
            }
        }
        columns[column] =
            interleave(&[&columns[column], &stored, &fetched].map(|values| values.as_ref()), &picks)?;
    }
    let changes = &mut work.changes;
    changes.rows = types::batch(changes.rows.schema(), columns, changes.len())?;
    for (row, column) in gone {
        if mutable && changes.refetch.is_some() {
            // The source no longer has the row, so a later change removes this key anyway.
            changes.ops[row] = Op::Delete;
        } else {
            let name = changes.rows.schema_ref().field(column).name();
            let reason = format!(
                "the update left out `{name}` as unchanged, and its value is not to be found; \
                 REPLICA IDENTITY FULL sends it"
            );
            changes.flaws.push(Flaw {
                row,
                reason,
                unusable: Unusable::Value { column, text: "(unchanged)".into() },
            });
        }
    }
    changes.flaws.extend(unfit);
    changes.flaws.sort_by_key(|flaw| flaw.row);
    work.rows = changes.rows.clone();
    Ok(())
}

/// The column's values in the table, for those keys where they are known to be the source's last.
fn stored_values(
    work: &Work,
    column: usize,
    gaps: &HashMap<usize, Unchanged>,
    destination: Option<&mut Stored>,
) -> Result<(ArrayRef, KeyMap<usize>)> {
    let data_type = work.changes.rows.column(column).data_type();
    let Some(Stored { plan, table, quarantine }) = destination else {
        return Ok((new_empty_array(data_type), KeyMap::default()));
    };
    let carried = plan.pipeline.lineage.iter().position(|source| *source == Some(column));
    let carried = carried.filter(|_| plan.shape.mutable && plan.precombine.is_none());
    let Some(carried) = carried.filter(|&it| plan.shape.origins[plan.stored.field(it).name()].is_some())
    else {
        return Ok((new_empty_array(data_type), KeyMap::default()));
    };
    let mut keys: Vec<Key> = gaps.values().filter_map(|gap| *work.keys.get(gap.key_row)?).collect();
    let withheld = quarantine.withheld(plan, &keys)?;
    keys.retain(|key| !withheld.contains_key(key));
    let (values, keys) =
        versions::live_values(table, keys, plan.stored.field(carried).name(), plan.shape.soft_deletes)?;
    // If what was left out cannot be NULL, such a row is from before the table had the column.
    let may_be_null = gaps.values().all(|gap| gap.may_be_null);
    let found =
        keys.into_iter().zip(0..).filter(|(_, index)| may_be_null || values.is_valid(*index)).collect();
    Ok((types::cast_exactly(&values, data_type).map_err(Error::bug)?, found))
}

/// Where each row's value is, and the rows for which only the source can say.
fn trace(
    work: &Work,
    column: usize,
    gaps: &HashMap<usize, Unchanged>,
    in_lake: &KeyMap<usize>,
) -> (Vec<(usize, usize)>, Vec<usize>) {
    let changes = &work.changes;
    let flawed: BTreeSet<usize> = changes
        .flaws
        .iter()
        .filter(|flaw| flaw.column().is_none_or(|it| it == column))
        .map(|it| it.row)
        .collect();
    let (mut picks, mut missing): (Vec<_>, _) =
        ((0..changes.len()).map(|row| (IN_BATCH, row)).collect(), Vec::new());
    let mut latest: KeyMap<Option<(usize, usize)>> = KeyMap::default();
    for row in (0..changes.len()).filter(|&row| changes.ops[row] != Op::Delete || gaps.contains_key(&row)) {
        let mut pick = Some(picks[row]).filter(|_| !flawed.contains(&row));
        if let Some(gap) = gaps.get(&row) {
            // The table may hold a value that was fetched late. That is put right by later changes
            // to its own key, but not if it is carried over to another.
            let trusted = gap.destination_is_current && (gap.key_row == row || changes.refetch.is_none());
            let old_key = work.keys.get(gap.key_row).copied().flatten();
            let stored = |key| in_lake.get(&key).map(|&index| (IN_LAKE, index));
            pick = old_key.and_then(|key| latest.get(&key).copied().unwrap_or_else(|| stored(key)));
            pick = pick.filter(|(place, _)| *place == IN_BATCH || trusted);
            match pick {
                Some(pick) => picks[row] = pick,
                None => missing.push(row),
            }
        }
        latest.extend(work.keys.get(row).copied().flatten().map(|key| (key, pick)));
    }
    (picks, missing)
}
