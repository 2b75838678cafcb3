//! A project's plugins: from files in its folder to versions in its lake, and from there to flows and queries.

mod folder;
mod functions;
pub mod intake;
mod sample;
mod statements;
pub mod trial;
mod watch;

use std::sync::Arc;

use weir_core::{Error, Located, Result, names};
use weir_lake::Store;
use weir_sandbox::{Plugin, Role};

pub use self::functions::Functions;
pub use self::watch::Watch;
use crate::Project;
use crate::catalog::Catalog;
use crate::catalog::plugins::{Record, Version};

impl Project {
    /// The version that is in force. One that the catalog does not have yet is read from its file.
    pub(crate) fn plugin(&self, catalog: &Catalog, name: &Located, role: Role) -> Result<Arc<Plugin>> {
        let load = || {
            let (record, version) = match catalog.plugin(name).and_then(|it| Some((it, it.current()?))) {
                Some((record, version)) => (record.clone(), version.clone()),
                None => self.plugin_from_file(catalog, name)?,
            };
            version.manifest.require(&record.name, role)?;
            self.load_plugin(&catalog.files, &record, &version)
        };
        load().map_err(|error| error.at(&name.place))
    }

    fn plugin_from_file(&self, catalog: &Catalog, name: &str) -> Result<(Record, Version)> {
        let files = self.plugin_files();
        let Some(file) = files.iter().find(|file| names::same(&file.name, name)) else {
            let known = files.iter().map(|file| &file.name).chain(catalog.plugins.iter().map(|it| &it.name));
            let mut error = Error::unknown("plugin", name, known.collect::<std::collections::BTreeSet<_>>());
            let nearest = error.fix.take().map_or(String::new(), |nearest| nearest + "\n");
            let folder = self.plugins_folder();
            return Err(error.fix(format!(
                "{nearest}a plugin is a file NAME.wasm in {}; `weir init DIR` writes the bundled ones",
                folder.display()
            )));
        };
        let record = catalog.clone().plugin_mut(&file.name).clone();
        let version = self.version_of(file, file.read()?, &record)?;
        Ok((record, version))
    }

    fn load_plugin(&self, files: &Store, record: &Record, version: &Version) -> Result<Arc<Plugin>> {
        let code = self.sandbox.code(&version.hash, || version.read(files));
        let code = code.map_err(|error| error.within(format!("plugin `{}`", record.name)))?;
        Ok(Plugin::new(&record.name, code, record.limits()?, self.account.clone()))
    }
}
