"""The copy of a table, and its handoff to the changes."""

import json
import re
from contextlib import suppress
from uuid import uuid4

import pytest

from harness import journals
from harness.project import wait_until

APPEND = "WRITE_MODE = 'IMMUTABLE'"
# A chunk is eight batches.
SMALL_CHUNKS = {"flow.batchRows": 1, "flow.syncIntervalMs": 0}
SLOWLY = {"flow.batchRows": 2, "source.maxRowsPerSecond": 40}


def fill(database, rows, columns="id int PRIMARY KEY, n int"):
    database.execute(f"CREATE TABLE items ({columns})")
    database.execute(f"INSERT INTO items SELECT value, value FROM GENERATE_SERIES(1, {rows})")
    database.enable_table()


def copied(database, column="n"):
    return [value for (value,) in database.project.rows("items", f"SELECT {column} FROM t ORDER BY ALL")]


def copy_a_part(database, clauses="", options=None):
    """Kills a copy once it has written some rows, and leaves the flow without its limit of speed."""
    database.define(clauses, SLOWLY | (options or {}))
    database.wait_for_capture()
    with database.project.running():
        wait_until(lambda: database.project.rows("items"), "some rows are copied")
    database.define(clauses, {"flow.batchRows": SLOWLY["flow.batchRows"]} | (options or {}))


def test_an_empty_table_has_its_columns_and_then_its_changes(database):
    database.create_table("id int PRIMARY KEY, n int")
    assert database.follow()["read"] == 0
    assert database.types() == {"id": "INTEGER", "n": "INTEGER"}

    database.execute("INSERT INTO items VALUES (1, 1)")
    database.sync()
    assert database.project.rows("items") == [(1, 1)]


def test_one_connection_copies_in_key_order(database):
    database.create_table("id int PRIMARY KEY NONCLUSTERED, n int NOT NULL UNIQUE CLUSTERED")
    database.execute("INSERT INTO items SELECT value, -value FROM GENERATE_SERIES(1, 40)")
    database.follow(options={"source.snapshotParallelism": 1, "flow.batchRows": 2})

    assert journals.history(database.project) == [("snapshot", key) for key in range(1, 41)]


def test_chunks_are_read_over_as_many_connections_as_allowed(database):
    fill(database, 2000)
    database.define(options=SLOWLY | {"source.snapshotParallelism": 5})
    sessions = (
        "SELECT COUNT(*) FROM sys.dm_exec_sessions WHERE program_name = 'Weir' AND database_id = DB_ID()"
    )
    with database.project.running():
        wait_until(lambda: database.value(sessions) >= 5, "five connections copy", 20)


# For each kind of key, its columns and their values in the row `value`. Neighbours barely differ.
DIGITS = "RIGHT('0' + CAST(value AS varchar(2)), 2)"
KEYS = {
    "bigint": ("k bigint", "CAST(9223372036854775807 AS bigint) - value"),
    "decimal": ("k decimal(38,38)", f"'0.{'9' * 36}' + {DIGITS}"),
    "money": ("k money", f"CAST('922337203685477.57' + {DIGITS} AS money)"),
    "float": ("k float", "1e0 + value * 2.220446049250313e-16"),
    "real": ("k real", "value / 10e0"),
    "datetime": ("k datetime", "DATEADD(millisecond, value * 10 / 3, CAST('2024-01-01' AS datetime))"),
    "smalldatetime": ("k smalldatetime", f"'2079-06-06T23:' + {DIGITS} + ':00'"),
    "date": ("k date", "DATEADD(day, value, CAST('0001-01-01' AS date))"),
    "time": ("k time(7)", f"'23:59:59.99999' + {DIGITS}"),
    "datetime2": ("k datetime2(7)", f"'9999-12-31T23:59:59.99999' + {DIGITS}"),
    "datetimeoffset": ("k datetimeoffset(7)", f"'2024-01-01T00:00:00.0000001+00:' + {DIGITS}"),
    "uniqueidentifier": (
        "k uniqueidentifier",
        f"CAST(99 - value AS varchar(2)) + '000000-0000-0000-0000-0000000000' + {DIGITS}",
    ),
    "mixed case": (
        "k varchar(9)",
        f"CASE value % 3 WHEN 0 THEN 'a' WHEN 1 THEN 'A' ELSE 'a-' END + {DIGITS}",
    ),
    "other collation": (
        "k varchar(9) COLLATE Cyrillic_General_CI_AS",
        f"CASE value % 2 WHEN 0 THEN N'я' ELSE N'Б' END + {DIGITS}",
    ),
    "quotes": ("k nchar(9)", f"N'''水]' + {DIGITS}"),
    "binary": ("k varbinary(9)", "CAST(value * 100 AS binary(4))"),
    "composite": ("k bit, l varchar(2), m tinyint", "value % 2, CAST(value % 3 AS varchar(2)), value"),
}


@pytest.mark.parametrize(("columns", "values"), KEYS.values(), ids=KEYS)
def test_chunks_neither_overlap_nor_leave_gaps_whatever_the_key(database, columns, values):
    key = ", ".join(re.findall(r"\b[klm]\b", columns))
    database.execute(f"CREATE TABLE items ({columns}, n int, PRIMARY KEY ({key}))")
    database.execute(f"INSERT INTO items SELECT {values}, value FROM GENERATE_SERIES(1, 59)")
    database.enable_table()
    database.define(APPEND, SMALL_CHUNKS | {"source.snapshotParallelism": 2})
    database.kill_at("committed", 3)
    database.sync()

    assert copied(database) == list(range(1, 60))


def test_a_key_in_mixed_directions_is_copied_whole(database):
    fill(database, 50, "id int, n int, PRIMARY KEY (id DESC, n ASC)")
    database.follow(APPEND, {"flow.batchRows": 1})

    assert copied(database) == list(range(1, 51))


@pytest.mark.parametrize("chunk", [1, 4])
def test_a_kill_after_a_chunk_copies_each_row_once(database, chunk):
    fill(database, 60)
    database.define(APPEND, SMALL_CHUNKS)
    database.kill_at("chunk-copied", chunk)
    database.sync()

    assert copied(database) == list(range(1, 61))


def test_an_interrupted_copy_resumes_where_it_was(database):
    fill(database, 400)
    copy_a_part(database, APPEND)
    done = len(copied(database))

    assert 0 < database.sync()["read"] <= 400 - done
    assert copied(database) == list(range(1, 401))


@pytest.mark.parametrize("step", ["data-file", "committed"])
def test_an_interrupted_copy_without_a_key_repeats_no_row(database, step):
    fill(database, 400, "id int, n int")
    database.define(APPEND, {"flow.batchRows": 20, "flow.syncIntervalMs": 0})
    database.kill_at(step)
    database.sync()

    assert copied(database) == list(range(1, 401))


def test_changes_on_both_sides_of_an_interrupted_copy_arrive(database):
    fill(database, 400)
    copy_a_part(database)
    database.execute(
        """UPDATE items SET n = 0 WHERE id % 3 = 1; DELETE FROM items WHERE id % 3 = 2;
        UPDATE items SET id = -id WHERE id > 390; UPDATE items SET id = id + 1000 WHERE id BETWEEN 1 AND 9"""
    )
    database.sync()

    database.assert_mirrored()


def test_retention_that_passes_an_interrupted_copy_is_never_silent(database):
    fill(database, 400)
    copy_a_part(database)
    database.execute("UPDATE items SET n = 0; INSERT INTO items VALUES (0, 0)")
    database.clean_up()
    if database.project.run_once(status=None).returncode:
        database.restart()
        database.sync()

    database.assert_mirrored()


@pytest.mark.parametrize("isolation", ["false", "true"])
def test_a_table_that_is_written_during_its_copy_ends_equal(database, isolation):
    def write(connection, chance):
        key = chance.randrange(1, 300)
        connection.execute(f"UPDATE items SET n = n + 1 WHERE id = {key}")
        connection.execute(f"UPDATE items SET id = 601 - id WHERE id IN ({key + 1}, {600 - key})")

    database.execute(f"ALTER DATABASE {database.name} SET ALLOW_SNAPSHOT_ISOLATION ON")
    fill(database, 300)
    options = {"flow.batchRows": 5, "source.maxRowsPerSecond": 600, "source.snapshotIsolation": isolation}
    database.define(options=options)
    with database.project.running():
        with database.load(write, seed=1):
            wait_until(lambda: len(copied(database)) >= 250, "most rows are copied")
        database.wait_until_mirrored()


def test_changes_that_capture_delivers_after_the_copy_leave_the_same_rows(items):
    items.stop_capture()
    items.execute(
        """INSERT INTO items VALUES (4, 'four', 40); UPDATE items SET amount = 41 WHERE id = 4;
        UPDATE items SET id = 5 WHERE id = 1; DELETE FROM items WHERE id = 2"""
    )
    items.follow()
    items.assert_mirrored()

    items.start_capture()
    items.sync()
    items.assert_mirrored()


def test_an_instance_that_capture_has_not_reached_is_followed_from_its_start(items):
    items.stop_capture()
    items.create_table("id int PRIMARY KEY", "late")
    items.execute("INSERT INTO late VALUES (1), (2)")
    items.follow(options={"source.table": "dbo.late"})
    items.execute("DELETE FROM late WHERE id = 1; INSERT INTO late VALUES (3)")
    items.start_capture()
    items.sync()

    assert items.project.rows("items") == [(2,), (3,)]


@pytest.mark.parametrize("allowed", [True, False], ids=["allowed", "not allowed"])
def test_snapshot_isolation_is_used_where_allowed_and_else_a_warning(items, allowed):
    if allowed:
        items.execute(f"ALTER DATABASE {items.name} SET ALLOW_SNAPSHOT_ISOLATION ON")
    items.define(options={"source.snapshotIsolation": "true"}, url=items.url_as(items.create_reader()))

    assert ("ALLOW_SNAPSHOT_ISOLATION" in items.warnings()) != allowed
    items.assert_mirrored()
    assert any("ISOLATION LEVEL SNAPSHOT" in sql.upper() for sql in items.requests()) == allowed


def test_nothing_is_read_dirty(followed):
    followed.execute("UPDATE items SET amount = 0")
    followed.sync()

    # The functions over the change tables read with NOLOCK.
    dirty = re.compile(r"NOLOCK|READ\s*UNCOMMITTED|READPAST|fn_cdc_get_(all|net)_changes", re.IGNORECASE)
    assert [sql for sql in followed.requests() if dirty.search(sql)] == []


@pytest.fixture
def partitioned(database):
    """`items` has four partitions, of which the third is empty. `archive` is alike and has no rows."""
    columns = "(id int, region int, n int, PRIMARY KEY (id, region)) ON regions (region)"
    database.execute(
        f"""CREATE PARTITION FUNCTION region (int) AS RANGE LEFT FOR VALUES (0, 1, 2);
        CREATE PARTITION SCHEME regions AS PARTITION region ALL TO ([PRIMARY]);
        CREATE TABLE items {columns}; CREATE TABLE archive {columns};
        INSERT INTO items SELECT value, (value % 3) * (value % 3), value FROM GENERATE_SERIES(1, 60)"""
    )
    database.enable_table()
    return database


def test_a_partitioned_table_is_copied_partition_by_partition_and_each_row_once(partitioned):
    partitioned.define(APPEND, SMALL_CHUNKS, url=partitioned.url_as(partitioned.create_reader()))
    partitioned.kill_at("committed", 3)
    partitioned.sync()

    assert copied(partitioned) == list(range(1, 61))
    assert any("$PARTITION" in sql.upper() for sql in partitioned.requests())


def test_rows_may_move_between_partitions(partitioned):
    partitioned.follow()
    partitioned.execute("UPDATE items SET region = 2 WHERE id < 10; DELETE FROM items WHERE region = 1")
    partitioned.sync()

    partitioned.assert_mirrored()


def test_a_partition_that_is_switched_out_reloads_the_table(partitioned):
    partitioned.follow(url=partitioned.url_as(partitioned.create_reader()))
    partitioned.execute("ALTER TABLE items SWITCH PARTITION 2 TO archive PARTITION 2")
    partitioned.execute("UPDATE items SET n = 0 WHERE id = 3")
    partitioned.sync()

    partitioned.assert_mirrored()


def test_a_running_flow_notices_rows_that_are_switched_into_an_idle_table(partitioned):
    def is_noticed():
        # Weir counts rows when it reads the catalog: once a minute, or when that has changed.
        partitioned.execute(f"CREATE PROCEDURE nudge{uuid4().hex} AS SELECT 1")
        return 61 in copied(partitioned) or "has 61 rows" in weir.log

    partitioned.define()
    with partitioned.project.running() as weir:
        partitioned.wait_until_mirrored()
        # It takes its first count once the table has been idle for a while, and nothing shows when.
        for _ in range(5):
            partitioned.execute(
                """DELETE FROM items WHERE region = 2; INSERT INTO archive VALUES (61, 2, 61);
                ALTER TABLE archive SWITCH PARTITION 3 TO items PARTITION 3"""
            )
            with suppress(TimeoutError):
                wait_until(is_noticed, "the rows arrive or their lack is a warning", 14)
                break
        assert is_noticed()

    partitioned.restart()
    partitioned.sync()
    partitioned.assert_mirrored()


def test_an_append_only_table_warns_that_a_switch_leaves_no_changes(partitioned):
    partitioned.follow(APPEND)
    partitioned.execute("ALTER TABLE items SWITCH PARTITION 2 TO archive PARTITION 2")

    assert "switch" in partitioned.warnings().lower()
    assert copied(partitioned) == list(range(1, 61))


def test_a_restart_during_the_first_copy_keeps_an_append_only_tables_changes(database):
    changes = "SELECT _op, id, n FROM t WHERE _op <> 'snapshot' ORDER BY id"
    fill(database, 2000)
    database.define(APPEND, SLOWLY)
    database.wait_for_capture()
    with database.project.running():
        wait_until(lambda: copied(database), "some rows are copied")
        database.execute("UPDATE items SET n = 77 WHERE id = 1; DELETE FROM items WHERE id = 2")
        wait_until(lambda: len(database.project.rows("items", changes)) == 2, "the changes arrive")
    assert database.states() == {"items": "SNAPSHOT_REPLICATION"}
    database.restart()
    database.follow(APPEND)

    assert database.project.rows("items", changes) == [("update", 1, 77), ("delete", 2, 2)]
    copies = database.project.rows("items", "SELECT id, n FROM t WHERE _op = 'snapshot'")
    assert set(database.query("SELECT id, n FROM items")) <= set(copies)


def test_an_excluded_primary_key_is_not_written_to_a_checkpoint(database):
    database.create_table("ssn varchar(30) PRIMARY KEY, id int NOT NULL")
    database.execute(
        "INSERT INTO items SELECT 'secret-' + CAST(value AS varchar(9)), value FROM GENERATE_SERIES(1, 500)"
    )
    entry = {"database": database.name, "schema": "dbo", "table": "items"}
    options = {
        "source.tableKeys": json.dumps([entry | {"logicalKey": ["id"]}]),
        "source.columnFilter": json.dumps([entry | {"excluded": ["ssn"]}]),
    }
    copy_a_part(database, options=options)

    assert len(copied(database, "id")) < 500
    files = [path for path in database.project.lake.rglob("*") if path.is_file()]
    assert [path for path in files if b"secret-" in path.read_bytes()] == []
    database.sync()
    database.assert_mirrored("SELECT id FROM items")
