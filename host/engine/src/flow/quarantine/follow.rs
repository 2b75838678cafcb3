//! Follows the keys of entries, so that only a key's latest version is held.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, StringArray, new_null_array};
use arrow::datatypes::{DataType, Int64Type};
use arrow::row::{RowConverter, SortField};
use weir_core::{Key, KeyMap, Op, Result};
use weir_lake::{Found, Write};
use weir_stages::Work;

use super::settle::{Fate, Picked};
use super::{Quarantine, SCHEMA, SUPERSEDED, entry, namespace, texts, with_columns};
use crate::flow::plan::{Plan, RecordKey};

#[derive(Default)]
pub struct Followed {
    /// Of the rejected changes that have one key.
    pub keys: HashMap<u32, Key>,
    /// For each key, the change that is now its latest version.
    pub latest: KeyMap<u32>,
}

impl Quarantine {
    /// Supersedes the entries that the batch's changes replace.
    pub(super) fn follow(&mut self, plan: &Plan, work: &Work) -> Result<Followed> {
        let has_entries = plan.follows_keys() && self.table.may_have_keys()?;
        if !plan.follows_keys() || !(has_entries || self.given_up > 0 || !work.rejected.is_empty()) {
            return Ok(Followed::default());
        }
        let (namespace, own) =
            (namespace(plan), (0..).zip(&work.keys).filter_map(|(change, key)| Some((change, (*key)?))));
        let mut all: Vec<(u32, Key)> = own
            .chain(work.made_keys.iter().copied())
            .map(|(change, key)| (change, key.within(namespace)))
            .collect();
        all.dedup();
        let rejected = all
            .chunk_by(|a, b| a.0 == b.0)
            .filter(|same| same.len() == 1 && work.rejected.contains_key(&same[0].0));
        let keys = rejected.map(|same| same[0]).collect();
        if let Some(column) = plan.precombine.and_then(|column| plan.pipeline.lineage[column]) {
            self.keep_winners(plan, work, column, &mut all)?;
        }
        let changed: Vec<Key> = all.iter().map(|(_, key)| *key).collect();
        for key in self.marked(&changed)?.into_keys() {
            self.marks.put_until(&key.to_bytes(), None, None)?;
            self.given_up -= 1;
        }
        if has_entries {
            self.supersede(changed)?;
        }
        let latest = if work.rejected.is_empty() {
            KeyMap::default()
        } else {
            all.into_iter().map(|(change, key)| (key, change)).collect()
        };
        Ok(Followed { keys, latest })
    }

    /// Removes the changes that lose to a held version by the source's `column`.
    fn keep_winners(
        &mut self,
        plan: &Plan,
        work: &Work,
        column: usize,
        changes: &mut Vec<(u32, Key)>,
    ) -> Result<()> {
        let (record, ranked) = (
            Arc::new(SCHEMA.project(&[SCHEMA.index_of("record")?])?),
            Arc::new(plan.source.schema.project(&[column])?),
        );
        let converter = RowConverter::new(vec![SortField::new(ranked.field(0).data_type().clone())])?;
        let Found { rows, keys } =
            self.table.current(changes.iter().map(|(_, key)| *key).collect(), &record)?;
        let held_ranks =
            converter.convert_columns(entry::parse_objects(texts(&rows, "record")?, &ranked)?.columns())?;
        let values = work.changes.rows.column(column);
        let (ranks, mut held) = (
            converter.convert_columns(std::slice::from_ref(values))?,
            keys.into_iter().zip(&held_ranks).collect::<KeyMap<_>>(),
        );
        changes.retain(|&(change, key)| {
            let (row, is_rejected) = (change as usize, work.rejected.contains_key(&change));
            let is_ranked = work.changes.ops[row] != Op::Delete && !(is_rejected && values.is_null(row));
            let loses = is_ranked && held.get(&key).is_some_and(|rank| ranks.row(row) < *rank);
            match is_rejected {
                _ if loses => None,
                true => held.insert(key, ranks.row(row)),
                false => held.remove(&key),
            };
            !loses
        });
        Ok(())
    }

    fn supersede(&mut self, keys: Vec<Key>) -> Result<()> {
        let Found { rows, keys } = self.table.current(keys, &SCHEMA)?;
        let states: ArrayRef = Arc::new(StringArray::from(vec![SUPERSEDED; keys.len()]));
        let rows = with_columns(
            &rows,
            vec![("state", states), (Key::COLUMN, new_null_array(&DataType::Binary, keys.len()))],
        )?;
        self.table.write(Write { new_keys: keys.is_empty(), keys, ..Write::append(rows) })
    }

    /// Supersedes every held entry of the source tables that are `wanted`.
    pub fn supersede_all(&mut self, wanted: impl Fn(&str) -> bool) -> Result<()> {
        for picked in self.pick(None)? {
            let own = picked?.of_tables(&wanted)?;
            self.settle(&own, &vec![Fate::Superseded; own.entries.num_rows()], false)?;
        }
        Ok(())
    }

    /// Those of `keys` that have a held entry.
    pub fn held(&mut self, plan: &Plan, keys: &[Key]) -> Result<KeyMap<()>> {
        if !self.table.may_have_keys()? {
            return Ok(KeyMap::default());
        }
        let (namespace, ids) = (namespace(plan), Arc::new(SCHEMA.project(&[0])?));
        let found = self.table.current(keys.iter().map(|key| key.within(namespace)).collect(), &ids)?;
        Ok(found.keys.into_iter().map(|key| (key.within(namespace), ())).collect())
    }

    /// Those of `keys` whose latest version is not in the table: it is held, or was given up.
    pub fn withheld(&mut self, plan: &Plan, keys: &[Key]) -> Result<KeyMap<()>> {
        let (namespace, mut found) = (namespace(plan), self.held(plan, keys)?);
        let marked = self.marked(&keys.iter().map(|key| key.within(namespace)).collect::<Vec<_>>())?;
        found.extend(marked.into_keys().map(|key| (key.within(namespace), ())));
        Ok(found)
    }

    fn marked(&self, keys: &[Key]) -> Result<KeyMap<()>> {
        if self.given_up == 0 {
            return Ok(KeyMap::default());
        }
        let bytes: Vec<[u8; 16]> = keys.iter().map(|key| key.to_bytes()).collect();
        let marks = self.marks.get(&bytes.iter().map(|bytes| &bytes[..]).collect::<Vec<_>>())?;
        Ok(keys.iter().zip(marks).filter_map(|(key, mark)| mark.map(|_| (*key, ()))).collect())
    }

    /// A key with a held entry has no mark, since the change that made the entry removed it.
    pub(super) fn give_up(&mut self, key: Key) -> Result<()> {
        self.given_up += 1;
        self.marks.put_until(&key.to_bytes(), Some(&[]), None)
    }

    /// After the key's columns have changed their type: follows the entries whose key did not fit before.
    pub fn follow_anew(&mut self, plan: &Plan) -> Result<()> {
        let RecordKey::Source(columns) = &plan.key else { return Ok(()) };
        let (mut found, mut latest) = (Vec::new(), KeyMap::<i64>::default());
        let ids = |picked: &Picked| picked.entries.column(0).as_primitive::<Int64Type>().values().to_vec();
        for picked in self.pick(None)? {
            let own = picked?.of_tables(&|table| plan.shape.was_filled_by(table))?;
            let own =
                own.filter(&own.keys()?.iter().map(|key| Some(key.is_none())).collect::<BooleanArray>())?;
            let changes = entry::restore(&own.entries, &plan.source, plan.pipeline.input.fields().len())?;
            let keys: Vec<_> = plan
                .keys(&changes.rows, columns)?
                .into_iter()
                .map(|key| Some(key?.within(namespace(plan))))
                .collect();
            for (key, id) in keys.iter().zip(ids(&own)).filter_map(|(key, id)| Some(((*key)?, id))) {
                latest.entry(key).and_modify(|other| *other = id.max(*other)).or_insert(id);
            }
            found.push((own.filter(&keys.iter().map(|key| Some(key.is_some())).collect())?, keys));
        }
        for (picked, keys) in found {
            let fate = |(key, id)| if latest[&key] == id { Fate::Followed(key) } else { Fate::Superseded };
            self.settle(
                &picked,
                &keys.into_iter().flatten().zip(ids(&picked)).map(fate).collect::<Vec<_>>(),
                false,
            )?;
        }
        Ok(())
    }
}
