//! Which files there are, and whether someone is still writing them.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use serde::{Deserialize, Serialize};
use walkdir::{DirEntry, WalkDir};
use weir_core::{Error, Located, Options, Result, ResultExt};
use weir_store::{Entry, Store};

use crate::config::Format;

const UNFINISHED: [&str; 7] = [".tmp", ".temp", ".part", ".partial", ".crdownload", ".inprogress", "~"];

pub struct Location {
    root: Root,
    pattern: Option<GlobMatcher>,
}

enum Root {
    Local {
        project: PathBuf,
        root: PathBuf,
    },
    /// A bucket, and the name of a folder or object in it. There is no client while a source is only checked.
    Remote(Option<Store>, String),
}

#[derive(Debug, Clone)]
pub enum Whereabouts {
    Local(PathBuf),
    Remote(Store, Entry),
}

/// Tells one content of a file from another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub size: u64,
    pub modified_nanos: i64,
}

#[derive(Debug, Clone)]
pub struct File {
    /// Relative to the folder, or to what comes before the glob's first wildcard.
    pub name: String,
    pub place: Whereabouts,
    /// Its path from the project, by which it is known however the source's 'path' leads to it.
    pub id: Vec<u8>,
    pub stamp: Stamp,
    /// It was renamed or had its time set after the last write, as a finished file is.
    pub put_in_place: bool,
}

/// A file, as an executor finds it.
#[derive(Serialize, Deserialize)]
pub struct Reference {
    name: String,
    stamp: Stamp,
    /// Its own, or in a bucket that of the folder which was listed.
    path: OsString,
    tag: Option<String>,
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

impl File {
    pub fn reference(&self) -> Result<Reference> {
        let (path, tag) = match &self.place {
            Whereabouts::Local(path) => (path.into(), None),
            Whereabouts::Remote(store, entry) => (store.root()?.1.into(), Some(entry.tag.clone())),
        };
        Ok(Reference { name: self.name.clone(), stamp: self.stamp, path, tag })
    }

    pub fn is_unchanged(&self) -> Result<bool> {
        Ok(match &self.place {
            Whereabouts::Local(path) => path.metadata().is_ok_and(|now| Stamp::of(&now) == self.stamp),
            Whereabouts::Remote(store, entry) => {
                store.find(&entry.name)?.is_some_and(|now| now.tag == entry.tag)
            }
        })
    }
}

fn is_hidden(name: &str) -> bool {
    let name = name.to_lowercase();
    name.starts_with(['.', '_']) || name.starts_with("~$") || UNFINISHED.iter().any(|end| name.ends_with(end))
}

impl Location {
    /// Without a `project`, it is only checked.
    pub fn new(path: &Located, project: Option<&Path>, options: &Options) -> Result<Self> {
        let is_remote = weir_store::is_remote(path);
        if path.is_empty() || (path.contains("://") && !is_remote) {
            let error = Error::new("bad-option", "'path' must be a local folder, file or glob");
            return Err(error.at(&path.place).fix("or give an s3://, az://, abfss:// or gs:// URL"));
        }
        weir_store::check_settings(path, options)?;
        let base = project.unwrap_or(Path::new(""));
        let bucket_end = path.match_indices('/').nth(2).map_or(path.len(), |(at, _)| at);
        let (bucket, own) = path.split_at(if is_remote { bucket_end } else { 0 });
        if is_remote
            && own
                .split_once('?')
                .is_some_and(|(_, query)| query.contains('=') && !query.contains('/') || query.contains('&'))
        {
            let error = Error::new("bad-option", "'path' has a query").at(&path.place);
            return Err(error.fix("give a token as an option, such as 'azure_storage_sas_token'"));
        }
        let wildcard = own.find(['*', '?', '[', '{']).filter(|_| is_remote || !base.join(own).exists());
        let (folder, pattern) =
            own.split_at(wildcard.map_or(own.len(), |at| own[..at].rfind('/').map_or(0, |slash| slash + 1)));
        let glob = wildcard.map(|_| GlobBuilder::new(pattern).literal_separator(true).build()).transpose();
        let glob = glob
            .or_fail("bad-option", || "'path' is not a valid glob".into())
            .map_err(|error| error.at(&path.place))?;
        let root = if is_remote {
            let store = project.map(|base| Store::open_with(bucket, base, options)).transpose();
            Root::Remote(store.map_err(|error| error.at(&path.place))?, folder.trim_matches('/').into())
        } else {
            Root::Local { project: base.to_owned(), root: base.join(folder) }
        };
        Ok(Self { root, pattern: glob.map(|glob| glob.compile_matcher()) })
    }

    pub fn is_remote(&self) -> bool {
        matches!(self.root, Root::Remote(..))
    }

    /// For reading only. It may not be there.
    pub fn find(&self, Reference { name, stamp, path, tag }: &Reference) -> Result<File> {
        let place = match (&self.root, tag.clone()) {
            (Root::Remote(Some(bucket), _), Some(tag)) => {
                let entry = Entry { name: name.clone(), size: stamp.size, modified_ms: 0, tag };
                Whereabouts::Remote(bucket.child(&path.to_string_lossy())?, entry)
            }
            _ => Whereabouts::Local(path.into()),
        };
        Ok(File { name: name.clone(), place, id: Vec::new(), stamp: *stamp, put_in_place: true })
    }

    pub fn list(&self, format: Format) -> Result<Listing> {
        match &self.root {
            Root::Local { project, root } => self.list_folder(project, root, format),
            Root::Remote(Some(bucket), name) => self.list_objects(bucket, name, format),
            Root::Remote(None, _) => Ok(Listing::default()),
        }
    }

    fn list_objects(&self, bucket: &Store, root: &str, format: Format) -> Result<Listing> {
        let (mut store, mut listing) = (bucket.child(root)?, Listing::default());
        let mut entries = store.list()?;
        let may_be_object = entries.is_empty() && self.pattern.is_none() && !root.is_empty();
        if may_be_object {
            let (folder, name) = root.rsplit_once('/').unwrap_or(("", root));
            store = bucket.child(folder)?;
            entries.extend(store.find(name)?);
        }
        let tables: HashSet<String> =
            entries.iter().filter_map(|it| Some(it.name.split_once("/_delta_log/")?.0.to_owned())).collect();
        for entry in entries {
            let name = entry.name.clone();
            let in_table = name.match_indices('/').any(|(at, _)| tables.contains(&name[..at]));
            match &self.pattern {
                _ if !may_be_object && (in_table || name.split('/').any(is_hidden)) => {}
                Some(pattern) if !pattern.is_match(&name) => {}
                None if !may_be_object && !has_extension_of(format, &name) => listing.skipped.push(name),
                _ => listing.files.push(File {
                    id: format!("{}/{name}", store.location()).into_bytes(),
                    name,
                    stamp: Stamp {
                        size: entry.size,
                        modified_nanos: entry.modified_ms.saturating_mul(1_000_000),
                    },
                    place: Whereabouts::Remote(store.clone(), entry),
                    put_in_place: true,
                }),
            }
        }
        Ok(listing)
    }

    fn list_folder(&self, project: &Path, root: &Path, format: Format) -> Result<Listing> {
        let wanted = |entry: &DirEntry| {
            // A Delta table may be the flow's own output.
            entry.depth() == 0
                || !(is_hidden(&entry.file_name().to_string_lossy())
                    || entry.file_type().is_dir() && entry.path().join("_delta_log").exists())
        };
        let glob =
            self.pattern.as_ref().map(|pattern| pattern.glob().glob()).filter(|glob| !glob.contains("**"));
        let depth = glob.map_or(usize::MAX, |glob| glob.matches('/').count() + 1);
        let mut listing = Listing::default();
        for entry in WalkDir::new(root).follow_links(true).max_depth(depth).into_iter().filter_entry(wanted) {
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
                    let message = format!("cannot list {}: {cause}", error.path().unwrap_or(root).display());
                    return Err(Error::retry("files", message)
                        .fix("create the folder, or correct the source's 'path'"));
                }
            };
            let relative = entry
                .path()
                .strip_prefix(root)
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
                    let from_project = entry.path().strip_prefix(project).unwrap_or(entry.path());
                    let id =
                        from_project.components().collect::<PathBuf>().into_os_string().into_encoded_bytes();
                    listing.files.push(File {
                        id,
                        name,
                        place: Whereabouts::Local(entry.into_path()),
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
