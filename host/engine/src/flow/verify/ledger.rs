//! The keys of a table and of its source, each with a digest of its rows, sorted on disk.
//!
//! An entry is the key, the reading that it is from, the digest, a label, and the key's length.

use std::path::Path;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use weir_core::tally::{Entries, Tally};
use weir_core::{Error, KeyHasher, Result, json};
use weir_lake::{Store, TallyStore};
use weir_stages::sql::incremental::Codec;

const MEMORY_BYTES: usize = 32 << 20;
/// The digest of a row that the flow would quarantine.
const REJECTED: [u8; 16] = [0; 16];

#[derive(Clone, Copy)]
pub enum Side {
    Source,
    Table,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Same,
    /// The source has it, and the table does not.
    Missing,
    Extra,
    Different,
    /// The flow quarantines its present row, so the table may have an earlier one or none.
    Quarantined,
    /// It differs, but did not in the first reading, or the table has moved since.
    Changing,
}

impl Verdict {
    pub const ALL: [Self; 6] =
        [Self::Same, Self::Missing, Self::Extra, Self::Different, Self::Quarantined, Self::Changing];

    pub fn name(self) -> &'static str {
        ["same", "missing", "extra", "different", "quarantined", "changing"][self as usize]
    }

    pub fn is_difference(self) -> bool {
        matches!(self, Self::Missing | Self::Extra | Self::Different)
    }
}

/// One key as it is stored.
#[derive(Clone, Default)]
pub struct Found {
    key: Vec<u8>,
    /// The source's key as JSON, where the table has only a hash of it.
    label: Vec<u8>,
}

/// What each reading of each side has for a key: the sum of its rows' digests.
#[derive(Default)]
struct Sums {
    by_reading: [[Option<u128>; 2]; 2],
    is_rejected: [bool; 2],
}

impl Sums {
    fn verdict(&self, last: usize) -> Option<Verdict> {
        let [first_source, first_table] = self.by_reading[0];
        Some(match self.by_reading[last] {
            _ if self.is_rejected[last] => Verdict::Quarantined,
            [None, None] => return None,
            [source, table] if source == table => Verdict::Same,
            // A table that has had time to take a change, and has not moved, is not merely late.
            [_, table] if table != first_table || first_source == first_table => Verdict::Changing,
            [_, None] => Verdict::Missing,
            [None, _] => Verdict::Extra,
            _ => Verdict::Different,
        })
    }
}

pub struct Ledger {
    pub key: SchemaRef,
    pub columns: SchemaRef,
    codecs: [Codec; 2],
    hasher: KeyHasher,
    tally: TallyStore,
    /// 0, or 1 when both sides are read again.
    pub reading: usize,
}

impl Ledger {
    pub fn new(folder: &Path, key: SchemaRef, columns: SchemaRef, hasher: KeyHasher) -> Result<Self> {
        let tally = TallyStore::open(Store::open("unused", folder)?, folder, &[], MEMORY_BYTES)?;
        Ok(Self { codecs: [Codec::of(&key)?, Codec::of(&columns)?], key, columns, hasher, tally, reading: 0 })
    }

    /// Without `rows`, the keys are those of rejected changes. `labels` are empty, or one for each key.
    pub fn add(
        &self,
        side: Side,
        keys: &RecordBatch,
        rows: Option<&RecordBatch>,
        labels: &[String],
    ) -> Result<()> {
        let (count, keys) = (keys.num_rows(), self.codecs[0].encode_keys(keys.columns())?);
        let rows = rows.map(|rows| self.codecs[1].encode_keys(rows.columns())).transpose()?;
        let (tag, mut entries) = ([self.reading as u8, side as u8], Entries::default());
        for row in 0..count {
            let digest = rows.as_ref().map_or(REJECTED, |rows| self.hasher.bytes(rows.row(row)).to_bytes());
            let (key, label) = (keys.row(row), labels.get(row).map_or("", String::as_str));
            entries.push(&[key, &tag, &digest, label.as_bytes(), &(key.len() as u32).to_le_bytes()], 1);
        }
        self.tally.add(entries)
    }

    /// Frees its memory until more is added.
    pub fn rest(&self) -> Result<()> {
        self.tally.spill()
    }

    /// Goes through the keys in their order.
    pub fn judge(&self, mut visit: impl FnMut(&Found, Verdict) -> Result<()>) -> Result<()> {
        let (mut found, mut sums) = (Found::default(), Sums::default());
        let mut finish =
            |found: &Found, sums: Sums| sums.verdict(self.reading).map_or(Ok(()), |it| visit(found, it));
        self.tally.cursor().scan(&[], &[], &mut |entry, weight| {
            let (key, [reading, side], digest, label) =
                split(entry).ok_or_else(|| Error::bug("a torn entry"))?;
            if key != found.key {
                finish(&found, std::mem::take(&mut sums))?;
                key.clone_into(&mut found.key);
                found.label.clear();
            }
            if !label.is_empty() {
                label.clone_into(&mut found.label);
            }
            let sum = sums.by_reading[usize::from(reading)][usize::from(side)].get_or_insert(0);
            *sum = sum.wrapping_add(u128::from_le_bytes(digest).wrapping_mul(weight as u128));
            sums.is_rejected[usize::from(reading)] |= digest == REJECTED;
            Ok(true)
        })?;
        finish(&found, sums)
    }

    /// The key as a JSON object.
    pub fn spell(&self, found: &Found) -> Result<String> {
        let mut text = String::from_utf8_lossy(&found.label).into_owned();
        if text.is_empty() {
            let key = self.codecs[0].decode_as(&self.key, [&found.key[..]].into_iter())?;
            json::for_each_row(&key, |it| text = it.into())?;
        }
        Ok(text)
    }
}

/// The key, the reading and side, the digest and the label.
type Parts<'a> = (&'a [u8], [u8; 2], [u8; 16], &'a [u8]);

fn split(entry: &[u8]) -> Option<Parts<'_>> {
    let (rest, length) = entry.split_last_chunk()?;
    let (key, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    let (tag, rest) = rest.split_first_chunk()?;
    let (digest, label) = rest.split_first_chunk()?;
    Some((key, *tag, *digest, label))
}
