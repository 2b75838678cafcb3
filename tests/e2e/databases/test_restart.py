"""A table that is restarted, or removed and added again, reloads in the background and switches at once."""

import json
import shutil
import signal
from itertools import groupby

import pytest

from harness import judge
from harness.journals import history, journals, replayed

THROTTLED = {"source.maxRowsPerSecond": "${RATE}", "flow.batchRows": 50}
POINTS = ["files-written", "committed", "reload-switching", "reload-switched", "acknowledged"]

with_and_without_journal = pytest.mark.parametrize("journal", [True, False], ids=["journal", "no journal"])


def define_scaled(database, factor, journal=True, options=None, clauses=""):
    """Rows that are written from now on have their amount times `factor`, so a reload shows in the sum."""
    stage = f"CREATE TRANSFORMATION scaled AS SELECT id, amount * {factor} AS amount FROM input;"
    clauses += f" TRANSFORMATIONS = ('scaled') JOURNAL_ENABLED = '{str(journal).lower()}'"
    database.define(clauses, THROTTLED | (options or {}), stage)
    database.project.weir("apply")


def contents(database, since=0):
    """The count and sum that readers could see, in order and without repeats."""
    totals = database.in_every_version("SELECT count(*), sum(amount) FROM t")
    return [total for total, _ in groupby(totals[since:])]


def last_version(database):
    return len(list(database.project.table("items").glob("_delta_log/*.json"))) - 1


@pytest.mark.parametrize("name", ["items", "{schema}.items", "{database}.{schema}.items"])
def test_a_restart_reloads_the_named_table_and_no_other(pair, name):
    define_scaled(pair, 1, options=pair.listing("items", "other"))
    pair.sync()
    define_scaled(pair, 2, options=pair.listing("items", "other"))
    pair.restart(name.format(database=pair.name, schema=pair.SCHEMA))

    assert pair.sync()["read"] == 3
    assert pair.project.rows("items") == [(1, 20), (2, 40), (3, 60)]
    assert pair.project.rows("other") == [(1, 10), (2, 20), (3, 30)]
    assert pair.sync()["read"] == 0


def test_a_table_that_is_not_in_the_flow_cannot_be_restarted(pair):
    pair.define()
    pair.sync()

    for name, expected in [("other", "`other`"), ("itmes", pair.full_name())]:
        assert expected in pair.project.weir("sql", f"ALTER FLOW items RESTART TABLE {name}", status=1).stderr
    assert pair.sync()["read"] == 0


@with_and_without_journal
def test_a_slow_reload_holds_up_nothing_resumes_after_a_kill_and_lands_in_one_commit(pair, journal):
    pair.grow(10000)
    both = pair.listing("items", "other")
    define_scaled(pair, 1, journal, both)
    pair.sync()
    loaded = last_version(pair)
    define_scaled(pair, 2, journal, both)

    with pair.project.running(RATE="300") as weir:
        pair.restart()
        pair.wait_for_progress()
        pair.execute("DELETE FROM items WHERE id IN (1, 9999); UPDATE items SET id = 20000 WHERE id = 2")
        pair.execute("DELETE FROM other WHERE id = 1")
        pair.wait_until_mirrored("SELECT id, amount FROM other", "other")
        assert pair.states() == {"items": "SNAPSHOT_REPLICATION", "other": "INCREMENTAL_REPLICATION"}
        pair.wait_for_progress(beyond=0.03)
        weir.stop(signal.SIGKILL)
    assert contents(pair, loaded) == [(10000, 10057)]

    assert pair.sync()["read"] < 9900
    pair.assert_mirrored("SELECT id, amount * 2 FROM items")
    assert contents(pair, loaded) == [(10000, 10057), (9998, 2 * 10046)]


@with_and_without_journal
@pytest.mark.parametrize("mode", ["MUTABLE", "IMMUTABLE"])
def test_a_kill_at_any_step_of_a_reload_loses_and_repeats_nothing(items, mode, journal):
    define_scaled(items, 1, journal, clauses=f"WRITE_MODE = '{mode}'")
    items.sync()
    loaded, expected = last_version(items), [(3, 60)]

    for factor, point in enumerate(POINTS + ["journal-published"] * journal, 2):
        define_scaled(items, factor, journal, clauses=f"WRITE_MODE = '{mode}'")
        items.restart()
        items.sync_with_kills_at(point)

        rows, total = expected[-1] if mode == "IMMUTABLE" else (0, 0)
        expected.append((rows + 3, total + 60 * factor))
        assert contents(items, loaded) == expected, point
        assert sorted(history(items.project)) == [("snapshot", key) for key in (1, 2, 3)] * journal, point

    assert list(items.project.lake.glob("public/*")) == [items.project.table("items")]


@pytest.mark.parametrize("point", ["reload-switching", "reload-switched"])
def test_an_error_at_the_switch_is_retried_and_repeats_nothing(items, point):
    items.define("WRITE_MODE = 'IMMUTABLE'")
    items.sync()
    items.restart()
    items.sync(WEIR_FAULT=f"{point}:1:error")

    items.assert_mirrored("SELECT id FROM items UNION ALL SELECT id FROM items", columns="id")


def test_a_restart_in_the_middle_of_a_reload_starts_over(items):
    items.grow(5000)
    define_scaled(items, 1)
    items.sync()
    loaded = last_version(items)
    define_scaled(items, 2)
    items.restart()
    with items.project.running(RATE="200"):
        items.wait_for_progress()
    define_scaled(items, 3)
    items.restart()
    items.sync()

    assert contents(items, loaded) == [(5000, 5057), (5000, 3 * 5057)]


def test_the_reload_of_an_emptied_table_empties_its_destination(items):
    items.define()
    items.sync()
    items.execute("DELETE FROM items")
    items.restart()
    items.sync()
    assert items.project.rows("items") == []

    items.execute("INSERT INTO items VALUES (1, 'again', 0)")
    items.sync()
    items.assert_mirrored()


@with_and_without_journal
def test_a_restart_mends_a_change_of_type(items, journal):
    items.define(f"JOURNAL_ENABLED = '{str(journal).lower()}'")
    items.sync()
    before = items.project.rows("items")
    items.execute(items.retyping("amount", "varchar(20)"))
    items.execute("INSERT INTO items VALUES (4, 'four', 'forty')")

    assert "RESTART TABLE" in items.run(status=1)
    assert items.states() == {"items": "FAILED"} and "`amount`" in items.shown()["error"]
    assert items.project.rows("items") == before

    items.restart()
    items.sync()
    assert items.states() == {"items": "INCREMENTAL_REPLICATION"}
    items.execute("DELETE FROM items WHERE id = 1")
    items.sync()
    items.assert_mirrored()


def test_a_restart_mends_a_destination_that_was_deleted(items):
    items.define()
    items.sync()
    shutil.rmtree(items.project.table("items"))
    assert "RESTART TABLE" in items.run(status=1)

    items.restart()
    items.sync()
    items.assert_mirrored()


def test_a_restart_removes_a_column_that_the_source_dropped(items):
    items.define()
    items.sync()
    items.execute("ALTER TABLE items DROP COLUMN name")
    items.sync()
    items.restart()
    items.sync()

    assert list(judge.columns(items.project.table("items"))) == ["id", "amount"]
    items.assert_mirrored()


def test_a_restart_takes_up_a_changed_logical_key(database):
    def define(key):
        database.define(options={"source.tableKeys": json.dumps([database.entry(logicalKey=[key])])})

    database.create_table("id int NOT NULL, code int NOT NULL")
    database.log_whole_rows()
    database.execute("INSERT INTO items VALUES (1, 10), (2, 20)")
    define("id")
    database.sync()
    define("code")
    database.execute("INSERT INTO items VALUES (1, 30)")

    assert "RESTART TABLE" in database.run(status=1)
    assert database.project.rows("items") == [(1, 10), (2, 20)]
    database.restart()
    database.sync()
    database.execute("DELETE FROM items WHERE code = 10")
    database.sync()
    assert database.project.rows("items") == [(1, 30), (2, 20)]


def test_an_append_only_table_keeps_its_history_and_gains_the_copy(items):
    items.define("WRITE_MODE = 'IMMUTABLE'")
    items.sync()
    items.execute("DELETE FROM items WHERE id = 1")
    items.sync()
    items.restart()
    items.sync()
    items.execute("UPDATE items SET amount = 0 WHERE id = 2")
    items.sync()

    rows = items.project.rows("items", "SELECT _op, list(id ORDER BY id) FROM t GROUP BY _op ORDER BY _op")
    assert rows == [("delete", [1]), ("snapshot", [1, 2, 2, 3, 3]), ("update", [2])]


@with_and_without_journal
def test_soft_deleted_rows_stay_and_rows_that_went_unseen_are_marked(pair, journal):
    def sync(*tables):
        options = pair.listing(*tables) | {"flow.softDeletes": "true"}
        pair.define(f"JOURNAL_ENABLED = '{str(journal).lower()}'", options)
        pair.sync()

    sync("items", "other")
    pair.execute("DELETE FROM items WHERE id = 1")
    sync("items", "other")
    inserted = "SELECT id, epoch_us(_inserted_at) FROM t ORDER BY id"
    before = pair.project.rows("items", inserted)
    sync("other")
    pair.execute("DELETE FROM items WHERE id = 2; UPDATE items SET amount = 31 WHERE id = 3")
    sync("items", "other")

    rows = pair.project.rows("items", "SELECT id, amount, _deleted FROM t ORDER BY id")
    assert rows == [(1, 10, True), (2, 20, True), (3, 31, False)]
    assert pair.project.rows("items", inserted) == before


def test_a_reload_supersedes_what_the_quarantine_held_of_its_rows(items):
    for limit in (30, 100):
        items.define("VALIDATIONS = ('small')", stages=f"CREATE VALIDATION small CHECK (amount < {limit});")
        items.sync()
    assert [entry["record"]["id"] for entry in items.quarantined("held")] == [3]
    items.restart()
    items.sync()

    items.assert_mirrored()
    assert [entry["state"] for entry in items.quarantined()] == ["superseded"]


@with_and_without_journal
def test_a_removed_table_stays_as_it_was_and_is_reloaded_in_one_commit_when_it_returns(pair, journal):
    define_scaled(pair, 1, journal, pair.listing("items", "other"))
    pair.sync()
    loaded = last_version(pair)
    define_scaled(pair, 1, journal, pair.listing("other"))
    pair.execute("DELETE FROM items WHERE id = 1; INSERT INTO items VALUES (4, 'four', 40), (5, 'five', 50)")
    pair.sync()
    assert list(pair.states()) == ["other"]
    assert pair.project.rows("items") == [(1, 10), (2, 20), (3, 30)]

    define_scaled(pair, 2, journal, pair.listing("items", "other"))
    assert pair.sync()["read"] == 4
    assert contents(pair, loaded) == [(3, 60), (4, 280)]
    pair.execute("DELETE FROM items WHERE id = 2")
    pair.sync()
    pair.assert_mirrored("SELECT id, amount * 2 FROM items")


@pytest.mark.parametrize("how", ["restart", "return"])
def test_a_reload_starts_a_new_journal_at_generation_1_and_leaves_the_old_ones(pair, how):
    both = pair.listing("items", "other")
    pair.define(options=both)
    pair.sync()
    pair.execute("ALTER TABLE items DROP COLUMN name")
    pair.execute("DELETE FROM items WHERE id = 1")
    pair.sync()
    old = journals(pair.project)
    if how == "restart":
        pair.restart()
    else:
        pair.define(options=pair.listing("other"))
        pair.sync()
        pair.define(options=both)
    pair.sync()

    *kept, new = journals(pair.project)
    assert kept == old and [journal.generation for journal in old] == [1, 2]
    assert new.generation == 1 and new.epoch > old[0].epoch
    assert replayed(pair.project, "id, amount") == [(2, 20), (3, 30)]
    assert len(journals(pair.project, "other")) == 1


@pytest.mark.parametrize("database", ["sqlserver"], indirect=True)
@pytest.mark.parametrize("point", ["instance-created", "instance-dropping"])
def test_a_restart_in_the_middle_of_a_schema_change_leaves_no_capture_instance_behind(items, point):
    items.define()
    items.sync()
    items.execute("ALTER TABLE items ADD colour int")
    items.run(-signal.SIGABRT, WEIR_FAULT=f"{point}:1:kill")
    items.restart()
    for key in (1, 2):
        items.execute(f"UPDATE items SET colour = 7 WHERE id = {key}")
        items.sync()

    items.assert_mirrored()
    assert len(items.instances()) == 1
