//! What a flow's process and its executors say to each other.
//!
//! A task is its run's [`Header`], that run's [`Brief`] under the lake's key, its own id, and a [`Task`] under the
//! run's key. It names its flow by the catalog, from which the executor takes definitions and plugins.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};
use weir_core::Result;
use weir_core::packet::{self, Pack, Reader, Writer};
use weir_core::source::SourceTable;
use weir_core::split::Numbering;
use weir_lake::{Blueprint, Excerpt, Parcel, Rewrite};
use weir_stages::Work;

use super::Variables;
use super::cipher::Secret;
use crate::flow::journal::settled::Settled;
use crate::flow::planner::Route;
use crate::flow::shape::Shape;
use crate::flow::status::Counts;
use crate::tables::TableName;

/// Both sides must be the same program. The number rises with any change to what they send.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (tasks 1)");
/// In a run's folder for as long as its tasks are wanted.
pub const OPEN: &str = "open";

#[derive(Serialize, Deserialize)]
pub struct Header {
    pub version: String,
    pub lake: String,
    pub catalog: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Brief {
    pub flow: String,
    /// The project's, from which its definitions take relative paths.
    pub folder: PathBuf,
    /// The run's folder in the lake, for what is too large to send.
    pub staged: String,
    /// It is nowhere else, so what a crash leaves in that folder cannot be read.
    pub secret: Secret,
    pub variables: Variables,
}

/// A [`Route`], from which an executor makes the same plan.
#[derive(Serialize, Deserialize)]
pub struct Directions {
    pub source: SourceTable,
    pub destination: TableName,
    pub key: Vec<usize>,
    pub mutable: bool,
    pub shape: Option<Shape>,
}

impl Directions {
    pub fn of(Route { source, destination, key, mutable, plan }: &Route) -> Self {
        let shape = plan.as_ref().map(|plan| plan.shape.clone());
        Self {
            source: source.clone(),
            destination: destination.clone(),
            key: key.clone(),
            mutable: *mutable,
            shape,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub enum Task {
    /// Leaves the rows of a split in the lake, and answers with [`Read`].
    Read(serde_json::Value),
    /// A batch of changes for each follows. Answers with the [`Work`] of each.
    Stages(Vec<Directions>),
    /// Answers with [`Outcome`]s.
    Apply(Box<Apply>),
    /// Answers with a [`Parcel`].
    Rewrite(Rewrite),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Read {
    pub report: serde_json::Value,
    pub tables: Vec<ReadTable>,
    pub batches: Vec<ReadBatch>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct ReadTable(pub Arc<str>, #[serde(with = "packet::schema")] pub SchemaRef);

#[derive(Serialize, Deserialize)]
pub struct ReadBatch {
    /// Its place among the tables.
    pub table: usize,
    pub rows: usize,
    pub bytes: usize,
    pub file: String,
    pub range: Range<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct Apply {
    pub directions: Directions,
    pub input: Input,
    /// Without it, every batch goes back to the flow's process when it needs the order.
    pub output: Option<Output>,
}

#[derive(Serialize, Deserialize)]
pub enum Input {
    /// Neighbours in a staged file.
    Staged(String, Vec<(Range<u64>, Option<Numbering>)>),
    Journal(Excerpt, #[serde(with = "packet::schema")] SchemaRef, Arc<Settled>),
}

#[derive(Serialize, Deserialize)]
pub struct Output {
    pub table: Option<Blueprint>,
    /// With the sequence number of the first change.
    pub journal: Option<(Blueprint, i64)>,
}

/// How far changes have come before the driver takes them.
pub enum Outcome {
    Begun(Box<Work>),
    Written(Written),
}

/// Changes that are in files.
#[derive(Default)]
pub struct Written {
    /// Their numbers in the journal, if it is written.
    pub sequences: Range<i64>,
    /// The source's time of the first.
    pub since: i64,
    pub counts: Counts,
    pub journal: Vec<Parcel>,
    pub table: Vec<Parcel>,
    /// Of each batch, as [`Work::into_remains`] leaves it.
    pub remains: Vec<Work>,
}

impl Pack for Outcome {
    fn pack(&self, out: &mut Writer) -> Result<()> {
        match self {
            Self::Begun(work) => out.json(&()).and_then(|()| work.pack(out)),
            Self::Written(Written { sequences, since, counts, journal, table, remains }) => {
                out.json(&(sequences, since, counts))?;
                journal.pack(out).and_then(|()| table.pack(out)).and_then(|()| remains.pack(out))
            }
        }
    }

    fn unpack(from: &mut Reader) -> Result<Self> {
        let Some((sequences, since, counts)) = from.json()? else {
            return Ok(Self::Begun(Work::unpack(from)?.into()));
        };
        let (journal, table, remains) = (Vec::unpack(from)?, Vec::unpack(from)?, Vec::unpack(from)?);
        Ok(Self::Written(Written { sequences, since, counts, journal, table, remains }))
    }
}
