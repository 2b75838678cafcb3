//! A plugin as a stage: the columns that it sees, and what happens when it traps.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array, new_empty_array};
use arrow::compute::{concat, take};
use arrow::datatypes::{Field, Schema, SchemaRef};
use weir_core::{Place, Result, State, types};
use weir_sandbox::{Outcome, Plugin, Role, Stage, Transformed};

use crate::isolate::{isolate, reason};
use crate::streak::Streak;
use crate::work::{Hidden, Step, Work};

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
}

impl PluginSpec {
    /// Sets the plugin up and calls it with no rows. Gives the reason if that fails.
    pub fn call_empty(
        &self,
        role: Role,
        input: &Schema,
        hidden: &Hidden,
        state: &Arc<dyn State>,
    ) -> Result<Option<String>> {
        let stage = PluginStage::new(self, role, input, hidden, None)?.stage;
        Ok(stage.call_empty(Some(state))?.err().as_ref().map(reason))
    }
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
        Ok(Self { stage, state, reads })
    }

    pub fn input(&self, work: &Work) -> Result<RecordBatch> {
        work.view(&self.reads)
    }

    /// Runs `attempt` over `rows`. `settle` gets each range's answer, or a trapping row's reason.
    pub fn run<T>(
        &self,
        rows: Range<usize>,
        streak: &mut Streak,
        attempt: impl FnMut(Range<usize>) -> Outcome<T>,
        mut settle: impl FnMut(Range<usize>, Result<T, String>) -> Result<()>,
    ) -> Result<()> {
        let most_rows = || self.stage.most_rows();
        isolate(rows, most_rows, attempt, |rows, outcome| settle(rows, streak.judge(outcome)?))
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
        let (mut parts, mut streak) = (Vec::new(), Streak::default());
        let attempt = |rows: Range<usize>| stage.apply(&input.slice(rows.start, rows.len()), state.as_ref());
        self.plugin.run(0..input.num_rows(), &mut streak, attempt, |rows, outcome| {
            let mut reject = |row: usize, reason| {
                work.reject(work.origins[row], Step::Transformation, Some(name), reason);
            };
            match outcome {
                Err(reason) => reject(rows.start, reason),
                Ok(Transformed { rows: picked, columns, rejected }) => {
                    rejected.into_iter().for_each(|it| reject(rows.start + it.row as usize, it.reason));
                    parts.push((rows, picked, columns));
                }
            }
            Ok(())
        })?;
        work.streaks.push((format!("transform/{name}"), streak));
        let unmoved = parts.iter().filter(|part| part.1.is_none()).map(|part| part.0.len()).sum::<usize>();
        let picked = (unmoved < input.num_rows()).then(|| {
            let mut all = Vec::new();
            for (rows, picked, _) in &parts {
                match picked {
                    Some(own) => all.extend(own.iter().map(|row| rows.start as u32 + row)),
                    None => all.extend(rows.start as u32..rows.end as u32),
                }
            }
            all
        });
        let picked =
            picked.filter(|all| !all.iter().copied().eq(0..input.num_rows() as u32)).map(UInt32Array::from);
        if let Some(picked) = &picked {
            work.origins = picked.values().iter().map(|&row| work.origins[row as usize]).collect();
        }
        let column = |(source, field): (&Result<usize, usize>, &Arc<Field>)| match (*source, &picked) {
            (Ok(own), None) => Ok(work.rows.column(own).clone()),
            (Ok(own), Some(picked)) => take(work.rows.column(own), picked, None),
            (Err(_), _) if parts.is_empty() => Ok(new_empty_array(field.data_type())),
            (Err(written), _) => {
                concat(&parts.iter().map(|part| part.2[written].as_ref()).collect::<Vec<_>>())
            }
        };
        let columns = self.sources.iter().zip(self.output.fields()).map(column).collect::<Result<_, _>>()?;
        work.rows = types::batch(self.output.clone(), columns, work.origins.len())?;
        Ok(())
    }
}
