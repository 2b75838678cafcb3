//! Runs a flow again after each failure, without the table that failed if that is possible.

use std::sync::Arc;
use std::time::{Duration, Instant};

use weir_core::{Class, Error, Result};

use super::crew::STOPPED;
use super::rebuild::with_cancel_advice;
use super::status::{self, State};
use super::{Checkpoints, Context, Flow, Way, driver, flow_of, notify, upstream};
use crate::catalog::{Catalog, Entry};
use crate::owner::FENCED;

/// A passing error that has come this often in a row, and comes again, is a failure.
const TRIES: u32 = 3;
/// Trying a failed table again interrupts the others, so it gets at most this share of the time.
const RETRY_SHARE: u32 = 20;

/// The tables that have failed.
#[derive(Default)]
pub struct Setbacks {
    /// Their changes go into their journals and no further.
    pub held_back: Vec<Arc<str>>,
    /// They are not read, and keep their place in the source.
    pub paused: Vec<Arc<str>>,
    pub retry_at: Option<Instant>,
}

impl Setbacks {
    /// Takes a table one step further out of the flow. Returns false if that would leave nothing to do.
    fn isolate(&mut self, table: &Arc<str>, has_journal: bool, has_others: bool) -> bool {
        if has_journal && !self.held_back.contains(table) {
            self.held_back.push(table.clone());
        } else if has_others && !self.paused.contains(table) {
            self.paused.push(table.clone());
        } else {
            return false;
        }
        true
    }
}

pub fn supervise(context: &Context, catalog: &Catalog, entry: &Entry) {
    let (name, project) = (&entry.definition.name.value, &context.project);
    let (mut setbacks, mut failures, mut rounds, mut progress) = (Setbacks::default(), 0, 0, 0);
    context.cluster.pool.enter();
    take_up(context, entry);
    if context.monitor.is_some() {
        // What cannot be read will fail the flow, or is only for showing.
        let _ = read_back(context, entry);
    }
    if !entry.paused {
        upstream::wait(context, catalog, entry);
    }
    while !context.is_stopping() {
        let (started, mut abilities) = (Instant::now(), (false, false));
        let attempt = || {
            let flow = Flow::resolve(project, catalog, entry)?;
            // A rebuild cannot go on without a table.
            let rebuilds = Checkpoints::new(project, &entry.id)?
                .load()?
                .pending_rebuild(entry)
                .is_some_and(|it| it != Way::Reload);
            abilities =
                (flow.settings.journal && !rebuilds, flow.settings.single_table().is_none() && !rebuilds);
            driver::run(context, flow, entry, &setbacks).map_err(|error| {
                let now = Checkpoints::new(project, &entry.id).and_then(|all| all.load());
                if now.is_ok_and(|it| it.holds_branches()) { with_cancel_advice(error, name) } else { error }
            })
        };
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(attempt));
        let error = match outcome.unwrap_or_else(|_| Err(Error::bug("it panicked"))) {
            Ok(()) if setbacks.retry_at.is_none() => return,
            Ok(()) => {
                (setbacks, rounds) = (Setbacks::default(), rounds + 1);
                continue;
            }
            Err(error) if error.code == STOPPED && context.is_stopping() => return,
            Err(error) => context.owner.check().err().unwrap_or(error),
        };
        // A flow that is dropped loses its source under its hands.
        let dropped =
            Catalog::load(&project.lake).is_ok_and(|now| now.entries.iter().all(|it| it.id != entry.id));
        if error.code == FENCED || dropped {
            return;
        }
        let has_orders = status::shown(project, &entry.id).map_or(0, |it| it.obeyed) < entry.last_order();
        if entry.paused && !has_orders {
            return;
        }
        let mut report = context.report.lock();
        context.meter.lock().give_up(report.waiting_since.take());
        (report.uncommitted, report.backlog) = (0, None);
        let lasting = error.table.as_ref().filter(|_| error.class != Class::Retry && !has_orders);
        if let Some(table) = lasting.filter(|table| setbacks.isolate(table, abilities.0, abilities.1)) {
            let known = report.failed_tables.extract_if(.., |known| known.table == error.table).next();
            match known.is_none_or(|known| known.message != error.message) {
                true if abilities.1 => {
                    tracing::error!("flow `{name}` goes on without {table}, which failed: {error}")
                }
                true => tracing::error!("flow `{name}` failed: {error}"),
                false => {}
            }
            let cost =
                if rounds == 0 { Duration::ZERO } else { started.elapsed().min(Duration::from_secs(180)) };
            let wait = error.retry_after(rounds, !context.once).map(|wait| wait.max(cost * RETRY_SHARE));
            setbacks.retry_at = wait.map(|wait| Instant::now() + wait);
            report.failed_tables.push(error);
            let _ = report.record(project, &entry.id);
            continue;
        }
        if std::mem::replace(&mut progress, report.progress) != report.progress {
            failures = 0;
        }
        let wait = error.retry_after(failures, !context.once);
        if error.class == Class::Retry && failures < TRIES {
            report.retried = true;
            tracing::warn!("flow `{name}` tries again: {}", error.message);
        } else {
            report.is_settled = true;
            report.stuck = if has_orders { entry.last_order() } else { 0 };
            let told = report.failed_tables.extract_if(.., |known| known.message == error.message).next();
            if report.error.replace(error.clone()).or(told).is_none_or(|known| known.message != error.message)
            {
                tracing::error!("flow `{name}` failed: {error}");
            }
            let _ = report.record(project, &entry.id);
        }
        drop(report);
        context.has_started();
        let Some(wait) = wait else { return };
        failures += 1;
        context.sleep_until(Instant::now() + wait);
    }
}

/// Tells the meter what the lake has, for a flow that may be paused or unable to start.
fn read_back(context: &Context, entry: &Entry) -> Result<()> {
    let (project, id) = (&context.project, &entry.id);
    let (tables, failure) = (status::tables(project, id)?, status::failure(project, id)?);
    let last_error = status::shown(project, id)?.last_error;
    context.meter.lock().last_error = last_error;
    context.meter.lock().show(tables, failure);
    let committed = Checkpoints::new(project, id)?.load()?.for_meter();
    context.meter.lock().committed = committed;
    Ok(())
}

/// Brings the flow's report in line with a definition that is new to it.
fn take_up(context: &Context, entry: &Entry) {
    let (mut report, project) = (context.report.lock(), &context.project);
    report.failed_tables.clear();
    report.is_settled = false;
    (report.paused, report.backlog, report.delay) = (entry.paused, None, Default::default());
    report.hook.url = flow_of(entry).and_then(|flow| notify::url(&flow.options)).ok().flatten();
    if entry.paused {
        report.error = None;
    }
    if status::shown(project, &entry.id).is_ok_and(|shown| (shown.state == State::Paused) != entry.paused) {
        let _ = report.announce(project, &entry.id, None);
    }
}
