//! The way of one run's tasks to the executors and back.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use weir_core::packet::{Reader, Writer};
use weir_core::{Error, Result, ResultExt};
use weir_lake::Store;
use weir_sandbox::{Account, Bill};

use super::cipher::{self, Cipher};
use super::task::{Brief, Header, OPEN, VERSION};
use crate::cluster::Ballista;
use crate::cluster::remote::Scheduler;
use crate::flow::feed::GRACE;
use crate::flow::{Context, Flow};

/// In a flow's store. It has a folder for the present run.
pub const STAGED: &str = "staged";
/// The code of the error of a task that was given up.
pub const STOPPED: &str = "stopped";
/// The scheduler keeps tasks in memory, so a larger one goes through the lake.
const INLINE_BYTES: usize = 512 << 10;

type Errand = Box<dyn FnOnce(&Line) + Send>;

pub struct Line {
    cluster: String,
    scheduler: Arc<dyn Scheduler>,
    /// The header and the brief.
    preamble: Vec<u8>,
    cipher: Cipher,
    staged: Store,
    account: Account,
    threads: AtomicUsize,
    is_closed: AtomicBool,
    /// The flow's.
    stop: Arc<AtomicBool>,
    /// Those that wait, and the number of threads that work them off.
    errands: Mutex<(VecDeque<Errand>, usize)>,
    /// Takes the names of staged files to delete.
    pub unneeded: Sender<String>,
}

impl Line {
    pub fn open(context: &Context, flow: &Flow, ballista: &Ballista) -> Result<Arc<Self>> {
        let (project, scheduler) = (&context.project, ballista.connect()?);
        if !scheduler.executors().is_ok_and(|all| !all.is_empty()) {
            context.has_started();
        }
        let executors = scheduler.await_executors(&context.stop);
        let executors = executors.map_err(|error| error.within(format!("cluster `{}`", ballista.name)))?;
        let staged =
            project.flow_store(&flow.id)?.child(&format!("{STAGED}/{}", uuid::Uuid::new_v4().simple()))?;
        staged.put(OPEN, "")?;
        let brief = Brief {
            flow: flow.id.clone(),
            folder: project.folder.clone(),
            staged: staged.root()?.1.into(),
            secret: cipher::random()?,
            variables: flow.variables.clone(),
        };
        let header =
            Header { version: VERSION.into(), lake: project.lake.location(), catalog: flow.catalog.0 };
        let (header, mut preamble) = (serde_json::to_vec(&header).or_bug()?, Writer::default());
        preamble.bytes(&header);
        preamble.bytes(&Cipher::new(&flow.catalog.1)?.seal(&header, &serde_json::to_vec(&brief).or_bug()?)?);
        let ((unneeded, names), store) = (channel::<String>(), staged.clone());
        // What it fails to delete goes with the folder.
        let sweeper = std::thread::Builder::new()
            .spawn(move || names.into_iter().for_each(|it| drop(store.delete(&it))));
        sweeper.or_retry("cluster", || "cannot start a thread".into())?;
        Ok(Arc::new(Self {
            cluster: ballista.name.clone(),
            preamble: preamble.0,
            cipher: Cipher::new(&brief.secret)?,
            account: project.account.clone(),
            threads: executors.iter().map(|it| it.threads).sum::<usize>().into(),
            is_closed: false.into(),
            stop: context.stop.clone(),
            errands: Mutex::default(),
            scheduler,
            staged,
            unneeded,
        }))
    }

    /// A task that has not begun then does nothing, and one that has takes its files back.
    pub fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
        // The next run clears what is left.
        let _ = self.staged.delete(OPEN).and_then(|()| self.staged.clear());
    }

    /// Of all executors.
    pub fn threads(&self) -> usize {
        self.threads.load(Ordering::Relaxed).clamp(1, 512)
    }

    /// Runs `errand` on another thread. Ballista takes its jobs in no order, so it is given only enough to stay busy.
    pub fn send(self: &Arc<Self>, errand: impl FnOnce(&Self) + Send + 'static) {
        let mut errands = self.errands.lock();
        errands.0.push_back(Box::new(errand));
        if errands.1 >= 2 * self.threads() {
            return;
        }
        let line = self.clone();
        match std::thread::Builder::new().name("weir-task".into()).spawn(move || line.work()) {
            Ok(_) => errands.1 += 1,
            // Whoever waits for them fails.
            Err(_) if errands.1 == 0 => errands.0.clear(),
            Err(_) => {}
        }
    }

    fn work(&self) {
        loop {
            let mut errands = self.errands.lock();
            let Some(errand) = errands.0.pop_front() else { return errands.1 -= 1 };
            drop(errands);
            let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| errand(self)));
        }
    }

    /// Has an executor do a task, and reads its answer. That comes with the time that it took there.
    pub fn call<T>(&self, task: &Writer, read: impl FnOnce(&mut Reader, Duration) -> Result<T>) -> Result<T> {
        let mut stopping = None;
        // A flow that is told to stop does not wait long for any task, whatever it needs that for.
        let mut check_wanted = || {
            let is_overdue = self.stop.load(Ordering::Relaxed)
                && stopping.get_or_insert_with(Instant::now).elapsed() > GRACE;
            if is_overdue || self.is_closed.load(Ordering::Relaxed) {
                return Err(Error::retry(STOPPED, "the flow has stopped"));
            }
            Ok(())
        };
        check_wanted()?;
        let (id, mut sent) = (uuid::Uuid::new_v4().simple().to_string(), Writer(self.preamble.clone()));
        let sealed = self.cipher.seal(id.as_bytes(), &task.0)?;
        let is_inline = sealed.len() <= INLINE_BYTES;
        sent.bytes(id.as_bytes());
        sent.bytes(if is_inline { &sealed } else { &[] });
        if !is_inline {
            self.staged.put(&id, sealed)?;
        }
        let within = |error: Error| error.within(format!("cluster `{}`", self.cluster));
        let answer = self.scheduler.run(&sent.0, &mut check_wanted).map_err(within);
        if !is_inline {
            let _ = self.unneeded.send(id.clone());
        }
        let answer = answer?;
        if let Ok(executors) = self.scheduler.executors() {
            self.threads.store(executors.iter().map(|it| it.threads).sum(), Ordering::Relaxed);
        }
        let mut answer = Reader(&answer);
        answer.json::<Result<()>>()?.map_err(within)?;
        let opened = self.cipher.open(format!("{id} answered").as_bytes(), answer.bytes()?.into())?;
        let mut answer = Reader(&opened);
        let (outcome, bill, time): (Result<()>, Bill, _) = answer.json()?;
        self.account.pay(bill);
        outcome.and_then(|()| read(&mut answer, time))
    }
}
