//! A consumer of one topic that is told which offsets to read, and its failures in Weir's words.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::Message as _;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{ClientContext, Offset, TopicPartitionList};
use weir_core::{Error, Result, ResultExt};

use crate::config::Config;
use crate::messages::Messages;

const MOST_BYTES: &str = "receive.message.max.bytes";
pub const TIMEOUT: Duration = Duration::from_secs(5);
/// How often new partitions are looked for.
pub const REVIEW_EVERY: Duration = Duration::from_secs(9);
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
pub struct Listener {
    /// What librdkafka last said went wrong, which is more than its error codes tell.
    reason: Mutex<String>,
}

impl ClientContext for Listener {
    fn error(&self, error: KafkaError, reason: &str) {
        if !matches!(error.rdkafka_error_code(), Some(Code::AllBrokersDown | Code::PartitionEOF)) {
            reason.clone_into(&mut self.reason.lock());
        }
    }
}

impl ConsumerContext for Listener {}

/// Offsets on their way to the consumer group.
#[derive(Default)]
struct Commits {
    waiting: Option<TopicPartitionList>,
    under_way: bool,
    failing: bool,
}

pub struct Client {
    config: Arc<Config>,
    consumer: Arc<BaseConsumer<Listener>>,
    is_reading: bool,
    group: String,
    /// The library holds only what it receives to this, and not what gzip makes of it.
    most_bytes: usize,
    commits: Arc<Mutex<Commits>>,
}

impl Client {
    pub fn connect(config: &Arc<Config>) -> Result<Self> {
        Self::with(config, config.client()?)
    }

    /// For ranges that are known to be there. A fetch that waits for more would hold up the next range.
    pub fn connect_for_ranges(config: &Arc<Config>) -> Result<Self> {
        let mut options = config.client()?;
        options.set("fetch.wait.max.ms", "20");
        Self::with(config, options)
    }

    fn with(config: &Arc<Config>, options: rdkafka::ClientConfig) -> Result<Self> {
        let (group, commits) = (options.get("group.id").unwrap_or_default().to_owned(), Arc::default());
        let most_bytes = options.get(MOST_BYTES).and_then(|it| it.parse().ok()).unwrap_or(100_000_000);
        let consumer = options.create_with_context(Listener::default()).map_err(|error| {
            let why =
                if let KafkaError::ClientCreation(why) = error { why } else { "an option is wrong".into() };
            Error::new("bad-option", format!("cannot set up the Kafka client: {why}"))
                .at(&config.source.name.place)
        })?;
        Ok(Self {
            config: config.clone(),
            consumer: Arc::new(consumer),
            is_reading: false,
            group,
            most_bytes,
            commits,
        })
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
            Some(Code::BadCompression | Code::MessageSizeTooLarge) => Error::new("limit", message)
                .fix(format!("if it unpacks to more than '{MOST_BYTES}', raise that option of the source")),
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

    /// Asks until there is an answer, or the time is up. `ask` is given how long it may wait.
    fn patiently<T>(&self, ask: impl Fn(Duration) -> Result<T, KafkaError>) -> Result<T> {
        let (started, mut patience) = (Instant::now(), if self.is_reading { TIMEOUT } else { TIMEOUT / 10 });
        loop {
            let error = match ask(patience) {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            // A refused login or connection shows only among the events.
            while !self.is_reading && self.poll(TIMEOUT / 500, &mut Messages::default())? != Polled::Nothing {
            }
            if started.elapsed() >= TIMEOUT {
                return Err(self.failure(&error));
            }
            std::thread::sleep(TIMEOUT / 100);
            patience = (patience * 2).min(TIMEOUT / 2);
        }
    }

    pub fn partitions(&mut self) -> Result<Vec<i32>> {
        let metadata = self.patiently(|wait| self.consumer.fetch_metadata(Some(&self.config.topic), wait))?;
        self.consumer.context().reason.lock().clear();
        let topic =
            metadata.topics().first().ok_or_else(|| Error::retry("kafka", "the broker named no topic"))?;
        match topic.error() {
            Some(code) => Err(self.failure(&KafkaError::MetadataFetch(code.into()))),
            None => Ok(topic.partitions().iter().map(|partition| partition.id()).collect()),
        }
    }

    pub fn range(&self, partition: i32) -> Result<Range<i64>> {
        self.patiently(|wait| self.consumer.fetch_watermarks(&self.config.topic, partition, wait))
            .map(|(low, high)| low..high)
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

    /// Stops reading a partition.
    pub fn leave(&self, partition: i32) -> Result<()> {
        let list = self.list([(partition, 0)].into_iter())?;
        self.consumer.incremental_unassign(&list).map_err(|error| self.failure(&error))
    }

    /// Stops reading.
    pub fn unassign(&mut self) -> Result<()> {
        self.consumer.unassign().map_err(|error| self.failure(&error))
    }

    pub fn poll(&self, wait: Duration, into: &mut Messages) -> Result<Polled> {
        let mut deadline = None;
        loop {
            let left = deadline.map_or(wait, |it: Instant| it.saturating_duration_since(Instant::now()));
            match self.consumer.poll(left) {
                None => return Ok(Polled::Nothing),
                Some(Ok(message)) if message.payload_len() > self.most_bytes => {
                    let (place, bytes) =
                        (format!("{}:{}", message.partition(), message.offset()), message.payload_len());
                    let why =
                        format!("the message {place} of `{}` has {bytes} bytes", self.config.topic.value);
                    return Err(Error::new("limit", why)
                        .fix(format!("raise '{MOST_BYTES}' of the source above that")));
                }
                Some(Ok(message)) => return into.push(&message).map(|()| Polled::Message),
                Some(Err(KafkaError::PartitionEOF(partition))) => return Ok(Polled::End(partition)),
                // The client reconnects by itself, and a long outage shows when the partitions are asked for.
                Some(Err(KafkaError::MessageConsumption(
                    Code::BrokerTransportFailure
                    | Code::AllBrokersDown
                    | Code::Resolve
                    | Code::OperationTimedOut
                    | Code::GroupAuthorizationFailed,
                ))) => _ = deadline.get_or_insert_with(|| Instant::now() + wait),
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
        let mut commits = self.commits.lock();
        commits.waiting = Some(list);
        if std::mem::replace(&mut commits.under_way, true) {
            return Ok(());
        }
        let (consumer, commits, flow, group) =
            (self.consumer.clone(), self.commits.clone(), self.config.flow.clone(), self.group.clone());
        let next = move |commits: &Mutex<Commits>| {
            let mut commits = commits.lock();
            commits.under_way = commits.waiting.is_some();
            commits.waiting.take()
        };
        std::thread::spawn(move || {
            while let Some(list) = next(&commits) {
                let outcome = consumer.commit(&list, CommitMode::Sync);
                if let (false, Err(error)) =
                    (std::mem::replace(&mut commits.lock().failing, outcome.is_err()), outcome)
                {
                    tracing::warn!(
                        "flow `{flow}` loses nothing, but the consumer group `{group}` shows old offsets: {error}"
                    );
                }
            }
        });
        Ok(())
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let (consumer, (done, closed)) = (self.consumer.clone(), mpsc::channel::<()>());
        let (commits, deadline) = (self.commits.clone(), Instant::now() + CLOSING);
        std::thread::spawn(move || {
            while commits.lock().under_way && Instant::now() < deadline {
                std::thread::sleep(CLOSING / 500);
            }
            let _ = consumer.close_queue();
            while !consumer.closed() {
                consumer.poll(CLOSING / 200);
            }
            drop(done);
        });
        let _ = closed.recv_timeout(CLOSING);
    }
}
