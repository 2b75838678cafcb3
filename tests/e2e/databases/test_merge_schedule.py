"""With `flow.mergeSchedule`, changes reach the journal at once and the table only inside the window."""

import signal
from datetime import UTC, datetime, timedelta

import pytest

from harness import delta_log
from harness.flows import counts
from harness.journals import history, shown
from harness.project import wait_until

ALWAYS = "* * * * * ?"
BEFORE = [(1, "one", 10), (2, "two", 20), (3, "three", 30)]


def in_hours(*offsets):
    """A schedule for the whole of some hours, counted from the present one in UTC."""
    return f"* * {','.join(str((datetime.now(UTC).hour + it) % 24) for it in offsets)} * * ?"


def define(database, schedule, clauses="", stages=""):
    database.define(clauses, {"flow.mergeSchedule": schedule}, stages)


def commits(database):
    return delta_log.commits(database.project.table("items"))


def change_and_wait_for_the_journal(database, *statements):
    """Each statement changes one row, and gets a sync of its own."""
    for statement in statements:
        count = len(history(database.project))
        database.execute(statement)
        wait_until(lambda count=count: len(history(database.project)) > count, "the journal has the change")


def test_outside_the_window_only_the_journal_is_written_and_a_single_run_merges_anyway(items):
    define(items, in_hours(12), "VALIDATIONS = ('small')", "CREATE VALIDATION small CHECK (amount < 100);")
    items.sync()
    before = commits(items)
    with items.project.running() as weir:
        change_and_wait_for_the_journal(
            items,
            "UPDATE items SET amount = 11 WHERE id = 1",
            "DELETE FROM items WHERE id = 2",
            "INSERT INTO items VALUES (4, 'large', 500)",
        )
        assert weir.stop() == 0

    assert commits(items) == before and items.quarantined() == []
    assert items.states() == {"items": "INCREMENTAL_REPLICATION"}
    assert shown(items.project, "rows, unmerged") == [(6, 3)]
    assert counts(items.project) == (3, 3, 0, 0)

    items.sync()
    assert items.project.rows("items") == [(1, "one", 11), (3, "three", 30)]
    assert [entry["record"]["id"] for entry in items.quarantined()] == [4]
    assert len(commits(items)) == len(before) + 1
    assert shown(items.project, "rows, unmerged") == [(6, 0)]
    assert counts(items.project) == (6, 5, 1, 0)


def test_the_first_copy_waits_for_the_window_too(items):
    define(items, in_hours(12))
    with items.project.running() as weir:
        wait_until(lambda: len(history(items.project)) == 3, "the journal has the copy")
        change_and_wait_for_the_journal(items, "DELETE FROM items WHERE id = 1")
        assert items.project.rows("items") == []

        define(items, ALWAYS)
        items.project.weir("apply")
        items.wait_until_mirrored()
        assert weir.stop() == 0


def test_a_window_that_opens_merges_what_waited_without_a_further_change(items):
    define(items, in_hours(12))
    items.sync()
    items.execute("DELETE FROM items WHERE id = 1")
    opening = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=3)
    define(items, f"{','.join(str((opening.second + it) % 60) for it in range(30))} * * * * ?")
    with items.project.running() as weir:
        wait_until(lambda: items.project.rows("items") == BEFORE[1:], "the window has opened", 120)
        assert weir.stop() == 0

    *_, merge = delta_log.actions(items.project.table("items"), "commitInfo")
    assert merge["timestamp"] >= opening.timestamp() * 1000


def test_the_schedule_is_in_utc_and_an_open_window_writes_only_tables_that_changed(pair):
    pair.define(options=pair.listing("items", "other") | {"flow.mergeSchedule": in_hours(0, 1)})
    pair.sync()
    before = commits(pair)
    with pair.project.running(TZ="JST-9") as weir:
        for key in (1, 2):
            pair.execute(f"DELETE FROM other WHERE id = {key}")
            pair.wait_until_mirrored("SELECT * FROM other", "other")
        assert weir.stop() == 0

    assert commits(pair) == before


@pytest.mark.parametrize("point", ["files-written", "committed", "table-published"])
def test_kills_while_changes_wait_and_while_they_merge_repeat_nothing(items, point):
    define(items, in_hours(12), "WRITE_MODE = 'IMMUTABLE'")
    items.sync()
    for key in (4, 5):
        with items.project.running() as weir:
            change_and_wait_for_the_journal(items, f"INSERT INTO items VALUES ({key}, 'new', 0)")
            weir.stop(signal.SIGKILL)
    items.sync_with_kills_at(point)

    items.assert_mirrored(columns="id, name, amount")
    assert counts(items.project) == (5, 5, 0, 0)


@pytest.mark.parametrize("journal", ["true", "false"])
def test_what_waited_is_merged_when_the_schedule_is_removed(items, journal):
    define(items, in_hours(12), "WRITE_MODE = 'IMMUTABLE'")
    items.sync()
    with items.project.running():
        change_and_wait_for_the_journal(items, "INSERT INTO items VALUES (4, 'waited', 0)")
    items.define(f"WRITE_MODE = 'IMMUTABLE' JOURNAL_ENABLED = '{journal}'")
    items.execute("INSERT INTO items VALUES (5, 'later', 0)")
    items.sync()

    items.assert_mirrored(columns="id, name, amount")


def test_a_reload_and_a_new_column_wait_for_the_window(items):
    define(items, in_hours(12))
    items.sync()
    before = commits(items)
    items.execute("DELETE FROM items WHERE id = 1")
    items.restart()
    with items.project.running() as weir:
        wait_until(lambda: history(items.project) == [("snapshot", 2), ("snapshot", 3)], "the copy is done")
        items.execute("ALTER TABLE items ADD colour int")
        items.execute("UPDATE items SET colour = 7 WHERE id = 2")
        wait_until(lambda: (7,) in history(items.project, "colour"), "the journal has the new column")
        assert weir.stop() == 0
    assert commits(items) == before

    items.sync()
    items.assert_mirrored()


def test_a_schedule_needs_the_journal(items):
    define(items, ALWAYS, "JOURNAL_ENABLED = 'false'")
    said = items.project.weir("apply", status=1).stderr

    assert "flow.mergeSchedule" in said and "JOURNAL_ENABLED" in said
