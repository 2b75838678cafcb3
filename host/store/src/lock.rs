//! Locks on a folder: the kernel's on a disk, and leases in an object store.
//!
//! Whoever wants a lease writes one and then lists the others, so of two at least one sees the other.

use std::fs::{File, TryLockError};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use weir_core::{Error, Result, ResultExt};

use crate::cloud::Cloud;
use crate::{Backend, Store};

const RENEW_EVERY: Duration = Duration::from_secs(3);
/// Others wait longer than the holder trusts it, since a store's times are in whole seconds.
const TRUSTED: Duration = Duration::from_secs(12);
const LAPSES_MS: i64 = 15_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    Shared,
    Exclusive,
}

/// Released when it is dropped, or its process ends.
pub struct Lock(Held);

enum Held {
    Folder(#[expect(dead_code, reason = "closing it releases the lock")] File),
    Lease(Lease),
}

struct Lease {
    term: Arc<Term>,
    renewer: Option<(Sender<()>, JoinHandle<()>)>,
}

struct Term {
    store: Store,
    name: String,
    /// By a clock that goes on while the machine is suspended.
    renewed: Mutex<SystemTime>,
    has_lapsed: AtomicBool,
}

impl Term {
    fn is_held(&self) -> bool {
        let is_old = self.renewed.lock().elapsed().is_ok_and(|age| age > TRUSTED);
        !(self.has_lapsed.fetch_or(is_old, Ordering::Relaxed) || is_old)
    }

    fn renew(&self) -> Result<()> {
        let now = SystemTime::now();
        self.store.put(&self.name, uuid::Uuid::new_v4().to_string())?;
        self.is_held();
        *self.renewed.lock() = now;
        Ok(())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.renewer.take() {
            drop(stop);
            let _ = thread.join();
        }
        let _ = self.term.store.delete(&self.term.name);
    }
}

impl Lock {
    /// Fails if someone else may have taken it meanwhile.
    pub fn check(&self) -> Result<()> {
        match &self.0 {
            Held::Lease(Lease { term, .. }) if !term.is_held() => {
                Err(Error::retry("conflict", format!("the lease on {} has lapsed", term.store.location())))
            }
            _ => Ok(()),
        }
    }
}

impl Store {
    /// Waits for those who have it.
    pub fn lock(&self, sharing: Sharing) -> Result<Lock> {
        if let Backend::Disk(disk) = &*self.backend {
            let folder = disk.open_folder(&self.prefix).map_err(|error| self.failed("open", "", error))?;
            match sharing {
                // Where there are no locks, a shared one keeps no one out.
                Sharing::Shared => drop(folder.lock_shared()),
                Sharing::Exclusive => folder.lock().map_err(|error| self.failed("lock", "", error))?,
            }
            return Ok(Lock(Held::Folder(folder)));
        }
        loop {
            match self.try_lock(sharing)? {
                Some(lock) => return Ok(lock),
                None => {
                    std::thread::sleep(Duration::from_millis(20 + uuid::Uuid::new_v4().as_u64_pair().1 % 200))
                }
            }
        }
    }

    pub fn try_lock(&self, sharing: Sharing) -> Result<Option<Lock>> {
        let disk = match &*self.backend {
            Backend::Cloud(cloud) => return self.child("leases")?.lease(cloud, sharing),
            Backend::Disk(disk) => disk,
        };
        let folder = disk.open_folder(&self.prefix).map_err(|error| self.failed("open", "", error))?;
        match if sharing == Sharing::Shared { folder.try_lock_shared() } else { folder.try_lock() } {
            Err(TryLockError::WouldBlock) => Ok(None),
            _ => Ok(Some(Lock(Held::Folder(folder)))),
        }
    }

    /// Whether someone has it. Writes nothing, and so goes by this machine's clock.
    pub fn is_locked(&self) -> Result<bool> {
        let Backend::Disk(disk) = &*self.backend else {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
            return Ok(self.child("leases")?.list()?.iter().any(|it| now - it.modified_ms <= LAPSES_MS));
        };
        let folder = disk.on_disk(&self.prefix).and_then(File::open);
        Ok(folder.is_ok_and(|folder| matches!(folder.try_lock(), Err(TryLockError::WouldBlock))))
    }

    fn lease(&self, cloud: &Cloud, sharing: Sharing) -> Result<Option<Lock>> {
        let name = format!("{}.{sharing:?}", uuid::Uuid::new_v4().simple());
        let renewed = Mutex::new(SystemTime::now());
        let term = Arc::new(Term { store: self.clone(), name, renewed, has_lapsed: false.into() });
        cloud.probe(self)?;
        let mut lease = Lease { term: term.clone(), renewer: None };
        term.renew()?;
        let all = self.list()?;
        // Its own lease tells the store's time.
        let now = all.iter().find(|it| it.name == term.name).map(|own| own.modified_ms);
        let now = now.ok_or_else(|| self.failed("list", "", "it lacks an object that was just written"))?;
        for other in all.iter().filter(|it| it.name != term.name) {
            if now - other.modified_ms > LAPSES_MS {
                self.delete(&other.name)?;
            } else if sharing == Sharing::Exclusive || other.name.ends_with("Exclusive") {
                return Ok(None);
            }
        }
        let (stop, stopped) = channel();
        let renew = move || {
            while stopped.recv_timeout(RENEW_EVERY) == Err(RecvTimeoutError::Timeout) {
                let _ = term.renew();
            }
        };
        let thread = std::thread::Builder::new().name("weir-lease".into()).spawn(renew);
        lease.renewer = Some((stop, thread.or_retry("cluster", || "cannot start a thread".into())?));
        Ok(Some(Lock(Held::Lease(lease))))
    }
}
