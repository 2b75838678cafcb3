//! A transform that decodes every value of the row and writes it back.

#![forbid(unsafe_code)]

use weir_plugin::{Any, Batch, METADATA, Options, Output, Reads, Result, Setup, Transform};

struct Echo {
    columns: Vec<Reads>,
}

impl Transform for Echo {
    fn init(_: &Options, setup: &mut Setup) -> Result<Self> {
        let mut columns = Vec::new();
        for field in setup.input().to_vec() {
            if !METADATA.contains(&field.name.as_str()) {
                columns.push(setup.read(&field.name)?);
                setup.write_as::<Any>(&field.name, field.data_type)?;
            }
        }
        Ok(Self { columns })
    }

    fn apply(&mut self, batch: &Batch, output: &mut Output) -> Result<()> {
        output.map_rows(batch, |row| Ok(self.columns.iter().map(|&it| row.value(it)).collect::<Vec<_>>()));
        Ok(())
    }
}

weir_plugin::export_transform!(Echo);

#[cfg(test)]
mod tests {
    use weir_plugin::testing::Table;
    use weir_plugin::{DataType, Value};

    use super::*;

    #[test]
    fn everything_but_metadata_comes_back() {
        let tags = [Value::List(vec!["a".into(), Value::Null]), Value::Null];
        let table = Table::new().column("tags", DataType::list(DataType::Text), tags.clone());
        let table = table.column("_op", DataType::Text, ["insert", "insert"]);
        assert_eq!(table.transform::<Echo>(&[]).unwrap().columns, [tags]);
    }
}
