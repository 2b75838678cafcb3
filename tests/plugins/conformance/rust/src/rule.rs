//! The rule.

use weir_plugin::{Batch, Options, Reads, Rejection, Result, Rule, Setup, reject, state};

struct AtMost {
    n: Reads<i64>,
    max: i64,
    counted: bool,
}

impl Rule for AtMost {
    const OPTIONS: &[&str] =
        &["max: The largest n that passes. Required.", "counted: With true, max limits the number of rows."];

    fn init(options: &Options, setup: &mut Setup) -> Result<Self> {
        let counted = options.parse_optional("counted")?.unwrap_or(false);
        if counted {
            setup.use_state();
        }
        Ok(Self { max: options.parse("max")?, n: setup.read("n")?, counted })
    }

    fn check(&mut self, batch: &Batch) -> Result<Vec<Rejection>> {
        if self.counted {
            return self.count(batch);
        }
        batch.try_check_rows(|row| match row.get(self.n) {
            Some(n) if n > self.max => Err(reject(format!("{n} is over {}", self.max))),
            _ => Ok(()),
        })
    }
}

impl AtMost {
    fn count(&self, batch: &Batch) -> Result<Vec<Rejection>> {
        let mut seen =
            state::get("seen").as_deref().map_or(Ok([0; 8]), TryInto::try_into).map(i64::from_le_bytes)?;
        let rejected = batch.try_check_rows(|_| {
            seen += 1;
            if seen > self.max { Err(reject("too many")) } else { Ok(()) }
        });
        state::put("seen", seen.to_le_bytes());
        rejected
    }
}

weir_plugin::export_rule!(AtMost);
