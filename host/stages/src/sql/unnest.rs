//! `unnest` that remembers which row each new row came from.

use arrow::array::{Array, ArrayRef, AsArray, ListArray, UInt32Array, make_array};
use arrow::buffer::NullBuffer;
use arrow::compute::{cast, take};
use arrow::datatypes::DataType;
use datafusion::common::{NullHandling, Result, exec_err, internal_err};
use datafusion::logical_expr::Unnest;

use super::growth::MOST_BYTES;

fn as_list(column: &ArrayRef) -> Result<ListArray> {
    match column.data_type() {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            Ok(cast(column, &DataType::List(item.clone()))?.as_list().clone())
        }
        other => internal_err!("cannot unnest {other}"),
    }
}

/// Opens the lists side by side, the shorter padded with NULL. Returns their items and each one's row.
fn open(lists: &[ArrayRef], rows: usize, handling: NullHandling) -> Result<(Vec<ArrayRef>, UInt32Array)> {
    let lists = lists.iter().map(as_list).collect::<Result<Vec<_>>>()?;
    let length = |list: &ListArray, row| if list.is_null(row) { 0 } else { list.value_length(row) };
    let rows_for = |list: &ListArray, row| match handling {
        NullHandling::Preserve if list.is_null(row) => 1,
        NullHandling::PreserveAndExpandEmpty => length(list, row).max(1),
        _ => length(list, row),
    };
    let longest = |row| lists.iter().map(|list| rows_for(list, row)).max().unwrap_or(1);
    let slots: Vec<(usize, i32)> =
        (0..rows).flat_map(|row| (0..longest(row)).map(move |item| (row, item))).collect();
    let items = |list: &ListArray| {
        let index = |&(row, item): &(usize, i32)| {
            (item < length(list, row)).then(|| (list.value_offsets()[row] + item) as u32)
        };
        Ok(take(list.values(), &slots.iter().map(index).collect::<UInt32Array>(), None)?)
    };
    Ok((lists.iter().map(items).collect::<Result<_>>()?, slots.iter().map(|(row, _)| *row as u32).collect()))
}

/// Whether the `picked` rows, which ascend, take more than a batch may. Rows are weighed only in doubt.
fn is_too_much(columns: &[&ArrayRef], picked: &UInt32Array) -> Result<bool> {
    let copies = || picked.values().chunk_by(|a, b| a == b);
    let size = |column: &ArrayRef| column.to_data().get_slice_memory_size();
    let all = columns.iter().map(|it| size(it)).sum::<Result<usize, _>>()?;
    if all.saturating_mul(copies().map(<[_]>::len).max().unwrap_or(0)) <= MOST_BYTES {
        return Ok(false);
    }
    let mut bytes = 0;
    for same in copies() {
        let row = UInt32Array::from(vec![same[0]]);
        for column in columns {
            bytes += size(&take(column, &row, None)?)? * same.len();
        }
    }
    Ok(bytes > MOST_BYTES)
}

/// Whether [`run`] can do it: several lists are opened together only to the same depth.
pub fn is_supported(plan: &Unnest) -> bool {
    plan.list_type_columns.windows(2).all(|pair| pair[0].1.depth == pair[1].1.depth)
}

/// The output's columns, and the input row of each output row.
pub fn run(plan: &Unnest, columns: &[ArrayRef], rows: usize) -> Result<(Vec<ArrayRef>, UInt32Array)> {
    let mut opened: Vec<ArrayRef> =
        plan.list_type_columns.iter().map(|(index, _)| columns[*index].clone()).collect();
    let mut picked = UInt32Array::from_iter_values(0..rows as u32);
    for _ in 0..plan.list_type_columns.first().map_or(0, |(_, list)| list.depth) {
        let (items, owners) = open(&opened, picked.len(), plan.options.null_handling)?;
        (opened, picked) = (items, take(&picked, &owners, None)?.as_primitive().clone());
    }
    let is_opened = |index: &usize| plan.list_type_columns.iter().any(|(list, _)| list == index);
    let repeated: Vec<_> = (0..columns.len()).filter(|it| !is_opened(it)).map(|it| &columns[it]).collect();
    if is_too_much(&repeated, &picked)? {
        return exec_err!("unnest may make at most {} MiB", MOST_BYTES >> 20);
    }
    let mut output = Vec::new();
    for (index, column) in columns.iter().enumerate() {
        let before = output.len();
        let own = plan.list_type_columns.iter().zip(&opened).filter(|((list, _), _)| *list == index);
        output.extend(own.map(|(_, items)| items.clone()));
        if output.len() > before {
            continue;
        }
        let column = take(column, &picked, None)?;
        match column.as_struct_opt().filter(|_| plan.struct_type_columns.contains(&index)) {
            None => output.push(column),
            Some(record) => {
                for member in record.columns() {
                    let nulls = NullBuffer::union(record.nulls(), member.nulls());
                    output.push(make_array(member.to_data().into_builder().nulls(nulls).build()?));
                }
            }
        }
    }
    Ok((output, picked))
}
