//! Who may write: of all processes that have claimed a cluster of a lake, or one of its flows, the newest.
//!
//! Claims are one numbered log that is never shortened, so a process learns of every later one by reading on.

use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use weir_core::{Error, Result, ResultExt, names};
use weir_lake::{Lock, Sharing, Store};

use crate::catalog::Entry;
use crate::numbered::Numbered;
use crate::{Project, cluster};

pub const FENCED: &str = "fenced";
/// A process that runs every cluster holds a lock on it.
const EPOCHS: &str = "_weir/owners/default";

#[derive(Default, Serialize, Deserialize)]
struct Claim {
    process: u32,
    at: String,
    /// Without one, every cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cluster: Option<String>,
    /// The ids of flows, which another cluster's process may still be running.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    flows: Vec<String>,
    /// It is by a process that has the cluster already, and is for the flows alone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_addition: bool,
}

/// What the claims up to an epoch mean for this process.
#[derive(Default)]
struct Seen {
    epoch: u64,
    fenced: Option<Error>,
    /// For each flow, the last claim that another process has made on it.
    taken: HashMap<String, u64>,
}

struct Tenure {
    epochs: Numbered,
    cluster: Option<String>,
    seen: Mutex<Seen>,
    /// They show that an owner is alive.
    _presence: Vec<Lock>,
}

pub struct Owner {
    tenure: Arc<Tenure>,
    /// If it is the owner of one flow: its id, and the epoch since which it is.
    flow: Option<(String, u64)>,
}

/// Held while a process uses the folder's cache.
pub struct FolderLock(#[expect(dead_code, reason = "closing them releases the locks")] Vec<File>);

impl FolderLock {
    pub fn take(project: &Project) -> Result<Self> {
        let lock = |path: &Path, is_shared: bool| {
            let describe = || format!("cannot lock {}", path.display());
            let folder =
                std::fs::create_dir_all(path).and_then(|()| File::open(path)).or_fail("project", describe)?;
            match if is_shared { folder.try_lock_shared() } else { folder.try_lock() } {
                Ok(()) => Ok(folder),
                Err(TryLockError::WouldBlock) => {
                    let message =
                        format!("another `weir run` is already running in {}", project.folder.display());
                    Err(Error::new("locked", message)
                        .fix("stop it first; `weir sql` and `weir apply` work beside it"))
                }
                Err(TryLockError::Error(error)) => Err(error).or_fail("project", describe),
            }
        };
        // The folder itself is locked, so that deleting `.weir/` lets no second process in.
        let mut locks = vec![lock(&project.folder, project.cluster.is_some())?];
        locks.extend(project.cluster.as_ref().map(|_| lock(&project.cluster_folder(), false)).transpose()?);
        Ok(Self(locks))
    }
}

/// The folder that the process of a cluster, or of all, holds a lock on.
fn presence(project: &Project, cluster: Option<&str>) -> Result<Store> {
    project.lake.child(
        &cluster.map_or(EPOCHS.into(), |name| format!("_weir/owners/clusters/{}", names::to_folder(name))),
    )
}

/// Whether a process runs the cluster's flows.
pub fn is_present(project: &Project, cluster: &str) -> Result<bool> {
    Ok(presence(project, Some(cluster))?.is_locked()? || presence(project, None)?.is_locked()?)
}

impl Claim {
    fn of(cluster: Option<&str>, flows: Vec<String>) -> Self {
        let (process, at) = (std::process::id(), chrono::Utc::now().to_rfc3339());
        Self { process, at, cluster: cluster.map(str::to_owned), flows, is_addition: false }
    }

    /// The error of a process for `own`, if this claim ends it.
    fn fences(&self, own: Option<&str>) -> Option<Error> {
        let (what, fix) = match (self.cluster.as_deref(), own) {
            _ if self.is_addition => return None,
            (None, None) => {
                ("this lake".into(), "run one Weir for a lake; the other carries on from the last sync")
            }
            (None, Some(_)) => ("this lake".into(), "give every process of a lake a --cluster of its own"),
            (Some(other), None) => (
                format!("the cluster `{other}`"),
                "give every process of a lake a --cluster of its own; this one's is probably `default`",
            ),
            (Some(other), Some(own)) if other == own => (
                format!("the cluster `{own}`"),
                "run one Weir for a cluster; the other carries on from the last sync",
            ),
            _ => return None,
        };
        let message = format!("another `weir run` has taken over {what}, so this one is fenced and stops");
        Some(Error::new(FENCED, message).fix(fix))
    }
}

impl Tenure {
    /// Reads the claims that are new, and gives the last epoch.
    fn catch_up(&self) -> Result<u64> {
        loop {
            let epoch = {
                let seen = self.seen.lock();
                seen.fenced.clone().map_or(Ok(seen.epoch), Err)?
            };
            let Some(claim) = self.epochs.find::<Claim>(epoch + 1)? else { return Ok(epoch) };
            let mut seen = self.seen.lock();
            if seen.epoch == epoch {
                (seen.epoch, seen.fenced) = (epoch + 1, claim.fences(self.cluster.as_deref()));
                if claim.cluster != self.cluster {
                    seen.taken.extend(claim.flows.into_iter().map(|id| (id, epoch + 1)));
                }
            }
        }
    }
}

impl Owner {
    /// Takes over the project's cluster, or all, from any other `weir run`; but lets a statement that is at
    /// work there finish.
    pub fn claim(project: &Project) -> Result<Self> {
        let cluster = project.cluster.as_deref();
        Self::next(
            project,
            Claim::of(cluster, Vec::new()),
            vec![presence(project, cluster)?.lock(Sharing::Shared)?],
        )
    }

    /// For one statement, unless some process runs the cluster of `flow`, or without one that of the views.
    pub fn claim_if_free(project: &Project, flow: Option<&Entry>) -> Result<Option<Self>> {
        let cluster = flow.map_or(weir_sql::DEFAULT_CLUSTER.into(), cluster::name_of);
        let mut locks = Vec::new();
        if project.link.is_some() && project.cluster.as_ref().is_none_or(|own| *own == cluster) {
            return Ok(None);
        }
        for folder in [presence(project, None)?, presence(project, Some(&cluster))?] {
            let Some(lock) = folder.try_lock(Sharing::Exclusive)? else { return Ok(None) };
            locks.push(lock);
        }
        let owner = Self::next(
            project,
            Claim::of(Some(&cluster), Vec::from_iter(flow.map(|it| it.id.clone()))),
            locks,
        )?;
        let epoch = owner.tenure.seen.lock().epoch;
        Ok(Some(Self { flow: flow.map(|it| (it.id.clone(), epoch)), ..owner }))
    }

    fn next(project: &Project, claim: Claim, presence: Vec<Lock>) -> Result<Self> {
        let epochs = Numbered(project.lake.child(EPOCHS)?);
        loop {
            let epoch = epochs.numbers()?.last().map_or(1, |last| last + 1);
            if epochs.put(epoch, &claim)? {
                let seen = Mutex::new(Seen { epoch, ..Seen::default() });
                let tenure = Arc::new(Tenure { epochs, cluster: claim.cluster, seen, _presence: presence });
                return Ok(Self { tenure, flow: None });
            }
        }
    }

    /// Takes flows from whichever process may have run them in another cluster. Gives the owner of each.
    pub fn adopt(&self, flows: Vec<String>) -> Result<HashMap<String, Arc<Self>>> {
        let (tenure, mut epoch) = (&self.tenure, u64::MAX);
        let claim = Claim { is_addition: true, ..Claim::of(tenure.cluster.as_deref(), flows) };
        // No other process runs beside one that has all clusters.
        while claim.cluster.is_some() && !claim.flows.is_empty() {
            epoch = tenure.catch_up()? + 1;
            if tenure.epochs.put(epoch, &claim)? {
                break;
            }
        }
        let owner =
            |id: String| (id.clone(), Arc::new(Self { tenure: tenure.clone(), flow: Some((id, epoch)) }));
        Ok(claim.flows.into_iter().map(owner).collect())
    }

    /// Whether another process had taken its flow by the last check of any.
    pub fn has_lost_flow(&self) -> bool {
        self.flow.as_ref().is_some_and(|(id, since)| self.tenure.seen.lock().taken.get(id) > Some(since))
    }

    pub fn check(&self) -> Result<()> {
        self.tenure.catch_up()?;
        if self.has_lost_flow() {
            return Err(Error::new(FENCED, "the process of another cluster has taken over this flow"));
        }
        Ok(())
    }
}
