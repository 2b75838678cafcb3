//! A full load: tables and views in ranges of their key, without change data capture.

use std::sync::Arc;

use weir_core::source::{Inspection, SourceTable};
use weir_core::split::{self, Executors, Take};
use weir_core::{Class, Error, Result};
use weir_database::full_load::{self, Load, Loadable};
use weir_database::{Candidate, Choice};

use crate::catalog::{Catalog, Table};
use crate::config::Config;
use crate::connection::{Address, CHANGED, Connection, identifier};
use crate::database::isolation_warning;
use crate::keys::own_key;
use crate::lsn::Lsn;
use crate::position::Copy;
use crate::reading::{candidate, losses};
use crate::shape::{self, Column, Shape};
use crate::snapshot::{Order, Piece, Pool, Subject};
use crate::split::Split;
use crate::tables::{self, Review};

struct Found {
    table: Table,
    rows: Shape,
    own_key: Vec<i32>,
    /// The logical key, or else its own.
    key: Vec<i32>,
    /// Its place among the databases.
    database: usize,
}

struct Loading<'a> {
    config: &'a Config,
    batch_rows: usize,
    executors: Option<Arc<dyn Executors>>,
    /// Each with whether it is read under SNAPSHOT isolation.
    databases: Vec<(Address, bool)>,
    tables: Vec<Found>,
    /// The database that was last read.
    open: Option<(usize, Connection, Pool)>,
}

fn ids(table: &Table, names: &[String]) -> Vec<i32> {
    names.iter().filter_map(|name| Some(table.columns.iter().find(|it| it.name == *name)?.id)).collect()
}

impl Found {
    fn of(
        table: &Table,
        database: usize,
        catalog: &Catalog,
        config: &Config,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let (name, user) = (table.name(), identifier(&catalog.user));
        if !table.readable {
            let error = Error::new("setup", format!("{user} may not read {name}"));
            return Err(error.fix(format!(
                "run in {}: GRANT SELECT ON {} TO {user};",
                catalog.database,
                table.sql_name()
            )));
        }
        let own = own_key(table, &[], |_| true);
        let own_key = own.map(|index| index.columns.clone()).unwrap_or_default();
        let own_names: Vec<String> =
            own_key.iter().filter_map(|&id| Some(table.column(id)?.name.clone())).collect();
        let candidates: Vec<Candidate> =
            table.columns.iter().map(|it| Candidate { computed: false, ..candidate(it) }).collect();
        let key = config.choice.key(
            &table.path,
            &candidates,
            (&own_names, own.is_some_and(|it| it.primary)),
            warnings,
        )?;
        let (kept, key) = (config.choice.kept(&table.path, &candidates, &key, warnings), ids(table, &key));
        warnings.extend(
            losses(table, &kept, catalog, config).into_iter().flatten().map(|loss| format!("{name}: {loss}")),
        );
        let columns = table.columns.iter().filter(|it| kept.has(&it.name));
        let columns: Vec<Column> = columns
            .map(|it| Column { id: it.id, name: it.name.clone(), kind: it.kind.clone(), dropped: false })
            .collect();
        let rows = Shape::new(&name, &columns, &key, |id| Some(&table.column(id)?.name), config)?;
        Ok(Self { table: table.clone(), rows, own_key, key, database })
    }

    fn announcement(&self) -> SourceTable {
        SourceTable {
            name: self.rows.name.clone(),
            path: Some(self.table.path.clone()),
            schema: self.rows.schema.clone(),
            key: self.rows.key_names(&self.key),
            delete_carries: None,
            stay: 0,
            revision: String::new(),
            natives: self.rows.natives.clone(),
        }
    }
}

impl Loadable for Config {
    fn choice(&self) -> &Choice {
        &self.choice
    }

    fn begin(
        &self,
        batch_rows: usize,
        paused: &[Arc<str>],
        executors: Option<Arc<dyn Executors>>,
    ) -> Result<(Box<dyn Load + '_>, Inspection)> {
        let (address, mut found, mut paths) = (self.address()?, Inspection::default(), Vec::new());
        let (default_database, names) =
            tables::databases(&mut Connection::open(&address, None)?, &self.choice)?;
        let review = Review {
            config: self,
            default_database: &default_database,
            paused,
            announce: &|_| Ok(Vec::new()),
            newest: Lsn::default(),
        };
        let mut loading = Loading {
            config: self,
            batch_rows,
            executors,
            databases: Vec::new(),
            tables: Vec::new(),
            open: None,
        };
        for (database, name) in names.iter().enumerate() {
            let mut connection = Connection::open(&address, Some(name))?;
            let is_wanted =
                |it: &Table| it.is_view || self.choice.selection.includes(&it.path, &default_database);
            let catalog = Catalog::read(&mut connection, self, is_wanted)?;
            let (selected, missing) = review.selected(&catalog);
            found.problems.extend(missing);
            found.warnings.extend(
                (self.snapshot_isolation && !catalog.allows_snapshot).then(|| isolation_warning(name)),
            );
            loading
                .databases
                .push((connection.sibling_address(), self.snapshot_isolation && catalog.allows_snapshot));
            for table in selected {
                paths.push(table.path.clone());
                match Found::of(table, database, &catalog, self, &mut found.warnings) {
                    Ok(table) => loading.tables.push(table),
                    Err(problem) => found.problems.push(problem.of_table(table.name())),
                }
            }
        }
        found.judge(self.choice.selection.judge(&paths.iter().collect::<Vec<_>>()));
        found.tables = loading.tables.iter().map(Found::announcement).collect();
        Ok((Box::new(loading), found))
    }

    fn read_split(&self, split: serde_json::Value, take: Take) -> Result<serde_json::Value> {
        split::answer(split, |split: Split| split.read(self, take))
    }

    fn excluded(&self, table: &SourceTable) -> Vec<String> {
        self.choice.excluded(table, |name| shape::origin(&table.schema, name))
    }
}

impl Load for Loading<'_> {
    fn copy(
        &mut self,
        announced: &SourceTable,
        record_key: &[String],
        take: &mut dyn FnMut(full_load::Piece) -> Result<()>,
    ) -> Result<()> {
        let found = self
            .tables
            .iter()
            .find(|it| it.rows.name == announced.name)
            .ok_or_else(|| Error::bug("a table vanished"))?;
        let (Found { table, rows, own_key, key, database }, choice) = (found, &self.config.choice);
        let open = self.open.take().filter(|open| open.0 == *database).map(Ok).unwrap_or_else(|| {
            let (address, snapshot_isolation) = self.databases[*database].clone();
            let connection = Connection::open(&address, None)?;
            Ok::<_, Error>((
                *database,
                connection,
                Pool::new(self.config, address, snapshot_isolation, self.executors.clone()),
            ))
        });
        let ((_, connection, pool), extract) = (self.open.insert(open?), &choice.extract(announced)?);
        let record_key = &if record_key.is_empty() { key.clone() } else { ids(table, record_key) };
        let subject = Subject { index: 0, table, rows, key, record_key, extract };
        let order = Order::of(subject, own_key, self.batch_rows, self.config)?;
        let (at_once, mut copy, mut done) =
            (if extract.is_serial { 1 } else { 2 * pool.connections.len() }, Copy::default(), 0);
        let mut round = || {
            let mut chunks = Vec::new();
            while chunks.len() < at_once
                && let Some(chunk) = order.next(connection, subject, &copy)?
            {
                copy = chunk.copy.clone();
                chunks.push(chunk);
            }
            let read = pool.read(&chunks, self.batch_rows, |_, piece| match piece {
                Piece::Rows(rows) => take(full_load::Piece::Rows(rows.place(Lsn::default(), &mut done))),
                Piece::End(outcome) => {
                    let nulled = outcome?;
                    nulled.inspect(|column| {
                        tracing::warn!("{}: oversized values of `{column}` have become NULL", rows.name)
                    });
                    take(full_load::Piece::Reached((done as f64 / table.rows.max(1) as f64).min(1.0)))
                }
            });
            read.map(|()| !chunks.is_empty())
        };
        // The next try finds the table as it is then.
        let passing = |mut error: Error| {
            error.class = if error.code == CHANGED { Class::Retry } else { error.class };
            error
        };
        while round().map_err(passing)? {}
        Ok(())
    }
}
