//! A parsed expression, and its translation to DataFusion's SQL.

use weir_core::names::literal;
use weir_core::{Error, Result};

use super::functions::Function;
use super::value::Value;
use super::{STORE, Target, VALUE};

#[derive(Debug, Clone)]
pub enum Expression {
    Constant(Value<'static>),
    /// What follows a `$`.
    Variable(String),
    /// DataFusion's SQL for a column, or for something about the change.
    Sql(String),
    Call(&'static str, Vec<Self>),
    /// What gives the number of a branch, the branches, and the one for when it gives NULL.
    Case(Box<Self>, Vec<Self>, Box<Self>),
}

impl Expression {
    pub fn text(text: &str) -> Self {
        Self::Constant(Value::text(text.to_owned()))
    }

    fn parts(&self) -> Vec<&Self> {
        match self {
            Self::Call(_, arguments) => arguments.iter().collect(),
            Self::Case(which, branches, other) => [&**which, other].into_iter().chain(branches).collect(),
            _ => Vec::new(),
        }
    }

    /// In the calls that it is translated to.
    pub fn depth(&self) -> usize {
        self.parts().into_iter().map(Self::depth).max().unwrap_or(0)
            + 1
            + usize::from(matches!(self, Self::Case(..)))
    }

    pub fn size(&self) -> usize {
        1 + self.parts().into_iter().map(Self::size).sum::<usize>()
    }

    pub fn variables(&self) -> Vec<&str> {
        let Self::Variable(name) = self else {
            return self.parts().into_iter().flat_map(Self::variables).collect();
        };
        vec![name]
    }

    /// Puts in what its variables stand for, and works out what is then constant.
    pub fn bind(&self, meaning: &dyn Fn(&str) -> Result<Self>) -> Result<Self> {
        let all = |parts: &[Self]| parts.iter().map(|part| part.bind(meaning)).collect::<Result<Vec<_>>>();
        Ok(match self {
            Self::Variable(name) => meaning(name)?,
            Self::Call(name, arguments) => {
                let function =
                    Function::find(name).ok_or_else(|| Error::bug(format!("no function {name}")))?;
                let arguments = all(arguments)?;
                let constant =
                    |it: &Self| if let Self::Constant(value) = it { Some(value.clone()) } else { None };
                let values: Option<Vec<Value>> = arguments.iter().map(constant).collect();
                let value =
                    values.filter(|it| function.is_steady(it)).and_then(|it| function.apply(&it).ok());
                value
                    .filter(|it| it.as_bytes().len() <= 4096)
                    .map_or(Self::Call(name, arguments), Self::Constant)
            }
            Self::Case(which, branches, other) => match which.bind(meaning)? {
                Self::Constant(Value::Integer(at)) => {
                    branches.get(at as usize).unwrap_or(other).bind(meaning)?
                }
                Self::Constant(_) => other.bind(meaning)?,
                which => Self::Case(which.into(), all(branches)?, other.bind(meaning)?.into()),
            },
            other => other.clone(),
        })
    }

    fn sql(&self) -> String {
        // A CASE needs branches of one type.
        let tagged = |it: &Self| match it {
            Self::Call(..) | Self::Case(..) => it.sql(),
            _ => Self::Call("ITSELF", vec![it.clone()]).sql(),
        };
        match self {
            Self::Constant(Value::Null) | Self::Variable(_) => "NULL".into(),
            Self::Constant(Value::Integer(integer)) => format!("'{integer}'::BIGINT"),
            Self::Constant(Value::Real(real)) => format!("'{real:e}'::DOUBLE"),
            Self::Constant(Value::Text(text)) => literal(text),
            Self::Constant(Value::Decimal(digits)) => {
                Self::Call("EXACT NUMBER", vec![Self::text(digits)]).sql()
            }
            Self::Constant(Value::Blob(bytes)) => format!("X'{}'", hex::encode(bytes)),
            Self::Sql(sql) => sql.clone(),
            Self::Call(name, arguments) => {
                let arguments: String = arguments.iter().map(|it| format!(", {}", it.sql())).collect();
                format!("{VALUE}({}{arguments})", literal(name))
            }
            Self::Case(which, branches, other) => {
                let branches: String = branches
                    .iter()
                    .zip(0..)
                    .map(|(it, at)| format!(" WHEN {at} THEN {}", tagged(it)))
                    .collect();
                format!("CASE {}{branches} ELSE {} END", which.stored_as(Target::BIGINT), tagged(other))
            }
        }
    }

    /// It must be bound.
    pub fn stored_as(&self, target: Target) -> String {
        format!("{STORE}('{target}', {})", self.sql())
    }
}
