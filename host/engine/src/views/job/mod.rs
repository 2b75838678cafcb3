//! The job that writes one table: from a view's query, or from those of the table's sinks.

pub mod generation;
mod member;
mod round;
mod supervisor;

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use weir_core::{Error, Result, beat, bell};
use weir_lake::{Lock, Pace, Store, Table};
use weir_sql::Body;

use self::member::Member;
pub use self::supervisor::supervise;
use self::supervisor::{Trouble, Troubles};
use super::binding::Origin;
use super::record::{Record, Records};
use super::{Settings, plan, target_of};
use crate::catalog::{Catalog, Entry};
use crate::flow::{self, Context, Standing, upstream};
use crate::{Project, idle};

/// How often the inputs are looked at, for what other processes commit.
const POLL: Duration = Duration::from_secs(1);
const WAITING_POLL: Duration = Duration::from_millis(100);
/// How long the statement that creates a view or sink waits for its first result.
const PATIENCE: Duration = Duration::from_secs(10);

/// What a job is given to run with.
struct Setting<'a> {
    context: &'a Context,
    catalog: Catalog,
    job: Entry,
    options: Settings,
    /// Of a table: its primary key, and all columns that are never NULL.
    key: Vec<String>,
    required: Vec<String>,
    /// The ids of the flows and jobs that write its inputs.
    upstream: Vec<String>,
}

struct Job<'a> {
    setting: Setting<'a>,
    records: Records,
    /// Without its members.
    record: Record,
    table: Table,
    members: Vec<Member>,
    troubles: &'a mut Troubles,
    /// There is something to commit.
    dirty: bool,
}

/// Says whether a job's table lacked room for what its sinks give now.
fn make_room(project: &Project, catalog: &mut Catalog, job: &str) -> Result<bool> {
    let sinks = catalog.by_id(job).into_iter().flat_map(|job| catalog.members_of(job));
    let sinks: Vec<String> = sinks.map(|sink| sink.id.clone()).collect();
    sinks.iter().try_fold(false, |any, id| Ok(project.make_room_for(catalog, id, false)?.is_some() || any))
}

impl<'a> Setting<'a> {
    fn new(context: &'a Context, catalog: &Catalog, id: &str) -> Result<Self> {
        let (project, mut catalog) = (&context.project, catalog.clone());
        let dropped = || Error::new("conflict", "it was dropped meanwhile");
        let is_open = |it: &&Entry| it.notes.bound.as_ref().is_none_or(|bound| bound.columns.is_none());
        while catalog.members_of(catalog.by_id(id).ok_or_else(dropped)?).iter().any(is_open) {
            catalog = Catalog::load(&project.lake)?;
            if project.complete(&mut catalog, false)?.is_empty() || catalog.commit()? {
                break;
            }
        }
        while make_room(project, &mut catalog, id)? {
            catalog = Catalog::load(&project.lake)?;
            if !make_room(project, &mut catalog, id)? || catalog.commit()? {
                break;
            }
        }
        let job = catalog.by_id(id).ok_or_else(dropped)?.clone();
        let (options, key, required) = match &job.definition.body {
            Body::Table(table) => (&table.options, table.key.clone(), plan::required(table)),
            _ => (&super::query_of(&job.definition)?.options, Vec::new(), Vec::new()),
        };
        let writers = |origin: &Origin| match origin {
            Origin::Foreign(_) => Vec::new(),
            Origin::Table(table) if let Some(owner) = catalog.owner_of(table) => vec![owner],
            Origin::Table(table) => {
                upstream::writers(project, &catalog, &[table.database.clone(), table.table.clone()])
            }
        };
        let origins = catalog.members_of(&job).into_iter().flat_map(Entry::origins);
        let upstream = origins.flat_map(writers).map(|writer| writer.id.clone()).collect();
        Ok(Self { options: Settings::parse(options)?, context, catalog, job, key, required, upstream })
    }

    fn is_view(&self) -> bool {
        self.job.definition.query().is_some()
    }

    fn is_upstream_busy(&self) -> bool {
        !self.upstream.iter().all(|id| upstream::is_settled(self.context, &self.catalog, id))
    }

    /// The folder of every generation's state.
    fn states(&self) -> Result<Store> {
        self.context.project.flow_store(&self.job.id)?.child("state")
    }

    fn cache(&self, generation: &str) -> PathBuf {
        self.context.project.flow_cache(&self.job.id).join("generations").join(generation)
    }

    fn open_view_table(&self, generation: &str) -> Result<Table> {
        let store = target_of(&self.job)?.store(&self.context.project.lake)?;
        Table::open(store, self.cache(generation).join("index"), self.catalog.hasher())
    }

    /// A view's table has no other writer.
    fn lock(&self) -> Result<Option<Lock>> {
        (!self.is_view()).then(|| self.context.project.lock_table(&self.job.id)).transpose()
    }
}

impl<'a> Job<'a> {
    fn recover(setting: Setting<'a>, troubles: &'a mut Troubles) -> Result<Self> {
        let (context, id) = (setting.context, &setting.job.id);
        context.owner.check()?;
        flow::claim(context, &target_of(&setting.job)?, &setting.job.title())?;
        let (records, lock) = (Records::new(&context.project, id)?, setting.lock()?);
        let mut record = records.resume()?;
        let live = record.members.get(id).and_then(|view| view.live.as_ref());
        let mut table = match &lock {
            Some(lock) => context.project.open_locked(id, lock, "index")?.0,
            None => setting.open_view_table(live.map_or("none", |live| &live.id))?,
        };
        table.wait_for(context.project.readers());
        let mut dirty = !record.table.reopen(&mut table, id, record.sync)?;
        if dirty {
            tracing::warn!(
                "{} lacks rows that were written to it, and is filled again",
                target_of(&setting.job)?
            );
            record.members.values_mut().for_each(|member| member.live = None);
            record.table = Standing::default();
        }
        drop(lock);
        let (mut known, mut members) =
            (HashMap::<_, _>::from_iter(std::mem::take(&mut record.members)), Vec::new());
        for entry in setting.catalog.members_of(&setting.job) {
            members.push(Member::recover(
                &setting,
                entry,
                known.remove(&entry.id).unwrap_or_default(),
                record.sync,
            )?);
        }
        dirty |= !known.is_empty();
        Ok(Self { setting, records, record, table, members, troubles, dirty })
    }

    /// Runs until it is stopped or, if so asked, has caught up. Says whether it must be recovered again first.
    fn run(&mut self) -> Result<bool> {
        let (context, began) = (self.setting.context, Instant::now());
        let (mut heard, mut last_upkeep, mut last_work) = (0, None::<Instant>, Instant::now());
        while !context.is_stopping() {
            let (round_began, is_busy) = (Instant::now(), self.setting.is_upstream_busy());
            if self.start_members(is_busy)? {
                return Ok(true);
            }
            let has_worked = self.round()?;
            let is_building =
                self.members.iter().any(|it| it.next.as_ref().is_some_and(|next| next.running.is_some()));
            let is_waiting = self.members.iter().any(|it| it.start_at.is_some());
            let is_done = !(is_building || is_waiting && is_busy);
            let ends = context.once && is_done && !is_busy;
            let is_due = last_upkeep.is_none_or(|last| last.elapsed() >= self.setting.options.retention / 4);
            if has_worked || is_due || ends || self.table.is_compacting() {
                last_upkeep = Some(Instant::now());
                self.upkeep(if ends { Pace::Last } else { Pace::Live })?;
            }
            context.report.lock().is_settled |= is_done && !context.once && !context.is_stopping();
            if is_done || began.elapsed() > PATIENCE || self.members.iter().all(|it| it.live.is_some()) {
                context.has_started();
            }
            if ends {
                break;
            } else if is_building {
                continue;
            } else if has_worked {
                last_work = Instant::now();
                context.sleep_until(round_began + self.setting.options.interval);
            } else if last_work.elapsed() >= idle::AFTER {
                idle::release_memory();
            }
            heard =
                bell::wait(heard, if is_waiting && is_busy { WAITING_POLL } else { beat::until_next(POLL) });
        }
        Ok(false)
    }

    /// Starts those that are due. Says whether one has columns now that the catalog has yet to follow.
    fn start_members(&mut self, is_upstream_busy: bool) -> Result<bool> {
        let Self { setting, members, troubles, .. } = self;
        for member in members {
            // A first build is quicker from inputs that have caught up.
            let holds_off = is_upstream_busy && member.generations().next().is_none();
            if holds_off || member.start_at.take_if(|at| *at <= Instant::now()).is_none() {
                continue;
            }
            let (id, had_next) =
                (member.entry.id.clone(), member.next.as_ref().map(|next| next.record.id.clone()));
            troubles.blamed = Some((id.clone(), false));
            let outcome = member.start(setting, troubles.of(&id));
            self.dirty |= had_next != member.next.as_ref().map(|next| next.record.id.clone());
            let is_unbound = plan::bound_of(&member.entry)?.columns.is_none();
            let (project, catalog) = (&setting.context.project, &setting.catalog);
            let shapes = || plan::Outlook::new(project, false).shapes(catalog, &member.entry);
            if (is_unbound && shapes().and_then(|it| project.circuit(catalog, &member.entry, &it)).is_ok())
                || project.make_room_for(&mut catalog.clone(), &id, false)?.is_some()
            {
                return Ok(true);
            }
            member.start_at =
                member.start_at.or(troubles.started(setting, &member.entry, outcome, is_upstream_busy)?);
        }
        troubles.blamed = None;
        Ok(false)
    }

    fn upkeep(&mut self, pace: Pace) -> Result<()> {
        let (_lock, owner) = (self.setting.lock()?, &self.setting.context.owner);
        let (retention, check) = (self.setting.options.retention, &|| owner.check());
        if self.members.iter().flat_map(Member::generations).any(|it| it.branch.is_some()) {
            self.table.tidy(pace)?;
        } else {
            self.table.upkeep(retention, pace, check)?;
        }
        let quarantines = self.members.iter_mut().map(|member| &mut member.rejects.table);
        quarantines.into_iter().try_for_each(|table| table.upkeep(retention, Pace::Last, check))
    }
}
