//! Where a flow's history is to be had, and the statements that begin and cancel a rebuild.

use std::sync::atomic::AtomicBool;

use serde::{Deserialize, Serialize};
use weir_core::source::{Rewind, no_history};
use weir_core::{Error, Located, Result};
use weir_lake::{Snapshot, StateStore};
use weir_sql::Kind;

use crate::Project;
use crate::catalog::order::Task;
use crate::catalog::{Catalog, Entry, read_definition};
use crate::check::Strictness;
use crate::flow::checkpoint::{Checkpoint, TableRecord};
use crate::flow::journal::record::{Origin, Record};
use crate::flow::settings::Settings;
use crate::flow::{self, Checkpoints, status};
use crate::listings::Properties;
use crate::scratch::Scratch;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Way {
    Journal,
    /// From this position or the beginning, and at least so many changes.
    Source {
        start: Option<serde_json::Value>,
        least: u64,
    },
    /// Each table of a database is copied again.
    Reload,
}

impl Way {
    pub fn origin(&self) -> &'static str {
        if *self == Self::Journal { "journal" } else { "source" }
    }
}

impl Project {
    /// Why a table cannot be rebuilt from its journal, which is among `journals` if it has one.
    pub(super) fn journal_lacks(
        &self,
        settings: &Settings,
        journals: &[Record],
        table: &TableRecord,
    ) -> Result<Option<String>> {
        let name = &table.shape.source_table;
        let Some(record) = journals.iter().rfind(|record| record.source_table == *name && settings.journal)
        else {
            return Ok(Some(format!("{name} has no journal")));
        };
        let origin = Origin::load(&self.lake, &record.stem)?.filter(|origin| origin.complete);
        let (mut rows, mut is_whole) = (0, origin.is_some() && record.stay >= table.shape.stay);
        for generation in &record.generations {
            let journal = Snapshot::load(record.name(generation).store(&self.lake)?)?;
            rows += journal.rows();
            is_whole &= journal.exists() || generation.standing.pending.is_some();
        }
        let is_folded =
            origin.is_some_and(|it| it.folded) || (record.folded > 0 && rows < record.last() as u64);
        let why = match table.shape.is_replaceable() && settings.precombine.is_none() {
            _ if !is_whole => "is incomplete",
            // A fold asks the quarantine which changes never took effect.
            _ if is_folded && settings.quarantine_retention.is_some() => {
                "is folded, and its quarantine's entries expire"
            }
            false if record.stay > 0 => "begins where the table was restarted",
            false if is_folded => "is folded to the latest row of each key",
            _ => return Ok(None),
        };
        Ok(Some(format!("the journal of {name} {why}")))
    }

    /// `entry` is the flow in `catalog`, which may have its new definition.
    pub(crate) fn way_to_rebuild(&self, catalog: &Catalog, entry: &Entry) -> Result<Way> {
        let mut checkpoint = Checkpoints::new(self, &entry.id)?.load()?;
        let is_reloading = checkpoint.rebuild.is_some() && !checkpoint.undo_rebuild();
        let pending = entry.orders.iter().filter(|order| order.number > checkpoint.obeyed);
        if pending.into_iter().any(|order| matches!(order.task, Task::Clean(_) | Task::Switch { .. })) {
            return Err(Error::new("reloading", "the flow has yet to carry out an earlier statement")
                .fix("run it first"));
        }
        if let Some(table) = checkpoint.tables.iter().find(|it| it.has_former_rows) {
            return Err(no_history(format!("{} has rows of an earlier source", table.shape.destination)));
        }
        if let Some(table) = checkpoint.tables.iter().find(|it| !it.shape.layout.format.is_delta()) {
            let error = Error::new(
                "unsupported",
                format!("the files of {} cannot be replaced in one step", table.shape.destination),
            );
            return Err(error.fix("write them anew with SET STATE = CLEAN_AND_RESTART"));
        }
        let is_database = flow::connector_of(catalog, entry)?.is_database;
        let (settings, mut lack) =
            (Settings::parse(self, &entry.definition.name, flow::flow_of(entry)?, is_database)?, None);
        for table in &checkpoint.tables {
            let reloaded = (is_reloading || table.standing.branch.is_some() && !table.standing.switches)
                .then(|| format!("{} is being reloaded", table.shape.destination));
            lack = lack.or(reloaded).or(self.journal_lacks(&settings, &checkpoint.journals, table)?);
        }
        let (Some(lack), Some(position)) = (lack, &checkpoint.position) else { return Ok(Way::Journal) };
        let (scratch, store) = (Scratch::new(self), self.flow_store(&entry.id)?.child("state")?);
        let state = StateStore::open(store, scratch.path().to_owned(), catalog.hasher(), &checkpoint.state)?;
        let rewound = flow::bind(self, catalog, entry)?
            .rewind(position, &*state.namespace(&checkpoint.source_namespace()));
        let mirrors = checkpoint.tables.iter().all(|table| table.shape.is_replaceable());
        let way = rewound.and_then(|rewind| match rewind {
            Rewind::From(start) => Ok(Way::Source { start, least: 0 }),
            Rewind::Unsure => Ok(Way::Source { start: None, least: checkpoint.counts.read }),
            Rewind::Present if !mirrors => {
                Err(no_history("the source has only its present rows, and the table keeps earlier ones"))
            }
            Rewind::Present if is_database => Ok(Way::Reload),
            Rewind::Present => Ok(Way::Source { start: None, least: 0 }),
        });
        way.map_err(|error| match error.code {
            "no-history" => no_history(format!("the flow cannot be rebuilt: {lack}, and {}", error.message)).fix(
                "alter it without 'backfill', for new changes only; or SET STATE = CLEAN_AND_RESTART to start from what the source has",
            ),
            _ => error,
        })
    }

    /// Adds the order to a catalog that is yet to be committed. `old` is the flow as it was before.
    pub(crate) fn order_rebuild(&self, catalog: &mut Catalog, old: &Entry) -> Result<()> {
        let way = self.way_to_rebuild(catalog, catalog.by_id(&old.id).unwrap_or(old))?;
        let mut checkpoint = Checkpoints::new(self, &old.id)?.load()?;
        let (is_under_way, entry) = (checkpoint.pending_rebuild(old).is_some(), catalog.by_id_mut(&old.id)?);
        if !is_under_way {
            entry.notes.former = Some(old.definition.to_string());
        }
        checkpoint.undo_rebuild();
        for table in checkpoint.tables.iter().filter(|_| way == Way::Reload) {
            *entry.restarts.entry(table.shape.source_table.to_string()).or_default() += 1;
        }
        self.add_order(entry, Task::Rebuild(way)).map(drop)
    }

    /// Goes back to the definition that the flow had, and to its tables as they were.
    pub(crate) fn cancel_rebuild(&self, name: &Located, cancelled: &AtomicBool) -> Result<String> {
        loop {
            let before = Catalog::load(&self.lake)?;
            let (old, mut catalog) = (before.require(Kind::Flow, name)?, before.clone());
            let Some(way) = Checkpoints::new(self, &old.id)?.load()?.pending_rebuild(old) else {
                return Err(Error::new(
                    "not-rebuilding",
                    format!("the {} is not being rebuilt", old.title()),
                )
                .at(&name.place));
            };
            catalog
                .put(old.with_former_stages(old.notes.former.as_deref().map(read_definition).transpose()?));
            // A source does not go back, so its tables are copied once more.
            if way == Way::Reload {
                self.order_rebuild(&mut catalog, old)?;
            } else {
                self.add_order(catalog.by_id_mut(&old.id)?, Task::CancelRebuild(way))?;
            }
            self.examine(&catalog, std::slice::from_ref(&old.id), Strictness::Lenient).into_result()?;
            if catalog.commit()? {
                let answer =
                    self.await_order(&old.id, catalog.by_id_mut(&old.id)?.last_order(), cancelled)?;
                return self.put_into_effect(&before, &catalog).map(|()| answer);
            }
        }
    }

    /// For `SHOW REBUILDS`, if the flow is being rebuilt.
    pub(crate) fn describe_rebuild(&self, entry: &Entry) -> Result<Option<Properties>> {
        let (checkpoint, mut all) = (Checkpoints::new(self, &entry.id)?.load()?, Properties::default());
        let Some(way) = checkpoint.pending_rebuild(entry) else { return Ok(None) };
        all.add("from", way.origin());
        let read = checkpoint.counts.read;
        all.add_progress(checkpoint.rebuild.map(|rebuild| (rebuild.progress, read, rebuild.started_at)));
        status::failure(self, &entry.id)?.iter().for_each(|error| all.add("error", error));
        Ok(Some(all))
    }
}

impl Entry {
    /// What else was altered meanwhile stays.
    fn with_former_stages(&self, former: Option<weir_sql::Definition>) -> weir_sql::Definition {
        use weir_sql::{Body, Clause};
        let mut definition = self.definition.clone();
        if let (Body::Flow(flow), Some(Body::Flow(former))) = (&mut definition.body, former.map(|it| it.body))
        {
            let is_stage = |clause: &Clause| {
                [Clause::Transformations, Clause::Validations, Clause::QuarantineEnabled].contains(clause)
            };
            flow.clauses.retain(|(clause, _)| !is_stage(clause));
            former
                .clauses
                .into_iter()
                .filter(|it| is_stage(&it.0))
                .for_each(|(clause, names)| flow.set(clause, names));
        }
        definition
    }
}

impl Checkpoint {
    /// The way of the rebuild that is under way, or will be once the flow has carried out its orders.
    pub fn pending_rebuild(&self, entry: &Entry) -> Option<Way> {
        let open = entry.orders.iter().filter(|order| order.number > self.obeyed);
        open.fold(self.rebuild.as_ref().map(|it| it.way.clone()), |way, order| match &order.task {
            Task::Rebuild(way) => Some(way.clone()),
            Task::CancelRebuild(_) | Task::Clean(_) => None,
            _ => way,
        })
    }
}
