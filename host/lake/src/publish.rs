//! The two halves of a commit: making a draft durable, and putting it in the table's log.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use rayon::prelude::*;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use serde_json::json;
use weir_core::{Error, Result, ResultExt, fault, pool};

use crate::data::{self, Rows, Scan};
use crate::delta::actions::{Action, Add, DeletionVector, Metadata, Protocol, Txn, now_ms};
use crate::delta::log::FileId;
use crate::delta::{deletion, schema, stats};
use crate::table::KEY_PROPERTY;
use crate::{Layout, Parcel, Table, files};

pub(crate) const ATTEMPTS: usize = 20;

/// Counts a flow's syncs, and never resets.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SyncNumber(pub u64);

/// One table's share of a sync. Its files are durable, so it can be published after any crash.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Prepared {
    layout: Layout,
    schema: String,
    truncated: bool,
    widened: bool,
    files: Vec<Add>,
    masks: Vec<Mask>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    remark: Option<String>,
}

impl Prepared {
    /// With a remark for the table's history, where Delta calls it `userMetadata`.
    pub fn saying(self, remark: Option<String>) -> Self {
        Self { remark, ..self }
    }
}

/// Rows to delete, with enough of their file to read their keys if another tool moves them.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Mask {
    file: Add,
    rows: DeletionVector,
}

type Masks = HashMap<FileId, RoaringBitmap>;

impl Table {
    /// Ends the draft. `None` if it changes nothing.
    pub fn prepare(&mut self) -> Result<Option<Prepared>> {
        self.flush()?;
        self.draft.wait(0)?;
        let draft = std::mem::take(&mut self.draft);
        let truncated = draft.truncated && !self.snapshot.files.is_empty();
        let same_rows = draft.files.is_empty() && draft.masked.is_empty() && !truncated;
        if self.schema.fields().is_empty() || (same_rows && self.metadata_actions()?.is_empty()) {
            return Ok(None);
        }
        let mask = |(id, rows): (&FileId, &RoaringBitmap)| {
            let file = draft.files.get(id).unwrap_or_else(|| &self.snapshot.files[id].add);
            Ok(Mask {
                file: Add { stats: None, deletion_vector: None, ..file.clone() },
                rows: DeletionVector::inline(rows)?,
            })
        };
        let masks = draft.masked.iter().map(mask).collect::<Result<_>>()?;
        let mut files: Vec<Add> = draft.files.into_values().collect();
        files.sort_by_key(|add| add.modification_time);
        let (layout, schema) = (self.layout.clone(), schema::to_json(&self.schema)?);
        Ok(Some(Prepared { layout, schema, truncated, widened: draft.widened, files, masks, remark: None }))
    }

    /// Whether the files of `prepared` are there, which they are not if the table was deleted.
    pub fn has_files_of(&self, prepared: &Prepared) -> Result<bool> {
        prepared.files.iter().try_fold(true, |all, add| {
            Ok(all
                && (files::shown_name(&add.path).is_some() || self.snapshot.store.find(&add.path)?.is_some()))
        })
    }

    /// Commits `prepared`, unless the table has that sync of `writer` already.
    pub fn publish(&mut self, prepared: &Prepared, writer: &str, sync: SyncNumber) -> Result<()> {
        for _ in 0..ATTEMPTS {
            let known = self.snapshot.schema.clone();
            self.snapshot.refresh()?;
            if self.published(writer) >= sync {
                return if fault::is_planted("publish-twice") {
                    self.publish_copies(prepared)
                } else {
                    Ok(())
                };
            }
            self.schema = schema::from_json(&prepared.schema)?;
            if self.snapshot.schema != known || self.snapshot.has_rows() {
                // Keeps a column that another tool has added meanwhile.
                self.schema = schema::merge(&self.snapshot.schema, &self.schema)?;
            }
            self.set_layout(prepared.layout.clone());
            let mut actions = self.metadata_actions()?;
            actions.push(Action {
                txn: Some(Txn { app_id: writer.into(), version: sync.0 as i64 }),
                ..Action::default()
            });
            let masks = self.place_masks(prepared)?;
            let vectors = self.file_actions(prepared, masks, &mut actions)?;
            if self.snapshot.commit_saying("STREAMING UPDATE", prepared.remark.as_deref(), actions)? {
                vectors.into_iter().for_each(|(add, rows)| self.snapshot.remember_deleted(&add.path, rows));
                return if self.layout.key.is_empty() {
                    Ok(())
                } else {
                    self.index.save(&self.snapshot.files)
                };
            }
        }
        Err(Error::retry(
            "conflict",
            format!("another writer keeps committing to {}", self.snapshot.store.location()),
        ))
    }

    /// The planted mistake. Delta itself would make nothing of the same paths added again.
    fn publish_copies(&mut self, prepared: &Prepared) -> Result<()> {
        let (store, mut actions) = (self.snapshot.store.clone(), Vec::new());
        for add in
            prepared.files.iter().filter(|add| self.snapshot.files.contains_key(&FileId::of(&add.path)))
        {
            let rows = Rows::Except(Arc::default());
            let copy = self.rewrite(vec![Scan { store: store.clone(), add: add.clone(), rows }])?;
            actions.extend(copy.map(|add| add.into_action(true)));
        }
        self.snapshot.commit("STREAMING UPDATE", actions).map(drop)
    }

    /// Gives the table these columns and this layout in a commit of its own, if it has others. Files
    /// that hold a column which goes are rewritten, so that a later one of that name starts empty.
    pub fn reshape(&mut self, columns: &SchemaRef, layout: &Layout) -> Result<()> {
        loop {
            self.snapshot.refresh()?;
            self.schema = columns.clone();
            self.set_layout(layout.clone());
            let mut actions = self.metadata_actions()?;
            if actions.is_empty() {
                return Ok(());
            }
            if !self.snapshot.schema.fields().iter().all(|old| columns.fields().iter().any(|new| new == old))
            {
                for scan in self.snapshot.scans()? {
                    actions.push(scan.add.removal(false));
                    actions.extend(self.rewrite(vec![scan])?.map(|add| add.into_action(false)));
                }
            }
            let operation = if self.snapshot.exists() { "CHANGE COLUMN" } else { "CREATE TABLE" };
            if self.snapshot.commit(operation, actions)? {
                return Ok(());
            }
        }
    }

    /// The actions that bring the table's protocol and metadata up to its schema and layout.
    fn metadata_actions(&self) -> Result<Vec<Action>> {
        let vectors = !self.layout.key.is_empty() && !self.layout.copy_on_write;
        let local_times = schema::has_local_timestamp(&DataType::Struct(self.schema.fields().clone()));
        let features = [vectors.then_some("deletionVectors"), local_times.then_some("timestampNtz")];
        let protocol = Protocol::with(
            self.snapshot.protocol.as_ref(),
            &features.into_iter().flatten().collect::<Vec<_>>(),
        );
        let mut metadata = self.snapshot.metadata.clone().unwrap_or_else(|| Metadata {
            id: uuid::Uuid::new_v4().to_string(),
            name: None,
            description: None,
            format: json!({"provider": "parquet", "options": {}}),
            schema_string: String::new(),
            partition_columns: Vec::new(),
            configuration: Default::default(),
            created_time: Some(now_ms()),
        });
        if self.schema != self.snapshot.schema {
            metadata.schema_string = schema::to_json(&self.schema)?;
        }
        metadata.partition_columns.clone_from(&self.layout.partitions);
        metadata
            .configuration
            .insert(KEY_PROPERTY.into(), Some(serde_json::to_string(&self.layout.key).or_bug()?));
        if vectors {
            metadata.configuration.insert("delta.enableDeletionVectors".into(), Some("true".into()));
        }
        let protocol = Some(protocol).filter(|new| Some(new) != self.snapshot.protocol.as_ref());
        let metadata = Some(metadata).filter(|new| Some(new) != self.snapshot.metadata.as_ref());
        let protocol = protocol.map(|protocol| Action { protocol: Some(protocol), ..Action::default() });
        let metadata = metadata.map(|metadata| Action { meta_data: Some(metadata), ..Action::default() });
        Ok(protocol.into_iter().chain(metadata).collect())
    }

    /// The rows to mask as the table is now. Those of a file that is gone are found by their keys.
    fn place_masks(&mut self, prepared: &Prepared) -> Result<Masks> {
        let store = self.snapshot.store.clone();
        let (mut masks, mut moved) = (Masks::new(), Vec::new());
        for Mask { file, rows } in &prepared.masks {
            let (id, rows) = (FileId::of(&file.path), rows.read(&store)?);
            if self.snapshot.files.contains_key(&id) || prepared.files.iter().any(|add| add.path == file.path)
            {
                masks.insert(id, rows);
                continue;
            }
            let scan = Scan { store: store.clone(), add: file.clone(), rows: Rows::Only(Arc::new(rows)) };
            for rows in scan.read(self.key_schema()?) {
                moved.extend(self.keys_of(&rows?)?.into_iter().flatten());
            }
        }
        if !moved.is_empty() {
            moved.sort_unstable();
            moved.dedup();
            // As part of the draft, the new files keep their entries if the index is merged.
            self.draft.files =
                prepared.files.iter().map(|add| (FileId::of(&add.path), add.clone())).collect();
            let found = self.locate(&moved);
            let own = std::mem::take(&mut self.draft.files);
            for (at, _) in found?.into_iter().filter(|(at, _)| !own.contains_key(&at.file)) {
                masks.entry(at.file).or_default().insert(at.row);
            }
        }
        Ok(masks)
    }

    /// Adds the actions for data files, and returns the files that got a vector, with its rows.
    fn file_actions(
        &self,
        prepared: &Prepared,
        mut masks: Masks,
        actions: &mut Vec<Action>,
    ) -> Result<Vec<(Add, RoaringBitmap)>> {
        let store = &self.snapshot.store;
        let mut touched: Vec<(Add, RoaringBitmap)> = Vec::new();
        for (id, file) in &self.snapshot.files {
            let mask = masks.remove(id);
            if prepared.truncated || prepared.widened || mask.is_some() {
                actions.push(file.add.removal(true));
                if !prepared.truncated {
                    touched.push((file.add.clone(), mask.unwrap_or_default() | &**file.deleted(store)?));
                }
            }
        }
        for add in &prepared.files {
            match masks.remove(&FileId::of(&add.path)) {
                None if !prepared.widened => actions.push(add.clone().into_action(true)),
                mask => touched.push((add.clone(), mask.unwrap_or_default())),
            }
        }
        touched.retain(|(add, deleted)| add.rows() != Some(deleted.len()));
        touched.sort_by_key(|(add, _)| add.modification_time);
        // A vector needs the row count of its file, which another tool may have left out.
        let rewrite_all = prepared.widened || self.layout.copy_on_write || self.layout.key.is_empty();
        let (rewritten, masked): (Vec<_>, Vec<_>) =
            touched.into_iter().partition(|(add, _)| rewrite_all || add.rows().is_none());
        if !rewritten.is_empty() {
            let alone = |(add, deleted)| vec![(add, Arc::new(deleted))];
            let (copier, groups): (_, Vec<_>) =
                (self.copier(false)?, rewritten.into_iter().map(alone).collect());
            let here = || pool::install(|| groups.par_iter().map(|group| copier.copy(group)).collect());
            let parcels: Vec<Parcel> = copier.send(&groups).unwrap_or_else(here)?;
            actions.extend(parcels.into_iter().flat_map(|it| it.files).map(|add| add.into_action(true)));
        }
        for ((add, _), vector) in
            masked.iter().zip(deletion::write(store, masked.iter().map(|(_, rows)| rows))?)
        {
            let stats = add.stats.as_deref().and_then(stats::loosened);
            actions.push(Add { stats, deletion_vector: Some(vector), ..add.clone() }.into_action(true));
        }
        Ok(masked)
    }

    pub(crate) fn rewrite(&self, scans: Vec<Scan>) -> Result<Option<Add>> {
        data::rewrite(scans, &self.schema, &self.layout)
    }
}
