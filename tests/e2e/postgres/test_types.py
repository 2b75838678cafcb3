"""Every common type arrives exact, and alike through the snapshot and the stream."""

from datetime import date, datetime
from decimal import Decimal

import pytest

from harness import judge

USER_TYPES = """
    CREATE TYPE mood AS ENUM ('sad', 'so so', 'glücklich');
    CREATE TYPE pair AS (number int, label text);
    CREATE DOMAIN price AS numeric(12, 2);
    CREATE DOMAIN scores AS smallint[];
    CREATE DOMAIN positive AS bigint CHECK (VALUE > 0);
    CREATE DOMAIN large AS positive CHECK (VALUE > 100);
"""
UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"

# Postgres type: the table's type, and values.
NATIVE = {
    "boolean": ("BOOLEAN", ["t", "f"]),
    "smallint": ("SMALLINT", ["-32768", "32767", "0"]),
    "integer": ("INTEGER", ["-2147483648", "2147483647"]),
    "bigint": ("BIGINT", ["-9223372036854775808", "9223372036854775807", "9007199254740993"]),
    "real": ("FLOAT", ["0.1", "3.4028235e38", "1e-45", "NaN", "-Infinity", "-0"]),
    "double precision": ("DOUBLE", ["0.30000000000000004", "5e-324", "NaN", "Infinity", "-0"]),
    "numeric(12,2)": ("DECIMAL(12,2)", ["0", "-0.01", "9999999999.99", "10000", "100000000.1"]),
    "numeric(38,0)": ("DECIMAL(38,0)", ["9" * 38, "-" + "9" * 38, "1e37"]),
    "numeric(38,38)": ("DECIMAL(38,38)", ["0." + "9" * 38, "-1e-38", "0"]),
    "numeric(38,9)": ("DECIMAL(38,9)", ["9" * 29 + "." + "9" * 9, "0.000000001", "1"]),
    "text": ("VARCHAR", ["", "tab\t line\n back\\slash 'quote'", "žluťoučký 🐎", "\\N", "NULL"]),
    "varchar(5)": ("VARCHAR", ["007", "ab "]),
    "char(4)": ("VARCHAR", ["ab", ""]),
    "bytea": ("BLOB", ["\\x", "\\x00ff5c0a"]),
    "date": ("DATE", ["0001-01-01", "9999-12-31", "1969-12-31", "2000-02-29", "1582-10-10"]),
    "timestamp": (
        "TIMESTAMP",
        [
            "0001-01-01 00:00:00",
            "9999-12-31 23:59:59.999999",
            "1969-12-31 23:59:59.999999",
            "2024-03-31 2:30",
        ],
    ),
    "timestamptz": (
        "TIMESTAMP WITH TIME ZONE",
        ["2024-06-01 12:00:00.000001+05:45", "1850-01-01 00:00:00+00", "1999-12-31 23:59:59.5-08"],
    ),
    "price": ("DECIMAL(12,2)", ["19.99"]),
    "large": ("BIGINT", ["101"]),
    "scores": ("SMALLINT[]", ["{1,2}"]),
    "price[]": ("DECIMAL(12,2)[]", ["{19.99,NULL}"]),
    "boolean[]": ("BOOLEAN[]", ["{t,f,NULL}"]),
    "integer[]": ("INTEGER[]", ["{}", "{1,NULL,-3}", "{NULL}"]),
    "double precision[]": ("DOUBLE[]", ["{0.1,-Infinity}"]),
    "numeric(6,3)[]": ("DECIMAL(6,3)[]", ["{1.5,NULL,-999.999}"]),
    "text[]": ("VARCHAR[]", ['{"a,b","","NULL",NULL,"q\\"uote","back\\\\slash"," {x} "}', "{}"]),
    "bytea[]": ("BLOB[]", ['{"\\\\x00ff",NULL}']),
    "date[]": ("DATE[]", ["{2024-02-29,NULL}"]),
    "timestamp[]": ("TIMESTAMP[]", ['{"2024-02-29 01:02:03.000004"}']),
    "timestamptz[]": ("TIMESTAMP WITH TIME ZONE[]", ['{"2024-02-29 01:02:03+01"}']),
}

AS_TEXT = {
    "numeric": ["0", "1.500", "-0.00001", "1e40", "1" * 60 + "." + "7" * 45, "NaN", "-Infinity", "0.00"],
    "numeric(50,10)": ["9" * 40 + ".0000000001", "0"],
    "uuid": [UUID, "00000000-0000-0000-0000-000000000000"],
    "json": ['{"b": 1,   "a": [1.0, null], "b": 2}', "null"],
    "jsonb": ['{"b": 12345678901234567890.10, "a": "\\u00e9\\n"}', "[]", "null"],
    "mood": ["so so", "glücklich"],
    "time": ["00:00", "24:00", "23:59:59.999999", "01:02:03.5"],
    "timetz": ["12:00+05:45"],
    "interval": ["1 year 2 mons -3 days 04:05:06.7", "0", "-1 microsecond", "1000 hours"],
    "inet": ["192.0.2.1", "192.0.2.1/24", "2001:db8::1"],
    "cidr": ["192.0.2.0/24"],
    "macaddr": ["08:00:2b:01:02:03"],
    "money": ["-1234.56"],
    "bit(3)": ["101"],
    "varbit": ["", "100000001"],
    "point": ["(0.1,0.30000000000000004)"],
    "int4range": ["[1,5]", "empty"],
    "tstzrange": ["[2024-01-31 00:00+01,)"],
    "tsvector": ["fat:2 cat:3"],
    "pg_lsn": ["16/B374D848"],
    "int2vector": ["1 2"],
    "name": ["a name"],
    "pair": ['(1,"a b")', "(,)"],
}

AS_LISTS_OF_TEXT = {
    "uuid[]": [f"{{{UUID},NULL}}"],
    "mood[]": ['{sad,"so so"}', "{}"],
    "numeric[]": ["{1.50,NaN,1e39}"],
    "jsonb[]": ['{"{\\"a\\": [1, 2]}",NULL}'],
    "box[]": ["{(1,1),(0,0);(3,3),(2,2)}"],
    "pair[]": ['{"(1,x)",NULL}'],
    "interval[]": ['{"1 day 02:00:00"}'],
}

SNAPSHOT, INSERTED, UPDATED = 0, 100, 200


def replicate(database, values):
    """Has the same rows, with a column for each type, snapshotted, inserted and written by an update."""
    names = ", ".join(f'"{kind}"' for kind in values)
    columns = ", ".join(f'"{kind}" {kind}' for kind in values)
    marks = ", ".join("%s" for _ in values)
    count = max(map(len, values.values())) + 1
    rows = [[(column[n:] or [None])[0] for column in values.values()] for n in range(count)]
    database.execute(f"{USER_TYPES} CREATE TABLE items (id int PRIMARY KEY, {columns})")
    for number, row in enumerate(rows):
        database.execute(f"INSERT INTO items VALUES (%s, {marks})", [SNAPSHOT + number, *row])
        database.execute("INSERT INTO items (id) VALUES (%s)", [UPDATED + number])
    database.define()
    database.sync()
    for number, row in enumerate(rows):
        database.execute(f"INSERT INTO items VALUES (%s, {marks})", [INSERTED + number, *row])
        database.execute(f"UPDATE items SET ({names}) = ROW({marks}) WHERE id = %s", [*row, UPDATED + number])
    database.sync()
    assert database.quarantined() == []


def exact(value):
    """A form in which NaN equals itself and -0 is not 0."""
    if isinstance(value, list):
        return [exact(element) for element in value]
    return value.hex() if isinstance(value, float) else value


def assert_columns_mirrored(database, expressions):
    """`expressions` has, for each column, what gives its expected value in the source."""
    got, expected = {}, {}
    for name, expression in expressions.items():
        rows = database.project.rows("items", f'SELECT id, "{name}" FROM t')
        got |= {(name, key): exact(value) for key, value in rows}
        rows = database.query(f"SELECT id, {expression} FROM items")
        expected |= {(name, key): exact(value) for key, value in rows}
    assert {cell: (got.get(cell), value) for cell, value in expected.items() if got.get(cell) != value} == {}
    assert got.keys() == expected.keys()


def output_text(kind):
    """What the type's output function prints. A cast to text differs from that for some types."""
    return f"""CASE WHEN num_nulls("{kind}") = 0 THEN format('%s', "{kind}") END"""


@pytest.fixture(params=["default settings", "unusual settings"])
def source(request, database):
    """The settings of new sessions change how Postgres prints values, and must not change what arrives."""
    if request.param == "unusual settings":
        settings = [
            "DateStyle = 'SQL, DMY'",
            "IntervalStyle = 'iso_8601'",
            "TimeZone = 'Europe/Amsterdam'",
            "extra_float_digits = -3",
            "bytea_output = 'escape'",
            "client_encoding = 'LATIN1'",
            "standard_conforming_strings = off",
            "search_path = ''",
        ]
        database.execute(";".join(f"ALTER DATABASE {database.name} SET {setting}" for setting in settings))
        yield database
        database.execute(f"ALTER DATABASE {database.name} RESET ALL")
    else:
        yield database


def test_types_that_delta_has_keep_their_type_and_value(source):
    replicate(source, {kind: values for kind, (_, values) in NATIVE.items()})

    casts = {"real": '"real"::float8', "price[]": '"price[]"::numeric[]'}
    types = judge.columns(source.project.table("items"))
    assert types == {"id": "INTEGER"} | {kind: stored for kind, (stored, _) in NATIVE.items()}
    assert_columns_mirrored(source, {kind: f'"{kind}"' for kind in NATIVE} | casts)


def test_other_types_arrive_as_their_postgres_text(source):
    replicate(source, AS_TEXT | AS_LISTS_OF_TEXT)

    types = judge.columns(source.project.table("items"))
    texts, lists = dict.fromkeys(AS_TEXT, "VARCHAR"), dict.fromkeys(AS_LISTS_OF_TEXT, "VARCHAR[]")
    assert types == {"id": "INTEGER"} | texts | lists
    expressions = {kind: output_text(kind) for kind in texts} | {kind: f'"{kind}"::text[]' for kind in lists}
    assert_columns_mirrored(source, expressions)


def test_numerics_of_every_size_and_scale_are_exact(database):
    database.execute("CREATE TABLE items (id int PRIMARY KEY, fixed numeric(38,11), free numeric)")
    fill = """INSERT INTO items SELECT n + {}, value, value FROM generate_series(0, 1499) n, LATERAL (
        SELECT ((CASE WHEN n % 2 = 0 THEN '-' ELSE '' END)
            || left(translate(md5(n::text), 'abcdef', '000009'), 1 + n % 21)
            || 'e' || n % 37 - 30)::numeric AS value) made"""
    database.execute(fill.format(0))
    database.define()
    database.sync()
    database.execute(fill.format(2000))
    database.sync()

    database.assert_mirrored("SELECT id, fixed, free::text FROM items")


def test_a_value_that_delta_cannot_hold_costs_only_its_row(database):
    unfit = [
        ("price", "NaN"),
        ("day", "infinity"),
        ("day", "-infinity"),
        ("day", "10000-01-01"),
        ("day", "0001-12-31 BC"),
        ("local", "infinity"),
        ("local", "294276-12-31 23:59:59"),
        ("moment", "-infinity"),
        ("moment", "0044-03-15 12:00+00 BC"),
        ("numbers", "{{1,2},{3,4}}"),
        ("numbers", "[0:1]={7,8}"),
        ("prices", "{1,NaN}"),
        ("days", "{2024-01-01,infinity}"),
    ]
    database.execute(
        """CREATE TABLE items (id int PRIMARY KEY, price numeric(9,2), day date, local timestamp,
        moment timestamptz, numbers int[], prices numeric(9,2)[], days date[])"""
    )
    database.define()
    for first in (SNAPSHOT, INSERTED):
        for number, (column, value) in enumerate(unfit):
            key = first + 2 * number
            database.execute(f"INSERT INTO items (id, {column}) VALUES (%s, %s)", [key + 1, value])
            database.execute(
                "INSERT INTO items VALUES (%s, 1, '2024-01-01', NULL, NULL, '{1}', '{2}')", [key]
            )
        assert database.sync() == {"read": 26, "written": 13, "quarantined": 13, "dropped": 0}

    database.assert_mirrored("SELECT * FROM items WHERE id % 2 = 0")
    entries = database.quarantined("held")
    assert len(entries) == 26
    for entry in entries:
        key = entry["record"]["id"]
        column, value = unfit[key % 100 // 2]
        assert (entry["stage"], entry["op"]) == ("decode", "snapshot" if key < INSERTED else "insert")
        assert column in entry["reason"]
        if value in ("NaN", "infinity", "-infinity"):
            assert entry["record"][column] == value


def test_an_unfit_update_leaves_the_last_good_version_until_it_is_mended(database):
    database.execute(
        """CREATE TABLE items (id int PRIMARY KEY, price numeric(9,2), until timestamp);
        INSERT INTO items VALUES (1, 5, '2030-01-01'), (2, 6, NULL), (3, 7, NULL)"""
    )
    database.define()
    database.sync()
    database.execute("UPDATE items SET price = 'NaN', until = 'infinity' WHERE id = 1")
    database.execute("UPDATE items SET price = 'NaN', id = 20 WHERE id = 2")
    database.sync()

    assert database.project.rows("items") == [(1, Decimal(5), datetime(2030, 1, 1)), (3, Decimal(7), None)]

    database.execute("UPDATE items SET price = 8, until = NULL WHERE id = 1; DELETE FROM items WHERE id = 20")
    database.sync()

    database.assert_mirrored()
    assert [entry["state"] for entry in database.quarantined()] == ["superseded", "superseded"]


def test_an_unfit_value_fails_the_flow_when_the_quarantine_is_off(database):
    database.execute("CREATE TABLE items (id int PRIMARY KEY, day date)")
    database.define("QUARANTINE_ENABLED = 'false'")
    database.execute("INSERT INTO items VALUES (1, '2024-01-01')")
    database.sync()
    database.execute("INSERT INTO items VALUES (2, 'infinity')")
    database.execute("INSERT INTO items VALUES (3, '2024-01-03')")

    for _ in range(2):
        assert "infinity" in database.project.run_once(status=1).stderr
        assert database.project.rows("items") == [(1, date(2024, 1, 1))]


def test_keys_of_every_kind_match_between_snapshot_and_stream(database):
    database.execute(
        """CREATE TYPE mood AS ENUM ('sad', 'glad');
        CREATE TABLE items (n int, u uuid, d numeric, t timestamptz, b bytea, m mood, c char(4),
            PRIMARY KEY (c, m, b, t, d, u));
        INSERT INTO items SELECT n, md5(n::text)::uuid, n / 7.0, to_timestamp(n / 3.0), int4send(n),
            'sad', 'x' FROM generate_series(1, 9) n"""
    )
    database.define()
    database.sync()
    database.execute(
        """UPDATE items SET n = -n WHERE n < 4;
        DELETE FROM items WHERE n > 7;
        UPDATE items SET m = 'glad' WHERE n = 5"""
    )
    database.sync()

    database.assert_mirrored("SELECT n, u::text, d::text, t, b, m::text, c FROM items")


def test_a_database_in_another_encoding_arrives_as_utf8(items):
    name = f"{items.name}_latin"
    items.execute(f"CREATE DATABASE {name} ENCODING 'LATIN1' TEMPLATE template0")
    items.define(url=items.server.url(name))
    with items.server.connect(name) as connection:
        connection.execute("CREATE TABLE items (id int PRIMARY KEY, größe text, tags text[])")
        for key in (1, 2):
            connection.execute("INSERT INTO items VALUES (%s, 'naïve', '{é}')", [key])
            items.sync()

    rows = items.project.rows("items", "SELECT größe, tags FROM t")
    assert rows == [("naïve", ["é"])] * 2
    items.project.sql("DROP FLOW items")
