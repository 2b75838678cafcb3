//! Debezium's change events, with or without Kafka Connect's `schema` and `payload` around them.

use std::ops::Range;

use arrow::datatypes::DataType;
use weir_core::{Changes, Op, Result, Unchanged, text};

use super::encodings::{self, AMBIGUOUS, Encoding};
use super::scan::{self, Habit, Malformed, Member, Scanner, Text, Value};
use super::{NO_COLUMN, NOT_UTF8, Names, Reading, survey_members};
use crate::infer::{Kind, Survey};
use crate::{Batch, Origin, Record};

/// What stands for a value that Postgres did not send, as text and as base64.
const UNAVAILABLE: [&[u8]; 2] =
    [b"__debezium_unavailable_value", b"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="];

#[inline(always)]
pub(super) fn is_unavailable(value: Value) -> bool {
    match value {
        Value::String(text) => text.raw == UNAVAILABLE[0] || text.raw == UNAVAILABLE[1],
        Value::Array(array) => {
            array.strip_prefix(b"[\"").and_then(|rest| rest.strip_suffix(b"\"]")) == Some(UNAVAILABLE[0])
        }
        _ => false,
    }
}

/// An event that was scanned once, down to the members of its rows.
#[derive(Default)]
struct Event<'a> {
    schema: Option<&'a [u8]>,
    op: Option<&'a [u8]>,
    members: Vec<Member<'a>>,
    habit: Habit<'a>,
    before: Option<Range<usize>>,
    after: Option<Range<usize>>,
    source_time: Option<i64>,
    time: Option<i64>,
    tombstone: bool,
}

fn micros(millis: Value) -> Option<i64> {
    text::integer(millis.raw())?.checked_mul(1000).filter(|&at| text::timestamp_in_range(at))
}

impl<'a> Event<'a> {
    /// Becomes the event in `record`.
    fn parse(&mut self, record: &'a [u8], is_utf8: bool) -> Result<(), Malformed> {
        self.members.clear();
        let (members, tombstone) = (std::mem::take(&mut self.members), record.trim_ascii() == b"null");
        *self = Self { members, tombstone, habit: std::mem::take(&mut self.habit), ..Self::default() };
        match (is_utf8, tombstone) {
            (false, _) => Err(NOT_UTF8),
            (true, true) => Ok(()),
            (true, false) => scan::walk(record, |name, scanner| self.read(name, scanner)),
        }
    }

    fn read(&mut self, name: Text<'a>, scanner: &mut Scanner<'a>) -> Result<(), Malformed> {
        match (name.raw, scanner.peek()?) {
            (b"payload", b'{') => scanner.members(|name, scanner| self.read(name, scanner))?,
            (b"before", b'{') => self.before = Some(self.read_row(scanner)?),
            (b"after", b'{') => self.after = Some(self.read_row(scanner)?),
            (b"source", b'{') => scanner.members(|name, scanner| {
                let value = scanner.value()?;
                if name.raw == b"ts_ms" {
                    self.source_time = micros(value);
                }
                Ok(())
            })?,
            (name, _) => match (name, scanner.value()?) {
                (b"payload", Value::Null) => self.tombstone = true,
                (b"schema", Value::Object(schema)) => self.schema = Some(schema),
                (b"op", Value::String(op)) => self.op = Some(op.raw),
                (b"ts_ms", millis) => self.time = micros(millis),
                _ => {}
            },
        }
        Ok(())
    }

    fn read_row(&mut self, scanner: &mut Scanner<'a>) -> Result<Range<usize>, Malformed> {
        let start = self.members.len();
        scanner.usual_members(
            &mut self.habit,
            #[inline(always)]
            |name, scanner| scanner.value().map(|value| self.members.push((name, value))),
        )?;
        Ok(start..self.members.len())
    }

    fn before(&self) -> Option<&[Member<'a>]> {
        self.before.clone().map(|range| &self.members[range])
    }

    fn after(&self) -> Option<&[Member<'a>]> {
        self.after.clone().map(|range| &self.members[range])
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
    let (mut event, mut last_schema, mut described) = (Event::default(), None, false);
    for (record, line, is_utf8) in records {
        if let Err(why) = event.parse(record, is_utf8) {
            survey.unusable.get_or_insert((line, why));
            continue;
        }
        if !(event.tombstone || matches!(event.op, Some(b"m" | b"t"))) {
            survey.unusable.get_or_insert((line, "it is not a Debezium event with a row"));
        }
        if event.schema != last_schema {
            let fields = event.schema.map(row_fields).unwrap_or_default();
            (last_schema, described) = (event.schema, !fields.is_empty());
            for field in fields {
                let column = survey.column(field["field"].as_str().unwrap_or_default().as_bytes());
                survey.see(column, Kind::Exactly(encodings::of_field(&field).1));
            }
        }
        if let Some(row) = event.after().or(event.before()).filter(|_| !described) {
            survey_members(row, survey);
        }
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
    let mut event = Event::default();
    for (record, line, is_utf8) in records {
        let row = decoder.batch.rows.rows();
        let outcome = match event.parse(record, is_utf8) {
            Ok(()) if event.op == Some(b"t") => Ok(decoder.truncate(line, event.source_time.or(event.time))?),
            parsed => parsed.and_then(|()| decoder.change(&event, record, line)),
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
            Op::Delete => event.before().ok_or("a delete needs `before`")?,
            _ => event.after().ok_or("the event has no `after`")?,
        };
        let (time, key_row) =
            (event.source_time.or(event.time).unwrap_or(self.origin.modified), self.batch.rows.rows());
        if let Some(before) =
            event.before().filter(|before| op == Op::Update && self.key_differs(before, row))
        {
            self.row(before, record, None)?;
            self.batch.end_row(Op::Delete, line, time);
            op = Op::Insert;
        }
        self.row(row, record, (op != Op::Delete).then_some(key_row))?;
        self.batch.end_row(op, line, time);
        Ok(())
    }

    fn key_differs(&mut self, before: &[Member<'a>], after: &[Member<'a>]) -> bool {
        let mut part = |row: &[Member<'a>], column: usize| {
            let found =
                row.iter().zip(0..).find(|((name, _), at)| self.names.find(*at, *name) == Some(column));
            found.map_or(Value::Null, |((_, value), _)| *value)
        };
        let mut differs = false;
        for &column in &self.origin.key {
            match part(before, column) {
                Value::Null => return false,
                old => differs |= old != part(after, column),
            }
        }
        differs
    }

    /// Without `key_row`, a value that is unavailable is NULL.
    fn row(
        &mut self,
        members: &[Member<'a>],
        record: &[u8],
        key_row: Option<usize>,
    ) -> Result<(), Malformed> {
        let (Self { origin, encodings, scratch, batch, names, .. }, mut matched) = (self, Err(NO_COLUMN));
        for (position, &(name, value)) in members.iter().enumerate() {
            let Some(column) = names.target(position, name, batch)? else { continue };
            let (row, builder) = (batch.rows.rows(), &mut batch.rows.columns[column]);
            matched = Ok(());
            if matches!(value, Value::Null) {
                builder.push_null();
                continue;
            }
            if is_unavailable(value) {
                builder.push_null();
                batch.unchanged.extend(key_row.map(|key_row| Unchanged {
                    may_be_null: false,
                    row,
                    column,
                    key_row,
                    destination_is_current: true,
                }));
                continue;
            }
            let (pushed, hint) = match &encodings[column] {
                Encoding::Plain => (super::push(builder, value, Reading::of(&origin.columns), scratch), ""),
                Encoding::Unknown
                    if matches!(builder.data_type(), DataType::Utf8 | DataType::Int32 | DataType::Int64) =>
                {
                    (super::push(builder, value, Reading::Declared, scratch), "")
                }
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
        }
        matched
    }
}
