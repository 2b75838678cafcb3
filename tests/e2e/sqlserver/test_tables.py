"""Many tables and databases in a flow, their states, and odd names."""

import pytest

from harness import judge
from harness.project import wait_until
from harness.sqlserver import quoted, unique_name

FOLLOWING = "INCREMENTAL_REPLICATION"
INTO_PUBLIC = {"source.targetDatabase": "public"}


@pytest.fixture
def shop(items):
    items.execute(
        """CREATE SCHEMA crm
        GO
        CREATE TABLE crm.people (id int PRIMARY KEY, email varchar(50));
        CREATE TABLE crm.uncaptured (id int PRIMARY KEY);
        INSERT INTO crm.people VALUES (1, 'ada@example.com'), (2, 'nobody');
        INSERT INTO crm.uncaptured VALUES (1)"""
    )
    items.enable_table("people", "crm")
    return items


def lake_tables(database):
    logs = database.project.lake.glob("[!_]*/*/_delta_log")
    return sorted(f"{log.parent.parent.name}.{log.parent.name}" for log in logs)


@pytest.mark.parametrize("choice", ["list", "pattern"])
def test_a_flow_reads_tables_of_several_databases(shop, database_on, choice):
    other = database_on(shop.server)
    other.create_table("code varchar(5) PRIMARY KEY")
    other.execute("INSERT INTO items VALUES ('a'), ('b')")
    other.wait_for_capture()
    shop.follow(
        options={"source.tables": f"dbo.items, crm.people,{other.name}.dbo.items"}
        if choice == "list"
        else {"source.tablePattern": rf"({shop.name}|{other.name})\..*"}
    )
    shop.execute("UPDATE items SET amount = 0; DELETE FROM crm.people WHERE id = 1")
    other.execute("UPDATE items SET code = 'c' WHERE code = 'a'")
    other.wait_for_capture()
    shop.sync()

    sources = [(shop, "crm.people"), (shop, "dbo.items"), (other, "dbo.items")]
    assert lake_tables(shop) == sorted(f"{database.name}_{table}" for database, table in sources)
    for database, table in sources:
        database.assert_mirrored(f"SELECT * FROM {table}", f"{database.name}_{table}")
    assert {(it["table"], it["state"], it["error"]) for it in shop.tables()} == {
        (f"{database.name}.{table}", FOLLOWING, None) for database, table in sources
    }


def test_a_table_with_its_database_needs_none_in_the_connection_string(items):
    items.follow(options={"source.table": f"{items.name}.dbo.items"}, url=items.server.url(None))

    items.assert_mirrored()


def test_a_pattern_matches_whole_names(shop):
    shop.follow(options={"source.tablePattern": rf"{shop.name}\.(crm\.people|dbo\.item)|items"} | INTO_PUBLIC)

    assert lake_tables(shop) == ["public.people"]


def test_a_pattern_passes_over_databases_that_the_user_cannot_enter(shop, database_on):
    closed, plain = database_on(shop.server), database_on(shop.server, cdc=False)
    closed.create_table("id int PRIMARY KEY", "secrets")
    pattern = rf"({shop.name}|{closed.name}|{plain.name})\..*"
    shop.follow(options={"source.tablePattern": pattern} | INTO_PUBLIC, url=shop.url_as(shop.create_reader()))

    assert lake_tables(shop) == ["public.items", "public.people"]


@pytest.mark.parametrize("choice", ["list", "pattern"])
def test_a_table_that_is_enabled_later_is_picked_up_while_running(shop, choice):
    listed = {"source.tables": "dbo.items, crm.uncaptured"}
    matched = {"source.tablePattern": rf"{shop.name}\..*"}
    shop.define(options=(listed if choice == "list" else matched) | INTO_PUBLIC)
    with shop.project.running() as weir:
        shop.wait_until_mirrored()
        shop.enable_table("uncaptured", "crm")
        shop.wait_until_mirrored("SELECT * FROM crm.uncaptured", "uncaptured")
        shop.execute("INSERT INTO crm.uncaptured VALUES (2)")
        shop.wait_until_mirrored("SELECT * FROM crm.uncaptured", "uncaptured")
        assert weir.stop() == 0


def test_a_listed_table_without_capture_stays_new_and_the_others_go_on(shop):
    shop.define(options={"source.tables": "dbo.items, crm.uncaptured"} | INTO_PUBLIC)

    assert "crm.uncaptured" in shop.warnings()
    assert shop.states() == {"items": FOLLOWING, "uncaptured": "NEW"}
    assert "capture" in shop.shown("uncaptured")["error"].lower().replace("uncaptured", "")
    shop.assert_mirrored()


def test_a_table_goes_through_its_states_and_shows_its_progress(database):
    database.execute("CREATE TABLE items (id int PRIMARY KEY)")
    database.execute("INSERT INTO items SELECT value FROM GENERATE_SERIES(1, 1000)")
    database.define(options={"flow.batchRows": 5, "source.maxRowsPerSecond": 20})
    database.failure()
    assert database.states() == {"items": "NEW"}

    database.enable_table()
    with database.project.running():
        wait_until(lambda: database.shown()["progress"], "the copy is under way")
        copying = database.shown()
    assert copying["state"] == "SNAPSHOT_REPLICATION" and 0 < copying["progress"] < 1

    database.follow()
    shown = database.shown()
    assert (shown["state"], shown["progress"], shown["error"]) == (FOLLOWING, None, None)
    assert (shown["table"], shown["destination"]) == (f"{database.name}.dbo.items", "public.items")
    assert shown["lag"] >= 0
    database.assert_mirrored()


def test_a_failed_table_leaves_the_others_running_and_a_restart_mends_it(shop):
    shop.follow(options={"source.tables": "dbo.items, crm.people"} | INTO_PUBLIC)
    with shop.project.running():
        shop.disable_table("people", "crm")
        shop.execute("DELETE FROM crm.people WHERE id = 1")
        wait_until(lambda: shop.states() == {"items": FOLLOWING, "people": "FAILED"}, "the table fails")
        shop.execute("DELETE FROM items WHERE id = 1")
        shop.wait_until_mirrored()
        assert "crm_people" in shop.shown("people")["error"]

        shop.enable_table("people", "crm")
        shop.restart("crm.people")
        shop.wait_until_mirrored("SELECT * FROM crm.people", "people")
        wait_until(lambda: shop.states() == {"items": FOLLOWING, "people": FOLLOWING}, "the table is mended")


@pytest.mark.parametrize(
    ("position", "expected"),
    [(None, [5]), ("latest", [5]), ("earliest", [2, 4, 5])],
)
def test_without_a_snapshot_only_changes_arrive(items, position, expected):
    items.execute("INSERT INTO items (id) VALUES (4); UPDATE items SET amount = 0 WHERE id = 2")
    items.follow(options={"source.snapshot": "false", "source.startingPosition": position})
    items.execute("INSERT INTO items (id) VALUES (5); DELETE FROM items WHERE id = 3")
    items.sync()
    items.assert_mirrored(f"SELECT * FROM items WHERE id IN ({', '.join(map(str, expected))})")

    items.restart()
    items.sync()
    items.assert_mirrored()


def test_the_earliest_position_is_the_oldest_change_that_is_left(items):
    items.execute("INSERT INTO items (id) VALUES (4); INSERT INTO items (id) VALUES (5)")
    items.clean_up()
    items.follow(options={"source.snapshot": "false", "source.startingPosition": "earliest"})

    assert items.project.rows("items") == [(5, None, None)]


def test_idle_tables_share_their_queries(items):
    items.requests()
    count = 1000
    for number in range(count):
        items.create_table("id int PRIMARY KEY", f"idle_{number}")
    options = {"source.tablePattern": rf"{items.name}\..*", "source.snapshot": "false"}
    items.execute("DELETE FROM items")
    items.define("JOURNAL_ENABLED = 'false'", options | INTO_PUBLIC)
    items.wait_for_capture()
    with items.project.running():
        wait_until(lambda: len(lake_tables(items)) > count, "every table is followed", 300)
        before = len(items.requests())
        for key in range(5):
            items.execute(f"INSERT INTO items (id) VALUES ({key})")
            items.wait_until_mirrored()
        # Five rounds of polling together take fewer queries than there are tables.
        assert len(items.requests()) - before < count

        items.execute(f"INSERT INTO idle_{count - 1} VALUES (1)")
        items.wait_until_mirrored(f"SELECT * FROM idle_{count - 1}", f"idle_{count - 1}")


def test_odd_names_are_quoted_everywhere(sqlserver, database_on):
    database = database_on(sqlserver, unique_name("Odd ]db'; é."))
    schema, name = "My ]Schema", "it's a [Table]; --.水"
    table = f"{quoted(schema)}.{quoted(name)}"
    columns = ["Order ]Id", "select", "a.b", "größe 'x' \"y\" @P1"]
    key, number, text, other = map(quoted, columns)
    database.execute(
        f"""CREATE SCHEMA {quoted(schema)}
        GO
        CREATE TABLE {table} ({key} int PRIMARY KEY, {number} int, {text} varchar(max), {other} money);
        INSERT INTO {table} SELECT value, 0, 'x', 1.5 FROM GENERATE_SERIES(1, 20)"""
    )
    database.enable_table(name, schema, capture_instance="an ]odd' one")
    database.follow(options={"source.table": table, "flow.batchRows": 1})
    database.execute(f"UPDATE {table} SET {number} = 1; DELETE FROM {table} WHERE {key} = 2")
    database.sync()

    database.assert_mirrored(f"SELECT * FROM {table}")
    assert list(judge.columns(database.project.table("items"))) == columns


def test_odd_table_names_stay_inside_the_lake(database):
    database.create_table("id int PRIMARY KEY", "../Up, here", capture_instance="up")
    database.execute("INSERT INTO [../Up, here] VALUES (1)")
    database.follow(options={"source.tablePattern": rf"{database.name}\..*"} | INTO_PUBLIC)

    (table,) = (database.project.lake / "public").iterdir()
    assert judge.query(table) == [(1,)]


@pytest.mark.parametrize("collation", ["Turkish_CI_AS", "Latin1_General_BIN2"])
def test_a_database_that_is_particular_about_letter_case_is_read(sqlserver, database_on, collation):
    database = database_on(sqlserver, cdc=False, collation=collation)
    database.execute("CREATE TABLE items (ID int PRIMARY KEY, title nvarchar(9))")
    database.execute("INSERT INTO items VALUES (1, N'Iıİi')")
    database.follow(url=database.url_as(database.set_up()))
    database.execute("ALTER TABLE items ADD Index_ int\nGO\nINSERT INTO items VALUES (2, N'ı', 2)")
    database.sync()

    database.assert_mirrored()
    database.project.weir("check")


def test_a_gating_role_hides_no_change_and_guards_the_next_instance_too(database):
    database.create_table("id int PRIMARY KEY", role_name="gate")
    database.execute("INSERT INTO items VALUES (1)")
    database.follow(url=database.url_as(database.set_up()))
    database.execute("INSERT INTO items VALUES (2); ALTER TABLE items ADD score int NOT NULL DEFAULT 7")
    database.sync()

    database.assert_mirrored()
    assert database.query("SELECT role_name FROM cdc.change_tables") == [("gate",), ("gate",)]


def test_rights_that_are_taken_away_and_given_back_lose_nothing(items):
    user = items.create_reader()
    items.follow(url=items.url_as(user))
    items.execute(f"ALTER ROLE db_datareader DROP MEMBER {user}; REVOKE SELECT ON SCHEMA::cdc FROM {user}")
    items.execute("DELETE FROM items WHERE id = 1")
    assert "GRANT" in items.failure()

    items.execute(f"ALTER ROLE db_datareader ADD MEMBER {user}; GRANT SELECT ON SCHEMA::cdc TO {user}")
    assert items.sync()["read"] == 1
    items.assert_mirrored()


def test_a_dropped_table_fails_and_leaves_its_copy(followed):
    before = followed.project.rows("items")
    followed.execute("DROP TABLE items")

    assert "dbo.items" in followed.failure()
    assert followed.states() == {"items": "FAILED"}
    assert followed.project.rows("items") == before


def test_a_renamed_table_is_never_silently_stale(followed):
    followed.execute("EXEC sp_rename 'items', 'goods'\nGO\nDELETE FROM goods WHERE id = 1")
    followed.wait_for_capture()
    done = followed.project.run_once(status=None)

    if done.returncode:
        assert "dbo.items" in done.stderr and "fix:" in done.stderr
    else:
        followed.assert_mirrored("SELECT * FROM goods")


def test_a_renamed_table_that_is_listed_under_both_names_says_so(items):
    items.create_table("id int PRIMARY KEY", "other")
    items.follow(options={"source.tables": "dbo.items, dbo.other"})
    items.call("sp_rename", objname="dbo.items", newname="goods")
    items.define(options={"source.tables": "dbo.items, dbo.goods, dbo.other"})
    items.project.run_once(status=None)

    assert items.states()["goods"] == "NEW" and "its old name" in items.shown("goods")["error"]
    assert items.states()["items"] == "INCREMENTAL_REPLICATION"


@pytest.mark.parametrize("removal", ["DROP TABLE items", "EXEC sp_rename 'items', 'former'"])
def test_another_table_under_the_same_name_needs_a_new_snapshot(followed, removal):
    before = followed.project.rows("items")
    followed.execute(removal)
    followed.execute("CREATE TABLE items (id int PRIMARY KEY, name nvarchar(100), amount int)")
    followed.execute("INSERT INTO items VALUES (7, 'seven', 70)")
    followed.enable_table(capture_instance="fresh")
    followed.execute("INSERT INTO items VALUES (8, 'eight', 80)")

    assert "RESTART TABLE" in followed.failure()
    assert followed.project.rows("items") == before
    followed.restart()
    followed.sync()
    followed.assert_mirrored()


@pytest.mark.parametrize("removal", ["dropped", "no longer captured"])
def test_a_restart_takes_a_table_that_a_pattern_no_longer_finds_out_of_the_flow(shop, removal):
    shop.follow(options={"source.tablePattern": rf"{shop.name}\..*"} | INTO_PUBLIC)
    before = shop.project.rows("people")
    if removal == "dropped":
        shop.execute("DROP TABLE crm.people")
    else:
        shop.disable_table("people", "crm")
    assert "out of the flow" in shop.failure()

    shop.restart("crm.people")
    shop.execute("DELETE FROM items WHERE id = 1")
    shop.sync()
    assert shop.states() == {"items": FOLLOWING}
    shop.assert_mirrored()
    assert shop.project.rows("people") == before


def test_a_restart_takes_the_table_of_a_dropped_database_out_of_a_patterns_flow(items):
    name = items.server.create_database()
    try:
        with items.server.connect(name) as connection:
            connection.execute(
                """CREATE TABLE people (id int PRIMARY KEY); INSERT INTO people VALUES (1);
                EXEC sys.sp_cdc_enable_db
                GO
                EXEC sys.sp_cdc_enable_table
                    @source_schema = 'dbo', @source_name = 'people', @role_name = NULL"""
            )
        items.follow(options={"source.tablePattern": rf"({items.name}|{name})\..*"} | INTO_PUBLIC)
    finally:
        items.server.drop_database(name)
    assert name in items.failure()

    items.restart(f"{name}.dbo.people")
    items.execute("DELETE FROM items WHERE id = 1")
    items.sync()
    assert items.states() == {"items": FOLLOWING}
    items.assert_mirrored()
    assert items.project.rows("people") == [(1,)]
