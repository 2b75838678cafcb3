//! The Kafka source: a topic of JSON, Debezium JSON or Avro messages.

mod afar;
mod avro;
mod client;
mod config;
mod decode;
#[doc(hidden)]
pub mod fuzz;
mod learner;
mod lookout;
mod messages;
mod position;
mod ranges;
mod reader;

use std::sync::Arc;
use std::time::{Duration, Instant};

use weir_core::source::{Connector, Inspection, ReadRequest, Reader, Rewind, Source, no_history};
use weir_core::split::{self, Take};
use weir_core::{Result, ResultExt, State};

use crate::client::Client;
use crate::config::Config;
use crate::learner::Learner;
use crate::messages::Messages;
use crate::position::Position;

const SAMPLE_MESSAGES: usize = 1000;
const SAMPLE_FOR: Duration = Duration::from_secs(10);

pub const CONNECTOR: Connector = Connector {
    name: "kafka",
    is_database: false,
    validate: config::validate,
    bind: |declaration, binding| {
        Ok(Box::new(Kafka(Arc::new(Config::new(declaration, binding)?), Default::default())))
    },
};

struct Kafka(Arc<Config>, ranges::Clients);

impl Source for Kafka {
    fn has_changes(&self) -> bool {
        self.0.format == config::Format::Debezium
    }

    fn hidden(&self) -> &'static [&'static str] {
        &messages::HIDDEN
    }

    fn inspect(&self, position: Option<&serde_json::Value>) -> Result<Inspection> {
        let (config, mut inspection) = (&self.0, Inspection::default());
        let (mut client, known) = (Client::connect(config)?, Position::parse(config, position)?);
        let ranges = client.ranges()?;
        inspection.problems.extend(known.as_ref().and_then(|it| it.check(config, &client, &ranges).err()));
        let mut learner = Learner::new(config.clone(), known.as_ref())?;
        if learner.table().is_none() || (known.is_none() && config.source.columns.is_none()) {
            let (mut sample, started) = (Messages::default(), Instant::now());
            let mut unread: Vec<i32> = ranges.iter().filter(|it| !it.1.is_empty()).map(|it| *it.0).collect();
            client.assign(unread.iter().map(|partition| (*partition, ranges[partition].start)))?;
            while !unread.is_empty() && sample.len() < SAMPLE_MESSAGES && started.elapsed() < SAMPLE_FOR {
                let ended = client.poll(Duration::from_millis(100), &mut sample)?;
                let last = sample
                    .all
                    .last()
                    .filter(|it| it.offset + 1 >= ranges[&it.partition].end)
                    .map(|it| it.partition);
                unread
                    .retain(|partition| ended != client::Polled::End(*partition) && last != Some(*partition));
            }
            learner.learn(&sample)?;
        }
        inspection.tables.extend(learner.table());
        if inspection.tables.is_empty() {
            let warning =
                "there are no messages to take columns or a key from yet, so its stages are not checked";
            inspection.warnings.push(warning.into());
        }
        Ok(inspection)
    }

    fn open(&self, request: ReadRequest) -> Result<Box<dyn Reader>> {
        Ok(match request.executors.clone() {
            Some(executors) => Box::new(afar::RangeReader::open(self.0.clone(), request, executors)?),
            None => Box::new(reader::TopicReader::open(self.0.clone(), request)?),
        })
    }

    fn has_splits(&self) -> bool {
        true
    }

    fn read_split(&self, split: serde_json::Value, take: Take) -> Result<serde_json::Value> {
        split::answer(split, |split: ranges::Split| split.read(&self.0, &self.1, take))
    }

    fn resumes(&self, position: &serde_json::Value) -> Result<bool> {
        let Ok(Some(known)) = Position::parse(&self.0, Some(position)) else { return Ok(false) };
        let mut client = Client::connect(&self.0)?;
        client.partitions().map(|_| known.cluster.is_some() && known.cluster == client.cluster())
    }

    fn rewind(&self, position: &serde_json::Value, _: &dyn State) -> Result<Rewind> {
        let Some(known) = Position::parse(&self.0, Some(position))? else { return Ok(Rewind::From(None)) };
        if known.first.len() < known.offsets.len() {
            return Ok(Rewind::Unsure);
        }
        let mut client = Client::connect(&self.0)?;
        let ranges = client.ranges()?;
        let start = Position { offsets: known.first.clone(), last: Default::default(), ..known.clone() };
        for position in [&start, &known] {
            position.check(&self.0, &client, &ranges).map_err(|error| no_history(&error.message))?;
        }
        let mut unproven = known.last;
        unproven.retain(|partition, last| ranges.get(partition).is_some_and(|range| range.contains(&last.0)));
        client.assign(unproven.iter().map(|(partition, last)| (*partition, last.0)))?;
        let started = Instant::now();
        while !unproven.is_empty() && started.elapsed() < SAMPLE_FOR {
            let mut read = Messages::default();
            client.poll(Duration::from_millis(100), &mut read)?;
            for message in &read.all {
                // Compaction may have removed it.
                let last = unproven.remove(&message.partition).filter(|last| last.0 == message.offset);
                if last.is_some_and(|last| last.1 != message.time) {
                    return Err(no_history(format!("the topic `{}` was made anew", self.0.topic.value)));
                }
            }
        }
        serde_json::to_value(start).map(Some).map(Rewind::From).or_bug()
    }

    fn release(&self) -> Result<()> {
        Ok(())
    }
}
