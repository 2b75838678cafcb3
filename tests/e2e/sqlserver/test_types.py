"""Every type arrives exact, and alike through the snapshot and the changes."""

import struct
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest

from harness import delta_log

SNAPSHOT, INSERTED, UPDATED = 0, 100, 200
NINES = "9" * 38
POINT = struct.pack("<iBBddd", 4326, 1, 0x0D, 47.5, -122.25, 100.0)
GUID = "00112233-4455-6677-8899-aabbccddeeff"


def single(text):
    return struct.unpack("f", struct.pack("f", float(text)))[0]


def numbers(kind, *texts):
    return {text: kind(text) for text in texts}


def parsed(kind, *texts):
    return {f"'{text}'": kind.fromisoformat(text) for text in texts}


def strings(*texts):
    return {"N'" + text.replace("'", "''") + "'": text for text in texts}


def blobs(*values, cast="varbinary(max)"):
    return {f"CAST(0x{value.hex()} AS {cast})": value for value in values}


# SQL Server's type: the table's type, and literals with the values that they must arrive as.
NUMBERS = {
    "bit": ("BOOLEAN", {"0": False, "1": True}),
    "tinyint": ("SMALLINT", numbers(int, "0", "128", "255")),
    "smallint": ("SMALLINT", numbers(int, "-32768", "32767")),
    "int": ("INTEGER", numbers(int, "-2147483648", "2147483647")),
    "bigint": ("BIGINT", numbers(int, "-9223372036854775808", "9223372036854775807", "9007199254740993")),
    "decimal(1,0)": ("DECIMAL(1,0)", numbers(Decimal, "-9", "0")),
    "decimal(9,2)": ("DECIMAL(9,2)", numbers(Decimal, "-9999999.99", "0.01")),
    "numeric(28,10)": ("DECIMAL(28,10)", numbers(Decimal, f"{NINES[:18]}.{NINES[:10]}", "-0.0000000001")),
    "decimal(38,0)": ("DECIMAL(38,0)", numbers(Decimal, NINES, f"-{NINES}")),
    "decimal(38,38)": ("DECIMAL(38,38)", numbers(Decimal, f"0.{NINES}", f"-0.{1:038}")),
    "money": ("DECIMAL(19,4)", numbers(Decimal, "-922337203685477.5808", "922337203685477.5807", "0.0001")),
    "smallmoney": ("DECIMAL(10,4)", numbers(Decimal, "-214748.3648", "214748.3647")),
    "real": ("FLOAT", numbers(single, "3.4e38", "-3.4e38", "0.1")),
    "float(24)": ("FLOAT", numbers(single, "0.1")),
    "float": ("DOUBLE", numbers(float, "1.79e308", "-1.79e308", "2.3e-308", "3.0000000000000004e-1")),
    "dbo.price": ("DECIMAL(19,4)", numbers(Decimal, "922337203685477.5807")),
}
TIMES = {
    "date": ("DATE", parsed(date, "0001-01-01", "1582-10-10", "1969-12-31", "9999-12-31")),
    "time(0)": ("BIGINT", {"'00:00:00'": 0, "'23:59:59'": 86_399_000_000_000}),
    "time(3)": ("BIGINT", {"'00:00:01.001'": 1_001_000_000}),
    "time(7)": ("BIGINT", {"'00:00:00.0000001'": 100, "'23:59:59.9999999'": 86_399_999_999_900}),
    "smalldatetime": ("TIMESTAMP", parsed(datetime, "1900-01-01T00:00:00", "2079-06-06T23:59:00")),
    "datetime": (
        "TIMESTAMP",
        parsed(datetime, "1753-01-01T00:00:00.003", "1899-12-31T12:00:00.007", "9999-12-31T23:59:59.997")
        | {"'2023-12-31T23:59:59.999'": datetime(2024, 1, 1)},
    ),
    "datetime2(0)": ("TIMESTAMP", parsed(datetime, "0001-01-01T00:00:00", "9999-12-31T23:59:59")),
    "datetime2(3)": ("TIMESTAMP", parsed(datetime, "1969-12-31T23:59:59.999")),
    "datetime2(6)": (
        "TIMESTAMP",
        parsed(datetime, "0001-01-01T00:00:00.000001", "9999-12-31T23:59:59.999999"),
    ),
}
TEXTS = {
    "char(5)": ("VARCHAR", {"''": "     ", "'é'": "é    "}),
    "varchar(20)": ("VARCHAR", strings("", "it's ", "Größe €", "NULL")),
    "varchar(8000)": ("VARCHAR", strings("é" * 5000)),
    "varchar(max)": ("VARCHAR", strings("", "é" * 9000)),
    "text": ("VARCHAR", strings("", "é" * 9000)),
    "nchar(3)": ("VARCHAR", {"N'水'": "水  "}),
    "nvarchar(20)": (
        "VARCHAR",
        strings("", "Zoë 水 🙂 ", "\ufeff\ufffd") | {"N'a' + NCHAR(0) + N'b'": "a\0b"},
    ),
    "nvarchar(max)": ("VARCHAR", strings("", "水🙂" * 4000)),
    "ntext": ("VARCHAR", strings("", "水" * 9000)),
    "sysname": ("VARCHAR", strings("name")),
    "uniqueidentifier": ("VARCHAR", {f"'{GUID.upper()}'": GUID}),
    "xml": ("VARCHAR", strings('<a b="1">Zoë 🙂</a>')),
}
BYTES = {
    "binary(4)": ("BLOB", {"0x01": b"\1\0\0\0"}),
    "varbinary(8)": ("BLOB", blobs(b"", b"\0\xff\0")),
    "varbinary(max)": ("BLOB", blobs(b"", bytes(range(256)) * 80)),
    "image": ("BLOB", blobs(b"", bytes(range(256)) * 80)),
    "hierarchyid": ("BLOB", blobs(b"", b"\x58", b"\x5b\x5e", cast="hierarchyid")),
    "geography": ("BLOB", blobs(POINT, cast="geography")),
    "geometry": ("BLOB", blobs(POINT, cast="geometry")),
}
NEWEST = {
    "json": ("VARCHAR", strings('{"a":[1,"Zoë",null]}', "[]")),
    "vector(3)": (
        "FLOAT[]",
        {"'[1, -0.5, 1024]'": [1.0, -0.5, 1024.0], "'[0.1, 0, 3e38]'": [single("0.1"), 0.0, single("3e38")]},
    ),
}


def replicate(database, literals, options=None):
    """Has the same rows copied, inserted and written by an update. Each column ends with a NULL."""
    count = max(map(len, literals.values())) + 1
    rows = [[[*column, *["NULL"] * count][n] for column in literals.values()] for n in range(count)]
    columns = ", ".join(f"{definition} NULL" for definition in literals)
    names = [definition.partition(" ")[0] for definition in literals]
    database.create_table(f"id int PRIMARY KEY, {columns}")
    for number, row in enumerate(rows):
        database.execute(f"INSERT INTO items VALUES ({SNAPSHOT + number}, {', '.join(row)})")
        database.execute(f"INSERT INTO items (id) VALUES ({UPDATED + number})")
    database.follow(options=options, url=database.url_as(database.create_reader()))
    for number, row in enumerate(rows):
        values = ", ".join(f"{name} = {literal}" for name, literal in zip(names, row, strict=True))
        database.execute(f"INSERT INTO items VALUES ({INSERTED + number}, {', '.join(row)})")
        database.execute(f"UPDATE items SET {values} WHERE id = {UPDATED + number}")
    database.sync()
    assert database.quarantined() == []


def arrived(database, columns, count):
    """The first `count` rows and the NULL after them, which must be the same whichever way they came."""
    copied, inserted, updated = (
        database.project.rows(
            "items", f"SELECT {columns} FROM t WHERE id - {way} BETWEEN 0 AND {count} ORDER BY id"
        )
        for way in (SNAPSHOT, INSERTED, UPDATED)
    )
    assert copied == inserted == updated
    assert set(copied.pop()) == {None}
    return copied


@pytest.mark.parametrize(
    "types",
    [NUMBERS, TIMES, TEXTS, BYTES, NEWEST],
    ids=["numbers", "times", "texts", "bytes", "json and vector"],
)
def test_each_type_keeps_its_values(database, types):
    version = "SELECT @@MICROSOFTVERSION / 16777216"
    if types is NEWEST and not database.server.simulated and database.value(version) < 17:
        pytest.skip("json and vector need SQL Server 2025")
    database.execute("CREATE TYPE dbo.price FROM money")
    names = {kind: f"c{number}" for number, kind in enumerate(types)}
    replicate(database, {f"{names[kind]} {kind}": list(values) for kind, (_, values) in types.items()})

    assert database.types() == {"id": "INTEGER"} | {
        names[kind]: stored for kind, (stored, _) in types.items()
    }
    for kind, (_, values) in types.items():
        assert arrived(database, names[kind], len(values)) == [(it,) for it in values.values()], kind


@pytest.mark.parametrize(
    ("collation", "text"),
    [
        ("SQL_Latin1_General_CP437_CI_AS", "Höhe é"),
        ("SQL_Latin1_General_CP850_CI_AS", "Höhe é"),
        ("Cyrillic_General_CI_AS", "Привет"),
        ("Japanese_CI_AS", "水曜日ｱ"),
        ("Latin1_General_100_CI_AS_SC_UTF8", "Zoë 水 🙂"),
    ],
)
def test_text_in_any_code_page_arrives_as_unicode(sqlserver, database_on, collation, text):
    database = database_on(sqlserver, collation=collation)
    replicate(database, {"short varchar(20)": [f"N'{text}'"], "long varchar(max)": [f"N'{text}'"]})

    assert arrived(database, "short, long", 1) == [(text, text)]


FINE_TIMES = {
    "plain datetime2(7)": [
        "'0001-01-01T00:00:00.0000001'",
        "'1969-12-31T23:59:59.9999995'",
        "'9999-12-31T23:59:59.9999999'",
    ],
    "zoned datetimeoffset(7)": [
        "'2024-06-01T01:02:03.1234567+05:45'",
        "'0001-01-01T00:00:00+00:00'",
        "'9999-12-31T23:59:59.9999999+00:00'",
    ],
    "coarse datetimeoffset(0)": [
        "'2024-01-01T00:00:00+14:00'",
        "'2024-12-31T23:59:59-14:00'",
        "'1970-01-01T00:00:00-00:30'",
    ],
}
ZONED = "TIMESTAMP WITH TIME ZONE"


def in_utc(column):
    return f"make_timestamp(epoch_us({column}))"


def test_companion_columns_hold_what_a_timestamp_cannot(database):
    replicate(database, FINE_TIMES)

    assert database.types() == {
        "id": "INTEGER",
        "plain": "TIMESTAMP",
        "plain__100ns": "TINYINT",
        "zoned": ZONED,
        "zoned__100ns": "TINYINT",
        "zoned__offset": "SMALLINT",
        "coarse": ZONED,
        "coarse__offset": "SMALLINT",
    }
    assert arrived(database, "plain, plain__100ns", 3) == [
        (datetime.min, 1),
        (datetime(1969, 12, 31, 23, 59, 59, 999999), 5),
        (datetime.max, 9),
    ]
    assert arrived(database, f"{in_utc('zoned')}, zoned__100ns, zoned__offset", 3) == [
        (datetime(2024, 5, 31, 19, 17, 3, 123456), 7, 345),
        (datetime.min, 0, 0),
        (datetime.max, 9, 0),
    ]
    assert arrived(database, f"{in_utc('coarse')}, coarse__offset", 3) == [
        (datetime(2023, 12, 31, 10), 840),
        (datetime(2025, 1, 1, 13, 59, 59), -840),
        (datetime(1970, 1, 1, 0, 30), -30),
    ]
    assert delta_log.second_opinion(
        database.project.table("items"), "SELECT plain, zoned FROM t WHERE id = 102"
    ) == [(datetime.max, datetime.max.replace(tzinfo=UTC))]


def test_companion_columns_can_be_left_out_and_the_loss_is_reported(database):
    replicate(database, FINE_TIMES, {"source.companionColumns": "false"})

    assert database.types() == {"id": "INTEGER", "plain": "TIMESTAMP", "zoned": ZONED, "coarse": ZONED}
    assert arrived(database, f"plain, {in_utc('zoned')}", 3)[2] == (datetime.max, datetime.max)
    assert "companionColumns" in database.warnings()


def test_a_column_that_has_a_companions_name_is_refused(database):
    database.create_table("id int PRIMARY KEY, at datetimeoffset(0), at__offset int")
    database.define()

    assert "at__offset" in database.project.weir("check", status=1).stderr


# A base type, a literal, how to read the text that arrives, and the value that it must give.
VARIANTS = [
    ("tinyint", "255", int, 255),
    ("bigint", "9223372036854775807", int, 2**63 - 1),
    ("bit", "1", lambda text: text in ("1", "true"), True),
    ("float", "3.0000000000000004e-1", float, 0.30000000000000004),
    ("real", "0.1", single, single("0.1")),
    ("decimal(38,3)", f"{NINES[:35]}.891", Decimal, Decimal(f"{NINES[:35]}.891")),
    ("money", "922337203685477.5807", Decimal, Decimal("922337203685477.5807")),
    ("smallmoney", "-214748.3648", Decimal, Decimal("-214748.3648")),
    ("varchar(9)", "'Größe '", str, "Größe "),
    ("nvarchar(9)", "N'水'", str, "水"),
    ("nvarchar(9)", "N''", str, ""),
    ("varbinary(9)", "0x00ff", lambda text: bytes.fromhex(text.removeprefix("0x")), b"\0\xff"),
    ("uniqueidentifier", f"'{GUID}'", str, GUID),
    ("date", "'0001-01-01'", date.fromisoformat, date.min),
    ("time(3)", "'01:02:03.004'", time.fromisoformat, time(1, 2, 3, 4000)),
    ("datetime", "'2024-02-29T01:02:03.007'", datetime.fromisoformat, datetime(2024, 2, 29, 1, 2, 3, 7000)),
    (
        "datetime2(7)",
        "'9999-12-31T23:59:59.9999999'",
        lambda text: text.replace("T", " "),
        "9999-12-31 23:59:59.9999999",
    ),
    (
        "datetimeoffset(0)",
        "'2024-06-01T01:02:03+05:45'",
        lambda text: datetime.fromisoformat(text.replace(" +", "+")).isoformat(),
        "2024-06-01T01:02:03+05:45",
    ),
]


def test_a_variant_keeps_its_base_type_and_every_digit(database):
    replicate(database, {"v sql_variant": [f"CAST({literal} AS {kind})" for kind, literal, *_ in VARIANTS]})

    assert database.types()["v"] == 'STRUCT(base_type VARCHAR, "value" VARCHAR)'
    rows = arrived(database, "v", len(VARIANTS))
    for (variant,), (kind, _, read, expected) in zip(rows, VARIANTS, strict=True):
        assert (variant["base_type"], read(variant["value"])) == (kind.partition("(")[0], expected)


def test_rowversion_and_identity_are_plain_values_and_no_change_of_schema(database):
    database.execute("CREATE TABLE items (id int IDENTITY PRIMARY KEY, n int, version rowversion)")
    database.execute("INSERT INTO items (n) VALUES (1), (2)")
    database.follow(url=database.url_as(database.set_up()))
    instances = database.instances()
    database.execute("UPDATE items SET n = 0 WHERE id = 1; INSERT INTO items (n) VALUES (3)")

    assert database.sync()["read"] == 2
    database.assert_mirrored()
    assert database.types()["version"] == "BLOB"
    assert database.instances() == instances and database.shown()["warning"] is None


@pytest.mark.parametrize("kind", ["nvarchar(9)", "nvarchar(max)", "ntext", "sql_variant"])
def test_a_lone_surrogate_quarantines_its_row_and_no_other(database, kind):
    database.create_table(f"id int PRIMARY KEY, v {kind}")
    rows = "INSERT INTO items VALUES ({0}1, N'a'), ({0}2, CAST(0x610000D8 AS nvarchar(9))), ({0}3, N'\ufffd')"
    database.execute(rows.format(1))
    database.follow()
    database.execute(rows.format(2))
    database.sync()

    assert database.project.rows("items", "SELECT id FROM t ORDER BY id") == [(11,), (13,), (21,), (23,)]
    entries = database.quarantined("held")
    assert [(entry["stage"], entry["key"]) for entry in entries] == [
        ("decode", '{"id":12}'),
        ("decode", '{"id":22}'),
    ]
    assert all("`v`" in entry["reason"] for entry in entries)


def test_companion_columns_that_are_turned_on_later_are_filled_in(database):
    database.create_table("id int PRIMARY KEY, at datetimeoffset(7)")
    database.execute("INSERT INTO items VALUES (1, '2020-01-01T00:00:00.1234567+05:45')")
    database.follow(options={"source.companionColumns": "false"})
    database.follow()

    assert database.project.rows("items", "SELECT id, at__100ns, at__offset FROM t") == [(1, 7, 345)]
