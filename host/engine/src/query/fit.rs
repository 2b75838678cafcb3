//! Values as the columns that `INSERT` and `UPDATE` put them in.

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, TimeUnit};
use arrow::util::display::array_value_to_string;
use datafusion::common::DataFusionError;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility};
use weir_core::builder::ColumnBuilder;
use weir_core::{Error, Result, names, pg_array, types};

/// From JSON, or an array as Postgres's clients send it.
fn parse_nested(values: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    let (texts, mut column) = (cast(values, &DataType::Utf8).ok()?, ColumnBuilder::new(to, values.len()));
    for text in texts.as_string::<i32>().iter().map(|text| text.map(str::as_bytes)) {
        match text {
            None => column.push_null(),
            Some(text @ [b'{', ..]) if matches!(to, DataType::List(_)) => {
                column.push_list(|items| pg_array::push(items, text, b',')).ok()?
            }
            Some(text) => weir_records::json::push_document(&mut column, text).ok()?,
        }
    }
    column.finish().ok()
}

fn convert(values: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    match (values.data_type(), to) {
        _ if values.logical_null_count() == values.len() => Some(new_null_array(to, values.len())),
        (from, _) if to.is_nested() && types::storable(from) == DataType::Utf8 => parse_nested(values, to),
        (from, _) if !types::has_members_of(to, from) => None,
        // A literal such as 0.1 is a decimal, which no float equals.
        (DataType::Decimal128(..), _) if to.is_floating() => {
            cast(&cast(values, &DataType::Utf8).ok()?, to).ok()
        }
        // Only clocks give these.
        (DataType::Timestamp(TimeUnit::Nanosecond, _), DataType::Timestamp(..)) => cast(values, to).ok(),
        _ => weir_records::convert::exactly(values, to),
    }
}

/// Fails if a value would change.
pub fn fitted(values: &ArrayRef, field: &Field) -> Result<ArrayRef> {
    convert(values, field.data_type()).ok_or_else(|| {
        let row = (0..values.len()).find(|&row| convert(&values.slice(row, 1), field.data_type()).is_none());
        let text = array_value_to_string(values, row.unwrap_or(0)).unwrap_or_default();
        let (value, own) = (names::excerpt(text.as_bytes()), types::name(field.data_type()));
        Error::new("type", format!("{value} does not fit the column `{}`, which is {own}", field.name()))
            .fix("nothing was written; CAST or round it")
    })
}

/// [`fitted`] as a function for one column.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Fit {
    pub name: String,
    field: Field,
    signature: Signature,
}

impl Fit {
    pub fn new(place: usize, field: &Field) -> Self {
        Self {
            name: format!("value {place}"),
            field: field.clone(),
            signature: Signature::any(1, Volatility::Immutable),
        }
    }
}

impl ScalarUDFImpl for Fit {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType, DataFusionError> {
        Ok(self.field.data_type().clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue, DataFusionError> {
        let values = fitted(&call.args[0].to_array(call.number_rows)?, &self.field);
        values.map(ColumnarValue::Array).map_err(|error| DataFusionError::External(error.into()))
    }
}
