//! One table under verification: the rows that its source should give it, and those that it has.

use std::path::Path;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::compute::{filter_record_batch, not, take_record_batch};
use arrow::datatypes::{Field, Schema};
use weir_core::{Changes, Key, Result, json, names, types};
use weir_lake::{Snapshot, Store};
use weir_stages::Work;

use super::ledger::{Ledger, Side};
use crate::flow::plan::{Plan, RecordKey};
use crate::flow::{destination, versions};

pub struct Subject {
    pub plan: Arc<Plan>,
    store: Store,
    pub ledger: Ledger,
}

impl Subject {
    pub fn new(plan: Arc<Plan>, store: Store, ignored: &[String], folder: &Path) -> Result<Self> {
        let stored = weir_lake::merge_schemas(Snapshot::load(store.clone())?.schema(), &plan.stored)
            .map_err(|error| plan.explain(error))?;
        let field = |name: &String| Ok(stored.field(types::require(&stored, name)?).clone());
        let schema = |names: Vec<&String>| {
            names.into_iter().map(field).collect::<Result<Vec<Field>>>().map(|it| Arc::new(Schema::new(it)))
        };
        // A flag says what the last change was, which a copy cannot know.
        let flags = plan.mapping.flags.iter().flat_map(|flags| flags.output.fields()).map(|it| it.name());
        let ignored: Vec<&String> = ignored.iter().chain(flags).collect();
        let compared = plan.pipeline.output.fields().iter().map(|field| field.name());
        let compared = compared.filter(|name| !ignored.iter().any(|it| names::same(it, name))).collect();
        let key = schema(plan.shape.layout.key.iter().collect())?;
        Ok(Self { ledger: Ledger::new(folder, key, schema(compared)?, plan.hasher)?, plan, store })
    }

    /// Passes a copy of the source's rows through the flow's stages.
    pub fn expect(&self, changes: Changes) -> Result<()> {
        let mut work = self.plan.begin(changes)?;
        destination::finish_stages(&self.plan, &mut work, &mut 0)?;
        let rows = types::conform(&work.rows, &self.ledger.columns)?;
        let RecordKey::Source(columns) = &self.plan.key else {
            return self.ledger.add(
                Side::Source,
                &types::conform(&work.rows, &self.ledger.key)?,
                Some(&rows),
                &[],
            );
        };
        self.add_by_source_key(&work, columns, work.origins.clone(), Some(&rows))?;
        self.add_by_source_key(&work, columns, work.rejected.keys().copied().collect(), None)
    }

    fn add_by_source_key(
        &self,
        work: &Work,
        columns: &[usize],
        changes: Vec<u32>,
        rows: Option<&RecordBatch>,
    ) -> Result<()> {
        let (wanted, changes, mut labels) = (&self.ledger.key, UInt32Array::from(changes), Vec::new());
        let own = take_record_batch(&work.changes.rows.project(columns)?, &changes)?;
        let keys = if self.plan.shape.layout.key == [Key::COLUMN] {
            json::for_each_row(&own, |text| labels.push(text.to_owned()))?;
            vec![Key::column(changes.values().iter().map(|&change| work.keys[change as usize]))]
        } else {
            let cast = own
                .columns()
                .iter()
                .zip(wanted.fields())
                .map(|(it, to)| arrow::compute::cast(it, to.data_type()));
            cast.collect::<Result<_, _>>()?
        };
        self.ledger.add(Side::Source, &types::batch(wanted.clone(), keys, changes.len())?, rows, &labels)
    }

    /// Reads every column, so that a damaged file shows even where it is ignored.
    pub fn read_table(&self) -> Result<()> {
        let table = Snapshot::load(self.store.clone())?;
        for rows in table.scans()?.into_iter().flat_map(|scan| scan.read(table.schema().clone())) {
            let mut rows = rows?;
            if let Some(deleted) =
                rows.column_by_name(versions::DELETED).filter(|_| self.plan.shape.soft_deletes)
            {
                rows = filter_record_batch(&rows, &not(deleted.as_boolean())?)?;
            }
            let [keys, rows] = [&self.ledger.key, &self.ledger.columns].map(|it| types::conform(&rows, it));
            self.ledger.add(Side::Table, &keys?, Some(&rows?), &[])?;
        }
        self.ledger.rest()
    }
}
