//! Functions whose results can be far larger than their arguments. DataFusion's memory pool does not
//! count values, so without this one `repeat` could end the process.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Float64Type, IntervalMonthDayNanoType, IntervalUnit};
use datafusion::common::{DataFusionError, Result, exec_err};
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};
use datafusion::prelude::SessionContext;
use weir_core::types;

const NAMES: [&str; 7] =
    ["repeat", "lpad", "rpad", "array_repeat", "array_resize", "range", "generate_series"];

/// What one call may make for a batch. A stage splits a batch that asks for more.
pub const MOST_BYTES: usize = 512 << 20;

#[derive(Debug, PartialEq, Eq, Hash)]
struct Limited {
    function: Arc<ScalarUDF>,
    bytes: usize,
}

pub fn limit(context: &SessionContext, bytes: usize) {
    for function in NAMES.iter().filter_map(|name| context.udf(name).ok()) {
        context.register_udf(Limited { function, bytes }.into());
    }
}

/// Numbers as they are, and times and intervals in microseconds. NULL is 0.
fn magnitudes(values: &ArrayRef) -> Result<Vec<f64>> {
    let values = match values.data_type() {
        DataType::Interval(_) => {
            let intervals = cast(values, &DataType::Interval(IntervalUnit::MonthDayNano))?;
            let intervals =
                intervals.as_primitive::<IntervalMonthDayNanoType>().iter().map(Option::unwrap_or_default);
            return Ok(intervals
                .map(|it| {
                    (f64::from(it.months) * 30.0 + f64::from(it.days)) * 8.64e10 + it.nanoseconds as f64 / 1e3
                })
                .collect());
        }
        time if time.is_temporal() => cast(&cast(values, &types::timestamp())?, &DataType::Int64)?,
        _ => values.clone(),
    };
    Ok(cast(&values, &DataType::Float64)?
        .as_primitive::<Float64Type>()
        .iter()
        .map(Option::unwrap_or_default)
        .collect())
}

impl Limited {
    /// About the bytes that it would make.
    fn estimate(&self, arguments: &[ArrayRef]) -> Result<f64> {
        let total = |values: &ArrayRef| {
            Ok::<_, DataFusionError>(magnitudes(values)?.iter().map(|it| it.max(0.0)).sum::<f64>())
        };
        let each = |values: &ArrayRef| {
            Ok::<_, DataFusionError>(
                values.to_data().get_slice_memory_size()? as f64 / values.len().max(1) as f64,
            )
        };
        Ok(match (self.name(), arguments) {
            ("repeat" | "array_repeat", [value, count]) => each(value)? * total(count)?,
            ("lpad" | "rpad", [_, length, ..]) => total(length)?,
            ("array_resize", [_, length, rest @ ..]) => rest.first().map_or(Ok(8.0), each)? * total(length)?,
            (_, [stop]) => 8.0 * total(stop)?,
            (_, [start, stop, step @ ..]) => {
                let steps = step.first().map_or_else(|| Ok(vec![1.0; start.len()]), magnitudes)?;
                let spans = magnitudes(start)?.into_iter().zip(magnitudes(stop)?).zip(steps);
                spans
                    .filter(|(_, step)| *step != 0.0)
                    .map(|((start, stop), step)| 8.0 * ((stop - start) / step).max(0.0))
                    .sum()
            }
            _ => 0.0,
        })
    }
}

impl ScalarUDFImpl for Limited {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn aliases(&self) -> &[String] {
        self.function.aliases()
    }

    fn signature(&self) -> &Signature {
        self.function.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.function.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.function.return_type(types)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        self.function.return_field_from_args(arguments)
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let values = arguments.args.iter().map(|value| value.to_array(arguments.number_rows.max(1)));
        if self.estimate(&values.collect::<Result<Vec<_>>>()?)? > self.bytes as f64 {
            return exec_err!("{} may make at most {} MiB", self.name(), self.bytes >> 20);
        }
        self.function.invoke_with_args(arguments)
    }
}
