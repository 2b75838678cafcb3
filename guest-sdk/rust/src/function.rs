//! Scalar functions for SQL.

use crate::array::Array;
use crate::bindings::{function as raw, types as wire};
use crate::instance::Export;
use crate::{Batch, Builder, DataType, Result, log};

/// A module's functions. Export them with [`export_functions!`](crate::export_functions).
pub trait Functions {
    /// The same functions in the same order, every time.
    fn functions() -> Vec<Function>;
}

/// A pure function: no state, and the same result for the same arguments. [`function!`](crate::function!)
/// makes one of a plain function; fill it in yourself to work on whole columns, structs or maps.
pub struct Function {
    pub name: &'static str,
    pub arguments: Vec<DataType>,
    pub returns: DataType,
    /// Appends a result for each row. The batch has a column for each argument: see [`Batch::column_at`].
    pub body: fn(&Batch, Builder<'_>) -> Result<()>,
}

/// The [`Function`] of a [`plain`](crate::plain) function, under its own name or another:
/// `function!(shout)`, or `function!("twice", |n: i64| n.checked_mul(2))`.
#[macro_export]
macro_rules! function {
    ($function:ident) => {
        $crate::function!(stringify!($function), $function)
    };
    ($name:expr, $function:expr) => {
        $crate::plain::function($name, &$crate::plain::rows($function), |arguments, result| {
            $crate::plain::call($crate::plain::rows($function), arguments, result)
        })
    };
}

/// Makes the module's functions of a list of [`plain`](crate::plain) functions, or of a [`Functions`].
///
/// ```
/// fn words(text: &str) -> Vec<&str> {
///     text.split_whitespace().collect()
/// }
///
/// weir_plugin::export_functions!([words]);
/// ```
#[macro_export]
macro_rules! export_functions {
    ([$($function:ident),+ $(,)?]) => {
        const _: () = {
            struct __WeirFunctions;

            impl $crate::Functions for __WeirFunctions {
                fn functions() -> Vec<$crate::Function> {
                    vec![$($crate::function!($function)),+]
                }
            }

            $crate::export_functions!(__WeirFunctions);
        };
    };
    ($plugin:ty) => {
        $crate::__export!(function, $plugin);
    };
}

impl Function {
    fn call(&self, arguments: wire::Batch) -> Result<wire::Column> {
        let batch = Batch::from_wire(arguments, self.arguments.iter())?;
        let mut result = Array::new(self.returns.clone(), batch.len());
        (self.body)(&batch, Builder::new(&mut result))?;
        result.expect_rows(batch.len(), "the result")?;
        Ok(result.into_wire())
    }
}

impl<P: Functions> raw::Guest for Export<P> {
    fn signatures() -> Vec<raw::Signature> {
        log::report_panics();
        let signature = |function: Function| raw::Signature {
            name: function.name.to_owned(),
            arguments: function.arguments.iter().map(DataType::to_wire).collect(),
            returns: function.returns.to_wire(),
        };
        P::functions().into_iter().map(signature).collect()
    }

    fn call(index: u32, arguments: wire::Batch) -> Result<wire::Column, String> {
        log::report_panics();
        let functions = P::functions();
        let function =
            functions.get(index as usize).ok_or_else(|| format!("there is no function {index}"))?;
        function.call(arguments).map_err(|error| error.to_string())
    }
}
