//! Reads by key the large values that an update left out.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::DataType;
use arrow::util::display::array_value_to_string;
use parking_lot::Mutex;
use weir_core::builder::ColumnBuilder;
use weir_core::{Fetched, Refetch, Result};

use crate::catalog::wait_until_visible;
use crate::config::Config;
use crate::decode::Shape;
use crate::wire::{Connection, identifier, literal};

const KEYS_A_QUERY: usize = 200;

/// A connection that is opened when first needed.
pub struct Lookup {
    pub config: Arc<Config>,
    pub connection: Mutex<Option<Connection>>,
}

pub struct Refetcher {
    pub lookup: Arc<Lookup>,
    pub shape: Arc<Shape>,
    /// Those of the batch.
    pub transactions: Vec<u32>,
}

impl Refetcher {
    fn query(&self, batch: &RecordBatch, rows: &[usize], column: &str) -> Result<String> {
        let Shape { sql_name, columns, key, .. } = &*self.shape;
        let tuple = |(index, &row): (usize, &usize)| {
            let part = |&part: &usize| {
                let values = batch.column(part);
                let prefix = if *values.data_type() == DataType::Binary { "\\x" } else { "" };
                let value = if values.is_null(row) {
                    "NULL".into()
                } else {
                    literal(&(prefix.to_owned() + &array_value_to_string(values, row)?))
                };
                Ok(format!("{value}::{}", columns[part].type_name))
            };
            Ok(format!("({index}, {})", key.iter().map(part).collect::<Result<Vec<_>>>()?.join(", ")))
        };
        let tuples = rows.iter().enumerate().map(tuple).collect::<Result<Vec<_>>>()?.join(", ");
        let matches = key
            .iter()
            .zip(2..)
            .map(|(&part, number)| format!("t.{} = k.column{number}", identifier(&columns[part].name)));
        let matches = matches.collect::<Vec<_>>().join(" AND ");
        Ok(format!(
            "SELECT t.* FROM (VALUES {tuples}) k LEFT JOIN LATERAL (SELECT true, {column} \
             FROM {sql_name} t WHERE {matches} LIMIT 1) t ON true ORDER BY k.column1"
        ))
    }
}

impl Refetch for Refetcher {
    fn fetch(&self, batch: &RecordBatch, rows: &[usize], column: usize) -> Result<(ArrayRef, Vec<Fetched>)> {
        let (mut slot, column) = (self.lookup.connection.lock(), &self.shape.columns[column]);
        let connection = match &mut *slot {
            Some(open) => open,
            closed => {
                if !self.shape.mirrored {
                    let (table, name) = (&self.shape.name, &column.name);
                    tracing::warn!(
                        "{table}: updates leave out `{name}` when it is large and unchanged, \
                         so it is read from the source and may be newer than the update; \
                         REPLICA IDENTITY FULL sends it"
                    );
                }
                closed.insert(self.lookup.config.connect_impatiently()?)
            }
        };
        wait_until_visible(connection, &self.transactions)?;
        // A column that has been dropped since is NULL from now on.
        let selected =
            if column.number == 0 { "NULL".into() } else { format!("t.{}", identifier(&column.name)) };
        let (mut values, mut found) = (ColumnBuilder::new(&column.kind.data_type(), rows.len()), Vec::new());
        for rows in rows.chunks(KEYS_A_QUERY) {
            for row in connection.query(&self.query(batch, rows, &selected)?)? {
                let text = row.0.get(1).cloned().flatten();
                let pushed = text
                    .as_ref()
                    .is_some_and(|text| column.kind.push_text(&mut values, text.as_bytes()).is_ok());
                if !pushed {
                    values.push_null();
                }
                found.push(match text {
                    Some(text) if !pushed => {
                        Fetched::Unfit { reason: values.complaint(&column.name, text.as_bytes()), text }
                    }
                    _ if row.flag(0) => Fetched::Found,
                    _ => Fetched::Gone,
                });
            }
        }
        Ok((values.finish()?, found))
    }
}
