//! Plain Rust functions as plugins. Their signatures give the types of their columns.
//!
//! A function over `rows` takes up to six [`Argument`]s and returns an [`Answer`]. It is not called where a
//! NULL meets a parameter or list item that is not an `Option`: the results are then NULL, and a rule passes.
//! A function over `columns` takes [`Column`](crate::Column)s, and returns an [`Answer`] for each row.
//!
//! | Column | Parameter | Result |
//! |---|---|---|
//! | Boolean, numbers | `bool`, `i8` to `i64`, `f32`, `f64`; `i64` reads any integer | The same |
//! | Decimal | [`Fixed<P, S>`](crate::Fixed); outside SQL also [`Decimal`](crate::Decimal) | `Fixed<P, S>` |
//! | Text, binary | `&str`, `&[u8]` | The same, `String`, `Vec<u8>` |
//! | Times | [`Date`](crate::Date), [`Timestamp`](crate::Timestamp), [`Utc`](crate::Utc) | The same |
//! | List | `Vec<T>` | The same |
//! | Any, outside SQL | [`Value`] | |

mod signatures;
mod values;

#[doc(hidden)]
pub use signatures::{Plain, Signature, columns, rows};
pub use values::{Answer, Argument, Returned, Typed};

use crate::{Batch, Builder, Function, Output, Reads, Rejection, Result, Setup, Value};

/// The columns that a function's parameters read.
#[doc(hidden)]
pub struct Plan(Vec<Reads>);

impl Plan {
    pub fn new<'a, F: Plain<'a, Shape>, Shape>(
        _: &F,
        setup: &mut Setup,
        reads: &[&str],
        writes: &[&str],
    ) -> Result<Self> {
        let types = F::Answer::types();
        if types.len() != writes.len() {
            return Err(
                format!("the function returns {} values for {} columns", types.len(), writes.len()).into()
            );
        }
        for (name, data_type) in writes.iter().zip(types) {
            setup.write_as::<crate::Any>(name, data_type)?;
        }
        F::read(setup, reads).map(Self)
    }

    pub fn apply<'a, Shape>(
        &self,
        function: impl Plain<'a, Shape>,
        batch: &'a Batch,
        output: &mut Output,
    ) -> Result<()> {
        let mut answers = function.answers(batch, &self.0)?;
        output.try_map_rows(batch, |_| answers.next().ok_or(TOO_FEW)?)?;
        finish(answers)
    }

    pub fn check<'a, Shape>(
        &self,
        function: impl Plain<'a, Shape>,
        batch: &'a Batch,
    ) -> Result<Vec<Rejection>> {
        let mut answers = function.answers(batch, &self.0)?;
        let rejected = batch.try_check_rows(|_| answers.next().ok_or(TOO_FEW)?.map(drop))?;
        finish(answers).map(|()| rejected)
    }
}

const TOO_FEW: &str = "the function returned fewer results than there are rows";

fn finish(mut answers: impl Iterator) -> Result<()> {
    answers.next().map_or(Ok(()), |_| Err("the function returned more results than there are rows".into()))
}

#[doc(hidden)]
pub fn function<'a, F, Shape>(
    name: &'static str,
    _: &F,
    body: fn(&Batch, Builder<'_>) -> Result<()>,
) -> Function
where
    F: Plain<'a, Shape, Answer: Answer<'a, Values = [Value<'a>; 1]>>,
    Shape: Signature,
{
    Function { name, arguments: Shape::types(), returns: F::Answer::types().remove(0), body }
}

#[doc(hidden)]
pub fn call<'a, F, Shape>(function: F, arguments: &'a Batch, mut result: Builder<'_>) -> Result<()>
where
    F: Plain<'a, Shape, Answer: Answer<'a, Values = [Value<'a>; 1]>>,
{
    function.answers(arguments, &arguments.reads())?.try_for_each(|answer| {
        let [value] = answer?;
        result.push_value(&value).map_err(|error| format!("the result: {error}").into())
    })
}
