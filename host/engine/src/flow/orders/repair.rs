//! The `SET` of a replay.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, UInt32Array, new_null_array};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Field};
use arrow::util::display::array_value_to_string;
use weir_core::source::SourceTable;
use weir_core::{Changes, Error, Flaw, Located, Metadata, Result, Unusable, names, types};
use weir_stages::sql::{Program, Query};
use weir_stages::{isolate, reason};

use crate::flow::Flow;

const RECORD: &str = "_record";

/// Compiled for one source table.
pub struct Repair {
    assignments: Vec<(usize, Program)>,
    /// The columns that some expression reads.
    read: Vec<usize>,
}

impl Repair {
    pub fn compile(flow: &Flow, source: &SourceTable, set: &[(Located, Located)]) -> Result<Self> {
        let ((own, hidden), mut repair) =
            (flow.split(source, false), Self { assignments: Vec::new(), read: Vec::new() });
        let beside =
            Metadata::ALL.map(Metadata::field).into_iter().chain([Field::new(RECORD, DataType::Utf8, true)]);
        let beside: Vec<Field> =
            beside.chain(hidden.of_source).filter(|it| types::find(&own, it.name()).is_none()).collect();
        for (name, expression) in set {
            let column = types::require(&own, name).map_err(|error| error.at(&name.place))?;
            if repair.assignments.iter().any(|(other, _)| *other == column) {
                return Err(Error::new("sql", format!("`{}` is set twice", name.value)).at(&name.place));
            }
            repair
                .assignments
                .push((column, Program::expression(expression, &own, &beside, &flow.functions)?));
            let query = Query::of_expression(expression)?;
            repair
                .read
                .extend((0..own.fields().len()).filter(|&column| query.mentions(own.field(column).name())));
        }
        Ok(repair)
    }

    /// Afterwards a change has a flaw if a value of it is still unusable, or its repair failed.
    pub fn apply(&self, changes: &mut Changes, records: &StringArray) -> Result<()> {
        let is_mended =
            |column| !self.read.contains(&column) && self.assignments.iter().any(|it| it.0 == column);
        changes.flaws.retain(|flaw| !flaw.column().is_some_and(is_mended));
        let mut columns = changes.rows.columns().to_vec();
        for (column, program) in &self.assignments {
            let (input, field) =
                (input(program, changes, records)?, changes.rows.schema().field(*column).clone());
            let mut parts: Vec<ArrayRef> = Vec::new();
            let attempt = |rows: std::ops::Range<usize>| {
                Ok(program
                    .run(input.slice(rows.start, rows.len()))?
                    .and_then(|(values, _)| Ok(fit(values.column(0), field.data_type())?)))
            };
            isolate(
                0..changes.len(),
                || program.most_rows(),
                attempt,
                |rows, outcome| {
                    parts.push(outcome.unwrap_or_else(|trap| {
                        let why = format!("SET `{}` failed: {}", field.name(), reason(&trap));
                        let unusable = Unusable::Value { column: *column, text: String::new() };
                        changes.flaws.push(Flaw { row: rows.start, reason: why, unusable });
                        new_null_array(field.data_type(), 1)
                    }));
                    Ok(())
                },
            )?;
            columns[*column] = concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
        }
        changes.flaws.sort_by_key(|flaw| flaw.row);
        changes.rows = types::batch(changes.rows.schema(), columns, changes.len())?;
        Ok(())
    }
}

fn input(program: &Program, changes: &Changes, records: &StringArray) -> Result<RecordBatch> {
    let column = |field: &Arc<Field>| match changes.rows.column_by_name(field.name()) {
        Some(own) => Ok(own.clone()),
        None => match Metadata::ALL.into_iter().find(|which| which.name() == field.name()) {
            Some(which) => changes.metadata(which, &UInt32Array::from_iter_values(0..changes.len() as u32)),
            None => Ok(Arc::new(records.clone()) as ArrayRef),
        },
    };
    types::batch(
        program.input.clone(),
        program.input.fields().iter().map(column).collect::<Result<_>>()?,
        changes.len(),
    )
}

fn fit(values: &ArrayRef, to: &DataType) -> Result<ArrayRef, String> {
    if values.logical_null_count() == values.len() {
        return Ok(new_null_array(to, values.len()));
    }
    weir_records::convert::exactly(values, to).ok_or_else(|| {
        let text = array_value_to_string(values, 0).unwrap_or_default();
        format!("{} does not fit {}", names::excerpt(text.as_bytes()), types::name(to))
    })
}
