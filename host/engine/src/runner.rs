//! Runs every flow of the catalog, each on threads of its own, and follows changes to the catalog.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use weir_core::{Error, Result};
use weir_sql::Kind;

use crate::catalog::{Catalog, Entry};
use crate::flow::status::Report;
use crate::flow::{self, Context};
use crate::owner::{FENCED, FolderLock, Owner};
use crate::{Change, Project};

const TICK: Duration = Duration::from_millis(10);
const REPORT_EVERY: Duration = Duration::from_millis(200);
const POLL_EVERY: Duration = Duration::from_millis(500);

pub struct RunOptions<'a> {
    /// End when every flow has caught up or failed.
    pub once: bool,
    /// Once set, every flow finishes its sync and the run ends.
    pub stop: &'a AtomicBool,
    pub progress: &'a mut dyn FnMut(&[Report]),
}

struct Running {
    catalog: Arc<Catalog>,
    entry: Entry,
    context: Arc<Context>,
    thread: JoinHandle<()>,
}

impl Running {
    fn start(catalog: &Arc<Catalog>, entry: &Entry, context: Context) -> Self {
        let (catalog, entry, context) = (catalog.clone(), entry.clone(), Arc::new(context));
        let shared = (catalog.clone(), entry.clone(), context.clone());
        Self {
            catalog,
            entry,
            context,
            thread: std::thread::spawn(move || flow::supervise(&shared.2, &shared.0, &shared.1)),
        }
    }

    fn signal_stop(&self) {
        self.context.stop.store(true, Ordering::Relaxed);
    }

    fn finish(self) -> Arc<Mutex<Report>> {
        self.signal_stop();
        let _ = self.thread.join();
        self.context.claims.lock().retain(|(_, flow)| *flow != self.entry.definition.name.value);
        self.context.report.clone()
    }
}

impl Project {
    /// Applies the files and runs the flows. A flow's failure is in its report.
    pub fn run(&self, options: RunOptions) -> Result<Vec<Report>> {
        // A panic in the pool fails the flow that waits for the job, and no other.
        let _ = rayon::ThreadPoolBuilder::new().panic_handler(drop).stack_size(8 << 20).build_global();
        let _lock = FolderLock::take(self)?;
        let (catalog, differences, findings) = self.apply_to_catalog(false)?;
        findings.into_result()?;
        for extra in differences.iter().filter(|it| it.change == Change::Extra && it.kind == Kind::Flow) {
            tracing::info!(
                "flow `{}` is in the catalog and not in the files; `weir apply --prune` would drop it",
                extra.name
            );
        }
        if catalog.all(Kind::Flow).next().is_none() {
            let message = format!("{} defines no flows", self.folder.display());
            if options.once {
                return Err(Error::new("project", message)
                    .fix("write one in a .sql file there, or start from `weir init DIR`"));
            }
            tracing::warn!("{message}; waiting for `weir apply` or CREATE FLOW");
        }
        let (owner, claims) = (Arc::new(Owner::claim(self)?), Arc::default());
        let start = |catalog: &Arc<Catalog>, entry: &Entry, report: Option<Arc<Mutex<Report>>>| {
            let fresh = || {
                Arc::new(Mutex::new(Report {
                    flow: entry.definition.name.value.clone(),
                    ..Report::default()
                }))
            };
            let (project, owner, claims, report) =
                (self.clone(), owner.clone(), Arc::clone(&claims), report.unwrap_or_else(fresh));
            Running::start(
                catalog,
                entry,
                Context { project, owner, claims, report, stop: Arc::default(), once: options.once },
            )
        };
        let mut catalog = Arc::new(catalog);
        let mut flows: Vec<Running> =
            catalog.all(Kind::Flow).map(|entry| start(&catalog, entry, None)).collect();
        let (mut reported, mut polled) = (Instant::now(), Instant::now());
        while !(options.stop.load(Ordering::Relaxed)
            || options.once && flows.iter().all(|flow| flow.thread.is_finished()))
        {
            std::thread::sleep(TICK);
            if reported.elapsed() >= REPORT_EVERY {
                reported = Instant::now();
                (options.progress)(
                    &flows.iter().map(|flow| flow.context.report.lock().clone()).collect::<Vec<_>>(),
                );
            }
            if polled.elapsed() < POLL_EVERY {
                continue;
            }
            polled = Instant::now();
            if owner.check().is_err_and(|error| error.code == FENCED) {
                break;
            }
            if !options.once && catalog.is_outdated().unwrap_or(false) {
                match Catalog::load(&self.lake) {
                    Ok(newer) => catalog = Arc::new(newer),
                    Err(error) => tracing::warn!("{error}"),
                }
                flows = self.follow(&catalog, flows, start);
            }
        }
        flows.iter().for_each(Running::signal_stop);
        let reports = flows.into_iter().map(|flow| flow.finish().lock().clone()).collect();
        owner.check().map(|()| reports)
    }

    /// Stops the flows that were dropped, restarts those that changed and starts the new ones.
    fn follow(
        &self,
        catalog: &Arc<Catalog>,
        flows: Vec<Running>,
        start: impl Fn(&Arc<Catalog>, &Entry, Option<Arc<Mutex<Report>>>) -> Running,
    ) -> Vec<Running> {
        let mut next = Vec::new();
        for flow in flows {
            let name = flow.entry.definition.name.value.clone();
            match catalog.all(Kind::Flow).find(|entry| entry.id == flow.entry.id) {
                Some(entry) if catalog.fingerprint(entry) == flow.catalog.fingerprint(&flow.entry) => {
                    next.push(flow)
                }
                Some(entry) => {
                    next.push(start(catalog, entry, Some(flow.finish())));
                    tracing::info!("flow `{name}` goes on with its new definition");
                }
                None => {
                    let (old, gone) = (flow.catalog.clone(), flow.entry.clone());
                    flow.finish();
                    // It may have made more since whoever dropped it cleaned up.
                    flow::release(self, &old, &gone);
                    tracing::info!("flow `{name}` was dropped");
                }
            }
        }
        for entry in catalog.all(Kind::Flow) {
            if next.iter().all(|flow| flow.entry.id != entry.id) {
                next.push(start(catalog, entry, None));
                tracing::info!("flow `{}` has started", entry.definition.name.value);
            }
        }
        next
    }
}
