//! Uses plain functions as the export macros do.

#![forbid(unsafe_code)]

use weir_plugin::plain::{Plan, columns, rows};
use weir_plugin::testing::Table;
use weir_plugin::{
    Batch, Column, DataType, Decimal, Fixed, Function, Functions, Options, Output, Rejection, Result, Setup,
    Text, Transform, Value, function, reject,
};

/// A crate exports one transform, and these tests need several.
macro_rules! transform {
    ($name:ident, $function:expr, $reads:expr, $writes:expr) => {
        struct $name(Plan);

        impl Transform for $name {
            fn init(_: &Options, setup: &mut Setup) -> Result<Self> {
                Plan::new(&$function, setup, &$reads, &$writes).map(Self)
            }

            fn apply(&mut self, batch: &Batch, output: &mut Output) -> Result<()> {
                self.0.apply($function, batch, output)
            }
        }
    };
}

fn price(text: &str, count: Option<i64>) -> Result<(&str, Fixed<3, 1>)> {
    let (currency, amount) = text.split_once(' ').ok_or_else(|| reject("no currency"))?;
    let total = amount.parse::<Decimal>()?.checked_mul(count.unwrap_or(1).into());
    Ok((currency, Fixed(total.ok_or("overflow")?)))
}

fn lengths(texts: Column<'_, Text>) -> impl Iterator<Item = i64> {
    texts.iter().flatten().map(|text| text.len() as i64)
}

transform!(Price, rows(price), ["text", "count"], ["currency", "total"]);
transform!(OneName, rows(price), ["text"], ["currency", "total"]);
transform!(Lengths, columns(lengths), ["text"], ["length"]);

fn table(texts: &[Option<&str>]) -> Table {
    let counts = texts.iter().map(|_| 2_i16);
    Table::new().column("TEXT", DataType::Text, texts.iter().copied()).column(
        "count",
        DataType::Int16,
        counts,
    )
}

#[test]
fn rejections_and_nulls_cost_only_their_row() {
    let output = table(&[Some("EUR 1.25"), None, Some("7"), Some("EUR 50")]).transform::<Price>(&[]).unwrap();
    assert_eq!(output.columns[0], ["EUR".into(), Value::Null, Value::Null, Value::Null]);
    assert_eq!(output.columns[1][0], Decimal::new(25, 1).into());
    let too_large = "column 'total': the number has too many digits for decimal(3,1)";
    assert_eq!(output.rejected, [Rejection::new(2, "no currency"), Rejection::new(3, too_large)]);
}

#[test]
fn any_other_error_fails_the_call() {
    let error = table(&[Some("EUR 1"), Some("EUR one")]).transform::<Price>(&[]).unwrap_err();
    assert!(error.to_string().starts_with("expected a number"));
}

#[test]
fn each_parameter_needs_a_column() {
    let error = table(&[]).transform::<OneName>(&[]).unwrap_err();
    assert_eq!(error.to_string(), "the function does not have one parameter for each of: text");
}

#[test]
fn a_function_over_columns_answers_for_each_row() {
    assert_eq!(table(&[Some("abc")]).transform::<Lengths>(&[]).unwrap().columns, [[3_i64.into()]]);
    let error = table(&[Some("abc"), None]).transform::<Lengths>(&[]).unwrap_err();
    assert_eq!(error.to_string(), "the function returned fewer results than there are rows");
}

struct Sql;

impl Functions for Sql {
    fn functions() -> Vec<Function> {
        vec![
            function!("known", |items: Vec<Option<i64>>| items.into_iter().flatten().collect::<Vec<_>>()),
            function!("narrow", |n: i64| Fixed::<2, 0>(n.into())),
        ]
    }
}

#[test]
fn a_signature_gives_the_types_in_sql() {
    let list = DataType::list(DataType::Int64);
    let known = &Sql::functions()[0];
    assert_eq!((&known.arguments, &known.returns), (&vec![list.clone()], &list));
    let table =
        Table::new().column("items", list, [Value::List(vec![Value::Null, 1_i64.into()]), Value::Null]);
    assert_eq!(table.call::<Sql>("known").unwrap(), [Value::List(vec![1_i64.into()]), Value::Null]);
}

#[test]
fn a_result_that_does_not_fit_fails_a_function() {
    let error = Table::new().column("n", DataType::Int64, [100_i64]).call::<Sql>("narrow").unwrap_err();
    assert_eq!(error.to_string(), "the result: the number has too many digits for decimal(2,0)");
}
