//! Finds the rows that make a batch fail, by halving it, and tells a broken plugin from bad rows.

use std::ops::Range;

use parking_lot::Mutex;
use weir_core::{Error, Result};
use weir_sandbox::{Outcome, Trap};

/// So many rows that trap, with none between them that does not, mean a broken plugin.
const TRAPS_IN_A_ROW: u32 = 20;
const TIME_OUTS_IN_A_ROW: u32 = 3;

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

/// The traps of plugins in one stage, and the time-outs among them, since its last success.
#[derive(Default)]
pub struct Streak(Mutex<(u32, u32)>);

impl Streak {
    /// Fails if a plugin is broken, and else turns a trap into the reason for its row.
    pub fn judge<T>(&self, outcome: Result<T, Trap>) -> Result<Result<T, String>> {
        let (traps, time_outs) = &mut *self.0.lock();
        match &outcome {
            Ok(_) => (*traps, *time_outs) = (0, 0),
            Err(trap @ Trap { plugin: Some(name), .. }) => {
                (*traps, *time_outs) = (*traps + 1, *time_outs + u32::from(trap.timed_out));
                if *traps >= TRAPS_IN_A_ROW || *time_outs >= TIME_OUTS_IN_A_ROW {
                    let error = Error::new(
                        "plugin",
                        format!("plugin `{name}` failed on {traps} rows in a row: {trap}"),
                    );
                    return Err(error.fix(
                        "mend the plugin, or ALTER PLUGIN … ROLLBACK; the flow resumes where it last committed",
                    ));
                }
            }
            Err(_) => {}
        }
        Ok(outcome.map_err(|trap| reason(&trap)))
    }
}
