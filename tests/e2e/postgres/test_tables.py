"""Partitioned tables, many tables on one slot, and odd names."""

import time

import pytest

from harness import judge
from harness.project import wait_until


@pytest.fixture
def partitioned(database):
    """`high` has its columns in another order than its parent, and `rest` has partitions of its own."""
    database.execute(
        """CREATE TABLE items (id int PRIMARY KEY, name text) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (10);
        CREATE TABLE high (name text, id int NOT NULL);
        ALTER TABLE items ATTACH PARTITION high FOR VALUES FROM (10) TO (20);
        CREATE TABLE rest PARTITION OF items FOR VALUES FROM (20) TO (30) PARTITION BY HASH (id);
        CREATE TABLE rest_0 PARTITION OF rest FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE rest_1 PARTITION OF rest FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        INSERT INTO items SELECT n, 'row ' || n FROM generate_series(0, 29, 3) n"""
    )
    database.define()
    database.sync()
    return database


def test_a_partitioned_table_is_one_table_whose_rows_may_move(partitioned):
    partitioned.assert_mirrored()
    partitioned.execute(
        """UPDATE items SET id = 11 WHERE id = 3;
        UPDATE items SET id = 1 WHERE id = 27;
        UPDATE high SET name = 'changed' WHERE id = 12;
        INSERT INTO rest VALUES (22, 'new');
        DELETE FROM items WHERE id IN (0, 21)"""
    )
    partitioned.sync()

    partitioned.assert_mirrored()


def test_a_new_partition_is_followed(partitioned):
    partitioned.execute("CREATE TABLE newest PARTITION OF items FOR VALUES FROM (30) TO (40)")
    partitioned.execute("INSERT INTO items VALUES (31, 'new'); UPDATE items SET id = 32 WHERE id = 0")

    assert partitioned.sync()["read"] == 3
    partitioned.assert_mirrored()


@pytest.mark.parametrize(
    "change",
    [
        "TRUNCATE items",
        "TRUNCATE high",
        "TRUNCATE rest",
        "ALTER TABLE items DETACH PARTITION high; INSERT INTO high VALUES ('outside', 13)",
        "DROP TABLE high",
        """CREATE TABLE older (LIKE items); INSERT INTO older VALUES (-1, 'old');
        ALTER TABLE items ATTACH PARTITION older FOR VALUES FROM (-10) TO (0)""",
        "ALTER TABLE items ADD rank int DEFAULT 7",
    ],
    ids=["truncate all", "truncate one", "truncate a branch", "detach", "drop", "attach", "add a column"],
)
def test_a_partitioned_table_equals_its_source_after_a_change_to_whole_partitions(partitioned, change):
    partitioned.execute(change)
    partitioned.execute("INSERT INTO items VALUES (1, 'after')")
    partitioned.sync()

    partitioned.assert_mirrored()


def test_a_running_flow_notices_that_one_partition_was_truncated(partitioned):
    with partitioned.project.running():
        partitioned.execute("INSERT INTO items VALUES (1, 'before')")
        partitioned.wait_until_mirrored()
        partitioned.execute("TRUNCATE high; INSERT INTO items VALUES (11, 'after')")
        partitioned.wait_until_mirrored()


def test_the_rows_of_an_inheriting_table_are_not_its_parents(items):
    items.execute("CREATE TABLE heir () INHERITS (items); INSERT INTO heir VALUES (4)")
    items.define()
    assert "tables that inherit from it are left out" in items.project.run_once().stderr
    items.execute("INSERT INTO heir VALUES (5); UPDATE items SET amount = 0")
    items.sync()

    items.assert_mirrored("SELECT * FROM ONLY items")


@pytest.fixture
def shop(items):
    items.execute(
        """CREATE SCHEMA crm;
        CREATE TABLE crm.people (id int PRIMARY KEY, email text);
        CREATE TABLE crm.items (code text PRIMARY KEY);
        CREATE TABLE keyless (line text);
        CREATE VIEW crm.everyone AS SELECT id FROM crm.people;
        INSERT INTO crm.people VALUES (1, 'Ada@example.com'), (2, 'nobody')"""
    )
    return items


def lake_tables(database):
    logs = database.project.lake.glob("[!_]*/*/_delta_log")
    return sorted(f"{log.parent.parent.name}.{log.parent.name}" for log in logs)


def test_listed_tables_share_one_slot(shop):
    shop.define(options={"source.tables": f"public.items, crm.people,{shop.name}.crm.items"})
    shop.sync()
    shop.execute(
        """INSERT INTO crm.items VALUES ('a'); UPDATE items SET amount = 0;
        INSERT INTO crm.items VALUES ('b');
        DELETE FROM crm.people WHERE id = 1; INSERT INTO keyless VALUES ('unseen'); DELETE FROM keyless"""
    )
    shop.sync()

    sources = {f"{shop.name}_{name}": name for name in ("crm.items", "crm.people", "public.items")}
    assert lake_tables(shop) == list(sources)
    for table, source in sources.items():
        shop.assert_mirrored(f"SELECT * FROM {source}", table)
    assert len(shop.slots()) == len(shop.publications()) == 1

    shop.execute("TRUNCATE items, crm.items")
    shop.sync()
    assert [len(shop.project.rows(table)) for table in sources] == [0, 1, 0]


def test_a_pattern_matches_whole_names_and_takes_up_new_tables(shop):
    shop.define(options={"source.tablePattern": r".*\.crm\..*|keyless", "source.targetDatabase": "{schema}"})
    shop.sync()
    assert lake_tables(shop) == ["crm.items", "crm.people"]

    shop.execute("CREATE TABLE crm.notes (id int PRIMARY KEY); INSERT INTO crm.notes VALUES (1)")
    assert shop.sync()["read"] == 1
    shop.execute("INSERT INTO crm.notes VALUES (2)")
    shop.sync()
    assert shop.project.rows("crm.notes") == [(1,), (2,)]


def test_a_running_flow_takes_up_a_new_table_after_the_log_stood_still(shop):
    shop.define(options={"source.tablePattern": r".*\.crm\..*", "source.targetDatabase": "{schema}"})
    shop.sync()
    with shop.project.running():
        # Long enough for the flow to stop looking at the catalog, which it then does only once a minute.
        time.sleep(20)
        shop.execute("CREATE TABLE crm.notes (id int PRIMARY KEY); INSERT INTO crm.notes VALUES (1)")
        wait_until(lambda: "crm.notes" in lake_tables(shop), "the table is taken up", 40)
        wait_until(lambda: shop.project.rows("crm.notes") == [(1,)], "its row is copied")


def test_a_pattern_takes_a_partitioned_table_and_not_its_partitions(database):
    database.execute(
        """CREATE TABLE items (id int PRIMARY KEY) PARTITION BY LIST (id);
        CREATE TABLE other PARTITION OF items DEFAULT; INSERT INTO items VALUES (1)"""
    )
    database.define(options={"source.tablePattern": ".*", "source.targetDatabase": "public"})
    database.sync()

    assert lake_tables(database) == ["public.items"]
    database.assert_mirrored()


def test_a_table_added_to_the_list_is_read_without_the_others(shop):
    for tables, read in [("public.items", 3), ("public.items, crm.people", 2)]:
        shop.define(options={"source.tables": tables, "source.targetDatabase": "{schema}"})
        assert shop.sync()["read"] == read
    shop.execute("DELETE FROM crm.people WHERE id = 1")
    shop.sync()

    shop.assert_mirrored("SELECT * FROM crm.people", "crm.people")


def test_a_table_that_returns_to_the_list_has_what_it_missed(shop):
    for tables in ("public.items, crm.people", "crm.people", "public.items, crm.people"):
        shop.execute("DELETE FROM items WHERE id = (SELECT min(id) FROM items)")
        shop.execute("INSERT INTO items SELECT max(id) + 1 FROM items")
        shop.define(options={"source.tables": tables, "source.targetDatabase": "{schema}"})
        shop.sync()

    shop.assert_mirrored()


def test_stages_for_some_tables_leave_the_others_alone(shop):
    stages = r"""
        CREATE TRANSFORMATION tidy FOR TABLES '.*\.people' AS SELECT id, lower(email) AS email FROM input;
        CREATE VALIDATION addressed FOR TABLES '.*\.people' CHECK (email LIKE '%@%');
        CREATE VALIDATION small FOR TABLES '.*\.public\.items' CHECK (amount < 30);"""
    options = {"source.tables": "public.items, crm.people", "source.targetDatabase": "{schema}"}
    shop.define("TRANSFORMATIONS = ('tidy') VALIDATIONS = ('addressed', 'small')", options, stages)
    shop.sync()
    # The same key in another table must not supersede an entry.
    shop.execute("UPDATE items SET name = 'Two' WHERE id = 2; INSERT INTO crm.people VALUES (3, 'B@c')")
    shop.sync()

    shop.assert_mirrored("SELECT * FROM items WHERE amount < 30")
    assert shop.project.rows("crm.people") == [(1, "ada@example.com"), (3, "b@c")]
    held = {(entry["source_table"].split(".")[-1], entry["rule"]) for entry in shop.quarantined("held")}
    assert held == {("people", "addressed"), ("items", "small")}


def test_one_tables_failure_does_not_hold_up_the_rest(shop):
    shop.define(options={"source.tables": "public.items, crm.people", "source.targetDatabase": "{schema}"})
    shop.sync()
    shop.execute("ALTER TABLE crm.people ALTER email TYPE int USING 0; INSERT INTO crm.people VALUES (3, 3)")
    shop.execute("INSERT INTO items VALUES (4)")

    assert "crm.people" in shop.project.run_once(status=1).stderr
    shop.assert_mirrored()


@pytest.mark.parametrize("mode", ["IMMUTABLE", "MUTABLE"])
def test_a_failed_table_catches_up_exactly_once_when_its_logic_is_mended(items, mode):
    def define(limit):
        items.define(
            f"WRITE_MODE = '{mode}' VALIDATIONS = ('small')",
            {"source.tables": "public.items, public.other", "source.targetDatabase": "public"},
            f"CREATE VALIDATION small CHECK (amount < {limit}) ON VIOLATION FAIL;",
        )

    items.execute("CREATE TABLE other (LIKE items INCLUDING ALL)")
    define(limit=100)
    items.sync()
    for key, amount in [(4, 500), (5, 50)]:
        items.execute(
            f"INSERT INTO other VALUES ({key}, '', 0); INSERT INTO items VALUES ({key}, '', {amount})"
        )
        assert "small" in items.project.run_once(status=1).stderr
        items.assert_mirrored("SELECT id FROM other", "other", "id")
        assert items.project.rows("items", "SELECT id FROM t ORDER BY id") == [(1,), (2,), (3,)]

    define(limit=1000)
    items.execute("INSERT INTO other VALUES (6, '', 0); INSERT INTO items VALUES (6, '', 60)")
    assert items.sync()["written"] == 4
    assert items.sync()["read"] == 0
    for table in ("items", "other"):
        items.assert_mirrored(f"SELECT * FROM {table}", table, "id, name, amount")


@pytest.mark.parametrize("tables", ["public.items, crm.items", 'public.items, public."Items"'])
def test_two_tables_never_share_a_destination(shop, tables):
    shop.execute('CREATE TABLE "Items" (id int PRIMARY KEY)')
    shop.define(options={"source.tables": tables, "source.targetDatabase": "one"})

    assert "[collision]" in shop.project.run_once(status=1).stderr
    assert lake_tables(shop) == shop.slots() == []


def test_odd_names_are_quoted_everywhere(postgres, database_on):
    database = database_on(postgres, "Odd db/é'")
    table = '''"My Schema"."it's a ""Table""; --.x"'''
    database.execute(
        f"""CREATE SCHEMA "My Schema";
        CREATE TABLE {table} ("Order Id" int PRIMARY KEY, "select" int, "a.b" text, "größe ""x""\\" text);
        ALTER TABLE {table} ALTER "a.b" SET STORAGE EXTERNAL;
        INSERT INTO {table} SELECT n, 0, repeat('x', 5000), 'y' FROM generate_series(1, 3) n"""
    )
    stage = 'CREATE TRANSFORMATION chosen AS SELECT * FROM input WHERE "select" > 0;'
    database.define("TRANSFORMATIONS = ('chosen')", {"source.table": table}, stage)
    database.sync()
    database.execute(f"""UPDATE {table} SET "select" = 1; DELETE FROM {table} WHERE "Order Id" = 2""")
    database.sync()

    database.assert_mirrored(f"SELECT * FROM {table}")
    assert list(judge.columns(database.project.table("items"))) == [
        "Order Id",
        "select",
        "a.b",
        'größe "x"\\',
    ]


def test_odd_table_names_stay_inside_the_lake(database):
    database.execute(
        """CREATE TABLE "../Up here" (id int PRIMARY KEY); INSERT INTO "../Up here" VALUES (1)"""
    )
    database.define(options={"source.tablePattern": ".*", "source.targetDatabase": "public"})
    database.sync()

    (table,) = (database.project.lake / "public").iterdir()
    assert judge.query(table) == [(1,)]
    assert database.project.sql('SELECT * FROM "../Up here"') == [{"id": 1}]


@pytest.mark.parametrize("column", ["Name", "_op"])
def test_a_column_whose_name_is_taken_is_refused(items, column):
    items.execute(f'ALTER TABLE items ADD "{column}" text')
    items.define("WRITE_MODE = 'IMMUTABLE'")

    assert f"`{column}`" in items.project.weir("check", status=1).stderr
