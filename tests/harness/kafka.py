"""Kafka clusters and their topics: librdkafka's mock, or the real one that WEIR_TEST_KAFKA names.

Messages are sent with kafka-python, which shares no code with Weir's client.
"""

import json
import os
import subprocess
import sys
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import confluent_kafka
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewPartitions, NewTopic
from kafka import KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition

from harness.project import wait_until

REAL_SERVERS = os.environ.get("WEIR_TEST_KAFKA")
PATIENCE = 60

# Requests, by their numbers in the protocol.
FETCH, METADATA, OFFSET_COMMIT, FIND_COORDINATOR = 1, 3, 8, 10


def unique_name(prefix: str) -> str:
    return f"{prefix}-{uuid.uuid4().hex[:10]}"


class Message(NamedTuple):
    """In a value or key, None is none at all, bytes and text go as they are, and the rest is JSON."""

    value: object
    key: object = None
    partition: int = 0
    headers: Sequence[tuple[str, bytes | None]] = ()
    at_ms: int | None = None


def tombstone(key: object, partition: int = 0) -> Message:
    return Message(None, key, partition)


def _bytes(content: object) -> bytes | None:
    if content is None or isinstance(content, bytes):
        return content
    return (content if isinstance(content, str) else json.dumps(content)).encode()


def _message(given: object) -> Message:
    return given if isinstance(given, Message) else Message(given)


class Cluster(ABC):
    servers: str

    def __init__(self) -> None:
        self._resources = ExitStack()
        self._producers: dict[str | None, KafkaProducer] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def topic(self, partitions: int = 1, settings: dict[str, str] | None = None) -> "Topic":
        """A new topic. Only a real cluster takes `settings`."""
        topic = Topic(self, unique_name("orders"), partitions)
        self.create_topic(topic.name, partitions, settings or {})
        return topic

    @property
    def client_settings(self) -> dict[str, object]:
        # kafka-python cannot read the mock's refusal of a new ApiVersions request, so it must not ask.
        return {"bootstrap_servers": self.servers.split(","), "api_version": (2, 3)}

    def producer(self, compression: str | None) -> KafkaProducer:
        if compression not in self._producers:
            # What is sent before a flush is one batch, and the mock gives out one batch for each fetch.
            self._producers[compression] = producer = KafkaProducer(
                **self.client_settings,
                compression_type=compression,
                enable_idempotence=False,
                allow_auto_create_topics=False,
                linger_ms=1000,
                batch_size=1 << 18,
            )
            self._resources.callback(producer.close, PATIENCE)
        return self._producers[compression]

    def forget_producers(self) -> None:
        """The next message is sent by a client that has heard nothing of the cluster yet."""
        while self._producers:
            self._producers.popitem()[1].close(PATIENCE)

    @abstractmethod
    def create_topic(self, name: str, partitions: int, settings: dict[str, str]) -> None: ...

    @abstractmethod
    def delete_topic(self, name: str) -> None: ...

    @abstractmethod
    def delete_records(self, name: str, partition: int, before: int) -> None:
        """Does what retention does."""


class MockCluster(Cluster):
    """Its brokers are numbered from 1, and listen on loopback in a process of their own."""

    def __init__(self, brokers: int = 1) -> None:
        super().__init__()
        command = [sys.executable, str(Path(__file__).with_name("kafka_mock.py")), str(brokers)]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._resources.enter_context(process)
        self._resources.callback(process.kill)
        assert process.stdin and process.stdout
        self._calls, self._results = process.stdin, process.stdout
        self.servers = self._results.readline().strip()
        assert self.servers, "the mock cluster did not start"

    def _call(self, function: str, *arguments: object, checked: bool = True) -> None:
        print(json.dumps([function, *arguments]), file=self._calls, flush=True)
        error = int(self._results.readline())
        assert not (checked and error), f"{function}{arguments} gave error {error}"

    def create_topic(self, name: str, partitions: int, settings: dict[str, str]) -> None:
        assert not settings, "the mock's topics have no settings"
        self._call("topic_create", name, partitions, 1)

    def delete_topic(self, name: str) -> None:
        self._call("topic_delete", name)

    def delete_records(self, name: str, partition: int, before: int) -> None:
        self._call("partition_delete_records", name, partition, before)

    def lead(self, name: str, partition: int, broker: int) -> None:
        self._call("partition_set_leader", name, partition, broker)

    def advertise(self, port: int, broker: int = 1) -> None:
        """The broker tells its clients to come to that port, and goes on listening on its own."""
        self._call("broker_set_host_port", broker, "127.0.0.1", port, checked=False)

    def fail_topic(self, name: str, error: int) -> None:
        """The topic's metadata is that error, until it is set to 0."""
        self._call("topic_set_error", name, error, checked=False)

    def fail_requests(self, request: int, *errors: int) -> None:
        """The next requests of that kind are answered with these errors."""
        self._call("push_request_errors_array", request, len(errors), errors, checked=False)

    @contextmanager
    def outage(self, broker: int = 1) -> Iterator[None]:
        self.forget_producers()
        self._call("broker_set_down", broker)
        yield
        self._call("broker_set_up", broker)


class RealCluster(Cluster):
    """The topics that it makes are deleted on leaving."""

    def __init__(self, servers: str) -> None:
        super().__init__()
        self.servers = servers
        self._admin = AdminClient({"bootstrap.servers": servers})
        self._topics: set[str] = set()

    def __exit__(self, *_: object) -> None:
        with self._resources:
            for name in list(self._topics):
                self.delete_topic(name)

    def _await_partitions(self, name: str, count: int) -> None:
        def led() -> int:
            topic = self._admin.list_topics(timeout=PATIENCE).topics.get(name)
            return sum(partition.leader >= 0 for partition in topic.partitions.values()) if topic else 0

        wait_until(lambda: led() == count, f"{name} has {count} partitions")
        self.forget_producers()

    def create_topic(self, name: str, partitions: int, settings: dict[str, str]) -> None:
        # Tests send messages with old timestamps.
        topic = NewTopic(name, partitions, config={"retention.ms": "-1"} | settings)
        self._admin.create_topics([topic])[name].result(PATIENCE)
        self._topics.add(name)
        self._await_partitions(name, partitions)

    def add_partitions(self, name: str, total: int) -> None:
        self._admin.create_partitions([NewPartitions(name, total)])[name].result(PATIENCE)
        self._await_partitions(name, total)

    def delete_topic(self, name: str) -> None:
        self._admin.delete_topics([name])[name].result(PATIENCE)
        self._topics.remove(name)
        self._await_partitions(name, 0)

    def delete_records(self, name: str, partition: int, before: int) -> None:
        request = confluent_kafka.TopicPartition(name, partition, before)
        for deletion in self._admin.delete_records([request]).values():
            deletion.result(PATIENCE)


class Topic:
    def __init__(self, cluster: Cluster, name: str, partitions: int) -> None:
        self.cluster, self.name, self.partitions = cluster, name, partitions

    def send(self, *messages: object, compression: str | None = None) -> list[int]:
        """Sends messages, or bare values to partition 0, and returns their offsets."""
        producer = self.cluster.producer(compression)
        receipts = [
            producer.send(self.name, _bytes(value), _bytes(key), list(headers), partition, at_ms)
            for value, key, partition, headers, at_ms in map(_message, messages)
        ]
        producer.flush(PATIENCE)
        return [receipt.get(PATIENCE).offset for receipt in receipts]

    @contextmanager
    def transaction(self, *messages: object, commit: bool = True) -> Iterator[None]:
        """Sends messages in a transaction that ends on leaving. Its marker takes an offset."""
        settings = {"bootstrap.servers": self.cluster.servers, "transactional.id": unique_name("writer")}
        producer = confluent_kafka.Producer({**settings, "log_level": 3})
        producer.list_topics(self.name, PATIENCE)
        producer.init_transactions(PATIENCE)
        producer.begin_transaction()
        for message in map(_message, messages):
            producer.produce(self.name, _bytes(message.value), _bytes(message.key), message.partition)
        assert producer.flush(PATIENCE) == 0
        yield
        (producer.commit_transaction if commit else producer.abort_transaction)(PATIENCE)

    def expire(self, before: int, partition: int = 0) -> None:
        self.cluster.delete_records(self.name, partition, before)

    def recreate(self) -> None:
        self.cluster.forget_producers()
        self.cluster.delete_topic(self.name)
        self.cluster.create_topic(self.name, self.partitions, {})

    @contextmanager
    def consumer(self, group: str | None = None) -> Iterator[tuple[KafkaConsumer, list[Any]]]:
        """A consumer that joins no group, and the topic's partitions."""
        consumer = KafkaConsumer(**self.cluster.client_settings, group_id=group, enable_auto_commit=False)
        with closing(consumer):
            yield consumer, [TopicPartition(self.name, number) for number in range(self.partitions)]

    def ends(self) -> list[int]:
        """The next offset of each partition."""
        with self.consumer() as (consumer, partitions):
            ends = consumer.end_offsets(partitions)
            return [ends[partition] for partition in partitions]

    def committed(self, group: str) -> list[int | None]:
        """The group's offset in each partition."""
        with self.consumer(group) as (consumer, partitions):
            return [consumer.committed(partition) for partition in partitions]

    def commit(self, group: str, offset: int) -> None:
        """Moves the group's offset in every partition, as an operator's tool would."""
        with self.consumer(group) as (consumer, partitions):
            consumer.commit(dict.fromkeys(partitions, OffsetAndMetadata(offset, "", -1)))
