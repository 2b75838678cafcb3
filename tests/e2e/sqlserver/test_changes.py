"""Reading the change tables, and noticing when they no longer tell the whole story."""

import re
from zoneinfo import ZoneInfo

import pytest

from harness import delta_log
from harness.project import wait_until

APPEND = "WRITE_MODE = 'IMMUTABLE'"
CHANGES = "FROM t WHERE _op <> 'snapshot' ORDER BY _position"
FOLLOWING = {"items": "INCREMENTAL_REPLICATION"}


def test_each_change_is_appended_once_in_order_with_its_commit_lsn(items):
    items.follow(APPEND)
    items.execute(
        """INSERT INTO items VALUES (4, 'four', 40); UPDATE items SET amount = NULL WHERE id = 1;
        BEGIN TRANSACTION; DELETE FROM items; ROLLBACK;
        UPDATE items SET id = 9 WHERE id = 3; DELETE FROM items WHERE id = 2"""
    )
    assert items.sync()["read"] == 5
    assert items.sync()["read"] == 0

    assert items.project.rows("items", f"SELECT _op, id, name, amount {CHANGES}") == [
        ("insert", 4, "four", 40),
        ("update", 1, "one", None),
        ("delete", 3, "three", 30),
        ("insert", 9, "three", 30),
        ("delete", 2, "two", 20),
    ]
    positions = [position for (position,) in items.project.rows("items", f"SELECT _position {CHANGES}")]
    assert all(re.fullmatch(r"[0-9A-F]{8}:[0-9A-F]{8}:[0-9A-F]{4}:\d{10}", it) for it in positions)
    assert len(set(positions)) == 5
    assert [(bytes.fromhex(it[:22].replace(":", "")),) for it in positions] == items.query(
        "SELECT __$start_lsn FROM cdc.dbo_items_CT WHERE __$operation <> 3 ORDER BY __$start_lsn"
    )


@pytest.mark.parametrize(
    "reading",
    [{}, {"falling_seqval": 1}, {"command_id": 1}, {"command_id": 2}],
    ids=["usual", "falling seqval", "no command id", "NULL command id"],
)
def test_a_transaction_of_many_pages_arrives_whole_and_once_despite_a_kill(database, reading):
    database.read_as(**reading)
    database.create_table("id int PRIMARY KEY, n int")
    database.follow(APPEND, {"flow.batchRows": 7, "flow.syncIntervalMs": 0})
    database.execute(
        """INSERT INTO items SELECT value, 0 FROM GENERATE_SERIES(1, 301);
        UPDATE items SET n = 1; DELETE FROM items"""
    )
    database.kill_at("committed")
    database.sync()

    assert database.project.rows("items", "SELECT _op, id FROM t ORDER BY ALL") == [
        (operation, key) for operation in ("delete", "insert", "update") for key in range(1, 302)
    ]
    assert set(database.in_every_version("SELECT count(*) % 301 FROM t")) == {(0,)}


def test_a_table_never_shows_part_of_a_transaction(database):
    database.create_table("id int PRIMARY KEY, balance int")
    database.execute("INSERT INTO items SELECT value, 0 FROM GENERATE_SERIES(1, 20)")
    database.follow(options={"flow.batchRows": 3, "flow.syncIntervalMs": 0})
    for amount in range(1, 9):
        database.execute(
            f"""BEGIN TRANSACTION; UPDATE items SET balance = balance + {amount} WHERE id <= 10;
            UPDATE items SET balance = balance - {amount} WHERE id > 10; COMMIT"""
        )
    database.sync()

    database.assert_mirrored()
    assert set(database.in_every_version("SELECT coalesce(sum(balance), 0) FROM t")) == {(0,)}


def test_lagging_capture_is_followed(items):
    items.delay_capture(1)
    items.define()
    with items.project.running():
        for key in (4, 5):
            items.execute(f"INSERT INTO items (id) VALUES ({key}); UPDATE items SET amount = {key}")
            items.wait_until_mirrored()


def test_a_delete_needs_only_its_key(database, simulate):
    simulate("null_bits_in_deletes")
    database.create_table("id int PRIMARY KEY, flag bit NOT NULL, legacy text NOT NULL")
    database.execute("INSERT INTO items VALUES (1, 1, 'a'), (2, 0, 'b')")
    database.follow()
    database.execute("DELETE FROM items WHERE id = 1")
    database.sync()

    assert database.project.rows("items") == [(2, False, "b")]
    assert database.quarantined() == []


@pytest.mark.parametrize("captured", [0, 1], ids=["no rows", "rows without a change"])
def test_an_update_of_uncaptured_columns_changes_nothing(database, captured):
    database.read_as(capture_idle_updates=captured)
    database.create_table(
        "id int PRIMARY KEY, body varchar(max), secret int", captured_column_list="id, body"
    )
    database.execute("INSERT INTO items VALUES (1, 'kept', 0)")
    database.follow()
    database.execute("UPDATE items SET secret = 1")
    database.sync()

    assert database.project.rows("items") == [(1, "kept")]


def assert_stopped_until_restarted(database, *words):
    before = database.project.rows("items")
    for _ in range(2):
        failure = database.failure()
        assert all(word in failure for word in ("dbo.items", "RESTART TABLE", *words)), failure
    shown = database.shown()
    assert shown["state"] == "FAILED" and all(word in shown["error"] for word in words)
    assert database.project.rows("items") == before

    database.restart()
    database.sync()
    database.execute("INSERT INTO items (id) VALUES (99)")
    database.sync()
    database.assert_mirrored()
    assert database.states() == FOLLOWING


def test_retention_that_passed_the_position_stops_the_table(followed):
    followed.execute("DELETE FROM items WHERE id = 1; DELETE FROM items WHERE id = 2")
    followed.clean_up()

    assert_stopped_until_restarted(followed, "retention")


def test_the_clean_up_job_stops_a_table_that_was_left_for_days(followed, simulate):
    followed.execute("DELETE FROM items WHERE id = 1")
    simulate("clock_minutes", 4 * 24 * 60)
    followed.execute("DELETE FROM items WHERE id = 2")
    followed.call("sys.sp_cdc_start_job", job_type="cleanup")

    assert_stopped_until_restarted(followed, "retention")


def test_clean_up_of_what_was_read_is_harmless(followed):
    followed.execute("DELETE FROM items WHERE id = 1; DELETE FROM items WHERE id = 2")
    followed.sync()
    followed.clean_up()
    followed.execute("INSERT INTO items (id) VALUES (4)")

    assert followed.sync()["read"] == 1
    followed.assert_mirrored()


def test_an_idle_table_keeps_ahead_of_the_clean_up(followed):
    followed.create_table("id int PRIMARY KEY", "busy")
    versions = len(delta_log.commits(followed.project.table("items")))
    followed.execute("INSERT INTO busy VALUES (1); INSERT INTO busy VALUES (2)")
    followed.sync()
    assert len(delta_log.commits(followed.project.table("items"))) == versions

    followed.clean_up()
    followed.execute("DELETE FROM items WHERE id = 1")
    followed.sync()
    followed.assert_mirrored()


def test_clean_up_in_the_middle_of_a_read_never_leaves_a_silent_gap(database):
    database.create_table("id int PRIMARY KEY")
    database.follow(options={"flow.batchRows": 1, "source.maxRowsPerSecond": 100})
    database.execute(";".join(f"INSERT INTO items VALUES ({key})" for key in range(200)))
    with database.project.running():
        wait_until(lambda: database.project.rows("items"), "the first changes arrive")
        database.clean_up()
        wait_until(
            lambda: (199,) in database.project.rows("items") or database.states() == {"items": "FAILED"},
            "the table fails or catches up",
        )

    rows = database.project.rows("items")
    assert rows == [(key,) for key in range(len(rows))]


@pytest.mark.parametrize("name", ["dbo_items", "renewed"])
def test_a_replaced_instance_stops_the_table(followed, name):
    followed.execute("DELETE FROM items WHERE id = 1")
    followed.disable_table()
    followed.execute("DELETE FROM items WHERE id = 2")
    followed.enable_table(capture_instance=name)
    followed.execute("INSERT INTO items (id) VALUES (4)")

    assert_stopped_until_restarted(followed, "dbo_items")


@pytest.mark.parametrize("scope", ["table", "database"])
def test_a_vanished_instance_stops_the_table_even_after_it_returns(followed, scope):
    if scope == "table":
        followed.disable_table()
    else:
        followed.call("sys.sp_cdc_disable_db")
    followed.execute("DELETE FROM items WHERE id = 1")
    assert "dbo.items" in followed.failure()
    assert followed.states() == {"items": "FAILED"}

    if scope == "database":
        followed.call("sys.sp_cdc_enable_db")
    followed.enable_table()
    assert_stopped_until_restarted(followed)


@pytest.mark.parametrize("writes", [0, 20], ids=["behind the position", "past it again"])
@pytest.mark.parametrize("user", ["administrator", "reader"])
def test_a_restored_database_stops_the_table(items, user, writes):
    items.follow(url=items.url_as(items.create_reader()) if user == "reader" else None)
    items.back_up()
    items.execute("DELETE FROM items WHERE id = 1")
    items.sync()
    items.restore()
    for key in range(writes):
        items.execute(f"INSERT INTO items (id) VALUES ({key + 10})")

    assert_stopped_until_restarted(items, "restored")


def test_a_restore_is_noticed_by_a_user_who_cannot_see_the_recovery_fork(items):
    user = items.create_reader()
    items.server.execute(f"DENY VIEW ANY DATABASE TO {user}")
    items.follow(url=items.url_as(user))
    items.back_up()
    items.execute("DELETE FROM items WHERE id = 1")
    items.sync()
    items.restore()
    for key in range(20):
        items.execute(f"INSERT INTO items (id) VALUES ({key + 10})")

    assert_stopped_until_restarted(items, "restored")


def test_a_stopped_capture_job_is_a_warning_that_ends_when_it_runs_again(items, simulate):
    items.execute("DELETE FROM items WHERE id = 1")
    items.follow(url=items.url_as(items.create_reader()))
    items.stop_capture()
    items.execute("DELETE FROM items WHERE id = 2")
    simulate("clock_minutes", 30)

    assert "capture job" in items.warnings()
    shown = items.shown()
    assert shown["state"] == FOLLOWING["items"] and "capture job" in shown["warning"]

    items.start_capture()
    items.execute("INSERT INTO items (id) VALUES (4)")
    assert "capture job" not in items.warnings()
    assert items.shown()["warning"] is None
    items.assert_mirrored()


def test_an_idle_database_is_not_mistaken_for_stopped_capture(followed, simulate):
    before = followed.max_lsn()
    simulate("clock_minutes", 30)
    wait_until(lambda: followed.max_lsn() != before, "capture notes that the database is idle")

    assert "capture job" not in followed.warnings()


@pytest.mark.parametrize("offset", [-480, 345])
def test_the_servers_zone_is_not_mistaken_for_stopped_capture(database, simulate, offset):
    simulate("utc_offset", offset)
    database.create_table("id int PRIMARY KEY")
    database.follow()
    database.execute("INSERT INTO items VALUES (1)")

    assert "capture job" not in database.warnings()
    assert 0 <= database.shown()["lag"] < 3600


def commit_times(database):
    """What SQL Server says of each change, in the server's local time."""
    database.wait_for_capture()
    times = "SELECT sys.fn_cdc_map_lsn_to_time(__$start_lsn) FROM cdc.dbo_items_CT ORDER BY __$start_lsn"
    return [time for (time,) in database.query(times)]


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kathmandu", "America/New_York"])
def test_commit_times_are_read_in_the_named_zone_with_the_offset_of_their_day(items, simulate, zone):
    items.follow(APPEND, {"source.timezone": zone})
    for key in (1, 2, 3):
        simulate("clock_minutes", key * 120 * 24 * 60)
        # At noon no zone changes its clocks.
        hour = items.value("SELECT GETDATE()").hour
        simulate("clock_minutes", (key * 120 * 24 + 12 - hour) * 60)
        items.execute(f"DELETE FROM items WHERE id = {key}")
    items.sync()

    expected = [(time.replace(tzinfo=ZoneInfo(zone)),) for time in commit_times(items)]
    assert items.project.rows("items", f"SELECT _commit_time {CHANGES}") == expected


def test_an_unknown_zone_is_refused(items):
    items.define(options={"source.timezone": "Mars/Olympus"})

    assert "Mars/Olympus" in items.project.weir("check", status=1).stderr


def test_a_clock_that_goes_back_does_not_reorder_changes(followed, simulate):
    for minutes, amount in [(0, 1), (-60, 2), (-120, 3)]:
        simulate("clock_minutes", minutes)
        followed.execute(f"UPDATE items SET amount = {amount}")
        if amount != 1:
            followed.sync()
            followed.assert_mirrored()
