//! A local folder for one statement's work, which goes with it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use weir_core::Result;
use weir_lake::Store;

use crate::Project;

/// One that is this old was left by a process that was killed.
const ABANDONED: Duration = Duration::from_secs(24 * 3600);

pub struct Scratch(PathBuf);

impl Scratch {
    pub fn new(project: &Project) -> Self {
        let all = project.private_folder().join("scratch");
        for other in std::fs::read_dir(&all).into_iter().flatten().flatten() {
            let age = other.metadata().and_then(|it| it.modified()).ok().and_then(|time| time.elapsed().ok());
            age.filter(|age| *age > ABANDONED).into_iter().for_each(|_| drop(Self(other.path())));
        }
        Self(all.join(uuid::Uuid::new_v4().simple().to_string()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn lake(&self) -> Result<Store> {
        Store::open("lake", &self.0)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.0);
    }
}
