"""Avro's types, and schemas that evolve."""

from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

from harness.kafka import Message
from harness.kafka_flow import KEYED
from harness.kafka_registry import record

MOMENT = datetime(2024, 2, 29, 1, 2, 3, 4005)
MILLIS = MOMENT.replace(microsecond=4000)
IDENTIFIER = "12345678-9abc-def0-1234-56789abcdef0"
ZONED = "TIMESTAMP WITH TIME ZONE"


def logical(base, name):
    return {"type": base, "logicalType": name}


def decimal(precision, scale):
    return logical("bytes", "decimal") | {"precision": precision, "scale": scale}


def array(items):
    return {"type": "array", "items": items}


def fixed(name, size):
    return {"type": "fixed", "name": name, "size": size}


# A field's schema, a value, the column's type, and what it holds if that is not the value itself.
TYPES = {
    "flag": ("boolean", True, "BOOLEAN"),
    "small": ("int", -(2**31), "INTEGER"),
    "big": ("long", 2**63 - 1, "BIGINT"),
    "single": ("float", 1.5, "FLOAT"),
    "twice": ("double", 0.1, "DOUBLE"),
    "words": ("string", "Zoë \0 🙂", "VARCHAR"),
    "octets": ("bytes", b"\0\xff", "BLOB"),
    "digest": (fixed("Digest", 3), b"\1\2\xff", "BLOB"),
    "colour": ({"type": "enum", "name": "Colour", "symbols": ["RED", "GREEN"]}, "GREEN", "VARCHAR"),
    "price": (decimal(12, 2), Decimal("-0.05"), "DECIMAL(12,2)"),
    "widest": (decimal(38, 0), Decimal(10**38 - 1), "DECIMAL(38,0)"),
    "packed": (decimal(9, 3) | fixed("Packed", 5), Decimal("-1.280"), "DECIMAL(9,3)"),
    "uid": (logical("string", "uuid"), UUID(IDENTIFIER), "VARCHAR", IDENTIFIER),
    "born": (logical("int", "date"), date(1969, 12, 31), "DATE"),
    "time_ms": (logical("int", "time-millis"), time(1, 2, 3, 4000), "VARCHAR", "01:02:03.004"),
    "time_us": (logical("long", "time-micros"), time(1, 2, 3, 4005), "VARCHAR", "01:02:03.004005"),
    "zoned_ms": (logical("long", "timestamp-millis"), MILLIS.replace(tzinfo=UTC), ZONED),
    "zoned_us": (logical("long", "timestamp-micros"), MOMENT.replace(tzinfo=UTC), ZONED),
    "local_ms": (logical("long", "local-timestamp-millis"), MILLIS, "TIMESTAMP"),
    "local_us": (logical("long", "local-timestamp-micros"), MOMENT, "TIMESTAMP"),
    "unheard_of": (logical("int", "shoe-size"), 43, "INTEGER"),
    "sizes": (array(["null", "int"]), [1, None], "INTEGER[]"),
    "grid": (array(array("Colour")), [["RED"], []], "VARCHAR[][]"),
    "counts": ({"type": "map", "values": "long"}, {"a": 1, "": 2}, "MAP(VARCHAR, BIGINT)"),
    "lines": (
        array(record("Line", sku="string", cost=["null", decimal(5, 1)])),
        [{"sku": "a", "cost": Decimal("1.5")}, {"sku": "b", "cost": None}],
        'STRUCT(sku VARCHAR, "cost" DECIMAL(5,1))[]',
    ),
    "best": ("Line", {"sku": "c", "cost": None}, 'STRUCT(sku VARCHAR, "cost" DECIMAL(5,1))'),
}


def test_every_type_arrives_exact_and_so_does_its_null(bus, register):
    required = register(record(id="int", **{name: it[0] for name, it in TYPES.items()}))
    optional = register(record(id="int", **{name: [it[0], "null"] for name, it in TYPES.items()}))
    values = {name: it[1] for name, it in TYPES.items()}
    bus.define()
    bus.load(required(id=1, **values), optional(id=2, **values), optional(id=3, **dict.fromkeys(TYPES)))
    assert bus.held("reason") == []
    types = {name: kind.replace('"', "") for name, kind in bus.types().items()}
    assert types == {"id": "INTEGER"} | {name: it[2].replace('"', "") for name, it in TYPES.items()}
    expected = {name: it[3] if len(it) > 3 else it[1] for name, it in TYPES.items()}
    rows = [dict(zip(TYPES, row[1:], strict=True)) for row in bus.rows()]
    assert rows == [expected, expected, dict.fromkeys(TYPES)]


def test_a_union_of_several_types_is_text(bus, register):
    order = register(record(id="int", either=["null", "long", "string", "boolean"]))
    bus.define()
    bus.load(*(order(id=number, either=it) for number, it in enumerate([None, 7, "seven", True])))
    assert bus.rows() == [(0, None), (1, "7"), (2, "seven"), (3, "true")]


def test_fields_come_go_move_and_widen(bus, register):
    first = register(record(id="int", amount="int", price=decimal(4, 1), note="string"))
    bus.define(clauses=KEYED)
    bus.load(first(id=1, amount=1, price=Decimal("1.5"), note="old"))
    second = register(
        record(
            price=decimal(8, 3),
            id="long",
            amount="long",
            status=("string", "new"),
            tags=(array("string"), ["none"]),
            gift=(["null", "boolean"], None),
        )
    )
    bus.load(
        second(id=2**40, amount=2**41, price=Decimal("0.015"), status="paid", tags=[], gift=True),
        first(id=2, amount=2, price=Decimal("2.5"), note="late"),
    )
    # The newest schema's defaults outlast the process that met it.
    bus.load(first(id=3, amount=3, price=Decimal("3.5"), note="later"))
    assert bus.rows("id, amount, price, note, status, tags, gift") == [
        (1, 1, Decimal("1.5"), "old", None, None, None),
        (2, 2, Decimal("2.5"), "late", "new", ["none"], None),
        (3, 3, Decimal("3.5"), "later", "new", ["none"], None),
        (2**40, 2**41, Decimal("0.015"), None, "paid", [], True),
    ]
    assert bus.held() == []


def test_old_messages_take_the_defaults_of_the_latest_schema(bus, register):
    first = register(record(id="int", buyer=record("Buyer", name="string")))
    register(
        record(
            id="int",
            buyer=record("Buyer", age=(["null", "int"], None), name="string"),
            count=("long", 7),
            day=(logical("int", "date"), 1),
            octets=("bytes", "\u00ff"),
            price=(decimal(5, 2), "\u0001\u0000"),
            colour=({"type": "enum", "name": "Colour", "symbols": ["RED", "GREEN"]}, "GREEN"),
        )
    )
    bus.define()
    bus.load(first(id=1, buyer={"name": "Ann"}))
    assert bus.rows() == [
        (1, {"age": None, "name": "Ann"}, 7, date(1970, 1, 2), b"\xff", Decimal("2.56"), "GREEN")
    ]


def test_a_value_that_a_declared_column_cannot_hold_is_quarantined_and_can_be_mended(bus, register):
    order = register(record(ID="long", amount="long", price=decimal(8, 3), ignored="string"))
    messages = [
        order(ID=number, amount=amount, price=Decimal(price), ignored="")
        for number, amount, price in [(1, 1, "1.500"), (2, 2**31, "2.500"), (3, 3, "3.555")]
    ]
    bus.define("id BIGINT PRIMARY KEY, amount INT, price DECIMAL(4,2), absent TEXT")
    bus.load(*messages)
    assert bus.rows() == [(1, 1, Decimal("1.50"), None)]
    assert bus.held("stage, raw, record ->> 'amount'") == [
        ("decode", messages[1], str(2**31)),
        ("decode", messages[2], "3"),
    ]
    bus.project.sql("REPLAY QUARANTINE orders SET price = 3.56 WHERE reason LIKE '%price%'")
    assert bus.rows("id, amount, price") == [(1, 1, Decimal("1.50")), (3, 3, Decimal("3.56"))]


def test_what_cannot_be_decoded_is_quarantined_and_its_neighbours_are_not(bus, registry, register):
    order = register(record(id="int", name="string", tags=array("int")))
    nested = registry.register("other", record("Node", id="int", next=["null", "Node"]))
    good = order(id=0, name="name", tags=[])
    bad = [
        b"",
        b'{"id": 1}',
        b"\0\0\0",
        b"\0\0\0\0\x63" + good[5:],
        good[:-3],
        good.replace(b"name", b"\xff\xfe\xfd\xfc"),
        # An array that claims 2**40 items.
        good[:-1] + b"\x80\x80\x80\x80\x80\x40",
        good + good,
        nested(id=0, next=None),
    ]
    bus.define()
    messages = [it for number, raw in enumerate(bad) for it in (raw, order(id=number, name="ok", tags=[1]))]
    bus.load(*(Message(it, partition=1) for it in messages))
    assert bus.held("position, stage, raw") == [
        (bus.position(2 * number, 1), "decode", raw) for number, raw in enumerate(bad)
    ]
    assert bus.rows() == [(number, "ok", [1]) for number in range(len(bad))]
    assert "99" in bus.held("reason")[3][0]


def test_nested_records_gain_and_lose_members(bus, register):
    def order(**members):
        inner = record("Inner", **members)
        return register(
            record(id="int", one=inner, many=array("Inner"), named={"type": "map", "values": "Inner"})
        )

    def message(schema, number, **value):
        return schema(id=number, one=value, many=[value], named={"k": value})

    first = order(x="int", old="string")
    bus.define(clauses=KEYED)
    bus.load(message(first, 1, x=1, old="o"))
    second = order(new="string", x="long")
    bus.load(message(second, 2, x=2**40, new="n"), message(first, 3, x=3, old="p"))

    expected = [(1, "o", None), (2**40, None, "n"), (3, "p", None)]
    for column in ("one", "many[1]", "named['k']"):
        found = bus.rows(f"id, {column}.x, {column}.old, {column}.new")
        assert [row[1:] for row in found] == expected


def test_a_renamed_field_keeps_its_column_and_text_may_become_bytes(bus, register):
    first = register(record(id="int", name="string", blob=["null", "bytes"]))
    bus.define(clauses=KEYED)
    bus.load(first(id=1, name="a", blob=b"\xff"))
    schema = record(id="int", title="bytes", blob=["null", "string"])
    schema["fields"][1]["aliases"] = ["name"]
    bus.load(register(schema)(id=2, title=b"hi", blob="\\x41"), first(id=3, name="c", blob=None))

    assert bus.rows() == [(1, "a", b"\xff"), (2, "hi", b"\\x41"), (3, "c", None)]
