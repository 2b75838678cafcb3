//! A row of a query on the catalog. A value that is NULL, or not there, reads as empty.

use tiberius::ColumnData;
use tiberius::time::DateTime;

use super::Cell;
use crate::lsn::Lsn;

pub struct Record(pub Vec<Cell>);

/// A `datetime` as it is stored, in 300ths of a second since 1900 by the server's clock.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub struct Ticks(i64);

const DAY: i64 = 300 * 86_400;

impl Ticks {
    pub(super) fn new(days: i32, of_day: u32) -> Self {
        Self(i64::from(days) * DAY + i64::from(of_day))
    }

    /// Since 1970, to the millisecond, as SQL Server shows it.
    pub fn micros(self) -> i64 {
        (self.0.div_euclid(DAY) - 25_567) * 86_400_000_000 + (self.0.rem_euclid(DAY) * 10 + 1) / 3 * 1000
    }

    pub fn seconds_since(self, earlier: Self) -> i64 {
        (self.0 - earlier.0) / 300
    }

    pub fn parameter(self) -> Cell {
        ColumnData::DateTime(Some(DateTime::new(
            self.0.div_euclid(DAY) as i32,
            self.0.rem_euclid(DAY) as u32,
        )))
    }
}

fn integer(cell: &Cell) -> Option<i64> {
    match *cell {
        ColumnData::U8(value) => value.map(i64::from),
        ColumnData::I16(value) => value.map(i64::from),
        ColumnData::I32(value) => value.map(i64::from),
        ColumnData::I64(value) => value,
        ColumnData::Bit(value) => value.map(i64::from),
        _ => None,
    }
}

impl Record {
    pub fn number(&self, column: usize) -> i64 {
        self.0.get(column).and_then(integer).unwrap_or(0)
    }

    pub fn id(&self, column: usize) -> i32 {
        self.number(column) as i32
    }

    pub fn flag(&self, column: usize) -> bool {
        self.number(column) != 0
    }

    pub fn text(&self, column: usize) -> String {
        match self.0.get(column) {
            Some(ColumnData::String(Some(text))) => text.to_string(),
            _ => String::new(),
        }
    }

    pub fn lsn(&self, column: usize) -> Option<Lsn> {
        match self.0.get(column)? {
            ColumnData::Binary(bytes) => bytes.as_deref().map(Lsn::from_bytes),
            _ => None,
        }
    }

    pub fn time(&self, column: usize) -> Option<Ticks> {
        match self.0.get(column)? {
            ColumnData::DateTime(time) => time.map(|it| Ticks::new(it.days(), it.seconds_fragments())),
            _ => None,
        }
    }
}
