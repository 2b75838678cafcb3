//! Reads every partition of a topic from the offsets of a position.

use std::collections::btree_map::Entry;
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use weir_core::source::{Backlog, Boundary, Event, ReadRequest, Reader, TableState, TableStatus};
use weir_core::{Error, Result, ResultExt};

use crate::client::{Client, Polled, REVIEW_EVERY, Ranges};
use crate::config::Config;
use crate::learner::Learner;
use crate::lookout::{Lookout, Watch};
use crate::messages::{Message, Messages};
use crate::position::Position;

pub const JOB_BYTES: usize = 4 << 20;
/// Of messages that give no columns, and so wait for one that does.
const MOST_WAITING_BYTES: usize = 64 << 20;
/// A flow that has read nothing for this long may leave its topic to the lookout.
const REST_AFTER: Duration = Duration::from_secs(10);

pub struct TopicReader {
    config: Arc<Config>,
    request: ReadRequest,
    /// None while the flow rests.
    client: Option<Client>,
    lookout: Arc<Lookout>,
    watch: Option<Watch>,
    idle_since: Instant,
    learner: Learner,
    /// As of the last boundary.
    position: Position,
    gathered: Messages,
    events: VecDeque<Event>,
    /// What each partition had to read when the flow started, until that is read.
    backlog: Ranges,
    backlog_size: i64,
    /// The partitions whose last message is being read again, to see that it is the same.
    unproven: BTreeSet<i32>,
    caught_up: bool,
    /// The time of the last message, if more were coming.
    behind_since: Option<i64>,
    reviewed: Instant,
}

impl Config {
    pub fn made_anew(&self, partition: i32, offset: i64) -> Error {
        self.lost(format_args!(
            "offset {offset} of partition {partition} is not the message that was read there, so the topic was made anew"
        ))
    }

    pub fn no_columns(&self) -> Error {
        Error::new("kafka", format!("no columns can be inferred from `{}`", self.topic.value))
            .fix("check 'kafka.format', or declare the source's columns")
    }
}

/// `waits`: messages wait for one that gives columns.
pub fn boundary(
    config: &Config,
    position: &Position,
    behind_since: Option<i64>,
    waits: bool,
    urgent: bool,
) -> Result<Event> {
    let mut status = TableStatus::new(config.topic.as_str(), TableState::Incremental);
    status.behind_since = behind_since;
    if waits {
        status.warnings.push(format!(
            "no message of `{}` so far gives columns or a key, so they wait; check 'kafka.format', or declare the columns",
            config.topic.value
        ));
    }
    let position = serde_json::to_value(position).or_bug()?;
    Ok(Event::Boundary(Boundary { position, state: Vec::new(), tables: vec![status], urgent }))
}

/// `size` is the number of offsets that `unread` had at first.
pub fn backlog(unread: &Ranges, size: i64) -> Option<Backlog> {
    let left: i64 = unread.values().map(|range| range.end - range.start).sum();
    (left > 0).then(|| Backlog { what: "the backlog".into(), done: 1.0 - left as f64 / size as f64 })
}

impl TopicReader {
    pub fn open(config: Arc<Config>, request: ReadRequest) -> Result<Self> {
        let known = Position::parse(&config, request.position.as_ref())?;
        let skips = known.is_none() && config.latest && !request.from_start;
        let mut reader = Self {
            client: None,
            lookout: Lookout::of(&config)?,
            watch: None,
            idle_since: Instant::now(),
            learner: Learner::new(config.clone(), known.as_ref())?,
            position: known.unwrap_or_default(),
            config,
            request,
            gathered: Messages::default(),
            events: VecDeque::new(),
            backlog: Ranges::new(),
            backlog_size: 0,
            unproven: BTreeSet::new(),
            caught_up: false,
            behind_since: None,
            reviewed: Instant::now(),
        };
        let (client, backlog) = reader.connect(skips)?;
        reader.backlog_size = backlog.values().map(|range| range.end - range.start).sum();
        (reader.client, reader.backlog) = (Some(client), backlog);
        reader.learner.table().map(|table| (reader.request.announce)(&table)).transpose()?;
        reader.boundary(skips)?;
        Ok(reader)
    }

    /// Gives a client that reads on from the position, and what it has to read.
    fn connect(&mut self, skips: bool) -> Result<(Client, Ranges)> {
        let (mut client, position) = (Client::connect(&self.config)?, &mut self.position);
        let ranges = client.ranges()?;
        let (unread, mut starts) = (position.enter(&self.config, &client, &ranges, skips)?, Vec::new());
        for (partition, range) in ranges {
            let last = position.last.get(&partition).map(|last| last.0).filter(|last| range.contains(last));
            self.unproven.extend(last.map(|_| partition));
            starts.push((partition, last.unwrap_or(position.offsets[&partition])));
        }
        client.assign(starts.into_iter())?;
        (self.watch, self.idle_since, self.reviewed) = (None, Instant::now(), Instant::now());
        Ok((client, unread))
    }

    /// Ends a rest.
    fn with_client(&mut self, work: impl FnOnce(&mut Self, &mut Client) -> Result<()>) -> Result<()> {
        let mut client = self.client.take().map_or_else(|| self.connect(false).map(|it| it.0), Ok)?;
        let outcome = work(self, &mut client);
        self.client = Some(client);
        outcome
    }

    /// Closes the client of an idle flow, once the lookout has taken over.
    fn try_to_rest(&mut self) {
        let is_idle = self.idle_since.elapsed() >= REST_AFTER && self.caught_up && self.gathered.len() == 0;
        match &self.watch {
            _ if !is_idle || !self.lookout.is_worthwhile() => self.watch = None,
            None => {
                let offsets = self.position.offsets.clone();
                self.watch = Some(self.lookout.watch(&self.config.topic, offsets, self.reviewed));
            }
            Some(watch) if watch.ends_within(Duration::ZERO) => {
                (self.watch, self.idle_since) = (None, Instant::now());
            }
            Some(watch) if watch.is_confirmed() => self.client = None,
            Some(_) => {}
        }
    }

    fn boundary(&mut self, urgent: bool) -> Result<()> {
        self.learner.record(&mut self.position);
        let waits = self.gathered.len() > 0;
        self.events.push_back(boundary(&self.config, &self.position, self.behind_since, waits, urgent)?);
        Ok(())
    }

    fn find_new_partitions(&mut self, client: &mut Client) -> Result<()> {
        for partition in client.partitions()? {
            if let Entry::Vacant(new) = self.position.offsets.entry(partition) {
                let first = client.range(partition)?.start;
                client.assign([(partition, first)].into_iter())?;
                new.insert(first);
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
            Some(Message { partition, offset, time, .. })
                if self.position.last[&partition] != (offset, time) =>
            {
                Err(self.config.made_anew(partition, offset))
            }
            _ => Ok(()),
        }
    }

    /// Says whether anything came, and whether more is waiting.
    fn gather(&mut self, client: &Client, wait: Duration) -> Result<(bool, bool)> {
        let (count, size) = (self.gathered.len(), self.gathered.size());
        let mut first: Option<Instant> = None;
        let most = self.request.rows_of(self.learner.width());
        while self.gathered.len() - count < most && self.gathered.size() - size < JOB_BYTES {
            let left = first.map_or(wait, |first| self.request.gather.saturating_sub(first.elapsed()));
            match client.poll(left, &mut self.gathered)? {
                Polled::Message if self.unproven.is_empty() => {}
                Polled::Message => self.prove()?,
                Polled::End(partition) => drop(self.backlog.remove(&partition)),
                Polled::Nothing => return Ok((first.is_some(), false)),
            }
            first.get_or_insert_with(Instant::now);
        }
        Ok((true, true))
    }

    fn step(&mut self, client: &mut Client, wait: Duration) -> Result<()> {
        if self.backlog.is_empty() && !std::mem::replace(&mut self.caught_up, true) {
            self.events.push_back(Event::CaughtUp);
            return Ok(());
        }
        if self.reviewed.elapsed() >= REVIEW_EVERY {
            self.find_new_partitions(client)?;
        }
        let (came, more) = self.gather(client, wait)?;
        if !came && self.behind_since.is_none() {
            return Ok(());
        }
        self.idle_since = Instant::now();
        self.behind_since = self.gathered.all.last().and_then(|last| last.time).filter(|_| more);
        self.learner.learn(&self.gathered)?;
        let mut reached = client.reached()?;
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
            None => return Err(self.config.no_columns()),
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
        let rests = |watch: &Watch| self.client.is_none() && !watch.ends_within(wait);
        if self.events.is_empty() && !self.watch.as_ref().is_some_and(rests) {
            self.with_client(|reader, client| reader.step(client, wait))?;
            self.try_to_rest();
        }
        Ok(self.events.pop_front().unwrap_or(Event::Nothing))
    }

    fn backlog(&self) -> Option<Backlog> {
        backlog(&self.backlog, self.backlog_size)
    }

    fn acknowledge(&mut self, position: &serde_json::Value) -> Result<()> {
        let Some(durable) = Position::parse(&self.config, Some(position))? else { return Ok(()) };
        self.with_client(|_, client| client.commit(&durable.offsets))
    }
}
