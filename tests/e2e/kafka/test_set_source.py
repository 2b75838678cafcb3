"""ALTER FLOW SET SOURCE, to another topic or source."""

from harness.flows import send, source
from harness.kafka import Message, tombstone
from harness.kafka_flow import KEYED, pairs
from harness.kafka_registry import record


def reading(topic, source="bus", **options):
    settings = {"kafka.topic.name": topic.name} | {f"kafka.{name}": it for name, it in options.items()}
    return f"SOURCE = '{source}' WITH {pairs(settings)}"


def test_the_rows_of_another_topic_join_the_table_while_it_runs(bus, cluster):
    second, third = cluster.topic(2), cluster.topic()
    bus.define("id INT PRIMARY KEY, name TEXT")
    bus.send(*({"id": number, "name": "first"} for number in (1, 2, 3)))
    second.send({"id": 1, "name": "second"}, tombstone(2), Message({"id": 4, "name": "second"}, partition=1))
    third.send({"id": 5, "name": "too early"})
    with bus.project.running():
        bus.await_ids(1, 2, 3)
        bus.alter(reading(second))
        bus.send({"id": 6, "name": "too late"})
        bus.await_ids(1, 3, 4)
        bus.alter(reading(third, startingOffsets="latest"))
        third.send({"id": 7, "name": "third"})
        bus.await_ids(1, 3, 4, 7)
    third.send({"id": 8, "name": "third"})
    bus.load()
    assert bus.rows() == [(1, "second"), (3, "first"), (4, "second"), (7, "third"), (8, "third")]


def test_the_same_topic_keeps_its_place_and_latest_is_not_carried_to_another(bus, cluster):
    bus.define("id INT", options={"kafka.startingOffsets": "latest"})
    bus.load({"id": 1})
    bus.load({"id": 2})
    bus.send({"id": 3})
    bus.alter("SOURCE = 'bus' WITH 'kafka.group.id' = 'renamed'")
    bus.load()
    assert bus.ids() == [2, 3] and bus.topic.committed("renamed")[0] == 3
    other = cluster.topic()
    other.send({"id": 4})
    bus.alter(reading(other))
    bus.load()
    assert bus.ids() == [2, 3, 4] and other.committed("renamed") == [1]


def test_a_topic_that_does_not_fit_is_refused_and_changes_nothing(bus, cluster, registry, register):
    def topic_of(**fields):
        topic = cluster.topic()
        return topic, registry.register(f"{topic.name}-value", record(**fields))

    order = register(record(id="int", amount="int"))
    bus.define(clauses=KEYED, options={"kafka.topic.schema.name": order.subject})
    bus.load(order(id=1, amount=1))
    before = bus.project.sql("SHOW CREATE FLOW orders")
    fitting, wider = topic_of(id="int", amount="long", note="string")
    refusals = {
        reading(topic_of(code="int", amount="int")[0]): "`id`",
        reading(topic_of(id="int", amount={"type": "array", "items": "int"})[0]): "amount",
        "SOURCE = 'bus' WITH 'kafka.topic.name' = 'no-such-topic'": "no-such-topic",
        reading(fitting, **{"topic.schema.name": "no-such-subject"}): "no-such-subject",
        reading(fitting, startingOffsets="newest"): "newest",
    }
    for setting, word in refusals.items():
        assert word in bus.alter(setting, status=1), setting
    assert bus.project.sql("SHOW CREATE FLOW orders") == before
    bus.load(order(id=2, amount=2))
    fitting.send(wider(id=3, amount=2**40, note="new"))
    bus.alter(reading(fitting))
    bus.load()
    assert bus.rows() == [(1, 1, None), (2, 2, None), (3, 2**40, "new")]
    assert order.subject not in str(bus.project.sql("SHOW CREATE FLOW orders"))


def test_json_that_has_none_of_the_columns_and_a_broker_that_is_away_are_refused(bus, cluster, closed_port):
    away = {"bootstrap.servers": f"127.0.0.1:{closed_port}", "socket.timeout.ms": 1100}
    bus.define(also=f"CREATE SOURCE away TYPE = 'kafka' WITH {pairs(away)}")
    bus.load({"id": 1})
    other = cluster.topic()
    other.send({"colour": "red"})
    assert "column" in bus.alter(reading(other), status=1)
    assert str(closed_port) in bus.alter(reading(bus.topic, "away"), status=1)
    bus.load({"id": 2})
    assert bus.rows() == [(1,), (2,)]


def test_a_flow_moves_to_files_and_back_to_kafka_by_another_source(bus):
    columns = "id INT PRIMARY KEY, name TEXT"
    mirror = f"CREATE SOURCE mirror ({columns}) TYPE = 'kafka' WITH {pairs(bus.source)}"
    bus.define(columns, also=source(columns) + mirror)
    bus.load({"id": 1, "name": "topic"})
    send(bus.project, {"id": 1, "name": "file"}, {"id": 2, "name": "file"})
    bus.alter("SOURCE = 'inbox'")
    bus.load({"id": 3, "name": "topic"})
    assert bus.rows() == [(1, "file"), (2, "file")]
    assert "kafka.topic.name" in bus.alter("SOURCE = 'mirror'", status=1)
    bus.alter(reading(bus.topic, "mirror"))
    bus.load()
    assert bus.rows() == [(1, "topic"), (2, "file"), (3, "topic")]
