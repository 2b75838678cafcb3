//! Runs the flows, views and tables of the catalog or of one cluster, each on threads of its own, and follows changes to the catalog.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, TryRecvError, bounded, unbounded};
use parking_lot::Mutex;
use weir_core::{Error, Result, ResultExt, bell};
use weir_sandbox::Caller;
use weir_sql::{DEFAULT_CLUSTER, Kind};

use crate::catalog::{Catalog, Entry, dataflows};
use crate::cluster::{self, Cluster};
use crate::flow::status::{self, Report};
use crate::flow::{self, Context, Reports, upstream};
use crate::monitor::Monitor;
use crate::owner::{FENCED, FolderLock, Owner};
use crate::plugins::Watch;
use crate::tables::TableName;
use crate::{Change, Project, idle, views};

const TICK: Duration = Duration::from_millis(100);
const ONCE_TICK: Duration = Duration::from_millis(10);
const REPORT_EVERY: Duration = Duration::from_millis(200);
const POLL_EVERY: Duration = Duration::from_millis(500);
/// How long an ending run waits for its changes of state to be posted.
const LAST_POSTS: Duration = Duration::from_secs(3);

/// Nothing is sent on it: it closes when something has happened.
type Latch = Receiver<()>;

fn has_closed(latch: &Latch) -> bool {
    latch.try_recv() == Err(TryRecvError::Disconnected)
}

/// Asks the runner to follow the catalog now. It answers with what to wait for, for these flows.
struct Nudge(Vec<String>, Sender<Vec<Latch>>);

/// How statements reach the runner of their own process.
#[derive(Clone)]
pub(crate) struct Link {
    nudges: Sender<Nudge>,
    reports: Reports,
    pub monitor: Arc<Monitor>,
}

impl Project {
    /// If the flows run in this process, waits until these do so as the catalog now says.
    pub(crate) fn await_flows<'a>(&self, flows: impl IntoIterator<Item = &'a Entry>) {
        let (Some(link), (answer, latches)) = (&self.link, bounded(1)) else { return };
        let _ = link.nudges.send(Nudge(flows.into_iter().map(|flow| flow.id.clone()).collect(), answer));
        latches.into_iter().flatten().flatten().for_each(drop);
    }

    /// The source's time of the oldest change that a flow of this process has read and not committed, or may
    /// have been unable to read.
    pub(crate) fn uncommitted_since(&self, flow_id: &str) -> Option<i64> {
        let link = self.link.as_ref()?;
        let report = link.reports.lock().get(flow_id)?.clone();
        let held_up = link.monitor.meter(flow_id).lock().held_up_since(chrono::Utc::now().timestamp_micros());
        report.lock().waiting_since.into_iter().chain(held_up).min()
    }
}

pub struct RunOptions<'a> {
    /// End when every flow has caught up or failed.
    pub once: bool,
    /// Once set, every flow finishes its sync and the run ends.
    pub stop: &'a AtomicBool,
    /// Called when the files are applied, with a project whose statements wait for the flows.
    pub ready: &'a mut dyn FnMut(Project) -> Result<()>,
    /// Called now and then, with the flows that have a backlog.
    pub progress: &'a mut dyn FnMut(&[Report]),
}

struct Running {
    catalog: Arc<Catalog>,
    entry: Entry,
    fingerprint: String,
    context: Arc<Context>,
    started: Latch,
    ended: Latch,
    /// Whether it was settled, as the processes of other clusters were last told.
    told: Option<bool>,
}

impl Running {
    fn stop(&self) {
        self.context.stop.store(true, Ordering::Relaxed);
        bell::ring();
    }
}

struct Flows {
    project: Project,
    link: Link,
    once: bool,
    owner: Arc<Owner>,
    claims: Arc<Mutex<Vec<(TableName, String)>>>,
    /// By the id and version of their definition, which the default one lacks.
    clusters: HashMap<Option<(String, u64)>, Arc<Cluster>>,
    running: Vec<Running>,
    /// The ids of those that were dropped or have moved, and are still stopping.
    leaving: Vec<(String, Latch)>,
}

/// The right to run a project's flows.
pub struct Runner {
    project: Project,
    _lock: FolderLock,
}

impl Runner {
    pub fn new(project: Project) -> Result<Self> {
        Ok(Self { _lock: FolderLock::take(&project)?, project })
    }

    /// Applies the files and runs the flows. A flow's failure is in its report.
    pub fn run(&self, options: RunOptions) -> Result<Vec<Report>> {
        let (project, once) = (&self.project, options.once);
        let mut watch = Watch::new(project);
        let mut catalog = Arc::new(self.apply(once)?);
        let ((nudges, nudged), owner) = (unbounded(), Arc::new(Owner::claim(project)?));
        let link = Link { nudges, reports: Arc::default(), monitor: Arc::new(Monitor::new(&catalog)) };
        let linked = Project { link: Some(link.clone()), ..project.clone() };
        (options.ready)(linked.clone())?;
        let (claims, clusters, running, leaving) = Default::default();
        let mut flows =
            Flows { project: project.clone(), link, once, owner, claims, clusters, running, leaving };
        flows.follow(&catalog, false)?;
        flows.tell_settled();
        let (mut reported, mut polled) = (Instant::now(), Instant::now());
        while !(options.stop.load(Ordering::Relaxed)
            || once && flows.running.iter().all(|it| has_closed(&it.ended)))
        {
            let nudge = nudged.recv_timeout(if once { ONCE_TICK } else { TICK }).ok();
            if reported.elapsed() >= REPORT_EVERY {
                reported = Instant::now();
                (options.progress)(&flows.look_over());
                if !once {
                    flows.link.monitor.sample();
                    watch.look(&linked);
                    idle::release_memory();
                }
            }
            if nudge.is_none() && polled.elapsed() < POLL_EVERY {
                continue;
            }
            polled = Instant::now();
            match flows.owner.check() {
                Err(error) if error.code == FENCED => break,
                outcome => flows.link.monitor.hear_lake(outcome),
            }
            flows.tell_settled();
            // A process that was behind with the catalog may have taken a flow that is to stay here.
            let has_lost = flows.running.iter().any(|it| it.context.owner.has_lost_flow());
            if !once && (has_lost || catalog.is_outdated().unwrap_or(false)) {
                let followed = Catalog::load(&project.lake)
                    .map(Arc::new)
                    .and_then(|newer| flows.follow(&newer, true).map(|()| catalog = newer));
                followed.unwrap_or_else(|error| tracing::warn!("{error}"));
            }
            if let Some(Nudge(ids, answer)) = nudge {
                let starting = flows.running.iter().map(|flow| (&flow.entry.id, &flow.started));
                let latches = starting.chain(flows.leaving.iter().map(|(id, gone)| (id, gone)));
                let _ = answer.send(
                    latches.filter(|(id, _)| ids.contains(id)).map(|(_, latch)| latch.clone()).collect(),
                );
            }
        }
        flows.link.monitor.stop();
        drop(nudged);
        flows.finish()
    }

    fn apply(&self, once: bool) -> Result<Catalog> {
        let (catalog, differences, findings) = self.project.apply_to_catalog(false, true)?;
        findings.into_result()?;
        for extra in differences.iter().filter(|it| it.change == Change::Extra && it.kind == Some(Kind::Flow))
        {
            tracing::info!(
                "flow `{}` is in the catalog and not in the files; `weir apply --prune` would drop it",
                extra.name
            );
        }
        for dataflow in catalog.all(Kind::Flow).filter(|it| it.notes.resource.is_some()) {
            let name = &dataflow.definition.name.value;
            let restart = differences
                .iter()
                .filter(|it| it.change == Change::Replace && it.name == *name)
                .flat_map(|it| it.notes.clone());
            restart
                .chain(dataflow.paused.then(|| dataflows::resume_note(name)))
                .for_each(|note| tracing::info!("flow `{name}`: {note}"));
        }
        if let Some(name) = self.project.cluster.as_ref().filter(|name| *name != DEFAULT_CLUSTER) {
            let known =
                catalog.all(Kind::Cluster).map(|it| it.definition.name.as_str()).chain([DEFAULT_CLUSTER]);
            catalog.find(Kind::Cluster, name).ok_or_else(|| Error::unknown("cluster", name, known))?;
        }
        if catalog.jobs().next().is_none() {
            let message = format!("{} defines no flows", self.project.folder.display());
            if once {
                return Err(Error::new("project", message)
                    .fix("write one in a .sql file there, or start from `weir init DIR`"));
            }
            tracing::warn!("{message}; waiting for `weir apply` or CREATE FLOW");
        }
        Ok(catalog)
    }
}

/// Runs `work` on a new thread once `after` have closed, and gives a latch for its end.
fn spawn(after: Vec<Latch>, work: impl FnOnce() + Send + 'static) -> Result<Latch> {
    let (end, ended) = bounded::<()>(0);
    let thread = std::thread::Builder::new().stack_size(weir_core::pool::STACK_BYTES).spawn(move || {
        after.into_iter().flatten().for_each(drop);
        work();
        drop(end);
    });
    thread.map(|_| ended).or_retry("cluster", || "cannot start a flow's thread".into())
}

impl Flows {
    /// Stops the flows that were dropped, restarts those that changed and starts the new ones. It
    /// waits for none of them.
    fn follow(&mut self, catalog: &Arc<Catalog>, tells: bool) -> Result<()> {
        catalog.make_durable()?;
        self.link.monitor.follow(catalog);
        self.leaving.retain(|(_, gone)| !has_closed(gone));
        for flow in self.running.extract_if(.., |flow| catalog.by_id(&flow.entry.id).is_none()) {
            flow.stop();
            self.link.reports.lock().remove(&flow.entry.id);
            let (project, id) = (self.project.clone(), flow.entry.id.clone());
            let release = move || {
                // It may have made more since whoever dropped it cleaned up.
                project.release(&flow.catalog, &flow.entry);
                project.account.forget_costs(&flow.entry.id);
                tracing::info!("{} was dropped", flow.entry.title());
            };
            self.leaving.push((id, spawn(vec![flow.ended], release)?));
        }
        let project = &self.project;
        for flow in self
            .running
            .extract_if(.., |flow| catalog.by_id(&flow.entry.id).is_some_and(|it| !project.runs(it)))
        {
            flow.stop();
            self.link.reports.lock().remove(&flow.entry.id);
            let (id, cache) = (flow.entry.id.clone(), project.flow_cache(&flow.entry.id));
            let leave = move || {
                let _ = std::fs::remove_dir_all(cache);
                tracing::info!("{} has moved to another cluster", flow.entry.title());
            };
            self.leaving.push((id, spawn(vec![flow.ended], leave)?));
        }
        let kept: HashMap<&str, &Running> = self.running.iter().map(|flow| (&*flow.entry.id, flow)).collect();
        let is_new = |job: &&Entry| kept.get(&*job.id).is_none_or(|flow| flow.context.owner.has_lost_flow());
        let jobs = || catalog.jobs().filter(|job| project.runs(job));
        let mut owners = self.owner.adopt(jobs().filter(is_new).map(|job| job.id.clone()).collect())?;
        // Before any starts again, since it may wait for another.
        let is_outdated = |flow: &&Running| {
            owners.contains_key(&flow.entry.id)
                || catalog
                    .by_id(&flow.entry.id)
                    .is_some_and(|entry| catalog.fingerprint(entry) != flow.fingerprint)
        };
        for flow in self.running.iter().filter(is_outdated) {
            flow.stop();
            flow.context.report.lock().is_settled = false;
        }
        let mut members: HashMap<_, usize> = HashMap::new();
        for entry in jobs() {
            let defined = cluster::of_flow(catalog, entry);
            let key = defined.map(|it| (it.id.clone(), it.version));
            *members.entry(key.clone()).or_default() += 1;
            let cluster =
                self.clusters.get(&key).cloned().map_or_else(|| Cluster::start(defined).map(Arc::new), Ok)?;
            self.clusters.insert(key, cluster.clone());
            let known = self.running.iter().position(|flow| flow.entry.id == entry.id);
            if known.is_some_and(|at| !self.running[at].context.is_stopping()) {
                continue;
            }
            let owner = owners.remove(&entry.id).or_else(|| Some(self.running[known?].context.owner.clone()));
            let owner = owner.ok_or_else(|| Error::bug("a job without an owner"))?;
            let (flow, name) = (self.start(catalog, entry, (cluster, owner), known)?, entry.title());
            match known {
                Some(at) => {
                    let old = std::mem::replace(&mut self.running[at], flow);
                    if (old.entry.paused, old.entry.last_order()) == (entry.paused, entry.last_order()) {
                        tracing::info!("{name} goes on with its new definition");
                    }
                }
                None => {
                    self.running.push(flow);
                    if tells {
                        tracing::info!("{name} has started");
                    }
                }
            }
        }
        self.clusters
            .retain(|key, cluster| members.get(key).map(|&flows| cluster.share_among(flows)).is_some());
        Ok(())
    }

    /// It begins when the run that it takes the place of has ended, and those whose tables it may take.
    fn start(
        &self,
        catalog: &Arc<Catalog>,
        entry: &Entry,
        (cluster, owner): (Arc<Cluster>, Arc<Owner>),
        known: Option<usize>,
    ) -> Result<Running> {
        let (name, before) = (entry.definition.name.value.clone(), known.map(|at| &self.running[at]));
        let (monitor, meter) = (&self.link.monitor, self.link.monitor.meter(&entry.id));
        let fresh =
            || Arc::new(Mutex::new(Report { flow: name.clone(), meter: meter.clone(), ..Report::default() }));
        let report = self.link.reports.lock().entry(entry.id.clone()).or_insert_with(fresh).clone();
        let (starting, started) = bounded(0);
        let account = self.project.account.of(Caller { id: entry.id.clone(), name: name.clone() });
        let context = Arc::new(Context {
            project: Project { account, ..self.project.clone() },
            owner,
            cluster,
            claims: self.claims.clone(),
            report,
            reports: self.link.reports.clone(),
            meter,
            monitor: (!self.once).then(|| monitor.clone()),
            stop: Arc::default(),
            once: self.once,
            starting: Mutex::new(Some(starting)),
        });
        let after = match before {
            Some(before) => vec![before.ended.clone()],
            None => self.leaving.iter().map(|(_, gone)| gone.clone()).collect(),
        };
        let shared = (context.clone(), catalog.clone(), entry.clone());
        let ended = spawn(after, move || {
            let (context, catalog, entry) = shared;
            let _named = tracing::error_span!("job", flow = name).entered();
            let supervise =
                if entry.definition.kind() == Kind::Flow { flow::supervise } else { views::job::supervise };
            supervise(&context, &catalog, &entry);
            context.report.lock().is_settled |= !context.is_stopping();
            context.claims.lock().retain(|(_, flow)| *flow != entry.title());
            context.has_started();
        })?;
        Ok(Running {
            catalog: catalog.clone(),
            entry: entry.clone(),
            fingerprint: catalog.fingerprint(entry),
            context,
            started,
            ended,
            told: None,
        })
    }

    fn tell_settled(&mut self) {
        for flow in self
            .running
            .iter_mut()
            .filter(|it| self.project.cluster.is_some() && !it.context.owner.has_lost_flow())
        {
            let is_settled = flow.context.report.lock().is_settled;
            if flow.told != Some(is_settled) {
                flow.told = upstream::tell_settled(&self.project, &flow.entry.id, is_settled)
                    .ok()
                    .map(|()| is_settled);
            }
        }
    }

    /// Tells of syncs that are late, and gives the reports of the flows that have a backlog.
    fn look_over(&self) -> Vec<Report> {
        let (now, mut behind) = (Instant::now(), Vec::new());
        for flow in &self.running {
            let mut report = flow.context.report.lock();
            if report.delay.update(now) {
                self.announce(flow, &mut report);
            }
            if flow.entry.definition.kind() == Kind::Flow {
                flow.context.meter.lock().look_at(&report);
            }
            behind.extend(report.backlog.is_some().then(|| report.clone()));
        }
        behind
    }

    fn announce(&self, flow: &Running, report: &mut Report) {
        let (project, id) = (&self.project, &flow.entry.id);
        let _ = status::failure(project, id).and_then(|failure| report.announce(project, id, failure));
    }

    fn finish(self) -> Result<Vec<Report>> {
        self.running.iter().for_each(|flow| flow.stop());
        let latches =
            self.running.iter().map(|flow| &flow.ended).chain(self.leaving.iter().map(|(_, gone)| gone));
        latches.flatten().for_each(drop);
        self.owner.check()?;
        let deadline = Instant::now() + LAST_POSTS;
        let last_report = |flow: &Running| {
            let mut report = flow.context.report.lock();
            if std::mem::take(&mut report.delay).is_late {
                self.announce(flow, &mut report);
            }
            report.hook.wait_until(deadline);
            let parts = report.parts.clone().filter(|parts| !parts.is_empty() || report.error.is_none());
            parts.unwrap_or_else(|| vec![report.clone()])
        };
        Ok(self.running.iter().flat_map(last_report).collect())
    }
}
