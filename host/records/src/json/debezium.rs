//! Debezium's change events, with or without Kafka Connect's `schema` and `payload` around them.

use arrow::datatypes::DataType;
use weir_core::{Changes, Op, Result, Unchanged, text};

use super::encodings::{self, AMBIGUOUS, Encoding};
use super::scan::{self, Malformed, Value};
use super::{NOT_UTF8, Names, Reading, survey_object};
use crate::infer::{Kind, Survey};
use crate::{Batch, Origin, Record};

/// What stands for a value that Postgres did not send, as text and as base64.
const UNAVAILABLE: [&[u8]; 2] =
    [b"__debezium_unavailable_value", b"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="];

pub(super) fn is_unavailable(value: Value) -> bool {
    match value {
        Value::String(text) => UNAVAILABLE.contains(&text.raw),
        Value::Array(array) => {
            array.strip_prefix(b"[\"").and_then(|rest| rest.strip_suffix(b"\"]")) == Some(UNAVAILABLE[0])
        }
        _ => false,
    }
}

#[derive(Default)]
struct Event<'a> {
    schema: Option<&'a [u8]>,
    op: Option<&'a [u8]>,
    before: Option<&'a [u8]>,
    after: Option<&'a [u8]>,
    source_time: Option<i64>,
    time: Option<i64>,
    tombstone: bool,
}

impl<'a> Event<'a> {
    fn parse(record: &'a [u8], is_utf8: bool) -> Result<Self, Malformed> {
        let mut event = Self { tombstone: record.trim_ascii() == b"null", ..Self::default() };
        if !is_utf8 {
            return Err(NOT_UTF8);
        }
        if !event.tombstone {
            event.read(record)?;
        }
        Ok(event)
    }

    fn read(&mut self, object: &'a [u8]) -> Result<(), Malformed> {
        let micros = |millis: Value| {
            text::integer(millis.raw())?.checked_mul(1000).filter(|&at| text::timestamp_in_range(at))
        };
        scan::members(object, |name, value| {
            match (name.raw, value) {
                (b"payload", Value::Object(payload)) => self.read(payload)?,
                (b"payload", Value::Null) => self.tombstone = true,
                (b"schema", Value::Object(schema)) => self.schema = Some(schema),
                (b"op", Value::String(op)) => self.op = Some(op.raw),
                (b"before", Value::Object(row)) => self.before = Some(row),
                (b"after", Value::Object(row)) => self.after = Some(row),
                (b"source", source) => self.source_time = micros(source.get("ts_ms")),
                (b"ts_ms", millis) => self.time = micros(millis),
                _ => {}
            }
            Ok(())
        })
    }
}

/// The fields of a row in an event's schema.
fn row_fields(schema: &[u8]) -> Vec<serde_json::Value> {
    let schema: serde_json::Value = serde_json::from_slice(schema).unwrap_or_default();
    let row = schema["fields"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|field| field["field"] == "after" || field["field"] == "before");
    row.and_then(|row| row["fields"].as_array().cloned()).unwrap_or_default()
}

pub fn survey<'a>(records: impl Iterator<Item = Record<'a>>, survey: &mut Survey) {
    let (mut last_schema, mut described) = (None, false);
    for (record, line, is_utf8) in records {
        let event = Event::parse(record, is_utf8);
        if !event.as_ref().is_ok_and(|event| event.tombstone || matches!(event.op, Some(b"m" | b"t"))) {
            survey.unusable.get_or_insert((
                line,
                event.as_ref().err().unwrap_or(&"it is not a Debezium event with a row"),
            ));
        }
        let Ok(event) = event else { continue };
        if event.schema != last_schema {
            let fields = event.schema.map(row_fields).unwrap_or_default();
            (last_schema, described) = (event.schema, !fields.is_empty());
            for field in fields {
                let column = survey.column(field["field"].as_str().unwrap_or_default().as_bytes());
                survey.see(column, Kind::Exactly(encodings::of_field(&field).1));
            }
        }
        event
            .after
            .or(event.before)
            .into_iter()
            .filter(|_| !described)
            .for_each(|row| _ = survey_object(row, survey));
    }
}

struct Decoder<'a> {
    origin: &'a Origin,
    batch: Batch<'a>,
    done: Vec<Changes>,
    names: Names<'a>,
    schema: Option<&'a [u8]>,
    encodings: Vec<Encoding>,
    scratch: Vec<u8>,
}

pub fn decode<'a>(origin: &'a Origin, records: impl Iterator<Item = Record<'a>>) -> Result<Vec<Changes>> {
    let (batch, names) =
        (Batch::new(origin, records.size_hint().1.unwrap_or(0)), Names::new(&origin.columns));
    let mut decoder = Decoder {
        origin,
        batch,
        done: Vec::new(),
        names,
        schema: None,
        encodings: Vec::new(),
        scratch: Vec::new(),
    };
    decoder.use_schema(None);
    for (record, line, is_utf8) in records {
        let row = decoder.batch.rows.rows();
        let outcome = match Event::parse(record, is_utf8) {
            Ok(event) if event.op == Some(b"t") => {
                Ok(decoder.truncate(line, event.source_time.or(event.time))?)
            }
            event => event.and_then(|event| decoder.change(&event, record, line)),
        };
        outcome.unwrap_or_else(|reason| decoder.batch.malformed(row, record, line, reason));
    }
    decoder.done.push(decoder.batch.finish()?);
    Ok(decoder.done)
}

impl<'a> Decoder<'a> {
    fn use_schema(&mut self, schema: Option<&'a [u8]>) {
        let columns = &self.origin.columns;
        let fallback = if columns.inferred { Encoding::Plain } else { Encoding::Unknown };
        (self.schema, self.encodings) = (schema, vec![fallback; columns.schema.fields().len()]);
        for field in schema.map(row_fields).unwrap_or_default() {
            let column = field["field"].as_str().and_then(|name| columns.find(name));
            column.into_iter().for_each(|column| self.encodings[column] = encodings::of_field(&field).0);
        }
    }

    fn truncate(&mut self, line: u64, time: Option<i64>) -> Result<()> {
        let mut alone = Batch::new(self.origin, 1);
        alone.end_row(Op::Truncate, line, time.unwrap_or(self.origin.modified));
        let before = std::mem::replace(&mut self.batch, Batch::new(self.origin, 0));
        self.done.extend([before.finish()?, alone.finish()?]);
        Ok(())
    }

    fn change(&mut self, event: &Event<'a>, record: &[u8], line: u64) -> Result<(), Malformed> {
        if event.schema != self.schema {
            self.use_schema(event.schema);
        }
        let mut op = match event.op {
            // The delete before a tombstone has said it all, and a message changes no row.
            None if event.tombstone => return Ok(()),
            Some(b"m") => return Ok(()),
            Some(b"c") => Op::Insert,
            Some(b"r") => Op::Snapshot,
            Some(b"u") => Op::Update,
            Some(b"d") => Op::Delete,
            _ => return Err("it is not a Debezium event: its `op` is not one of c, r, u, d and t"),
        };
        let row = match op {
            Op::Delete => event.before.ok_or("a delete needs `before`")?,
            _ => event.after.ok_or("the event has no `after`")?,
        };
        let (time, key_row) =
            (event.source_time.or(event.time).unwrap_or(self.origin.modified), self.batch.rows.rows());
        if let Some(before) = event.before.filter(|before| op == Op::Update && self.key_differs(before, row))
        {
            self.row(before, record, None)?;
            self.batch.end_row(Op::Delete, line, time);
            op = Op::Insert;
        }
        self.row(row, record, (op != Op::Delete).then_some(key_row))?;
        self.batch.end_row(op, line, time);
        Ok(())
    }

    fn key_differs(&mut self, before: &'a [u8], after: &'a [u8]) -> bool {
        let mut key_of = |row| {
            let (mut key, mut position) = (vec![Value::Null; self.origin.key.len()], 0);
            let _ = scan::members(row, |name, value| {
                let column = self.names.find(position, name);
                position += 1;
                self.origin
                    .key
                    .iter()
                    .position(|part| Some(*part) == column)
                    .into_iter()
                    .for_each(|part| key[part] = value);
                Ok(())
            });
            key
        };
        let old = key_of(before);
        !old.contains(&Value::Null) && old != key_of(after)
    }

    /// Without `key_row`, a value that is unavailable is NULL.
    fn row(&mut self, object: &'a [u8], record: &[u8], key_row: Option<usize>) -> Result<(), Malformed> {
        let Self { origin, encodings, scratch, .. } = self;
        self.names.members(object, &mut self.batch, |batch, column, value| {
            let (row, builder) = (batch.rows.rows(), &mut batch.rows.columns[column]);
            if is_unavailable(value) {
                builder.push_null();
                return batch.unchanged.extend(key_row.map(|key_row| Unchanged {
                    may_be_null: false,
                    row,
                    column,
                    key_row,
                    destination_is_current: true,
                }));
            }
            let (pushed, hint) = match &encodings[column] {
                Encoding::Plain => (super::push(builder, value, Reading::of(&origin.columns), scratch), ""),
                Encoding::Unknown
                    if matches!(builder.data_type(), DataType::Decimal128(..) | DataType::Timestamp(..)) =>
                {
                    (encodings::push(builder, value, &Encoding::Unknown, origin.hints, scratch), AMBIGUOUS)
                }
                encoding => (encodings::push(builder, value, encoding, origin.hints, scratch), ""),
            };
            if pushed.is_err() {
                batch.unfit_json(column, value, record, hint);
            }
        })
    }
}
