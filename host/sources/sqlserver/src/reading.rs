//! How one table is read now: its state brought in line with the catalog.

use std::sync::Arc;

use weir_core::source::SourceTable;
use weir_core::{Error, Result, names};
use weir_database::{Candidate, Kept};

use crate::catalog::{Catalog, Instance, SourceColumn, Table};
use crate::config::{COMPANIONS, Config};
use crate::keys::own_key;
use crate::lsn::Lsn;
use crate::position::TableState;
use crate::shape::{Column, Shape};
use crate::types::Kind;
use crate::{columns, instances, script};

pub struct Reading {
    pub table: Table,
    pub instance: Instance,
    /// The instance to go on with, from its start.
    pub next: Option<Instance>,
    /// The logical key, or else the table's own.
    pub key: Vec<i32>,
    /// For the change table and for the table itself. They differ while capture has yet to alter a type.
    pub changes: Arc<Shape>,
    pub rows: Arc<Shape>,
    /// Columns that have been added to the table, and that no instance has.
    pub uncaptured: Vec<String>,
    /// Why the rows that were read so far may no longer be right.
    pub outdated: Option<String>,
    pub warnings: Vec<String>,
}

/// Why a table cannot be read at all, if it cannot.
pub fn obstacle(table: &Table, catalog: &Catalog) -> Option<Error> {
    let (name, user) = (table.name(), crate::connection::identifier(&catalog.user));
    let (message, sql) = match table.instances.iter().find(|it| it.modified.is_none()) {
        _ if !catalog.enabled => (
            format!("change data capture (CDC) is not enabled in the database {}", catalog.database),
            script::enable_database(catalog.platform, &catalog.database),
        ),
        _ if !table.readable => (
            format!("{user} may not read {name}"),
            format!("GRANT SELECT ON {} TO {user};", table.sql_name()),
        ),
        _ if !catalog.may_read_changes => {
            (format!("{user} may not read the schema cdc"), format!("GRANT SELECT ON SCHEMA::cdc TO {user};"))
        }
        _ if table.instances.is_empty() => (
            format!("change data capture (CDC) is not enabled for {name}"),
            script::enable_table(&table.path[1], &table.path[2], &instances::name_for(table)),
        ),
        Some(hidden) => {
            let hidden = hidden.sql_name();
            (
                format!("{user} cannot see {hidden} or some of its columns"),
                format!("GRANT SELECT, VIEW DEFINITION ON {hidden} TO {user};"),
            )
        }
        None => return None,
    };
    let fix = format!(
        "run in {}, as an administrator:\n{sql}\n`weir setup sqlserver` prints all that is needed",
        catalog.database
    );
    Some(Error::new("setup", message).fix(fix).waiting())
}

/// The state of a table that starts now. `newest` was taken before any of its rows are copied.
pub fn start(table: &Table, config: &Config, newest: Lsn, from_earliest: bool) -> Result<TableState> {
    let established = table.instances.iter().filter(|it| it.start.is_some());
    let width = |it: &&Instance| table.columns.iter().filter(|column| it.column(column.id).is_some()).count();
    let chosen = match instances::pinned(table, config) {
        Some(pinned) => Some(pinned),
        None if from_earliest => established.min_by_key(|it| it.start),
        None => established.max_by_key(width),
    };
    let Some((instance, start)) = chosen.and_then(|it| Some((it, it.start?))) else {
        let error = Error::new(
            "setup",
            format!("the capture job has not yet seen the capture instance of {}", table.name()),
        );
        return Err(error
            .fix("if this lasts, check that SQL Server Agent and the capture job run")
            .waiting());
    };
    Ok(TableState {
        object: table.id,
        instance: instance.id.clone(),
        lsn: if from_earliest { start.previous() } else { newest.max(start.previous()) },
        omitted: columns::omitted(table, instance),
        examined: columns::last_statement(instance),
        ..TableState::default()
    })
}

impl Reading {
    /// An error with the code [`instances::LOST`] means that changes were lost. `notes` are for the log.
    pub fn of(
        state: &mut TableState,
        table: &Table,
        catalog: &Catalog,
        config: &Config,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let (instance, next) = instances::follow(state, table, config)?;
        let (name, mut warnings) = (state.name(), Vec::new());
        let is_captured = |id| instance.column(id).is_some();
        let own = own_key(table, &state.own_key, is_captured);
        state.own_key = own.map(|index| index.columns.clone()).unwrap_or_default();
        let names_of = |ids: &[i32]| {
            ids.iter().filter_map(|&id| Some(table.column(id)?.name.clone())).collect::<Vec<_>>()
        };
        let candidates: Vec<Candidate> = table.columns.iter().map(candidate).collect();
        let own = (&names_of(&state.own_key)[..], own.is_some_and(|index| index.primary));
        let key_names = config.choice.key(&state.path, &candidates, own, &mut warnings)?;
        let key: Vec<i32> = key_names
            .iter()
            .filter_map(|name| Some(table.columns.iter().find(|it| it.name == *name)?.id))
            .collect();
        if let Some(column) = key.iter().find(|&&id| !is_captured(id)).and_then(|&id| table.column(id)) {
            let error = Error::new(
                "logical-key",
                format!("the capture instance of {name} lacks the key column `{}`", column.name),
            );
            return Err(error
                .fix(format!(
                    "make one that has it:\n{}",
                    script::enable_table(&table.path[1], &table.path[2], &instances::name_for(table))
                ))
                .waiting());
        }
        let kept = config.choice.kept(&state.path, &candidates, &key_names, &mut warnings);
        let outdated = columns::follow(state, table, instance, &kept, config, notes)?;
        let as_stored = |it: &Column| {
            table.column(it.id).map_or(it.clone(), |now| Column { kind: now.kind.clone(), ..it.clone() })
        };
        let present: Vec<Column> = state.columns.iter().map(as_stored).collect();
        let changes = Shape::new(&name, &state.columns, &key, |id| Some(&instance.column(id)?.name), config)?;
        let rows = Shape::new(&name, &present, &key, |id| Some(&table.column(id)?.name), config)?;
        let has_images = config.choice.needs_before(&state.path, &key_names);
        let [changes, rows] =
            [changes, rows].map(|shape| if has_images { shape.with_images() } else { shape });
        let wanted = table
            .columns
            .iter()
            .filter(|it| !it.computed && kept.has(&it.name) && !state.omitted.contains(&it.id));
        let uncaptured = wanted
            .filter(|it| next.unwrap_or(instance).column(it.id).is_none())
            .map(|it| it.name.clone())
            .collect();
        warnings.extend(
            doubts(state, table, instance, &kept, catalog, config)
                .into_iter()
                .map(|doubt| format!("{name}: {doubt}")),
        );
        let (table, instance, next) = (table.clone(), instance.clone(), next.cloned());
        Ok(Self {
            table,
            instance,
            next,
            key,
            changes: Arc::new(changes),
            rows: Arc::new(rows),
            uncaptured,
            outdated,
            warnings,
        })
    }

    pub fn announcement(&self, shape: &Shape, state: &TableState) -> SourceTable {
        SourceTable {
            name: shape.name.clone(),
            path: Some(state.path.clone()),
            schema: shape.schema.clone(),
            key: shape.key_names(&self.key),
            delete_carries: None,
            stay: state.stay.number,
            natives: shape.natives.clone(),
            revision: serde_json::to_string(&state.columns).unwrap_or_default(),
        }
    }
}

pub fn candidate(column: &SourceColumn) -> Candidate<'_> {
    let SourceColumn { name, kind, nullable, computed, .. } = column;
    Candidate {
        name,
        nullable: *nullable,
        float: kind.kind() == Kind::Float,
        large: kind.is_large(),
        computed: *computed,
    }
}

fn listed(table: &Table, kept: &Kept, test: &dyn Fn(&SourceColumn) -> bool) -> Option<String> {
    let chosen: Vec<&String> =
        table.columns.iter().filter(|it| kept.has(&it.name) && test(it)).map(|it| &it.name).collect();
    (!chosen.is_empty()).then(|| names::list(&chosen))
}

/// Where the values that are read are not those that the table has.
pub fn losses(table: &Table, kept: &Kept, catalog: &Catalog, config: &Config) -> [Option<String>; 2] {
    let loses_digits = |it: &SourceColumn| {
        !config.companions && (it.kind.has_seventh_digit() || it.kind.kind() == Kind::Instant)
    };
    [
        listed(table, kept, &|it| it.masked && !catalog.may_unmask).map(|it| {
            format!("dynamic data masking hides the values of {it} from {0}, so the masks are replicated; see them with: GRANT UNMASK TO {0};", catalog.user)
        }),
        listed(table, kept, &loses_digits).map(|it| format!("with '{COMPANIONS}' = 'false', {it} loses its offset or the seventh digit of its seconds")),
    ]
}

/// What a person should know about how the table is read.
fn doubts(
    state: &TableState,
    table: &Table,
    instance: &Instance,
    kept: &Kept,
    catalog: &Catalog,
    config: &Config,
) -> Vec<String> {
    let columns = |test: &dyn Fn(&SourceColumn) -> bool| listed(table, kept, test);
    let doubts = [
        columns(&|it| it.computed)
            .map(|it| format!("changes do not carry computed columns, so {it} is left out and cannot be a key; compute it in a transformation")),
        columns(&|it| !it.computed && state.omitted.contains(&it.id)).map(|it| {
            format!("a capture instance was made without {it}, which is left out; it is replicated from a newer instance that has it, and whose name does not start with `weir_`")
        }),
        columns(&|it| it.kind.is_code_paged() && it.kind.collation != catalog.collation).map(|it| {
            format!("the collation of {it} is not the database's, so SQL Server may damage text that is not ASCII in the change table; use nvarchar")
        }),
        table.partitioning.as_ref().filter(|_| instance.allows_switch).map(|_| {
            "it is partitioned, and a partition that is switched in or out makes no changes; \
             restart the table after that"
                .into()
        }),
        (table.path != state.path).then(|| format!("it has been renamed to {}, and goes on under its old name", table.name())),
    ];
    doubts.into_iter().chain(losses(table, kept, catalog, config)).flatten().collect()
}
