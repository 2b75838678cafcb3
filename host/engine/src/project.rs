//! A project: a folder of definitions and plugins, and the lake that they fill.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use weir_core::{Error, Result, ResultExt, names};
use weir_lake::Store;
use weir_sandbox::Sandbox;
use weir_sql::{Definition, Statement};

use crate::runner::Link;

const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(Clone)]
pub struct Project {
    pub(crate) folder: PathBuf,
    pub(crate) lake: Store,
    pub(crate) sandbox: Arc<Sandbox>,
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
        Ok(Self { sandbox: Arc::new(Sandbox::new(cache, writable)), lake, folder, link: None })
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

    /// The definitions in the folder's `*.sql` files.
    pub(crate) fn definitions(&self) -> Result<Vec<Definition>> {
        let entries = std::fs::read_dir(&self.folder)
            .or_fail("project", || format!("cannot list {}", self.folder.display()))?;
        let mut files: Vec<String> =
            entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect();
        files.retain(|name| {
            name.to_lowercase().ends_with(".sql")
                && !name.starts_with('.')
                && self.folder.join(name).is_file()
        });
        files.sort();
        let mut definitions: Vec<Definition> = Vec::new();
        for file in files {
            for statement in weir_sql::parse(&file, &read_text(&self.folder.join(&file))?)? {
                let Statement::Create(definition, _) = statement.value else {
                    let error = Error::new("syntax", "a project's files hold only CREATE statements");
                    return Err(error.at(&statement.place).fix("run other statements with `weir sql`"));
                };
                let (kind, name) = (definition.kind(), &definition.name);
                if let Some(first) =
                    definitions.iter().find(|other| other.kind() == kind && names::same(&other.name, name))
                {
                    let message =
                        format!("the {kind} `{}` is already defined at {}", name.value, first.name.place);
                    return Err(Error::new("duplicate", message)
                        .at(&name.place)
                        .fix("rename or remove one of them"));
                }
                definitions.push(definition);
            }
        }
        Ok(definitions)
    }
}

/// UTF-8, or what a byte order mark says; with any line ends.
fn read_text(path: &Path) -> Result<String> {
    let describe = || format!("cannot read {}", path.display());
    if path.metadata().or_fail("project", describe)?.len() > MAX_FILE_BYTES {
        return Err(Error::new(
            "limit",
            format!("{}: it is larger than {} MiB", describe(), MAX_FILE_BYTES >> 20),
        ));
    }
    let bytes = std::fs::read(path).or_fail("project", describe)?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if let Some(at) = text.find(['\u{fffd}', '\0']).filter(|_| malformed || text.contains('\0')) {
        let line = text[..at].matches('\n').count() + 1;
        return Err(Error::new("encoding", format!("{}: line {line} is not UTF-8", describe()))
            .fix("save the file as UTF-8"));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}
