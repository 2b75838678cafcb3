//! Copying the live rows of files into new ones, here or on executors.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use weir_core::{KeyHasher, Result};

use crate::data::{self, Rows, Scan};
use crate::delta::actions::{Add, DeletionVector};
use crate::delta::log::FileId;
use crate::index::Location;
use crate::parcel::{Blueprint, Parcel};
use crate::table::{key_schema, keys_of};
use crate::{Store, Table};

/// Files of one partition that are to become one, each with the rows that it has lost.
pub(crate) type Group = Vec<(Add, Arc<RoaringBitmap>)>;

pub trait Rewriter: Send + Sync {
    /// Gives what [`Rewrite::run`] makes of each.
    fn rewrite(&self, all: Vec<Rewrite>) -> Result<Vec<Parcel>>;
}

#[derive(Serialize, Deserialize)]
pub struct Rewrite {
    blueprint: Blueprint,
    files: Vec<(Add, DeletionVector)>,
    indexes: bool,
}

impl Rewrite {
    pub fn run(self, lake: &Store, hasher: KeyHasher) -> Result<Parcel> {
        let Self { blueprint, files, indexes } = self;
        let store = lake.child(&blueprint.folder)?;
        let file = |(add, deleted): (Add, DeletionVector)| Ok((add, Arc::new(deleted.read(&store)?)));
        let group = files.into_iter().map(file).collect::<Result<_>>()?;
        Copier { store, blueprint, hasher: indexes.then_some(hasher), rewriter: None }.copy(&group)
    }
}

pub(crate) struct Copier {
    store: Store,
    blueprint: Blueprint,
    /// If the entries for the index are to be made too.
    hasher: Option<KeyHasher>,
    rewriter: Option<Arc<dyn Rewriter>>,
}

impl Copier {
    pub fn copy(&self, group: &Group) -> Result<Parcel> {
        let Blueprint { schema, layout, .. } = &self.blueprint;
        let scan = |add: &Add, deleted| Scan {
            store: self.store.clone(),
            add: add.clone(),
            rows: Rows::Except(deleted),
        };
        let scans = group.iter().map(|(add, deleted)| scan(add, deleted.clone())).collect();
        let (file, mut entries, mut numbers) = (data::rewrite(scans, schema, layout)?, Vec::new(), 0..);
        if let Some((add, hasher)) = file.as_ref().zip(self.hasher) {
            let (file, columns): (_, SchemaRef) = (FileId::of(&add.path), key_schema(schema, layout)?);
            for rows in scan(add, Arc::default()).read(columns) {
                let keys = keys_of(&rows?, layout, hasher)?.into_iter().zip(&mut numbers);
                entries.extend(keys.filter_map(|(key, row)| Some((key?, Location { file, row }))));
            }
            entries.sort_unstable();
        }
        Ok(Parcel {
            blueprint: self.blueprint.clone(),
            files: Vec::from_iter(file),
            replaced: Vec::new(),
            entries,
        })
    }

    /// `None` if there are no executors.
    pub fn send(&self, groups: &[Group]) -> Option<Result<Vec<Parcel>>> {
        let task = |group: &Group| {
            let files =
                group.iter().map(|(add, deleted)| Ok((add.clone(), DeletionVector::inline(deleted)?)));
            let (blueprint, indexes) = (self.blueprint.clone(), self.hasher.is_some());
            Ok(Rewrite { blueprint, files: files.collect::<Result<_>>()?, indexes })
        };
        let rewriter = self.rewriter.as_ref()?;
        Some(groups.iter().map(task).collect::<Result<_>>().and_then(|all| rewriter.rewrite(all)))
    }
}

impl Table {
    /// From now on its files are compacted and rewritten there.
    pub fn rewrite_with(&mut self, rewriter: Arc<dyn Rewriter>) {
        self.rewriter = Some(rewriter).filter(|_| self.layout.format.is_delta());
    }

    /// With `indexes`, its parcels have their entries.
    pub(crate) fn copier(&self, indexes: bool) -> Result<Copier> {
        Ok(Copier {
            store: self.snapshot.store.clone(),
            blueprint: self.blueprint()?,
            hasher: (indexes && !self.layout.key.is_empty()).then_some(self.hasher),
            rewriter: self.rewriter.clone(),
        })
    }
}
