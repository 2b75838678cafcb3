"""Huge Kafka messages, Avro that claims more than it has, registry replies and Postgres values."""

import re

import pytest
from kafka import KafkaProducer

from e2e.limits.common import MIB, capped, refused
from harness.kafka_registry import record

# In Avro's encoding of a length.
TWO_TO_THE_61 = b"\x80" * 8 + b"\x40"
TWO_HUNDRED_THOUSAND = b"\x80\xb5\x18"
NULLS = {"type": "array", "items": "null"}


def framed(schema, body):
    return b"\0" + schema.id.to_bytes(4) + body


def send_large_between_two(bus, mib, codec):
    bus.send({"id": 1})
    settings = {"compression_type": codec, "enable_idempotence": False, "max_request_size": 2 * mib * MIB}
    producer = KafkaProducer(**bus.topic.cluster.client_settings, **settings)
    try:
        producer.send(bus.topic.name, b'{"id": 2' + b" " * mib * MIB + b"}", partition=0).get(60)
    finally:
        producer.close()
    bus.send({"id": 3})


@pytest.mark.parametrize("codec", ["zstd", "gzip"])
def test_a_message_that_unpacks_past_the_limit_waits_until_that_is_raised(mock, bus, codec):
    bus.source |= {"fetch.max.bytes": MIB, "receive.message.max.bytes": 2 * MIB}
    bus.define("id INT")
    send_large_between_two(bus, 8, codec)
    errors = refused(bus.project, "run", "--once", cap_mib=300)
    bus.source["receive.message.max.bytes"] = 64 * MIB
    bus.define("id INT")
    bus.load()
    assert bus.ids() == [1, 2, 3]
    assert re.search(r"fix: .*receive.message.max.bytes", errors), errors


def test_avro_that_is_too_long_or_too_deep_costs_only_its_message(bus, registry, register):
    deep, tripled = "int", record("T0", a="null")
    for _ in range(17):
        deep = {"type": "array", "items": deep}
    for n in range(13):
        tripled = record(f"T{n + 1}", a=tripled, b=f"T{n}", c=f"T{n}")
    cases = [
        ("string", TWO_TO_THE_61, "ends too early"),
        (NULLS, TWO_TO_THE_61, "too many items"),
        (deep, b"\0", "more than 16 deep"),
        (tripled, b"", "more than 100000 parts"),
        (["null", "Order"], b"\0", "contains itself"),
    ]
    good = register(record(id="int"))
    bad = [
        framed(registry.register("other", record(**{f"field{n}": kind})), body)
        for n, (kind, body, _) in enumerate(cases)
    ]
    bus.define()
    bus.send(good(id=1), *bad, good(id=2))
    capped(bus.project, "run", "--once", cap_mib=300)
    assert bus.ids() == [1, 2]
    for (raw, reason), message, (_, _, why) in zip(bus.held("raw, reason"), bad, cases, strict=True):
        assert raw == message and why in reason


def test_many_short_messages_of_many_empty_items_are_held(bus, register):
    schema = register(record(id="int", gaps=NULLS))
    bus.define()
    bus.send(*[framed(schema, b"\2" + TWO_HUNDRED_THOUSAND + b"\0")] * 600, schema(id=2, gaps=[None] * 100))
    capped(bus.project, "run", "--once", cap_mib=400)
    assert bus.ids() == [2]
    reasons = bus.held("reason")
    assert len(reasons) == 600 and all("too many items" in reason for (reason,) in reasons)


def test_a_reply_of_the_registry_takes_10_mib(bus, registry, register):
    schema = register(record(id="int") | {"doc": "x" * 10 * MIB})
    bus.define()
    bus.send(framed(schema, b"\2"))
    errors = refused(bus.project, "run", "--once", cap_mib=300)
    assert registry.url in errors and re.search("10485760|10 MiB", errors), errors
    assert bus.rows() == bus.held() == []


def test_a_postgres_row_past_the_limit_waits_until_that_is_raised(items):
    # First in the copy, then in the stream.
    for number in (4, 5):
        items.execute("INSERT INTO items VALUES (%s, repeat('x', %s))", [number, 2 * MIB])
        items.define(options={"source.maxRowBytes": MIB})
        assert "'source.maxRowBytes' is 1048576" in refused(items.project, "run", "--once", cap_mib=300)
        items.define()
        items.project.run_once()
        assert items.project.rows("items", "SELECT max(id), max(length(name)) FROM t") == [(number, 2 * MIB)]


def test_a_huge_postgres_row_is_refused_before_it_is_read(items):
    items.define()
    items.execute("INSERT INTO items VALUES (4, repeat('x', %s))", [300 * MIB])
    assert "is 134217728" in refused(items.project, "run", "--once", cap_mib=250)
