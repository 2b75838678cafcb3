//! Files that an executor writes into a table's folder, and that the table's writer then takes as its own.
//!
//! Each attempt gives its files new names, and only those of a parcel that is received ever count.

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};
use weir_core::packet::{self, Pack, Reader, Writer};
use weir_core::{Error, Key, Result};

use crate::delta::actions::Add;
use crate::delta::log::FileId;
use crate::delta::schema;
use crate::draft::Chunk;
use crate::index::Location;
use crate::{Layout, Store, Table, Write, data};

/// All that is needed to make files for a table.
#[derive(Clone, Serialize, Deserialize)]
pub struct Blueprint {
    /// In the lake.
    pub(crate) folder: String,
    #[serde(with = "packet::schema")]
    pub(crate) schema: SchemaRef,
    pub(crate) layout: Layout,
}

pub struct Parcel {
    pub(crate) blueprint: Blueprint,
    pub(crate) files: Vec<Add>,
    /// Those whose earlier rows it replaces, ascending.
    pub(crate) replaced: Vec<Key>,
    /// For the key index, in the order of the keys.
    pub(crate) entries: Vec<(Key, Location)>,
}

/// Gathers writes into parcels.
pub struct Packer {
    lake: Store,
    blueprint: Blueprint,
    chunk: Chunk,
    packed: Vec<Parcel>,
}

impl Packer {
    pub fn new(lake: &Store, blueprint: Blueprint) -> Self {
        Self { lake: lake.clone(), blueprint, chunk: Chunk::default(), packed: Vec::new() }
    }

    pub fn write(&mut self, write: Write) -> Result<()> {
        self.chunk.push(write);
        // Twice what a table gathers, so that a task's rows seldom need a second file.
        if self.chunk.bytes >= 2 * data::CHUNK_BYTES { self.seal() } else { Ok(()) }
    }

    fn seal(&mut self) -> Result<()> {
        let (chunk, Blueprint { folder, schema, layout }) =
            (std::mem::take(&mut self.chunk), &self.blueprint);
        if chunk.is_empty() {
            return Ok(());
        }
        let (store, has_old_keys) = (self.lake.child(folder)?, chunk.has_old_keys);
        let (sealed, files) = chunk.seal(schema, layout)?;
        self.packed.push(Parcel {
            files: data::write_all(&store, files, schema, layout)?,
            replaced: if has_old_keys { sealed.keys() } else { Vec::new() },
            entries: sealed.entries().collect(),
            blueprint: self.blueprint.clone(),
        });
        Ok(())
    }

    /// Of the writes since the last call, in order.
    pub fn take(&mut self) -> Result<Vec<Parcel>> {
        self.seal().map(|()| std::mem::take(&mut self.packed))
    }
}

impl Parcel {
    pub fn rows(&self) -> u64 {
        self.files.iter().filter_map(Add::rows).sum()
    }

    /// For one that no table will receive.
    pub fn discard(&self, lake: &Store) -> Result<()> {
        let store = lake.child(&self.blueprint.folder)?;
        self.files.iter().try_for_each(|add| store.delete(&add.path))
    }
}

impl Pack for Parcel {
    fn pack(&self, out: &mut Writer) -> Result<()> {
        out.json(&(&self.blueprint, &self.files))?;
        out.each(self.replaced.iter().map(|key| key.to_bytes()));
        out.keys(self.entries.iter().map(|(key, at)| (*key, at.row)));
        out.each(self.entries.iter().map(|(_, at)| at.file.0.to_le_bytes()));
        Ok(())
    }

    fn unpack(from: &mut Reader) -> Result<Self> {
        let (blueprint, files) = from.json()?;
        let replaced = from.each()?.map(Key::from_bytes).collect();
        let entry = |((key, row), file)| (key, Location { file: FileId(u64::from_le_bytes(file)), row });
        Ok(Self { blueprint, files, replaced, entries: from.keys()?.zip(from.each()?).map(entry).collect() })
    }
}

impl Table {
    pub fn blueprint(&self) -> Result<Blueprint> {
        let folder = self.snapshot.store.root()?.1.to_owned();
        Ok(Blueprint { folder, schema: self.schema.clone(), layout: self.layout.clone() })
    }

    /// As if its rows were written now.
    pub fn receive(&mut self, parcel: Parcel) -> Result<()> {
        let Parcel { blueprint, files, replaced, entries } = parcel;
        self.flush()?;
        self.draft.widened |= !files.is_empty() && schema::widens(&blueprint.schema, &self.schema);
        let ids: Vec<FileId> = files.iter().map(|add| FileId::of(&add.path)).collect();
        for (id, add) in ids.iter().zip(files) {
            if crate::upkeep::may_be_vacuumed(&add) && self.snapshot.store.find(&add.path)?.is_none() {
                return Err(Error::retry(
                    "cluster",
                    "a file of an executor waited so long that vacuum took it",
                ));
            }
            // Files are read in the order of their times.
            self.draft.files.insert(*id, Add { modification_time: data::next_time(), ..add });
        }
        self.index_files(&replaced, entries.into_iter(), ids.into_iter())
    }
}
