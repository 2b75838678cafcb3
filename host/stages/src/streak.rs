//! Tells a broken plugin from bad rows, by how many rows fail with none between them that does not.

use serde::{Deserialize, Serialize};
use weir_core::{Error, Result, State};
use weir_sandbox::Trap;

use crate::isolate::reason;
use crate::work::Work;

const TRAPS_IN_A_ROW: u8 = 20;
const TIME_OUTS_IN_A_ROW: u8 = 3;

#[derive(Default, Serialize, Deserialize)]
struct Failures {
    traps: u8,
    time_outs: u8,
    last: Option<Trap>,
}

/// The failures of plugins in one stage, within one batch.
#[derive(Default, Serialize, Deserialize)]
pub struct Streak {
    /// Those before the first success, once there was one.
    leading: Option<Failures>,
    /// Those since the last success.
    trailing: Failures,
}

impl Failures {
    /// The traps and time-outs with those that came right `before`. Fails if they are too many.
    fn after(&self, before: [u8; 2]) -> Result<[u8; 2]> {
        let (traps, time_outs) = (before[0] + self.traps, before[1] + self.time_outs);
        match &self.last {
            Some(trap @ Trap { plugin: Some(name), .. })
                if traps >= TRAPS_IN_A_ROW || time_outs >= TIME_OUTS_IN_A_ROW =>
            {
                Err(Error::new("plugin", format!("plugin `{name}` failed on {traps} rows in a row: {trap}"))
                    .fix("mend the plugin, or ALTER PLUGIN … ROLLBACK; the flow resumes where it last committed"))
            }
            _ => Ok([traps, time_outs]),
        }
    }
}

impl Streak {
    /// Fails if a plugin is broken, and else turns a trap into the reason for its row.
    pub fn judge<T>(&mut self, outcome: Result<T, Trap>) -> Result<Result<T, String>> {
        match &outcome {
            Ok(_) => _ = self.leading.get_or_insert(std::mem::take(&mut self.trailing)),
            Err(trap) if trap.plugin.is_some() => {
                self.trailing.traps += 1;
                self.trailing.time_outs += u8::from(trap.timed_out);
                self.trailing.last = Some(trap.clone());
                self.trailing.after([0; 2])?;
            }
            Err(_) => {}
        }
        Ok(outcome.map_err(|trap| reason(&trap)))
    }
}

/// Joins the streaks of a batch to those of the batches before it, which `state` keeps. So a broken plugin
/// fails its flow even if rows come one at a time, and goes on failing it when the flow is tried again.
pub fn continue_streaks(work: &Work, state: &dyn State) -> Result<()> {
    for (stage, Streak { leading, trailing }) in &work.streaks {
        let stored = state.get(&[stage.as_bytes()])?.pop().flatten();
        let before = stored.and_then(|bytes| bytes.try_into().ok()).unwrap_or([0; 2]);
        let now = match leading {
            Some(leading) => leading.after(before).and(trailing.after([0; 2]))?,
            None => trailing.after(before)?,
        };
        if now != before {
            state.put_until(stage.as_bytes(), (now != [0; 2]).then_some(&now[..]), None)?;
        }
    }
    Ok(())
}
