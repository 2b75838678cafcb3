//! A plugin set up for one stage of a flow: its plan, a pool of instances, and its calls.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use wasmtime::Store;
use weir_core::{Error, Result, State, names, types};

use crate::columns::{Batch, Borrowed, lift_column, lift_type, limit, lower, lower_type};
use crate::contract::exports::weir::plugin::{dedup, rule, transform};
use crate::contract::weir::plugin::types as wit;
use crate::instance::{Host, Instance};
use crate::pool::Pool;
use crate::state::VALUE_BYTES;
use crate::trap::shorten;
use crate::{Outcome, Plugin, Role};

/// The host repeats the other columns for each row, so their number needs a limit of its own.
const MAX_OUTPUT_ROWS: usize = 1 << 20;

type Answer<T> = (Result<T, String>,);

enum Guest {
    Transform(transform::Guest),
    Rule(rule::Guest),
    Dedup(dedup::Guest),
}

#[derive(PartialEq)]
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

/// What every instance of a stage is told.
struct Setup {
    role: Role,
    given: wit::Setup,
    input: Schema,
}

pub struct Stage {
    setup: Setup,
    plan: Plan,
    pool: Pool<Guest>,
}

impl Setup {
    fn start(&self, plugin: &Arc<Plugin>) -> Result<(Instance, (Guest, Plan))> {
        let ready = &plugin.code.ready;
        plugin.start(|store, running| {
            let (plan, guest) = match self.role {
                Role::Transform => {
                    let guest = transform::GuestIndices::new(ready)?.load(&mut *store, running)?;
                    let plan = guest.call_init(store, &self.given)?;
                    (
                        plan.and_then(|it| self.plan(&it.reads, &it.writes, it.stateful)),
                        Guest::Transform(guest),
                    )
                }
                Role::Rule => {
                    let guest = rule::GuestIndices::new(ready)?.load(&mut *store, running)?;
                    let plan = guest.call_init(store, &self.given)?;
                    (plan.and_then(|plan| self.plan(&plan.reads, &[], plan.stateful)), Guest::Rule(guest))
                }
                Role::Dedup => {
                    let guest = dedup::GuestIndices::new(ready)?.load(&mut *store, running)?;
                    let plan = guest.call_init(store, &self.given)?;
                    (plan.and_then(|plan| self.plan(&plan.reads, &[], false)), Guest::Dedup(guest))
                }
                Role::Function => wasmtime::bail!("a function is not a stage"),
            };
            Ok(plan.map(|plan| (guest, plan)))
        })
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
        let given = wit::Setup { options, input: input.fields().iter().map(field).collect::<Result<_>>()? };
        let setup = Setup { role, given, input };
        let (instance, (guest, plan)) = setup.start(&plugin)?;
        Ok(Self { setup, plan, pool: Pool::new(plugin, (instance, guest)) })
    }

    pub fn plugin(&self) -> &Plugin {
        &self.pool.plugin
    }

    /// A call with more would come near the time limit.
    pub fn most_rows(&self) -> usize {
        self.pool.most_rows()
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

    fn call<T>(
        &self,
        rows: &RecordBatch,
        state: Option<&Arc<dyn State>>,
        call: impl FnOnce(&Guest, &mut Store<Host>, Batch) -> wasmtime::Result<Result<T, String>>,
    ) -> Outcome<T> {
        let another = || match self.setup.start(&self.pool.plugin)? {
            (instance, (guest, plan)) if plan == self.plan => Ok((instance, guest)),
            _ => Err(Error::new("plugin", format!("plugin `{}`: its plan changed", self.plugin().name))),
        };
        self.pool.call((rows.columns(), rows.num_rows()), state.filter(|_| self.plan.stateful), another, call)
    }

    /// Calls it with no rows, which a flow has no need to.
    pub fn call_empty(&self, state: Option<&Arc<dyn State>>) -> Outcome<()> {
        let none = RecordBatch::new_empty(Arc::new(self.setup.input.project(self.reads())?));
        Ok(match self.setup.role {
            Role::Transform => self.apply(&none, state)?.map(drop),
            Role::Dedup => self.keys(&none)?.and(self.decide(&none, &BinaryArray::new_null(0))?).map(drop),
            _ => self.check(&none, state)?.map(drop),
        })
    }

    pub fn apply(&self, rows: &RecordBatch, state: Option<&Arc<dyn State>>) -> Outcome<Transformed> {
        self.call(rows, state, |guest, store, batch| {
            let Guest::Transform(guest) = guest else { wasmtime::bail!("it is not a transform") };
            let apply = guest.func_apply().func().typed::<(Batch,), Answer<transform::Output>>(&*store)?;
            Ok(apply
                .call(store, (batch,))?
                .0
                .and_then(|output| self.transformed(output, rows.num_rows() as u32)))
        })
    }

    fn transformed(&self, output: transform::Output, input_rows: u32) -> Result<Transformed, String> {
        let transform::Output { rows, columns, rejected } = output;
        let more =
            4 * rows.as_ref().map_or(0, Vec::len) + rejected.iter().map(|it| it.reason.len()).sum::<usize>();
        limit(columns.iter().flatten(), more, self.plugin().limits.output)?;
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
            let check = guest.func_check().func().typed::<(Batch,), Answer<Vec<wit::Rejection>>>(&*store)?;
            Ok(check.call(store, (batch,))?.0.and_then(|rejected| {
                let bytes = rejected.iter().map(|it| it.reason.len()).sum();
                limit([].into_iter(), bytes, self.plugin().limits.output)?;
                rejections(rejected, rows.num_rows() as u32)
            }))
        })
    }

    pub fn keys(&self, rows: &RecordBatch) -> Outcome<BinaryArray> {
        self.call(rows, None, |guest, store, batch| {
            let Guest::Dedup(guest) = guest else { wasmtime::bail!("it is not a deduplication policy") };
            let keys = guest.func_keys().func().typed::<(Batch,), Answer<wit::Array>>(&*store)?;
            Ok(keys.call(store, (batch,))?.0.and_then(|keys| self.binary(keys, rows.num_rows())))
        })
    }

    pub fn decide(&self, rows: &RecordBatch, stored: &BinaryArray) -> Outcome<Decision> {
        let lowered = lower(stored);
        self.call(rows, None, |guest, store, batch| {
            let Guest::Dedup(guest) = guest else { wasmtime::bail!("it is not a deduplication policy") };
            let decide =
                guest.func_decide().func().typed::<(Batch, Borrowed), Answer<dedup::Verdict>>(&*store)?;
            Ok(decide.call(store, (batch, lowered[0].borrowed()))?.0.and_then(|verdict| {
                let bit = |row: usize| Some(verdict.keep.get(row / 8)? >> (row % 8) & 1 == 1);
                let keep =
                    (0..stored.len()).map(bit).collect::<Option<_>>().ok_or("its verdict is too short")?;
                Ok(Decision { keep, store: self.binary(verdict.store, stored.len())? })
            }))
        })
    }

    fn binary(&self, buffers: wit::Array, rows: usize) -> Result<BinaryArray, String> {
        limit([&buffers].into_iter(), 0, self.plugin().limits.output)?;
        let values = lift_column(&DataType::Binary, vec![buffers], rows);
        let values =
            values.map_err(|why| format!("it returned a bad array: {why}"))?.as_binary::<i32>().clone();
        if values.iter().flatten().any(|value| value.len() > VALUE_BYTES) {
            return Err("it returned a value of more than 1 MiB".into());
        }
        Ok(values)
    }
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
