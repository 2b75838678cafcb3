"""Columns that are added, dropped, renamed and retyped in the source."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from harness.project import wait_until

APPEND = "WRITE_MODE = 'IMMUTABLE'"


def test_an_added_column_arrives_with_the_values_that_the_old_instance_missed(managed):
    managed.execute("INSERT INTO items (id) SELECT value FROM GENERATE_SERIES(10, 200)")
    managed.follow()
    (old,) = managed.instances()
    managed.execute(
        """ALTER TABLE items ADD colour varchar(9)
        GO
        INSERT INTO items VALUES (4, 'four', 40, 'red'); UPDATE items SET colour = 'blue' WHERE id = 1;
        DELETE FROM items WHERE id = 2"""
    )

    assert managed.sync()["read"] < 10
    managed.assert_mirrored()
    managed.execute("UPDATE items SET colour = NULL WHERE id = 1; UPDATE items SET colour = 'x' WHERE id = 3")
    assert managed.sync()["read"] == 2
    managed.assert_mirrored()
    (new,) = managed.instances()
    assert new != old and new.startswith("weir_")
    assert managed.shown()["warning"] is None


@pytest.mark.parametrize("captured", [0, 1], ids=["no rows", "rows without a change"])
def test_an_update_of_only_the_new_column_is_not_lost(managed, captured):
    managed.read_as(capture_idle_updates=captured)
    managed.follow()
    managed.execute("ALTER TABLE items ADD note nvarchar(max)\nGO\nUPDATE items SET note = name WHERE id > 1")
    managed.sync()

    managed.assert_mirrored()


@pytest.mark.parametrize("captured", [0, 1], ids=["silent fill", "captured fill"])
@pytest.mark.parametrize("column", ["NOT NULL DEFAULT 7", "NULL DEFAULT 7 WITH VALUES", "NULL DEFAULT 7"])
def test_a_default_is_in_the_old_rows_just_if_sql_server_put_it_there(managed, column, captured):
    managed.read_as(default_fill_is_captured=captured)
    managed.follow()
    managed.execute(f"ALTER TABLE items ADD score int {column}")
    managed.sync()

    managed.assert_mirrored()
    assert managed.sync()["read"] == 0


def test_a_running_flow_follows_one_change_of_columns_after_another(managed):
    managed.follow()
    with managed.project.running() as weir:
        for change in (
            "ADD colour varchar(9)",
            "ADD size int NOT NULL DEFAULT 5",
            "ALTER COLUMN amount bigint",
        ):
            managed.execute(f"ALTER TABLE items {change}")
            managed.execute("UPDATE items SET name = name + '!' WHERE id = 1")
            managed.wait_until_mirrored()
        wait_until(lambda: len(managed.instances()) == 1, "the old instance is dropped")
        assert weir.stop() == 0

    assert managed.types()["amount"] == "BIGINT"


def test_a_column_that_was_added_before_the_flow_began_is_read(managed):
    managed.execute("ALTER TABLE items ADD score int NOT NULL DEFAULT 7")
    managed.follow()
    managed.execute("UPDATE items SET score = 8 WHERE id = 1")
    managed.sync()

    managed.assert_mirrored()


def test_a_column_that_is_added_during_the_copy_is_in_every_row(managed):
    managed.execute("INSERT INTO items (id) SELECT value FROM GENERATE_SERIES(10, 200)")
    managed.define(options={"flow.batchRows": 2, "source.maxRowsPerSecond": 40})
    with managed.project.running():
        wait_until(lambda: managed.project.rows("items"), "some rows are copied")
    managed.execute("ALTER TABLE items ADD score int NOT NULL DEFAULT 7")
    managed.follow()

    managed.assert_mirrored()


def test_an_append_only_table_has_each_change_once_across_a_switch(managed):
    managed.follow(APPEND)
    managed.execute(
        """INSERT INTO items (id) VALUES (4); ALTER TABLE items ADD score int
        GO
        INSERT INTO items (id) VALUES (5)"""
    )
    managed.sync()
    managed.execute("INSERT INTO items (id, score) VALUES (6, 60)")
    managed.sync()

    assert managed.project.rows("items", "SELECT id, _op, score FROM t WHERE id > 2 ORDER BY id") == [
        (3, "snapshot", None),
        (4, "insert", None),
        (5, "insert", None),
        (6, "insert", 60),
    ]


def test_a_dropped_column_stays_and_is_null_from_then_on(managed):
    managed.follow()
    managed.execute(
        """UPDATE items SET name = 'uno' WHERE id = 1; ALTER TABLE items DROP COLUMN name
        GO
        UPDATE items SET amount = 21 WHERE id = 2; INSERT INTO items VALUES (4, 40)"""
    )
    managed.sync()

    assert managed.project.rows("items") == [(1, "uno", 10), (2, None, 21), (3, "three", 30), (4, None, 40)]


def test_a_column_that_was_dropped_before_the_copy_does_not_shift_the_rest(items):
    items.execute("ALTER TABLE items DROP COLUMN name")
    items.follow()
    items.execute("INSERT INTO items VALUES (4, 40)")
    items.sync()

    assert items.types() == {"id": "INTEGER", "amount": "INTEGER"}
    items.assert_mirrored()


def test_a_column_that_is_dropped_and_added_again_loses_its_old_values(managed):
    managed.follow()
    managed.execute(
        """ALTER TABLE items DROP COLUMN amount; ALTER TABLE items ADD amount int
        GO
        UPDATE items SET amount = 1 WHERE id = 1"""
    )
    managed.sync()
    managed.assert_mirrored()

    managed.execute("UPDATE items SET amount = 2 WHERE id = 2")
    managed.sync()
    managed.assert_mirrored()


def test_a_renamed_column_has_its_values_under_the_new_name(managed):
    managed.simulate("allow_captured_rename")
    managed.follow()
    managed.execute(
        "EXEC sp_rename 'items.name', 'title', 'COLUMN'; INSERT INTO items VALUES (4, 'four', 40)"
    )
    managed.sync()
    managed.execute("UPDATE items SET title = 'uno' WHERE id = 1")
    managed.sync()

    managed.assert_mirrored(columns="id, title, amount")


def test_wider_types_need_no_second_instance_and_keep_every_value(items):
    items.follow(url=items.url_as(items.create_reader()))
    items.execute(
        """UPDATE items SET amount = 11 WHERE id = 1;
        ALTER TABLE items ALTER COLUMN amount bigint; ALTER TABLE items ALTER COLUMN name nvarchar(max)
        GO
        INSERT INTO items VALUES (4, REPLICATE(N'水', 300), 6000000000)"""
    )
    items.sync()

    assert items.types() == {"id": "INTEGER", "name": "VARCHAR", "amount": "BIGINT"}
    items.assert_mirrored()


def test_a_type_that_capture_has_yet_to_alter_is_followed_when_it_does(followed):
    followed.execute("UPDATE items SET amount = 11 WHERE id = 1")
    followed.stop_capture()
    followed.execute(
        "ALTER TABLE items ALTER COLUMN amount bigint\nGO\nINSERT items VALUES (4, '', 6000000000)"
    )
    with followed.project.running():
        wait_until(lambda: (1, "one", 11) in followed.project.rows("items"), "what is captured arrives")
        followed.start_capture()
        followed.wait_until_mirrored()


def test_a_type_that_changes_between_two_pages_is_noticed(database):
    database.create_table("id int PRIMARY KEY, price decimal(6,2)")
    database.follow(options={"flow.batchRows": 1, "source.maxRowsPerSecond": 100})
    database.execute(";".join(f"INSERT INTO items VALUES ({key}, {key}.25)" for key in range(100)))
    with database.project.running():
        wait_until(lambda: database.project.rows("items"), "the first changes arrive")
        database.execute("ALTER TABLE items ALTER COLUMN price decimal(12,4)")
        database.execute("INSERT INTO items VALUES (100, 12345678.0001)")
        database.wait_until_mirrored()

    assert database.types()["price"] == "DECIMAL(12,4)"


@pytest.mark.parametrize(
    ("old", "value", "new"),
    [
        ("varchar(9)", "'a'", "char(9)"),
        ("char(9)", "'a'", "varchar(5)"),
        ("datetime2(6)", "'2024-01-01T00:00:00.654321'", "datetime2(0)"),
    ],
)
def test_values_that_a_change_of_type_rewrites_are_reloaded(database, old, value, new):
    database.execute(
        f"CREATE TABLE items (id int PRIMARY KEY, v {old}); INSERT INTO items VALUES (1, {value})"
    )
    database.enable_table()
    database.follow()
    before = database.project.rows("items")
    database.execute(f"ALTER TABLE items ALTER COLUMN v {new}")
    database.sync()

    database.assert_mirrored()
    assert database.project.rows("items") != before


def test_a_narrower_type_that_halts_capture_is_a_warning(followed, simulate):
    followed.execute(
        """UPDATE items SET name = 'x'; ALTER TABLE items ALTER COLUMN name nvarchar(1)
        GO
        DELETE FROM items WHERE id = 1"""
    )
    simulate("clock_minutes", 30)

    assert "capture job" in followed.warnings()
    assert followed.states() == {"items": "INCREMENTAL_REPLICATION"}


def test_any_other_change_of_type_fails_the_table_until_it_is_restarted(followed):
    before = followed.project.rows("items")
    followed.execute(
        "ALTER TABLE items ALTER COLUMN amount varchar(12)\nGO\nINSERT items VALUES (4, '', 'many')"
    )

    assert "`amount`" in followed.failure()
    assert followed.states() == {"items": "FAILED"}
    assert followed.project.rows("items") == before

    followed.restart()
    followed.sync()
    followed.assert_mirrored()


def test_computed_columns_are_left_out_of_copy_and_changes_with_a_warning(database):
    database.create_table("id int PRIMARY KEY, twice AS id * 2, thrice AS id * 3 PERSISTED, n int")
    database.execute("INSERT INTO items (id, n) VALUES (1, 10)")
    database.define()
    warnings = database.warnings()
    database.execute("INSERT INTO items (id, n) VALUES (2, 20)")
    database.sync()

    assert "twice" in warnings and "thrice" in warnings
    assert database.project.rows("items") == [(1, 10), (2, 20)]


def test_an_added_computed_column_needs_no_new_instance(managed):
    managed.follow()
    instances = managed.instances()
    managed.execute("ALTER TABLE items ADD twice AS amount * 2\nGO\nDELETE FROM items WHERE id = 1")
    managed.sync()

    managed.assert_mirrored("SELECT id, name, amount FROM items")
    assert managed.instances() == instances


def test_a_column_that_was_left_out_on_purpose_stays_out(database):
    database.create_table("id int PRIMARY KEY, secret int, n int", captured_column_list="id, n")
    database.execute("INSERT INTO items VALUES (1, 1, 10)")
    database.define(url=database.url_as(database.set_up()))
    assert "secret" in database.warnings()
    assert database.instances() == ["dbo_items"]

    database.execute("ALTER TABLE items ADD score int\nGO\nINSERT INTO items VALUES (2, 2, 20, 200)")
    database.sync()
    database.execute("UPDATE items SET secret = 3, score = 100 WHERE id = 1")
    database.sync()
    assert database.project.rows("items") == [(1, 10, 100), (2, 20, 200)]


@pytest.mark.parametrize("change", ["ADD twice AS secret * 2", "ADD CONSTRAINT u UNIQUE (id, secret)"])
def test_a_statement_that_only_mentions_a_column_that_was_left_out_does_not_bring_it_in(database, change):
    database.create_table("id int PRIMARY KEY, secret int, n int", captured_column_list="id, n")
    database.execute("INSERT INTO items VALUES (1, 1, 10)")
    database.follow(url=database.url_as(database.set_up()))
    database.execute(f"ALTER TABLE items {change}")
    database.sync()

    assert database.project.rows("items") == [(1, 10)]
    assert database.instances() == ["dbo_items"]


def test_an_added_column_that_the_flow_excludes_needs_no_new_instance_until_it_is_included(managed):
    entry = {"database": managed.name, "schema": "dbo", "table": "items", "excludedPattern": "private.*"}
    managed.follow(options={"source.columnFilter": json.dumps([entry])})
    instances = managed.instances()
    managed.execute("ALTER TABLE items ADD private_note int\nGO\nUPDATE items SET private_note = id")
    managed.sync()
    managed.assert_mirrored("SELECT id, name, amount FROM items")
    assert managed.instances() == instances

    managed.follow()
    managed.assert_mirrored()


def test_added_columns_of_awkward_types_are_filled_in(managed):
    managed.follow()
    managed.execute(
        """ALTER TABLE items ADD [Größe] ntext, seen datetimeoffset(7), cost money, version rowversion
        GO
        UPDATE items SET [Größe] = N'水' WHERE id = 1; UPDATE items SET cost = 1.5 WHERE id = 2;
        UPDATE items SET seen = '1970-01-01T01:00:00.0000003+01:00' WHERE id = 3"""
    )
    managed.sync()

    plain = 'id, "Größe", cost, version'
    managed.assert_mirrored("SELECT id, [Größe], cost, version FROM items", columns=plain)
    seen = "SELECT epoch_us(seen), seen__100ns, seen__offset FROM t WHERE id = 3"
    assert managed.project.rows("items", seen) == [(0, 3, 60)]


def test_a_widened_key_still_finds_its_rows(database):
    database.create_table("code int NOT NULL, n int")
    database.execute("INSERT INTO items VALUES (1, 1), (2, 2), (3, 3)")
    database.follow("RECORD_KEY_FIELDS = ('code')")
    database.execute(
        """DELETE FROM items WHERE code = 1; ALTER TABLE items ALTER COLUMN code bigint NOT NULL
        GO
        UPDATE items SET code = 6000000000 WHERE code = 2; UPDATE items SET n = 0 WHERE code = 3"""
    )
    database.sync()

    assert database.project.rows("items") == [(3, 0), (6000000000, 2)]


@pytest.mark.parametrize("maker", ["Weir", "a DBA"])
def test_a_column_that_was_left_out_on_purpose_stays_out_after_a_switch_and_a_restart(database, maker):
    database.create_table(
        "id int PRIMARY KEY, ssn nvarchar(20), amount int", captured_column_list="id, amount"
    )
    database.execute("INSERT INTO items VALUES (1, 'secret', 10)")
    database.manage()
    database.follow()
    database.execute("ALTER TABLE items ADD score int NOT NULL DEFAULT 7")
    if maker == "a DBA":
        database.enable_table(capture_instance="weir_with_every_column")
    database.sync()
    database.restart()
    database.sync()

    assert list(database.types()) == ["id", "amount", "score"]
    assert database.project.rows("items") == [(1, 10, 7)]


@pytest.mark.parametrize("columns", ["amount int, ssn nvarchar(20)", "ssn nvarchar(20), amount int"])
def test_a_column_that_a_dba_takes_out_of_capture_is_gone_after_the_restart(database, columns):
    database.create_table(f"id int PRIMARY KEY, {columns}")
    database.execute("INSERT INTO items (id, ssn, amount) VALUES (1, 'secret', 10)")
    database.manage()
    database.follow()
    database.disable_table()
    database.enable_table(capture_instance="narrow", captured_column_list="id, amount")
    database.failure()
    database.restart()
    database.sync()

    assert database.project.rows("items") == [(1, 10)]
    assert database.instances() == ["narrow"]


def test_an_added_column_that_a_dbas_instance_passes_over_waits_for_the_advised_instance(managed):
    managed.follow(options={"source.dropForeignInstances": "true"})
    managed.execute("ALTER TABLE items ADD note int NOT NULL DEFAULT 1, score int NOT NULL DEFAULT 2")
    managed.enable_table(capture_instance="partial", captured_column_list="id, name, amount, score")

    assert "does not start with `weir_`" in managed.warnings()
    managed.assert_mirrored("SELECT id, name, amount, score FROM items")
    assert managed.instances() == ["partial"]

    managed.enable_table(capture_instance="whole")
    managed.sync()
    managed.assert_mirrored(columns="id, name, amount, note, score")


def test_a_column_named_period_counts_as_added(managed):
    managed.execute("ALTER TABLE items ADD region int\nGO\nALTER TABLE items ADD period int")
    managed.follow()

    managed.assert_mirrored()


def test_the_restart_that_a_rename_needs_does_not_let_an_excluded_column_in(followed):
    followed.follow(options={"source.columnFilter": json.dumps([{"table": "items", "excluded": ["name"]}])})
    followed.disable_table()
    followed.call("sp_rename", objname="dbo.items.name", newname="label", objtype="COLUMN")
    followed.enable_table()
    followed.failure()
    followed.restart()

    for _ in range(2):
        assert "`name` of" in followed.failure()
        assert "label" not in followed.types()
    followed.restart()
    followed.sync()
    followed.assert_mirrored()


@pytest.mark.parametrize("event", ["none", "the column is dropped", "the table fails"])
def test_rows_that_wait_in_the_journal_lose_an_excluded_column_with_its_companions(database, event):
    database.create_table("id int PRIMARY KEY, seen datetimeoffset(7), sent datetimeoffset(7)")
    database.create_table("id int PRIMARY KEY", "other")
    moment = "'2020-01-01T01:00:00.0000003+05:45'"
    database.execute(f"INSERT INTO items VALUES (1, {moment}, {moment})")
    tables = {"source.tables": "dbo.items, dbo.other", "source.targetDatabase": "public"}
    database.define(options=tables | {"flow.mergeSchedule": "0 0 0 1 1 ? 2099"})
    database.project.weir("apply")
    with database.project.running():
        copied = ["INCREMENTAL_REPLICATION"] * 2
        wait_until(lambda: list(database.states().values()) == copied, "both tables are in their journals")
    assert database.project.rows("items") == []

    if event == "the column is dropped":
        database.execute("ALTER TABLE items DROP COLUMN seen")
    elif event == "the table fails":
        database.disable_table()
    entry = {"table": "items", "included": ["sent"]}
    database.define(options=tables | {"source.columnFilter": json.dumps([entry])})
    database.project.run_once(status=int(event == "the table fails"))

    assert list(database.types()) == ["id", "sent", "sent__100ns", "sent__offset"]
    assert database.project.rows("items", "SELECT id, sent__100ns, sent__offset FROM t") == [(1, 3, 345)]


@pytest.mark.parametrize("start", ["restart", "first run"])
def test_a_column_that_took_the_place_of_another_before_a_copy_is_read(managed, start):
    if start == "restart":
        managed.follow()
    managed.execute("ALTER TABLE items ADD wider bigint\nGO\nUPDATE items SET wider = amount * 2")
    managed.execute("ALTER TABLE items DROP COLUMN amount")
    managed.call("sp_rename", objname="dbo.items.wider", newname="amount", objtype="COLUMN")
    if start == "restart":
        managed.restart()
    managed.follow()

    assert managed.project.rows("items") == [(1, "one", 20), (2, "two", 40), (3, "three", 60)]
    assert managed.shown()["warning"] is None


def test_a_guid_that_becomes_text_is_reloaded_in_the_servers_letter_case(database):
    guid = "ABCDEF00-0000-0000-0000-00000000000A"
    database.create_table("id int PRIMARY KEY, code uniqueidentifier")
    database.execute(f"INSERT INTO items VALUES (1, '{guid}')")
    database.follow()
    database.execute("ALTER TABLE items ALTER COLUMN code nvarchar(36)")
    database.sync()

    assert database.project.rows("items") == [(1, guid)]


def test_values_that_were_rounded_by_a_type_that_came_and_went_are_reloaded(database):
    database.create_table("id int PRIMARY KEY, price decimal(10, 2)")
    database.execute("INSERT INTO items VALUES (1, 1.26)")
    database.follow()
    for kind in ("decimal(10, 1)", "decimal(12, 2)"):
        database.execute(f"ALTER TABLE items ALTER COLUMN price {kind}")
    database.sync()

    assert database.project.rows("items") == [(1, Decimal("1.30"))]


def test_a_table_that_is_not_captured_may_be_altered_all_the_time(followed):
    def keep_altering():
        with followed.connect() as connection:
            while not stop.wait(0.002):
                connection.execute("ALTER TABLE scratch ADD b int; ALTER TABLE scratch DROP COLUMN b")

    followed.execute("CREATE TABLE scratch (a int); INSERT INTO items VALUES (4, 'four', 40)")
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        altering = pool.submit(keep_altering)
        try:
            assert followed.sync()["read"] == 1
        finally:
            stop.set()
            altering.result()

    followed.assert_mirrored()


def test_an_added_default_brings_no_old_rows_to_an_append_only_table_without_a_copy(managed):
    managed.follow(APPEND, {"source.snapshot": "false"})
    managed.execute("ALTER TABLE items ADD score int NOT NULL DEFAULT 7")
    managed.sync()
    managed.execute("INSERT INTO items (id) VALUES (4)")
    managed.sync()

    assert managed.project.rows("items", "SELECT _op, id, score FROM t") == [("insert", 4, 7)]


def test_a_column_that_was_made_anew_while_it_was_excluded_loses_its_old_values(managed):
    managed.follow()
    managed.follow(options={"source.columnFilter": json.dumps([{"table": "items", "excluded": ["amount"]}])})
    managed.execute("ALTER TABLE items DROP COLUMN amount\nGO\nALTER TABLE items ADD amount int")
    managed.execute("UPDATE items SET amount = 5 WHERE id = 1")
    managed.sync()
    managed.follow()

    assert managed.project.rows("items") == [(1, "one", 5), (2, "two", None), (3, "three", None)]
