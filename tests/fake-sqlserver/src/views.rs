//! The catalog views, each made when a query names it.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::cdc::capture::{LEADING, datetime};
use crate::data::table::{Column, Index, Table, Uniqueness};
use crate::data::types::{Base, NAMES, Type};
use crate::data::value::Value;
use crate::database::{Database, OWNER, Securable, qualified};
use crate::error::{Outcome, fail};
use crate::parser::Parser;
use crate::row;
use crate::session::Context;

type Rows = Vec<Vec<Value>>;

const FIRST_SCHEME: usize = 65_601;

/// An empty table that is kept by its first column.
pub fn declare(schema: &str, name: &str, columns: &str) -> Outcome<Table> {
    let columns = Parser::new(columns)?.list(|parser| {
        let (name, kind) = (parser.name()?, parser.type_name()?);
        Ok(Column::new(&name, Type::named(&kind.name, &kind.arguments, 1)?))
    })?;
    Ok(Table { schema: schema.into(), name: name.into(), columns, order: vec![0], ..Table::default() })
}

pub fn find(context: &Context, name: &[String]) -> Outcome<Option<Table>> {
    let ((schema, name), collation) = (qualified(name), context.database.collation);
    let mut full = format!("{schema}.{name}");
    if collation.ignores_case() && !collation.name.starts_with("Turkish") {
        full = full.to_lowercase();
    }
    let found = match full.split_once('.') {
        Some(("sys", view)) => {
            of_database(context, view).map_or_else(|| of_server(context, view), |it| Ok(Some(it)))?
        }
        Some(("cdc", view)) => of_capture(context, view)?,
        Some(("dbo", view)) if context.database.name == "msdb" => of_agent(context, view)?,
        _ => None,
    };
    let Some((columns, rows)) = found else { return Ok(None) };
    let mut table = declare(&schema, &name, columns)?;
    rows.into_iter().try_for_each(|row| table.insert(row.into())).map(|()| Some(table))
}

/// A table's indexes with their ids. The first is the one by which rows are kept, or with the id 0 a heap.
fn indexes(table: &Table) -> Vec<(usize, Option<&Index>)> {
    let others = table.indexes.iter().filter(|index| index.uniqueness != Uniqueness::PrimaryKey);
    let first = (usize::from(!table.order.is_empty()), table.primary_key());
    [first].into_iter().chain((2..).zip(others.map(Some))).collect()
}

fn index_columns(table: &Table) -> Rows {
    let (mut rows, partitioned_by) = (Vec::new(), table.partitioning.as_ref().map(|it| it.1));
    for (id, index) in indexes(table) {
        let keys = index.map_or(&table.order, |index| &index.columns);
        let unkeyed = partitioned_by.filter(|at| !keys.contains(at)).map(|at| (0, at));
        for (ordinal, at) in (1..).zip(keys.iter().copied()).chain(unkeyed) {
            rows.push(row![table.id, id, at + 1, ordinal, partitioned_by == Some(at), false]);
        }
    }
    rows
}

fn partitions(database: &Database, table: &Table) -> Rows {
    let counts = database.partition_function_of(table).map_or(vec![table.rows.len()], |(function, at)| {
        let mut counts = vec![0; function.boundaries.len() + 1];
        table.rows.values().for_each(|row| counts[function.partition_of(&row[at]) - 1] += 1);
        counts
    });
    (1..).zip(counts).map(|(number, count)| row![table.id, indexes(table)[0].0, number, count]).collect()
}

fn of_database(Context { database, user, handle, .. }: &Context, view: &str) -> Option<(&'static str, Rows)> {
    let tables = || database.tables.values().filter(|table| database.shows(user, table.id));
    let each = |rows: &dyn Fn(&Arc<Table>) -> Rows| tables().flat_map(rows).collect();
    Some(match view {
        "schemas" => (
            "schema_id int, name sysname",
            (1..).zip(&database.schemas).map(|(id, name)| row![id, &**name]).collect(),
        ),
        "tables" | "objects" | "procedures" => {
            let table = |it: &Arc<Table>| {
                let (schema, tracked) =
                    (database.schema_id(&it.schema), database.instances_of(it.id).next().is_some());
                row![
                    it.id,
                    &*it.name,
                    schema,
                    if it.query.is_some() { "V " } else { "U " },
                    datetime(it.created),
                    datetime(it.modified),
                    it.schema == "cdc",
                    tracked,
                    it.columns.len()
                ]
            };
            let procedures =
                database.procedures.iter().filter(|(id, _)| view != "tables" && database.shows(user, **id));
            let procedures = procedures.map(|(id, it)| {
                row![
                    *id,
                    &*it.name,
                    database.schema_id(&it.schema),
                    "P ",
                    Value::Null,
                    Value::Null,
                    false,
                    false,
                    0
                ]
            });
            let columns = "object_id int, name sysname, schema_id int, type char(2), create_date datetime, \
                           modify_date datetime, is_ms_shipped bit, is_tracked_by_cdc bit, max_column_id_used int";
            let is_listed = |it: &&Arc<Table>| view == "objects" || (view == "tables" && it.query.is_none());
            (columns, tables().filter(is_listed).map(table).chain(procedures).collect())
        }
        "columns" => (
            "object_id int, name sysname, column_id int, system_type_id tinyint, user_type_id int, max_length smallint, \
             precision tinyint, scale tinyint, collation_name sysname, is_nullable bit, is_computed bit, is_identity bit, \
             is_masked bit",
            each(&|table| {
                let column = |(at, it): (usize, &Column)| {
                    let (kind, user_type) = (it.kind, it.alias.unwrap_or(it.kind.user_id()));
                    let collation = (kind.is_text() && kind.base < Base::Xml).then_some(kind.collation.name);
                    let first =
                        row![table.id, &*it.name, at + 1, kind.system_id(), user_type, kind.max_length()];
                    let flags = row![it.nullable, it.computed.is_some(), it.identity.is_some(), it.masked];
                    [first, row![kind.precision, kind.scale, collation], flags].concat()
                };
                table.live().map(column).collect()
            }),
        ),
        "types" => {
            let own =
                NAMES.iter().map(|(name, base, id)| row![*id, *name, Type::from(*base).system_id(), false]);
            let aliases =
                (Database::FIRST_ALIAS..).zip(&database.aliases).filter(|_| database.shows_aliases(user));
            let aliases = aliases.map(|(id, (name, kind))| row![id, &**name, kind.system_id(), true]);
            (
                "user_type_id int, name sysname, system_type_id tinyint, is_user_defined bit",
                own.chain(aliases).collect(),
            )
        }
        "indexes" => (
            "object_id int, index_id int, name sysname, data_space_id int, type tinyint, is_unique bit, is_primary_key bit, \
             is_unique_constraint bit, is_disabled bit, has_filter bit, is_hypothetical bit",
            each(&|table| {
                let scheme = |name| database.partition_schemes.iter().position(|it| it.0 == name);
                let space =
                    table.partitioning.clone().and_then(|it| scheme(it.0)).map_or(1, |at| FIRST_SCHEME + at);
                let index = |(id, index): (usize, Option<&Index>)| {
                    let (kind, is) =
                        (index.map_or(Uniqueness::None, |it| it.uniqueness), |test| index.is_some_and(test));
                    let is: &dyn Fn(fn(&Index) -> bool) -> bool = &is;
                    let kinds = row![
                        id.min(2),
                        kind != Uniqueness::None || id == 1,
                        kind == Uniqueness::PrimaryKey,
                        kind == Uniqueness::Constraint
                    ];
                    let state = row![is(|it| it.disabled), is(|it| it.filtered), false];
                    [row![table.id, id, index.map(|it| &*it.name), space], kinds, state].concat()
                };
                indexes(table).into_iter().map(index).collect()
            }),
        ),
        "index_columns" => (
            "object_id int, index_id int, column_id int, key_ordinal tinyint, partition_ordinal tinyint, is_included_column bit",
            each(&|table| index_columns(table)),
        ),
        "partitions" => (
            "object_id int, index_id int, partition_number int, rows bigint",
            each(&|table| if table.query.is_some() { Vec::new() } else { partitions(database, table) }),
        ),
        "partition_schemes" => (
            "data_space_id int, name sysname, function_id int",
            (FIRST_SCHEME..)
                .zip(&database.partition_schemes)
                .map(|(id, it)| row![id, &*it.0, it.1])
                .collect(),
        ),
        "partition_functions" => {
            let functions = database.partition_functions.iter().enumerate();
            let rows =
                functions.map(|(id, it)| row![id, &*it.name, it.boundaries.len() + 1, datetime(it.modified)]);
            ("function_id int, name sysname, fanout int, modify_date datetime", rows.collect())
        }
        "database_principals" => {
            let kind = |name: &String| match name.as_str() {
                OWNER if handle.setting("entra_owner") == 1 => "E",
                _ if name == OWNER || database.users.values().any(|user| user == name) => "S",
                _ => "R",
            };
            (
                "name sysname, type char(1)",
                database.principals.keys().map(|name| row![&**name, kind(name)]).collect(),
            )
        }
        _ => return None,
    })
}

fn of_server(context: &Context, view: &str) -> Outcome<Option<(&'static str, Rows)>> {
    let Context { server, database, user, login, .. } = context;
    let confined = server.confined.lock().contains(login);
    let shown = || {
        server
            .databases()
            .into_iter()
            .map(|it| it.read())
            .filter(|it| !confined || it.id <= 2 || it.id == database.id)
    };
    let each = |row: fn(&Database) -> Vec<Value>| shown().map(|it| row(&it)).collect();
    Ok(Some(match view {
        "databases" => (
            "database_id int, name sysname, is_cdc_enabled bit, snapshot_isolation_state tinyint, state tinyint, \
             collation_name sysname",
            each(|it| {
                row![
                    it.id,
                    &*it.name,
                    it.cdc.is_some(),
                    it.allows_snapshot,
                    if it.online { 0 } else { 6 },
                    it.collation.name
                ]
            }),
        ),
        "database_recovery_status" => (
            "database_id int, recovery_fork_guid uniqueidentifier",
            if confined { Vec::new() } else { each(|it| row![it.id, Value::Bytes(it.fork.into())]) },
        ),
        "server_principals" | "sql_logins" => {
            ("name sysname", server.logins.lock().keys().map(|it| row![&**it]).collect())
        }
        "configurations" => {
            let size = Value::Variant(Arc::new((
                Base::Int.into(),
                server.max_text_repl_size.load(Ordering::Relaxed).into(),
            )));
            (
                "name nvarchar(35), value sql_variant, value_in_use sql_variant",
                vec![row!["max text repl size (B)", size.clone(), size]],
            )
        }
        "dm_exec_sessions" => {
            let clients = server.clients.lock();
            let shown = clients.iter().filter(|(_, it)| login == "sa" || it.login == *login);
            let rows = shown.map(|(id, it)| row![*id, &*it.application, &*it.login, it.database_id]);
            (
                "session_id smallint, program_name sysname, login_name sysname, database_id smallint",
                rows.collect(),
            )
        }
        "dm_server_services" if login != "sa" => {
            return fail(300, "VIEW SERVER STATE permission was denied.");
        }
        "dm_server_services" => {
            ("servicename nvarchar(256), status int", vec![row!["SQL Server Agent (MSSQLSERVER)", 4]])
        }
        "dm_cdc_log_scan_sessions" => {
            if !database.allows(user, "VIEW DATABASE STATE", &Securable::Database) {
                return fail(300, "VIEW DATABASE STATE permission was denied.");
            }
            let scans = database
                .cdc
                .iter()
                .flat_map(|cdc| [(0, Some(cdc.scanned), 1), (1, cdc.idle, 0), (2, Some(cdc.scanned), 1)]);
            let rows = scans
                .filter_map(|(id, end, count)| Some(row![id, datetime(end.filter(|&it| it > 0)?), count]));
            ("session_id int, end_time datetime, tran_count bigint", rows.collect())
        }
        _ => return Ok(None),
    }))
}

fn of_capture(Context { database, user, .. }: &Context, view: &str) -> Outcome<Option<(&'static str, Rows)>> {
    let Some(cdc) = &database.cdc else { return Ok(None) };
    let instances = cdc.instances.values();
    let found = match view {
        "change_tables" => (
            "object_id int, version int, source_object_id int, capture_instance sysname, start_lsn binary(10), \
             end_lsn binary(10), supports_net_changes bit, has_drop_pending bit, role_name sysname, index_name sysname, \
             filegroup_name sysname, create_date datetime, partition_switch bit",
            instances
                .map(|it| {
                    let first = row![
                        it.table,
                        0,
                        it.source,
                        &*it.name,
                        it.start,
                        Value::Null,
                        it.net_changes,
                        Value::Null
                    ];
                    [
                        first,
                        row![
                            it.role.clone(),
                            it.index.clone(),
                            Value::Null,
                            datetime(it.created),
                            it.allows_switch
                        ],
                    ]
                    .concat()
                })
                .collect(),
        ),
        "captured_columns" => (
            "object_id int, column_name sysname, column_id int, column_type sysname, column_ordinal int, is_computed bit",
            instances
                .flat_map(|it| {
                    let columns = (1..).zip(&it.columns).zip(&database.tables[&it.table].columns[LEADING..]);
                    columns.map(|((ordinal, &at), column)| {
                        let computed = database.tables[&it.source].columns[at].computed.is_some();
                        row![it.table, &*column.name, at + 1, column.kind.name(), ordinal, computed]
                    })
                })
                .collect(),
        ),
        "index_columns" => (
            "object_id int, column_name sysname, index_ordinal tinyint, column_id int",
            instances
                .flat_map(|it| {
                    let source = &database.tables[&it.source];
                    let index = source.indexes.iter().filter(|index| Some(&index.name) == it.index.as_ref());
                    let columns = (1..).zip(index.flat_map(|index| &index.columns));
                    columns.map(|(ordinal, &at)| row![it.table, &*source.columns[at].name, ordinal, at + 1])
                })
                .collect(),
        ),
        _ => return Ok(None),
    };
    if !database.allows(user, "SELECT", &Securable::Schema("cdc".into())) {
        return fail(229, format!("The SELECT permission was denied on the object '{view}', schema 'cdc'."));
    }
    Ok(Some(found))
}

/// A database's capture job has the database's id.
fn of_agent(context: &Context, view: &str) -> Outcome<Option<(&'static str, Rows)>> {
    let databases = context.server.databases().into_iter().map(|it| it.read());
    let jobs =
        databases.filter_map(|it| Some((it.id, it.cdc.clone().filter(|cdc| !cdc.instances.is_empty())?)));
    let job = |id: i32| Value::Bytes(i128::from(id).to_le_bytes().into());
    let found = match view {
        "cdc_jobs" => (
            "database_id int, job_type nvarchar(20), job_id uniqueidentifier, pollinginterval bigint",
            jobs.map(|(id, cdc)| row![id, "capture", job(id), cdc.polling]).collect(),
        ),
        "sysjobactivity" => (
            "job_id uniqueidentifier, session_id int, stop_execution_date datetime",
            jobs.map(|(id, cdc)| row![job(id), 1, cdc.stopped.map(datetime)]).collect(),
        ),
        _ => return Ok(None),
    };
    if context.login == "sa" {
        Ok(Some(found))
    } else {
        fail(229, format!("The SELECT permission was denied on '{view}'."))
    }
}
