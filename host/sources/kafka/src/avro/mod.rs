//! Avro messages in Confluent's framing: a zero byte, the id of the schema, and the value.
//!
//! They are written out as JSON, which the source decodes anyway. So a bad message or value spoils
//! only its row, and fields find their columns by name at any depth; `arrow-avro` offers neither.

pub mod registry;
mod schema;
mod transcode;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::Schema;

use self::schema::Type;

#[derive(Clone, Default)]
pub struct Schemas {
    /// Or why it cannot be used.
    by_id: HashMap<u32, Result<Arc<Type>, String>>,
    /// Of the schemas of values, each with the JSON of the fields that it lacks and that have a default.
    lacking: HashMap<u32, Vec<u8>>,
}

impl Schemas {
    pub fn id_of(message: &[u8]) -> Option<u32> {
        Some(u32::from_be_bytes(*message.strip_prefix(&[0])?.first_chunk()?))
    }

    pub fn has(&self, id: u32) -> bool {
        self.by_id.contains_key(&id)
    }

    pub fn add(&mut self, id: u32, schema: Result<Type, String>) {
        self.by_id.insert(id, schema.map(Arc::new));
    }

    fn members(&self, id: u32) -> Option<&[schema::Member]> {
        match &**self.by_id.get(&id)?.as_ref().ok()? {
            Type::Record(members) => Some(members),
            _ => None,
        }
    }

    /// Gives its columns, the first time.
    pub fn use_for_values(&mut self, id: u32) -> Option<Schema> {
        let members = self.members(id).filter(|_| !self.lacking.contains_key(&id))?;
        let columns = Schema::new(members.iter().map(schema::Member::field).collect::<Vec<_>>());
        let ids: Vec<u32> = self.lacking.keys().copied().chain([id]).collect();
        let newest = self.members(*ids.iter().max()?)?;
        let lacking = |id: u32| {
            let own = self.members(id).unwrap_or_default();
            let missing = newest.iter().filter(|member| own.iter().all(|it| it.name != member.name));
            (id, missing.filter_map(transcode::default_member).flatten().collect())
        };
        self.lacking = ids.into_iter().map(lacking).collect();
        Some(columns)
    }

    /// Appends a message as JSON, or says why it cannot be read.
    pub fn transcode(&self, message: &[u8], is_value: bool, out: &mut Vec<u8>) -> Result<(), String> {
        let id = Self::id_of(message).ok_or("it does not start as Avro from a schema registry does")?;
        let schema = self.by_id.get(&id).ok_or("its schema was not fetched")?.as_ref()?;
        if is_value && self.members(id).is_none() {
            return Err(format!("its schema {id} is not a record"));
        }
        transcode::message(schema, &message[5..], out)
            .map_err(|why| format!("it does not fit its schema {id}: {why}"))?;
        if let Some(lacking) =
            self.lacking.get(&id).filter(|it| is_value && !it.is_empty() && !out.ends_with(b"{}"))
        {
            out.pop();
            out.extend(lacking);
            out.push(b'}');
        }
        Ok(())
    }
}
