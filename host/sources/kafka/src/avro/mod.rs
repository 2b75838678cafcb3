//! Avro messages in Confluent's framing: a zero byte, the id of the schema, and the value.
//!
//! They are written out as JSON, which the source decodes anyway. So a bad message or value spoils
//! only its row, and fields find their columns by name at any depth; `arrow-avro` offers neither.

pub mod registry;
pub(crate) mod schema;
pub(crate) mod transcode;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::Schema;
use weir_records::Columns;

use self::schema::{Member, Type};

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

    fn members(&self, id: u32) -> Option<&[Member]> {
        match &**self.by_id.get(&id)?.as_ref().ok()? {
            Type::Record(members) => Some(members),
            _ => None,
        }
    }

    pub fn forget_failures(&mut self) {
        self.by_id.retain(|_, schema| schema.is_ok());
    }

    /// The member as the column that it is, or was or will be under another name.
    fn adapted(&self, member: &Member, siblings: &[Member], columns: &Columns) -> Member {
        let all = self.lacking.keys().filter_map(|id| self.members(*id)).flatten();
        let later = all.filter(|other| other.aliases.contains(&member.name)).map(|other| &other.name);
        let others =
            member.aliases.iter().chain(later).filter(|name| siblings.iter().all(|it| it.name != **name));
        let mut names = [&member.name].into_iter().chain(others);
        let Some((name, column)) =
            names.find_map(|name| Some((name, columns.schema.field(columns.find(name)?))))
        else {
            return member.clone();
        };
        let kind =
            if columns.inferred { member.kind.read_as(column.data_type()) } else { member.kind.clone() };
        let aliases = member.aliases.iter().chain([&member.name]).cloned().collect();
        Member { name: name.clone(), aliases, kind, default: member.default.clone() }
    }

    /// Gives its columns, the first time. `known` are those so far.
    pub fn use_for_values(&mut self, id: u32, known: &Columns) -> Option<Schema> {
        let written = self.members(id).filter(|_| !self.lacking.contains_key(&id))?;
        let members: Arc<[Member]> =
            written.iter().map(|member| self.adapted(member, written, known)).collect();
        self.add(id, Ok(Type::Record(members.clone())));
        let columns = Schema::new(members.iter().map(Member::field).collect::<Vec<_>>());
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
