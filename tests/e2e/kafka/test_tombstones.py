"""A message without a value deletes its key."""

from harness.flows import counts
from harness.kafka import Message, tombstone
from harness.kafka_flow import KEYED
from harness.kafka_registry import record


def test_a_number_is_named_by_an_object_or_alone(bus):
    bus.define("id BIGINT PRIMARY KEY, name TEXT")
    bus.load(*({"id": number, "name": "first"} for number in range(1, 7)))
    bus.load(
        tombstone({"id": 1}),
        tombstone("2"),
        tombstone({"ID": 3, "region": "eu"}),
        tombstone({"id": 4}),
        {"id": 4, "name": "again"},
        {"id": 7, "name": "brief"},
        tombstone(7),
        tombstone(99),
    )
    assert bus.rows() == [(4, "again"), (5, "first"), (6, "first")] and bus.held() == []


def test_text_is_named_bare_or_as_json(bus):
    bus.define("id TEXT PRIMARY KEY")
    bus.load(
        *({"id": name} for name in ["a b", "quoted", "object", "007", "7", "12", "1.50", "true", "null"])
    )
    bus.load(*map(tombstone, ["a b", '"quoted"', {"id": "object"}, "007", "12", "1.50", "true", "null"]))
    assert bus.ids() == ["7"] and bus.held() == []


def test_a_key_of_two_columns_needs_both_and_what_names_no_key_is_quarantined(bus):
    bus.define("id INT, line INT", "RECORD_KEY_FIELDS = ('id', 'line')")
    unusable = ["1", {"id": 1}, {"id": 1, "line": "two"}, b"\xff"]
    bus.load(
        *({"id": 1, "line": line} for line in (1, 2)),
        tombstone({"line": 1, "id": 1}),
        *map(tombstone, unusable),
    )
    assert bus.rows() == [(1, 2)]
    assert bus.held() == [(bus.position(offset),) for offset in range(3, 7)]


def test_the_key_of_the_message_may_be_the_record_key(bus):
    bus.define("name TEXT", "RECORD_KEY_FIELDS = ('_kafka_key')")
    bus.load(*(Message({"name": f"{key} first"}, key) for key in "abc"))
    bus.load(Message({"name": "a second"}, "a"), tombstone("b"), {"name": "keyless"})
    assert bus.rows("name") == [("a second",), ("c first",)]
    assert bus.held() == [(bus.position(5),)]


def test_an_avro_key_is_a_record_or_the_value_alone(bus, registry, register):
    order = register(record(id="long", name="string"))
    as_record = registry.register("record-key", record("Key", id="long"))
    alone = registry.register("long-key", "long")
    bus.define(clauses=KEYED)
    bus.load(*(order(id=number, name="x") for number in range(1, 6)))
    bus.load(tombstone(as_record(id=1)), tombstone(alone(2)), tombstone("3"), tombstone({"id": 4}))
    assert bus.ids() == [5] and bus.held() == []


def test_a_tombstone_passes_stages_that_change_the_key_and_is_not_validated(bus):
    bus.define(
        "id INT PRIMARY KEY, name TEXT",
        "TRANSFORMATIONS = ('renamed') VALIDATIONS = ('named')",
        also="""CREATE TRANSFORMATION renamed AS SELECT id * 10 AS code, name FROM input WHERE name <> 'x';
        CREATE VALIDATION named CHECK (name IS NOT NULL)""",
    )
    bus.load({"id": 1, "name": "a"}, {"id": 2, "name": "b"}, tombstone(1))
    assert bus.rows("code, name") == [(20, "b")] and bus.held() == []


def test_an_append_only_flow_drops_tombstones(bus):
    bus.define("id INT PRIMARY KEY", "WRITE_MODE = 'IMMUTABLE'")
    bus.load({"id": 1}, tombstone(1), tombstone(b"\xff"), {"id": 1})
    assert bus.rows() == [(1,), (1,)] and bus.held() == []
    assert counts(bus.project, "orders") == (4, 2, 0, 2)


def test_a_key_that_a_transformation_selects_from_the_message_deletes(bus):
    named = "CREATE TRANSFORMATION named AS SELECT _kafka_key AS id, v FROM input;"
    bus.define("v INT", "TRANSFORMATIONS = ('named') RECORD_KEY_FIELDS = ('id')", also=named)
    bus.load(Message({"v": 1}, "a"), Message({"v": 2}, "b"))
    bus.load(tombstone("a"))
    assert bus.rows() == [("b", 2)] and bus.held() == []


def test_spaces_around_a_key_are_part_of_it(bus):
    bus.define("id TEXT PRIMARY KEY")
    bus.load({"id": "7"}, {"id": " 7"}, tombstone(" 7"))
    assert bus.ids() == ["7"]
