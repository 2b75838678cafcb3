//! What a database's catalog says about its tables and their capture instances.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use weir_core::Result;
use weir_dms::mappings::Mappings;

use crate::config::Config;
use crate::connection::{Connection, Record, Ticks, identifier, literal};
use crate::lsn::Lsn;
use crate::script::{AUDIT_TABLE, Platform};
use crate::types::SqlType;

/// With more tables than this, it is quicker to describe every captured table than to list them.
const LISTED_TABLES: usize = 50;
const AZURE_SQL_DATABASE: i64 = 5;

#[derive(Debug, Clone)]
pub struct SourceColumn {
    pub id: i32,
    pub name: String,
    pub kind: SqlType,
    pub nullable: bool,
    pub computed: bool,
    /// Its alias type is hidden from the user.
    pub hidden_type: bool,
    pub masked: bool,
}

#[derive(Debug, Clone)]
pub struct Index {
    pub name: String,
    pub columns: Vec<i32>,
    pub unique: bool,
    pub clustered: bool,
    pub primary: bool,
    pub constraint: bool,
}

#[derive(Debug, Clone)]
pub struct Partitioning {
    pub function: String,
    pub column: i32,
    pub count: i32,
    /// Partitions are numbered anew when the function changes.
    pub modified: Ticks,
}

#[derive(Debug, Clone, Default)]
pub struct Table {
    pub id: i32,
    pub path: [String; 3],
    pub modified: Ticks,
    pub readable: bool,
    pub captured: bool,
    pub is_view: bool,
    /// The highest id that a column has had.
    pub last_column: i32,
    pub columns: Vec<SourceColumn>,
    /// Those that are enabled and have every row.
    pub indexes: Vec<Index>,
    pub partitioning: Option<Partitioning>,
    /// As the server counts them, which is nearly exact.
    pub rows: i64,
    /// The oldest first.
    pub instances: Vec<Instance>,
}

/// An instance that is made again under the same name is another.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct InstanceId {
    pub name: String,
    /// The change table.
    pub object: i32,
    pub created: Ticks,
}

#[derive(Debug, Clone)]
pub struct Captured {
    /// That of the source's column.
    pub id: i32,
    /// Its bit in the update mask, from 1.
    pub ordinal: usize,
    pub name: String,
    pub kind: SqlType,
}

#[derive(Debug, Clone)]
pub struct Instance {
    pub id: InstanceId,
    pub source: i32,
    /// It has every change from this on. `None` until the capture job has seen the instance.
    pub start: Option<Lsn>,
    pub allows_switch: bool,
    /// That of the change table, if the user may read it.
    pub modified: Option<Ticks>,
    pub columns: Vec<Captured>,
    pub has_command_id: bool,
    /// The statements that have altered its source table.
    pub history: Vec<(Lsn, String)>,
}

#[derive(Default)]
pub struct Catalog {
    pub database: String,
    pub user: String,
    pub collation: String,
    pub enabled: bool,
    pub platform: Platform,
    pub may_read_changes: bool,
    pub may_unmask: bool,
    pub allows_snapshot: bool,
    /// Every table that the user can see. Only those that were asked for have their columns and instances.
    pub tables: Vec<Table>,
    /// The instances of tables that the user cannot see.
    pub hidden: Vec<InstanceId>,
    /// The procedures that enable and disable an instance, if the user may run them.
    pub wrappers: [Option<String>; 2],
    pub stamp: String,
}

impl Table {
    pub fn name(&self) -> String {
        self.path.join(".")
    }

    pub fn sql_name(&self) -> String {
        format!("{}.{}", identifier(&self.path[1]), identifier(&self.path[2]))
    }

    pub fn partitions(&self) -> i32 {
        self.partitioning.as_ref().map_or(1, |it| it.count)
    }

    pub fn is_selected_by(&self, rules: &Mappings) -> bool {
        self.path[2] != AUDIT_TABLE && rules.selects(&self.path, self.is_view)
    }

    pub fn column(&self, id: i32) -> Option<&SourceColumn> {
        self.columns.iter().find(|column| column.id == id)
    }
}

impl Instance {
    pub fn column(&self, id: i32) -> Option<&Captured> {
        self.columns.iter().find(|column| column.id == id)
    }

    pub fn sql_name(&self) -> String {
        format!("cdc.{}", identifier(&format!("{}_CT", self.id.name)))
    }

    pub fn has_changes_after(&self, lsn: Lsn) -> bool {
        self.start.is_some_and(|start| start <= lsn.next())
    }
}

/// Changes when a captured table or a change table is made, altered or dropped, or a procedure appears.
pub fn stamp(connection: &mut Connection) -> Result<String> {
    let row = connection.one(
        "SELECT (SELECT SUM(CAST(CHECKSUM(object_id, modify_date) AS bigint)) FROM sys.tables \
         WHERE is_tracked_by_cdc = 1 OR schema_id = SCHEMA_ID(N'cdc')), (SELECT COUNT(*) FROM sys.procedures), \
         (SELECT COUNT(*) FROM cdc.change_tables WHERE start_lsn IS NOT NULL), (SELECT COUNT(*) FROM cdc.ddl_history)",
        &[],
    )?;
    Ok(format!("{:?}", [0, 1, 2, 3].map(|column| row.number(column))))
}

fn grouped(rows: &[Record]) -> HashMap<i32, Vec<&Record>> {
    let mut groups: HashMap<i32, Vec<&Record>> = HashMap::new();
    rows.iter().for_each(|row| groups.entry(row.id(0)).or_default().push(row));
    groups
}

impl Catalog {
    /// It takes several queries, so it is read again if it changed between them.
    pub fn read(
        connection: &mut Connection,
        config: &Config,
        wanted: impl Fn(&Table) -> bool,
    ) -> Result<Self> {
        let catalog = Self::read_once(connection, config, &wanted)?;
        if catalog.stamp.is_empty() || catalog.stamp == stamp(connection)? {
            return Ok(catalog);
        }
        // If it changes again, its stamp brings another review, and each query checks what it relies on.
        Self::read_once(connection, config, &wanted)
    }

    pub fn is_readable(&self) -> bool {
        self.enabled && self.may_read_changes
    }

    fn read_once(
        connection: &mut Connection,
        config: &Config,
        wanted: impl Fn(&Table) -> bool,
    ) -> Result<Self> {
        let own = connection.one(
            "SELECT name, USER_NAME(), collation_name, is_cdc_enabled, HAS_PERMS_BY_NAME(N'cdc', N'SCHEMA', N'SELECT'), \
             snapshot_isolation_state, DB_ID(N'rdsadmin'), DB_ID(N'gcloud_cloudsqladmin'), \
             CAST(SERVERPROPERTY('EngineEdition') AS int), HAS_PERMS_BY_NAME(QUOTENAME(name), N'DATABASE', N'UNMASK') FROM sys.databases WHERE name = DB_NAME()",
            &[],
        )?;
        let mut catalog = Self {
            database: own.text(0),
            user: own.text(1),
            collation: own.text(2),
            enabled: own.flag(3),
            may_unmask: own.flag(9),
            platform: match (own.flag(6), own.flag(7)) {
                (true, _) => Platform::Rds,
                (_, true) => Platform::CloudSql,
                _ if own.number(8) == AZURE_SQL_DATABASE => Platform::AzureSql,
                _ => Platform::OnPremises,
            },
            may_read_changes: own.flag(4),
            allows_snapshot: own.number(5) == 1,
            ..Self::default()
        };
        let follows = config.choice.changes;
        if follows && catalog.is_readable() {
            catalog.stamp = stamp(connection)?;
        }
        let mut tables = connection.query(
            "SELECT t.object_id, s.name, t.name, t.modify_date, t.is_tracked_by_cdc, \
             HAS_PERMS_BY_NAME(QUOTENAME(s.name) + N'.' + QUOTENAME(t.name), N'OBJECT', N'SELECT'), t.max_column_id_used \
             FROM sys.tables t JOIN sys.schemas s ON s.schema_id = t.schema_id WHERE t.is_ms_shipped = 0 ORDER BY s.name, t.name",
            &[],
        )?;
        if !follows {
            tables.extend(connection.query(
                "SELECT t.object_id, s.name, t.name, t.modify_date, 0, \
                 HAS_PERMS_BY_NAME(QUOTENAME(s.name) + N'.' + QUOTENAME(t.name), N'OBJECT', N'SELECT'), 0, 1 \
                 FROM sys.objects t JOIN sys.schemas s ON s.schema_id = t.schema_id \
                 WHERE t.type = 'V' AND t.is_ms_shipped = 0 ORDER BY s.name, t.name",
                &[],
            )?);
        }
        let table = |row: &Record| Table {
            is_view: row.flag(7),
            id: row.id(0),
            path: [catalog.database.clone(), row.text(1), row.text(2)],
            modified: row.time(3).unwrap_or_default(),
            captured: row.flag(4),
            readable: row.flag(5),
            last_column: row.id(6),
            ..Table::default()
        };
        catalog.tables = tables.iter().map(table).collect();
        let ids: Vec<String> = catalog
            .tables
            .iter()
            .filter(|it| (it.captured || !follows) && wanted(it))
            .map(|it| it.id.to_string())
            .collect();
        let among = |column: &str| match ids.len() {
            0 => "1 = 0".into(),
            1..=LISTED_TABLES => format!("{column} IN ({})", ids.join(", ")),
            _ => "1 = 1".into(),
        };
        if !follows {
            catalog.add_structure(
                connection,
                "sys.objects",
                &format!("t.is_ms_shipped = 0 AND {}", among("t.object_id")),
            )?;
        } else if catalog.is_readable() {
            catalog.add_structure(
                connection,
                "sys.tables",
                &format!("t.is_tracked_by_cdc = 1 AND {}", among("t.object_id")),
            )?;
            catalog.add_instances(connection, &among("i.source_object_id"))?;
            catalog.wrappers =
                [wrapper(connection, &config.wrappers[0])?, wrapper(connection, &config.wrappers[1])?];
        }
        Ok(catalog)
    }

    fn add_structure(&mut self, connection: &mut Connection, objects: &str, chosen: &str) -> Result<()> {
        let kind = SqlType::SELECTED;
        let keys = format!(
            "FROM {objects} t JOIN sys.indexes i ON i.object_id = t.object_id \
                    JOIN sys.index_columns k ON k.object_id = i.object_id AND k.index_id = i.index_id"
        );
        let results = connection.results::<4>(
            &format!(
                "SELECT t.object_id, c.column_id, c.name, c.is_nullable, c.is_computed, TYPE_NAME(c.user_type_id), c.is_masked, {kind} \
                 FROM {objects} t JOIN sys.columns c ON c.object_id = t.object_id WHERE {chosen} ORDER BY c.column_id;
                 SELECT t.object_id, i.index_id, i.name, i.is_unique, i.is_primary_key, i.is_unique_constraint, k.column_id {keys} \
                 WHERE {chosen} AND i.is_disabled = 0 AND i.has_filter = 0 AND i.is_hypothetical = 0 AND k.key_ordinal > 0 \
                 ORDER BY i.index_id, k.key_ordinal;
                 SELECT t.object_id, f.name, k.column_id, f.fanout, f.modify_date {keys} \
                 JOIN sys.partition_schemes s ON s.data_space_id = i.data_space_id \
                 JOIN sys.partition_functions f ON f.function_id = s.function_id \
                 WHERE {chosen} AND i.index_id <= 1 AND k.partition_ordinal = 1;
                 SELECT t.object_id, SUM(p.rows) FROM {objects} t JOIN sys.partitions p ON p.object_id = t.object_id \
                 WHERE {chosen} AND p.index_id <= 1 GROUP BY t.object_id"
            ),
            &[],
        )?;
        let mut results = results.each_ref().map(|rows| grouped(rows));
        for table in &mut self.tables {
            let [columns, indexes, partitions, counts] =
                results.each_mut().map(|groups| groups.remove(&table.id).unwrap_or_default());
            let column = |row: &Record| SourceColumn {
                id: row.id(1),
                name: row.text(2),
                nullable: row.flag(3),
                computed: row.flag(4),
                hidden_type: row.text(5).is_empty(),
                masked: row.flag(6),
                kind: SqlType::read(row, 7),
            };
            let index = |rows: &[&Record]| Index {
                name: rows[0].text(2),
                unique: rows[0].flag(3),
                clustered: rows[0].id(1) == 1,
                primary: rows[0].flag(4),
                constraint: rows[0].flag(5),
                columns: rows.iter().map(|row| row.id(6)).collect(),
            };
            table.columns = columns.into_iter().map(column).collect();
            table.indexes = indexes.chunk_by(|a, b| a.id(1) == b.id(1)).map(index).collect();
            table.partitioning = partitions.first().map(|row| Partitioning {
                function: row.text(1),
                column: row.id(2),
                count: row.id(3),
                modified: row.time(4).unwrap_or_default(),
            });
            table.rows = counts.first().map_or(0, |row| row.number(1));
        }
        Ok(())
    }

    fn add_instances(&mut self, connection: &mut Connection, among: &str) -> Result<()> {
        let kind = SqlType::SELECTED;
        let [instances, captured, stored, history] = connection.results(
            &format!(
                "SELECT i.object_id, i.source_object_id, i.capture_instance, i.create_date, i.start_lsn, i.partition_switch, o.modify_date \
                 FROM cdc.change_tables i LEFT JOIN sys.objects o ON o.object_id = i.object_id ORDER BY i.create_date;
                 SELECT i.object_id, c.column_id, c.column_ordinal, c.column_name FROM cdc.change_tables i \
                 JOIN cdc.captured_columns c ON c.object_id = i.object_id WHERE {among} ORDER BY c.column_ordinal;
                 SELECT i.object_id, c.name, {kind} FROM cdc.change_tables i JOIN sys.columns c ON c.object_id = i.object_id WHERE {among};
                 SELECT h.object_id, h.ddl_lsn, h.ddl_command FROM cdc.ddl_history h \
                 JOIN cdc.change_tables i ON i.object_id = h.object_id WHERE {among}"
            ),
            &[],
        )?;
        let mut parts = [&captured, &stored, &history].map(|rows| grouped(rows));
        let mut tables: BTreeMap<i32, &mut Table> =
            self.tables.iter_mut().map(|table| (table.id, table)).collect();
        for row in &instances {
            let id =
                InstanceId { object: row.id(0), name: row.text(2), created: row.time(3).unwrap_or_default() };
            let [captured, stored, history] =
                parts.each_mut().map(|groups| groups.remove(&id.object).unwrap_or_default());
            let stored: HashMap<String, SqlType> =
                stored.iter().map(|row| (row.text(1), SqlType::read(row, 2))).collect();
            let column = |row: &&Record| {
                let (name, ordinal) = (row.text(3), row.number(2) as usize);
                Some(Captured { id: row.id(1), ordinal, kind: stored.get(&name)?.clone(), name })
            };
            // A column that cannot be seen makes the whole change table unreadable, so that none is left out.
            let columns: Option<Vec<Captured>> = captured.iter().map(column).collect();
            let instance = Instance {
                source: row.id(1),
                start: row.lsn(4),
                allows_switch: row.flag(5),
                modified: row.time(6).filter(|_| columns.as_ref().is_some_and(|it| !it.is_empty())),
                columns: columns.unwrap_or_default(),
                has_command_id: stored.contains_key("__$command_id"),
                history: history.iter().map(|row| (row.lsn(1).unwrap_or_default(), row.text(2))).collect(),
                id,
            };
            match tables.get_mut(&instance.source) {
                Some(table) => table.instances.push(instance),
                None => self.hidden.push(instance.id),
            }
        }
        Ok(())
    }
}

/// The first of the procedures that the user may run.
fn wrapper(connection: &mut Connection, candidates: &[Vec<String>]) -> Result<Option<String>> {
    let names: Vec<String> = candidates
        .iter()
        .map(|parts| parts.iter().map(|it| identifier(it)).collect::<Vec<_>>().join("."))
        .collect();
    let tests: Vec<String> = names
        .iter()
        .map(|name| format!("HAS_PERMS_BY_NAME({}, N'OBJECT', N'EXECUTE')", literal(name)))
        .collect();
    let allowed = connection.one(&format!("SELECT {}", tests.join(", ")), &[])?;
    Ok(names.into_iter().enumerate().find(|(column, _)| allowed.flag(*column)).map(|(_, name)| name))
}
