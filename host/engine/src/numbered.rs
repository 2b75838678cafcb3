//! A folder of JSON records numbered from 1, each written once: the catalog, owners and checkpoints.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use weir_core::{Error, Result, ResultExt};
use weir_lake::Store;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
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

impl Numbered {
    pub fn numbers(&self) -> Result<Vec<u64>> {
        Ok(self.0.list()?.iter().filter_map(|entry| entry.name.strip_suffix(".json")?.parse().ok()).collect())
    }

    pub fn exists(&self, number: u64) -> Result<bool> {
        Ok(self.0.get(&name(number))?.is_some())
    }

    pub fn latest<T: DeserializeOwned>(&self) -> Result<Option<(u64, T)>> {
        let (number, bytes) = loop {
            let Some(number) = self.numbers()?.pop() else { return Ok(None) };
            // Its writer may have replaced it since the listing.
            if let Some(bytes) = self.0.get(&name(number))? {
                break (number, bytes);
            }
        };
        let damaged = |error| self.0.damaged(&name(number), error);
        let envelope: Envelope<&serde_json::value::RawValue> =
            serde_json::from_slice(&bytes).map_err(damaged)?;
        if envelope.format != FORMAT {
            let message = format!(
                "{} is in format {}, and this Weir reads {FORMAT}",
                self.0.location(),
                envelope.format
            );
            return Err(Error::new("format", message).fix("upgrade Weir"));
        }
        Ok(Some((number, serde_json::from_str(envelope.body.get()).map_err(damaged)?)))
    }

    /// Returns false if the number is taken.
    pub fn put<T: Serialize>(&self, number: u64, body: &T) -> Result<bool> {
        let envelope = Envelope { format: FORMAT, writer: uuid::Uuid::new_v4().to_string(), body };
        self.0.put_if_absent(&name(number), serde_json::to_vec(&envelope).or_bug()?)
    }

    pub fn remove_before(&self, number: u64) -> Result<()> {
        self.numbers()?.into_iter().filter(|&old| old < number).try_for_each(|old| self.0.delete(&name(old)))
    }
}
