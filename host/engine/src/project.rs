//! A project: a folder of definitions and plugins, and the lake that they fill.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use weir_core::{Error, Result, names};
use weir_lake::Store;
use weir_sandbox::{Account, Sandbox};
use weir_sql::DEFAULT_CLUSTER;

use crate::catalog::Entry;
use crate::cluster;
use crate::runner::Link;

#[derive(Clone)]
pub struct Project {
    pub(crate) folder: PathBuf,
    pub(crate) lake: Store,
    pub(crate) sandbox: Arc<Sandbox>,
    /// In whose name plugins are called.
    pub(crate) account: Account,
    /// In lower case, the one cluster whose flows this process runs. Without one it runs all.
    pub(crate) cluster: Option<String>,
    /// To the runner, if it is in this process.
    pub(crate) link: Option<Link>,
}

pub fn shared_plugin_cache() -> Option<PathBuf> {
    std::env::var_os("WEIR_PLUGIN_CACHE").filter(|path| !path.is_empty()).map(PathBuf::from)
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
        let shared = shared_plugin_cache();
        let writable = !read_only || shared.is_some();
        let cache = shared.unwrap_or_else(|| folder.join(".weir/plugins"));
        let sandbox = Arc::new(Sandbox::new(cache, writable));
        Ok(Self { sandbox, account: Account::default(), lake, folder, cluster: None, link: None })
    }

    /// For a process that runs only the flows of this cluster.
    pub fn for_cluster(self, name: Option<&str>) -> Self {
        Self { cluster: name.map(str::to_lowercase), ..self }
    }

    /// Whether a job is for a runner of this project.
    pub(crate) fn runs(&self, job: &Entry) -> bool {
        self.cluster.as_ref().is_none_or(|own| *own == cluster::name_of(job))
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

    /// The part of that which the process of another cluster does not share.
    pub(crate) fn cluster_folder(&self) -> PathBuf {
        match self.cluster.as_ref().filter(|name| *name != DEFAULT_CLUSTER) {
            Some(name) => self.private_folder().join("clusters").join(names::to_folder(name)),
            None => self.private_folder(),
        }
    }

    pub fn lake_location(&self) -> String {
        self.lake.location()
    }

    /// What a flow keeps in the lake, other than tables.
    pub(crate) fn flow_store(&self, flow_id: &str) -> Result<Store> {
        self.lake.child(&format!("_weir/flows/{flow_id}"))
    }

    pub(crate) fn flow_cache(&self, flow_id: &str) -> PathBuf {
        self.cluster_folder().join("flows").join(flow_id)
    }
}
