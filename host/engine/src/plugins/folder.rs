//! The files in `plugins/`.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use bytes::Bytes;
use weir_core::{Error, Result, ResultExt, names};
use weir_sandbox::{Manifest, Plugin};
use weir_stages::sql::is_built_in;

use crate::Project;
use crate::catalog::Catalog;
use crate::catalog::plugins::{Record, Version};

const MAX_BYTES: u64 = 256 << 20;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct File {
    pub name: String,
    path: PathBuf,
    bytes: u64,
    /// Differs once it has been written or replaced.
    stamp: (u64, i64, i64),
}

/// A file's bytes and their hash.
pub struct Content(Bytes, pub String);

impl File {
    fn unloadable(&self) -> String {
        format!("cannot load {}", self.path.display())
    }

    pub fn read(&self) -> Result<Content> {
        if self.bytes > MAX_BYTES {
            let message = format!("{}: it is larger than {} MiB", self.unloadable(), MAX_BYTES >> 20);
            return Err(Error::new("limit", message));
        }
        let bytes = std::fs::read(&self.path).or_fail("plugin", || self.unloadable())?;
        let hash = weir_sandbox::hash(&bytes);
        Ok(Content(bytes.into(), hash))
    }
}

impl Project {
    /// By name. Of names that differ only in case, the first counts.
    pub(super) fn plugin_files(&self) -> Vec<File> {
        let file = |entry: std::fs::DirEntry| {
            let (name, path) = (entry.file_name().to_str()?.strip_suffix(".wasm")?.to_owned(), entry.path());
            let about = path
                .metadata()
                .ok()
                .filter(|it| it.is_file() && !name.is_empty() && !name.starts_with('.'))?;
            Some(File {
                name,
                path,
                bytes: about.len(),
                stamp: (about.ino(), about.ctime(), about.ctime_nsec()),
            })
        };
        let entries = std::fs::read_dir(self.plugins_folder()).into_iter().flatten().flatten();
        let mut files: Vec<File> = entries.filter_map(file).collect();
        files.sort_by_cached_key(|file| (file.name.to_lowercase(), file.name.clone()));
        files.dedup_by(|a, b| names::same(&a.name, &b.name));
        files
    }

    pub(crate) fn has_plugin_file(&self, name: &str) -> bool {
        self.plugin_files().iter().any(|file| names::same(&file.name, name))
    }

    /// Fails unless these bytes could be the plugin `name`.
    pub fn examine_plugin(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let record = Catalog::load(&self.lake)?.plugin_mut(name).clone();
        self.manifest_of(&Bytes::copy_from_slice(bytes), &weir_sandbox::hash(bytes), &record).map(drop)
    }

    /// Compiles a plugin and asks it what it is, under the limits in `record`.
    fn manifest_of(&self, bytes: &Bytes, hash: &str, record: &Record) -> Result<Manifest> {
        let code = self.sandbox.code(hash, || Ok(bytes.clone()))?;
        let manifest = Manifest::of(&Plugin::new(&record.name, code, record.limits()?, Default::default()))?;
        match manifest.functions.iter().find(|function| is_built_in(&function.name)) {
            Some(function) => {
                Err(Error::new("plugin", format!("SQL has a function `{}` already", function.name))
                    .fix("give the plugin's another name"))
            }
            None => Ok(manifest),
        }
    }

    pub(super) fn version_of(
        &self,
        file: &File,
        Content(bytes, hash): Content,
        record: &Record,
    ) -> Result<Version> {
        let manifest =
            self.manifest_of(&bytes, &hash, record).map_err(|error| error.within(file.unloadable()))?;
        Ok(Version { hash, taken_at: chrono::Utc::now().timestamp(), manifest, file: Some(bytes) })
    }
}
