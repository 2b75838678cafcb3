//! Finds the rows that make a batch fail, by halving it.

use std::ops::Range;

use weir_core::Result;
use weir_sandbox::{Outcome, Trap};

/// Calls `attempt` on ranges of at most `most_rows` that cover `rows` in order, and `settle` with each
/// outcome that stands: a range that succeeded, or a single row that failed.
pub fn isolate<T>(
    rows: Range<usize>,
    most_rows: impl Fn() -> usize,
    mut attempt: impl FnMut(Range<usize>) -> Outcome<T>,
    mut settle: impl FnMut(Range<usize>, Result<T, Trap>) -> Result<()>,
) -> Result<()> {
    let mut pending = vec![rows];
    while let Some(rows) = pending.pop().filter(|rows| !rows.is_empty()) {
        let first = match most_rows() {
            most if rows.len() > most => most,
            _ => match attempt(rows.clone())? {
                Err(_) if rows.len() > 1 => rows.len() / 2,
                outcome => {
                    settle(rows, outcome)?;
                    continue;
                }
            },
        };
        pending.extend([rows.start + first..rows.end, rows.start..rows.start + first]);
    }
    Ok(())
}

/// What a failure says as the reason for a row.
pub fn reason(trap: &Trap) -> String {
    trap.plugin.as_ref().map_or_else(|| trap.to_string(), |name| format!("plugin `{name}` failed: {trap}"))
}
