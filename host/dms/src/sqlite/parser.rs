//! SQLite's grammar of expressions, with its precedence. `sqlparser` has another for `||` and the bit operators.

use weir_core::{Error, Result, names};

use super::expression::Expression::{self, Call, Constant};
use super::functions::{ANY, NAMED};
use super::tokens::{self, Token};
use super::value::Value;

const MOST_BYTES: usize = 32 << 10;
/// DataFusion's parser takes little more.
const MOST_DEPTH: usize = 36;
/// The variable that `operation_indicator` reads: 0 for a delete, 1 for an update, else 2.
pub const INDICATOR: &str = " operation";

/// From the loosest. `NOT` stands before the third.
const LEVELS: [&[&str]; 8] = [
    &["OR"],
    &["AND"],
    &["=", "==", "<>", "!="],
    &["<", "<=", ">", ">="],
    &["&", "|", "<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
    &["||"],
];
const EQUALITY: usize = 2;

struct Parser<'a> {
    tokens: Vec<(Token, &'a str)>,
    next: usize,
    depth: usize,
    /// A test that the next operator takes as its left side.
    done: Option<Expression>,
}

fn mistake(why: &str, rest: &str) -> Error {
    let place = if rest.is_empty() { "its end".into() } else { names::excerpt(rest.as_bytes()) };
    Error::new("syntax", format!("in the expression, at {place}: {why}"))
}

fn too_deep() -> Error {
    Error::new(
        "limit",
        format!("the expression is nested more than {MOST_DEPTH} deep, or has over {} parts", MOST_BYTES / 4),
    )
    .fix("simplify it")
}

/// What is compared several times may be written out for each, so the text's length does not bound it.
fn checked(it: Expression) -> Result<Expression> {
    if it.depth() > MOST_DEPTH || it.size() > MOST_BYTES / 4 { Err(too_deep()) } else { Ok(it) }
}

pub fn parse(text: &str) -> Result<Expression> {
    if text.len() > MOST_BYTES {
        return Err(Error::new("limit", format!("the expression is longer than {} KiB", MOST_BYTES >> 10)));
    }
    let tokens = tokens::split(text).map_err(|(why, rest)| mistake(&why, rest))?;
    let mut parser = Parser { tokens, next: 0, depth: 0, done: None };
    let parsed = parser.expression()?;
    if parser.tokens[parser.next].0 == Token::End { Ok(parsed) } else { Err(parser.expected("an operator")) }
}

fn negated_if(negated: bool, test: Expression) -> Expression {
    if negated { Call("NOT", vec![test]) } else { test }
}

/// A `CAST` makes what it is compared with lean to its own type.
fn leaning(own: Expression, other: &Expression) -> Expression {
    let affinity = |it: &Expression| match it {
        Call("AS INTEGER" | "AS REAL" | "AS NUMERIC", _) => Some(true),
        Call("AS TEXT" | "AS BLOB", _) => Some(false),
        _ => None,
    };
    match (affinity(&own), affinity(other)) {
        (None | Some(false), Some(true)) => Call("LEANING NUMERIC", vec![own]),
        (None, Some(false)) if matches!(other, Call("AS TEXT", _)) => Call("LEANING TEXT", vec![own]),
        _ => own,
    }
}

fn comparison(name: &'static str, a: Expression, b: Expression) -> Expression {
    Call(name, vec![leaning(a.clone(), &b), leaning(b, &a)])
}

/// Whether `subject` would have to lean to one of the `others`, and so be compared with each by itself.
fn must_lean(subject: &Expression, others: &[Expression]) -> bool {
    others.iter().any(|other| leaning(subject.clone(), other).depth() > subject.depth())
}

impl Parser<'_> {
    fn expected(&self, what: &str) -> Error {
        mistake(&format!("expected {what}"), self.tokens[self.next].1)
    }

    fn eat(&mut self, words: &str) -> bool {
        let is_at = |(word, at): (&str, usize)| matches!(self.tokens.get(at), Some((Token::Word(own), _)) if own == word);
        let found = words.split(' ').zip(self.next..).all(is_at);
        self.next += if found { words.split(' ').count() } else { 0 };
        found
    }

    fn expect(&mut self, word: &str) -> Result<()> {
        if self.eat(word) { Ok(()) } else { Err(self.expected(&format!("`{word}`"))) }
    }

    fn nested(&mut self, parse: impl FnOnce(&mut Self) -> Result<Expression>) -> Result<Expression> {
        self.depth += 1;
        let parsed = if self.depth > 2 * MOST_DEPTH { return Err(too_deep()) } else { parse(self)? };
        self.depth -= 1;
        checked(parsed)
    }

    fn expression(&mut self) -> Result<Expression> {
        self.nested(|parser| parser.level(0))
    }

    fn level(&mut self, level: usize) -> Result<Expression> {
        let Some(operators) = LEVELS.get(level) else { return self.unary() };
        let mut left = self.level(level + 1)?;
        loop {
            let Some(&operator) = operators.iter().find(|operator| self.eat(operator)) else {
                match if level == EQUALITY { self.test(&left)? } else { None } {
                    Some(test) => {
                        self.done = Some(checked(test)?);
                        left = self.level(level + 1)?;
                    }
                    None => return Ok(left),
                }
                continue;
            };
            let right = self.level(level + 1)?;
            left = match (operator, left) {
                ("=" | "==", left) => checked(comparison("=", left, right))?,
                ("<>" | "!=", left) => checked(comparison("<>", left, right))?,
                ("<" | "<=" | ">" | ">=", left) => checked(comparison(operator, left, right))?,
                ("+" | "-" | "*" | "||" | "AND" | "OR", Call(same, mut chain))
                    if same == operator && chain.len() < ANY =>
                {
                    chain.push(right);
                    Call(same, chain)
                }
                (_, left) => checked(Call(operator, vec![left, right]))?,
            };
        }
    }

    /// What binds like `=`, and is not one symbol.
    fn test(&mut self, left: &Expression) -> Result<Option<Expression>> {
        let (left, operand) = (|| left.clone(), |parser: &mut Self| parser.level(EQUALITY + 1));
        let is_null = || Call("IS", vec![left(), Constant(Value::Null)]);
        if self.eat("ISNULL") {
            return Ok(Some(is_null()));
        } else if self.eat("NOTNULL") || self.eat("NOT NULL") {
            return Ok(Some(negated_if(true, is_null())));
        } else if self.eat("IS") {
            let negated = self.eat("NOT") != self.eat("DISTINCT FROM");
            let (start, right) = (self.next, operand(self)?);
            let is_bracket = |it: &&Token| matches!(it, Token::Word(word) if word == "(" || word == ")");
            let mut words = self.tokens[start..self.next].iter().map(|it| &it.0).filter(|it| !is_bracket(it));
            let test = match (words.next(), words.next()) {
                (Some(Token::Word(word)), None) if word == "TRUE" => Call("IS TRUE", vec![left()]),
                (Some(Token::Word(word)), None) if word == "FALSE" => Call("IS FALSE", vec![left()]),
                _ => comparison("IS", left(), right),
            };
            return Ok(Some(negated_if(negated, test)));
        }
        let negated = self.eat("NOT");
        let test = match ["IN", "BETWEEN", "LIKE", "GLOB"].into_iter().find(|word| self.eat(word)) {
            Some("IN") => {
                self.expect("(")?;
                let items = self.list()?.into_iter().map(|item| leaning(Call("ITSELF", vec![item]), &left()));
                Call("IN", [left()].into_iter().chain(items).collect())
            }
            Some("BETWEEN") => {
                let ends = [
                    self.nested(|parser| parser.level(EQUALITY))?,
                    self.expect("AND").and_then(|()| operand(self))?,
                ];
                let (leans, [low, high]) = (must_lean(&left(), &ends), ends);
                if leans {
                    Call("AND", vec![comparison(">=", left(), low), comparison("<=", left(), high)])
                } else {
                    Call("BETWEEN", vec![left(), leaning(low, &left()), leaning(high, &left())])
                }
            }
            Some(name) => {
                let (pattern, has_escape) = (operand(self)?, name == "LIKE" && self.eat("ESCAPE"));
                let escape = has_escape.then(|| operand(self)).transpose()?;
                Call(name, [left(), pattern].into_iter().chain(escape).collect())
            }
            None if negated => return Err(self.expected("IN, BETWEEN, LIKE, GLOB or NULL")),
            None => return Ok(None),
        };
        Ok(Some(negated_if(negated, test)))
    }

    fn unary(&mut self) -> Result<Expression> {
        if let Some(test) = self.done.take() {
            return Ok(test);
        }
        let Some(operator) = ["-", "+", "~", "NOT"].into_iter().find(|operator| self.eat(operator)) else {
            return self.primary();
        };
        let rest = self.tokens[self.next].1.strip_prefix("9223372036854775808");
        let is_least =
            rest.is_some_and(|rest| !rest.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '.'));
        let operand =
            self.nested(|parser| if operator == "NOT" { parser.level(EQUALITY) } else { parser.unary() })?;
        Ok(match operator {
            "-" if is_least => Constant(Value::Integer(i64::MIN)),
            "-" => Call("-", vec![Constant(Value::Integer(0)), operand]),
            "+" => Call("ITSELF", vec![operand]),
            _ => Call(operator, vec![operand]),
        })
    }

    /// Up to and with its `)`.
    fn list(&mut self) -> Result<Vec<Expression>> {
        let mut items = Vec::new();
        while !self.eat(")") {
            if items.len() >= ANY - 1 || !(items.is_empty() || self.eat(",")) {
                return Err(self.expected(if items.len() >= ANY - 1 {
                    "a shorter list"
                } else {
                    "`,` or `)`"
                }));
            }
            items.push(self.expression()?);
        }
        Ok(items)
    }

    fn primary(&mut self) -> Result<Expression> {
        let (token, rest) = self.tokens[self.next].clone();
        self.next += usize::from(token != Token::End);
        let word = match token {
            Token::Literal(value) => return Ok(Constant(value)),
            Token::Variable(name) => return Ok(Expression::Variable(name)),
            Token::Word(word) => word,
            Token::End => return Err(self.expected("a value")),
        };
        match &*word {
            "(" => self.expression().and_then(|inner| self.expect(")").map(|()| inner)),
            "NULL" => Ok(Constant(Value::Null)),
            "TRUE" | "FALSE" => Ok(Constant(Value::flag(Some(word == "TRUE")))),
            "CURRENT_DATE" => Ok(Call("date", Vec::new())),
            "CURRENT_TIME" => Ok(Call("time", Vec::new())),
            "CURRENT_TIMESTAMP" => Ok(Call("datetime", Vec::new())),
            "CASE" => self.case(),
            "CAST" => self.cast(),
            _ if word.starts_with(char::is_alphabetic) && self.eat("(") => self.call(&word.to_lowercase()),
            _ => {
                Err(mistake("expected a value", rest).fix("a column is written $name, and text 'in quotes'"))
            }
        }
    }

    fn case(&mut self) -> Result<Expression> {
        let is_searched = matches!(&self.tokens[self.next].0, Token::Word(word) if word == "WHEN");
        let subject = (!is_searched).then(|| self.expression()).transpose()?;
        let (mut tests, mut branches) = (Vec::new(), Vec::new());
        while tests.len() < ANY - 1 && self.eat("WHEN") {
            tests.push(self.expression()?);
            branches.push(self.expect("THEN").and_then(|()| self.expression())?);
        }
        if tests.is_empty() {
            return Err(self.expected("`WHEN`"));
        } else if self.eat("WHEN") {
            return Err(self.expected("fewer branches"));
        }
        let other = if self.eat("ELSE") { self.expression()? } else { Constant(Value::Null) };
        let which = match subject {
            None => Call("WHEN", tests),
            Some(it) if must_lean(&it, &tests) => {
                Call("WHEN", tests.into_iter().map(|test| comparison("=", it.clone(), test)).collect())
            }
            Some(it) => Call(
                "WHEN EQUAL",
                [it.clone()].into_iter().chain(tests.into_iter().map(|test| leaning(test, &it))).collect(),
            ),
        };
        self.expect("END").map(|()| Expression::Case(which.into(), branches, other.into()))
    }

    fn cast(&mut self) -> Result<Expression> {
        let (value, mut name) = (self.expect("(").and_then(|()| self.expression())?, String::new());
        self.expect("AS")?;
        while let (Token::Word(word), _) = &self.tokens[self.next]
            && word.starts_with(char::is_alphabetic)
        {
            (name, self.next) = (format!("{name} {word}"), self.next + 1);
        }
        if self.eat("(") {
            self.list()?;
        }
        let kinds: [(&[&str], _); 4] = [
            (&["INT"], "AS INTEGER"),
            (&["CHAR", "CLOB", "TEXT"], "AS TEXT"),
            (&["BLOB"], "AS BLOB"),
            (&["REAL", "FLOA", "DOUB"], "AS REAL"),
        ];
        let kind = kinds.into_iter().find(|(parts, _)| parts.iter().any(|part| name.contains(part)));
        self.expect(")").map(|()| Call(kind.map_or("AS NUMERIC", |it| it.1), vec![value]))
    }

    fn call(&mut self, name: &str) -> Result<Expression> {
        const OWN: &str = "operation_indicator";
        let arguments = self.list()?;
        let function = NAMED.iter().find(|function| function.name == name);
        match function {
            Some(_)
                if name == "iif"
                    && let [test, yes, no] = &arguments[..] =>
            {
                Ok(Expression::Case(
                    Call("WHEN", vec![test.clone()]).into(),
                    vec![yes.clone()],
                    no.clone().into(),
                ))
            }
            Some(it) if it.arguments.contains(&arguments.len()) => Ok(Call(it.name, arguments)),
            None if name == OWN && arguments.len() == 3 => Ok(Expression::Case(
                Expression::Variable(INDICATOR.into()).into(),
                arguments,
                Constant(Value::Null).into(),
            )),
            None if name != OWN => {
                Err(Error::unknown("function", name, NAMED.iter().map(|it| it.name).chain([OWN])))
            }
            _ => Err(Error::new("syntax", format!("{name}() does not take {} argument(s)", arguments.len()))),
        }
    }
}
