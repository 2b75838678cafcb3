//! Gives a flow an order, and waits for the outcome.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use weir_core::{Error, Located, Result, ResultExt};
use weir_sql::{KeyOf, Kind};

use super::known::Known;
use super::replay::Request;
use super::{REQUESTS, purge};
use crate::Project;
use crate::catalog::order::{Order, Task};
use crate::catalog::{Catalog, Entry};
use crate::flow::{Checkpoints, Context, Flow, status};
use crate::owner::Owner;

const LATER: &str = "the statement stands, and the flow carries it out as soon as it can";

impl Project {
    /// `REPLAY` with these assignments, or without any `DISCARD`.
    pub(crate) fn settle(
        &self,
        name: &Located,
        set: Option<&[(Located, Located)]>,
        condition: Option<&Located>,
        cancelled: &AtomicBool,
    ) -> Result<String> {
        self.order(name, cancelled, |flow, known| {
            let request = Request::check(flow, known, set, condition)?;
            let file = format!("{}.json", uuid::Uuid::new_v4().simple());
            self.flow_store(&flow.id)?.child(REQUESTS)?.put(&file, serde_json::to_vec(&request).or_bug()?)?;
            Ok(Task::Settle(file))
        })
    }

    /// What the `SET` of a replay may name, in the rows of this source table.
    pub(crate) fn record_columns(&self, catalog: &Catalog, flow: &Entry, table: &str) -> Result<SchemaRef> {
        let flow = Flow::resolve(self, catalog, flow)?;
        let checkpoint = Checkpoints::new(self, &flow.id)?.load()?;
        let known = Known::find(&flow, &checkpoint.tables, checkpoint.position.as_ref())?;
        let unknown =
            || Error::unknown("source table", table, known.tables.iter().map(|it| &*it.source.name));
        let found = known.filled_by(table).ok_or_else(|| known.trouble.clone().unwrap_or_else(unknown))?;
        Ok(flow.split(&found.source, false).0)
    }

    pub(crate) fn purge(&self, key: &KeyOf, cancelled: &AtomicBool) -> Result<String> {
        let answer = self.order(&key.flow, cancelled, |flow, known| purge::task(flow, &known()?, key))?;
        let catalog = Catalog::load(&self.lake)?;
        let origins = self.origins_of(&catalog, catalog.require(Kind::Flow, &key.flow)?);
        let readers: Vec<String> =
            crate::views::readers_of(&catalog, origins, true).into_iter().map(Entry::title).collect();
        if readers.is_empty() {
            return Ok(answer);
        }
        let readers = weir_core::names::list(&readers);
        Ok(format!(
            "{answer}\nthese follow, and keep it in their tables' old versions until those expire: {readers}"
        ))
    }

    fn order(
        &self,
        name: &Located,
        cancelled: &AtomicBool,
        make: impl FnOnce(&Flow, &dyn Fn() -> Result<Known>) -> Result<Task>,
    ) -> Result<String> {
        let mut catalog = Catalog::load(&self.lake)?;
        let flow = Flow::resolve(self, &catalog, catalog.require(Kind::Flow, name)?)?;
        let checkpoint = Checkpoints::new(self, &flow.id)?.load()?;
        let task = make(&flow, &|| Known::find(&flow, &checkpoint.tables, checkpoint.position.as_ref()))?;
        loop {
            catalog.by_id(&flow.id).ok_or_else(dropped)?;
            let number = self.add_order(catalog.by_id_mut(&flow.id)?, task.clone())?;
            if catalog.commit()? {
                return self.await_order(&flow.id, number, cancelled);
            }
            catalog = Catalog::load(&self.lake)?;
        }
    }

    /// Gives its number. The catalog is yet to be committed.
    pub(crate) fn add_order(&self, flow: &mut Entry, task: Task) -> Result<u64> {
        let (number, obeyed) = (flow.last_order() + 1, status::shown(self, &flow.id)?.obeyed);
        flow.orders.retain(|order| order.number > obeyed);
        flow.orders.push(Order { number, task });
        Ok(number)
    }

    /// Carries it out here if no process runs the flow.
    pub(crate) fn await_order(&self, flow_id: &str, number: u64, cancelled: &AtomicBool) -> Result<String> {
        self.await_flows([]);
        let mut pause = Duration::from_millis(5);
        loop {
            let shown = status::shown(self, flow_id)?;
            if shown.obeyed >= number {
                let checkpoint = Checkpoints::new(self, flow_id)?.load()?;
                return match checkpoint.outcomes.into_iter().find(|it| it.order == number).map(|it| it.result)
                {
                    Some(Err((message, fix))) => {
                        Err(fix.into_iter().fold(Error::new("order", message), Error::fix))
                    }
                    Some(Ok(answer)) => Ok(answer),
                    None => Ok("done; SHOW SYNCS has the outcome".into()),
                };
            }
            let catalog = Catalog::load(&self.lake)?;
            if let Some(owner) =
                Owner::claim_if_free(self, Some(catalog.by_id(flow_id).ok_or_else(dropped)?))?
            {
                self.obey_here(owner, flow_id)
                    .map_err(|error| Error::new(error.code, error.to_string()).fix(LATER))?;
                continue;
            }
            if let Some(failure) = status::failure(self, flow_id)?.filter(|_| shown.stuck >= number) {
                return Err(Error::new("order", format!("the flow has failed: {failure}")).fix(LATER));
            }
            if cancelled.load(Ordering::Relaxed) {
                return Err(Error::new("cancelled", "the wait was cancelled").fix(LATER));
            }
            std::thread::sleep(pause);
            pause = (pause * 3 / 2).min(Duration::from_millis(250));
        }
    }

    fn obey_here(&self, owner: Owner, flow_id: &str) -> Result<()> {
        let catalog = Catalog::load(&self.lake)?;
        let entry = catalog.by_id(flow_id).ok_or_else(dropped)?;
        let context = Context::alone(self, Arc::new(owner), &catalog, entry)?;
        super::obey(&context, &Arc::new(Flow::resolve(self, &catalog, entry)?), entry)
    }
}

fn dropped() -> Error {
    Error::new("conflict", "the flow was dropped meanwhile")
}
