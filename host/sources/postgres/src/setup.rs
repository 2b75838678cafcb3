//! What a flow needs in the database: settings, rights, a publication and a slot.

use std::time::{Duration, Instant};

use weir_core::source::Inspection;
use weir_core::{Error, Result, names};

use crate::catalog::Table;
use crate::config::{Config, PUBLICATION};
use crate::position::{Position, lsn_text};
use crate::wire::{Connection, identifier, literal};

const OLDEST_VERSION: u32 = 14_0000;

fn problem(message: impl Into<String>, sql: impl AsRef<str>) -> Error {
    Error::new("setup", message).fix(format!("run in the source, as a superuser:\n{}", sql.as_ref()))
}

fn only<'a>(tables: impl IntoIterator<Item = &'a Table>) -> String {
    tables.into_iter().map(|table| format!("ONLY {}", table.sql_name())).collect::<Vec<_>>().join(", ")
}

struct Publication<'a> {
    name: String,
    exists: bool,
    owned: bool,
    lacks_operations: bool,
    /// It leaves out some rows or columns.
    filters: bool,
    /// It hides a truncate of one partition.
    via_root: bool,
    lacks: Vec<&'a Table>,
    /// For each table, what changes when the publication is altered or the table is added to it again.
    stamps: Vec<String>,
}

impl<'a> Publication<'a> {
    /// The one that the flow has used, else the one that is offered, else its own.
    fn find(
        connection: &mut Connection,
        config: &Config,
        tables: &'a [Table],
        known: Option<&Position>,
    ) -> Result<Self> {
        let mut look_up = |name: &str| -> Result<Self> {
            let quoted = literal(name);
            let row = connection
                .query(&format!(
                    "SELECT pg_has_role(pubowner, 'USAGE'),
                            NOT (pubinsert AND pubupdate AND pubdelete AND pubtruncate),
                            EXISTS (SELECT FROM pg_publication_rel r WHERE prpubid = p.oid
                                    AND coalesce(to_jsonb(r)->>'prqual', to_jsonb(r)->>'prattrs') <> ''),
                            pubviaroot, xmin,
                            (SELECT json_object_agg(prrelid, oid) FROM pg_publication_rel WHERE prpubid = p.oid)
                     FROM pg_publication p WHERE pubname = {quoted}"
                ))?
                .pop();
            let members = connection.query(&format!(
                "SELECT c.oid FROM pg_publication_tables t JOIN pg_namespace n ON n.nspname = t.schemaname
                 JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = t.tablename WHERE pubname = {quoted}
                 UNION SELECT prrelid FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
                   WHERE pubname = {quoted}"
            ))?;
            let members = members.iter().map(|row| row.number(0)).collect::<Result<Vec<u32>>>()?;
            let has = |table: &Table| {
                members.contains(&table.oid)
                    || (!table.leaves.is_empty()
                        && table.leaves.iter().all(|leaf| members.contains(&leaf.oid)))
            };
            let text = |column| row.as_ref().map_or("", |row| row.text(column));
            let entries: serde_json::Value = serde_json::from_str(text(5)).unwrap_or_default();
            let stamps = tables
                .iter()
                .map(|table| format!("{}/{}", text(4), entries[table.oid.to_string()]))
                .collect();
            let flag = |column| row.as_ref().is_some_and(|row| row.flag(column));
            Ok(Self {
                name: name.into(),
                exists: row.is_some(),
                owned: flag(0),
                lacks_operations: flag(1),
                filters: flag(2),
                via_root: flag(3),
                stamps,
                lacks: tables.iter().filter(|it| !has(it)).collect(),
            })
        };
        if let Some(position) = known.filter(|position| !position.publication.is_empty()) {
            return look_up(&position.publication);
        }
        let offered = look_up(&config.offered_publication)?;
        if offered.exists || config.publication_is_required { Ok(offered) } else { look_up(&config.own_name) }
    }

    fn statement(&self, name: &str) -> Option<String> {
        let (name, tables) = (identifier(name), only(self.lacks.iter().copied()));
        match (self.exists, tables.is_empty()) {
            (true, true) => None,
            (true, false) => Some(format!("ALTER PUBLICATION {name} ADD TABLE {tables};")),
            (false, true) => Some(format!("CREATE PUBLICATION {name};")),
            (false, false) => Some(format!("CREATE PUBLICATION {name} FOR TABLE {tables};")),
        }
    }
}

/// Finds what is missing. Changes nothing.
pub fn examine(
    connection: &mut Connection,
    config: &Config,
    tables: &[Table],
    known: Option<&Position>,
) -> Result<Inspection> {
    let server = connection.one(
        "SELECT current_setting('server_version_num'), current_setting('wal_level'), current_user,
                rolsuper OR rolreplication OR EXISTS (SELECT FROM pg_roles
                  WHERE rolname = 'rds_replication' AND pg_has_role(oid, 'USAGE')),
                has_database_privilege(current_database(), 'CREATE'), current_setting('max_replication_slots'),
                (SELECT count(*) FROM pg_replication_slots)
         FROM pg_roles WHERE rolname = current_user",
    )?;
    let (mut found, user) = (Inspection::default(), identifier(server.text(2)));
    let problems = &mut found.problems;
    let known = known.filter(|position| position.lsn > 0);
    if server.number::<u32>(0)? < OLDEST_VERSION {
        problems.push(Error::new("setup", "Weir needs Postgres 14 or later"));
    }
    if server.text(1) != "logical" {
        let message = format!("wal_level is `{}`, and must be `logical`", server.text(1));
        problems.push(problem(message, "ALTER SYSTEM SET wal_level = logical;\nand restart the server"));
    }
    if !server.flag(3) {
        problems.push(problem(
            format!("the user {user} may not replicate"),
            format!("ALTER ROLE {user} WITH REPLICATION;"),
        ));
    }
    let (most, used): (u32, u32) = (server.number(5)?, server.number(6)?);
    if known.is_none() && used >= most {
        let sql = format!("ALTER SYSTEM SET max_replication_slots = {};\nand restart the server", most + 10);
        problems.push(problem(format!("all {most} replication slots are in use"), sql));
    }
    tables.iter().for_each(|table| examine_table(table, &user, true, &mut found));
    let publication = Publication::find(connection, config, tables, known)?;
    let (name, problems) = (&publication.name, &mut found.problems);
    let may_change = *name == config.own_name
        && publication.lacks.iter().all(|table| table.owned)
        && (publication.owned || !publication.exists && server.flag(4));
    if publication.lacks_operations {
        let sql = format!(
            "ALTER PUBLICATION {} SET (publish = 'insert, update, delete, truncate');",
            identifier(name)
        );
        problems.push(problem(format!("the publication `{name}` leaves out some kinds of change"), sql));
    }
    if publication.via_root && tables.iter().any(Table::is_partitioned) {
        let sql = format!("ALTER PUBLICATION {} SET (publish_via_partition_root = false);", identifier(name));
        problems.push(problem(
            format!("the publication `{name}` would not tell when one partition is truncated"),
            sql,
        ));
    }
    if publication.filters {
        let error = Error::new("setup", format!("the publication `{name}` leaves out some rows or columns"));
        problems.push(error.fix("name one that publishes everything, and filter in a transformation"));
    }
    if known.is_some() && config.publication_is_required && *name != config.offered_publication {
        problems.push(Error::new(
            "setup",
            format!("'{PUBLICATION}' cannot change from `{name}` once a flow has run"),
        ));
    }
    let suggested = if publication.exists { name } else { &config.offered_publication };
    match (known, publication.statement(suggested)) {
        (Some(_), _) if !publication.exists => {
            problems.push(lost(config, format!("its publication `{name}` was dropped")))
        }
        (_, Some(sql)) if !may_change => {
            let tables = names::list(&publication.lacks.iter().map(|table| table.name()).collect::<Vec<_>>());
            problems.push(problem(
                format!("no publication for the flow has {tables}, and {user} is not the one to add that"),
                sql,
            ));
        }
        _ => {}
    }
    problems.extend(known.map(|position| slot_problem(connection, config, position)).transpose()?.flatten());
    Ok(found)
}

/// What is wrong with a table's key, which keeps it out of the publication.
pub fn key_problem(table: &Table) -> Option<Error> {
    // Once such a table is published, Postgres refuses its updates and deletes.
    let anonymous = table.leaves.iter().filter(|leaf| leaf.identity.as_ref().is_some_and(Vec::is_empty));
    let statements: Vec<String> =
        anonymous.map(|leaf| format!("ALTER TABLE {} REPLICA IDENTITY FULL;", leaf.sql_name)).collect();
    let (name, sql_name) = (table.name(), table.sql_name());
    let lack = problem(
        format!("{name} has no primary key or replica identity by which to tell its updates and deletes"),
        format!("{}\nor give it a key: ALTER TABLE {sql_name} ADD PRIMARY KEY (…);", statements.join("\n")),
    );
    table.problem.clone().or((!statements.is_empty()).then(|| lack.of_table(name).waiting()))
}

/// `follows`: its changes are read too.
pub fn examine_table(table: &Table, user: &str, follows: bool, found: &mut Inspection) {
    let (name, known) = (table.name(), found.problems.len());
    let unreadable = table
        .leaves
        .iter()
        .filter(|leaf| !leaf.readable)
        .map(|leaf| format!("GRANT SELECT ON {} TO {user};", leaf.sql_name));
    let usage = (!table.schema_usable)
        .then(|| format!("GRANT USAGE ON SCHEMA {} TO {user};", identifier(&table.path[1])));
    let grants: Vec<String> = usage.into_iter().chain(unreadable).collect();
    if !grants.is_empty() {
        found.problems.push(problem(format!("{user} may not read {name}"), grants.join("\n")));
    }
    if follows && table.is_partitioned() && !table.readable {
        found.warnings.push(format!(
            "{name}: a large value that an update leaves out cannot be read again, which would fail the table; run:\n\
             GRANT SELECT ON {} TO {user};",
            table.sql_name()
        ));
    }
    if table.leaves.iter().any(|leaf| leaf.policed) {
        let message = format!("row-level security hides rows of {name} from {user}");
        found.problems.push(problem(message, format!("ALTER ROLE {user} BYPASSRLS;")));
    }
    for leaf in table.leaves.iter().filter(|leaf| follows && !leaf.logged) {
        found.problems.push(problem(
            format!("{} is not in the write-ahead log", leaf.sql_name),
            format!("ALTER TABLE {} SET LOGGED;", leaf.sql_name),
        ));
    }
    found.warnings.extend(table.warnings.iter().cloned());
    if table.has_heirs {
        found.warnings.push(format!(
            "{name}: the rows of tables that inherit from it are left out; list those tables too"
        ));
    }
    if let Some(column) = table.key.iter().find(|column| table.generated.contains(column)) {
        let error = Error::new(
            "setup",
            format!(
                "the key of {name} has the generated column `{column}`, which Postgres does not replicate"
            ),
        );
        found.problems.push(error.fix("give the table a key of plain columns"));
    }
    if !table.generated.is_empty() {
        let columns = names::list(&table.generated);
        found.warnings.push(format!(
            "{name}: Postgres does not replicate generated columns, \
             so {columns} is left out; compute it in a transformation"
        ));
    }
    found.problems[known..].iter_mut().for_each(|problem| problem.table = Some(name.as_str().into()));
}

fn lost(config: &Config, why: String) -> Error {
    Error::new("slot-lost", format!("changes in the source are lost to this flow: {why}"))
        .fix(&config.rebuild_advice)
}

pub fn slot_problem(
    connection: &mut Connection,
    config: &Config,
    position: &Position,
) -> Result<Option<Error>> {
    let slot = &config.own_name;
    let sql = format!(
        "SELECT wal_status, confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name = {} \
         AND database = current_database()",
        literal(slot)
    );
    let why = match connection.query(&sql)?.pop() {
        None => "no longer exists".into(),
        Some(row) if row.text(0) == "lost" => "was invalidated, and its log removed".into(),
        Some(row) if row.lsn(1)? > position.oldest_needed() => {
            format!(
                "has moved on to {}, and the flow is at {}",
                row.text(1),
                lsn_text(position.oldest_needed())
            )
        }
        Some(_) => return Ok(None),
    };
    Ok(Some(lost(config, format!("its replication slot `{slot}` {why}"))))
}

/// Makes sure that the flow's publication has `tables`, and notes those that it may have left out for a while.
pub fn publish(
    connection: &mut Connection,
    config: &Config,
    tables: &[Table],
    position: &mut Position,
    notes: &mut Vec<String>,
) -> Result<()> {
    let mut publication = Publication::find(connection, config, tables, Some(position))?;
    position.publication.clone_from(&publication.name);
    if let Some(sql) = publication.statement(&publication.name) {
        connection.query(&sql)?;
        publication = Publication::find(connection, config, tables, Some(position))?;
    }
    for (table, stamp) in tables.iter().zip(publication.stamps) {
        let Some(state) = position.tables.iter_mut().find(|state| state.name == table.name()) else {
            continue;
        };
        if std::mem::replace(&mut state.published_as, stamp) != state.published_as {
            state.mark_stale("its publication was altered, or lacked it for a while", notes);
        }
    }
    Ok(())
}

/// Ends the session that holds the slot: that of a process that is dead, fenced, or running a dropped flow.
pub fn free_slot(connection: &mut Connection, config: &Config) -> Result<()> {
    let (slot, deadline) = (literal(&config.own_name), Instant::now() + Duration::from_secs(10));
    let sql = format!(
        "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE slot_name = {slot} AND active"
    );
    while !connection.query(&sql)?.is_empty() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

fn drop_slot_statement(config: &Config) -> String {
    format!(
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = {};",
        literal(&config.own_name)
    )
}

pub fn drop_slot(connection: &mut Connection, config: &Config) -> Result<()> {
    free_slot(connection, config)?;
    connection.query(&drop_slot_statement(config)).map(drop)
}

pub fn release(config: &Config) -> Result<()> {
    let drop_publication = format!("DROP PUBLICATION IF EXISTS {};", identifier(&config.own_name));
    let release = || {
        let mut connection = Connection::open(&config.address()?, false)?;
        drop_slot(&mut connection, config)?;
        connection.query(&drop_publication).map(drop)
    };
    let by_hand = format!(
        "the slot keeps the server's log from being removed; run in the source:\n{}\n{drop_publication}",
        drop_slot_statement(config)
    );
    release().map_err(|error| error.fix(by_hand))
}
