//! `EXPLAIN ALTER`: works the new result out in a scratch folder, and tells how it differs.

mod compare;
mod query;

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringArray};
use arrow::datatypes::Schema;
use weir_core::{Error, Located, Result, types};
use weir_lake::Snapshot;
use weir_sql::{Alteration, Body, Clause, Kind, Statement};

use self::compare::Comparison;
use crate::catalog::{Catalog, Entry};
use crate::flow::quarantine::{HELD, SCHEMA, texts};
use crate::listings::Columns;
use crate::scratch::Scratch;
use crate::tables::TableName;
use crate::{Session, views};

const SAMPLES: usize = 5;
const MEMORY_BYTES: usize = 32 << 20;

/// A number of rows, and the first few.
#[derive(Default)]
struct Sampled(u64, Vec<String>);

impl Sampled {
    fn add(&mut self, rows: u64, sample: impl FnOnce() -> Result<String>) -> Result<()> {
        self.0 += rows;
        self.1.extend((rows > 0 && self.1.len() < SAMPLES).then(sample).transpose()?);
        Ok(())
    }
}

/// Lines of what changes, where, in how many rows, and how.
#[derive(Default)]
pub struct Explanation(Vec<(String, String, Option<u64>, Option<String>)>);

impl Explanation {
    fn say(&mut self, change: &str, object: &str, detail: String) {
        self.0.push((change.into(), object.into(), None, Some(detail)));
    }

    fn rows(&mut self, table: &str, what: &str, Sampled(rows, samples): Sampled) {
        self.0.push((format!("rows {what}"), table.into(), Some(rows), None));
        samples.into_iter().for_each(|sample| self.say(&format!("sample {what}"), table, sample));
    }

    fn columns(&mut self, table: &str, old: &Schema, new: &Schema) {
        let type_in = |schema: &Schema, name: &str| {
            types::find(schema, name).map(|at| types::name(schema.field(at).data_type()))
        };
        let dropped = types::column_names(old).into_iter().filter(|name| types::find(new, name).is_none());
        for name in types::column_names(new).into_iter().chain(dropped) {
            match (type_in(old, &name), type_in(new, &name)) {
                (None, Some(new)) => self.say("column added", table, format!("{name} {new}")),
                (Some(old), None) => self.say("column removed", table, format!("{name} {old}")),
                (Some(old), Some(new)) if old != new => {
                    self.say("column changed", table, format!("{name} {old} -> {new}"))
                }
                _ => {}
            }
        }
    }

    pub fn into_columns(self) -> Columns {
        let lines = || self.0.iter();
        vec![
            ("change", Arc::new(StringArray::from_iter_values(lines().map(|it| &it.0))) as ArrayRef),
            ("object", Arc::new(StringArray::from_iter_values(lines().map(|it| &it.1)))),
            ("rows", Arc::new(lines().map(|it| it.2.map(|rows| rows as i64)).collect::<Int64Array>())),
            ("detail", Arc::new(lines().map(|it| it.3.as_ref()).collect::<StringArray>())),
        ]
    }
}

impl Session {
    pub(crate) fn explain(&self, before: &Catalog, statement: &Statement) -> Result<Columns> {
        let (project, mut explanation) = (&self.project, Explanation::default());
        let (catalog, ids) = match statement {
            Statement::Alter(name, alteration) => {
                self.explain_flow(before, name, alteration, &mut explanation)?
            }
            Statement::AlterQuery { .. } | Statement::AlterColumns(..) | Statement::Swap(..) => {
                project.draft(before, statement).map(|altered| (altered.catalog, altered.ids))?
            }
            _ => {
                let error =
                    Error::new("unsupported", "EXPLAIN is for an ALTER that changes logic or columns");
                return Err(error.fix("for a new plugin, EXPLAIN ALTER FLOW … REBUILD"));
            }
        };
        let altered: Vec<(&Entry, &Entry)> =
            ids.iter().filter_map(|id| before.by_id(id).zip(catalog.by_id(id))).collect();
        for (index, (old, new)) in altered.iter().enumerate() {
            let table = views::target(&new.definition);
            let name = table.as_ref().map_or_else(|| new.title(), TableName::to_string);
            match (&old.definition.body, &new.definition.body, &altered[..]) {
                (Body::Table(_), _, [a, b]) => {
                    let load = |entry: &Entry| Snapshot::load(views::target_of(entry)?.store(&project.lake)?);
                    self.compare_tables(&name, [load(old)?, load([b, a][index].0)?], &mut explanation)?;
                }
                (Body::Table(old), Body::Table(new), _) => {
                    explanation.columns(&name, &old.columns, &new.columns)
                }
                (Body::Source(old), Body::Source(new), _) => {
                    let columns = old.declaration.columns.as_ref().zip(new.declaration.columns.as_ref());
                    columns.into_iter().for_each(|(old, new)| explanation.columns(&name, old, new));
                }
                (Body::View(_) | Body::Sink(_), ..) => {
                    self.explain_query([(before, old), (&catalog, new)], &mut explanation)?
                }
                _ => {}
            }
        }
        let changes_rows = !matches!(statement, Statement::AlterColumns(..));
        let origins =
            altered.iter().filter(|_| changes_rows).flat_map(|(_, new)| project.origins_of(&catalog, new));
        for reader in views::readers_of(&catalog, origins.collect(), true) {
            let (kind, name) = (reader.definition.kind(), &reader.definition.name);
            explanation.say(
                if kind == Kind::View { "view affected" } else { "sink affected" },
                name,
                "it follows".into(),
            );
        }
        Ok(explanation.into_columns())
    }

    fn compare_tables(&self, name: &str, tables: [Snapshot; 2], explanation: &mut Explanation) -> Result<()> {
        let scratch = Scratch::new(&self.project);
        let (sides, key) = (tables.each_ref().map(|it| it.schema().clone()), tables[1].key());
        let comparison = Comparison::new(&scratch, sides, (!key.is_empty()).then_some(&key))?;
        tables.iter().enumerate().try_for_each(|(side, table)| comparison.add_table(side, table))?;
        comparison.finish(name, explanation)
    }

    fn explain_flow(
        &self,
        before: &Catalog,
        name: &Located,
        alteration: &Alteration,
        explanation: &mut Explanation,
    ) -> Result<(Catalog, Vec<String>)> {
        let (project, id) = (&self.project, &before.require(Kind::Flow, name)?.id);
        let rebuild = match alteration {
            Alteration::Rebuild(stages) => Alteration::Rebuild(stages.clone()),
            Alteration::Clause(clause @ (Clause::Transformations | Clause::Validations), names) => {
                project.draft_flow(before, name, alteration)?;
                explanation.say(
                    "note",
                    name,
                    "the rows so far change as below only WITH 'backfill' = 'true'".into(),
                );
                Alteration::Rebuild(Some((*clause, names.clone())))
            }
            _ => {
                let error =
                    Error::new("unsupported", "EXPLAIN is for an ALTER that changes logic or columns");
                return Err(error.fix("of a flow, that is SET TRANSFORMATIONS, SET VALIDATIONS and REBUILD"));
            }
        };
        let catalog = match project.draft_flow(before, name, &rebuild) {
            Err(error) if error.code == "no-history" && matches!(alteration, Alteration::Clause(..)) => {
                explanation.0.clear();
                explanation.say(
                    "note",
                    name,
                    format!("only new changes would differ, and {}", error.message),
                );
                return Ok((project.draft_flow(before, name, alteration)?.0, vec![id.clone()]));
            }
            drafted => drafted?.0,
        };
        let entry = catalog.require(Kind::Flow, name)?;
        let trial = project.try_rebuild(&catalog, entry, &self.cancelled)?;
        if trial.reads_source {
            explanation.say("note", name, "the figures include changes that wait in the source".into());
        }
        for table in &trial.tables {
            let sides =
                [Snapshot::load(table.store(&project.lake)?)?, Snapshot::load(table.store(&trial.lake)?)?];
            self.compare_tables(&table.to_string(), sides, explanation)?;
        }
        let (name, mut held) = (TableName::quarantine(&entry.definition.name), Sampled::default());
        let quarantine = Snapshot::load(name.store(&trial.lake)?)?;
        for entries in quarantine.scans()?.into_iter().flat_map(|scan| scan.read(SCHEMA.clone())) {
            let entries = entries?;
            let (states, records, reasons) =
                (texts(&entries, "state")?, texts(&entries, "record")?, texts(&entries, "reason")?);
            for row in (0..entries.num_rows()).filter(|&row| states.value(row) == HELD) {
                held.add(1, || Ok(format!("{}: {}", records.value(row), reasons.value(row))))?;
            }
        }
        explanation.rows(&name.to_string(), "quarantined", held);
        Ok((catalog, vec![id.clone()]))
    }
}
