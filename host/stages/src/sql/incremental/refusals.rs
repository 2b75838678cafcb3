//! Names what cannot be kept up to date from changes.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Distinct, Expr, JoinType, LogicalPlan, Volatility};
use weir_core::Error;

pub const TOP_N: &str = "keep the first rows of each group with\n\
    SELECT … FROM (SELECT …, ROW_NUMBER() OVER (PARTITION BY … ORDER BY …) AS n FROM …) WHERE n <= 10";

pub fn refusal(what: &str, fix: &str) -> Error {
    Error::new("not-incremental", format!("{what} cannot be kept up to date from changes")).fix(fix)
}

fn of_expression(expr: &Expr) -> Option<Error> {
    Some(match expr {
        Expr::ScalarFunction(call) if call.func.signature().volatility == Volatility::Volatile => refusal(
            &format!("{}(), whose value changes while the rows do not,", call.name()),
            "use it in the query that reads the result, or in a flow's transformation",
        ),
        Expr::ScalarSubquery(_) => refusal("a scalar subquery", "JOIN a subquery in FROM"),
        Expr::InSubquery(_) | Expr::SetComparison(_) => {
            refusal("IN with a subquery", "JOIN a subquery in FROM")
        }
        Expr::Exists(_) => refusal("EXISTS with a subquery", "JOIN a subquery in FROM"),
        Expr::GroupingSet(_) => {
            refusal("ROLLUP, CUBE or GROUPING SETS", "write a GROUP BY for each, with UNION ALL between them")
        }
        Expr::WindowFunction(call) if call.fun.name() != "row_number" => {
            refusal(&format!("the window function {}()", call.fun.name()), TOP_N)
        }
        Expr::Placeholder(_) => refusal("a parameter", "write its value"),
        _ => return None,
    })
}

fn of_node(plan: &LogicalPlan) -> Option<Error> {
    Some(match plan {
        LogicalPlan::Limit(_) => refusal("LIMIT or OFFSET", TOP_N),
        LogicalPlan::Sort(_) => refusal("ORDER BY", "a table has no order: sort in the query that reads it"),
        LogicalPlan::Distinct(Distinct::On(_)) => refusal("DISTINCT ON", TOP_N),
        LogicalPlan::RecursiveQuery(_) => refusal("WITH RECURSIVE", "join the table once for each level"),
        LogicalPlan::Subquery(_) => {
            refusal("a LATERAL subquery", "JOIN it ON an equality, or put unnest(…) in the select list")
        }
        LogicalPlan::Join(join) => match join.join_type {
            JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full => return None,
            JoinType::LeftAnti | JoinType::RightAnti => {
                refusal("EXCEPT or an ANTI JOIN", "use LEFT JOIN … WHERE the other's key IS NULL")
            }
            _ => refusal("INTERSECT or a SEMI JOIN", "JOIN a subquery with DISTINCT"),
        },
        _ => return None,
    })
}

/// The first that the plan has, as the query was written.
pub fn find(plan: &LogicalPlan) -> Option<Error> {
    let mut found = None;
    let mut note = |error: Option<Error>| {
        found = found.take().or(error);
        Ok(TreeNodeRecursion::Continue)
    };
    let _ = plan.apply(|node| {
        node.apply_expressions(|expr| expr.apply(|expr| note(of_expression(expr))))?;
        note(of_node(node))
    });
    found
}
