//! Carries out a flow's orders. Each is a sync of its own, which records the outcome, so that it
//! happens once whoever is killed when.

mod clean;
mod give;
pub mod known;
mod purge;
mod repair;
mod replay;

use std::sync::Arc;
use std::time::Instant;

use weir_core::{Class, Key, Result};

use super::checkpoint::Outcome;
use super::driver::Driver;
use super::supervisor::Setbacks;
use super::{Checkpoints, Context, Flow, status};
use crate::catalog::Entry;
use crate::catalog::order::{Order, Task};
use crate::owner::FENCED;

/// How long an outcome is kept for the statement that waits for it.
pub const OUTCOME_SECONDS: i64 = 600;
/// The folder in a flow's store for the text of statements that wait.
const REQUESTS: &str = "requests";

pub fn obey(context: &Context, flow: &Arc<Flow>, entry: &Entry) -> Result<()> {
    let (project, told) = (&context.project, status::shown(&context.project, &flow.id)?.obeyed);
    for order in entry.orders.iter().filter(|order| order.number > told) {
        if order.number > Checkpoints::new(project, &flow.id)?.load()?.obeyed {
            carry_out(context, flow, entry, order)?;
        } else {
            // Its sync may not have been published.
            Driver::recover(context, flow.clone(), &Setbacks::default())?;
        }
        if let Task::Settle(request) = &order.task {
            project.flow_store(&flow.id)?.child(REQUESTS)?.delete(request)?;
        }
        context.report.lock().tell_obeyed(project, &flow.id, order.number)?;
    }
    Ok(())
}

/// Recovers the flow. A rebuild whose logic has changed since it began starts again.
pub fn recover<'a>(context: &'a Context, flow: &Arc<Flow>, setbacks: &Setbacks) -> Result<Driver<'a>> {
    let recover = || Driver::recover(context, flow.clone(), setbacks);
    let driver = recover()?;
    let Some(way) = driver.outdated_rebuild() else { return Ok(driver) };
    driver.restart_rebuild(way)?;
    recover()
}

fn carry_out(context: &Context, flow: &Arc<Flow>, entry: &Entry, order: &Order) -> Result<()> {
    let (begun, recover) = (Instant::now(), || Driver::recover(context, flow.clone(), &Setbacks::default()));
    let conclude = |mut driver: Driver, note: String, result| {
        driver.checkpoint.obeyed = order.number;
        driver.checkpoint.outcomes.push(Outcome {
            order: order.number,
            at: chrono::Utc::now().timestamp(),
            result,
        });
        (driver.begun, driver.note) = (Some(begun), Some(note));
        driver.sync(false)
    };
    let attempt = || {
        let undoes = matches!(order.task, Task::Clean(_) | Task::Rebuild(_) | Task::CancelRebuild(_));
        let has_undone = undoes && recover()?.cancel_rebuild(order.number)?;
        let mut driver = recover()?;
        driver.refuse_while_rebuilding()?;
        driver.checkpoint.is_edited |= matches!(order.task, Task::Settle(_) | Task::Purge(..));
        let answer = match &order.task {
            Task::CancelRebuild(_) if has_undone => {
                format!("cancelled the rebuild of {}, which has its earlier stages again", flow.name.value)
            }
            Task::Rebuild(way) | Task::CancelRebuild(way) => driver.begin_rebuild(way.clone())?,
            Task::Settle(request) => driver.settle(request)?,
            Task::Purge(table, key) => driver.purge(table, Key::from_bytes(*key))?,
            Task::Clean(at) => driver.clean(order.number, *at)?,
            Task::Switch { source, flow, keeps_position } => {
                let is_cleaned =
                    |later: &Order| later.number > order.number && matches!(later.task, Task::Clean(_));
                if !entry.orders.iter().any(is_cleaned) {
                    driver.merge_all()?;
                }
                driver.switch(entry, (source, flow), *keeps_position)?
            }
        };
        conclude(driver, answer.clone(), Ok(answer))
    };
    match attempt() {
        // The others have changed the definition, so the flow cannot go on without them.
        Err(error)
            if error.class != Class::Retry
                && error.code != FENCED
                && matches!(order.task, Task::Settle(_) | Task::Purge(..)) =>
        {
            let driver = recover()?;
            if driver.checkpoint.obeyed >= order.number {
                return Err(error);
            }
            conclude(driver, "a statement failed".into(), Err((error.message.clone(), error.fix.clone())))
        }
        outcome => outcome,
    }
}
