//! A flow's side: submits tasks as jobs, and fetches their answers.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use arrow::array::AsArray;
use ballista_core::execution_plans::execute_physical_plan;
use ballista_core::extension::SessionConfigExt;
use datafusion::common::exec_err;
use datafusion::error::DataFusionError;
use datafusion_proto::protobuf::PhysicalPlanNode;
use futures::TryStreamExt;
use parking_lot::Mutex;
use tokio::runtime::Runtime;
use weir_core::{Error, Result};
use weir_engine::remote::{Executor, Scheduler};

use crate::plan::{self, Codec, TaskExec};
use crate::service;

/// How old a list of the executors may be.
const FRESH: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(5);
/// How long flows wait while the scheduler is silent, or has no executors.
const PATIENCE: Duration = Duration::from_secs(10);
/// Ballista does not run a finished task again if its executor is lost before the answer is fetched.
const FETCHES: usize = 4;
/// Nor does it notice one that goes silent while the answer is fetched.
const SILENCE: Duration = Duration::from_secs(15);

static RUNTIME: LazyLock<Result<Runtime>> = LazyLock::new(service::runtime);

pub struct Client {
    address: String,
    agent: ureq::Agent,
    /// The last list, and when it came.
    listed: Mutex<Option<(Instant, Result<Vec<Executor>>)>>,
    /// Since when no list has had an executor.
    unsound_since: Mutex<Option<Instant>>,
}

enum Failure {
    Job(DataFusionError),
    Fetch(DataFusionError),
}

/// Ballista's errors quote those beneath them whole. Their last words say the most.
fn cause(error: &DataFusionError) -> String {
    let text = error.to_string();
    let last = text.rsplit_once("message: ").map(|it| it.1.trim_start_matches(['\\', '"']));
    last.and_then(|it| it.split(['\\', '"']).next()).unwrap_or(&text).to_owned()
}

async fn submit(address: String, task: Arc<TaskExec>) -> Result<Vec<u8>, Failure> {
    let (config, codec, url) = (plan::config(), Codec::default(), format!("http://{address}"));
    let options = config.ballista_config();
    let job = execute_physical_plan::<PhysicalPlanNode>(url, &options, task, &codec, "weir".into(), config);
    let (mut batches, mut answer) = (job.await.map_err(Failure::Job)?, Vec::new());
    loop {
        let next = tokio::time::timeout(SILENCE, batches.try_next()).await;
        let next = next.unwrap_or_else(|_| exec_err!("it has sent nothing for {SILENCE:?}"));
        let Some(batch) = next.map_err(Failure::Fetch)? else { return Ok(answer) };
        let rows = batch.columns().first().and_then(|it| it.as_binary_opt::<i32>());
        rows.into_iter().flatten().flatten().for_each(|row| answer.extend_from_slice(row));
    }
}

impl Client {
    /// The flows of a process share one for each address.
    pub fn connect(address: &str) -> Result<Arc<dyn Scheduler>> {
        static ALL: LazyLock<Mutex<HashMap<String, Arc<Client>>>> = LazyLock::new(Mutex::default);
        let new = || {
            let config =
                ureq::Agent::config_builder().proxy(None).max_redirects(0).timeout_global(Some(TIMEOUT));
            Arc::new(Self {
                address: address.into(),
                agent: config.build().into(),
                listed: Mutex::default(),
                unsound_since: Mutex::default(),
            })
        };
        Ok(ALL.lock().entry(address.into()).or_insert_with(new).clone())
    }

    fn unreachable(&self, why: impl std::fmt::Display) -> Error {
        Error::retry("cluster", format!("cannot reach the scheduler at {}: {why}", self.address)).fix(
            "start `weir cluster scheduler` there, or move the flow: ALTER FLOW … SET CLUSTER = 'default'",
        )
    }

    fn list(&self) -> Result<Vec<Executor>> {
        let answer = self.agent.get(format!("http://{}/executors", self.address)).call();
        let bytes =
            answer.and_then(|it| it.into_body().read_to_vec()).map_err(|error| self.unreachable(error))?;
        serde_json::from_slice(&bytes)
            .map_err(|_| self.unreachable("what answers there is not Weir's scheduler"))
    }

    /// Fails unless there are executors.
    fn check(&self) -> Result<Vec<Executor>> {
        let none = || {
            let fix = format!("start one: weir cluster executor --scheduler {}", self.address);
            Error::retry("cluster", format!("the scheduler at {} has no executors", self.address)).fix(fix)
        };
        let found = self.executors().and_then(|all| Some(all).filter(|all| !all.is_empty()).ok_or_else(none));
        found.inspect_err(|_| _ = self.unsound_since.lock().get_or_insert_with(Instant::now))
    }

    fn is_out_of_patience(&self) -> bool {
        self.unsound_since.lock().is_some_and(|since| since.elapsed() >= PATIENCE)
    }

    fn attempt(
        &self,
        task: Arc<TaskExec>,
        check_wanted: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Result<Vec<u8>, Failure>> {
        let ((done, answer), address) = (channel(), self.address.clone());
        let job = RUNTIME
            .as_ref()
            .map_err(Error::clone)?
            .spawn(async move { drop(done.send(submit(address, task).await)) });
        let error = loop {
            match answer.recv_timeout(FRESH) {
                Ok(answer) => return Ok(answer),
                Err(RecvTimeoutError::Disconnected) => break Error::bug("Ballista's client panicked"),
                Err(RecvTimeoutError::Timeout) => match check_wanted().map(|()| self.check()) {
                    Err(error) => break error,
                    Ok(Err(error)) if self.is_out_of_patience() => break error,
                    Ok(_) => {}
                },
            }
        };
        job.abort();
        Err(error)
    }
}

impl Scheduler for Client {
    fn executors(&self) -> Result<Vec<Executor>> {
        let mut listed = self.listed.lock();
        listed.take_if(|(at, _)| at.elapsed() >= FRESH);
        let (_, list) = listed.get_or_insert_with(|| {
            let list = self.list();
            if list.as_ref().is_ok_and(|all| !all.is_empty()) {
                self.unsound_since.lock().take();
            }
            (Instant::now(), list)
        });
        list.clone()
    }

    fn await_executors(&self, given_up: &AtomicBool) -> Result<Vec<Executor>> {
        loop {
            match self.check() {
                Err(_) if !self.is_out_of_patience() && !given_up.load(Ordering::Relaxed) => {
                    std::thread::sleep(FRESH / 10)
                }
                found => return found,
            }
        }
    }

    fn run(&self, task: &[u8], check_wanted: &mut dyn FnMut() -> Result<()>) -> Result<Vec<u8>> {
        let (task, mut fetches) = (Arc::new(TaskExec::new(task, None)), 0);
        loop {
            fetches += 1;
            match self.attempt(task.clone(), check_wanted)? {
                Ok(answer) => return Ok(answer),
                Err(Failure::Fetch(_)) if fetches < FETCHES => {}
                Err(Failure::Fetch(error)) => {
                    let error =
                        Error::retry("cluster", format!("cannot fetch an answer from an executor: {error}"));
                    return Err(error.fix(
                        "let this machine reach the executors' ports, at the hosts that they --advertise",
                    ));
                }
                Err(Failure::Job(error)) => {
                    // The next run must not take the scheduler to be there still.
                    self.listed.lock().take();
                    self.check()?;
                    return Err(Error::retry(
                        "cluster",
                        format!("the scheduler has lost a task: {}", cause(&error)),
                    ));
                }
            }
        }
    }
}
