//! The common columns of a right or full join with `USING`.
//!
//! Such a column is whichever side's value is there. DataFusion takes one side's, which may be NULL.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, Join, JoinConstraint, JoinOperator, Query, ReplaceSelectElement, ReplaceSelectItem, Select,
    SelectItem, TableWithJoins, VisitMut, VisitorMut,
};
use weir_core::names;

use super::query::call;
use super::spelling::table_alias;

/// Spells the common columns out, where the join is of two tables that have names.
#[derive(Default)]
pub struct Using {
    /// There is a join for which that cannot be done.
    pub has_other: bool,
}

/// Replaces names with values, outside subqueries.
struct Common {
    columns: Vec<(Ident, Expr)>,
    depth: usize,
}

/// And whether the left side may be missing.
fn constraint(join: &Join) -> Option<(&JoinConstraint, bool)> {
    use JoinOperator::{FullOuter, Inner, Join, Left, LeftOuter, Right, RightOuter};
    match &join.join_operator {
        Right(own) | RightOuter(own) | FullOuter(own) => Some((own, true)),
        Join(own) | Inner(own) | Left(own) | LeftOuter(own) => Some((own, false)),
        _ => None,
    }
}

fn common_columns(from: &TableWithJoins) -> Option<Vec<(Ident, Expr)>> {
    let has_common = |own: &JoinConstraint| matches!(own, JoinConstraint::Using(_) | JoinConstraint::Natural);
    let all: Vec<_> = from.joins.iter().filter_map(constraint).filter(|it| has_common(it.0)).collect();
    if all.iter().all(|it| !it.1) {
        return Some(Vec::new());
    }
    let (1, (JoinConstraint::Using(columns), _)) = (all.len(), constraint(&from.joins[0])?) else {
        return None;
    };
    let tables = [table_alias(&from.relation)?, table_alias(&from.joins[0].relation)?];
    let value = |name: &Ident| {
        let sides =
            tables.map(|table| Expr::CompoundIdentifier(vec![Ident::with_quote('"', table), name.clone()]));
        (name.clone(), call("coalesce", sides.into()))
    };
    columns.iter().map(|column| column.0.last()?.as_ident().map(value)).collect()
}

impl Common {
    fn find(&self, expr: &Expr) -> Option<&(Ident, Expr)> {
        let Expr::Identifier(name) = expr else { return None };
        self.columns.iter().find(|(own, _)| self.depth == 0 && names::same(&own.value, &name.value))
    }
}

impl VisitorMut for Common {
    type Break = ();

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let Some((_, value)) = self.find(expr) {
            *expr = value.clone();
        }
        ControlFlow::Continue(())
    }
}

impl VisitorMut for Using {
    type Break = ();

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        let found: Vec<_> = select.from.iter().map(common_columns).collect();
        self.has_other |= found.contains(&None);
        let mut common = Common { columns: found.into_iter().flatten().flatten().collect(), depth: 0 };
        for item in select.projection.iter_mut().filter(|_| !common.columns.is_empty()) {
            match item {
                SelectItem::UnnamedExpr(expr) if let Some((alias, expr)) = common.find(expr).cloned() => {
                    *item = SelectItem::ExprWithAlias { expr, alias };
                }
                SelectItem::Wildcard(options) => {
                    let items =
                        &mut options.opt_replace.get_or_insert(ReplaceSelectItem { items: Vec::new() }).items;
                    for (column_name, expr) in common.columns.iter().cloned() {
                        let is_free =
                            items.iter().all(|it| !names::same(&it.column_name.value, &column_name.value));
                        items.extend(
                            is_free.then(|| {
                                Box::new(ReplaceSelectElement { expr, column_name, as_keyword: true })
                            }),
                        );
                    }
                }
                _ => {}
            }
        }
        select.visit(&mut common)
    }
}
