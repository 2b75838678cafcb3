//! What a flow is given to run with.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use parking_lot::Mutex;
use weir_core::Result;

use super::status::Report;
use crate::Project;
use crate::catalog::{Catalog, Entry};
use crate::cluster::{self, Cluster};
use crate::monitor::Monitor;
use crate::monitor::meter::Meter;
use crate::owner::Owner;
use crate::tables::TableName;

/// Of the flows of one process, by their ids.
pub type Reports = Arc<Mutex<HashMap<String, Arc<Mutex<Report>>>>>;

pub struct Context {
    pub project: Project,
    pub owner: Arc<Owner>,
    pub cluster: Arc<Cluster>,
    /// The tables that this process writes, each with its job's kind and name.
    pub claims: Arc<Mutex<Vec<(TableName, String)>>>,
    pub report: Arc<Mutex<Report>>,
    pub reports: Reports,
    /// Of a flow or a view. The sinks of a table have theirs in the monitor.
    pub meter: Arc<Meter>,
    /// Unless no one can look.
    pub monitor: Option<Arc<Monitor>>,
    pub stop: Arc<AtomicBool>,
    pub once: bool,
    /// Dropped when the definition is in force, which the statement that changed it waits for.
    pub starting: Mutex<Option<Sender<()>>>,
}

impl Context {
    /// For one job that a statement runs, with nothing beside it.
    pub fn alone(project: &Project, owner: Arc<Owner>, catalog: &Catalog, job: &Entry) -> Result<Self> {
        let report = |flow: &str| {
            Arc::new(Mutex::new(Report { flow: flow.into(), is_settled: true, ..Report::default() }))
        };
        // A statement must work while the executors are away, and may be about a definition that is not stored.
        let mut cluster = Cluster::start(cluster::of_flow(catalog, job))?;
        cluster.ballista = None;
        cluster.pool.enter();
        Ok(Self {
            project: project.clone(),
            owner,
            cluster: Arc::new(cluster),
            claims: Arc::default(),
            report: report(&job.definition.name),
            reports: Arc::new(Mutex::new(
                catalog.jobs().map(|other| (other.id.clone(), report(""))).collect(),
            )),
            meter: Arc::default(),
            monitor: None,
            stop: Arc::default(),
            once: true,
            starting: Mutex::default(),
        })
    }

    /// Of one of the job's views or sinks.
    pub fn meter_of(&self, member: &Entry) -> Arc<Meter> {
        self.monitor.as_ref().map(|monitor| monitor.meter(&member.id)).unwrap_or_default()
    }

    pub fn has_started(&self) {
        self.starting.lock().take();
    }

    pub fn is_stopping(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    /// Ends early if the flow is stopped.
    pub fn sleep_until(&self, deadline: Instant) {
        while !self.is_stopping() && Instant::now() < deadline {
            std::thread::sleep(
                Duration::from_millis(50).min(deadline.saturating_duration_since(Instant::now())),
            );
        }
    }
}
