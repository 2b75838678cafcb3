"""The server captures changes as SQL Server does, awkward parts included. Weir takes no part here."""

from datetime import timedelta

import pytest

from harness.project import wait_until

DELETE, INSERT, BEFORE, AFTER = 1, 2, 3, 4
ORDER = "__$start_lsn, __$command_id, __$seqval, __$operation"


def changes(database, columns="__$operation, id", instance="dbo_items"):
    database.wait_for_capture()
    return database.query(f"SELECT {columns} FROM cdc.{instance}_CT ORDER BY {ORDER}")


def layout(database, table="cdc.dbo_items_CT"):
    columns = "name, TYPE_NAME(system_type_id), max_length, is_nullable"
    return database.query(
        f"SELECT {columns} FROM sys.columns WHERE object_id = OBJECT_ID(%s) ORDER BY column_id", [table]
    )


def history(database):
    database.wait_for_capture()
    return database.query("SELECT required_column_update, ddl_command FROM cdc.ddl_history ORDER BY ddl_lsn")


def min_lsn(database, instance="dbo_items"):
    return database.value("SELECT sys.fn_cdc_get_min_lsn(%s)", [instance])


def test_the_layout_of_a_change_table(database):
    database.create_table("id int IDENTITY PRIMARY KEY, name nvarchar(7) NOT NULL, version rowversion")
    assert layout(database) == [
        ("__$start_lsn", "binary", 10, False),
        ("__$end_lsn", "binary", 10, True),
        ("__$seqval", "binary", 10, False),
        ("__$operation", "int", 4, False),
        ("__$update_mask", "varbinary", 128, True),
        ("id", "int", 4, True),
        ("name", "nvarchar", 14, True),
        ("version", "binary", 8, True),
        ("__$command_id", "int", 4, True),
    ]
    assert layout(database, "dbo.items")[2][1] == "timestamp"
    key = database.query(
        """SELECT c.name FROM sys.indexes i
        JOIN sys.index_columns k ON k.object_id = i.object_id AND k.index_id = i.index_id
        JOIN sys.columns c ON c.object_id = k.object_id AND c.column_id = k.column_id
        WHERE i.object_id = OBJECT_ID('cdc.dbo_items_CT') AND i.type = 1 AND i.is_unique = 1
        ORDER BY k.key_ordinal"""
    )
    assert ", ".join(name for (name,) in key) == ORDER


def test_the_catalog_describes_an_instance(items):
    items.enable_table(capture_instance="narrow", captured_column_list="id, amount")
    own = "object_id = OBJECT_ID('cdc.narrow_CT')"
    assert items.query(
        f"""SELECT capture_instance, OBJECT_NAME(source_object_id), supports_net_changes, end_lsn, role_name
        FROM cdc.change_tables WHERE {own}"""
    ) == [("narrow", "items", True, None, None)]
    assert items.query(
        f"""SELECT column_name, column_id, column_type, column_ordinal, is_computed
        FROM cdc.captured_columns WHERE {own} ORDER BY column_ordinal"""
    ) == [("id", 1, "int", 1, False), ("amount", 3, "int", 2, False)]
    assert items.query(f"SELECT column_name, index_ordinal FROM cdc.index_columns WHERE {own}") == [("id", 1)]
    described = items.call("sys.sp_cdc_help_change_data_capture", source_schema="dbo", source_name="items")
    assert sorted((*row[:3], *row[-2:]) for row in described) == [
        ("dbo", "items", "dbo_items", "[id]", "[id], [name], [amount]"),
        ("dbo", "items", "narrow", "[id]", "[id], [amount]"),
    ]


def test_each_operation_leaves_its_images(items):
    items.execute(
        """INSERT INTO items VALUES (4, 'four', 40);
        UPDATE items SET amount = 11 WHERE id = 1;
        DELETE FROM items WHERE id = 2"""
    )
    assert changes(items, "__$operation, __$end_lsn, id, name, amount") == [
        (INSERT, None, 4, "four", 40),
        (BEFORE, None, 1, "one", 10),
        (AFTER, None, 1, "one", 11),
        (DELETE, None, 2, "two", 20),
    ]
    inserted, before, after, deleted = changes(items, "__$start_lsn, __$seqval")
    assert inserted < before == after < deleted


def test_a_transaction_has_one_lsn_across_tables(items):
    items.create_table("id int PRIMARY KEY", "others")
    with items.transaction():
        items.execute("INSERT INTO items (id) VALUES (5); INSERT INTO others VALUES (1)")
        items.execute("INSERT INTO items (id) VALUES (4)")
    assert changes(items) == [(INSERT, 5), (INSERT, 4)]
    ((lsn,),) = {*changes(items, "__$start_lsn"), *changes(items, "__$start_lsn", "dbo_others")}
    assert min_lsn(items) <= lsn <= items.max_lsn()
    ended = items.value("SELECT tran_end_time FROM cdc.lsn_time_mapping WHERE start_lsn = %s", [lsn])
    assert items.value("SELECT sys.fn_cdc_map_lsn_to_time(%s)", [lsn]) == ended
    assert abs(items.value("SELECT GETDATE()") - ended) < timedelta(minutes=1)


def test_a_rollback_leaves_nothing(items):
    items.execute("BEGIN TRANSACTION; DELETE FROM items; ROLLBACK")
    assert changes(items) == []
    assert items.value("SELECT COUNT(*) FROM items") == 3


def test_the_mask_counts_from_the_last_byte(database):
    database.create_table("id int PRIMARY KEY, " + ", ".join(f"c{n} int" for n in range(2, 10)))
    database.execute(
        "INSERT INTO items (id) VALUES (1); UPDATE items SET c2 = 0; UPDATE items SET c8 = 0, c9 = 0;"
        "DELETE FROM items"
    )
    masks = [mask.hex() for (mask,) in changes(database, "__$update_mask")]
    assert masks == ["01ff", "0002", "0002", "0180", "0180", "01ff"]


def test_a_key_update_is_a_delete_and_an_insert_with_one_seqval(items):
    items.execute("UPDATE items SET id = 9 WHERE id = 1")
    assert changes(items) == [(DELETE, 1), (INSERT, 9)]
    (seqval, command), (next_seqval, next_command) = changes(items, "__$seqval, __$command_id")
    assert seqval == next_seqval and command < next_command


def test_shifting_a_unique_column_is_a_deferred_update(database):
    database.execute(
        """CREATE TABLE items (id int PRIMARY KEY NONCLUSTERED, place int NOT NULL UNIQUE CLUSTERED);
        INSERT INTO items VALUES (1, 10)"""
    )
    database.enable_table()
    database.execute("UPDATE items SET place = 11")
    assert changes(database, "__$operation, id, place") == [(DELETE, 1, 10), (INSERT, 1, 11)]


def test_large_values_are_missing_from_before_images(database):
    database.create_table("id int PRIMARY KEY, n int, long nvarchar(max), legacy ntext")
    database.execute(
        "INSERT INTO items VALUES (1, 0, 'a', 'x'); UPDATE items SET n = 1; UPDATE items SET long = 'b';"
        "DELETE FROM items"
    )
    assert changes(database, "__$operation, long, legacy") == [
        (INSERT, "a", "x"),
        (BEFORE, None, None),
        (AFTER, "a", "x"),
        (BEFORE, "a", None),
        (AFTER, "b", "x"),
        (DELETE, "b", None),
    ]


def test_computed_columns_are_null_in_changes(database):
    database.create_table("id int PRIMARY KEY, twice AS id * 2, thrice AS id * 3 PERSISTED")
    database.execute("INSERT INTO items (id) VALUES (1)")
    assert database.query("SELECT twice, thrice FROM items") == [(2, 3)]
    assert changes(database, "twice, thrice") == [(None, None)]


def test_an_added_column_reaches_only_a_new_instance(items):
    items.execute("ALTER TABLE items ADD note int\nGO\nINSERT INTO items (id, note) VALUES (4, 4)")
    items.enable_table(capture_instance="second")
    items.execute("INSERT INTO items (id, note) VALUES (5, 5)")
    assert "note" not in [name for name, *_ in layout(items)]
    assert changes(items, "id, note", "second") == [(5, 5)]
    (earlier,), (later,) = changes(items, "__$start_lsn")
    assert min_lsn(items) <= earlier < min_lsn(items, "second") <= later
    ((update_needed, command),) = history(items)
    assert not update_needed and "ADD note int" in command


def test_a_dropped_column_stays_as_null_even_if_its_name_returns(items):
    items.execute("INSERT INTO items VALUES (4, 'four', 40); ALTER TABLE items DROP COLUMN amount")
    items.execute("ALTER TABLE items ADD amount int\nGO\nINSERT INTO items VALUES (5, 'five', 50)")
    assert changes(items, "id, amount") == [(4, 40), (5, None)]
    (earlier,), (later,) = changes(items, "__$start_lsn")
    assert earlier < items.query("SELECT ddl_lsn FROM cdc.ddl_history ORDER BY ddl_lsn")[0][0] < later
    column = "SELECT column_id FROM sys.columns WHERE object_id = OBJECT_ID('items') AND name = 'amount'"
    assert items.value(column) == 4


def test_capture_alters_the_change_table_in_place(items):
    items.execute("INSERT INTO items VALUES (4, 'four', 40)")
    items.stop_capture()
    items.execute("ALTER TABLE items ALTER COLUMN amount decimal(12,2)")
    assert layout(items)[7][:2] == ("amount", "int") and history(items) == []
    items.start_capture()
    assert [str(amount) for (amount,) in changes(items, "amount")] == ["40.00"]
    assert [update_needed for update_needed, _ in history(items)] == [True]


def test_a_renamed_table_is_still_captured_and_a_dropped_one_is_not(items):
    identity = items.value("SELECT OBJECT_ID('items')")
    items.execute("EXEC sp_rename 'items', 'goods'\nGO\nDELETE FROM goods WHERE id = 1")
    assert changes(items) == [(DELETE, 1)]
    assert items.value("SELECT source_object_id FROM cdc.change_tables") == identity
    items.execute("DROP TABLE goods")
    wait_until(lambda: not items.instances(), "the instance is gone")


def test_enabling_again_makes_an_empty_table_under_the_old_name(items):
    identity = "SELECT object_id, create_date FROM cdc.change_tables"
    items.execute("DELETE FROM items; ALTER TABLE items ADD note int")
    before, lsn = items.query(identity), items.max_lsn()
    items.disable_table()
    items.enable_table()
    assert changes(items) == history(items) == []
    assert items.query(identity) != before and min_lsn(items) > lsn


def test_a_partition_switch_leaves_no_changes(database):
    columns = "(id int PRIMARY KEY) ON halves (id)"
    database.execute(
        f"""CREATE PARTITION FUNCTION half (int) AS RANGE LEFT FOR VALUES (10);
        CREATE PARTITION SCHEME halves AS PARTITION half ALL TO ([PRIMARY]);
        CREATE TABLE items {columns}; CREATE TABLE archive {columns}; INSERT INTO items VALUES (1), (11)"""
    )
    database.enable_table()
    database.execute("ALTER TABLE items SWITCH PARTITION 1 TO archive PARTITION 1")
    assert database.query("SELECT id FROM items") == [(11,)]
    assert changes(database) == []


def test_stopped_capture_loses_nothing(items):
    items.execute("DELETE FROM items WHERE id = 1")
    items.stop_capture()
    frozen = items.max_lsn()
    items.execute("DELETE FROM items WHERE id = 2")
    items.enable_table(capture_instance="second")
    assert changes(items) == [(DELETE, 1)] and items.max_lsn() == frozen
    assert min_lsn(items, "second") > frozen
    items.start_capture()
    assert changes(items) == [(DELETE, 1), (DELETE, 2)] and items.max_lsn() > frozen
    assert changes(items, instance="second") == []


def test_delayed_capture_arrives_by_itself(items):
    items.delay_capture(1)
    items.execute("DELETE FROM items WHERE id = 1")
    wait_until(lambda: items.query("SELECT 1 FROM cdc.dbo_items_CT"), "the change is captured", 20)


def test_a_long_polling_interval_holds_changes_back(items):
    if not items.server.simulated:
        pytest.skip("a real job's first scan comes at a time that cannot be told")
    items.delay_capture(3600)
    items.execute("DELETE FROM items WHERE id = 1")
    assert items.query("SELECT 1 FROM cdc.dbo_items_CT") == []
    assert changes(items) == [(DELETE, 1)]


def test_clean_up_raises_the_minimum_and_a_direct_read_gives_fewer_rows(items):
    items.execute("DELETE items WHERE id = 1; DELETE items WHERE id = 2; DELETE items WHERE id = 3")
    mark = changes(items, "__$start_lsn")[1][0]
    items.clean_up(below=mark)
    assert min_lsn(items) == mark
    assert changes(items) == [(DELETE, 2), (DELETE, 3)]


def test_the_clean_up_job_counts_back_from_the_newest_commit(items, simulate):
    items.execute("DELETE FROM items WHERE id = 1")
    simulate("clock_minutes", 60)
    items.execute("DELETE FROM items WHERE id = 2")
    simulate("clock_minutes", 4320 + 30)
    items.enable_table(capture_instance="second")
    items.execute("DELETE FROM items WHERE id = 3")
    start = min_lsn(items, "second")
    items.call("sys.sp_cdc_start_job", job_type="cleanup")
    assert changes(items) == [(DELETE, 2), (DELETE, 3)]
    assert min_lsn(items) < start == min_lsn(items, "second")


def test_lsn_functions(database):
    assert min_lsn(database, "unknown") == bytes(10)
    following = database.value("SELECT sys.fn_cdc_increment_lsn(0x0000000100000002FFFF)")
    assert following.hex() == "00000001000000030000"


def test_a_restore_rewinds_the_changes_and_forks(items):
    fork = "SELECT recovery_fork_guid FROM sys.database_recovery_status WHERE database_id = DB_ID()"
    items.execute("DELETE FROM items WHERE id = 1")
    items.stop_capture()
    items.server.execute(f"BACKUP DATABASE {items.name} TO DISK = '{items.name}.bak'")
    items.start_capture()
    items.execute("DELETE FROM items WHERE id = 2")
    items.stop_capture()
    lsn, old_fork = items.max_lsn(), items.value(fork)
    items.execute(
        f"USE master; RESTORE DATABASE {items.name} FROM DISK = '{items.name}.bak' WITH REPLACE, KEEP_CDC"
    )
    items.reconnect()
    assert changes(items) == [(DELETE, 1)]
    assert items.max_lsn() < lsn and items.value(fork) != old_fork


def test_text_compares_without_case_or_trailing_spaces(items):
    assert items.query("SELECT id FROM items WHERE name = 'ONE  '") == [(1,)]
    assert items.query("SELECT id FROM items WHERE name COLLATE Latin1_General_BIN2 = 'ONE'") == []


def test_the_last_group_of_a_guid_sorts_first(database):
    low, high = "ffffffff-ffff-ffff-ffff-000000000001", "00000000-0000-0000-0000-000000000002"
    database.execute(f"CREATE TABLE t (id uniqueidentifier); INSERT INTO t VALUES ('{high}'), ('{low}')")
    assert [str(guid) for (guid,) in database.query("SELECT id FROM t ORDER BY id")] == [low, high]


def test_commit_times_are_local(items, simulate):
    simulate("utc_offset", 345)
    items.execute("DELETE FROM items")
    ended = items.value("SELECT sys.fn_cdc_map_lsn_to_time(sys.fn_cdc_get_max_lsn())")
    now = items.value("SELECT SYSUTCDATETIME()")
    assert abs(ended - now - timedelta(minutes=345)) < timedelta(minutes=1)


# What is not known of SQL Server, the simulation can do either way.
SHIFT = "UPDATE items SET id = id + 1"
PAIR = [(BEFORE, 1), (AFTER, 1)]


@pytest.mark.parametrize(
    ("name", "statement", "usual", "other"),
    [
        (
            "collapse_key_shifts",
            SHIFT,
            [(DELETE, 1), (DELETE, 2), (INSERT, 2), (INSERT, 3)],
            [(DELETE, 1), (BEFORE, 2), (AFTER, 2), (INSERT, 3)],
        ),
        ("capture_idle_updates", "UPDATE items SET ignored = 1 WHERE id = 1", [], PAIR),
        (
            "default_fill_is_captured",
            "ALTER TABLE items ADD filled int NOT NULL DEFAULT 7",
            [],
            [*PAIR, (BEFORE, 2), (AFTER, 2)],
        ),
    ],
)
@pytest.mark.parametrize("reading", [0, 1])
def test_both_readings_of_a_statement(database, simulate, name, statement, usual, other, reading):
    simulate(name, reading)
    database.execute("CREATE TABLE items (id int PRIMARY KEY, n int, ignored int)")
    database.execute("INSERT INTO items (id, n) VALUES (1, 10), (2, 20)")
    database.enable_table(captured_column_list="id, n")
    database.execute(statement)
    assert changes(database) == (other if reading else usual)


@pytest.mark.parametrize(("reading", "operations"), [(0, [DELETE, INSERT]), (1, [BEFORE, AFTER])])
def test_both_readings_of_a_change_of_case_in_a_key(database, simulate, reading, operations):
    simulate("case_change_as_update", reading)
    database.create_table("id varchar(9) PRIMARY KEY")
    database.execute("INSERT INTO items VALUES ('foo'); UPDATE items SET id = 'FOO'")
    assert changes(database)[1:] == list(zip(operations, ["foo", "FOO"], strict=True))


def test_images_can_lack_more(database, simulate):
    simulate("omit_unchanged_lobs")
    simulate("null_bits_in_deletes")
    database.create_table("id int PRIMARY KEY, flag bit NOT NULL, long varchar(max)")
    database.execute("INSERT INTO items VALUES (1, 0, 'a'); UPDATE items SET flag = 1; DELETE FROM items")
    assert changes(database, "__$operation, flag, long")[2:] == [(AFTER, True, None), (DELETE, None, "a")]


def test_seqval_can_run_backwards(items, simulate):
    simulate("falling_seqval")
    items.execute("BEGIN TRANSACTION; DELETE items WHERE id = 1; INSERT items (id) VALUES (1); COMMIT")
    (first, seqval), (second, next_seqval) = changes(items, "__$operation, __$seqval")
    assert (first, second) == (DELETE, INSERT) and seqval > next_seqval


def test_the_command_id_can_be_absent_or_null(items, simulate):
    simulate("command_id", 1)
    items.enable_table(capture_instance="unpatched")
    assert layout(items, "cdc.unpatched_CT")[-1][0] == "amount"
    simulate("command_id", 2)
    items.execute("DELETE FROM items WHERE id = 1")
    assert changes(items, "__$command_id") == [(None,)]
