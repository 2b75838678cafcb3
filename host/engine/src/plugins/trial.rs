//! Runs a plugin on a sample, through the stages that a flow has.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{RecordBatch, new_empty_array};
use arrow::datatypes::SchemaRef;
use weir_core::source::SourceTable;
use weir_core::{Action, Changes, Error, KeyHasher, Result, State, names, types};
use weir_sandbox::{Manifest, Role};
use weir_stages::sql::{Program, Query, Scope};
use weir_stages::{Dedup, Hidden, Logic, Pipeline, PluginSpec, StageSpec, Step, Work, reason};

use super::Functions;
use super::sample::{self, Scratch, given};
use crate::Project;
use crate::catalog::Catalog;

pub struct Trial {
    pub plugin: String,
    /// By default, the first that it exports.
    pub role: Option<Role>,
    pub options: Vec<(String, String)>,
    pub input: PathBuf,
    pub columns: Option<String>,
    /// A select list that calls its functions.
    pub select: Option<String>,
    pub batch_rows: usize,
    /// The sample is run so often, each time with empty state, and the quickest counts.
    pub passes: usize,
}

pub struct Verdict {
    pub schema: SchemaRef,
    pub rows: Vec<RecordBatch>,
    pub rows_read: usize,
    /// Each with its number from 1, and why.
    pub rejected: Vec<(usize, String)>,
    pub failed: Vec<(usize, String)>,
    pub elapsed: Duration,
}

/// What is run: a stage of the plugin's own, or SQL that calls it.
struct Subject {
    name: String,
    role: Role,
    logic: Logic,
    functions: Functions,
    table: SourceTable,
    hidden: Hidden,
}

/// Calls, with the first columns of the sample, each function that they suit.
fn usual_select(manifest: &Manifest, table: &SourceTable, functions: &Functions) -> Result<String> {
    let columns: Vec<String> =
        table.schema.fields().iter().map(|it| format!("\"{}\"", it.name().replace('"', "\"\""))).collect();
    let calls = manifest.functions.iter().filter_map(|it| {
        let call = format!("{}({})", it.name, columns.get(..it.arguments.len())?.join(", "));
        Program::expression(&given("", &call), &table.schema, &[], functions).ok()?;
        let is_free = types::find(&table.schema, &it.name).is_none();
        Some(format!("{call} AS \"{}{}\"", it.name, if is_free { "" } else { "()" }))
    });
    let list: Vec<String> = ["*".to_owned()].into_iter().chain(calls).collect();
    if list.len() == 1 {
        let all = manifest.functions.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ");
        return Err(Error::new(
            "plugin",
            format!("the sample's first columns suit none of these functions: {all}"),
        )
        .fix("say what to call, as in --select 'f(b, a)'"));
    }
    Ok(list.join(", "))
}

impl Project {
    /// It is the plugin's file that is tried, or without one the version in force.
    pub fn try_plugin(&self, trial: &Trial) -> Result<Verdict> {
        let (mut catalog, name) = (Catalog::load(&self.lake)?, given("", &trial.plugin));
        if self.has_plugin_file(&name) || catalog.plugin(&name).is_none() {
            let (record, version) = self.plugin_from_file(&catalog, &name)?;
            catalog.plugin_mut(&record.name).take(version);
        }
        catalog.plugins.retain(|record| names::same(&record.name, &name));
        let current = catalog.plugins.first().and_then(|record| record.current());
        let manifest = &current.ok_or_else(|| Error::unknown("plugin", &name, [""; 0]))?.manifest;
        let role = trial.role.or(trial.select.as_ref().map(|_| Role::Function)).unwrap_or(manifest.roles[0]);
        manifest.require(&name, role)?;
        if if role == Role::Function { !trial.options.is_empty() } else { trial.select.is_some() } {
            return Err(Error::new("bad-option", "functions take --select, and the other kinds --option"));
        }
        let (table, batches) = sample::read(&trial.input, trial.columns.as_deref(), trial.batch_rows)?;
        let functions = Functions::of(self, &catalog);
        let logic = if role == Role::Function {
            let list = trial.select.clone().map_or_else(|| usual_select(manifest, &table, &functions), Ok)?;
            Logic::Query(given("", &format!("SELECT {list} FROM input")))
        } else {
            let plugin = self.plugin(&catalog, &name, role)?;
            Logic::Plugin(PluginSpec { plugin, options: trial.options.clone(), place: name.place.clone() })
        };
        let hidden = Hidden { keyed: !table.key.is_empty(), of_source: Vec::new() };
        let subject =
            Subject { name: catalog.plugins[0].name.clone(), role, logic, functions, table, hidden };
        subject.run(&batches, trial.passes).map_err(|mut error| {
            // No file holds what was typed, nor any flow the advice.
            error.place = None;
            error.fix.take_if(|fix| fix.contains("the flow resumes"));
            error
        })
    }
}

impl Subject {
    fn run(&self, batches: &[Changes], passes: usize) -> Result<Verdict> {
        let scratch = Arc::new(Scratch::default());
        let (state, schema): (Arc<dyn State>, _) = (scratch.clone(), &self.table.schema);
        let spec =
            StageSpec { name: self.name.clone(), logic: self.logic.clone(), state: Some(state.clone()) };
        let (transformations, validations, dedup) = match (&self.logic, self.role) {
            (Logic::Plugin(spec), Role::Dedup) => {
                (None, None, Some(Dedup::new(Some(spec), None, schema, &self.hidden)?))
            }
            (_, Role::Rule) => (None, Some((spec, Action::Quarantine)), None),
            _ => (Some(spec), None, None),
        };
        let pipeline = Pipeline::plan(
            schema,
            &self.hidden,
            &self.functions,
            transformations.as_slice(),
            validations.as_slice(),
        )?;
        if batches.is_empty() {
            self.call_empty(&state)?;
        }
        let (mut works, mut quickest) = (Vec::new(), Duration::MAX);
        for _ in 0..passes {
            scratch.clear();
            works = batches.iter().map(|changes| self.admit(changes.clone())).collect::<Result<_>>()?;
            let began = Instant::now();
            for work in &mut works {
                pipeline.run(work, true)?;
                if let Some(dedup) = &dedup {
                    dedup.apply(work, &[], &work.changes.times.clone(), &state)?;
                }
            }
            quickest = quickest.min(began.elapsed());
        }
        Ok(self.verdict(pipeline.output, works, quickest))
    }

    fn admit(&self, changes: Changes) -> Result<Work> {
        let key = self
            .table
            .key
            .iter()
            .map(|name| Ok(changes.rows.column(types::require(&self.table.schema, name)?).clone()));
        let keys = KeyHasher::new([0; 16]).rows(&key.collect::<Result<Vec<_>>>()?)?;
        let mut work = Work::new(changes, keys);
        for flaw in work.changes.flaws.clone() {
            work.reject(flaw.row as u32, Step::Decode, None, flaw.reason);
        }
        work.retain(|_, _| true).map(|()| work)
    }

    fn call_empty(&self, state: &Arc<dyn State>) -> Result<()> {
        let mut failure = None;
        match &self.logic {
            Logic::Plugin(spec) => {
                failure = spec.call_empty(self.role, &self.table.schema, &self.hidden, state)?
            }
            Logic::Checks(_) => {}
            Logic::Query(sql) => {
                for name in Query::parse(sql)?.foreign_functions() {
                    let Some(function) = self.functions.function(&name)? else { continue };
                    let arguments: Vec<_> = function.arguments.iter().map(new_empty_array).collect();
                    failure = failure.or(function.call(&arguments, 0)?.err().as_ref().map(reason));
                }
            }
        }
        failure.map_or(Ok(()), |why| Err(Error::new("plugin", format!("with no rows, {why}"))))
    }

    fn verdict(&self, schema: SchemaRef, works: Vec<Work>, elapsed: Duration) -> Verdict {
        let mut verdict = Verdict {
            schema,
            rows: Vec::new(),
            rows_read: 0,
            rejected: Vec::new(),
            failed: Vec::new(),
            elapsed,
        };
        let failure = format!("plugin `{}` failed: ", self.name);
        for work in works {
            for (change, rejection) in work.rejected {
                let (number, why) = (verdict.rows_read + change as usize + 1, rejection.reasons.join("; "));
                match why.strip_prefix(&failure) {
                    Some(own) => verdict.failed.push((number, own.to_owned())),
                    None if self.role == Role::Function && rejection.step != Step::Decode => {
                        verdict.failed.push((number, why))
                    }
                    None => verdict.rejected.push((number, why)),
                }
            }
            verdict.rows_read += work.changes.len();
            verdict.rows.push(work.rows);
        }
        verdict
    }
}
