//! A table: its columns, indexes and rows. Copies share what they do not change.

use imbl::{OrdMap, OrdSet};

use super::types::Type;
use super::value::{Row, Value};
use crate::error::{Outcome, fail, fault};
use crate::query::syntax::{Expr, Query};

#[derive(Clone)]
pub struct Column {
    pub name: String,
    pub kind: Type,
    /// The `user_type_id` of its alias type.
    pub alias: Option<i32>,
    pub nullable: bool,
    /// Only the catalog shows it: values are not masked.
    pub masked: bool,
    pub default: Option<(String, Expr)>,
    pub computed: Option<Expr>,
    /// The next value and the step.
    pub identity: Option<(i64, i64)>,
    /// It keeps its place, so that a column's id is its place plus one.
    pub dropped: bool,
}

impl Column {
    pub fn new(name: &str, kind: Type) -> Self {
        let name = name.to_owned();
        Self {
            name,
            kind,
            alias: None,
            nullable: true,
            masked: false,
            default: None,
            computed: None,
            identity: None,
            dropped: false,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Uniqueness {
    None,
    Index,
    Constraint,
    PrimaryKey,
}

#[derive(Clone)]
pub struct Index {
    pub name: String,
    pub columns: Vec<usize>,
    pub uniqueness: Uniqueness,
    pub filtered: bool,
    pub disabled: bool,
    pub keys: OrdSet<Vec<u8>>,
}

impl Index {
    /// A filter is not evaluated, so a filtered index refuses nothing.
    pub fn is_enforced(&self) -> bool {
        self.uniqueness != Uniqueness::None && !self.filtered && !self.disabled
    }
}

#[derive(Clone, Default)]
pub struct Table {
    pub id: i32,
    pub schema: String,
    pub name: String,
    pub columns: Vec<Column>,
    /// What makes it a view.
    pub query: Option<Query>,
    pub indexes: Vec<Index>,
    /// The columns by which rows are kept.
    pub order: Vec<usize>,
    pub rows: OrdMap<Vec<u8>, Row>,
    /// A scheme's name and a column.
    pub partitioning: Option<(String, usize)>,
    pub created: i64,
    pub modified: i64,
    pub inserted: u64,
}

impl Table {
    pub fn live(&self) -> impl Iterator<Item = (usize, &Column)> {
        self.columns.iter().enumerate().filter(|(_, column)| !column.dropped)
    }

    pub fn column(&self, name: &str) -> Outcome<usize> {
        let found = self.live().find(|(_, column)| column.name.to_lowercase() == name.to_lowercase());
        found.map(|(place, _)| place).ok_or_else(|| fault(207, format!("Invalid column name '{name}'.")))
    }

    pub fn primary_key(&self) -> Option<&Index> {
        self.indexes.iter().find(|index| index.uniqueness == Uniqueness::PrimaryKey)
    }

    pub fn key(&self, columns: &[usize], row: &[Value]) -> Vec<u8> {
        let mut key = Vec::with_capacity(24);
        columns.iter().for_each(|&at| row[at].write_sort_key(&self.columns[at].kind, &mut key));
        key
    }

    pub fn insert(&mut self, row: Row) -> Outcome {
        if let Some((_, column)) = self.live().find(|(at, column)| !column.nullable && row[*at].is_null()) {
            return fail(515, format!("Cannot insert the value NULL into column '{}'.", column.name));
        }
        for at in 0..self.indexes.len() {
            let key = self.key(&self.indexes[at].columns, &row);
            let index = &mut self.indexes[at];
            if index.is_enforced() && index.keys.insert(key).is_some() {
                let number = if index.uniqueness == Uniqueness::Index { 2601 } else { 2627 };
                return fail(number, format!("Violation of '{}'. Cannot insert duplicate key.", index.name));
            }
        }
        self.inserted += 1;
        let mut key = self.key(&self.order, &row);
        key.extend(self.inserted.to_be_bytes());
        self.rows.insert(key, row);
        Ok(())
    }

    pub fn remove(&mut self, key: &[u8]) {
        let Some(row) = self.rows.remove(key) else { return };
        for at in 0..self.indexes.len() {
            let key = self.key(&self.indexes[at].columns, &row);
            self.indexes[at].keys.remove(&key);
        }
    }

    /// Stores every row anew as `change` gives it, after the definition has changed.
    pub fn rewrite(&mut self, mut change: impl FnMut(Vec<Value>) -> Outcome<Option<Vec<Value>>>) -> Outcome {
        if let Some(key) = self.primary_key() {
            self.order = key.columns.clone();
        }
        self.indexes.iter_mut().for_each(|index| index.keys.clear());
        for row in std::mem::take(&mut self.rows).values() {
            change(row.to_vec())?.map_or(Ok(()), |row| self.insert(row.into()))?;
        }
        Ok(())
    }
}
