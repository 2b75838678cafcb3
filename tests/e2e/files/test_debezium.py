"""Debezium's change events, with and without their schema."""

from base64 import b64encode
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from harness.inbox import Inbox, json_lines

KEYED = "RECORD_KEY_FIELDS = ('id')"
FIELDS = {"id": {"type": "int32"}, "name": {"type": "string"}}
SECONDS = 1_709_168_523
MOMENT = datetime(2024, 2, 29, 1, 2, 3)


def event(op, before=None, after=None):
    source = {"ts_ms": SECONDS * 1000, "table": "people"}
    return {"before": before, "after": after, "source": source, "op": op, "ts_ms": SECONDS * 1000 + 5000}


def wrapped(payload, fields=FIELDS):
    row = {"type": "struct", "fields": [{"field": name, **schema} for name, schema in fields.items()]}
    schema = {"type": "struct", "fields": [row | {"field": "before"}, row | {"field": "after"}]}
    return {"schema": schema, "payload": payload}


def person(number, name=None):
    return {"id": number, "name": name}


def digits(number):
    """A decimal's digits as Kafka Connect writes them."""
    return b64encode(number.to_bytes(number.bit_length() // 8 + 1, signed=True)).decode()


def decimal(precision, scale):
    parameters = {"scale": str(scale), "connect.decimal.precision": str(precision)}
    return {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": parameters}


def temporal(name, kind="int64"):
    return {"type": kind, "name": f"io.debezium.time.{name}"}


HISTORY = [
    *(event("r", after=person(number, "first")) for number in (1, 2, 3)),
    event("c", after=person(4, "new")),
    event("u", after=person(1, "second")),
    event("d", before=person(2)),
    None,
    event("u", person(3, "first"), person(5, "moved")),
]


@pytest.mark.parametrize("columns", ["id INT, name TEXT", ""], ids=["declared", "inferred"])
@pytest.mark.parametrize("wrap", [wrapped, lambda payload: payload], ids=["schema", "bare"])
def test_a_mutable_table_follows_the_events(project, wrap, columns):
    inbox = Inbox(project, "debezium-json", columns, KEYED)
    inbox.load({"1.json": json_lines(*map(wrap, HISTORY[:4]))})
    inbox.load({"2.json": json_lines(*map(wrap, HISTORY[4:]))})
    assert inbox.rows() == [(1, "second"), (4, "new"), (5, "moved")] and inbox.held() == []


def test_an_append_only_table_has_a_row_for_each_change(project):
    inbox = Inbox(project, "debezium-json", "id INT PRIMARY KEY, name TEXT", "WRITE_MODE = 'IMMUTABLE'")
    inbox.load({"1.json": json_lines(*HISTORY[2:7])})
    assert inbox.rows("_position, _op, id") == [
        ("1.json:1", "snapshot", 3),
        ("1.json:2", "insert", 4),
        ("1.json:3", "update", 1),
        ("1.json:4", "delete", 2),
    ]
    assert inbox.rows("DISTINCT _commit_time") == [(MOMENT.replace(tzinfo=UTC),)]


def test_tombstones_and_messages_change_nothing(project):
    inbox = Inbox(project, "debezium-json", clauses=KEYED)
    nothing = [None, {"schema": None, "payload": None}, {"op": "m", "message": {"content": "eA=="}}]
    inbox.load({"1.json": json_lines(HISTORY[0], *nothing), "2.json": json_lines(*nothing)})
    assert inbox.rows() == [(1, "first")] and inbox.held() == []


def test_a_first_file_of_only_tombstones_does_not_stop_an_inferred_source(project):
    inbox = Inbox(project, "debezium-json", clauses=KEYED)
    inbox.load({"1.json": "null\n"})
    inbox.load({"2.json": json_lines(HISTORY[0])})
    assert inbox.rows() == [(1, "first")]


def test_a_truncation_removes_what_came_before_it(project):
    inbox = Inbox(project, "debezium-json", clauses=KEYED)
    inbox.load({"1.json": json_lines(HISTORY[0])})
    inbox.load({"2.json": json_lines(HISTORY[1], event("t"), HISTORY[3])})
    assert inbox.rows() == [(4, "new")]


def test_an_unavailable_value_keeps_the_stored_one(project):
    inbox = Inbox(project, "debezium-json", "id INT PRIMARY KEY, name TEXT, n INT")

    def update(number):
        return event("u", after=person(number, "__debezium_unavailable_value") | {"n": 2})

    inbox.load({"1.json": json_lines(event("c", after=person(1, "stored")))})
    inbox.load({"2.json": json_lines(update(1), event("c", after=person(2, "pending")), update(2))})
    assert inbox.rows() == [(1, "stored", 2), (2, "pending", 2)]


def test_a_delete_needs_only_its_key_to_be_sound(project):
    inbox = Inbox(project, "debezium-json", "id INT PRIMARY KEY, day DATE")
    inbox.load({"1.json": json_lines(event("c", after={"id": 1}), event("d", {"id": 1, "day": ""}))})
    assert inbox.rows() == inbox.held() == []


# A field's schema, its value in an event, the type to declare for it, and the value that is meant.
ENCODINGS = {
    "price": (decimal(12, 2), digits(1990), "DECIMAL(12,2)", Decimal("19.90")),
    "debt": (decimal(12, 2), digits(-5), "DECIMAL(12,2)", Decimal("-0.05")),
    "high_bit": (decimal(12, 2), digits(128), "DECIMAL(12,2)", Decimal("1.28")),
    "widest": (decimal(38, 0), digits(10**38 - 1), "DECIMAL(38,0)", Decimal(10**38 - 1)),
    "day": (temporal("Date", "int32"), -1, "DATE", date(1969, 12, 31)),
    "millis": (temporal("Timestamp"), SECONDS * 1000 + 7, "TIMESTAMP", MOMENT.replace(microsecond=7000)),
    "micros": (temporal("MicroTimestamp"), SECONDS * 10**6 + 7, "TIMESTAMP", MOMENT.replace(microsecond=7)),
    "zoned": (
        temporal("ZonedTimestamp", "string"),
        "2024-02-29T02:02:03+01:00",
        "TIMESTAMPTZ",
        MOMENT.replace(tzinfo=UTC),
    ),
    "bytes": ({"type": "bytes"}, "AP8=", "BYTEA", b"\0\xff"),
    "prices": ({"type": "array", "items": decimal(5, 1)}, [digits(15), None], "DECIMAL(5,1)[]", [1.5, None]),
    "big": ({"type": "int64"}, 2**63 - 1, "BIGINT", 2**63 - 1),
}


@pytest.mark.parametrize(
    ("has_schema", "declared"),
    [(True, False), (True, True), (False, True)],
    ids=["schema", "both", "declared"],
)
def test_encoded_values_arrive_exact(project, has_schema, declared):
    schemas, written, kinds, meant = (
        dict(zip(ENCODINGS, part, strict=True)) for part in zip(*ENCODINGS.values(), strict=True)
    )
    columns = ", ".join(f"{name} {kind}" for name, kind in kinds.items())
    inbox, change = Inbox(project, "debezium-json", columns if declared else ""), event("c", after=written)
    inbox.load({"1.json": json_lines(wrapped(change, schemas) if has_schema else change)})
    assert inbox.rows(", ".join(ENCODINGS)) == [tuple(meant.values())]


def test_what_no_delta_type_holds_arrives_as_exact_text(project):
    variable = {"type": "struct", "name": "io.debezium.data.VariableScaleDecimal"}
    cases = {
        "number": (variable, {"scale": 3, "value": digits(-(10**40))}, "-1" + "0" * 37 + ".000"),
        "nanos": (temporal("NanoTimestamp"), SECONDS * 10**9 + 1, "2024-02-29 01:02:03.000000001"),
        "millis": (temporal("Time", "int32"), 3_723_004, "01:02:03.004"),
        "micros": (temporal("MicroTime"), 3_723_000_004, "01:02:03.000004"),
        "day_end": (temporal("MicroTime"), 86_400_000_000, "24:00:00"),
    }
    inbox = Inbox(project, "debezium-json")
    changes = [
        wrapped(event("c", after={name: written}), {name: schema})
        for name, (schema, written, _) in cases.items()
    ]
    inbox.load({"1.json": json_lines(*changes)})
    assert inbox.rows(f"coalesce({', '.join(cases)})") == sorted((text,) for _, _, text in cases.values())


def test_each_event_is_read_by_its_own_schema(project):
    inbox = Inbox(project, "debezium-json", clauses=KEYED)
    first, later = {"price": decimal(6, 1)}, {"price": decimal(8, 3), "day": temporal("Date", "int32")}
    inbox.load(
        {"1.json": json_lines(wrapped(event("c", after={"id": 1, "price": digits(15)}), FIELDS | first))}
    )
    changes = [
        wrapped(event("c", after={"id": 2, "price": digits(15)}), FIELDS | first),
        wrapped(event("c", after={"id": 3, "price": digits(15), "day": 0}), FIELDS | later),
    ]
    inbox.load({"2.json": json_lines(*changes)})
    assert inbox.rows("price, day") == [(Decimal("0.015"), date(1970, 1, 1)), (1.5, None), (1.5, None)]


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, []), ({"decimals": "string"}, ["1234.00"]), ({"decimals": "base64"}, ["-26588.24"])],
    ids=["unsaid", "string", "base64"],
)
def test_a_decimal_that_reads_both_ways_needs_the_option(project, options, expected):
    inbox = Inbox(project, "debezium-json", "id INT, price DECIMAL(12,2)", **options)
    inbox.load({"1.json": json_lines(event("c", after={"id": 1, "price": "1234"}))})
    assert inbox.values("price::TEXT") == expected
    assert ["'decimals'" in reason for (reason,) in inbox.held("reason")] == ([] if options else [True])


@pytest.mark.parametrize(("unit", "per_second"), [("ms", 10**3), ("us", 10**6), ("ns", 10**9)])
def test_an_option_gives_the_unit_of_timestamps(project, unit, per_second):
    inbox = Inbox(project, "debezium-json", "id INT, t TIMESTAMP", timestampUnit=unit)
    inbox.load({"1.json": json_lines(event("c", after={"id": 1, "t": -per_second}))})
    assert inbox.rows("t.t") == [(datetime(1969, 12, 31, 23, 59, 59),)]


def test_a_value_that_the_column_cannot_hold_is_quarantined(project):
    inbox = Inbox(project, "debezium-json", "id INT, price DECIMAL(4,1), seen TIMESTAMP")
    fields = FIELDS | {"price": decimal(12, 2), "seen": temporal("MicroTimestamp")}
    postgres_infinity = 9223372036825200000
    values = [{"price": digits(150)}, {"price": digits(155)}, {"price": "!"}, {"seen": postgres_infinity}]
    inbox.load({"1.json": json_lines(*(wrapped(event("u", after={"id": 1} | it), fields) for it in values))})
    assert inbox.rows("price") == [(1.5,)]
    assert inbox.held() == [("1.json:2",), ("1.json:3",), ("1.json:4",)]
