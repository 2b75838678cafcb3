//! Decides which files are new and finished, and notices those that changed after they were read.

use std::collections::{HashMap, HashSet};
use std::io::BufRead;
use std::sync::Arc;
use std::time::{Duration, Instant};

use weir_core::{Result, ResultExt, State, StateEntry};

use crate::config::Config;
use crate::input;
use crate::listing::{File, Stamp, Whereabouts, open_for_writing};

/// How long a file must be unchanged. Those that are there at the start were seldom just begun.
const SETTLE: Duration = Duration::from_secs(1);
const SETTLE_AT_START: Duration = Duration::from_millis(250);
/// So many times longer for a file that stops in the middle of a line.
const CUT_OFF_FACTOR: u32 = 5;
/// How much longer than that an unfinished file holds back those that sort after it.
const PATIENCE: Duration = Duration::from_secs(5);

struct Waiting {
    stamp: Stamp,
    first_seen: Instant,
    unchanged_since: Instant,
    settle: Duration,
}

pub struct Arrivals {
    config: Arc<Config>,
    state: Arc<dyn State>,
    /// Files that need no second look while they keep this stamp.
    settled: HashMap<String, Stamp>,
    /// Files that this process has read, whose records may not have reached the state yet.
    read: HashMap<String, Vec<u8>>,
    waiting: HashMap<String, Waiting>,
    warned: HashSet<String>,
    started: bool,
}

pub fn content_hash(file: &File) -> Result<[u8; 8]> {
    let path = match &file.place {
        Whereabouts::Local(path) => path,
        Whereabouts::Remote(_, entry) => {
            return Ok(xxhash_rust::xxh3::xxh3_64(entry.tag.as_bytes()).to_le_bytes());
        }
    };
    let describe = || format!("cannot read {}", path.display());
    let opened = std::fs::File::open(path).or_retry("files", describe)?;
    let (mut reader, mut hasher) =
        (std::io::BufReader::with_capacity(1 << 18, opened), xxhash_rust::xxh3::Xxh3::new());
    loop {
        let bytes = reader.fill_buf().or_retry("files", describe)?;
        let length = bytes.len();
        if length == 0 {
            return Ok(hasher.digest().to_le_bytes());
        }
        hasher.update(bytes);
        reader.consume(length);
    }
}

/// A file's record in the state is this, then its content's hash.
fn stamp_bytes(stamp: Stamp) -> Vec<u8> {
    [stamp.size.to_le_bytes(), stamp.modified_nanos.to_le_bytes()].concat()
}

fn is_as_read(file: &File, record: &[u8]) -> Result<bool> {
    Ok(record.starts_with(&stamp_bytes(file.stamp)) || record.ends_with(&content_hash(file)?))
}

/// The number of files that have been read, and are still there as they were.
pub fn count_as_read(config: &Config, state: &dyn State) -> Result<u64> {
    let files = config.location.list(config.format)?.files;
    let records = state.get(&files.iter().map(|file| file.id.as_slice()).collect::<Vec<_>>())?;
    let read = files.iter().zip(records).filter_map(|(file, record)| Some(is_as_read(file, &record?)));
    read.map(|is_same| is_same.map(u64::from)).sum()
}

impl Arrivals {
    pub fn new(config: Arc<Config>, state: Arc<dyn State>) -> Self {
        Self {
            config,
            state,
            settled: HashMap::new(),
            read: HashMap::new(),
            waiting: HashMap::new(),
            warned: HashSet::new(),
            started: false,
        }
    }

    fn warn_once(&mut self, message: String) {
        if self.warned.insert(message.clone()) {
            tracing::warn!("source `{}`: {message}", self.config.name);
        }
    }

    /// The files to read now, in order, and whether others are about to be ready.
    pub fn poll(&mut self) -> Result<(Vec<File>, bool)> {
        let new = self.unread()?;
        // An object appears only when it is whole.
        if self.config.location.is_remote() {
            return Ok((new, false));
        }
        let names: HashSet<&String> = new.iter().map(|file| &file.name).collect();
        self.waiting.retain(|name, _| names.contains(name));
        let being_written = if new.is_empty() { HashSet::new() } else { open_for_writing() };
        let usual = self.config.settle.unwrap_or(if self.started { SETTLE } else { SETTLE_AT_START });
        let (now, mut ready, mut held_back) = (Instant::now(), Vec::new(), false);
        self.started = true;
        for file in new {
            let Whereabouts::Local(path) = &file.place else { continue };
            let fresh = Waiting { stamp: file.stamp, first_seen: now, unchanged_since: now, settle: usual };
            let waiting = self.waiting.entry(file.name.clone()).or_insert(fresh);
            if waiting.stamp != file.stamp {
                (waiting.stamp, waiting.unchanged_since, waiting.settle) = (file.stamp, now, usual);
            }
            let age = (chrono::Utc::now()
                - chrono::DateTime::from_timestamp_nanos(file.stamp.modified_nanos))
            .to_std()
            .unwrap_or_default();
            let quiet = age.max(now - waiting.unchanged_since);
            let needed = match waiting.settle {
                settle
                    if quiet < settle * CUT_OFF_FACTOR
                        && input::looks_cut_off(path, file.stamp.size, self.config.format) =>
                {
                    settle * CUT_OFF_FACTOR
                }
                _ if file.put_in_place && self.config.settle.is_none() => Duration::ZERO,
                settle => settle,
            };
            let open = path.canonicalize().is_ok_and(|path| being_written.contains(&path));
            let waited = now - waiting.first_seen;
            if !open && quiet >= needed {
                ready.extend((!held_back).then_some(file));
            } else if waited < if open { SETTLE } else { needed + PATIENCE } {
                held_back = true;
            } else {
                self.warn_once(format!(
                    "{} is still being written, and is left until it is finished",
                    file.name
                ));
            }
        }
        Ok((ready, held_back))
    }

    fn unread(&mut self) -> Result<Vec<File>> {
        let listing = self.config.location.list(self.config.format)?;
        if let Some(first) = listing.skipped.first() {
            let extensions = self.config.format.extensions().join(", .");
            self.warn_once(format!(
                "files such as {first} are skipped, as their names end in none of \
                 .{extensions}; a glob in 'path' takes any name"
            ));
        }
        let mut known = std::mem::take(&mut self.settled);
        let mut unsure = Vec::new();
        // An empty file may be one that was just created.
        for file in listing.files.into_iter().filter(|file| file.stamp.size > 0) {
            match known.remove_entry(&file.name) {
                Some((name, stamp)) if stamp == file.stamp => drop(self.settled.insert(name, stamp)),
                _ => unsure.push(file),
            }
        }
        let records = self.state.get(&unsure.iter().map(|file| file.id.as_slice()).collect::<Vec<_>>())?;
        let mut unread = Vec::new();
        for (file, stored) in unsure.into_iter().zip(records) {
            let own = if stored.is_some() {
                self.read.remove(&file.name)
            } else {
                self.read.get(&file.name).cloned()
            };
            let Some(record) = stored.or(own) else {
                unread.push(file);
                continue;
            };
            if is_as_read(&file, &record).is_ok_and(|is_same| !is_same) {
                self.warn_once(format!(
                    "{} has changed since it was read, and is not read again; \
                     put new rows in a file with a new name",
                    file.name
                ));
            }
            self.settled.insert(file.name, file.stamp);
        }
        Ok(unread)
    }

    /// The record that marks a file as read. `hash` is that of its bytes, if it is known.
    pub fn mark_read(&mut self, file: &File, hash: Option<[u8; 8]>) -> Result<StateEntry> {
        let hash =
            hash.filter(|_| !self.config.location.is_remote()).map_or_else(|| content_hash(file), Ok)?;
        let record = [&stamp_bytes(file.stamp)[..], &hash].concat();
        self.read.insert(file.name.clone(), record.clone());
        Ok(StateEntry { key: file.id.clone(), value: Some(record) })
    }
}
