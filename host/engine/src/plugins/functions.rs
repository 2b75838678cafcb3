//! The plugins' functions, for SQL.

use std::sync::Arc;

use weir_core::{Error, Result, names};
use weir_lake::Store;
use weir_sandbox::Function;
use weir_stages::sql::{Lookup, Scope};

use crate::Project;
use crate::catalog::Catalog;
use crate::catalog::plugins::{Record, owners};

pub struct Functions {
    project: Project,
    files: Store,
    records: Vec<Record>,
}

impl Functions {
    pub fn of(project: &Project, catalog: &Catalog) -> Self {
        let with_functions = catalog.plugins.iter().filter(|record| record.functions().next().is_some());
        let current =
            |it: &Record| Record { versions: it.current().cloned().into_iter().collect(), ..it.clone() };
        Self {
            project: project.clone(),
            files: catalog.files.clone(),
            records: with_functions.map(current).collect(),
        }
    }
}

impl Scope for Functions {
    fn function(&self, name: &str) -> Result<Option<Function>> {
        let mut owners = owners(&self.records, name);
        if owners.len() > 1 {
            let owners = names::list(&owners.iter().map(|it| &it.name).collect::<Vec<_>>());
            let error = Error::new("plugin", format!("several plugins have a function `{name}`: {owners}"));
            return Err(error.fix("rename it in all but one, or delete their files"));
        }
        let found = owners.pop().and_then(|record| Some((record, record.current()?)));
        found
            .map(|(record, version)| {
                Function::new(self.project.load_plugin(&self.files, record, version)?, name)
            })
            .transpose()
    }

    fn function_names(&self) -> Vec<String> {
        self.records.iter().flat_map(Record::functions).cloned().collect()
    }

    fn table(&self, _: &[String]) -> Result<Arc<dyn Lookup>> {
        Err(Error::new("not-row-wise", "only a transformation may join a table"))
    }
}
