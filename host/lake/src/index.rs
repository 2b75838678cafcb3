//! The key index: a cache on local disk that says in which file and row a key has been.
//!
//! Entries are only added. One counts while its file is live and its row is not deleted, so a crash
//! or a rollback leaves nothing to undo, and a file that the index lacks is simply read and added.

use std::collections::HashMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use weir_core::{Key, Result, ResultExt};

use crate::delta::log::{DataFile, FileId};
use crate::run::{self, Run, RunWriter};

const FORMAT: u32 = 1;
const MANIFEST: &str = "index.json";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Location {
    pub file: FileId,
    pub row: u32,
}

impl Location {
    fn to_bytes(self) -> [u8; 12] {
        let mut bytes = [0; 12];
        bytes[..8].copy_from_slice(&self.file.0.to_le_bytes());
        bytes[8..].copy_from_slice(&self.row.to_le_bytes());
        bytes
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        Some(Self {
            file: FileId(u64::from_le_bytes(*bytes.first_chunk()?)),
            row: u32::from_le_bytes(*bytes.last_chunk()?),
        })
    }
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u32,
    /// Stands for the key columns and the secret that hashed them.
    stamp: String,
    runs: Vec<String>,
    covered: HashMap<FileId, u64>,
}

pub struct Index {
    folder: PathBuf,
    pub stamp: String,
    runs: Vec<Run>,
    /// The files that have entries, and how many deleted rows each had. Entries of deleted rows are
    /// dropped in time, so a file that has fewer now (a restored table) must be read again.
    covered: HashMap<FileId, u64>,
}

impl Index {
    pub fn open(folder: PathBuf, stamp: String) -> Self {
        let load = || {
            let manifest: Manifest =
                serde_json::from_slice(&std::fs::read(folder.join(MANIFEST)).ok()?).ok()?;
            let runs =
                manifest.runs.iter().map(|name| Run::open(&folder, name)).collect::<Option<Vec<_>>>()?;
            (manifest.format == FORMAT && manifest.stamp == stamp).then_some((runs, manifest.covered))
        };
        let (runs, covered) = load().unwrap_or_default();
        run::remove_strays(&folder, |name| runs.iter().any(|run| run.name == name));
        Self { folder, stamp, runs, covered }
    }

    pub fn is_empty(&self) -> bool {
        self.runs.iter().all(Run::is_empty)
    }

    pub fn covers(&self, id: FileId, file: &DataFile) -> bool {
        self.covered.get(&id).is_some_and(|&deleted| deleted <= file.add.deleted_rows())
    }

    /// Declares that every live row of these files has been added.
    pub fn mark_covered(&mut self, files: impl Iterator<Item = (FileId, u64)>) {
        self.covered.extend(files);
    }

    /// `entries` are in the order of their keys.
    pub fn add(&mut self, entries: impl Iterator<Item = (Key, Location)>) -> Result<()> {
        let mut entries = entries.peekable();
        if entries.peek().is_some() {
            let mut writer = RunWriter::create(&self.folder)?;
            entries.try_for_each(|(key, location)| writer.push(key, &location.to_bytes()))?;
            self.runs.push(writer.finish()?);
        }
        Ok(())
    }

    /// Every place where one of `keys`, which ascend strictly, has been; in the order of the places.
    pub fn find(&mut self, keys: &[Key]) -> Result<Vec<(Location, Key)>> {
        let mut found = Vec::with_capacity(keys.len());
        for run in &mut self.runs {
            run.find(keys, |index, value| {
                found.extend(Location::from_bytes(value).map(|at| (at, keys[index])))
            })?;
        }
        found.sort_unstable_by_key(|(at, _)| u128::from(at.file.0) << 32 | u128::from(at.row));
        found.dedup();
        Ok(found)
    }

    /// `may_count` must hold for every row that is live, or would be after a rollback.
    pub fn merge_if_due(&mut self, mut may_count: impl FnMut(Location) -> Result<bool>) -> Result<()> {
        let keep = |_, value: &[u8], _| Location::from_bytes(value).map_or(Ok(false), &mut may_count);
        run::merge_if_due(&mut self.runs, &self.folder, keep).map(drop)
    }

    /// Records the index as that of a table with these files.
    pub fn save(&mut self, files: &HashMap<FileId, DataFile>) -> Result<()> {
        let still_covered = files.iter().filter(|(id, file)| self.covers(**id, file));
        self.covered = still_covered.map(|(id, file)| (*id, file.add.deleted_rows())).collect();
        if self.covered.is_empty() {
            self.runs.clear();
        }
        let runs = self.runs.iter().map(|run| run.name.clone()).collect();
        let manifest =
            Manifest { format: FORMAT, stamp: self.stamp.clone(), runs, covered: self.covered.clone() };
        let (staged, text) = (self.folder.join("index.new"), serde_json::to_vec(&manifest).or_bug()?);
        std::fs::create_dir_all(&self.folder)
            .and_then(|()| std::fs::write(&staged, text))
            .and_then(|()| std::fs::rename(&staged, self.folder.join(MANIFEST)))
            .or_retry("cache", || format!("cannot write {}", staged.display()))?;
        run::remove_strays(&self.folder, |name| manifest.runs.iter().any(|own| own == name));
        Ok(())
    }
}
