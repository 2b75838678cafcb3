//! Carries out statements.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::SchemaRef;
use weir_core::source::{TableState, TableStatus};
use weir_core::{Error, Located, Result, names, types};
use weir_lake::Snapshot;
use weir_sql::{Body, Kind, Logic, Statement};

use crate::Project;
use crate::catalog::{Catalog, Entry, secrets};
use crate::flow::journal::statements::Journal;
use crate::flow::status::TableReport;
use crate::flow::{self, Checkpoints, status};
use crate::query::visible_schema;
use crate::tables::TableName;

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

type Columns = Vec<(&'static str, ArrayRef)>;

fn texts<T>(items: &[T], text: impl Fn(&T) -> Option<String>) -> ArrayRef {
    Arc::new(items.iter().map(text).collect::<StringArray>())
}

fn table_columns(tables: &[TableReport]) -> Columns {
    let numbers = |number: &dyn Fn(&TableStatus) -> Option<f64>| {
        let rounded = |it: &TableReport| number(&it.status).map(|number| (number * 1000.0).round() / 1000.0);
        Arc::new(tables.iter().map(rounded).collect::<Float64Array>()) as ArrayRef
    };
    let now = chrono::Utc::now().timestamp_micros();
    let lag = |it: &TableStatus| {
        let behind = it.behind_since.map(|since| (now - since).max(0) as f64 / 1e6);
        behind.or((it.state == TableState::Incremental).then_some(0.0))
    };
    vec![
        ("table", texts(tables, |it| Some(it.status.name.to_string()))),
        ("state", texts(tables, |it| Some(it.status.state.name().into()))),
        ("progress", numbers(&|it| it.progress)),
        ("lag", numbers(&lag)),
        ("error", texts(tables, |it| it.status.error.clone())),
        ("warning", texts(tables, |it| Some(it.status.warnings.join("\n")).filter(|text| !text.is_empty()))),
        ("destination", texts(tables, |it| it.destination.as_ref().map(TableName::to_string))),
    ]
}

fn journal_columns(journals: &[Journal]) -> Columns {
    let numbers = |number: fn(&Journal) -> Option<i64>| {
        Arc::new(journals.iter().map(number).collect::<Int64Array>()) as ArrayRef
    };
    let history = |it: &Journal| {
        if it.origin.as_ref().is_some_and(|origin| origin.complete) { "complete" } else { "incomplete" }
    };
    vec![
        ("name", texts(journals, |it| Some(it.name.table.clone()))),
        ("flow", texts(journals, |it| Some(it.origin.as_ref()?.flow.clone()))),
        ("source_table", texts(journals, |it| Some(it.origin.as_ref()?.source_table.to_string()))),
        ("generation", numbers(|it| it.generation)),
        ("rows", numbers(|it| Some(it.rows))),
        ("unmerged", numbers(|it| Some(it.unmerged))),
        (
            "safe_to_drop",
            Arc::new(journals.iter().map(|it| Some(it.is_safe_to_drop())).collect::<BooleanArray>()),
        ),
        ("history", texts(journals, |it| Some(history(it).into()))),
    ]
}

impl Project {
    /// Runs statements one by one, and stops at the first that fails. `origin` names the text in errors.
    pub fn execute(&self, origin: &str, text: &str, output: &mut dyn Output) -> Result<()> {
        let run =
            |Located { value, place }| self.execute_one(value, output).map_err(|error| error.at(&place));
        weir_sql::parse(origin, text)?.into_iter().try_for_each(run)
    }

    fn execute_one(&self, statement: Statement, output: &mut dyn Output) -> Result<()> {
        let catalog = || Catalog::load(&self.lake);
        let table = |database: &Option<Located>, name: &Located| {
            TableName::resolve(&self.lake, database.as_ref().map(|name| name.as_str()), name)
                .map_err(|error| error.at(&name.place))
        };
        let columns = match statement {
            Statement::Query(sql) => return self.query(&sql, output),
            Statement::Create(definition, when_exists) => {
                let what = format!("{} {}", definition.kind(), definition.name.value);
                return output.done(&format!(
                    "{} {what}",
                    if self.create(definition, when_exists)? { "created" } else { "kept" }
                ));
            }
            Statement::Drop { kind, name, if_exists, with_tables } => {
                // Only those that it has written: a table that it was refused is someone else's.
                let written = catalog()?
                    .find(kind, &name)
                    .filter(|_| with_tables)
                    .map(|flow| Checkpoints::new(self, &flow.id)?.load());
                let written = written.transpose()?.unwrap_or_default().tables;
                let verb = if self.drop_object(kind, &name, if_exists)? { "dropped" } else { "there is no" };
                output.done(&format!("{verb} {kind} {}", name.value))?;
                let drop_table = |table| output.done(&self.drop_table(&catalog()?, &table)?);
                return written.into_iter().map(|record| record.shape.destination).try_for_each(drop_table);
            }
            Statement::DropTable { database, name, if_exists } => {
                return match table(&database, &name) {
                    Err(error) if if_exists && error.code == "unknown-name" => {
                        output.done(&format!("there is no table {}", name.value))
                    }
                    found => output.done(&self.drop_table(&catalog()?, &found?)?),
                };
            }
            Statement::ClearJournal { name, drops, if_exists } => {
                return match self.clear_journal(&catalog()?, &name, drops) {
                    Err(error) if if_exists && error.code == "unknown-name" => {
                        output.done(&format!("there is no journal {}", name.value))
                    }
                    done => output.done(&done.map_err(|error| error.at(&name.place))?),
                };
            }
            Statement::RestartTable { flow, table } => {
                let table = self.restart_table(&flow, &table)?;
                return output.done(&format!("the flow {} will reload {table}", flow.value));
            }
            Statement::ShowJournals => journal_columns(&self.journals(&catalog()?)?),
            Statement::ShowFlowTables(name) => {
                let catalog = catalog()?;
                table_columns(&self.flow_tables(&catalog, catalog.require(Kind::Flow, &name)?)?)
            }
            Statement::Show(kind) => self.show(&catalog()?, kind)?,
            Statement::ShowTables => {
                let tables = TableName::all(&self.lake)?;
                vec![
                    ("database", texts(&tables, |name| Some(name.database.clone()))),
                    ("name", texts(&tables, |name| Some(name.table.clone()))),
                    ("path", texts(&tables, |name| Some(name.store(&self.lake).ok()?.location()))),
                ]
            }
            Statement::ShowCreate(kind, name) => {
                let text = secrets::redact(&catalog()?.require(kind, &name)?.definition.to_string());
                vec![("statement", texts(&[text], |text| Some(text.clone())))]
            }
            Statement::Describe(kind, name) => {
                let catalog = catalog()?;
                let properties = self.describe(&catalog, catalog.require(kind, &name)?)?;
                vec![
                    ("property", texts(&properties, |it| Some(it.0.clone()))),
                    ("value", texts(&properties, |it| Some(secrets::redact(&it.1)))),
                ]
            }
            Statement::DescribeTable { database, name } => {
                let name = table(&database, &name)?;
                let fields =
                    visible_schema(&name, &Snapshot::load(name.store(&self.lake)?)?).fields().to_vec();
                vec![
                    ("column", texts(&fields, |it| Some(it.name().clone()))),
                    ("type", texts(&fields, |it| Some(types::name(it.data_type())))),
                ]
            }
        };
        let rows = RecordBatch::try_from_iter(columns)?;
        output.rows(&rows.schema(), &mut [Ok(rows)].into_iter())
    }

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

    fn show(&self, catalog: &Catalog, kind: Kind) -> Result<Columns> {
        let mut entries: Vec<&Entry> = catalog.all(kind).collect();
        entries.sort_by_key(|entry| entry.definition.name.to_lowercase());
        let described =
            entries.iter().map(|entry| self.describe(catalog, entry)).collect::<Result<Vec<_>>>()?;
        let shown: &[&'static str] = match kind {
            Kind::Source => &["name", "type", "used_by"],
            Kind::Transformation => &["name", "type", "logic", "used_by"],
            Kind::Validation => &["name", "type", "logic", "on_violation", "used_by"],
            Kind::Flow => &[
                "name",
                "state",
                "source",
                "tables",
                "syncs",
                "read",
                "written",
                "quarantined",
                "dropped",
                "error",
            ],
        };
        let column = |&name: &&'static str| {
            let value = |properties: &Vec<(String, String)>| {
                properties.iter().find(|it| it.0 == name).map(|it| it.1.clone())
            };
            if ["syncs", "read", "written", "quarantined", "dropped"].contains(&name) {
                return (
                    name,
                    Arc::new(described.iter().map(|it| value(it)?.parse().ok()).collect::<Int64Array>())
                        as ArrayRef,
                );
            }
            (name, texts(&described, value))
        };
        Ok(shown.iter().map(column).collect())
    }

    fn describe(&self, catalog: &Catalog, entry: &Entry) -> Result<Vec<(String, String)>> {
        let mut properties = Vec::new();
        let mut add =
            |name: &str, value: &dyn ToString| properties.push((name.to_owned(), value.to_string()));
        add("name", &entry.definition.name.value);
        match &entry.definition.body {
            Body::Source(source) => {
                add("type", &source.connector.to_lowercase());
                for field in source.declaration.columns.iter().flat_map(|schema| schema.fields()) {
                    add(&format!("column {}", field.name()), &types::name(field.data_type()));
                }
            }
            Body::Transformation(stage) | Body::Validation(stage, _) => {
                let (kind, logic) = match &stage.logic {
                    Logic::Sql(text) => ("sql", text.value.as_str()),
                    Logic::Plugin => {
                        ("plugin", stage.options.find("plugin").map_or("", |setting| &setting.value))
                    }
                };
                add("type", &kind);
                add("logic", &logic);
                stage.for_tables.iter().for_each(|pattern| add("for_tables", &pattern.value));
                if let Body::Validation(_, action) = &entry.definition.body {
                    add("on_violation", &action.name());
                }
            }
            Body::Flow(definition) => {
                let (failure, checkpoint) =
                    (status::failure(self, &entry.id)?, Checkpoints::new(self, &entry.id)?.load()?);
                add("state", &if failure.is_some() { "FAILED" } else { "RUNNING" });
                for (clause, values) in &definition.clauses {
                    let name = clause.name().to_lowercase();
                    add(&name, &values.iter().map(|value| value.as_str()).collect::<Vec<_>>().join(", "));
                }
                let tables = flow::destinations(self, entry).unwrap_or_default();
                add("tables", &names::list(&tables.iter().map(TableName::to_string).collect::<Vec<_>>()));
                let counts = checkpoint.counts;
                add("syncs", &checkpoint.sync.0);
                add("read", &counts.read);
                add("written", &counts.written);
                add("quarantined", &counts.quarantined);
                add("dropped", &counts.dropped);
                failure.iter().for_each(|failure| add("error", failure));
            }
        }
        entry
            .definition
            .clone()
            .options_mut()
            .0
            .iter()
            .for_each(|setting| add(&setting.key, &setting.value.value));
        if entry.definition.kind() != Kind::Flow {
            add(
                "used_by",
                &names::list(
                    &catalog.flows_of(entry).map(|flow| &flow.definition.name.value).collect::<Vec<_>>(),
                ),
            );
        }
        add("version", &entry.version);
        Ok(properties)
    }
}
