//! Finds a topic's columns, key and schemas as its messages come.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::datatypes::{DataType, Schema};
use weir_core::source::{Job, SourceTable};
use weir_core::{Error, Result, names, types};
use weir_records::infer::Survey;
use weir_records::{Columns, Origin, fold, json};

use crate::avro::{Schemas, registry::Registry};
use crate::config::{Config, Format};
use crate::decode::{self, Decoder};
use crate::messages::{HIDDEN, Message, Messages, hidden_fields};
use crate::position::Position;

const ASK_AGAIN_AFTER: Duration = Duration::from_secs(1);

pub struct Learner {
    config: Arc<Config>,
    columns: Columns,
    key: Option<Vec<String>>,
    registry: Option<Registry>,
    schemas: Arc<Schemas>,
    forgot: Instant,
}

impl Learner {
    pub fn new(config: Arc<Config>, position: Option<&Position>) -> Result<Self> {
        let registry = (config.format == Format::Avro).then(|| Registry::new(&config)).transpose()?;
        let mut learner = Self {
            columns: Columns::new(config.source.columns.as_ref(), position.map(|it| &it.inferred))?,
            key: position.and_then(|it| it.key.clone()),
            schemas: Arc::default(),
            forgot: Instant::now(),
            registry,
            config,
        };
        if let Some(latest) = learner.registry.as_ref().map(Registry::latest).transpose()?.flatten() {
            learner.use_schema(latest)?;
        }
        Ok(learner)
    }

    pub fn record(&self, position: &mut Position) {
        (position.inferred, position.key) = (self.columns.position(), self.key.clone());
    }

    /// `None` until there are columns, and a message has shown the key if that is where it comes from.
    pub fn table(&self) -> Option<SourceTable> {
        let own = self.columns.schema.fields().iter().cloned();
        let declared = Some(self.config.source.key.clone()).filter(|key| !key.is_empty());
        let awaits_key = self.config.format == Format::Debezium && !self.config.has_key && self.key.is_none();
        (!self.columns.is_empty() && !awaits_key).then(|| SourceTable {
            name: self.config.topic.as_str().into(),
            path: None,
            schema: Arc::new(Schema::new(own.chain(hidden_fields().map(Arc::new)).collect::<Vec<_>>())),
            key: declared.or(self.key.clone()).unwrap_or_default(),
            delete_carries: None,
            stay: 0,
            revision: String::new(),
            natives: Default::default(),
        })
    }

    fn extend(&mut self, mut survey: Survey) {
        survey.columns.retain(|(name, _)| !HIDDEN.contains(&&*fold(name)));
        self.columns.extend(survey);
    }

    /// Takes the columns and defaults of a schema of values.
    fn use_schema(&mut self, id: u32) -> Result<()> {
        self.fetch(id)?;
        let Some(fields) = Arc::make_mut(&mut self.schemas).use_for_values(id, &self.columns) else {
            return Ok(());
        };
        if !self.columns.inferred {
            return Ok(());
        }
        // A struct that has new members and cannot be widened fails the table, where they would else be dropped.
        let grown = |known: &Arc<arrow::datatypes::Field>| {
            let new = fields.fields().iter().find(|new| fold(new.name()) == fold(known.name()));
            let new = new
                .filter(|new| {
                    has_more(new.data_type(), known.data_type())
                        && types::wider(known.data_type(), new.data_type()).is_none()
                })
                .unwrap_or(known);
            known.as_ref().clone().with_data_type(new.data_type().clone())
        };
        let known: Vec<_> = self.columns.schema.fields().iter().map(grown).collect();
        self.columns = Columns::of(Arc::new(Schema::new(known)), true);
        let mut survey = Survey::default();
        survey.see_schema(&fields);
        self.extend(survey);
        Ok(())
    }

    fn fetch(&mut self, id: u32) -> Result<()> {
        if !self.schemas.has(id) {
            let registry = self.registry.as_ref().ok_or_else(|| Error::bug("Avro without a registry"))?;
            let found = registry.schema(id)?;
            Arc::make_mut(&mut self.schemas).add(id, found);
        }
        Ok(())
    }

    pub fn learn(&mut self, messages: &Messages) -> Result<()> {
        let values = messages.all.iter().filter_map(|message| messages.value(message));
        if self.config.format == Format::Avro {
            // A registry may lag behind its producers.
            if self.forgot.elapsed() >= ASK_AGAIN_AFTER {
                self.forgot = Instant::now();
                Arc::make_mut(&mut self.schemas).forget_failures();
            }
            let mut ids: Vec<u32> = values.filter_map(Schemas::id_of).collect();
            ids.sort_unstable();
            ids.dedup();
            ids.into_iter().try_for_each(|id| self.use_schema(id))?;
            let tombstones = messages.all.iter().filter(|message| messages.value(message).is_none());
            return tombstones
                .filter_map(|it| Schemas::id_of(messages.key(it)?))
                .try_for_each(|id| self.fetch(id));
        }
        if self.columns.inferred {
            let (records, mut survey) =
                (values.map(decode::unframed).map(|it| (it, 0, decode::is_utf8(it))), Survey::default());
            match self.config.format {
                Format::Debezium => json::debezium::survey(records, &mut survey),
                _ => json::survey(records, &mut survey),
            }
            self.extend(survey);
        }
        if self.config.format == Format::Debezium && self.key.is_none() && !self.columns.is_empty() {
            self.key = self.key_of(messages)?;
        }
        Ok(())
    }

    /// As the first event about a row shows it, if there is one.
    fn key_of(&self, messages: &Messages) -> Result<Option<Vec<String>>> {
        let is_about_row = |message: &&Message| {
            let mut survey = Survey::default();
            json::debezium::survey(
                messages
                    .value(message)
                    .map(decode::unframed)
                    .map(|it| (it, 0, decode::is_utf8(it)))
                    .into_iter(),
                &mut survey,
            );
            !survey.columns.is_empty()
        };
        let Some(first) = messages.all.iter().find(is_about_row) else { return Ok(None) };
        let Some(key) = messages.key(first) else { return Ok(Some(Vec::new())) };
        // Debezium adds a field of its own where it routes several tables to one topic.
        let fields = decode::key_fields(key)
            .map(|fields| fields.into_iter().filter(|name| !name.starts_with("__dbz__")));
        let column = |name: String| Some(self.columns.schema.field(self.columns.find(&name)?).name().clone());
        let found = fields.and_then(|fields| fields.map(column).collect::<Option<Vec<_>>>());
        found.or(self.config.has_key.then(Vec::new)).map(Some).ok_or_else(|| {
            let message = format!(
                "the keys of the messages of `{}` are not objects of its columns",
                self.config.topic.value
            );
            Error::new("key", message).fix("name the key's columns in RECORD_KEY_FIELDS")
        })
    }

    pub fn width(&self) -> usize {
        self.columns.schema.fields().len()
    }

    /// `key` are the columns of `table` by which a tombstone deletes.
    pub fn job(&self, messages: Messages, table: &SourceTable, key: &[String]) -> Job {
        let (config, rows) = (&self.config, messages.len());
        let origin = Origin {
            table: table.name.clone(),
            hints: config.hints,
            columns: Columns::of(
                self.columns.schema.clone(),
                self.columns.inferred && config.format != Format::Avro,
            ),
            file: "".into(),
            modified: decode::NO_TIME,
            key: key.iter().filter_map(|name| self.columns.find(name)).collect(),
        };
        let decoder = Decoder {
            format: config.format,
            origin,
            schema: table.schema.clone(),
            schemas: self.schemas.clone(),
        };
        Job { rows, bytes: messages.size(), decode: Box::new(move || decoder.decode(&messages)) }
    }
}

/// Whether `new` has a member of a struct, at any depth, that `known` lacks.
fn has_more(new: &DataType, known: &DataType) -> bool {
    match (new, known) {
        (DataType::Struct(new), DataType::Struct(known)) => new.iter().any(|member| {
            let same = known.iter().find(|other| names::same(other.name(), member.name()));
            same.is_none_or(|same| has_more(member.data_type(), same.data_type()))
        }),
        (DataType::List(new), DataType::List(known)) => has_more(new.data_type(), known.data_type()),
        (DataType::Map(new, _), DataType::Map(known, _)) => types::map_parts(new)
            .zip(types::map_parts(known))
            .is_some_and(|(new, known)| has_more(new.1, known.1)),
        _ => false,
    }
}
