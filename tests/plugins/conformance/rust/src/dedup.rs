//! The deduplication policy.

use weir_plugin::{Batch, Binary, Builder, Column, Dedup, Options, Reads, Result, Setup, Text, Verdicts};

struct Greatest {
    key: Reads<Text>,
    n: Reads<i64>,
}

impl Dedup for Greatest {
    fn init(_: &Options, setup: &mut Setup) -> Result<Self> {
        Ok(Self { key: setup.read("key")?, n: setup.read("n")? })
    }

    fn keys(&mut self, batch: &Batch, mut keys: Builder<'_, Binary>) -> Result<()> {
        batch.column(self.key).iter().for_each(|key| keys.push(key.map(str::as_bytes)));
        Ok(())
    }

    fn decide(&mut self, batch: &Batch, stored: Column<'_, Binary>, verdicts: &mut Verdicts) -> Result<()> {
        for (n, stored) in batch.column(self.n).iter().zip(stored.iter()) {
            let n = n.unwrap_or(0);
            match stored {
                Some(greatest) if n <= i64::from_le_bytes(greatest.try_into()?) => verdicts.discard(None),
                _ => verdicts.keep(Some(&n.to_le_bytes())),
            }
        }
        Ok(())
    }
}

weir_plugin::export_dedup!(Greatest);
