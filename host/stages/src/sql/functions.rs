//! The functions that Weir adds to SQL.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray, TimestampMicrosecondArray,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef};
use chrono::format::{Parsed, StrftimeItems};
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, plan_datafusion_err, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature,
    Volatility,
};
use ring::hmac;
use weir_core::builder::ColumnBuilder;
use weir_core::{Located, Place, json, names, text, types};
use weir_records::convert;
use weir_records::json::{push_document, push_own};

/// A function of a value and of a constant text, which some may go without.
#[derive(Debug)]
struct Function {
    name: &'static str,
    signature: Signature,
    returns: fn(Option<&str>) -> Result<DataType>,
    apply: fn(&ArrayRef, Option<&str>) -> Result<ArrayRef>,
}

pub fn all() -> impl Iterator<Item = ScalarUDF> {
    let function = |name, least: usize, returns, apply| {
        let counts = (least..=2).map(TypeSignature::Any).collect();
        ScalarUDF::from(Function {
            name,
            signature: Signature::one_of(counts, Volatility::Immutable),
            returns,
            apply,
        })
    };
    [
        function("from_json", 2, named_type, from_json),
        function("fits_type", 2, |name| named_type(name).map(|_| DataType::Boolean), fits_type),
        function("hmac_sha256", 2, |_| Ok(DataType::Utf8), hmac_sha256),
        function("parse_timestamp", 1, |_| Ok(types::timestamp_tz()), |it, format| times(it, format, true)),
        function(
            "try_parse_timestamp",
            1,
            |_| Ok(types::timestamp_tz()),
            |it, format| times(it, format, false),
        ),
    ]
    .into_iter()
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        (self.returns)(None)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        match args.scalar_arguments.get(1).map(|given| (*given)?.try_as_str()?) {
            Some(None) => plan_err!("the second argument of {} must be text in quotes", self.name),
            given => Ok(Arc::new(Field::new(self.name, (self.returns)(given.flatten())?, true))),
        }
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let constant = match call.args.get(1) {
            Some(ColumnarValue::Scalar(constant)) => constant.try_as_str().flatten(),
            _ => None,
        };
        (self.apply)(&call.args[0].to_array(call.number_rows)?, constant).map(ColumnarValue::Array)
    }
}

fn named_type(name: Option<&str>) -> Result<DataType> {
    let place = Place { file: "".into(), line: 1, column: 1 };
    let parsed = weir_sql::parse_type(&Located { value: name.unwrap_or_default().into(), place });
    parsed.map_err(|error| {
        plan_datafusion_err!(
            "{}",
            [Some(&error.message), error.fix.as_ref()]
                .into_iter()
                .flatten()
                .cloned()
                .collect::<Vec<_>>()
                .join("; ")
        )
    })
}

fn failed(error: weir_core::Error) -> DataFusionError {
    exec_datafusion_err!("{}", error.message)
}

/// Bytes that are not UTF-8 fail, where a lenient cast would make them NULL.
fn texts(values: &ArrayRef) -> Result<StringArray> {
    let texts = types::cast_exactly(values, &DataType::Utf8).map_err(DataFusionError::Execution)?;
    Ok(texts.as_string().clone())
}

fn from_json(values: &ArrayRef, name: Option<&str>) -> Result<ArrayRef> {
    let mut column = ColumnBuilder::new(&named_type(name)?, values.len());
    for document in &texts(values)? {
        let Some(document) = document.map(str::as_bytes) else {
            column.push_null();
            continue;
        };
        push_document(&mut column, document).map_err(|_| {
            exec_datafusion_err!(
                "{} is not JSON that fits {}",
                names::excerpt(document),
                name.unwrap_or_default()
            )
        })?;
    }
    column.finish().map_err(failed)
}

fn fits_type(values: &ArrayRef, name: Option<&str>) -> Result<ArrayRef> {
    let (wanted, own) = (named_type(name)?, values.data_type());
    if types::wider(own, &wanted).as_ref() == Some(&wanted) || own.is_null() {
        return Ok(Arc::new(BooleanArray::from(vec![true; values.len()])));
    }
    let (mut column, mut verdicts) = (ColumnBuilder::new(&wanted, 1), Vec::new());
    if wanted.is_nested() && !own.is_nested() {
        for document in &texts(values)? {
            column.truncate(0);
            verdicts.push(document.is_none_or(|it| push_document(&mut column, it.as_bytes()).is_ok()));
        }
    } else {
        let row = |row: &str| {
            column.truncate(0);
            verdicts.push(push_own(&mut column, &row[r#"{"":"#.len()..row.len() - 1]).is_ok());
        };
        json::for_each_row(&RecordBatch::try_from_iter([("", values.clone())])?, row).map_err(failed)?;
    }
    Ok(Arc::new(BooleanArray::from(verdicts)))
}

fn hmac_sha256(values: &ArrayRef, secret: Option<&str>) -> Result<ArrayRef> {
    let key = hmac::Key::new(hmac::HMAC_SHA256, secret.unwrap_or_default().as_bytes());
    let sign = |text: &str| hex::encode(hmac::sign(&key, text.as_bytes()));
    Ok(Arc::new(texts(values)?.iter().map(|text| text.map(sign)).collect::<StringArray>()))
}

fn times(values: &ArrayRef, format: Option<&str>, strict: bool) -> Result<ArrayRef> {
    let to = types::timestamp_tz();
    if values.data_type().is_temporal()
        && let Some(times) = convert::exactly(&cast(values, &to)?, &to)
    {
        return Ok(times);
    }
    let time = |value: Option<&str>| match value.map(|value| (value, micros(value, format))) {
        Some((value, None)) if strict => Err(exec_datafusion_err!(
            "{} is not a time in the format {}",
            names::excerpt(value.as_bytes()),
            format.unwrap_or("ISO 8601")
        )),
        parsed => Ok(parsed.and_then(|(_, micros)| micros)),
    };
    let times: TimestampMicrosecondArray = texts(values)?.iter().map(time).collect::<Result<_>>()?;
    Ok(Arc::new(times.with_data_type(to)))
}

fn micros(value: &str, format: Option<&str>) -> Option<i64> {
    let micros = match format {
        None => {
            // Digits beyond the microsecond are dropped.
            let (whole, rest) = value.split_once('.').unwrap_or((value, ""));
            let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
            let cut = (digits > 6).then(|| format!("{whole}.{}{}", &rest[..6], &rest[digits..]));
            text::timestamp(cut.as_deref().unwrap_or(value).as_bytes())?.0
        }
        // chrono would pass over a zone's name.
        Some(format)
            if format.replace("%%", "").contains("%Z")
                && !["UTC", "GMT", " Z"].iter().any(|it| value.contains(it)) =>
        {
            return None;
        }
        Some("epoch_seconds") => text::decimal(value.as_bytes(), 6)?.try_into().ok()?,
        Some("epoch_millis") => text::decimal(value.as_bytes(), 3)?.try_into().ok()?,
        Some(format) => {
            let mut parsed = Parsed::new();
            chrono::format::parse(&mut parsed, value, StrftimeItems::new(format)).ok()?;
            // chrono takes the `24` of `01/02/24` for a whole year.
            if parsed.year().is_some_and(|year| !value.contains(&format!("{year:04}"))) {
                return None;
            }
            if parsed.timestamp().is_none() {
                // These fail for what the format has given.
                let _ = (parsed.hour_mod_12().is_none().then(|| parsed.set_hour(0)), parsed.set_minute(0));
            }
            let _ = parsed.set_offset(0);
            parsed.to_datetime().ok()?.timestamp_micros()
        }
    };
    text::timestamp_in_range(micros).then_some(micros)
}
