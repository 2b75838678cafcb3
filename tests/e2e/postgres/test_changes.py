"""Inserts, updates, deletes, key changes and truncations, into mutable and append-only tables."""

import shutil
from datetime import timedelta

import pytest

from harness.project import wait_until

APPEND_ONLY = "WRITE_MODE = 'IMMUTABLE'"


@pytest.mark.parametrize("table_type", ["MERGE_ON_READ", "COPY_ON_WRITE"])
def test_a_snapshot_is_followed_by_the_stream(items, table_type):
    items.define(f"TABLE_TYPE = '{table_type}'")
    assert items.sync() == {"read": 3, "written": 3, "quarantined": 0, "dropped": 0}
    items.assert_mirrored()

    items.execute("INSERT INTO items VALUES (4, 'four', NULL)")
    items.execute("UPDATE items SET name = NULL WHERE id = 1")
    items.execute("DELETE FROM items WHERE id = 2")
    assert items.sync()["read"] == 3
    items.assert_mirrored()

    shutil.rmtree(items.project.folder / ".weir")
    assert items.sync()["read"] == 0
    items.assert_mirrored()


def test_work_that_was_rolled_back_never_arrives(items):
    items.define(APPEND_ONLY)
    items.sync()
    items.execute("BEGIN; DELETE FROM items; ROLLBACK")
    items.execute(
        """BEGIN; INSERT INTO items VALUES (4); SAVEPOINT undone; INSERT INTO items VALUES (5);
        ROLLBACK TO undone; INSERT INTO items VALUES (6); COMMIT"""
    )
    items.sync()

    items.assert_mirrored(columns="id, name, amount")


def test_a_transaction_that_began_before_the_last_sync_arrives_when_it_commits(items):
    items.define(APPEND_ONLY)
    items.sync()
    with items.connect() as slow, slow.transaction():
        slow.execute("INSERT INTO items VALUES (4)")
        items.execute("INSERT INTO items VALUES (5)")
        assert items.sync()["read"] == 1
    assert items.sync()["read"] == 1

    assert items.project.rows("items", "SELECT id FROM t WHERE id > 3 ORDER BY _position") == [(5,), (4,)]


def test_a_commit_that_is_not_yet_flushed_is_part_of_catching_up(items):
    items.define()
    items.sync()
    items.execute("SET synchronous_commit = off")
    items.execute("INSERT INTO items VALUES (4)")
    items.sync()

    items.assert_mirrored()


@pytest.mark.parametrize("identity", ["DEFAULT", "FULL"])
def test_a_changed_key_removes_the_old_row(items, identity):
    items.execute(f"ALTER TABLE items REPLICA IDENTITY {identity}")
    items.define()
    items.sync()
    items.execute(
        """UPDATE items SET id = 0 WHERE id = 1;
        UPDATE items SET id = 1 WHERE id = 2;
        UPDATE items SET id = 2 WHERE id = 0"""
    )
    items.execute("UPDATE items SET id = 30, name = 'thirty' WHERE id = 3")
    items.sync()

    assert items.project.rows("items") == [(1, "two", 20), (2, "one", 10), (30, "thirty", 30)]


def test_keys_that_shift_under_a_deferred_primary_key_are_mirrored_or_refused(database):
    database.execute(
        """CREATE TABLE items (id int PRIMARY KEY DEFERRABLE, name text);
        ALTER TABLE items REPLICA IDENTITY FULL;
        INSERT INTO items VALUES (1, 'one'), (2, 'two'), (3, 'three')"""
    )
    database.define("RECORD_KEY_FIELDS = ('id')")
    first = database.project.run_once(status=None)
    database.execute("UPDATE items SET id = id + 1")

    if first.returncode == 0:
        database.sync()
        database.assert_mirrored()
    else:
        assert "deferrable" in first.stderr.lower()


def test_a_table_follows_its_filter_and_a_hidden_key(items):
    stage = "CREATE TRANSFORMATION large AS SELECT upper(name) AS name, amount FROM input WHERE amount >= 20;"
    items.define("TRANSFORMATIONS = ('large')", stages=stage)
    items.sync()
    items.execute("UPDATE items SET amount = 30 - amount WHERE id < 3; UPDATE items SET id = 4 WHERE id = 3")
    items.sync()

    items.assert_mirrored("SELECT upper(name), amount FROM items WHERE amount >= 20", columns="name, amount")


def test_a_replica_identity_index_is_the_key_of_a_table_without_a_primary_key(database):
    database.execute(
        """CREATE TABLE items (amount int, code text NOT NULL UNIQUE);
        ALTER TABLE items REPLICA IDENTITY USING INDEX items_code_key;
        INSERT INTO items VALUES (1, 'a'), (2, 'b'), (3, 'c')"""
    )
    database.define()
    database.sync()
    database.execute(
        """UPDATE items SET amount = 10 WHERE code = 'a';
        UPDATE items SET code = 'z' WHERE code = 'b';
        DELETE FROM items WHERE code = 'c'"""
    )
    database.sync()

    assert database.project.rows("items") == [(2, "z"), (10, "a")]


def test_another_record_key_works_when_deletes_carry_the_whole_row(items):
    items.execute("ALTER TABLE items REPLICA IDENTITY FULL")
    items.define("RECORD_KEY_FIELDS = ('name')")
    items.sync()
    items.execute(
        """UPDATE items SET name = 'uno' WHERE id = 1;
        UPDATE items SET id = 20 WHERE id = 2;
        DELETE FROM items WHERE id = 3"""
    )
    items.sync()

    items.assert_mirrored()


def test_truncate_empties_the_table_at_its_place_among_the_changes(items):
    items.define()
    items.sync()
    items.execute("INSERT INTO items VALUES (4); TRUNCATE items; INSERT INTO items VALUES (2), (5)")
    items.sync()
    assert items.project.rows("items") == [(2, None, None), (5, None, None)]

    items.execute("TRUNCATE items")
    items.sync()
    assert items.project.rows("items") == []

    items.execute("INSERT INTO items VALUES (1)")
    assert items.sync()["read"] == 1
    items.assert_mirrored()


def test_truncate_supersedes_held_entries(items):
    items.define("VALIDATIONS = ('small')", stages="CREATE VALIDATION small CHECK (amount < 30);")
    items.sync()
    items.execute("TRUNCATE items")
    items.sync()

    assert [entry["state"] for entry in items.quarantined()] == ["superseded"]


def test_soft_deletes_mark_deleted_and_truncated_rows(items):
    items.define(options={"flow.softDeletes": "true"})
    items.sync()
    items.execute("DELETE FROM items WHERE id = 1")
    items.sync()
    marks = "SELECT id, name, _deleted FROM t ORDER BY id"
    assert items.project.rows("items", marks) == [(1, "one", True), (2, "two", False), (3, "three", False)]

    items.execute("TRUNCATE items; INSERT INTO items VALUES (3, 'again')")
    items.sync()
    assert items.project.rows("items", marks) == [(1, "one", True), (2, "two", True), (3, "again", False)]


def test_an_append_only_table_has_every_change_as_a_row(items):
    items.define(APPEND_ONLY)
    items.sync()
    before = items.value("SELECT clock_timestamp()")
    items.execute("INSERT INTO items VALUES (4, 'four', 40); UPDATE items SET amount = 41 WHERE id = 4")
    items.execute("DELETE FROM items WHERE id = 2")
    items.execute("UPDATE items SET id = 30 WHERE id = 3")
    after = items.value("SELECT clock_timestamp()")
    items.sync()
    items.sync()

    rows = items.project.rows("items", "SELECT _op, id, name, amount FROM t ORDER BY _position, id")
    assert rows == [
        ("snapshot", 1, "one", 10),
        ("snapshot", 2, "two", 20),
        ("snapshot", 3, "three", 30),
        ("insert", 4, "four", 40),
        ("update", 4, "four", 41),
        ("delete", 2, None, None),
        ("delete", 3, None, None),
        ("insert", 30, "three", 30),
    ]
    summary = """SELECT count(DISTINCT _position), count(DISTINCT _commit_time), min(_commit_time),
        max(_commit_time) FROM t WHERE _op <> 'snapshot'"""
    ((positions, commits, first, last),) = items.project.rows("items", summary)
    assert (positions, commits) == (5, 3)
    assert before - timedelta(microseconds=1) < first < last <= after


def test_an_append_only_table_keeps_its_history_through_a_truncate(items):
    items.define(APPEND_ONLY)
    items.sync()
    items.execute("TRUNCATE items; INSERT INTO items VALUES (4)")
    items.sync()

    rows = items.project.rows("items", "SELECT id FROM t WHERE _op IN ('snapshot', 'insert') ORDER BY id")
    assert rows == [(1,), (2,), (3,), (4,)]


def test_deletes_in_an_append_only_table_are_masked_too(database):
    database.execute(
        """CREATE TABLE items (email text);
        ALTER TABLE items REPLICA IDENTITY FULL;
        INSERT INTO items VALUES ('ada@example.com'), ('ada@example.com')"""
    )
    database.project.add_plugins("mask_email")
    stage = "CREATE TRANSFORMATION masked TYPE = 'PLUGIN' WITH 'plugin' = 'mask_email', 'column' = 'email';"
    database.define("TRANSFORMATIONS = ('masked')", stages=stage)
    database.sync()
    database.execute("DELETE FROM items")
    database.sync()

    rows = database.project.rows("items", "SELECT _op, email FROM t ORDER BY ALL")
    assert rows == [("delete", "a***@example.com")] * 2 + [("snapshot", "a***@example.com")] * 2


def test_stages_see_where_a_change_came_from(items):
    stage = "CREATE TRANSFORMATION traced AS SELECT id, _op AS how, _source_table AS origin FROM input;"
    items.define("TRANSFORMATIONS = ('traced')", {"source.table": f"{items.name}.public.items"}, stage)
    items.sync()
    items.execute("UPDATE items SET amount = 0 WHERE id = 2; INSERT INTO items VALUES (4)")
    items.sync()

    rows = items.project.rows("items")
    assert [how for _, how, _ in rows] == ["snapshot", "update", "snapshot", "insert"]
    assert all(origin.endswith("public.items") for *_, origin in rows)


def test_a_running_flow_follows_changes_and_stops_cleanly(items):
    items.define()
    with items.project.running() as weir:
        items.wait_until_mirrored()
        items.execute("UPDATE items SET amount = amount + 1")
        items.wait_until_mirrored()
        assert weir.stop() == 0

    assert items.sync()["read"] == 0


def test_a_large_transaction_is_committed_whole_and_once(items):
    items.define(options={"flow.syncIntervalMs": 0, "flow.batchRows": 2000})
    items.sync()
    items.execute(f"ALTER DATABASE {items.name} SET logical_decoding_work_mem = '64kB'")
    items.execute("BEGIN; INSERT INTO items SELECT generate_series(200001, 210000); ROLLBACK")
    items.execute(
        """INSERT INTO items SELECT n, md5(n::text), n FROM generate_series(4, 150000) n;
        UPDATE items SET amount = 0 WHERE id % 100 = 0;
        DELETE FROM items WHERE id % 1000 = 1"""
    )
    assert items.project.run_once(status=None, WEIR_FAULT="data-file:1:kill").returncode < 0
    items.sync()

    totals = "SELECT count(*), count(DISTINCT id), sum(amount), min(name), max(name) FROM "
    assert items.project.rows("items", totals + "t") == items.query(totals + "items")
    assert set(items.in_every_version("SELECT count(*) FROM t")) - {(0,)} == {(3,), (149_850,)}


def test_rows_larger_than_a_network_buffer_arrive_whole(items):
    items.execute("UPDATE items SET name = repeat(md5(name), 100000) WHERE id = 1")
    items.define()
    items.sync()
    items.execute("UPDATE items SET name = repeat(md5(name), 200000) WHERE id = 2")
    items.sync()

    items.assert_mirrored("SELECT id, md5(name) FROM items", columns="id, md5(name)")


def test_a_truncate_during_the_snapshot_leaves_no_old_rows(items):
    items.execute("INSERT INTO items SELECT n, md5(n::text), n FROM generate_series(4, 20000) n")
    items.define(options={"source.maxRowsPerSecond": "${RATE}", "flow.batchRows": 200})
    with items.project.running(RATE="2000"):
        wait_until(lambda: items.project.rows("items", "FROM t LIMIT 1"), "the snapshot is under way")
    items.execute("TRUNCATE items; INSERT INTO items VALUES (0), (7)")
    items.sync(RATE="0")

    items.assert_mirrored()
