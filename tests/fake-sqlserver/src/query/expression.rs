//! Gives an expression its type, and turns it into a closure over the present rows.

use std::cmp::Ordering;
use std::rc::Rc;

use super::rules;
use super::syntax::{Expr, TypeName};
use crate::data::cast::{self, cast};
use crate::data::collation::{self, Collation};
use crate::data::table::Table;
use crate::data::types::{Base, MAX, Type};
use crate::data::value::{Row, Value};
use crate::database::Database;
use crate::error::{Outcome, fail, fault};
use crate::session::{Context, Session};

/// The present row of each source in a statement, by slot. `None` where an outer join found none.
pub type Frame = Vec<Option<Row>>;
pub type Test = Rc<dyn Fn(&mut Frame) -> Outcome<Option<bool>>>;
type Evaluate = Rc<dyn Fn(&mut Frame) -> Outcome<Value>>;

#[derive(Clone)]
pub struct Bound {
    pub kind: Type,
    pub evaluate: Evaluate,
}

impl Bound {
    pub fn new(kind: impl Into<Type>, evaluate: impl Fn(&mut Frame) -> Outcome<Value> + 'static) -> Self {
        Self { kind: kind.into(), evaluate: Rc::new(evaluate) }
    }

    pub fn constant(kind: impl Into<Type>, value: Value) -> Self {
        Self::new(kind, move |_| Ok(value.clone()))
    }

    pub fn slot(kind: Type, slot: usize, column: usize) -> Self {
        Self::new(kind, move |frame| Ok(frame[slot].as_ref().map_or(Value::Null, |row| row[column].clone())))
    }

    pub fn get(&self, frame: &mut Frame) -> Outcome<Value> {
        (self.evaluate)(frame)
    }

    pub fn to(self, kind: impl Into<Type>) -> Self {
        let kind = kind.into();
        if self.kind == kind {
            self
        } else {
            Self::new(kind, move |frame| cast(self.get(frame)?, &self.kind, &kind))
        }
    }

    /// The type in which all meet, and each in that type.
    pub fn unify(all: Vec<Self>) -> (Type, Vec<Self>) {
        let kind = all.iter().map(|it| it.kind).reduce(Type::common).unwrap_or(Base::Null.into());
        (kind, all.into_iter().map(|it| it.to(kind)).collect())
    }
}

pub fn set(frame: &mut Frame, slot: usize, row: Option<Row>) {
    if frame.len() <= slot {
        frame.resize(slot + 1, None);
    }
    frame[slot] = row;
}

pub struct Source {
    pub alias: String,
    pub slot: usize,
    /// Each with its place in the row.
    pub columns: Vec<(String, Type, usize)>,
}

pub struct Binder<'a> {
    pub session: &'a Session,
    pub context: Rc<Context>,
    /// The sources of each query, the outermost first.
    pub scopes: Vec<Vec<Source>>,
    pub slots: usize,
    /// The highest slot that was named since this was cleared.
    pub highest: Option<usize>,
    /// Where aggregates are allowed: the slot of their results, and each with its argument.
    pub aggregates: Option<(usize, Vec<(String, Bound)>)>,
    /// Whether a table was read that is no part of the catalog.
    pub reads_data: bool,
}

impl<'a> Binder<'a> {
    pub fn new(session: &'a Session) -> Outcome<Self> {
        let (context, scopes) = (Rc::new(session.context()?), vec![Vec::new()]);
        Ok(Self { session, context, scopes, slots: 0, highest: None, aggregates: None, reads_data: false })
    }

    /// For expressions over one row of `table`, which is in the first slot.
    pub fn over(session: &'a Session, table: &Table) -> Outcome<Self> {
        let mut binder = Self::new(session)?;
        binder.add_source(&table.name, table);
        Ok(binder)
    }

    pub fn add_source(&mut self, alias: &str, table: &Table) -> usize {
        let columns = table.live().map(|(place, column)| (column.name.clone(), column.kind, place)).collect();
        let (alias, slot) = (alias.to_lowercase(), self.slots);
        if let Some(scope) = self.scopes.last_mut() {
            scope.push(Source { alias, slot, columns });
        }
        self.slots += 1;
        slot
    }

    /// With the id of its alias type, if it is one.
    pub fn type_of(&self, name: &TypeName, unstated: i32) -> Outcome<(Type, Option<i32>)> {
        let database = &self.context.database;
        match database.aliases.iter().position(|(alias, _)| alias.eq_ignore_ascii_case(&name.name)) {
            Some(at) => Ok((database.aliases[at].1, Some(Database::FIRST_ALIAS + at as i32))),
            None => Ok((
                Type { collation: database.collation, ..Type::named(&name.name, &name.arguments, unstated)? },
                None,
            )),
        }
    }

    /// The type, slot and place of a column.
    pub fn resolve(&self, name: &[String]) -> Outcome<(Type, usize, usize)> {
        let mut parts = name.iter().rev().map(|part| part.to_lowercase());
        let (wanted, alias) = (parts.next().unwrap_or_default(), parts.next());
        for scope in self.scopes.iter().rev() {
            let sources =
                scope.iter().filter(|source| alias.as_ref().is_none_or(|alias| source.alias == *alias));
            let mut found = sources.filter_map(|source| {
                let (_, kind, place) =
                    source.columns.iter().find(|column| column.0.to_lowercase() == wanted)?;
                Some((*kind, source.slot, *place))
            });
            match (found.next(), found.next()) {
                (Some(column), None) => return Ok(column),
                (Some(_), Some(_)) => return fail(209, format!("Ambiguous column name '{wanted}'.")),
                _ => {}
            }
        }
        fail(207, format!("Invalid column name '{}'.", name.join(".")))
    }

    pub fn scalar(&mut self, expr: &Expr) -> Outcome<Bound> {
        Ok(match expr {
            Expr::Literal(kind, value) if kind.base == Base::VarChar => {
                let own = Type { collation: self.context.database.collation, ..*kind };
                Bound::constant(own, cast(value.clone(), &Base::NVarChar.into(), &own)?)
            }
            Expr::Literal(kind, value) => Bound::constant(*kind, value.clone()),
            Expr::Variable(name) => match name.as_str() {
                "@@trancount" => Bound::constant(Base::Int, self.session.depth.into()),
                "@@rowcount" => Bound::constant(Base::Int, self.session.rows_affected.into()),
                "@@spid" => Bound::constant(Base::SmallInt, self.session.id.into()),
                "@@version" => {
                    Bound::constant(Base::NVarChar, "Microsoft SQL Server 2022 (simulated)".into())
                }
                _ => match self.session.variables.get(name) {
                    Some((kind, value)) => Bound::constant(*kind, value.clone()),
                    None => return fail(137, format!("Must declare the scalar variable \"{name}\".")),
                },
            },
            Expr::Column(name) => {
                let (kind, slot, place) = self.resolve(name)?;
                self.highest = self.highest.max(Some(slot));
                Bound::slot(kind, slot, place)
            }
            Expr::Arithmetic(operator, left, right) => {
                arithmetic(operator, self.scalar(left)?, self.scalar(right)?)?
            }
            Expr::Call(name, arguments) => self.call(name, arguments)?,
            Expr::Cast(inner, name) => {
                let (inner, (kind, _)) = (self.scalar(inner)?, self.type_of(name, 30)?);
                cast::permit(&inner.kind, &kind)?;
                let collation = if inner.kind.is_text() { inner.kind.collation } else { kind.collation };
                inner.to(Type { collation, ..kind })
            }
            Expr::Collate(inner, name) => {
                let inner = self.scalar(inner)?;
                if !inner.kind.is_text() {
                    return fail(
                        447,
                        format!("Expression type {} is invalid for COLLATE clause.", inner.kind.name()),
                    );
                }
                let kind = Type { collation: Collation::named(name)?, ..inner.kind };
                inner.to(kind)
            }
            Expr::Case(arms, otherwise) => {
                let tests = arms.iter().map(|(test, _)| self.test(test)).collect::<Outcome<Vec<_>>>()?;
                let results = arms.iter().map(|(_, result)| result).chain([&**otherwise]);
                let (kind, results) =
                    Bound::unify(results.map(|it| self.scalar(it)).collect::<Outcome<_>>()?);
                Bound::new(kind, move |frame| {
                    for (test, result) in tests.iter().zip(&results) {
                        if test(frame)? == Some(true) {
                            return result.get(frame);
                        }
                    }
                    results[tests.len()].get(frame)
                })
            }
            Expr::Subquery(query) => {
                let plan = self.single_column(query)?;
                Bound::new(plan.columns[0].1, move |frame| match &plan.rows(frame)?[..] {
                    [] => Ok(Value::Null),
                    [row] => Ok(row[0].clone()),
                    _ => fail(512, "Subquery returned more than 1 value."),
                })
            }
            _ => return fail(102, "Incorrect syntax: a condition stands where a value is expected."),
        })
    }

    pub fn test(&mut self, expr: &Expr) -> Outcome<Test> {
        Ok(match expr {
            Expr::Compare(operator, left, right) => {
                comparison(operator, self.scalar(left)?, self.scalar(right)?)?
            }
            Expr::And(parts) | Expr::Or(parts) => {
                let decisive = matches!(expr, Expr::Or(_));
                let parts = parts.iter().map(|part| self.test(part)).collect::<Outcome<Vec<_>>>()?;
                Rc::new(move |frame| {
                    let mut verdict = Some(!decisive);
                    for part in &parts {
                        match part(frame)? {
                            Some(value) if value == decisive => return Ok(Some(decisive)),
                            value => verdict = verdict.and(value),
                        }
                    }
                    Ok(verdict)
                })
            }
            Expr::Not(inner) => {
                let inner = self.test(inner)?;
                Rc::new(move |frame| Ok(inner(frame)?.map(|value| !value)))
            }
            Expr::IsNull(inner) => {
                let inner = self.scalar(inner)?;
                Rc::new(move |frame| Ok(Some(inner.get(frame)?.is_null())))
            }
            Expr::Like(text, pattern) => {
                let (text, pattern) = (self.scalar(text)?, self.scalar(pattern)?);
                let weights = move |it: Value, by: &Collation| match it {
                    Value::Text(units) => Some(by.weights(&units).collect::<Vec<_>>()),
                    _ => None,
                };
                Rc::new(move |frame| {
                    let by = text.kind.collation;
                    let both = weights(text.get(frame)?, by).zip(weights(pattern.get(frame)?, by));
                    Ok(both.map(|(text, pattern)| like(&text, &pattern)))
                })
            }
            Expr::InQuery(left, query) => {
                let (left, plan, slot) = (self.scalar(left)?, self.single_column(query)?, self.slots);
                self.slots += 1;
                let equal = comparison("=", left, Bound::slot(plan.columns[0].1, slot, 0))?;
                Rc::new(move |frame| {
                    let mut verdict = Some(false);
                    for row in plan.rows(frame)? {
                        set(frame, slot, Some(row.into()));
                        match equal(frame)? {
                            Some(true) => return Ok(Some(true)),
                            other => verdict = verdict.and(other),
                        }
                    }
                    Ok(verdict)
                })
            }
            Expr::Exists(query) => {
                let plan = self.query(query)?;
                Rc::new(move |frame| Ok(Some(!(plan.run)(frame, &mut |_| Ok(false))?)))
            }
            _ => {
                return fail(4145, "An expression of non-boolean type stands where a condition is expected.");
            }
        })
    }
}

/// The value of an expression that names no column.
pub fn evaluate(session: &Session, expr: &Expr) -> Outcome<(Type, Value)> {
    let bound = Binder::new(session)?.scalar(expr)?;
    Ok((bound.kind, bound.get(&mut Frame::new())?))
}

fn like(text: &[u16], pattern: &[u16]) -> bool {
    match pattern {
        [] => text.is_empty(),
        [37, rest @ ..] => (0..=text.len()).any(|skipped| like(&text[skipped..], rest)),
        [91, literal, 93, rest @ ..] => text.first() == Some(literal) && like(&text[1..], rest),
        [unit, rest @ ..] => {
            text.first().is_some_and(|it| it == unit || *unit == 95) && like(&text[1..], rest)
        }
    }
}

pub fn comparison(operator: &str, left: Bound, right: Bound) -> Outcome<Test> {
    let kind = left.kind.common(right.kind);
    rules::comparable(&kind)?;
    if [left.kind, right.kind]
        .iter()
        .any(|it| it.is_text() && ![kind.collation, collation::DEFAULT].contains(&it.collation))
        && kind.is_text()
    {
        return fail(468, "Cannot resolve the collation conflict.");
    }
    let accepted: fn(Ordering) -> bool = match operator {
        "=" => Ordering::is_eq,
        "<" => Ordering::is_lt,
        "<=" => Ordering::is_le,
        ">" => Ordering::is_gt,
        ">=" => Ordering::is_ge,
        _ => Ordering::is_ne,
    };
    let alike = kind.has_length() && left.kind.is_text() == right.kind.is_text();
    let (left, right) = if alike { (left, right) } else { (left.to(kind), right.to(kind)) };
    Ok(Rc::new(move |frame| {
        let (left, right) = (left.get(frame)?, right.get(frame)?);
        Ok((!left.is_null() && !right.is_null()).then(|| accepted(left.compare(&right, &kind))))
    }))
}

pub fn arithmetic(operator: &'static str, left: Bound, right: Bound) -> Outcome<Bound> {
    let (a, b, mut kind) = (left.kind, right.kind, left.kind.common(right.kind));
    let joins = kind.has_length() && operator == "+";
    if joins {
        let (base, most) = match kind.base {
            Base::Binary | Base::VarBinary => (Base::VarBinary, 8000),
            Base::Char | Base::VarChar => (Base::VarChar, 8000),
            _ => (Base::NVarChar, 4000),
        };
        let length = if kind.length == MAX { MAX } else { (a.length.max(0) + b.length.max(0)).min(most) };
        kind = Type { base, length, ..kind };
    } else if matches!(kind.base, Base::Decimal | Base::Numeric) {
        kind = match operator {
            "*" => Type::decimal(a.precision + b.precision + 1, a.scale + b.scale),
            "/" => Type::decimal(38, (a.scale + b.precision + 1).clamp(6, 12)),
            _ => Type::decimal(kind.precision + 1, kind.scale),
        };
    } else if !(Base::TinyInt..=Base::Float).contains(&kind.base) {
        return fail(
            8117,
            format!("Operand data type {} is invalid for the operator {operator}.", kind.name()),
        );
    }
    let operand = |it: Bound| if it.kind.is_exact() && kind.is_exact() { it } else { it.to(kind) };
    let (left, right) = (operand(left), operand(right));
    let overflow = || fault(8115, "Arithmetic overflow or division by zero.");
    Ok(Bound::new(kind, move |frame| match (left.get(frame)?, right.get(frame)?) {
        (Value::Null, _) | (_, Value::Null) => Ok(Value::Null),
        (Value::Text(a), Value::Text(b)) => {
            cast(Value::Text([a, b].concat().into()), &Base::NVarChar.into(), &kind)
        }
        (Value::Bytes(a), Value::Bytes(b)) => Ok(Value::Bytes([a, b].concat().into())),
        (Value::Float(a), Value::Float(b)) => {
            let results = [("+", a + b), ("-", a - b), ("*", a * b), ("/", a / b)];
            let result =
                results.iter().find(|it| it.0 == operator && it.1.is_finite()).ok_or_else(overflow)?;
            cast(Value::Float(result.1), &Base::Float.into(), &kind)
        }
        (a, b) => {
            let result = cast::exact_of(&a)
                .zip(cast::exact_of(&b))
                .and_then(|(a, b)| exact(operator, a, b, kind.scale));
            let (digits, scale) = result.ok_or_else(overflow)?;
            cast::to_exact(&Value::Decimal(digits, scale), &kind)
        }
    }))
}

fn exact(operator: &str, a: (i128, u8), b: (i128, u8), scale: u8) -> Option<(i128, u8)> {
    let aligned = || cast::rescale(a.0, a.1, scale).zip(cast::rescale(b.0, b.1, scale));
    let digits = match operator {
        "*" => return Some((a.0.checked_mul(b.0)?, a.1 + b.1)),
        "/" => cast::rescale(a.0, a.1, scale + b.1)?.checked_div(b.0),
        "+" => aligned().and_then(|(a, b)| a.checked_add(b)),
        "-" => aligned().and_then(|(a, b)| a.checked_sub(b)),
        "%" => aligned().and_then(|(a, b)| a.checked_rem(b)),
        "&" => Some(a.0 & b.0),
        "|" => Some(a.0 | b.0),
        _ => Some(a.0 ^ b.0),
    };
    Some((digits?, scale))
}
