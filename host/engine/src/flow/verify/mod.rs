//! `weir verify`: compares a flow's tables with what its stages make of the database's present rows.
//!
//! It holds nothing in the database and writes nothing to the lake, so it can run beside the flow.

mod ledger;
mod table;

use std::sync::Arc;
use std::time::Duration;

use weir_core::source::{Event, ReadRequest, Source, SourceTable};
use weir_core::{Error, Located, Place, Result, names, types};
use weir_lake::StateStore;
use weir_sql::Kind;

use self::ledger::Found;
pub use self::ledger::Verdict;
use self::table::Subject;
use super::planner::Planner;
use super::upstream::means;
use super::{Checkpoints, Flow};
use crate::Project;
use crate::catalog::Catalog;
use crate::scratch::Scratch;

pub struct Request {
    pub flow: String,
    /// Of the source or of the lake. None stands for all.
    pub tables: Vec<String>,
    pub ignored_columns: Vec<String>,
    /// Between the first reading, if it finds differences, and the second. Zero: there is no second.
    pub wait: Duration,
    /// Whether keys that follow each other and have one verdict are told of together.
    pub in_ranges: bool,
}

pub enum Finding<'a> {
    Skipped {
        table: String,
        why: &'static str,
    },
    /// So many keys differed in the first reading.
    Waiting {
        keys: u64,
    },
    /// Keys that differ, as JSON objects. No other key of either side lies between the two.
    Range {
        table: &'a str,
        verdict: Verdict,
        first: String,
        last: String,
        keys: u64,
    },
    /// The keys of each of [`Verdict::ALL`].
    Compared {
        table: &'a str,
        keys: [u64; 6],
    },
}

type Tell<'a> = &'a mut dyn FnMut(Finding) -> Result<()>;

struct Verification {
    flow: Arc<Flow>,
    source: Box<dyn Source>,
    state: StateStore,
    /// All of the source's.
    tables: Vec<SourceTable>,
}

impl Project {
    /// Says whether any key differs.
    pub fn verify(&self, request: &Request, tell: Tell) -> Result<bool> {
        let (catalog, scratch) = (Catalog::load(&self.lake)?, Scratch::new(self));
        let name =
            Located { value: request.flow.clone(), place: Place { file: "".into(), line: 1, column: 1 } };
        let known = || catalog.all(Kind::Flow).map(|entry| entry.definition.name.as_str());
        let entry = catalog.find(Kind::Flow, &name).ok_or_else(|| Error::unknown("flow", &name, known()))?;
        let mut flow = Flow::resolve(self, &catalog, entry)?;
        flow.lookups.keep_in(scratch.path().join("lookups"));
        let source = flow.source.present().ok_or_else(|| {
            Error::new("unsupported", format!("the {} reads no database to compare with", entry.title()))
        })?;
        let found = source.inspect(None)?;
        let state = StateStore::open(scratch.lake()?, scratch.path().join("state"), flow.hasher, &[])?;
        let work = Verification { flow: Arc::new(flow), source, state, tables: found.tables };
        let chosen = work.choose(&request.tables)?;
        let concerns = |problem: &Error| problem.table.is_none() || request.tables.is_empty();
        found.problems.into_iter().find(concerns).map_or(Ok(()), Err)?;

        let shapes =
            Checkpoints::new(self, &entry.id)?.load()?.tables.into_iter().map(|it| it.shape).collect();
        let planner = Planner::new(work.flow.clone(), work.state.clone(), shapes, Vec::new(), false);
        let mut subjects = Vec::new();
        for (number, table) in chosen.into_iter().enumerate() {
            let plan = planner.plan(table)?;
            let (table, folder) = (&plan.shape.destination, scratch.path().join(number.to_string()));
            if plan.shape.mutable {
                subjects.push(Subject::new(
                    plan.clone(),
                    table.store(&self.lake)?,
                    &request.ignored_columns,
                    &folder,
                )?);
            } else {
                tell(Finding::Skipped { table: table.to_string(), why: "it is append only" })?;
            }
        }
        check_request(request, &subjects)?;

        work.read(&subjects.iter().collect::<Vec<_>>())?;
        if !request.wait.is_zero() {
            work.read_again(&mut subjects, request.wait, tell)?;
        }
        subjects
            .iter()
            .try_fold(false, |differs, subject| Ok(report(subject, request.in_ranges, tell)? || differs))
    }
}

fn check_request(request: &Request, subjects: &[Subject]) -> Result<()> {
    if subjects.is_empty() {
        let error = Error::new("unsupported", "there is no mutable table to compare");
        return Err(error.fix("only a table with WRITE_MODE = 'MUTABLE' mirrors its source's present rows"));
    }
    let outputs = || subjects.iter().map(|it| &it.plan.pipeline.output);
    match request.ignored_columns.iter().find(|name| outputs().all(|it| types::find(it, name).is_none())) {
        Some(name) => Err(Error::unknown("column", name, outputs().flat_map(|it| types::column_names(it)))),
        None => Ok(()),
    }
}

impl Verification {
    fn choose(&self, wanted: &[String]) -> Result<Vec<&SourceTable>> {
        let is_named = |table: &SourceTable, name: &String| {
            let mut spellings = table.path.iter().flat_map(|path| (0..3).map(|from| path[from..].join(".")));
            let parts: Vec<String> = name.split('.').map(str::to_owned).collect();
            spellings.any(|it| names::same(&it, name))
                || self.flow.settings.destination(table).is_ok_and(|it| means(&parts, &it))
        };
        if let Some(name) = wanted.iter().find(|name| !self.tables.iter().any(|it| is_named(it, name))) {
            return Err(Error::unknown("table", name, self.tables.iter().map(|it| &*it.name)));
        }
        Ok(self
            .tables
            .iter()
            .filter(|it| wanted.is_empty() || wanted.iter().any(|name| is_named(it, name)))
            .collect())
    }

    /// The source first, so that a flow which keeps up has all of it when the tables are read.
    fn read(&self, subjects: &[&Subject]) -> Result<()> {
        let subject_of = |name: &str| subjects.iter().position(|it| *it.plan.source.name == *name);
        let plans: Vec<_> = subjects.iter().map(|it| it.plan.clone()).collect();
        let announce = move |table: &SourceTable| {
            let plan =
                plans.iter().find(|it| it.source.name == table.name && it.source.schema == table.schema);
            plan.map(|_| Vec::new()).ok_or_else(|| {
                Error::new("changed", format!("{} has changed since the comparison began", table.name))
                    .fix("try again")
            })
        };
        let mut reader = self.source.open(ReadRequest {
            position: None,
            state: self.state.namespace("source"),
            announce: Arc::new(announce),
            paused: self
                .tables
                .iter()
                .map(|it| it.name.clone())
                .filter(|it| subject_of(it).is_none())
                .collect(),
            batch_rows: self.flow.settings.batch_rows,
            gather: Duration::ZERO,
            from_start: true,
            peers: Arc::new(|| Ok(Vec::new())),
            executors: None,
            once: true,
        })?;
        let mut current = 0;
        loop {
            match reader.next(Duration::from_secs(1))? {
                Event::Job(job) => {
                    for changes in (job.decode)()?.into_iter().filter(|it| !it.is_empty()) {
                        let own = subject_of(&changes.table).ok_or_else(|| Error::bug("rows of no table"))?;
                        if own != current {
                            subjects[std::mem::replace(&mut current, own)].ledger.rest()?;
                        }
                        subjects[own].expect(changes)?;
                    }
                }
                Event::CaughtUp => return subjects.iter().try_for_each(|it| it.read_table()),
                Event::Staged(_) | Event::Boundary(_) | Event::Nothing => {}
            }
        }
    }

    /// Tells a flow's lag from its faults: a key that is only late has changed by then.
    fn read_again(&self, subjects: &mut [Subject], wait: Duration, tell: Tell) -> Result<()> {
        let (mut keys, mut doubtful) = (0, Vec::new());
        for subject in subjects {
            let before = keys;
            judge(subject, |_, verdict| {
                keys += u64::from(verdict.is_difference());
                Ok(())
            })?;
            if keys > before {
                subject.ledger.reading = 1;
                doubtful.push(&*subject);
            }
        }
        if keys == 0 {
            return Ok(());
        }
        tell(Finding::Waiting { keys })?;
        std::thread::sleep(wait);
        self.read(&doubtful)
    }
}

fn judge(subject: &Subject, mut visit: impl FnMut(&Found, Verdict) -> Result<()>) -> Result<()> {
    // Where a delete leaves its row with a flag of the user's own, any row may be such a one.
    let keeps_deleted = subject.plan.shape.flags_deletes;
    subject.ledger.judge(|key, verdict| {
        if keeps_deleted && verdict == Verdict::Extra { Ok(()) } else { visit(key, verdict) }
    })
}

/// Says whether any key differs.
fn report(subject: &Subject, in_ranges: bool, tell: Tell) -> Result<bool> {
    let (table, ledger) = (&subject.plan.shape.destination.to_string(), &subject.ledger);
    let (mut counts, mut open) = ([0; 6], None::<(Verdict, Found, Found, u64)>);
    let mut close = |range: Option<(Verdict, Found, Found, u64)>| {
        let Some((verdict, first, last, keys)) = range else { return Ok(()) };
        tell(Finding::Range {
            table,
            verdict,
            first: ledger.spell(&first)?,
            last: ledger.spell(&last)?,
            keys,
        })
    };
    // Hashes of keys are in no order that a range could stand for.
    let in_ranges = in_ranges && subject.plan.shape.layout.key != [weir_core::Key::COLUMN];
    judge(subject, |key, verdict| {
        counts[verdict as usize] += 1;
        close(open.take_if(|range| range.0 != verdict || !in_ranges))?;
        if verdict.is_difference() {
            let range = open.get_or_insert_with(|| (verdict, key.clone(), Found::default(), 0));
            (range.2, range.3) = (key.clone(), range.3 + 1);
        }
        Ok(())
    })?;
    close(open)?;
    tell(Finding::Compared { table, keys: counts })?;
    Ok(Verdict::ALL.into_iter().any(|it| it.is_difference() && counts[it as usize] > 0))
}
