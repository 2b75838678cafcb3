//! Runs a view's or sink's old and new query over the same versions of their inputs.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use weir_core::{Error, Result};
use weir_lake::{Snapshot, TallyStore};
use weir_sql::Kind;
use weir_stages::sql::incremental::Workspace;

use super::compare::Comparison;
use super::{Explanation, MEMORY_BYTES, Sampled};
use crate::Session;
use crate::catalog::{Catalog, Entry};
use crate::scratch::Scratch;
use crate::tables::TableName;
use crate::views::job::generation::{Planned, as_declared, as_stored, without_nulls};
use crate::views::sink::{Gathered, Supplier};
use crate::views::{self, plan, rejects};

impl Session {
    pub(super) fn explain_query(
        &self,
        sides: [(&Catalog, &Entry); 2],
        explanation: &mut Explanation,
    ) -> Result<()> {
        let (project, [(before, old_entry), (catalog, entry)]) = (&self.project, sides);
        let (new, table) = (Planned::new(project, catalog, entry)?, views::target_of(entry)?);
        let mut old = Planned::new(project, before, old_entry).ok();
        for (origin, input) in old_entry.origins().iter().zip(old.iter_mut().flat_map(|old| &mut old.inputs))
        {
            entry
                .origins()
                .iter()
                .position(|it| it == origin)
                .into_iter()
                .for_each(|at| *input = new.inputs[at].clone());
        }
        let is_view = entry.definition.kind() == Kind::View;
        let (key, required) = match catalog.job_of(entry).map(views::table_of) {
            Some(Ok(table)) => (table.key.clone(), plan::required(table)),
            _ => (
                new.circuit
                    .key
                    .iter()
                    .flatten()
                    .map(|&at| new.circuit.output().field(at).name().clone())
                    .collect(),
                Vec::new(),
            ),
        };
        let (scratch, stored) = (Scratch::new(project), Snapshot::load(table.store(&project.lake)?)?);
        let old_columns = old.as_ref().map_or(stored.schema(), |old| old.circuit.output()).clone();
        let is_keyed = if is_view { new.circuit.key.is_some() } else { !key.is_empty() };
        let sides = [old_columns, new.circuit.output().clone()];
        let comparison = Comparison::new(&scratch, sides, is_keyed.then_some(&key))?;
        if catalog.job_of(entry).is_some_and(|job| catalog.members_of(job).len() > 1) {
            let note = "the rows below are those that it supplies; other sinks may keep some in the table";
            explanation.say("note", &entry.definition.name, note.into());
        }
        let table_key = if is_view { &[][..] } else { &key };
        match old {
            Some(old) => drop(
                self.evaluate(old, table_key, &required, &|rows, weights| comparison.add(0, rows, weights))?,
            ),
            None => comparison.add_table(0, &stored)?,
        }
        let rejected =
            self.evaluate(new, table_key, &required, &|rows, weights| comparison.add(1, rows, weights))?;
        comparison.finish(&table.to_string(), explanation)?;
        explanation.rows(&TableName::quarantine(&entry.definition.name).to_string(), "quarantined", rejected);
        Ok(())
    }

    /// Gives `each` the result, which with a `key` is the last row of each; and returns the rows that fail.
    fn evaluate(
        &self,
        Planned { mut circuit, inputs, .. }: Planned,
        key: &[String],
        required: &[String],
        each: &dyn Fn(&arrow::array::RecordBatch, &[i64]) -> Result<()>,
    ) -> Result<Sampled> {
        let scratch = Scratch::new(&self.project);
        let tally = Arc::new(TallyStore::open(scratch.lake()?, scratch.path(), &[], MEMORY_BYTES)?);
        let space = Workspace { tally: &*tally, memory: MEMORY_BYTES, rejected: RefCell::default() };
        let supplier = Supplier::new(tally.clone(), circuit.output().clone(), key)?;
        let (mut writes, mut gathered) = (0, Gathered::default());
        let mut emit = |delta| {
            let delta = without_nulls(delta, required, &space)?;
            if key.is_empty() {
                return each(&delta.rows, &delta.weights);
            }
            supplier.take(&delta, &mut writes, &mut gathered, None)?;
            supplier.settle(&mut gathered, None)
        };
        for (input, (_, table)) in inputs.iter().enumerate() {
            let columns = circuit.inputs[input].clone();
            for rows in table.scans()?.into_iter().flat_map(|scan| scan.read(as_stored(table, &columns))) {
                if self.cancelled.load(Ordering::Relaxed) {
                    return Err(Error::new("cancelled", "the statement was cancelled"));
                }
                circuit.push(input, &as_declared(rows?, 1, &columns, &space)?, &space, &mut emit)?;
                rejects::remember(&*tally, &space.rejected.take())?;
            }
        }
        circuit.flush(&space, &mut emit)?;
        rejects::remember(&*tally, &space.rejected.take())?;
        supplier.present_rows(|rows| each(&rows, &vec![1; rows.num_rows()]))?;
        let mut rejected = Sampled::default();
        rejects::recall(&*tally, |it| {
            rejected.add(it.weight.max(0) as u64, || Ok(format!("{}: {}", it.record, it.reason)))
        })?;
        Ok(rejected)
    }
}
