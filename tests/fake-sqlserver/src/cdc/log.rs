//! What a statement on a captured table writes to the log.

use std::collections::BTreeMap;

use super::Record;
use crate::data::table::Table;
use crate::data::value::Row;
use crate::error::{Outcome, fail};
use crate::session::Change;

/// A row before and after.
pub type RowChange = (Option<Row>, Option<Row>);

/// `limit` is `max text repl size`.
pub fn rows(change: &mut Change, id: i32, changes: Vec<RowChange>, limit: Option<usize>) -> Outcome {
    if change.database.instances_of(id).next().is_none() {
        return Ok(());
    }
    let table = change.database.tables[&id].clone();
    for (at, column) in table.live().filter(|(_, it)| it.kind.is_max() || it.kind.is_legacy_large()) {
        let lengths = changes.iter().filter_map(|(_, after)| after.as_ref()?[at].length(&column.kind));
        if let Some((length, limit)) = lengths.max().zip(limit).filter(|(length, limit)| length > limit) {
            return fail(
                7139,
                format!("Length of LOB data ({length}) to be replicated exceeds configured maximum {limit}."),
            );
        }
    }
    let by_bytes = change.handle.setting("case_change_as_update") == 0;
    let moves = |(before, after): &RowChange| {
        let Some((before, after)) = before.as_ref().zip(after.as_ref()) else { return false };
        table.indexes.iter().filter(|index| index.is_enforced()).any(|index| {
            table.key(&index.columns, before) != table.key(&index.columns, after)
                || (by_bytes && index.columns.iter().any(|&at| before[at] != after[at]))
        })
    };
    let deferred = changes.iter().any(moves);
    let changes: Vec<_> = changes.into_iter().map(|it| (change.database.next_lsn(), it)).collect();
    let changes = match deferred {
        false => changes,
        true => split(&table, changes, change.handle.setting("collapse_key_shifts") == 1),
    };
    let record =
        |(sequence, (before, after))| Record::Row { table: id, sequence, before, after, always: false };
    change.log.extend(changes.into_iter().map(record));
    Ok(())
}

/// An update of a uniquely indexed column is all its deletes and then all its inserts, with the two
/// halves of a row sharing a sequence value. Collapsed, it goes by key, and a key that stays is updated.
fn split<S: Copy>(table: &Table, updates: Vec<(S, RowChange)>, collapses: bool) -> Vec<(S, RowChange)> {
    if !collapses || table.order.is_empty() {
        let deletes = updates.iter().map(|(sequence, (before, _))| (*sequence, (before.clone(), None)));
        return deletes
            .chain(updates.iter().map(|(sequence, (_, after))| (*sequence, (None, after.clone()))))
            .collect();
    }
    let mut by_key: BTreeMap<Vec<u8>, (S, RowChange)> = BTreeMap::new();
    for (sequence, (before, after)) in updates {
        for (row, is_after) in before.into_iter().map(|it| (it, false)).chain(after.map(|it| (it, true))) {
            let (_, both) = by_key.entry(table.key(&table.order, &row)).or_insert((sequence, (None, None)));
            *if is_after { &mut both.1 } else { &mut both.0 } = Some(row);
        }
    }
    by_key.into_values().collect()
}

/// An update of every row that changes none of its captured columns.
pub fn touch_all(change: &mut Change, id: i32) {
    for row in change.database.tables[&id].clone().rows.values() {
        let (sequence, row) = (change.database.next_lsn(), Some(row.clone()));
        change.log.push(Record::Row { table: id, sequence, before: row.clone(), after: row, always: true });
    }
}

pub fn definition(change: &mut Change, id: i32, text: &str, retyped: Option<usize>) {
    if change.database.instances_of(id).next().is_some() {
        let retyped = retyped.map(|at| (at, change.database.tables[&id].columns[at].kind));
        change.log.push(Record::Definition { table: id, text: text.into(), retyped });
    }
}
