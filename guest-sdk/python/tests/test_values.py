"""Values survive the trip through Arrow's buffers exactly, or are refused."""

import struct
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Annotated, Any, NotRequired, TypedDict

import pytest
from weir_plugin import DataType, Float32, Int8, Timestamp, numeric
from weir_plugin._annotations import Hint
from weir_plugin._arrays import Array, decode, encode, misfits

Price = Annotated[Decimal, numeric(5, 2)]


class Point(TypedDict):
    x: int
    tags: NotRequired[list[str]]


@pytest.mark.parametrize(
    ("annotation", "values"),
    [
        (bool, [True, False] * 5),
        (Int8, [-128, 127]),
        (int, [-(2**63), 2**63 - 1]),
        (Float32, [0.5, float("inf")]),
        (float, [0.1, -1e308]),
        (Price, [Decimal("-999.99"), Decimal("0.01")]),
        (numeric(38, 10), [Decimal(f"{sign}{'9' * 28}.{'9' * 10}") for sign in "+-"]),
        (str, ["", "plain"]),
        (str, ["é", "🦀\0", "a"]),
        (bytes, [b"", b"\xff"]),
        (date, [date.min, date.max]),
        (Timestamp, [datetime.min, datetime.max]),
        (datetime, [datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)]),
        (list[list[int]], [[], [[1, None], None]]),
        (dict[str, Point], [{}, {"a": {"x": 1, "tags": ["é"]}, "b": None}]),
    ],
)
def test_values_come_back_as_they_went(annotation: Any, values: list[Any]) -> None:
    data_type = Hint.of(annotation).data_type()
    for column in (values, [None, *values, None], [None], []):
        assert decode(data_type, encode(data_type, column)) == column


@pytest.mark.parametrize(
    ("annotation", "good", "bad"),
    [
        (bool, True, [1]),
        (Int8, 1, [128, True, 1.0, "1", 10**5000]),
        (Float32, float("nan"), [0.1, 1e300]),
        (float, 2**53, [2**53 + 1, 10**400, Decimal(1)]),
        (Price, Decimal("1.500"), [1.5, 1000, *map(Decimal, ["1.005", "1e999999", "NaN", "sNaN", "Inf"])]),
        (str, "é", [b"a", "\ud800"]),
        (date, date.min, [datetime(2000, 1, 1)]),
        (Timestamp, datetime.min, [datetime.now(UTC), date.min]),
        (datetime, datetime.now(UTC), [datetime.min, datetime(1, 1, 1, tzinfo=timezone(timedelta(hours=1)))]),
        (list[str], ("a",), ["a", [1]]),
        (Point, {"x": 1}, [{"y": 1}, {"x": "1"}]),
        (dict[str, int], {"a": None}, [{None: 1}, {"a": "b"}]),
    ],
    ids=lambda _: "",
)
def test_a_value_that_would_change_is_refused(annotation: Any, good: Any, bad: list[Any]) -> None:
    refused = dict(misfits(Hint.of(annotation).data_type(), [good, *bad, None, good]))
    assert list(refused) == list(range(1, len(bad) + 1))


def test_the_layout_is_arrows() -> None:
    assert encode(DataType("text"), ["é", None, "a"]) == [
        Array(3, b"\x05", struct.pack("<4i", 0, 2, 2, 3), b"\xc3\xa9a")
    ]
    assert encode(numeric(5, 2), [Decimal("-0.02")]) == [Array(1, data=b"\xfe" + b"\xff" * 15)]


def test_what_lies_under_a_null_or_past_the_end_is_ignored() -> None:
    days = Array(2, b"\xfe", data=struct.pack("<2i", 2**31 - 1, 1))
    assert decode(DataType("date"), [days]) == [None, date(1970, 1, 2)]


def test_a_map_never_loses_an_entry_unnoticed() -> None:
    data_type = Hint.of(dict[str, int]).data_type()
    arrays = encode(data_type, [{"a": 1, "b": 2}])
    arrays[2].data = b"aa"
    with pytest.raises(ValueError, match="same key twice"):
        decode(data_type, arrays)
