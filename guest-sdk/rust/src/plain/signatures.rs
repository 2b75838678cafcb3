//! Calls a function of any number of parameters on a batch.

use crate::plain::{Answer, Argument, Typed};
use crate::{Batch, Column, DataType, Reads, Result, Setup, Type};

/// `Shape` is the tuple of the function's parameters, which lets each count have its own implementation.
pub trait Plain<'a, Shape> {
    type Answer: Answer<'a>;

    /// Asks for a column for each parameter.
    fn read(setup: &mut Setup, names: &[&str]) -> Result<Vec<Reads>>;

    /// The values for each row, in order.
    fn answers(
        self,
        batch: &'a Batch,
        reads: &[Reads],
    ) -> Result<impl Iterator<Item = Result<<Self::Answer as Answer<'a>>::Values>>>;
}

/// Parameters that SQL can supply.
pub trait Signature {
    fn types() -> Vec<DataType>;
}

pub struct OverRows<F>(F);

pub struct OverColumns<F>(F);

pub fn rows<F>(function: F) -> OverRows<F> {
    OverRows(function)
}

pub fn columns<F>(function: F) -> OverColumns<F> {
    OverColumns(function)
}

fn miscounted(names: &[&str]) -> crate::Error {
    format!("the function does not have one parameter for each of: {}", names.join(", ")).into()
}

macro_rules! parameters {
    ($($type:ident $name:ident $index:tt),+) => {
        impl<'a, F, R, $($type: Argument<'a>),+> Plain<'a, ($($type,)+)> for OverRows<F>
        where
            F: Fn($($type),+) -> R,
            R: Answer<'a>,
        {
            type Answer = R;

            fn read(setup: &mut Setup, names: &[&str]) -> Result<Vec<Reads>> {
                let [$($name),+] = names else { return Err(miscounted(names)) };
                Ok(vec![$(setup.read::<$type::Type>($name)?.erase()),+])
            }

            fn answers(self, batch: &'a Batch, reads: &[Reads]) -> Result<impl Iterator<Item = Result<R::Values>>> {
                $(let $name = batch.column(reads[$index]).cast::<$type::Type>()?;)+
                let call = move |row| Some(self.0($($type::from_column($name.get(row))?),+));
                Ok((0..batch.len()).map(move |row| call(row).map_or_else(|| Ok(R::nulls()), R::values)))
            }
        }

        impl<'a, F, I, R, $($type: Type),+> Plain<'a, ($($type,)+)> for OverColumns<F>
        where
            F: Fn($(Column<'a, $type>),+) -> I,
            I: IntoIterator<Item = R>,
            R: Answer<'a>,
        {
            type Answer = R;

            fn read(setup: &mut Setup, names: &[&str]) -> Result<Vec<Reads>> {
                let [$($name),+] = names else { return Err(miscounted(names)) };
                Ok(vec![$(setup.read::<$type>($name)?.erase()),+])
            }

            fn answers(self, batch: &'a Batch, reads: &[Reads]) -> Result<impl Iterator<Item = Result<R::Values>>> {
                Ok(self.0($(batch.column(reads[$index]).cast()?),+).into_iter().map(R::values))
            }
        }

        impl<$($type: Typed),+> Signature for ($($type,)+) {
            fn types() -> Vec<DataType> {
                vec![$($type::column_type()),+]
            }
        }
    };
}

parameters!(A a 0);
parameters!(A a 0, B b 1);
parameters!(A a 0, B b 1, C c 2);
parameters!(A a 0, B b 1, C c 2, D d 3);
parameters!(A a 0, B b 1, C c 2, D d 3, E e 4);
parameters!(A a 0, B b 1, C c 2, D d 3, E e 4, G g 5);
