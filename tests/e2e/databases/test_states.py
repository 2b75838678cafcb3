"""Each table of a flow has a state of its own, which SHOW FLOW TABLES tells."""

import signal

import pytest

from harness.project import wait_until

NEW, COPYING, STREAMING, FAILED = "NEW", "SNAPSHOT_REPLICATION", "INCREMENTAL_REPLICATION", "FAILED"
THROTTLED = {"source.maxRowsPerSecond": "${RATE}", "flow.batchRows": 20}
SMALL = "CREATE VALIDATION small CHECK (amount < {}) ON VIOLATION FAIL;"


def test_a_table_that_has_caught_up_is_shown_with_its_destination(pair):
    pair.define(options=pair.listing("items", "other"))
    pair.sync()
    shown = pair.tables()

    assert list(shown[0]) == ["table", "state", "progress", "lag", "error", "warning", "destination"]
    assert all(row.pop("lag") >= 0 for row in shown)
    assert [tuple(row.values()) for row in shown] == [
        (pair.full_name(table), STREAMING, None, None, None, f"public.{table}")
        for table in ("items", "other")
    ]


def test_a_table_goes_from_new_through_its_copy_to_the_stream(items):
    items.grow(10000)
    items.define(options=THROTTLED)
    items.project.weir("apply")
    assert items.states() == {"items": NEW}

    with items.project.running(RATE="300") as weir:
        items.wait_for_progress()
        items.wait_for_progress(beyond=items.shown()["progress"])
        weir.stop(signal.SIGKILL)
    assert items.states() == {"items": COPYING}
    assert 0 < items.shown()["progress"] < 1

    items.sync()
    assert (items.shown()["state"], items.shown()["progress"]) == (STREAMING, None)
    items.assert_mirrored()


def test_a_table_without_a_key_waits_while_the_others_go_on_and_starts_once_it_has_one(items):
    items.create_table("id int NOT NULL, line varchar(20)", "notes")
    items.execute("INSERT INTO notes VALUES (1, 'first')")
    items.define("WRITE_MODE = 'MUTABLE'", items.listing("items", "notes"))

    for command, status in [(["check"], 1), (["apply"], 0), (["run", "--once"], 0)]:
        said = items.project.weir(*command, status=status).stderr
        assert "notes" in said and "key" in said
    assert items.states() == {"items": STREAMING, "notes": NEW}
    assert "key" in items.shown("notes")["error"]
    assert items.project.sql("SHOW FLOWS")[0]["state"] == "RUNNING"
    assert items.project.rows("notes") == []
    items.assert_mirrored()

    # Postgres would refuse this if the table had been published.
    items.execute("UPDATE notes SET line = 'second'")
    items.execute("ALTER TABLE notes ADD CONSTRAINT notes_key PRIMARY KEY (id)")
    items.sync()
    assert (items.shown("notes")["state"], items.shown("notes")["error"]) == (STREAMING, None)
    assert items.project.rows("notes") == [(1, "second")]


def test_a_run_in_which_no_table_can_be_read_fails_and_the_table_stays_new(database):
    database.create_table("id int NOT NULL")
    database.define("WRITE_MODE = 'MUTABLE'")

    assert "key" in database.run(status=1)
    assert database.states() == {"items": NEW}


def test_an_append_only_flow_needs_no_key(database):
    database.create_table("line varchar(20)")
    database.log_whole_rows()
    database.execute("INSERT INTO items VALUES ('same'), ('same')")
    database.define("WRITE_MODE = 'IMMUTABLE'")
    database.sync()
    database.execute("DELETE FROM items")
    database.sync()

    rows = database.project.rows("items", "SELECT _op, line FROM t ORDER BY ALL")
    assert rows == [("delete", "same")] * 2 + [("snapshot", "same")] * 2


@pytest.mark.parametrize("journal", ["true", "false"])
@pytest.mark.parametrize("mode", ["MUTABLE", "IMMUTABLE"])
def test_a_table_fails_with_its_reason_while_the_others_go_on_and_catches_up_once(pair, mode, journal):
    def define(limit):
        clauses = f"WRITE_MODE = '{mode}' JOURNAL_ENABLED = '{journal}' VALIDATIONS = ('small')"
        pair.define(clauses, pair.listing("items", "other"), SMALL.format(limit))

    define(limit=100)
    pair.sync()
    for key, amount in [(4, 500), (5, 50)]:
        pair.execute(
            f"INSERT INTO items VALUES ({key}, '', {amount}); INSERT INTO other VALUES ({key}, '', 0)"
        )
        assert "small" in pair.run(status=1)

    assert pair.states() == {"items": FAILED, "other": STREAMING}
    assert "small" in pair.shown()["error"] and pair.shown("other")["error"] is None
    assert pair.project.sql("SHOW FLOWS")[0]["state"] == "FAILED"
    pair.assert_mirrored("SELECT id FROM items WHERE id < 4", columns="id")
    pair.assert_mirrored("SELECT id FROM other", "other", "id")

    define(limit=1000)
    assert pair.sync()["written"] == 2
    assert pair.states() == {"items": STREAMING, "other": STREAMING}
    assert pair.shown()["error"] is None
    assert pair.project.sql("SHOW FLOWS")[0]["state"] == "RUNNING"
    pair.assert_mirrored(columns="id, name, amount")


def test_a_table_that_fails_in_its_copy_does_not_hold_up_the_others(pair):
    pair.execute("UPDATE items SET amount = 500 WHERE id = 2")
    pair.define("VALIDATIONS = ('small')", pair.listing("items", "other"), SMALL.format(100))
    pair.run(status=1)
    assert pair.states() == {"items": FAILED, "other": STREAMING}
    pair.assert_mirrored("SELECT * FROM other", "other")

    pair.execute("DELETE FROM items WHERE id = 1")
    pair.define("VALIDATIONS = ('small')", pair.listing("items", "other"), SMALL.format(1000))
    pair.sync()
    pair.assert_mirrored()


def test_a_running_flow_shows_a_failure_and_recovers_when_its_logic_is_mended(pair):
    pair.define("VALIDATIONS = ('small')", pair.listing("items", "other"), SMALL.format(100))
    pair.sync()
    with pair.project.running() as weir:
        pair.execute("INSERT INTO items VALUES (4, 'large', 500)")
        pair.wait_for_state(FAILED)
        pair.execute("DELETE FROM items WHERE id = 1; DELETE FROM other WHERE id = 1")
        pair.wait_until_mirrored("SELECT * FROM other", "other")

        pair.project.sql(SMALL.format(1000).replace("CREATE", "CREATE OR REPLACE"))
        pair.wait_until_mirrored()
        pair.wait_for_state(STREAMING)
        assert weir.stop() == 0


def test_a_failed_table_is_tried_again_by_itself(pair):
    pair.define(options=pair.listing("items", "other"))
    pair.sync()
    table, elsewhere = pair.project.table("items"), pair.project.folder / "elsewhere"
    table.rename(elsewhere)
    with pair.project.running() as weir:
        pair.execute("DELETE FROM items WHERE id = 1; DELETE FROM other WHERE id = 1")
        pair.wait_for_state(FAILED)
        pair.wait_until_mirrored("SELECT * FROM other", "other")

        elsewhere.replace(table)
        pair.wait_until_mirrored()
        pair.wait_for_state(STREAMING)
        assert weir.stop() == 0


def test_a_table_that_is_dropped_in_the_source_fails_alone_and_its_destination_stays(pair):
    pair.define(options=pair.listing("items", "other"))
    pair.sync()
    before = pair.project.rows("items")
    pair.execute("DROP TABLE items")
    pair.execute("DELETE FROM other WHERE id = 1")

    assert f"{pair.SCHEMA}.items" in pair.run(status=1)
    assert pair.states() == {"items": FAILED, "other": STREAMING}
    assert pair.project.rows("items") == before
    pair.assert_mirrored("SELECT * FROM other", "other")


def test_lost_connections_change_no_state(items):
    items.define("WRITE_MODE = 'IMMUTABLE'")
    items.sync()
    seen = set()

    def has_arrived():
        seen.add(items.shown()["state"])
        return items.project.rows("items", "SELECT max(id) FROM t") == items.query(
            "SELECT max(id) FROM items"
        )

    with items.project.running() as weir:
        for key in (4, 5):
            wait_until(items.cut_connections, "Weir is connected")
            items.execute(f"INSERT INTO items VALUES ({key}, 'new', 0)")
            wait_until(has_arrived, "the row arrives")
        assert weir.stop() == 0

    assert seen == {STREAMING}
    items.assert_mirrored(columns="id, name, amount")


def test_a_running_flow_picks_up_a_table_that_comes_to_match_its_pattern(items):
    items.define(
        options={"source.tablePattern": rf"{items.name}\..*\.items.*", "source.targetDatabase": "public"}
    )
    with items.project.running() as weir:
        items.wait_until_mirrored()
        items.add_items("items_later")
        items.wait_for_state(STREAMING, "items_later")
        items.execute("DELETE FROM items_later WHERE id = 1")
        items.wait_until_mirrored("SELECT * FROM items_later", "items_later")
        assert weir.stop() == 0


def test_the_first_copy_of_one_table_does_not_hold_up_another(pair):
    pair.grow(10000)
    pair.define(options=pair.listing("other") | THROTTLED)
    pair.sync()
    pair.define(options=pair.listing("items", "other") | THROTTLED)
    with pair.project.running(RATE="200"):
        pair.wait_for_progress()
        pair.execute("DELETE FROM other WHERE id = 1; DELETE FROM items WHERE id IN (1, 9999)")
        pair.wait_until_mirrored("SELECT * FROM other", "other")
        assert pair.states() == {"items": COPYING, "other": STREAMING}
    pair.sync()

    pair.assert_mirrored()
