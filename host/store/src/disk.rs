//! A local disk. `object_store` never syncs, so each write here does.

use std::collections::HashSet;
use std::fs::File;
use std::io::{ErrorKind, Read, Result};
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures::executor::block_on;
use object_store::ObjectStoreExt;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use parking_lot::Mutex;
use weir_core::{Error, ResultExt, fault};

use crate::PART_BYTES;

#[derive(Debug, Default)]
pub struct Disk {
    pub objects: Arc<LocalFileSystem>,
    /// Folders whose own entries are known to be durable.
    synced: Mutex<HashSet<PathBuf>>,
}

/// A path, which may be relative to `base`, or a `file://` URL.
pub fn locate(location: &str, base: &std::path::Path) -> weir_core::Result<Path> {
    let path = match location.split_once("://") {
        None => base.join(location),
        Some((scheme, _)) => {
            let local = url::Url::parse(location).ok().filter(|url| url.scheme() == "file");
            local.and_then(|url| url.to_file_path().ok()).ok_or_else(|| {
                Error::new("lake", format!("a lake cannot be at this {scheme}:// address"))
                    .fix("give a folder, a file:// URL with an absolute path, or an s3://, az://, abfss:// or gs:// URL")
            })?
        }
    };
    let describe = || format!("cannot use {} as the lake", path.display());
    let absolute = std::path::absolute(&path).or_fail("lake", describe)?;
    let resolve = |ancestor: &std::path::Path| {
        Some(ancestor.canonicalize().ok()?.join(absolute.strip_prefix(ancestor).ok()?))
    };
    let resolved = absolute.ancestors().find_map(resolve).unwrap_or_else(|| absolute.clone());
    Path::from_absolute_path(resolved).or_fail("lake", describe)
}

impl Disk {
    pub fn on_disk(&self, path: &Path) -> Result<PathBuf> {
        Ok(self.objects.path_to_filesystem(path)?)
    }

    pub fn put(&self, path: &Path, bytes: Bytes) -> Result<()> {
        block_on(self.objects.put(path, bytes.into()))?;
        if fault::is_planted("skip-fsync") {
            return Ok(());
        }
        self.sync_file(path)?;
        self.sync_folders(path)
    }

    pub fn create(&self, path: &Path) -> Result<(File, PathBuf)> {
        let path = self.on_disk(path)?;
        path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        Ok((File::create(&path)?, path))
    }

    /// The content is durable before its name appears, so no crash leaves a torn commit. The name is not yet synced.
    pub fn put_if_absent(&self, path: &Path, bytes: Bytes) -> Result<()> {
        let folder = path.parent().unwrap_or_default();
        let staged = folder.join(format!(".{}.tmp", uuid::Uuid::new_v4().simple()));
        block_on(self.objects.put(&staged, bytes.into()))?;
        self.sync_file(&staged)?;
        let linked = block_on(self.objects.copy_if_not_exists(&staged, path));
        Ok(linked.and(block_on(self.objects.delete(&staged)))?)
    }

    pub fn upload(&self, path: &Path, local: &std::path::Path) -> Result<()> {
        block_on(async {
            let mut file = File::open(local)?;
            let mut upload = self.objects.put_multipart(path).await?;
            loop {
                let mut part = Vec::new();
                if (&mut file).take(PART_BYTES).read_to_end(&mut part)? == 0 {
                    break;
                }
                upload.put_part(part.into()).await?;
            }
            Result::Ok(upload.complete().await?)
        })?;
        self.sync_file(path)?;
        self.sync_folders(path)
    }

    pub fn copy(&self, from: &Path, to: &Path) -> Result<()> {
        match block_on(self.objects.copy(from, to)) {
            Ok(()) => self.sync_folders(to),
            Err(_) => self.upload(to, &self.on_disk(from)?),
        }
    }

    pub fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        match block_on(self.objects.rename(from, to)) {
            Ok(()) => self.sync_folders(to).and_then(|()| self.sync_folders(from)),
            // The folders may be on two disks.
            Err(_) => {
                self.upload(to, &self.on_disk(from)?).and_then(|()| std::fs::remove_file(self.on_disk(from)?))
            }
        }
    }

    /// To be locked by the processes that use it.
    pub fn open_folder(&self, folder: &Path) -> Result<File> {
        let folder = self.on_disk(folder)?;
        std::fs::create_dir_all(&folder).and_then(|()| File::open(folder))
    }

    pub fn clear(&self, folder: &Path) -> Result<()> {
        self.synced.lock().clear();
        match std::fs::remove_dir_all(self.on_disk(folder)?) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }

    pub fn remove_if_empty(&self, folder: &Path) {
        let _ = self.on_disk(folder).and_then(std::fs::remove_dir);
        self.synced.lock().clear();
    }

    fn sync_file(&self, path: &Path) -> Result<()> {
        File::open(self.on_disk(path)?)?.sync_all()
    }

    /// Syncs the file's folder, and the first time also those above it, which may be new.
    pub fn sync_folders(&self, path: &Path) -> Result<()> {
        let (path, mut visited) = (self.on_disk(path)?, Vec::new());
        for folder in path.ancestors().skip(1) {
            match File::open(folder).and_then(|folder| folder.sync_all()) {
                Ok(()) => {}
                // A folder above that we may not read was not made by us.
                Err(_) if !visited.is_empty() => break,
                Err(error) => return Err(error),
            }
            if self.synced.lock().contains(folder) {
                break;
            }
            visited.push(folder.to_owned());
        }
        self.synced.lock().extend(visited);
        Ok(())
    }
}
