//! Reads every partition of a topic from the offsets of a position.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use weir_core::source::{Backlog, Boundary, Event, ReadRequest, Reader, TableState, TableStatus};
use weir_core::{Error, Result, ResultExt};

use crate::client::{Client, Polled};
use crate::config::Config;
use crate::learner::Learner;
use crate::messages::{Message, Messages};
use crate::position::Position;

const JOB_BYTES: usize = 4 << 20;
/// Of messages that give no columns, and so wait for one that does.
const MOST_WAITING_BYTES: usize = 64 << 20;
/// How often new partitions are looked for.
const REVIEW_EVERY: Duration = Duration::from_secs(9);

pub struct TopicReader {
    config: Arc<Config>,
    request: ReadRequest,
    client: Client,
    learner: Learner,
    /// As of the last boundary.
    position: Position,
    gathered: Messages,
    events: VecDeque<Event>,
    /// What each partition had to read when the flow started, until that is read.
    backlog: BTreeMap<i32, Range<i64>>,
    backlog_size: i64,
    /// The partitions whose last message is being read again, to see that it is the same.
    unproven: BTreeSet<i32>,
    caught_up: bool,
    /// The time of the last message, if more were coming.
    behind_since: Option<i64>,
    reviewed: Instant,
}

impl TopicReader {
    pub fn open(config: Arc<Config>, request: ReadRequest) -> Result<Self> {
        let (mut client, known) =
            (Client::connect(&config)?, Position::parse(&config, request.position.as_ref())?);
        let (ranges, is_new) = (client.ranges()?, known.is_none());
        known.as_ref().map(|known| known.check(&config, &client, &ranges)).transpose()?;
        let learner = Learner::new(config.clone(), known.as_ref())?;
        let mut position = known.unwrap_or_default();
        (position.topic, position.cluster) = (config.topic.value.clone(), client.cluster());
        let skips = is_new && config.latest && !request.from_start;
        let (mut backlog, mut starts, mut unproven) = (BTreeMap::new(), Vec::new(), BTreeSet::new());
        for (partition, range) in ranges {
            let next =
                *position.offsets.entry(partition).or_insert(if skips { range.end } else { range.start });
            backlog.extend((next < range.end).then_some((partition, next..range.end)));
            let last = position.last.get(&partition).map(|last| last.0).filter(|last| range.contains(last));
            unproven.extend(last.map(|_| partition));
            starts.push((partition, last.unwrap_or(next)));
        }
        client.assign(starts.into_iter())?;
        learner.table().map(|table| (request.announce)(&table)).transpose()?;
        let mut reader = Self {
            backlog_size: backlog.values().map(|range| range.end - range.start).sum(),
            config,
            request,
            client,
            learner,
            position,
            gathered: Messages::default(),
            events: VecDeque::new(),
            backlog,
            unproven,
            caught_up: false,
            behind_since: None,
            reviewed: Instant::now(),
        };
        reader.boundary(skips)?;
        Ok(reader)
    }

    fn boundary(&mut self, urgent: bool) -> Result<()> {
        self.learner.record(&mut self.position);
        let mut status = TableStatus::new(self.config.topic.as_str(), TableState::Incremental);
        status.behind_since = self.behind_since;
        if self.gathered.len() > 0 {
            status.warnings.push(format!(
                "no message of `{}` so far gives columns or a key, so they wait; check 'kafka.format', or declare the columns",
                self.config.topic.value
            ));
        }
        let position = serde_json::to_value(&self.position).or_bug()?;
        self.events.push_back(Event::Boundary(Boundary {
            position,
            state: Vec::new(),
            tables: vec![status],
            urgent,
        }));
        Ok(())
    }

    fn find_new_partitions(&mut self) -> Result<()> {
        for partition in self.client.partitions()? {
            if !self.position.offsets.contains_key(&partition) {
                let first = self.client.range(partition)?.start;
                self.client.assign([(partition, first)].into_iter())?;
                self.position.offsets.insert(partition, first);
            }
        }
        self.reviewed = Instant::now();
        Ok(())
    }

    /// Takes back the message that has just come, if it was read before.
    fn prove(&mut self) -> Result<()> {
        let is_old = |it: &mut Message| {
            self.unproven.remove(&it.partition) && it.offset < self.position.offsets[&it.partition]
        };
        match self.gathered.all.pop_if(is_old) {
            Some(Message { partition, offset, time, .. }) if self.position.last[&partition] != (offset, time) => Err(self.config.lost(format_args!(
                "offset {offset} of partition {partition} is not the message that was read there, so the topic was made anew"
            ))),
            _ => Ok(()),
        }
    }

    /// Says whether anything came, and whether more is waiting.
    fn gather(&mut self, wait: Duration) -> Result<(bool, bool)> {
        let (count, size) = (self.gathered.len(), self.gathered.size());
        let mut first: Option<Instant> = None;
        while self.gathered.len() - count < self.request.batch_rows && self.gathered.size() - size < JOB_BYTES
        {
            let left = first.map_or(wait, |first| self.request.gather.saturating_sub(first.elapsed()));
            match self.client.poll(left, &mut self.gathered)? {
                Polled::Message if self.unproven.is_empty() => {}
                Polled::Message => self.prove()?,
                Polled::End(partition) => drop(self.backlog.remove(&partition)),
                Polled::Nothing => return Ok((first.is_some(), false)),
            }
            first.get_or_insert_with(Instant::now);
        }
        Ok((true, true))
    }

    fn step(&mut self, wait: Duration) -> Result<()> {
        if self.backlog.is_empty() && !std::mem::replace(&mut self.caught_up, true) {
            self.events.push_back(Event::CaughtUp);
            return Ok(());
        }
        if self.reviewed.elapsed() >= REVIEW_EVERY {
            self.find_new_partitions()?;
        }
        let (came, more) = self.gather(wait)?;
        if !came && self.behind_since.is_none() {
            return Ok(());
        }
        self.behind_since = self.gathered.all.last().and_then(|last| last.time).filter(|_| more);
        self.learner.learn(&self.gathered)?;
        let mut reached = self.client.reached()?;
        reached.extend(self.gathered.all.iter().map(|it| (it.partition, it.offset + 1)));
        match self.learner.table() {
            _ if self.gathered.len() == 0 => {}
            Some(table) => {
                let key = (self.request.announce)(&table)?;
                self.position
                    .last
                    .extend(self.gathered.all.iter().map(|it| (it.partition, (it.offset, it.time))));
                let job = self.learner.job(std::mem::take(&mut self.gathered), &table, &key);
                self.events.push_back(Event::Job(job));
            }
            None if self.gathered.size() < MOST_WAITING_BYTES => return self.boundary(false),
            None => {
                let message = format!("no columns can be inferred from `{}`", self.config.topic.value);
                return Err(
                    Error::new("kafka", message).fix("check 'kafka.format', or declare the source's columns")
                );
            }
        }
        for (partition, offset) in reached {
            self.position.offsets.entry(partition).and_modify(|next| *next = offset.max(*next));
        }
        self.backlog.retain(|partition, unread| {
            unread.start = self.position.offsets[partition];
            !unread.is_empty()
        });
        self.boundary(false)
    }
}

impl Reader for TopicReader {
    fn next(&mut self, wait: Duration) -> Result<Event> {
        if self.events.is_empty() {
            self.step(wait)?;
        }
        Ok(self.events.pop_front().unwrap_or(Event::Nothing))
    }

    fn backlog(&self) -> Option<Backlog> {
        let left: i64 = self.backlog.values().map(|range| range.end - range.start).sum();
        (left > 0).then(|| Backlog {
            what: "the backlog".into(),
            done: 1.0 - left as f64 / self.backlog_size as f64,
        })
    }

    fn acknowledge(&mut self, position: &serde_json::Value) -> Result<()> {
        Position::parse(&self.config, Some(position))?.map_or(Ok(()), |it| self.client.commit(&it.offsets))
    }
}
