//! Where a flow is in its topic, and what it has learnt of the messages.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_core::{Error, Result, ResultExt};

use crate::client::{Client, Ranges};
use crate::config::Config;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Position {
    pub topic: String,
    pub cluster: Option<String>,
    /// The next to read in each partition.
    pub offsets: BTreeMap<i32, i64>,
    /// Where reading began in each. Early positions do not say.
    #[serde(default)]
    pub first: BTreeMap<i32, i64>,
    /// The offset and time of the last message of each, by which a topic that was made anew is told apart.
    pub last: BTreeMap<i32, (i64, Option<i64>)>,
    /// As [`weir_records::Columns::position`] gives it.
    pub inferred: serde_json::Value,
    /// The fields of the keys of Debezium's messages, once one was seen.
    pub key: Option<Vec<String>>,
}

impl Position {
    /// One in another topic counts as none.
    pub fn parse(config: &Config, stored: Option<&serde_json::Value>) -> Result<Option<Self>> {
        stored.filter(|it| it["topic"] == *config.topic).map(Self::deserialize).transpose().or_bug()
    }

    /// Takes in the topic as it is now, and gives what is unread. With `skips`, a new partition starts at its end.
    pub fn enter(
        &mut self,
        config: &Config,
        client: &Client,
        ranges: &Ranges,
        skips: bool,
    ) -> Result<Ranges> {
        self.check(config, client, ranges)?;
        (self.topic, self.cluster) = (config.topic.value.clone(), client.cluster());
        let unread = |(&partition, range): (&i32, &std::ops::Range<i64>)| {
            let first =
                || *self.first.entry(partition).or_insert(if skips { range.end } else { range.start });
            (partition, *self.offsets.entry(partition).or_insert_with(first)..range.end)
        };
        Ok(ranges.iter().map(unread).filter(|it| !it.1.is_empty()).collect())
    }

    /// Fails unless reading can go on from here.
    pub fn check(&self, config: &Config, client: &Client, ranges: &Ranges) -> Result<()> {
        if let Some((before, now)) = self.cluster.as_ref().zip(client.cluster()).filter(|it| *it.0 != it.1) {
            let message =
                format!("the flow's offsets are those of the Kafka cluster {before}, and this is {now}");
            let advice = config.lost("").fix.clone().unwrap_or_default();
            return Err(
                Error::new("offset-lost", message).fix(format!("correct 'bootstrap.servers', or {advice}"))
            );
        }
        self.offsets.iter().try_for_each(|(partition, next)| match ranges.get(partition) {
            Some(range) if *next < range.start => Err(config.lost(format_args!(
                "retention has removed the offsets {next} to {} of partition {partition}",
                range.start - 1
            ))),
            Some(range) if *next <= range.end => Ok(()),
            _ => Err(config.lost(format_args!(
                "partition {partition} ends before offset {next}, so the topic was made anew or cut short"
            ))),
        })
    }
}
