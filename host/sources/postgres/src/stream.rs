//! The replication connection, and the changes that are gathered from it for one job.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use weir_core::Result;
use weir_core::source::Job;

use crate::config::Config;
use crate::decode::{Moment, Rows, Shape};
use crate::position::{Position, lsn_text};
use crate::refetch::{Lookup, Refetcher};
use crate::values::EPOCH_MICROS;
use crate::wire::{Connection, Fields, garbled, identifier, literal};

const JOB_BYTES: usize = 2 << 20;

#[derive(Clone, PartialEq)]
pub struct StreamField {
    /// Deletes carry it.
    pub identifies: bool,
    pub name: String,
    pub type_oid: u32,
    pub type_modifier: i32,
}

pub enum Message<'a> {
    Begin {
        commit: u64,
        time: i64,
        transaction: u32,
    },
    Commit {
        end: u64,
    },
    Relation {
        oid: u32,
        fields: Vec<StreamField>,
    },
    Change {
        tag: u8,
        oid: u32,
        tuples: &'a [u8],
    },
    Truncate {
        oids: Vec<u32>,
    },
    /// Every transaction that committed before `end` has been sent.
    Keepalive {
        end: u64,
    },
    Other,
}

pub struct Stream {
    connection: Connection,
    acknowledged: u64,
    /// The server answers each report, unless it hangs or is deep in a transaction that it does not send.
    pub quiet_since: Option<Instant>,
}

impl Stream {
    pub fn start(config: &Config, position: &Position, gather: Duration) -> Result<Self> {
        let mut connection = Connection::open(&config.address()?, true)?;
        let (slot, lsn, publication) =
            (&config.own_name, lsn_text(position.lsn), literal(&identifier(&position.publication)));
        connection.start(&format!(
            "START_REPLICATION SLOT {slot} LOGICAL {lsn} (proto_version '1', publication_names {publication})"
        ))?;
        while connection.next_message()?.0 != b'W' {}
        // Postgres sends each change by itself, and spends half its time on that unless they back up.
        connection.paced().pause = config.poll.unwrap_or(gather / 2);
        Ok(Self { connection, acknowledged: 0, quiet_since: None })
    }

    #[inline]
    pub fn receive(&mut self, wait: Duration) -> Result<Option<Message<'_>>> {
        let received = self.connection.receive(Some(wait))?;
        self.quiet_since = received.is_none().then(|| self.quiet_since.unwrap_or_else(Instant::now));
        let mut fields = match received {
            None => return Ok(None),
            Some((b'd', body)) => Fields(body),
            Some((b'c' | b'C', _)) => {
                return Err(weir_core::Error::retry("connect", "the server ended the stream of changes"));
            }
            Some(_) => return Ok(Some(Message::Other)),
        };
        if fields.u8()? == b'k' {
            return Ok(Some(Message::Keepalive { end: fields.u64()? }));
        }
        fields.array::<24>()?;
        Ok(Some(match fields.u8()? {
            tag @ (b'I' | b'U' | b'D') => Message::Change { tag, oid: fields.u32()?, tuples: fields.0 },
            b'B' => Message::Begin {
                commit: fields.u64()?,
                time: fields.u64()? as i64 + EPOCH_MICROS,
                transaction: fields.u32()?,
            },
            b'C' => fields.array::<9>().and_then(|_| fields.u64()).map(|end| Message::Commit { end })?,
            b'R' => {
                let (oid, _, _, _, count) =
                    (fields.u32()?, fields.text()?, fields.text()?, fields.u8()?, fields.i16()?);
                let field = |_| {
                    Ok(StreamField {
                        identifies: fields.u8()? & 1 == 1,
                        name: fields.text()?,
                        type_oid: fields.u32()?,
                        type_modifier: fields.u32()? as i32,
                    })
                };
                Message::Relation { oid, fields: (0..count).map(field).collect::<Result<_>>()? }
            }
            b'T' => {
                let (count, _) = (fields.u32()?, fields.u8()?);
                Message::Truncate { oids: (0..count).map(|_| fields.u32()).collect::<Result<_>>()? }
            }
            b'Y' | b'O' | b'M' => Message::Other,
            _ => return Err(garbled()),
        }))
    }

    /// Lets the server forget what lies before `durable`, and asks how far it has come.
    pub fn report(&mut self, durable: u64) -> Result<()> {
        self.acknowledged = self.acknowledged.max(durable);
        let (lsn, now) =
            (self.acknowledged.to_be_bytes(), chrono::Utc::now().timestamp_micros() - EPOCH_MICROS);
        self.connection.send(b"d", &[b"r", &lsn, &lsn, &lsn, &now.to_be_bytes(), &[1]])
    }
}

impl Drop for Stream {
    /// Waits a moment for the server to take the last report and let go of the slot.
    fn drop(&mut self) {
        let (wait, started) = (Duration::from_millis(500), Instant::now());
        self.connection.paced().pause = Duration::ZERO;
        if self.connection.send(b"c", &[]).is_ok() {
            while started.elapsed() < wait
                && self
                    .connection
                    .receive(Some(wait))
                    .is_ok_and(|next| next.is_some_and(|(tag, _)| tag != b'Z'))
            {}
        }
    }
}

/// How the fields of a table or partition in the stream map to a shape's columns.
pub struct Binding {
    pub shape: Arc<Shape>,
    pub targets: Vec<usize>,
}

struct Change {
    binding: usize,
    tag: u8,
    tuples: Range<usize>,
    at: Moment,
}

#[derive(Default)]
pub struct Gathered {
    bytes: Vec<u8>,
    bindings: Vec<Arc<Binding>>,
    changes: Vec<Change>,
    transactions: Vec<u32>,
}

impl Gathered {
    #[inline]
    pub fn push(&mut self, binding: &Arc<Binding>, tag: u8, tuples: &[u8], at: Moment, transaction: u32) {
        let known = self.bindings.iter().rposition(|known| Arc::ptr_eq(known, binding));
        let index = known.unwrap_or(self.bindings.len());
        self.bindings.extend(known.is_none().then(|| binding.clone()));
        self.changes.push(Change {
            binding: index,
            tag,
            tuples: self.bytes.len()..self.bytes.len() + tuples.len(),
            at,
        });
        self.bytes.extend_from_slice(tuples);
        if self.transactions.last() != Some(&transaction) {
            self.transactions.push(transaction);
        }
    }

    /// How much of a job it is, where 1 is a whole one.
    #[inline]
    pub fn fullness(&self, batch_rows: usize) -> f32 {
        (self.changes.len() as f32 / batch_rows as f32).max(self.bytes.len() as f32 / JOB_BYTES as f32)
    }

    pub fn take_job(&mut self, lookup: &Arc<Lookup>) -> Option<Job> {
        if self.changes.is_empty() {
            return None;
        }
        let next = Self { bytes: Vec::with_capacity(self.bytes.len()), ..Self::default() };
        let (gathered, lookup) = (std::mem::replace(self, next), lookup.clone());
        Some(Job {
            rows: gathered.changes.len(),
            bytes: gathered.bytes.len(),
            decode: Box::new(move || gathered.decode(&lookup)),
        })
    }

    /// A batch for each table, and a new one where a table's columns change.
    fn decode(&self, lookup: &Arc<Lookup>) -> Result<Vec<weir_core::Changes>> {
        let mut batches: Vec<(&Arc<Shape>, Rows)> = Vec::new();
        for same in self.changes.chunk_by(|a, b| a.binding == b.binding) {
            let Binding { shape, targets } = &*self.bindings[same[0].binding];
            let last = batches.iter().rposition(|(known, _)| known.name == shape.name);
            let index = last
                .filter(|&last| Arc::ptr_eq(batches[last].0, shape) || batches[last].0.schema == shape.schema)
                .unwrap_or(batches.len());
            if index == batches.len() {
                batches.push((shape, Rows::new(shape, self.changes.len() / self.bindings.len())));
            }
            for change in same {
                batches[index].1.push_change(
                    change.tag,
                    Fields(&self.bytes[change.tuples.clone()]),
                    targets,
                    change.at,
                )?;
            }
        }
        let finish = |(shape, rows): (&Arc<Shape>, Rows)| {
            let mut changes = rows.finish()?;
            if !changes.unchanged.is_empty() && !shape.key.is_empty() {
                changes.refetch = Some(Arc::new(Refetcher {
                    lookup: lookup.clone(),
                    shape: shape.clone(),
                    transactions: self.transactions.clone(),
                }));
            }
            Ok(changes)
        };
        batches.into_iter().map(finish).collect()
    }
}
