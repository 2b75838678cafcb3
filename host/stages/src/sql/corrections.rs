//! Corrections to DataFusion's expressions, which would otherwise change values.

use std::sync::Arc;

use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, Volatility, cast, create_udf, lit,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_expr_common::datum;

#[derive(Debug)]
pub enum Correction {
    /// A decimal that meets a float becomes a float, and a date or text that meets a timestamp becomes
    /// one like it. DataFusion would round the float, and move to nanoseconds. Decimals that are compared get
    /// the digits that they need. Runs before its coercion.
    CommonTypes,
    /// Integers fail where they would wrap around. Runs after.
    Overflow,
}

impl AnalyzerRule for Correction {
    fn name(&self) -> &str {
        "corrections"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewrite = |plan: LogicalPlan| {
            let (schema, names) = (merge_schema(&plan.inputs()), NamePreserver::new(&plan));
            let rule = |expr| match self {
                Self::CommonTypes => {
                    common_types(expr, &schema).transform_data(|expr| zone_afterwards(expr, &schema))
                }
                Self::Overflow => overflow_fails(expr, &schema),
            };
            let rewritten = plan.map_expressions(|expr| {
                let name = names.save(&expr);
                Ok(expr.transform_up(rule)?.update_data(|expr| name.restore(expr)))
            })?;
            rewritten.map_data(LogicalPlan::recompute_schema)
        };
        Ok(plan.transform_up_with_subqueries(rewrite)?.data)
    }
}

fn common_types(mut expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    // This is how AT TIME ZONE is planned.
    if let (Expr::Cast(zoning), Ok(DataType::Timestamp(TimeUnit::Nanosecond, Some(zone)))) =
        (&expr, expr.get_type(schema))
        && let Ok(DataType::Timestamp(TimeUnit::Microsecond, _)) = zoning.expr.get_type(schema)
    {
        return Transformed::yes(cast(
            *zoning.expr.clone(),
            DataType::Timestamp(TimeUnit::Microsecond, Some(zone)),
        ));
    }
    if let (Expr::Cast(casting), Ok(DataType::Binary)) = (&expr, expr.get_type(schema))
        && let Some(bytes) = hex_literal(&casting.expr)
    {
        return Transformed::yes(bytes);
    }
    let compares = match &expr {
        Expr::BinaryExpr(binary) => binary.op.negate().is_some(),
        other => matches!(other, Expr::Between(_) | Expr::InList(_)),
    };
    let arithmetic = matches!(&expr, Expr::BinaryExpr(binary) if binary.op.is_numerical_operators());
    let peers: Vec<&mut Expr> = match &mut expr {
        Expr::BinaryExpr(binary) if binary.op != Operator::StringConcat => {
            vec![&mut binary.left, &mut binary.right]
        }
        Expr::Between(between) => vec![&mut between.expr, &mut between.low, &mut between.high],
        Expr::InList(among) => among.list.iter_mut().chain([&mut *among.expr]).collect(),
        Expr::Case(case) => case
            .when_then_expr
            .iter_mut()
            .map(|(_, then)| then)
            .chain(&mut case.else_expr)
            .map(|it| &mut **it)
            .collect(),
        Expr::ScalarFunction(call)
            if ["coalesce", "greatest", "least", "nullif", "nvl"].contains(&call.name()) =>
        {
            call.args.iter_mut().collect()
        }
        _ => Vec::new(),
    };
    let types: Vec<DataType> =
        peers.iter().map(|peer| peer.get_type(schema).unwrap_or(DataType::Null)).collect();
    let float = types.iter().filter(|data_type| data_type.is_floating()).max();
    let is_micros =
        |data_type: &&DataType| matches!(data_type, DataType::Timestamp(TimeUnit::Microsecond, _));
    let timestamp = types.iter().filter(is_micros).max().filter(|_| !arithmetic);
    let digits =
        types.iter().filter_map(weir_core::types::digits).fold((0, 0), |a, b| (a.0.max(b.0), a.1.max(b.1)));
    let wide = (compares && digits.0 + digits.1 > 38).then_some(DataType::Decimal256(76, digits.1 as i8));
    let mut changed = false;
    for (peer, own) in peers.into_iter().zip(&types) {
        *peer = match (own, float, timestamp) {
            // By way of text, which rounds once: 0.1 is then the float that 0.1 is read as.
            (DataType::Decimal128(..), Some(float), _) => {
                cast(cast(std::mem::take(peer), DataType::Utf8), float.clone())
            }
            (DataType::Date32 | DataType::Utf8, _, Some(timestamp)) => {
                cast(std::mem::take(peer), timestamp.clone())
            }
            (DataType::Decimal128(..), ..) if let Some(wide) = &wide => {
                cast(std::mem::take(peer), wide.clone())
            }
            _ if types.contains(&DataType::Binary)
                && let Some(bytes) = hex_literal(peer) =>
            {
                bytes
            }
            _ => continue,
        };
        changed = true;
    }
    Transformed::new_transformed(expr, changed)
}

/// `'\x00ff'`, as Postgres and its clients write bytes.
fn hex_literal(expr: &Expr) -> Option<Expr> {
    hex::decode(expr.as_literal()?.try_as_str()??.strip_prefix("\\x")?).ok().map(lit)
}

fn overflow_fails(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let integer = |operand: &Expr| operand.get_type(schema).ok().filter(DataType::is_integer);
    let (operands, operator, data_type) = match &expr {
        Expr::BinaryExpr(binary)
            if [Operator::Plus, Operator::Minus, Operator::Multiply].contains(&binary.op) =>
        {
            let same = integer(&binary.left).filter(|left| integer(&binary.right).as_ref() == Some(left));
            (vec![*binary.left.clone(), *binary.right.clone()], binary.op, same)
        }
        Expr::Negative(operand) => {
            let zero = integer(operand).as_ref().map_or(Ok(ScalarValue::Null), ScalarValue::new_zero)?;
            (vec![lit(zero), *operand.clone()], Operator::Minus, integer(operand))
        }
        _ => return Ok(Transformed::no(expr)),
    };
    let Some(data_type) = data_type else { return Ok(Transformed::no(expr)) };
    let kernel = match operator {
        Operator::Plus => numeric::add,
        Operator::Minus => numeric::sub,
        _ => numeric::mul,
    };
    let evaluate = move |operands: &[ColumnarValue]| datum::apply(&operands[0], &operands[1], kernel);
    let checked = create_udf(
        &format!("checked {operator}"),
        vec![data_type.clone(); 2],
        data_type,
        Volatility::Immutable,
        Arc::new(evaluate),
    );
    Ok(Transformed::yes(checked.call(operands)))
}

/// `to_timestamp` of a text column plans a time zone and then returns none.
fn zone_afterwards(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let Expr::ScalarFunction(call) = &mut expr else { return Ok(Transformed::no(expr)) };
    let zoneless = call
        .name()
        .starts_with("to_timestamp")
        .then(|| call.func.inner().with_updated_config(&ConfigOptions::default()));
    let Some(zoneless) = zoneless.flatten() else { return Ok(Transformed::no(expr)) };
    let zoneless = zoneless.call(call.args.clone());
    Ok(Transformed::yes(cast(zoneless, expr.get_type(schema)?)))
}
