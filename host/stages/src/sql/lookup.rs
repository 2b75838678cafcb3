//! A `LEFT JOIN` to a table of the lake by its key, which works row by row.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, NullArray, RecordBatch, UInt32Array};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::{Column, DFSchema, DataFusionError, plan_datafusion_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, Join, Operator, lit};
use datafusion::physical_expr::PhysicalExpr;
use weir_core::{names, types};

use super::Lookup;
use super::program::{Fallible, batch_like, physical};

pub struct LeftJoin {
    table: Arc<dyn Lookup>,
    /// For each column of the key, its value for a row, and its type.
    keys: Vec<(Arc<dyn PhysicalExpr>, DataType)>,
    /// All of the `ON`, which the rows that were found must also meet, and the row's columns in it.
    condition: (Arc<dyn PhysicalExpr>, Vec<bool>),
    /// Those of the table's that the query reads.
    columns: SchemaRef,
    joined: SchemaRef,
}

/// The column of `table` that `expr` is, if comparing them is the same as comparing that column.
fn bare_column(expr: &Expr, table: &DFSchema) -> Option<usize> {
    let Expr::Cast(Cast { expr, field }) = expr else {
        return table.maybe_index_of_column(expr.try_as_col()?);
    };
    let (column, to) = (bare_column(expr, table)?, field.data_type());
    let from = table.field(column).data_type();
    let is_time = |it: &DataType| matches!(it, DataType::Timestamp(..));
    let keeps_apart = types::wider(from, &types::storable(to)) == Some(types::storable(to))
        || from.is_integer() && *to == DataType::Float64
        || from.is_temporal() && is_time(to);
    keeps_apart.then_some(column)
}

impl LeftJoin {
    /// `named` are all the columns that the query reads.
    pub fn new(
        join: &Join,
        table: Arc<dyn Lookup>,
        named: &HashSet<Column>,
        state: &SessionState,
    ) -> Fallible<Self> {
        let (left, right, schema) = (join.left.schema(), join.right.schema(), table.schema());
        let equalities = join.on.iter().map(|(left, right)| left.clone().eq(right.clone()));
        let condition = conjunction(equalities.chain(join.filter.clone())).unwrap_or(lit(true));
        let value_of = |key: usize| {
            split_conjunction(&condition).into_iter().find_map(|part| {
                let Expr::BinaryExpr(BinaryExpr { left: a, op: Operator::Eq, right: b }) = part else {
                    return None;
                };
                let fits = |(own, value): &(&Expr, &Expr)| {
                    bare_column(own, right) == Some(key)
                        && value.column_refs().iter().all(|it| left.has_column(it))
                };
                [(&**a, &**b), (b, a)].into_iter().find(fits).map(|(_, value)| value)
            })
        };
        let key = |&key: &usize| {
            let (name, data_type) = (schema.field(key).name(), schema.field(key).data_type());
            let value = value_of(key).ok_or_else(|| {
                plan_datafusion_err!(
                    "a lookup goes by the table's key, so its ON must say that the key column {} equals a {} of the row",
                    names::quoted(name),
                    types::name(data_type)
                )
            })?;
            Ok((physical(value, left, state)?, data_type.clone()))
        };
        let keys = table.key().iter().map(key).collect::<Fallible<_>>()?;
        let in_condition: Vec<usize> =
            condition.column_refs().iter().filter_map(|it| left.maybe_index_of_column(it)).collect();
        let in_condition = (0..left.fields().len()).map(|column| in_condition.contains(&column)).collect();
        let is_read = |&column: &usize| named.iter().any(|it| it.name == *right.field(column).name());
        Ok(Self {
            columns: Arc::new(
                schema.project(&(0..schema.fields().len()).filter(is_read).collect::<Vec<_>>())?,
            ),
            condition: (physical(&condition, &join.schema, state)?, in_condition),
            joined: join.schema.inner().clone(),
            table,
            keys,
        })
    }

    /// The joined rows, and the row of `rows` that each comes from.
    pub fn run(&self, rows: &RecordBatch) -> Fallible<(RecordBatch, UInt32Array)> {
        let count = rows.num_rows();
        // What no key could hold becomes NULL, or another key, which then fails the condition.
        let key = |(value, to): &(Arc<dyn PhysicalExpr>, _)| {
            Ok(cast(&value.evaluate(rows)?.into_array(count)?, to)?)
        };
        let keys = self.keys.iter().map(key).collect::<Fallible<Vec<_>>>()?;
        let (found, owners) =
            self.table.find(&keys, &self.columns).map_err(|error| DataFusionError::External(error.into()))?;
        let owners = UInt32Array::from(owners);
        let own = rows.columns().iter().zip(&self.condition.1).map(|(column, is_read)| match is_read {
            true => Ok(take(column, &owners, None)?),
            false => Ok(Arc::new(NullArray::new(owners.len())) as ArrayRef),
        });
        let pairs = self.beside(own.collect::<Fallible<_>>()?, &found, None)?;
        let holds = cast(&self.condition.0.evaluate(&pairs)?.into_array(owners.len())?, &DataType::Boolean)?;
        let matches = holds.as_boolean().iter().zip(owners.values()).zip(0..);
        let mut matches = matches
            .filter(|((holds, _), _)| *holds == Some(true))
            .map(|((_, &row), at)| (row, at))
            .peekable();
        let (mut left, mut right) = (Vec::with_capacity(count), Vec::with_capacity(count));
        for row in 0..count as u32 {
            while let Some((_, at)) = matches.next_if(|it| it.0 == row) {
                left.push(row);
                right.push(Some(at));
            }
            if left.last() != Some(&row) {
                left.push(row);
                right.push(None);
            }
        }
        let left = UInt32Array::from(left);
        let own = rows
            .columns()
            .iter()
            .map(|it| if left.len() == count { Ok(it.clone()) } else { take(it, &left, None) });
        Ok((self.beside(own.collect::<Result<_, _>>()?, &found, Some(&right.into()))?, left))
    }

    /// Puts the `picked` rows of those that were `found` to the right of `columns`.
    fn beside(
        &self,
        mut columns: Vec<ArrayRef>,
        found: &RecordBatch,
        picked: Option<&UInt32Array>,
    ) -> Fallible<RecordBatch> {
        let count = picked.map_or(found.num_rows(), Array::len);
        for field in &self.joined.fields()[columns.len()..] {
            columns.push(match (found.column_by_name(field.name()), picked) {
                (Some(column), Some(picked)) => take(column, picked, None)?,
                (Some(column), None) => column.clone(),
                (None, _) => Arc::new(NullArray::new(count)),
            });
        }
        batch_like(&self.joined, columns, count)
    }
}
