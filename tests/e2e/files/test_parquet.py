"""Parquet files, as pyarrow writes them."""

import io
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness.inbox import Inbox

MOMENT = datetime(2024, 2, 29, 1, 2, 3, 456789)
WIDE = Decimal("12345678901234567890123456789.123456789")
EXACT = {
    "flag": (pa.bool_(), True),
    "tiny": (pa.int8(), -128),
    "big": (pa.int64(), 2**63 - 1),
    "unsigned": (pa.uint32(), 2**32 - 1),
    "unsigned_big": (pa.uint64(), 2**64 - 1),
    "single": (pa.float32(), 1.5),
    "wide": (pa.decimal128(38, 9), WIDE),
    "text": (pa.large_string(), "Zoë"),
    "category": (pa.dictionary(pa.int8(), pa.string()), "a"),
    "bytes": (pa.binary(2), b"\0\xff"),
    "day": (pa.date32(), date(1, 1, 1)),
    "millis": (pa.timestamp("ms"), MOMENT.replace(microsecond=456000)),
    "nanos": (pa.timestamp("ns"), MOMENT),
    "zoned": (pa.timestamp("us", "Asia/Tokyo"), MOMENT.replace(tzinfo=UTC)),
    "list": (pa.list_(pa.int32()), [1, None]),
    "nested": (pa.struct({"a": pa.list_(pa.string())}), {"a": ["x"]}),
    "nothing": (pa.null(), None),
}


def parquet(columns, **options):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file, **options)
    return file.getvalue()


def test_every_type_arrives_exact(project):
    inbox = Inbox(project, "parquet")
    inbox.load({"1.parquet": parquet({name: pa.array([v, None], kind) for name, (kind, v) in EXACT.items()})})
    assert inbox.rows() == [tuple(value for _, value in EXACT.values()), (None,) * len(EXACT)]


@pytest.mark.parametrize(
    ("kind", "value", "parts"),
    [
        (pa.time64("us"), time(1, 2, 3, 456789), ["01:02:03.456789"]),
        (pa.decimal256(50, 0), Decimal("9" * 50), ["9" * 50]),
        (pa.map_(pa.string(), pa.int32()), [("width", 17)], ["width", "17"]),
        (pa.uuid(), UUID(int=2**127 + 1).bytes, [str(UUID(int=2**127 + 1))]),
    ],
    ids=["time", "decimal256", "map", "uuid"],
)
def test_a_type_that_the_lake_lacks_keeps_its_value(project, kind, value, parts):
    inbox = Inbox(project, "parquet")
    inbox.load({"1.parquet": parquet({"v": pa.array([value], kind)})})
    [(read,)] = inbox.rows()
    assert read == value or all(part in str(read) for part in parts)


def test_every_codec_and_row_group_is_read(project):
    inbox = Inbox(project, "parquet", "id INT")
    codecs = ["none", "snappy", "gzip", "zstd", "lz4", "brotli"]
    rows = {"id": range(100)}
    inbox.load({f"{codec}.parquet": parquet(rows, compression=codec, row_group_size=7) for codec in codecs})
    assert inbox.rows() == sorted([(number,) for number in range(100)] * len(codecs))


def test_declared_columns_are_found_by_name_and_converted(project):
    inbox = Inbox(project, "parquet", "id BIGINT, price DECIMAL(6,2), absent TEXT")
    inbox.load({"1.parquet": parquet({"Price": ["1.5"], "other": [0], "ID": pa.array([1], pa.int8())})})
    assert inbox.rows() == [(1, Decimal("1.50"), None)]


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("INT", pa.array([1, 2**31])),
        ("BIGINT", pa.array([1.0, 1.5])),
        ("DOUBLE", pa.array([1, 2**53 + 1])),
        ("DECIMAL(6,2)", pa.array([Decimal("1.000"), Decimal("1.005")])),
        ("DECIMAL(6,2)", pa.array([0.5, float("nan")])),
        ("TIMESTAMP", pa.array([1000, 1001], pa.timestamp("ns"))),
        ("DATE", pa.array([0, 2**31 - 1], pa.date32())),
    ],
    ids=["overflow", "fraction", "double", "scale", "nan", "nanoseconds", "far-date"],
)
def test_a_value_that_does_not_fit_costs_only_its_row(project, kind, values):
    inbox = Inbox(project, "parquet", f"id INT, v {kind}")
    inbox.load({"1.parquet": parquet({"id": [1, 2], "v": values})})
    assert (inbox.rows("id"), inbox.held()) == ([(1,)], [("1.parquet:2",)])


def test_a_later_file_adds_and_widens_columns(project):
    inbox = Inbox(project, "parquet")
    inbox.load({"1.parquet": parquet({"id": pa.array([1], pa.int32()), "a": ["x"]})})
    inbox.load({"2.parquet": parquet({"b": [True], "id": [2**40]})})
    assert inbox.rows() == [(1, "x", None), (2**40, None, True)]


@pytest.mark.parametrize("columns", ["id BIGINT", ""], ids=["declared", "inferred"])
def test_a_file_that_is_cut_off_fails_and_can_be_replaced(project, columns):
    inbox, whole = Inbox(project, "parquet", columns), parquet({"id": [1]})
    assert "1.parquet: it is not a whole Parquet file" in inbox.load({"1.parquet": whole[:-10]}, status=1)
    inbox.load({"1.parquet": whole})
    assert inbox.rows() == [(1,)]
