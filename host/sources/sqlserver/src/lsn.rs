//! Log sequence numbers.

use std::fmt;

use serde::{Deserialize, Serialize};
use tiberius::ColumnData;

/// Ten bytes, which compare as one big-endian number.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Lsn(u128);

impl Lsn {
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(bytes.iter().take(10).fold(0, |sum, &byte| sum << 8 | u128::from(byte)))
    }

    pub fn to_bytes(self) -> [u8; 10] {
        self.0.to_be_bytes().last_chunk().copied().unwrap_or_default()
    }

    pub fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    /// A rough measure, because the parts of a number do not fill their ranges.
    pub fn share_of_the_way(self, from: Self, to: Self) -> f64 {
        (self.0.saturating_sub(from.0) as f64 / to.0.saturating_sub(from.0).max(1) as f64).min(1.0)
    }

    pub fn parameter(self) -> ColumnData<'static> {
        ColumnData::Binary(Some(self.to_bytes().to_vec().into()))
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08X}:{:08X}:{:04X}", self.0 >> 48, (self.0 >> 16) as u32, self.0 as u16)
    }
}

impl From<Lsn> for String {
    fn from(lsn: Lsn) -> Self {
        lsn.to_string()
    }
}

impl TryFrom<String> for Lsn {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        u128::from_str_radix(&text.replace(':', ""), 16).map(Self)
    }
}
