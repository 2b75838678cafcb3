//! A folder on a disk or in an object store, with blocking calls and writes that survive a loss of power.

mod cloud;
mod disk;
mod lock;
mod new_file;
mod object;
pub mod parquet_limits;
mod seal;
mod settings;

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use weir_core::{Error, Options, Result, ResultExt};

use crate::cloud::Cloud;
use crate::disk::Disk;
pub use crate::lock::{Lock, Sharing};
pub use crate::new_file::NewFile;
pub use crate::object::{Object, ObjectReader};
pub use crate::seal::Seal;
pub use crate::settings::{check_settings, is_credential, is_remote, is_setting};

const PART_BYTES: u64 = 8 << 20;

type Outcome<T> = object_store::Result<T>;

#[derive(Debug)]
enum Backend {
    Disk(Disk),
    Cloud(Cloud),
}

#[derive(Debug, Clone)]
pub struct Store {
    backend: Arc<Backend>,
    prefix: Path,
    /// The length of the prefix that was opened.
    root: usize,
}

#[derive(Debug, Clone)]
pub struct Entry {
    /// Relative to the store.
    pub name: String,
    pub size: u64,
    pub modified_ms: i64,
    /// Changes with its content.
    pub tag: String,
}

impl Store {
    /// Named by a path, which may be relative to `base`, or by a URL. Creates nothing.
    pub fn open(location: &str, base: &std::path::Path) -> Result<Self> {
        Self::open_with(location, base, &Options::default())
    }

    /// Those of the `options` that are [settings](is_setting) override the environment.
    pub fn open_with(location: &str, base: &std::path::Path, options: &Options) -> Result<Self> {
        let (backend, prefix) = if is_remote(location) {
            Cloud::open(location, options).map(|(cloud, prefix)| (Backend::Cloud(cloud), prefix))?
        } else {
            (Backend::Disk(Disk::default()), disk::locate(location, base)?)
        };
        Ok(Self { backend: Arc::new(backend), root: prefix.as_ref().len(), prefix })
    }

    pub fn is_remote(&self) -> bool {
        matches!(*self.backend, Backend::Cloud(_))
    }

    pub fn location(&self) -> String {
        match &*self.backend {
            Backend::Disk(_) => format!("/{}", self.prefix),
            Backend::Cloud(cloud) => format!("{}/{}", cloud.bucket, self.prefix).trim_end_matches('/').into(),
        }
    }

    pub fn child(&self, name: &str) -> Result<Self> {
        Ok(Self { prefix: self.path(name)?, ..self.clone() })
    }

    /// The folder that was opened, and this one's name in it.
    pub fn root(&self) -> Result<(Self, &str)> {
        let (root, name) = self.prefix.as_ref().split_at(self.root);
        Ok((Self { prefix: Path::parse(root).or_bug()?, ..self.clone() }, name.trim_start_matches('/')))
    }

    fn path(&self, name: &str) -> Result<Path> {
        Path::parse(format!("{}/{name}", self.prefix))
            .or_fail("lake", || format!("cannot use the path {name}"))
    }

    fn failed(&self, doing: &str, name: &str, error: impl std::fmt::Display) -> Error {
        let (why, fix) = match *self.backend {
            Backend::Disk(_) => (error.to_string(), "check the lake's free space and permissions"),
            Backend::Cloud(_) => cloud::explain(&error.to_string()),
        };
        Error::retry("lake", format!("cannot {doing} {}/{name}: {why}", self.location())).fix(fix)
    }

    /// The error for a stored file that is not what Weir wrote.
    pub fn damaged(&self, name: &str, why: impl std::fmt::Display) -> Error {
        Error::new("damaged", format!("cannot use {}/{name}: {why}", self.location()))
            .fix("restore the file from a backup")
    }

    /// Makes a request about `name` that may be repeated. `None` if there is no such file.
    fn call<T: Send + 'static, F: Future<Output = Outcome<T>> + Send + 'static>(
        &self,
        doing: &str,
        name: &str,
        request: impl Fn(Arc<dyn ObjectStore>, Path) -> F,
    ) -> Result<Option<T>> {
        let path = self.path(name)?;
        let outcome = match &*self.backend {
            Backend::Disk(disk) => futures::executor::block_on(request(disk.objects.clone(), path)),
            Backend::Cloud(cloud) => cloud.persist(|objects| request(objects, path.clone()).boxed()),
        };
        match outcome {
            Err(error @ object_store::Error::NotFound { .. }) if !cloud::lacks_bucket(&error) => Ok(None),
            outcome => outcome.map(Some).map_err(|error| self.failed(doing, name, error)),
        }
    }

    pub fn get(&self, name: &str) -> Result<Option<Bytes>> {
        self.call("read", name, |objects, path| async move { objects.get(&path).await?.bytes().await })
    }

    /// Refuses a larger file without reading it.
    pub fn get_within(&self, name: &str, most_mib: u64) -> Result<Option<Bytes>> {
        let found = self.call("read", name, |objects, path| async move {
            let found = objects.get(&path).await?;
            if found.meta.size > most_mib << 20 { Ok(None) } else { found.bytes().await.map(Some) }
        })?;
        let too_large = || self.damaged(name, format!("it is larger than {most_mib} MiB"));
        found.map(|bytes| bytes.ok_or_else(too_large)).transpose()
    }

    pub fn require(&self, name: &str) -> Result<Bytes> {
        self.get(name)?.ok_or_else(|| self.damaged(name, "it is missing"))
    }

    pub fn get_range(&self, name: &str, Range { start, end }: Range<u64>) -> Result<Bytes> {
        let found = self
            .call("read", name, |objects, path| async move { objects.get_range(&path, start..end).await });
        found?.ok_or_else(|| self.failed("read", name, "it is missing"))
    }

    pub fn find(&self, name: &str) -> Result<Option<Entry>> {
        let found = self.call("find", name, |objects, path| async move { objects.head(&path).await })?;
        Ok(found.map(|object| self.entry(object)))
    }

    /// When a file was written, in milliseconds, if it exists.
    pub fn modified(&self, name: &str) -> Result<Option<i64>> {
        Ok(self.find(name)?.map(|entry| entry.modified_ms))
    }

    pub fn put(&self, name: &str, bytes: impl Into<Bytes>) -> Result<()> {
        let (path, bytes) = (self.path(name)?, bytes.into());
        let outcome = match &*self.backend {
            Backend::Disk(disk) => disk.put(&path, bytes),
            Backend::Cloud(cloud) => cloud.put(&path, bytes),
        };
        outcome.map_err(|error| self.failed("write", name, error))
    }

    /// A writer that is killed can leave a name that all see, and that a power cut would still take away.
    /// Whoever builds on the names beside `name` must first make them durable.
    pub fn sync_names_beside(&self, name: &str) -> Result<()> {
        use std::io::ErrorKind::{NotFound, ReadOnlyFilesystem};
        let Backend::Disk(disk) = &*self.backend else { return Ok(()) };
        match disk.sync_folders(&self.path(name)?) {
            Err(error) if !matches!(error.kind(), NotFound | ReadOnlyFilesystem) => {
                Err(self.failed("sync", name, error))
            }
            _ => Ok(()),
        }
    }

    /// Returns false if another writer was first. `bytes` must name their writer, because after an
    /// error they are read back to learn whether the put took effect.
    pub fn put_if_absent(&self, name: &str, bytes: impl Into<Bytes>) -> Result<bool> {
        let (path, bytes, mut tries) = (self.path(name)?, bytes.into(), 0);
        loop {
            let (outcome, most_tries) = match &*self.backend {
                Backend::Disk(disk) => (disk.put_if_absent(&path, bytes.clone()), 1),
                Backend::Cloud(cloud) => {
                    cloud.probe(self)?;
                    (cloud.put_if_absent(&path, bytes.clone()), cloud::TRIES)
                }
            };
            let outcome = outcome.map_err(|error| self.failed("write", name, error));
            tries += 1;
            if let Err(error) = outcome.and_then(|()| weir_core::fault::point("put-unconfirmed")) {
                match self.get(name)? {
                    Some(stored) if stored != bytes => return Ok(false),
                    Some(_) => {}
                    None if tries < most_tries => continue,
                    None => return Err(error),
                }
            }
            let Backend::Disk(disk) = &*self.backend else { return Ok(true) };
            return disk.sync_folders(&path).map(|()| true).map_err(|error| self.failed("sync", name, error));
        }
    }

    /// Fails unless an object store can be a lake. Leaves nothing behind.
    pub fn check(&self) -> Result<()> {
        match &*self.backend {
            Backend::Disk(_) => Ok(()),
            Backend::Cloud(cloud) => cloud.probe(self),
        }
    }

    pub fn upload(&self, name: &str, local: &std::path::Path) -> Result<()> {
        let outcome = match &*self.backend {
            Backend::Disk(disk) => disk.upload(&self.path(name)?, local),
            Backend::Cloud(cloud) => cloud.upload(&self.path(name)?, local),
        };
        outcome.map_err(|error| self.failed("write", name, error))
    }

    pub fn download(&self, name: &str, local: &std::path::Path) -> Result<()> {
        let size = self.find(name)?.ok_or_else(|| self.damaged(name, "it is missing"))?.size;
        let describe = || format!("cannot write {}", local.display());
        let mut file = File::create(local).or_retry("cache", describe)?;
        for start in (0..size).step_by(PART_BYTES as usize) {
            file.write_all(&self.get_range(name, start..size.min(start + PART_BYTES))?)
                .or_retry("cache", describe)?;
        }
        Ok(())
    }

    /// Gives `to`, a folder of the same lake, a file that must never change. That takes no space on one disk.
    pub fn copy_to(&self, name: &str, to: &Self, new_name: &str) -> Result<()> {
        let (from, path) = (self.path(name)?, to.path(new_name)?);
        let outcome = match &*self.backend {
            Backend::Disk(disk) => disk.copy(&from, &path),
            Backend::Cloud(cloud) => cloud.copy(&from, &path),
        };
        outcome.map_err(|error| to.failed("write", new_name, error))
    }

    /// Moves a file to another folder of the same lake. In a cloud that takes two steps.
    pub fn move_to(&self, name: &str, to: &Self, new_name: &str) -> Result<()> {
        let Backend::Disk(disk) = &*self.backend else {
            return self.copy_to(name, to, new_name).and_then(|()| self.delete(name));
        };
        disk.rename(&self.path(name)?, &to.path(new_name)?)
            .map_err(|error| to.failed("write", new_name, error))
    }

    pub fn delete(&self, name: &str) -> Result<()> {
        self.call("delete", name, |objects, path| async move { objects.delete(&path).await }).map(drop)
    }

    /// Deletes everything in this folder, and the folder.
    pub fn clear(&self) -> Result<()> {
        let outcome = match &*self.backend {
            Backend::Disk(disk) => disk.clear(&self.prefix),
            Backend::Cloud(cloud) => cloud.clear(&self.prefix),
        };
        outcome.map_err(|error| self.failed("delete", "", error))
    }

    /// Their names may be the values of partitions that are gone.
    pub fn remove_empty_folders(&self) -> Result<()> {
        let Backend::Disk(disk) = &*self.backend else { return Ok(()) };
        for folder in self.folders()? {
            self.child(&folder)?.remove_empty_folders()?;
            disk.remove_if_empty(&self.path(&folder)?);
        }
        Ok(())
    }

    fn entry(&self, object: ObjectMeta) -> Entry {
        Entry {
            name: object.location.as_ref()[self.prefix.as_ref().len()..].trim_start_matches('/').to_owned(),
            size: object.size,
            modified_ms: object.last_modified.timestamp_millis(),
            tag: object.e_tag.unwrap_or_default().trim_matches('"').to_owned(),
        }
    }

    /// Every file at any depth, in name order.
    pub fn list(&self) -> Result<Vec<Entry>> {
        let listed =
            self.call("list", "", |objects, path| objects.list(Some(&path)).try_collect::<Vec<_>>())?;
        let mut entries: Vec<Entry> = listed.into_iter().flatten().map(|it| self.entry(it)).collect();
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    /// The folders directly in this one, in name order.
    pub fn folders(&self) -> Result<Vec<String>> {
        let listed =
            self.call(
                "list",
                "",
                |objects, path| async move { objects.list_with_delimiter(Some(&path)).await },
            )?;
        let folders = listed.iter().flat_map(|listed| &listed.common_prefixes);
        Ok(folders.filter_map(|path| path.filename().map(str::to_owned)).collect())
    }

    /// Quicker than looking through [`Self::folders`].
    pub fn has_folder(&self, name: &str) -> Result<bool> {
        if let Backend::Disk(disk) = &*self.backend {
            return Ok(disk.on_disk(&self.path(name)?).is_ok_and(|path| path.is_dir()));
        }
        let first = self.call("list", name, |objects, path| async move {
            objects.list(Some(&path)).next().await.transpose()
        });
        Ok(first?.flatten().is_some())
    }
}
