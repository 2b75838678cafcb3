//! The tables of a flow as its orders see them, without reading its source if that can be helped.

use std::sync::Arc;

use arrow::datatypes::Schema;
use weir_core::source::SourceTable;
use weir_core::{Error, Result};

use crate::flow::Flow;
use crate::flow::checkpoint::TableRecord;
use crate::flow::shape::Shape;

pub struct KnownTable {
    pub shape: Shape,
    pub source: SourceTable,
}

pub struct Known {
    pub tables: Vec<KnownTable>,
    /// Why some may be missing.
    pub trouble: Option<Error>,
}

impl Known {
    /// A database's table is taken as it was last read, since the database may be ahead of the flow.
    /// Any other is taken as it is declared now.
    pub fn find(flow: &Flow, records: &[TableRecord], position: Option<&serde_json::Value>) -> Result<Self> {
        let recorded = records.iter().map(TableRecord::source_table).collect::<Result<Vec<_>>>()?;
        let is_settled = |table: &Option<SourceTable>| table.as_ref().is_some_and(|it| it.path.is_some());
        let (mut known, mut found) = (Self { tables: Vec::new(), trouble: None }, Vec::new());
        if recorded.is_empty() || !recorded.iter().all(is_settled) {
            match flow.source.inspect(position) {
                Ok(inspection) => found = inspection.tables,
                Err(error) => known.trouble = Some(error),
            }
        }
        for (TableRecord { shape, .. }, recorded) in records.iter().zip(recorded) {
            let is_own = |table: &SourceTable| {
                flow.settings.destination(table).is_ok_and(|it| it == shape.destination)
            };
            let present =
                found.extract_if(.., |table| is_own(table)).next().filter(|_| !is_settled(&recorded));
            let Some(mut source) = present.or(recorded) else { continue };
            let excluded = flow.source.excluded(&source);
            let kept = source.schema.fields().iter().filter(|field| !excluded.contains(field.name()));
            source.schema = Arc::new(Schema::new(kept.cloned().collect::<Vec<_>>()));
            known.tables.push(KnownTable { shape: shape.clone(), source });
        }
        for source in found {
            match flow.plan(&source, [].into_iter(), None) {
                Ok(plan) => known.tables.push(KnownTable { shape: plan.shape, source }),
                Err(error) => known.trouble = Some(error),
            }
        }
        Ok(known)
    }

    /// The one that takes the changes of this source table, which may be of an earlier source.
    pub fn filled_by(&self, name: &str) -> Option<&KnownTable> {
        let present = self.tables.iter().find(|table| *table.source.name == *name);
        present.or_else(|| self.tables.iter().find(|table| table.shape.was_filled_by(name)))
    }
}
