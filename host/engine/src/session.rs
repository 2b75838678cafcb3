//! Carries out one user's statements.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use weir_core::{Error, Located, Place, Result, names};
use weir_lake::Snapshot;
use weir_sql::{Alteration, DEFAULT_DATABASE, Kind, Statement};

use crate::catalog::{Catalog, Entry};
use crate::explain::Explanation;
use crate::flow::{self, Checkpoints};
use crate::listings::{self, Columns, Properties};
use crate::query::{QueryMemory, Rows, visible_schema};
use crate::tables::TableName;
use crate::views::binding::Origin;
use crate::{Project, cluster, views};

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
    /// The same, and to how many rows of a table.
    Changed(String, usize),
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
                Answer::Done(message) | Answer::Changed(message, _) => {
                    message.lines().try_for_each(|line| output.done(line))
                }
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
            Statement::ChangeRows(table, change) => self.change_rows(table, change),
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
            Statement::ShowRebuilds => listings::rebuilds(&[]),
            Statement::Trace(_) => flow::trace::columns(&[]),
            Statement::ExplainFlow(_) => flow::placement::columns(&[]),
            Statement::Explain(_) => Explanation::default().into_columns(),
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
            Statement::Trace(_) | Statement::Explain(_) if self.is_reader => {
                return Err(Error::new(
                    "permission",
                    "this user cannot see rows as they were before masking",
                ));
            }
            Statement::Trace(key) => project.trace(&catalog, key)?,
            Statement::ExplainFlow(name) => {
                flow::placement::columns(&project.explain_flow(&catalog, catalog.require(Kind::Flow, name)?)?)
            }
            Statement::Explain(alter) => self.explain(&catalog, alter)?,
            Statement::ShowRebuilds => listings::rebuilds(
                &project.describe_rebuilds(&catalog)?.into_iter().map(censored).collect::<Vec<_>>(),
            ),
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
                let history = match catalog.require_logic(name)? {
                    flow if flow.definition.query().is_none() => {
                        Checkpoints::new(project, &flow.id)?.load()?.history
                    }
                    view => project.member_record(&catalog, view)?.history,
                };
                listings::syncs(&Vec::from(history.0))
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
                listings::properties(&censored(project.describe_default_cluster(&catalog)))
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
                if let Some(flow) = catalog()?.find(*kind, name).filter(|_| *with_tables) {
                    let (catalog, tables) = (catalog()?, format!("table of the {}", flow.title()));
                    views::refuse_if_read(&catalog, &tables, project.origins_of(&catalog, flow))?;
                }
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
                    lines.push(project.drop_table(&catalog()?, &record.shape.destination, &name.place)?);
                }
                Ok(lines.join("\n"))
            }
            Statement::DropTable { database, name, if_exists } => {
                let database_name = database.as_ref().map_or(DEFAULT_DATABASE, |it| it.as_str()).into();
                let exact = TableName { database: database_name, table: name.value.clone() };
                match if catalog()?.owner_of(&exact).is_some() {
                    Ok(exact)
                } else {
                    self.table(database.as_ref(), name)
                } {
                    Err(error) if *if_exists && error.code == "unknown-name" => {
                        Ok(format!("there is no table {}", name.value))
                    }
                    found => project.drop_table(&catalog()?, &found?, &name.place),
                }
            }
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
            Statement::Purge(key) => project.purge(key, cancelled),
            Statement::AlterQuery { .. } | Statement::AlterColumns(..) | Statement::Swap(..) => {
                project.alter_object(statement, cancelled)
            }
            Statement::CancelRebuild(name) => match catalog()?.require_logic(name)?.definition.kind() {
                Kind::Flow => project.cancel_rebuild(name, cancelled),
                _ => project.cancel_build(name),
            },
            Statement::Flush => {
                project.flush(|_| true, cancelled).map(|()| "views and sinks have caught up".into())
            }
            _ => Err(Error::bug("not a change")),
        }
    }
}

impl Project {
    fn drop_table(&self, catalog: &Catalog, table: &TableName, place: &Place) -> Result<String> {
        if table.is_journal() {
            return self.clear_journal(catalog, &table.table, true);
        }
        let is_quarantine = |it: &&Entry| *table == TableName::quarantine(&it.definition.name);
        let writer = catalog.all(Kind::Flow).chain(catalog.views_and_sinks()).find(is_quarantine);
        match writer.or_else(|| self.writer_of(catalog, table)) {
            Some(own) if own.definition.kind() == Kind::Table => {
                let name = Located { value: own.definition.name.value.clone(), place: place.clone() };
                self.drop_object(Kind::Table, &name, true)?;
            }
            Some(writer) => {
                let (kind, name) = (writer.definition.kind().name().to_uppercase(), &writer.definition.name);
                let error =
                    Error::new("in-use", format!("the table {table} is written by the {}", writer.title()));
                return Err(error.fix(format!("DROP {kind} {} first", names::quoted(name))));
            }
            None => {
                views::refuse_if_read(catalog, &format!("table {table}"), vec![Origin::Table(table.clone())])?
            }
        }
        table.delete(&self.lake).map(|()| format!("dropped table {table}"))
    }
}
