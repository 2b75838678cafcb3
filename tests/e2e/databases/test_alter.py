"""ALTER FLOW on a flow from a database, which keeps a position there."""

import json
import signal
from contextlib import closing

import pytest

from e2e.operating.common import alter, archives, described, refusal, serving, status, wait_for_state
from harness import judge
from harness.flows import counts, source
from harness.journals import history
from harness.project import wait_until

BEFORE = [(1, "one", 10), (2, "two", 20), (3, "three", 30)]
CLEAN = "STATE = CLEAN_AND_RESTART"

on_postgres = pytest.mark.parametrize("database", ["postgres"], indirect=True)


def set_source(database, options, name=None):
    pairs = ", ".join(f"'{key}' = {judge.literal(value)}" for key, value in options.items())
    return f"ALTER FLOW items SET SOURCE = '{name or database.SOURCE}' WITH {pairs}"


def test_a_pause_under_load_and_across_a_kill_loses_and_repeats_nothing(items):
    items.define("WRITE_MODE = 'IMMUTABLE'")
    items.sync()
    keys = iter(range(4, 10**6))

    def add(connection, _):
        connection.execute(f"INSERT INTO items VALUES ({next(keys)}, 'new', 0)")

    with items.load(add, 0):
        with serving(items.project):
            for state in ("PAUSE", "RESUME", "PAUSE"):
                alter(items.project, f"STATE = {state}")
            paused = items.project.rows("items")
        with serving(items.project):
            assert (status(items.project)["state"], items.project.rows("items")) == ("PAUSED", paused)
            alter(items.project, "STATE = RESUME")
    items.sync()

    items.assert_mirrored(columns="id, name, amount")


def test_resuming_past_what_the_source_kept_fails_loudly_and_a_clean_restart_mends_it(items):
    items.define()
    with serving(items.project):
        items.wait_until_mirrored()
        alter(items.project, "STATE = PAUSE")
        items.execute("DELETE FROM items WHERE id = 1")
        items.execute("DELETE FROM items WHERE id = 2")
        if items.TYPE == "postgres":
            (word,) = items.slots()
            items.drop_slots()
        else:
            word = "retention"
            items.clean_up(*items.instances())
        items.project.weir("sql", "ALTER FLOW items SET STATE = RESUME", status=None)
        wait_for_state(items.project, "FAILED")
        assert word in status(items.project)["error"]
        assert items.project.rows("items") == BEFORE

        alter(items.project, CLEAN)
        items.wait_until_mirrored()
        wait_for_state(items.project, "RUNNING")
        items.execute("INSERT INTO items VALUES (4, 'four', 40)")
        items.wait_until_mirrored()

    assert items.project.rows(*archives(items.project)) == BEFORE


@pytest.mark.parametrize("point", [None, "cleared"])
def test_a_clean_restart_archives_and_copies_every_table(pair, point):
    pair.define("WRITE_MODE = 'IMMUTABLE'", pair.listing("items", "other"))
    pair.sync()
    pair.execute("DELETE FROM items WHERE id = 1")
    pair.sync()
    old = {table: pair.project.rows(table) for table in ("items", "other")}
    pair.execute("DELETE FROM other WHERE id = 2")
    fault = {"WEIR_FAULT": f"{point}:1:kill"} if point else {}
    pair.project.weir("sql", f"ALTER FLOW items SET {CLEAN}", status=-signal.SIGABRT if point else 0, **fault)
    pair.sync()

    for table, rows in old.items():
        assert [pair.project.rows(it) for it in archives(pair.project, table)] == [rows]
        pair.assert_mirrored(f"SELECT *, 'snapshot' FROM {table}", table, "id, name, amount, _op")
    assert history(pair.project) == [("snapshot", 2), ("snapshot", 3)]
    assert counts(pair.project) == (4, 4, 0, 0)
    if pair.TYPE == "postgres":
        assert len(pair.slots()) == len(pair.publications()) == 1


def test_the_same_source_takes_other_tables_filters_and_keys_and_keeps_its_position(pair):
    pair.create_table("code int NOT NULL, amount int", "keyless")
    pair.log_whole_rows("keyless")
    pair.execute("INSERT INTO keyless VALUES (1, 1), (2, 2)")
    pair.define("WRITE_MODE = 'MUTABLE'", pair.listing("items"))

    def change(options):
        pair.project.sql(set_source(pair, options))

    def tables(*names):
        change({"source.tables": pair.listing(*names)["source.tables"]})

    with serving(pair.project):
        pair.wait_until_mirrored()
        tables("items", "other", "keyless")
        pair.wait_until_mirrored("SELECT * FROM other", "other")
        assert pair.states()["keyless"] == "NEW"

        change({"source.tableKeys": json.dumps([pair.entry("keyless", logicalKey=["code"])])})
        pair.execute("UPDATE keyless SET amount = 5 WHERE code = 1")
        pair.wait_until_mirrored("SELECT * FROM keyless", "keyless")

        change({"source.columnFilter": json.dumps([pair.entry("other", excluded=["name"])])})
        pair.execute("INSERT INTO other VALUES (4, 'hidden', 40)")
        pair.wait_until_mirrored("SELECT id, NULLIF(name, 'hidden'), amount FROM other", "other")
        change({"source.columnFilter": ""})
        pair.wait_until_mirrored("SELECT * FROM other", "other")

        tables("items", "keyless")
        pair.execute("DELETE FROM other; DELETE FROM items WHERE id = 1")
        pair.wait_until_mirrored()
    pair.sync()

    assert len(pair.project.rows("other")) == 4 and set(pair.states()) == {"items", "keyless"}
    assert history(pair.project) == [("snapshot", 1), ("snapshot", 2), ("snapshot", 3), ("delete", 1)]
    kept = {key for key in described(pair.project) if key.startswith("source.")}
    assert kept == {"source.tables", "source.targetDatabase", "source.tableKeys"}


def test_another_table_joins_the_rows_unless_it_does_not_fit(items):
    for table, columns in {
        "rekeyed": "code int PRIMARY KEY, name varchar(300), amount int",
        "retyped": "id int PRIMARY KEY, name varchar(300), amount date",
        "fitting": "id int PRIMARY KEY, name varchar(300), amount int",
    }.items():
        items.create_table(columns, table)
    items.execute("INSERT INTO fitting VALUES (3, 'again', 33), (4, 'four', 40)")
    items.define()

    def reading(table):
        return set_source(items, {"source.table": f"{items.SCHEMA}.{table}"})

    with serving(items.project):
        items.wait_until_mirrored()
        for table, word in [("rekeyed", "key"), ("retyped", "amount"), ("absent", "absent")]:
            assert word in refusal(items.project, reading(table))
        items.project.sql(reading("fitting"))
        items.execute("DELETE FROM items WHERE id = 1; INSERT INTO fitting VALUES (5, 'five', 50)")
    items.sync()

    assert items.project.rows("items") == [*BEFORE[:2], (3, "again", 33), (4, "four", 40), (5, "five", 50)]


@pytest.mark.parametrize("snapshot", ["true", "false"])
def test_another_database_takes_over_and_the_old_one_is_released(items, snapshot):
    with closing(type(items)(items.server, items.project)) as new:
        new.add_items()
        new.execute("DELETE FROM items WHERE id < 3; UPDATE items SET amount = 33")
        sources = {"moved": new.url(), "missing": new.url().replace(new.name, "no_such_database")}
        created = (
            f"CREATE SOURCE {it} TYPE = '{new.TYPE}' WITH 'url' = '{url}';" for it, url in sources.items()
        )
        items.define(stages="".join(created))
        items.sync()
        assert "no_such_database" in refusal(items.project, "ALTER FLOW items SET SOURCE = 'missing'")

        items.project.sql(set_source(items, {"source.snapshot": snapshot}, "moved"))
        new.sync()
        items.execute("DELETE FROM items")
        new.execute("INSERT INTO items VALUES (4, 'four', 40)")
        new.sync()

        third = (3, "three", 33 if snapshot == "true" else 30)
        assert items.project.rows("items") == [*BEFORE[:2], third, (4, "four", 40)]
        if items.TYPE == "postgres":
            assert (items.slots(), items.publications(), len(new.slots())) == ([], [], 1)


def test_another_source_for_the_same_database_keeps_the_position(items):
    spelling = "?application_name=other" if items.TYPE == "postgres" else ";Application Name=other"
    items.define(
        "WRITE_MODE = 'IMMUTABLE'",
        stages=f"CREATE SOURCE again TYPE = '{items.TYPE}' WITH 'url' = '{items.url()}{spelling}';",
    )
    items.sync()
    items.execute("DELETE FROM items WHERE id = 1")
    alter(items.project, "SOURCE = 'again'")
    items.sync()

    changes = items.project.rows("items", "SELECT _op, id FROM t ORDER BY ALL")
    assert changes == [("delete", 1), ("snapshot", 1), ("snapshot", 2), ("snapshot", 3)]


@pytest.mark.parametrize("mode", ["MUTABLE", "IMMUTABLE"])
@on_postgres
def test_a_copy_of_another_table_that_starts_over_keeps_the_earlier_rows_and_repeats_none(items, mode):
    items.create_table("id int PRIMARY KEY, name varchar(300), amount int", "second")
    items.execute("INSERT INTO second SELECT n, repeat('x', 200), 0 FROM generate_series(11, 3010) n")
    items.define(f"WRITE_MODE = '{mode}'", {"flow.batchRows": 100, "source.maxRowsPerSecond": "${RATE}"})
    items.sync(RATE="0")
    items.project.weir("sql", set_source(items, {"source.table": "public.second"}), RATE="0")
    with items.project.running(RATE="500"):
        wait_until(lambda: status(items.project)["read"] > len(BEFORE), "a part is copied")
    assert items.project.rows("items", "SELECT id, name, amount FROM t ORDER BY id") == BEFORE
    items.execute("DELETE FROM second WHERE id = 11")
    items.execute("VACUUM FULL second")
    items.sync(RATE="0")

    assert items.project.rows("items", "SELECT id FROM t ORDER BY id") == [
        (key,) for key in [1, 2, 3, *range(12, 3011)]
    ]


@pytest.mark.parametrize("cause", ["RESTART TABLE", "a column with a default"])
@on_postgres
def test_a_reload_after_a_change_of_source_keeps_the_earlier_rows_in_an_archive(items, cause):
    items.create_table("id int PRIMARY KEY, name varchar(300), amount int", "second")
    items.execute("INSERT INTO second VALUES (4, 'four', 40)")
    items.define()
    items.sync()
    items.project.sql(set_source(items, {"source.table": "public.second"}))
    items.sync()
    if cause == "RESTART TABLE":
        items.project.sql("ALTER FLOW items RESTART TABLE second")
    else:
        items.execute("ALTER TABLE second ADD colour int DEFAULT 3; UPDATE second SET amount = 41")
    said = items.project.run_once().stderr

    (archive,) = archives(items.project)
    assert archive in said and items.project.rows(archive)[:3] == BEFORE
    items.assert_mirrored("SELECT * FROM second")


@on_postgres
def test_files_take_over_from_a_database_without_its_options(items):
    files = source("id INT PRIMARY KEY, name TEXT", "csv")
    items.project.write("inbox/1.csv", "id,name\n3,again\n")
    items.define(options={"source.snapshotParallelism": 1}, stages=files)
    items.sync()
    alter(items.project, "SOURCE = 'inbox'")
    items.sync()

    assert items.project.rows("items") == [*BEFORE[:2], (3, "again", None)]
    assert [key for key in described(items.project) if "." in key] == ["flow.syncIntervalMs"]
    assert items.slots() == []


@on_postgres
def test_a_source_that_is_down_fails_the_flow_after_some_tries_until_it_is_back(items):
    items.define()
    with serving(items.project) as server:
        items.wait_until_mirrored()
        items.server.stop()
        try:
            wait_for_state(items.project, "FAILED")
            assert "tries again" in server.log.partition("FAILED")[0]
        finally:
            items.server.start()
        items.reconnect()
        items.execute("DELETE FROM items WHERE id = 1")
        wait_for_state(items.project, "RUNNING")
        items.wait_until_mirrored()
        assert status(items.project)["last_error"]
