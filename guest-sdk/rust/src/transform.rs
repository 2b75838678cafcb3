//! Transforms: plugins that add or replace columns, and may drop or repeat rows.

use crate::array::Array;
use crate::bindings::{transform as raw, types as wire};
use crate::instance::{self, Export, Slot};
use crate::{Batch, Builder, Field, Options, Rejection, Result, Row, Setup, Type, Value, Writes, reject};

/// Export it with [`export_transform!`](crate::export_transform).
pub trait Transform: Sized + 'static {
    /// Its options, each as `"name"` or `"name: help"`. Any other is an error before `init` runs.
    const OPTIONS: &[&str] = &[];

    /// Runs once for each instance. An error refuses the flow.
    fn init(options: &Options, setup: &mut Setup) -> Result<Self>;

    /// Gives each written column a value for each output row. An error counts as a trap: the host splits
    /// the batch to find the row. [`Output::reject`] is much cheaper.
    fn apply(&mut self, batch: &Batch, output: &mut Output) -> Result<()>;
}

/// Makes the module's transform of a [`Transform`], or of a [`plain`](crate::plain) function over `rows` or
/// over `columns`.
///
/// ```
/// use weir_plugin::Column;
///
/// fn with_tax(amounts: Column<f64>) -> impl Iterator<Item = Option<f64>> {
///     amounts.iter().map(|amount| Some(amount? * 1.2))
/// }
///
/// weir_plugin::export_transform!(columns: with_tax, reads: ["net"], writes: ["gross"]);
/// ```
#[macro_export]
macro_rules! export_transform {
    ($over:ident: $function:expr, reads: [$($reads:expr),* $(,)?], writes: [$($writes:expr),* $(,)?] $(,)?) => {
        const _: () = {
            struct __WeirTransform($crate::plain::Plan);

            impl $crate::Transform for __WeirTransform {
                fn init(_: &$crate::Options, setup: &mut $crate::Setup) -> $crate::Result<Self> {
                    let function = $crate::plain::$over($function);
                    $crate::plain::Plan::new(&function, setup, &[$($reads),*], &[$($writes),*]).map(Self)
                }

                fn apply(&mut self, batch: &$crate::Batch, output: &mut $crate::Output) -> $crate::Result<()> {
                    self.0.apply($crate::plain::$over($function), batch, output)
                }
            }

            $crate::export_transform!(__WeirTransform);
        };
    };
    ($plugin:ty) => {
        $crate::__export!(transform, $plugin);
        $crate::__declare!(Transform, $plugin);
    };
}

/// What a transform makes of a batch. It has the batch's rows unless it is told otherwise.
pub struct Output {
    names: Vec<String>,
    columns: Vec<Array>,
    rows: Option<Vec<u32>>,
    rejected: Vec<Rejection>,
}

impl Output {
    #[inline]
    pub fn column<T: Type>(&mut self, column: Writes<T>) -> Builder<'_, T> {
        Builder::new(&mut self.columns[column.0])
    }

    /// Sends an input row to the quarantine. Its output rows are ignored, but still need their values.
    pub fn reject(&mut self, row: usize, reason: impl ToString) {
        self.rejected.push(Rejection::new(row, reason));
    }

    /// Drops or repeats rows: for each output row, the input row that it comes from, never descending.
    pub fn select_rows(&mut self, rows: impl IntoIterator<Item = usize>) {
        self.rows = Some(rows.into_iter().map(|row| row as u32).collect());
    }

    /// Makes the whole output row by row. `map` returns a value for each written column, in the order that
    /// they were declared. A row is rejected if `map` says [`reject`] or a value does not fit its column.
    /// Any other error ends the call.
    pub fn try_map_rows<'a, R: AsRef<[Value<'a>]>>(
        &mut self,
        batch: &'a Batch,
        mut map: impl FnMut(Row<'a>) -> Result<R>,
    ) -> Result<()> {
        for row in batch.rows() {
            if let Err(error) = map(row).and_then(|values| self.push_row(values.as_ref())) {
                self.rejected.push(Rejection::of(row.index(), error)?);
                self.columns.iter_mut().for_each(Array::push_null);
            }
        }
        Ok(())
    }

    /// Like [`Self::try_map_rows`], but each row becomes any number of rows.
    pub fn try_flat_map_rows<'a, R: IntoIterator<Item: AsRef<[Value<'a>]>>>(
        &mut self,
        batch: &'a Batch,
        mut map: impl FnMut(Row<'a>) -> Result<R>,
    ) -> Result<()> {
        let mut sources = Vec::with_capacity(batch.len());
        for row in batch.rows() {
            let result = map(row).and_then(|rows| {
                rows.into_iter().try_for_each(|values| {
                    self.push_row(values.as_ref()).map(|()| sources.push(row.index() as u32))
                })
            });
            if let Err(error) = result {
                self.rejected.push(Rejection::of(row.index(), error)?);
            }
        }
        self.rows = Some(sources);
        Ok(())
    }

    /// Like [`Self::try_map_rows`], but every error rejects its row.
    pub fn map_rows<'a, R: AsRef<[Value<'a>]>>(
        &mut self,
        batch: &'a Batch,
        mut map: impl FnMut(Row<'a>) -> Result<R>,
    ) {
        self.try_map_rows(batch, |row| map(row).map_err(reject)).expect("every error is a rejection");
    }

    /// Like [`Self::try_flat_map_rows`], but every error rejects its row.
    pub fn flat_map_rows<'a, R: IntoIterator<Item: AsRef<[Value<'a>]>>>(
        &mut self,
        batch: &'a Batch,
        mut map: impl FnMut(Row<'a>) -> Result<R>,
    ) {
        self.try_flat_map_rows(batch, |row| map(row).map_err(reject)).expect("every error is a rejection");
    }

    /// Appends to every column, or to none.
    fn push_row(&mut self, values: &[Value<'_>]) -> Result<()> {
        assert_eq!(values.len(), self.columns.len(), "a row needs one value for each written column");
        for ((value, column), name) in values.iter().zip(&self.columns).zip(&self.names) {
            value
                .check(&column.data_type)
                .map_err(|error| reject(format_args!("column '{name}': {error}")))?;
        }
        values.iter().zip(&mut self.columns).for_each(|(value, column)| value.write(column));
        Ok(())
    }

    fn new(writes: &[Field], rows: usize) -> Self {
        Self {
            names: writes.iter().map(|field| field.name.clone()).collect(),
            columns: writes.iter().map(|field| Array::new(field.data_type.clone(), rows)).collect(),
            rows: None,
            rejected: Vec::new(),
        }
    }

    fn into_wire(self, input_rows: usize) -> Result<raw::Output> {
        let rows = self.rows.as_ref().map_or(input_rows, Vec::len);
        for (column, name) in self.columns.iter().zip(&self.names) {
            column.expect_rows(rows, &format!("column '{name}'"))?;
        }
        Ok(raw::Output {
            rows: self.rows,
            columns: self.columns.into_iter().map(Array::into_wire).collect(),
            rejected: self.rejected.into_iter().map(Rejection::into_wire).collect(),
        })
    }
}

thread_local!(static PLUGIN: Slot = const { Slot::new(None) });

impl<P: Transform> raw::Guest for Export<P> {
    fn init(setup: wire::Setup) -> Result<raw::Plan, String> {
        instance::init(&PLUGIN, setup, P::OPTIONS, P::init, |setup| {
            let writes = setup.writes.iter().map(Field::to_wire).collect();
            Ok(raw::Plan { reads: setup.read_names(), writes, stateful: setup.stateful })
        })
    }

    fn apply(input: wire::Batch) -> Result<raw::Output, String> {
        instance::call(&PLUGIN, input, |plugin: &mut P, setup, batch| {
            let mut output = Output::new(&setup.writes, batch.len());
            plugin.apply(batch, &mut output)?;
            output.into_wire(batch.len())
        })
    }
}
