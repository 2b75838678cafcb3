//! Sending a row to the quarantine, as opposed to failing the call.

use std::fmt;

use crate::bindings::types as wire;
use crate::{Error, Result};

/// A row for the quarantine, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    pub row: usize,
    pub reason: String,
}

/// The error that rejects a row, where any other fails the call: in a [`plain`](crate::plain) function,
/// [`Output::try_map_rows`](crate::Output::try_map_rows) and [`Batch::try_check_rows`](crate::Batch::try_check_rows).
///
/// Write `return Err(reject("too late"))`, or `text.parse().map_err(reject)?`.
pub fn reject(reason: impl ToString) -> Error {
    Box::new(Reason(reason.to_string()))
}

#[derive(Debug)]
struct Reason(String);

impl Rejection {
    pub fn new(row: usize, reason: impl ToString) -> Self {
        Self { row, reason: reason.to_string() }
    }

    /// Passes on an error that [`reject`] did not make.
    pub(crate) fn of(row: usize, error: Error) -> Result<Self> {
        Ok(Self { row, reason: error.downcast::<Reason>()?.0 })
    }

    pub(crate) fn into_wire(self) -> wire::Rejection {
        wire::Rejection { row: self.row as u32, reason: self.reason }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Reason {}
