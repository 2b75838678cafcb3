//! Shows a deduplication that is newly enabled the rows that the table already has.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, StringArray};
use arrow::datatypes::{Schema, TimestampMicrosecondType};
use weir_core::{Changes, Key, KeyHasher, Metadata, Op, Positions, Result, types};
use weir_lake::Table;
use weir_stages::Work;

use super::plan::{Plan, RecordKey};
use super::shape::Shape;

/// `shape` is what is known of the table from every plan so far.
pub fn deduplication(plan: &Plan, shape: &Shape, table: &mut Table) -> Result<()> {
    let Some((dedup, state)) = plan.dedup.as_ref().zip(plan.dedup_state.as_ref()) else { return Ok(()) };
    let (schema, scans) = (table.schema().clone(), table.scans()?);
    let carriers = match &plan.key {
        RecordKey::Source(_) => shape.key_carriers(),
        RecordKey::Output(_) => vec![shape.key.clone()],
        RecordKey::None => Vec::new(),
    };
    if carriers.is_empty() && !shape.key.is_empty() && !scans.is_empty() {
        let (flow, table) = (&plan.flow, &shape.destination);
        tracing::warn!(
            "flow `{flow}`: {table} does not carry the record key, so deduplication does not know its rows so far"
        );
        return Ok(());
    }
    for scan in scans {
        let written_at = scan.written_at();
        for rows in scan.read(schema.clone()) {
            let (rows, time) = (rows?, types::find(&schema, Metadata::CommitTime.name()));
            let times: Vec<i64> =
                match time.and_then(|it| rows.column(it).as_primitive_opt::<TimestampMicrosecondType>()) {
                    Some(times) => times.iter().map(|time| time.unwrap_or(written_at)).collect(),
                    None => vec![written_at; rows.num_rows()],
                };
            let keys = if carriers.is_empty() { Vec::new() } else { keys_in(&rows, &carriers, plan.hasher)? };
            let mut work = Work::new(blank_changes(plan, &rows, times.clone())?, keys.clone());
            work.rows = as_output(&rows, &plan.pipeline.output)?;
            dedup.apply(&mut work, &keys, &times, state)?;
        }
    }
    Ok(())
}

/// The key of each row, from the first set of columns that gives one.
pub fn keys_in(rows: &RecordBatch, carriers: &[Vec<String>], hasher: KeyHasher) -> Result<Vec<Option<Key>>> {
    let mut keys = vec![None; rows.num_rows()];
    for names in carriers {
        let Some(columns) =
            names.iter().map(|name| types::find(rows.schema_ref(), name)).collect::<Option<Vec<_>>>()
        else {
            continue;
        };
        keys.iter_mut()
            .zip(hasher.rows(rows.project(&columns)?.columns())?)
            .for_each(|(key, found)| *key = key.or(found));
    }
    Ok(keys)
}

/// The table no longer knows what these rows were in the source.
fn blank_changes(plan: &Plan, rows: &RecordBatch, times: Vec<i64>) -> Result<Changes> {
    let (count, nothing) = (rows.num_rows(), rows.project(&[])?);
    let positions = Positions::Text(StringArray::from(vec![""; count]));
    let rows = types::conform(&nothing, &plan.source.schema)?;
    Ok(Changes::new(plan.source.name.clone(), rows, vec![Op::Snapshot; count], positions, times))
}

/// A column of the table may be wider than the stages now make it.
fn as_output(rows: &RecordBatch, output: &Arc<Schema>) -> Result<RecordBatch> {
    let column = |field: &Arc<arrow::datatypes::Field>| {
        Ok(arrow::compute::cast(
            rows.column(types::require(rows.schema_ref(), field.name())?),
            field.data_type(),
        )?)
    };
    types::batch(output.clone(), output.fields().iter().map(column).collect::<Result<_>>()?, rows.num_rows())
}
