//! Planning copies a `WITH` query for each use, so a short text can have a huge plan.

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{ObjectName, Query, Statement, Visit, Visitor};
use weir_core::{Error, Result};

const MOST_PARTS: usize = 10_000;

#[derive(Default)]
struct Counter {
    /// The parts of each query that is being visited, outermost first.
    open: Vec<usize>,
    names: HashMap<*const Query, String>,
    parts: HashMap<String, usize>,
}

impl Counter {
    fn add(&mut self, parts: usize) -> ControlFlow<()> {
        let Some(sum) = self.open.last_mut() else { return ControlFlow::Continue(()) };
        *sum += parts;
        if *sum > MOST_PARTS { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

impl Visitor for Counter {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        let named = query.with.iter().flat_map(|with| &with.cte_tables);
        self.names.extend(named.map(|it| (&raw const *it.query, it.alias.name.value.to_lowercase())));
        self.open.push(1);
        ControlFlow::Continue(())
    }

    fn pre_visit_relation(&mut self, name: &ObjectName) -> ControlFlow<()> {
        let name = name.0.last().and_then(|part| part.as_ident()).map(|it| it.value.to_lowercase());
        self.add(name.and_then(|name| self.parts.get(&name).copied()).unwrap_or(1))
    }

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        let parts = self.open.pop().unwrap_or(1);
        let Some(name) = self.names.get(&(query as *const Query)) else { return self.add(parts) };
        // Of two with one name, either may be meant.
        let known = self.parts.entry(name.clone()).or_default();
        *known = parts.max(*known);
        ControlFlow::Continue(())
    }
}

pub fn check(statement: &Statement) -> Result<()> {
    if statement.visit(&mut Counter::default()).is_continue() {
        return Ok(());
    }
    let message = format!(
        "the query has more than {MOST_PARTS} tables and subqueries, with those of WITH counted at each use"
    );
    Err(Error::new("limit", message).fix("make a materialized view of a WITH query that is used many times"))
}
