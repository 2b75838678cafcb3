//! `.weir/server.json`: how `weir sql` and scripts find the project's server.

use std::fs::File;
use std::io::Write;
use std::net::SocketAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use weir_core::{Result, ResultExt};
use weir_engine::Project;

const NAME: &str = "server.json";

#[derive(Serialize, Deserialize)]
pub struct Announced {
    pub sql: SocketAddr,
    http: SocketAddr,
    lake: String,
    /// The password of the user that `weir sql` is, for this run.
    pub token: String,
}

/// The file is locked while its server lives, and removed with this.
pub struct Announcement {
    path: PathBuf,
    _locked: File,
}

/// The processes of several clusters may start in one folder at once. They take turns while this is open.
pub fn take_turn(project: &Project) -> Result<File> {
    let path = project.private_folder().join("turn");
    let opened = std::fs::create_dir_all(project.private_folder()).and_then(|()| File::create(&path));
    opened
        .and_then(|file| file.lock().map(|()| file))
        .or_fail("project", || format!("cannot write {}", path.display()))
}

/// Puts a file that only this user can read in place at once. It is locked while it stays open.
pub fn write_private(path: &Path, content: &[u8]) -> Result<File> {
    let staged = path.with_extension("new");
    let write = || {
        path.parent().map(std::fs::create_dir_all).transpose()?;
        let _ = std::fs::remove_file(&staged);
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&staged)?;
        file.write_all(content).and_then(|()| file.sync_all()).and_then(|()| file.lock())?;
        std::fs::rename(&staged, path).map(|()| file)
    };
    write().or_fail("project", || format!("cannot write {}", path.display()))
}

impl Announcement {
    /// `None` if another cluster's process in this folder was first.
    pub(crate) fn make(
        project: &Project,
        sql: SocketAddr,
        http: SocketAddr,
        token: &str,
    ) -> Result<Option<Self>> {
        let _turn = take_turn(project)?;
        if find(project).is_some() {
            return Ok(None);
        }
        let announced = Announced { sql, http, lake: project.lake_location(), token: token.into() };
        let path = project.private_folder().join(NAME);
        Ok(Some(Self {
            _locked: write_private(&path, &serde_json::to_vec_pretty(&announced).or_bug()?)?,
            path,
        }))
    }
}

impl Drop for Announcement {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

/// The server that runs in the project's folder, on the same lake.
pub fn find(project: &Project) -> Option<Announced> {
    let file = File::open(project.private_folder().join(NAME))
        .ok()
        .filter(|file| file.try_lock_shared().is_err())?;
    serde_json::from_reader(std::io::BufReader::new(file))
        .ok()
        .filter(|it: &Announced| it.lake == project.lake_location())
}
