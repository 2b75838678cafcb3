//! Uses the SDK as a plugin's author does.

#![forbid(unsafe_code)]

use weir_plugin::testing::Table;
use weir_plugin::{
    Batch, DataType, Decimal, Field, Integer, List, Map, Options, Output, Reads, Rejection, Result, Setup,
    Struct, Text, Transform, Value, Writes,
};

/// Turns a list of structs into a map, a list and a struct, all on the typed path.
struct Basket {
    lines: Reads<List<Struct>>,
    quantities: Writes<Map<Text, i64>>,
    names: Writes<List<Text>>,
    first: Writes<Struct>,
}

fn line() -> DataType {
    DataType::Struct(vec![Field::new("name", DataType::Text), Field::new("quantity", DataType::Int32)])
}

impl Transform for Basket {
    fn init(_: &Options, setup: &mut Setup) -> Result<Self> {
        Ok(Self {
            lines: setup.read("lines")?,
            quantities: setup.write("quantities")?,
            names: setup.write("names")?,
            first: setup.write_as("first", line())?,
        })
    }

    fn apply(&mut self, batch: &Batch, output: &mut Output) -> Result<()> {
        for lines in batch.column(self.lines).iter() {
            let Some(lines) = lines else {
                output.column(self.quantities).push_null();
                output.column(self.names).push_null();
                output.column(self.first).push_null();
                continue;
            };
            let quantities = lines.member::<Integer>("quantity")?;
            for (name, quantity) in lines.member::<Text>("name")?.iter().zip(quantities.iter()) {
                output.column(self.names).items().push(name);
                output.column(self.quantities).entry(|mut key, mut value| {
                    key.push(name);
                    value.push(quantity);
                });
            }
            if let Some(line) = lines.iter().flatten().next() {
                output.column(self.first).member::<Text>("name")?.push(line.get::<Text>("NAME")?);
            }
            output.column(self.quantities).close();
            output.column(self.names).close();
            output.column(self.first).close();
        }
        Ok(())
    }
}

/// Looks a price up in a map, row by row.
struct Price(Reads<Map<Text, Decimal>>);

impl Transform for Price {
    const OPTIONS: &[&str] = &["column"];

    fn init(options: &Options, setup: &mut Setup) -> Result<Self> {
        setup.write::<Text>("currency")?;
        setup.write_as::<Decimal>("price", DataType::Decimal { precision: 3, scale: 1 })?;
        Ok(Self(setup.read(options.required("column")?)?))
    }

    fn apply(&mut self, batch: &Batch, output: &mut Output) -> Result<()> {
        output.map_rows(batch, |row| {
            let (currency, price) = row.get(self.0).and_then(|map| map.iter().next()).ok_or("no price")?;
            Ok([currency.into(), price.into()])
        });
        Ok(())
    }
}

/// Keeps every other row, but writes only one value.
struct Short(Writes<bool>);

impl Transform for Short {
    fn init(_: &Options, setup: &mut Setup) -> Result<Self> {
        setup.write("flag").map(Self)
    }

    fn apply(&mut self, batch: &Batch, output: &mut Output) -> Result<()> {
        output.select_rows((0..batch.len()).step_by(2));
        output.column(self.0).push(Some(true));
        Ok(())
    }
}

#[test]
fn nested_columns_are_read_and_built_by_type() {
    let item = |name: &'static str, quantity: Option<i32>| Value::Struct(vec![name.into(), quantity.into()]);
    let lines = [
        Value::List(vec![item("tea", Some(2))]),
        Value::Null,
        Value::List(vec![]),
        Value::List(vec![item("jam", None), item("rye", Some(3))]),
    ];
    let output =
        Table::new().column("lines", DataType::list(line()), lines).transform::<Basket>(&[]).unwrap();
    let quantities = [
        Value::Map(vec![("tea".into(), 2_i64.into())]),
        Value::Null,
        Value::Map(vec![]),
        Value::Map(vec![("jam".into(), Value::Null), ("rye".into(), 3_i64.into())]),
    ];
    let names = [
        Value::List(vec!["tea".into()]),
        Value::Null,
        Value::List(vec![]),
        Value::List(vec!["jam".into(), "rye".into()]),
    ];
    let first = [item("tea", None), Value::Null, Value::Struct(vec![Value::Null; 2]), item("jam", None)];
    assert_eq!(output.columns, [quantities, names, first]);
}

#[test]
fn a_row_that_fails_is_rejected_and_the_rest_stay_in_line() {
    let price = |cents| Value::Map(vec![("EUR".into(), Decimal::new(cents, 2).into())]);
    let prices = DataType::map(DataType::Text, DataType::Decimal { precision: 9, scale: 2 });
    let table = Table::new().column("prices", prices, [Value::Null, price(199), price(250)]);
    let output = table.transform::<Price>(&[("column", "prices")]).unwrap();
    assert_eq!(
        output.rejected,
        [
            Rejection::new(0, "no price"),
            Rejection::new(1, "column 'price': the number has too many digits for decimal(3,1)"),
        ]
    );
    assert_eq!(output.columns[0], [Value::Null, Value::Null, "EUR".into()]);
    assert_eq!(output.columns[1], [Value::Null, Value::Null, Decimal::new(25, 1).into()]);
}

#[test]
fn mistakes_show_at_init() {
    let table = Table::new().column("id", DataType::Int64, [1_i64]).column("ID", DataType::Text, ["a"]);
    let error = |name, value| table.transform::<Price>(&[(name, value)]).unwrap_err().to_string();
    assert_eq!(error("colum", "id"), "unknown option 'colum'; the options are: column");
    assert_eq!(error("column", "cost"), "there is no column 'cost'; the columns are: id, ID");
    assert_eq!(error("column", "ID"), "column 'ID': expected map<text, decimal>, found text");
    assert_eq!(
        error("column", "Id"),
        "'Id' matches several columns that differ only by case; the columns are: id, ID"
    );
}

#[test]
fn a_column_needs_a_value_for_each_output_row() {
    let run = |rows| Table::new().column("id", DataType::Int32, 0..rows).transform::<Short>(&[]);
    assert_eq!(run(2).unwrap().rows, [0]);
    assert_eq!(run(3).unwrap_err().to_string(), "column 'flag' has 1 values for 2 rows");
}
