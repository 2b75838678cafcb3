//! How far a flow has read, and what it last knew of each table.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_core::{Error, Result, ResultExt};
use weir_database::{Choice, Excluded, Stay};

use crate::catalog::{Column, Table};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Position {
    /// Every transaction that committed before this has been read. 0 until there is a slot.
    pub lsn: u64,
    pub publication: String,
    pub tables: Vec<TableState>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    New,
    Copying,
    /// It changed under its copy, so the pages that are done mean nothing.
    Spoiled,
    Streaming,
    /// Its rows have changed in a way that the stream does not tell.
    Stale,
    /// The flow has been told that a new copy follows.
    Awaited,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LeafState {
    pub oid: u32,
    pub file: u32,
    pub link: String,
    /// While the table is being copied, the pages before this are done.
    pub next_page: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TableState {
    pub name: String,
    pub oid: u32,
    pub stage: Stage,
    /// With those that were dropped, which stages may still name.
    pub columns: Vec<Column>,
    pub leaves: Vec<LeafState>,
    /// The table has the transactions that committed before this, so the stream skips them.
    pub copied_at: u64,
    /// A copy that was resumed also holds some that committed before this.
    pub overlap_until: u64,
    /// Where the stream was when the table failed. The slot stays there while the others go on.
    pub paused_at: Option<u64>,
    /// Tells one stay in the publication from another.
    pub published_as: String,
    #[serde(default)]
    pub stay: Stay,
    /// It has had a whole copy.
    #[serde(default)]
    pub loaded: bool,
    /// After its next copy its changes go on from `copied_at`, so that its history has no gap.
    #[serde(default)]
    pub keeps_place: bool,
    #[serde(default)]
    pub excluded: Excluded,
}

pub fn lsn_text(lsn: u64) -> String {
    format!("{:X}/{:X}", lsn >> 32, lsn & 0xFFFF_FFFF)
}

impl Position {
    pub fn parse(stored: &serde_json::Value) -> Result<Self> {
        Self::deserialize(stored).map_err(|_| {
            Error::new("needs-rebuild", "this flow has read another kind of source until now")
                .fix("undo the change, or drop the flow and its table")
        })
    }

    pub fn to_json(&self) -> Result<serde_json::Value> {
        serde_json::to_value(self).or_bug()
    }

    pub fn oldest_needed(&self) -> u64 {
        let needed = |it: &TableState| {
            it.paused_at.or((it.stage == Stage::Copying || it.keeps_place).then_some(it.copied_at))
        };
        self.tables.iter().filter_map(needed).fold(self.lsn, u64::min)
    }

    /// Leaves the `paused` tables where they are, and goes back for those that no longer are.
    pub fn pause_only(&mut self, paused: &[Arc<str>]) {
        let reached = self.lsn;
        for state in self.tables.iter_mut().filter(|state| state.stage != Stage::New) {
            let own =
                state.paused_at.take().unwrap_or(if state.follows() { reached } else { state.copied_at });
            state.copied_at = state.copied_at.max(own);
            if paused.iter().any(|name| **name == state.name) {
                state.paused_at = Some(own).filter(|_| state.follows());
            } else if state.follows() {
                self.lsn = self.lsn.min(own);
            }
        }
    }

    /// Ends a table's copy. If the stream has gone on without it, says so and goes back; the other
    /// tables skip what they have had.
    pub fn finish_copy(&mut self, name: &str) -> bool {
        let reached = self.lsn;
        for state in &mut self.tables {
            if state.name == name {
                (state.stage, state.loaded, state.keeps_place) = (Stage::Streaming, true, false);
                state.leaves.iter_mut().for_each(|leaf| leaf.next_page = 0);
                self.lsn = reached.min(state.copied_at);
            } else if state.follows() && state.paused_at.is_none() {
                state.copied_at = state.copied_at.max(reached);
            }
        }
        self.lsn < reached
    }

    /// Brings a table's state in line with the catalog. What a person should know goes to `notes`.
    pub fn reconcile(
        &mut self,
        table: &Table,
        choice: &Choice,
        notes: &mut Vec<String>,
    ) -> Result<&mut TableState> {
        let (name, reached) = (table.name(), self.lsn);
        let restarts = choice.restarts(&name);
        let index = self.tables.iter().position(|state| state.name == name).unwrap_or(self.tables.len());
        if index == self.tables.len() {
            let (columns, leaves) = (Vec::new(), Vec::new());
            self.tables.push(TableState {
                name,
                oid: table.oid,
                stage: Stage::New,
                columns,
                leaves,
                copied_at: 0,
                overlap_until: 0,
                paused_at: None,
                published_as: String::new(),
                stay: Stay::first(restarts),
                loaded: false,
                keeps_place: false,
                excluded: Excluded::default(),
            });
        }
        let state = &mut self.tables[index];
        state.loaded |= state.follows();
        if state.stay.is_told_to_restart(restarts) || state.oid != table.oid {
            state.excluded = Excluded::default();
        }
        let present: Vec<(i32, &str)> =
            table.columns.iter().chain(&table.excluded).map(|it| (it.number.into(), &*it.name)).collect();
        let returned = state.excluded.follow(&table.kept, &present, &table.path, &choice.flow)?;
        let returned = returned.first().map(|(_, name)| format!("the column `{name}` is no longer excluded"));
        let renewed = state.stay.renew(restarts);
        if renewed && state.stage != Stage::New {
            if state.stage == Stage::Streaming {
                (state.keeps_place, state.copied_at) = (true, state.copied_at.max(reached));
            }
            state.stage = Stage::Spoiled;
            state.columns.clone_from(&table.columns);
        } else if state.stage == Stage::New {
            state.columns.clone_from(&table.columns);
        } else if let Some(cause) =
            state.follow_columns(table, notes).or(returned).or(state.untold_change(table))
        {
            state.mark_stale(&cause, notes);
        }
        if state.stage == Stage::Copying && state.rewritten(table) {
            state.stage = Stage::Spoiled;
            notes.push(format!("{} was rewritten during its copy, which starts over", state.name));
        }
        let leaf = |leaf: &crate::catalog::Leaf| {
            let known = state.leaves.iter().find(|known| (known.oid, known.file) == (leaf.oid, leaf.file));
            LeafState {
                oid: leaf.oid,
                file: leaf.file,
                link: leaf.link.clone(),
                next_page: known.map_or(0, |known| known.next_page),
            }
        };
        (state.leaves, state.oid) = (table.leaves.iter().map(leaf).collect(), table.oid);
        Ok(state)
    }
}

impl TableState {
    /// Whether it has had every change up to the stream's position.
    pub fn follows(&self) -> bool {
        matches!(self.stage, Stage::Streaming | Stage::Stale)
    }

    /// Returns false if nothing was being kept up.
    pub fn lose_track(&mut self) -> bool {
        // A table that has only part of a copy can start over, even if it is append only.
        let next = match self.stage {
            Stage::Copying => Stage::Spoiled,
            Stage::Streaming => Stage::Stale,
            unchanged => unchanged,
        };
        std::mem::replace(&mut self.stage, next) != next
    }

    pub fn mark_stale(&mut self, cause: &str, notes: &mut Vec<String>) {
        if self.lose_track() {
            notes.push(format!(
                "{}: {cause}; the stream does not tell what that did to its rows, \
                 so a mutable table is copied again",
                self.name
            ));
        }
    }

    fn rewritten(&self, table: &Table) -> bool {
        table
            .leaves
            .iter()
            .any(|leaf| self.leaves.iter().any(|known| known.oid == leaf.oid && known.file != leaf.file))
    }

    /// Returns why the rows copied so far are no longer right, if they are not.
    fn follow_columns(&mut self, table: &Table, notes: &mut Vec<String>) -> Option<String> {
        let (rewritten, mut cause) = (self.rewritten(table), None);
        self.columns.retain(|known| table.kept.has(&known.name));
        // The old name of a renamed column goes, so that a stage that uses it fails and does not read NULL.
        self.columns.retain(|known| {
            let renamed = table
                .columns
                .iter()
                .find(|now| now.number == known.number && now.name != known.name && self.oid == table.oid);
            cause = renamed
                .map(|now| format!("the column `{}` was renamed to `{}`", known.name, now.name))
                .or(cause.take());
            renamed.is_none()
        });
        for known in self
            .columns
            .iter_mut()
            .filter(|known| known.number != 0 && table.columns.iter().all(|now| now.name != known.name))
        {
            notes.push(format!(
                "{}: the column `{}` was dropped, and is NULL from now on",
                self.name, known.name
            ));
            known.number = 0;
        }
        for now in &table.columns {
            let name = &now.name;
            let change = match self.columns.iter_mut().find(|known| known.name == *name) {
                None => {
                    self.columns.push(now.clone());
                    (rewritten || table.with_default.contains(name)).then_some("was added with a default")
                }
                Some(known) => match std::mem::replace(known, now.clone()) {
                    old if old.number != now.number => Some("was made anew"),
                    old => (rewritten && old.revision != now.revision).then_some("was converted"),
                },
            };
            cause = cause.or(change.map(|change| format!("the column `{name}` {change}")));
        }
        cause
    }

    fn untold_change(&self, table: &Table) -> Option<String> {
        let cause = if self.oid != table.oid {
            "the table was made anew"
        } else if self.leaves.iter().any(|known| table.leaves.iter().all(|leaf| leaf.oid != known.oid)) {
            "a partition was dropped or detached"
        } else if table.leaves.iter().any(|leaf| {
            self.leaves
                .iter()
                .find(|known| known.oid == leaf.oid)
                .map_or(leaf.attached, |known| known.link != leaf.link)
        }) {
            "a partition was attached"
        } else {
            return None;
        };
        Some(cause.into())
    }
}
