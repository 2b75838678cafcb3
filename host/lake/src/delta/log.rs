//! A table's state, replayed from its log. Reading and committing probe versions and never list.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use arrow::datatypes::{Schema, SchemaRef};
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use serde_json::json;
use weir_core::{Error, Result, ResultExt, checksum};

use super::actions::{Action, Add, Metadata, Protocol, Remove, Txn, decode_path, now_ms};
use super::{checkpoint, schema};
use crate::Store;

pub(crate) const FOLDER: &str = "_delta_log";
const HINT: &str = "_last_checkpoint";
/// How Weir's own commits begin.
const COMMIT_HEAD: &str = r#"{"commitInfo":{"weirChecksum":""#;
const MOST_COMMIT_MIB: u64 = 256;
const CHECKPOINT_EVERY: u64 = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version(pub u64);

impl Version {
    /// The version that a file of the log is named after, and the rest of its name.
    pub(crate) fn of_file(name: &str) -> Option<(Self, &str)> {
        let (digits, rest) = name.split_at_checked(20)?;
        Some((Self(digits.parse().ok()?), rest))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FileId(pub u64);

impl FileId {
    pub fn of(path: &str) -> Self {
        Self(xxhash_rust::xxh3::xxh3_64(decode_path(path).as_bytes()))
    }
}

#[derive(Debug, Clone)]
pub struct DataFile {
    pub add: Add,
    deleted: OnceLock<Arc<RoaringBitmap>>,
}

impl DataFile {
    pub fn new(add: Add) -> Self {
        Self { add, deleted: OnceLock::new() }
    }

    pub fn deleted(&self, store: &Store) -> Result<&Arc<RoaringBitmap>> {
        if let Some(rows) = self.deleted.get() {
            return Ok(rows);
        }
        let rows = self.add.deletion_vector.as_ref().map(|vector| vector.read(store)).transpose()?;
        Ok(self.deleted.get_or_init(|| Arc::new(rows.unwrap_or_default())))
    }
}

#[derive(Serialize, Deserialize)]
struct Hint {
    version: Version,
    size: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    parts: Option<u32>,
}

#[derive(Debug, Clone)]
pub struct Snapshot {
    pub(crate) store: Store,
    /// The folder of its log, which is [`FOLDER`] unless it is a branch.
    pub(crate) log: String,
    pub(crate) version: Option<Version>,
    checkpointed: Option<Version>,
    pub(crate) protocol: Option<Protocol>,
    pub(crate) metadata: Option<Metadata>,
    pub(crate) schema: SchemaRef,
    pub(crate) files: HashMap<FileId, DataFile>,
    pub(crate) transactions: HashMap<String, i64>,
    /// For each data or vector file that an older version needs, the last removal that named it.
    pub(crate) retired: HashMap<String, Remove>,
}

impl Snapshot {
    pub(crate) fn empty(store: Store, log: String) -> Self {
        Self {
            store,
            log,
            version: None,
            checkpointed: None,
            protocol: None,
            metadata: None,
            schema: Arc::new(Schema::empty()),
            files: HashMap::new(),
            transactions: HashMap::new(),
            retired: HashMap::new(),
        }
    }

    /// The newest version, or an empty state if there is no table yet.
    pub fn load(store: Store) -> Result<Self> {
        let mut snapshot = Self::empty(store, FOLDER.into());
        snapshot.refresh()?;
        Ok(snapshot)
    }

    pub fn location(&self) -> String {
        self.store.location()
    }

    pub fn exists(&self) -> bool {
        self.version.is_some()
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn has_rows(&self) -> bool {
        self.files.values().any(|file| file.add.rows().is_none_or(|rows| rows > file.add.deleted_rows()))
    }

    /// As far as the files' statistics say.
    pub fn rows(&self) -> u64 {
        self.files.values().filter_map(|file| file.add.rows()?.checked_sub(file.add.deleted_rows())).sum()
    }

    pub fn partitions(&self) -> &[String] {
        self.metadata.as_ref().map_or(&[], |metadata| &metadata.partition_columns)
    }

    /// The names of the data and vector files that this version needs.
    pub(crate) fn live_files(&self) -> HashSet<String> {
        let of_file = |file: &DataFile| {
            let vector = file.add.deletion_vector.as_ref().and_then(|vector| vector.file());
            [decode_path(&file.add.path)].into_iter().chain(vector)
        };
        self.files.values().flat_map(of_file).collect()
    }

    /// Data files, oldest first.
    pub(crate) fn ordered_files(&self) -> Vec<&DataFile> {
        let mut files: Vec<&DataFile> = self.files.values().collect();
        files.sort_by_key(|file| (file.add.modification_time, &file.add.path));
        files
    }

    /// Catches up with the log, and says whether it had moved.
    pub(crate) fn refresh(&mut self) -> Result<bool> {
        let before = self.version;
        let hint = match self.read_hint()? {
            None if before.is_none() => self.find_checkpoint()?,
            hint => hint,
        };
        if let Some(hint) = hint.filter(|hint| Some(hint.version) > self.version) {
            self.read_checkpoint(&hint)?;
        }
        while let Some(actions) = self.read_next()? {
            self.apply(actions, self.next_version())?;
        }
        // Else the next commit would start a log in its middle.
        if let Some(version) = before.filter(|_| self.version == before && self.checkpointed != before) {
            self.store
                .get_range(&self.file(version, "json"), 0..1)
                .map_err(|error| error.fix("put the table back"))?;
        }
        Ok(self.version != before)
    }

    /// An earlier version, unless the log no longer has it.
    pub(crate) fn load_at(store: Store, version: Version) -> Result<Option<Self>> {
        let mut snapshot = Self::empty(store, FOLDER.into());
        let hint = match snapshot.read_hint()? {
            Some(hint) if hint.version > version => {
                snapshot.checkpoints()?.into_iter().rfind(|it| it.version <= version)
            }
            hint => hint,
        };
        hint.iter().try_for_each(|hint| snapshot.read_checkpoint(hint))?;
        while snapshot.version < Some(version) {
            let Some(actions) = snapshot.read_next()? else { return Ok(None) };
            snapshot.apply(actions, snapshot.next_version())?;
        }
        Ok(Some(snapshot))
    }

    /// The actions of the commit after this version, if there is one.
    pub(crate) fn read_next(&self) -> Result<Option<Vec<Action>>> {
        let name = self.file(self.next_version(), "json");
        // What Weir has written, it reads at any size.
        let is_own =
            || self.store.get_range(&name, 0..COMMIT_HEAD.len() as u64).is_ok_and(|it| it == COMMIT_HEAD);
        let found = self.store.get_within(&name, MOST_COMMIT_MIB);
        let Some(bytes) = found.or_else(|error| {
            if error.code == "damaged" && is_own() { self.store.get(&name) } else { Err(error) }
        })?
        else {
            return Ok(None);
        };
        if !checksum::holds_after(COMMIT_HEAD, &bytes) {
            return Err(self.store.damaged(&name, checksum::WRONG));
        }
        match serde_json::Deserializer::from_slice(&bytes).into_iter().collect::<Result<Vec<_>, _>>() {
            Ok(actions) if actions.is_empty() => Err(self.store.damaged(&name, "it is empty")),
            parsed => parsed.map(Some).map_err(|error| self.store.damaged(&name, error)),
        }
    }

    /// When this version's commit was written, in milliseconds, if the log still has it.
    pub(crate) fn committed_at(&self) -> Result<Option<i64>> {
        self.version.map_or(Ok(None), |version| self.store.modified(&self.file(version, "json")))
    }

    fn read_hint(&self) -> Result<Option<Hint>> {
        Ok(self.store.get(&self.hint())?.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    pub(crate) fn last_checkpoint(&self) -> Result<Option<Version>> {
        Ok(self.read_hint()?.map(|hint| hint.version))
    }

    /// Oldest first.
    fn checkpoints(&self) -> Result<Vec<Hint>> {
        let hint = |name: &str| {
            let (version, rest) = Version::of_file(name)?;
            let parts = match rest.strip_prefix(".checkpoint")?.strip_suffix(".parquet")? {
                "" => None,
                numbers => Some(numbers.rsplit_once('.')?.1.parse().ok()?),
            };
            Some(Hint { version, size: 0, parts })
        };
        Ok(self.store.child(&self.log)?.list()?.iter().filter_map(|entry| hint(&entry.name)).collect())
    }

    /// The hash of a commit, which tells this table from one that was made anew in its place.
    pub(crate) fn mark(&self, version: Option<Version>) -> Result<Option<u64>> {
        let commit = version.map(|version| self.store.get(&self.file(version, "json"))).transpose()?;
        Ok(commit.flatten().map(|bytes| xxhash_rust::xxh3::xxh3_64(&bytes)))
    }

    fn file(&self, version: Version, suffix: &str) -> String {
        format!("{}/{:020}.{suffix}", self.log, version.0)
    }

    fn hint(&self) -> String {
        format!("{}/{HINT}", self.log)
    }

    pub(crate) fn next_version(&self) -> Version {
        Version(self.version.map_or(0, |version| version.0 + 1))
    }

    fn find_checkpoint(&self) -> Result<Option<Hint>> {
        let entries = self.store.child(&self.log)?.list()?;
        let versions: Vec<_> = entries.iter().filter_map(|entry| Version::of_file(&entry.name)).collect();
        match (versions.iter().rfind(|(_, rest)| *rest == ".checkpoint.parquet"), versions.first()) {
            (Some(&(version, _)), _) => Ok(Some(Hint { version, size: 0, parts: None })),
            (None, Some((Version(1..), _))) => {
                Err(self.store.damaged(&self.log, "the start of the log is missing"))
            }
            (None, _) => Ok(None),
        }
    }

    fn read_checkpoint(&mut self, hint: &Hint) -> Result<()> {
        let suffixes = match hint.parts {
            Some(parts @ 2..) => {
                (1..=parts).map(|part| format!("checkpoint.{part:010}.{parts:010}.parquet")).collect()
            }
            _ => vec!["checkpoint.parquet".to_owned()],
        };
        let mut actions = Vec::new();
        for name in suffixes.iter().map(|suffix| self.file(hint.version, suffix)) {
            actions.extend(
                checkpoint::decode(self.store.require(&name)?).map_err(|e| self.store.damaged(&name, e))?,
            );
        }
        *self =
            Self { checkpointed: Some(hint.version), ..Self::empty(self.store.clone(), self.log.clone()) };
        self.apply(actions, hint.version)
    }

    pub(crate) fn apply(&mut self, mut actions: Vec<Action>, version: Version) -> Result<()> {
        // Removals go first: a file that gets a new vector is removed and added in either order.
        let mut removes: Vec<Remove> = actions.iter_mut().filter_map(|action| action.remove.take()).collect();
        removes.sort_by_key(|remove| remove.deletion_timestamp);
        for remove in removes {
            self.files.remove(&FileId::of(&remove.path));
            if let Some(vector_file) = remove.deletion_vector.as_ref().and_then(|vector| vector.file()) {
                self.retired.insert(vector_file, remove.clone());
            }
            self.retired.insert(decode_path(&remove.path), remove);
        }
        for action in actions {
            if let Some(add) = action.add {
                self.retired.remove(&decode_path(&add.path));
                self.files.insert(FileId::of(&add.path), DataFile::new(add));
            }
            if let Some(metadata) = action.meta_data {
                self.schema = schema::from_json(&metadata.schema_string)
                    .map_err(|e| e.within(self.store.location()))?;
                self.metadata = Some(metadata);
            }
            self.protocol = action.protocol.or(self.protocol.take());
            self.transactions.extend(action.txn.map(|txn| (txn.app_id, txn.version)));
        }
        self.version = Some(version);
        self.check_protocol(false)
    }

    pub(crate) fn check_protocol(&self, writing: bool) -> Result<()> {
        let Some(feature) = self.protocol.as_ref().and_then(|protocol| protocol.unsupported(writing)) else {
            return Ok(());
        };
        let message =
            format!("the table at {} needs Delta's {feature}, which Weir lacks", self.store.location());
        Err(Error::new("delta", message)
            .fix("drop that feature with the tool that turned it on, or use another table"))
    }

    /// Commits the next version. Returns false if another writer took it.
    pub(crate) fn commit(&mut self, operation: &str, actions: Vec<Action>) -> Result<bool> {
        self.commit_saying(operation, None, actions)
    }

    pub(crate) fn commit_saying(
        &mut self,
        operation: &str,
        remark: Option<&str>,
        mut actions: Vec<Action>,
    ) -> Result<bool> {
        self.check_protocol(true)?;
        if crate::files::outlet(&self.store)?.is_some() {
            actions.extend(crate::files::count_loads(self, &actions));
        }
        let mut info = json!({
            "weirChecksum": checksum::BLANK,
            "timestamp": now_ms(),
            "operation": operation,
            "operationParameters": {},
            "engineInfo": concat!("weir/", env!("CARGO_PKG_VERSION")),
            "txnId": uuid::Uuid::new_v4().to_string(),
        });
        remark.inspect(|&remark| info["userMetadata"] = remark.into());
        let mut lines = Vec::new();
        for action in [&Action { commit_info: Some(info), ..Action::default() }].into_iter().chain(&actions) {
            serde_json::to_writer(&mut lines, action).or_bug()?;
            lines.push(b'\n');
        }
        crate::files::reveal(&self.store, &actions)?;
        let version = self.next_version();
        if !self.store.put_if_absent(&self.file(version, "json"), checksum::fill(lines, COMMIT_HEAD.len()))? {
            return Ok(false);
        }
        weir_core::bell::ring();
        self.apply(actions, version).map(|()| true)
    }

    /// Spares the next reader of this snapshot the fetch of a vector that was just written.
    pub(crate) fn remember_deleted(&self, path: &str, rows: RoaringBitmap) {
        if let Some(file) = self.files.get(&FileId::of(path)) {
            file.deleted.get_or_init(|| Arc::new(rows));
        }
    }

    pub(crate) fn checkpoint_if_due(&mut self) -> Result<()> {
        let last = self.checkpointed.map_or(0, |version| version.0);
        self.version.filter(|it| it.0 >= last + CHECKPOINT_EVERY).map_or(Ok(()), |it| self.checkpoint(it))
    }

    /// `version` is the present one.
    pub(crate) fn checkpoint(&mut self, version: Version) -> Result<()> {
        let mut actions = vec![
            Action { protocol: self.protocol.clone(), ..Action::default() },
            Action { meta_data: self.metadata.clone(), ..Action::default() },
        ];
        for (app_id, &version) in &self.transactions {
            actions.push(Action { txn: Some(Txn { app_id: app_id.clone(), version }), ..Action::default() });
        }
        actions.extend(self.ordered_files().into_iter().map(|file| file.add.clone().into_action(false)));
        let mut seen = HashSet::new();
        for remove in
            self.retired.values().filter(|remove| seen.insert((&remove.path, &remove.deletion_vector)))
        {
            actions.push(Action {
                remove: Some(Remove { data_change: false, ..remove.clone() }),
                ..Action::default()
            });
        }
        self.store.put_if_absent(
            &self.file(version, "checkpoint.parquet"),
            checkpoint::encode(&actions).or_bug()?,
        )?;
        self.store.put(
            &self.hint(),
            serde_json::to_vec(&Hint { version, size: actions.len(), parts: None }).or_bug()?,
        )?;
        self.checkpointed = Some(version);
        Ok(())
    }
}
