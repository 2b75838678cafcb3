//! What Postgres's catalog says about a flow's tables.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::{Field, Schema};
use serde::{Deserialize, Serialize};
use weir_core::source::{Natives, SourceTable};
use weir_core::{Error, Located, Result, names};
use weir_database::{Candidate, Kept, Selection, with_before_images};

use crate::config::Config;
use crate::values::{Kind, native};
use crate::wire::{Connection, Row, identifier};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    /// Stays through a rename. 0 once the column is dropped.
    pub number: i16,
    /// Changes when the column is altered, and not when its table is only vacuumed or truncated.
    pub revision: u32,
    pub type_oid: u32,
    pub type_modifier: i32,
    pub type_name: String,
    pub kind: Kind,
}

/// A table that holds rows: the table itself, or one of its partitions.
#[derive(Debug, Clone)]
pub struct Leaf {
    pub oid: u32,
    pub sql_name: String,
    /// Changes when the table is rewritten.
    pub file: u32,
    /// It joined its partitioned table after it was made, so it may have brought rows.
    pub attached: bool,
    /// Changes when it is detached and attached again.
    pub link: String,
    pub readable: bool,
    /// Row security would hide rows from the copy.
    pub policed: bool,
    pub logged: bool,
    /// It is not a view or a foreign table, and so has pages.
    pub is_heap: bool,
    /// The columns that a delete carries; `None` for all.
    pub identity: Option<Vec<String>>,
}

#[derive(Debug, Clone)]
pub struct Table {
    pub oid: u32,
    pub path: [String; 3],
    pub columns: Vec<Column>,
    /// Columns whose default gives rows a value without a change in the stream.
    pub with_default: Vec<String>,
    /// Columns that the stream does not carry.
    pub generated: Vec<String>,
    pub key: Vec<String>,
    /// Such a key may be held by two rows within a transaction, so changes cannot be applied by it.
    pub key_is_deferrable: bool,
    pub has_heirs: bool,
    pub owned: bool,
    pub schema_usable: bool,
    /// By its own name, whatever its partitions allow.
    pub readable: bool,
    pub leaves: Vec<Leaf>,
    nullable: Vec<String>,
    pub kept: Kept,
    /// The columns that are not kept.
    pub excluded: Vec<Column>,
    /// What is wrong with its logical key.
    pub problem: Option<Error>,
    pub warnings: Vec<String>,
    natives: Natives,
    /// As [`Choice::mapped_key`](weir_database::Choice::mapped_key) gives it.
    pub mapped_key: Vec<String>,
    /// Its updates come with the values from before them.
    pub has_images: bool,
}

impl Table {
    pub fn name(&self) -> String {
        self.path.join(".")
    }

    pub fn is_partitioned(&self) -> bool {
        self.leaves.iter().all(|leaf| leaf.oid != self.oid)
    }

    pub fn sql_name(&self) -> String {
        format!("{}.{}", identifier(&self.path[1]), identifier(&self.path[2]))
    }

    /// Applies the flow's logical key and column filter.
    fn choose(&mut self, config: &Config) {
        let candidate = |name, kind: Option<&Column>| Candidate {
            name,
            nullable: self.nullable.iter().any(|it| it == name),
            float: kind.is_some_and(|it| matches!(it.kind, Kind::Float32 | Kind::Float64)),
            large: kind.is_some_and(|it| ["bytea", "json", "jsonb", "xml"].contains(&it.type_name.as_str())),
            computed: kind.is_none(),
        };
        let plain = self.columns.iter().map(|column| candidate(&column.name, Some(column)));
        let columns: Vec<Candidate> =
            plain.chain(self.generated.iter().map(|name| candidate(name, None))).collect();
        match config.choice.key(&self.path, &columns, (&self.key, true), &mut self.warnings) {
            Ok(key) => (self.key_is_deferrable, self.key) = (self.key_is_deferrable && key.is_empty(), key),
            Err(problem) => self.problem = Some(problem),
        }
        self.kept = config.choice.kept(&self.path, &columns, &self.key, &mut self.warnings);
        self.excluded = self.columns.extract_if(.., |column| !self.kept.has(&column.name)).collect();
        self.generated.retain(|name| self.kept.has(name));
        self.mapped_key = config.choice.mapped_key(&self.path).to_vec();
        self.has_images = config.choice.needs_before(&self.path, &self.key);
    }

    pub fn announcement(&self, columns: &[Column], stay: u64) -> SourceTable {
        let fields: Vec<Field> =
            columns.iter().map(|column| Field::new(&column.name, column.kind.data_type(), true)).collect();
        let partial: Vec<(&Leaf, &Vec<String>)> =
            self.leaves.iter().filter_map(|leaf| Some((leaf, leaf.identity.as_ref()?))).collect();
        let delete_carries = partial.first().map(|(_, first)| {
            let everywhere =
                first.iter().filter(|name| partial.iter().all(|(_, identity)| identity.contains(name)));
            let statements = partial
                .iter()
                .map(|(leaf, _)| format!("ALTER TABLE {} REPLICA IDENTITY FULL;", leaf.sql_name));
            (everywhere.cloned().collect(), statements.collect::<Vec<_>>().join("\n"))
        });
        let (name, path) = (self.name().into(), Some(self.path.clone()));
        let schema = Schema::new(fields);
        SourceTable {
            name,
            path,
            schema: if self.has_images { with_before_images(&schema) } else { Arc::new(schema) },
            natives: self.natives.clone(),
            key: self.key.clone(),
            delete_carries,
            stay,
            revision: columns
                .iter()
                .map(|it| format!("{}:{}:{} ", it.number, it.type_oid, it.type_modifier))
                .collect(),
        }
    }
}

/// The stream can tell of a commit a moment before other sessions see it.
pub fn wait_until_visible(connection: &mut Connection, transactions: &[u32]) -> Result<()> {
    let ids = transactions.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
    let sql = format!(
        "SELECT FROM pg_locks WHERE locktype = 'transactionid' AND granted \
         AND transactionid = ANY('{{{ids}}}'::xid[])"
    );
    for _ in 0..600 {
        if connection.query(&sql)?.is_empty() {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    Err(Error::retry("postgres", "a transaction in the stream is still waiting for a synchronous standby"))
}

/// Domains are their base types. A type that is gone was printed.
pub fn kind_of(connection: &mut Connection, oid: u32, modifier: i32) -> Result<Kind> {
    let plain = Kind::of(oid, modifier);
    if plain != Kind::Printed || [114, 1700, 2950, 3802].contains(&oid) {
        return Ok(plain);
    }
    let sql = format!(
        "SELECT t.typbasetype, t.typtypmod, coalesce(e.oid, 0), ascii(coalesce(e.typdelim, ',')::text)
         FROM pg_type t LEFT JOIN pg_type e ON e.typarray = t.oid WHERE t.oid = {oid}"
    );
    let Some(row) = connection.query(&sql)?.pop() else { return Ok(plain) };
    Ok(match (row.number(0)?, row.number(2)?) {
        (0, 0) => plain,
        (0, item) => match kind_of(connection, item, modifier)? {
            Kind::Array(..) => plain,
            item => Kind::Array(Box::new(item), row.number(3)?),
        },
        (base, _) => kind_of(connection, base, row.number(1)?)?,
    })
}

fn find<'a>(candidates: &'a [Row], name: &Located<Vec<String>>, database: &str) -> Result<&'a Row> {
    let (schema, table) = match &name[..] {
        [other, _, _] if !names::same(other, database) => {
            let error = Error::new(
                "unknown-name",
                format!("the source's 'url' leads to the database `{database}`, not to `{other}`"),
            );
            return Err(error.at(&name.place).fix("make a source for each database"));
        }
        [.., schema, table] => (schema.as_str(), table.as_str()),
        _ => return Err(Error::bug("a table's name lacks its schema")),
    };
    let by = |same: fn(&str, &str) -> bool| {
        candidates.iter().find(|row| same(row.text(1), schema) && same(row.text(2), table))
    };
    by(|a, b| a == b).or_else(|| by(names::same)).ok_or_else(|| {
        let known = candidates.iter().map(|row| format!("{}.{}", row.text(1), row.text(2)));
        Error::unknown("table", &format!("{schema}.{table}"), known)
            .at(&name.place)
            .of_table(format!("{database}.{schema}.{table}"))
    })
}

/// The flow's tables as they are now, or as the connection's snapshot has them, without the `paused`.
pub fn describe(connection: &mut Connection, config: &Config, paused: &[Arc<str>]) -> Result<Vec<Table>> {
    let database = connection.one("SELECT current_database()")?.text(0).to_owned();
    let kinds = if config.choice.changes { "'r', 'p'" } else { "'r', 'p', 'f', 'v', 'm'" };
    let candidates = connection.query(&format!(
        "SELECT c.oid, n.nspname, c.relname, c.relispartition, pg_has_role(c.relowner, 'USAGE'),
          has_schema_privilege(n.oid, 'USAGE'),
                c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid), c.relkind IN ('v', 'm'),
                CASE WHEN c.relispartition THEN
                  (SELECT string_agg(relid::oid::text, ' ') FROM pg_partition_ancestors(c.oid) WHERE relid <> c.oid) END
         FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
         WHERE c.relkind IN ({kinds}) AND c.relpersistence <> 't' AND n.nspname NOT IN ('pg_catalog',
           'information_schema')
         ORDER BY 2, 3"
    ))?;
    let path = |row: &Row| [database.clone(), row.text(1).to_owned(), row.text(2).to_owned()];
    let chosen: Vec<&Row> = match &config.choice.selection {
        Selection::Named(names) => {
            let is_paused = |error: &Error| error.table.as_ref().is_some_and(|table| paused.contains(table));
            let found = names.iter().map(|name| find(&candidates, name, &database));
            found.filter(|found| !found.as_ref().is_err_and(is_paused)).collect::<Result<_>>()?
        }
        Selection::Pattern(pattern, _) => {
            let is_plain = |row: &&Row| !row.flag(3) && !row.flag(7);
            candidates.iter().filter(|row| is_plain(row) && pattern.is_match(&path(row).join("."))).collect()
        }
        Selection::Mapped(rules, _) => {
            let selected: Vec<&Row> =
                candidates.iter().filter(|row| rules.selects(&path(row), row.flag(7))).collect();
            // A partition is read as a part of its table, if that is selected.
            let oids: HashSet<&str> = selected.iter().map(|row| row.text(0)).collect();
            selected
                .into_iter()
                .filter(|row| !row.text(8).split(' ').any(|above| oids.contains(above)))
                .collect()
        }
    };
    let mut tables: Vec<Table> = Vec::new();
    for row in chosen {
        let (oid, none) = (row.number(0)?, Vec::new);
        if tables.iter().all(|table| table.oid != oid) && !paused.contains(&path(row).join(".").into()) {
            let (owned, schema_usable, columns, leaves) = (row.flag(4), row.flag(5), Vec::new(), Vec::new());
            tables.push(Table {
                oid,
                path: path(row),
                columns,
                with_default: none(),
                generated: none(),
                key: none(),
                key_is_deferrable: false,
                readable: true,
                has_heirs: row.flag(6),
                owned,
                schema_usable,
                leaves,
                nullable: none(),
                kept: Kept::default(),
                excluded: Vec::new(),
                problem: None,
                warnings: none(),
                natives: Natives::new(),
                mapped_key: Vec::new(),
                has_images: false,
            });
        }
    }
    let oids = format!(
        "'{{{}}}'::oid[]",
        tables.iter().map(|table| table.oid.to_string()).collect::<Vec<_>>().join(",")
    );
    add_columns(connection, config, &mut tables, &oids)?;
    add_leaves(connection, &mut tables, &oids)?;
    tables.iter_mut().for_each(|table| table.choose(config));
    tables.sort_by_cached_key(|table| config.choice.turn(&table.path));
    Ok(tables)
}

/// SQL for the key columns of the first index on `table` that meets `condition`, as a JSON array.
fn index_columns(table: &str, condition: &str) -> String {
    format!(
        "(SELECT (SELECT json_agg(a.attname ORDER BY k.n) FROM unnest(i.indkey::int2[]) WITH ORDINALITY
          k(attnum, n)
                  JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = k.attnum
                    WHERE k.n <= i.indnkeyatts)
          FROM pg_index i WHERE i.indrelid = {table} AND i.indimmediate AND ({condition})
            ORDER BY i.indisreplident DESC LIMIT 1)"
    )
}

fn name_list(json: &str) -> Vec<String> {
    serde_json::from_str(json).unwrap_or_default()
}

fn add_columns(connection: &mut Connection, config: &Config, tables: &mut [Table], oids: &str) -> Result<()> {
    let rows = connection.query(&format!(
        "SELECT attrelid, attname, attnum, atttypid, atttypmod, format_type(atttypid, atttypmod),
          attgenerated <> '',
                atthasdef OR atthasmissing OR attidentity <> '' OR (SELECT typdefault IS NOT NULL
                  FROM pg_type WHERE oid = atttypid), xmin, attnotnull,
                (SELECT CASE typbasetype WHEN 0 THEN format_type(atttypid, atttypmod)
                  ELSE format_type(typbasetype, typtypmod) END FROM pg_type WHERE oid = atttypid)
         FROM pg_attribute WHERE attrelid = ANY({oids}) AND attnum > 0 AND NOT attisdropped
           ORDER BY attrelid, attnum"
    ))?;
    let mut kinds = std::collections::HashMap::new();
    for same in rows.chunk_by(|a, b| a.text(0) == b.text(0)) {
        let oid: u32 = same[0].number(0)?;
        let Some(table) = tables.iter_mut().find(|table| table.oid == oid) else { continue };
        for row in same {
            let (name, type_oid, type_modifier) = (row.text(1).to_owned(), row.number(3)?, row.number(4)?);
            if row.flag(6) && config.choice.changes {
                table.generated.push(name);
                continue;
            }
            let kind = match kinds.entry((type_oid, type_modifier)) {
                std::collections::hash_map::Entry::Occupied(known) => Kind::clone(known.get()),
                new => new.or_insert(kind_of(connection, type_oid, type_modifier)?).clone(),
            };
            table.natives.extend(config.choice.mappings().map(|_| (name.clone(), native(row.text(10)))));
            table.nullable.extend((!row.flag(9)).then(|| name.clone()));
            table.with_default.extend(row.flag(7).then(|| name.clone()));
            table.columns.push(Column {
                name,
                number: row.number(2)?,
                revision: row.number(8)?,
                type_oid,
                type_modifier,
                type_name: row.text(5).to_owned(),
                kind,
            });
        }
    }
    Ok(())
}

fn add_leaves(connection: &mut Connection, tables: &mut [Table], oids: &str) -> Result<()> {
    let key = index_columns("root", "i.indisprimary OR i.indisreplident");
    let deferrable =
        "EXISTS (SELECT FROM pg_index WHERE indrelid = root AND indisprimary AND NOT indimmediate)";
    let readable = "has_table_privilege(root, 'SELECT')";
    for row in
        connection.query(&format!("SELECT root, {key}, {deferrable}, {readable} FROM unnest({oids}) root"))?
    {
        let oid: u32 = row.number(0)?;
        for table in tables.iter_mut().filter(|table| table.oid == oid) {
            table.key = name_list(row.text(1));
            table.key_is_deferrable = row.flag(2) && table.key.is_empty();
            table.readable = row.flag(3);
        }
    }
    let identity = index_columns(
        "c.oid",
        "c.relreplident = 'd' AND i.indisprimary OR c.relreplident = 'i' AND i.indisreplident",
    );
    // Attaching a table updates all its columns, which are otherwise made by the same command as its type.
    let rows = connection.query(&format!(
        "WITH RECURSIVE tree(root, oid, link, attached) AS (
           SELECT root, root, '', false FROM unnest({oids}) root
           UNION ALL
           SELECT root, c.oid, link || '/' || i.xmin::text, attached OR NOT EXISTS (
             SELECT FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0 AND a.xmin = t.xmin
               AND a.cmin = t.cmin)
           FROM tree JOIN pg_inherits i ON i.inhparent = tree.oid JOIN pg_class c ON c.oid = i.inhrelid
             AND c.relispartition
           JOIN pg_type t ON t.oid = c.reltype)
         SELECT root, c.oid, n.nspname, c.relname, c.relfilenode, attached, has_table_privilege(c.oid,
           'SELECT'),
                c.relpersistence = 'p' AND c.relkind = 'r', c.relreplident = 'f', {identity},
                row_security_active(c.oid) OR row_security_active(root), link, c.relkind = 'r'
         FROM tree JOIN pg_class c ON c.oid = tree.oid AND c.relkind <> 'p'
           JOIN pg_namespace n ON n.oid = c.relnamespace
         ORDER BY c.oid"
    ))?;
    for row in rows {
        let root: u32 = row.number(0)?;
        let leaf = Leaf {
            oid: row.number(1)?,
            sql_name: format!("{}.{}", identifier(row.text(2)), identifier(row.text(3))),
            file: row.number(4)?,
            attached: row.flag(5),
            readable: row.flag(6),
            link: row.text(11).to_owned(),
            policed: row.flag(10),
            logged: row.flag(7),
            is_heap: row.flag(12),
            identity: (!row.flag(8)).then(|| name_list(row.text(9))),
        };
        tables.iter_mut().filter(|table| table.oid == root).for_each(|table| table.leaves.push(leaf.clone()));
    }
    Ok(())
}
