//! The records of a file, or of one cut of it, as jobs.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_core::Result;
use weir_core::source::Job;
use weir_records::{Columns, Origin, json};

use crate::config::{Config, Format};
use crate::csv::{self, Dialect};
use crate::digest::Digest;
use crate::handle::Handle;
use crate::input::{Chunk, Input, split_line, unreadable};
use crate::listing::File;
use crate::parquet;

/// Whole records of a text file by their bytes, or row groups of a Parquet file.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Cut {
    pub start: u64,
    pub end: u64,
    /// The number of its first line or row.
    pub line: u64,
    pub is_first: bool,
    pub framing: Framing,
}

/// What the cuts of a text file rest on: where its records begin, and its delimiter.
type Framing = (u64, Option<u8>);

/// A text file, past its header.
pub struct Text {
    pub input: Input,
    pub dialect: Option<Dialect>,
    is_empty: bool,
}

impl Text {
    pub fn open(
        config: &Config,
        columns: &Columns,
        file: &File,
        handle: &Handle,
        cut: Option<Cut>,
    ) -> Result<Self> {
        let (mut input, is_csv) = (Input::open(config, file, handle)?, config.format == Format::Csv);
        let dialect = if is_csv { Dialect::detect(config, columns, &file.name, &mut input)? } else { None };
        let mut text = Self { is_empty: is_csv && dialect.is_none(), input, dialect };
        match cut {
            Some(cut) if cut.framing == text.framing() => {
                text.input.confine(handle, cut.start..cut.end, cut.line)?
            }
            // With the columns that have come since, it reads differently. The first cut stands for all.
            Some(cut) => text.is_empty |= !cut.is_first,
            None => {}
        }
        Ok(text)
    }

    fn framing(&self) -> Framing {
        (self.input.offset, self.dialect.as_ref().map(|it| it.syntax.delimiter))
    }

    pub fn next_chunk(&mut self, most: usize) -> Result<Option<Chunk>> {
        match &self.dialect {
            _ if self.is_empty => Ok(None),
            Some(it) => {
                self.input.next_chunk(most, |bytes, ended| csv::split::record(bytes, ended, it.syntax))
            }
            None => self.input.next_chunk(most, split_line),
        }
    }
}

/// Cuts of about so many bytes, or none if the file can only be read from its start. Text is scanned
/// from there once, since nothing else tells a line break within quotes, or the number of a line.
pub fn cut(config: &Config, columns: &Columns, file: &File, handle: &Handle, bytes: u64) -> Result<Vec<Cut>> {
    if config.format == Format::Parquet {
        return parquet::cut(file, handle, bytes);
    }
    let (mut text, mut cuts) = (Text::open(config, columns, file, handle, None)?, Vec::<Cut>::new());
    let framing = text.framing();
    while text.input.is_plain {
        let (start, line) = (text.input.offset, text.input.line);
        if text.next_chunk((bytes as usize / 1024).clamp(1, 8192))?.is_none() {
            break;
        }
        match cuts.last_mut().filter(|last| last.end - last.start < bytes) {
            Some(last) => last.end = text.input.offset,
            None => {
                cuts.push(Cut { start, end: text.input.offset, line, is_first: cuts.is_empty(), framing })
            }
        }
    }
    Ok(cuts)
}

pub type Jobs = Box<dyn FnMut() -> Result<Option<Job>> + Send>;

/// What the records of files are decoded for.
#[derive(Clone, Serialize, Deserialize)]
pub struct Target {
    pub columns: Columns,
    /// The columns of the record key.
    pub key: Vec<usize>,
    pub batch_rows: usize,
}

pub struct Content {
    pub jobs: Jobs,
    pub digest: Digest,
    /// What was guessed, for warnings.
    pub guesses: Vec<String>,
}

impl Content {
    pub fn open(
        config: &Arc<Config>,
        target: &Target,
        file: &File,
        handle: &Handle,
        cut: Option<Cut>,
    ) -> Result<Self> {
        let (config, most) = (config.clone(), target.batch_rows);
        let origin = Arc::new(Origin {
            table: config.name.clone(),
            hints: config.hints,
            columns: target.columns.clone(),
            file: file.name.as_str().into(),
            modified: file.stamp.modified_nanos / 1000,
            key: target.key.clone(),
        });
        if config.format == Format::Parquet {
            let (mut batches, mut next_row) =
                (parquet::open(&origin, file, handle, most, cut)?, cut.map_or(1, |cut| cut.line));
            let jobs = Box::new(move || {
                let Some(rows) =
                    batches.next().transpose().map_err(|error| unreadable(&origin.file, error))?
                else {
                    return Ok(None);
                };
                let (origin, first_row) = (origin.clone(), next_row);
                next_row += rows.num_rows() as u64;
                Ok(Some(Job {
                    rows: rows.num_rows(),
                    bytes: rows.get_array_memory_size(),
                    decode: Box::new(move || Ok(vec![parquet::decode(&origin, &rows, first_row)?])),
                }))
            });
            return Ok(Self { jobs, digest: Digest::default(), guesses: Vec::new() });
        }
        let mut text = Text::open(&config, &target.columns, file, handle, cut)?;
        let (digest, mut guesses) = (text.input.digest.clone(), std::mem::take(&mut text.input.guesses));
        let with_targets = |dialect: Dialect| {
            dialect
                .targets(&target.columns, &file.name, &mut guesses)
                .map(|targets| Arc::new((dialect, targets)))
        };
        let table = text.dialect.clone().map(with_targets).transpose()?;
        guesses.iter_mut().for_each(|it| *it = format!("source `{}`: {}: {it}", config.name, file.name));
        let jobs = Box::new(move || {
            let (Some(chunk), origin, table) = (text.next_chunk(most)?, origin.clone(), table.clone()) else {
                return Ok(None);
            };
            let (rows, bytes, config) = (chunk.len(), chunk.size(), config.clone());
            let decode = move || match table.as_deref() {
                Some((dialect, targets)) => Ok(vec![dialect.decode(&config, &origin, targets, &chunk)?]),
                None if config.format == Format::Debezium => json::debezium::decode(&origin, chunk.records()),
                None => Ok(vec![json::decode(&origin, chunk.records())?]),
            };
            Ok(Some(Job { rows, bytes, decode: Box::new(decode) }))
        });
        Ok(Self { jobs, digest, guesses })
    }
}
