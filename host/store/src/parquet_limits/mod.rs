//! What a Parquet file may ask of its reader. A file that is merely damaged is left to the library to refuse.

mod thrift;

use std::io::BufReader;

use parquet::arrow::ProjectionMask;
use parquet::basic::Type;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::reader::ChunkReader;

use self::thrift::Reader;

const MOST_FOOTER_BYTES: u64 = 64 << 20;
const MOST_PAGE_BYTES: i64 = 256 << 20;
/// A list or map takes two levels of a schema, so this is above what a type may nest.
const MOST_LEVELS: usize = 40;

pub const TOO_DEEP: &str = "a column's type nests more than 16 deep";

pub fn check_footer(file: &impl ChunkReader) -> Result<(), String> {
    let trailer = file.len().checked_sub(8).and_then(|at| Some((at, file.get_bytes(at, 8).ok()?)));
    let Some((end, &[a, b, c, d, b'P', b'A', b'R', b'1'])) = trailer.as_ref().map(|(at, it)| (*at, &it[..]))
    else {
        return Ok(());
    };
    let length = u64::from(u32::from_le_bytes([a, b, c, d]));
    let Some(start) = end.checked_sub(length) else { return Ok(()) };
    if length > MOST_FOOTER_BYTES {
        return Err(format!("its footer is larger than {} MiB", MOST_FOOTER_BYTES >> 20));
    }
    let Ok(bytes) = file.get_read(start).map(BufReader::new) else { return Ok(()) };
    // The schema is a flat list in which each element says how many children follow. These are still to come.
    let (mut open, mut children) = (Vec::<i64>::new(), 0);
    Reader { bytes, consumed: 0 }.walk(&mut |path, value| {
        match path {
            [2, 5] => children = value,
            [2, 0] => {
                open.last_mut().into_iter().for_each(|left| *left -= 1);
                open.push(std::mem::take(&mut children));
                while open.pop_if(|left| *left <= 0).is_some() {}
            }
            _ => {}
        }
        open.len() <= MOST_LEVELS && path[0] <= 2
    });
    if open.len() > MOST_LEVELS { Err(TOO_DEEP.into()) } else { Ok(()) }
}

/// The mean size of the values in the chunk's dictionary, or 0.
fn check_pages(file: &impl ChunkReader, chunk: &ColumnChunkMetaData) -> Result<i64, String> {
    let start = chunk.dictionary_page_offset().filter(|at| *at > 0).unwrap_or(chunk.data_page_offset());
    let (mut at, end, mut mean) = (start as u64, start.saturating_add(chunk.compressed_size()) as u64, 0);
    while at < end {
        let Ok(bytes) = file.get_read(at).map(BufReader::new) else { break };
        let (mut reader, [mut unpacked, mut packed, mut words]) = (Reader { bytes, consumed: 0 }, [0; 3]);
        let is_whole = reader.walk(&mut |path, value| {
            match path {
                [2] => unpacked = value,
                [3] => packed = value,
                [7, 1] => words = value,
                _ => {}
            }
            true
        });
        if unpacked > MOST_PAGE_BYTES {
            let column = chunk.column_path();
            return Err(format!(
                "a page of the column {column} unpacks to more than {} MiB",
                MOST_PAGE_BYTES >> 20
            ));
        }
        mean = if words > 0 { unpacked / words } else { mean };
        at = is_whole
            .map_or(end, |()| at.saturating_add(reader.consumed).saturating_add(packed.max(0) as u64));
    }
    Ok(mean)
}

/// What a row takes in memory, in the group where that is most. Dictionaries and runs make it more than in the file.
/// Unless `is_thorough`, only the pages that the footer casts doubt on are looked at.
pub fn bytes_of_a_row(
    file: &impl ChunkReader,
    is_thorough: bool,
    metadata: &ParquetMetaData,
    projection: &ProjectionMask,
) -> Result<u64, String> {
    let mut most = 1;
    for group in metadata.row_groups() {
        let mut bytes = 0i64;
        for (_, chunk) in
            group.columns().iter().enumerate().filter(|(leaf, _)| projection.leaf_included(*leaf))
        {
            let is_text = chunk.column_type() == Type::BYTE_ARRAY;
            let texts = chunk.unencoded_byte_array_data_bytes();
            let is_suspect = chunk.uncompressed_size() > MOST_PAGE_BYTES || (is_text && texts.is_none());
            let mean = if is_suspect || is_thorough { check_pages(file, chunk)? } else { 0 };
            let texts = texts.unwrap_or(chunk.num_values().saturating_mul(mean));
            let values = chunk.num_values().saturating_mul(8).saturating_add(texts);
            bytes = bytes.saturating_add(values.max(chunk.uncompressed_size()));
        }
        most = most.max(bytes / group.num_rows().max(1));
    }
    if most > MOST_PAGE_BYTES {
        return Err(format!("its rows unpack to more than {} MiB each", MOST_PAGE_BYTES >> 20));
    }
    Ok(most as u64)
}
