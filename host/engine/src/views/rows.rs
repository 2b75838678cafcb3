//! `INSERT`, `UPDATE` and `DELETE`. Each is one commit to its table, or nothing.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::SchemaRef;
use weir_core::{Error, Key, KeyMap, Located, Result, fault, json, types};
use weir_lake::{Layout, SyncNumber, Table, Write};
use weir_sql::RowChange;
use weir_stages::sql::Query;

use super::plan::required;
use super::{table_of, target_of};
use crate::catalog::Catalog;
use crate::query::fit::fitted;
use crate::{Answer, Session};

/// Stands for all statements in a table's transactions.
const WRITER: &str = "statements";

struct Editor {
    table: Table,
    name: String,
    required: Vec<String>,
}

fn refuse_many_values(sql: &Located) -> Result<()> {
    let query = Query::of_expression(sql)?;
    if query.mentions("unnest") && !query.has_subquery() {
        let error = Error::new("sql", "unnest() gives many values, where one is needed").at(&sql.place);
        return Err(error.fix("pick an item, as in list[1]"));
    }
    Ok(())
}

impl Session {
    pub(crate) fn change_rows(&self, name: &Located, change: &RowChange) -> Result<Answer> {
        let (project, catalog) = (&self.project, Catalog::load(&self.project.lake)?);
        let id = &project.require_table(&catalog, name)?.id;
        let lock = project.lock_table(id)?;
        let (table, entry) = project.open_locked(id, &lock, WRITER)?;
        if table.schema().fields().is_empty() {
            return Err(
                Error::new("waiting", "the table has no columns until its sink has begun").at(&name.place)
            );
        }
        let (shown, required) = (target_of(&entry)?.to_string(), required(table_of(&entry)?));
        let mut editor = Editor { table, name: shown.clone(), required };
        // The columns of the rows that the statement picks, and then `values`.
        let pick = |values: &[&Located], condition: &Option<Located>, alias: &Option<Located>| {
            values.iter().copied().chain(condition).try_for_each(refuse_many_values)?;
            let alias = alias
                .as_ref()
                .map_or(String::new(), |alias| format!(" AS {}", weir_core::names::quoted(alias)));
            let values: String = values
                .iter()
                .zip(0..)
                .map(|(value, at)| {
                    let value =
                        if value.trim().eq_ignore_ascii_case("DEFAULT") { "NULL" } else { &value.value };
                    format!(", ({value}\n) AS \" {at}\"")
                })
                .collect();
            let condition = condition.as_ref().map_or(String::new(), |it| format!(" WHERE {}", it.value));
            let sql =
                Located { value: format!("SELECT *{values} FROM {shown}{alias}{condition}"), ..name.clone() };
            self.query(&sql).map_err(|mut error| {
                error.place = Some(name.place.clone());
                error
            })
        };
        let (verb, count) = match change {
            RowChange::Insert { columns, rows, replaces } => {
                let schema = editor.table.schema().clone();
                let named = editor.places(
                    columns,
                    if columns.is_empty() { schema.fields().len() } else { columns.len() },
                )?;
                let named: Vec<_> = named.into_iter().map(|place| schema.field(place)).collect();
                let (answer, mut count) = (self.query_for(rows, &named)?, 0);
                let targets =
                    editor.places(columns, answer.schema.fields().len()).map_err(|it| it.at(&rows.place))?;
                for rows in answer {
                    count += editor.insert(&editor.assign(None, &targets, &rows?)?, *replaces)?;
                }
                ("inserted", count)
            }
            RowChange::Update { alias, set, condition } => {
                let (columns, values): (Vec<Located>, Vec<&Located>) =
                    set.iter().map(|it| (it.0.clone(), &it.1)).unzip();
                (
                    "updated",
                    editor
                        .update(&editor.places(&columns, set.len())?, || pick(&values, condition, alias))?,
                )
            }
            RowChange::Delete { condition: None, .. } | RowChange::Truncate => {
                let count = editor.table.snapshot().rows() as usize;
                editor.table.truncate().map(|()| ("deleted", count))?
            }
            RowChange::Delete { alias, condition } => (
                "deleted",
                pick(&[], condition, alias)?.map(|rows| editor.remove(&rows?)).sum::<Result<_>>()?,
            ),
        };
        let table = &mut editor.table;
        if let Some(prepared) = table.prepare()? {
            fault::point("rows-written")?;
            let sync = SyncNumber(table.published(WRITER).0 + 1);
            lock.check()?;
            table.publish(&prepared.saying(Some(format!("{verb} {count} row(s)"))), WRITER, sync)?;
        }
        let message = format!("{verb} {count} row(s)");
        Ok(if matches!(change, RowChange::Truncate) {
            Answer::Done(message)
        } else {
            Answer::Changed(message, count)
        })
    }
}

impl Editor {
    fn is_bag(&self) -> bool {
        Layout::is_bag(&self.table.layout().key)
    }

    /// The place in the table of each of a statement's `given` values.
    fn places(&self, columns: &[Located], given: usize) -> Result<Vec<usize>> {
        let (schema, mut places) = (self.table.schema(), Vec::new());
        for column in columns {
            let place = types::require(schema, column).map_err(|error| error.at(&column.place))?;
            if places.contains(&place) {
                return Err(
                    Error::new("duplicate", format!("`{}` is named twice", column.value)).at(&column.place)
                );
            }
            places.push(place);
        }
        // As in Postgres, the columns at the end may be left out, so that adding one breaks no statement.
        let wanted = if columns.is_empty() { schema.fields().len() } else { columns.len() };
        if given > wanted || (given < wanted && !columns.is_empty()) {
            return Err(Error::new(
                "sql",
                format!("{given} value(s) are given for {wanted} column(s) of {}", self.name),
            ));
        }
        Ok(if columns.is_empty() { (0..given).collect() } else { places })
    }

    /// `old` rows, or else NULLs, with the last columns of `values` at `places`.
    fn assign(
        &self,
        old: Option<&RecordBatch>,
        places: &[usize],
        values: &RecordBatch,
    ) -> Result<RecordBatch> {
        let schema: &SchemaRef = self.table.schema();
        let mut columns = types::conform(old.unwrap_or(&values.project(&[])?), schema)?.columns().to_vec();
        for (&place, values) in places.iter().zip(&values.columns()[values.num_columns() - places.len()..]) {
            columns[place] = fitted(values, schema.field(place))?;
        }
        let rows = types::batch(schema.clone(), columns, values.num_rows())?;
        match self
            .required
            .iter()
            .find(|name| rows.column_by_name(name).is_some_and(|it| it.null_count() > 0))
        {
            Some(name) => {
                Err(Error::new("null", format!("the column `{name}` cannot be NULL"))
                    .fix("nothing was written"))
            }
            None => Ok(rows),
        }
    }

    fn keys(&self, rows: &RecordBatch) -> Result<Vec<Key>> {
        let keys = self.table.keys_of(rows)?.into_iter().collect::<Option<_>>();
        keys.ok_or_else(|| Error::new("damaged", format!("{} has a row whose key is NULL", self.name)))
    }

    fn insert(&mut self, rows: &RecordBatch, replaces: bool) -> Result<usize> {
        let count = rows.num_rows();
        if self.is_bag() {
            return self.table.adjust(rows, &vec![1; count]).map(|()| count);
        }
        let (keys, key_columns) = (self.keys(rows)?, self.table.key_schema()?);
        if !replaces {
            let stored = self.table.current(keys.clone(), &key_columns)?.keys;
            let mut taken: KeyMap<()> = stored.into_iter().map(|key| (key, ())).collect();
            if let Some(row) = keys.iter().position(|key| taken.insert(*key, ()).is_some()) {
                let mut key = String::new();
                json::for_each_row(&types::conform(&rows.slice(row, 1), &key_columns)?, |text| {
                    key = text.into()
                })?;
                let error = Error::new(
                    "duplicate-key",
                    format!("{} would have two rows with the key {key}", self.name),
                );
                return Err(error.fix("nothing was written; UPDATE the row, or use INSERT OR REPLACE INTO"));
            }
        }
        self.table.write(Write {
            keys,
            rows: rows.clone(),
            owners: (0..count as u32).collect(),
            new_keys: false,
        })?;
        Ok(count)
    }

    fn remove(&mut self, rows: &RecordBatch) -> Result<usize> {
        let count = rows.num_rows();
        if self.is_bag() {
            return self.table.adjust(rows, &vec![-1; count]).map(|()| count);
        }
        let none = RecordBatch::new_empty(Arc::clone(self.table.schema()));
        self.table.write(Write {
            keys: self.keys(rows)?,
            rows: none,
            owners: Vec::new(),
            new_keys: false,
        })?;
        Ok(count)
    }

    /// Where keys change, all old rows go first, so that one may take another's key.
    fn update(&mut self, places: &[usize], pick: impl Fn() -> Result<crate::Rows>) -> Result<usize> {
        let schema = self.table.schema().clone();
        let moves = places.iter().any(|&place| self.table.layout().key.contains(schema.field(place).name()));
        let (mut waiting, mut count) = (Vec::new(), 0);
        for rows in pick()? {
            let rows = rows?;
            let old = rows.project(&Vec::from_iter(0..schema.fields().len()))?;
            let new = self.assign(Some(&old), places, &rows)?;
            count += self.remove(&old)?;
            if moves { waiting.push(new) } else { self.insert(&new, true).map(drop)? }
        }
        waiting.iter().try_for_each(|rows| self.insert(rows, false).map(drop)).map(|()| count)
    }
}
