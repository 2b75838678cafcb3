"""Where a flow starts and goes on, and what it does when that place is gone."""

import pytest

from harness.kafka import OFFSET_COMMIT, Message, unique_name
from harness.kafka_flow import Bus
from harness.kafka_proxy import Proxy
from harness.project import wait_until

GROUP_AUTHORIZATION_FAILED = 30


def rows(*ids, partition=0):
    return [Message({"id": number}, partition=partition) for number in ids]


def test_offsets_are_committed_to_the_group_and_never_read_from_it(bus):
    group = unique_name("lag")
    bus.source["group.id"] = unique_name("overridden")
    bus.define("id INT", options={"kafka.group.id": group})
    bus.send(*rows(1, 2), *rows(3, partition=1), *rows(4, partition=2))
    bus.topic.commit(group, 1)
    bus.load()
    assert bus.topic.committed(group) == [2, 1, 1]
    bus.topic.commit(group, 0)
    with bus.project.running():
        bus.send(*rows(5), *rows(6, partition=1), Message("oops", partition=2))
        bus.await_ids(1, 2, 3, 4, 5, 6)
        wait_until(lambda: bus.topic.committed(group) == [3, 2, 2], "the group has the offsets")


def test_the_group_is_named_after_the_flow_unless_the_source_names_one(bus):
    bus.define("id INT")
    bus.load(*rows(1))
    assert bus.topic.committed("weir-orders")[0] == 1
    bus.source["group.id"] = group = unique_name("lag")
    bus.define("id INT")
    bus.load(*rows(2))
    assert bus.topic.committed(group)[0] == 2 and bus.ids() == [1, 2]


def test_a_group_that_refuses_offsets_does_not_stop_the_flow(bus, mock):
    mock.fail_requests(OFFSET_COMMIT, *[GROUP_AUTHORIZATION_FAILED] * 20)
    bus.define("id INT")
    said = bus.load(*rows(1))
    bus.load(*rows(2))
    assert bus.ids() == [1, 2]
    assert "weir-orders" in said


def test_latest_is_as_of_the_first_run_even_if_that_read_nothing(bus):
    bus.define("id INT", options={"kafka.startingOffsets": "latest"})
    bus.load(*rows(1), *rows(2, partition=1))
    assert bus.ids() == []
    bus.load(*rows(3), *rows(4, partition=2))
    bus.load(*rows(5, partition=1))
    assert bus.ids() == [3, 4, 5]


def test_earliest_is_what_retention_has_left_and_what_was_read_may_go(bus):
    bus.define("id INT")
    bus.send(*rows(1, 2, 3), *rows(4, partition=1))
    bus.topic.expire(2)
    bus.topic.expire(1, partition=1)
    bus.load()
    bus.topic.expire(3)
    bus.load(*rows(5), *rows(6, partition=1))
    assert bus.ids() == [3, 5, 6]


def test_the_markers_of_transactions_leave_gaps_that_are_no_loss(bus):
    bus.define("id INT")
    for ids in [(1, 2), (3,)]:
        with bus.topic.transaction(*rows(*ids)):
            pass
    wait_until(lambda: bus.topic.ends()[0] == 5, "both markers are written")
    bus.load()
    assert bus.ids() == [1, 2, 3]
    # A tool that shows lag must see none, though the last offset is no message.
    assert bus.topic.committed("weir-orders")[0] == 5
    bus.topic.expire(5)
    bus.load(*rows(4))
    assert bus.ids() == [1, 2, 3, 4]


def test_a_new_partition_is_read_from_its_start(bus, mock):
    with Proxy(mock.servers) as proxy:
        proxy.partitions = 1
        bus.source["bootstrap.servers"] = proxy.servers
        bus.define("id INT", options={"kafka.startingOffsets": "latest"})
        bus.load(*rows(1))
        proxy.partitions = 2
        bus.send(*rows(2), *rows(3, partition=1), *rows(4, partition=2))
        with bus.project.running():
            bus.await_ids(2, 3)
            proxy.partitions = 3
            bus.await_ids(2, 3, 4)
    assert proxy.isolation_levels == {1}, "every fetch is read_committed"


def test_an_offset_lost_to_retention_fails_the_flow_until_it_is_restarted(bus):
    bus.define("id INT")
    bus.load(*rows(1), *rows(2, partition=2))
    bus.send(*rows(3, 4, partition=2))
    bus.topic.expire(2, partition=2)
    for _ in range(2):
        said = bus.failure()
        assert all(word in said for word in (bus.topic.name, "partition 2", "retention", "CLEAN_AND_RESTART"))
    assert bus.ids() == [1, 2]
    bus.alter("STATE = CLEAN_AND_RESTART")
    bus.load()
    assert bus.ids() == [1, 4]
    (archive,) = bus.project.lake.glob("public/orders_archive_*")
    assert bus.ids(archive.name) == [1, 2]


def test_resuming_past_retention_fails_also_for_a_partition_that_was_never_read(bus):
    bus.define("id INT")
    bus.send(*rows(1))
    with bus.project.running():
        bus.await_ids(1)
        bus.alter("STATE = PAUSE")
        bus.send(*rows(2, 3, partition=1))
        bus.topic.expire(1, partition=1)
        bus.project.weir("sql", "ALTER FLOW orders SET STATE = RESUME", status=None)
        assert "retention" in bus.await_state("FAILED")["error"]
        assert bus.ids() == [1]
        bus.alter("STATE = CLEAN_AND_RESTART")
        bus.await_ids(1, 3)
        bus.await_state("RUNNING")


@pytest.mark.parametrize("count", [1, 5], ids=["shorter", "longer"])
def test_a_topic_that_was_made_anew_fails_the_flow(project, cluster, count):
    bus = Bus(project, cluster.topic())
    bus.define("id INT")
    bus.load(*rows(1, 2, 3))
    bus.topic.recreate()
    bus.send(*rows(*range(10, 10 + count)))
    said = bus.failure()
    assert bus.topic.name in said and "CLEAN_AND_RESTART" in said
    assert bus.ids() == [1, 2, 3]
