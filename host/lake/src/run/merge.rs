//! Merging runs, which keeps their number logarithmic.

use std::path::Path;

use weir_core::{Key, Result};

use super::{Cursor, Run, RunWriter};

const LEAST_MERGED: usize = 4;
/// A run is rewritten only into one this many times its size, so small syncs leave large runs alone. It is no
/// whole number, or the smallest sync would set off a merge of the equal runs that a load leaves.
const LEAST_GROWTH: f64 = 3.5;

/// The newest runs are merged when several are of a size.
pub fn first_to_merge(sizes: &[u64]) -> Option<usize> {
    let is_due = |newest: &[u64]| {
        let total = newest.iter().sum::<u64>() as f64;
        newest.len() >= LEAST_MERGED && newest.iter().all(|&size| total >= LEAST_GROWTH * size as f64)
    };
    (0..sizes.len()).find(|&first| is_due(&sizes[first..]))
}

/// `keep` sees entries by key, newest first, and is told whether the oldest run is among them.
/// Returns the runs that were replaced.
pub fn merge_if_due(
    runs: &mut Vec<Run>,
    folder: &Path,
    mut keep: impl FnMut(Key, &[u8], bool) -> Result<bool>,
) -> Result<Vec<Run>> {
    let Some(first) = first_to_merge(&runs.iter().map(|run| run.end).collect::<Vec<_>>()) else {
        return Ok(Vec::new());
    };
    let mut writer = RunWriter::create(folder)?;
    // Where a filter has paid, the next will.
    if runs[first..].iter_mut().filter_map(|run| run.filter.take()).count() > 0 {
        writer.filter_for(runs[first..].iter().map(Run::most_keys).sum());
    }
    let mut cursors = runs[first..].iter().rev().map(Cursor::new).collect::<Result<Vec<_>>>()?;
    cursors.retain(|cursor| !cursor.is_done());
    let mut heads: Vec<u128> = cursors.iter().map(Cursor::order).collect();
    while !heads.is_empty() {
        let lesser = |least: (usize, u128), (index, head)| if head < least.1 { (index, head) } else { least };
        let (least, _) = heads.iter().copied().enumerate().fold((0, u128::MAX), lesser);
        let cursor = &mut cursors[least];
        cursor.pass(
            |key, value| if keep(key, value, first == 0)? { writer.push(key, value) } else { Ok(()) },
        )?;
        if cursor.is_done() {
            cursors.remove(least);
            heads.remove(least);
        } else {
            heads[least] = cursor.order();
        }
    }
    let merged = writer.finish()?;
    let replaced = runs.split_off(first);
    runs.push(merged);
    Ok(replaced)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_run_does_not_set_off_a_merge_of_large_ones() {
        assert_eq!(first_to_merge(&[4000, 1000, 1000, 1000, 10]), None);
        assert_eq!(first_to_merge(&[4000, 1000, 1000, 1000, 10, 10, 10, 10]), Some(4));
        assert_eq!(first_to_merge(&[4000, 1000, 1000, 1000, 900]), Some(1));
    }
}
