//! A statement that is bound, and the sending of its rows.

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::ipc::writer::StreamWriter;
use bytes::{BufMut, BytesMut};
use pgwire::messages::PgWireBackendMessage as Message;
use pgwire::messages::data::{DataRow, FieldDescription, RowDescription};
use pgwire::messages::extendedquery::PortalSuspended;
use pgwire::messages::response::CommandComplete;
use weir_core::{Error, Result};
use weir_engine::Rows;

use super::link::Link;
use crate::values::{Encoder, WireType};

/// No format at all means text, and one is for every value.
pub fn is_binary(formats: &[i16], index: usize) -> bool {
    formats.get(if formats.len() == 1 { 0 } else { index }) == Some(&1)
}

pub fn description(schema: &Schema, formats: &[i16]) -> Message {
    let field = |(index, field): (usize, &arrow::datatypes::FieldRef)| {
        let (wire, name) = (WireType::of(field.data_type()), field.name().replace('\0', ""));
        FieldDescription::new(
            name,
            0,
            0,
            wire.oid(),
            wire.size(),
            WireType::modifier(field.data_type()),
            is_binary(formats, index).into(),
        )
    };
    Message::RowDescription(RowDescription::new(schema.fields().iter().enumerate().map(field).collect()))
}

pub fn complete(tag: String) -> Message {
    Message::CommandComplete(CommandComplete::new(tag))
}

/// Rows on their way to a client, which may take a few at a time.
pub struct Cursor {
    pub rows: Rows,
    tag: &'static str,
    formats: Vec<i16>,
    /// What is left of a batch.
    rest: Option<RecordBatch>,
}

/// What goes wrong while rows are made is wrong with a value, not with the statement.
fn of_a_value(mut error: Error) -> Error {
    if error.code == "sql" {
        error.code = "value";
    }
    error
}

impl Cursor {
    pub fn new(rows: Rows, tag: &'static str, formats: Vec<i16>) -> Self {
        Self { rows, tag, formats, rest: None }
    }

    /// Sends up to `most` rows, and then that it is suspended or complete.
    pub fn send(&mut self, link: &mut Link, most: usize) -> Result<()> {
        let mut sent = 0;
        while sent < most {
            let Some(batch) =
                self.rest.take().map(Ok).or_else(|| self.rows.next()).transpose().map_err(of_a_value)?
            else {
                return link.send(complete(if self.tag == "SELECT" {
                    format!("SELECT {sent}")
                } else {
                    self.tag.into()
                }));
            };
            let count = batch.num_rows().min(most - sent);
            self.rest = (count < batch.num_rows()).then(|| batch.slice(count, batch.num_rows() - count));
            let encoder = |(index, column)| Encoder::new(column, is_binary(&self.formats, index));
            let encoders = batch
                .slice(0, count)
                .columns()
                .iter()
                .enumerate()
                .map(encoder)
                .collect::<Result<Vec<_>>>()?;
            for row in 0..count {
                let mut values = BytesMut::new();
                encoders.iter().for_each(|encoder| encoder.write(row, &mut values));
                link.send(Message::DataRow(DataRow::new(values, encoders.len() as i16)))?;
            }
            sent += count;
        }
        link.send(Message::PortalSuspended(PortalSuspended::new()))
    }
}

/// For `weir sql`, which is to print the same as without a server: each row is an Arrow stream of one
/// batch, and the first of those is empty.
pub fn send_as_arrow(rows: Rows, link: &mut Link) -> Result<()> {
    for batch in [Ok(RecordBatch::new_empty(rows.schema.clone()))].into_iter().chain(rows) {
        let batch = batch?;
        let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
        writer.write(&batch)?;
        let (stream, mut piece) = (writer.into_inner()?, BytesMut::new());
        piece.put_u32(stream.len() as u32);
        piece.put_slice(&stream);
        link.send(Message::DataRow(DataRow::new(piece, 1))).and_then(|()| link.flush())?;
    }
    link.send(complete("SELECT".into()))
}
