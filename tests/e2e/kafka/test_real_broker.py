"""What the mock cannot show. These are collected only if WEIR_TEST_KAFKA is set."""

import itertools

from harness.kafka import Message, tombstone
from harness.kafka_flow import Bus
from harness.project import wait_until


def test_only_committed_transactions_are_read_and_an_open_one_holds_back_what_follows(bus):
    bus.define("id INT")
    with bus.topic.transaction({"id": 1}, commit=False):
        pass
    bus.send({"id": 2})
    wait_until(lambda: bus.topic.ends()[0] == 3, "the abort is written")
    with bus.topic.transaction({"id": 3}):
        bus.load({"id": 4}, Message({"id": 5}, partition=1))
        assert bus.ids() == [2, 5]
    with bus.topic.transaction({"id": 6}, commit=False):
        pass
    wait_until(lambda: bus.topic.ends()[0] == 8, "every marker is written")
    bus.load()
    assert bus.ids() == [2, 3, 4, 5]


def test_an_offset_that_compaction_removed_is_no_loss(project, cluster):
    eager = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0.001"}
    bus = Bus(project, cluster.topic(settings=eager))
    bus.define("id INT PRIMARY KEY, version INT")
    bus.load(*(Message({"id": key, "version": 0}, key) for key in (1, 2, 3)))
    bus.send(*(Message({"id": 1, "version": version}, 1) for version in range(1, 10)), tombstone(2))
    versions = itertools.count()

    def compacted():
        # The segment that is being written is not compacted, and only a new message ends it.
        bus.send(Message({"id": 4, "version": next(versions)}, 4))
        with bus.topic.consumer() as (consumer, partitions):
            consumer.assign(partitions)
            consumer.seek(partitions[0], 3)
            return next(consumer).offset > 3

    wait_until(compacted, "the flow's next offset is compacted away", 180)
    bus.load()
    assert bus.rows() == [(1, 9), (3, 0), (4, next(versions) - 1)]


def test_a_partition_that_is_added_is_read_from_its_start(bus, cluster):
    bus.define("id INT")
    bus.send({"id": 1})
    with bus.project.running():
        bus.await_ids(1)
        cluster.add_partitions(bus.topic.name, 4)
        bus.send(Message({"id": 2}, partition=3))
        bus.await_ids(1, 2)
