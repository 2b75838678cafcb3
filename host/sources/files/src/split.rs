//! What an executor does with files: it cuts a large one, infers columns, or reads.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_core::split::Take;
use weir_core::{Class, Result, ResultExt};
use weir_records::Columns;
use weir_records::infer::{Kind, Survey};

use crate::arrivals::content_hash;
use crate::config::Config;
use crate::content::{self, Content, Cut, Target};
use crate::handle::Handle;
use crate::listing::{File, Reference};
use crate::survey::survey;

/// A file, or one cut of it.
pub type Piece = (Reference, Option<Cut>);

/// In each report, `None` stands for a file that is not there as the reader saw it.
#[derive(Serialize, Deserialize)]
pub enum Split {
    /// Into cuts of this size.
    Cut(Columns, Reference, u64),
    /// Reports what was [`Seen`] in each piece.
    Survey(Columns, Vec<Piece>),
    /// Reports each piece as [`Read`], up to one that fails. That is an error only if it is the first.
    Read(Target, Vec<Piece>),
}

pub type Seen = Vec<(String, Kind)>;

#[derive(Serialize, Deserialize)]
pub struct Read {
    pub batches: usize,
    /// Of the whole file, with its first piece.
    pub hash: Option<[u8; 8]>,
    pub guesses: Vec<String>,
}

/// Does `work` with the file, which must be the same before and after.
fn with<T>(
    config: &Config,
    file: &Reference,
    work: impl FnOnce(&File, &Handle) -> Result<T>,
) -> Result<Option<T>> {
    let file = config.location.find(file)?;
    if !file.is_unchanged()? {
        return Ok(None);
    }
    let outcome =
        Handle::open(&file).and_then(|handle| work(&file, &handle).map_err(|error| handle.blame(error)));
    file.is_unchanged()?.then_some(outcome).transpose()
}

/// A file that cannot be read is left to fail in its turn.
fn leniently<T: Default>(outcome: Result<T>) -> Result<T> {
    outcome.or_else(|error| if error.class == Class::Retry { Err(error) } else { Ok(T::default()) })
}

impl Split {
    pub fn run(self, config: &Arc<Config>, take: Take) -> Result<serde_json::Value> {
        match self {
            Self::Cut(columns, file, bytes) => {
                let cut = |file: &File, handle: &Handle| {
                    leniently(
                        content::cut(config, &columns, file, handle, bytes).map_err(|it| handle.blame(it)),
                    )
                };
                serde_json::to_value(with(config, &file, cut)?)
            }
            Self::Survey(columns, pieces) => {
                let look = |(file, cut): &Piece| {
                    with(config, file, |file, _| {
                        let mut seen = Survey::default();
                        leniently(survey(config, &columns, file, *cut, &mut seen)).map(|()| seen.columns)
                    })
                };
                serde_json::to_value(pieces.iter().map(look).collect::<Result<Vec<_>>>()?)
            }
            Self::Read(target, pieces) => {
                let mut all = Vec::new();
                for (file, cut) in pieces {
                    match with(config, &file, |file, handle| read(config, &target, file, handle, cut, take)) {
                        Ok(Some(read)) => all.push(read),
                        Err(error) if all.is_empty() || error.class != Class::Person => return Err(error),
                        _ => break,
                    }
                }
                serde_json::to_value(all)
            }
        }
        .or_bug()
    }
}

fn read(
    config: &Arc<Config>,
    target: &Target,
    file: &File,
    handle: &Handle,
    cut: Option<Cut>,
    take: Take,
) -> Result<Read> {
    let (Content { mut jobs, guesses, .. }, mut batches) =
        (Content::open(config, target, file, handle, cut)?, 0);
    while let Some(job) = jobs()? {
        for changes in (job.decode)()?.into_iter().filter(|it| !it.is_empty()) {
            batches += 1;
            take(changes)?;
        }
    }
    let is_first = cut.is_none_or(|cut| cut.is_first);
    let hash = is_first.then(|| content_hash(file)).transpose()?;
    Ok(Read { batches, hash, guesses: if is_first { guesses } else { Vec::new() } })
}
