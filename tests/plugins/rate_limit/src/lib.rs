//! A stateful rule that rejects a key's rows after the first few.

#![forbid(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet};

use weir_plugin::{Batch, Options, Reads, Rejection, Result, Rule, Setup, state};

struct RateLimit {
    key: Reads<i64>,
    max: u64,
}

impl Rule for RateLimit {
    const OPTIONS: &[&str] = &["key", "max"];

    fn init(options: &Options, setup: &mut Setup) -> Result<Self> {
        setup.use_state();
        Ok(Self { key: setup.read(options.required("key")?)?, max: options.parse("max")? })
    }

    fn check(&mut self, batch: &Batch) -> Result<Vec<Rejection>> {
        let keys: BTreeSet<_> = batch.column(self.key).iter().collect();
        let stored = state::get_many(keys.iter().map(state_key));
        let mut counts: BTreeMap<_, _> = keys.into_iter().zip(stored.into_iter().map(count)).collect();

        let rejected = batch.check_rows(|row| {
            let count = counts.entry(row.get(self.key)).or_default();
            *count += 1;
            if *count > self.max {
                return Err(format!("more than {} rows for this key", self.max).into());
            }
            Ok(())
        });

        state::put_many(counts.iter().map(|(key, count)| (state_key(key), Some(count.to_le_bytes()))));
        Ok(rejected)
    }
}

weir_plugin::export_rule!(RateLimit);

fn state_key(key: &Option<i64>) -> String {
    key.map_or("null".into(), |key| key.to_string())
}

fn count(stored: Option<Vec<u8>>) -> u64 {
    stored.map_or(0, |bytes| u64::from_le_bytes(bytes.try_into().expect("only counts are stored")))
}

#[cfg(test)]
mod tests {
    use weir_plugin::DataType;
    use weir_plugin::testing::Table;

    use super::*;

    #[test]
    fn the_limit_holds_across_batches() {
        let table = Table::new().column("k", DataType::Int64, [1_i64, 1, 2, 1]);
        let run = || table.check::<RateLimit>(&[("key", "k"), ("max", "2")]).unwrap();
        assert_eq!(run(), [Rejection::new(3, "more than 2 rows for this key")]);
        assert_eq!(run().iter().map(|rejection| rejection.row).collect::<Vec<_>>(), [0, 1, 3]);
    }
}
