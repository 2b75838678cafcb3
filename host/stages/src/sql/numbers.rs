//! Two corrections to DataFusion's arithmetic, which would otherwise change values in silence.

use std::sync::Arc;

use arrow::compute::kernels::numeric;
use arrow::datatypes::DataType;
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
pub enum Numbers {
    /// A decimal that meets a float becomes a float. DataFusion would round the float to a decimal.
    /// Runs before types are coerced.
    FloatsWin,
    /// Integer arithmetic fails where DataFusion's would wrap around. Runs after.
    OverflowFails,
}

impl AnalyzerRule for Numbers {
    fn name(&self) -> &str {
        "numbers"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewrite = |plan: LogicalPlan| {
            let (schema, names) = (merge_schema(&plan.inputs()), NamePreserver::new(&plan));
            let rule = |expr| match self {
                Self::FloatsWin => Ok(floats_win(expr, &schema)),
                Self::OverflowFails => overflow_fails(expr, &schema),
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

fn floats_win(mut expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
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
    let mut changed = false;
    for (peer, float) in peers
        .into_iter()
        .zip(&types)
        .filter(|(_, own)| own.is_decimal())
        .filter_map(|(peer, _)| Some((peer, float?)))
    {
        // By way of text, which rounds once: 0.1 is then the float that 0.1 is read as.
        *peer = cast(cast(std::mem::take(peer), DataType::Utf8), float.clone());
        changed = true;
    }
    Transformed::new_transformed(expr, changed)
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
