"""REPLAY, DISCARD and PURGE in flows from databases, with their many tables, journals and schedules."""

from contextlib import ExitStack
from datetime import UTC, datetime

import pytest

from e2e.operating.common import alter, refusal, replay, serving, traces
from harness.journals import history, replayed, shown
from harness.project import wait_until

SMALL = "CREATE VALIDATION small CHECK (amount < 100);"
CHECKED = "VALIDATIONS = ('small')"
REPAIR = "SET amount = amount / 100"
SECRET = "zz-secret-9c1e"

on_postgres = pytest.mark.parametrize("database", ["postgres"], indirect=True)


def amounts(database, table="items"):
    return database.project.rows(table, "SELECT id, amount FROM t ORDER BY ALL")


def states(database):
    return [entry["state"] for entry in database.quarantined()]


def test_each_row_returns_to_its_own_table_and_journal(pair):
    pair.execute("UPDATE items SET amount = 100 WHERE id = 1")
    pair.define(CHECKED, pair.listing("items", "other"), SMALL)
    pair.sync()
    pair.execute("UPDATE items SET amount = 200 WHERE id = 2; UPDATE other SET amount = id * 1000")
    pair.execute("DELETE FROM other WHERE id = 2")
    pair.sync()
    held = {(it["source_table"], it["record"]["id"]): it["position"] for it in pair.quarantined("held")}

    pair.project.sql("DISCARD QUARANTINE items WHERE source_table LIKE '%other' AND key ->> 'id' = '3'")
    assert replay(pair.project, "SET amount = amount / 100 + 1") == (3, 0, 0)
    assert amounts(pair) == [(1, 2), (2, 3), (3, 30)]
    assert amounts(pair, "other") == [(1, 11), (3, 30)]
    for table, expected in [
        ("items", [("repair", 1), ("repair", 2)]),
        ("other", [("discard", 3), ("repair", 1)]),
    ]:
        positioned = [(op, key, held[pair.full_name(table), key]) for op, key in expected]
        assert history(pair.project, "_op, id, _position", table)[-2:] == positioned
    assert replayed(pair.project, "id, amount") == amounts(pair)

    pair.execute("UPDATE items SET amount = 5; UPDATE other SET amount = 5")
    pair.sync()
    pair.assert_mirrored()
    pair.assert_mirrored("SELECT * FROM other", "other")


@on_postgres
def test_a_repair_that_names_a_column_of_one_table_leaves_the_rows_of_another_held(items):
    items.create_table("id int PRIMARY KEY, amount int, colour text", "paints")
    items.execute("INSERT INTO paints VALUES (1, 100, 'red'); UPDATE items SET amount = 100 WHERE id = 1")
    items.define(CHECKED, items.listing("items", "paints"), SMALL)
    items.sync()

    assert replay(items.project, "SET amount = 1, colour = 'blue' WHERE source_table LIKE '%paints'") == (
        1,
        0,
        0,
    )
    assert items.project.rows("paints") == [(1, 1, "blue")]
    assert [it["source_table"] for it in items.quarantined("held")] == [items.full_name()]


def test_changes_that_wait_for_their_window_are_merged_first(items):
    closed = f"* * {(datetime.now(UTC).hour + 12) % 24} * * ?"
    items.execute("UPDATE items SET amount = id * 100")
    items.define(CHECKED, {"flow.mergeSchedule": closed}, SMALL)
    items.sync()

    def capture(statement):
        count = len(history(items.project))
        items.execute(statement)
        wait_until(lambda: len(history(items.project)) > count, "the journal has the change")

    with serving(items.project):
        capture("DELETE FROM items WHERE id = 1")
        capture("UPDATE items SET amount = 22 WHERE id = 2")
        assert replay(items.project, REPAIR)[:2] == (1, 0)
        assert (amounts(items), states(items)) == (
            [(2, 22), (3, 3)],
            ["superseded", "superseded", "replayed"],
        )
        assert shown(items.project, "unmerged") == [(0,)]

        capture(f"INSERT INTO items VALUES (4, '{SECRET}', 4)")
    items.project.sql("PURGE items KEY (4)")
    items.sync()
    assert (amounts(items), traces(items.project, SECRET)) == ([(2, 22), (3, 3)], [])


def test_a_reload_supersedes_the_rows_held_before_it(items):
    items.execute("UPDATE items SET amount = id * 100 WHERE id < 3")
    items.define(CHECKED, stages=SMALL)
    items.sync()
    items.execute("DELETE FROM items WHERE id = 1")
    items.restart()
    items.sync()

    assert replay(items.project, REPAIR)[0] == 1
    assert amounts(items) == [(2, 2), (3, 30)]


VALUES = {
    "postgres": {
        "numeric(38,9)": "99999999999999999999999999999.999999999",
        "numeric": "1.500",
        "real": "'NaN'",
        "float8": "'-0'",
        "bytea": r"'\x00ff'",
        "timestamptz": "'0001-01-01 00:00:00.000001+00'",
        "jsonb": """'{"a": 1.10}'""",
        "json": "'null'",
        "interval": "'1 year -3 days'",
        "text[]": """'{"",NULL,"NULL"}'""",
        "bytea[]": r"ARRAY['\xff'::bytea]",
    },
    "sqlserver": {
        "decimal(38,9)": "99999999999999999999999999999.999999999",
        "money": "-922337203685477.5808",
        "real": "0.1",
        "bit": "1",
        "varbinary(10)": "0x00FF",
        "datetime2(6)": "'9999-12-31 23:59:59.999999'",
        "datetimeoffset(3)": "'2024-02-29 01:02:03.004 +05:45'",
        "time(7)": "'23:59:59.9999999'",
        "uniqueidentifier": "'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'",
        "nvarchar(max)": "N'\"é🐎 '",
    },
}


def test_a_replayed_row_has_the_values_of_one_that_was_never_held(database):
    values = VALUES[database.TYPE]
    columns = ", ".join(f"c{number} {kind}" for number, kind in enumerate(values))
    database.create_table(f"id int PRIMARY KEY, amount int, {columns}")
    database.define(CHECKED, stages=SMALL)
    for key, amount in enumerate([1, 100, 100]):
        database.execute(f"INSERT INTO items VALUES ({key}, {amount}, {', '.join(values.values())})")
        if key:
            database.sync()

    assert replay(database.project, REPAIR) == (2, 0, 0)
    direct, *held = database.project.rows("items", "SELECT COLUMNS(* EXCLUDE (id))::TEXT FROM t ORDER BY id")
    assert held == [direct, direct] and None not in direct


def test_a_value_that_the_lake_cannot_take_stays_held_until_it_is_set(database):
    database.create_table(f"id int PRIMARY KEY, amount int, odd {database.UNFIT_TYPE}")
    database.execute(f"INSERT INTO items VALUES (1, 10, {database.UNFIT_VALUE})")
    database.define()
    database.sync()

    assert replay(database.project) == replay(database.project, "SET odd = odd") == (0, 1, 0)
    assert replay(database.project, "SET odd = NULL") == (1, 0, 0)
    assert database.project.rows("items") == [(1, 10, None)]


def test_a_purge_names_its_table_and_leaves_the_same_key_in_the_others(pair):
    pair.execute(f"UPDATE other SET name = '{SECRET}' WHERE id = 2")
    pair.define(CHECKED, pair.listing("items", "other"), SMALL)
    pair.sync()
    pair.execute("ALTER TABLE other ADD colour int")
    pair.execute("UPDATE other SET amount = 200 WHERE id = 2; UPDATE items SET amount = 200 WHERE id = 2")
    pair.sync()
    assert "TABLE" in refusal(pair.project, "PURGE items KEY (2)")
    assert "absent" in refusal(pair.project, "PURGE items TABLE absent KEY (2)")

    with serving(pair.project):
        pair.project.sql("PURGE items TABLE other KEY (id = 2)")
        assert traces(pair.project, SECRET) == []
        assert amounts(pair, "other") == [(1, 10), (3, 30)]
        assert amounts(pair) == [(1, 10), (2, 20), (3, 30)]
        assert [entry["source_table"] for entry in pair.quarantined()] == [pair.full_name()]

        pair.execute("UPDATE other SET name = 'back', amount = 2 WHERE id = 2")
        pair.wait_until_mirrored("SELECT * FROM other", "other")


@on_postgres
@pytest.mark.parametrize("with_server", [True, False], ids=["server", "no server"])
def test_the_statements_work_while_the_source_is_down(items, with_server):
    items.execute("UPDATE items SET amount = id * 100 WHERE id < 3")
    items.define(CHECKED, stages=SMALL)
    items.sync()
    with ExitStack() as stack:
        if with_server:
            stack.enter_context(serving(items.project))
        items.server.stop()
        stack.callback(items.server.start)

        assert replay(items.project, f"{REPAIR} WHERE key ->> 'id' = '1'") == (1, 0, 0)
        items.project.sql("DISCARD QUARANTINE items; PURGE items KEY (3)")
        assert (amounts(items), states(items)) == ([(1, 1)], ["replayed", "discarded"])
        alter(items.project, "STATE = PAUSE")


@on_postgres
def test_a_large_value_of_a_version_that_was_given_up_is_not_taken_from_the_table(items):
    items.execute("ALTER TABLE items ALTER name TYPE text, ALTER name SET STORAGE EXTERNAL")
    items.execute("UPDATE items SET name = repeat('a', 9000)")
    items.define(CHECKED, {"flow.quarantine.retention": "0 seconds"}, SMALL)
    items.sync()
    items.execute("UPDATE items SET name = repeat('b', 9000), amount = 100 WHERE id < 3")
    items.sync()
    items.project.sql("DISCARD QUARANTINE items WHERE key ->> 'id' = '1'")
    assert replay(items.project, "SET id = 20, amount = 1") == (1, 0, 0)
    items.sync()
    assert items.quarantined() == []

    for amount in (5, 6):
        items.execute(f"UPDATE items SET amount = {amount}")
        items.sync()
    initials = items.project.rows("items", "SELECT id, name[1] FROM t ORDER BY id")
    assert initials == [(1, "b"), (2, "b"), (3, "a"), (20, "b")]


@on_postgres
def test_a_row_of_a_copy_that_started_over_is_replayed_once(items):
    items.execute("INSERT INTO items SELECT n, repeat('x', 200), 0 FROM generate_series(4, 3000) n")
    items.execute("UPDATE items SET amount = 100 WHERE id = 1")
    items.execute("CLUSTER items USING items_pkey")
    throttled = {"flow.batchRows": 100, "source.maxRowsPerSecond": "${RATE}", "source.snapshotParallelism": 1}
    items.define(f"{CHECKED} WRITE_MODE = 'IMMUTABLE'", throttled, SMALL)
    items.project.environment["RATE"] = "0"
    with items.project.running(RATE="500"):
        wait_until(lambda: items.project.rows("quarantine.items"), "the row is held")
    items.execute("VACUUM FULL items")
    items.sync()

    assert states(items) == ["superseded", "held"]
    assert replay(items.project, REPAIR) == (1, 0, 0)
    items.assert_mirrored("SELECT id FROM items", columns="id")
