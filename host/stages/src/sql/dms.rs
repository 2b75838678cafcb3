//! The two functions that DMS's expressions are translated to.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{DataFusionError, Result, plan_datafusion_err};
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use weir_dms::sqlite::{self, STORE, Target, VALUE};

/// Its first argument is a constant that says what it does.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Translated {
    name: &'static str,
    signature: Signature,
}

pub fn all() -> [ScalarUDF; 2] {
    let signatures = [
        (VALUE, Signature::variadic_any(Volatility::Volatile)),
        (STORE, Signature::any(2, Volatility::Immutable)),
    ];
    signatures.map(|(name, signature)| Translated { name, signature }.into())
}

fn target(name: Option<&str>) -> Result<Target> {
    name.and_then(Target::parse)
        .ok_or_else(|| plan_datafusion_err!("{STORE} takes one of DMS's data types, in quotes"))
}

impl ScalarUDFImpl for Translated {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::LargeBinary)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let first = args.scalar_arguments.first().and_then(|given| (*given)?.try_as_str()?);
        let own = if self.name == STORE { target(first)?.data_type() } else { DataType::LargeBinary };
        Ok(Arc::new(Field::new(self.name, own, true)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let first = if let Some(ColumnarValue::Scalar(first)) = call.args.first() {
            first.try_as_str().flatten()
        } else {
            None
        };
        let column = |value: &ColumnarValue| match value {
            ColumnarValue::Array(values) => Ok(values.clone()),
            ColumnarValue::Scalar(value) => value.to_array(),
        };
        let arguments: Vec<ArrayRef> = call.args.iter().skip(1).map(column).collect::<Result<_>>()?;
        let made = match &arguments[..] {
            [values] if self.name == STORE => sqlite::store(target(first)?, values, call.number_rows),
            _ => sqlite::call(first.unwrap_or_default(), &arguments, call.number_rows),
        };
        made.map(ColumnarValue::Array).map_err(DataFusionError::Execution)
    }
}
