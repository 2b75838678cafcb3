"""The life of a flow's slot and publication, and a server that goes away."""

import re
import signal

import pytest

from harness.project import wait_until


def confirmed_past(database, position):
    sql = "SELECT confirmed_flush_lsn >= %s FROM pg_replication_slots WHERE database = current_database()"
    return database.value(sql, [position])


def write_elsewhere(database):
    """Writes log that no flow follows, and returns its end."""
    database.execute("CREATE TABLE IF NOT EXISTS other (n int); INSERT INTO other VALUES (1)")
    return database.value("SELECT pg_current_wal_lsn()")


def test_the_slot_advances_while_the_tables_are_idle(items):
    items.define()
    items.sync()
    versions = items.in_every_version("SELECT count(*) FROM t")
    position = write_elsewhere(items)
    items.sync()
    wait_until(lambda: confirmed_past(items, position), "a run to the end advances the slot")

    with items.project.running():
        items.server.create_database()
        position = write_elsewhere(items)
        wait_until(lambda: confirmed_past(items, position), "a running flow advances the slot")

    assert items.in_every_version("SELECT count(*) FROM t") == versions
    items.execute("INSERT INTO items VALUES (4)")
    items.sync()
    items.assert_mirrored()


@pytest.mark.parametrize("how", ["statement", "prune"])
def test_the_slot_and_the_publication_are_dropped_with_their_flow(items, how):
    items.define()
    items.sync()
    (slot,) = items.slots()
    assert re.fullmatch(r"weir_items_\w+", slot)
    assert items.publications() == [slot]

    if how == "statement":
        items.project.sql("DROP FLOW items")
    else:
        items.project.define("")
        items.project.weir("apply")
        assert items.slots() == [slot]
        items.project.weir("apply", "--prune")

    assert items.slots() == items.publications() == []
    items.assert_mirrored()


def test_a_flow_that_is_dropped_while_it_runs_leaves_nothing_behind(items):
    items.define()
    with items.project.running() as weir:
        items.wait_until_mirrored()
        items.project.sql("DROP FLOW items")
        wait_until(lambda: "was dropped" in weir.log, "the server lets go of the flow")
        assert weir.stop() == 0

    assert items.slots() == items.publications() == []


def test_dropping_a_flow_whose_source_is_out_of_reach_prints_the_sql_that_frees_it(items):
    items.define(url="${SHOP_URL}")
    items.sync(SHOP_URL=items.url())
    done = items.project.weir("sql", "DROP FLOW items", status=None, SHOP_URL=items.url(password="wrong"))

    for statement in re.findall(r"^ +((?:SELECT|DROP) .*;)$", done.stderr, re.MULTILINE):
        items.execute(statement)
    assert items.slots() == items.publications() == []


def test_flows_with_long_and_odd_names_get_slots_of_their_own(items):
    names = [f'"A flow-{"x" * 70}{end}"' for end in "12"]
    flows = (
        f"CREATE FLOW {name} SOURCE = 'shop' TABLE_NAME = 'copy{n}' WITH 'source.table' = 'public.items';"
        for n, name in enumerate(names)
    )
    items.project.define(
        f"CREATE SOURCE shop TYPE = 'postgres' WITH 'url' = '{items.url()}';{''.join(flows)}"
    )
    items.sync()
    assert len(items.slots()) == 2

    items.project.sql(f"DROP FLOW {names[0]}")
    assert len(items.slots()) == len(items.publications()) == 1


def test_a_publication_of_the_users_is_used_and_kept(items):
    items.execute('CREATE TABLE other (id int PRIMARY KEY); CREATE PUBLICATION "All mine" FOR ALL TABLES')
    items.define(options={"source.publication": "All mine"})
    items.sync()
    items.execute("INSERT INTO other VALUES (9); DELETE FROM items WHERE id = 1; TRUNCATE other")
    assert items.sync()["read"] == 1
    items.assert_mirrored()

    items.project.sql("DROP FLOW items")
    assert (items.slots(), items.publications()) == ([], ["All mine"])


@pytest.mark.parametrize("made_again", [False, True])
def test_a_lost_slot_fails_loudly(items, made_again):
    items.define()
    items.sync()
    before, (slot,) = items.project.rows("items"), items.slots()
    items.execute("DELETE FROM items WHERE id = 1")
    items.drop_slots()
    if made_again:
        items.execute("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", [slot])
    items.execute("INSERT INTO items VALUES (4)")

    for command in (["check"], ["run", "--once"], ["run", "--once"]):
        failure = items.project.weir(*command, status=1).stderr
        assert slot in failure and "CLEAN_AND_RESTART" in failure
    assert slot in items.project.sql("SHOW FLOWS")[0]["error"]
    assert items.project.rows("items") == before
    assert items.slots() == [slot] * made_again

    items.rebuild_as_advised(failure)
    items.assert_mirrored()


def test_a_slot_whose_log_was_removed_fails_loudly(items):
    items.define()
    items.sync()
    (slot,) = items.slots()

    def is_lost():
        write_elsewhere(items)
        items.execute("SELECT pg_switch_wal()")
        items.execute("CHECKPOINT")
        return (
            items.value("SELECT wal_status FROM pg_replication_slots WHERE slot_name = %s", [slot]) == "lost"
        )

    items.execute("ALTER SYSTEM SET max_slot_wal_keep_size = 0")
    try:
        items.execute("SELECT pg_reload_conf()")
        wait_until(is_lost, "Postgres gives up the slot")
    finally:
        items.execute("ALTER SYSTEM RESET max_slot_wal_keep_size")
        items.execute("SELECT pg_reload_conf()")

    failure = items.project.run_once(status=1).stderr
    assert slot in failure and "CLEAN_AND_RESTART" in failure


@pytest.mark.parametrize("damage", ["DROP PUBLICATION {}", "ALTER PUBLICATION {} DROP TABLE items"])
def test_changes_missed_by_a_damaged_publication_are_never_silently_lost(items, damage):
    items.define()
    items.sync()
    (publication,) = items.publications()
    items.execute(damage.format(publication))
    items.execute("DELETE FROM items WHERE id = 1")
    done = items.project.run_once(status=None)

    if done.returncode == 0:
        items.assert_mirrored()
    else:
        assert publication in done.stderr and "fix:" in done.stderr


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGQUIT], ids=["shutdown", "crash"])
def test_a_running_flow_carries_on_after_the_server_restarts(items, how):
    def wait_for_each_row_once():
        expected = items.query("SELECT id FROM items ORDER BY id")
        wait_until(lambda: items.project.rows("items", "SELECT id FROM t ORDER BY id") == expected, "in step")

    items.define("WRITE_MODE = 'IMMUTABLE'")
    with items.project.running() as weir:
        wait_for_each_row_once()
        items.execute("INSERT INTO items VALUES (4)")
        wait_for_each_row_once()
        items.execute("INSERT INTO items VALUES (5)")
        items.server.restart(how)
        items.reconnect()
        items.execute("INSERT INTO items VALUES (6)")
        wait_for_each_row_once()
        assert weir.stop() == 0

    assert items.project.sql("SHOW FLOWS")[0]["error"] is None


def test_a_snapshot_carries_on_after_its_connections_are_cut(items):
    items.execute("INSERT INTO items SELECT n, repeat('x', 200), n FROM generate_series(4, 8000) n")
    items.define("WRITE_MODE = 'IMMUTABLE'", {"source.maxRowsPerSecond": 5000, "flow.batchRows": 200})
    with items.project.running() as weir:
        wait_until(lambda: items.project.rows("items", "FROM t LIMIT 1"), "the snapshot is under way")
        items.execute(
            """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
            WHERE datname = current_database() AND pid <> pg_backend_pid()"""
        )
        wait_until(lambda: items.project.rows("items", "SELECT count(*) >= 8000 FROM t")[0][0], "it is done")
        assert weir.stop() == 0

    items.assert_mirrored(columns="id, name, amount")


def test_timeouts_set_for_the_database_do_not_break_a_slow_flow(items):
    items.execute("INSERT INTO items SELECT n, repeat('x', 200), n FROM generate_series(4, 4000) n")
    for setting in ("statement", "idle_in_transaction_session", "idle_session", "wal_sender"):
        items.execute(f"ALTER DATABASE {items.name} SET {setting}_timeout = '200ms'")
    items.define(options={"source.maxRowsPerSecond": 4000, "flow.batchRows": 200})
    items.sync()
    items.execute("UPDATE items SET amount = 0")
    items.sync()
    items.execute(f"ALTER DATABASE {items.name} RESET ALL")

    items.assert_mirrored()
