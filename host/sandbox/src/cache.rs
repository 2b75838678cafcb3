//! Machine code on disk. A cache that cannot be read or written costs only time.

use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use wasmtime::Engine;
use wasmtime::component::Component;
use xxhash_rust::xxh3::xxh3_128;

const EXTENSION: &str = "code";
/// Beyond this, what has not been used for longest is removed.
const MOST_BYTES: u64 = 1 << 30;

fn path(folder: &Path, engine: &Engine, hash: &str) -> PathBuf {
    let mut settings = std::hash::DefaultHasher::new();
    engine.precompile_compatibility_hash().hash(&mut settings);
    folder.join(format!("{hash}-{:016x}.{EXTENSION}", settings.finish()))
}

#[allow(unsafe_code, reason = "wasmtime cannot verify machine code")]
pub fn read(folder: &Path, engine: &Engine, hash: &str, writable: bool) -> Option<Component> {
    let path = path(folder, engine, hash);
    let bytes = std::fs::read(&path).ok()?;
    let (_, code) = bytes.split_first_chunk().filter(|(sum, code)| xxh3_128(code).to_le_bytes() == **sum)?;
    if writable {
        let _ = std::fs::File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
    }
    // SAFETY: `write` wrote these bytes, and the checksum shows that they are whole. Whoever can
    // write to the cache folder is trusted as the user who runs Weir.
    unsafe { Component::deserialize(engine, code) }.ok()
}

pub fn write(folder: &Path, component: &Component, hash: &str) {
    let Ok(code) = component.serialize() else { return };
    let staged = folder.join(format!("{}.{EXTENSION}", uuid::Uuid::new_v4().simple()));
    let _ = std::fs::create_dir_all(folder)
        .and_then(|()| std::fs::write(&staged, [&xxh3_128(&code).to_le_bytes()[..], &code].concat()))
        .and_then(|()| std::fs::rename(&staged, path(folder, component.engine(), hash)));
    prune(folder);
}

fn prune(folder: &Path) {
    let describe = |entry: std::fs::DirEntry| {
        let (path, metadata) = (entry.path(), entry.metadata().ok()?);
        (path.extension()? == EXTENSION).then_some((metadata.modified().ok()?, metadata.len(), path))
    };
    let mut files: Vec<_> =
        std::fs::read_dir(folder).into_iter().flatten().flatten().filter_map(describe).collect();
    files.sort();
    let mut total = 0;
    for (_, bytes, path) in files.iter().rev() {
        if total > MOST_BYTES {
            let _ = std::fs::remove_file(path);
        }
        total += bytes;
    }
}
