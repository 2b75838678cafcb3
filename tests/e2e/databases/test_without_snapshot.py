"""'source.snapshot' = 'false' skips a table's first copy."""

import pytest

from harness.journals import history

SKIP = {"source.snapshot": "false"}


@pytest.mark.parametrize("position", [None, "latest"])
def test_only_changes_after_the_start_arrive(items, position):
    items.define(options=SKIP | {"source.startingPosition": position})
    assert items.sync()["read"] == 0
    assert items.states() == {"items": "INCREMENTAL_REPLICATION"}

    items.execute("INSERT INTO items VALUES (4, 'four', 40)")
    items.execute("UPDATE items SET amount = 21 WHERE id = 2; DELETE FROM items WHERE id = 3")
    items.sync()

    assert items.project.rows("items") == [(2, "two", 21), (4, "four", 40)]
    assert history(items.project) == [("insert", 4), ("update", 2), ("delete", 3)]


def test_a_table_that_is_added_later_starts_from_then(pair):
    for key, tables in [(4, ["items"]), (5, ["items", "other"])]:
        pair.define(options=SKIP | pair.listing(*tables))
        pair.sync()
        pair.execute(f"INSERT INTO items VALUES ({key}, '', 0); INSERT INTO other VALUES ({key}, '', 0)")
    pair.sync()

    assert pair.project.rows("items") == [(4, "", 0), (5, "", 0)]
    assert pair.project.rows("other") == [(5, "", 0)]


def test_a_restart_copies_all_the_same(items):
    items.define(options=SKIP)
    items.sync()
    items.restart()
    items.sync()

    items.assert_mirrored()


@pytest.mark.parametrize("database", ["sqlserver"], indirect=True)
def test_the_earliest_position_gives_every_change_that_the_source_has_kept(items):
    items.execute("DELETE FROM items WHERE id = 1")
    items.define(options=SKIP | {"source.startingPosition": "earliest"})
    items.sync()

    assert history(items.project) == [("insert", 1), ("insert", 2), ("insert", 3), ("delete", 1)]
    items.assert_mirrored()


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_the_earliest_position_is_refused_where_nothing_is_kept(items):
    items.define(options=SKIP | {"source.startingPosition": "earliest"})

    assert "earliest" in items.run(status=1)
    assert items.slots() == []


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"source.snapshot": "never"}, "source.snapshot"),
        (SKIP | {"source.startingPosition": "lastest"}, "latest"),
    ],
    ids=["snapshot", "position"],
)
def test_a_mistake_is_reported_with_its_place(items, options, named):
    items.define(options=options)
    said = items.project.weir("check", status=1).stderr

    assert named in said and "project.sql:" in said
