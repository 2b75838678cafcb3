"""A journal that another tool has compacted has its changes in any order, and is still read in theirs."""

import time

import pyarrow.parquet
import pytest
from deltalake import write_deltalake

from harness.flows import flow, insert, send, source, update
from harness.journals import history, journals

DAY_MS = 86_400_000


def define(project, options=None):
    project.define(
        source("id INT PRIMARY KEY, n INT", "debezium-json")
        + "CREATE TRANSFORMATION twice AS SELECT id, n * 2 AS n FROM input;"
        + flow("JOURNAL_ENABLED = 'true'", options)
    )


@pytest.fixture
def shuffled(project):
    """Three changes of a week ago, then three of now."""
    define(project)
    now = int(time.time() * 1000)
    send(project, *(insert(now - 7 * DAY_MS, id=1, n=n) for n in (1, 2, 3)))
    send(project, *(update(now, id=1, n=n) for n in (4, 5, 6)))
    project.run_once()
    path = project.table(journals(project)[0].table)
    rows = pyarrow.parquet.read_table(list(map(str, path.glob("*.parquet")))).sort_by("_sequence")
    write_deltalake(path, rows.take([5, 2, 0]), mode="overwrite")
    write_deltalake(path, rows.take([3, 4, 1]), mode="append")
    return project


def test_it_folds_only_what_is_old_and_replaced(shuffled):
    define(shuffled, {"flow.journalRetention": "1 day"})
    shuffled.run_once()
    assert history(shuffled, "n") == [(3,), (4,), (5,), (6,)]


def test_it_is_traced_and_rebuilt_in_order(shuffled):
    assert [step["sequence"] for step in shuffled.sql("TRACE items KEY (1)")] == [1, 2, 3, 4, 5, 6]
    shuffled.sql("ALTER FLOW items SET TRANSFORMATIONS = ('twice') WITH 'backfill' = 'true'")
    shuffled.run_once()
    assert shuffled.rows("items") == [(1, 12)]


def test_a_long_one_that_is_sorted_by_key_is_rebuilt_in_order(project):
    define(project)
    send(project, *(insert(id=n * 7919 % 1000, n=n) for n in range(40_000)))
    project.run_once()
    path = project.table(journals(project)[0].table)
    rows = pyarrow.parquet.read_table(list(map(str, path.glob("*.parquet"))))
    rows = rows.sort_by([("id", "ascending"), ("_sequence", "descending")])
    write_deltalake(path, rows[:15_000], mode="overwrite")
    write_deltalake(path, rows[15_000:], mode="append")
    project.sql("ALTER FLOW items SET TRANSFORMATIONS = ('twice') WITH 'backfill' = 'true'")
    project.run_once()
    assert project.rows("items") == sorted((n * 7919 % 1000, 2 * n) for n in range(39_000, 40_000))
