//! The types of a query's parameters, for drivers that must know them before they send a value.

use std::collections::HashMap;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use datafusion::prelude::SessionContext;

/// DataFusion finds those that are compared. Others show in a cast, be it the user's or its own.
pub fn types(context: &SessionContext, plan: LogicalPlan) -> HashMap<String, DataType> {
    let compared = plan.get_parameter_types().unwrap_or_default().into_iter();
    let (mut found, state) =
        (compared.filter_map(|(name, known)| Some((name, known?))).collect(), context.state());
    collect(&plan, &mut found);
    if let Ok(coerced) = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {}) {
        collect(&coerced, &mut found);
    }
    found
}

fn collect(plan: &LogicalPlan, found: &mut HashMap<String, DataType>) {
    let mut note = |expr: &Expr, data_type: Option<DataType>| {
        if let (Expr::Placeholder(placeholder), Some(data_type)) =
            (expr, data_type.filter(|it| !it.is_null()))
        {
            found.entry(placeholder.id.clone()).or_insert(data_type);
        }
    };
    let _ = plan.apply_with_subqueries(|node| {
        let schema = merge_schema(&node.inputs());
        node.apply_expressions(|whole| {
            note(whole, matches!(node, LogicalPlan::Limit(_)).then_some(DataType::Int64));
            whole.apply(|expr| {
                match expr {
                    Expr::Cast(cast) => note(&cast.expr, expr.get_type(&schema).ok()),
                    Expr::ScalarFunction(call)
                        if let ("array_has", [list, item]) = (call.name(), &call.args[..]) =>
                    {
                        note(list, item.get_type(&schema).ok().map(weir_core::types::list));
                    }
                    _ => {}
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    });
}
