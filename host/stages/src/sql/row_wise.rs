//! Refuses the SQL whose result would depend on where batches end.

use datafusion::common::TableReference;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan};
use weir_core::{Error, Result};

pub const INPUT: &str = "input";

/// The table that `plan` is, if that is not the stage's input.
pub fn other_table(plan: &LogicalPlan) -> Option<&TableReference> {
    match plan {
        LogicalPlan::SubqueryAlias(node) => other_table(&node.input),
        LogicalPlan::TableScan(scan) => {
            Some(&scan.table_name).filter(|name| **name != TableReference::bare(INPUT))
        }
        _ => None,
    }
}

pub fn refuse_unless_row_wise(plan: &LogicalPlan) -> Result<()> {
    let has_subquery = |expr: &Expr| {
        expr.exists(|expr| {
            Ok(matches!(expr, Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_)))
        })
    };
    let what = match plan {
        _ if plan.expressions().iter().any(|expr| has_subquery(expr).unwrap_or(true)) => {
            "a subquery in an expression"
        }
        LogicalPlan::TableScan(_) => return Ok(()),
        LogicalPlan::Projection(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::Unnest(_)
        | LogicalPlan::SubqueryAlias(_) => {
            return plan.inputs().into_iter().try_for_each(refuse_unless_row_wise);
        }
        LogicalPlan::Aggregate(_) => "an aggregate",
        LogicalPlan::Window(_) => "a window function",
        LogicalPlan::Distinct(_) => "DISTINCT",
        LogicalPlan::Limit(_) => "LIMIT",
        LogicalPlan::Sort(_) => "ORDER BY",
        LogicalPlan::Union(_) => "UNION",
        LogicalPlan::Join(join) if other_table(&join.right).is_none() => {
            "a join to anything but a table of the lake"
        }
        LogicalPlan::Join(join) if join.join_type == JoinType::Left => {
            return refuse_unless_row_wise(&join.left);
        }
        LogicalPlan::Join(_) => {
            let error =
                Error::new("not-row-wise", "a stage joins a table only with LEFT JOIN, by the table's key");
            return Err(
                error.fix("to keep only the rows that have a match, add WHERE … IS NOT NULL on that key")
            );
        }
        _ => return Err(Error::new("not-row-wise", "a stage must be a SELECT that reads FROM input")),
    };
    let error = Error::new(
        "not-row-wise",
        format!("{what} looks beyond one row, so its result would depend on where batches end"),
    );
    Err(error.fix(
        "keep to projections, filters, scalar functions, unnest(…) in the select list and LEFT JOIN by a \
         table's key;\nwork across rows belongs in a view or a sink over the flow's table",
    ))
}
