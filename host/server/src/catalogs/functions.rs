//! Postgres's functions that clients call on the catalogs, where the library's would be missing or wrong.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int32Array, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int32Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility};
use datafusion::prelude::SessionContext;
use pgwire::api::Type;

use crate::connection::settings::{self, SERVER_VERSION};
use crate::login::OWNER;
use crate::values::WireType;

pub const ABOUT_CONNECTION: [&str; 7] = [
    "version",
    "current_user",
    "session_user",
    "current_schema",
    "current_schemas",
    "current_database",
    "current_setting",
];

type Body = Box<dyn Fn(&[ArrayRef]) -> Result<ColumnarValue> + Send + Sync>;

/// It takes any arguments.
struct Function {
    name: &'static str,
    signature: Signature,
    returns: DataType,
    body: Body,
}

impl std::fmt::Debug for Function {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name)
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Function {}

impl std::hash::Hash for Function {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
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
        Ok(self.returns.clone())
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        (self.body)(
            &arguments
                .args
                .iter()
                .map(|it| it.to_array(arguments.number_rows))
                .collect::<Result<Vec<_>>>()?,
        )
    }
}

fn add(context: &SessionContext, name: &'static str, arguments: usize, returns: DataType, body: Body) {
    let signature = if arguments == 0 {
        Signature::nullary(Volatility::Stable)
    } else {
        Signature::variadic_any(Volatility::Stable)
    };
    context.register_udf(Function { name, signature, returns, body }.into());
}

fn numbers(arguments: &[ArrayRef], at: usize) -> Result<Vec<Option<i32>>> {
    let Some(values) = arguments.get(at) else { return Ok(vec![None; arguments[0].len()]) };
    Ok(cast(values, &DataType::Int32)?.as_primitive::<Int32Type>().iter().collect())
}

fn texts<T: AsRef<str>>(values: impl Iterator<Item = Option<T>>) -> Result<ColumnarValue> {
    Ok(ColumnarValue::Array(Arc::new(values.collect::<StringArray>())))
}

pub fn register(context: &SessionContext, user: &str) {
    let version = format!("PostgreSQL {SERVER_VERSION} (Weir {})", env!("CARGO_PKG_VERSION"));
    let constants = [
        ("version", 0, Some(version)),
        ("session_user", 0, Some(user.to_owned())),
        ("pg_get_userbyid", 1, Some(OWNER.into())),
        ("obj_description", 1, None),
        ("col_description", 2, None),
        ("shobj_description", 2, None),
        ("pg_advisory_unlock_all", 0, None),
        ("pg_get_serial_sequence", 2, None),
        ("pg_table_size", 1, None),
        ("pg_size_pretty", 1, None),
    ];
    for (name, arguments, text) in constants {
        add(
            context,
            name,
            arguments,
            DataType::Utf8,
            Box::new(move |_| Ok(ScalarValue::Utf8(text.clone()).into())),
        );
    }
    let setting = |arguments: &[ArrayRef]| {
        texts(cast(&arguments[0], &DataType::Utf8)?.as_string::<i32>().iter().map(|it| settings::fixed(it?)))
    };
    add(context, "current_setting", 1, DataType::Utf8, Box::new(setting));
    let type_name = |arguments: &[ArrayRef]| {
        let name = |(oid, modifier): (Option<i32>, Option<i32>)| {
            let oid = oid?.cast_unsigned();
            WireType::from_oid(oid)
                .map(|it| it.name(modifier.unwrap_or(-1).max(-1)))
                .or_else(|| Some(Type::from_oid(oid)?.name().into()))
        };
        texts(numbers(arguments, 0)?.into_iter().zip(numbers(arguments, 1)?).map(name))
    };
    add(context, "format_type", 2, DataType::Utf8, Box::new(type_name));
    let type_oid = |arguments: &[ArrayRef]| {
        let names = cast(&arguments[0], &DataType::Utf8)?;
        let oid = |name: &str| {
            (1..4000).filter_map(Type::from_oid).find(|it| it.name() == name).map(|it| it.oid().cast_signed())
        };
        Ok(ColumnarValue::Array(Arc::new(
            names.as_string::<i32>().iter().map(|name| oid(name?)).collect::<Int32Array>(),
        )))
    };
    add(context, "to_regtype", 1, DataType::Int32, Box::new(type_oid));
    // psql joins lists of rights, which here are NULL and no lists.
    if let Ok(join) = context.udf("array_to_string") {
        let body = move |arguments: &[ArrayRef]| {
            if !arguments[0].data_type().is_nested() {
                return Ok(ColumnarValue::Array(cast(&arguments[0], &DataType::Utf8)?));
            }
            let field =
                |data_type: &DataType| Arc::new(arrow::datatypes::Field::new("", data_type.clone(), true));
            join.invoke_with_args(ScalarFunctionArgs {
                args: arguments.iter().cloned().map(ColumnarValue::Array).collect(),
                arg_fields: arguments.iter().map(|it| field(it.data_type())).collect(),
                number_rows: arguments[0].len(),
                return_field: field(&DataType::Utf8),
                config_options: Arc::default(),
            })
        };
        add(context, "array_to_string", 2, DataType::Utf8, Box::new(body));
    }
}

/// `hidden` are the tables that need their database's name.
pub fn register_visibility(context: &SessionContext, hidden: HashSet<i32>) {
    let body = move |arguments: &[ArrayRef]| {
        let verdicts: BooleanArray =
            numbers(arguments, 0)?.into_iter().map(|oid| Some(!hidden.contains(&oid?))).collect();
        Ok(ColumnarValue::Array(Arc::new(verdicts)))
    };
    add(context, "pg_table_is_visible", 1, DataType::Boolean, Box::new(body));
}
