//! Finds a flow's databases and tables, and starts, restarts and fails the tables.

use std::collections::HashMap;
use std::sync::Arc;

use weir_core::source::{SourceTable, restart_advice};
use weir_core::{Error, Op, Result, names};
use weir_database::{Choice, Excluded, Extract, RENAMED, Selection, Stay};

use crate::catalog::{Catalog, Table};
use crate::config::Config;
use crate::connection::Connection;
use crate::instances::LOST;
use crate::lsn::Lsn;
use crate::position::{Copy, DatabaseState, TableState};
use crate::reading::{self, Reading};
use crate::snapshot::Subject;

/// The database of the connection, and those in which the flow may have tables.
pub fn databases(connection: &mut Connection, choice: &Choice) -> Result<(String, Vec<String>)> {
    let selection = &choice.selection;
    let default = connection.one("SELECT DB_NAME()", &[])?.text(0);
    let found = match selection {
        Selection::Named(all) => {
            all.iter().map(|name| if name.len() == 3 { &name[0] } else { &default }.clone()).collect()
        }
        Selection::Mapped(..) => vec![default.clone()],
        Selection::Pattern(..) => {
            let which = if choice.changes {
                "is_cdc_enabled = 1"
            } else {
                "name NOT IN (N'master', N'model', N'msdb', N'tempdb')"
            };
            let sql = format!(
                "SELECT name FROM sys.databases WHERE {which} AND state = 0 AND HAS_DBACCESS(name) = 1"
            );
            let captured = connection.query(&sql, &[])?.into_iter().map(|row| row.text(0));
            captured.filter(|name| selection.may_reach(name)).collect::<Vec<_>>()
        }
    };
    let first = |(at, name): &(usize, &String)| found[..*at].iter().all(|other| !names::same(other, name));
    Ok((default.clone(), found.iter().enumerate().filter(first).map(|(_, name)| name.clone()).collect()))
}

/// A table that can be read.
pub struct Active {
    /// Its place in the database's state.
    pub index: usize,
    pub reading: Reading,
    /// The columns whose change makes an update a delete and an insert.
    pub key: Vec<i32>,
    /// Whether the destination mirrors the table's present rows.
    pub mirrored: bool,
    /// What the flow must be told before more rows.
    pub marker: Option<Op>,
    pub extract: Extract,
}

impl Active {
    pub fn subject(&self) -> Subject<'_> {
        let (Reading { table, rows, key, .. }, extract) = (&self.reading, &self.extract);
        Subject { index: self.index, table, rows, key, record_key: &self.key, extract }
    }
}

#[derive(Default)]
pub struct Reviewed {
    pub active: Vec<Active>,
    /// Each names its table.
    pub problems: Vec<Error>,
    pub notes: Vec<String>,
}

pub struct Review<'a> {
    pub config: &'a Config,
    pub default_database: &'a str,
    pub paused: &'a [Arc<str>],
    pub announce: &'a dyn Fn(&SourceTable) -> Result<Vec<String>>,
    /// The newest commit that was captured before the catalog was read.
    pub newest: Lsn,
}

impl Review<'_> {
    fn selects(&self, path: &[String; 3]) -> bool {
        self.config.choice.selection.includes(path, self.default_database)
    }

    pub fn catalog(&self, connection: &mut Connection, state: &DatabaseState) -> Result<Catalog> {
        let known: std::collections::HashSet<i32> = state.tables.iter().map(|it| it.object).collect();
        Catalog::read(connection, self.config, |table| known.contains(&table.id) || self.selects(&table.path))
    }

    /// The tables that the flow selects, and errors for the names that are no table's.
    pub fn selected<'c>(&self, catalog: &'c Catalog) -> (Vec<&'c Table>, Vec<Error>) {
        let choice = &self.config.choice;
        let Selection::Named(all) = &choice.selection else {
            let is_selected = |it: &&Table| match choice.mappings() {
                Some(rules) => it.is_selected_by(rules),
                None => (it.captured || !(choice.changes || it.is_view)) && self.selects(&it.path),
            };
            let mut tables: Vec<&Table> = catalog.tables.iter().filter(is_selected).collect();
            tables.sort_by_cached_key(|table| choice.turn(&table.path));
            return (tables, Vec::new());
        };
        let (mut tables, mut missing) = (Vec::<&Table>::new(), Vec::new());
        for name in all.iter().filter(|it| {
            names::same(if it.len() == 3 { &it[0] } else { self.default_database }, &catalog.database)
        }) {
            let wanted = &name[name.len() - 2..];
            let by = |same: fn(&str, &str) -> bool| {
                catalog
                    .tables
                    .iter()
                    .find(|it| same(&it.path[2], &wanted[1]) && same(&it.path[1], &wanted[0]))
            };
            match by(|a, b| a == b).or_else(|| by(names::same)) {
                Some(table) => tables.extend(tables.iter().all(|it| it.id != table.id).then_some(table)),
                None => {
                    let error = Error::unknown(
                        "table",
                        &wanted.join("."),
                        catalog.tables.iter().map(|it| it.path[1..].join(".")),
                    );
                    let grant = format!(
                        "if it exists in {}, GRANT SELECT on it to {}",
                        catalog.database, catalog.user
                    );
                    let fix = error.fix.iter().cloned().chain([grant]).collect::<Vec<_>>().join("\n");
                    missing.push(error.fix(fix).at(&name.place).of_table(format!(
                        "{}.{}",
                        catalog.database,
                        wanted.join(".")
                    )));
                }
            }
        }
        (tables, missing)
    }

    /// Fails only if the flow cannot take a table that it has taken before, or cannot tell two apart.
    pub fn run(&self, catalog: &Catalog, database: &mut DatabaseState) -> Result<Reviewed> {
        let ((selected, missing), mut reviewed) = (self.selected(catalog), Reviewed::default());
        Selection::refuse_twins(&selected.iter().map(|it| &it.path).collect::<Vec<_>>())?;
        let by_id: HashMap<i32, &Table> = catalog.tables.iter().map(|table| (table.id, table)).collect();
        let mut by_name: HashMap<String, &Table> =
            selected.iter().map(|table| (table.name(), *table)).collect();
        for (index, state) in database.tables.iter_mut().enumerate() {
            let (name, named) = (state.name(), by_name.remove(&state.name()));
            state.stay.left |= !self.selects(&state.path);
            if !self.selects(&state.path) || self.paused.iter().any(|paused| **paused == name) {
                continue;
            }
            let (mut next, renamed) = (state.clone(), by_id.get(&state.object).copied());
            if named.is_none() && self.config.lets_go_of(state) && renamed.is_none_or(|it| !it.captured) {
                state.stay.left = true;
                continue;
            }
            let table = named.or_else(|| catalog.tables.iter().find(|it| it.path == state.path)).or(renamed);
            match self.go_on(&mut next, table, catalog, &mut reviewed.notes)? {
                Ok(active) => {
                    reviewed.active.push(Active { index, ..active });
                    *state = next;
                }
                Err(error) if error.code == LOST => {
                    let message = format!(
                        "changes of {name} are lost to this flow: {}",
                        state.loss.insert(error.message.clone())
                    );
                    let mut fix = restart_advice(&self.config.choice.flow, &state.path);
                    if named.is_none() && !matches!(self.config.choice.selection, Selection::Named(_)) {
                        fix += "\nwhile the pattern no longer finds the table, that takes it out of the flow";
                    }
                    reviewed.problems.push(Error::new(LOST, message).fix(fix).of_table(name).waiting());
                }
                Err(error) => {
                    if error.code == RENAMED {
                        state.refused_rename.get_or_insert(self.config.choice.restarts(&name));
                    }
                    reviewed.problems.push(error.of_table(name).waiting());
                }
            }
        }
        let followed: HashMap<i32, String> =
            database.tables.iter().filter(|it| !it.stay.left).map(|it| (it.object, it.name())).collect();
        for table in selected.into_iter().filter(|it| by_name.contains_key(&it.name())) {
            let (name, index) = (table.name(), database.tables.len());
            if let Some(old) = followed.get(&table.id) {
                if matches!(self.config.choice.selection, Selection::Named(_)) {
                    let error =
                        Error::new("setup", format!("{name} is already read under its old name, {old}"));
                    reviewed
                        .problems
                        .push(error.fix("list it under one of its names").of_table(name).waiting());
                }
                continue;
            }
            if self.paused.iter().any(|paused| **paused == name) {
                continue;
            }
            let stay = Stay::first(self.config.choice.restarts(&name));
            match self.begin(
                &TableState { path: table.path.clone(), stay, ..TableState::default() },
                table,
                self.config.choice.snapshot,
                catalog,
            ) {
                Ok(Ok((state, active))) => {
                    reviewed.active.push(Active { index, ..active });
                    database.tables.push(state);
                }
                Err(error) if !error.can_wait => return Err(error),
                Ok(Err(error)) | Err(error) => reviewed.problems.push(error.of_table(name)),
            }
        }
        let is_new = |error: &Error| {
            database
                .tables
                .iter()
                .all(|it| !error.table.as_ref().is_some_and(|name| names::same(name, &it.name())))
        };
        reviewed.problems.extend(missing.into_iter().filter(is_new));
        Ok(reviewed)
    }

    /// The outer error is the flow's, and the inner one the source's.
    fn begin(
        &self,
        before: &TableState,
        table: &Table,
        copies: bool,
        catalog: &Catalog,
    ) -> Result<Result<(TableState, Active)>> {
        let from_earliest = !copies && self.config.choice.earliest.is_some();
        let started = reading::obstacle(table, catalog)
            .map_or_else(|| reading::start(table, self.config, self.newest, from_earliest), Err);
        let mut state = match started {
            Ok(state) => TableState {
                path: before.path.clone(),
                stay: before.stay.clone(),
                copy: copies.then(Copy::default),
                loaded: !copies,
                ..state
            },
            Err(error) => return Ok(Err(error)),
        };
        // What was kept out stays out, and so does what its instance leaves out now. Other instances have no say.
        if before.object == table.id {
            let instance = table.instances.iter().find(|it| it.id == state.instance);
            state.omitted.retain(|&id| {
                !before.omitted.contains(&id) && instance.is_some_and(|it| it.column(id).is_none())
            });
            state.omitted.extend(&before.omitted);
            state.excluded.clone_from(&before.excluded);
        }
        Ok(self.activate(&mut state, table, catalog, &mut Vec::new())?.map(|active| (state, active)))
    }

    fn go_on(
        &self,
        state: &mut TableState,
        table: Option<&Table>,
        catalog: &Catalog,
        notes: &mut Vec<String>,
    ) -> Result<Result<Active>> {
        let requests = self.config.choice.restarts(&state.name());
        if state.refused_rename.take().is_some_and(|then| requests > then) {
            state.excluded = Excluded::default();
        }
        let restarts = state.stay.renew(requests);
        let lost = |why: &str| Ok(Err(Error::new(LOST, why)));
        let table = match (table, &state.loss) {
            (Some(table), _) if restarts => return self.restart(state, table, catalog, notes),
            (_, Some(why)) => return lost(why),
            _ if !catalog.enabled => {
                return lost(
                    "change data capture was disabled in its database, so its capture instance is gone",
                );
            }
            (None, _) if catalog.hidden.contains(&state.instance) || !catalog.may_read_changes => {
                let error =
                    Error::new("rights", format!("{} may no longer read {}", catalog.user, state.name()));
                return Ok(Err(error.fix("GRANT SELECT on it, and on the schema cdc, again")));
            }
            (None, _) => return lost("the table was dropped, and its capture instance is gone with it"),
            (Some(table), _) if table.id != state.object => {
                return lost("the table was replaced by another, which has its own capture instance or none");
            }
            (Some(table), _) => table,
        };
        match reading::obstacle(table, catalog)
            .filter(|_| !table.instances.is_empty() || !catalog.may_read_changes)
        {
            Some(error) => Ok(Err(error)),
            None => self.activate(state, table, catalog, notes),
        }
    }

    fn restart(
        &self,
        state: &mut TableState,
        table: &Table,
        catalog: &Catalog,
        notes: &mut Vec<String>,
    ) -> Result<Result<Active>> {
        let (mut fresh, mut active) = match self.begin(state, table, true, catalog)? {
            Ok(begun) => begun,
            Err(error) => return Ok(Err(error)),
        };
        // An append-only table goes on from where it was if it can, so that its history has no gap.
        if !active.mirrored && state.loss.is_none() && state.object == table.id {
            let mut old = state.clone();
            if let Ok(continued) = self.activate(&mut old, table, catalog, notes)? {
                (fresh, active) = (old, continued);
            }
        }
        let left = Some(state.instance.clone()).filter(|old| *old != fresh.instance);
        *state = TableState {
            loaded: state.loaded,
            touched: state.touched,
            passed: left.or(state.passed.take()),
            ..fresh
        };
        active.marker = Some(reload(state, active.mirrored));
        Ok(Ok(active))
    }

    fn activate(
        &self,
        state: &mut TableState,
        table: &Table,
        catalog: &Catalog,
        notes: &mut Vec<String>,
    ) -> Result<Result<Active>> {
        let reading = match Reading::of(state, table, catalog, self.config, notes) {
            Err(error) if error.class == weir_core::Class::Retry => return Err(error),
            Err(error) => return Ok(Err(error)),
            Ok(reading) => reading,
        };
        let record_key = (self.announce)(&reading.announcement(&reading.changes, state)).map_err(|mut error| {
            if error.code == "mode" && reading.key.is_empty() {
                error.message += "; it has no primary key, and no enabled, unfiltered unique index on NOT NULL columns that its changes carry";
            }
            error
        })?;
        let mirrored = !record_key.is_empty();
        let given = if mirrored { &record_key[..] } else { self.config.choice.mapped_key(&state.path) };
        let part = |name: &String| {
            let find = |same: fn(&str, &str) -> bool| {
                reading.changes.parts.iter().find(|it| same(&it.column.name, name))
            };
            find(str::eq).or_else(|| find(weir_core::names::same))
        };
        let key = if given.is_empty() {
            reading.key.clone()
        } else {
            given.iter().filter_map(part).map(|it| it.column.id).collect()
        };
        let mut marker = None;
        if let Some(cause) = &reading.outdated {
            let outcome =
                if mirrored { "so it is copied again" } else { "and an append-only table lacks that" };
            notes.push(format!(
                "{}: {cause}; the changes do not tell what that did to its rows, {outcome}",
                state.name()
            ));
            marker = mirrored.then(|| reload(state, true));
        }
        // A table of changes alone is not given rows that never changed.
        if !mirrored && !self.config.choice.snapshot && state.stay.number == 0 {
            state.unfilled.clear();
        }
        if state.copy.is_none() && !state.unfilled.is_empty() {
            state.copy =
                Some(Copy { only: std::mem::take(&mut state.unfilled), overlaps: true, ..Copy::default() });
        }
        if state.copy.is_some() && reading.rows.schema != reading.changes.schema {
            (self.announce)(&reading.announcement(&reading.rows, state))?;
        }
        let extract = self.config.choice.extract(&reading.announcement(&reading.rows, state));
        Ok(extract.map(|extract| Active { index: 0, reading, key, mirrored, marker, extract }))
    }
}

/// Starts the table's copy afresh, and gives the marker that tells the flow so.
pub fn reload(state: &mut TableState, mirrored: bool) -> Op {
    (state.copy, state.settling, state.balance) = (Some(Copy::default()), None, None);
    state.unfilled.clear();
    // An append-only table must keep the changes that came during its first copy.
    if state.loaded || (state.touched && !mirrored) { Op::Reload } else { Op::StartOver }
}
