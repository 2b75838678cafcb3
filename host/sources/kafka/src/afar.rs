//! Follows a topic without reading it: executors read the ranges up to each partition's end.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use weir_core::source::{Backlog, Event, ReadRequest, Reader, SourceTable};
use weir_core::split::{Executors, Haul, Reading, SPLIT_BYTES};
use weir_core::{Error, Result};

use crate::client::{Client, Ranges};
use crate::config::Config;
use crate::learner::Learner;
use crate::position::Position;
use crate::ranges::{Report, Split};
use crate::reader::boundary;

/// How often the ends of the partitions are asked for, unless the flow says.
const POLL: Duration = Duration::from_millis(500);
const BATCHES_A_SPLIT: usize = 16;

pub struct RangeReader {
    config: Arc<Config>,
    request: ReadRequest,
    executors: Arc<dyn Executors>,
    client: Client,
    learner: Learner,
    /// As of the last boundary.
    position: Position,
    /// What the partitions had at the last look, and when that was.
    present: Ranges,
    polled: Instant,
    /// Where the splits so far end in each partition.
    dealt: BTreeMap<i32, i64>,
    begun: VecDeque<(Ranges, Reading<Report>)>,
    /// The partitions whose last message has yet to be read again.
    unproven: BTreeSet<i32>,
    /// Of a message, on average.
    message_bytes: usize,
    events: VecDeque<Event>,
    /// What each partition had to read when the flow started, until that is read.
    backlog: Ranges,
    backlog_size: i64,
    caught_up: bool,
    is_behind: bool,
}

impl RangeReader {
    pub fn open(config: Arc<Config>, request: ReadRequest, executors: Arc<dyn Executors>) -> Result<Self> {
        let known = Position::parse(&config, request.position.as_ref())?;
        let skips = known.is_none() && config.latest && !request.from_start;
        let learner = Learner::new(config.clone(), known.as_ref())?;
        let (mut client, mut position) = (Client::connect(&config)?, known.unwrap_or_default());
        let present = client.ranges()?;
        let backlog = position.enter(&config, &client, &present, skips)?;
        let mut reader = Self {
            backlog_size: backlog.values().map(|range| range.end - range.start).sum(),
            unproven: position.last.keys().copied().collect(),
            dealt: position.offsets.clone(),
            polled: Instant::now(),
            begun: VecDeque::new(),
            events: VecDeque::new(),
            message_bytes: 1,
            caught_up: false,
            is_behind: false,
            config,
            request,
            executors,
            client,
            learner,
            position,
            present,
            backlog,
        };
        reader.key()?;
        reader.boundary(None, false, skips)?;
        Ok(reader)
    }

    /// Announces the table, if there is one yet.
    fn key(&mut self) -> Result<Vec<String>> {
        self.learner.record(&mut self.position);
        self.learner.table().map_or(Ok(Vec::new()), |table| (self.request.announce)(&table))
    }

    fn boundary(&mut self, behind_since: Option<i64>, waits: bool, urgent: bool) -> Result<()> {
        self.is_behind = behind_since.is_some();
        self.events.push_back(boundary(&self.config, &self.position, behind_since, waits, urgent)?);
        Ok(())
    }

    /// Says whether there was anything to read.
    fn deal(&mut self) -> Result<bool> {
        let batch_rows = self.request.rows_of(self.learner.width());
        // It aims below the limit, since the splits after one that is cut short are wasted.
        let most = (BATCHES_A_SPLIT * batch_rows).min(SPLIT_BYTES as usize / 2 / self.message_bytes).max(1);
        let unread = |(&partition, range): (&i32, &std::ops::Range<i64>)| {
            (partition, self.dealt[&partition]..range.end)
        };
        let mut unread: Vec<_> = self.present.iter().map(unread).filter(|it| !it.1.is_empty()).collect();
        unread.sort_by_key(|(_, range)| range.end - range.start);
        let (mut ranges, mut room) = (Ranges::new(), most as i64);
        for (left, (partition, range)) in (1..=unread.len() as i64).rev().zip(unread) {
            let end = range.end.min(range.start + (room / left).max(1));
            room -= end - range.start;
            self.dealt.insert(partition, end);
            ranges.insert(partition, range.start..end);
        }
        if ranges.is_empty() {
            return Ok(false);
        }
        let key = Some(self.key()?);
        let mut known = Position { offsets: BTreeMap::new(), ..self.position.clone() };
        known.last.retain(|partition, last| {
            let is_next =
                ranges.get(partition).is_some_and(|it| it.start == self.position.offsets[partition]);
            is_next && self.unproven.contains(partition) && self.present[partition].contains(&last.0)
        });
        let reading = self.executors.read(&Split { ranges: ranges.clone(), known, key, batch_rows })?;
        self.begun.push_back((ranges, reading));
        Ok(true)
    }

    fn take(&mut self, ranges: Ranges, Haul { batches, report }: Haul<Report>) -> Result<()> {
        let Report { reached, ended, is_new, bytes } = report;
        let has_learnt = (&reached.inferred, &reached.key) != (&self.position.inferred, &self.position.key);
        if has_learnt {
            self.learner = Learner::new(self.config.clone(), Some(&reached))?;
        }
        // A registry may have given either side more columns than the other.
        if let Some((table, first)) = self.learner.table().zip(batches.first()) {
            (self.request.announce)(&SourceTable { schema: first.schema.clone(), ..table })?;
        }
        self.key()?;
        let count: i64 =
            ranges.iter().map(|(partition, range)| reached.offsets[partition] - range.start).sum();
        self.message_bytes = (bytes / count.max(1) as usize).max(self.message_bytes / 2).max(1);
        let is_short = ranges.iter().any(|(partition, range)| reached.offsets[partition] < range.end);
        if is_new && bytes > 0 && self.learner.table().is_none() {
            return self.wait_for_columns(bytes);
        }
        if !is_new || bytes == 0 {
            let time = reached.last.values().filter_map(|last| last.1).min();
            self.unproven.retain(|partition| !reached.last.contains_key(partition));
            self.position.last.extend(reached.last);
            self.position.offsets.extend(reached.offsets);
            // Its end may lie in a transaction that is open.
            for partition in &ended {
                self.present
                    .entry(*partition)
                    .and_modify(|it| it.end = it.end.min(self.position.offsets[partition]));
            }
            self.backlog.retain(|partition, unread| {
                unread.start = self.position.offsets[partition];
                !unread.is_empty() && !ended.contains(partition)
            });
            let more = self.present.iter().any(|(partition, it)| self.position.offsets[partition] < it.end);
            self.events.push_back(Event::Staged(batches));
            self.boundary(time.filter(|_| more), false, false)?;
        }
        // The later splits began at other offsets, or with other columns.
        if has_learnt || is_short || is_new {
            self.begun.clear();
            self.dealt.clone_from(&self.position.offsets);
        }
        Ok(())
    }

    /// The messages so far give no columns. They are read again, with those after them.
    fn wait_for_columns(&mut self, bytes: usize) -> Result<()> {
        if bytes >= SPLIT_BYTES as usize {
            return Err(self.config.no_columns());
        }
        self.backlog.clear();
        self.boundary(None, true, false)
    }

    /// Until there are columns, one split at a time has all that there is.
    fn deal_all(&mut self) -> Result<()> {
        let ranges: Ranges = self
            .present
            .iter()
            .map(|(at, it)| (*at, self.position.offsets[at]..it.end))
            .filter(|it| !it.1.is_empty())
            .collect();
        if self.begun.is_empty() && ranges.iter().any(|(at, it)| self.dealt[at] < it.end) {
            self.dealt.extend(ranges.iter().map(|(at, it)| (*at, it.end)));
            let known = Position { offsets: BTreeMap::new(), last: BTreeMap::new(), ..self.position.clone() };
            let split =
                Split { ranges: ranges.clone(), known, key: None, batch_rows: self.request.batch_rows };
            self.begun.push_back((ranges, self.executors.read(&split)?));
        }
        Ok(())
    }

    fn step(&mut self, wait: Duration) -> Result<()> {
        if self.backlog.is_empty() && !std::mem::replace(&mut self.caught_up, true) {
            self.events.push_back(Event::CaughtUp);
            return Ok(());
        }
        let poll = self.config.fetch_wait.map_or(POLL, |millis| Duration::from_millis(millis.max(20)));
        if self.polled.elapsed() >= poll && (self.begun.is_empty() || self.polled.elapsed() >= 10 * POLL) {
            self.present = self.client.ranges()?;
            self.position.enter(&self.config, &self.client, &self.present, false)?;
            self.position.offsets.iter().for_each(|(at, first)| _ = self.dealt.entry(*at).or_insert(*first));
            self.polled = Instant::now();
        }
        if self.learner.table().is_none() {
            self.deal_all()?;
        } else {
            while self.begun.len() <= self.executors.threads() && self.deal()? {}
        }
        let Some((_, reading)) = self.begun.front() else {
            std::thread::sleep(wait.min(poll.saturating_sub(self.polled.elapsed())));
            return if self.is_behind { self.boundary(None, false, false) } else { Ok(()) };
        };
        let Some(haul) = reading.wait(wait)? else { return Ok(()) };
        let (ranges, _) = self.begun.pop_front().ok_or_else(|| Error::bug("a split vanished"))?;
        self.take(ranges, haul)
    }
}

impl Reader for RangeReader {
    fn next(&mut self, wait: Duration) -> Result<Event> {
        if self.events.is_empty() {
            self.step(wait)?;
        }
        Ok(self.events.pop_front().unwrap_or(Event::Nothing))
    }

    fn backlog(&self) -> Option<Backlog> {
        crate::reader::backlog(&self.backlog, self.backlog_size)
    }

    fn acknowledge(&mut self, position: &serde_json::Value) -> Result<()> {
        Position::parse(&self.config, Some(position))?.map_or(Ok(()), |it| self.client.commit(&it.offsets))
    }
}
