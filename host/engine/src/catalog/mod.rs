//! The catalog: every definition, as numbered snapshots in the lake.

mod alter;
mod apply;
pub mod dataflows;
pub mod difference;
mod files;
pub mod order;
pub mod plugins;
mod proposal;
mod revisions;
pub mod secrets;

use std::collections::BTreeMap;

use ring::hmac;
use serde::{Deserialize, Serialize};
use weir_core::{Error, KeyHasher, Located, Result, ResultExt, names};
use weir_dms::resources::Resource;
use weir_lake::{Snapshot, Store, SyncNumber};
use weir_sql::{Body, DEFAULT_CLUSTER, Definition, Kind, Statement};

use self::order::Order;
use crate::numbered::Numbered;
use crate::views::binding::Bound;

/// Stands for `SWAP` in a table's transactions.
pub const SWAP_WRITER: &str = "swaps";

/// What Weir has worked out about an object, beside its text.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Notes {
    /// Of a view or a sink.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bound: Option<Bound>,
    /// It is a table that a sink has created, or a source's intake.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub implied: bool,
    /// A flow's definition before its last rebuild.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub former: Option<String>,
    /// Of a table that was swapped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopts: Option<Adoption>,
    /// If it comes from a resource file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resource: Option<Resource>,
    /// The definition that a dataflow takes when it is next cleaned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub awaits_restart: Option<String>,
}

/// The branch that has a table's new rows, and the number of that swap.
#[derive(Clone, Serialize, Deserialize)]
pub struct Adoption {
    pub branch: String,
    pub number: SyncNumber,
}

impl Adoption {
    pub fn is_done(&self, table: &Snapshot) -> bool {
        table.published(SWAP_WRITER) >= self.number
    }
}

#[derive(Clone)]
pub struct Entry {
    /// Stays while the object is replaced, and is new after it was dropped.
    pub id: String,
    pub version: u64,
    pub definition: Definition,
    /// Its text in the project's files when it was last applied, if it came from there.
    pub applied: Option<String>,
    /// How often each source table of a flow has been told to restart.
    pub restarts: BTreeMap<String, u64>,
    pub paused: bool,
    /// Oldest first: the last that a flow was given, and any that it may not have carried out.
    pub orders: Vec<Order>,
    pub notes: Notes,
}

impl Entry {
    pub fn last_order(&self) -> u64 {
        self.orders.last().map_or(0, |order| order.number)
    }
}

#[derive(Serialize, Deserialize)]
struct StoredEntry {
    id: String,
    version: u64,
    text: String,
    applied: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    restarts: BTreeMap<String, u64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    paused: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    orders: Vec<Order>,
    #[serde(flatten)]
    notes: Notes,
}

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    key_secret: uuid::Bytes,
    #[serde(default)]
    committed_at: Option<i64>,
    objects: Vec<StoredEntry>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    plugins: Vec<plugins::Record>,
}

#[derive(Clone)]
pub struct Catalog {
    log: Numbered,
    number: u64,
    /// In microseconds. Early snapshots do not say.
    committed_at: Option<i64>,
    /// Keys every hash of a record key in this lake.
    key_secret: [u8; 16],
    pub entries: Vec<Entry>,
    pub plugins: Vec<plugins::Record>,
    /// The plugins' files, by their hashes.
    pub files: Store,
}

/// From the text that the catalog keeps of it.
pub fn read_definition(text: &str) -> Result<Definition> {
    match weir_sql::parse_stored(text)?.pop().map(|it| it.value) {
        Some(Statement::Create(definition, _)) => Ok(definition),
        _ => Err(Error::new("damaged", "an entry of the catalog is not a definition")),
    }
}

impl Catalog {
    pub fn load(lake: &Store) -> Result<Self> {
        let log = Numbered(lake.child("_weir/catalog")?);
        let fresh = || (0, Stored { key_secret: uuid::Uuid::new_v4().into_bytes(), ..Stored::default() });
        let latest = match log.latest()? {
            // A flow's files come after the first catalog, which may be newer than the first look.
            None if lake.has_folder("_weir/flows")? => {
                log.latest()?.ok_or_else(|| lake.damaged("_weir/catalog", "it is missing"))?
            }
            latest => latest.unwrap_or_else(fresh),
        };
        Self::of(log, latest, lake.child("_weir/plugins")?)
    }

    /// As it was with this number.
    pub fn load_at(lake: &Store, number: u64) -> Result<Self> {
        let log = Numbered(lake.child("_weir/catalog")?);
        Self::of(log.clone(), (number, log.get(number)?), lake.child("_weir/plugins")?)
    }

    pub fn number(&self) -> u64 {
        self.number
    }

    /// Only those who can read the lake can make or read its tasks.
    pub fn task_secret(&self) -> [u8; 32] {
        let signed = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &self.key_secret), b"tasks");
        std::array::from_fn(|place| signed.as_ref()[place])
    }

    fn earlier(&self, number: u64) -> Result<Self> {
        Self::of(self.log.clone(), (number, self.log.get(number)?), self.files.clone())
    }

    fn of(log: Numbered, (number, stored): (u64, Stored), files: Store) -> Result<Self> {
        let Stored { key_secret, committed_at, objects, plugins } = stored;
        let entry = |StoredEntry { id, version, text, applied, restarts, paused, orders, notes }| {
            Ok(Entry {
                id,
                version,
                definition: read_definition(&text)?,
                applied,
                restarts,
                paused,
                orders,
                notes,
            })
        };
        let entries = objects.into_iter().map(entry).collect::<Result<_>>()?;
        Ok(Self { log, number, committed_at, key_secret, entries, plugins, files })
    }

    pub fn make_durable(&self) -> Result<()> {
        self.log.make_durable()
    }

    pub fn is_outdated(&self) -> Result<bool> {
        self.log.exists(self.number + 1)
    }

    /// Stores this as the successor of what was loaded. Returns false if someone else was first.
    pub fn commit(&mut self) -> Result<bool> {
        let stored = |entry: &Entry| {
            let (id, text, applied) = (entry.id.clone(), entry.definition.to_string(), entry.applied.clone());
            // What could not be read back must not be stored.
            weir_sql::parse_stored(&text).or_bug().map(|_| StoredEntry {
                id,
                version: entry.version,
                text,
                applied,
                restarts: entry.restarts.clone(),
                paused: entry.paused,
                orders: entry.orders.clone(),
                notes: entry.notes.clone(),
            })
        };
        let objects = self.entries.iter().map(stored).collect::<Result<_>>()?;
        self.store_new_plugins()?;
        (self.number, self.committed_at) = (self.number + 1, Some(chrono::Utc::now().timestamp_micros()));
        let Self { key_secret, committed_at, .. } = *self;
        self.log
            .put(self.number, &Stored { key_secret, committed_at, objects, plugins: self.plugins.clone() })
    }

    pub fn hasher(&self) -> KeyHasher {
        KeyHasher::new(self.key_secret)
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(move |entry| entry.definition.kind() == kind)
    }

    /// What runs: flows, views, and tables with their sinks.
    pub fn jobs(&self) -> impl Iterator<Item = &Entry> {
        self.entries
            .iter()
            .filter(|entry| matches!(entry.definition.kind(), Kind::Flow | Kind::View | Kind::Table))
    }

    pub fn find(&self, kind: Kind, name: &str) -> Option<&Entry> {
        self.all(kind).find(|entry| names::same(&entry.definition.name, name))
    }

    pub fn require(&self, kind: Kind, name: &Located) -> Result<&Entry> {
        let known = self.all(kind).map(|entry| entry.definition.name.as_str());
        let known = known.chain((kind == Kind::Cluster).then_some(DEFAULT_CLUSTER));
        self.find(kind, name).ok_or_else(|| Error::unknown(kind.name(), name, known).at(&name.place))
    }

    pub fn by_id(&self, id: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.id == id)
    }

    pub fn by_id_mut(&mut self, id: &str) -> Result<&mut Entry> {
        self.entries.iter_mut().find(|entry| entry.id == id).ok_or_else(|| Error::bug("an entry vanished"))
    }

    /// Adds or replaces a definition.
    pub fn put(&mut self, definition: Definition) -> &mut Entry {
        let same = |entry: &Entry| {
            entry.definition.kind() == definition.kind()
                && names::same(&entry.definition.name, &definition.name)
        };
        let index = self.entries.iter().position(same).unwrap_or(self.entries.len());
        match self.entries.get_mut(index) {
            Some(entry) => {
                entry.version += u64::from(entry.definition.to_string() != definition.to_string());
                let sql = |definition: &Definition| definition.query().map(|it| it.query.value.clone());
                entry.notes.bound.take_if(|_| sql(&entry.definition) != sql(&definition));
                entry.definition = definition;
            }
            None => self.entries.push(Entry {
                id: uuid::Uuid::new_v4().simple().to_string(),
                version: 1,
                definition,
                applied: None,
                restarts: BTreeMap::new(),
                paused: false,
                orders: Vec::new(),
                notes: Notes::default(),
            }),
        }
        &mut self.entries[index]
    }

    /// The flows that name `entry`, or it alone if it is a flow.
    pub fn flows_of<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = &'a Entry> {
        let Definition { name, body } = &entry.definition;
        self.all(Kind::Flow).filter(move |flow| match body {
            Body::Flow(_) => flow.id == entry.id,
            _ => flow
                .definition
                .references()
                .iter()
                .any(|(kind, used)| *kind == entry.definition.kind() && names::same(used, name)),
        })
    }

    /// Changes whenever a job or anything that it names does.
    pub fn fingerprint(&self, job: &Entry) -> String {
        let (members, used) = (self.members_of(job), job.definition.references().into_iter());
        let sources =
            members.iter().flat_map(|it| it.origins()).filter_map(|it| Some((Kind::Source, it.source()?)));
        let used = used.map(|(kind, name)| (kind, name.as_str())).chain(sources);
        let used = used.filter_map(|(kind, name)| self.find(kind, name));
        let version = |it: &Entry| match &it.notes.bound {
            Some(bound) => format!("{}@{} {bound:?} ", it.id, it.version),
            None => format!("{}@{} ", it.id, it.version),
        };
        let logic = || [job].into_iter().chain(members.iter().copied());
        let versions: String = logic().chain(used).map(version).collect();
        let plugins: String = logic().flat_map(|it| self.plugins_of(it)).map(|it| it.fingerprint()).collect();
        format!(
            "{versions}{plugins}{} {} {}",
            job.restarts.values().sum::<u64>(),
            job.paused,
            job.last_order()
        )
    }
}
