//! A project: a folder of definitions and plugins, and the lake that they fill.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use weir_core::{Error, Result};
use weir_lake::Store;
use weir_sandbox::{Account, Sandbox};

use crate::runner::Link;

#[derive(Clone)]
pub struct Project {
    pub(crate) folder: PathBuf,
    pub(crate) lake: Store,
    pub(crate) sandbox: Arc<Sandbox>,
    /// In whose name plugins are called.
    pub(crate) account: Account,
    /// To the runner, if it is in this process.
    pub(crate) link: Option<Link>,
}

impl Project {
    /// A relative `lake` is taken from the project's folder. With `read_only`, nothing is cached.
    pub fn open(folder: &Path, lake: Option<&str>, read_only: bool) -> Result<Self> {
        let found = folder.canonicalize().ok().filter(|folder| folder.is_dir());
        let folder = found.ok_or_else(|| {
            Error::new("project", format!("there is no folder {}", folder.display()))
                .fix(format!("make a project with: weir init {}", folder.display()))
        })?;
        let lake = Store::open(lake.unwrap_or("lake"), &folder)?;
        let shared = std::env::var_os("WEIR_PLUGIN_CACHE").filter(|path| !path.is_empty());
        let writable = !read_only || shared.is_some();
        let cache = shared.map_or_else(|| folder.join(".weir/plugins"), PathBuf::from);
        let sandbox = Arc::new(Sandbox::new(cache, writable));
        Ok(Self { sandbox, account: Account::default(), lake, folder, link: None })
    }

    /// That of its folder.
    pub fn name(&self) -> String {
        self.folder.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn plugins_folder(&self) -> PathBuf {
        self.folder.join("plugins")
    }

    /// For what is not in the lake: caches, and how to reach a running server.
    pub fn private_folder(&self) -> PathBuf {
        self.folder.join(".weir")
    }

    pub fn lake_location(&self) -> String {
        self.lake.location()
    }

    /// What a flow keeps in the lake, other than tables.
    pub(crate) fn flow_store(&self, flow_id: &str) -> Result<Store> {
        self.lake.child(&format!("_weir/flows/{flow_id}"))
    }

    pub(crate) fn flow_cache(&self, flow_id: &str) -> PathBuf {
        self.folder.join(".weir/flows").join(flow_id)
    }
}
