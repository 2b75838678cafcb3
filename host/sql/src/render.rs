//! A definition as canonical text. The catalog stores this, so it must parse to the same definition.

use std::fmt::{self, Formatter};

use arrow::datatypes::{FieldRef, Schema};
use weir_core::names::literal;
use weir_core::{Options, names, types};

use crate::definition::{Body, Definition, FlowDefinition, Logic, SourceDefinition, StageDefinition};

impl fmt::Display for Definition {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let name = match &self.body {
            Body::Table(table) if let Some(database) = &table.database => {
                format!("{}.{}", names::quoted(database), names::quoted(table.table(&self.name)))
            }
            _ => names::quoted(&self.name),
        };
        write!(f, "CREATE {} {name}", self.kind().name().to_uppercase())?;
        match &self.body {
            Body::Table(table) => {
                columns(f, &table.columns, &table.key).and_then(|()| with(f, " ", &table.options))
            }
            Body::View(query) | Body::Sink(query) => {
                write!(f, " AS {}", query.query.value).and_then(|()| with(f, " ", &query.options))
            }
            Body::Cluster(kind, options) => {
                write!(f, " TYPE = '{}'", kind.name()).and_then(|()| with(f, " ", options))
            }
            Body::Tag(options) | Body::Dataset(options) => with(f, " ", options),
            Body::Source(definition) => source(f, definition),
            Body::Flow(definition) => flow(f, definition),
            Body::Transformation(definition) => stage(f, definition, ("AS ", "")),
            Body::Validation(definition, action) => {
                stage(f, definition, ("CHECK (", ")"))?;
                write!(f, " ON VIOLATION {}", action.name())
            }
        }
    }
}

fn columns(f: &mut Formatter<'_>, schema: &Schema, key: &[String]) -> fmt::Result {
    let column = |field: &FieldRef| {
        let constraint = if field.is_nullable() { "" } else { " NOT NULL" };
        format!("{} {}{constraint}", names::quoted(field.name()), types::name(field.data_type()))
    };
    let mut parts: Vec<String> = schema.fields().iter().map(column).collect();
    if !key.is_empty() {
        let key: Vec<String> = key.iter().map(|name| names::quoted(name)).collect();
        parts.push(format!("PRIMARY KEY ({})", key.join(", ")));
    }
    write!(f, " ({})", parts.join(", "))
}

fn source(f: &mut Formatter<'_>, source: &SourceDefinition) -> fmt::Result {
    let declaration = &source.declaration;
    declaration.columns.iter().try_for_each(|schema| columns(f, schema, &declaration.key))?;
    write!(f, " TYPE = {}", literal(&source.connector))?;
    with(f, " ", &declaration.options)
}

fn stage(f: &mut Formatter<'_>, stage: &StageDefinition, (before, after): (&str, &str)) -> fmt::Result {
    if let Some(pattern) = &stage.for_tables {
        write!(f, " FOR TABLES {}", literal(pattern))?;
    }
    match &stage.logic {
        Logic::Sql(text) => write!(f, " {before}{}{after}", text.value)?,
        Logic::Builtin(builtin) => write!(f, " TYPE = '{}'", builtin.name())?,
        Logic::Plugin => f.write_str(" TYPE = 'PLUGIN'")?,
    }
    with(f, " ", &stage.options)
}

fn flow(f: &mut Formatter<'_>, flow: &FlowDefinition) -> fmt::Result {
    for (clause, values) in &flow.clauses {
        let values = values.iter().map(|value| literal(value)).collect::<Vec<_>>().join(", ");
        let (open, close) = if clause.is_list() { ("(", ")") } else { ("", "") };
        write!(f, "\n  {} = {open}{values}{close}", clause.name())?;
    }
    with(f, "\n  ", &flow.options)
}

fn with(f: &mut Formatter<'_>, gap: &str, options: &Options) -> fmt::Result {
    for (index, setting) in options.0.iter().enumerate() {
        let lead = if index == 0 { format!("{gap}WITH ") } else { ", ".to_owned() };
        write!(f, "{lead}{} = {}", literal(&setting.key), literal(&setting.value))?;
    }
    Ok(())
}
