//! The flows that write the tables that a flow joins. It lets them catch up before it starts.

use std::time::{Duration, Instant};

use weir_core::{Error, Result, names};
use weir_lake::Snapshot;
use weir_sql::Kind;

use super::settings::Settings;
use super::{Checkpoints, Context, destinations, flow_of};
use crate::catalog::{Catalog, Entry};
use crate::tables::TableName;
use crate::{Project, cluster, owner};

/// A longer wait is logged.
const PATIENCE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(20);
/// In a job's store.
const SETTLED: &str = "settled";

/// Each as the parts of its name.
pub fn joined(catalog: &Catalog, flow: &Entry) -> Vec<Vec<String>> {
    catalog.queries_of(flow).iter().flat_map(|query| query.joined_tables()).map(|name| name.value).collect()
}

pub fn joins(catalog: &Catalog, flow: &Entry, table: &TableName) -> bool {
    joined(catalog, flow).iter().any(|name| means(name, table))
}

pub fn means(parts: &[String], table: &TableName) -> bool {
    parts.iter().rev().zip([&table.table, &table.database]).all(|(part, name)| names::same(part, name))
}

/// The flows that write a table, or if none is known to, those of many tables that may come to.
pub fn writers<'a>(project: &Project, catalog: &'a Catalog, name: &[String]) -> Vec<&'a Entry> {
    let writes =
        |flow: &&Entry| destinations(project, flow).is_ok_and(|all| all.iter().any(|it| means(name, it)));
    let known: Vec<&Entry> = catalog.all(Kind::Flow).filter(writes).collect();
    // A flow that starts again has emptied its tables, and has yet to meet them anew.
    let is_taken = |table: TableName| {
        let stored = || table.store(&project.lake).and_then(Snapshot::load);
        catalog.owner_of(&table).is_some() || !stored().is_ok_and(|it| !it.has_rows())
    };
    if !known.is_empty() || TableName::of_parts(&project.lake, name, false).is_ok_and(is_taken) {
        return known;
    }
    let settings = |flow: &Entry| Settings::parse(project, &flow.definition.name, flow_of(flow)?, true);
    catalog
        .all(Kind::Flow)
        .filter(|flow| settings(flow).is_ok_and(|it| it.single_table().is_none()))
        .collect()
}

fn direct<'a>(project: &Project, catalog: &'a Catalog, flow: &Entry) -> Vec<&'a Entry> {
    joined(catalog, flow).iter().flat_map(|name| writers(project, catalog, name)).collect()
}

/// Whether `flow` is `other`, or would wait for it.
fn leads_to(project: &Project, catalog: &Catalog, flow: &Entry, other: &Entry) -> bool {
    let (mut pending, mut met) = (vec![flow], Vec::new());
    while let Some(next) = pending.pop() {
        if !met.contains(&&next.id) {
            met.push(&next.id);
            pending.extend(direct(project, catalog, next));
        }
    }
    met.contains(&&other.id)
}

/// Tells the processes of other clusters whether a job [is settled](is_settled).
pub fn tell_settled(project: &Project, id: &str, is_settled: bool) -> Result<()> {
    let store = project.flow_store(id)?;
    if is_settled { store.put(SETTLED, "") } else { store.delete(SETTLED) }
}

/// A job that no process runs is waited for only by a run that goes on, and only until it has committed.
fn is_settled_elsewhere(context: &Context, job: &Entry) -> Result<bool> {
    let (project, store) = (&context.project, context.project.flow_store(&job.id)?);
    let has_committed = || Ok::<_, Error>(Checkpoints::new(project, &job.id)?.load()?.sync.0 > 0);
    Ok(job.paused
        || store.find(SETTLED)?.is_some()
        || (!owner::is_present(project, &cluster::name_of(job))?
            && (context.once || job.definition.kind() != Kind::Flow || has_committed()?)))
}

/// Whether a job has caught up, failed or ended since it was last started.
pub fn is_settled(context: &Context, catalog: &Catalog, id: &str) -> bool {
    let report = context.reports.lock().get(id).cloned();
    if report.is_none() && context.project.cluster.is_some() {
        let newer = catalog
            .is_outdated()
            .unwrap_or(false)
            .then(|| Catalog::load(&context.project.lake).ok())
            .flatten();
        let job = newer.as_ref().unwrap_or(catalog).by_id(id);
        return job.is_none_or(|job| {
            !context.project.runs(job) && is_settled_elsewhere(context, job).unwrap_or(false)
        });
    }
    // Without a report it is about to start, or was dropped.
    let is_dropped = || {
        catalog.is_outdated().unwrap_or(true)
            && Catalog::load(&context.project.lake).is_ok_and(|now| now.by_id(id).is_none())
    };
    report.map_or_else(is_dropped, |report| report.lock().is_settled)
}

pub fn wait(context: &Context, catalog: &Catalog, flow: &Entry) {
    let (project, began) = (&context.project, Instant::now());
    for writer in
        direct(project, catalog, flow).into_iter().filter(|it| !leads_to(project, catalog, it, flow))
    {
        let mut has_told = false;
        while !is_settled(context, catalog, &writer.id) && !context.is_stopping() {
            context.has_started();
            if began.elapsed() > PATIENCE && !std::mem::replace(&mut has_told, true) {
                let (own, other) = (&flow.definition.name.value, &writer.definition.name.value);
                tracing::info!("flow `{own}` waits for `{other}`, whose table it joins, to catch up");
            }
            context.sleep_until(Instant::now() + if project.runs(writer) { POLL } else { 25 * POLL });
        }
    }
}
