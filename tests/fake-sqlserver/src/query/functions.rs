//! Built-in functions over values.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::expression::{Binder, Bound, arithmetic, comparison};
use super::rules::AGGREGATES;
use super::syntax::Expr;
use crate::data::cast::cast;
use crate::data::time::{self, DAY, MINUTE, SECOND};
use crate::data::types::{Base, MAX, Type};
use crate::data::value::Value;
use crate::error::{Outcome, fail, fault, unsupported};

/// A function of the values of `arguments`.
pub fn lenient(
    kind: impl Into<Type>,
    arguments: Vec<Bound>,
    compute: impl Fn(&[Value]) -> Outcome<Value> + 'static,
) -> Bound {
    Bound::new(kind, move |frame| {
        compute(&arguments.iter().map(|it| it.get(frame)).collect::<Outcome<Vec<_>>>()?)
    })
}

/// One that is NULL if an argument is.
pub fn strict(
    kind: impl Into<Type>,
    arguments: Vec<Bound>,
    compute: impl Fn(&[Value]) -> Outcome<Value> + 'static,
) -> Bound {
    lenient(kind, arguments, move |values| {
        if values.iter().any(Value::is_null) { Ok(Value::Null) } else { compute(values) }
    })
}

pub fn text(value: &Value) -> String {
    value.text().unwrap_or_default()
}

fn units(value: &Value) -> &[u16] {
    if let Value::Text(units) = value { units } else { &[] }
}

fn count(value: &Value) -> usize {
    value.int().unwrap_or(0).max(0) as usize
}

fn ticks(value: &Value) -> (i64, i16) {
    if let Value::Time(ticks, offset) = value { (*ticks, *offset) } else { (0, 0) }
}

fn unit(name: &Value) -> Outcome<i64> {
    let known = [("day", DAY), ("hour", 60 * MINUTE), ("minute", MINUTE), ("second", SECOND)];
    let mut known = known.into_iter().chain([("millisecond", 10_000), ("microsecond", 10)]);
    known
        .find(|it| it.0 == text(name))
        .map_or_else(|| unsupported(format!("the unit {}", text(name))), |it| Ok(it.1))
}

/// A function that makes text of text. Only `(max)` arguments give more than 8000 bytes.
fn of_text(arguments: Vec<Bound>, compute: impl Fn(&[Value]) -> Vec<u16> + 'static) -> Bound {
    let wide = arguments.iter().any(|it| it.kind.is_wide());
    let (base, most) = if wide { (Base::NVarChar, 4000) } else { (Base::VarChar, 8000) };
    let length = if arguments.iter().any(|it| it.kind.is_max()) { MAX } else { most };
    let kind = Type { collation: arguments[0].kind.collation, ..Type::sized(base, length) };
    strict(Base::NVarChar, arguments, move |values| Ok(Value::Text(compute(values).into()))).to(kind)
}

fn as_text(value: &Bound) -> Bound {
    if value.kind.is_text() { value.clone() } else { value.clone().to(Type::sized(Base::VarChar, 8000)) }
}

fn first_present(kind: Type, values: Vec<Bound>) -> Bound {
    lenient(kind, values, |values| Ok(values.iter().find(|it| !it.is_null()).cloned().into()))
}

impl Binder<'_> {
    pub fn call(&mut self, name: &str, arguments: &[Expr]) -> Outcome<Bound> {
        if let (true, [argument]) = (AGGREGATES.contains(&name), arguments) {
            return self.aggregate(name, argument);
        }
        let all = arguments.iter().map(|it| self.scalar(it)).collect::<Outcome<Vec<_>>>()?;
        let integer = |it: &Bound| it.clone().to(Base::BigInt);
        let moment =
            |it: &Bound| if it.kind.is_temporal() { it.clone() } else { it.clone().to(Base::DateTime) };
        Ok(match (name, &all[..]) {
            ("-" | "ABS", [value]) => {
                let (kind, always) = (value.kind, name == "-");
                strict(kind, all, move |it| match it[0] {
                    Value::Int(number) => Ok(Value::Int(if always { -number } else { number.abs() })),
                    Value::Decimal(digits, scale) => {
                        Ok(Value::Decimal(if always { -digits } else { digits.abs() }, scale))
                    }
                    Value::Float(number) => Ok(Value::Float(if always { -number } else { number.abs() })),
                    _ => fail(8117, format!("Operand data type {} is invalid.", kind.name())),
                })
            }
            ("COALESCE", [_, _, ..]) => {
                let (kind, values) = Bound::unify(all);
                first_present(kind, values)
            }
            ("ISNULL", [value, other]) => {
                first_present(value.kind, vec![value.clone(), other.clone().to(value.kind)])
            }
            ("NULLIF", [value, other]) => {
                let (equal, value) = (comparison("=", value.clone(), other.clone())?, value.clone());
                Bound::new(value.kind, move |frame| {
                    if equal(frame)? == Some(true) { Ok(Value::Null) } else { value.get(frame) }
                })
            }
            ("CHOOSE", [index, choices @ ..]) => {
                let (index, (kind, choices)) = (integer(index), Bound::unify(choices.to_vec()));
                Bound::new(kind, move |frame| {
                    let chosen = choices.get(count(&index.get(frame)?).wrapping_sub(1));
                    chosen.map_or(Ok(Value::Null), |it| it.get(frame))
                })
            }
            ("DATALENGTH", [value]) => {
                let kind = value.kind;
                strict(if kind.is_max() { Base::BigInt } else { Base::Int }, all, move |it| {
                    Ok(it[0].length(&kind).into())
                })
            }
            ("LEN" | "UPPER" | "LOWER" | "LEFT" | "RIGHT", [value, ..]) if value.kind.is_legacy_large() => {
                return fail(
                    8116,
                    format!("Argument data type {} is invalid for {name}.", value.kind.name()),
                );
            }
            ("LEN", [value]) => strict(Base::Int, vec![as_text(value)], |it| {
                Ok(units(&it[0]).iter().rposition(|&unit| unit != 32).map_or(0, |at| at + 1).into())
            }),
            ("CONCAT", [_, _, ..]) => {
                let part = |it: &Bound| {
                    let kind = as_text(it).kind;
                    first_present(kind, vec![as_text(it), Bound::constant(kind, "".into())])
                };
                of_text(all.iter().map(part).collect(), |it| it.iter().flat_map(units).copied().collect())
            }
            ("UPPER", [it]) => {
                of_text(vec![as_text(it)], |it| text(&it[0]).to_uppercase().encode_utf16().collect())
            }
            ("LOWER", [it]) => {
                of_text(vec![as_text(it)], |it| text(&it[0]).to_lowercase().encode_utf16().collect())
            }
            ("REPLICATE", [it, times]) => {
                of_text(vec![as_text(it), integer(times)], |it| units(&it[0]).repeat(count(&it[1])))
            }
            ("LEFT", [it, length]) => of_text(vec![as_text(it), integer(length)], |it| {
                units(&it[0]).iter().take(count(&it[1])).copied().collect()
            }),
            ("RIGHT", [it, length]) => of_text(vec![as_text(it), integer(length)], |it| {
                units(&it[0])[units(&it[0]).len().saturating_sub(count(&it[1]))..].to_vec()
            }),
            ("SUBSTRING", [it, start, length]) if it.kind.is_text() => {
                of_text(vec![it.clone(), integer(start), integer(length)], |it| {
                    units(&it[0])
                        .iter()
                        .skip(count(&it[1]).saturating_sub(1))
                        .take(count(&it[2]))
                        .copied()
                        .collect()
                })
            }
            ("SUBSTRING", [it, start, length]) => strict(
                Type::sized(Base::VarBinary, it.kind.length),
                vec![it.clone(), integer(start), integer(length)],
                |it| match &it[0] {
                    Value::Bytes(bytes) => Ok(Value::Bytes(
                        bytes
                            .iter()
                            .skip(count(&it[1]).saturating_sub(1))
                            .take(count(&it[2]))
                            .copied()
                            .collect(),
                    )),
                    _ => fail(8116, "Argument 1 of SUBSTRING is neither text nor binary."),
                },
            ),
            ("REPLACE", [_, _, _]) => of_text(all.iter().map(as_text).collect(), |it| {
                text(&it[0]).replace(&text(&it[1]), &text(&it[2])).encode_utf16().collect()
            }),
            ("QUOTENAME", [_] | [_, _]) => strict(Type::sized(Base::NVarChar, 258), all, |it| {
                let (open, close) =
                    it.get(1).map_or(("[".into(), "]".into()), |mark| (text(mark), text(mark)));
                Ok(format!("{open}{}{close}", text(&it[0]).replace(&close, &close.repeat(2))).into())
            }),
            ("NCHAR" | "CHAR", [code]) => {
                let kind = Type::sized(if name == "CHAR" { Base::VarChar } else { Base::NVarChar }, 1);
                strict(kind, vec![integer(code)], |it| Ok(Value::Text([count(&it[0]) as u16].into())))
            }
            ("NEWID", []) => {
                Bound::new(Base::Guid, |_| Ok(Value::Bytes(fastrand::u128(..).to_le_bytes().into())))
            }
            ("CHECKSUM", [_, ..]) => {
                let kinds: Vec<Type> = all.iter().map(|it| it.kind).collect();
                lenient(Base::Int, all, move |values| {
                    let mut hasher = DefaultHasher::new();
                    values
                        .iter()
                        .zip(&kinds)
                        .for_each(|(value, kind)| value.sort_key(kind).hash(&mut hasher));
                    Ok((hasher.finish() as i32).into())
                })
            }
            ("SQL_VARIANT_PROPERTY", [value, property]) => {
                strict(Base::Variant, vec![value.clone().to(Base::Variant), property.clone()], |it| match &it
                    [0]
                {
                    Value::Variant(inner) if text(&it[1]).eq_ignore_ascii_case("BaseType") => {
                        cast(inner.0.name().into(), &Type::sized(Base::NVarChar, 128), &Base::Variant.into())
                    }
                    _ => unsupported(format!("the property {}", text(&it[1]))),
                })
            }
            ("DATEADD", [part, amount, start]) => {
                let kind = moment(start).kind;
                strict(kind, vec![part.clone(), integer(amount), moment(start)], move |it| {
                    let (start, offset) = ticks(&it[2]);
                    let moved = time::fit(start + it[1].int().unwrap_or(0) * unit(&it[0])?, &kind);
                    Ok(Value::Time(
                        moved.ok_or_else(|| fault(517, "Adding a value caused an overflow."))?,
                        offset,
                    ))
                })
            }
            ("DATEDIFF", [part, start, end]) => {
                strict(Base::Int, vec![part.clone(), moment(start), moment(end)], |it| {
                    Ok((ticks(&it[2]).0 / unit(&it[0])? - ticks(&it[1]).0 / unit(&it[0])?).into())
                })
            }
            ("DATEPART", [_, _]) => strict(Base::Int, all, |it| match text(&it[0]).as_str() {
                "tzoffset" => Ok(i32::from(ticks(&it[1]).1).into()),
                other => unsupported(format!("the date part {other}")),
            }),
            _ => return self.metadata(name, all),
        })
    }

    fn aggregate(&mut self, name: &str, argument: &Expr) -> Outcome<Bound> {
        let (slot, mut all) =
            self.aggregates.take().ok_or_else(|| fault(147, "An aggregate may not appear here."))?;
        let argument = self.scalar(argument)?;
        let kind = match name {
            "COUNT" => Base::Int.into(),
            "COUNT_BIG" => Base::BigInt.into(),
            _ if argument.kind.base == Base::Bit => {
                return fail(8117, format!("Operand data type bit is invalid for {name}."));
            }
            "SUM" if argument.kind.is_integer() => argument.kind.common(Base::Int.into()),
            "SUM" if argument.kind.is_exact() => Type::decimal(38, argument.kind.scale),
            _ => argument.kind,
        };
        all.push((name.into(), if name.starts_with("COUNT") { argument } else { argument.to(kind) }));
        let result = Bound::slot(kind, slot, all.len() - 1);
        self.aggregates = Some((slot, all));
        Ok(result)
    }
}

/// An aggregate's value so far, with one more that is not NULL.
pub fn accumulate(name: &str, kind: Type, so_far: Value, next: Value) -> Outcome<Value> {
    Ok(match name {
        "COUNT" | "COUNT_BIG" => Value::Int(so_far.int().unwrap_or(0) + 1),
        _ if so_far.is_null() => next,
        "SUM" => arithmetic("+", Bound::constant(kind, so_far), Bound::constant(kind, next))?
            .get(&mut Vec::new())?,
        _ if next.compare(&so_far, &kind).is_gt() == (name == "MAX") => next,
        _ => so_far,
    })
}
