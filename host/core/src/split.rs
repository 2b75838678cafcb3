//! Reading on executors: a source describes a part of itself, and gets back where the rows are.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Changes, Error, Positions, Result, ResultExt};

/// How much of its source a split should cover.
pub const SPLIT_BYTES: u64 = 32 << 20;

/// Is given the rows of a split, in order.
pub type Take<'a> = &'a mut dyn FnMut(Changes) -> Result<()>;

pub trait Executors: Send + Sync {
    /// How many splits they can read at once.
    fn threads(&self) -> usize;

    /// Has one of them call [`Source::read_split`](crate::source::Source::read_split), perhaps more than once.
    fn start(&self, split: Value) -> Receiver<Result<Haul<Value>>>;
}

impl dyn Executors {
    /// `split` must hold no credentials. `R` is what the source reports of it.
    pub fn read<R>(&self, split: &impl Serialize) -> Result<Reading<R>> {
        Ok(Reading(self.start(serde_json::to_value(split).or_bug()?), PhantomData))
    }
}

/// What came of a split.
pub struct Haul<R> {
    pub batches: Vec<Staged>,
    pub report: R,
}

/// A split that is being read. If it is dropped, its rows go nowhere.
pub struct Reading<R>(Receiver<Result<Haul<Value>>>, PhantomData<R>);

impl<R: DeserializeOwned> Reading<R> {
    /// `None` if it needs longer.
    pub fn wait(&self, most: Duration) -> Result<Option<Haul<R>>> {
        let Haul { batches, report } = match self.0.recv_timeout(most) {
            Ok(haul) => haul?,
            Err(RecvTimeoutError::Timeout) => return Ok(None),
            Err(RecvTimeoutError::Disconnected) => return Err(Error::bug("a split was given up")),
        };
        Ok(Some(Haul { batches, report: serde_json::from_value(report).or_bug()? }))
    }

    pub fn finish(self) -> Result<Haul<R>> {
        self.wait(Duration::MAX)?.ok_or_else(|| Error::bug("a split was given up"))
    }
}

/// A file of batches in the lake. Its name is sent off to be deleted when none of them is needed.
pub struct StagedFile {
    pub name: String,
    pub unneeded: Sender<String>,
}

impl Drop for StagedFile {
    fn drop(&mut self) {
        let _ = self.unneeded.send(std::mem::take(&mut self.name));
    }
}

/// A batch of changes that an executor has left in the lake.
#[derive(Clone)]
pub struct Staged {
    pub table: Arc<str>,
    pub schema: SchemaRef,
    pub rows: usize,
    /// In memory.
    pub bytes: usize,
    pub file: Arc<StagedFile>,
    pub range: Range<u64>,
    pub numbering: Option<Numbering>,
}

/// The position of a batch's first row, where that depends on how many came before it.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Numbering {
    Log(u64, u64),
    Sequenced([u8; 10], u64),
}

impl Numbering {
    pub fn apply(self, changes: &mut Changes) {
        let rows = 0..changes.len() as u64;
        changes.positions = match self {
            Self::Log(commit, first) => Positions::Log(rows.map(|row| (commit, first + row)).collect()),
            Self::Sequenced(commit, first) => {
                Positions::Sequenced(rows.map(|row| (commit, first + row)).collect())
            }
        };
    }
}

/// Gives batches their positions, by the rows before each. Returns the number of their rows.
pub fn number(batches: &mut [Staged], after: impl Fn(u64) -> Numbering) -> u64 {
    batches.iter_mut().fold(0, |before, batch| {
        batch.numbering = Some(after(before));
        before + batch.rows as u64
    })
}

/// The body of [`Source::read_split`](crate::source::Source::read_split), with types.
pub fn answer<S: DeserializeOwned, R: Serialize>(
    split: Value,
    read: impl FnOnce(S) -> Result<R>,
) -> Result<Value> {
    serde_json::to_value(read(serde_json::from_value(split).or_bug()?)?).or_bug()
}
