//! Who may write: one process in a project's folder, and of all processes on a lake the newest.

use std::fs::{File, TryLockError};

use serde_json::json;
use weir_core::{Error, Result, ResultExt};
use weir_lake::{Lock, Sharing};

use crate::Project;
use crate::numbered::Numbered;

pub const FENCED: &str = "fenced";
const EPOCHS: &str = "_weir/owners/default";

pub struct Owner {
    epochs: Numbered,
    epoch: u64,
    /// A lock on the folder of epochs, which shows that an owner is alive.
    _presence: Lock,
}

/// Held while a process uses the folder's cache.
pub struct FolderLock(#[expect(dead_code, reason = "closing it releases the lock")] File);

impl FolderLock {
    pub fn take(project: &Project) -> Result<Self> {
        let describe = || format!("cannot lock {}", project.folder.display());
        // The folder itself is locked, so that deleting `.weir/` lets no second process in.
        let folder = File::open(&project.folder).or_fail("project", describe)?;
        match folder.try_lock() {
            Ok(()) => Ok(Self(folder)),
            Err(TryLockError::WouldBlock) => {
                let message =
                    format!("another `weir run` is already running in {}", project.folder.display());
                Err(Error::new("locked", message)
                    .fix("stop it first; `weir sql` and `weir apply` work beside it"))
            }
            Err(TryLockError::Error(error)) => Err(error).or_fail("project", describe),
        }
    }
}

impl Owner {
    /// Takes over from any other `weir run`, but lets a statement that is at work on the lake finish.
    pub fn claim(project: &Project) -> Result<Self> {
        Self::next(project, project.lake.child(EPOCHS)?.lock(Sharing::Shared)?)
    }

    /// For one statement, unless some process owns the lake.
    pub fn claim_if_free(project: &Project) -> Result<Option<Self>> {
        let presence = project.lake.child(EPOCHS)?.try_lock(Sharing::Exclusive)?;
        presence.map(|presence| Self::next(project, presence)).transpose()
    }

    fn next(project: &Project, presence: Lock) -> Result<Self> {
        let epochs = Numbered(project.lake.child(EPOCHS)?);
        let claim = json!({"process": std::process::id(), "at": chrono::Utc::now().to_rfc3339()});
        loop {
            let epoch = epochs.numbers()?.last().map_or(1, |last| last + 1);
            if epochs.put(epoch, &claim)? {
                return Ok(Self { epochs, epoch, _presence: presence });
            }
        }
    }

    pub fn check(&self) -> Result<()> {
        if !self.epochs.exists(self.epoch + 1)? {
            return Ok(());
        }
        let error = Error::new(
            FENCED,
            "another `weir run` has taken over this lake, so this one is fenced and stops",
        );
        Err(error.fix("run one Weir for a lake; the other carries on from the last sync"))
    }
}
