//! What views and sinks tell about themselves.

use serde::{Deserialize, Serialize};
use weir_core::{Error, Result, ResultExt, names};
use weir_sql::Kind;

use super::binding::Origin;
use super::record::MemberRecord;
use super::{check, query_of, target_of};
use crate::Project;
use crate::catalog::{Catalog, Entry};
use crate::listings::Properties;
use crate::monitor::meter::{Committed, Meter};
use crate::monitor::model::FlowState;

const FILE: &str = "condition.json";

/// As its job last found it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Condition {
    Sound,
    Waiting(String),
    Failed(String),
}

impl Condition {
    pub fn of(error: Option<&Error>) -> Self {
        match error {
            None => Self::Sound,
            Some(error) if error.can_wait => Self::Waiting(error.message.clone()),
            Some(error) => Self::Failed(error.to_string()),
        }
    }

    pub fn tell(&self, meter: &Meter) {
        let failure = match self {
            Self::Sound => None,
            Self::Waiting(why) | Self::Failed(why) => Some(why.clone()),
        };
        let mut readings = meter.lock();
        readings.is_waiting = matches!(self, Self::Waiting(_));
        readings.show(Vec::new(), failure);
    }

    pub fn store(&self, project: &Project, id: &str) -> Result<()> {
        let store = project.flow_store(id)?;
        if *self == Self::Sound {
            store.delete(FILE)
        } else {
            store.put(FILE, serde_json::to_vec(self).or_bug()?)
        }
    }

    /// It is only for showing, so one that cannot be read counts as none.
    pub fn load(project: &Project, id: &str) -> Result<Self> {
        let bytes = project.flow_store(id)?.get(FILE)?;
        Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or(Self::Sound))
    }
}

impl MemberRecord {
    /// Whether the table shows the result of the query that `entry` has, and no other is being built.
    pub fn is_built(&self, entry: &Entry) -> bool {
        self.next.is_none() && self.live.as_ref().is_some_and(|live| live.is_of(entry))
    }

    /// While nothing is wrong.
    fn state(&self, entry: &Entry) -> FlowState {
        match self.live {
            Some(_) if self.is_built(entry) => FlowState::Running,
            Some(_) => FlowState::Rebuilding,
            None => FlowState::Building,
        }
    }

    pub fn for_meter(&self, entry: &Entry) -> Committed {
        Committed {
            counts: self.counts,
            history: self.history.clone(),
            destinations: Vec::new(),
            has_quarantined: self.last_quarantine_id > 0,
            is_reading: self.live.is_some(),
            state: Some(self.state(entry)),
        }
    }
}

impl Project {
    pub(crate) fn describe_view(&self, catalog: &Catalog, entry: &Entry, all: &mut Properties) -> Result<()> {
        let (record, condition) = (self.member_record(catalog, entry)?, Condition::load(self, &entry.id)?);
        let state = match condition {
            Condition::Failed(_) => FlowState::Failed,
            Condition::Waiting(_) => FlowState::Waiting,
            Condition::Sound => record.state(entry),
        };
        all.add("state", state.name());
        all.add("table", target_of(entry)?);
        let input = |origin: &Origin| match origin {
            Origin::Table(table) if !table.is_intake() => table.to_string(),
            _ => format!("source {}", origin.source().unwrap_or_default()),
        };
        all.add("inputs", names::list(&entry.origins().iter().map(input).collect::<Vec<_>>()));
        all.add("query", &query_of(&entry.definition)?.query.value);
        all.add("read", record.counts.read);
        all.add("written", record.counts.written);
        all.add("quarantined", record.counts.quarantined);
        if let Condition::Failed(why) | Condition::Waiting(why) = condition {
            all.add("error", why);
        }
        if entry.definition.kind() == Kind::View {
            let readers = check::readers_of(catalog, vec![Origin::Table(target_of(entry)?)], false);
            all.add_users(readers.into_iter());
        }
        Ok(())
    }

    /// For `SHOW REBUILDS`, if it is being built.
    pub(crate) fn describe_build(&self, catalog: &Catalog, entry: &Entry) -> Result<Option<Properties>> {
        let (record, mut all) = (self.member_record(catalog, entry)?, Properties::default());
        if record.is_built(entry) {
            return Ok(None);
        }
        all.add("from", "inputs");
        let build = record.next.filter(|next| next.is_of(entry)).and_then(|next| next.build);
        all.add_progress(build.as_ref().map(|build| (build.progress(), build.rows, build.started_at)));
        if let Condition::Failed(why) | Condition::Waiting(why) = Condition::load(self, &entry.id)? {
            all.add("error", why);
        }
        Ok(Some(all))
    }
}
