//! A query compiled to steps that work row by row, so that no batch boundary can change a result.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::{filter, filter_record_batch, take};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{
    Column, DFSchemaRef, DataFusionError, TableReference, internal_datafusion_err, not_impl_err,
};
use datafusion::datasource::empty::EmptyTable;
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan, Unnest};
use datafusion::optimizer::simplify_expressions::{ExprSimplifier, SimplifyContext};
use datafusion::physical_expr::PhysicalExpr;
use weir_core::{Error, Located, Result, names, types};
use weir_sandbox::{Function, Outcome, Trap};

use super::lookup::LeftJoin;
use super::row_wise::{INPUT, other_table, refuse_unless_row_wise};
use super::{Lookup, Query, Scope, explain, register_table, session, unnest};
use crate::isolate::isolate;
use crate::streak::Streak;

pub(super) type Fallible<T> = Result<T, DataFusionError>;
/// The output, and the input row of each of its rows.
type Output = (RecordBatch, Vec<u32>);

pub(super) enum Operation {
    Project(Vec<Arc<dyn PhysicalExpr>>, SchemaRef),
    Filter(Arc<dyn PhysicalExpr>),
    Unnest(Box<Unnest>),
    Join(Box<LeftJoin>),
}

/// What compiling a plan needs.
struct Compiler {
    state: SessionState,
    tables: HashMap<TableReference, Arc<dyn Lookup>>,
    /// Every column that the plan reads.
    named: HashSet<Column>,
}

pub struct Program {
    /// The rows' columns, then the hidden ones that the query names.
    pub input: SchemaRef,
    pub output: SchemaRef,
    /// For each output column, the input column that it carries unchanged.
    pub lineage: Vec<Option<usize>>,
    operations: Vec<Operation>,
    functions: Vec<Arc<Function>>,
}

impl Program {
    /// Beside the columns of `rows` it may name the `hidden` ones, which `*` leaves out.
    pub fn query(sql: &Located, rows: &Schema, hidden: &[Field], scope: &dyn Scope) -> Result<Self> {
        Self::compile(Query::parse(sql)?, rows, hidden, scope).map_err(|error| error.at(&sql.place))
    }

    /// A program with one value for each row.
    pub fn expression(sql: &Located, rows: &Schema, hidden: &[Field], scope: &dyn Scope) -> Result<Self> {
        let program = Self::compile(Query::of_expression(sql)?, rows, hidden, scope)
            .map_err(|error| error.at(&sql.place))?;
        if program.operations.iter().any(|step| matches!(step, Operation::Unnest(_))) {
            let error = Error::new("sql", "this must give one value for a row, and unnest gives any number");
            return Err(error.at(&sql.place));
        }
        Ok(program)
    }

    /// A program with one boolean for each row.
    pub fn check(sql: &Located, rows: &Schema, hidden: &[Field], scope: &dyn Scope) -> Result<Self> {
        let program = Self::compile(Query::of_expression(sql)?, rows, hidden, scope)
            .map_err(|error| error.at(&sql.place))?;
        let found = program.output.field(0).data_type();
        if *found != DataType::Boolean
            || program.operations.iter().any(|step| matches!(step, Operation::Unnest(_)))
        {
            let error = Error::new(
                "sql",
                format!("a CHECK must give one BOOLEAN for a row, and this gives {}", types::name(found)),
            );
            return Err(error.at(&sql.place).fix("compare it with something, as in CHECK (amount >= 0)"));
        }
        Ok(program)
    }

    /// It takes rows of any shape that suits the first step.
    pub(super) fn of_steps(
        operations: Vec<Operation>,
        output: SchemaRef,
        functions: Vec<Arc<Function>>,
    ) -> Self {
        Self { input: Arc::new(Schema::empty()), output, lineage: Vec::new(), operations, functions }
    }

    fn compile(mut query: Query, rows: &Schema, hidden: &[Field], scope: &dyn Scope) -> Result<Self> {
        let tables = query.tables();
        let extra: Vec<Field> = hidden.iter().filter(|field| query.mentions(field.name())).cloned().collect();
        let hidden: Vec<String> = extra.iter().map(|field| field.name().clone()).collect();
        let input = Arc::new(Schema::new(
            rows.fields().iter().cloned().chain(extra.into_iter().map(Arc::new)).collect::<Vec<_>>(),
        ));
        let context = session(true, Arc::default())?;
        let (joined, mut schemas, mut lookups) = (query.joined_tables(), Vec::new(), HashMap::new());
        for name in &tables {
            let lookup = if name.value == [INPUT] {
                None
            } else if joined.iter().any(|it| it.place == name.place) {
                Some(scope.table(name).map_err(|error| error.at(&name.place))?)
            } else {
                let error = Error::new("unknown-name", format!("unknown table `{}`", name.join(".")));
                return Err(error
                    .at(&name.place)
                    .fix("a stage reads its rows FROM input, and may LEFT JOIN other tables"));
            };
            let schema = lookup.as_ref().map_or(input.clone(), |table| table.schema());
            let reference = register_table(&context, name, Arc::new(EmptyTable::new(schema.clone())))?;
            lookups.extend(lookup.map(|table| (reference, table)));
            schemas.push(schema);
        }
        let functions = query.plug_in(&context, scope, false)?;
        let plan = query.plan(&context, &schemas, &hidden)?;
        refuse_unless_row_wise(&plan)?;
        let (state, (lineage, operations)) = (context.state(), Default::default());
        let mut program = Self { output: input.clone(), input, lineage, operations, functions };
        let plan = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {});
        let plan = plan.and_then(|plan| {
            let compiler = Compiler { state, tables: lookups, named: named_columns(&plan)? };
            program.add(&plan, &compiler).map(|()| plan)
        });
        let plan = plan.map_err(|error| query.error(&context, &error))?;
        let mut fields: Vec<Field> = Vec::new();
        for field in plan.schema().fields() {
            let name = query.spelling(field.name());
            // An expression without a name of its own is named after its text.
            let name = &if name.contains('(') { name.replace("input.", "") } else { name.to_owned() };
            if fields.iter().any(|other| names::same(other.name(), name)) {
                return Err(
                    Error::new("sql", format!("two columns are named `{name}`")).fix("rename one with AS")
                );
            }
            fields.push(types::storable_field(field).with_name(name));
        }
        program.output = Arc::new(Schema::new(fields));
        Ok(program)
    }

    fn add(&mut self, plan: &LogicalPlan, compiler: &Compiler) -> Fallible<()> {
        plan.inputs().first().map_or(Ok(()), |input| self.add(input, compiler))?;
        let state = &compiler.state;
        match plan {
            LogicalPlan::Join(node) => {
                let table = other_table(&node.right).and_then(|name| compiler.tables.get(name));
                let table = table.ok_or_else(|| internal_datafusion_err!("a join without its table"))?;
                self.lineage.resize(node.schema.fields().len(), None);
                let join = LeftJoin::new(node, table.clone(), &compiler.named, state)?;
                self.operations.push(Operation::Join(Box::new(join)));
            }
            LogicalPlan::TableScan(_) => self.lineage = (0..self.input.fields().len()).map(Some).collect(),
            LogicalPlan::Filter(node) => {
                // One at a time, so that `b <> 0 AND a / b > 1` never divides by zero.
                for condition in split_conjunction(&node.predicate) {
                    self.operations.push(Operation::Filter(physical(condition, node.input.schema(), state)?));
                }
            }
            LogicalPlan::Projection(node) => {
                let input = node.input.schema();
                let carried = |expr: &Expr| {
                    self.lineage
                        [input.maybe_index_of_column(expr.clone().unalias_nested().data.try_as_col()?)?]
                };
                self.lineage = node.expr.iter().map(carried).collect();
                let exprs =
                    node.expr.iter().map(|expr| physical(expr, input, state)).collect::<Fallible<_>>()?;
                self.operations.push(Operation::Project(exprs, node.schema.inner().clone()));
            }
            LogicalPlan::Unnest(node) if unnest::is_supported(node) => {
                let opened = |index| {
                    node.struct_type_columns.contains(&index)
                        || node.list_type_columns.iter().any(|list| list.0 == index)
                };
                self.lineage = node
                    .dependency_indices
                    .iter()
                    .map(|&index| self.lineage[index].filter(|_| !opened(index)))
                    .collect();
                self.operations.push(Operation::Unnest(Box::new(node.clone())));
            }
            LogicalPlan::Unnest(_) => {
                return not_impl_err!("unnest to different depths in one SELECT; use a subquery for each");
            }
            _ => {}
        }
        Ok(())
    }

    pub fn looks_up(&self) -> bool {
        self.operations.iter().any(|step| matches!(step, Operation::Join(_)))
    }

    /// `settle` gets ranges that cover `rows` in order: each with its output, or one row with why it failed.
    /// Gives the streak of its plugins' functions, if it calls any.
    pub fn run_in_parts(
        &self,
        rows: &RecordBatch,
        mut settle: impl FnMut(Range<usize>, Result<Output, String>),
    ) -> Result<Option<Streak>> {
        let mut streak = Streak::default();
        isolate(
            0..rows.num_rows(),
            || self.most_rows(),
            |part| self.run(rows.slice(part.start, part.len())),
            |part, outcome| streak.judge(outcome).map(|outcome| settle(part, outcome)),
        )?;
        Ok((!self.functions.is_empty()).then_some(streak))
    }

    /// A run with more would bring a plugin's function near its time limit.
    pub fn most_rows(&self) -> usize {
        self.functions.iter().map(|function| function.most_rows()).min().unwrap_or(usize::MAX)
    }

    /// A failure may be any one row's.
    pub fn run(&self, rows: RecordBatch) -> Outcome<Output> {
        // A function may fail on what a slice was cut from, which is no fault of these rows.
        let compacted = || {
            batch_like(
                rows.schema_ref(),
                rows.columns().iter().map(types::compact).collect::<Result<_, _>>()?,
                rows.num_rows(),
            )
        };
        let may_be_cut =
            rows.columns().iter().any(|it| it.data_type().is_nested() || it.data_type().is_binary());
        let attempt = || {
            self.evaluate(rows.clone()).or_else(|error| match error.find_root() {
                DataFusionError::External(_) => Err(error),
                _ if may_be_cut => self.evaluate(compacted()?),
                _ => Err(error),
            })
        };
        Ok(match catch_unwind(AssertUnwindSafe(attempt)) {
            Ok(Ok((rows, picked))) => self.store(&rows, &picked).map_err(Trap::from),
            Ok(Err(error)) => Err(match error.find_root() {
                DataFusionError::External(cause) if let Some(own) = cause.downcast_ref::<Error>() => {
                    return Err(own.clone());
                }
                DataFusionError::External(cause) if let Some(trap) = cause.downcast_ref::<Trap>() => {
                    trap.clone()
                }
                _ => explain(&error).into(),
            }),
            Err(_) => Err("a function could not handle this row's values".to_owned().into()),
        })
    }

    fn store(&self, rows: &RecordBatch, picked: &UInt32Array) -> Result<Output, String> {
        let store = |(column, field): (&ArrayRef, &Arc<Field>)| {
            let stored = types::cast_exactly(column, field.data_type())
                .and_then(|stored| types::check_range(&stored).map(|()| stored));
            stored.map_err(|why| format!("column `{}`: {why}", field.name()))
        };
        let columns = rows.columns().iter().zip(self.output.fields()).map(store).collect::<Result<_, _>>()?;
        let rows = types::batch(self.output.clone(), columns, picked.len())
            .map_err(|error| error.message.clone())?;
        Ok((rows, picked.values().to_vec()))
    }

    fn evaluate(&self, mut rows: RecordBatch) -> Fallible<(RecordBatch, UInt32Array)> {
        let mut picked = UInt32Array::from_iter_values(0..rows.num_rows() as u32);
        for operation in &self.operations {
            let count = rows.num_rows();
            if count == 0 {
                // A constant that fails must not fail for a row that was filtered out.
                return Ok((RecordBatch::new_empty(self.output.clone()), picked));
            }
            rows = match operation {
                Operation::Filter(condition) => {
                    let keep = arrow::compute::cast(
                        &condition.evaluate(&rows)?.into_array(count)?,
                        &DataType::Boolean,
                    )?;
                    picked = filter(&picked, keep.as_boolean())?.as_primitive().clone();
                    filter_record_batch(&rows, keep.as_boolean())?
                }
                Operation::Project(exprs, schema) => {
                    let columns = exprs.iter().map(|expr| expr.evaluate(&rows)?.into_array(count));
                    batch_like(schema, columns.collect::<Fallible<_>>()?, count)?
                }
                Operation::Join(join) => {
                    let (joined, owners) = join.run(&rows)?;
                    picked = take(&picked, &owners, None)?.as_primitive().clone();
                    joined
                }
                Operation::Unnest(plan) => {
                    let (columns, owners) = unnest::run(plan, rows.columns(), count)?;
                    picked = take(&picked, &owners, None)?.as_primitive().clone();
                    batch_like(plan.schema.inner(), columns, picked.len())?
                }
            };
        }
        Ok((rows, picked))
    }
}

/// The columns under the names of `planned`, whose idea of what may be NULL is not relied on.
pub(super) fn batch_like(planned: &Schema, columns: Vec<ArrayRef>, rows: usize) -> Fallible<RecordBatch> {
    let fields = planned
        .fields()
        .iter()
        .zip(&columns)
        .map(|(field, column)| Field::new(field.name(), column.data_type().clone(), true));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    Ok(RecordBatch::try_new_with_options(
        schema,
        columns,
        &RecordBatchOptions::new().with_row_count(Some(rows)),
    )?)
}

fn named_columns(plan: &LogicalPlan) -> Fallible<HashSet<Column>> {
    let mut named = HashSet::new();
    plan.apply(|node| {
        node.expressions().iter().for_each(|expr| named.extend(expr.column_refs().into_iter().cloned()));
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(named)
}

pub(super) fn physical(
    expr: &Expr,
    schema: &DFSchemaRef,
    state: &SessionState,
) -> Fallible<Arc<dyn PhysicalExpr>> {
    let context = SimplifyContext::builder()
        .with_schema(schema.clone())
        .with_config_options(state.config_options().clone());
    let simplified = ExprSimplifier::new(context.with_current_time().build()).simplify(expr.clone())?;
    state.create_physical_expr(simplified, schema)
}
