//! `weir plan`, and what `weir apply` shows.

use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;
use weir_core::names;
use weir_engine::{Change, Difference, MappedTable, Project};

use crate::output::say;

const HAS_CHANGES: u8 = 3;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    /// One object, with `changes`, `warnings` and `errors`
    Json,
}

fn kind_of(difference: &Difference) -> &'static str {
    difference.kind.map_or("plugin", |kind| kind.name())
}

pub fn show(differences: &[Difference], pruned: bool) -> Result<()> {
    for difference in differences {
        let (Difference { change, name, lines, notes, tables, .. }, kind) = (difference, kind_of(difference));
        match change {
            Change::Create => say(format_args!("+ create {kind} {name}")),
            Change::Replace => say(format_args!("~ replace {kind} {name}")),
            Change::Drift => say(format_args!(
                "! drift: {kind} {name} was changed by a statement, and stays so until its file changes"
            )),
            Change::Extra if pruned => say(format_args!("- drop {kind} {name}")),
            Change::Extra => {
                say(format_args!("? {kind} {name} is not in the files; `weir apply --prune` drops it"))
            }
        }?;
        let table = |MappedTable { source, target, columns }: &MappedTable| {
            let columns: Vec<String> =
                columns.iter().map(|it| format!("{} {}", names::quoted(&it.name), it.data_type)).collect();
            format!("{source} -> {target} ({})", columns.join(", "))
        };
        let details = lines.iter().cloned().chain(tables.iter().map(table)).chain(notes.iter().cloned());
        details.into_iter().try_for_each(|line| say(format_args!("    {line}")))?;
    }
    if differences.is_empty() { say("no changes") } else { Ok(()) }
}

fn as_json(difference: &Difference) -> serde_json::Value {
    let Difference { change, name, resource, lines, notes, tables, .. } = difference;
    json!({
        "action": format!("{change:?}").to_lowercase(),
        "kind": kind_of(difference),
        "name": name,
        "resource": resource.as_ref().map(|it| &it.logical),
        "id": resource.as_ref().map(|it| &it.id),
        "diff": lines,
        "tables": tables,
        "notes": notes,
    })
}

pub fn plan(project: &Project, format: Format, exit_code: bool) -> Result<ExitCode> {
    let (differences, findings) = match (project.plan(), format) {
        (Err(error), Format::Json) => (Vec::new(), error.into()),
        (planned, _) => planned?,
    };
    match format {
        Format::Text => show(&differences, false)?,
        Format::Json => {
            let changes: Vec<_> = differences.iter().map(as_json).collect();
            let errors: Vec<String> = findings.errors.iter().map(ToString::to_string).collect();
            say(json!({"changes": changes, "warnings": findings.warnings, "errors": errors}))?;
        }
    }
    findings.into_result()?;
    Ok(if exit_code && !differences.is_empty() { HAS_CHANGES.into() } else { ExitCode::SUCCESS })
}
