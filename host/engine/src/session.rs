//! Carries out one user's statements.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use weir_core::{Error, Located, Result, names};
use weir_lake::Snapshot;
use weir_sql::{Alteration, Kind, Statement};

use crate::catalog::Catalog;
use crate::flow::{self, Checkpoints};
use crate::listings::{self, Columns, Properties};
use crate::query::{QueryMemory, Rows, visible_schema};
use crate::tables::TableName;
use crate::{Project, cluster};

/// Where the results of statements go.
pub trait Output {
    fn rows(
        &mut self,
        schema: &SchemaRef,
        batches: &mut dyn Iterator<Item = Result<RecordBatch>>,
    ) -> Result<()>;
    /// Of a statement that gives no rows.
    fn done(&mut self, message: &str) -> Result<()>;
}

pub enum Answer {
    Rows(Rows),
    /// What was done, a line for each thing.
    Done(String),
}

pub struct Session {
    pub(crate) project: Project,
    pub memory: QueryMemory,
    /// The longest that a query may take.
    pub timeout: Option<Duration>,
    /// It changes nothing, and sees no row as it was before masking.
    pub is_reader: bool,
    /// Once set, it ends a query, or the wait for a flow.
    pub cancelled: Arc<AtomicBool>,
}

impl Session {
    /// With every right and no limit.
    pub fn new(project: Project) -> Self {
        Self {
            project,
            memory: QueryMemory::default(),
            timeout: None,
            is_reader: false,
            cancelled: Arc::default(),
        }
    }

    /// Runs statements one by one, and stops at the first that fails. `origin` names the text in errors.
    pub fn execute_all(&self, origin: &str, text: &str, output: &mut dyn Output) -> Result<()> {
        weir_sql::parse(origin, text)?.iter().try_for_each(|statement| {
            let outcome = self.execute(statement).and_then(|answer| match answer {
                Answer::Rows(mut rows) => output.rows(&rows.schema.clone(), &mut rows),
                Answer::Done(message) => message.lines().try_for_each(|line| output.done(line)),
            });
            outcome.map_err(|error| error.at(&statement.place))
        })
    }

    pub fn execute(&self, statement: &Statement) -> Result<Answer> {
        match statement {
            Statement::Query(sql) => self.query(sql).map(Answer::Rows),
            _ if statement.only_reads() => {
                Ok(Answer::Rows(Rows::of(RecordBatch::try_from_iter(self.list(statement)?)?)))
            }
            _ if self.is_reader => {
                Err(Error::new("permission", "this user can only read").fix("log in as `weir`"))
            }
            _ => self.change(statement).map(Answer::Done),
        }
    }

    /// The columns that a statement will give, if any. Nothing is run.
    pub fn columns(&self, statement: &Statement) -> Result<Option<SchemaRef>> {
        let columns = match statement {
            Statement::Query(sql) => return self.query(sql).map(|rows| Some(rows.schema.clone())),
            Statement::ShowSyncs(_) => listings::syncs(&[]),
            Statement::ShowFlowTables(_) => listings::flow_tables(&[]),
            Statement::ShowJournals => listings::journals(&[]),
            Statement::Show(kind) => listings::objects(*kind, &[]),
            Statement::ShowTables => listings::tables(&self.project, &[]),
            Statement::ShowCreate(..) => listings::statements(&[]),
            Statement::ShowPlugins => listings::plugins(&[]),
            Statement::Describe(..) | Statement::DescribePlugin(_) => {
                listings::properties(&Properties::default())
            }
            Statement::DescribeTable { .. } => listings::columns(&[]),
            _ => return Ok(None),
        };
        Ok(Some(RecordBatch::try_from_iter(columns)?.schema()))
    }

    /// The tables that this user may read, journals included.
    pub fn tables(&self) -> Result<Vec<TableName>> {
        let all = [TableName::all(&self.project.lake)?, TableName::journals(&self.project.lake)?].concat();
        Ok(all.into_iter().filter(|table| !(self.is_reader && table.is_raw())).collect())
    }

    /// Of one of [`Self::tables`].
    pub fn schema(&self, table: &TableName) -> Result<SchemaRef> {
        Ok(visible_schema(table, &Snapshot::load(table.store(&self.project.lake)?)?))
    }

    fn table(&self, database: Option<&Located>, name: &Located) -> Result<TableName> {
        TableName::resolve(&self.project.lake, database.map(|name| name.as_str()), name, !self.is_reader)
            .map_err(|error| error.at(&name.place))
    }

    fn list(&self, statement: &Statement) -> Result<Columns> {
        let (project, catalog) = (&self.project, Catalog::load(&self.project.lake)?);
        let censored = |mut properties: Properties| {
            if self.is_reader {
                properties.hide_errors();
            }
            properties
        };
        Ok(match statement {
            Statement::ShowJournals if self.is_reader => {
                return Err(Error::new("permission", "this user cannot see journals"));
            }
            Statement::ShowJournals => listings::journals(&project.journals(&catalog)?),
            Statement::ShowPlugins => listings::plugins(&project.describe_plugins()?),
            Statement::DescribePlugin(name) => {
                let catalog = project.catalog_with_plugins()?;
                listings::properties(&project.describe_plugin(&catalog, catalog.require_plugin(name)?)?)
            }
            Statement::ShowFlowTables(name) => {
                let mut tables = project.flow_tables(&catalog, catalog.require(Kind::Flow, name)?)?;
                tables.iter_mut().filter(|_| self.is_reader).for_each(|table| table.status.error = None);
                listings::flow_tables(&tables)
            }
            Statement::ShowSyncs(name) => {
                let checkpoint = Checkpoints::new(project, &catalog.require(Kind::Flow, name)?.id)?.load()?;
                listings::syncs(&Vec::from(checkpoint.history.0))
            }
            Statement::Show(kind) => listings::objects(
                *kind,
                &project.describe_all(&catalog, *kind)?.into_iter().map(censored).collect::<Vec<_>>(),
            ),
            Statement::ShowTables => listings::tables(
                project,
                &self.tables()?.into_iter().filter(|it| !it.is_journal()).collect::<Vec<_>>(),
            ),
            Statement::ShowCreate(kind, name) => {
                cluster::refuse_default(*kind, name)?;
                listings::statements(&[catalog.require(*kind, name)?])
            }
            Statement::Describe(kind, name) if cluster::refuse_default(*kind, name).is_err() => {
                listings::properties(&listings::default_cluster(&catalog))
            }
            Statement::Describe(kind, name) => {
                listings::properties(&censored(project.describe(&catalog, catalog.require(*kind, name)?)?))
            }
            Statement::DescribeTable { database, name } => {
                listings::columns(self.schema(&self.table(database.as_ref(), name)?)?.fields())
            }
            _ => return Err(Error::bug("not a listing")),
        })
    }

    fn change(&self, statement: &Statement) -> Result<String> {
        let (project, cancelled) = (&self.project, &*self.cancelled);
        let catalog = || Catalog::load(&project.lake);
        match statement {
            Statement::Create(definition, when_exists) => {
                let verb = if project.create(definition.clone(), *when_exists)? { "created" } else { "kept" };
                Ok(format!("{verb} {} {}", definition.kind(), definition.name.value))
            }
            Statement::Drop { kind, name, if_exists, with_tables } => {
                // A running flow could go on to write a table that is not known here yet.
                if *with_tables && project.link.is_some() && catalog()?.find(*kind, name).is_some() {
                    project.alter(name, &Alteration::Pause, cancelled)?;
                }
                // Only those that it has written: a table that it was refused is someone else's.
                let written = catalog()?
                    .find(*kind, name)
                    .filter(|_| *with_tables)
                    .map(|flow| Checkpoints::new(project, &flow.id)?.load());
                let written = written.transpose()?.unwrap_or_default().tables;
                let verb =
                    if project.drop_object(*kind, name, *if_exists)? { "dropped" } else { "there is no" };
                let mut lines = vec![format!("{verb} {kind} {}", name.value)];
                for record in written {
                    lines.push(project.drop_table(&catalog()?, &record.shape.destination)?);
                }
                Ok(lines.join("\n"))
            }
            Statement::DropTable { database, name, if_exists } => match self.table(database.as_ref(), name) {
                Err(error) if *if_exists && error.code == "unknown-name" => {
                    Ok(format!("there is no table {}", name.value))
                }
                found => project.drop_table(&catalog()?, &found?),
            },
            Statement::ClearJournal { name, drops, if_exists } => {
                match project.clear_journal(&catalog()?, name, *drops) {
                    Err(error) if *if_exists && error.code == "unknown-name" => {
                        Ok(format!("there is no journal {}", name.value))
                    }
                    done => done.map_err(|error| error.at(&name.place)),
                }
            }
            Statement::RestartTable { flow, table } => {
                Ok(format!("the flow {} will reload {}", flow.value, project.restart_table(flow, table)?))
            }
            Statement::Alter(flow, alteration) => project.alter(flow, alteration, cancelled),
            Statement::AlterPlugin(name, alteration) => project.alter_plugin(name, alteration),
            Statement::DropPlugin { name, if_exists } => project.drop_plugin(name, *if_exists),
            Statement::Replay { flow, set, condition } => {
                project.settle(flow, Some(set), condition.as_ref(), cancelled)
            }
            Statement::Discard { flow, condition } => {
                project.settle(flow, None, condition.as_ref(), cancelled)
            }
            Statement::Purge { flow, table, key } => project.purge(flow, table.as_ref(), key, cancelled),
            _ => Err(Error::bug("not a change")),
        }
    }
}

impl Project {
    fn drop_table(&self, catalog: &Catalog, table: &TableName) -> Result<String> {
        if table.is_journal() {
            return self.clear_journal(catalog, &table.table, true);
        }
        for entry in catalog.all(Kind::Flow) {
            let name = &entry.definition.name.value;
            if *table == TableName::quarantine(name) || flow::destinations(self, entry)?.contains(table) {
                let error =
                    Error::new("in-use", format!("the table {table} is written by the flow `{name}`"));
                return Err(error.fix(format!("DROP FLOW {} first", names::quoted(name))));
            }
        }
        table.store(&self.lake)?.clear().map(|()| format!("dropped table {table}"))
    }
}
