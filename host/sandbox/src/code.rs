//! Compiled plugins, known by the hashes of their files.

use std::collections::{HashMap, VecDeque};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Weak};

use bytes::Bytes;
use parking_lot::Mutex;
use wasmtime::component::{InstancePre, Linker};
use wasmtime::{Config, Engine};
use weir_core::{Error, Result, ResultExt};

use crate::instance::{self, Host};
use crate::{cache, component};

/// So many of those that nothing uses stay in memory.
const KEPT: usize = 4;

static RUNTIME: LazyLock<Result<Linker<Host>>> = LazyLock::new(|| {
    let mut config = Config::new();
    config.epoch_interruption(true).wasm_backtrace_max_frames(NonZeroUsize::new(48));
    instance::linker(&Engine::new(&config).or_bug()?).or_bug()
});

/// The SHA-256 of a plugin's file.
pub fn hash(bytes: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes))
}

pub struct Code {
    pub hash: String,
    pub(crate) ready: InstancePre<Host>,
}

pub struct Sandbox {
    cache: PathBuf,
    writable: bool,
    /// Each has a lock of its own, so that compiling one holds up no other.
    known: Mutex<HashMap<String, Arc<Mutex<Weak<Code>>>>>,
    recent: Mutex<VecDeque<Arc<Code>>>,
}

impl Sandbox {
    /// Machine code is looked for in the folder `cache`, and put there if that is `writable`.
    pub fn new(cache: PathBuf, writable: bool) -> Self {
        Self { cache, writable, known: Mutex::default(), recent: Mutex::default() }
    }

    /// `file` gives the bytes that have this hash, if they are needed.
    pub fn code(&self, hash: &str, file: impl FnOnce() -> Result<Bytes>) -> Result<Arc<Code>> {
        let slot = self.known.lock().entry(hash.to_owned()).or_default().clone();
        let mut slot = slot.lock();
        if let Some(code) = slot.upgrade() {
            return Ok(code);
        }
        let linker = RUNTIME.as_ref().map_err(Clone::clone)?;
        let unusable = |error: wasmtime::Error| {
            Error::new("plugin", format!("{error:#}").split_whitespace().collect::<Vec<_>>().join(" "))
                .fix("copy the whole file again, or build it with `weir plugin build`")
        };
        let component = match cache::read(&self.cache, linker.engine(), hash, self.writable) {
            Some(cached) => cached,
            None => {
                let bytes = file()?;
                // On a thread of a pool, waiting for the compiler could start a job that wants this lock.
                let compile = || component::compile(linker.engine(), &bytes);
                let compiled = std::thread::scope(|scope| scope.spawn(compile).join());
                let component =
                    compiled.map_err(|_| Error::bug("the compiler panicked"))?.map_err(unusable)?;
                if self.writable {
                    cache::write(&self.cache, &component, hash);
                }
                component
            }
        };
        let ready = linker.instantiate_pre(&component).map_err(|error| {
            unusable(error).fix("build it against this Weir's wit/plugin.wit, with no other import than WASI")
        })?;
        let code = Arc::new(Code { hash: hash.to_owned(), ready });
        *slot = Arc::downgrade(&code);
        let mut recent = self.recent.lock();
        recent.truncate(KEPT - 1);
        recent.push_front(code.clone());
        Ok(code)
    }
}
