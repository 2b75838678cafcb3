//! A transform that emits each row as many times as one of its columns says.

#![forbid(unsafe_code)]

use weir_plugin::{Batch, Options, Output, Reads, Result, Setup, Transform, Value};

struct Repeat {
    times: Reads<i64>,
}

impl Transform for Repeat {
    const OPTIONS: &[&str] = &["column"];

    fn init(options: &Options, setup: &mut Setup) -> Result<Self> {
        setup.write::<i32>("copy")?;
        Ok(Self { times: setup.read(options.required("column")?)? })
    }

    fn apply(&mut self, batch: &Batch, output: &mut Output) -> Result<()> {
        output.flat_map_rows(batch, |row| match i32::try_from(row.get(self.times).unwrap_or(0)) {
            Ok(times @ 0..) => Ok((0..times).map(|copy| [Value::Int32(copy)])),
            _ => Err("the number of copies is out of range".into()),
        });
        Ok(())
    }
}

weir_plugin::export_transform!(Repeat);

#[cfg(test)]
mod tests {
    use weir_plugin::testing::Table;
    use weir_plugin::{DataType, Rejection};

    use super::*;

    #[test]
    fn rows_are_repeated_dropped_or_rejected() {
        let table =
            Table::new().column("n", DataType::Int64, [Some(2_i64), Some(0), None, Some(-1), Some(1)]);
        let output = table.transform::<Repeat>(&[("column", "n")]).unwrap();
        assert_eq!(output.rows, [0, 0, 4]);
        assert_eq!(output.columns, [[0, 1, 0].map(Value::Int32)]);
        assert_eq!(output.rejected, [Rejection::new(3, "the number of copies is out of range")]);
    }
}
