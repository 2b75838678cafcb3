//! The first reading of a file, from which its columns are inferred.

use rayon::prelude::*;
use weir_core::{Result, pool};
use weir_records::infer::Survey;
use weir_records::{Columns, json};

use crate::config::{Config, Format};
use crate::content::{Cut, Text};
use crate::handle::Handle;
use crate::input::Chunk;
use crate::listing::File;
use crate::parquet;

/// The first types are taken from files up to this size in all.
pub const SAMPLE_BYTES: u64 = 64 << 20;
const CHUNK_ROWS: usize = 8192;
const CHUNKS_AT_ONCE: usize = 16;
const BYTES_AT_ONCE: usize = 32 << 20;

pub fn survey(
    config: &Config,
    columns: &Columns,
    file: &File,
    cut: Option<Cut>,
    survey: &mut Survey,
) -> Result<()> {
    let handle = Handle::open(file)?;
    read(config, columns, file, &handle, cut, survey).map_err(|error| handle.blame(error))
}

fn read(
    config: &Config,
    columns: &Columns,
    file: &File,
    handle: &Handle,
    cut: Option<Cut>,
    survey: &mut Survey,
) -> Result<()> {
    if config.format == Format::Parquet {
        return parquet::survey(file, handle, survey);
    }
    let mut text = Text::open(config, columns, file, handle, cut)?;
    let dialect = text.dialect.clone();
    dialect.iter().flat_map(|dialect| &dialect.header).for_each(|name| _ = survey.column(name.as_bytes()));
    let look_at = |chunk: &Chunk| {
        let mut seen = Survey::default();
        match &dialect {
            Some(dialect) => dialect.survey(config, chunk, &mut seen),
            None if config.format == Format::Debezium => json::debezium::survey(chunk.records(), &mut seen),
            None => json::survey(chunk.records(), &mut seen),
        }
        seen
    };
    loop {
        let mut some: Vec<Chunk> = Vec::new();
        while some.len() < CHUNKS_AT_ONCE && some.iter().map(Chunk::size).sum::<usize>() < BYTES_AT_ONCE {
            let Some(chunk) = text.next_chunk(CHUNK_ROWS)? else { break };
            some.push(chunk);
        }
        if some.is_empty() {
            return Ok(());
        }
        pool::install(|| some.par_iter().map(look_at).collect::<Vec<_>>())
            .into_iter()
            .for_each(|seen| survey.absorb(seen));
    }
}

/// What the first of `files` hold. One that cannot be read is left to fail in its turn.
pub fn sample<'a>(
    config: &Config,
    columns: &Columns,
    files: impl Iterator<Item = &'a File>,
) -> Result<Survey> {
    let (mut seen, mut bytes) = (Survey::default(), 0);
    for file in files {
        match survey(config, columns, file, None, &mut seen) {
            // It would be read whole next time, with columns that this has missed.
            Err(error) if error.code == "lake" => return Err(error),
            _ => {}
        }
        bytes += file.stamp.size;
        if bytes >= SAMPLE_BYTES {
            break;
        }
    }
    Ok(seen)
}
