//! A stateful transform that adds a sum for each key and a count of all rows.

#![forbid(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet};

use weir_plugin::{Batch, Options, Output, Reads, Result, Setup, Transform, Writes, state};

struct RunningTotal {
    key: Reads<i64>,
    column: Reads<i64>,
    total: Writes<i64>,
    seen: Writes<i64>,
    panic_on: Option<i64>,
}

impl Transform for RunningTotal {
    const OPTIONS: &[&str] = &["key", "column", "panic_on"];

    fn init(options: &Options, setup: &mut Setup) -> Result<Self> {
        setup.use_state();
        Ok(Self {
            key: setup.read(options.required("key")?)?,
            column: setup.read(options.required("column")?)?,
            total: setup.write("total")?,
            seen: setup.write("seen")?,
            panic_on: options.parse_optional("panic_on")?,
        })
    }

    fn apply(&mut self, batch: &Batch, output: &mut Output) -> Result<()> {
        let (keys, values) = (batch.column(self.key), batch.column(self.column));
        let distinct: BTreeSet<_> = keys.iter().collect();
        let stored = state::get_many(distinct.iter().map(total_key));
        let mut totals: BTreeMap<_, _> = distinct.into_iter().zip(stored.into_iter().map(number)).collect();
        let mut seen = number(state::get("seen"));

        for (key, value) in keys.iter().zip(values.iter()) {
            let total = totals.entry(key).or_default();
            *total = total.checked_add(value.unwrap_or(0)).ok_or("the total overflows")?;
            seen += 1;
            output.column(self.total).push(Some(*total));
            output.column(self.seen).push(Some(seen));
        }

        state::put_many(totals.iter().map(|(key, total)| (total_key(key), Some(total.to_le_bytes()))));
        state::put("seen", seen.to_le_bytes());
        match self.panic_on {
            Some(poison) if values.iter().any(|value| value == Some(poison)) => {
                panic!("asked to panic on {poison}")
            }
            _ => Ok(()),
        }
    }
}

weir_plugin::export_transform!(RunningTotal);

fn total_key(key: &Option<i64>) -> String {
    key.map_or("total/null".into(), |key| format!("total/{key}"))
}

fn number(stored: Option<Vec<u8>>) -> i64 {
    stored.map_or(0, |bytes| i64::from_le_bytes(bytes.try_into().expect("only numbers are stored")))
}

#[cfg(test)]
mod tests {
    use weir_plugin::testing::Table;
    use weir_plugin::{DataType, Value};

    use super::*;

    #[test]
    fn a_new_instance_carries_on_from_the_state() {
        let table = Table::new().column("k", DataType::Int64, [1_i64, 2, 1]);
        let table = table.column("v", DataType::Int64, [Some(5_i64), None, Some(7)]);
        let run = || table.transform::<RunningTotal>(&[("key", "k"), ("column", "v")]).unwrap().columns;
        assert_eq!(run(), [[5, 0, 12].map(Value::Int64), [1, 2, 3].map(Value::Int64)]);
        assert_eq!(run(), [[17, 0, 24].map(Value::Int64), [4, 5, 6].map(Value::Int64)]);
    }
}
