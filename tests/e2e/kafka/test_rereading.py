"""A flow is rebuilt by reading its topic again, as long as that has all that the flow has read."""

import signal

from e2e.operating.common import answer, refusal
from harness.kafka import Message, tombstone
from harness.kafka_flow import KEYED, Bus

COLUMNS = "id INT, v INT"
STAGES = """CREATE TRANSFORMATION large AS SELECT * FROM input WHERE v > 2;
    CREATE TRANSFORMATION doubled AS SELECT id, v * 2 AS v FROM input;"""
DOUBLE = "ALTER FLOW orders SET TRANSFORMATIONS = ('doubled') WITH 'backfill' = 'true'"
ROW_BY_ROW = {"flow.batchRows": 1, "flow.syncIntervalMs": 0}


def rows(*ids):
    """Each has its id as `v`, and goes to one of three partitions."""
    return [Message({"id": it, "v": it}, partition=it % 3) for it in ids]


def doubled(*ids):
    return [(it, it * 2) for it in ids]


def test_a_backfill_reads_every_partition_again_and_goes_on_in_a_server(bus):
    bus.define(COLUMNS, "TRANSFORMATIONS = ('large')", also=STAGES)
    bus.load(*rows(1, 2, 3, 4), "oops")
    explained = {it["change"]: it["rows"] for it in bus.project.sql(f"EXPLAIN {DOUBLE}")}
    assert [explained[f"rows {it}"] for it in ("added", "removed", "quarantined")] == [4, 2, 1]
    with bus.project.running():
        bus.project.address()
        assert "from its source" in answer(bus.project, DOUBLE)
        bus.send(*rows(5))
        bus.await_ids(1, 2, 3, 4, 5)
        assert bus.project.sql("SHOW REBUILDS") == []
    assert (bus.rows(), len(bus.held())) == (doubled(1, 2, 3, 4, 5), 1)


def test_explaining_and_cancelling_leave_the_offsets_of_flow_and_group(bus):
    bus.define(COLUMNS, options=ROW_BY_ROW, also=STAGES)
    bus.load(*rows(*range(9)))
    bus.send(*rows(9))
    bus.project.sql(f"EXPLAIN {DOUBLE}")
    assert bus.topic.committed("weir-orders") == [3, 3, 3]
    bus.project.sql(DOUBLE)
    bus.project.run_once(-signal.SIGABRT, WEIR_FAULT="committed:2:kill")
    bus.project.sql("CANCEL REBUILD orders")
    bus.load(*rows(10))
    assert bus.rows() == [(it, it) for it in range(11)]
    assert bus.topic.committed("weir-orders") == [4, 4, 3]


def test_a_rebuild_resumes_after_kills_and_repeats_nothing(bus):
    bus.define(COLUMNS, options=ROW_BY_ROW, also=STAGES)
    bus.load(*rows(*range(12)))
    bus.project.sql(DOUBLE)
    for fault in ("committed:2", "files-written:2", "reload-switching:1"):
        bus.project.run_once(-signal.SIGABRT, WEIR_FAULT=f"{fault}:kill")
        assert bus.rows() == [(it, it) for it in range(12)]
    bus.load(*rows(12))
    assert (bus.rows(), bus.shown()["read"]) == (doubled(*range(13)), 13)


def test_a_flow_that_began_at_the_latest_offsets_is_rebuilt_from_there(bus):
    bus.define(COLUMNS, options={"kafka.startingOffsets": "latest"}, also=STAGES)
    bus.load(*rows(1, 2, 3))
    bus.load(*rows(4, 5))
    bus.topic.expire(1, partition=1)
    bus.project.sql(DOUBLE)
    bus.load(*rows(6))
    assert bus.rows() == doubled(4, 5, 6)


def test_tombstones_delete_again(bus):
    bus.define(COLUMNS, KEYED, also=STAGES)
    bus.load(*(Message({"id": it, "v": it}, key={"id": it}) for it in (1, 2)), tombstone({"id": 1}))
    bus.project.sql(DOUBLE)
    bus.load()
    assert bus.rows() == doubled(2)


def test_messages_that_have_expired_refuse_a_rebuild_or_fail_one_that_has_begun(bus):
    bus.define(COLUMNS, also=STAGES)
    bus.load(*rows(1, 2, 4))
    bus.project.sql(DOUBLE)
    bus.topic.expire(1, partition=1)
    failure = bus.failure()
    bus.project.sql("CANCEL REBUILD orders")
    bus.load(*rows(5))
    assert bus.rows() == [(1, 1), (2, 2), (4, 4), (5, 5)]

    said = refusal(bus.project, DOUBLE)
    assert all(it in said for it in ("has no journal", "partition 1", "retention"))
    assert "CANCEL REBUILD" in failure


def test_a_topic_that_was_made_anew_is_refused(project, cluster):
    bus = Bus(project, cluster.topic())
    bus.define(COLUMNS, also=STAGES)
    bus.load({"id": 1}, {"id": 2})
    bus.topic.recreate()
    bus.send({"id": 3}, {"id": 4}, {"id": 5})
    assert "cannot be rebuilt" in refusal(project, DOUBLE)


def test_a_journal_outlasts_the_retention_of_the_topic(bus):
    bus.define(COLUMNS, "JOURNAL_ENABLED = 'true'", also=STAGES)
    bus.load(*rows(1, 2, 4))
    bus.topic.expire(2, partition=1)
    assert "from its journal" in answer(bus.project, DOUBLE)
    bus.load(*rows(7))
    assert bus.rows() == doubled(1, 2, 4, 7)
