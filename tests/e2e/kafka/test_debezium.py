"""Debezium's events in a topic. e2e/files/test_debezium.py has the encodings of their values."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest

from harness.flows import delete, event, insert, truncate, update
from harness.kafka import Message, tombstone

DEBEZIUM = {"kafka.format": "debezium-json"}
KEY = [{"field": "id", "type": "int32"}, {"field": "line", "type": "int32"}]
ROW = [*KEY, {"field": "name", "type": "string"}]


def keyed(change, partition=0, schemas=False):
    """An event under its row's key, with or without the wrapper that Kafka Connect adds to both."""
    row = change["after"] or change["before"]
    key = {"id": row["id"], "line": row["line"]}
    if schemas:
        sides = [{"field": side, "type": "struct", "fields": ROW} for side in ("before", "after")]
        change = {"schema": {"type": "struct", "fields": sides}, "payload": change}
        key = {"schema": {"type": "struct", "fields": KEY}, "payload": key}
    return Message(change, key, partition)


@pytest.mark.parametrize(
    ("columns", "schemas"), [("", True), ("", False), ("id INT, line INT, name TEXT", False)], ids=str
)
def test_the_keys_of_the_messages_are_the_record_key(bus, columns, schemas):
    def message(change, partition=0):
        return keyed(change, partition, schemas)

    bus.define(columns, options=DEBEZIUM)
    bus.load()
    bus.load(
        *(message(event("r", after={"id": 1, "line": line, "name": "first"})) for line in (1, 2, 3)),
        message(insert(id=2, line=1, name="new"), 1),
    )
    deletion = message(delete(id=1, line=2))
    bus.load(
        message(update(id=1, line=1, name="second")),
        deletion,
        tombstone(deletion.key),
        # Compaction may leave only the tombstone of a delete.
        tombstone(message(delete(id=1, line=3)).key),
    )
    assert bus.rows() == [(1, 1, "second"), (2, 1, "new")] and bus.held() == []


def test_a_truncation_has_no_key_and_what_is_no_event_is_quarantined(bus):
    bus.define("id INT, line INT", options=DEBEZIUM)
    bus.load(keyed(insert(id=1, line=1)), truncate(), b'{"id": 3}', keyed(insert(id=2, line=1)))
    assert bus.ids() == [2] and bus.held("position, raw") == [(bus.position(2), b'{"id": 3}')]


def test_an_append_only_table_has_each_change_at_the_time_of_its_database(bus):
    options = DEBEZIUM | {"kafka.decimals": "string", "kafka.timestampUnit": "us"}
    bus.define("id INT, line INT, price DECIMAL(12,2), seen TIMESTAMP", "WRITE_MODE = 'IMMUTABLE'", options)
    deletion = keyed(delete(2000, id=1, line=1))
    bus.load(
        keyed(insert(1000, id=1, line=1, price="1234", seen=3_000_000)), deletion, tombstone(deletion.key)
    )
    moments = [datetime(1970, 1, 1, 0, 0, second, tzinfo=UTC) for second in range(4)]
    assert bus.rows("_position, _op, _commit_time, id, price, seen") == [
        (bus.position(0), "insert", moments[1], 1, Decimal(1234), moments[3].replace(tzinfo=None)),
        (bus.position(1), "delete", moments[2], 1, None, None),
    ]


def test_the_key_is_learnt_from_the_first_event_about_a_row(bus):
    def routed(change):
        return Message(change, keyed(change).key | {"__dbz__physicalTableIdentifier": "shop.orders"})

    bus.define("id INT, line INT, name TEXT", options=DEBEZIUM)
    bus.load(truncate(), b"junk")
    bus.load(routed(insert(id=1, line=1, name="first")), routed(update(id=1, line=1, name="second")))
    assert bus.rows() == [(1, 1, "second")]


def test_keys_that_name_no_columns_need_a_declared_key_and_then_delete(bus):
    bus.send(Message(insert(id=1), "1"), Message(insert(id=2), "2"), tombstone("1"))
    bus.define("id INT", options=DEBEZIUM)
    assert "RECORD_KEY_FIELDS" in bus.failure()
    bus.define("id INT PRIMARY KEY", options=DEBEZIUM)
    bus.load()
    assert bus.ids() == [2]
