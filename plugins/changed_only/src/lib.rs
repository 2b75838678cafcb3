//! A deduplication policy that drops a row when the named columns equal those of its key's last kept row.

#![forbid(unsafe_code)]

use sha2::{Digest, Sha256};
use weir_plugin::{Batch, Binary, Builder, Column, Dedup, Options, Reads, Result, Setup, Text, Verdicts};

// A fingerprint starts with a tag, so that no kind can equal another.
const DELETED: u8 = 0;
const VERBATIM: u8 = 1;
const HASHED: u8 = 2;

/// Longer values are hashed, which bounds what the host stores for a key.
const LONGEST_VERBATIM: usize = 64;

struct ChangedOnly {
    key: Vec<Reads>,
    columns: Vec<Reads>,
    op: Reads<Text>,
}

impl Dedup for ChangedOnly {
    const OPTIONS: &[&str] = &[
        "columns: The columns to compare, separated by commas. Required.",
        "key: The columns of the key, separated by commas. Default: the flow's record key.",
    ];

    fn init(options: &Options, setup: &mut Setup) -> Result<Self> {
        let columns = read_all(setup, &options.list("columns")?)?;
        let key = match options.list_optional("key")? {
            Some(names) => read_all(setup, &names)?,
            None if setup.field("_key").is_ok() => read_all(setup, &["_key"])?,
            None => {
                return Err("the flow has no record key: set the option 'key', or RECORD_KEY_FIELDS".into());
            }
        };
        Ok(Self { key, columns, op: setup.read("_op")? })
    }

    fn keys(&mut self, batch: &Batch, mut keys: Builder<'_, Binary>) -> Result<()> {
        let mut buffer = Vec::new();
        for row in 0..batch.len() {
            keys.push(Some(fingerprint(batch, &self.key, row, &mut buffer)));
        }
        Ok(())
    }

    fn decide(&mut self, batch: &Batch, stored: Column<'_, Binary>, verdicts: &mut Verdicts) -> Result<()> {
        let mut buffer = Vec::new();
        for (row, op) in batch.column(self.op).iter().enumerate() {
            if op == Some("delete") {
                verdicts.keep(Some(&[DELETED]));
                continue;
            }
            let current = Some(fingerprint(batch, &self.columns, row, &mut buffer));
            if current == stored.get(row) {
                verdicts.discard(None);
            } else {
                verdicts.keep(current);
            }
        }
        Ok(())
    }
}

weir_plugin::export_dedup!(ChangedOnly);

fn read_all(setup: &mut Setup, names: &[&str]) -> Result<Vec<Reads>> {
    names.iter().map(|name| setup.read(name)).collect()
}

/// A few bytes that are equal for two rows when these columns are.
fn fingerprint<'a>(batch: &Batch, columns: &[Reads], row: usize, buffer: &'a mut Vec<u8>) -> &'a [u8] {
    buffer.clear();
    buffer.push(VERBATIM);
    for &column in columns {
        batch.column(column).write_identity(row, buffer);
    }
    if buffer.len() > LONGEST_VERBATIM {
        let digest = Sha256::digest(&buffer);
        buffer.clear();
        buffer.push(HASHED);
        buffer.extend_from_slice(&digest);
    }
    buffer
}

#[cfg(test)]
mod tests {
    use weir_plugin::DataType;
    use weir_plugin::testing::Table;

    use super::*;

    const OPTIONS: &[(&str, &str)] = &[("columns", "status"), ("key", "id")];

    fn changes(rows: &[(&str, i64, Option<&str>)]) -> Table {
        Table::new()
            .column("id", DataType::Int64, rows.iter().map(|row| row.1))
            .column("status", DataType::Text, rows.iter().map(|row| row.2))
            .column("_op", DataType::Text, rows.iter().map(|row| row.0))
    }

    #[test]
    fn a_row_is_compared_with_the_last_kept_row_of_its_key() {
        let table = changes(&[
            ("insert", 1, Some("new")),
            ("insert", 2, Some("new")),
            ("update", 1, Some("new")),
            ("update", 1, Some("paid")),
            ("update", 1, Some("new")),
            ("update", 2, None),
            ("update", 2, None),
            ("update", 2, Some("")),
        ]);
        assert_eq!(table.dedup::<ChangedOnly>(OPTIONS).unwrap(), [0, 1, 3, 4, 5, 7]);
    }

    #[test]
    fn a_delete_is_kept_and_so_is_the_row_after_it() {
        let table = changes(&["insert", "delete", "delete", "insert", "update"].map(|op| (op, 1, None)));
        assert_eq!(table.dedup::<ChangedOnly>(OPTIONS).unwrap(), [0, 1, 2, 3]);
    }

    #[test]
    fn long_values_are_compared_to_their_end() {
        let [first, second] = ["a", "b"].map(|end| "x".repeat(5000) + end);
        let table = changes(&[&first, &first, &second].map(|status| ("update", 1, Some(status.as_str()))));
        assert_eq!(table.dedup::<ChangedOnly>(OPTIONS).unwrap(), [0, 2]);
    }

    #[test]
    fn text_that_moves_between_columns_is_a_change() {
        let table = changes(&[("insert", 1, Some("ab")), ("update", 1, Some("a"))]);
        let table = table.column("note", DataType::Text, ["c", "bc"]);
        assert_eq!(
            table.dedup::<ChangedOnly>(&[("columns", "status, note"), ("key", "id")]).unwrap(),
            [0, 1]
        );
    }

    #[test]
    fn the_key_defaults_to_the_record_key() {
        let table = changes(&[1, 2, 3].map(|id| ("insert", id, Some("new"))));
        let error = table.dedup::<ChangedOnly>(&[("columns", "status")]).unwrap_err();
        assert!(error.to_string().contains("no record key: set the option 'key'"));

        let table = table.column("_key", DataType::Binary, [7, 7, 8].map(|byte| vec![byte; 16]));
        assert_eq!(table.dedup::<ChangedOnly>(&[("columns", "status")]).unwrap(), [0, 2]);
    }
}
