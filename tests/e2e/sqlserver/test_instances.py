"""The switch from one capture instance to the next, and who may drop the old one."""

import re

import pytest

from harness.project import Project, wait_until

STEPS = [
    "instance-creating",
    "instance-created",
    "instance-switched",
    "instance-dropping",
    "instance-dropped",
]
OLD_COLUMNS = "SELECT id, name, amount FROM items"


def add_column(database, name="score", key=4):
    """Adds a column, and writes it in an old row and in a new one."""
    database.execute(f"ALTER TABLE items ADD {name} int")
    database.execute(f"UPDATE items SET {name} = 1 WHERE id = 1; INSERT items (id, {name}) VALUES ({key}, 2)")


def assert_follows(database, column="score"):
    """The table has caught up, and goes on with changes to `column`."""
    database.sync()
    database.assert_mirrored()
    database.execute(f"UPDATE items SET {column} = id * 100")
    database.sync()
    database.assert_mirrored()
    shown = database.shown()
    assert (shown["state"], shown["warning"]) == ("INCREMENTAL_REPLICATION", None)


def advised_sql(database):
    """The calls for a DBA in the table's warning."""
    warning = database.shown()["warning"]
    calls = re.findall(r"EXEC \S*sp_cdc_(?:en|dis)able_table[^;]*;", warning)
    assert calls, warning
    return "\n".join(calls)


@pytest.mark.parametrize("second", [False, True], ids=["one change", "a second change midway"])
@pytest.mark.parametrize("step", STEPS)
def test_a_switch_survives_a_kill_at_each_step(managed, step, second):
    managed.follow()
    (old,) = managed.instances()
    add_column(managed)
    managed.kill_at(step)
    managed.execute("UPDATE items SET score = 3 WHERE id = 2; UPDATE items SET score = NULL WHERE id = 1")
    managed.execute("DELETE FROM items WHERE id = 3")
    if second:
        add_column(managed, "grade", key=5)

    assert_follows(managed, "grade" if second else "score")
    (new,) = managed.instances()
    assert new != old
    created = "SELECT COUNT(*) FROM dbo.weir_cdc_audit WHERE action = 'enable' AND status = 'success'"
    assert managed.value(f"{created} AND capture_instance <> %s", [old]) <= 1 + second


@pytest.mark.parametrize("step", STEPS)
def test_an_append_only_table_has_each_change_once_whenever_a_switch_is_killed(managed, step):
    managed.follow("WRITE_MODE = 'IMMUTABLE'")
    managed.execute("ALTER TABLE items ADD score int; INSERT INTO items (id) VALUES (4)")
    managed.kill_at(step)
    managed.execute("INSERT INTO items (id) VALUES (5)")
    managed.sync()
    managed.execute("INSERT INTO items (id) VALUES (6)")
    managed.sync()

    assert managed.project.rows("items", "SELECT id FROM t ORDER BY id") == [(key,) for key in range(1, 7)]


@pytest.mark.parametrize("commit", [1, 2, 3])
def test_a_kill_while_the_missed_rows_are_read_loses_none(managed, commit):
    managed.execute("INSERT INTO items (id) SELECT value FROM GENERATE_SERIES(10, 100)")
    managed.follow()
    managed.define(options={"flow.batchRows": 2, "flow.syncIntervalMs": 0, "source.maxRowsPerSecond": 300})
    managed.execute("ALTER TABLE items ADD score int NOT NULL DEFAULT 7")
    managed.kill_at("committed", commit)
    managed.follow()

    managed.assert_mirrored()


def test_the_old_instance_stays_until_capture_has_reached_the_new_one(managed):
    managed.follow()
    (old,) = managed.instances()
    add_column(managed)
    managed.stop_capture()
    managed.execute("DELETE FROM items WHERE id = 2")
    with managed.project.running():
        wait_until(lambda: len(managed.instances()) == 2, "a second instance is made")
        wait_until(lambda: managed.project.rows("items", "FROM t WHERE id = 4"), "what is captured arrives")
        managed.execute("UPDATE items SET score = 5 WHERE id = 3")
        assert old in managed.instances()

        managed.start_capture()
        managed.wait_until_mirrored()
        wait_until(lambda: old not in managed.instances(), "the old instance is dropped")


def test_a_single_run_ends_though_stopped_capture_holds_up_a_switch(managed):
    managed.follow()
    add_column(managed)
    managed.stop_capture()
    managed.execute("DELETE FROM items WHERE id = 2")
    managed.simulate("clock_minutes", 30)
    assert "capture job" in managed.warnings()

    managed.start_capture()
    assert_follows(managed)


def test_switches_under_load_lose_nothing(managed):
    columns = ["amount"]

    def write(connection, chance):
        key = chance.randrange(20)
        connection.execute(f"DELETE FROM items WHERE id = {key}; INSERT INTO items (id) VALUES ({key})")
        connection.execute(f"UPDATE items SET {columns[-1]} = {key} WHERE id = {chance.randrange(20)}")

    managed.follow()
    with managed.project.running():
        with managed.load(write, seed=1):
            for name in ("score", "grade"):
                (old,) = managed.instances()
                managed.execute(f"ALTER TABLE items ADD {name} int")
                columns.append(name)
                wait_until(lambda old=old: old not in managed.instances(), "the old instance is dropped")
        managed.wait_until_mirrored()


def define_two_flows(database, limit):
    """The flow `second` has no journal, so an amount above `limit` holds it at its place in the source."""
    database.define(
        stages=f"""CREATE VALIDATION small CHECK (amount <= {limit}) ON VIOLATION FAIL;
        CREATE FLOW second SOURCE = 'erp' JOURNAL_ENABLED = 'false' VALIDATIONS = ('small')
        WITH 'source.table' = 'dbo.items', 'flow.syncIntervalMs' = '100';"""
    )


@pytest.mark.parametrize("release", ["catches up", "is dropped"])
def test_an_instance_stays_until_every_flow_has_passed_it(managed, release):
    define_two_flows(managed, limit=100)
    managed.sync()
    (old,) = managed.instances()
    managed.execute("UPDATE items SET amount = 500 WHERE id = 2")
    add_column(managed)
    for _ in range(2):
        assert "small" in managed.failure()
    managed.assert_mirrored()
    assert old in managed.instances()

    if release == "catches up":
        define_two_flows(managed, limit=1000)
        managed.sync()
        managed.assert_mirrored(table="second")
    else:
        managed.define()
        managed.project.sql("DROP FLOW second")
    managed.sync()
    (new,) = managed.instances()
    assert new != old


def test_two_running_flows_share_the_new_instance(managed):
    define_two_flows(managed, limit=100)
    managed.sync()
    (old,) = managed.instances()
    with managed.project.running():
        add_column(managed)
        for table in ("items", "second"):
            managed.wait_until_mirrored(table=table)
        wait_until(lambda: old not in managed.instances(), "the old instance is dropped")

    assert len(managed.instances()) == 1
    assert_follows(managed)
    managed.assert_mirrored(table="second")


def test_a_flow_of_another_lake_that_loses_its_instance_fails_loudly(managed, tmp_path):
    managed.follow()
    other = Project(tmp_path / "other")
    other.define((managed.project.folder / "project.sql").read_text())
    other.run_once()
    add_column(managed)
    managed.sync()

    assert "RESTART TABLE" in other.run_once(status=1).stderr


def test_a_foreign_instance_is_kept_and_blocks_the_next_switch_until_it_may_be_dropped(items):
    url = items.url_as(items.set_up())
    items.follow(url=url)
    add_column(items)
    assert_follows(items)
    foreign, own = items.instances()
    assert foreign == "dbo_items" and own.startswith("weir_")

    add_column(items, "grade", key=5)
    assert "dbo_items" in items.warnings()
    assert "sp_cdc_disable_table" in advised_sql(items)
    assert items.instances() == [foreign, own]
    items.assert_mirrored("SELECT id, name, amount, score FROM items")

    items.define(options={"source.dropForeignInstances": "true"}, url=url)
    assert_follows(items, "grade")
    (last,) = items.instances()
    assert last not in (foreign, own)


def test_without_a_free_instance_the_advised_sql_lets_the_table_catch_up(items):
    items.enable_table(capture_instance="reports")
    items.follow(url=items.url_as(items.set_up()))
    add_column(items)
    assert "score" in items.warnings()
    items.assert_mirrored(OLD_COLUMNS)
    assert items.instances() == ["dbo_items", "reports"]

    items.execute(advised_sql(items))
    assert_follows(items)


def test_without_wrappers_a_table_keeps_its_old_columns_until_a_dba_runs_the_advised_sql(items):
    items.follow(url=items.url_as(items.create_reader()))
    with items.project.running():
        add_column(items)
        items.wait_until_mirrored(OLD_COLUMNS)
        wait_until(lambda: items.shown()["warning"], "the warning shows")
        shown = items.shown()
        assert shown["state"] == "INCREMENTAL_REPLICATION" and "score" in shown["warning"]

        items.execute(advised_sql(items))
        items.execute("UPDATE items SET score = 3 WHERE id = 3")
        items.wait_until_mirrored()
        wait_until(lambda: "score" not in (items.shown()["warning"] or ""), "the warning ends")


def test_the_newer_instance_is_known_by_its_date_when_clean_up_has_levelled_their_starts(items):
    add_column(items)
    items.enable_table(capture_instance="a_newer")
    items.execute("UPDATE items SET score = 3 WHERE id = 3")
    for instance in items.instances():
        items.clean_up(instance)
    items.define(url=items.url_as(items.create_reader()))

    assert_follows(items)


def test_a_named_instance_is_read_and_never_left(items):
    items.enable_table(capture_instance="narrow", captured_column_list="id, amount")
    items.disable_table(capture_instance="dbo_items")
    items.enable_table(capture_instance="wide")
    options = {"source.captureInstance": "narrow", "source.dropForeignInstances": "true"}
    items.follow(options=options, url=items.url_as(items.set_up()))
    add_column(items)
    items.sync()

    items.assert_mirrored("SELECT id, amount FROM items")
    assert items.instances() == ["narrow", "wide"]


def test_a_named_instance_that_does_not_exist_is_refused(items):
    items.define(options={"source.captureInstance": "absent"})

    assert "absent" in items.project.weir("check", status=1).stderr


def create_wrappers(database, enable, disable, first=""):
    """Makes a reader who may call two wrappers. `first` is a statement that the enabling one starts with."""
    parameters = "@source_schema sysname, @source_name sysname, @capture_instance sysname"
    arguments = (
        "@source_schema = @source_schema, @source_name = @source_name, @capture_instance = @capture_instance"
    )
    user = database.create_reader()
    bodies = {
        enable: f"{first} EXEC sys.sp_cdc_enable_table {arguments}, @role_name = NULL",
        disable: f"EXEC sys.sp_cdc_disable_table {arguments}",
    }
    for name, body in bodies.items():
        database.execute(f"CREATE PROCEDURE {name} {parameters} WITH EXECUTE AS OWNER AS BEGIN {body} END")
        database.execute(f"GRANT EXECUTE ON {name} TO {user}")
    return user


OPENFLOW = ["dbo.sf_openflow_cdc_enable_table", "dbo.sf_openflow_cdc_disable_table"]


@pytest.mark.parametrize("named", [False, True], ids=["Openflow's", "named in options"])
def test_other_wrappers_are_used(items, named):
    enable, disable = ["dbo.[turn ]]on]", "dbo.turn_off"] if named else OPENFLOW
    options = {"source.enableProcedure": enable, "source.disableProcedure": disable} if named else {}
    url = items.url_as(create_wrappers(items, enable, disable))
    items.follow(options=options | {"source.dropForeignInstances": "true"}, url=url)
    add_column(items)

    assert_follows(items)
    (instance,) = items.instances()
    assert instance.startswith("weir_")


def test_a_wrapper_that_fails_is_a_warning_and_is_tried_again(items):
    items.execute("CREATE TABLE freeze (n int); INSERT INTO freeze VALUES (1)")
    refusal = "IF EXISTS (SELECT 1 FROM dbo.freeze) THROW 50000, 'Not during the audit', 1;"
    items.follow(url=items.url_as(create_wrappers(items, *OPENFLOW, refusal)))
    add_column(items)
    assert "Not during the audit" in items.warnings()
    items.assert_mirrored(OLD_COLUMNS)

    items.execute("DELETE FROM freeze")
    assert_follows(items)


def test_an_instance_that_a_failed_call_left_behind_is_used(items):
    body = """EXEC sys.sp_cdc_enable_table @source_schema = @source_schema, @source_name = @source_name,
        @capture_instance = @capture_instance, @role_name = NULL; THROW 50000, 'Failed at the end', 1;"""
    items.follow(url=items.url_as(create_wrappers(items, *OPENFLOW, body)))
    add_column(items)
    items.sync()

    assert_follows(items)


def test_a_new_instance_that_vanishes_before_the_switch_is_made_again(managed):
    managed.follow()
    (old,) = managed.instances()
    add_column(managed)
    managed.kill_at("instance-created")
    (new,) = set(managed.instances()) - {old}
    managed.disable_table(capture_instance=new)

    assert_follows(managed)


def test_a_switch_goes_on_after_clean_up_has_levelled_the_starts(managed):
    managed.follow()
    add_column(managed)
    managed.kill_at("instance-dropping")
    for instance in managed.instances():
        managed.clean_up(instance)
    managed.execute("UPDATE items SET score = 3 WHERE id = 3")

    assert_follows(managed)
    assert len(managed.instances()) == 1


def test_an_old_instance_that_is_dropped_with_unread_changes_is_never_a_silent_gap(followed):
    followed.execute("DELETE FROM items WHERE id = 2")
    add_column(followed)
    followed.enable_table(capture_instance="second")
    followed.disable_table(capture_instance="dbo_items")

    assert "RESTART TABLE" in followed.failure()


def test_databases_that_were_restored_from_one_backup_switch_each_by_itself(managed):
    managed.back_up()
    (old,) = managed.instances()
    clone = f"{managed.name}_clone"
    managed.server.execute(f"RESTORE DATABASE {clone} FROM DISK = '{managed.name}.bak' WITH KEEP_CDC")
    try:
        managed.follow(options={"source.tables": f"dbo.items, {clone}.dbo.items"})
        before = managed.query(OLD_COLUMNS)
        add_column(managed)
        managed.sync()

        managed.assert_mirrored(table=f"{managed.name}_dbo.items")
        assert managed.project.rows(f"{clone}_dbo.items") == sorted(before)
        (new,) = managed.instances()
        assert new != old
        with managed.server.connect(clone) as connection:
            assert connection.execute("SELECT capture_instance FROM cdc.change_tables") == [(old,)]
    finally:
        managed.server.drop_database(clone)
