//! What SQL Server refuses in a query that is well formed, and that could be run all the same.

use super::expression::Binder;
use super::syntax::{Expr, Item, Query, Select};
use crate::data::types::{Base, Type};
use crate::error::{Outcome, fail};

pub const AGGREGATES: [&str; 5] = ["COUNT", "COUNT_BIG", "MIN", "MAX", "SUM"];

/// Of a query within another.
pub fn nested(query: &Query) -> Outcome {
    if !query.order.is_empty() && query.offset.is_none() && query.selects[0].top.is_none() {
        return fail(
            1033,
            "The ORDER BY clause is invalid in a subquery, unless TOP or OFFSET is also specified.",
        );
    }
    Ok(())
}

/// Of a query that stands for a table.
pub fn named(columns: &[(String, Type)]) -> Outcome {
    for (at, (name, _)) in columns.iter().enumerate() {
        if name.is_empty() {
            return fail(8155, format!("No column name was specified for column {}.", at + 1));
        }
        if columns[..at].iter().any(|other| other.0.eq_ignore_ascii_case(name)) {
            return fail(8156, format!("The column '{name}' was specified multiple times."));
        }
    }
    Ok(())
}

pub fn comparable(kind: &Type) -> Outcome {
    if kind.is_legacy_large()
        || (Base::Xml..=Base::Vector).contains(&kind.base)
        || kind.base > Base::HierarchyId
    {
        return fail(306, format!("The data type {} cannot be compared or sorted.", kind.name()));
    }
    Ok(())
}

pub fn sorted_once(order: &[(Expr, bool)]) -> Outcome {
    if order.iter().enumerate().any(|(at, own)| order[..at].iter().any(|other| other.0 == own.0)) {
        return fail(169, "A column has been specified more than once in the order by list.");
    }
    Ok(())
}

impl Binder<'_> {
    /// Of a query with groups or aggregates.
    pub fn check_grouping(&self, select: &Select) -> Outcome {
        let is_sound =
            |item: &Item| matches!(item, Item::Value(expr, _) if self.is_grouped(expr, &select.groups));
        if select.items.iter().all(is_sound) {
            return Ok(());
        }
        fail(8120, "A column of the select list is in neither an aggregate function nor the GROUP BY clause.")
    }

    fn is_grouped(&self, expr: &Expr, groups: &[Expr]) -> bool {
        let inner = |expr: &Expr| self.is_grouped(expr, groups);
        match expr {
            _ if groups.contains(expr) => true,
            Expr::Column(name) => {
                let own = self.resolve(name).ok();
                let is_outer =
                    self.scopes.last().into_iter().flatten().all(|it| Some(it.slot) != own.map(|it| it.1));
                is_outer
                    || groups
                        .iter()
                        .any(|it| matches!(it, Expr::Column(other) if self.resolve(other).ok() == own))
            }
            Expr::Call(name, all) => AGGREGATES.contains(&name.as_str()) || all.iter().all(inner),
            Expr::And(all) | Expr::Or(all) => all.iter().all(inner),
            Expr::Arithmetic(_, a, b) | Expr::Compare(_, a, b) | Expr::Like(a, b) => inner(a) && inner(b),
            Expr::Cast(it, _) | Expr::Collate(it, _) | Expr::Not(it) | Expr::IsNull(it) => inner(it),
            Expr::Case(arms, otherwise) => arms.iter().all(|(a, b)| inner(a) && inner(b)) && inner(otherwise),
            _ => true,
        }
    }
}
