//! A folder of JSON records numbered from 1, each written once: the catalog, owners and checkpoints.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use weir_core::{Error, Result, ResultExt, checksum};
use weir_lake::Store;
use weir_store::Entry;

const FORMAT: u32 = 1;
/// How a record with a checksum begins.
const HEAD: &str = r#"{"checksum":""#;
/// Says that a folder whose old records are removed has had one, so that its loss is not taken for a new start.
const BEGUN: &str = "begun";
/// A listing may miss both a record that is being removed and the one that replaces it.
const LISTINGS: usize = 5;

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    #[serde(default)]
    checksum: String,
    format: u32,
    /// Makes each put's bytes its own, so that a writer can tell whether its put won.
    writer: String,
    body: T,
}

#[derive(Clone)]
pub struct Numbered(pub Store);

fn name(number: u64) -> String {
    format!("{number:020}.json")
}

fn numbers(entries: &[Entry]) -> impl DoubleEndedIterator<Item = u64> {
    entries.iter().filter_map(|entry| entry.name.strip_suffix(".json")?.parse().ok())
}

fn has_begun(entries: &[Entry]) -> bool {
    entries.iter().any(|entry| entry.name == BEGUN)
}

impl Numbered {
    pub fn numbers(&self) -> Result<Vec<u64>> {
        Ok(numbers(&self.0.list()?).collect())
    }

    /// Before anything is built on a record that another process wrote.
    pub fn make_durable(&self) -> Result<()> {
        self.0.sync_names_beside("*.json")
    }

    pub fn exists(&self, number: u64) -> Result<bool> {
        Ok(self.0.get(&name(number))?.is_some())
    }

    pub fn latest<T: DeserializeOwned>(&self) -> Result<Option<(u64, T)>> {
        let mut in_vain = 0;
        let (number, bytes) = loop {
            let entries = self.0.list()?;
            let Some(number) = numbers(&entries).next_back() else {
                in_vain += 1;
                match has_begun(&entries) {
                    false => return Ok(None),
                    true if in_vain < LISTINGS => continue,
                    true => return Err(self.0.damaged("*.json", "it is missing")),
                }
            };
            // Its writer may have replaced it since the listing.
            if let Some(bytes) = self.0.get(&name(number))? {
                break (number, bytes);
            }
        };
        self.read(number, &bytes).map(|body| Some((number, body)))
    }

    pub fn find<T: DeserializeOwned>(&self, number: u64) -> Result<Option<T>> {
        self.0.get(&name(number))?.map(|bytes| self.read(number, &bytes)).transpose()
    }

    pub fn get<T: DeserializeOwned>(&self, number: u64) -> Result<T> {
        self.read(number, &self.0.require(&name(number))?)
    }

    fn read<T: DeserializeOwned>(&self, number: u64, bytes: &[u8]) -> Result<T> {
        if !checksum::holds_after(HEAD, bytes) {
            return Err(self.0.damaged(&name(number), checksum::WRONG));
        }
        let damaged = |error| self.0.damaged(&name(number), error);
        let envelope: Envelope<&serde_json::value::RawValue> =
            serde_json::from_slice(bytes).map_err(damaged)?;
        if envelope.format != FORMAT {
            let message = format!(
                "{} is in format {}, and this Weir reads {FORMAT}",
                self.0.location(),
                envelope.format
            );
            return Err(Error::new("format", message).fix("upgrade Weir"));
        }
        serde_json::from_str(envelope.body.get()).map_err(damaged)
    }

    /// Returns false if the number is taken.
    pub fn put<T: Serialize>(&self, number: u64, body: &T) -> Result<bool> {
        let (checksum, writer) = (checksum::BLANK.to_owned(), uuid::Uuid::new_v4().to_string());
        let bytes = serde_json::to_vec(&Envelope { checksum, format: FORMAT, writer, body }).or_bug()?;
        self.0.put_if_absent(&name(number), checksum::fill(bytes, HEAD.len()))
    }

    pub fn remove_before(&self, number: u64) -> Result<()> {
        let entries = self.0.list()?;
        if number > 0 && !has_begun(&entries) {
            self.0.put(BEGUN, "")?;
        }
        numbers(&entries).filter(|&old| old < number).try_for_each(|old| self.0.delete(&name(old)))
    }
}
