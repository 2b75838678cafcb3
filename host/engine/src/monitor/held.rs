//! The rows that the quarantines hold, counted by rule, and the columns of their records.

use std::collections::HashMap;

use arrow::array::AsArray;
use arrow::datatypes::{Int64Type, TimestampMicrosecondType};
use parking_lot::Mutex;
use weir_core::{Error, Located, Place, Result};
use weir_lake::{Point, Snapshot};
use weir_sql::Kind;

use super::model::{Column, HeldGroup, Quarantine, Quarantines, RecordColumns, Time};
use super::outline::Node;
use crate::Session;
use crate::flow::quarantine::{HELD, texts};
use crate::tables::TableName;

/// By a flow's id, the groups of one version of its quarantine.
pub type Cache = Mutex<HashMap<String, (Option<Point>, Vec<HeldGroup>)>>;

impl Session {
    /// It reads the lake.
    pub fn quarantines(&self) -> Result<Quarantines> {
        self.refuse_reader("quarantines")?;
        let (monitor, mut flows) = (self.monitor()?, Vec::new());
        for node in monitor.outline().nodes(&self.project) {
            if monitor.meter(&node.id).lock().committed.has_quarantined {
                let (groups, error) = match self.held(node, &monitor.held) {
                    Ok(groups) if groups.is_empty() => continue,
                    Ok(groups) => (groups, None),
                    Err(error) => (Vec::new(), Some(error.to_string())),
                };
                let table = TableName::quarantine(&node.name).to_string();
                flows.push(Quarantine { name: node.name.clone(), kind: node.kind, table, error, groups });
            }
        }
        Ok(Quarantines { flows })
    }

    /// It reads the lake, and may ask the source.
    pub fn record_columns(&self, flow: &str, source_table: &str) -> Result<RecordColumns> {
        self.refuse_reader("quarantines")?;
        let catalog = self.monitor()?.outline().catalog.clone();
        let flows = catalog.all(Kind::Flow).map(|it| &it.definition.name.value);
        let entry = catalog.find(Kind::Flow, flow).ok_or_else(|| Error::unknown("flow", flow, flows))?;
        let columns = self.project.record_columns(&catalog, entry, source_table)?;
        Ok(RecordColumns { columns: Column::all(&columns) })
    }

    fn held(&self, node: &Node, cache: &Cache) -> Result<Vec<HeldGroup>> {
        let (table, lake) = (TableName::quarantine(&node.name), &self.project.lake);
        let snapshot = Snapshot::load(table.store(lake)?)?;
        if !snapshot.has_rows() {
            return Ok(Vec::new());
        }
        if let Some((_, groups)) = cache.lock().get(&node.id).filter(|known| known.0 == snapshot.point()) {
            return Ok(groups.clone());
        }
        let value = format!(
            "SELECT stage, rule, count(*), min(quarantined_at), max(quarantined_at) FROM {table} \
             WHERE state = '{HELD}' GROUP BY stage, rule ORDER BY 3 DESC, 1, 2"
        );
        let (place, mut groups) = (Place { file: "quarantine".into(), line: 1, column: 1 }, Vec::new());
        for rows in self.query(&Located { value, place })? {
            let rows = rows?;
            let time = |column: usize, row| {
                Time(rows.column(column).as_primitive::<TimestampMicrosecondType>().value(row))
            };
            for (row, (stage, rule)) in texts(&rows, "stage")?.iter().zip(texts(&rows, "rule")?).enumerate() {
                groups.push(HeldGroup {
                    stage: stage.unwrap_or_default().into(),
                    rule: rule.map(str::to_owned),
                    held: rows.column(2).as_primitive::<Int64Type>().value(row) as u64,
                    first_at: time(3, row),
                    last_at: time(4, row),
                });
            }
        }
        cache.lock().insert(node.id.clone(), (snapshot.point(), groups.clone()));
        Ok(groups)
    }
}
