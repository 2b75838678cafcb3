//! A table's journal as a rebuild reads it: with repairs, as of their replay, instead of their originals, and without what was discarded.

use std::ops::RangeInclusive;
use std::sync::Arc;

use weir_core::{Error, Result};
use weir_lake::{Snapshot, Store};

use crate::flow::Flow;
use crate::flow::checkpoint::TableRecord;
use crate::flow::driver::Driver;
use crate::flow::journal::record::Record;
use crate::flow::journal::rows;
use crate::flow::journal::settled::Settled;
use crate::flow::journal::stretch::{Stretch, stretches};

pub struct History {
    stretches: Vec<Stretch>,
    settled: Arc<Settled>,
}

impl History {
    pub fn open(lake: &Store, flow: &Flow, records: &[Record], table: &str) -> Result<Self> {
        let record = records.iter().rfind(|record| *record.source_table == *table);
        let record = record.ok_or_else(|| Error::new("table-lost", format!("{table} has no journal")))?;
        let stretches = stretches(flow, record, 0, |name| {
            Snapshot::load(name.store(lake)?)
                .and_then(|journal| Ok((journal.schema().clone(), journal.scans()?)))
        })?;
        Ok(Self { settled: Arc::new(Settled::find(&stretches)?), stretches })
    }

    /// Sends the changes after the start of `sequences` through the driver's stages. `each` is told how
    /// far that has come, and says whether to go on.
    pub fn replay(
        &self,
        driver: &mut Driver,
        known: &TableRecord,
        sequences: RangeInclusive<i64>,
        mut each: impl FnMut(&mut Driver, i64) -> Result<bool>,
    ) -> Result<()> {
        // The table gets its present columns first, and also if it has no changes.
        if let Some(source) = known.source_table()? {
            driver.outputs.shape_for(&driver.planner.plan(&driver.flow.without_excluded(source))?)?;
        }
        for stretch in &self.stretches {
            let plan = driver.planner.plan(&stretch.source)?;
            if let Some(crew) = driver.crew() {
                let excerpts = stretch.excerpts(sequences.start() + 1..=*sequences.end())?;
                let goes_on = driver.replay_afar(
                    &crew,
                    (&plan, stretch, &self.settled),
                    excerpts,
                    |driver, counts| counts.last().map_or(Ok(true), |last| each(driver, last.end - 1)),
                )?;
                if goes_on { continue } else { return Ok(()) }
            }
            for batch in stretch.batches(sequences.start() + 1)? {
                let batch = batch?;
                let batch =
                    batch.slice(0, rows::sequences(&batch).partition_point(|it| it <= sequences.end()));
                let Some(&last) = rows::sequences(&batch).last() else { continue };
                for changes in
                    rows::decode(&self.settled.apply(batch)?, &stretch.source.name, &stretch.source.schema)?
                {
                    driver.outputs.apply(&plan, plan.begin(changes)?)?;
                    driver.relieve_memory()?;
                }
                if !each(driver, last)? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}
