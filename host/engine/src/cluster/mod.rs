//! Clusters: the threads and the memory that a group of flows shares, and the executors that it may have.

mod listing;
pub mod remote;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use weir_core::pool::Pool;
use weir_core::{Error, Located, Options, Result, names, parse_bytes};
use weir_sql::{Body, ClusterType, DEFAULT_CLUSTER, Kind};

use self::remote::Scheduler;
use crate::catalog::{Catalog, Entry};

/// Rows in memory, over all tables of a flow.
const MOST_BUFFER_BYTES: usize = 128 << 20;
const LEAST_MEMORY: u64 = 16 << 20;
/// Rows are held while they gather, are sorted and are encoded, and their batches wait in a queue.
const COPIES: usize = 4;
const SCHEDULER: &str = "scheduler";
const EXAMPLE: &str = "df://host:50050";

pub struct Size {
    pub threads: usize,
    pub memory: Option<u64>,
}

impl Size {
    pub fn parse(kind: ClusterType, options: &Options) -> Result<Self> {
        options.allow_only(&["threads", "memory", SCHEDULER])?;
        if let Some(setting) = options.find(SCHEDULER).filter(|_| kind == ClusterType::Local) {
            let error = Error::new("bad-option", format!("a local cluster has no '{SCHEDULER}'"));
            return Err(error.at(&setting.key.place).fix("remove it, or write TYPE = 'BALLISTA'"));
        }
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        let enough = |text: &str| parse_bytes(text).filter(|&bytes| bytes >= LEAST_MEMORY);
        Ok(Self {
            threads: options.number("threads", 1..=1024)?.map_or_else(cores, |threads| threads as usize),
            memory: options.parsed("memory", "a size of at least 16MB, such as 256MB", enough)?,
        })
    }
}

/// Checks a definition, without I/O.
pub fn validate(name: &Located, kind: ClusterType, options: &Options) -> Result<()> {
    refuse_default(Kind::Cluster, name)?;
    Size::parse(kind, options)?;
    if kind == ClusterType::Local {
        return Ok(());
    }
    options.expect(SCHEDULER, EXAMPLE, &name.place)?;
    if let Some(setting) = options.find(SCHEDULER).filter(|it| it.value.contains(['@', '='])) {
        let error = Error::new("bad-option", format!("'{SCHEDULER}' takes no login and no parameters"));
        return Err(error.at(&setting.value.place).fix(format!("give an address such as '{EXAMPLE}'")));
    }
    match (Ballista { name: name.value.clone(), options: options.clone() }).address() {
        Err(error) if error.code != "environment" => Err(error),
        _ => remote::connector().map(drop).map_err(|error| error.at(&name.place)),
    }
}

pub fn refuse_default(kind: Kind, name: &Located) -> Result<()> {
    if kind != Kind::Cluster || !names::same(name, DEFAULT_CLUSTER) {
        return Ok(());
    }
    let error = Error::new("name", format!("the cluster `{DEFAULT_CLUSTER}` always exists, as it is"));
    Err(error.at(&name.place).fix("create another, and move flows there with ALTER FLOW … SET CLUSTER"))
}

/// The cluster that a flow names, unless it is in the default one.
pub fn of_flow<'a>(catalog: &'a Catalog, flow: &Entry) -> Option<&'a Entry> {
    let (kind, name) = flow.definition.references().into_iter().find(|(kind, _)| *kind == Kind::Cluster)?;
    catalog.find(kind, name)
}

/// That of a job's cluster, in lower case.
pub fn name_of(job: &Entry) -> String {
    let named = job.definition.references().into_iter().find(|(kind, _)| *kind == Kind::Cluster);
    named.map_or(DEFAULT_CLUSTER.into(), |(_, name)| name.to_lowercase())
}

pub fn is_remote(cluster: &Entry) -> bool {
    matches!(cluster.definition.body, Body::Cluster(ClusterType::Ballista, _))
}

/// A cluster with executors, as it is defined.
pub struct Ballista {
    pub name: String,
    options: Options,
}

impl Ballista {
    fn address(&self) -> Result<String> {
        let parse = |text: &str| remote::parse_address(text).map(str::to_owned);
        let address = self.options.parsed(SCHEDULER, &format!("an address such as '{EXAMPLE}'"), parse)?;
        address.ok_or_else(|| Error::bug("a cluster without a scheduler"))
    }

    pub fn connect(&self) -> Result<Arc<dyn Scheduler>> {
        remote::connector()?(&self.address()?)
    }
}

pub struct Cluster {
    pub pool: Pool,
    pub ballista: Option<Ballista>,
    memory: Option<u64>,
    flows: AtomicUsize,
}

impl Cluster {
    /// Without a definition, the default one.
    pub fn start(defined: Option<&Entry>) -> Result<Self> {
        let none = Options::default();
        let (name, kind, options) =
            match defined.map(|entry| (&entry.definition.name, &entry.definition.body)) {
                Some((name, Body::Cluster(kind, options))) => (name.as_str(), *kind, options),
                _ => (DEFAULT_CLUSTER, ClusterType::Local, &none),
            };
        let Size { threads, memory } = Size::parse(kind, options)?;
        let ballista =
            (kind == ClusterType::Ballista).then(|| Ballista { name: name.into(), options: options.clone() });
        Ok(Self { pool: Pool::new(name, threads)?, ballista, memory, flows: 1.into() })
    }

    pub fn share_among(&self, flows: usize) {
        self.flows.store(flows.max(1), Ordering::Relaxed);
    }

    /// How many bytes of rows one flow may gather before it writes some.
    pub fn buffer_bytes(&self) -> usize {
        let share = |memory: u64| memory as usize / COPIES / self.flows.load(Ordering::Relaxed);
        self.memory.map_or(MOST_BUFFER_BYTES, share).min(MOST_BUFFER_BYTES)
    }
}
