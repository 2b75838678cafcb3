//! Follows a table's columns through the statements that alter it, and the options that choose among them.

use weir_core::{Result, names};
use weir_database::Kept;

use crate::catalog::{Instance, SourceColumn, Table};
use crate::config::Config;
use crate::lsn::Lsn;
use crate::position::TableState;
use crate::shape::Column;
use crate::types::Kind;
use crate::{ddl, instances};

/// A column that an instance lacks was left out on purpose, unless a statement has added it since.
/// Ids are given out in turn, so those are the last ones, whatever their names have become.
fn was_added(table: &Table, instance: &Instance, column: &SourceColumn) -> bool {
    let added: usize = instance.history.iter().map(|(_, text)| ddl::added_columns(text)).sum();
    column.id > table.last_column - added as i32 && instance.column(column.id).is_none()
}

/// The columns that a table which starts on `instance` leaves out. One of Weir's may have more than a DBA meant to give.
pub fn omitted(table: &Table, instance: &Instance) -> Vec<i32> {
    let is_model = |it: &&Instance| {
        it.id == instance.id || (instances::is_ours(&instance.id) && !instances::is_ours(&it.id))
    };
    let lacks = |column: &&SourceColumn| {
        table
            .instances
            .iter()
            .filter(is_model)
            .any(|it| it.column(column.id).is_none() && !was_added(table, it, column))
    };
    table.columns.iter().filter(lacks).map(|column| column.id).collect()
}

pub fn last_statement(instance: &Instance) -> Lsn {
    instance.history.iter().map(|(lsn, _)| *lsn).max().unwrap_or_default()
}

/// Returns why the rows read so far may no longer be right, if they may not.
pub fn follow(
    state: &mut TableState,
    table: &Table,
    instance: &Instance,
    kept: &Kept,
    config: &Config,
    notes: &mut Vec<String>,
) -> Result<Option<String>> {
    let is_wanted_again = |id: i32| instance.column(id).is_some() && !instances::is_ours(&instance.id);
    state.omitted.retain(|&id| {
        table.column(id).is_some_and(|it| !was_added(table, instance, it)) && !is_wanted_again(id)
    });
    // Whoever made the instance has passed over these, and the wrapper would do so too.
    let last = instance.columns.iter().map(|it| it.id).max().unwrap_or(0);
    let passed_over =
        table.columns.iter().map(|it| it.id).filter(|&id| id < last && instance.column(id).is_none());
    let passed_over: Vec<i32> = passed_over.filter(|id| !state.omitted.contains(id)).collect();
    state.omitted.extend(passed_over);
    let present: Vec<(i32, &str)> = table.columns.iter().map(|it| (it.id, it.name.as_str())).collect();
    let returned = state.excluded.follow(kept, &present, &state.path, &config.choice.flow)?;
    // The lake may still have the values of an earlier column of that name.
    let replaced = returned
        .into_iter()
        .find(|(id, name)| present.iter().any(|it| it.0 != *id && names::same(it.1, name)));
    if config.companions && std::mem::replace(&mut state.lacks_companions, false) {
        let has_companions = |it: &&Column| it.kind.has_seventh_digit() || it.kind.kind() == Kind::Instant;
        state.unfilled.extend(state.columns.iter().filter(has_companions).map(|it| it.id));
    }
    state.lacks_companions = !config.companions;
    let causes = [
        follow_columns(state, table, instance, kept, notes),
        follow_statements(state, instance),
        replaced.map(|(_, name)| format!("the column `{name}` was made anew")),
    ];
    Ok(causes.into_iter().flatten().next())
}

/// What the catalog no longer shows.
fn follow_statements(state: &mut TableState, instance: &Instance) -> Option<String> {
    let examined = state.examined;
    let unseen: Vec<&str> =
        instance.history.iter().filter(|(lsn, _)| *lsn > examined).map(|it| it.1.as_str()).collect();
    state.examined = examined.max(last_statement(instance));
    let altered: Vec<String> = unseen.iter().filter_map(|text| ddl::altered_column(text)).collect();
    let is_repeated = |it: &&Column| altered.iter().filter(|name| names::same(name, &it.name)).count() > 1;
    let converted = state
        .columns
        .iter()
        .find(is_repeated)
        .map(|it| format!("the column `{}` was altered more than once", it.name));
    converted.or(unseen.iter().any(|text| ddl::switches(text)).then(|| "a partition was switched".into()))
}

fn follow_columns(
    state: &mut TableState,
    table: &Table,
    instance: &Instance,
    kept: &Kept,
    notes: &mut Vec<String>,
) -> Option<String> {
    let (name, started, mut cause) = (state.name(), !state.columns.is_empty(), None);
    for known in &mut state.columns {
        match table.column(known.id) {
            None if !known.dropped => {
                notes.push(format!(
                    "{name}: the column `{}` was dropped, and is NULL from now on",
                    known.name
                ));
                known.dropped = true;
            }
            Some(now) if now.name != known.name => {
                cause = Some(format!("the column `{}` was renamed to `{}`", known.name, now.name));
                known.name.clone_from(&now.name);
            }
            _ => {}
        }
        if let Some(captured) = instance.column(known.id) {
            let old = std::mem::replace(&mut known.kind, captured.kind.clone());
            cause = cause.or((!known.kind.keeps_values_of(&old))
                .then(|| format!("the column `{}` was converted", known.name)));
        }
    }
    state.columns.retain(|known| kept.has(&known.name));
    for (captured, now) in instance.columns.iter().filter_map(|it| Some((it, table.column(it.id)?))) {
        if !now.computed
            && kept.has(&now.name)
            && !state.omitted.contains(&now.id)
            && state.columns.iter().all(|it| it.id != now.id)
        {
            state.columns.push(Column {
                id: now.id,
                name: now.name.clone(),
                kind: captured.kind.clone(),
                dropped: false,
            });
            state.unfilled.extend(started.then_some(now.id));
        }
    }
    let live: Vec<String> = state.columns.iter().filter(|it| !it.dropped).map(|it| it.name.clone()).collect();
    let replaced =
        state.columns.extract_if(.., |it| it.dropped && live.iter().any(|name| names::same(name, &it.name)));
    replaced.fold(cause, |_, column| Some(format!("the column `{}` was made anew", column.name)))
}
