//! One client that watches the topics of many idle flows, so that they can close their own.
//!
//! A client has four threads or more, and each wakes every second. The lookout reads nothing and
//! decides nothing: on any change or failure it wakes the flow, which then sees for itself.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use weir_core::{Result, ResultExt, beat};

use crate::client::{Listener, REVIEW_EVERY, TIMEOUT};
use crate::config::Config;

const LOOK_EVERY: Duration = Duration::from_millis(250);
/// So few flows keep their clients, which cost little and hear of a message sooner.
const FEW: usize = 8;

static LOOKOUTS: Mutex<Vec<Weak<Lookout>>> = Mutex::new(Vec::new());

/// Shared by the flows whose clients have the same options.
pub struct Lookout {
    options: ClientConfig,
    topics: Sender<Topic>,
}

/// A flow's side of a topic that is watched. Dropping it ends that.
pub struct Watch {
    confirmed: Arc<AtomicBool>,
    ended: Receiver<()>,
}

/// The lookout's side. Dropping it wakes the flow.
struct Topic {
    name: String,
    offsets: BTreeMap<i32, i64>,
    reviewed: Instant,
    confirmed: Weak<AtomicBool>,
    _end: Sender<()>,
}

impl Lookout {
    pub fn of(config: &Config) -> Result<Arc<Self>> {
        let (mut options, mut all) = (config.client()?, LOOKOUTS.lock());
        options.remove("group.id").remove("fetch.wait.max.ms");
        all.retain(|it| it.strong_count() > 0);
        let is_alike = |it: &Arc<Self>| it.options.config_map() == options.config_map();
        if let Some(lookout) = all.iter().filter_map(Weak::upgrade).find(is_alike) {
            return Ok(lookout);
        }
        let ((topics, arrivals), own) = (channel(), options.clone());
        let serve = move || arrivals.iter().for_each(|first| _ = look_after(&own, first, &arrivals));
        let thread = std::thread::Builder::new().name("weir-lookout".into()).spawn(serve);
        thread.or_retry("kafka", || "cannot start a thread".into())?;
        let lookout = Arc::new(Self { options, topics });
        all.push(Arc::downgrade(&lookout));
        Ok(lookout)
    }

    pub fn is_worthwhile(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) > FEW
    }

    /// Lasts while the topic has just these partitions, and they end at these offsets.
    pub fn watch(&self, topic: &str, offsets: BTreeMap<i32, i64>, reviewed: Instant) -> Watch {
        let (flag, (_end, ended)) = (Arc::default(), channel());
        let confirmed = Arc::downgrade(&flag);
        let _ = self.topics.send(Topic { name: topic.into(), offsets, reviewed, confirmed, _end });
        Watch { confirmed: flag, ended }
    }
}

impl Watch {
    /// Whether the lookout has seen the topic as the flow described it.
    pub fn is_confirmed(&self) -> bool {
        self.confirmed.load(Ordering::Relaxed)
    }

    pub fn ends_within(&self, wait: Duration) -> bool {
        self.ended.recv_timeout(wait) != Err(RecvTimeoutError::Timeout)
    }
}

/// Returns when no topic is left to watch.
fn look_after(options: &ClientConfig, first: Topic, arrivals: &Receiver<Topic>) -> KafkaResult<()> {
    let client: BaseConsumer<Listener> = options.create_with_context(Listener::default())?;
    let mut topics = vec![first];
    while !topics.is_empty() {
        // Its events would pile up.
        while client.poll(Duration::ZERO).is_some() {}
        drop_written(&client, &mut topics)?;
        drop_repartitioned(&client, &mut topics)?;
        std::thread::sleep(beat::until_next(LOOK_EVERY));
        topics.extend(arrivals.try_iter());
        topics.retain(|topic| topic.confirmed.strong_count() > 0);
    }
    Ok(())
}

/// Takes one request for each broker, however many topics there are.
fn drop_written(client: &BaseConsumer<Listener>, topics: &mut Vec<Topic>) -> KafkaResult<()> {
    let partitions: BTreeSet<(&str, i32)> =
        topics.iter().flat_map(|it| it.offsets.keys().map(|partition| (&*it.name, *partition))).collect();
    let mut asked = TopicPartitionList::with_capacity(partitions.len());
    for (topic, partition) in partitions {
        asked.add_partition(topic, partition).set_offset(Offset::End)?;
    }
    let answer = client.offsets_for_times(asked, TIMEOUT)?;
    let elements = answer.elements();
    let ends: BTreeMap<_, _> =
        elements.iter().map(|it| ((it.topic(), it.partition()), it.offset())).collect();
    topics.retain(|topic| {
        let is_end = |(partition, next): (&i32, &i64)| {
            ends.get(&(&*topic.name, *partition)) == Some(&Offset::Offset(*next))
        };
        topic.offsets.iter().all(is_end)
    });
    topics.iter().filter_map(|it| it.confirmed.upgrade()).for_each(|it| it.store(true, Ordering::Relaxed));
    Ok(())
}

/// Takes a request for each topic, so each look does its share of them.
fn drop_repartitioned(client: &BaseConsumer<Listener>, topics: &mut Vec<Topic>) -> KafkaResult<()> {
    for _ in 0..topics.len().div_ceil(REVIEW_EVERY.div_duration_f32(LOOK_EVERY) as usize) {
        let due = topics.iter_mut().enumerate().filter(|(_, it)| it.reviewed.elapsed() >= REVIEW_EVERY / 2);
        let Some((index, topic)) = due.min_by_key(|(_, it)| it.reviewed) else { break };
        let metadata = client.fetch_metadata(Some(&topic.name), TIMEOUT)?;
        topic.reviewed = Instant::now();
        if metadata.topics().first().is_none_or(|it| it.partitions().len() != topic.offsets.len()) {
            topics.swap_remove(index);
        }
    }
    Ok(())
}
