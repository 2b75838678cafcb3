//! Deletion vectors: the rows of a data file that no longer count.

use roaring::{RoaringBitmap, RoaringTreemap};
use weir_core::{Result, ResultExt};

use super::actions::DeletionVector;
use crate::Store;

const MAGIC: u32 = 1_681_511_377;
/// Larger vectors would bloat the log, and go to files.
const INLINE_BYTES: usize = 256;
/// Some readers fetch the whole file for each vector in it.
const PACK_BYTES: usize = 1 << 20;

fn serialize(rows: &RoaringBitmap) -> Result<Vec<u8>> {
    let mut rows = rows.clone();
    rows.optimize();
    let mut bytes = MAGIC.to_le_bytes().to_vec();
    RoaringTreemap::from_bitmaps([(0, rows)]).serialize_into(&mut bytes).or_bug()?;
    Ok(bytes)
}

fn deserialize(bytes: &[u8]) -> Option<RoaringBitmap> {
    let rows = RoaringTreemap::deserialize_from(bytes.strip_prefix(&MAGIC.to_le_bytes())?).ok()?;
    let mut buckets = rows.bitmaps().filter(|(_, rows)| !rows.is_empty());
    match (buckets.next(), buckets.next()) {
        (None, _) => Some(RoaringBitmap::new()),
        (Some((0, rows)), None) => Some(rows.clone()),
        _ => None,
    }
}

fn inlined(mut bytes: Vec<u8>, cardinality: u64) -> DeletionVector {
    let size_in_bytes = bytes.len() as u32;
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    let path_or_inline_dv = z85::encode(bytes);
    DeletionVector { storage_type: "i".into(), path_or_inline_dv, offset: None, size_in_bytes, cardinality }
}

impl DeletionVector {
    pub fn inline(rows: &RoaringBitmap) -> Result<Self> {
        Ok(inlined(serialize(rows)?, rows.len()))
    }

    /// The file that holds it, relative to the table.
    pub fn file(&self) -> Option<String> {
        let text = &self.path_or_inline_dv;
        let (folder, id) =
            text.split_at_checked(text.len().checked_sub(20)?).filter(|_| self.storage_type == "u")?;
        let id = uuid::Uuid::from_slice(&z85::decode(id).ok()?).ok()?;
        Some(format!("{folder}{}deletion_vector_{id}.bin", if folder.is_empty() { "" } else { "/" }))
    }

    pub fn read(&self, store: &Store) -> Result<RoaringBitmap> {
        let size = self.size_in_bytes as usize;
        let file = self.file();
        let rows = match &file {
            Some(file) => {
                let start = u64::from(self.offset.unwrap_or(1)) + 4;
                let end = start + size as u64 + 4;
                let bytes = match store.get_range(file, start..end) {
                    Err(_) if store.find(file)?.is_some_and(|it| it.size < end) => Default::default(),
                    read => read?,
                };
                let checked = bytes
                    .split_at_checked(size)
                    .filter(|(data, sum)| crc32fast::hash(data).to_be_bytes() == **sum);
                checked.and_then(|(data, _)| deserialize(data))
            }
            None => {
                z85::decode(&self.path_or_inline_dv).ok().and_then(|bytes| deserialize(bytes.get(..size)?))
            }
        };
        rows.ok_or_else(|| {
            store.damaged(file.as_deref().unwrap_or("_delta_log"), "a deletion vector is unreadable")
        })
    }
}

/// Stores the vectors of one commit, several to a file.
pub fn write<'a>(
    store: &Store,
    vectors: impl Iterator<Item = &'a RoaringBitmap>,
) -> Result<Vec<DeletionVector>> {
    let mut written = Vec::new();
    let mut packs: Vec<(uuid::Uuid, Vec<u8>)> = Vec::new();
    for rows in vectors {
        let bytes = serialize(rows)?;
        if bytes.len() <= INLINE_BYTES {
            written.push(inlined(bytes, rows.len()));
            continue;
        }
        if packs.last().is_none_or(|(_, pack)| pack.len() + bytes.len() > PACK_BYTES) {
            packs.push((uuid::Uuid::new_v4(), vec![1]));
        }
        let Some((id, pack)) = packs.last_mut() else { continue };
        written.push(DeletionVector {
            storage_type: "u".into(),
            path_or_inline_dv: z85::encode(id.as_bytes()),
            offset: Some(pack.len() as u32),
            size_in_bytes: bytes.len() as u32,
            cardinality: rows.len(),
        });
        pack.extend((bytes.len() as u32).to_be_bytes());
        pack.extend(&bytes);
        pack.extend(crc32fast::hash(&bytes).to_be_bytes());
    }
    for (id, pack) in packs {
        store.put(&format!("deletion_vector_{id}.bin"), pack)?;
    }
    Ok(written)
}
