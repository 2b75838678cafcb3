//! Plans a view's or sink's query against its inputs' columns: as they are, or as they are going to be.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use weir_core::{Error, Key, Result, names, types};
use weir_lake::{Layout, Snapshot};
use weir_sql::{Body, Kind, TableDefinition};
use weir_stages::sql::Query;
use weir_stages::sql::incremental::{Circuit, Relation, STATE_FORMAT};

use super::binding::{Bound, FixedColumns, Location, Origin};
use super::{query_of, table_of};
use crate::catalog::{Catalog, Entry};
use crate::plugins::Functions;
use crate::{Project, flow};

/// An input's columns, and those that are its key.
#[derive(Clone)]
pub struct Shape {
    pub columns: SchemaRef,
    pub key: Vec<String>,
}

impl Shape {
    pub fn of(location: &Location, snapshot: &Snapshot) -> Self {
        match &location.foreign {
            Some(foreign) => Self { columns: foreign.columns(snapshot), key: foreign.key().to_vec() },
            None => Self::stored(snapshot.schema().clone(), snapshot.key()),
        }
    }

    fn stored(columns: SchemaRef, key: Vec<String>) -> Self {
        Self { columns, key: if Layout::is_bag(&key) || key == [Key::COLUMN] { Vec::new() } else { key } }
    }
}

/// The columns as a Delta table has them, where every one may be NULL.
pub fn stored_columns(table: &TableDefinition) -> SchemaRef {
    Arc::new(Schema::new(
        table.columns.fields().iter().map(|it| types::storable_field(it)).collect::<Vec<_>>(),
    ))
}

pub fn bound_of(entry: &Entry) -> Result<&Bound> {
    entry.notes.bound.as_ref().ok_or_else(|| Error::bug("a query is not bound"))
}

pub fn not_yet(what: impl std::fmt::Display) -> Error {
    Error::new("waiting", format!("it waits for {what}")).waiting()
}

impl Project {
    /// `shapes` are those of the entry's origins. Also gives the columns that `*` is to stand for.
    pub(crate) fn circuit(
        &self,
        catalog: &Catalog,
        entry: &Entry,
        shapes: &[Shape],
    ) -> Result<(Circuit, FixedColumns)> {
        let (bound, sql) = (bound_of(entry)?, &query_of(&entry.definition)?.query);
        let fixed = bound.columns.as_ref();
        let visible = |(input, shape): (usize, &Shape)| {
            let fields: Vec<FieldRef> = match fixed {
                None => shape.columns.fields().to_vec(),
                Some(fixed) => {
                    let field = |name: &String| {
                        let field = shape.columns.field(types::find(&shape.columns, name)?);
                        Some(Arc::new(field.clone().with_name(name)))
                    };
                    fixed.inputs[input].iter().filter_map(field).collect()
                }
            };
            Arc::new(Schema::new(fields))
        };
        let inputs: Vec<SchemaRef> = shapes.iter().enumerate().map(visible).collect();
        let relation = |&input: &usize| Relation {
            input,
            columns: inputs[input].clone(),
            key: shapes[input].key.clone(),
        };
        let relations: Vec<Relation> = bound.uses.iter().map(relation).collect();
        let circuit = Circuit::plan(Query::parse(sql)?, &relations, &Functions::of(self, catalog));
        let circuit = circuit.map_err(|error| error.at(&sql.place))?;
        let output = types::column_names(circuit.output());
        if let Some(lost) = fixed.iter().flat_map(|it| &it.output).find(|name| !output.contains(name)) {
            let error = Error::new(
                "unknown-name",
                format!("its `*` stands for the column `{lost}`, which would be gone"),
            );
            return Err(error.fix("alter its query first"));
        }
        Ok((
            circuit,
            FixedColumns { inputs: inputs.iter().map(|it| types::column_names(it)).collect(), output },
        ))
    }

    /// The circuit that gives rows as the entry's table stores them.
    pub(crate) fn fitted_circuit(
        &self,
        catalog: &Catalog,
        entry: &Entry,
        shapes: &[Shape],
    ) -> Result<Circuit> {
        let (mut circuit, _) = self.circuit(catalog, entry, shapes)?;
        if let Some(table) = catalog.job_of(entry).filter(|_| entry.definition.kind() == Kind::Sink) {
            circuit.store_as(fit(circuit.output(), table)?);
        }
        Ok(circuit)
    }
}

/// The table's columns that a sink with this output writes, in the order of the output.
fn fit(output: &Schema, entry: &Entry) -> Result<SchemaRef> {
    let (table, name) = (table_of(entry)?, super::target_of(entry)?);
    let column = |field: &FieldRef| {
        let (own, given) = (names::quoted(field.name()), types::name(field.data_type()));
        let Some(stored) = types::find(&table.columns, field.name()).map(|index| table.columns.field(index))
        else {
            let error =
                Error::new("unknown-name", format!("the table {name} has no column `{}`", field.name()));
            return Err(
                error.fix(format!("rename it with AS, or: ALTER TABLE {name} ADD COLUMN {own} {given}"))
            );
        };
        let (from, to) = (field.data_type(), stored.data_type());
        // Nobody chose these types, so few values would fit them.
        let is_unlike = (*from == DataType::Utf8 && (to.is_numeric() || *to == DataType::Boolean))
            || (from.is_floating() && to.is_numeric() && !to.is_floating());
        if !(is_unlike && entry.notes.implied)
            && types::has_members_of(to, from)
            && (arrow::compute::can_cast_types(from, to) || types::wider(from, to).is_some())
        {
            return Ok(types::storable_field(stored));
        }
        let message =
            format!("`{}` is {given}, and in {name} it is {}", field.name(), types::name(stored.data_type()));
        Err(Error::new("type", message).fix("CAST it, or give it another name with AS"))
    };
    let fields = output.fields().iter().map(column).collect::<Result<Vec<Field>>>()?;
    match required(table).into_iter().find(|name| types::find(output, name).is_none()) {
        Some(lacking) => {
            let why = if table.key.contains(&lacking) { "part of the primary key" } else { "NOT NULL" };
            Err(Error::new("key", format!("the query lacks `{lacking}`, which is {why} in {name}"))
                .fix("select it too"))
        }
        None => Ok(Arc::new(Schema::new(fields))),
    }
}

/// The columns that are never NULL.
pub fn required(table: &TableDefinition) -> Vec<String> {
    let fields = table.columns.fields().iter();
    fields
        .filter(|it| !it.is_nullable() || table.key.contains(it.name()))
        .map(|it| it.name().clone())
        .collect()
}

/// State that was built under one signature is of no use under another.
pub fn signature(catalog: &Catalog, entry: &Entry, circuit: &Circuit) -> Result<String> {
    let columns = circuit.inputs.iter().chain([circuit.output()]).map(|it| weir_lake::schema_to_json(it));
    let plugins = catalog.plugins_of(entry).into_iter().filter_map(|record| Some(&record.current()?.hash));
    let all = serde_json::json!([
        STATE_FORMAT,
        query_of(&entry.definition)?.query.value,
        entry.origins(),
        columns.collect::<Result<Vec<_>>>()?,
        plugins.collect::<Vec<_>>(),
    ]);
    Ok(hex::encode(catalog.hasher().bytes(all.to_string().as_bytes()).to_bytes()))
}

/// Tells the inputs' shapes, and remembers them.
pub struct Outlook<'a> {
    project: &'a Project,
    /// They are taken to be as their writers will make them, and not as they are stored.
    is_ahead: bool,
    known: Vec<(Origin, Result<Shape>)>,
}

impl<'a> Outlook<'a> {
    pub fn new(project: &'a Project, is_ahead: bool) -> Self {
        Self { project, is_ahead, known: Vec::new() }
    }

    /// There must be no cycle in the catalog.
    pub fn shapes(&mut self, catalog: &Catalog, entry: &Entry) -> Result<Vec<Shape>> {
        let shape = |origin: &Origin| {
            if let Some((_, known)) = self.known.iter().find(|(other, _)| other == origin) {
                return known.clone();
            }
            let shape = self.find(catalog, origin);
            self.known.push((origin.clone(), shape.clone()));
            shape
        };
        entry.origins().iter().map(shape).collect()
    }

    fn find(&mut self, catalog: &Catalog, origin: &Origin) -> Result<Shape> {
        let name = match origin {
            Origin::Table(name) if self.is_ahead => name,
            _ => {
                return self
                    .project
                    .open_input(catalog, origin)
                    .map(|(at, snapshot)| Shape::of(&at, &snapshot));
            }
        };
        let unknown = || not_yet(format_args!("the columns of {name}"));
        match catalog.owner_of(name).map(|owner| (owner, &owner.definition.body)) {
            Some((_, Body::Table(table))) if table.columns.fields().is_empty() => Err(unknown()),
            Some((_, Body::Table(table))) => {
                Ok(Shape { columns: stored_columns(table), key: table.key.clone() })
            }
            // What is wrong with that view is told of it.
            Some((view, _)) => {
                let shapes = bound_of(view).and_then(|_| self.shapes(catalog, view));
                let (circuit, _) =
                    shapes.and_then(|it| self.project.circuit(catalog, view, &it)).map_err(|_| unknown())?;
                let key =
                    circuit.key.iter().flatten().map(|&column| circuit.output().field(column).name().clone());
                Ok(Shape { key: key.collect(), columns: circuit.output().clone() })
            }
            None => match flow::Lookups::expected(
                self.project,
                catalog,
                &[name.database.clone(), name.table.clone()],
            ) {
                Ok((_, columns, key)) => Ok(Shape::stored(columns, key)),
                Err(_) => Err(unknown()),
            },
        }
    }
}

impl Project {
    /// The input as it is now.
    pub(crate) fn open_input(&self, catalog: &Catalog, origin: &Origin) -> Result<(Location, Snapshot)> {
        let location = origin.locate(self, catalog)?;
        match (location.load()?, origin) {
            (snapshot, Origin::Table(table)) if !snapshot.exists() => Err(match origin.source() {
                Some(source) => not_yet(format_args!("the first rows of the source `{source}`")),
                None => not_yet(format_args!("the table {table}")),
            }),
            (snapshot, _) => Ok((location, snapshot)),
        }
    }
}
