//! A branch: a second log over a table's folder, in which a reload is built up unseen and which then
//! becomes the table in one commit. No data is copied.

use weir_core::{Error, Result, fault};

use crate::delta::actions::{Action, Metadata, Protocol, Txn};
use crate::delta::log::{DataFile, FOLDER};
use crate::publish::ATTEMPTS;
use crate::{Snapshot, SyncNumber, Table};

const BRANCHES: &str = "_reload";

impl Table {
    /// The name of the branch that is being written, if one is.
    pub fn branch(&self) -> Option<&str> {
        self.snapshot.log.strip_prefix(BRANCHES)?.strip_prefix('/')
    }

    /// Sends all that is not yet prepared to a new branch. It starts as the table is, or else
    /// without rows and columns.
    pub fn start_branch(&mut self, with_rows: bool) -> Result<()> {
        // Plain files show as they come.
        if crate::files::outlet(&self.snapshot.store)?.is_some() {
            return if with_rows { Ok(()) } else { self.truncate().map(|()| self.reset()) };
        }
        let (from, name) = (&self.snapshot, uuid::Uuid::new_v4().simple());
        let mut actions = vec![Action { protocol: from.protocol.clone(), ..Action::default() }];
        actions.extend(from.transactions.iter().map(|(writer, &version)| transaction(writer, version)));
        if with_rows {
            actions.push(Action { meta_data: from.metadata.clone(), ..Action::default() });
            actions.extend(from.files.values().map(|file| file.add.clone().into_action(true)));
        }
        let mut branch = Snapshot::empty(from.store.clone(), format!("{BRANCHES}/{name}"));
        branch.commit("CLONE", actions)?;
        self.snapshot = branch;
        if !with_rows {
            self.truncate()?;
            self.reset();
        }
        Ok(())
    }

    /// Starts a branch with the columns and rows of another table.
    pub fn start_branch_as(&mut self, other: &Snapshot) -> Result<()> {
        self.start_branch(false)?;
        let mut actions = other.link_files(&self.snapshot.store)?;
        let features = other.protocol.iter().flat_map(|it| it.reader_features.iter().flatten());
        let protocol =
            Protocol::with(self.snapshot.protocol.as_ref(), &features.map(|it| &**it).collect::<Vec<_>>());
        actions.push(Action { protocol: Some(protocol), ..Action::default() });
        actions.push(Action { meta_data: other.metadata.clone(), ..Action::default() });
        self.snapshot.commit("CLONE", actions).map(drop)
    }

    /// Gives up the branch for a new one, which starts as the table is but keeps the present columns.
    pub fn restart_branch(&mut self) -> Result<()> {
        self.draft.wait(0)?;
        let mut table = Snapshot::load(self.snapshot.store.clone())?;
        table.transactions = std::mem::take(&mut self.snapshot.transactions);
        let (schema, layout) =
            (std::mem::replace(&mut self.schema, table.schema.clone()), self.layout.clone());
        (self.snapshot, self.draft) = (table, Default::default());
        self.start_branch(true)?;
        self.evolve(&schema, layout)
    }

    /// Goes on in a branch that was started before. Returns false if it is gone.
    pub fn resume_branch(&mut self, name: &str) -> Result<bool> {
        let mut branch = Snapshot::empty(self.snapshot.store.clone(), format!("{BRANCHES}/{name}"));
        let exists = branch.refresh()?;
        if exists {
            *self =
                Self { readers: self.readers.take(), ..Self::of(branch, self.cache.clone(), self.hasher)? };
        }
        Ok(exists)
    }

    /// Makes the table what the branch is, unless it has that sync of `writer` already.
    pub fn adopt_branch(&mut self, writer: &str, sync: SyncNumber) -> Result<()> {
        let mut table = Snapshot::empty(self.snapshot.store.clone(), FOLDER.into());
        for _ in 0..ATTEMPTS {
            table.refresh()?;
            fault::point("reload-switching")?;
            let done = table.transactions.get(writer).is_some_and(|&version| version as u64 >= sync.0);
            let mut actions = difference(&table, &self.snapshot);
            actions.push(transaction(writer, sync.0 as i64));
            if done || table.commit("REPLACE TABLE", actions)? {
                (self.snapshot, self.vacuumed) = (table, None);
                return fault::point("reload-switched");
            }
        }
        Err(Error::retry(
            "conflict",
            format!("another writer keeps committing to {}", table.store.location()),
        ))
    }

    /// Removes the logs of branches that were adopted or given up. Vacuum finds their files.
    pub(crate) fn remove_branches(&self, still_owner: &dyn Fn() -> Result<()>) -> Result<()> {
        let branches = self.snapshot.store.child(BRANCHES)?;
        if branches.folders()?.is_empty() { Ok(()) } else { still_owner().and_then(|()| branches.clear()) }
    }
}

pub(crate) fn transaction(writer: &str, version: i64) -> Action {
    Action { txn: Some(Txn { app_id: writer.into(), version }), ..Action::default() }
}

/// The actions that turn `table` into `branch`.
fn difference(table: &Snapshot, branch: &Snapshot) -> Vec<Action> {
    let only_in = |own: &Snapshot, other: &Snapshot| {
        let is_shared = |id, file: &DataFile| {
            other.files.get(id).is_some_and(|twin| twin.add.deletion_vector == file.add.deletion_vector)
        };
        own.files
            .iter()
            .filter(|(id, file)| !is_shared(*id, file))
            .map(|(_, file)| file.add.clone())
            .collect::<Vec<_>>()
    };
    let metadata = branch.metadata.clone().map(|new| match table.metadata.clone() {
        Some(old) => Metadata {
            schema_string: new.schema_string,
            partition_columns: new.partition_columns,
            configuration: old.configuration.clone().into_iter().chain(new.configuration).collect(),
            ..old
        },
        None => new,
    });
    let protocol = branch.protocol.clone().filter(|new| Some(new) != table.protocol.as_ref());
    let metadata = metadata.filter(|new| Some(new) != table.metadata.as_ref());
    let mut actions = Vec::new();
    actions.extend(protocol.map(|protocol| Action { protocol: Some(protocol), ..Action::default() }));
    actions.extend(metadata.map(|metadata| Action { meta_data: Some(metadata), ..Action::default() }));
    actions.extend(only_in(table, branch).iter().map(|add| add.removal(true)));
    actions.extend(only_in(branch, table).into_iter().map(|add| add.into_action(true)));
    actions
}
