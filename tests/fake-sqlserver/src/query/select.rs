//! Runs queries by nested loops, seeking on the first column by which a table is kept.

use std::collections::{BTreeMap, HashSet};
use std::ops::Bound::{Excluded, Included};
use std::rc::Rc;
use std::sync::Arc;

use super::expression::{Binder, Bound, Frame, Test, set};
use super::functions::accumulate;
use super::rules;
use super::syntax::{Expr, From, Item, Origin, Query, Select};
use crate::data::cast::cast;
use crate::data::table::{Column, Table};
use crate::data::types::{Base, Type};
use crate::data::value::{Row, Value};
use crate::error::{Outcome, fail, fault, unsupported};
use crate::views;

/// Takes a row, and says whether it wants more.
pub type Sink<'a> = &'a mut dyn FnMut(Vec<Value>) -> Outcome<bool>;
/// Says whether the sink took every row.
type Run = Rc<dyn Fn(&mut Frame, Sink) -> Outcome<bool>>;
type Visit<'a> = &'a mut dyn FnMut(&mut Frame) -> Outcome<bool>;

pub struct Plan {
    pub columns: Vec<(String, Type)>,
    pub run: Run,
}

impl Plan {
    pub fn rows(&self, frame: &mut Frame) -> Outcome<Vec<Vec<Value>>> {
        let mut rows = Vec::new();
        (self.run)(frame, &mut |row| {
            rows.push(row);
            Ok(true)
        })?;
        Ok(rows)
    }
}

/// One source of a query, and the condition on its rows.
pub struct Scan {
    pub table: Arc<Table>,
    pub slot: usize,
    outer: bool,
    on: Option<Test>,
    /// Comparisons of the table's first ordering column with what is known before the scan.
    seeks: Vec<(&'static str, Bound)>,
}

impl Scan {
    pub fn new(table: Arc<Table>, slot: usize) -> Self {
        Self { table, slot, outer: false, on: None, seeks: Vec::new() }
    }

    /// At least the rows that meet the seeks.
    pub fn candidates(&self, frame: &mut Frame) -> Outcome<impl Iterator<Item = (&Vec<u8>, &Row)> + use<'_>> {
        let (mut low, mut high) = (Vec::new(), vec![0xFF]);
        for (operator, bound) in &self.seeks {
            let (kind, value) = (self.table.columns[self.table.order[0]].kind, bound.get(frame)?);
            let exact = |it: &Value| cast(it.clone(), &kind, &bound.kind).is_ok_and(|back| back == value);
            let Some(fitted) = cast(value.clone(), &bound.kind, &kind).ok().filter(exact) else { continue };
            let before = fitted.sort_key(&kind);
            let after = [&before[..], &[0xFF]].concat();
            match *operator {
                "=" => (low, high) = (low.max(before), high.min(after)),
                ">" => low = low.max(after),
                ">=" => low = low.max(before),
                "<" => high = high.min(before),
                "<=" => high = high.min(after),
                _ => {}
            }
        }
        Ok(self.table.rows.range((Included(low.clone()), Excluded(high.max(low)))))
    }
}

fn temporary(columns: Vec<Column>, rows: Vec<Vec<Value>>) -> Outcome<Arc<Table>> {
    let mut table = Table { columns, ..Table::default() };
    rows.into_iter().try_for_each(|row| table.insert(row.into())).map(|()| Arc::new(table))
}

fn join(scans: &[Scan], frame: &mut Frame, visit: Visit) -> Outcome<bool> {
    let [scan, rest @ ..] = scans else { return visit(frame) };
    let mut matched = false;
    for (_, row) in scan.candidates(frame)? {
        set(frame, scan.slot, Some(row.clone()));
        if scan.on.as_ref().map_or(Ok(Some(true)), |on| on(frame))? == Some(true) {
            matched = true;
            if !join(rest, frame, visit)? {
                return Ok(false);
            }
        }
    }
    set(frame, scan.slot, None);
    if scan.outer && !matched { join(rest, frame, visit) } else { Ok(true) }
}

fn values(of: &[Bound], frame: &mut Frame) -> Outcome<Vec<Value>> {
    of.iter().map(|it| it.get(frame)).collect()
}

fn sort_key<'a>(row: &[Value], kinds: impl Iterator<Item = &'a Type>) -> Vec<u8> {
    row.iter().zip(kinds).flat_map(|(value, kind)| value.sort_key(kind)).collect()
}

/// The rows of a query before they are sorted and cut.
struct Body {
    scans: Vec<Scan>,
    filter: Option<Test>,
    groups: Vec<Bound>,
    aggregates: (usize, Vec<(String, Bound)>),
}

impl Body {
    fn visit(&self, frame: &mut Frame, visit: Visit) -> Outcome<bool> {
        let passes = |frame: &mut Frame| {
            Ok(self.filter.as_ref().map_or(Ok(Some(true)), |it| it(frame))? == Some(true))
        };
        let passes: &dyn Fn(&mut Frame) -> Outcome<bool> = &passes;
        let (slot, aggregates) = &self.aggregates;
        if aggregates.is_empty() && self.groups.is_empty() {
            return join(&self.scans, frame, &mut |frame| {
                if passes(frame)? { visit(frame) } else { Ok(true) }
            });
        }
        let blank = |(name, _): &(String, Bound)| name.starts_with("COUNT").then_some(0).into();
        let blank: Vec<Value> = aggregates.iter().map(blank).collect();
        let mut groups = BTreeMap::new();
        groups.extend(self.groups.is_empty().then(|| (Vec::new(), (frame.clone(), blank.clone()))));
        join(&self.scans, frame, &mut |frame| {
            if passes(frame)? {
                let key = sort_key(&values(&self.groups, frame)?, self.groups.iter().map(|it| &it.kind));
                let (_, totals) = groups.entry(key).or_insert_with(|| (frame.clone(), blank.clone()));
                for (total, (name, argument)) in totals.iter_mut().zip(aggregates) {
                    let next = argument.get(frame)?;
                    if !next.is_null() {
                        *total = accumulate(name, argument.kind, total.clone(), next)?;
                    }
                }
            }
            Ok(true)
        })?;
        for (mut frame, totals) in groups.into_values() {
            set(&mut frame, *slot, Some(totals.into()));
            if !visit(&mut frame)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Binder<'_> {
    pub fn single_column(&mut self, query: &Query) -> Outcome<Plan> {
        let plan = rules::nested(query).and_then(|()| self.query(query))?;
        if plan.columns.len() == 1 {
            Ok(plan)
        } else {
            fail(116, "Only one expression can be in this select list.")
        }
    }

    pub fn query(&mut self, query: &Query) -> Outcome<Plan> {
        if let [select] = &query.selects[..] {
            return self.select(select, query);
        }
        if !query.order.is_empty() {
            return unsupported("ORDER BY after UNION ALL");
        }
        let plans = query.selects.iter().map(|it| self.select(it, query)).collect::<Outcome<Vec<_>>>()?;
        let mut columns = plans[0].columns.clone();
        for plan in &plans {
            if plan.columns.len() != columns.len() {
                return fail(205, "All queries of a UNION must have an equal number of expressions.");
            }
            columns.iter_mut().zip(&plan.columns).for_each(|(all, own)| all.1 = all.1.common(own.1));
        }
        let kinds = columns.clone();
        let run = move |frame: &mut Frame, sink: Sink| {
            for plan in &plans {
                let unified =
                    |(value, (own, all)): (Value, (&(_, Type), &(_, Type)))| cast(value, &own.1, &all.1);
                let unify = |row: Vec<Value>| {
                    row.into_iter().zip(plan.columns.iter().zip(&kinds)).map(unified).collect()
                };
                if !(plan.run)(frame, &mut |row| Outcome::and_then(unify(row), &mut *sink))? {
                    return Ok(false);
                }
            }
            Ok(true)
        };
        Ok(Plan { columns, run: Rc::new(run) })
    }

    fn select(&mut self, select: &Select, query: &Query) -> Outcome<Plan> {
        let outer_aggregates = self.aggregates.take();
        self.scopes.push(Vec::new());
        let plan = self.select_in_scope(select, query);
        self.scopes.pop();
        self.aggregates = outer_aggregates;
        plan
    }

    fn select_in_scope(&mut self, select: &Select, query: &Query) -> Outcome<Plan> {
        let mut scans = select.from.iter().map(|from| self.scan(from)).collect::<Outcome<Vec<_>>>()?;
        for scan in scans.iter_mut().filter(|scan| !scan.outer) {
            self.find_seeks(scan, select.filter.as_ref())?;
        }
        let filter = select.filter.as_ref().map(|it| self.test(it)).transpose()?;
        let groups = select.groups.iter().map(|it| self.scalar(it)).collect::<Outcome<Vec<_>>>()?;
        let (skip, limit) =
            (self.count(&query.offset)?.unwrap_or(0), self.count(&select.top)?.or(self.count(&query.fetch)?));
        self.aggregates = Some((self.slots, Vec::new()));
        self.slots += 1;
        let (names, outputs) = self.outputs(&select.items)?;
        let mut order = Vec::new();
        for (expr, descends) in &query.order {
            let output = match expr {
                Expr::Literal(_, Value::Int(number)) => outputs.get(*number as usize - 1),
                Expr::Column(name) => {
                    names.iter().position(|it| name[..] == *std::slice::from_ref(it)).map(|at| &outputs[at])
                }
                _ => None,
            };
            order.push((output.cloned().map_or_else(|| self.scalar(expr), Ok)?, *descends));
        }
        let body = Body { scans, filter, groups, aggregates: self.aggregates.take().unwrap_or_default() };
        rules::sorted_once(&query.order)?;
        order.iter().try_for_each(|(value, _)| rules::comparable(&value.kind))?;
        if !body.groups.is_empty() || !body.aggregates.1.is_empty() {
            self.check_grouping(select)?;
        }
        if body.groups.is_empty()
            && body.scans.first().is_some_and(|scan| self.is_kept_in(&query.order, scan))
        {
            order.clear();
        }
        let columns = names.into_iter().zip(outputs.iter().map(|it| it.kind)).collect();
        let distinct = select.distinct;
        let run = move |frame: &mut Frame, sink: Sink| {
            let (mut seen, mut count, mut wanted) = (HashSet::new(), 0, true);
            let mut emit = |row: Vec<Value>| {
                if distinct && !seen.insert(sort_key(&row, outputs.iter().map(|it| &it.kind))) {
                    return Ok(true);
                }
                count += 1;
                if count > skip && limit != Some(0) {
                    wanted = sink(row)?;
                }
                Ok(wanted && limit.is_none_or(|limit| count < skip + limit))
            };
            if order.is_empty() {
                body.visit(frame, &mut |frame| emit(values(&outputs, frame)?))?;
                return Ok(wanted);
            }
            let mut rows = Vec::new();
            body.visit(frame, &mut |frame| {
                let mut key = Vec::new();
                for (value, descends) in &order {
                    key.extend(
                        value
                            .get(frame)?
                            .sort_key(&value.kind)
                            .iter()
                            .map(|it| if *descends { !it } else { *it }),
                    );
                }
                rows.push((key, values(&outputs, frame)?));
                Ok(true)
            })?;
            rows.sort_by(|a, b| a.0.cmp(&b.0));
            for (_, row) in rows {
                if !emit(row)? {
                    break;
                }
            }
            Ok(wanted)
        };
        Ok(Plan { columns, run: Rc::new(run) })
    }

    fn count(&mut self, expr: &Option<Expr>) -> Outcome<Option<usize>> {
        let Some(expr) = expr else { return Ok(None) };
        let count = self.scalar(expr)?.to(Base::BigInt).get(&mut Frame::new())?.int();
        count
            .and_then(|it| usize::try_from(it).ok())
            .map(Some)
            .ok_or_else(|| fault(1014, "Invalid number of rows."))
    }

    fn is_kept_in(&self, order: &[(Expr, bool)], scan: &Scan) -> bool {
        let matches = |((expr, descends), kept): (&(Expr, bool), &usize)| {
            let Expr::Column(name) = expr else { return false };
            !descends && self.resolve(name).is_ok_and(|(_, slot, place)| (slot, place) == (scan.slot, *kept))
        };
        order.len() <= scan.table.order.len() && order.iter().zip(&scan.table.order).all(matches)
    }

    fn outputs(&mut self, items: &[Item]) -> Outcome<(Vec<String>, Vec<Bound>)> {
        let mut outputs = Vec::new();
        for item in items {
            match item {
                Item::Value(expr, alias) => {
                    let own = if let Expr::Column(name) = expr { name.last() } else { None };
                    outputs.push((alias.as_ref().or(own).cloned().unwrap_or_default(), self.scalar(expr)?));
                }
                Item::Star(of) => {
                    let sources = self.scopes.last().into_iter().flatten();
                    for source in
                        sources.filter(|it| of.as_ref().is_none_or(|of| of.to_lowercase() == it.alias))
                    {
                        let columns = source.columns.iter().cloned();
                        outputs.extend(
                            columns.map(|(name, kind, place)| (name, Bound::slot(kind, source.slot, place))),
                        );
                    }
                }
            }
        }
        Ok(outputs.into_iter().unzip())
    }

    /// The rows of a query in `FROM`. It is run at once, so it cannot name the columns around it.
    pub fn derived(&mut self, query: &Query) -> Outcome<Arc<Table>> {
        let scopes = std::mem::take(&mut self.scopes);
        let plan = rules::nested(query).and_then(|()| self.query(query));
        self.scopes = scopes;
        let plan = plan?;
        rules::named(&plan.columns)?;
        let columns = plan.columns.iter().map(|(name, kind)| Column::new(name, *kind)).collect();
        temporary(columns, plan.rows(&mut Frame::new())?)
    }

    fn scan(&mut self, from: &From) -> Outcome<Scan> {
        let table = match &from.origin {
            Origin::Table(name) => self.table(name)?,
            Origin::Query(query) => self.derived(query)?,
            Origin::Series(first, last) => {
                let (first, last) = (self.count(&Some(first.clone()))?, self.count(&Some(last.clone()))?);
                let rows = (first.unwrap_or(0)..=last.unwrap_or(0)).map(|value| vec![value.into()]);
                temporary(vec![Column::new("value", Base::Int.into())], rows.collect())?
            }
        };
        let slot = self.add_source(from.alias.as_ref().unwrap_or(&table.name), &table);
        let on = from.on.as_ref().map(|on| self.test(on)).transpose()?;
        let mut scan = Scan { outer: from.outer, on, ..Scan::new(table, slot) };
        self.find_seeks(&mut scan, from.on.as_ref())?;
        Ok(scan)
    }

    fn table(&mut self, name: &[String]) -> Outcome<Arc<Table>> {
        let context =
            if name.len() == 3 { Rc::new(self.session.context_of(name)?) } else { self.context.clone() };
        if let Some(view) = views::find(&context, name)? {
            return Ok(Arc::new(view));
        }
        let database = &context.database;
        let table = database.table(name)?;
        database.require(&context.user, "SELECT", table.id)?;
        if self.session.snapshot_isolation && !database.allows_snapshot {
            return fail(
                3952,
                format!("Snapshot isolation is not allowed in the database '{}'.", database.name),
            );
        }
        self.reads_data |= table.schema != "cdc" || table.name.ends_with("_CT");
        table.query.as_ref().map_or_else(|| Ok(table.clone()), |query| self.derived(query))
    }

    pub fn find_seeks(&mut self, scan: &mut Scan, condition: Option<&Expr>) -> Outcome {
        match condition {
            Some(Expr::And(parts)) => parts.iter().try_for_each(|part| self.find_seeks(scan, Some(part)))?,
            Some(Expr::Compare(operator, left, right)) => {
                let mirrored = (*operator == "=").then_some((right, left));
                for (column, value) in [(left, right)].into_iter().chain(mirrored) {
                    let Expr::Column(name) = &**column else { continue };
                    let (kind, slot, place) = self.resolve(name)?;
                    let outer = self.highest.take();
                    let value = self.scalar(value)?;
                    let is_known = self.highest.is_none_or(|highest| highest < scan.slot);
                    self.highest = self.highest.max(outer);
                    let is_first = slot == scan.slot && scan.table.order.first() == Some(&place);
                    if is_known && is_first && kind.is_text() == value.kind.is_text() {
                        scan.seeks.push((operator, value));
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }
}
