//! A plugin's function as one of DataFusion's.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, new_empty_array, new_null_array};
use arrow::compute::{cast, concat};
use arrow::datatypes::DataType;
use datafusion::common::{DataFusionError, Result, exec_err, plan_err};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility};
use weir_core::types;
use weir_sandbox::Function;

use crate::isolate::{isolate, reason};

pub struct Plugged {
    function: Arc<Function>,
    signature: Signature,
    /// It splits a batch that fails by itself. A stage does that for it.
    splits: bool,
}

impl Plugged {
    pub fn new(function: Arc<Function>, splits: bool) -> Self {
        let signature = match function.arguments.len() {
            0 => Signature::nullary(Volatility::Immutable),
            _ => Signature::variadic_any(Volatility::Immutable),
        };
        Self { function, signature, splits }
    }

    fn call(&self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let external = |error: weir_core::Error| DataFusionError::External(error.into());
        if !self.splits {
            let outcome = self.function.call(arguments, rows).map_err(external)?;
            return outcome.map_err(|trap| DataFusionError::External(trap.into()));
        }
        let mut parts = vec![new_empty_array(&self.function.returns)];
        let attempt = |rows: Range<usize>| {
            let sliced: Vec<_> = arguments.iter().map(|it| it.slice(rows.start, rows.len())).collect();
            self.function.call(&sliced, rows.len())
        };
        let settle = |_, outcome: Result<_, _>| {
            let failed =
                |trap| weir_core::Error::new("plugin", format!("{}(): {}", self.name(), reason(&trap)));
            outcome.map(|values| parts.push(values)).map_err(failed)
        };
        isolate(0..rows, || self.function.most_rows(), attempt, settle).map_err(external)?;
        Ok(concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
    }
}

/// Whether values of one type may be given for another. Each must then convert exactly.
fn suits(given: &DataType, wanted: &DataType) -> bool {
    use DataType as T;
    match (&types::storable(given), wanted) {
        _ if given.is_null() => true,
        (given, _) if given == wanted || given.is_numeric() && wanted.is_numeric() => true,
        (T::Utf8 | T::Date32 | T::Timestamp(..), T::Date32 | T::Timestamp(..)) => true,
        (T::List(_), T::List(wanted)) if let T::List(given) = given => {
            suits(given.data_type(), wanted.data_type())
        }
        (given, _) => types::wider(given, wanted).as_ref() == Some(wanted),
    }
}

fn convert(values: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    match values.data_type() {
        _ if values.logical_null_count() == values.len() => Some(new_null_array(to, values.len())),
        // A literal such as 0.1 is a decimal, which no double equals.
        DataType::Decimal128(..) if to.is_floating() => cast(values, to).ok(),
        _ => weir_records::convert::exactly(values, to),
    }
}

impl ScalarUDFImpl for Plugged {
    fn name(&self) -> &str {
        &self.function.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        let wanted = &self.function.arguments;
        if given.len() == wanted.len() && given.iter().zip(wanted).all(|(given, wanted)| suits(given, wanted))
        {
            return Ok(self.function.returns.clone());
        }
        let list = |all: &[DataType]| {
            all.iter().map(|it| types::name(&types::storable(it))).collect::<Vec<_>>().join(", ")
        };
        plan_err!(
            "{}() takes ({}), and is given ({}); CAST what differs",
            self.name(),
            list(wanted),
            list(given)
        )
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let mut arguments = Vec::new();
        for (value, wanted) in call.args.iter().zip(&self.function.arguments) {
            let Some(converted) = convert(&value.to_array(call.number_rows)?, wanted) else {
                return exec_err!(
                    "argument {} of {}() does not fit {}",
                    arguments.len() + 1,
                    self.name(),
                    types::name(wanted)
                );
            };
            arguments.push(converted);
        }
        self.call(&arguments, call.number_rows).map(ColumnarValue::Array)
    }
}

impl fmt::Debug for Plugged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl PartialEq for Plugged {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Plugged {}

impl Hash for Plugged {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}
