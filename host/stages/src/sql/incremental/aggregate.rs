//! `GROUP BY`, global aggregates and `DISTINCT`.
//!
//! The state has each group's totals, and for `MIN`, `MAX` and `DISTINCT` aggregates each of its values.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal256Array, Float64Array, Int64Array, new_null_array};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Decimal128Type, Field, Float64Type, Int64Type, Schema, SchemaRef, i256};
use arrow::row::SortField;
use datafusion::common::HashMap;
use weir_core::tally::{Cursor, Entries};
use weir_core::{Error, Result};

use super::codec::{self, Codec};
use super::totals::{Total, read_count, write_number};
use super::{BATCH_ROWS, Delta, Emit, Tag, Workspace, inconsistent};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Function {
    Count,
    Sum,
    /// With the scale of a decimal result.
    Average(i8),
    Min,
    Max,
}

pub struct Call {
    function: Function,
    argument: DataType,
    /// Where and how its values are kept, if they are.
    values: Option<(Tag, Codec)>,
    /// Since the last flush: each value after the number of its group, and each group's change.
    changed: Entries,
    totals: Vec<Total>,
}

pub struct Aggregate {
    tag: Tag,
    /// Its input has the columns of the groups, then each call's argument.
    keys: Codec,
    key_columns: usize,
    calls: Vec<Call>,
    /// Exact numbers are wider here than the query has them, so that they always fit.
    pub output: SchemaRef,
    /// The groups that have changed since the last flush, with their numbers.
    groups: HashMap<Box<[u8]>, u32>,
    rows: Vec<i64>,
    bytes: usize,
}

/// One group's row.
struct Version<'a> {
    key: &'a [u8],
    totals: Vec<Total>,
    weight: i64,
}

impl Call {
    /// A sum or an average takes `BIGINT`, `DOUBLE` or a decimal.
    pub fn new(function: Function, distinct: bool, argument: DataType, tag: Tag) -> Result<Self> {
        let order = SortOptions { descending: function == Function::Max, nulls_first: true };
        let codec = || Codec::sorting(vec![SortField::new_with_options(argument.clone(), order)]);
        let keeps_values = distinct || matches!(function, Function::Min | Function::Max);
        let values = keeps_values.then(codec).transpose()?.map(|codec| (tag, codec));
        Ok(Self { function, argument, values, changed: Entries::default(), totals: Vec::new() })
    }

    fn nothing(&self) -> Total {
        match self.function {
            Function::Min | Function::Max => Total::First(Vec::new()),
            Function::Sum | Function::Average(_) if self.argument.is_floating() => {
                Total::Float(0, Box::default())
            }
            _ => Total::Exact(0, i256::ZERO),
        }
    }

    fn result_type(&self) -> DataType {
        match (self.function, &self.argument) {
            (Function::Count, _) => DataType::Int64,
            (Function::Min | Function::Max, own) | (_, own @ DataType::Float64) => own.clone(),
            (Function::Average(scale), _) | (_, &DataType::Decimal128(_, scale)) => {
                DataType::Decimal256(76, scale)
            }
            _ => DataType::Decimal256(76, 0),
        }
    }

    fn add(&mut self, values: &ArrayRef, groups: &[u32], weights: &[i64]) -> Result<()> {
        let Some((_, codec)) = &self.values else {
            self.accumulate(values, groups, weights);
            return Ok(());
        };
        let (encoded, nulls) = (codec.encode_keys(std::slice::from_ref(values))?, values.logical_nulls());
        for row in (0..values.len()).filter(|&row| nulls.as_ref().is_none_or(|it| it.is_valid(row))) {
            self.changed.push(&[&groups[row].to_be_bytes(), encoded.row(row)], weights[row]);
        }
        Ok(())
    }

    fn accumulate(&mut self, values: &ArrayRef, groups: &[u32], weights: &[i64]) {
        let (nulls, sums) = (values.logical_nulls(), self.function != Function::Count);
        let integers = values.as_primitive_opt::<Int64Type>().filter(|_| sums);
        let decimals = values.as_primitive_opt::<Decimal128Type>().filter(|_| sums);
        let floats = values.as_primitive_opt::<Float64Type>();
        for row in (0..values.len()).filter(|&row| nulls.as_ref().is_none_or(|it| it.is_valid(row))) {
            let weight = weights[row];
            match &mut self.totals[groups[row] as usize] {
                Total::Exact(count, sum) => {
                    *count += weight;
                    let value = integers.map(|it| it.value(row).into()).or(decimals.map(|it| it.value(row)));
                    let product = |value: i128| match weight {
                        1 => i256::from_i128(value),
                        _ => i256::from_i128(value).wrapping_mul(weight.into()),
                    };
                    *sum = value.map_or(*sum, |value| sum.wrapping_add(product(value)));
                }
                Total::Float(count, sum) => {
                    *count += weight;
                    sum.add(floats.map_or(0.0, |it| it.value(row)), weight);
                }
                Total::First(_) => {}
            }
        }
    }

    /// Moves the changed values to `entries`, and takes those that come or go altogether into the totals.
    fn settle_values(
        &mut self,
        keys: &[&[u8]],
        stored: &mut dyn Cursor,
        entries: &mut Entries,
    ) -> Result<()> {
        let Some((tag, codec)) = &self.values else { return Ok(()) };
        let (mut changed, mut crossing) =
            (std::mem::take(&mut self.changed), (Vec::new(), Vec::new(), Vec::new()));
        changed.consolidate();
        for (entry, weight) in changed.iter() {
            let Some((group, value)) = entry.split_first_chunk() else { continue };
            let group = u32::from_be_bytes(*group);
            let parts = [tag, keys[group as usize], value];
            entries.push(&parts, weight);
            if let total @ Total::First(_) = &mut self.totals[group as usize] {
                total.lower_to(value);
                continue;
            }
            let before = stored.weight(&parts.concat())?;
            if before == 0 || before + weight == 0 {
                crossing.extend([(value, group, weight.signum())]);
            }
        }
        let (values, groups, weights): (Vec<&[u8]>, Vec<u32>, Vec<i64>) = crossing;
        codec.decode(values)?.iter().for_each(|values| self.accumulate(values, &groups, &weights));
        Ok(())
    }

    fn results<'a>(&self, totals: impl Iterator<Item = &'a Total>) -> Result<ArrayRef> {
        let result_type = self.result_type();
        Ok(match (&self.values, self.nothing()) {
            (Some((_, codec)), Total::First(_)) => {
                let null = codec.encode(&[new_null_array(&self.argument, 1)])?;
                let value = |total: &'a Total| match total {
                    Total::First(value) if !value.is_empty() => value,
                    _ => null.row(0),
                };
                codec.decode(totals.map(value))?.pop().ok_or_else(|| Error::bug("no column"))?
            }
            _ if self.function == Function::Count => {
                let count = |total: &Total| if let Total::Exact(count, _) = total { *count } else { 0 };
                Arc::new(Int64Array::from_iter_values(totals.map(count)))
            }
            (_, Total::Float(..)) => {
                let value = |total: &Total| match total {
                    Total::Float(1.., sum) if self.function == Function::Sum => Some(sum.value()),
                    Total::Float(count @ 1.., sum) => Some(sum.value() / *count as f64),
                    _ => None,
                };
                Arc::new(totals.map(value).collect::<Float64Array>())
            }
            _ => {
                let more_digits = match (self.function, &self.argument) {
                    (Function::Average(scale), DataType::Decimal128(_, own)) => {
                        Some((scale - own).max(0) as u32)
                    }
                    _ => None,
                };
                let value = |total: &Total| match (total, more_digits) {
                    (&Total::Exact(1.., sum), None) => Some(sum),
                    (&Total::Exact(count @ 1.., sum), Some(digits)) => {
                        Some(sum.wrapping_mul(i256::from_i128(10).wrapping_pow(digits)) / i256::from(count))
                    }
                    _ => None,
                };
                Arc::new(totals.map(value).collect::<Decimal256Array>().with_data_type(result_type))
            }
        })
    }
}

impl Aggregate {
    /// `planned` has the columns of the groups, then one for each call.
    pub fn new(tag: Tag, planned: &Schema, calls: Vec<Call>) -> Result<Self> {
        let (keys, results) = planned.fields().split_at(planned.fields().len() - calls.len());
        let types = keys.iter().map(|key| key.data_type().clone()).chain(calls.iter().map(Call::result_type));
        let fields =
            keys.iter().chain(results).zip(types).map(|(field, own)| Field::new(field.name(), own, true));
        let output = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let (key_columns, keys) = (keys.len(), Codec::new(keys.iter().map(|key| key.data_type()))?);
        Ok(Self { tag, keys, key_columns, calls, output, groups: HashMap::new(), rows: Vec::new(), bytes: 0 })
    }

    #[inline]
    fn group(&mut self, key: &[u8]) -> u32 {
        self.groups.get(key).copied().unwrap_or_else(|| {
            self.groups.insert(key.into(), self.rows.len() as u32);
            self.rows.push(0);
            self.calls.iter_mut().for_each(|call| call.totals.push(call.nothing()));
            self.bytes += key.len() + 64 + size_of::<Total>() * self.calls.len();
            self.rows.len() as u32 - 1
        })
    }

    pub fn add(&mut self, Delta { rows, weights }: &Delta, space: &Workspace, emit: Emit) -> Result<()> {
        let (keys, arguments) = rows.columns().split_at(self.key_columns);
        let keys = self.keys.encode_keys(keys)?;
        let groups: Vec<u32> = (0..weights.len()).map(|row| self.group(keys.row(row))).collect();
        groups.iter().zip(weights).for_each(|(&group, weight)| self.rows[group as usize] += weight);
        self.calls
            .iter_mut()
            .zip(arguments)
            .try_for_each(|(call, values)| call.add(values, &groups, weights))?;
        let values = self.calls.iter().map(|call| call.changed.bytes_in_memory()).sum::<usize>();
        if self.bytes + values > space.memory { self.flush(space, emit) } else { Ok(()) }
    }

    pub fn flush(&mut self, space: &Workspace, emit: Emit) -> Result<()> {
        if self.key_columns == 0 {
            self.group(&[]);
        }
        let groups = std::mem::take(&mut self.groups);
        let mut keys = vec![&[][..]; groups.len()];
        groups.iter().for_each(|(key, &group)| keys[group as usize] = key);
        let (mut entries, mut stored) = (Entries::default(), space.tally.cursor());
        self.calls.iter_mut().try_for_each(|call| call.settle_values(&keys, &mut *stored, &mut entries))?;
        space.tally.add(entries)?;

        let mut order: Vec<usize> = (0..keys.len()).collect();
        order.sort_unstable_by_key(|&group| keys[group]);
        let mut cursors: Vec<_> = (0..=self.calls.len()).map(|_| space.tally.cursor()).collect();
        let mut entries = Entries::default();
        for some in order.chunks(BATCH_ROWS / 2) {
            let mut versions = Vec::new();
            for &group in some {
                self.update(keys[group], group, &mut cursors, &mut entries, &mut versions)?;
            }
            if !versions.is_empty() {
                emit(self.delta(&versions)?)?;
            }
        }
        self.calls.iter_mut().for_each(|call| call.totals = Vec::new());
        (self.rows, self.bytes) = (Vec::new(), 0);
        space.tally.add(entries)
    }

    /// `cursors` are one for each call, and one for the totals.
    fn update<'a>(
        &self,
        key: &'a [u8],
        group: usize,
        cursors: &mut [Box<dyn Cursor>],
        entries: &mut Entries,
        versions: &mut Vec<Version<'a>>,
    ) -> Result<()> {
        let stored = cursors[self.calls.len()].first(&[&self.tag, key].concat(), &[])?;
        let read = |mut bytes: &[u8]| {
            let rows = read_count(&mut bytes)?;
            Some((
                rows,
                self.calls.iter().map(|it| it.totals[group].read(&mut bytes)).collect::<Option<Vec<_>>>()?,
            ))
        };
        let old = stored.as_ref().map(|bytes| read(bytes).ok_or_else(inconsistent)).transpose()?;
        let (before, mut totals) =
            old.clone().unwrap_or_else(|| (0, self.calls.iter().map(Call::nothing).collect()));
        let (rows, mut bytes) = (before + self.rows[group], Vec::new());
        if rows < 0 {
            return Err(inconsistent());
        }
        write_number(rows.into(), &mut bytes);
        for ((call, total), cursor) in self.calls.iter().zip(&mut totals).zip(cursors) {
            total.absorb(&call.totals[group]);
            // Starting from the least that it can be passes over the values that were taken back before.
            if let (Total::First(first), Total::First(changed), Some((tag, _))) =
                (&mut *total, &call.totals[group], &call.values)
                && first == changed
                && !first.is_empty()
            {
                *first = cursor.first(&[tag, key].concat(), first)?.unwrap_or_default();
            }
            total.write(&mut bytes);
        }
        let new = (rows > 0 || self.key_columns == 0).then_some(bytes);
        if new == stored {
            return Ok(());
        }
        for (bytes, totals, weight) in [(new, Some(totals), 1), (stored, old.map(|old| old.1), -1)] {
            if let Some((bytes, totals)) = bytes.zip(totals) {
                entries.push(&[&self.tag, key, &bytes], weight);
                versions.push(Version { key, totals, weight });
            }
        }
        Ok(())
    }

    fn delta(&self, versions: &[Version]) -> Result<Delta> {
        let mut columns = self.keys.decode(versions.iter().map(|version| version.key))?;
        for (index, call) in self.calls.iter().enumerate() {
            columns.push(call.results(versions.iter().map(|version| &version.totals[index]))?);
        }
        let weights = versions.iter().map(|version| version.weight).collect();
        Ok(Delta { rows: codec::batch(&self.output, columns, versions.len())?, weights })
    }
}
