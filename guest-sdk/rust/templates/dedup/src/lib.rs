//! A deduplication policy that keeps a row only if its version is the highest yet for its id.

#![forbid(unsafe_code)]

use weir_plugin::{Batch, Binary, Builder, Column, Dedup, Integer, Options, Reads, Result, Setup, Verdicts};

struct Newest {
    id: Reads<Integer>,
    version: Reads<Integer>,
}

impl Dedup for Newest {
    fn init(_: &Options, setup: &mut Setup) -> Result<Self> {
        Ok(Self { id: setup.read("id")?, version: setup.read("version")? })
    }

    /// A row without a key is kept.
    fn keys(&mut self, batch: &Batch, mut keys: Builder<'_, Binary>) -> Result<()> {
        for id in batch.column(self.id).iter() {
            keys.push(id.map(i64::to_le_bytes).as_ref().map(|bytes| bytes.as_slice()));
        }
        Ok(())
    }

    /// `stored` holds what was last stored for each row's key.
    fn decide(&mut self, batch: &Batch, stored: Column<'_, Binary>, verdicts: &mut Verdicts) -> Result<()> {
        for (version, stored) in batch.column(self.version).iter().zip(stored.iter()) {
            let version = version.unwrap_or(0);
            match stored {
                Some(highest) if version <= i64::from_le_bytes(highest.try_into()?) => verdicts.discard(None),
                _ => verdicts.keep(Some(&version.to_le_bytes())),
            }
        }
        Ok(())
    }
}

weir_plugin::export_dedup!(Newest);

#[test]
fn an_older_version_is_dropped() {
    use weir_plugin::{DataType, testing::Table};
    let table =
        Table::new().column("id", DataType::Int32, [7; 3]).column("version", DataType::Int32, [2, 1, 3]);
    assert_eq!(table.dedup::<Newest>(&[]).unwrap(), [0, 2]);
}
