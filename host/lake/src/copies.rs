//! Files of state that the lake keeps, and that are written and read as local copies.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use weir_core::{Result, ResultExt, checksum};

use crate::{Store, run};

pub struct Copies {
    store: Store,
    folder: PathBuf,
    /// Every file that the lake holds, needed or not.
    uploaded: HashSet<String>,
}

impl Copies {
    /// Opens each of `names` with `open`, after fetching it if its copy is missing or damaged. What is fetched
    /// must be `whole`, since later damage is taken for the copy's.
    pub fn open<T>(
        store: Store,
        folder: &Path,
        names: &[String],
        open: impl Fn(&str) -> Option<T>,
        whole: impl Fn(&T) -> bool,
    ) -> Result<(Self, Vec<T>)> {
        let fetch = |name: &str| {
            std::fs::create_dir_all(folder)
                .or_retry("cache", || format!("cannot create {}", folder.display()))?;
            store.download(name, &folder.join(name))?;
            open(name).filter(&whole).ok_or_else(|| store.damaged(name, checksum::WRONG))
        };
        let opened =
            names.iter().map(|name| open(name).map_or_else(|| fetch(name), Ok)).collect::<Result<_>>()?;
        run::remove_strays(folder, |name| names.iter().any(|own| own == name));
        let uploaded = store.list()?.into_iter().map(|entry| entry.name).collect();
        Ok((Self { store, folder: folder.to_owned(), uploaded }, opened))
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Makes the files durable, and gives their names.
    pub fn upload<'a>(&mut self, files: impl Iterator<Item = &'a Path>) -> Result<Vec<String>> {
        let upload = |path: &Path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            if !self.uploaded.contains(&name) {
                self.store.upload(&name, path)?;
                self.uploaded.insert(name.clone());
            }
            Ok(name)
        };
        files.map(upload).collect()
    }

    /// Deletes from the lake all but `names`.
    pub fn remove_unneeded(&mut self, names: &[String]) -> Result<()> {
        self.uploaded.extract_if(|name| !names.contains(name)).try_for_each(|name| self.store.delete(&name))
    }
}
