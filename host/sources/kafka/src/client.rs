//! A consumer of one topic that is told which offsets to read, and its failures in Weir's words.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{ClientContext, Offset, TopicPartitionList};
use weir_core::{Error, Result, ResultExt};

use crate::config::Config;
use crate::messages::Messages;

const TIMEOUT: Duration = Duration::from_secs(5);
/// Closing waits for the last commit, which a broker that is gone never answers.
const CLOSING: Duration = Duration::from_secs(2);

/// For each partition, the offsets that it has.
pub type Ranges = BTreeMap<i32, Range<i64>>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Polled {
    Message,
    /// The partition has no more for now.
    End(i32),
    Nothing,
}

#[derive(Default)]
struct Listener {
    flow: String,
    /// What librdkafka last said went wrong, which is more than its error codes tell.
    reason: Mutex<String>,
    commits_fail: Mutex<bool>,
}

impl ClientContext for Listener {
    fn error(&self, error: KafkaError, reason: &str) {
        if !matches!(error.rdkafka_error_code(), Some(Code::AllBrokersDown | Code::PartitionEOF)) {
            reason.clone_into(&mut self.reason.lock());
        }
    }
}

impl ConsumerContext for Listener {
    fn commit_callback(&self, outcome: KafkaResult<()>, _: &TopicPartitionList) {
        let failed_before = std::mem::replace(&mut *self.commits_fail.lock(), outcome.is_err());
        if let Some(error) = outcome.err().filter(|_| !failed_before) {
            let flow = &self.flow;
            tracing::warn!("flow `{flow}` loses nothing, but its consumer group shows old offsets: {error}");
        }
    }
}

pub struct Client {
    config: Arc<Config>,
    consumer: Arc<BaseConsumer<Listener>>,
    is_reading: bool,
}

impl Client {
    pub fn connect(config: &Arc<Config>) -> Result<Self> {
        let listener = Listener { flow: config.flow.clone(), ..Listener::default() };
        let consumer = config.client()?.create_with_context(listener).map_err(|error| {
            let why =
                if let KafkaError::ClientCreation(why) = error { why } else { "an option is wrong".into() };
            Error::new("bad-option", format!("cannot set up the Kafka client: {why}"))
                .at(&config.source.name.place)
        })?;
        Ok(Self { config: config.clone(), consumer: Arc::new(consumer), is_reading: false })
    }

    fn failure(&self, error: &KafkaError) -> Error {
        let (reason, topic) = (self.consumer.context().reason.lock().clone(), &self.config.topic);
        let why = if reason.is_empty() { error.to_string() } else { reason };
        let message = format!("cannot read `{}` from Kafka: {why}", topic.value);
        match error.rdkafka_error_code() {
            Some(Code::AutoOffsetReset | Code::OffsetOutOfRange) => self.config.lost(why),
            Some(Code::Authentication | Code::SaslAuthenticationFailed | Code::UnsupportedSASLMechanism) => {
                Error::new("login", message)
                    .fix("check 'sasl.mechanism', 'sasl.username' and 'sasl.password'")
            }
            Some(Code::SSL) => Error::new("tls", message)
                .fix("check 'security.protocol', 'ssl.ca.location' and the host's name"),
            Some(Code::TopicAuthorizationFailed) => {
                Error::new("rights", message).fix("let the user read and describe the topic")
            }
            Some(Code::UnknownTopicOrPartition | Code::UnknownTopic) => {
                let error = Error::new("unknown-name", format!("Kafka has no topic `{}`", topic.value));
                error.at(&topic.place).fix("create it, or correct 'kafka.topic.name'").waiting()
            }
            _ => Error::retry("connect", message)
                .fix("check 'bootstrap.servers' and 'security.protocol', and that the brokers are up"),
        }
    }

    pub fn partitions(&mut self) -> Result<Vec<i32>> {
        let (started, mut patience) = (Instant::now(), if self.is_reading { TIMEOUT } else { TIMEOUT / 10 });
        let metadata = loop {
            match self.consumer.fetch_metadata(Some(&self.config.topic), patience) {
                Ok(metadata) => break metadata,
                Err(error) => {
                    // A refused login shows only among the events.
                    while !self.is_reading
                        && self.poll(TIMEOUT / 500, &mut Messages::default())? != Polled::Nothing
                    {
                    }
                    if started.elapsed() >= TIMEOUT {
                        return Err(self.failure(&error));
                    }
                    std::thread::sleep(TIMEOUT / 100);
                    patience *= 2;
                    patience = patience.min(TIMEOUT / 2);
                }
            }
        };
        self.consumer.context().reason.lock().clear();
        let topic =
            metadata.topics().first().ok_or_else(|| Error::retry("kafka", "the broker named no topic"))?;
        match topic.error() {
            Some(code) => Err(self.failure(&KafkaError::MetadataFetch(code.into()))),
            None => Ok(topic.partitions().iter().map(|partition| partition.id()).collect()),
        }
    }

    pub fn range(&self, partition: i32) -> Result<Range<i64>> {
        let marks = self.consumer.fetch_watermarks(&self.config.topic, partition, TIMEOUT);
        marks.map(|(low, high)| low..high).map_err(|error| self.failure(&error))
    }

    pub fn ranges(&mut self) -> Result<Ranges> {
        self.partitions()?.into_iter().map(|partition| Ok((partition, self.range(partition)?))).collect()
    }

    /// Known once the partitions are.
    pub fn cluster(&self) -> Option<String> {
        self.consumer.client().fetch_cluster_id(Duration::ZERO)
    }

    fn list(&self, offsets: impl Iterator<Item = (i32, i64)>) -> Result<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            list.add_partition_offset(&self.config.topic, partition, Offset::Offset(offset)).or_bug()?;
        }
        Ok(list)
    }

    /// Reads these partitions too.
    pub fn assign(&mut self, offsets: impl Iterator<Item = (i32, i64)>) -> Result<()> {
        self.is_reading = true;
        self.consumer.incremental_assign(&self.list(offsets)?).map_err(|error| self.failure(&error))
    }

    pub fn poll(&self, wait: Duration, into: &mut Messages) -> Result<Polled> {
        loop {
            match self.consumer.poll(wait) {
                None => return Ok(Polled::Nothing),
                Some(Ok(message)) => return into.push(&message).map(|()| Polled::Message),
                Some(Err(KafkaError::PartitionEOF(partition))) => return Ok(Polled::End(partition)),
                // The client reconnects by itself, and a long outage shows when the partitions are asked for.
                Some(Err(KafkaError::MessageConsumption(
                    Code::BrokerTransportFailure
                    | Code::AllBrokersDown
                    | Code::Resolve
                    | Code::OperationTimedOut
                    | Code::GroupAuthorizationFailed,
                ))) => {}
                // After any other, the client may pass over messages.
                Some(Err(error)) => return Err(self.failure(&error)),
            }
        }
    }

    /// The offsets after all that was polled, which are also past the marks of transactions.
    pub fn reached(&self) -> Result<Vec<(i32, i64)>> {
        let list = self.consumer.position().map_err(|error| self.failure(&error))?;
        let known = |element: &rdkafka::topic_partition_list::TopicPartitionListElem| match element.offset() {
            Offset::Offset(offset) => Some((element.partition(), offset)),
            _ => None,
        };
        Ok(list.elements().iter().filter_map(known).collect())
    }

    /// Only for tools that show lag, so it is not waited for.
    pub fn commit(&self, offsets: &BTreeMap<i32, i64>) -> Result<()> {
        let list = self.list(offsets.iter().map(|(partition, offset)| (*partition, *offset)))?;
        if let Err(error) = self.consumer.commit(&list, CommitMode::Async) {
            self.consumer.context().commit_callback(Err(error), &list);
        }
        Ok(())
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let (consumer, (done, closed)) = (self.consumer.clone(), mpsc::channel::<()>());
        std::thread::spawn(move || {
            let _ = consumer.close_queue();
            while !consumer.closed() {
                consumer.poll(CLOSING / 200);
            }
            drop(done);
        });
        let _ = closed.recv_timeout(CLOSING);
    }
}
