//! The grammar of expressions and queries.

use crate::data::cast::parse_decimal;
use crate::data::types::{Base, MAX, Type};
use crate::data::value::Value;
use crate::error::{Outcome, fail};
use crate::parser::{Parser, Token};

#[derive(Clone, PartialEq)]
pub struct TypeName {
    pub name: String,
    pub arguments: Vec<i32>,
}

#[derive(Clone, PartialEq)]
pub enum Expr {
    Literal(Type, Value),
    Variable(String),
    Column(Vec<String>),
    Arithmetic(&'static str, Box<Expr>, Box<Expr>),
    /// The name is in upper case, with dots between its parts.
    Call(String, Vec<Expr>),
    Cast(Box<Expr>, TypeName),
    Collate(Box<Expr>, String),
    Case(Vec<(Expr, Expr)>, Box<Expr>),
    Subquery(Box<Query>),
    Compare(&'static str, Box<Expr>, Box<Expr>),
    And(Vec<Expr>),
    Or(Vec<Expr>),
    Not(Box<Expr>),
    IsNull(Box<Expr>),
    Like(Box<Expr>, Box<Expr>),
    InQuery(Box<Expr>, Box<Query>),
    Exists(Box<Query>),
}

#[derive(Clone, PartialEq)]
pub enum Item {
    /// Of one source, or of all.
    Star(Option<String>),
    Value(Expr, Option<String>),
}

#[derive(Clone, PartialEq)]
pub enum Origin {
    Table(Vec<String>),
    Query(Box<Query>),
    Series(Expr, Expr),
}

#[derive(Clone, PartialEq)]
pub struct From {
    pub origin: Origin,
    pub alias: Option<String>,
    pub outer: bool,
    pub on: Option<Expr>,
}

#[derive(Clone, Default, PartialEq)]
pub struct Select {
    pub distinct: bool,
    pub top: Option<Expr>,
    pub items: Vec<Item>,
    pub from: Vec<From>,
    pub filter: Option<Expr>,
    pub groups: Vec<Expr>,
}

#[derive(Clone, Default, PartialEq)]
pub struct Query {
    /// Joined by `UNION ALL`.
    pub selects: Vec<Select>,
    /// Each with whether it descends.
    pub order: Vec<(Expr, bool)>,
    pub offset: Option<Expr>,
    pub fetch: Option<Expr>,
}

impl Expr {
    pub fn null() -> Self {
        Self::Literal(Base::Null.into(), Value::Null)
    }

    fn compare(operator: &'static str, left: &Self, right: Self) -> Self {
        Self::Compare(operator, Box::new(left.clone()), Box::new(right))
    }

    fn negated_if(self, negated: bool) -> Self {
        if negated { Self::Not(Box::new(self)) } else { self }
    }
}

fn number(text: &str) -> Option<Expr> {
    if text.contains(['e', 'E']) {
        return Some(Expr::Literal(Base::Float.into(), Value::Float(text.parse().ok()?)));
    }
    if let Ok(small) = text.parse::<i32>() {
        return Some(Expr::Literal(Base::Int.into(), small.into()));
    }
    let (digits, scale) = parse_decimal(text)?;
    let precision = (digits.to_string().len() as u8).max(scale);
    (precision <= 38).then(|| Expr::Literal(Type::decimal(precision, scale), Value::Decimal(digits, scale)))
}

fn sized(base: Base, length: usize, most: usize) -> Type {
    Type::sized(base, if length > most { MAX } else { length.max(1) as i32 })
}

impl Parser<'_> {
    pub fn type_name(&mut self) -> Outcome<TypeName> {
        let name = self.dotted_name()?.pop().unwrap_or_default();
        let argument = |parser: &mut Self| if parser.eat("MAX") { Ok(MAX) } else { parser.integer() };
        Ok(TypeName {
            name,
            arguments: if self.sees("(") { self.enclosed_list(argument)? } else { Vec::new() },
        })
    }

    pub fn expression(&mut self) -> Outcome<Expr> {
        self.chain("OR", Expr::Or, |parser| parser.chain("AND", Expr::And, Self::predicate))
    }

    fn chain(
        &mut self,
        word: &str,
        join: fn(Vec<Expr>) -> Expr,
        part: fn(&mut Self) -> Outcome<Expr>,
    ) -> Outcome<Expr> {
        let mut parts = vec![part(self)?];
        while self.eat(word) {
            parts.push(part(self)?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { join(parts) })
    }

    fn predicate(&mut self) -> Outcome<Expr> {
        if self.eat("NOT") {
            return Ok(self.predicate()?.negated_if(true));
        }
        if self.eat("EXISTS") {
            return Ok(Expr::Exists(Box::new(self.enclosed(Self::query)?)));
        }
        let left = self.scalar()?;
        if let Some(operator) = self.one_of(&["=", "<>", "!=", "<", "<=", ">", ">="]) {
            return Ok(Expr::compare(operator, &left, self.scalar()?));
        }
        if let Some(test) = self.one_of(&["IS NULL", "IS NOT NULL"]) {
            return Ok(Expr::IsNull(Box::new(left)).negated_if(test != "IS NULL"));
        }
        let Some(test) = self.one_of(&["IN", "NOT IN", "LIKE", "NOT LIKE", "BETWEEN", "NOT BETWEEN"]) else {
            return Ok(left);
        };
        let plain = match test.trim_start_matches("NOT ") {
            "IN" if self.sees("( SELECT") => {
                Expr::InQuery(Box::new(left), Box::new(self.enclosed(Self::query)?))
            }
            "IN" => Expr::Or(self.enclosed_list(|parser| Ok(Expr::compare("=", &left, parser.scalar()?)))?),
            "LIKE" => Expr::Like(Box::new(left), Box::new(self.scalar()?)),
            _ => {
                let low = Expr::compare(">=", &left, self.scalar()?);
                self.expect("AND")?;
                Expr::And(vec![low, Expr::compare("<=", &left, self.scalar()?)])
            }
        };
        Ok(plain.negated_if(test.starts_with("NOT")))
    }

    pub fn scalar(&mut self) -> Outcome<Expr> {
        self.operations(&["+", "-", "&", "|", "^"], |parser| {
            parser.operations(&["*", "/", "%"], Self::signed)
        })
    }

    fn operations(
        &mut self,
        operators: &[&'static str],
        part: fn(&mut Self) -> Outcome<Expr>,
    ) -> Outcome<Expr> {
        let mut left = part(self)?;
        while let Some(operator) = self.one_of(operators) {
            left = Expr::Arithmetic(operator, Box::new(left), Box::new(part(self)?));
        }
        Ok(left)
    }

    pub fn signed(&mut self) -> Outcome<Expr> {
        if self.one_of(&["-", "+"]) == Some("-") {
            return Ok(Expr::Call("-".into(), vec![self.signed()?]));
        }
        let inner = self.primary()?;
        Ok(if self.eat("COLLATE") { Expr::Collate(Box::new(inner), self.name()?) } else { inner })
    }

    fn primary(&mut self) -> Outcome<Expr> {
        if self.sees("( SELECT") {
            return Ok(Expr::Subquery(Box::new(self.enclosed(Self::query)?)));
        }
        let forms = ["(", "CAST (", "CONVERT (", "CASE", "NULL", "CURRENT_TIMESTAMP", "LEFT", "RIGHT"];
        let closed = match self.one_of(&forms) {
            Some("(") => self.expression()?,
            Some("CAST (") => {
                let inner = Box::new(self.scalar()?);
                self.expect("AS")?;
                Expr::Cast(inner, self.type_name()?)
            }
            Some("CONVERT (") => {
                let kind = self.type_name()?;
                self.expect(",")?;
                Expr::Cast(Box::new(self.scalar()?), kind)
            }
            Some("CASE") => return self.case(),
            Some("NULL") => return Ok(Expr::null()),
            Some("CURRENT_TIMESTAMP") => return Ok(Expr::Call("GETDATE".into(), Vec::new())),
            Some(function) => return self.call(function.into()),
            None if self.sees_name() => {
                let name = self.dotted_name()?;
                return if self.sees("(") {
                    self.call(name.join(".").to_uppercase())
                } else {
                    Ok(Expr::Column(name))
                };
            }
            None => return self.literal(),
        };
        self.expect(")").map(|()| closed)
    }

    fn literal(&mut self) -> Outcome<Expr> {
        let literal = match self.peek() {
            Token::Variable(name) => Some(Expr::Variable(name.clone())),
            Token::Number(text) => number(text),
            Token::Bytes(bytes) => {
                Some(Expr::Literal(sized(Base::VarBinary, bytes.len(), 8000), Value::Bytes(bytes[..].into())))
            }
            Token::Text(text, wide) => {
                let (base, most) = if *wide { (Base::NVarChar, 4000) } else { (Base::VarChar, 8000) };
                Some(Expr::Literal(sized(base, text.encode_utf16().count(), most), text.as_str().into()))
            }
            _ => None,
        };
        literal.ok_or_else(|| self.unexpected()).inspect(|_| self.next += 1)
    }

    fn call(&mut self, name: String) -> Outcome<Expr> {
        if name.starts_with("COUNT") && self.eat("( * )") {
            return Ok(Expr::Call(name, vec![Expr::Literal(Base::Int.into(), 1.into())]));
        }
        let mut arguments = self.enclosed_list(Self::expression)?;
        match (name.as_str(), &mut arguments[..]) {
            ("IIF", [test, yes, no]) => {
                return Ok(Expr::Case(vec![(test.clone(), yes.clone())], Box::new(no.clone())));
            }
            ("DATEADD" | "DATEDIFF" | "DATEPART", [first, ..]) => {
                let Expr::Column(unit) = first else {
                    return fail(1023, format!("Invalid parameter 1 for {name}."));
                };
                *first = Expr::Literal(Base::NVarChar.into(), unit.concat().to_lowercase().into());
            }
            _ => {}
        }
        Ok(Expr::Call(name, arguments))
    }

    fn case(&mut self) -> Outcome<Expr> {
        let (operand, mut arms) = (if self.sees("WHEN") { None } else { Some(self.scalar()?) }, Vec::new());
        while self.eat("WHEN") {
            let test = self.expression()?;
            self.expect("THEN")?;
            let test = match &operand {
                Some(operand) => Expr::compare("=", operand, test),
                None => test,
            };
            arms.push((test, self.scalar()?));
        }
        let otherwise = self.after("ELSE", Self::scalar)?.unwrap_or_else(Expr::null);
        self.expect("END").map(|()| Expr::Case(arms, Box::new(otherwise)))
    }

    pub fn query(&mut self) -> Outcome<Query> {
        let mut query = Query { selects: vec![self.select()?], ..Query::default() };
        while self.eat("UNION ALL") {
            query.selects.push(self.select()?);
        }
        if self.eat("ORDER BY") {
            query.order =
                self.list(|parser| Ok((parser.scalar()?, parser.one_of(&["ASC", "DESC"]) == Some("DESC"))))?;
            let count = |parser: &mut Self, last| {
                parser.scalar().and_then(|count| parser.expect(last).map(|()| count))
            };
            query.offset = self.after("OFFSET", |parser| count(parser, "ROWS"))?;
            if query.offset.is_some() {
                query.fetch = self.after("FETCH NEXT", |parser| count(parser, "ROWS ONLY"))?;
            }
        }
        Ok(query)
    }

    fn select(&mut self) -> Outcome<Select> {
        self.expect("SELECT")?;
        let distinct = self.eat("DISTINCT");
        let top = self.after("TOP", |parser| match parser.peek() {
            Token::Number(_) => parser.literal(),
            _ => parser.enclosed(Self::scalar),
        })?;
        let items = self.list(Self::item)?;
        let mut from: Vec<From> = self.after("FROM", Self::source)?.into_iter().collect();
        let joins = ["JOIN", "INNER JOIN", "LEFT JOIN", "LEFT OUTER JOIN", "CROSS JOIN"];
        while let Some(join) = self.one_of(&joins) {
            let source = self.source()?;
            let on = (join != "CROSS JOIN")
                .then(|| self.expect("ON").and_then(|()| self.expression()))
                .transpose()?;
            from.push(From { outer: join.starts_with("LEFT"), on, ..source });
        }
        let filter = self.after("WHERE", Self::expression)?;
        let groups = self.after("GROUP BY", |parser| parser.list(Self::scalar))?.unwrap_or_default();
        Ok(Select { distinct, top, items, from, filter, groups })
    }

    fn alias(&mut self) -> Outcome<Option<String>> {
        (self.eat("AS") || self.sees_name()).then(|| self.name()).transpose()
    }

    fn item(&mut self) -> Outcome<Item> {
        if self.eat("*") {
            return Ok(Item::Star(None));
        }
        Ok(match self.scalar()? {
            Expr::Column(mut name) if self.eat(". *") => Item::Star(name.pop()),
            value => Item::Value(value, self.alias()?),
        })
    }

    fn source(&mut self) -> Outcome<From> {
        let origin = if self.sees("(") {
            Origin::Query(Box::new(self.enclosed(Self::query)?))
        } else if self.eat("GENERATE_SERIES") {
            match &self.enclosed_list(Self::scalar)?[..] {
                [first, last] => Origin::Series(first.clone(), last.clone()),
                _ => return Err(self.unexpected()),
            }
        } else {
            Origin::Table(self.dotted_name()?)
        };
        Ok(From { origin, alias: self.alias()?, outer: false, on: None })
    }
}
