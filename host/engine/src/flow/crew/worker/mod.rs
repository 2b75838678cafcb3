//! An executor's side: finds the flow that a task is for, and answers.

mod tasks;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use weir_core::packet::{Reader, Writer};
use weir_core::pool::{self, Pool};
use weir_core::{Error, Result, ResultExt, fault};
use weir_lake::{StateStore, Store};
use weir_sandbox::{Account, Caller, Sandbox};

use self::tasks::Hand;
use super::cipher::Cipher;
use super::task::{Brief, Header, OPEN, VERSION};
use crate::Project;
use crate::catalog::Catalog;
use crate::flow::Flow;

/// A run that has sent nothing for this long is forgotten, with its plans, plugins and connections.
const KEPT_FOR: Duration = Duration::from_secs(60);

pub struct Worker {
    folder: PathBuf,
    /// The only one that it serves.
    lake: Option<Store>,
    work_folder: PathBuf,
    sandbox: Arc<Sandbox>,
    pool: Pool,
    /// By their sealed briefs.
    runs: Mutex<HashMap<Vec<u8>, Known>>,
}

/// With the time of its last task.
type Known = (Instant, Arc<Run>);

struct Run {
    project: Project,
    catalog: Catalog,
    brief: Brief,
    cipher: Arc<Cipher>,
    staged: Store,
    hand: Mutex<Option<Arc<Hand>>>,
}

impl Worker {
    /// `folder` stands in for a project's that this machine lacks. Compiled plugins are kept in `work_folder`.
    pub fn new(folder: &Path, lake: Option<&str>, work_folder: &Path, threads: usize) -> Result<Self> {
        let folder =
            std::path::absolute(folder).or_fail("project", || format!("cannot use {}", folder.display()))?;
        let cache = crate::project::shared_plugin_cache().unwrap_or_else(|| work_folder.join("plugins"));
        Ok(Self {
            lake: lake.map(|lake| Store::open(lake, &folder)).transpose()?,
            work_folder: work_folder.into(),
            sandbox: Arc::new(Sandbox::new(cache, true)),
            pool: Pool::new("executor", threads)?,
            runs: Mutex::default(),
            folder,
        })
    }

    /// Call now and then.
    pub fn tidy(&self) {
        let forgotten: Vec<_> =
            self.runs.lock().extract_if(|_, (used, _)| used.elapsed() > KEPT_FOR).collect();
        drop(forgotten);
    }

    /// Does a task on a thread of its own, and gives `done` the answer, which may be a failure.
    pub fn run(self: Arc<Self>, task: Arc<[u8]>, done: impl FnOnce(Vec<u8>) + Send + 'static) -> Result<()> {
        let work = move || {
            self.pool.enter();
            let (sealed, mut answer) = (self.answer(&mut Reader(&task)), Writer::default());
            if let Err(error) = &sealed {
                tracing::warn!("a task was refused: {error}");
            }
            // A failure this early has no key to be sealed with, and tells nothing of rows or definitions.
            let _ = answer.json(&sealed.as_ref().map(drop));
            answer.bytes(sealed.as_deref().unwrap_or_default());
            done(answer.0);
        };
        let thread =
            std::thread::Builder::new().name("weir-task".into()).stack_size(pool::STACK_BYTES).spawn(work);
        thread.map(drop).or_retry("cluster", || "cannot start a thread".into())
    }

    fn answer(&self, task: &mut Reader) -> Result<Vec<u8>> {
        let run = self.find(task.bytes()?, task.bytes()?)?;
        let (id, inline) = (String::from_utf8_lossy(task.bytes()?), task.bytes()?);
        let mut answer = Writer::default();
        let attempt = std::panic::AssertUnwindSafe(|| run.work(&self.work_folder, &id, inline, &mut answer));
        let outcome =
            std::panic::catch_unwind(attempt).unwrap_or_else(|_| Err(Error::bug("a task panicked")));
        let outcome = outcome.map_err(|error| match error.code {
            "environment" | "secret" | "login" | "tls" | "connect" | "lake" => error.within("on an executor"),
            _ => error,
        });
        let (mut whole, time) = (Writer::default(), *outcome.as_ref().unwrap_or(&Duration::ZERO));
        whole.json(&(outcome.map(drop), run.project.account.bill(), time))?;
        whole.0.append(&mut answer.0);
        run.cipher.seal(format!("{id} answered").as_bytes(), &whole.0)
    }

    fn find(&self, header: &[u8], sealed: &[u8]) -> Result<Arc<Run>> {
        if let Some((used, run)) = self.runs.lock().get_mut(sealed) {
            *used = Instant::now();
            return Ok(run.clone());
        }
        let Header { version, lake, catalog } = serde_json::from_slice(header).or_bug()?;
        if version != VERSION {
            let error = Error::new(
                "version",
                format!("an executor is Weir {VERSION}, and the flow's process {version}"),
            );
            return Err(error.fix("run one version everywhere"));
        }
        let lake = match &self.lake {
            Some(own) if own.location() == lake => own.clone(),
            Some(own) => {
                let message =
                    format!("an executor serves only the lake {}, and the flow's is {lake}", own.location());
                return Err(
                    Error::new("lake", message).fix("give both the same --lake, or use another cluster")
                );
            }
            None => Store::open(&lake, &self.folder)?,
        };
        let catalog = Catalog::load_at(&lake, catalog).map_err(|error| {
            error.within("an executor cannot read the lake").fix(
                "give executors the lake's credentials; a lake on a disk must be at the same path on their machines",
            )
        })?;
        let brief = Cipher::new(&catalog.task_secret())?.open(header, sealed.into())?;
        let brief: Brief = serde_json::from_slice(&brief).or_bug()?;
        let name = catalog.by_id(&brief.flow).map(|it| it.definition.name.value.clone()).unwrap_or_default();
        let project = Project {
            folder: if brief.folder.is_dir() { &brief.folder } else { &self.folder }.clone(),
            sandbox: self.sandbox.clone(),
            account: Account::default().of(Caller { id: brief.flow.clone(), name }),
            cluster: None,
            link: None,
            lake,
        };
        let (cipher, staged) = (Arc::new(Cipher::new(&brief.secret)?), project.lake.child(&brief.staged)?);
        let run = Arc::new(Run { project, catalog, brief, cipher, staged, hand: Mutex::default() });
        Ok(self.runs.lock().entry(sealed.into()).or_insert((Instant::now(), run)).1.clone())
    }
}

impl Run {
    fn hand(&self, work_folder: &Path) -> Result<Arc<Hand>> {
        let mut hand = self.hand.lock();
        if let Some(hand) = &*hand {
            return Ok(hand.clone());
        }
        let entry = self.catalog.by_id(&self.brief.flow).ok_or_else(|| Error::bug("a task for no flow"))?;
        let flow = Flow::resolve(&self.project, &self.catalog, entry)?;
        flow.variables.check_against(&self.brief.variables)?;
        // Plans need one. No stage that uses it runs here.
        let state = StateStore::open(self.staged.clone(), work_folder.join("state"), flow.hasher, &[])?;
        let (lake, staged, cipher) = (self.project.lake.clone(), self.staged.clone(), self.cipher.clone());
        Ok(hand
            .insert(Arc::new(Hand { flow, state, lake, staged, cipher, routes: Mutex::default() }))
            .clone())
    }

    fn check_wanted(&self) -> Result<()> {
        let ended =
            || Error::retry("cluster", "a task has outlived its run, or another process has begun one");
        self.staged.find(OPEN)?.map(drop).ok_or_else(ended)
    }

    /// Gives the time that the task itself took.
    fn work(&self, work_folder: &Path, id: &str, inline: &[u8], answer: &mut Writer) -> Result<Duration> {
        self.check_wanted()?;
        let sealed = if inline.is_empty() { self.staged.require(id)?.into() } else { inline.into() };
        let (task, hand) = (self.cipher.open(id.as_bytes(), sealed)?, self.hand(work_folder)?);
        let _named = tracing::error_span!("job", flow = hand.flow.name.value).entered();
        fault::point("task-begun")?;
        let done = hand.run(&mut Reader(&task), answer);
        // No file may stay that appeared after its flow stopped, since a purge may have been through the folder.
        if let Err(error) = self.check_wanted() {
            if error.code == "cluster" {
                done.iter().flat_map(|it| &it.parcels).try_for_each(|it| it.discard(&self.project.lake))?;
                self.staged.clear()?;
            }
            return Err(error);
        }
        let done = done?;
        tracing::debug!("flow `{}`: {} task done: {} rows", hand.flow.name.value, done.kind, done.rows);
        Ok(done.time)
    }
}
