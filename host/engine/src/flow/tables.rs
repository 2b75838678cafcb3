//! `SHOW FLOW TABLES` and `ALTER FLOW … RESTART TABLE`.

use weir_core::source::{TableState, TableStatus};
use weir_core::{Error, Located, Result, names};
use weir_sql::Kind;

use super::status::{self, TableReport};
use super::{Checkpoints, Flow};
use crate::Project;
use crate::catalog::{Catalog, Entry};

impl Project {
    /// As the flow last recorded them. If it never has, its source is asked.
    pub(crate) fn flow_tables(&self, catalog: &Catalog, entry: &Entry) -> Result<Vec<TableReport>> {
        let recorded = status::tables(self, &entry.id)?;
        let mut tables = if recorded.is_empty() { self.inspected_tables(catalog, entry)? } else { recorded };
        tables.sort_by(|a, b| a.status.name.cmp(&b.status.name));
        Ok(tables)
    }

    fn inspected_tables(&self, catalog: &Catalog, entry: &Entry) -> Result<Vec<TableReport>> {
        let (flow, checkpoint) =
            (Flow::resolve(self, catalog, entry)?, Checkpoints::new(self, &entry.id)?.load()?);
        let (found, mut tables) = (flow.source.inspect(checkpoint.position.as_ref())?, Vec::new());
        for table in &found.tables {
            let has_run = checkpoint.tables.iter().any(|record| record.shape.source_table == table.name);
            let status = TableStatus::new(
                table.name.clone(),
                if has_run { TableState::Incremental } else { TableState::New },
            );
            let error = flow.plan(table, checkpoint.tables.iter().map(|it| &it.shape), None).err();
            let status = error.iter().fold(status, TableStatus::because_of);
            tables.push(TableReport { status, destination: flow.settings.destination(table).ok() });
        }
        for (name, problem) in found.problems.iter().filter_map(|it| Some((it.table.clone()?, it))) {
            tables.retain(|it| it.status.name != name);
            tables.push(TableReport {
                status: TableStatus::new(name, TableState::New).because_of(problem),
                destination: None,
            });
        }
        Ok(tables)
    }

    /// Asks for a reload, which the flow starts when it next looks at the catalog. Gives the table's full name.
    pub(crate) fn restart_table(&self, flow: &Located, table: &Located) -> Result<String> {
        loop {
            let mut catalog = Catalog::load(&self.lake)?;
            let entry = catalog.require(Kind::Flow, flow)?;
            if !super::connector_of(&catalog, entry)?.is_database {
                let error = Error::new(
                    "unsupported",
                    format!("the flow `{}` does not read a database's tables", flow.value),
                );
                return Err(error.at(&flow.place).fix(super::clean_advice(flow)));
            }
            let (id, name) = (entry.id.clone(), find(&self.flow_tables(&catalog, entry)?, table)?);
            status::reopen(self, &id, &name)?;
            *catalog.by_id_mut(&id)?.restarts.entry(name.clone()).or_default() += 1;
            if catalog.commit()? {
                self.await_flows(catalog.by_id(&id));
                return Ok(name);
            }
        }
    }
}

/// The one table whose name is `wanted` or ends with it, or else whose destination's does.
pub fn find(tables: &[TableReport], wanted: &Located) -> Result<String> {
    let suffix = format!(".{}", wanted.value);
    let ends = |name: &str, fold: fn(&str) -> String| fold(&format!(".{name}")).ends_with(&fold(&suffix));
    let tests: [&dyn Fn(&TableReport) -> bool; 3] =
        [&|it| ends(&it.status.name, str::to_owned), &|it| ends(&it.status.name, str::to_lowercase), &|it| {
            it.destination
                .as_ref()
                .is_some_and(|to| ends(&format!("{}.{}", to.database, to.table), str::to_lowercase))
        }];
    for test in tests {
        match &tables.iter().filter(|it| test(it)).map(|it| it.status.name.to_string()).collect::<Vec<_>>()[..]
        {
            [] => {}
            [one] => return Ok(one.clone()),
            many => {
                let error =
                    Error::new("unknown-name", format!("`{}` is the name of several tables", wanted.value));
                return Err(error.at(&wanted.place).fix(format!("choose one of: {}", names::list(many))));
            }
        }
    }
    Err(Error::unknown("table", wanted, tables.iter().map(|it| &it.status.name)).at(&wanted.place))
}
