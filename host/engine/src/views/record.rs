//! The checkpoint of a view's or table's job. As in a flow, writing one commits a sync.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_core::Result;
use weir_lake::{Point, SyncNumber};

use super::binding::Bound;
use crate::Project;
use crate::catalog::{Catalog, Entry, read_definition};
use crate::flow::Standing;
use crate::flow::history::History;
use crate::flow::status::Counts;
use crate::numbered::Numbered;

/// A query's state and result, built from the start under one signature.
#[derive(Clone, Serialize, Deserialize)]
pub struct GenerationRecord {
    pub id: String,
    pub signature: String,
    pub definition: String,
    pub bound: Bound,
    /// Of its rows, as Delta writes a schema.
    pub columns: String,
    /// The layers of its tally.
    pub state: Vec<String>,
    /// For each input, the version that it has read, or is reading as a whole.
    pub points: Vec<Point>,
    /// Until it is in force.
    pub build: Option<Build>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Build {
    /// The number of inputs that have been read whole, and of the next one's files.
    pub inputs: usize,
    pub files: usize,
    pub rows: u64,
    pub total_rows: u64,
    /// In microseconds.
    pub started_at: i64,
    /// A view's branch.
    pub standing: Standing,
}

impl Build {
    /// From 0 to 1.
    pub fn progress(&self) -> f64 {
        (self.rows as f64 / self.total_rows.max(1) as f64).min(1.0)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct MemberRecord {
    /// What the table shows.
    pub live: Option<GenerationRecord>,
    /// What is being built to take its place.
    pub next: Option<GenerationRecord>,
    pub quarantine: Standing,
    pub last_quarantine_id: i64,
    pub counts: Counts,
    pub history: History,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    pub sync: SyncNumber,
    pub table: Standing,
    /// Counts the rows that sinks have supplied, which orders their writes.
    pub writes: u64,
    /// By the ids of the view or the sinks.
    pub members: BTreeMap<String, MemberRecord>,
}

impl GenerationRecord {
    /// `entry` as it was for this generation.
    pub fn entry(&self, entry: &Entry) -> Result<Entry> {
        let mut then = Entry { definition: read_definition(&self.definition)?, ..entry.clone() };
        then.notes.bound = Some(self.bound.clone());
        Ok(then)
    }

    /// Whether it has the query that `entry` has now.
    pub fn is_of(&self, entry: &Entry) -> bool {
        let sql = |entry: &Entry| entry.definition.query().map(|it| it.query.value.clone());
        self.entry(entry).is_ok_and(|then| sql(&then) == sql(entry) && then.notes.bound == entry.notes.bound)
    }
}

pub struct Records(pub Numbered);

impl Records {
    pub fn new(project: &Project, job_id: &str) -> Result<Self> {
        Ok(Self(Numbered(project.flow_store(job_id)?.child("checkpoints")?)))
    }

    /// The last one, or that of a job that has not begun.
    pub fn load(&self) -> Result<Record> {
        Ok(self.0.latest()?.map(|(_, record)| record).unwrap_or_default())
    }

    /// As [`Self::load`], for a writer that goes on from it.
    pub fn resume(&self) -> Result<Record> {
        let record = self.load()?;
        self.0.make_durable().map(|()| record)
    }
}

impl Project {
    pub(crate) fn member_record(&self, catalog: &Catalog, entry: &Entry) -> Result<MemberRecord> {
        let record = catalog.job_of(entry).map(|job| Records::new(self, &job.id)?.load()).transpose()?;
        Ok(record.and_then(|mut record| record.members.remove(&entry.id)).unwrap_or_default())
    }

    /// Where every view and sink is in each of its inputs, for [`weir_lake::Table::wait_for`].
    pub(crate) fn readers(&self) -> impl Fn() -> Result<Vec<Point>> + Send + Sync + use<> {
        let project = self.clone();
        move || {
            let (catalog, mut points) = (Catalog::load(&project.lake)?, Vec::new());
            for entry in catalog.views_and_sinks() {
                let MemberRecord { live, next, .. } = project.member_record(&catalog, entry)?;
                points.extend(live.into_iter().chain(next).flat_map(|generation| generation.points));
            }
            Ok(points)
        }
    }
}
