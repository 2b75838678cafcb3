//! Runs a plugin natively, through the same buffers as the host, for `cargo test`.

use std::collections::HashMap;
use std::hint::black_box;
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::array::{Array, bit};
use crate::bindings::{dedup, function, rule, transform, types as wire};
use crate::{
    Any, Binary, Builder, Column, DataType, Dedup, Export, Field, Functions, Rejection, Result, Rule,
    Transform, Value,
};

/// The input of a plugin. Add metadata such as `_op` like any other column.
#[derive(Default)]
pub struct Table {
    fields: Vec<Field>,
    columns: Vec<Vec<Value<'static>>>,
}

/// What a transform returned.
#[derive(Debug, PartialEq)]
pub struct Transformed {
    /// For each output row, the input row that it comes from.
    pub rows: Vec<usize>,
    pub fields: Vec<Field>,
    /// The values of each written column, those of rejected rows included.
    pub columns: Vec<Vec<Value<'static>>>,
    pub rejected: Vec<Rejection>,
}

impl Table {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn column<'a>(
        mut self,
        name: &str,
        data_type: DataType,
        values: impl IntoIterator<Item: Into<Value<'a>>>,
    ) -> Self {
        self.fields.push(Field::new(name, data_type));
        self.columns.push(values.into_iter().map(|value| value.into().into_owned()).collect());
        assert!(
            self.columns.iter().all(|column| column.len() == self.rows()),
            "the columns differ in length"
        );
        self
    }

    /// Runs a new instance of a transform on the table, as one batch.
    pub fn transform<P: Transform>(&self, options: &[(&str, &str)]) -> Result<Transformed> {
        let plan = <Export<P> as transform::Guest>::init(self.setup(options))?;
        let output = <Export<P> as transform::Guest>::apply(self.batch(&plan.reads, 0..self.rows())?)?;
        let rows: Vec<_> = match output.rows {
            Some(rows) => rows.into_iter().map(|row| row as usize).collect(),
            None => (0..self.rows()).collect(),
        };
        let fields = plan.writes.into_iter().map(Field::from_wire).collect::<Result<Vec<_>>>()?;
        let columns =
            fields.iter().zip(output.columns).map(|(it, data)| decode(&it.data_type, rows.len(), data));
        let columns = columns.collect::<Result<_>>()?;
        Ok(Transformed { rows, fields, columns, rejected: rejections(output.rejected) })
    }

    /// How long a new instance of a transform takes over the table, not counting the making of its batches.
    pub fn time<P: Transform>(&self, options: &[(&str, &str)], batch_rows: usize) -> Result<Duration> {
        let plan = <Export<P> as transform::Guest>::init(self.setup(options))?;
        let mut spent = Duration::ZERO;
        for first in (0..self.rows()).step_by(batch_rows) {
            let batch = self.batch(&plan.reads, first..self.rows().min(first + batch_rows))?;
            let start = Instant::now();
            black_box(<Export<P> as transform::Guest>::apply(batch)?);
            spent += start.elapsed();
        }
        Ok(spent)
    }

    /// Runs a new instance of a rule on the table, as one batch.
    pub fn check<P: Rule>(&self, options: &[(&str, &str)]) -> Result<Vec<Rejection>> {
        let plan = <Export<P> as rule::Guest>::init(self.setup(options))?;
        Ok(rejections(<Export<P> as rule::Guest>::check(self.batch(&plan.reads, 0..self.rows())?)?))
    }

    /// The rows that a deduplication policy keeps, starting with nothing stored.
    pub fn dedup<P: Dedup>(&self, options: &[(&str, &str)]) -> Result<Vec<usize>> {
        let plan = <Export<P> as dedup::Guest>::init(self.setup(options))?;
        let keys = <Export<P> as dedup::Guest>::keys(self.batch(&plan.reads, 0..self.rows())?)?;
        let keys = Array::from_wire(DataType::Binary, self.rows(), vec![keys])?;
        let mut store = HashMap::new();
        let mut kept = Vec::new();
        for (row, key) in Column::<Binary>::new(&keys).iter().enumerate() {
            let Some(key) = key else {
                kept.push(row);
                continue;
            };
            let stored = store.entry(key).or_insert(Value::Null);
            let verdict = <Export<P> as dedup::Guest>::decide(
                self.batch(&plan.reads, row..row + 1)?,
                encode(&DataType::Binary, std::slice::from_ref(stored))?.remove(0),
            )?;
            let value = decode(&DataType::Binary, 1, vec![verdict.store])?.remove(0);
            if !value.is_null() {
                *stored = value;
            }
            if bit(&verdict.keep, 0) {
                kept.push(row);
            }
        }
        Ok(kept)
    }

    /// Calls a function with the table's columns as its arguments.
    pub fn call<P: Functions>(&self, name: &str) -> Result<Vec<Value<'static>>> {
        let functions = P::functions();
        let index = functions.iter().position(|function| function.name == name);
        let index = index.ok_or_else(|| format!("there is no function '{name}'"))?;
        let names: Vec<_> = self.fields.iter().map(|field| field.name.clone()).collect();
        let result = <Export<P> as function::Guest>::call(index as u32, self.batch(&names, 0..self.rows())?)?;
        decode(&functions[index].returns, self.rows(), result)
    }

    fn rows(&self) -> usize {
        self.columns.first().map_or(0, Vec::len)
    }

    fn setup(&self, options: &[(&str, &str)]) -> wire::Setup {
        wire::Setup {
            options: options.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
            input: self.fields.iter().map(Field::to_wire).collect(),
        }
    }

    fn batch(&self, reads: &[String], rows: Range<usize>) -> Result<wire::Batch> {
        let columns = reads.iter().map(|name| {
            let index = crate::data_type::find(&self.fields, name, "column")?;
            encode(&self.fields[index].data_type, &self.columns[index][rows.clone()])
        });
        Ok(wire::Batch { rows: rows.len() as u32, columns: columns.collect::<Result<_>>()? })
    }
}

pub(crate) fn encode(data_type: &DataType, values: &[Value<'_>]) -> Result<wire::Column> {
    let mut array = Array::new(data_type.clone(), values.len());
    values.iter().try_for_each(|value| Builder::<Any>::new(&mut array).push_value(value))?;
    Ok(array.into_wire())
}

pub(crate) fn decode(data_type: &DataType, rows: usize, column: wire::Column) -> Result<Vec<Value<'static>>> {
    let array = Array::from_wire(data_type.clone(), rows, column)?;
    Ok((0..rows).map(|row| Value::read(&array, row).into_owned()).collect())
}

fn rejections(rejected: Vec<wire::Rejection>) -> Vec<Rejection> {
    rejected.into_iter().map(|it| Rejection::new(it.row as usize, it.reason)).collect()
}
