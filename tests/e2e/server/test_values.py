"""Every type of column as a result and as a parameter, in text and in binary."""

import math
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import psycopg
import pyarrow as pa
import pytest
from psycopg.types.numeric import Float4

from harness import flows
from harness.project import Project

NINES = "9" * 38
TEXTS = ["", "Zoë 日本語 🦆", 'it\'s "q" \\ $1 {a,b}\n\t', "NULL"]
MOMENTS = [
    datetime(1, 1, 1),
    datetime(1969, 12, 31, 23, 59, 59, 999999),
    datetime(2000, 1, 1, 0, 0, 0, 10),
    datetime(9999, 12, 31, 23, 59, 59, 999999),
]


def decimals(*texts):
    return [Decimal(text) for text in texts]


# Each column's type in the lake and on the wire, and four values. A fifth row is NULL throughout.
PLAIN = {
    "flag": (pa.bool_(), "bool", [True, False, True, False]),
    "tiny": (pa.int8(), "int2", [-128, 127, 0, -1]),
    "small": (pa.int16(), "int2", [-(2**15), 2**15 - 1, 0, -1]),
    "medium": (pa.int32(), "int4", [-(2**31), 2**31 - 1, 0, -1]),
    "big": (pa.int64(), "int8", [-(2**63), 2**63 - 1, 0, 2**53 + 1]),
    "single": (pa.float32(), "float4", [1.5, math.nan, math.inf, -math.inf]),
    "dual": (pa.float64(), "float8", [0.1 + 0.2, math.nan, 5e-324, -1.7976931348623157e308]),
    "whole": (pa.decimal128(38, 0), "numeric", decimals(NINES, f"-{NINES}", "0", "100000000")),
    "fraction": (pa.decimal128(38, 38), "numeric", decimals(f"0.{NINES}", "-1E-38", "0E-38", "1000E-38")),
    "price": (pa.decimal128(38, 5), "numeric", decimals(f"{NINES}E-5", "-0.00010", "0.00000", "10000.50000")),
    "words": (pa.string(), "text", TEXTS),
    "octets": (pa.binary(), "bytea", [b"", bytes(range(256)), b"\\x00", b"plain"]),
    "on_day": (pa.date32(), "date", [moment.date() for moment in MOMENTS]),
    "naive": (pa.timestamp("us"), "timestamp", MOMENTS),
    "zoned": (pa.timestamp("us", "UTC"), "timestamptz", [it.replace(tzinfo=UTC) for it in MOMENTS]),
}
LISTS = {
    f"{name}_list": (pa.list_(kind), f"{wire}[]", [values, [], [None], [values[0], None]])
    for name, (kind, wire, values) in PLAIN.items()
}
POINT = pa.struct({"x": pa.int64(), "label": pa.string()})
POINTS = [{"x": 2**63 - 1, "label": TEXTS[1]}, {"x": None, "label": TEXTS[2]}]
NESTED = {
    "point": (POINT, "json", POINTS * 2),
    "points": (pa.list_(POINT), "json", [POINTS, [], [None], POINTS[:1]]),
    "ragged": (pa.list_(pa.list_(pa.int32())), "json", [[[1], [2, 3]], [], [[]], [None, [None]]]),
    "lookup": (pa.map_(pa.string(), pa.int32()), "json", [{"a": 1, "é": None}, {}, {"": 0}, {"b": 2}]),
}
COLUMNS = PLAIN | LISTS | NESTED

formats = pytest.mark.parametrize("binary", [False, True], ids=["text", "binary"])


def exactly(value):
    """Equal only for the same type and digits, and also for NaN."""
    if isinstance(value, list):
        return [exactly(item) for item in value]
    return value.isoformat() if isinstance(value, datetime) else repr(value)


@pytest.fixture(scope="module")
def connection(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("values") / "project")
    project.define(flows.source("", "parquet") + flows.flow())
    arrays = {name: pa.array([*values, None], kind) for name, (kind, _, values) in COLUMNS.items()}
    flows.send_parquet(project, {"id": range(5)} | arrays)
    project.run_once()
    with project.running(), project.connect() as connection:
        yield connection


@formats
def test_results_have_their_type_and_every_digit(connection, binary):
    cursor = connection.execute(f"SELECT {', '.join(COLUMNS)} FROM items ORDER BY id", binary=binary)
    types = {column.name: column.type_display for column in cursor.description}
    assert (types["price"], types["fraction"]) == ("numeric(38,5)", "numeric(38,38)")
    for column, got in zip(cursor.description, zip(*cursor.fetchall(), strict=True), strict=True):
        _, wire, values = COLUMNS[column.name]
        assert column.type_code == connection.adapters.types.get_oid(wire), column.name
        assert exactly(list(got)) == exactly([*values, None]), column.name


@formats
def test_parameters_come_back_as_they_went(connection, binary):
    mark = "%b" if binary else "%t"
    for name, (_, _, values) in PLAIN.items():
        sent = [*values, None]
        columns = ", ".join(f"{mark} AS c{number}" for number in range(len(sent)))
        got = connection.execute(f"SELECT {columns}", sent, binary=binary).fetchone()
        assert exactly(list(got)) == exactly(sent), name


@formats
def test_a_parameter_finds_its_row(connection, binary):
    mark = "%b" if binary else "%t"
    for name, (_, _, values) in PLAIN.items():
        for value in values:
            sent = Float4(value) if name == "single" else value
            found = connection.execute(f"SELECT id FROM items WHERE {name} = {mark} ORDER BY id", [sent])
            same = [(number,) for number, it in enumerate(values) if exactly(it) == exactly(value)]
            assert found.fetchall() == same, (name, value)
    assert connection.execute(f"SELECT id FROM items WHERE big = {mark}", [None]).fetchall() == []


@formats
def test_a_list_is_a_parameter(connection, binary):
    mark = "%b" if binary else "%t"
    for name in ("big", "price", "words", "octets", "on_day", "zoned"):
        wanted = [*PLAIN[name][2][1:], None]
        found = connection.execute(f"SELECT id FROM items WHERE {name} = ANY({mark}) ORDER BY id", [wanted])
        assert found.fetchall() == [(1,), (2,), (3,)], name
    assert connection.execute(f"SELECT id FROM items WHERE big = ANY({mark})", [[]]).fetchall() == []


@formats
def test_parameters_of_other_types_are_understood(connection, binary):
    mark = "%b" if binary else "%t"
    identifier = UUID(int=7)
    tokyo = datetime(2000, 1, 1, 9, 0, 0, 10, timezone(timedelta(hours=9)))
    got = connection.execute(
        f"SELECT id, CAST({mark} AS TEXT), naive + {mark} FROM items WHERE zoned = {mark} LIMIT {mark}",
        [identifier, timedelta(days=1, microseconds=5), tokyo, 1],
    )
    assert got.fetchall() == [(2, str(identifier), datetime(2000, 1, 2, 0, 0, 0, 15))]


@formats
def test_what_only_queries_make_has_a_type_too(connection, binary):
    expected = {
        "NULL": None,
        "cardinality([1, 2])": 2,
        "row_number() OVER ()": 1,
        "TIME '01:02:03.5'": time(1, 2, 3, 500000),
        "INTERVAL '2 days 3 seconds'": timedelta(days=2, seconds=3),
        "TIMESTAMP '2024-01-01 00:00:00' - TIMESTAMP '2024-01-02 00:00:01'": -timedelta(days=1, seconds=1),
        "CAST(DATE '2024-02-28' + INTERVAL '1 day' AS DATE)": date(2024, 2, 29),
        "arrow_cast('a', 'Dictionary(Int32, Utf8)')": "a",
        "md5('')": "d41d8cd98f00b204e9800998ecf8427e",
        """'{"a": "é"}' ->> 'a'""": "é",
        "[]": [],
    }
    for sql, value in expected.items():
        assert connection.execute(f"SELECT {sql} AS it", binary=binary).fetchall() == [(value,)], sql


def test_a_parameter_that_does_not_fit_is_an_error_and_never_rounded(connection):
    for value in ("one", "1.5", "1; DROP FLOW items"):
        with pytest.raises(psycopg.DatabaseError):
            connection.execute("SELECT id FROM items WHERE big = %t", [value])
    near = connection.execute("SELECT id FROM items WHERE price = %s", [Decimal("10000.500001")])
    assert near.fetchall() == []
