"""A journal has every snapshot row and change of a table, before any stage."""

import json
import time
from datetime import UTC, datetime

import pytest

from harness import delta_log, judge
from harness.journals import OWN_COLUMNS, entries, history, journals, replayed, shown
from harness.project import wait_until

SNAPSHOT = [("snapshot", 1), ("snapshot", 2), ("snapshot", 3)]
SMALL = "CREATE VALIDATION small CHECK (amount < {}) ON VIOLATION FAIL;"


def test_a_journal_is_named_for_its_destination_and_the_time_when_the_table_was_added(items):
    items.define("DATABASE = 'sales' TABLE_NAME = 'goods'")
    before = int(time.time())
    items.sync()

    (folder,) = items.project.lake.glob("_journal/*")
    stem, epoch, generation = folder.name.rsplit("_", 2)
    assert (stem, generation) == ("sales_goods_JOURNAL", "1")
    assert before <= int(epoch) <= time.time()
    assert list(judge.columns(folder)) == [*OWN_COLUMNS, "id", "name", "amount"]
    assert items.project.sql(f"SELECT sum(amount) AS total FROM journal.{folder.name}") == [{"total": 60}]
    assert items.project.sql("SHOW JOURNALS") == [
        {
            "name": folder.name,
            "flow": "items",
            "source_table": items.full_name(),
            "generation": 1,
            "rows": 3,
            "unmerged": 0,
            "safe_to_drop": False,
            "history": "complete",
        }
    ]


def test_a_journal_has_every_version_of_a_row_in_order_and_is_only_appended_to(items):
    items.define()
    items.sync()
    start = datetime.now(UTC).timestamp()
    items.execute(
        """INSERT INTO items VALUES (4, 'four', 40);
        UPDATE items SET amount = 41 WHERE id = 4;
        UPDATE items SET amount = 42 WHERE id = 4;
        UPDATE items SET id = 5 WHERE id = 4;
        DELETE FROM items WHERE id = 1"""
    )
    items.sync()

    changes = [
        (op, key, None if op == "delete" else it) for op, key, it in history(items.project, "_op, id, amount")
    ]
    assert changes == [
        ("snapshot", 1, 10),
        ("snapshot", 2, 20),
        ("snapshot", 3, 30),
        ("insert", 4, 40),
        ("update", 4, 41),
        ("update", 4, 42),
        ("delete", 4, None),
        ("insert", 5, 42),
        ("delete", 1, None),
    ]
    journalled = entries(items.project)
    assert [entry["_sequence"] for entry in journalled] == list(range(1, len(journalled) + 1))
    streamed = journalled[-6:]
    assert [entry["_position"] for entry in streamed] == sorted(entry["_position"] for entry in streamed)
    assert all(entry["_commit_time"].timestamp() > start - 60 for entry in streamed)
    assert {entry["_flaws"] for entry in journalled} == {None}
    (journal,) = journals(items.project)
    assert delta_log.actions(items.project.table(journal.table), "remove") == []


def test_a_journal_has_rows_as_they_were_before_any_stage(items):
    stages = """CREATE TRANSFORMATION loud AS SELECT id, upper(name) AS name, amount FROM input WHERE id > 1;
        CREATE VALIDATION small CHECK (amount < 30);"""
    items.define("TRANSFORMATIONS = ('loud') VALIDATIONS = ('small')", stages=stages)
    items.sync()

    assert items.project.rows("items") == [(2, "TWO", 20)]
    assert replayed(items.project, "id, name, amount") == items.query("SELECT * FROM items ORDER BY id")


def test_a_flow_without_a_journal_writes_none(items):
    items.define("JOURNAL_ENABLED = 'false'")
    items.sync()

    items.assert_mirrored()
    assert list(items.project.lake.glob("_journal/*")) == items.project.sql("SHOW JOURNALS") == []


def test_a_journal_that_is_turned_on_late_or_was_off_for_a_while_never_claims_a_complete_history(items):
    for key, journal in [(4, "false"), (5, "true"), (6, "false"), (7, "true")]:
        items.define(f"JOURNAL_ENABLED = '{journal}'")
        items.execute(f"INSERT INTO items VALUES ({key}, 'new', 0)")
        items.sync()
        items.assert_mirrored()
        if journal == "true" and shown(items.project, "history")[-1] == ("complete",):
            assert replayed(items.project, "id") == items.query("SELECT id FROM items ORDER BY id")


def test_the_generation_rises_with_each_change_of_columns_and_the_sequence_runs_through(items):
    items.define()
    items.sync()
    for key, change in enumerate(
        [
            "ALTER TABLE items ADD colour int",
            "ALTER TABLE items DROP COLUMN name",
            items.retyping("amount", "bigint"),
        ],
        4,
    ):
        items.execute(change)
        items.execute(f"INSERT INTO items (id, amount, colour) VALUES ({key}, 0, {key})")
        items.sync()
    items.execute("DELETE FROM items WHERE id = 1")
    items.sync()

    found = journals(items.project)
    assert [journal.generation for journal in found] == [1, 2, 3, 4]
    assert len({journal.epoch for journal in found}) == 1
    types = (judge.columns(items.project.table(journal.table)) for journal in found)
    assert [(list(it)[len(OWN_COLUMNS) :], it["amount"]) for it in types] == [
        (["id", "name", "amount"], "INTEGER"),
        (["id", "name", "amount", "colour"], "INTEGER"),
        (["id", "name", "amount", "colour"], "INTEGER"),
        (["id", "name", "amount", "colour"], "BIGINT"),
    ]
    # A dropped column stays, because stages may still name it.
    assert history(items.project, "id, name")[-3:-1] == [(5, None), (6, None)]
    sequence = [entry["_sequence"] for entry in entries(items.project)]
    assert sequence == list(range(1, len(sequence) + 1))
    assert replayed(items.project, "id, amount, colour") == items.query("SELECT * FROM items ORDER BY id")
    assert shown(items.project, "safe_to_drop") == [(True,), (True,), (True,), (False,)]


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_truncate_is_an_entry(items):
    items.define()
    items.sync()
    items.execute("TRUNCATE items; INSERT INTO items VALUES (4)")
    items.sync()

    assert history(items.project) == [*SNAPSHOT, ("truncate", None), ("insert", 4)]


def test_a_kill_at_any_step_leaves_each_change_once_in_the_journal_and_in_the_table(items):
    items.define("WRITE_MODE = 'IMMUTABLE'")
    items.sync()
    points = [
        "data-file",
        "files-written",
        "committed",
        "journal-published",
        "table-published",
        "acknowledged",
    ]
    for key, point in enumerate(points, 4):
        items.execute(f"INSERT INTO items VALUES ({key}, '{point}', 0)")
        items.sync_with_kills_at(point)

    assert history(items.project) == SNAPSHOT + [("insert", key) for key in range(4, 10)]
    items.assert_mirrored(columns="id, name, amount")


def test_an_error_between_the_journal_and_the_table_is_retried_and_repeats_nothing(items):
    items.define("WRITE_MODE = 'IMMUTABLE'")

    assert "tries again" in items.run(WEIR_FAULT="journal-published:1:error")
    assert history(items.project) == SNAPSHOT
    items.assert_mirrored(columns="id, name, amount")


def fail_items(database, mode="MUTABLE", limit=100):
    clauses = f"WRITE_MODE = '{mode}' VALIDATIONS = ('small')"
    database.define(clauses, database.listing("items", "other"), SMALL.format(limit))


@pytest.fixture
def failed(pair):
    """An append-only flow whose table `items` has failed, with two inserts that are not merged."""
    fail_items(pair, "IMMUTABLE")
    pair.sync()
    for key, amount in [(4, 500), (5, 50)]:
        pair.execute(f"INSERT INTO items VALUES ({key}, 'new', {amount})")
        pair.run(status=1)
    return pair


def test_a_failed_table_is_still_journalled_and_catches_up_without_its_source(failed):
    assert history(failed.project) == [*SNAPSHOT, ("insert", 4), ("insert", 5)]
    assert shown(failed.project, "rows, unmerged") == [(5, 2), (3, 0)]
    failed.execute("UPDATE items SET amount = 0 WHERE id = 5; DELETE FROM items WHERE id = 1")
    failed.run(status=1)
    failed.tidy("items")

    fail_items(failed, "IMMUTABLE", limit=1000)
    failed.sync()
    written = failed.project.rows("items", "SELECT _op, id FROM t ORDER BY _op <> 'snapshot', _position, id")
    assert written == [*SNAPSHOT, ("insert", 4), ("insert", 5), ("update", 5), ("delete", 1)]
    assert history(failed.project) == written
    assert shown(failed.project, "rows, unmerged") == [(7, 0), (3, 0)]
    assert failed.project.sql("SHOW FLOWS")[0]["written"] == 10


@pytest.mark.parametrize("point", ["files-written", "committed", "table-published"])
def test_a_kill_while_a_table_catches_up_repeats_nothing(failed, point):
    fail_items(failed, "IMMUTABLE", limit=1000)
    failed.execute("INSERT INTO items VALUES (6, 'new', 60)")
    failed.sync_with_kills_at(point)

    failed.assert_mirrored(columns="id, name, amount")
    assert history(failed.project) == SNAPSHOT + [("insert", key) for key in (4, 5, 6)]


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_failed_table_with_a_journal_does_not_hold_the_slot(failed):
    failed.execute("INSERT INTO items VALUES (6, 'new', 60)")
    end = failed.value("SELECT pg_current_wal_lsn()")
    failed.run(status=1)

    passed = "SELECT confirmed_flush_lsn >= %s FROM pg_replication_slots WHERE database = current_database()"
    wait_until(lambda: failed.value(passed, [end]), "the slot has moved on")


def test_a_failed_table_catches_up_through_changes_of_its_columns(pair):
    fail_items(pair)
    pair.sync()
    for change in [
        "INSERT INTO items VALUES (4, 'large', 500)",
        "ALTER TABLE items ADD colour int",
        "UPDATE items SET colour = 1 WHERE id = 1",
        "ALTER TABLE items ADD size int NOT NULL DEFAULT 7",
        "DELETE FROM items WHERE id = 2",
    ]:
        pair.execute(change)
        pair.run(status=1)
    assert pair.project.rows("items", "SELECT id FROM t ORDER BY id") == [(1,), (2,), (3,)]

    fail_items(pair, limit=1000)
    pair.sync()
    pair.assert_mirrored()


@pytest.mark.parametrize("delayed", [False, True], ids=["at once", "from the journal"])
def test_a_value_that_cannot_be_decoded_goes_through_the_journal_to_the_quarantine(database, delayed):
    database.create_table(f"id int PRIMARY KEY, odd {database.UNFIT_TYPE}")
    database.define(f"QUARANTINE_ENABLED = '{str(not delayed).lower()}'")
    database.sync()
    database.execute(f"INSERT INTO items VALUES (1, NULL), (2, {database.UNFIT_VALUE}), (3, NULL)")
    database.run(status=int(delayed))

    flaws = dict(history(database.project, "id, _flaws"))
    assert flaws[1] is flaws[3] is None
    assert "odd" in json.dumps(json.loads(flaws[2]))

    database.define()
    database.sync()
    assert database.project.rows("items") == [(1, None), (3, None)]
    (entry,) = database.quarantined()
    assert (entry["stage"], entry["op"], entry["record"]["id"]) == ("decode", "insert", 2)
    assert "odd" in entry["reason"] and entry["record"]["odd"] is not None


def test_old_history_folds_to_the_last_entry_of_each_key(items):
    items.define()
    items.sync()
    items.execute(
        """UPDATE items SET amount = 11 WHERE id = 1; UPDATE items SET amount = 12 WHERE id = 1;
        DELETE FROM items WHERE id = 2"""
    )
    items.sync()
    items.sync()
    assert len(history(items.project)) == 6

    items.define(options={"flow.journalRetention": "0 seconds"})
    items.sync()
    assert history(items.project) == [("snapshot", 3), ("update", 1), ("delete", 2)]
    assert replayed(items.project, "id, name, amount") == [(1, "one", 12), (3, "three", 30)]
    assert shown(items.project, "rows, history") == [(3, "complete")]


def test_folding_spares_what_is_not_merged(pair):
    def define(limit):
        options = pair.listing("items", "other") | {"flow.journalRetention": "0 seconds"}
        pair.define("WRITE_MODE = 'IMMUTABLE' VALIDATIONS = ('small')", options, SMALL.format(limit))

    define(limit=100)
    pair.sync()
    for amount in (500, 1, 2):
        pair.execute(f"UPDATE items SET amount = {amount} WHERE id = 1")
        pair.run(status=1)
    define(limit=1000)
    pair.sync()

    updates = pair.project.rows("items", "SELECT amount FROM t WHERE _op = 'update' ORDER BY _position")
    assert updates == [(500,), (1,), (2,)]


@pytest.mark.parametrize("verb", ["TRUNCATE", "DROP"])
def test_rows_that_are_not_merged_are_spared_and_the_history_is_marked_incomplete(failed, verb):
    (journal,) = journals(failed.project)
    done = failed.project.weir("sql", f"{verb} JOURNAL {journal.name}")

    assert verb == "TRUNCATE" or "merged" in done.stdout + done.stderr
    assert history(failed.project) == [("insert", 4), ("insert", 5)]
    assert shown(failed.project, "rows, unmerged, history") == [(2, 2, "incomplete"), (3, 0, "complete")]

    fail_items(failed, "IMMUTABLE", limit=1000)
    failed.sync()
    failed.assert_mirrored(columns="id, name, amount")
    assert shown(failed.project, "rows, unmerged, history")[0] == (2, 0, "incomplete")


def test_an_old_generation_is_not_safe_to_drop_until_it_is_merged(failed):
    failed.execute("ALTER TABLE items DROP COLUMN name")
    failed.execute("INSERT INTO items VALUES (6, 60)")
    failed.run(status=1)
    assert shown(failed.project, "generation, unmerged, safe_to_drop")[:2] == [(1, 2, False), (2, 1, False)]

    fail_items(failed, "IMMUTABLE", limit=1000)
    failed.sync()
    assert shown(failed.project, "generation, unmerged, safe_to_drop")[:2] == [(1, 0, True), (2, 0, False)]

    old, current = journals(failed.project)
    failed.project.sql(f"DROP JOURNAL {old.name}")
    assert not failed.project.table(old.table).exists()
    failed.execute("INSERT INTO items VALUES (7, 70)")
    failed.sync()
    assert shown(failed.project, "name, history")[0] == (current.name, "incomplete")
    failed.assert_mirrored(columns="id, amount")


def test_the_journals_of_a_restarted_table_a_removed_table_and_a_dropped_flow_are_safe_to_drop(pair):
    pair.define(options=pair.listing("items", "other"))
    pair.sync()
    pair.restart()
    pair.sync()
    assert shown(pair.project, "safe_to_drop") == [(True,), (False,), (False,)]
    pair.project.sql(f"DROP JOURNAL {journals(pair.project)[0].name}")
    assert shown(pair.project, "history") == [("complete",), ("complete",)]

    pair.define(options=pair.listing("items"))
    pair.sync()
    assert shown(pair.project, "safe_to_drop") == [(False,), (True,)]

    pair.project.sql("DROP FLOW items")
    assert shown(pair.project, "safe_to_drop") == [(True,), (True,)]
    for (name,) in shown(pair.project, "name"):
        pair.project.sql(f"DROP JOURNAL journal.{name}")
    assert list(pair.project.lake.glob("_journal/*")) == []
    pair.assert_mirrored()


@pytest.mark.parametrize("verb", ["TRUNCATE", "DROP"])
def test_a_journal_may_be_emptied_again_and_again_beside_a_busy_flow(items, verb):
    items.define("WRITE_MODE = 'IMMUTABLE'")
    items.sync()
    (journal,) = journals(items.project)
    keys = iter(range(4, 1_000_000))

    def insert(connection, _):
        connection.execute(f"INSERT INTO items VALUES ({next(keys)}, 'new', 0)")

    with items.project.running() as weir:
        with items.load(insert, 0):
            for _ in range(4):
                count = len(items.project.rows("items"))
                wait_until(lambda count=count: len(items.project.rows("items")) > count, "more rows arrive")
                items.project.sql(f"{verb} JOURNAL {journal.name}")
        items.execute("INSERT INTO items VALUES (0, 'last', 0)")
        wait_until(lambda: items.project.rows("items", "FROM t WHERE id = 0"), "the last row arrives")
        assert weir.stop() == 0
        assert "error" not in weir.log

    items.assert_mirrored(columns="id, name, amount")
    *left, last = (key for _, key in history(items.project))
    end = next(keys)
    assert last == 0 and left == list(range(end - len(left), end)) and 4 not in left
    assert shown(items.project, "rows, unmerged, history") == [(len(left) + 1, 0, "incomplete")]


def test_check_warns_of_a_journal_that_keeps_what_the_flow_masks(items):
    def warnings(select, clauses="", options=None):
        stage = f"CREATE TRANSFORMATION masked AS SELECT {select} FROM input;"
        items.define(f"TRANSFORMATIONS = ('masked') {clauses}", options, stage)
        return [line for line in items.project.weir("check").stderr.splitlines() if "warning" in line]

    for select in ("id, md5(name) AS name, amount", "id, amount"):
        (warning,) = warnings(select)
        assert "journal" in warning and "name" in warning and "amount" not in warning

    excluded = {"source.columnFilter": json.dumps([items.entry(excluded=["name"])])}
    assert warnings("id, amount", options=excluded) == []
    assert warnings("id, md5(name) AS name, amount", "JOURNAL_ENABLED = 'false'") == []
    assert warnings("*, upper(name) AS loud") == []
