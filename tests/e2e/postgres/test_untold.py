"""Changes that the stream leaves out, and those that it carries but are not the table's."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.postgres import Postgres
from harness.project import wait_until

APPEND = "WRITE_MODE = 'IMMUTABLE'"
MINE = {"source.publication": "mine"}
PARTITIONED = """CREATE TABLE items (id int PRIMARY KEY) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (10);
    CREATE TABLE high PARTITION OF items FOR VALUES FROM (10) TO (20);
    INSERT INTO items VALUES (1), (11)"""
NEW_PARTITION = "CREATE TABLE newest PARTITION OF items FOR VALUES FROM (20) TO (30)"
SWAP = """CREATE TABLE fresh (LIKE items INCLUDING ALL); INSERT INTO fresh TABLE items;
    ALTER TABLE items RENAME TO retired; ALTER TABLE fresh RENAME TO items"""


def ids(database, table="items"):
    return [key for (key,) in database.project.rows(table, "SELECT id FROM t ORDER BY id")]


@pytest.mark.parametrize("noticed", [True, False], ids=["after a failed run", "between runs"])
@pytest.mark.parametrize(
    ("damage", "repair"),
    [
        ("DROP TABLE items", "ADD TABLE items"),
        ("SET (publish = 'insert')", "SET (publish = 'insert, update, delete, truncate')"),
    ],
    ids=["table", "operations"],
)
def test_what_a_publication_left_out_arrives_once_it_is_mended(items, damage, repair, noticed):
    items.execute("CREATE PUBLICATION mine FOR TABLE items")
    items.define(options=MINE)
    items.sync()
    items.execute(f"ALTER PUBLICATION mine {damage}")
    items.execute("INSERT INTO items VALUES (4); DELETE FROM items WHERE id = 1")
    if noticed:
        assert "ALTER PUBLICATION" in items.project.run_once(status=1).stderr
    items.execute(f"ALTER PUBLICATION mine {repair}")
    items.sync()

    items.assert_mirrored()


def test_a_partition_that_was_changed_while_detached_is_copied_again(database):
    database.execute(PARTITIONED)
    database.define()
    database.sync()
    database.execute("ALTER TABLE items DETACH PARTITION low")
    database.execute("DELETE FROM low; INSERT INTO low VALUES (2)")
    database.execute("ALTER TABLE items ATTACH PARTITION low FOR VALUES FROM (0) TO (10)")
    database.sync()

    assert ids(database) == [2, 11]


def test_an_append_only_table_has_the_rows_of_a_partition_that_came_and_went(database):
    database.execute(PARTITIONED)
    database.define(APPEND)
    database.sync()
    for statement in (NEW_PARTITION, "INSERT INTO items VALUES (21)", "DROP TABLE newest"):
        database.execute(statement)
    database.sync()

    assert ids(database) == [1, 11, 21]


def test_an_append_only_table_that_returns_to_the_list_gains_a_new_copy(items):
    def run(tables):
        items.define(APPEND, {"source.tables": tables, "source.targetDatabase": "public"})
        items.sync()

    items.execute("CREATE TABLE other (id int PRIMARY KEY)")
    run("public.items, public.other")
    run("public.other")
    items.execute("INSERT INTO items VALUES (4)")
    run("public.other")
    run("public.items, public.other")
    items.execute("INSERT INTO items VALUES (5)")
    items.sync()

    assert ids(items) == [1, 1, 2, 2, 3, 3, 4, 5]


@pytest.mark.parametrize(
    "change", ["INSERT INTO retired VALUES (99); DELETE FROM retired WHERE id = 1", "TRUNCATE retired"]
)
def test_writes_to_a_table_that_was_swapped_out_are_left_out(items, change):
    items.define()
    items.sync()
    with items.project.running():
        items.execute("INSERT INTO items VALUES (4)")
        items.wait_until_mirrored()
        items.execute(f"{SWAP}; INSERT INTO items VALUES (5)")
        items.wait_until_mirrored()
        items.execute(f"{change}; INSERT INTO items VALUES (6)")
        items.wait_until_mirrored()


def test_an_append_only_table_follows_a_swapped_table_only_until_the_swap(items):
    items.define(APPEND)
    items.sync()
    items.execute("INSERT INTO items VALUES (4)")
    items.execute(SWAP)
    with items.project.running():
        wait_until(lambda: 4 in ids(items), "the change before the swap arrives")
        items.execute("INSERT INTO retired VALUES (99); INSERT INTO items VALUES (5)")
        wait_until(lambda: 5 in ids(items), "the change after the swap arrives")

    assert ids(items) == [1, 2, 3, 4, 5]


def test_writes_to_a_detached_partition_that_is_still_published_are_left_out(database):
    database.execute(f"{PARTITIONED}; CREATE PUBLICATION mine FOR ALL TABLES")
    database.define(options=MINE)
    database.sync()
    database.execute("ALTER TABLE items DETACH PARTITION low")
    with database.project.running():
        database.wait_until_mirrored()
        database.execute("INSERT INTO low VALUES (5); INSERT INTO items VALUES (12)")
        database.wait_until_mirrored()


@pytest.fixture
def server_without_its_standby():
    """A commit that asks for the standby is streamed, but stays invisible until its wait is cancelled."""
    with Postgres({"synchronous_standby_names": "absent", "synchronous_commit": "local"}) as server:
        yield server


def test_a_new_partition_that_is_streamed_before_it_is_visible_keeps_its_rows(
    server_without_its_standby, database_on
):
    database = database_on(server_without_its_standby)
    database.execute(PARTITIONED)
    database.define()
    database.sync()
    waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
    with database.project.running(), database.connect() as writer, ThreadPoolExecutor(1) as pool:
        database.execute("INSERT INTO items VALUES (2)")
        database.wait_until_mirrored()
        writer.execute("SET synchronous_commit = on")
        commit = pool.submit(writer.execute, f"{NEW_PARTITION}; INSERT INTO items VALUES (21)")
        wait_until(lambda: database.query(f"SELECT pid {waiting}"), "the commit waits")
        # Lets the stream get ahead of the catalog.
        time.sleep(1)
        database.execute(f"SELECT pg_cancel_backend(pid) {waiting}")
        commit.result()
        database.wait_until_mirrored()

    assert ids(database) == [1, 2, 11, 21]
