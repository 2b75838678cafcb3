"""Tables are plain Delta Lake: their files, their upkeep, and other tools working on them."""

import json
import shutil
import signal
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

from harness.delta_log import actions, commits, live_files, second_opinion
from harness.flows import (
    SYNC_PER_FILE,
    counts,
    delete,
    flow,
    insert,
    quarantined,
    send,
    send_parquet,
    source,
    update,
)
from harness.project import wait_until

COPY_ON_WRITE = "TABLE_TYPE = 'COPY_ON_WRITE'"
TABLE_TYPES = pytest.mark.parametrize("clauses", ["", COPY_ON_WRITE], ids=["merge on read", "copy on write"])
NO_RETENTION = {"flow.retention": "0 seconds"}


class Items:
    """A mutable flow that syncs after each file, and the rows that its table should have."""

    def __init__(self, project, clauses="", options=None):
        self.project, self.path, self.model = project, project.table("items"), {}
        self.define(clauses, options)

    def define(self, clauses="", options=None):
        columns = "id BIGINT PRIMARY KEY, v BIGINT"
        self.project.define(source(columns, "debezium-json") + flow(clauses, SYNC_PER_FILE | (options or {})))

    def put(self, keys, v=0):
        send(self.project, *(update(id=key, v=v) for key in keys))
        self.model |= dict.fromkeys(keys, v)

    def delete(self, keys):
        send(self.project, *(delete(id=key) for key in keys))
        for key in keys:
            del self.model[key]

    def is_caught_up(self):
        return self.project.rows("items") == sorted(self.model.items())

    def run_and_check(self):
        self.project.run_once()
        expected = sorted(self.model.items())
        assert self.project.rows("items") == expected
        assert second_opinion(self.path, "SELECT id, v FROM t ORDER BY id") == expected
        assert self.project.rows("items", "SELECT count(*) FROM t") == [(len(expected),)]

    def data_files(self):
        return {it.name for it in self.path.glob("*.parquet")}

    def compact_with_delta_rs(self):
        assert DeltaTable(self.path).optimize.compact()["numFilesRemoved"] > 1


def matching(project, condition, value):
    """The ids that DuckDB finds when it can skip files by `value`."""
    return [
        it for (it,) in project.rows("items", f"SELECT id FROM t WHERE v {condition} {value} ORDER BY id")
    ]


def literal(value):
    kinds = {datetime: "TIMESTAMP", date: "DATE", str: "", float: "DOUBLE"}
    if type(value) not in kinds:
        return format(value, "f") if isinstance(value, Decimal) else str(value)
    kind = "TIMESTAMPTZ" if getattr(value, "tzinfo", None) else kinds[type(value)]
    return kind + " '" + str(value).replace("'", "''") + "'"


TIMES = [
    datetime(1969, 12, 31, 23, 59, 59, 999_999),
    datetime(2024, 1, 1),
    datetime(2024, 1, 1, 0, 0, 0, 1_500),
]
ODD_TEXTS = [
    "a b",
    "a/b",
    "a=b",
    "50%",
    "%20",
    "a+b",
    "..",
    "é🙂",
    "it's",
    "a:b#?*",
    " x ",
    "null",
    "A B",
    "x" * 300,
]
PARTITIONS = {
    "text": (pa.string(), ODD_TEXTS),
    "integer": (pa.int64(), [-(2**63) + 1, 0, 2**63 - 1]),
    "boolean": (pa.bool_(), [False, True]),
    "decimal": (pa.decimal128(12, 2), [Decimal("-0.05"), Decimal("0.00"), Decimal("10.50")]),
    "date": (pa.date32(), [date(987, 6, 5), date(1969, 12, 31), date(2024, 2, 29)]),
    "local time": (pa.timestamp("us"), TIMES),
    "instant": (pa.timestamp("us", "UTC"), [it.replace(tzinfo=UTC) for it in TIMES]),
}


@pytest.mark.parametrize("name", PARTITIONS)
def test_partition_values_come_back_exactly_and_can_be_filtered_on(project, name):
    kind, values = PARTITIONS[name]
    values = [*values, None]
    project.define(source("", "parquet") + flow("RECORD_KEY_FIELDS = ('id') PARTITION_KEY_FIELDS = ('v')"))
    for _ in range(2):
        # The second round moves every row to another partition.
        values = values[1:] + values[:1]
        send_parquet(project, {"id": range(len(values)), "v": pa.array(values, kind)})
        project.run_once()
        assert project.rows("items") == list(enumerate(values))
    assert second_opinion(project.table("items"), "SELECT id, v FROM t ORDER BY id") == list(
        enumerate(values)
    )
    assert [it["v"] is None for it in project.sql("SELECT v FROM items ORDER BY id")] == [
        it is None for it in values
    ]
    for number, value in enumerate(values):
        assert matching(project, *("IS", "NULL") if value is None else ("=", literal(value))) == [number]
    assert len(live_files(project.table("items"))) == len(values)


def test_an_empty_partition_value_is_not_silently_turned_into_null(project):
    project.define(source("id BIGINT, v TEXT") + flow("PARTITION_KEY_FIELDS = ('v')"))
    send(project, {"id": 1, "v": ""}, {"id": 2, "v": None})
    project.run_once()
    assert (project.rows("items"), quarantined(project, "row_id")) == ([(2, None)], [(1,)])


def test_a_key_that_is_also_a_partition_survives_a_lost_index(project):
    columns = "day DATE, id BIGINT, v INT, PRIMARY KEY (day, id)"
    project.define(source(columns, "debezium-json") + flow("PARTITION_KEY_FIELDS = ('day', 'id')"))
    send(project, *(insert(day=f"2024-01-0{day}", id=1, v=0) for day in (1, 2, 3)))
    project.run_once()
    shutil.rmtree(project.folder / ".weir")
    send(project, update(day="2024-01-01", id=1, v=5), delete(day="2024-01-02", id=1))
    project.run_once()
    assert project.rows("items") == [(date(2024, 1, 1), 1, 5), (date(2024, 1, 3), 1, 0)]


def test_files_are_sorted_also_after_compaction(project):
    items = Items(project, "SORTING_KEY_FIELDS = ('v', 'id')")
    for number in range(18):
        items.put(range(number * 10 + 9, number * 10 - 1, -1), v=number * 7 % 5)
    items.run_and_check()
    files = [pq.read_table(items.path / it["path"]).to_pylist() for it in live_files(items.path)]
    assert max(map(len, files)) > 10
    assert all(rows == sorted(rows, key=lambda row: (row["v"], row["id"])) for rows in files)


BOUNDS = {
    "integer": (pa.int64(), [-(2**63) + 1, 2**53, 2**53 + 1, 2**63 - 1]),
    "double": (pa.float64(), [float("-inf"), -1e300, 5e-324, 0.1, float("inf")]),
    "real": (pa.float32(), pa.array([0.1, 0.7, 3e38], pa.float32()).to_pylist()),
    "decimal": (
        pa.decimal128(38, 10),
        [Decimal("-0.0000000001"), *(Decimal(f"{10**25}.000000000{it}") for it in (1, 2))],
    ),
    "text": (pa.string(), ["", '"\\', "a" * 200, "a" * 200 + "b", "a" * 31 + "é" * 90, "\U0010ffff" * 90]),
    **{name: PARTITIONS[name] for name in ("boolean", "date", "local time", "instant")},
}


@pytest.mark.parametrize("name", BOUNDS)
def test_statistics_never_hide_a_row_at_a_bound(project, name):
    kind, values = BOUNDS[name]
    project.define(source("", "parquet") + flow("", SYNC_PER_FILE))
    for number, value in enumerate([*values, None]):
        send_parquet(project, {"id": [number], "v": pa.array([value], kind)})
    project.run_once()
    numbers = list(range(len(values)))
    for number, value in enumerate(values):
        expected = {"=": [number], ">=": numbers[number:], ">": numbers[number + 1 :]}
        expected |= {"<=": numbers[: number + 1], "<": numbers[:number]}
        assert {it: matching(project, it, literal(value)) for it in expected} == expected, value
    assert matching(project, "IS", "NULL") == [len(values)]
    assert matching(project, "IS NOT", "NULL") == numbers


def test_statistics_give_no_bounds_for_a_column_with_nan(project):
    project.define(source("", "parquet") + flow())
    send_parquet(project, {"id": [0, 1], "v": [1.0, float("nan")]})
    project.run_once()
    (file,) = live_files(project.table("items"))
    assert json.loads(file["stats"])["maxValues"] == {"id": 1}


def test_statistics_give_the_bounds_and_loosen_under_a_deletion_vector(project):
    items = Items(project)
    items.put(range(1, 10), v=None)
    items.run_and_check()
    statistics = json.loads(live_files(items.path)[0]["stats"])
    assert (statistics["numRecords"], statistics["nullCount"]) == (9, {"id": 0, "v": 9})
    assert (statistics["minValues"], statistics["maxValues"]) == ({"id": 1}, {"id": 9})
    items.delete([1, 9])
    items.run_and_check()
    assert json.loads(live_files(items.path)[0]["stats"])["tightBounds"] is False
    assert project.rows("items", "SELECT min(id), max(id) FROM t") == [(2, 8)]


def test_upserts_write_deletion_vectors_inline_and_on_disk_and_rewrite_nothing(project):
    items = Items(project)
    items.put(range(2000))
    items.run_and_check()
    (first,) = live_files(items.path)
    for keys, storage, masked in [([7], "i", 1), (range(0, 2000, 4), "u", 501), ([7, 9], "u", 502)]:
        items.put(keys, v=masked)
        items.run_and_check()
        (vector,) = (it["deletionVector"] for it in live_files(items.path) if it["path"] == first["path"])
        assert (vector["storageType"], vector["cardinality"]) == (storage, masked)
    assert project.sql("SELECT count(*) AS n, sum(v) AS v FROM items") == [
        {"n": 2000, "v": sum(items.model.values())}
    ]


def test_copy_on_write_rewrites_only_the_touched_files_and_needs_no_reader_features(project):
    items = Items(project, COPY_ON_WRITE)
    items.put(range(10))
    items.put(range(10, 20))
    items.run_and_check()
    touched, untouched = (it["path"] for it in live_files(items.path))
    items.put([1], v=1)
    items.delete([2])
    items.run_and_check()
    assert {touched, untouched} & {it["path"] for it in live_files(items.path)} == {untouched}
    assert not any(it.get("deletionVector") for it in actions(items.path, "add"))
    assert DeltaTable(items.path).protocol().min_reader_version == 1


@TABLE_TYPES
def test_small_files_are_compacted_and_their_keys_are_still_found(project, clauses):
    items = Items(project, clauses)
    for number in range(40):
        items.put([*range(number * 5, number * 5 + 5), number], v=number)
    items.run_and_check()
    assert len(live_files(items.path)) < 20
    items.put(range(0, 200, 3), v=-1)
    items.delete(range(1, 200, 3))
    items.run_and_check()


def test_a_mostly_deleted_file_is_compacted(project):
    items = Items(project)
    items.put(range(3000))
    items.delete([key for key in range(3000) if key % 10])
    items.run_and_check()
    (file,) = live_files(items.path)
    assert (json.loads(file["stats"])["numRecords"], file.get("deletionVector")) == (300, None)
    items.put([10, 11], v=1)
    items.run_and_check()


def test_log_checkpoints_serve_every_reader_and_let_the_old_log_go(project):
    items = Items(project)
    items.put(range(2000))
    items.delete(range(0, 2000, 4))
    for number in range(110):
        items.put([number, 5000 + number], v=number)
    items.run_and_check()
    assert list(items.path.glob("_delta_log/*.checkpoint.parquet"))
    assert len(commits(items.path)) > 110
    assert second_opinion(items.path, "SELECT count(*) FROM t", version=5)[0][0] > 1000

    items.define(options=NO_RETENTION)
    items.put([1], v=-1)
    items.run_and_check()
    assert len(commits(items.path)) < 50
    assert len(items.data_files()) == len(DeltaTable(items.path).file_uris())
    assert len([it for it in (project.lake / "_weir").rglob("*") if it.is_file()]) < 40

    shutil.rmtree(project.folder / ".weir")
    items.put(range(0, 2000, 7), v=-2)
    items.run_and_check()


@TABLE_TYPES
def test_vacuum_removes_replaced_files_only_after_the_retention(project, clauses):
    items = Items(project, clauses)
    items.put(range(2000))
    items.run_and_check()
    first, version = items.data_files(), DeltaTable(items.path).version()
    for keys in (range(0, 2000, 5), range(1, 2000, 5), range(2000)):
        items.put(keys, v=1)
    items.run_and_check()
    assert second_opinion(items.path, "SELECT count(*), sum(v) FROM t", version) == [(2000, 0)]

    (items.path / "notes.txt").write_text("not Weir's")
    items.define(clauses, NO_RETENTION)
    items.run_and_check()
    assert items.data_files() == {it["path"] for it in live_files(items.path)}
    assert not first & items.data_files()
    assert not list(items.path.rglob("*.bin"))
    assert (items.path / "notes.txt").exists()


def scattered(project, clauses):
    items = Items(project, clauses)
    for start in (0, 10, 20):
        items.put(range(start, start + 10))
    items.run_and_check()
    return items


@TABLE_TYPES
def test_keys_are_found_after_another_tool_compacts_the_table(project, clauses):
    items = scattered(project, clauses)
    items.delete([4])
    items.run_and_check()
    items.compact_with_delta_rs()
    DeltaTable(items.path).create_checkpoint()
    items.put([1, 4, 11, 40], v=1)
    items.delete([21])
    items.run_and_check()


@TABLE_TYPES
def test_another_tool_may_compact_under_a_running_flow(project, clauses):
    items = scattered(project, clauses)
    with project.running() as server:
        items.put([2], v=1)
        wait_until(items.is_caught_up, "the flow runs")
        items.compact_with_delta_rs()
        items.put([1, 2, 11], v=2)
        items.delete([21])
        wait_until(items.is_caught_up, "the changes arrive")
        assert server.stop() == 0
    items.run_and_check()


def compacted_before_publishing(project, clauses):
    items = scattered(project, clauses)
    before = project.rows("items")
    items.put([1, 11, 40], v=1)
    project.run_once(status=-signal.SIGABRT, WEIR_FAULT="committed:1:kill")
    assert counts(project)[0] == 33 and project.rows("items") == before
    items.compact_with_delta_rs()
    return items


@TABLE_TYPES
def test_another_tool_may_compact_between_a_checkpoint_and_its_publishing(project, clauses):
    items = compacted_before_publishing(project, clauses)
    items.run_and_check()
    items.put([1, 2, 40], v=2)
    items.run_and_check()


@TABLE_TYPES
def test_another_tool_that_also_vacuums_at_that_moment_fails_the_flow_and_spoils_no_row(project, clauses):
    items = compacted_before_publishing(project, clauses)
    before = project.rows("items")
    removed = DeltaTable(items.path).vacuum(0, dry_run=False, enforce_retention_duration=False)
    failure = project.run_once(status=1).stderr

    assert "[damaged]" in failure and any(name in failure for name in removed)
    assert project.rows("items") == before
