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
    pub stop: AtomicBool,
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
        let cluster = Cluster::start(cluster::of_flow(catalog, job))?;
        cluster.pool.enter();
        Ok(Self {
            project: project.clone(),
            owner,
            cluster,
            claims: Arc::default(),
            report: report(&job.definition.name),
            reports: Arc::new(Mutex::new(
                catalog.jobs().map(|other| (other.id.clone(), report(""))).collect(),
            )),
            stop: false.into(),
            once: true,
            starting: Mutex::default(),
        })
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
