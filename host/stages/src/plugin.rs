//! A plugin as a stage: the columns that it sees, and what happens when it traps.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array, new_empty_array};
use arrow::compute::{concat, take};
use arrow::datatypes::{Field, Schema, SchemaRef};
use parking_lot::Mutex;
use weir_core::{Error, Place, Result, State, types};
use weir_sandbox::{Outcome, Plugin, Role, Stage, Trap};

use crate::isolate::isolate;
use crate::work::{Hidden, Step, Work};

/// So many rows that trap, with none between them that does not, mean a broken plugin.
const TRAPS_IN_A_ROW: u32 = 20;
const TIME_OUTS_IN_A_ROW: u32 = 3;

#[derive(Clone)]
pub struct PluginSpec {
    pub plugin: Arc<Plugin>,
    pub options: Vec<(String, String)>,
    pub place: Place,
}

pub struct PluginStage {
    pub stage: Stage,
    pub state: Option<Arc<dyn State>>,
    reads: SchemaRef,
    /// Traps, and time-outs among them, since the last success.
    streak: Mutex<(u32, u32)>,
}

impl PluginStage {
    pub fn new(
        spec: &PluginSpec,
        role: Role,
        input: &Schema,
        hidden: &Hidden,
        state: Option<Arc<dyn State>>,
    ) -> Result<Self> {
        let own = input.fields().iter().map(|field| field.as_ref().clone());
        let visible = Schema::new(own.chain(hidden.beside(input, true)).collect::<Vec<_>>());
        let stage = Stage::new(spec.plugin.clone(), role, spec.options.clone(), visible.clone());
        let stage = stage.map_err(|error| error.at(&spec.place))?;
        let reads = Arc::new(visible.project(stage.reads())?);
        Ok(Self { stage, state, reads, streak: Mutex::default() })
    }

    pub fn input(&self, work: &Work) -> Result<RecordBatch> {
        work.view(&self.reads)
    }

    /// Runs `attempt` over `rows`. `settle` gets each range's answer, or a trapping row's reason.
    pub fn run<T>(
        &self,
        rows: Range<usize>,
        attempt: impl FnMut(Range<usize>) -> Outcome<T>,
        mut settle: impl FnMut(Range<usize>, Result<T, String>) -> Result<()>,
    ) -> Result<()> {
        isolate(rows, attempt, |rows, outcome| {
            let name = &self.stage.plugin().name;
            let (traps, time_outs) = {
                let mut streak = self.streak.lock();
                *streak = outcome
                    .as_ref()
                    .err()
                    .map_or((0, 0), |trap| (streak.0 + 1, streak.1 + u32::from(trap.timed_out)));
                *streak
            };
            match outcome {
                Err(Trap { reason, .. }) if traps >= TRAPS_IN_A_ROW || time_outs >= TIME_OUTS_IN_A_ROW => {
                    let error = Error::new(
                        "plugin",
                        format!("plugin `{name}` failed on {traps} rows in a row: {reason}"),
                    );
                    Err(error.fix("mend the plugin and run again; the flow resumes where it last committed"))
                }
                outcome => {
                    settle(rows, outcome.map_err(|trap| format!("plugin `{name}` failed: {}", trap.reason)))
                }
            }
        })
    }
}

pub struct PluginTransform {
    pub plugin: PluginStage,
    pub output: SchemaRef,
    /// For each output column, the input column that it is, or else the written one.
    sources: Vec<Result<usize, usize>>,
}

impl PluginTransform {
    pub fn new(plugin: PluginStage, input: &Schema) -> Self {
        let mut fields: Vec<Field> = input.fields().iter().map(|field| field.as_ref().clone()).collect();
        let mut sources: Vec<_> = (0..fields.len()).map(Ok).collect();
        for (written, field) in plugin.stage.writes().iter().enumerate() {
            if let Some(replaced) = types::find(input, field.name()) {
                fields[replaced].set_data_type(field.data_type().clone());
                sources[replaced] = Err(written);
            } else {
                fields.push(field.clone());
                sources.push(Err(written));
            }
        }
        Self { plugin, output: Arc::new(Schema::new(fields)), sources }
    }

    pub fn lineage(&self) -> Vec<Option<usize>> {
        self.sources.iter().map(|source| source.ok()).collect()
    }

    pub fn apply(&self, name: &str, work: &mut Work) -> Result<()> {
        let PluginStage { stage, state, .. } = &self.plugin;
        let input = self.plugin.input(work)?;
        let (mut picked, mut parts) = (Vec::with_capacity(input.num_rows()), Vec::<Vec<ArrayRef>>::new());
        let attempt = |rows: Range<usize>| stage.apply(&input.slice(rows.start, rows.len()), state.as_ref());
        self.plugin.run(0..input.num_rows(), attempt, |rows, outcome| {
            let mut reject = |row: usize, reason| {
                work.reject(work.origins[row], Step::Transformation, Some(name), reason);
            };
            match outcome {
                Err(reason) => reject(rows.start, reason),
                Ok(output) => {
                    output
                        .rejected
                        .into_iter()
                        .for_each(|it| reject(rows.start + it.row as usize, it.reason));
                    match output.rows {
                        Some(own) => picked.extend(own.iter().map(|row| rows.start as u32 + row)),
                        None => picked.extend(rows.start as u32..rows.end as u32),
                    }
                    parts.push(output.columns);
                }
            }
            Ok(())
        })?;
        let unmoved = picked.iter().copied().eq(0..input.num_rows() as u32);
        work.origins = picked.iter().map(|&row| work.origins[row as usize]).collect();
        let picked = UInt32Array::from(picked);
        let column = |(source, field): (&Result<usize, usize>, &Arc<Field>)| match *source {
            Ok(own) if unmoved => Ok(work.rows.column(own).clone()),
            Ok(own) => take(work.rows.column(own), &picked, None),
            Err(_) if parts.is_empty() => Ok(new_empty_array(field.data_type())),
            Err(written) => concat(&parts.iter().map(|part| part[written].as_ref()).collect::<Vec<_>>()),
        };
        let columns = self.sources.iter().zip(self.output.fields()).map(column).collect::<Result<_, _>>()?;
        work.rows = types::batch(self.output.clone(), columns, picked.len())?;
        Ok(())
    }
}
