//! Tells which row holds a key while a transaction moves keys about.
//!
//! Changes normally come so that no two rows have one key at a time. They need not if the server
//! does not keep the key unique, or if they lack `__$command_id`. Then `SET k = k + 1` must not
//! delete the key that another row has just taken.

use std::collections::HashMap;
use std::hash::Hash;

use xxhash_rust::xxh3::Xxh3;

use crate::connection::Row;
use crate::tables::Active;

/// Of one transaction. Beyond this, a key that two rows share for a moment may be deleted.
const REMEMBERED_KEYS: usize = 1 << 22;

pub struct Holders {
    key: Vec<usize>,
    /// The values that both images of a row carry.
    compared: Vec<usize>,
    mirrored: bool,
    enforced: bool,
    /// The table has a key of its own, so two rows always differ.
    distinct: bool,
    /// For each key that the transaction has written, its row.
    written: HashMap<u128, u128>,
}

/// What becomes of the key of a row that goes.
pub enum Fate {
    Free,
    /// Another row has it now.
    Taken,
    /// The row that has taken it looks the same, and may be the same.
    Unknown,
}

fn digest(row: Row, chosen: &[usize]) -> u128 {
    let mut hasher = Xxh3::new();
    chosen.iter().for_each(|&at| row.get(at).hash(&mut hasher));
    hasher.digest128()
}

impl Holders {
    /// `key` are places among the cells.
    pub fn new(table: &Active, key: Vec<usize>) -> Self {
        let (unique, parts) =
            (table.reading.table.indexes.iter().filter(|index| index.unique), &table.reading.changes.parts);
        let carried = parts.iter().filter(|it| !it.column.kind.is_large() && it.column.kind.name != "bit");
        let is_within = |columns: &[i32], ids: &[i32]| columns.iter().all(|id| ids.contains(id));
        let ids: Vec<i32> = carried.clone().map(|part| part.column.id).collect();
        Self {
            key,
            compared: carried.filter_map(|part| part.cell).collect(),
            mirrored: table.mirrored,
            enforced: unique.clone().any(|index| is_within(&index.columns, &table.key)),
            distinct: unique.clone().any(|index| is_within(&index.columns, &ids)),
            written: HashMap::new(),
        }
    }

    pub fn begin_transaction(&mut self) {
        if !self.written.is_empty() {
            self.written = HashMap::new();
        }
    }

    /// `ordered`: the change has a command id.
    pub fn note(&mut self, row: Row, ordered: bool) {
        if self.mirrored && !(self.enforced && ordered) && self.written.len() < REMEMBERED_KEYS {
            self.written.insert(digest(row, &self.key), digest(row, &self.compared));
        }
    }

    pub fn fate(&self, row: Row, ordered: bool) -> Fate {
        match (!self.written.is_empty()).then(|| self.written.get(&digest(row, &self.key))).flatten() {
            None => Fate::Free,
            Some(holder) if *holder != digest(row, &self.compared) => Fate::Taken,
            Some(_) if self.distinct && ordered => Fate::Free,
            Some(_) => Fate::Unknown,
        }
    }
}
