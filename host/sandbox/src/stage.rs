//! A plugin set up for one stage of a flow: its plan, a pool of instances, and its calls.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use parking_lot::Mutex;
use wasmtime::Store;
use weir_core::{Error, Result, State, names, types};

use crate::Plugin;
use crate::columns::{lift_column, lift_type, lower, lower_type};
use crate::contract::exports::weir::plugin::{dedup, rule, transform};
use crate::contract::weir::plugin::types as wit;
use crate::instance::{Host, Instance, Outcome, STATE_VALUE_BYTES, TIME_LIMIT, shorten};

/// A call with several rows gets this share of the time. It is split if that is not enough, so a
/// row that loops is found quickly, and only a single row is ever blamed for the full time.
const BATCH_TIME_DIVISOR: u32 = 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Transform,
    Rule,
    Dedup,
}

enum Guest {
    Transform(transform::Guest),
    Rule(rule::Guest),
    Dedup(dedup::Guest),
}

#[derive(Default, PartialEq)]
struct Plan {
    reads: Vec<usize>,
    writes: Vec<Field>,
    stateful: bool,
}

pub struct Rejection {
    pub row: u32,
    pub reason: String,
}

pub struct Transformed {
    /// The input row of each output row, unless they are the same.
    pub rows: Option<Vec<u32>>,
    pub columns: Vec<ArrayRef>,
    pub rejected: Vec<Rejection>,
}

pub struct Decision {
    pub keep: Vec<bool>,
    pub store: BinaryArray,
}

pub struct Stage {
    plugin: Arc<Plugin>,
    role: Role,
    setup: wit::Setup,
    input: Schema,
    plan: Plan,
    idle: Mutex<Vec<(Instance, Guest)>>,
}

impl Stage {
    pub fn new(
        plugin: Arc<Plugin>,
        role: Role,
        options: Vec<(String, String)>,
        input: Schema,
    ) -> Result<Self> {
        let field = |field: &Arc<Field>| {
            let mut data_type = Vec::new();
            lower_type("", field.data_type(), &mut data_type)
                .map(|()| wit::Field { name: field.name().clone(), data_type })
        };
        let setup = wit::Setup { options, input: input.fields().iter().map(field).collect::<Result<_>>()? };
        let mut stage = Self { plugin, role, setup, input, plan: Plan::default(), idle: Mutex::default() };
        let (started, plan) = stage.start()?;
        stage.plan = plan;
        stage.idle.get_mut().push(started);
        Ok(stage)
    }

    pub fn plugin(&self) -> &Plugin {
        &self.plugin
    }

    /// The input columns that each call takes, in order.
    pub fn reads(&self) -> &[usize] {
        &self.plan.reads
    }

    pub fn writes(&self) -> &[Field] {
        &self.plan.writes
    }

    pub fn is_stateful(&self) -> bool {
        self.plan.stateful
    }

    fn start(&self) -> Result<((Instance, Guest), Plan)> {
        let (ready, name) = (&self.plugin.ready, &self.plugin.name);
        let interface = format!("weir:plugin/{}", format!("{:?}", self.role).to_lowercase());
        let exports = ready.component().component_type();
        if !exports.exports(ready.engine()).any(|(name, _)| name.starts_with(&interface)) {
            let exported: Vec<&str> = exports.exports(ready.engine()).map(|(name, _)| name).collect();
            let error = Error::new("plugin", format!("the plugin `{name}` does not export {interface}"));
            return Err(error.fix(format!(
                "use it as what it exports: {}",
                if exported.is_empty() { "nothing".into() } else { names::list(&exported) }
            )));
        }
        let mut instance = Instance::new(ready.engine(), name);
        let started = instance.call(*TIME_LIMIT, None, |store| {
            let running = ready.instantiate(&mut *store)?;
            let (plan, guest) = match self.role {
                Role::Transform => {
                    let guest = transform::GuestIndices::new(ready)?.load(&mut *store, &running)?;
                    let plan = guest.call_init(store, &self.setup)?;
                    (
                        plan.and_then(|plan| self.plan(&plan.reads, &plan.writes, plan.stateful)),
                        Guest::Transform(guest),
                    )
                }
                Role::Rule => {
                    let guest = rule::GuestIndices::new(ready)?.load(&mut *store, &running)?;
                    let plan = guest.call_init(store, &self.setup)?;
                    (plan.and_then(|plan| self.plan(&plan.reads, &[], plan.stateful)), Guest::Rule(guest))
                }
                Role::Dedup => {
                    let guest = dedup::GuestIndices::new(ready)?.load(&mut *store, &running)?;
                    let plan = guest.call_init(store, &self.setup)?;
                    (plan.and_then(|plan| self.plan(&plan.reads, &[], false)), Guest::Dedup(guest))
                }
            };
            Ok(plan.map(|plan| (guest, plan)))
        })?;
        let (guest, plan) =
            started.map_err(|trap| Error::new("plugin", format!("plugin `{name}`: {}", trap.reason)))?;
        Ok(((instance, guest), plan))
    }

    fn plan(&self, reads: &[String], writes: &[wit::Field], stateful: bool) -> Result<Plan, String> {
        if reads.len().max(writes.len()) > types::MAX_COLUMNS {
            return Err(format!("its plan names more than {} columns", types::MAX_COLUMNS));
        }
        let read = |name: &String| {
            types::find(&self.input, name).ok_or_else(|| format!("it reads the unknown column `{name}`"))
        };
        let write = |(index, field): (usize, &wit::Field)| {
            if field.name.is_empty()
                || writes[..index].iter().any(|other| names::same(&other.name, &field.name))
            {
                return Err(format!("it writes a column without a name of its own: `{}`", field.name));
            }
            let data_type =
                lift_type(&field.data_type).map_err(|why| format!("column `{}`: {why}", field.name))?;
            Ok(Field::new(&field.name, data_type, true))
        };
        let reads = reads.iter().map(read).collect::<Result<_, _>>()?;
        Ok(Plan { reads, writes: writes.iter().enumerate().map(write).collect::<Result<_, _>>()?, stateful })
    }

    fn call<T>(
        &self,
        rows: &RecordBatch,
        state: Option<&Arc<dyn State>>,
        call: impl FnOnce(&Guest, &mut Store<Host>, &wit::Batch) -> wasmtime::Result<Result<T, String>>,
    ) -> Outcome<T> {
        let idle = self.idle.lock().pop();
        let (mut instance, guest) = match idle {
            Some(idle) => idle,
            None => match self.start()? {
                (started, plan) if plan == self.plan => started,
                _ => {
                    return Err(Error::new(
                        "plugin",
                        format!("plugin `{}`: its plan changed", self.plugin.name),
                    ));
                }
            },
        };
        let lowered = |column: &ArrayRef| {
            let mut buffers = Vec::new();
            lower(column, &mut buffers);
            buffers
        };
        let batch = wit::Batch {
            rows: rows.num_rows() as u32,
            columns: rows.columns().iter().map(lowered).collect(),
        };
        let limit = if rows.num_rows() > 1 { *TIME_LIMIT / BATCH_TIME_DIVISOR } else { *TIME_LIMIT };
        let outcome = instance
            .call(limit, state.filter(|_| self.plan.stateful), |store| call(&guest, store, &batch))?;
        if outcome.is_ok() && !instance.is_worn() {
            self.idle.lock().push((instance, guest));
        }
        Ok(outcome)
    }

    pub fn apply(&self, rows: &RecordBatch, state: Option<&Arc<dyn State>>) -> Outcome<Transformed> {
        self.call(rows, state, |guest, store, batch| {
            let Guest::Transform(guest) = guest else { wasmtime::bail!("it is not a transform") };
            Ok(guest.call_apply(store, batch)?.and_then(|output| self.transformed(output, batch.rows)))
        })
    }

    fn transformed(&self, output: transform::Output, input_rows: u32) -> Result<Transformed, String> {
        let transform::Output { rows, columns, rejected } = output;
        if rows.as_ref().is_some_and(|rows| !rows.is_sorted() || rows.last() >= Some(&input_rows)) {
            return Err("it returned row numbers that descend or lie outside the batch".into());
        }
        if columns.len() != self.plan.writes.len() {
            return Err(format!(
                "it returned {} columns where its plan has {}",
                columns.len(),
                self.plan.writes.len()
            ));
        }
        let length = rows.as_ref().map_or(input_rows as usize, Vec::len);
        if length > MAX_OUTPUT_ROWS {
            return Err(format!("it returned more than {MAX_OUTPUT_ROWS} rows"));
        }
        let lift = |(field, buffers): (&Field, _)| {
            lift_column(field.data_type(), buffers, length)
                .map_err(|why| format!("it returned a bad column `{}`: {why}", field.name()))
        };
        let columns = self.plan.writes.iter().zip(columns).map(lift).collect::<Result<_, _>>()?;
        Ok(Transformed { rows, columns, rejected: rejections(rejected, input_rows)? })
    }

    pub fn check(&self, rows: &RecordBatch, state: Option<&Arc<dyn State>>) -> Outcome<Vec<Rejection>> {
        self.call(rows, state, |guest, store, batch| {
            let Guest::Rule(guest) = guest else { wasmtime::bail!("it is not a rule") };
            Ok(guest.call_check(store, batch)?.and_then(|rejected| rejections(rejected, batch.rows)))
        })
    }

    pub fn keys(&self, rows: &RecordBatch) -> Outcome<BinaryArray> {
        self.call(rows, None, |guest, store, batch| {
            let Guest::Dedup(guest) = guest else { wasmtime::bail!("it is not a deduplication policy") };
            Ok(guest.call_keys(store, batch)?.and_then(|keys| binary(keys, batch.rows)))
        })
    }

    pub fn decide(&self, rows: &RecordBatch, stored: &BinaryArray) -> Outcome<Decision> {
        let mut lowered = Vec::new();
        lower(stored, &mut lowered);
        self.call(rows, None, |guest, store, batch| {
            let Guest::Dedup(guest) = guest else { wasmtime::bail!("it is not a deduplication policy") };
            Ok(guest.call_decide(store, batch, &lowered[0])?.and_then(|verdict| {
                let bit = |row: usize| Some(verdict.keep.get(row / 8)? >> (row % 8) & 1 == 1);
                let keep =
                    (0..rows.num_rows()).map(bit).collect::<Option<_>>().ok_or("its verdict is too short")?;
                Ok(Decision { keep, store: binary(verdict.store, batch.rows)? })
            }))
        })
    }
}

/// The host repeats the other columns for each row, so their number needs a limit of its own.
const MAX_OUTPUT_ROWS: usize = 1 << 20;

fn binary(buffers: wit::Array, rows: u32) -> Result<BinaryArray, String> {
    let values = lift_column(&DataType::Binary, vec![buffers], rows as usize);
    let values = values.map_err(|why| format!("it returned a bad array: {why}"))?.as_binary::<i32>().clone();
    if values.iter().flatten().any(|value| value.len() > STATE_VALUE_BYTES) {
        return Err("it returned a value of more than 1 MiB".into());
    }
    Ok(values)
}

fn rejections(rejected: Vec<wit::Rejection>, rows: u32) -> Result<Vec<Rejection>, String> {
    let checked =
        |wit::Rejection { row, reason }| (row < rows).then(|| Rejection { row, reason: shorten(&reason) });
    let mut rejected: Vec<_> = rejected
        .into_iter()
        .map(checked)
        .collect::<Option<_>>()
        .ok_or("it rejected a row outside the batch")?;
    rejected.sort_by_key(|rejection| rejection.row);
    rejected.dedup_by_key(|rejection| rejection.row);
    Ok(rejected)
}
