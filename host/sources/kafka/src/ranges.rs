//! Ranges of offsets, as an executor reads them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use weir_core::split::{SPLIT_BYTES, Take};
use weir_core::{Error, Result};

use crate::client::{Client, Polled, Ranges, TIMEOUT};
use crate::config::Config;
use crate::learner::Learner;
use crate::messages::Messages;
use crate::position::Position;

/// A broker that gives nothing for this long is taken to be away.
const SILENCE: Duration = Duration::from_secs(6 * TIMEOUT.as_secs());

#[derive(Clone, Serialize, Deserialize)]
pub struct Split {
    pub ranges: Ranges,
    /// What is known of the messages, and the last ones that are to be read again, to see that they are the same.
    pub known: Position,
    /// The columns by which a tombstone deletes. Without them the messages only serve to learn the columns.
    pub key: Option<Vec<String>>,
    pub batch_rows: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    /// Of the partitions that were read, with what is known now. It may end before the ranges do.
    pub reached: Position,
    /// The partitions that had no more.
    pub ended: BTreeSet<i32>,
    /// The messages were not decoded.
    pub is_new: bool,
    pub bytes: usize,
}

/// Connecting takes longer than reading a few messages, so an executor keeps its clients.
#[derive(Default)]
pub struct Clients(Mutex<Vec<Client>>);

impl Split {
    pub fn read(self, config: &Arc<Config>, clients: &Clients, take: Take) -> Result<Report> {
        let mut learner = Learner::new(config.clone(), Some(&self.known))?;
        let kept = clients.0.lock().pop();
        let mut client = kept.map_or_else(|| Client::connect_for_ranges(config), Ok)?;
        client.partitions()?;
        self.known.check(config, &client, &Ranges::new())?;
        let mut report = self.report();
        let batches = self.fetch(config, &mut client, &mut report)?;
        client.unassign()?;
        clients.0.lock().push(client);
        batches.iter().try_for_each(|messages| learner.learn(messages))?;
        learner.record(&mut report.reached);
        if let Some((table, key)) = learner.table().zip(self.key.as_ref()) {
            for messages in batches.into_iter().filter(|it| it.len() > 0) {
                (learner.job(messages, &table, key).decode)()?.into_iter().try_for_each(&mut *take)?;
            }
        }
        Ok(report)
    }

    fn report(&self) -> Report {
        let offsets = self.ranges.iter().map(|(partition, range)| (*partition, range.start)).collect();
        Report {
            reached: Position { offsets, ..Position::default() },
            ended: BTreeSet::new(),
            is_new: self.key.is_none(),
            bytes: 0,
        }
    }

    fn fetch(&self, config: &Config, client: &mut Client, report: &mut Report) -> Result<Vec<Messages>> {
        let (mut unread, mut unproven): (_, BTreeMap<_, _>) = (self.ranges.clone(), self.known.last.clone());
        let start = |(partition, range): (&i32, &std::ops::Range<i64>)| {
            (*partition, unproven.get(partition).map_or(range.start, |last| last.0))
        };
        client.assign(unread.iter().map(start))?;
        let (mut batches, mut messages, mut heard) = (Vec::new(), Messages::default(), Instant::now());
        while !unread.is_empty() && report.bytes < SPLIT_BYTES as usize {
            let before = messages.size();
            let (partition, next) = match client.poll(TIMEOUT, &mut messages)? {
                Polled::Nothing if heard.elapsed() < SILENCE => continue,
                Polled::Nothing => {
                    return Err(Error::retry(
                        "connect",
                        format!("Kafka has stopped sending `{}`", config.topic.value),
                    ));
                }
                Polled::End(partition) => {
                    report.ended.extend(unread.contains_key(&partition).then_some(partition));
                    // This is past the marks of transactions.
                    (
                        partition,
                        client.reached()?.into_iter().find(|it| it.0 == partition).map_or(0, |it| it.1),
                    )
                }
                Polled::Message => {
                    let Some(message) = messages.all.last() else { continue };
                    let (partition, last) = (message.partition, (message.offset, message.time));
                    if unproven.remove(&partition).is_some_and(|known| known.0 == last.0 && known != last) {
                        return Err(config.made_anew(partition, last.0));
                    }
                    if unread.get(&partition).is_some_and(|range| range.contains(&last.0)) {
                        report.reached.last.insert(partition, last);
                        report.bytes += messages.size() - before;
                    } else {
                        messages.pop(before);
                    }
                    (partition, last.0 + 1)
                }
            };
            heard = Instant::now();
            if let Some(range) = unread.get(&partition) {
                report.reached.offsets.entry(partition).and_modify(|own| *own = next.clamp(*own, range.end));
                if next >= range.end || report.ended.contains(&partition) {
                    unread.remove(&partition);
                    client.leave(partition)?;
                }
            }
            if messages.len() >= self.batch_rows || messages.size() >= crate::reader::JOB_BYTES {
                batches.push(std::mem::take(&mut messages));
            }
        }
        batches.push(messages);
        Ok(batches)
    }
}
