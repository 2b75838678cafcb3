//! The tables that a flow's transformations join, each at one version for a whole sync.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use weir_core::{Error, Key, KeyHasher, Result, names, types};
use weir_lake::{Layout, Snapshot, Store};
use weir_sandbox::Function;
use weir_sql::Kind;
use weir_stages::sql::{Lookup, Scope};

use super::{Checkpoints, Flow, Plan, upstream};
use crate::catalog::{Catalog, Entry};
use crate::tables::TableName;
use crate::{Project, views};

/// One table, however many stages join it.
struct Reader {
    store: Store,
    cache: PathBuf,
    hasher: KeyHasher,
    /// Opened for the first row; and whether it is at this sync's version.
    opened: Mutex<(Option<weir_lake::Lookup>, bool)>,
}

/// A table as a stage was planned with it.
struct Joined {
    name: TableName,
    schema: SchemaRef,
    key: Vec<usize>,
    reader: Arc<Reader>,
}

pub struct Lookups {
    project: Project,
    /// Kept only by a flow that joins a table.
    catalog: Option<Catalog>,
    /// This flow, and those whose checks led to it.
    asking: Vec<String>,
    cache: PathBuf,
    readers: Mutex<HashMap<String, Arc<Reader>>>,
}

/// What a flow's SQL may name.
pub struct FlowScope<'a> {
    pub flow: &'a Flow,
    /// Its tables are taken to be as the flows that write them will make them.
    pub is_check: bool,
}

impl Lookups {
    pub fn new(project: &Project, catalog: &Catalog, entry: &Entry) -> Self {
        let catalog = (!upstream::joined(catalog, entry).is_empty()).then(|| catalog.clone());
        let cache = project.flow_cache(&entry.id).join("_lookups");
        Self {
            project: project.clone(),
            catalog,
            asking: vec![entry.id.clone()],
            cache,
            readers: Mutex::default(),
        }
    }

    /// A table's name, columns and key, as the flow that writes it will make them.
    pub fn expected(
        project: &Project,
        catalog: &Catalog,
        parts: &[String],
    ) -> Result<(TableName, SchemaRef, Vec<String>)> {
        let (project, catalog, (cache, readers)) =
            (project.clone(), Some(catalog.clone()), Default::default());
        Self { project, catalog, asking: vec![String::new()], cache, readers }.find(parts, true, true)
    }

    /// Keeps its indexes elsewhere than those of the flow that runs.
    pub fn keep_in(&mut self, cache: PathBuf) {
        self.cache = cache;
    }

    /// The next sync sees the tables as they are then.
    pub fn end_sync(&self) {
        self.readers.lock().values().for_each(|reader| reader.opened.lock().1 = false);
    }

    /// The plan by which another flow will write the table, and whether it is to replace the rows so far.
    fn planned(&self, name: &[String]) -> Result<Option<(Plan, bool)>> {
        let Some(catalog) = &self.catalog else { return Ok(None) };
        let writers = upstream::writers(&self.project, catalog, name);
        for entry in writers.iter().filter(|entry| !self.asking[1..].contains(&entry.id)) {
            let mut flow = Flow::resolve(&self.project, catalog, entry)?;
            flow.lookups.asking.extend(self.asking.iter().cloned());
            let mut checkpoint = Checkpoints::new(&self.project, &entry.id)?.load()?;
            checkpoint.anticipate(entry);
            let (tables, replaces) =
                (flow.inspect(&checkpoint, entry)?.tables, checkpoint.pending_rebuild(entry).is_some());
            let is_it =
                |table: &&_| flow.settings.destination(table).is_ok_and(|it| upstream::means(name, &it));
            match tables.iter().find(is_it) {
                Some(table) => {
                    return flow
                        .plan(table, checkpoint.tables.iter().map(|it| &it.shape), None)
                        .map(|it| Some((it, replaces)));
                }
                None if flow.settings.single_table().is_some() => {
                    return Err(Error::retry(
                        "lookup",
                        format!("the flow `{}` has no columns yet", flow.name.value),
                    ));
                }
                None => {}
            }
        }
        Ok(None)
    }

    /// A table's name, columns and key.
    fn find(
        &self,
        parts: &[String],
        is_check: bool,
        sees_raw: bool,
    ) -> Result<(TableName, SchemaRef, Vec<String>)> {
        let lake = &self.project.lake;
        let declared = self.catalog.iter().flat_map(|catalog| catalog.all(Kind::Table)).filter(|_| is_check);
        let mut declared =
            declared.filter_map(|it| views::target(&it.definition).zip(views::table_of(it).ok()));
        if let Some((name, table)) =
            declared.find(|(name, _)| upstream::means(parts, name) && (parts.len() > 1 || name.is_public()))
        {
            return Ok((name, views::plan::stored_columns(table), table.key.clone()));
        }
        let stored = TableName::of_parts(lake, parts, sees_raw && parts.len() > 1)
            .and_then(|name| Ok((Snapshot::load(name.store(lake)?)?, name)));
        let planned = if is_check { self.planned(parts) } else { Ok(None) };
        match (stored, planned) {
            (Ok((stored, name)), Ok(Some((plan, false)))) if name == plan.shape.destination => {
                let schema = weir_lake::merge_schemas(stored.schema(), &plan.stored).unwrap_or(plan.stored);
                Ok((name, schema, plan.shape.layout.key))
            }
            (_, Ok(Some((plan, true)))) => Ok((plan.shape.destination, plan.stored, plan.shape.layout.key)),
            (Ok((stored, name)), _) => Ok((name, stored.schema().clone(), stored.key())),
            (Err(_), Ok(Some((plan, _)))) => Ok((plan.shape.destination, plan.stored, plan.shape.layout.key)),
            (Err(_), Err(error)) | (Err(error), Ok(None)) => Err(error),
        }
    }
}

impl Scope for FlowScope<'_> {
    fn function(&self, name: &str) -> Result<Option<Function>> {
        self.flow.functions.function(name)
    }

    fn function_names(&self) -> Vec<String> {
        self.flow.functions.function_names()
    }

    fn table(&self, parts: &[String]) -> Result<Arc<dyn Lookup>> {
        let Flow { lookups, hasher, .. } = self.flow;
        let (name, schema, key) =
            lookups.find(parts, self.is_check, false).map_err(|error| match error.code {
                "permission" => {
                    Error::new("lookup", "a transformation cannot join a journal or a quarantine")
                }
                _ => error,
            })?;
        if Layout::is_bag(&key) {
            let error = Error::new("lookup", format!("a lookup goes by a table's key, and {name} has none"));
            return Err(error.fix("write it with a sink that has a 'primary_key'"));
        }
        if key.is_empty() || key == [Key::COLUMN] {
            let lack =
                if key.is_empty() { "is append only" } else { "does not hold its record key unchanged" };
            return Err(Error::new("lookup", format!("a lookup goes by a table's key, and {name} {lack}"))
                .fix(
                    "write it with a mutable flow whose transformations keep the key's columns as they are",
                ));
        }
        let key = key.iter().map(|column| types::require(&schema, column)).collect::<Result<_>>()?;
        let folder =
            format!("{}/{}", names::to_folder(&name.database), names::to_folder(&name.table)).to_lowercase();
        let (store, cache) = (name.store(&lookups.project.lake)?, lookups.cache.join(&folder));
        let new = || Arc::new(Reader { store, cache, hasher: *hasher, opened: Mutex::default() });
        let reader = lookups.readers.lock().entry(folder).or_insert_with(new).clone();
        Ok(Arc::new(Joined { name, schema, key, reader }))
    }
}

impl Lookup for Joined {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn key(&self) -> &[usize] {
        &self.key
    }

    fn find(&self, keys: &[ArrayRef], columns: &SchemaRef) -> Result<(RecordBatch, Vec<u32>)> {
        let Reader { store, cache, hasher, opened } = &*self.reader;
        let (table, is_current) = &mut *opened.lock();
        let table = match table {
            Some(table) => table,
            None => table.insert(weir_lake::Lookup::open(store.clone(), cache.clone(), *hasher)?),
        };
        let mut find = || {
            if !std::mem::replace(is_current, true) {
                table.refresh()?;
            }
            let (now, planned_key) =
                (table.schema(), self.key.iter().map(|&it| self.schema.field(it).name()));
            let is_as_planned = columns
                .fields()
                .iter()
                .all(|it| now.field_with_name(it.name()).is_ok_and(|now| now == &**it));
            if !is_as_planned || !table.key().iter().eq(planned_key) {
                return Err(Error::new("lookup", "its columns or key have changed"));
            }
            table.find(keys, columns)
        };
        // Starting again plans with the table as it is then.
        find().map_err(|error| Error::retry("lookup", format!("looking up {}: {}", self.name, error.message)))
    }
}
