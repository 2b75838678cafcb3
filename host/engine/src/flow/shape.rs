//! What a flow remembers of each table that it writes.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_core::names;
use weir_core::source::SourceTable;
use weir_lake::Layout;

use crate::tables::TableName;

/// What a table is built on, and so must not change while the flow lives.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Shape {
    pub source_table: Arc<str>,
    pub destination: TableName,
    pub mutable: bool,
    pub key: Vec<String>,
    pub soft_deletes: bool,
    /// Its order of sorting alone is free to change.
    pub layout: Layout,
    /// For each column, the source column that every plan so far has passed to it unchanged.
    pub origins: BTreeMap<String, Option<String>>,
    /// That of the source table.
    #[serde(default)]
    pub stay: u64,
}

impl Shape {
    /// Whether a reload replaces every row, so that the table may take another shape.
    pub fn is_replaceable(&self) -> bool {
        self.mutable && !self.soft_deletes
    }

    pub fn gives_way_to(&self, table: &SourceTable) -> bool {
        self.is_replaceable() && self.source_table == table.name && self.stay < table.stay
    }

    pub fn remember_origins(&mut self, other: &Self) {
        for (column, origin) in &other.origins {
            let known = self.origins.entry(column.clone()).or_insert_with(|| origin.clone());
            known.take_if(|known| Some(&*known) != origin.as_ref());
        }
    }

    /// The first thing that differs, and must not.
    pub fn difference_from(&self, known: &Self) -> Option<&'static str> {
        let differences = [
            ("source table", known.source_table != self.source_table),
            ("table name", known.destination != self.destination),
            ("write mode", known.mutable != self.mutable),
            ("record key", !same_names(&known.key, &self.key)),
            (
                "stored key (a transformation no longer passes it on unchanged)",
                !same_names(&known.layout.key, &self.layout.key),
            ),
            ("partitions", !same_names(&known.layout.partitions, &self.layout.partitions)),
            ("table type", known.layout.copy_on_write != self.layout.copy_on_write),
            ("soft deletes", known.soft_deletes != self.soft_deletes),
        ];
        differences.into_iter().find(|(_, differs)| *differs).map(|(what, _)| what)
    }
}

pub fn same_names(a: &[String], b: &[String]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| names::same(a, b))
}
