//! From DataFusion's plan of a query to a circuit.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{DFSchema, DFSchemaRef, DataFusionError, NullEquality, ScalarValue, TableReference};
use datafusion::datasource::empty::EmptyTable;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    self as logical, Distinct, Expr, ExprSchemable, JoinType, LogicalPlan, Operator, cast, when,
};
use datafusion::optimizer::Optimizer;
use datafusion::optimizer::eliminate_cross_join::EliminateCrossJoin;
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::simplify_expressions::SimplifyExpressions;
use datafusion::prelude::SessionContext;
use weir_core::{Error, Result, names, types};
use weir_sandbox::Function as Plugged;

use super::aggregate::{Aggregate, Call, Function};
use super::codec::Codec;
use super::join::{Join, Side};
use super::refusals::{self, TOP_N, refusal};
use super::top::Top;
use super::{Circuit, Node, Tag};
use crate::sql::program::{Operation, physical};
use crate::sql::{Program, Query, Scope, register_table, session, unnest};

/// Each change to a partition reads this many of its rows.
const MOST_NUMBERED: i64 = 10_000;

/// A table as a query sees it.
pub struct Relation {
    /// The number of the circuit's input, which is the same however the table is named.
    pub input: usize,
    pub columns: SchemaRef,
    pub key: Vec<String>,
}

/// A node, and row-wise steps that follow it.
struct Part {
    node: Node,
    steps: Vec<Operation>,
    key: Option<Vec<usize>>,
}

impl Part {
    fn of(node: Node, key: Option<Vec<usize>>) -> Self {
        Self { node, steps: Vec::new(), key }
    }
}

/// For columns of a plan, the largest value that the filters above let through.
type Limits = HashMap<usize, i64>;

struct Compiler<'a> {
    query: &'a Query,
    context: &'a SessionContext,
    relations: HashMap<TableReference, &'a Relation>,
    functions: Vec<Arc<Plugged>>,
    /// For each input, the columns that are read.
    read: Vec<BTreeSet<usize>>,
    tags: u16,
}

impl Circuit {
    /// `relations` are those of the query's [tables](Query::tables).
    pub fn plan(mut query: Query, relations: &[Relation], scope: &dyn Scope) -> Result<Self> {
        let (context, mut named) = (session(true, Arc::default())?, HashMap::new());
        for (name, relation) in query.tables().iter().zip(relations) {
            named.insert(
                register_table(&context, name, Arc::new(EmptyTable::new(relation.columns.clone())))?,
                relation,
            );
        }
        let functions = query.plug_in(&context, scope, false)?;
        let schemas: Vec<SchemaRef> = relations.iter().map(|relation| relation.columns.clone()).collect();
        let plan = query.plan(&context, &schemas, &[])?;
        if query.has_sample() {
            return Err(refusal("TABLESAMPLE", "filter by a hash of the key"));
        }
        if query.has_one_sided_join {
            let what = "a RIGHT or FULL JOIN that is NATURAL, or has USING and is one of several,";
            return Err(refusal(what, "join ON an equality, and select coalesce(a.k, b.k)"));
        }
        if plan.schema().fields().is_empty() {
            return Err(Error::new("sql", "the query has no columns").fix("write SELECT * FROM …"));
        }
        refusals::find(&plan).map_or(Ok(()), Err)?;
        let optimizer = Optimizer::with_rules(vec![
            Arc::new(SimplifyExpressions::new()),
            Arc::new(ExtractEquijoinPredicate::new()),
            Arc::new(EliminateCrossJoin::new()),
            Arc::new(PushDownFilter::new()),
            Arc::new(OptimizeProjections::new()),
        ]);
        let state = context.state();
        let plan = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {});
        let plan = plan.and_then(|plan| optimizer.optimize(plan, &state, |_, _| {}));
        let plan = plan.map_err(|error| query.error(&context, &error))?;

        let read = vec![BTreeSet::new(); relations.iter().map(|it| it.input + 1).max().unwrap_or(0)];
        let mut compiler =
            Compiler { query: &query, context: &context, relations: named, functions, read, tags: 0 };
        let Part { node: root, steps, key } = compiler.part(&plan, &Limits::new())?;
        let last =
            Program::of_steps(steps, stored_columns(&query, &schemas, plan.schema())?, compiler.functions);
        let columns = |(input, read): (usize, BTreeSet<usize>)| {
            let relation = relations
                .iter()
                .find(|it| it.input == input)
                .ok_or_else(|| Error::bug("an input is not named"))?;
            Ok(Arc::new(relation.columns.project(&Vec::from_iter(read))?))
        };
        Ok(Self {
            root,
            last,
            key,
            inputs: compiler.read.into_iter().enumerate().map(columns).collect::<Result<_>>()?,
        })
    }
}

/// An expression without a name is called after its function or member, or else its place.
fn stored_columns(query: &Query, inputs: &[SchemaRef], planned: &DFSchema) -> Result<SchemaRef> {
    let mut fields: Vec<Field> = Vec::new();
    for (field, place) in planned.fields().iter().zip(1..) {
        let mut name = query.spelling(field.name()).to_owned();
        let is_taken = |name: &str| fields.iter().any(|other| names::same(other.name(), name));
        if !query.has_alias(&name) && inputs.iter().all(|input| types::find(input, &name).is_none()) {
            let word = match name.split_once('(') {
                Some((function, _)) => Some(function).filter(|it| query.mentions(it)),
                None => name.trim_end_matches(']').rsplit(['[', '.']).next().filter(|_| !name.contains(' ')),
            };
            let word = word.filter(|it| names::quoted(it) == *it && !is_taken(it));
            name = word.map_or_else(|| format!("column{place}"), str::to_owned);
        }
        if is_taken(&name) {
            return Err(
                Error::new("sql", format!("two columns are named `{name}`")).fix("rename one with AS")
            );
        }
        // Such as a row number, which would else be stored as a decimal.
        let own = if *field.data_type() == DataType::UInt64 { &DataType::Int64 } else { field.data_type() };
        fields.push(Field::new(name, types::storable(own), true));
    }
    Ok(Arc::new(Schema::new(fields)))
}

fn nullable(planned: &DFSchema) -> SchemaRef {
    let field = |field: &Arc<Field>| Field::new(field.name(), field.data_type().clone(), true);
    Arc::new(Schema::new(planned.fields().iter().map(field).collect::<Vec<_>>()))
}

fn all_columns(schema: &DFSchema) -> impl Iterator<Item = Expr> {
    schema.columns().into_iter().map(Expr::Column)
}

/// The column that `expr` is.
fn column_of(expr: &Expr, schema: &DFSchema) -> Option<usize> {
    match expr {
        Expr::Alias(alias) => column_of(&alias.expr, schema),
        Expr::Cast(cast) if cast.expr.get_type(schema).is_ok_and(|it| it == DataType::UInt64) => {
            column_of(&cast.expr, schema)
        }
        other => schema.maybe_index_of_column(other.try_as_col()?),
    }
}

/// A column, and the largest whole number that `condition` lets it be.
fn limit_of(condition: &Expr, schema: &DFSchema) -> Option<(usize, i64)> {
    let number = |expr: &Expr| match expr.as_literal()?.cast_to(&DataType::Float64) {
        Ok(ScalarValue::Float64(number)) => Some(number?.ceil() as i64),
        _ => None,
    };
    let binary = match condition {
        Expr::InList(among) if !among.negated => {
            let most = among.list.iter().map(number).collect::<Option<Vec<_>>>()?.into_iter().max();
            return column_of(&among.expr, schema).zip(most);
        }
        Expr::BinaryExpr(binary) => binary,
        _ => return None,
    };
    match binary.op {
        Operator::Lt | Operator::LtEq | Operator::Eq if let Some(most) = number(&binary.right) => Some((
            column_of(&binary.left, schema)?,
            most.saturating_sub(i64::from(binary.op == Operator::Lt)),
        )),
        Operator::Gt | Operator::GtEq | Operator::Eq => {
            column_of(&binary.right, schema).zip(number(&binary.left))
        }
        Operator::Or => {
            let (a, b) = (limit_of(&binary.left, schema)?, limit_of(&binary.right, schema)?);
            (a.0 == b.0).then(|| a.max(b))
        }
        _ => None,
    }
}

impl Compiler<'_> {
    fn checked<T>(&self, outcome: Result<T, DataFusionError>) -> Result<T> {
        outcome.map_err(|error| self.query.error(self.context, &error))
    }

    fn tag(&mut self) -> Result<Tag> {
        self.tags = self.tags.checked_add(1).ok_or_else(|| Error::new("limit", "the query is too large"))?;
        Ok(self.tags.to_be_bytes())
    }

    /// One at a time, so that `b <> 0 AND a / b > 1` never divides by zero.
    fn filters(&self, condition: &Expr, schema: &DFSchemaRef) -> Result<Vec<Operation>> {
        let filter =
            |part| self.checked(physical(part, schema, &self.context.state())).map(Operation::Filter);
        split_conjunction(condition).into_iter().map(filter).collect()
    }

    fn projection(&self, exprs: &[Expr], input: &DFSchemaRef) -> Result<(Operation, SchemaRef)> {
        let (state, mut compiled, mut fields) = (self.context.state(), Vec::new(), Vec::new());
        for expr in exprs {
            compiled.push(self.checked(physical(expr, input, &state))?);
            fields.push(Field::new(expr.qualified_name().1, self.checked(expr.get_type(input))?, true));
        }
        let schema = Arc::new(Schema::new(fields));
        Ok((Operation::Project(compiled, schema.clone()), schema))
    }

    /// A node that gives exactly these columns.
    fn close(&self, Part { node, steps, .. }: Part, columns: SchemaRef) -> Node {
        Node::Steps(Box::new(node), Box::new(Program::of_steps(steps, columns, self.functions.clone())))
    }

    /// A node that gives `exprs` of the rows of `part`, and its columns.
    fn evaluate(&self, mut part: Part, exprs: &[Expr], input: &DFSchemaRef) -> Result<(Node, SchemaRef)> {
        let (projection, columns) = self.projection(exprs, input)?;
        part.steps.push(projection);
        Ok((self.close(part, columns.clone()), columns))
    }

    fn part(&mut self, plan: &LogicalPlan, limits: &Limits) -> Result<Part> {
        let none = &Limits::new();
        match plan {
            LogicalPlan::TableScan(scan) => {
                let unknown = || refusal(&format!("the table function {}", scan.table_name), "read a table");
                let relation = self.relations.get(&scan.table_name).ok_or_else(unknown)?;
                let columns = nullable(&scan.projected_schema);
                let read = columns.fields().iter().filter_map(|it| relation.columns.index_of(it.name()).ok());
                self.read[relation.input].extend(read);
                let key: Option<Vec<usize>> =
                    relation.key.iter().map(|name| columns.index_of(name).ok()).collect();
                Ok(Part::of(Node::Input(relation.input, columns), key.filter(|key| !key.is_empty())))
            }
            LogicalPlan::EmptyRelation(empty) if empty.produce_one_row => {
                Ok(Part::of(Node::Unit(self.tag()?), Some(Vec::new())))
            }
            LogicalPlan::EmptyRelation(_) => Ok(Part::of(Node::Union(Vec::new()), None)),
            LogicalPlan::Values(values) => {
                let (nothing, mut rows) = (Arc::new(DFSchema::empty()), Vec::new());
                for row in &values.values {
                    let mut unit = Part::of(Node::Unit(self.tag()?), None);
                    unit.steps.push(self.projection(row, &nothing)?.0);
                    rows.push(self.close(unit, nullable(&values.schema)));
                }
                Ok(Part::of(Node::Union(rows), None))
            }
            LogicalPlan::SubqueryAlias(alias) => self.part(&alias.input, limits),
            LogicalPlan::Filter(filter) => {
                let (schema, mut limits) = (filter.input.schema(), limits.clone());
                for (column, most) in
                    split_conjunction(&filter.predicate).iter().filter_map(|it| limit_of(it, schema))
                {
                    limits.entry(column).and_modify(|known| *known = most.min(*known)).or_insert(most);
                }
                let mut part = self.part(&filter.input, &limits)?;
                part.steps.extend(self.filters(&filter.predicate, schema)?);
                Ok(part)
            }
            LogicalPlan::Projection(projection) => {
                let input = projection.input.schema();
                let carried: Vec<_> = projection.expr.iter().map(|expr| column_of(expr, input)).collect();
                let limits =
                    limits.iter().filter_map(|(&column, &most)| Some((carried[column]?, most))).collect();
                let mut part = self.part(&projection.input, &limits)?;
                part.steps.push(self.projection(&projection.expr, input)?.0);
                let place = |column: usize| carried.iter().position(|it| *it == Some(column));
                Ok(Part { key: part.key.take().and_then(|key| key.into_iter().map(place).collect()), ..part })
            }
            LogicalPlan::Unnest(node) if unnest::is_supported(node) => {
                let mut part = self.part(&node.input, none)?;
                part.steps.push(Operation::Unnest(Box::new(node.clone())));
                Ok(Part { key: None, ..part })
            }
            LogicalPlan::Union(union) => {
                let mut inputs = Vec::new();
                for input in &union.inputs {
                    let part = self.part(input, none)?;
                    inputs.push(self.close(part, nullable(&union.schema)));
                }
                Ok(Part::of(Node::Union(inputs), None))
            }
            LogicalPlan::Distinct(Distinct::All(input)) => {
                self.aggregate(input, all_columns(input.schema()).collect(), &[], input.schema())
            }
            LogicalPlan::Aggregate(node) => {
                self.aggregate(&node.input, node.group_expr.clone(), &node.aggr_expr, &node.schema)
            }
            LogicalPlan::Window(window) => self.top(window, limits),
            LogicalPlan::Join(join) => self.join(join),
            other => Err(refusal(&format!("this ({})", other.display()), "write a SELECT")),
        }
    }

    fn aggregate(
        &mut self,
        input: &LogicalPlan,
        mut exprs: Vec<Expr>,
        calls: &[Expr],
        planned: &DFSchema,
    ) -> Result<Part> {
        let (part, key, mut compiled) =
            (self.part(input, &Limits::new())?, (0..exprs.len()).collect(), Vec::new());
        for (call, result) in calls.iter().zip(&planned.fields()[exprs.len()..]) {
            let Expr::AggregateFunction(call) = call.clone().unalias_nested().data else {
                return Err(Error::bug("not an aggregate"));
            };
            let (name, fix) = (call.func.name(), "use COUNT, SUM, AVG, MIN or MAX, of one value");
            let scale = if let DataType::Decimal128(_, scale) = result.data_type() { *scale } else { 0 };
            let function = match name {
                "count" => Function::Count,
                "sum" => Function::Sum,
                "avg" => Function::Average(scale),
                "min" | "bool_and" => Function::Min,
                "max" | "bool_or" => Function::Max,
                _ => return Err(refusal(&format!("the aggregate {name}()"), fix)),
            };
            let mut argument = match &call.params.args[..] {
                [] => logical::lit(1),
                [argument] => argument.clone(),
                _ => return Err(refusal(&format!("{name}() of several values"), fix)),
            };
            if matches!(function, Function::Sum | Function::Average(_)) {
                argument = match result.data_type() {
                    DataType::Decimal128(..) => argument,
                    DataType::Int64 | DataType::UInt64 => cast(argument, DataType::Int64),
                    DataType::Float64 => cast(argument, DataType::Float64),
                    other => {
                        return Err(refusal(
                            &format!("{name}() of {}", types::name(other)),
                            "cast it to a number",
                        ));
                    }
                };
            }
            // Every one of them passes over NULL.
            if let Some(filter) = call.params.filter {
                argument = self.checked(when(*filter, argument).end())?;
            }
            let argument_type = self.checked(argument.get_type(input.schema()))?;
            compiled.push(Call::new(function, call.params.distinct, argument_type, self.tag()?)?);
            exprs.push(argument);
        }
        let (node, columns) = self.evaluate(part, &exprs, input.schema())?;
        let named =
            |(own, planned): (&Arc<Field>, &Arc<Field>)| own.as_ref().clone().with_name(planned.name());
        let columns =
            Schema::new(columns.fields().iter().zip(planned.fields()).map(named).collect::<Vec<_>>());
        let aggregate =
            Node::Aggregate(Box::new(node), Box::new(Aggregate::new(self.tag()?, &columns, compiled)?));
        Ok(Part::of(self.close(Part::of(aggregate, None), nullable(planned)), Some(key)))
    }

    fn top(&mut self, window: &logical::Window, limits: &Limits) -> Result<Part> {
        let input = window.input.schema();
        let only = if let [only] = &window.window_expr[..] {
            Some(only.clone().unalias_nested().data)
        } else {
            None
        };
        let (Some(Expr::WindowFunction(call)), Some(&most)) = (only, limits.get(&input.fields().len()))
        else {
            return Err(refusal(
                "ROW_NUMBER() without a filter that limits it, or twice in one SELECT,",
                TOP_N,
            ));
        };
        if most > MOST_NUMBERED {
            return Err(Error::new(
                "limit",
                format!("ROW_NUMBER() can be kept up to {MOST_NUMBERED}, not {most}"),
            ));
        }
        let (partition, order) = (call.params.partition_by, call.params.order_by);
        let options: Vec<_> = order.iter().map(|it| SortOptions::new(!it.asc, it.nulls_first)).collect();
        let leading = partition.iter().cloned().chain(order.into_iter().map(|it| it.expr));
        let mut part = self.part(&window.input, &Limits::new())?;
        let key = part.key.take();
        let (node, columns) =
            self.evaluate(part, &leading.chain(all_columns(input)).collect::<Vec<_>>(), input)?;
        let top = Top::new(
            self.tag()?,
            most.max(1) as usize,
            &columns,
            partition.len(),
            &options,
            nullable(&window.schema),
        )?;
        Ok(Part::of(Node::Top(Box::new(node), Box::new(top)), key))
    }

    fn join(&mut self, join: &logical::Join) -> Result<Part> {
        if join.on.is_empty() {
            return Err(refusal(
                "a CROSS JOIN, or a join without an equality,",
                "JOIN … ON a.x = b.y, with any other conditions after AND",
            ));
        }
        let (left_keys, right_keys): (Vec<Expr>, Vec<Expr>) = join.on.iter().cloned().unzip();
        let key_types = left_keys.iter().map(|key| self.checked(key.get_type(join.left.schema())));
        let key_types = key_types.collect::<Result<Vec<_>>>()?;
        let mut side = |input: &LogicalPlan, keys: Vec<Expr>, outer: JoinType| {
            let (mut part, columns) = (self.part(input, &Limits::new())?, nullable(input.schema()));
            let keys = keys.into_iter().zip(&key_types).map(|(key, common)| cast(key, common.clone()));
            let (key, exprs) = (part.key.take(), all_columns(input.schema()).chain(keys).collect::<Vec<_>>());
            let pairs = [outer, JoinType::Full].contains(&join.join_type).then(|| self.tag()).transpose()?;
            let side = Side { rows: self.tag()?, pairs, codec: Codec::of(&columns)?, columns };
            Ok::<_, Error>((self.evaluate(part, &exprs, input.schema())?.0, side, key))
        };
        let (left, right) =
            (side(&join.left, left_keys, JoinType::Left)?, side(&join.right, right_keys, JoinType::Right)?);
        let (output, width) = (nullable(&join.schema), join.left.schema().fields().len());
        let steps =
            join.filter.as_ref().map(|condition| self.filters(condition, &join.schema)).transpose()?;
        let compiled = Join {
            sides: [left.1, right.1],
            keys: Codec::new(&key_types)?,
            nulls_match: join.null_equality == NullEquality::NullEqualsNull,
            condition: steps.map(|steps| Program::of_steps(steps, output.clone(), self.functions.clone())),
            output,
        };
        // Where a row finds at most one partner by that one's key, its own key is enough.
        let is_joined =
            |column: &usize| join.on.iter().any(|on| column_of(&on.1, join.right.schema()) == Some(*column));
        let keeps_left = matches!(join.join_type, JoinType::Inner | JoinType::Left);
        let key = left.2.zip(right.2).map(|(mut key, other)| {
            key.extend(other.iter().filter(|it| !(keeps_left && is_joined(it))).map(|column| width + column));
            key
        });
        Ok(Part::of(Node::Join(Box::new([left.0, right.0]), Box::new(compiled)), key))
    }
}
