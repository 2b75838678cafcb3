//! The function `shout(text)`: its argument in upper case.

#![forbid(unsafe_code)]

use weir_plugin::{Batch, Builder, DataType, Function, Functions, Result, Text};

struct Shout;

impl Functions for Shout {
    fn functions() -> Vec<Function> {
        vec![Function {
            name: "shout",
            arguments: vec![DataType::Text],
            returns: DataType::Text,
            body: shout,
        }]
    }
}

weir_plugin::export_functions!(Shout);

fn shout(arguments: &Batch, result: Builder<'_>) -> Result<()> {
    let mut result = result.cast::<Text>()?;
    for text in arguments.column_at::<Text>(0)?.iter() {
        result.push(text.map(str::to_uppercase).as_deref());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use weir_plugin::Value;
    use weir_plugin::testing::Table;

    use super::*;

    #[test]
    fn text_is_upper_case_and_null_stays() {
        let table = Table::new().column("text", DataType::Text, [Some("straße"), None]);
        assert_eq!(table.call::<Shout>("shout").unwrap(), ["STRASSE".into(), Value::Null]);
    }
}
