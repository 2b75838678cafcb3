"""Held rows of a dataflow, whose files must give the source's table when they are applied in order."""

import pytest

from e2e.dataflows.test_actions import execute, key, on_postgres, retype, start
from e2e.operating.common import answer
from harness.dataflows import csv_rows, select

NARROW = retype("amount", "int1")
FROM_15 = [{"column-name": "amount", "filter-conditions": [{"filter-operator": "gte", "value": "15"}]}]


def changes(database, *columns):
    return [tuple(row[name] for name in ("Op", *columns)) for row in csv_rows(database.project, "items")]


@on_postgres
@pytest.mark.parametrize("later", ["UPDATE items SET amount = 5 WHERE id = 3", "TRUNCATE items"])
def test_a_later_change_supersedes_a_held_row(items, later):
    start(items, NARROW, DataFormat="csv")
    execute(items, "UPDATE items SET amount = 999 WHERE id = 3")
    execute(items, later)
    before = changes(items, "id", "amount")
    assert answer(items.project, "REPLAY QUARANTINE items SET amount = 100").startswith("0 replayed")
    assert [entry["state"] for entry in items.quarantined()] == ["superseded"]
    assert changes(items, "id", "amount") == before


@on_postgres
def test_a_copied_row_is_replayed_as_a_change(items):
    items.execute("UPDATE items SET amount = 999 WHERE id = 3")
    start(items, NARROW, DataFormat="csv")
    execute(items, "DELETE FROM items WHERE id = 1")
    items.project.sql("REPLAY QUARANTINE items SET amount = 100")
    assert changes(items, "id") == [("I", "1"), ("I", "2"), ("D", "1"), ("I", "3")]


@on_postgres
def test_a_repair_may_take_a_row_out_of_the_filter(items):
    start(items, select("%", "%", filters=FROM_15), NARROW, DataFormat="csv")
    execute(items, "UPDATE items SET amount = 999 WHERE id < 3")
    items.project.sql("REPLAY QUARANTINE items SET amount = 1")
    execute(items, "UPDATE items SET amount = 50 WHERE id = 1")
    assert changes(items, "id") == [("I", "2"), ("I", "3"), ("D", "2"), ("I", "1")]


@on_postgres
def test_a_full_load_that_is_restarted_holds_a_row_once(database):
    database.create_table("id int, amount int")
    database.execute("INSERT INTO items VALUES (1, 1), (2, 999)")
    start(database, NARROW, ProcessType="full-load")
    database.restart()
    database.run()
    database.project.sql("REPLAY QUARANTINE items SET amount = 100")
    assert database.project.rows("items") == [(1, 1), (2, 100)]


def test_a_change_of_a_defined_key_is_a_delete_and_an_insert(items):
    items.log_whole_rows()
    start(items, select("%", "%", filters=FROM_15), key("name"), DataFormat="csv")
    execute(
        items,
        "UPDATE items SET name = 'zwei' WHERE id = 2",
        "UPDATE items SET name = 'drei', amount = 0 WHERE id = 3",
    )
    assert changes(items, "name")[2:] == [("D", "two"), ("I", "zwei"), ("D", "three")]
