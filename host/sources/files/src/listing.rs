//! Which files there are, and whether someone is still writing them.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use walkdir::{DirEntry, WalkDir};
use weir_core::{Error, Located, Result, ResultExt};

use crate::config::Format;

const UNFINISHED: [&str; 7] = [".tmp", ".temp", ".part", ".partial", ".crdownload", ".inprogress", "~"];

pub struct Location {
    project: PathBuf,
    root: PathBuf,
    pattern: Option<GlobMatcher>,
}

/// Tells one content of a file from another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    pub size: u64,
    pub modified_nanos: i64,
}

#[derive(Debug, Clone)]
pub struct File {
    /// Relative to the folder, or to what comes before the glob's first wildcard.
    pub name: String,
    pub path: PathBuf,
    /// Its path from the project, by which it is known however the source's 'path' leads to it.
    pub id: Vec<u8>,
    pub stamp: Stamp,
    /// It was renamed or had its time set after the last write, as a finished file is.
    pub put_in_place: bool,
}

#[derive(Default)]
pub struct Listing {
    /// In name order.
    pub files: Vec<File>,
    /// Files whose extension is not of the format.
    pub skipped: Vec<String>,
}

impl Stamp {
    pub fn of(metadata: &std::fs::Metadata) -> Self {
        Self {
            size: metadata.len(),
            modified_nanos: metadata
                .mtime()
                .saturating_mul(1_000_000_000)
                .saturating_add(metadata.mtime_nsec()),
        }
    }
}

impl Location {
    pub fn new(path: &Located, project: &Path) -> Result<Self> {
        if path.is_empty() || path.contains("://") {
            return Err(
                Error::new("bad-option", "'path' must be a local folder, file or glob").at(&path.place)
            );
        }
        let literal = project.join(&path.value);
        let Some(wildcard) = path.find(['*', '?', '[', '{']).filter(|_| !literal.exists()) else {
            return Ok(Self { project: project.to_owned(), root: literal, pattern: None });
        };
        let (folder, pattern) = path.split_at(path[..wildcard].rfind('/').map_or(0, |slash| slash + 1));
        let glob = GlobBuilder::new(pattern).literal_separator(true).build();
        let glob = glob
            .or_fail("bad-option", || "'path' is not a valid glob".into())
            .map_err(|error| error.at(&path.place))?;
        Ok(Self {
            project: project.to_owned(),
            root: project.join(folder),
            pattern: Some(glob.compile_matcher()),
        })
    }

    pub fn list(&self, format: Format) -> Result<Listing> {
        let wanted = |entry: &DirEntry| {
            let name = entry.file_name().to_string_lossy().to_lowercase();
            let hidden = name.starts_with(['.', '_'])
                || name.starts_with("~$")
                || UNFINISHED.iter().any(|end| name.ends_with(end));
            // A Delta table may be the flow's own output.
            entry.depth() == 0
                || !(hidden || entry.file_type().is_dir() && entry.path().join("_delta_log").exists())
        };
        let glob =
            self.pattern.as_ref().map(|pattern| pattern.glob().glob()).filter(|glob| !glob.contains("**"));
        let depth = glob.map_or(usize::MAX, |glob| glob.matches('/').count() + 1);
        let mut listing = Listing::default();
        for entry in
            WalkDir::new(&self.root).follow_links(true).max_depth(depth).into_iter().filter_entry(wanted)
        {
            let (entry, metadata) = match entry
                .and_then(|entry| entry.metadata().map(|metadata| (entry, metadata)))
            {
                Ok((_, metadata)) if !metadata.is_file() => continue,
                Ok(found) => found,
                Err(error)
                    if error.depth() > 0
                        && error.io_error().is_none_or(|io| io.kind() == std::io::ErrorKind::NotFound) =>
                {
                    continue;
                }
                Err(error) => {
                    let cause = error.io_error().map_or(error.to_string(), ToString::to_string);
                    let message =
                        format!("cannot list {}: {cause}", error.path().unwrap_or(&self.root).display());
                    return Err(Error::retry("files", message)
                        .fix("create the folder, or correct the source's 'path'"));
                }
            };
            let relative = entry
                .path()
                .strip_prefix(&self.root)
                .ok()
                .filter(|_| entry.depth() > 0)
                .unwrap_or(entry.file_name().as_ref());
            let name = relative.to_str().map_or_else(
                || relative.as_os_str().as_encoded_bytes().escape_ascii().to_string(),
                str::to_owned,
            );
            match &self.pattern {
                Some(pattern) if !pattern.is_match(relative) => continue,
                None if entry.depth() > 0 && !has_extension_of(format, &name) => listing.skipped.push(name),
                _ => {
                    let put_in_place =
                        (metadata.ctime(), metadata.ctime_nsec()) > (metadata.mtime(), metadata.mtime_nsec());
                    let from_project = entry.path().strip_prefix(&self.project).unwrap_or(entry.path());
                    let id =
                        from_project.components().collect::<PathBuf>().into_os_string().into_encoded_bytes();
                    listing.files.push(File {
                        id,
                        name,
                        path: entry.into_path(),
                        stamp: Stamp::of(&metadata),
                        put_in_place,
                    });
                }
            }
        }
        listing.files.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(listing)
    }
}

fn has_extension_of(format: Format, name: &str) -> bool {
    let name = name.to_lowercase();
    let name =
        [".gz", ".gzip", ".zst", ".zstd"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(&name);
    let extension = Path::new(name).extension().and_then(|extension| extension.to_str());
    extension
        .is_none_or(|extension| format.extensions().contains(&extension) || extension.parse::<u64>().is_ok())
}

/// The files that processes on this machine have open for writing, as far as Linux lets us see.
pub fn open_for_writing() -> HashSet<PathBuf> {
    let entries = |folder: PathBuf| std::fs::read_dir(folder).into_iter().flatten().flatten();
    let processes = entries("/proc".into())
        .filter(|entry| entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit));
    let descriptors = processes.flat_map(|process| entries(process.path().join("fd")));
    let writable = descriptors.filter(|link| link.metadata().is_ok_and(|link| link.mode() & 0o200 != 0));
    writable.filter_map(|link| std::fs::read_link(link.path()).ok()).collect()
}
