//! A transform that takes as much processor time as it is asked to, for a result that is quick to check.

#![forbid(unsafe_code)]

use weir_plugin::{Batch, Options, Output, Reads, Result, Setup, Transform, Writes};

const MULTIPLIER: u64 = 48_271;
const MODULUS: u64 = 2_147_483_647;

struct Spin {
    seed: Reads<i64>,
    spun: Writes<i64>,
    rounds: u32,
}

impl Transform for Spin {
    const OPTIONS: &[&str] = &["column", "rounds"];

    fn init(options: &Options, setup: &mut Setup) -> Result<Self> {
        Ok(Self {
            seed: setup.read(options.required("column")?)?,
            spun: setup.write("spun")?,
            rounds: options.parse_optional("rounds")?.unwrap_or(1),
        })
    }

    fn apply(&mut self, batch: &Batch, output: &mut Output) -> Result<()> {
        for seed in batch.column(self.seed).iter() {
            output.column(self.spun).push(seed.map(|seed| spin(seed, self.rounds)));
        }
        Ok(())
    }
}

weir_plugin::export_transform!(Spin);

/// Each round needs the one before, so the processor cannot overlap them.
fn spin(seed: i64, rounds: u32) -> i64 {
    (0..rounds).fold(seed.unsigned_abs() % MODULUS, |value, _| value * MULTIPLIER % MODULUS) as i64
}
