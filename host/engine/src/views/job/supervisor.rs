//! Runs a job again after each failure, without the generation that failed, and tells how its members are.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use weir_core::{Class, Error, Result};
use weir_lake::HISTORY_GONE;
use weir_stages::sql::incremental::INCONSISTENT;

use super::generation::{RESHAPED, STOPPED};
use super::{Job, POLL, Setting, WAITING_POLL};
use crate::catalog::{Catalog, Entry};
use crate::flow::Context;
use crate::flow::status::{Counts, Report};
use crate::owner::FENCED;
use crate::views::status::Condition;

/// A passing error that has come this often in a row, and comes again, is a failure.
const TRIES: u32 = 3;

/// What keeps one member from simply going on.
#[derive(Default)]
pub struct Trouble {
    /// Why the generation in force cannot go on, so that another must be built.
    pub stale: Option<String>,
    /// The one that is being built must start again.
    pub restarts_next: bool,
    /// An error, and whether it is that of the one being built.
    failure: Option<(Error, bool)>,
    failures: u32,
    /// When the failed generation is tried again; in a run that ends, never.
    retry_at: Option<Instant>,
    shown: Option<Condition>,
}

impl Trouble {
    fn holds(&self, next: bool) -> bool {
        self.failure.as_ref().is_some_and(|it| it.1 == next)
            && self.retry_at.is_none_or(|at| at > Instant::now())
    }

    pub fn holds_live(&self) -> bool {
        self.holds(false)
    }

    pub fn holds_next(&self) -> bool {
        self.holds(true)
    }

    fn show(&mut self, context: &Context, entry: &Entry, error: Option<&Error>) -> Result<()> {
        let condition = Condition::of(error);
        if self.shown.as_ref() == Some(&condition) {
            return Ok(());
        }
        match (error, &self.shown) {
            (Some(error), _) if error.can_wait => tracing::warn!("{}: {}", entry.title(), error.message),
            (Some(error), _) => tracing::error!("{} failed: {error}", entry.title()),
            (None, Some(Condition::Failed(_))) => tracing::info!("{} has recovered", entry.title()),
            (None, _) => {}
        }
        with_report(context, entry, |report| report.error = error.filter(|it| !it.can_wait).cloned());
        condition.tell(&context.meter_of(entry));
        self.shown.insert(condition).store(&context.project, &entry.id)
    }
}

fn with_report(context: &Context, entry: &Entry, change: impl FnOnce(&mut Report)) {
    let mut report = context.report.lock();
    report.parts.iter_mut().flatten().find(|part| part.flow == *entry.definition.name).map(change);
}

#[derive(Default)]
pub struct Troubles {
    members: HashMap<String, Trouble>,
    /// The member that is at work, and whether with the generation that it builds.
    pub blamed: Option<(String, bool)>,
    /// Of the job as a whole, since it last committed.
    failures: u32,
}

impl Troubles {
    pub fn of(&mut self, id: &str) -> &mut Trouble {
        self.members.entry(id.to_owned()).or_default()
    }

    /// Takes the outcome of starting a member, and says when that is to be done again.
    pub(super) fn started(
        &mut self,
        setting: &Setting,
        entry: &Entry,
        outcome: Result<()>,
        is_upstream_busy: bool,
    ) -> Result<Option<Instant>> {
        let (context, trouble) = (setting.context, self.of(&entry.id));
        trouble.restarts_next = false;
        match outcome {
            Ok(()) if trouble.holds_live() || trouble.holds_next() => Ok(trouble.retry_at),
            Ok(()) if trouble.failure.is_some() => Ok(None),
            Ok(()) => trouble.show(context, entry, None).map(|()| None),
            Err(error) if error.class == Class::Retry || error.code == HISTORY_GONE => Err(error),
            // What it reads may be about to change.
            Err(_) if is_upstream_busy => Ok(Some(Instant::now() + WAITING_POLL)),
            Err(error) => {
                trouble.show(context, entry, Some(&error))?;
                Ok(Some(Instant::now() + if error.can_wait { POLL / 2 } else { POLL * 2 }))
            }
        }
    }

    pub(super) fn switched(&mut self, setting: &Setting, entry: &Entry) -> Result<()> {
        let trouble = self.of(&entry.id);
        *trouble = Trouble { shown: trouble.shown.take(), ..Trouble::default() };
        trouble.show(setting.context, entry, None)
    }

    pub fn committed(&mut self, context: &Context, entry: &Entry, counts: Counts) {
        self.failures = 0;
        with_report(context, entry, |report| report.committed += counts);
        context.meter_of(entry).lock().count_sync(counts, Default::default(), &Default::default());
        let trouble = self.of(&entry.id);
        if counts.read > 0 && !trouble.holds_live() && trouble.failure.take_if(|(_, next)| !*next).is_some() {
            trouble.failures = 0;
            let _ = trouble.show(context, entry, None);
        }
    }

    /// Says how long to wait before the job is recovered, or that it is to end.
    fn take(&mut self, context: &Context, members: &[&Entry], job: &Entry, error: Error) -> Option<Duration> {
        let blamed =
            self.blamed.take().and_then(|(id, next)| Some((members.iter().find(|it| it.id == id)?, next)));
        if let Some((entry, next)) = blamed.filter(|_| error.class != Class::Retry) {
            let trouble = self.of(&entry.id);
            match (error.code, next) {
                (HISTORY_GONE | INCONSISTENT, false) => trouble.stale = Some(error.message.clone()),
                (HISTORY_GONE, true) => trouble.restarts_next = true,
                _ => {
                    trouble.retry_at =
                        error.retry_after(trouble.failures, !context.once).map(|it| Instant::now() + it);
                    let _ = trouble.show(context, entry, Some(&error));
                    (trouble.failure, trouble.failures) = (Some((error, next)), trouble.failures + 1);
                }
            }
            return Some(Duration::ZERO);
        }
        let wait = error.retry_after(self.failures, !context.once);
        if error.class != Class::Retry || self.failures >= TRIES {
            for entry in members.iter().chain(members.is_empty().then_some(&job)) {
                let _ = self.of(&entry.id).show(context, entry, Some(&error));
            }
            let mut report = context.report.lock();
            (report.error, report.is_settled) = (Some(error), true);
            context.has_started();
        } else if error.code != RESHAPED {
            tracing::warn!("{} tries again: {}", job.title(), error.message);
        }
        self.failures += 1;
        wait
    }
}

pub fn supervise(context: &Context, catalog: &Catalog, job: &Entry) {
    let (members, mut troubles) = (catalog.members_of(job), Troubles::default());
    context.cluster.pool.enter();
    let mut report = context.report.lock();
    let known = report.parts.take().unwrap_or_default();
    let part = |entry: &&Entry| {
        let flow = entry.definition.name.value.clone();
        let committed =
            known.iter().find(|part| part.flow == flow).map(|part| part.committed).unwrap_or_default();
        Report { flow, committed, ..Report::default() }
    };
    (report.parts, report.is_settled, report.error) = (Some(members.iter().map(part).collect()), false, None);
    drop(report);
    // What cannot be read will fail the job.
    for entry in members.iter().filter(|_| context.monitor.is_some()) {
        let (project, meter) = (&context.project, context.meter_of(entry));
        let _ = Condition::load(project, &entry.id).map(|condition| condition.tell(&meter));
        let _ = project.member_record(catalog, entry).map(|it| meter.lock().committed = it.for_meter(entry));
    }
    while !context.is_stopping() {
        let attempt = || {
            let mut setting = Setting::new(context, catalog, &job.id)?;
            if context.once && setting.is_upstream_busy() {
                while setting.is_upstream_busy() && !context.is_stopping() {
                    std::thread::sleep(Duration::from_millis(5));
                }
                setting = Setting::new(context, catalog, &job.id)?;
            }
            let mut job = Job::recover(setting, &mut troubles)?;
            context.report.lock().error = None;
            job.run()
        };
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(attempt));
        let error = match outcome.unwrap_or_else(|_| Err(Error::bug("it panicked"))) {
            Ok(false) => return,
            Ok(true) => Error::retry(RESHAPED, "the columns of its inputs have become known"),
            Err(error) => context.owner.check().err().unwrap_or(error),
        };
        let is_dropped = Catalog::load(&context.project.lake).is_ok_and(|now| now.by_id(&job.id).is_none());
        if [FENCED, STOPPED].contains(&error.code) || is_dropped {
            return;
        }
        let Some(wait) = troubles.take(context, &members, job, error) else { return };
        context.sleep_until(Instant::now() + wait);
    }
}
