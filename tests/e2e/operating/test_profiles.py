"""What each performance profile does to the Parquet files."""

import random

import pyarrow.parquet

from e2e.operating.common import APPEND, alter, quick_flow, values
from harness import judge
from harness.delta_log import live_files, second_opinion
from harness.flows import send, send_parquet, source

PROFILES = ("FASTEST_WRITE", "BALANCED", "FASTEST_READ")
SORTED = f"{APPEND} RECORD_KEY_FIELDS = ('id') SORTING_KEY_FIELDS = ('v')"


def each_profile(clauses):
    return "".join(quick_flow(f"{clauses} PERFORMANCE_PROFILE = '{it}'", name=it.lower()) for it in PROFILES)


def files(project, table):
    folder = project.table(table)
    return [folder / it["path"] for it in live_files(folder)]


def layout(path):
    """The codec, whether it is sorted by `v` and has dictionaries, and the columns with bloom filters."""
    file = pyarrow.parquet.ParquetFile(path)
    group = file.metadata.row_group(0)
    chunks = [group.column(number) for number in range(group.num_columns)]
    (codec,) = {it.compression for it in chunks}
    order = file.read(["v"])["v"].to_pylist()
    filtered = "SELECT path_in_schema FROM parquet_metadata(?) WHERE bloom_filter_offset IS NOT NULL"
    blooms = {name for (name,) in judge.connection().execute(filtered, [str(path)]).fetchall()}
    return codec, order == sorted(order), any(it.has_dictionary_page for it in chunks), blooms


def send_shuffled(project, count):
    order = random.Random(count).sample(range(count), count)
    columns = {"id": range(count), "v": order, "kind": [f"k{it % 5}" for it in order], "x": [0.5] * count}
    send_parquet(project, columns)


def test_each_profile_writes_the_same_rows_in_its_own_way(project):
    unkeyed = quick_flow("PERFORMANCE_PROFILE = 'FASTEST_READ'", name="unkeyed")
    project.define(source("", "parquet") + each_profile(SORTED) + unkeyed)
    send_shuffled(project, 150_000)
    project.run_once()
    tables = [*map(str.lower, PROFILES), "unkeyed"]
    written = {table: file for table in tables for file in files(project, table)}

    assert {table: layout(file) for table, file in written.items()} == {
        "fastest_write": ("SNAPPY", False, False, set()),
        "balanced": ("SNAPPY", True, True, set()),
        "fastest_read": ("ZSTD", True, True, {"id", "v"}),
        "unkeyed": ("ZSTD", False, True, {"id", "v", "kind"}),
    }
    read, balanced = (pyarrow.parquet.read_metadata(written[it]) for it in ("fastest_read", "balanced"))
    assert read.num_row_groups > balanced.num_row_groups
    assert read.row_group(0).column(1).has_column_index

    digest = "SELECT count(*), sum(hash(id, v, kind, x)) FROM t"
    assert len({project.rows(table, digest)[0] for table in tables}) == 1
    for lookup in ("SELECT id, v FROM t WHERE id = 77777", "SELECT id, v FROM t WHERE v = 77777"):
        (expected,) = project.rows("fastest_write", lookup)
        assert project.rows("fastest_read", lookup) == [expected]
        assert second_opinion(project.table("fastest_read"), lookup) == [expected]


def test_a_new_profile_is_for_the_files_from_then_on(project):
    project.define(source("", "parquet") + quick_flow(SORTED))
    send_shuffled(project, 100)
    project.run_once()
    for profile in ("FASTEST_WRITE", "fastest_read"):
        alter(project, f"PERFORMANCE_PROFILE = '{profile}'")
        send_shuffled(project, 100)
        project.run_once()

    layouts = [layout(it)[:2] for it in files(project, "items")]
    assert layouts == [("SNAPPY", True), ("SNAPPY", False), ("ZSTD", True)]


def test_fastest_read_merges_small_files_sooner_and_keeps_them_sorted(project):
    project.define(source("id BIGINT, v BIGINT") + each_profile(SORTED))
    for key in range(9):
        send(project, {"id": key, "v": -key})
    project.run_once()

    assert len(files(project, "fastest_write")) == len(files(project, "balanced")) == 9
    merged = files(project, "fastest_read")
    assert len(merged) <= 4 and {layout(it)[:2] for it in merged} == {("ZSTD", True)}
    assert values(project, "fastest_read") == [(key, -key) for key in range(9)]
