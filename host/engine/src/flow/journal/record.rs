//! What is known of a source table's journal, in its flow's checkpoint and beside it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_core::source::Natives;
use weir_core::{Result, ResultExt, names};
use weir_lake::Store;

use crate::flow::checkpoint::Standing;
use crate::tables::TableName;

const ORIGINS: &str = "_weir/journals";
/// Leaves room for the rest of the name in a folder's 255 bytes.
const LONGEST_PREFIX: usize = 200;

/// One Delta table of a journal, for as long as the source table's columns stayed the same.
#[derive(Clone, Serialize, Deserialize)]
pub struct Generation {
    pub number: u64,
    pub signature: String,
    /// The sequence number of the last change in it or before it.
    pub last: i64,
    pub standing: Standing,
    #[serde(default, skip_serializing_if = "Natives::is_empty")]
    pub natives: Natives,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub source_table: Arc<str>,
    pub path: Option<[String; 3]>,
    pub source_key: Vec<String>,
    pub record_key: Vec<String>,
    pub stay: u64,
    /// The name of each generation, but for its number.
    pub stem: String,
    /// Never empty. The last is being written.
    pub generations: Vec<Generation>,
    /// The changes up to this have been through the stages.
    pub merged: i64,
    /// The time of the first that has not.
    pub waiting_since: Option<i64>,
    /// The sequence number up to which it has been folded, and when that was, in microseconds.
    pub folded: i64,
    #[serde(default)]
    pub folded_at: i64,
}

impl Record {
    pub fn last(&self) -> i64 {
        self.generations.last().map_or(0, |generation| generation.last)
    }

    pub fn is_merged(&self) -> bool {
        self.merged >= self.last()
    }

    pub fn name(&self, generation: &Generation) -> TableName {
        TableName::journal(&format!("{}_{}", self.stem, generation.number))
    }
}

/// It outlives the flow, and can be changed by a statement while the flow runs.
#[derive(Serialize, Deserialize)]
pub struct Origin {
    pub flow: String,
    pub source_table: Arc<str>,
    /// The table could be rebuilt from the journal's generations.
    pub complete: bool,
    /// Folding has removed changes. Early records do not say.
    #[serde(default)]
    pub folded: bool,
}

impl Origin {
    fn file(stem: &str) -> String {
        format!("{}.json", names::to_folder(&stem.to_lowercase()))
    }

    /// Takes a stem that no other journal has, by moving on a second if need be.
    pub fn claim(&self, lake: &Store, destination: &TableName) -> Result<String> {
        let mut prefix = format!("{}_{}", destination.database, destination.table);
        while names::to_folder(&prefix).len() > LONGEST_PREFIX {
            prefix.pop();
        }
        let mut second = chrono::Utc::now().timestamp();
        loop {
            let stem = format!("{prefix}_JOURNAL_{second}");
            if lake.child(ORIGINS)?.put_if_absent(&Self::file(&stem), self.to_bytes()?)? {
                return Ok(stem);
            }
            second += 1;
        }
    }

    /// They differ at each call, so that a writer can tell whether its put won.
    fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut stored = serde_json::to_value(self).or_bug()?;
        (stored["format"], stored["writer"]) = (1.into(), uuid::Uuid::new_v4().to_string().into());
        serde_json::to_vec(&stored).or_bug()
    }

    pub fn load(lake: &Store, stem: &str) -> Result<Option<Self>> {
        let (store, file) = (lake.child(ORIGINS)?, Self::file(stem));
        store
            .get(&file)?
            .map(|bytes| serde_json::from_slice(&bytes).map_err(|error| store.damaged(&file, error)))
            .transpose()
    }

    pub fn mark_folded(lake: &Store, stem: &str) -> Result<()> {
        let Some(origin) = Self::load(lake, stem)?.filter(|origin| !origin.folded) else { return Ok(()) };
        lake.child(ORIGINS)?.put(&Self::file(stem), Self { folded: true, ..origin }.to_bytes()?)
    }

    pub fn mark_incomplete(lake: &Store, stem: &str) -> Result<()> {
        let Some(origin) = Self::load(lake, stem)?.filter(|origin| origin.complete) else { return Ok(()) };
        lake.child(ORIGINS)?.put(&Self::file(stem), Self { complete: false, ..origin }.to_bytes()?)
    }
}
