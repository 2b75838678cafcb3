//! Deduplication of an append-only flow, by record key or by a plugin's policy.
//!
//! What is stored for a key starts with the source's time of the row that stored it.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{BinaryArray, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::Schema;
use weir_core::{Key, Result, State};
use weir_sandbox::Role;

use crate::plugin::{PluginSpec, PluginStage};
use crate::streak::Streak;
use crate::work::{Hidden, Step, Work};

pub struct Dedup {
    /// Without one, the first row of a key stays.
    plugin: Option<PluginStage>,
    window: Option<i64>,
}

/// The part of the state that one batch touches.
struct Memory<'a> {
    state: &'a dyn State,
    window: Option<i64>,
    known: HashMap<&'a [u8], Vec<u8>>,
    /// Of the keys and values that were put.
    growth: i64,
}

impl<'a> Memory<'a> {
    fn load(state: &'a dyn State, window: Option<i64>, keys: Vec<&'a [u8]>) -> Result<Self> {
        let values = state.get(&keys)?;
        let known = keys.into_iter().zip(values).filter_map(|(key, value)| Some((key, value?))).collect();
        Ok(Self { state, window, known, growth: 0 })
    }

    fn get(&self, key: &[u8], now: i64) -> Option<&[u8]> {
        let (time, value) = self.known.get(key)?.split_first_chunk()?;
        self.window
            .is_none_or(|window| now.saturating_sub(i64::from_le_bytes(*time)) < window)
            .then_some(value)
    }

    fn put(&mut self, key: &'a [u8], value: &[u8], now: i64) -> Result<()> {
        let stored = [&now.to_le_bytes(), value].concat();
        self.state.put_until(key, Some(&stored), self.window.map(|window| now.saturating_add(window)))?;
        self.growth += (key.len() + stored.len()) as i64;
        self.growth -= self.known.insert(key, stored).map_or(0, |old| (key.len() + old.len()) as i64);
        Ok(())
    }
}

impl Dedup {
    pub fn new(
        plugin: Option<&PluginSpec>,
        window: Option<Duration>,
        input: &Schema,
        hidden: &Hidden,
    ) -> Result<Self> {
        let plugin =
            plugin.map(|spec| PluginStage::new(spec, Role::Dedup, input, hidden, None)).transpose()?;
        Ok(Self { plugin, window: window.map(|window| window.as_micros() as i64) })
    }

    /// `keys` has the record key of each row, and `clock` the time at each change. Batches must come in
    /// source order.
    pub fn apply(
        &self,
        work: &mut Work,
        keys: &[Option<Key>],
        clock: &[i64],
        state: &Arc<dyn State>,
    ) -> Result<()> {
        let keep = match &self.plugin {
            None => self.first_of_each(work, keys, clock, &**state)?,
            Some(plugin) => self.ask(plugin, work, clock, &**state)?,
        };
        work.retain(|row, _| keep[row])
    }

    fn first_of_each(
        &self,
        work: &Work,
        keys: &[Option<Key>],
        clock: &[i64],
        state: &dyn State,
    ) -> Result<Vec<bool>> {
        let keys: Vec<Option<[u8; 16]>> = keys.iter().map(|key| key.map(Key::to_bytes)).collect();
        let mut memory =
            Memory::load(state, self.window, keys.iter().flatten().map(|key| &key[..]).collect())?;
        let mut keep = vec![true; keys.len()];
        for (row, key) in keys.iter().enumerate() {
            let Some(key) = key else { continue };
            let now = clock[work.origins[row] as usize];
            if row > 0 && work.origins[row - 1] == work.origins[row] && !work.keys.is_empty() {
                // The rows that one change unnests into share its key and its fate.
                keep[row] = keep[row - 1];
            } else if memory.get(key, now).is_some() {
                keep[row] = false;
            } else {
                memory.put(key, &[], now)?;
            }
        }
        Ok(keep)
    }

    fn ask(
        &self,
        plugin: &PluginStage,
        work: &mut Work,
        clock: &[i64],
        state: &dyn State,
    ) -> Result<Vec<bool>> {
        let input = plugin.input(work)?;
        let (mut answers, mut trapped) = (Vec::new(), Vec::new());
        let (mut keying, mut deciding) = (Streak::default(), Streak::default());
        plugin.run(
            0..input.num_rows(),
            &mut keying,
            |rows| plugin.stage.keys(&input.slice(rows.start, rows.len())),
            |rows, outcome| {
                match outcome {
                    Ok(keys) => answers.push((rows, keys)),
                    Err(reason) => trapped.push((rows.start, reason)),
                }
                Ok(())
            },
        )?;
        let keyed = answers.iter().flat_map(|(rows, keys)| rows.clone().zip(keys));
        let keyed: Vec<(usize, &[u8])> = keyed.filter_map(|(row, key)| Some((row, key?))).collect();
        let input = take_record_batch(
            &input,
            &UInt32Array::from_iter_values(keyed.iter().map(|(row, _)| *row as u32)),
        )?;
        let mut memory = Memory::load(state, self.window, keyed.iter().map(|(_, key)| *key).collect())?;
        let now = |row: usize| clock[work.origins[row] as usize];
        let (mut keep, mut start, mut seen) = (vec![true; work.origins.len()], 0, HashSet::new());
        while start < keyed.len() {
            seen.clear();
            let distinct = keyed[start..].iter().take_while(|(_, key)| seen.insert(*key)).count();
            let stored: BinaryArray =
                keyed[start..][..distinct].iter().map(|(row, key)| memory.get(key, now(*row))).collect();
            let attempt = |rows: Range<usize>| {
                plugin.stage.decide(
                    &input.slice(rows.start, rows.len()),
                    &stored.slice(rows.start - start, rows.len()),
                )
            };
            plugin.run(start..start + distinct, &mut deciding, attempt, |rows, outcome| match outcome {
                Err(reason) => {
                    trapped.push((keyed[rows.start].0, reason));
                    Ok(())
                }
                Ok(decision) => keyed[rows].iter().zip(decision.keep).zip(&decision.store).try_for_each(
                    |((&(row, key), kept), store)| {
                        keep[row] = kept;
                        store.map_or(Ok(()), |value| memory.put(key, value, now(row)))
                    },
                ),
            })?;
            start += distinct;
        }
        work.streaks.extend([("dedup/keys".into(), keying), ("dedup/decide".into(), deciding)]);
        // What a window forgets goes uncounted, and the window is its limit.
        if self.window.is_none() {
            plugin.stage.plugin().count_state(state, memory.growth)?;
        }
        for (row, reason) in trapped {
            work.reject(work.origins[row], Step::Deduplication, Some(&plugin.stage.plugin().name), reason);
        }
        Ok(keep)
    }
}
