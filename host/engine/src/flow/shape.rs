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
    /// Its order of sorting and its profile alone are free to change.
    pub layout: Layout,
    /// For each column, the source column that every plan so far has passed to it unchanged.
    pub origins: BTreeMap<String, Option<String>>,
    /// That of the source table.
    #[serde(default)]
    pub stay: u64,
    /// The source tables that filled it before the flow was given another source, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former: Vec<Arc<str>>,
    /// The flow has another source, whose table for this destination has yet to appear.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub vacant: bool,
    /// Some plan has not passed on the source's columns of the record key.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub key_lost: bool,
    /// It is to be rebuilt, and takes the shape of the next plan.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub yields: bool,
    /// A delete leaves its row, as `operation_indicator` flags it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub flags_deletes: bool,
    /// Since its first row, the flow has kept the keys of those that pass its filters.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub knows_members: bool,
}

impl Shape {
    /// Whether a reload replaces every row, so that the table may take another shape.
    pub fn is_replaceable(&self) -> bool {
        self.mutable && !self.soft_deletes && !self.flags_deletes
    }

    pub fn gives_way_to(&self, table: &SourceTable) -> bool {
        let is_restarted = self.is_replaceable() && self.stay < table.stay;
        (self.yields || is_restarted) && !self.vacant && self.source_table == table.name
    }

    /// Whether this is what is known of the table that `planned` is to write.
    pub fn is_for(&self, planned: &Self) -> bool {
        if self.vacant {
            self.destination == planned.destination
        } else {
            self.source_table == planned.source_table
        }
    }

    /// The name under which its state is kept, which outlasts a change of source.
    pub fn identity(&self) -> &Arc<str> {
        self.former.first().unwrap_or(&self.source_table)
    }

    pub fn was_filled_by(&self, table: &str) -> bool {
        self.former.iter().chain([&self.source_table]).any(|name| **name == *table)
    }

    pub fn vacate(&mut self) {
        if !std::mem::replace(&mut self.vacant, true) {
            self.former.push(self.source_table.clone());
        }
    }

    /// The sets of the table's columns that hold the record key: one for each row, if there are any.
    pub fn key_carriers(&self) -> Vec<Vec<String>> {
        let extend = |sets: Vec<Vec<String>>, name: &String| {
            let has_it = |origin: &Option<String>| origin.as_ref().is_some_and(|it| names::same(it, name));
            let carriers = self.origins.iter().filter(|(_, origin)| has_it(origin)).map(|(column, _)| column);
            carriers
                .flat_map(|column| sets.iter().map(|set| [&set[..], std::slice::from_ref(column)].concat()))
                .collect()
        };
        if self.key.is_empty() || self.key_lost {
            Vec::new()
        } else {
            self.key.iter().fold(vec![Vec::new()], extend)
        }
    }

    pub fn remember_origins(&mut self, other: &Self) {
        self.key_lost |= other.key_lost;
        self.knows_members &= other.knows_members;
        for (column, origin) in &other.origins {
            let known = self.origins.entry(column.clone()).or_insert_with(|| origin.clone());
            known.take_if(|known| Some(&*known) != origin.as_ref());
        }
    }

    /// The first thing that differs, and must not.
    pub fn difference_from(&self, known: &Self) -> Option<&'static str> {
        let differences = [
            ("source table", known.source_table != self.source_table && !known.vacant),
            ("table name", known.destination != self.destination),
            ("format", known.layout.format != self.layout.format),
            ("write mode", known.mutable != self.mutable),
            ("record key", !same_names(&known.key, &self.key)),
            (
                "stored key (a transformation no longer passes it on unchanged)",
                !same_names(&known.layout.key, &self.layout.key),
            ),
            ("partitions", !same_names(&known.layout.partitions, &self.layout.partitions)),
            ("table type", known.layout.copy_on_write != self.layout.copy_on_write),
            (
                "soft deletes",
                (known.soft_deletes, known.flags_deletes) != (self.soft_deletes, self.flags_deletes),
            ),
        ];
        differences.into_iter().find(|(_, differs)| *differs).map(|(what, _)| what)
    }
}

pub fn same_names(a: &[String], b: &[String]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| names::same(a, b))
}
