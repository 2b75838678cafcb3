//! A folder of the lake, with blocking calls and writes that survive a loss of power.

use std::collections::HashSet;
use std::fs::File;
use std::io::{Read, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use futures::executor::block_on;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;
use weir_core::{Error, Result, ResultExt};

const PART_BYTES: u64 = 8 << 20;

#[derive(Debug)]
struct Disk {
    objects: LocalFileSystem,
    /// Folders whose own entries are known to be durable.
    synced: Mutex<HashSet<PathBuf>>,
}

#[derive(Debug, Clone)]
pub struct Store {
    disk: Arc<Disk>,
    prefix: Path,
}

pub struct Entry {
    /// Relative to the store.
    pub name: String,
    pub size: u64,
    pub modified_ms: i64,
}

impl Store {
    /// A lake named by a path, which may be relative to `base`, or a `file://` URL. Creates nothing.
    pub fn open(location: &str, base: &std::path::Path) -> Result<Self> {
        let path = match location.split_once("://") {
            None => base.join(location),
            Some((scheme, _)) => {
                let local = url::Url::parse(location).ok().filter(|url| url.scheme() == "file");
                local.and_then(|url| url.to_file_path().ok()).ok_or_else(|| {
                    Error::new("lake", format!("a lake cannot be at this {scheme}:// address"))
                        .fix("give a folder, or a file:// URL with an absolute path")
                })?
            }
        };
        let describe = || format!("cannot use {} as the lake", path.display());
        let absolute = std::path::absolute(&path).or_fail("lake", describe)?;
        let resolve = |ancestor: &std::path::Path| {
            Some(ancestor.canonicalize().ok()?.join(absolute.strip_prefix(ancestor).ok()?))
        };
        let resolved = absolute.ancestors().find_map(resolve).unwrap_or_else(|| absolute.clone());
        let prefix = Path::from_absolute_path(resolved).or_fail("lake", describe)?;
        let disk = Disk { objects: LocalFileSystem::new(), synced: Mutex::default() };
        Ok(Self { disk: Arc::new(disk), prefix })
    }

    pub fn location(&self) -> String {
        format!("/{}", self.prefix)
    }

    pub fn child(&self, name: &str) -> Result<Self> {
        Ok(Self { disk: self.disk.clone(), prefix: self.path(name)? })
    }

    fn path(&self, name: &str) -> Result<Path> {
        Path::parse(format!("{}/{name}", self.prefix))
            .or_fail("lake", || format!("cannot use the path {name}"))
    }

    fn failed(&self, doing: &str, name: &str, error: impl std::fmt::Display) -> Error {
        Error::retry("lake", format!("cannot {doing} {}/{name}: {error}", self.location()))
            .fix("check the lake's free space and permissions")
    }

    pub fn get(&self, name: &str) -> Result<Option<Bytes>> {
        let path = self.path(name)?;
        match block_on(async { self.disk.objects.get(&path).await?.bytes().await }) {
            Ok(bytes) => Ok(Some(bytes)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.failed("read", name, error)),
        }
    }

    /// When a file was written, in milliseconds, if it exists.
    pub fn modified(&self, name: &str) -> Result<Option<i64>> {
        match block_on(self.disk.objects.head(&self.path(name)?)) {
            Ok(found) => Ok(Some(found.last_modified.timestamp_millis())),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.failed("find", name, error)),
        }
    }

    pub fn require(&self, name: &str) -> Result<Bytes> {
        self.get(name)?.ok_or_else(|| self.damaged(name, "it is missing"))
    }

    /// The error for a stored file that is not what Weir wrote.
    pub fn damaged(&self, name: &str, why: impl std::fmt::Display) -> Error {
        Error::new("damaged", format!("cannot use {}/{name}: {why}", self.location()))
            .fix("restore the file from a backup of the lake")
    }

    pub fn get_range(&self, name: &str, range: Range<u64>) -> Result<Bytes> {
        block_on(self.disk.objects.get_range(&self.path(name)?, range))
            .map_err(|e| self.failed("read", name, e))
    }

    pub fn put(&self, name: &str, bytes: impl Into<Bytes>) -> Result<()> {
        let path = self.path(name)?;
        block_on(self.disk.objects.put(&path, bytes.into().into()))
            .map_err(|e| self.failed("write", name, e))?;
        self.sync_file(name)?;
        self.sync_folders(name)
    }

    /// Returns false if another writer was first. `bytes` must name their writer, because after an
    /// error they are read back to learn whether the put took effect.
    pub fn put_if_absent(&self, name: &str, bytes: impl Into<Bytes>) -> Result<bool> {
        let bytes: Bytes = bytes.into();
        // The content is durable before its name appears, so no crash leaves a torn commit.
        let folder = name.rfind('/').map_or("", |slash| &name[..=slash]);
        let staged = format!("{folder}.{}.tmp", uuid::Uuid::new_v4().simple());
        let staged_path = self.path(&staged)?;
        block_on(self.disk.objects.put(&staged_path, bytes.clone().into()))
            .map_err(|error| self.failed("write", name, error))?;
        self.sync_file(&staged)?;
        let linked = block_on(self.disk.objects.copy_if_not_exists(&staged_path, &self.path(name)?))
            .map_err(|error| self.failed("write", name, error))
            .and_then(|()| weir_core::fault::point("put-unconfirmed"));
        self.delete(&staged)?;
        if let Err(error) = linked
            && self.get(name)?.ok_or(error)? != bytes
        {
            return Ok(false);
        }
        self.sync_folders(name).map(|()| true)
    }

    pub fn upload(&self, name: &str, local: &std::path::Path) -> Result<()> {
        let path = self.path(name)?;
        let copy = async {
            let mut file = File::open(local)?;
            let mut upload = self.disk.objects.put_multipart(&path).await?;
            loop {
                let mut part = Vec::new();
                if (&mut file).take(PART_BYTES).read_to_end(&mut part)? == 0 {
                    break;
                }
                upload.put_part(part.into()).await?;
            }
            std::io::Result::Ok(upload.complete().await?)
        };
        block_on(copy).map_err(|error| self.failed("write", name, error))?;
        self.sync_file(name)?;
        self.sync_folders(name)
    }

    pub fn download(&self, name: &str, local: &std::path::Path) -> Result<()> {
        let size =
            block_on(self.disk.objects.head(&self.path(name)?)).map_err(|e| self.damaged(name, e))?.size;
        let describe = || format!("cannot write {}", local.display());
        let mut file = File::create(local).or_retry("cache", describe)?;
        for start in (0..size).step_by(PART_BYTES as usize) {
            file.write_all(&self.get_range(name, start..size.min(start + PART_BYTES))?)
                .or_retry("cache", describe)?;
        }
        Ok(())
    }

    /// Gives `to` the same file, which must never change. That takes no space on one disk.
    pub fn copy_to(&self, name: &str, to: &Self) -> Result<()> {
        match block_on(self.disk.objects.copy(&self.path(name)?, &to.path(name)?)) {
            Ok(()) => to.sync_folders(name),
            Err(_) => to.upload(name, &self.on_disk(name)?),
        }
    }

    /// The folder, to be locked by the processes that use it.
    pub fn open_folder(&self) -> Result<File> {
        let folder =
            self.disk.objects.path_to_filesystem(&self.prefix).map_err(|e| self.failed("open", "", e))?;
        std::fs::create_dir_all(&folder)
            .and_then(|()| File::open(folder))
            .map_err(|e| self.failed("open", "", e))
    }

    pub fn delete(&self, name: &str) -> Result<()> {
        match block_on(self.disk.objects.delete(&self.path(name)?)) {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(self.failed("delete", name, error)),
        }
    }

    /// Deletes everything in this folder, and the folder.
    pub fn clear(&self) -> Result<()> {
        self.disk.synced.lock().clear();
        let folder =
            self.disk.objects.path_to_filesystem(&self.prefix).map_err(|e| self.failed("delete", "", e))?;
        match std::fs::remove_dir_all(folder) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                Err(self.failed("delete", "", error))
            }
            _ => Ok(()),
        }
    }

    /// Their names may be the values of partitions that are gone.
    pub fn remove_empty_folders(&self) -> Result<()> {
        for folder in self.folders()? {
            self.child(&folder)?.remove_empty_folders()?;
            let _ = std::fs::remove_dir(self.on_disk(&folder)?);
        }
        self.disk.synced.lock().clear();
        Ok(())
    }

    /// Every file at any depth, in name order.
    pub fn list(&self) -> Result<Vec<Entry>> {
        let listed: Vec<_> = block_on(self.disk.objects.list(Some(&self.prefix)).try_collect())
            .map_err(|error| self.failed("list", "", error))?;
        let entry = |object: object_store::ObjectMeta| Entry {
            name: object.location.as_ref()[self.prefix.as_ref().len()..].trim_start_matches('/').to_owned(),
            size: object.size,
            modified_ms: object.last_modified.timestamp_millis(),
        };
        let mut entries: Vec<Entry> = listed.into_iter().map(entry).collect();
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    /// The folders directly in this one, in name order.
    pub fn folders(&self) -> Result<Vec<String>> {
        let listed = block_on(self.disk.objects.list_with_delimiter(Some(&self.prefix)))
            .map_err(|error| self.failed("list", "", error))?;
        Ok(listed.common_prefixes.iter().filter_map(|path| path.filename().map(str::to_owned)).collect())
    }

    /// Quicker than looking through [`Self::folders`].
    pub fn has_folder(&self, name: &str) -> bool {
        self.on_disk(name).is_ok_and(|path| path.is_dir())
    }

    fn on_disk(&self, name: &str) -> Result<PathBuf> {
        self.disk
            .objects
            .path_to_filesystem(&self.path(name)?)
            .map_err(|error| self.failed("find", name, error))
    }

    fn sync_file(&self, name: &str) -> Result<()> {
        File::open(self.on_disk(name)?)
            .and_then(|file| file.sync_all())
            .map_err(|e| self.failed("sync", name, e))
    }

    /// Syncs the file's folder, and the first time also those above it, which may be new.
    fn sync_folders(&self, name: &str) -> Result<()> {
        let path = self.on_disk(name)?;
        let mut visited = Vec::new();
        for folder in path.ancestors().skip(1) {
            match File::open(folder).and_then(|folder| folder.sync_all()) {
                Ok(()) => {}
                // A folder above that we may not read was not made by us.
                Err(_) if !visited.is_empty() => break,
                Err(error) => return Err(self.failed("sync", name, error)),
            }
            if self.disk.synced.lock().contains(folder) {
                break;
            }
            visited.push(folder.to_owned());
        }
        self.disk.synced.lock().extend(visited);
        Ok(())
    }
}
