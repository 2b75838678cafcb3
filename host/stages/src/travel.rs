//! A batch on its way back from an executor: whole, or only what its flow must know of it.

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use weir_core::packet::{Pack, Reader, Writer};
use weir_core::{Changes, Flaw, Key, KeyMap, Positions, Result};

use crate::Work;

/// Without derived columns, which are made in order.
impl Pack for Work {
    fn pack(&self, out: &mut Writer) -> Result<()> {
        let Self { rejected, warnings, breaches, spent, streaks, stages_done, .. } = self;
        out.json(&(rejected, warnings, breaches, spent, streaks, stages_done))?;
        out.keys(self.keys.iter().map(|key| key.map_or((Key(0, 0), 0), |key| (key, 1))));
        out.keys(self.made_keys.iter().map(|&(change, key)| (key, change)));
        out.each(self.origins.iter().map(|origin| origin.to_le_bytes()));
        self.changes.pack(out)?;
        self.rows.pack(out)
    }

    fn unpack(from: &mut Reader) -> Result<Self> {
        let (rejected, warnings, breaches, spent, streaks, stages_done) = from.json()?;
        Ok(Self {
            keys: from.keys()?.map(|(key, is_known)| (is_known == 1).then_some(key)).collect(),
            made_keys: from.keys()?.map(|(key, change)| (change, key)).collect(),
            origins: from.each()?.map(u32::from_le_bytes).collect(),
            changes: Changes::unpack(from)?,
            rows: RecordBatch::unpack(from)?,
            derived: Vec::new(),
            rejected,
            warnings,
            breaches,
            spent,
            streaks,
            stages_done,
        })
    }
}

impl Work {
    /// What the quarantine needs of a batch whose rows are written: the rejected changes, as its only ones.
    /// If it `follows_keys`, the keys of the others come after theirs, unless a rejected change is their latest.
    pub fn into_remains(self, follows_keys: bool) -> Result<Self> {
        let picked = UInt32Array::from_iter_values(self.rejected.keys().copied());
        let each = || picked.values().iter().map(|&change| change as usize);
        let place = |change: u32| picked.values().binary_search(&change).ok();
        let (all, count) = (&self.changes, picked.len() as u32);
        let positions = Positions::Text(each().map(|change| Some(all.positions.text(change))).collect());
        let mut changes = Changes::new(
            all.table.clone(),
            take_record_batch(&all.rows, &picked)?,
            each().map(|change| all.ops[change]).collect(),
            positions,
            each().map(|change| all.times[change]).collect(),
        );
        let moved = |flaw: &Flaw| Some(Flaw { row: place(flaw.row as u32)?, ..flaw.clone() });
        changes.flaws = all.flaws.iter().filter_map(moved).collect();

        let own = (0..).zip(&self.keys).filter_map(|(change, key)| Some((change, (*key)?)));
        let keyed = own.chain(self.made_keys.iter().copied()).filter(|_| follows_keys);
        let (bad, good): (Vec<_>, Vec<_>) = keyed.partition(|(change, _)| place(*change).is_some());
        let last_bad: KeyMap<u32> = bad.iter().map(|&(change, key)| (key, change)).collect();
        let later = good.into_iter().filter(|(change, key)| last_bad.get(key).is_none_or(|bad| bad < change));
        let made = self.made_keys.iter().filter_map(|&(change, key)| Some((place(change)? as u32, key)));
        Ok(Self {
            keys: each().filter_map(|change| self.keys.get(change).copied()).collect(),
            made_keys: made.chain(later.map(|(_, key)| (count, key))).collect(),
            rows: RecordBatch::new_empty(self.rows.schema()),
            origins: Vec::new(),
            rejected: (0..).zip(self.rejected.into_values()).collect(),
            changes,
            ..self
        })
    }
}
