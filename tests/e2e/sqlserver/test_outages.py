"""Lost connections, deadlocks, failovers and replicas that lag."""

from itertools import dropwhile

import pytest

from harness.project import wait_until


@pytest.mark.parametrize("phase", ["snapshot", "insert"])
@pytest.mark.parametrize(
    "error", [1205, 40613, 1219, -1], ids=["deadlock", "failover", "DDL on the primary", "lost connection"]
)
def test_an_error_after_some_rows_is_retried_and_no_row_is_lost_or_repeated(database, simulate, phase, error):
    database.create_table("id int PRIMARY KEY")
    database.define("WRITE_MODE = 'IMMUTABLE'", {"flow.batchRows": 10})
    if phase == "insert":
        database.sync()
    database.execute("INSERT INTO items SELECT value FROM GENERATE_SERIES(1, 200)")
    simulate("fail_after_rows", 25)
    simulate("fail_error", error)

    assert "warning" in database.warnings()
    assert database.project.rows("items", "SELECT id, _op FROM t ORDER BY id") == [
        (key, phase) for key in range(1, 201)
    ]
    assert database.states() == {"items": "INCREMENTAL_REPLICATION"}


def test_a_running_flow_outlives_its_connections(items):
    items.define()
    with items.project.running() as weir:
        for key in (4, 5):
            items.wait_until_mirrored()
            items.cut_connections()
            items.execute(f"INSERT INTO items (id) VALUES ({key})")
        items.wait_until_mirrored()
        assert weir.stop() == 0

    assert items.states() == {"items": "INCREMENTAL_REPLICATION"}


def test_a_database_that_is_offline_for_a_while_changes_no_state(items):
    items.follow()
    with items.project.running() as weir:
        items.execute("DELETE FROM items WHERE id = 1")
        items.wait_until_mirrored()
        seen = len(weir.log)
        items.server.execute(f"ALTER DATABASE {items.name} SET OFFLINE WITH ROLLBACK IMMEDIATE")
        wait_until(lambda: weir.log[seen:].count("warning") >= 2, "the connection is tried again")
        assert items.states() == {"items": "INCREMENTAL_REPLICATION"}

        items.server.execute(f"ALTER DATABASE {items.name} SET ONLINE")
        items.reconnect()
        items.execute("DELETE FROM items WHERE id = 2")
        items.wait_until_mirrored()


def test_a_replica_that_is_behind_the_position_is_waited_for(items, simulate):
    items.follow(url=items.url_as(items.create_reader()))
    items.back_up()
    items.execute("DELETE FROM items WHERE id = 1")
    items.sync()
    simulate("replica_lag", 2)
    items.execute("DELETE FROM items WHERE id = 2")

    assert items.sync()["read"] == 0
    assert items.states() == {"items": "INCREMENTAL_REPLICATION"}
    simulate("replica_lag", 0)
    assert items.sync()["read"] == 1
    items.assert_mirrored()


def test_a_copy_from_a_lagging_replica_is_followed_by_what_it_lacked(items, simulate):
    items.define(url=items.url_as(items.create_reader()))
    simulate("replica_lag", 1)
    items.execute("DELETE FROM items WHERE id = 1; INSERT INTO items VALUES (4, 'four', 40)")
    items.sync()
    assert items.project.rows("items", "SELECT id FROM t ORDER BY id") == [(1,), (2,), (3,)]

    simulate("replica_lag", 0)
    items.sync()
    items.assert_mirrored()


def test_a_read_only_database_is_read(items):
    items.follow(url=items.url_as(items.create_reader(), ApplicationIntent="ReadOnly"))
    items.execute("DELETE FROM items WHERE id = 1")
    items.stop_capture()
    items.server.execute(f"ALTER DATABASE {items.name} SET READ_ONLY WITH ROLLBACK IMMEDIATE")
    items.reconnect()
    items.sync()

    items.assert_mirrored()


def test_a_flow_that_is_stopped_in_the_middle_of_a_result_ends_cleanly(database):
    database.execute(
        """CREATE TABLE items (id int PRIMARY KEY, body char(2000));
        INSERT INTO items SELECT value, 'x' FROM GENERATE_SERIES(1, 3000)"""
    )
    database.enable_table()
    database.define(options={"flow.batchRows": 50, "source.maxRowsPerSecond": 100})
    with database.project.running() as weir:
        wait_until(lambda: database.project.rows("items", "SELECT id FROM t"), "some rows are copied")
        assert weir.stop() == 0

    assert database.states() == {"items": "SNAPSHOT_REPLICATION"}
    database.follow()
    database.assert_mirrored()


def counts_once_filled(database, table="items"):
    """The numbers of rows that readers could see since the table first had any."""
    counts = (count for (count,) in database.in_every_version("SELECT count(*) FROM t", table))
    return set(dropwhile(lambda count: count == 0, counts))


def test_a_restarted_table_keeps_its_rows_while_its_database_is_offline(items, database_on):
    other = database_on(items.server)
    other.create_table("id int PRIMARY KEY, n int")
    other.execute("INSERT INTO items VALUES (1, 1), (2, 2)")
    other.wait_for_capture()
    items.follow(options={"source.tables": f"dbo.items, {other.name}.dbo.items"})
    items.restart(f"{other.name}.dbo.items")
    table = f"{other.name}_dbo.items"
    items.execute(f"ALTER DATABASE {other.name} SET OFFLINE WITH ROLLBACK IMMEDIATE")
    with items.project.running():
        try:
            items.execute("DELETE FROM items WHERE id = 1")
            items.wait_until_mirrored(table=f"{items.name}_dbo.items")
        finally:
            items.execute(f"ALTER DATABASE {other.name} SET ONLINE")
            other.reconnect()
        other.execute("UPDATE items SET n = 0")
        other.wait_until_mirrored(table=table)
    items.sync()

    assert counts_once_filled(other, table) == {2}


def test_a_restarted_table_keeps_its_rows_while_a_replica_is_behind(items, simulate):
    url = items.url_as(items.create_reader())
    items.back_up()
    items.execute("INSERT INTO items VALUES (4, 'four', 40)")
    items.follow(url=url)
    items.restart()
    simulate("replica_lag", 2)
    with items.project.running():
        wait_until(lambda: items.shown()["warning"], "the table waits for the replica")
        simulate("replica_lag", 0)
        items.execute("UPDATE items SET amount = 0")
        items.wait_until_mirrored()
    items.sync()

    assert counts_once_filled(items) == {4}
