//! A definition as canonical text. The catalog stores this, so it must parse to the same definition.

use std::fmt::{self, Formatter};

use weir_core::names::literal;
use weir_core::{Options, names, types};

use crate::definition::{Body, Definition, FlowDefinition, Logic, SourceDefinition, StageDefinition};

impl fmt::Display for Definition {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "CREATE {} {}", self.kind().name().to_uppercase(), names::quoted(&self.name))?;
        match &self.body {
            Body::Cluster(options) => f.write_str(" TYPE = 'LOCAL'").and_then(|()| with(f, " ", options)),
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

fn source(f: &mut Formatter<'_>, source: &SourceDefinition) -> fmt::Result {
    let declaration = &source.declaration;
    if let Some(schema) = &declaration.columns {
        let fields = schema.fields().iter();
        let mut parts: Vec<String> = fields
            .map(|field| format!("{} {}", names::quoted(field.name()), types::name(field.data_type())))
            .collect();
        if !declaration.key.is_empty() {
            let key: Vec<String> = declaration.key.iter().map(|name| names::quoted(name)).collect();
            parts.push(format!("PRIMARY KEY ({})", key.join(", ")));
        }
        write!(f, " ({})", parts.join(", "))?;
    }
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
