//! A rule that rejects large quantities.

#![forbid(unsafe_code)]

use weir_plugin::{Batch, Integer, Options, Reads, Rejection, Result, Rule, Setup, reject};

struct AtMost {
    quantity: Reads<Integer>,
    max: i64,
}

impl Rule for AtMost {
    const OPTIONS: &[&str] = &["max: The largest quantity that passes. Default: 100."];

    fn init(options: &Options, setup: &mut Setup) -> Result<Self> {
        Ok(Self { quantity: setup.read("quantity")?, max: options.parse_optional("max")?.unwrap_or(100) })
    }

    fn check(&mut self, batch: &Batch) -> Result<Vec<Rejection>> {
        batch.try_check_rows(|row| match row.get(self.quantity) {
            Some(quantity) if quantity > self.max => Err(reject(format!("{quantity} is over {}", self.max))),
            _ => Ok(()),
        })
    }
}

weir_plugin::export_rule!(AtMost);

#[test]
fn a_large_quantity_is_rejected() {
    use weir_plugin::{DataType, testing::Table};
    let table = Table::new().column("quantity", DataType::Int32, [Some(5), None, Some(6)]);
    assert_eq!(table.check::<AtMost>(&[("max", "5")]).unwrap(), [Rejection::new(2, "6 is over 5")]);
}
