//! Finds a plugin's file, makes a component of it, and caches the machine code.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use wasi_preview1_component_adapter_provider::WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER;
use wasmtime::component::{Component, InstancePre, Linker};
use wasmtime::{Config, Engine};
use weir_core::{Error, Located, Result, ResultExt, names};

use crate::instance::{self, Host, TICK};

const MAX_FILE_BYTES: u64 = 256 << 20;

/// Started with the first plugin, and shared by all.
static RUNTIME: LazyLock<Result<Linker<Host>>> = LazyLock::new(|| {
    let engine = Engine::new(Config::new().epoch_interruption(true)).or_bug()?;
    let clock = engine.clone();
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(TICK);
            clock.increment_epoch();
        }
    });
    instance::linker(&engine).or_bug()
});

pub struct Plugin {
    pub name: String,
    /// The SHA-256 of its file.
    pub hash: String,
    pub(crate) ready: InstancePre<Host>,
}

pub struct Sandbox {
    folder: PathBuf,
    cache: Option<PathBuf>,
    compiled: Mutex<HashMap<String, InstancePre<Host>>>,
}

fn sha256(bytes: &[u8]) -> ring::digest::Digest {
    ring::digest::digest(&ring::digest::SHA256, bytes)
}

impl Sandbox {
    /// Plugins are `folder/NAME.wasm`. Without a `cache` folder, nothing is written.
    pub fn new(folder: PathBuf, cache: Option<PathBuf>) -> Self {
        Self { folder, cache, compiled: Mutex::default() }
    }

    /// Must not run on a rayon thread, because compiling waits for that pool under a lock.
    pub fn load(&self, name: &Located) -> Result<Arc<Plugin>> {
        self.load_file(name).map_err(|error| error.at(&name.place))
    }

    fn load_file(&self, name: &str) -> Result<Arc<Plugin>> {
        let files = std::fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let stem =
            |file: std::fs::DirEntry| Some(file.file_name().to_str()?.strip_suffix(".wasm")?.to_owned());
        let mut known: Vec<String> = files.filter_map(stem).collect();
        known.sort_by_key(|known| (known != name, known.clone()));
        let Some(found) = known.iter().find(|known| names::same(known, name)) else {
            let mut error = Error::unknown("plugin", name, &known);
            let nearest = error.fix.take().map_or(String::new(), |nearest| nearest + "\n");
            return Err(
                error.fix(format!("{nearest}a plugin is a file NAME.wasm in {}", self.folder.display()))
            );
        };
        let path = self.folder.join(format!("{found}.wasm"));
        let describe = || format!("cannot load {}", path.display());
        if std::fs::metadata(&path).or_fail("plugin", describe)?.len() > MAX_FILE_BYTES {
            return Err(Error::new(
                "limit",
                format!("{}: it is larger than {} MiB", describe(), MAX_FILE_BYTES >> 20),
            ));
        }
        let bytes = std::fs::read(&path).or_fail("plugin", describe)?;
        let hash = hex::encode(sha256(&bytes));
        let mut compiled = self.compiled.lock();
        if !compiled.contains_key(&hash) {
            let linker = RUNTIME.as_ref().map_err(Clone::clone)?;
            let ready =
                self.compile(linker.engine(), &bytes, &hash).and_then(|code| linker.instantiate_pre(&code));
            let ready = ready.map_err(|error| {
                Error::new("plugin", format!("{}: {error:#}", describe()))
                    .fix("build it against wit/plugin.wit, as docs/plugins.md shows")
            })?;
            compiled.insert(hash.clone(), ready);
        }
        Ok(Arc::new(Plugin { name: found.clone(), ready: compiled[&hash].clone(), hash }))
    }

    fn compile(&self, engine: &Engine, bytes: &[u8], hash: &str) -> wasmtime::Result<Component> {
        let mut settings = std::hash::DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut settings);
        let cached =
            self.cache.as_ref().map(|folder| folder.join(format!("{hash}-{:016x}.code", settings.finish())));
        if let Some(component) = cached.as_deref().and_then(|path| read_cached(engine, path)) {
            return Ok(component);
        }
        let component = match bytes {
            [0, b'a', b's', b'm', 1, 0, 0, 0, ..] => {
                // Wrapping assumes a valid module.
                wasmtime::Module::validate(engine, bytes)?;
                Component::from_binary(engine, &wrap(bytes)?)?
            }
            [0, b'a', b's', b'm', ..] => Component::from_binary(engine, bytes)?,
            _ => wasmtime::bail!("it is not WebAssembly"),
        };
        if let Some((path, folder)) = cached.as_ref().zip(self.cache.as_ref()) {
            let code = component.serialize()?;
            // A cache that cannot be written costs only time.
            let _ = std::fs::create_dir_all(folder)
                .and_then(|()| std::fs::write(path, [sha256(&code).as_ref(), &code].concat()));
        }
        Ok(component)
    }
}

/// Makes a component of a core module that has its WIT embedded, as compilers emit it.
fn wrap(module: &[u8]) -> wasmtime::Result<Vec<u8>> {
    let encode = || {
        wit_component::ComponentEncoder::default()
            .validate(true)
            .module(module)?
            .adapter("wasi_snapshot_preview1", WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER)?
            .encode()
    };
    let encoded =
        std::panic::catch_unwind(encode).map_err(|_| wasmtime::format_err!("its embedded WIT is damaged"))?;
    encoded.map_err(|error| wasmtime::format_err!("{error:#}"))
}

#[allow(unsafe_code, reason = "wasmtime cannot verify machine code")]
fn read_cached(engine: &Engine, path: &Path) -> Option<Component> {
    let bytes = std::fs::read(path).ok()?;
    let (_, code) = bytes.split_at_checked(32).filter(|(digest, code)| sha256(code).as_ref() == *digest)?;
    // SAFETY: `compile` wrote these bytes, and the digest shows that they are whole. Whoever can
    // write to the cache folder is trusted as the user who runs Weir.
    unsafe { Component::deserialize(engine, code) }.ok()
}
