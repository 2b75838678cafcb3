//! Change data capture: statements write a log, and the capture job moves it into change tables.

pub mod capture;
pub mod log;
pub mod procedures;

use std::sync::Arc;

use imbl::{OrdMap, Vector};

use crate::data::types::{Base, Type};
use crate::data::value::{Row, Value};
use crate::database::Database;
use crate::error::{Outcome, fault};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lsn(pub u128);

impl Lsn {
    pub fn kind() -> Type {
        Type::sized(Base::Binary, 10)
    }

    pub fn of(value: &Value) -> Self {
        let Value::Bytes(bytes) = value else { return Self(0) };
        Self(bytes.iter().take(10).fold(0, |sum, &byte| sum << 8 | u128::from(byte)))
    }
}

impl From<Lsn> for Value {
    fn from(lsn: Lsn) -> Self {
        Self::Bytes(lsn.0.to_be_bytes()[6..].into())
    }
}

pub enum Record {
    /// An insert, a delete or an update in place.
    Row { table: i32, sequence: Lsn, before: Option<Row>, after: Option<Row>, always: bool },
    /// `retyped`: a column and its new type.
    Definition { table: i32, text: String, retyped: Option<(usize, Type)> },
    /// A transaction of capture's own.
    Administration,
}

pub struct Committed {
    pub lsn: Lsn,
    pub time: i64,
    pub log: Vec<Record>,
}

#[derive(Clone)]
pub struct Instance {
    pub name: String,
    /// The change table.
    pub table: i32,
    pub source: i32,
    /// The places of the captured columns in the source table.
    pub columns: Vec<usize>,
    pub start: Lsn,
    pub created: i64,
    pub role: Option<String>,
    pub index: Option<String>,
    pub net_changes: bool,
    pub allows_switch: bool,
}

impl Instance {
    pub fn admits(&self, database: &Database, user: &str) -> bool {
        database.require(user, "SELECT", self.source).is_ok()
            && self.role.as_ref().is_none_or(|role| database.is_member(user, role))
    }
}

#[derive(Clone)]
pub struct Cdc {
    /// By source table and change table.
    pub instances: OrdMap<(i32, i32), Arc<Instance>>,
    /// The tables `lsn_time_mapping` and `ddl_history`.
    pub mapping: i32,
    pub history: i32,
    /// What capture has not read yet.
    pub pending: Vector<Arc<Committed>>,
    /// When the capture job was stopped, if it is.
    pub stopped: Option<i64>,
    /// Seconds between scans. With 0, each commit is captured at once.
    pub polling: i64,
    /// In minutes.
    pub retention: i64,
    /// When the last scan ended, and the last that found nothing.
    pub scanned: i64,
    pub idle: Option<i64>,
}

impl Cdc {
    pub fn instance(&self, name: &str) -> Option<&Arc<Instance>> {
        self.instances.values().find(|instance| instance.name.to_lowercase() == name.to_lowercase())
    }
}

impl Database {
    pub fn cdc(&self) -> Outcome<&Cdc> {
        let message = || format!("The database '{}' is not enabled for Change Data Capture.", self.name);
        self.cdc.as_ref().ok_or_else(|| fault(22901, message()))
    }

    pub fn cdc_mut(&mut self) -> Outcome<&mut Cdc> {
        self.cdc()?;
        self.cdc.as_mut().ok_or_else(|| fault(22901, ""))
    }

    pub fn instances_of(&self, table: i32) -> impl Iterator<Item = &Arc<Instance>> {
        self.cdc.iter().flat_map(move |cdc| cdc.instances.range((table, 0)..(table + 1, 0))).map(|(_, it)| it)
    }

    /// The newest row of `lsn_time_mapping`.
    pub fn last_captured(&self) -> Outcome<Option<&Row>> {
        Ok(self.tables[&self.cdc()?.mapping].rows.get_max().map(|(_, row)| row))
    }

    pub fn max_lsn(&self) -> Outcome<Option<Lsn>> {
        Ok(self.last_captured()?.map(|row| Lsn::of(&row[0])))
    }
}
