//! Messages as changes. Avro values and the keys of tombstones go by way of JSON.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use weir_core::{Changes, Error, Op, Positions, Result, Unusable, types};
use weir_records::{Origin, json};

use crate::avro::Schemas;
use crate::config::Format;
use crate::messages::{Message, Messages};

/// Stands for the time of the message.
pub const NO_TIME: i64 = i64::MIN;

pub struct Decoder {
    pub format: Format,
    pub origin: Origin,
    /// With the hidden columns.
    pub schema: SchemaRef,
    pub schemas: Arc<Schemas>,
}

enum Text<'a> {
    Given(&'a [u8]),
    Made(Range<usize>),
}

pub fn is_utf8(bytes: &[u8]) -> bool {
    simdutf8::basic::from_utf8(bytes).is_ok()
}

/// JSON without a byte order mark, or the id of its schema in a registry.
pub fn unframed(bytes: &[u8]) -> &[u8] {
    match bytes {
        [0, _, _, _, _, b'{', ..] => &bytes[5..],
        _ => bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes),
    }
}

/// A key without what Kafka Connect may have put around it, and the schema from there.
fn unwrapped(key: &[u8]) -> Option<(&str, Option<Value>)> {
    let whole: &RawValue = serde_json::from_slice(unframed(key)).ok()?;
    let members: HashMap<String, &RawValue> = serde_json::from_str(whole.get()).unwrap_or_default();
    Some(match members.get("payload").zip(members.get("schema")).filter(|_| members.len() == 2) {
        Some((payload, schema)) => (payload.get(), serde_json::from_str(schema.get()).ok()),
        None => (whole.get(), None),
    })
}

pub fn key_fields(key: &[u8]) -> Option<Vec<String>> {
    let fields: serde_json::Map<String, Value> = serde_json::from_str(unwrapped(key)?.0).ok()?;
    Some(fields.keys().cloned().collect())
}

impl Decoder {
    /// A record that has only the key's columns.
    fn tombstone(&self, key: Option<&[u8]>) -> Result<String, String> {
        let (columns, mut transcoded) = (&self.origin.columns, Vec::new());
        let name = |column: usize| Value::from(columns.schema.field(column).name().as_str());
        let (row, schema) = match (key, &self.origin.key[..]) {
            // The flow needs only the hidden columns, if anything.
            (_, []) => (format!("{{{}:null}}", name(0)), None),
            (None, _) => return Err("a tombstone needs a key".into()),
            (Some(mut key), wanted) => {
                if self.format == Format::Avro && Schemas::id_of(key).is_some() {
                    self.schemas.transcode(key, false, &mut transcoded)?;
                    key = &transcoded;
                }
                let text = std::str::from_utf8(key).map_err(|_| "the key of the tombstone is not UTF-8")?;
                match (unwrapped(key), wanted) {
                    (Some((object, schema)), _) if object.starts_with('{') => (object.to_owned(), schema),
                    (Some((value, _)), &[column]) if value != "null" && text.trim() == text => {
                        (format!("{{{}:{value}}}", name(column)), None)
                    }
                    (_, &[column]) => (format!("{{{}:{}}}", name(column), Value::from(text)), None),
                    _ => {
                        return Err("the key of the tombstone is not an object with the key's columns".into());
                    }
                }
            }
        };
        if self.format != Format::Debezium {
            return Ok(row);
        }
        let schema = schema.map(|it| json!({"fields": [{"field": "before", "fields": it["fields"]}]}));
        Ok(format!(r#"{{"schema":{},"payload":{{"op":"d","before":{row}}}}}"#, schema.unwrap_or_default()))
    }

    pub fn decode(&self, messages: &Messages) -> Result<Vec<Changes>> {
        let (mut made, mut texts, mut reasons) = (Vec::new(), Vec::new(), HashMap::new());
        let of_debezium = self.format == Format::Debezium;
        for (message, number) in messages.all.iter().zip(0u64..) {
            let (start, key) = (made.len(), messages.key(message));
            let outcome = match messages.value(message) {
                Some(value) if self.format == Format::Avro => self.schemas.transcode(value, true, &mut made),
                Some(value) => {
                    texts.push((Text::Given(unframed(value)), number));
                    continue;
                }
                // The delete before it has said all that can be known.
                None if of_debezium && !self.has_key_columns(key) => continue,
                None => self.tombstone(key).map(|row| made.extend(row.as_bytes())),
            };
            if let Err(reason) = outcome {
                made.truncate(start);
                reasons.insert(number, reason);
            }
            texts.push((Text::Made(start..made.len()), number));
        }
        let records = texts.iter().map(|(text, number)| match text {
            Text::Given(bytes) => (*bytes, *number, is_utf8(bytes)),
            Text::Made(range) => (&made[range.clone()], *number, true),
        });
        let batches = match of_debezium {
            true => json::debezium::decode(&self.origin, records)?,
            false => vec![json::decode(&self.origin, records)?],
        };
        batches.into_iter().map(|changes| self.place(changes, messages, &reasons)).collect()
    }

    fn has_key_columns(&self, key: Option<&[u8]>) -> bool {
        let (wanted, columns) = (&self.origin.key, &self.origin.columns);
        match key.map(key_fields).filter(|_| !wanted.is_empty()) {
            Some(Some(fields)) => {
                wanted.iter().all(|column| fields.iter().any(|name| columns.find(name) == Some(*column)))
            }
            Some(None) => wanted.len() == 1,
            None => false,
        }
    }

    /// Gives changes that are numbered by their messages all that those say of them.
    fn place(
        &self,
        mut changes: Changes,
        messages: &Messages,
        reasons: &HashMap<u64, String>,
    ) -> Result<Changes> {
        let Positions::Lines { numbers, .. } = &changes.positions else {
            return Err(Error::bug("no numbers"));
        };
        let own: Vec<&Message> = numbers.iter().map(|&number| &messages.all[number as usize]).collect();
        for flaw in &mut changes.flaws {
            let message = own[flaw.row];
            if let Unusable::Record { raw, .. } = &mut flaw.unusable {
                *raw = messages.value(message).or(messages.key(message)).unwrap_or_default().to_vec();
            }
            flaw.reason = flaw.reason.replace(", and JSON Lines has one on each line", "");
            reasons.get(&numbers[flaw.row]).into_iter().for_each(|reason| flaw.reason.clone_from(reason));
        }
        let now = chrono::Utc::now().timestamp_micros();
        for ((message, op), time) in own.iter().zip(&mut changes.ops).zip(&mut changes.times) {
            if messages.value(message).is_none() {
                *op = Op::Delete;
            }
            if *time == NO_TIME {
                *time = message.time.unwrap_or(now);
            }
        }
        let columns = [changes.rows.columns(), &messages.describe(&own)].concat();
        let places = own.iter().map(|message| (message.partition, message.offset)).collect();
        changes.rows = types::batch(self.schema.clone(), columns, own.len())?;
        changes.positions = Positions::Offsets { topic: changes.table.clone(), places };
        Ok(changes)
    }
}
