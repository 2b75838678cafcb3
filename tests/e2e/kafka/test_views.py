"""Views that read a topic."""

from harness.flows import delete, insert, update
from harness.kafka import Message, tombstone
from harness.kafka_flow import pairs

TOTALS = "CREATE MATERIALIZED VIEW totals AS SELECT k, sum(v) AS v FROM bus GROUP BY k;"


def define(bus, columns, options):
    options = bus.source | {"kafka.topic.name": bus.topic.name} | options
    bus.project.define(f"CREATE SOURCE bus ({columns}) TYPE = 'kafka' WITH {pairs(options)}; {TOTALS}")


def test_a_view_has_each_message_once_and_is_rebuilt_without_the_topic(project, bus):
    define(bus, "k TEXT, v BIGINT", {})
    bus.load(*(Message({"k": "a", "v": 1}, None, partition) for partition in range(3)))
    bus.load({"k": "b", "v": 5}, {"k": "b", "v": "many"})
    assert project.rows("totals") == [("a", 3), ("b", 5)]
    assert project.sql('SELECT count(*) AS n FROM quarantine."source:bus"') == [{"n": 1}]
    # Without a running Weir, FLUSH runs no flow.
    project.sql("ALTER MATERIALIZED VIEW totals AS SELECT k, count(*) AS v FROM bus GROUP BY k; FLUSH")
    assert project.rows("totals") == [("a", 3), ("b", 1)]


def test_a_topic_of_changes_takes_rows_back(project, bus):
    define(bus, "id BIGINT PRIMARY KEY, k TEXT, v BIGINT", {"kafka.format": "debezium-json"})
    bus.load(*(Message(insert(id=number, k="a", v=number), {"id": number}) for number in (1, 2, 4, 8)))
    assert project.rows("totals") == [("a", 15)]
    bus.load(
        Message(update(id=1, k="b", v=3), {"id": 1}), Message(delete(id=2), {"id": 2}), tombstone({"id": 4})
    )
    assert project.rows("totals") == [("a", 8), ("b", 3)]
