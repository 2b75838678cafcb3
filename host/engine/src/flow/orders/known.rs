//! The tables of a flow as its orders see them, without reading its source if that can be helped.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use arrow::datatypes::SchemaRef;
use weir_core::source::{SourceTable, TableState, TableStatus};
use weir_core::{Error, Key, KeyHasher, Located, Result, types};

use crate::flow::checkpoint::TableRecord;
use crate::flow::shape::Shape;
use crate::flow::status::TableReport;
use crate::flow::{Flow, tables};

pub struct KnownTable {
    pub shape: Shape,
    pub source: SourceTable,
}

pub struct Known {
    pub tables: Vec<KnownTable>,
    /// Why some may be missing.
    pub trouble: Option<Error>,
}

impl Known {
    /// A database's table is taken as it was last read, since the database may be ahead of the flow.
    /// Any other is taken as it is declared now.
    pub fn find(flow: &Flow, records: &[TableRecord], position: Option<&serde_json::Value>) -> Result<Self> {
        let recorded = records.iter().map(TableRecord::source_table).collect::<Result<Vec<_>>>()?;
        let is_settled = |table: &Option<SourceTable>| table.as_ref().is_some_and(|it| it.path.is_some());
        let (mut known, mut found) = (Self { tables: Vec::new(), trouble: None }, Vec::new());
        if recorded.is_empty() || !recorded.iter().all(is_settled) {
            match flow.source.inspect(position) {
                Ok(inspection) => found = inspection.tables,
                Err(error) => known.trouble = Some(error),
            }
        }
        for (TableRecord { shape, .. }, recorded) in records.iter().zip(recorded) {
            let is_own = |table: &SourceTable| {
                flow.settings.destination(table).is_ok_and(|it| it == shape.destination)
            };
            let present =
                found.extract_if(.., |table| is_own(table)).next().filter(|_| !is_settled(&recorded));
            let source = present.or(recorded).map(|source| flow.without_excluded(source));
            known.tables.extend(source.map(|source| KnownTable { shape: shape.clone(), source }));
        }
        for source in found {
            match flow.plan(&source, [].into_iter(), None) {
                Ok(plan) => known.tables.push(KnownTable { shape: plan.shape, source }),
                Err(error) => known.trouble = Some(error),
            }
        }
        Ok(known)
    }

    pub fn unread(&self, what: &str) -> Error {
        let unread = || Error::new("key", format!("{what} has not been read yet, so its key is not known"));
        self.trouble.clone().unwrap_or_else(unread)
    }

    /// The one that a statement with this `verb` means.
    pub fn named(&self, flow: &Flow, table: Option<&Located>, verb: &str) -> Result<&KnownTable> {
        match (table, &self.tables[..]) {
            (_, []) => Err(self.unread("the flow's source")),
            (None, [only]) if flow.settings.single_table().is_some() => Ok(only),
            (None, _) => {
                let error = Error::new("key", format!("the flow `{}` has many tables", flow.name.value));
                Err(error.fix(format!("name one: {verb} flow TABLE name KEY (…)")))
            }
            (Some(wanted), all) => {
                let report = |it: &KnownTable| TableReport {
                    status: TableStatus::new(it.source.name.clone(), TableState::Incremental),
                    destination: Some(it.shape.destination.clone()),
                };
                let name = tables::find(&all.iter().map(report).collect::<Vec<_>>(), wanted)?;
                self.filled_by(&name).ok_or_else(|| self.unread(&name))
            }
        }
    }

    /// The one that takes the changes of this source table, which may be of an earlier source.
    pub fn filled_by(&self, name: &str) -> Option<&KnownTable> {
        let present = self.tables.iter().find(|table| *table.source.name == *name);
        present.or_else(|| self.tables.iter().find(|table| table.shape.was_filled_by(name)))
    }
}

impl KnownTable {
    pub fn unfindable(&self, why: &str) -> Error {
        Error::new("key", format!("{} {why}, so a key's rows cannot be found", self.shape.destination))
    }

    /// The source's columns that are the record key.
    pub fn key_columns(&self) -> Result<SchemaRef> {
        let Self { shape, source } = self;
        match shape.key.iter().map(|name| types::find(&source.schema, name)).collect::<Option<Vec<_>>>() {
            _ if shape.key.is_empty() => Err(self.unfindable("has no record key")),
            None => Err(self.unfindable("has a record key that a transformation makes")),
            Some(columns) => Ok(Arc::new(source.schema.project(&columns)?)),
        }
    }

    /// The hash of the key that a statement gives.
    pub fn key(&self, given: &[(Option<Located>, Located)], hasher: KeyHasher) -> Result<Key> {
        let columns = self.key_columns()?;
        let spelled =
            columns.fields().iter().map(|it| format!("`{}`", it.name())).collect::<Vec<_>>().join(", ");
        let incomplete =
            || Error::new("key", format!("the record key is ({spelled}); give one value for each"));
        let mut values: Vec<Option<ArrayRef>> = vec![None; columns.fields().len()];
        for (place, (name, text)) in given.iter().enumerate() {
            let named = name
                .as_ref()
                .map(|name| types::require(&columns, name).map_err(|error| error.at(&name.place)));
            let column = named.transpose()?.unwrap_or(place);
            let slot = values
                .get_mut(column)
                .filter(|slot| slot.is_none())
                .ok_or_else(|| incomplete().at(&text.place))?;
            let (field, typed): (_, ArrayRef) =
                (columns.field(column), Arc::new(StringArray::from(vec![text.as_str()])));
            let unfit = || {
                Error::new(
                    "key",
                    format!(
                        "this does not fit `{}`, which is {}",
                        field.name(),
                        types::name(field.data_type())
                    ),
                )
            };
            *slot = Some(
                weir_records::convert::exactly(&typed, field.data_type())
                    .ok_or_else(|| unfit().at(&text.place))?,
            );
        }
        let values = values.into_iter().collect::<Option<Vec<_>>>().ok_or_else(incomplete)?;
        hasher.rows(&values)?.pop().flatten().ok_or_else(incomplete)
    }
}
