//! A view or a sink within its job: the generation that is in force, and the one that is to follow it.

use std::sync::Arc;
use std::time::Instant;

use weir_core::{Result, names};
use weir_lake::{HISTORY_GONE, Layout, SyncNumber, Table, TallyStore};
use weir_sql::Kind;

use super::generation::{Generation, Planned, Running};
use super::{Setting, Trouble};
use crate::catalog::Entry;
use crate::flow::Standing;
use crate::flow::history::PastSync;
use crate::flow::status::Counts;
use crate::tables::TableName;
use crate::views::plan::{bound_of, not_yet};
use crate::views::record::{Build, GenerationRecord, MemberRecord};
use crate::views::rejects::Rejects;
use crate::views::sink::Supplier;

pub struct Member {
    pub entry: Entry,
    /// Without its generations.
    pub record: MemberRecord,
    pub live: Option<Generation>,
    pub next: Option<Generation>,
    pub rejects: Rejects,
    /// Since the last sync.
    pub counts: Counts,
    pub note: Option<String>,
    /// When its generations are to be started, unless they run as they should.
    pub start_at: Option<Instant>,
}

impl Setting<'_> {
    /// `None` if the branch of a view that is being built is gone.
    fn open_generation(
        &self,
        entry: &Entry,
        mut record: GenerationRecord,
        sync: SyncNumber,
    ) -> Result<Option<Generation>> {
        let (project, is_view) = (&self.context.project, entry.definition.kind() == Kind::View);
        let (store, cache) = (self.states()?.child(&record.id)?, self.cache(&record.id).join("state"));
        let memory = self.context.cluster.buffer_bytes() / 4;
        let tally = Arc::new(TallyStore::open(store, &cache, &record.state, memory)?);
        let supplier =
            || Supplier::new(tally.clone(), weir_lake::schema_from_json(&record.columns)?, &self.key);
        let (supplier, mut branch) = ((!is_view).then(supplier).transpose()?, None);
        if let Some(Build { standing, .. }) = record.build.as_mut().filter(|_| is_view) {
            let table = branch.insert(self.open_view_table(&record.id)?);
            if standing.branch.is_none() {
                table.start_branch(false)?;
                table.evolve(&*weir_lake::schema_from_json(&record.columns)?, Layout::by_key_or_row(&[]))?;
            } else if !standing.reopen(table, &self.job.id, sync)? {
                return Ok(None);
            }
            table.wait_for(project.readers());
        }
        Ok(Some(Generation { record, tally, supplier, running: None, branch }))
    }
}

impl Member {
    /// Publishes what the last sync left. Nothing runs yet.
    pub fn recover(
        setting: &Setting,
        entry: &Entry,
        mut record: MemberRecord,
        sync: SyncNumber,
    ) -> Result<Self> {
        let (project, hasher) = (&setting.context.project, setting.catalog.hasher());
        let store = TableName::quarantine(&entry.definition.name).store(&project.lake)?;
        let mut quarantine = Table::open(store, project.flow_cache(&entry.id).join("quarantine"), hasher)?;
        let is_whole = record.quarantine.reopen(&mut quarantine, &setting.job.id, sync)?;
        let mut rejects = Rejects::new(quarantine, record.last_quarantine_id, hasher);
        let open = |record: Option<GenerationRecord>| {
            record.map_or(Ok(None), |it| setting.open_generation(entry, it, sync))
        };
        let (live, next) = (open(record.live.take())?, open(record.next.take())?);
        if !is_whole {
            record.quarantine = Standing::default();
            live.iter().try_for_each(|live| rejects.replace(&*live.tally))?;
        }
        let (counts, start_at) = (Counts::default(), Some(Instant::now()));
        Ok(Self { entry: entry.clone(), record, live, next, rejects, counts, note: None, start_at })
    }

    /// Sets its generations running, and begins another if the one in force is not what is wanted.
    pub fn start(&mut self, setting: &Setting, trouble: &Trouble) -> Result<()> {
        let (project, catalog, entry) = (&setting.context.project, &setting.catalog, &self.entry);
        let wanted = match bound_of(entry)?.columns {
            Some(_) => Planned::new(project, catalog, entry),
            // It could not be completed, and this says why.
            None => Planned::new(project, catalog, entry).and(Err(not_yet("the columns of its inputs"))),
        };
        let signature = wanted.as_ref().ok().map(|planned| planned.signature.clone());
        let is_wanted = |it: &Generation| Some(&it.record.signature) == signature.as_ref();
        self.next.take_if(|next| signature.is_some() && (!is_wanted(next) || trouble.restarts_next));
        let mut wanted = Some(wanted);
        if let Some(live) =
            self.live.as_mut().filter(|live| live.running.is_none() && trouble.stale.is_none())
        {
            let own = wanted.take_if(|_| is_wanted(live) && self.next.is_none());
            let own = own.unwrap_or_else(|| Planned::new(project, catalog, &live.record.entry(entry)?));
            let own = own
                .ok()
                .filter(|planned| planned.signature == live.record.signature && !trouble.holds_live());
            live.running = own.map(|planned| Running::resume(planned, &live.record)).transpose()?;
        }
        if let Some(live) =
            self.live.as_mut().filter(|it| is_wanted(it) && self.next.is_none() && trouble.stale.is_none())
        {
            (live.record.definition, live.record.bound) =
                (entry.definition.to_string(), bound_of(entry)?.clone());
            return Ok(());
        }
        let wanted = wanted.unwrap_or_else(|| Planned::new(project, catalog, entry))?;
        match &mut self.next {
            _ if trouble.holds_next() => {}
            Some(next) if next.running.is_some() => {}
            Some(next) => match Running::resume(wanted, &next.record) {
                Err(error) if error.code == HISTORY_GONE => {
                    (self.next, self.start_at) = (None, Some(Instant::now()))
                }
                running => next.running = Some(running?),
            },
            None => self.begin(setting, wanted, trouble)?,
        }
        Ok(())
    }

    fn begin(&mut self, setting: &Setting, planned: Planned, trouble: &Trouble) -> Result<()> {
        if let Some(live) = &self.live {
            let why = match &trouble.stale {
                Some(why) => why,
                None if live.record.is_of(&self.entry) => {
                    "its inputs' types, a plugin or Weir's version have changed"
                }
                None => "its query has changed",
            };
            tracing::info!("{} is being rebuilt: {why}", self.entry.title());
        }
        let (signature, columns) =
            (planned.signature.clone(), weir_lake::schema_to_json(planned.circuit.output())?);
        let (running, started_at) = (Running::new(planned)?, chrono::Utc::now().timestamp_micros());
        let record = GenerationRecord {
            id: uuid::Uuid::new_v4().simple().to_string(),
            signature,
            definition: self.entry.definition.to_string(),
            bound: bound_of(&self.entry)?.clone(),
            columns,
            state: Vec::new(),
            points: running.points(),
            build: Some(Build { total_rows: running.rows(), started_at, ..Build::default() }),
        };
        self.next = setting.open_generation(&self.entry, record, SyncNumber::default())?;
        self.next.iter_mut().zip([running]).for_each(|(next, running)| next.running = Some(running));
        Ok(())
    }

    /// Makes all that it has written durable, and gives its part of the checkpoint.
    pub fn prepare(&mut self, sync: SyncNumber, begun: Instant) -> Result<MemberRecord> {
        self.rejects.flush()?;
        let live = self.live.as_mut().map(Generation::prepare).transpose()?;
        let (next, record) = (self.next.as_mut().map(Generation::prepare).transpose()?, &mut self.record);
        (record.quarantine.pending, record.last_quarantine_id) =
            (self.rejects.table.prepare()?, self.rejects.last_id);
        record.counts += self.counts;
        let (at, duration_ms) = (chrono::Utc::now().timestamp_micros(), begun.elapsed().as_millis() as u64);
        let (sync, counts, note, (rules, plugins)) =
            (sync.0, self.counts, self.note.take(), Default::default());
        record.history.add(PastSync { sync, at, duration_ms, counts, rules, note, plugins });
        Ok(MemberRecord { live, next, ..record.clone() })
    }

    pub fn publish(&mut self, job_id: &str, sync: SyncNumber) -> Result<()> {
        self.record.quarantine.publish(&mut self.rejects.table, job_id, sync)?;
        if let Some(Generation {
            branch: Some(branch),
            record: GenerationRecord { build: Some(build), .. },
            ..
        }) = &mut self.next
        {
            build.standing.publish(branch, job_id, sync)?;
        }
        if std::mem::take(&mut self.rejects.has_news)
            && self.record.counts.quarantined == self.counts.quarantined
        {
            let query = format!(
                "SELECT record, reason FROM quarantine.{}",
                names::quoted(&self.entry.definition.name)
            );
            tracing::info!("{} has put rows in its quarantine; see them with: {query}", self.entry.title());
        }
        Ok(())
    }

    pub fn generations(&self) -> impl Iterator<Item = &Generation> {
        self.live.iter().chain(&self.next)
    }
}
