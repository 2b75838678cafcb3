//! Clusters: the threads and the memory that a group of flows shares.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use weir_core::pool::Pool;
use weir_core::{Error, Located, Options, Result, names, parse_bytes};
use weir_sql::{Body, DEFAULT_CLUSTER, Kind};

use crate::catalog::{Catalog, Entry};

/// Rows in memory, over all tables of a flow.
const MOST_BUFFER_BYTES: usize = 128 << 20;
const LEAST_MEMORY: u64 = 16 << 20;
/// Rows are held while they gather, are sorted and are encoded, and their batches wait in a queue.
const COPIES: usize = 4;

pub struct Size {
    pub threads: usize,
    pub memory: Option<u64>,
}

impl Size {
    pub fn parse(options: &Options) -> Result<Self> {
        options.allow_only(&["threads", "memory"])?;
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        let enough = |text: &str| parse_bytes(text).filter(|&bytes| bytes >= LEAST_MEMORY);
        Ok(Self {
            threads: options.number("threads", 1..=1024)?.map_or_else(cores, |threads| threads as usize),
            memory: options.parsed("memory", "a size of at least 16MB, such as 256MB", enough)?,
        })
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

pub struct Cluster {
    pub pool: Pool,
    memory: Option<u64>,
    flows: AtomicUsize,
}

impl Cluster {
    /// Without a definition, the default one.
    pub fn start(defined: Option<&Entry>) -> Result<Arc<Self>> {
        let (name, size) = match defined.map(|entry| (&entry.definition.name, &entry.definition.body)) {
            Some((name, Body::Cluster(options))) => (name.as_str(), Size::parse(options)?),
            _ => (DEFAULT_CLUSTER, Size::parse(&Options::default())?),
        };
        Ok(Arc::new(Self { pool: Pool::new(name, size.threads)?, memory: size.memory, flows: 1.into() }))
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
