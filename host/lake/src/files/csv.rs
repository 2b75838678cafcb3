//! CSV by RFC 4180, with a header. NULL is nothing and empty text is `""`, which Arrow's writer and reader cannot tell apart.

use std::fmt::Write;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use bytes::Bytes;
use weir_core::builder::RowsBuilder;
use weir_core::{Result, ResultExt, types};

const BATCH_ROWS: usize = 8192;
const TIME: &str = "%Y-%m-%d %H:%M:%S%.6f";

fn push_field(value: &str, out: &mut String) {
    if value.is_empty() || value.contains([',', '"', '\r', '\n']) {
        out.extend(["\"", &value.replace('"', "\"\""), "\""]);
    } else {
        out.push_str(value);
    }
}

/// With its number of rows. Bytes are written in hex.
pub fn encode(
    schema: &SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch>>,
) -> Result<(Vec<u8>, usize)> {
    let (mut out, mut value, mut count) = (String::new(), String::new(), 0);
    let options = FormatOptions::new().with_timestamp_format(Some(TIME)).with_timestamp_tz_format(Some(TIME));
    let end = |place: usize| if place + 1 == schema.fields().len() { '\n' } else { ',' };
    for (place, field) in schema.fields().iter().enumerate() {
        push_field(field.name(), &mut out);
        out.push(end(place));
    }
    for rows in batches {
        let rows = types::conform(&rows?, schema)?;
        let formatters = rows
            .columns()
            .iter()
            .map(|column| ArrayFormatter::try_new(column, &options))
            .collect::<Result<Vec<_>, _>>()?;
        for row in 0..rows.num_rows() {
            for (place, (column, formatter)) in rows.columns().iter().zip(&formatters).enumerate() {
                if column.is_valid(row) {
                    value.clear();
                    write!(value, "{}", formatter.value(row)).or_bug()?;
                    push_field(&value, &mut out);
                }
                out.push(end(place));
            }
        }
        count += rows.num_rows();
    }
    Ok((out.into_bytes(), count))
}

struct Records {
    bytes: Bytes,
    at: usize,
    field: Vec<u8>,
}

impl Records {
    /// Gives each field of the next record with its place, but for those that are NULL.
    fn next(&mut self, mut each: impl FnMut(usize, &[u8]) -> Result<(), String>) -> Result<(), String> {
        for place in 0.. {
            let (mut is_quoted, start) = (false, self.at);
            self.field.clear();
            let end = loop {
                self.at += 1;
                match &self.bytes[self.at - 1..] {
                    [] => return Err("its last line is cut off".into()),
                    [b'"', b'"', ..] if is_quoted => {
                        self.field.push(b'"');
                        self.at += 1;
                    }
                    [b'"', ..] => is_quoted = !is_quoted,
                    &[end @ (b',' | b'\n'), ..] if !is_quoted => break end,
                    &[byte, ..] => self.field.push(byte),
                }
            };
            if self.at > start + 1 {
                each(place, &self.field)?;
            }
            if end == b'\n' {
                break;
            }
        }
        Ok(())
    }
}

/// The rows in the shape of `schema`. An error says what is wrong with the file.
pub fn decode(
    bytes: Bytes,
    schema: SchemaRef,
) -> Result<impl Iterator<Item = Result<RecordBatch, String>>, String> {
    let (mut records, mut targets) = (Records { bytes, at: 0, field: Vec::new() }, Vec::new());
    let find = |name: &[u8]| types::find(&schema as &Schema, &String::from_utf8_lossy(name));
    records.next(|_, name| {
        targets.push(find(name));
        Ok(())
    })?;
    let mut next = move || {
        let mut rows = RowsBuilder::new(&schema, 0);
        while rows.rows() < BATCH_ROWS && records.at < records.bytes.len() {
            records.next(|place, text| {
                let Some(target) = *targets.get(place).ok_or("a line has more fields than the header")?
                else {
                    return Ok(());
                };
                let column = &mut rows.columns[target];
                let pushed = match column.data_type() {
                    DataType::Binary => column.push_text(&[b"\\x", text].concat()),
                    _ => column.push_text(text),
                };
                pushed.map_err(|_| rows.complaint(target, text))
            })?;
            rows.end_row();
        }
        (rows.rows() > 0).then(|| rows.finish().map_err(|error| error.message.clone())).transpose()
    };
    let mut has_failed = false;
    Ok(std::iter::from_fn(move || next().transpose())
        .take_while(move |rows| !std::mem::replace(&mut has_failed, rows.is_err())))
}
