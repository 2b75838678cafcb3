//! What table mappings need beyond a row-wise query: rows that cross a filter, numbers, and flagged deletes.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray, UInt32Array, new_null_array};
use arrow::compute::{concat_batches, interleave, take_record_batch};
use arrow::datatypes::{DataType, Field};
use weir_core::source::SourceTable;
use weir_core::{Changes, Error, KeyMap, Op, Result, State, StateEntry, types};
use weir_dms::mappings::{BEFORE, CHANGE_SEQUENCE, HAS_BEFORE, Mapped};
use weir_stages::sql::{Program, Scope};
use weir_stages::{Hidden, Work};

use super::Flow;
use super::plan::{Plan, RecordKey};

/// The name of the stage.
pub const STAGE: &str = "table mappings";

#[derive(Default)]
pub struct Mapping {
    /// In a table of changes, the filters on a row and on the row before an update.
    filters: Option<(Program, Option<Program>)>,
    /// Gives the columns that a delete sets in the row that it leaves.
    pub flags: Option<Program>,
    is_numbered: bool,
    /// The source's columns whose values do not matter.
    pub unread: Vec<usize>,
    /// The last number, and if the flow has seen every row the keys of those that pass the filters.
    pub state: Option<Arc<dyn State>>,
    pub warnings: Vec<String>,
}

pub fn derived_fields(mapped: &Mapped) -> Option<Field> {
    mapped.is_numbered.then(|| Field::new(CHANGE_SEQUENCE, DataType::Utf8, true))
}

impl Flow {
    pub fn mapped(&self, table: &SourceTable, key: &[String]) -> Result<Mapped> {
        let Some(rules) = &self.settings.mappings else { return Ok(Mapped::default()) };
        let mapped =
            rules.map(table, key, self.source.has_changes()).map_err(|error| error.within(&table.name))?;
        match table.delete_carries.as_ref().filter(|_| self.source.has_changes()) {
            Some((carried, statement))
                if let Some(column) = mapped.imaged.iter().find(|it| !carried.contains(it)) =>
            {
                let error = Error::new(
                    "setup",
                    format!("an update in {} does not carry what `{column}` was before it", table.name),
                );
                Err(error.fix(format!("run in the source:\n{statement}")).waiting())
            }
            _ => Ok(mapped),
        }
    }

    pub fn mapping(
        &self,
        mapped: &Mapped,
        table: &SourceTable,
        mutable: bool,
        scope: &dyn Scope,
    ) -> Result<Mapping> {
        let check = |sql: &String| Program::check(&self.generated(sql), &table.schema, &[], scope);
        let filters = mapped.filter.as_ref().filter(|_| !mutable && self.source.has_changes());
        let filters = filters
            .map(|(now, before)| Ok::<_, Error>((check(now)?, before.as_ref().map(check).transpose()?)));
        let hidden = Hidden { keyed: false, of_source: derived_fields(mapped).into_iter().collect() }
            .beside(&table.schema, false);
        let flags = mapped
            .flags
            .as_ref()
            .filter(|_| mutable)
            .map(|sql| Program::query(&self.generated(sql), &table.schema, &hidden, scope));
        Ok(Mapping {
            filters: filters.transpose()?,
            flags: flags.transpose()?,
            is_numbered: mapped.is_numbered,
            unread: mapped.unread.clone(),
            state: None,
            warnings: mapped.warnings.clone(),
        })
    }
}

/// A row for which it fails counts as passing, so that the stage quarantines it.
fn passing(filter: &Program, rows: &RecordBatch) -> Result<Vec<bool>> {
    let mut verdicts = Vec::with_capacity(rows.num_rows());
    filter.run_in_parts(rows, |_, outcome| match outcome {
        Ok((output, _)) => verdicts.extend(output.column(0).as_boolean().iter().map(|it| it == Some(true))),
        Err(_) => verdicts.push(true),
    })?;
    Ok(verdicts)
}

/// The rows that `left` the filter keep their key, and have their other values from before, where those are known.
fn as_before(changes: &Changes, key: &[usize], left: &[bool]) -> Result<RecordBatch> {
    let (rows, picks): (_, Vec<_>) =
        (&changes.rows, left.iter().zip(0..).map(|(left, row)| (usize::from(*left), row)).collect());
    let column = |(place, (field, own)): (usize, (&Arc<Field>, &ArrayRef))| {
        let nulls = new_null_array(field.data_type(), rows.num_rows());
        let before = rows.column_by_name(&format!("{BEFORE}{}", field.name())).unwrap_or(&nulls);
        if key.contains(&place) { Ok(own.clone()) } else { Ok(interleave(&[own, before], &picks)?) }
    };
    let columns = rows
        .schema_ref()
        .fields()
        .iter()
        .zip(rows.columns())
        .enumerate()
        .map(column)
        .collect::<Result<_>>()?;
    types::batch(rows.schema(), columns, rows.num_rows())
}

impl Mapping {
    /// Whether the stages must wait until batches come in order.
    pub fn needs_order(&self) -> bool {
        self.has_crossings() || self.is_numbered
    }

    pub fn has_crossings(&self) -> bool {
        self.filters.is_some()
    }

    /// In a table of changes, makes an update that enters the filters an insert and one that leaves them a
    /// delete, and drops the deletes of rows that were outside. Where that is unknown, a row was inside.
    pub fn cross(&self, plan: &Plan, work: &mut Work) -> Result<()> {
        let Some((now, before)) = &self.filters else { return Ok(()) };
        let (changes, members) =
            (&mut work.changes, self.state.as_ref().filter(|_| plan.shape.knows_members));
        let (mut is_in, count) = (passing(now, &changes.rows)?, changes.len());
        // What could not be decoded may be replayed.
        changes.flaws.iter().for_each(|flaw| is_in[flaw.row] = true);
        let was_in =
            before.as_ref().map_or(Ok(vec![true; count]), |before| passing(before, &changes.rows))?;
        let known = changes.rows.column_by_name(HAS_BEFORE).map(|flags| flags.as_boolean().clone());
        let is_known =
            |row: usize| known.as_ref().is_some_and(|flags| flags.is_valid(row) && flags.value(row));
        let keys: Vec<_> = work.keys.iter().flatten().filter(|_| members.is_some()).collect();
        let bytes: Vec<[u8; 16]> = keys.iter().map(|key| key.to_bytes()).collect();
        let found = members
            .map_or(Ok(Vec::new()), |state| state.get(&bytes.iter().map(|it| &it[..]).collect::<Vec<_>>()))?;
        let stored: KeyMap<bool> = keys.into_iter().copied().zip(found.iter().map(Option::is_some)).collect();
        let (mut inside, mut left, mut dropped) = (stored.clone(), vec![false; count], vec![false; count]);
        for (row, op) in changes.ops.iter_mut().enumerate() {
            let member = work.keys.get(row).and_then(|key| inside.get_mut(key.as_ref()?));
            let is = is_in[row] && *op != Op::Delete;
            let by_image = || !is_known(row) || if *op == Op::Delete { is_in[row] } else { was_in[row] };
            match (member.map_or_else(by_image, |member| std::mem::replace(member, is)), is, *op) {
                (false, true, Op::Update) => *op = Op::Insert,
                (true, false, Op::Update) => (*op, left[row]) = (Op::Delete, true),
                (false, _, Op::Delete) => dropped[row] = true,
                _ => {}
            }
        }
        let moved = inside.iter().filter(|(key, is)| stored[key] != **is);
        let moved: Vec<_> = moved
            .map(|(key, is)| StateEntry { key: key.to_bytes().into(), value: is.then(|| vec![1]) })
            .collect();
        members.map_or(Ok(()), |state| state.put(&moved))?;
        if left.contains(&true) {
            changes.rows =
                as_before(changes, if let RecordKey::Source(key) = &plan.key { key } else { &[] }, &left)?;
            *work = Work::new(work.changes.clone(), std::mem::take(&mut work.keys));
            plan.admit(work)?;
        }
        work.retain(|_, change| !dropped[change as usize])
    }

    /// Gives each change a time to the hundredth of a second, which never goes back, and a count.
    pub fn number(&self, work: &mut Work) -> Result<()> {
        const LAST: &[u8] = b"last";
        let Some(state) = self.state.as_ref().filter(|_| self.is_numbered) else { return Ok(()) };
        let last = state.get(&[LAST])?.pop().flatten().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let (mut time, mut count): (i64, u64) = last.unwrap_or_default();
        let number = |&own: &i64| {
            (time, count) = (time.max(own), count + 1);
            let second =
                chrono::DateTime::from_timestamp_micros(time).unwrap_or_default().format("%Y%m%d%H%M%S");
            format!("{second}{:02}{count:019}", time / 10_000 % 100)
        };
        work.derived.push((
            CHANGE_SEQUENCE,
            Arc::new(StringArray::from_iter_values(work.changes.times.iter().map(number))),
        ));
        state.put_until(LAST, Some(format!("[{time},{count}]").as_bytes()), None)
    }
}

/// The columns that `flags` gives for these changes, each taken as a delete.
pub fn flag_values(flags: &Program, work: &Work, changes: Vec<u32>) -> Result<RecordBatch> {
    let mut deletes =
        Work::new(Changes { ops: vec![Op::Delete; work.changes.len()], ..work.changes.clone() }, Vec::new());
    deletes.rows = take_record_batch(&deletes.rows, &UInt32Array::from(changes.clone()))?;
    (deletes.origins, deletes.derived) = (changes, work.derived.clone());
    let (mut parts, mut failure) = (Vec::new(), None);
    flags.run_in_parts(&deletes.view(&flags.input)?, |_, outcome| match outcome {
        Ok((rows, _)) => parts.push(rows),
        Err(why) => failure = Some(Error::new("mapping", format!("a delete cannot be flagged: {why}"))),
    })?;
    failure.map_or_else(|| Ok(concat_batches(&flags.output, &parts)?), Err)
}
