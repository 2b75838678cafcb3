//! Plans each table that a source announces, for the threads of one flow.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use weir_core::source::SourceTable;
use weir_core::{Changes, Error, KeyHasher, Result, types};
use weir_lake::StateStore;
use weir_stages::Work;

use super::Flow;
use super::plan::{Plan, RecordKey};
use super::shape::Shape;
use crate::tables::TableName;

/// Where the changes of a source table go, while it has these columns.
pub struct Route {
    pub source: SourceTable,
    pub destination: TableName,
    /// The source's columns that are the record key.
    pub key: Vec<usize>,
    pub mutable: bool,
    /// `None` if the changes go only into the journal, to be merged later.
    pub plan: Option<Arc<Plan>>,
}

impl Route {
    /// Straight to a plan's stages.
    pub fn of(plan: &Arc<Plan>) -> Self {
        Self {
            source: plan.source.clone(),
            destination: plan.shape.destination.clone(),
            key: if let RecordKey::Source(columns) = &plan.key { columns.clone() } else { Vec::new() },
            mutable: plan.shape.mutable,
            plan: Some(plan.clone()),
        }
    }

    /// Does all that needs neither the order of batches nor a table.
    pub fn begin(&self, hasher: KeyHasher, changes: Changes) -> Result<Work> {
        Ok(match &self.plan {
            Some(plan) => plan.begin(changes).map_err(|error| plan.blame(error))?,
            None if changes.unchanged.is_empty() || self.key.is_empty() => Work::new(changes, Vec::new()),
            None => {
                let keys = hasher.rows(changes.rows.project(&self.key)?.columns())?;
                Work::new(changes, keys)
            }
        })
    }
}

pub struct Planner {
    flow: Arc<Flow>,
    state: StateStore,
    known: Vec<Shape>,
    /// Tables that have failed after their journal.
    pub held_back: Vec<Arc<str>>,
    scheduled: bool,
    plans: Mutex<Vec<Arc<Plan>>>,
    /// Old routes stay, because jobs in the pool may have the old columns.
    routes: Mutex<Vec<Arc<Route>>>,
    announced: Mutex<Vec<Arc<Route>>>,
}

impl Planner {
    pub fn new(
        flow: Arc<Flow>,
        state: StateStore,
        known: Vec<Shape>,
        held_back: Vec<Arc<str>>,
        scheduled: bool,
    ) -> Self {
        let (plans, routes, announced) = Default::default();
        Self { flow, state, known, held_back, scheduled, plans, routes, announced }
    }

    pub fn plan(&self, table: &SourceTable) -> Result<Arc<Plan>> {
        let mut plans = self.plans.lock();
        if let Some(plan) = plans.iter().rfind(|plan| plan.source == *table) {
            return Ok(plan.clone());
        }
        let known = self.known.iter().chain(plans.iter().map(|plan| &plan.shape));
        let plan = self.flow.plan(table, known, Some(&self.state));
        let plan = Arc::new(plan.map_err(|error| error.of_table(table.name.clone()))?);
        plans.push(plan.clone());
        Ok(plan)
    }

    /// For rows that go only into the journal.
    pub fn route_past_stages(&self, table: &SourceTable) -> Result<Route> {
        self.route(table, true)
    }

    fn route(&self, table: &SourceTable, held_back: bool) -> Result<Route> {
        let settings = &self.flow.settings;
        let (source, destination) = (table.clone(), settings.destination(table));
        let destination = destination.map_err(|error| error.of_table(table.name.clone()))?;
        match self.plan(table) {
            Ok(plan) if held_back || self.scheduled => {
                Ok(Route { destination, plan: None, ..Route::of(&plan) })
            }
            Ok(plan) => Ok(Route { destination, ..Route::of(&plan) }),
            Err(_) if held_back => {
                let known = self.known.iter().find(|shape| shape.source_table == table.name);
                let given: Vec<String> = settings.key.iter().map(|name| name.value.clone()).collect();
                let find = |names: &Vec<String>| {
                    let columns: Option<Vec<usize>> =
                        names.iter().map(|name| types::find(&table.schema, name)).collect();
                    columns.filter(|columns| !columns.is_empty())
                };
                let key =
                    known.map(|shape| &shape.key).into_iter().chain([&given, &table.key]).find_map(find);
                let mutable =
                    key.is_some() && known.map(|shape| shape.mutable).or(settings.mutable).unwrap_or(true);
                Ok(Route { source, destination, key: key.unwrap_or_default(), mutable, plan: None })
            }
            Err(error) => Err(error),
        }
    }

    /// Gives the names of the record key, if the destination mirrors the table's present rows.
    pub fn announce(&self, table: &SourceTable) -> Result<Vec<String>> {
        let latest = self
            .routes
            .lock()
            .iter()
            .rfind(|route| route.source.name == table.name && route.source.schema == table.schema)
            .cloned();
        let route = match latest.filter(|route| route.source == *table) {
            Some(route) => route,
            None => {
                let route = Arc::new(self.route(table, self.held_back.contains(&table.name))?);
                self.routes.lock().push(route.clone());
                self.announced.lock().push(route.clone());
                route
            }
        };
        Ok(route
            .key
            .iter()
            .filter(|_| route.mutable)
            .map(|&column| table.schema.field(column).name().clone())
            .collect())
    }

    /// The routes that were made since the last call.
    pub fn take_announced(&self) -> Vec<Arc<Route>> {
        std::mem::take(&mut self.announced.lock())
    }

    /// Of changes with these columns.
    pub fn route_of(&self, table: &str, schema: &SchemaRef) -> Result<Arc<Route>> {
        let fits = |route: &&Arc<Route>| *route.source.name == *table && route.source.schema == *schema;
        let route = self.routes.lock().iter().rfind(fits).cloned();
        route.ok_or_else(|| Error::bug("changes came before their table"))
    }
}
