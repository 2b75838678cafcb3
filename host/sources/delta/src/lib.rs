//! The Delta source: a table that another tool writes, followed commit by commit.

mod reader;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use weir_core::source::{
    Connector, Declaration, Inspection, ReadRequest, Reader, Rewind, Source, SourceTable,
};
use weir_core::{Error, Result, State, types};
use weir_lake::{Snapshot, Store};

const POLL: &str = "source.pollIntervalMs";

pub const CONNECTOR: Connector = Connector {
    name: "delta",
    is_database: false,
    validate: |declaration| {
        declaration.options.filter(|key| !weir_store::is_setting(key)).allow_only(&["path"])?;
        declaration.options.expect("path", "/data/orders", &declaration.name.place)
    },
    bind: |declaration, binding| {
        binding.options.allow_only(&[POLL])?;
        Ok(Box::new(Delta {
            table: Foreign::locate(declaration, binding.project)?,
            poll: Duration::from_millis(binding.options.number(POLL, 1..=86_400_000)?.unwrap_or(500)),
            rebuild_advice: binding.rebuild_advice.clone(),
        }))
    },
};

/// The table that a source names.
#[derive(Clone)]
pub struct Foreign {
    pub store: Store,
    declaration: Declaration,
}

impl Foreign {
    pub fn locate(declaration: &Declaration, project: &Path) -> Result<Self> {
        let path = declaration.options.required("path", "/data/orders", &declaration.name.place)?;
        weir_store::check_settings(&path, &declaration.options)?;
        let store =
            Store::open_with(&path, project, &declaration.options).map_err(|error| error.at(&path.place))?;
        Ok(Self { store, declaration: declaration.clone() })
    }

    pub fn load(&self) -> Result<Snapshot> {
        let snapshot = Snapshot::load(self.store.clone())?;
        if snapshot.exists() {
            return Ok(snapshot);
        }
        let error = Error::new("delta", format!("there is no Delta table at {}", self.store.location()));
        Err(error.at(&self.declaration.name.place).fix("give the folder that holds `_delta_log` as 'path'"))
    }

    /// Those that are declared, or else the table's.
    pub fn columns(&self, snapshot: &Snapshot) -> SchemaRef {
        self.declaration.columns.as_ref().unwrap_or(snapshot.schema()).clone()
    }

    pub fn key(&self) -> &[String] {
        &self.declaration.key
    }

    fn describe(&self, snapshot: &Snapshot) -> SourceTable {
        SourceTable {
            name: self.declaration.name.to_lowercase().into(),
            path: None,
            schema: self.columns(snapshot),
            key: self.key().to_vec(),
            delete_carries: None,
            stay: 0,
            revision: String::new(),
            natives: Default::default(),
        }
    }
}

#[derive(Clone)]
struct Delta {
    table: Foreign,
    poll: Duration,
    rebuild_advice: String,
}

impl Source for Delta {
    fn has_changes(&self) -> bool {
        true
    }

    fn inspect(&self, _: Option<&serde_json::Value>) -> Result<Inspection> {
        let snapshot = self.table.load()?;
        let table = self.table.describe(&snapshot);
        let lacking = types::column_names(&table.schema)
            .into_iter()
            .filter(|it| types::find(snapshot.schema(), it).is_none());
        let warnings =
            lacking.map(|name| format!("the table has no column `{name}`, so it is NULL")).collect();
        Ok(Inspection { tables: vec![table], problems: Vec::new(), warnings })
    }

    fn open(&self, request: ReadRequest) -> Result<Box<dyn Reader>> {
        Ok(Box::new(reader::CommitReader::open(Arc::new(self.clone()), request)?))
    }

    fn rewind(&self, _: &serde_json::Value, _: &dyn State) -> Result<Rewind> {
        self.table.load().map(|_| Rewind::Present)
    }

    fn release(&self) -> Result<()> {
        Ok(())
    }
}
