"""A flow from a database is rebuilt from its journals, or else by reloading its tables."""

import signal
from itertools import groupby

import pytest

from e2e.operating.common import answer, eventually, refusal, serving
from harness import judge
from harness.journals import history, journals

STAGES = """CREATE TRANSFORMATION large AS SELECT * FROM input WHERE amount > 15;
    CREATE TRANSFORMATION doubled AS SELECT id, amount * 2 AS amount FROM input;
    CREATE TRANSFORMATION plain AS SELECT id, amount FROM input;
    CREATE VALIDATION small CHECK (amount < 15);
    CREATE VALIDATION fatal CHECK (amount < 100) ON VIOLATION FAIL;"""
TOTAL = "CREATE MATERIALIZED VIEW total AS SELECT sum(amount) AS amount FROM items;"
LARGE, PLAIN = "TRANSFORMATIONS = ('large')", "TRANSFORMATIONS = ('plain')"
NO_JOURNAL, APPEND = "JOURNAL_ENABLED = 'false'", "WRITE_MODE = 'IMMUTABLE'"
REBUILD = "ALTER FLOW items REBUILD"
DOUBLE = "ALTER FLOW items SET TRANSFORMATIONS = ('doubled') WITH 'backfill' = 'true'"
CLEAR = "ALTER FLOW items SET TRANSFORMATIONS = () WITH 'backfill' = 'true'"
DOUBLED = "SELECT id, amount * 2 FROM items"
THROTTLED = {"source.maxRowsPerSecond": "${RATE}", "flow.batchRows": 50}

on_postgres = pytest.mark.parametrize("database", ["postgres"], indirect=True)


def follow(database, clauses="", options=None, also=""):
    database.define(clauses, options, STAGES + also)
    database.sync()


def change(database, statements):
    database.execute(statements)
    database.sync()


def totals(database, table="items"):
    """The sums that readers could see, in order and without repeats."""
    seen = database.in_every_version("SELECT sum(amount) FROM t", table)
    return [total for (total,), _ in groupby(seen) if total is not None]


def rebuilds(database):
    return database.project.sql("SHOW REBUILDS")


@pytest.mark.parametrize("origin", ["journal", "source"])
def test_a_backfill_switches_each_table_at_once_and_changes_go_on(pair, origin):
    clauses = f"{LARGE} {NO_JOURNAL * (origin == 'source')}"
    follow(pair, clauses, pair.listing("items", "other"), TOTAL)
    change(pair, "DELETE FROM other WHERE id = 3")

    assert f"from its {origin}" in answer(pair.project, DOUBLE)
    assert [it["from"] for it in rebuilds(pair)] == [origin]
    pair.sync()
    assert (totals(pair), totals(pair, "other"), rebuilds(pair)) == ([50, 120], [50, 20, 60], [])
    change(pair, "UPDATE items SET id = 4, amount = 1 WHERE id = 1; INSERT INTO other VALUES (5, 'new', 5)")
    pair.assert_mirrored(DOUBLED)
    pair.assert_mirrored("SELECT id, amount * 2 FROM other", "other")
    assert pair.project.rows("total") == [(102,)]
    assert set(pair.states().values()) == {"INCREMENTAL_REPLICATION"}


@on_postgres
def test_a_rebuild_from_the_journal_needs_no_source_and_later_changes_wait_there(items):
    follow(items, LARGE)
    items.execute("INSERT INTO items VALUES (4, 'four', 40)")
    items.server.stop()
    try:
        assert {"change": "rows added", "object": "public.items", "rows": 1, "detail": None} in (
            items.project.sql(f"EXPLAIN {DOUBLE}")
        )
        assert len(items.project.sql("TRACE items KEY (1)")) == 1
        items.project.sql(DOUBLE)
        with serving(items.project):
            eventually(lambda: items.project.rows("items"), [(1, 20), (2, 40), (3, 60)])
    finally:
        items.server.start()
    items.reconnect()
    items.sync()
    items.assert_mirrored(DOUBLED)


def test_a_journal_is_replayed_through_changes_of_columns(items):
    follow(items, PLAIN)
    change(items, "ALTER TABLE items ADD colour int")
    change(items, "UPDATE items SET colour = 7 WHERE id = 1")
    change(items, "ALTER TABLE items ADD size int NOT NULL DEFAULT 5")
    items.execute(items.retyping("amount", "bigint"))
    change(items, "INSERT INTO items VALUES (4, 'four', 5000000000, 8, 9)")
    items.execute("ALTER TABLE items DROP COLUMN name")
    change(items, "DELETE FROM items WHERE id = 2")

    assert "from its journal" in answer(items.project, CLEAR)
    items.sync()
    items.assert_mirrored("SELECT id, amount, colour, size FROM items", columns="id, amount, colour, size")
    items.project.sql(
        "CREATE OR REPLACE TRANSFORMATION doubled AS SELECT id, amount, colour + size AS mix FROM input;"
        + DOUBLE
    )
    items.sync()
    items.assert_mirrored("SELECT id, amount, colour + size FROM items")


@on_postgres
def test_truncates_large_values_and_changed_keys_are_replayed(database):
    database.create_table("id int PRIMARY KEY, name text, amount int")
    database.execute(
        "ALTER TABLE items ALTER name SET STORAGE EXTERNAL; INSERT INTO items VALUES (9, 'gone', 90)"
    )
    database.log_whole_rows()
    follow(database, PLAIN)
    change(database, "TRUNCATE items; INSERT INTO items VALUES (1, repeat('x', 9000), 1), (2, 'two', 2)")
    change(database, "UPDATE items SET amount = 10 WHERE id = 1; UPDATE items SET id = 3 WHERE id = 1")
    database.project.sql(CLEAR)
    database.sync()
    database.assert_mirrored()


@on_postgres
def test_a_large_value_that_an_update_left_out_is_rebuilt(database):
    database.create_table("id int PRIMARY KEY, name text, amount int")
    database.execute("ALTER TABLE items ALTER name SET STORAGE EXTERNAL")
    database.execute("INSERT INTO items VALUES (1, repeat('x', 9000), 1), (2, repeat('y', 9000), 2)")
    follow(database, LARGE)
    change(database, "UPDATE items SET amount = 20 WHERE id = 1; UPDATE items SET id = 3 WHERE id = 2")
    database.project.sql(CLEAR)
    database.sync()
    database.assert_mirrored()


@on_postgres
def test_an_excluded_column_does_not_come_back_from_the_journal(items):
    follow(items)
    hidden = f'[{{"table": "items", "schema": "{items.SCHEMA}", "excluded": ["name"]}}]'
    follow(items, options={"source.columnFilter": hidden})
    items.project.sql(REBUILD)
    items.sync()
    assert [it["record"] for it in items.project.sql("TRACE items KEY (1)")] == ['{"id":1,"amount":10}']
    items.assert_mirrored("SELECT id, amount FROM items")


def test_a_repair_or_discard_of_a_copied_row_concerns_that_row_alone(items):
    items.execute("INSERT INTO items VALUES (4, 'four', 40)")
    follow(items, "VALIDATIONS = ('small')")
    items.project.sql(
        """REPLAY QUARANTINE items SET amount = 2 WHERE key ->> 'id' = '2';
        DISCARD QUARANTINE items WHERE key ->> 'id' = '3'"""
    )
    traced = [[it["outcome"] for it in items.project.sql(f"TRACE items KEY ({key})")] for key in (1, 4)]
    assert traced == [["merged"], ["quarantined, held"]]
    items.project.sql("ALTER FLOW items SET VALIDATIONS = () WITH 'backfill' = 'true'")
    items.sync()
    assert items.project.rows("items") == [(1, "one", 10), (2, "two", 2), (4, "four", 40)]
    assert items.quarantined("held") == []


@on_postgres
@pytest.mark.parametrize(
    ("clauses", "options"), [(APPEND, {}), ("", {"flow.softDeletes": "true"})], ids=["append", "soft deletes"]
)
def test_a_table_that_keeps_history_is_rebuilt_only_from_a_journal_that_has_it(items, clauses, options):
    follow(items, clauses, options)
    change(items, "UPDATE items SET amount = 11 WHERE id = 1; DELETE FROM items WHERE id = 2")
    before = items.project.rows("items")
    items.project.sql(REBUILD)
    items.sync()
    assert items.project.rows("items") == before

    items.project.sql(f"TRUNCATE JOURNAL {journals(items.project)[0].name}")
    said = refusal(items.project, DOUBLE)
    assert "is incomplete" in said and "only its present rows" in said
    items.restart()
    items.sync()
    assert "restarted" in refusal(items.project, DOUBLE)


@on_postgres
def test_an_incomplete_journal_is_made_complete_by_a_reload(pair):
    follow(pair, options=pair.listing("items", "other"))
    pair.project.sql(f"TRUNCATE JOURNAL {journals(pair.project, 'other')[0].name}")
    assert "the ALTER itself works" in refusal(pair.project, f"EXPLAIN {DOUBLE}")
    assert "from its source" in answer(pair.project, DOUBLE)
    pair.sync()
    pair.assert_mirrored("SELECT id, amount * 2 FROM other", "other")

    explained = {(it["object"], it["change"]): it.get("rows") for it in pair.project.sql(f"EXPLAIN {CLEAR}")}
    assert [explained["public.other", f"rows {what}"] for what in ("changed", "removed")] == [3, 0]
    assert "from its journal" in answer(pair.project, CLEAR)
    pair.sync()
    pair.assert_mirrored("SELECT * FROM other", "other")


@on_postgres
def test_a_table_that_was_removed_from_the_flow_is_rebuilt_while_it_has_its_journal(pair):
    follow(pair, options=pair.listing("items", "other"))
    follow(pair, options=pair.listing("items"))
    pair.project.sql(DOUBLE)
    pair.sync()
    pair.assert_mirrored(DOUBLED)
    pair.assert_mirrored("SELECT id, amount * 2 FROM other", "other")

    pair.project.sql(f"DROP JOURNAL {journals(pair.project, 'other')[0].name}; {CLEAR}")
    pair.sync()
    pair.assert_mirrored()
    pair.assert_mirrored("SELECT id, amount * 2 FROM other", "other")
    assert rebuilds(pair) == []


@on_postgres
def test_a_restart_of_a_table_during_a_rebuild_loses_nothing(items):
    follow(items, options={"flow.batchRows": 1, "flow.syncIntervalMs": 0})
    items.project.sql(DOUBLE)
    items.run(-signal.SIGABRT, WEIR_FAULT="rebuilding:1:kill")
    items.project.weir("sql", "ALTER FLOW items RESTART TABLE items", status=None)
    change(items, "INSERT INTO items VALUES (4, 'four', 40)")
    items.assert_mirrored(DOUBLED)
    assert set(totals(items)) <= {60, 120, 200} and rebuilds(items) == []


@on_postgres
def test_a_backfill_merges_what_a_failed_table_had_waiting_once(pair):
    follow(pair, f"{APPEND} VALIDATIONS = ('fatal')", pair.listing("items", "other"))
    pair.execute("INSERT INTO items VALUES (4, 'four', 400), (5, 'five', 50)")
    pair.run(status=1)
    assert [it["outcome"] for it in pair.project.sql("TRACE items TABLE items KEY (5)")] == ["waiting"]
    pair.project.sql("ALTER FLOW items SET VALIDATIONS = () WITH 'backfill' = 'true'")
    change(pair, "INSERT INTO items VALUES (6, 'six', 60)")
    pair.assert_mirrored(columns="id, name, amount")
    assert set(pair.states().values()) == {"INCREMENTAL_REPLICATION"}


@on_postgres
def test_a_reload_supersedes_held_rows_and_starts_plugins_and_counts_empty(database):
    database.create_table("id bigint PRIMARY KEY, amount bigint")
    database.execute("INSERT INTO items VALUES (1, 10), (2, 20), (3, 30)")
    database.project.add_plugins("running_total")
    running = """CREATE TRANSFORMATION running TYPE = 'PLUGIN'
        WITH 'plugin' = 'running_total', 'key' = 'id', 'column' = 'amount';"""
    follow(database, f"{NO_JOURNAL} TRANSFORMATIONS = ('running') VALIDATIONS = ('small')", also=running)
    database.project.sql(REBUILD)
    database.sync()
    assert database.project.rows("items", "SELECT id, total FROM t") == [(1, 10)]
    assert [it["state"] for it in database.quarantined()] == ["superseded"] * 2 + ["held"] * 2
    assert database.project.sql("SHOW FLOWS")[0]["read"] == 3


def test_a_reload_shows_progress_and_a_cancel_goes_back_to_the_earlier_stages(items):
    items.grow(3000)
    follow(items, f"{NO_JOURNAL} {PLAIN}", THROTTLED)
    loaded = len(totals(items))
    with serving(items.project, RATE="300"):
        items.project.sql(DOUBLE)
        eventually(lambda: 0 < rebuilds(items)[0]["progress"] < 1, True)
        read = rebuilds(items)[0]["read"]
        items.execute("DELETE FROM items WHERE id = 1")
        items.project.sql("CANCEL REBUILD items")
    items.sync()
    items.assert_mirrored("SELECT id, amount FROM items")
    assert (totals(items)[loaded:], rebuilds(items)) == ([3047], [])
    assert read != 0


@pytest.mark.parametrize(
    ("database", "clauses"), [("postgres", ""), ("sqlserver", NO_JOURNAL)], indirect=["database"]
)
def test_a_kill_at_any_step_leaves_each_table_old_or_new(pair, clauses):
    follow(pair, clauses, pair.listing("items", "other") | {"flow.syncIntervalMs": 0})
    points = ["files-written", "reload-switching", "reload-switched", "table-published"]
    for factor, point in enumerate(points, 2):
        scaled = (
            f"CREATE OR REPLACE TRANSFORMATION doubled AS SELECT id, amount * {factor} AS amount FROM input"
        )
        pair.project.sql(f"{scaled}; {DOUBLE}")
        pair.sync_with_kills_at(point)
        assert rebuilds(pair) == [], point
    assert totals(pair) == totals(pair, "other") == [60, 120, 180, 240, 300]
    assert list(judge.columns(pair.project.table("other"))) == ["id", "amount"]
    assert len(history(pair.project)) == (0 if clauses else 3)


@on_postgres
@pytest.mark.parametrize("clauses", ["", NO_JOURNAL], ids=["journal", "no journal"])
def test_changes_during_rebuilds_are_not_lost(items, clauses):
    items.grow(1000)
    follow(items, f"{clauses} {PLAIN}", {"flow.batchRows": 100}, TOTAL)

    def transaction(connection, chance):
        connection.execute("UPDATE items SET amount = amount + 1 WHERE id = %s", [chance.randrange(1000)])
        connection.execute("DELETE FROM items WHERE id = %s", [chance.randrange(1000)])

    with serving(items.project):
        with items.load(transaction, seed=1):
            items.project.sql(CLEAR)
            items.project.weir("sql", "CANCEL REBUILD items", status=None)
            items.project.sql(DOUBLE)
            eventually(lambda: rebuilds(items), [])
        items.wait_until_mirrored(DOUBLED)
        eventually(lambda: items.project.rows("total"), items.query("SELECT sum(amount) * 2 FROM items"))
