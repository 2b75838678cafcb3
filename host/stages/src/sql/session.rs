//! DataFusion as Weir sets it up, and its errors in Weir's words.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};
use std::time::{SystemTime, UNIX_EPOCH};

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use arrow::error::ArrowError;
use datafusion::catalog::{MemorySchemaProvider, TableProvider};
use datafusion::common::{DataFusionError, ScalarValue, TableReference};
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::optimizer::Analyzer;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion::sql::sqlparser::ast::{self, TimezoneInfo};
use weir_core::{Error, Located, ResultExt, types};

use super::corrections::Correction;
use super::{dms, flatten, functions, growth, json};

const DAY: i64 = 86_400_000_000;

/// With a `running_clock`, `now()` and its kin are read for each batch and not once when planning.
pub fn session(running_clock: bool, runtime: Arc<RuntimeEnv>) -> weir_core::Result<SessionContext> {
    let mut config = SessionConfig::new();
    let options = config.options_mut();
    options.sql_parser.enable_ident_normalization = false;
    options.sql_parser.parse_float_as_decimal = true;
    options.sql_parser.map_string_types_to_utf8view = false;
    options.sql_parser.collect_spans = true;
    options.execution.time_zone = Some("UTC".into());
    // Nothing spills, so a sort need not keep memory back for merging.
    options.execution.sort_spill_reservation_bytes = 0;
    let mut rules = Analyzer::new().rules;
    rules.insert(0, Arc::new(Correction::CommonTypes));
    rules.push(Arc::new(Correction::Overflow));
    let state =
        SessionStateBuilder::new().with_config(config).with_default_features().with_analyzer_rules(rules);
    let state = state.with_runtime_env(runtime).with_type_planner(Arc::new(Types));
    let mut context = SessionContext::new_with_state(state.build());
    json::register(&mut context).or_bug()?;
    growth::limit(&context, growth::MOST_BYTES);
    functions::all().chain(dms::all()).for_each(|function| context.register_udf(function));
    type Clock = fn(i64) -> ScalarValue;
    let clocks: [(&str, Clock); 5] = [
        ("now", |now| ScalarValue::TimestampMicrosecond(Some(now), Some("UTC".into()))),
        ("current_timestamp", |now| ScalarValue::TimestampMicrosecond(Some(now), Some("UTC".into()))),
        ("current_date", |now| ScalarValue::Date32(Some((now / DAY) as i32))),
        ("today", |now| ScalarValue::Date32(Some((now / DAY) as i32))),
        ("current_time", |now| ScalarValue::Time64Nanosecond(Some(now % DAY * 1000))),
    ];
    for (name, value) in clocks.into_iter().filter(|_| running_clock) {
        let read = move |_: &[ColumnarValue]| {
            let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
            Ok(ColumnarValue::Scalar(value(now.as_micros() as i64)))
        };
        context.register_udf(create_udf(
            name,
            Vec::new(),
            value(0).data_type(),
            Volatility::Volatile,
            Arc::new(read),
        ));
    }
    Ok(context)
}

/// `name` is in lower case.
pub fn is_built_in(name: &str) -> bool {
    static NAMES: LazyLock<HashSet<String>> = LazyLock::new(|| {
        let Ok(state) = session(true, Arc::default()).map(|it| it.state()) else { return HashSet::new() };
        let (scalar, aggregate) = (state.scalar_functions().keys(), state.aggregate_functions().keys());
        let others = state.window_functions().keys().chain(state.higher_order_functions().keys());
        scalar
            .chain(aggregate)
            .chain(others)
            .cloned()
            .chain(["unnest", flatten::NAME].map(String::from))
            .collect()
    });
    NAMES.contains(name)
}

/// Makes `table` known under the parts of a name, unless one is.
pub fn register_table(
    context: &SessionContext,
    name: &Located<Vec<String>>,
    table: Arc<dyn TableProvider>,
) -> weir_core::Result<TableReference> {
    let catalog = context.catalog("datafusion").ok_or_else(|| Error::bug("no default catalog"))?;
    let reference = match &name[..] {
        [table] => TableReference::bare(table.as_str()),
        [database, table] => TableReference::partial(database.as_str(), table.as_str()),
        _ => return Err(Error::bug("a table's name has too many parts")),
    };
    if let Some(database) = reference.schema().filter(|database| catalog.schema(database).is_none()) {
        catalog.register_schema(database, Arc::new(MemorySchemaProvider::new())).or_bug()?;
    }
    if !context.table_exist(reference.clone()).or_bug()? {
        context.register_table(reference.clone(), table).or_bug()?;
    }
    Ok(reference)
}

/// Timestamps are in microseconds, as in Delta: nanoseconds cover only the years 1677 to 2262.
#[derive(Debug)]
struct Types;

impl TypePlanner for Types {
    fn plan_type_field(&self, sql_type: &ast::DataType) -> Result<Option<FieldRef>, DataFusionError> {
        let planned = match sql_type {
            ast::DataType::Timestamp(None, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone) => {
                types::timestamp_tz()
            }
            ast::DataType::Timestamp(None, _) | ast::DataType::Datetime(None) => {
                DataType::Timestamp(TimeUnit::Microsecond, None)
            }
            ast::DataType::Uuid | ast::DataType::JSON | ast::DataType::JSONB => DataType::Utf8,
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(Field::new("", planned, true))))
    }
}

/// The cause of an error, without DataFusion's wrappers.
pub fn explain(error: &DataFusionError) -> String {
    match error.find_root() {
        DataFusionError::ArrowError(arrow, _) => match &**arrow {
            ArrowError::DivideByZero => "division by zero".into(),
            ArrowError::CastError(message) | ArrowError::ParseError(message) => message.clone(),
            other => other.to_string(),
        },
        root => root.message().into_owned(),
    }
}
