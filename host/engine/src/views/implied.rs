//! What views and sinks imply: their bindings, the tables that sinks create, and the intakes of sources.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Schema};
use weir_core::{Error, Key, Located, Options, Result, names, types};
use weir_lake::{Layout, Snapshot};
use weir_sql::{Body, Clause, Definition, FlowDefinition, INTAKE_PREFIX, Kind, TableDefinition};

use super::binding::{self, Origin};
use super::check::in_order;
use super::plan::Outlook;
use super::{key_option, query_of, target_of};
use crate::Project;
use crate::catalog::{Catalog, Entry};
use crate::flow::Checkpoints;
use crate::tables::TableName;

pub fn intake_name(source: &str) -> String {
    format!("{INTAKE_PREFIX}{}", source.to_lowercase())
}

fn imply(catalog: &mut Catalog, name: Located, body: Body) -> String {
    let entry = catalog.put(Definition { name, body });
    entry.notes.implied = true;
    entry.id.clone()
}

impl Project {
    /// Completes a catalog whose definitions have changed, and gives the ids of what it has added or
    /// changed. What cannot be completed is left for the checks to find, or for later.
    pub(crate) fn complete(&self, catalog: &mut Catalog, is_ahead: bool) -> Result<Vec<String>> {
        let (open, mut touched): (Vec<Entry>, _) = (catalog.views_and_sinks().cloned().collect(), Vec::new());
        for sink in &open {
            if catalog.job_of(sink).is_none() {
                let (name, table) = self.table_for(sink)?;
                touched.push(imply(catalog, name, Body::Table(table)));
            }
        }
        for entry in open.iter().filter(|entry| entry.notes.bound.is_none()) {
            catalog.by_id_mut(&entry.id)?.notes.bound = self.bind(catalog, entry).ok();
        }
        let origins: Vec<Origin> = catalog.entries.iter().flat_map(Entry::origins).cloned().collect();
        for origin in &origins {
            if let Origin::Table(table) = origin
                && let Some(source) = origin.source().and_then(|name| binding::source(catalog, name))
                && catalog.find(Kind::Flow, &intake_name(&table.table)).is_none()
            {
                let located =
                    |value: &str| Located { value: value.into(), ..source.declaration.name.clone() };
                let mut flow = FlowDefinition { clauses: Vec::new(), options: Options::default() };
                flow.set_value(Clause::Source, source.declaration.name.clone());
                let name = located(&intake_name(&table.table));
                touched.push(imply(catalog, name, Body::Flow(flow)));
            }
        }
        let mut outlook = Outlook::new(self, is_ahead);
        let is_open = |entry: &&Entry| entry.notes.bound.as_ref().is_some_and(|it| it.columns.is_none());
        let ordered =
            in_order(catalog).unwrap_or_default().into_iter().flat_map(|job| catalog.members_of(job));
        for entry in ordered.filter(is_open).cloned().collect::<Vec<_>>() {
            let planned =
                outlook.shapes(catalog, &entry).and_then(|shapes| self.circuit(catalog, &entry, &shapes));
            let Ok((circuit, columns)) = planned else { continue };
            catalog
                .by_id_mut(&entry.id)?
                .notes
                .bound
                .iter_mut()
                .for_each(|it| it.columns = Some(columns.clone()));
            touched.extend(make_room(catalog, &entry, circuit.output())?);
            touched.push(entry.id);
        }
        Ok(touched)
    }

    /// [`make_room`] for a sink whose columns are fixed already, as far as it can be planned.
    pub(super) fn make_room_for(
        &self,
        catalog: &mut Catalog,
        id: &str,
        is_ahead: bool,
    ) -> Result<Option<String>> {
        let sink = catalog.by_id_mut(id)?.clone();
        if !catalog.job_of(&sink).is_some_and(|table| table.notes.implied) {
            return Ok(None);
        }
        let shapes = in_order(catalog).and_then(|_| Outlook::new(self, is_ahead).shapes(catalog, &sink));
        match shapes.and_then(|shapes| self.circuit(catalog, &sink, &shapes)) {
            Ok((circuit, _)) => make_room(catalog, &sink, circuit.output()),
            Err(_) => Ok(None),
        }
    }

    /// The definition of a sink's table: as it is in the lake, or else without columns.
    fn table_for(&self, sink: &Entry) -> Result<(Located, TableDefinition)> {
        let table = target_of(sink)?;
        let valid = TableName::destination(&table.database, &table.table);
        let stored =
            valid.and_then(|table| Snapshot::load(table.store(&self.lake)?)).ok().filter(Snapshot::exists);
        let key =
            stored.as_ref().map(Snapshot::key).filter(|key| !Layout::is_bag(key) && *key != [Key::COLUMN]);
        let columns = stored.map_or_else(|| Arc::new(Schema::empty()), |stored| stored.schema().clone());
        let database = (!table.is_public()).then(|| table.database.clone());
        let name = Located { value: table.in_catalog(), ..sink.definition.name.clone() };
        Ok((
            name,
            TableDefinition { database, columns, key: key.unwrap_or_default(), options: Options::default() },
        ))
    }

    /// Reads a source again for its intake, if its columns or key have changed and it still has its rows.
    pub(crate) fn refill_intakes(&self, before: &Catalog, catalog: &mut Catalog) -> Result<()> {
        let version = |catalog: &Catalog, name: &str| {
            binding::source(catalog, name)
                .map(|it| (it.declaration.columns.clone(), it.declaration.key.clone()))
        };
        for source in before.all(Kind::Source).map(|entry| &entry.definition.name.value) {
            let Some(intake) = before.find(Kind::Flow, &intake_name(source)) else { continue };
            if version(catalog, source).is_none() || version(before, source) == version(catalog, source) {
                continue;
            }
            let edited =
                || Error::new("no-history", "reading it again would undo purges, repairs or discards");
            let is_edited = Checkpoints::new(self, &intake.id)?.load()?.is_edited;
            if let Err(error) = if is_edited { Err(edited()) } else { self.order_rebuild(catalog, intake) } {
                tracing::warn!(
                    "source `{source}`: the rows so far stay as they were read: {}",
                    error.message
                );
            }
        }
        Ok(())
    }
}

/// Sums have all 38 digits, of which they give some up for more decimal places.
fn wider(a: &DataType, b: &DataType) -> Option<DataType> {
    types::wider(a, b).or(match (a, b) {
        (DataType::Decimal128(_, a), DataType::Decimal128(_, b)) => Some(DataType::Decimal128(38, *a.max(b))),
        (own, DataType::Decimal128(_, scale)) if own.is_integer() && *scale < 20 => {
            Some(DataType::Decimal128(38, *scale))
        }
        _ => None,
    })
}

/// Gives a table that a sink has created the columns and wider types that this one brings, and its id if there are any.
fn make_room(catalog: &mut Catalog, sink: &Entry, output: &Schema) -> Result<Option<String>> {
    let Some(mut definition) =
        catalog.job_of(sink).filter(|it| it.notes.implied).map(|it| it.definition.clone())
    else {
        return Ok(None);
    };
    let Body::Table(table) = &mut definition.body else { return Ok(None) };
    let new = output.fields().iter().filter(|field| types::find(&table.columns, field.name()).is_none());
    let widen = |field: &FieldRef| {
        let given = types::find(output, field.name()).map(|at| output.field(at).data_type());
        let wide = given.and_then(|given| wider(field.data_type(), given));
        let wide = wide.filter(|it| it.is_integer() || !table.key.contains(field.name()));
        wide.map_or(field.clone(), |wide| Arc::new(field.as_ref().clone().with_data_type(wide)))
    };
    let fields: Vec<_> = table.columns.fields().iter().map(widen).chain(new.cloned()).collect();
    if table.columns.fields().is_empty() {
        let named = catalog.all(Kind::Sink).filter(|other| target_of(other).ok() == target_of(sink).ok());
        let key = named.filter_map(|other| key_option(query_of(&other.definition).ok()?)).next();
        let column =
            |name: &String| fields.iter().map(|it| it.name()).find(|it| names::same(it, name)).cloned();
        table.key = key.iter().flat_map(|key| key.iter()).filter_map(column).collect();
    }
    let has_grown = fields[..] != table.columns.fields()[..];
    table.columns = Arc::new(Schema::new(fields));
    Ok(has_grown.then(|| catalog.put(definition).id.clone()))
}
