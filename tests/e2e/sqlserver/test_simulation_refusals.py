"""The server refuses what SQL Server refuses, with the same numbers. Weir takes no part here."""

from contextlib import contextmanager

import pytest

from harness.sqlserver import SqlError

ENABLE = "EXEC sys.sp_cdc_enable_table @source_schema = 'dbo', @role_name = NULL, @source_name ="
MIN_LSN = "SELECT sys.fn_cdc_get_min_lsn('dbo_items')"
HELP = "EXEC sys.sp_cdc_help_change_data_capture"


@contextmanager
def refused(*numbers):
    """With no numbers, any error of the server will do. The client's own are from 20000 to 20999."""
    with pytest.raises(SqlError) as caught:
        yield
    assert caught.value.number in numbers if numbers else caught.value.number // 1000 != 20, caught.value


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT id FROM items LIMIT 5",
        "SELECT id FROM items WHERE (id, amount) > (1, 2)",
        "SELECT id > 1 FROM items",
        "SELECT id FROM items WHERE amount",
        "SELECT id FROM items WHERE amount = TRUE",
        "SELECT no_such_function(id) FROM items",
        "SELECT no_such_column FROM items WHERE id < 0",
        "SELECT name, COUNT(*) FROM items",
        "SELECT CAST(id AS no_such_type) FROM items",
        "SELECT * FROM sys.no_such_view",
        "SELECT @undeclared",
        "SET NO_SUCH_OPTION ON",
        "EXEC sys.sp_no_such_procedure",
        f"{ENABLE} 'items', @capture_instance = 'second', @no_such_parameter = 1",
        "VACUUM items",
    ],
)
def test_what_is_not_tsql_is_refused(items, statement):
    with refused():
        items.execute(statement)
    assert items.value("SELECT COUNT(*) FROM items") == 3


# The parser passes these, so nothing but the server can tell if Weir sends their like.
@pytest.mark.parametrize(
    "statement",
    [
        "SELECT * FROM (SELECT id FROM t ORDER BY id) AS q",
        "SELECT * FROM (SELECT id + 1 FROM t) AS q",
        "SELECT * FROM (SELECT id, id FROM t) AS q",
        "SELECT id FROM t AS a JOIN t AS b ON a.id = b.id",
        "SELECT id FROM t ORDER BY id, id",
        "SELECT id FROM t ORDER BY legacy",
        "SELECT id FROM t ORDER BY document",
        "SELECT id FROM t WHERE legacy = N'a'",
        "SELECT id FROM t WHERE latin = cyrillic",
        "SELECT id COLLATE Latin1_General_BIN2 FROM t",
        "SELECT LEN(legacy) FROM t",
        "SELECT MAX(flag) FROM t",
        "SELECT CAST(picture AS nvarchar(max)) FROM t",
        "SELECT CAST(latin AS nvarchar(5000)) FROM t",
    ],
)
def test_what_is_well_formed_but_wrong_is_refused(database, statement):
    database.execute(
        """CREATE TABLE t (id int PRIMARY KEY, flag bit, legacy ntext, document xml, picture image,
        latin varchar(9) COLLATE Latin1_General_BIN2, cyrillic varchar(9) COLLATE Cyrillic_General_CI_AS)"""
    )
    with refused():
        database.execute(statement)


def test_the_simulation_names_the_tsql_that_it_lacks(fake_sqlserver):
    with pytest.raises(SqlError, match=r"(?i)error (102|50001):.*DBCC"):
        fake_sqlserver().execute("DBCC CHECKDB")


def test_an_unknown_setting_of_the_simulation_is_refused(simulate):
    with refused():
        simulate("no_such_setting")


@pytest.mark.parametrize(
    ("number", "statement"),
    [
        (207, "SELECT missing FROM items"),
        (208, "SELECT * FROM missing"),
        (515, "INSERT INTO items (name) VALUES ('no key')"),
        (2627, "INSERT INTO items (id) VALUES (1)"),
        (4711, "TRUNCATE TABLE items"),
        (22926, f"{ENABLE} 'items'"),
        (22927, f"{ENABLE} 'items', @capture_instance = '{'x' * 101}'"),
        (22931, f"{ENABLE} 'missing'"),
        (22939, f"CREATE TABLE keyless (id int); {ENABLE} 'keyless', @supports_net_changes = 1"),
        (22960, "EXEC sys.sp_cdc_disable_table 'dbo', 'items', 'unknown'"),
        (22962, f"{ENABLE} 'items', @capture_instance = 'b'; {ENABLE} 'items', @capture_instance = 'c'"),
        (22972, f"{HELP} @source_schema = 'dbo'"),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_error_numbers(items, number, statement):
    with refused(number):
        items.execute(statement)


def test_an_error_after_a_result_is_not_lost(items):
    with refused(2627):
        items.execute("SELECT 1; DELETE FROM items WHERE id = 2; INSERT INTO items (id) VALUES (1); SELECT 2")


def test_a_table_needs_cdc_on_its_database(sqlserver, database_on):
    database = database_on(sqlserver, cdc=False)
    with refused(22901):
        database.create_table("id int PRIMARY KEY")


def test_a_dropped_instance_makes_room_for_a_third(items):
    items.enable_table(capture_instance="second")
    items.disable_table(capture_instance="dbo_items")
    items.enable_table(capture_instance="third")
    assert items.instances() == ["second", "third"]
    assert items.value("SELECT OBJECT_ID('cdc.dbo_items_CT')") is None


def test_the_key_in_use_cannot_be_dropped(database):
    database.create_table("id int CONSTRAINT pk PRIMARY KEY")
    with refused():
        database.execute("ALTER TABLE items DROP CONSTRAINT pk")


def test_both_readings_of_renaming_a_captured_column(items, simulate):
    rename = "EXEC sp_rename 'items.amount', 'total', 'COLUMN'"
    with refused(4928):
        items.execute(rename)
    simulate("allow_captured_rename")
    items.execute(rename)
    assert items.value("SELECT SUM(total) FROM items") == 60


def test_a_partition_switch_can_be_forbidden(database):
    columns = "(id int PRIMARY KEY) ON halves (id)"
    database.execute(
        f"""CREATE PARTITION FUNCTION half (int) AS RANGE LEFT FOR VALUES (10);
        CREATE PARTITION SCHEME halves AS PARTITION half ALL TO ([PRIMARY]);
        CREATE TABLE items {columns}; CREATE TABLE archive {columns}"""
    )
    database.enable_table(allow_partition_switch=0)
    with refused(22842, 22843):
        database.execute("ALTER TABLE items SWITCH PARTITION 1 TO archive PARTITION 1")


def test_a_captured_value_is_limited_by_max_text_repl_size(fake_sqlserver, database_on):
    # The setting is the whole server's, so this test has one of its own.
    database = database_on(fake_sqlserver())
    database.create_table("id int PRIMARY KEY, long varchar(max)")
    insert = "INSERT INTO items VALUES (%s, REPLICATE(CAST('x' AS varchar(max)), %s))"
    database.execute(insert, [1, 65536])
    with refused(7139):
        database.execute(insert, [2, 65537])
    database.execute("EXEC sp_configure 'max text repl size', -1; RECONFIGURE")
    database.execute(insert, [2, 65537])


def test_snapshot_isolation_must_be_allowed(items):
    read = "SET TRANSACTION ISOLATION LEVEL SNAPSHOT; BEGIN TRANSACTION; SELECT COUNT(*) FROM items"
    with items.connect() as reader, refused(3952):
        reader.execute(read)
    items.execute(f"ALTER DATABASE {items.name} SET ALLOW_SNAPSHOT_ISOLATION ON")
    with items.connect() as reader:
        assert reader.execute(read) == [(3,)]
        items.execute("DELETE FROM items")
        assert reader.execute("SELECT COUNT(*) FROM items") == [(3,)]


def test_a_reader_reads_everything_about_capture(items):
    items.execute("DELETE FROM items WHERE id = 1")
    items.wait_for_capture()
    tables = ["dbo_items_CT", "change_tables", "captured_columns", "index_columns", "ddl_history"]
    with items.connect_as(items.create_reader()) as reader:
        for query in [*(f"SELECT * FROM cdc.{table}" for table in tables), MIN_LSN, HELP]:
            assert reader.execute(query) == items.query(query)
        assert reader.execute("SELECT 1 FROM cdc.lsn_time_mapping WHERE start_lsn = sys.fn_cdc_get_max_lsn()")


@pytest.mark.parametrize(
    ("numbers", "statement"),
    [
        ([229], "DELETE FROM items"),
        ([1088], "ALTER TABLE items ADD note int"),
        ([22902], f"{ENABLE} 'items', @capture_instance = 'second'"),
        ([22902], "EXEC sys.sp_cdc_disable_table 'dbo', 'items', 'dbo_items'"),
        ([262, 297, 300], "SELECT * FROM sys.dm_cdc_log_scan_sessions"),
        ([297, 300], "SELECT * FROM sys.dm_server_services"),
    ],
)
def test_a_reader_can_do_no_more(items, numbers, statement):
    with items.connect_as(items.create_reader()) as reader, refused(*numbers):
        reader.execute(statement)


def test_without_rights_a_table_is_hidden_and_its_lsn_is_zero(items):
    with items.connect_as(items.create_user()) as stranger:
        assert stranger.execute("SELECT name FROM sys.tables WHERE name = 'items'") == []
        assert stranger.execute(MIN_LSN) == [(bytes(10),)]
        assert stranger.execute(HELP) == []
        for table in ("items", "cdc.dbo_items_CT"):
            with refused(229):
                stranger.execute(f"SELECT * FROM {table}")


def test_a_gating_role_hides_an_instance(database):
    database.create_table("id int PRIMARY KEY", role_name="gate")
    database.wait_for_capture()
    user = database.create_reader()
    with database.connect_as(user) as reader:
        assert reader.execute(MIN_LSN) == [(bytes(10),)] and reader.execute(HELP) == []
    database.execute(f"ALTER ROLE gate ADD MEMBER {user}")
    with database.connect_as(user) as member:
        assert member.execute(MIN_LSN) != [(bytes(10),)] and member.execute(HELP)


def test_an_alias_type_is_hidden_without_view_definition(database):
    database.execute("CREATE TYPE price FROM decimal(9,2)\nGO\nCREATE TABLE items (id int, cost price)")
    typed = """SELECT c.name FROM sys.columns c JOIN sys.types t ON t.user_type_id = c.user_type_id
        WHERE c.object_id = OBJECT_ID('items') ORDER BY c.column_id"""
    user = database.create_reader()
    with database.connect_as(user) as reader:
        assert reader.execute(typed) == [("id",)]
        database.execute(f"GRANT VIEW DEFINITION TO {user}")
        assert reader.execute(typed) == [("id",), ("cost",)]


def test_a_procedure_lends_the_rights_of_the_owner(items):
    items.execute(
        f"CREATE PROCEDURE dbo.wrapper WITH EXECUTE AS OWNER AS {ENABLE} 'items', @capture_instance = 'lent'"
    )
    user = items.create_reader()
    with items.connect_as(user) as reader:
        with refused(229):
            reader.execute("EXEC dbo.wrapper")
        items.execute(f"GRANT EXECUTE ON dbo.wrapper TO {user}")
        reader.execute("EXEC dbo.wrapper")
    assert items.instances() == ["dbo_items", "lent"]
