//! Finds the rows that make a batch fail, by halving it.

use std::ops::Range;

use weir_core::Result;
use weir_sandbox::{Outcome, Trap};

/// Calls `attempt` on ranges that cover `rows` in order, and `settle` with each outcome that
/// stands: a range that succeeded, or a single row that failed.
pub fn isolate<T>(
    rows: Range<usize>,
    mut attempt: impl FnMut(Range<usize>) -> Outcome<T>,
    mut settle: impl FnMut(Range<usize>, Result<T, Trap>) -> Result<()>,
) -> Result<()> {
    let mut pending = vec![rows];
    while let Some(rows) = pending.pop().filter(|rows| !rows.is_empty()) {
        match attempt(rows.clone())? {
            Err(_) if rows.len() > 1 => {
                let middle = rows.start + rows.len() / 2;
                pending.extend([middle..rows.end, rows.start..middle]);
            }
            outcome => settle(rows, outcome)?,
        }
    }
    Ok(())
}
