"""Messages in JSON: their columns, what Kafka says about them, and those that cannot be decoded."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

from harness.flows import counts
from harness.kafka import Message, tombstone
from harness.kafka_flow import KEYED

MOMENT = datetime(2024, 2, 29, 1, 2, 3, 4000, UTC)
MILLISECONDS = 1_709_168_523_004


def test_declared_columns_take_exact_values(bus):
    bus.define(
        "id BIGINT, amount DECIMAL(20,2), placed TIMESTAMPTZ, tags TEXT[], buyer STRUCT<name TEXT, age INT>"
    )
    bus.load(
        """{"ID": 9007199254740993, "amount": 123456789012345678.91,
            "placed": "2024-02-29T02:02:03.004+01:00", "tags": ["é", null],
            "buyer": {"age": 7, "name": "Zoë"}, "undeclared": 1}\n""",
        Message({"id": 2}, partition=2),
    )
    assert bus.rows() == [
        (2, None, None, None, None),
        (2**53 + 1, Decimal("123456789012345678.91"), MOMENT, ["é", None], {"name": "Zoë", "age": 7}),
    ]
    assert counts(bus.project, "orders") == (2, 2, 0, 0)


def test_columns_are_inferred_once_there_are_messages_and_then_grow(bus):
    bus.define(clauses=KEYED)
    bus.load()
    bus.load(tombstone({"id": 9}))
    bus.load(
        {"id": 1, "price": 15, "day": "2024-02-29", "paid": True},
        Message({"id": 2, "zip": "007", "sizes": [1, 2]}, partition=1),
    )
    assert bus.types() == {
        "id": "BIGINT",
        "price": "BIGINT",
        "day": "DATE",
        "paid": "BOOLEAN",
        "zip": "VARCHAR",
        "sizes": "BIGINT[]",
    }
    bus.load({"id": 3, "price": 0.25, "note": "new"}, {"id": 4, "day": "soon"})
    assert bus.rows("id, price, day, zip, note") == [
        (1, 15, date(2024, 2, 29), None, None),
        (2, None, None, "007", None),
        (3, Decimal("0.25"), None, None, "new"),
    ]
    assert bus.held("position, stage") == [(bus.position(3), "decode")]


def test_stages_name_the_key_headers_partition_offset_and_time(bus):
    bus.define(
        "id INT",
        "TRANSFORMATIONS = ('traced')",
        also=f"""CREATE TRANSFORMATION traced AS SELECT *, _kafka_key AS key, _kafka_key_bytes AS bytes,
            _kafka_headers AS headers, _kafka_headers ->> 'trace' AS trace, _kafka_partition AS part,
            _kafka_offset AS number, _kafka_timestamp AS sent, _commit_time AS committed,
            _source_table AS topic, _position AS place FROM input;
        CREATE TRANSFORMATION starred AS SELECT * FROM input WHERE _kafka_partition = 2;
        CREATE VALIDATION keyed CHECK (_kafka_key IS NOT NULL);
        CREATE FLOW plain SOURCE = 'bus' TRANSFORMATIONS = ('starred') VALIDATIONS = ('keyed')
            WITH 'kafka.topic.name' = '{bus.topic.name}', 'source.pollIntervalMs' = 20""",
    )
    bus.load(
        Message({"id": 1}, at_ms=MILLISECONDS),
        Message({"id": 2}, "clé", 2, [("trace", b'a"1'), ("blob", b"\xff\x00")], MILLISECONDS),
        Message({"id": 3}, b"\xff\xfe", 2, at_ms=MILLISECONDS),
    )
    assert bus.rows("id, key, bytes, trace, part, number, place") == [
        (1, None, None, None, 0, 0, bus.position(0)),
        (2, "clé", "clé".encode(), 'a"1', 2, 0, bus.position(0, 2)),
        (3, None, b"\xff\xfe", None, 2, 1, bus.position(1, 2)),
    ]
    headers = [json.loads(text) for _, text in bus.rows("id, headers")]
    assert headers == [{}, {"trace": 'a"1', "blob": "\\xff00"}, {}]
    assert bus.rows("DISTINCT sent, committed, topic") == [(MOMENT, MOMENT, bus.topic.name)]
    types = bus.types()
    assert [types[name] for name in ("part", "number", "bytes")] == ["INTEGER", "BIGINT", "BLOB"]
    assert not [name for name in types if name.startswith("_kafka")]
    assert bus.rows(table="plain") == [(2,)]
    assert bus.rows("position, rule", "quarantine.plain") == [(bus.position(1, 2), "keyed")]


def test_batches_of_every_codec_and_large_messages_are_read(bus):
    bus.define("id INT, text TEXT")
    codecs = ["gzip", "snappy", "lz4", "zstd"]
    for number, codec in enumerate(codecs):
        bus.send(*[{"id": number, "text": codec * 100}] * 20, compression=codec)
    bus.load({"id": 4, "text": "x" * 900_000})
    assert bus.project.rows("orders", "SELECT text, count(*) FROM t GROUP BY id, text ORDER BY id") == [
        *((codec * 100, 20) for codec in codecs),
        ("x" * 900_000, 1),
    ]


def test_an_undecodable_message_is_quarantined_with_its_bytes(bus):
    bad = [
        b'{"id": 2',
        b"\x00\xff\xfe",
        b"[1]",
        b'{"id": 3}\n{"id": 4}',
        b'{"id": "five"}',
        b'{"id": 6, "name": "\xff"}',
    ]
    bus.define("id INT, name TEXT")
    bus.load({"id": 1}, *bad, {"id": 7})
    bus.load()
    assert bus.ids() == [1, 7]
    assert bus.held("position, source_table, stage, raw") == [
        (bus.position(offset), bus.topic.name, "decode", raw) for offset, raw in enumerate(bad, 1)
    ]
    assert counts(bus.project, "orders") == (8, 2, 6, 0)


def test_without_a_quarantine_an_undecodable_message_fails_the_flow_and_is_not_passed(bus):
    bus.define("id INT", "QUARANTINE_ENABLED = 'false'")
    bus.load({"id": 1})
    bus.send("oops", {"id": 2})
    assert bus.position(1) in bus.failure()
    bus.alter("QUARANTINE_ENABLED = 'true'")
    bus.load()
    assert bus.ids() == [1, 2] and bus.held("raw") == [(b"oops",)]


def test_a_replayed_row_still_has_what_kafka_said_about_it(bus):
    bus.define(
        "id INT, amount INT",
        "TRANSFORMATIONS = ('traced') VALIDATIONS = ('not_negative')",
        also="""CREATE VALIDATION not_negative CHECK (amount >= 0);
        CREATE TRANSFORMATION traced AS SELECT *, _kafka_key AS key, _kafka_key_bytes AS bytes,
            _kafka_headers ->> 'trace' AS trace, _kafka_partition AS part, _kafka_offset AS number,
            _kafka_timestamp AS sent, _position AS place FROM input""",
    )
    bus.load(
        Message({"id": 1, "amount": 1}, partition=1),
        Message({"id": 2, "amount": -2}, b"\xff", 1, [("trace", b"t2")], MILLISECONDS),
        Message({"id": 3, "amount": "three"}, "k3", 1, [("trace", b"t3")], MILLISECONDS),
        Message("no JSON", "k4", 1, [("trace", b"t4")], MILLISECONDS),
    )
    bus.topic.expire(4, partition=1)
    bus.project.sql(
        """REPLAY QUARANTINE orders SET amount = abs(amount) WHERE rule = 'not_negative';
        REPLAY QUARANTINE orders SET amount = 3 WHERE record IS NOT NULL;
        REPLAY QUARANTINE orders SET id = 4, amount = 4"""
    )
    bus.load()
    assert bus.rows()[1:] == [
        (2, 2, None, b"\xff", "t2", 1, 1, MOMENT, bus.position(1, 1)),
        (3, 3, "k3", b"k3", "t3", 1, 2, MOMENT, bus.position(2, 1)),
        (4, 4, "k4", b"k4", "t4", 1, 3, MOMENT, bus.position(3, 1)),
    ]
    assert bus.rows("state", "quarantine.orders") == [("replayed",)] * 3


def test_json_may_follow_a_byte_order_mark_or_the_id_of_its_schema(bus):
    bus.define()
    bus.load(b'\xef\xbb\xbf{"id": 1}', b'\0\0\0\0\7{"id": 2}')
    assert bus.ids() == [1, 2]
