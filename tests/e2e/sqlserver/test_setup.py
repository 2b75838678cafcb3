"""The script that `weir setup sqlserver` prints, and the user and wrappers that it makes."""

import pytest

from harness.sqlserver import SqlError, quoted, unique_name
from harness.tsql_parser import assert_parses

PLATFORMS = {
    "onprem": "sys.sp_cdc_enable_db",
    "rds": "msdb.dbo.rds_cdc_enable_db",
    "cloudsql": "msdb.dbo.gcloudsql_cdc_enable_db",
    "azure-sql": "sys.sp_cdc_enable_db",
    "azure-mi": "sys.sp_cdc_enable_db",
}
ENABLE, DISABLE = "dbo.weir_cdc_enable_table", "dbo.weir_cdc_disable_table"
CALL = "EXEC {} @source_schema = %s, @source_name = %s, @capture_instance = %s"


@pytest.fixture
def plain(sqlserver, database_on):
    """A database with two tables and without CDC."""
    database = database_on(sqlserver, cdc=False)
    database.execute(
        """CREATE TABLE items (id int PRIMARY KEY, amount int); INSERT INTO items VALUES (1, 10);
        CREATE TABLE lines (line varchar(9))"""
    )
    return database


def setup(project, *arguments, status=0):
    return project.weir("setup", "sqlserver", *arguments, status=status)


def audit(database):
    columns = "login_name, action, source_schema, source_name, capture_instance, status, error_number"
    return database.query(f"SELECT {columns} FROM dbo.weir_cdc_audit ORDER BY id")


def test_each_platforms_script_enables_cdc_its_way_and_passes_microsofts_parser(project):
    scripts = []
    for platform, procedure in PLATFORMS.items():
        for name in ("erp", "it's ]odd; -- 水"):
            tables = ["--table", f"dbo.{quoted(name)}", "--table", "sales.orders"]
            script = setup(
                project, "--platform", platform, "--database", name, *tables, "--user", name
            ).stdout
            assert {it for it in PLATFORMS.values() if it in script} == {procedure}
            assert "db_owner ADD MEMBER" not in script
            scripts.append(script)

    assert_parses(*scripts)
    assert list(project.folder.iterdir()) == []


def test_an_unknown_platform_is_refused_with_the_known_ones(project):
    done = setup(project, "--platform", "aws", "--database", "d", "--table", "t", "--user", "u", status=None)

    assert done.returncode and not done.stdout
    assert all(platform in done.stderr for platform in PLATFORMS)


@pytest.mark.parametrize("platform", PLATFORMS)
def test_the_script_can_run_twice_and_its_user_follows_a_change_of_columns(plain, platform):
    if platform != "onprem" and not plain.server.simulated:
        pytest.skip(f"only the simulation stands in for {platform}")
    user = plain.set_up("dbo.items", "dbo.lines", platform=platform)
    instances = plain.instances()
    plain.follow(options={"source.snapshotIsolation": "true"}, url=plain.url_as(user))
    plain.execute("INSERT INTO items VALUES (2, 20)")
    plain.set_up("dbo.items", "dbo.lines", platform=platform, user=user)
    assert plain.instances() == instances and [name[:5] for name in instances] == ["weir_"] * 2
    assert "warning" not in plain.project.weir("check").stderr

    plain.execute("ALTER TABLE items ADD score int NOT NULL DEFAULT 7")
    plain.sync()
    plain.assert_mirrored()


def test_running_the_script_after_a_switch_keeps_the_instance_and_the_audit_rows(plain):
    user = plain.set_up()
    plain.follow(url=plain.url_as(user))
    old = plain.instances()[0]
    before = audit(plain)
    plain.execute("ALTER TABLE items ADD score int")
    plain.sync()
    (new,) = plain.instances()
    plain.set_up(user=user)

    assert plain.instances() == [new]
    assert audit(plain) == before + [
        (user, action, "dbo", "items", instance, status, None)
        for action, instance in [("enable", new), ("disable", old)]
        for status in ("attempt", "success")
    ]


def test_the_script_leaves_an_existing_instance_alone(items):
    items.set_up()

    assert items.instances() == ["dbo_items"]


def test_the_script_quotes_every_name(sqlserver, database_on):
    database = database_on(sqlserver, unique_name("it's ]odd é."), cdc=False)
    schema = quoted("my ]schema'")
    tables = [f"{schema}.{quoted(name)}" for name in ("a.b 'c' 水", "a.b 'c' 火", "x" * 128, "x" * 127 + "y")]
    database.execute(f"CREATE SCHEMA {schema}")
    for table in tables:
        database.execute(f"CREATE TABLE {table} (id int PRIMARY KEY); INSERT INTO {table} VALUES (1)")
    user = database.set_up(*tables, user=unique_name("o'Neil ]é"))
    assert len(database.instances()) == 4

    for table in tables[::2]:
        database.define(options={"source.table": table}, url=database.url_as(user))
        database.project.weir("check")
    database.sync()
    database.execute(f"ALTER TABLE {table} ADD [new ]]one] int NOT NULL DEFAULT 7")
    database.sync()
    assert database.project.rows("items") == [(1, 7)]


def test_without_the_variable_the_login_does_not_get_its_name_as_a_password(plain):
    user = plain.set_up(password=None)

    assert plain.value("SELECT COUNT(*) FROM sys.server_principals WHERE name = %s", [user]) == 1
    for password in ("$(WEIR_SQLSERVER_PASSWORD)", ""):
        with pytest.raises(SqlError, match="18456"):
            plain.server.connect(plain.name, user=user, password=password)


def test_the_user_can_neither_write_nor_administer_nor_touch_the_audit_rows(plain):
    with plain.connect_as(plain.set_up()) as user:
        assert user.execute("SELECT IS_MEMBER('db_owner')") == [(0,)]
        for statement in (
            "DELETE FROM items",
            "ALTER TABLE items ADD note int",
            "EXEC sys.sp_cdc_disable_table 'dbo', 'items', 'all'",
            "DELETE FROM dbo.weir_cdc_audit",
            "UPDATE dbo.weir_cdc_audit SET status = 'success'",
            "INSERT INTO dbo.weir_cdc_audit (action, status) VALUES ('enable', 'success')",
            "DROP TABLE dbo.weir_cdc_audit",
        ):
            with pytest.raises(SqlError, match=r"error (229|1088|3701|15247|22902):"):
                user.execute(statement)


def test_a_failed_call_leaves_an_attempt_and_a_failure_with_the_error(plain):
    name = plain.set_up()
    plain.enable_table(capture_instance="second")
    with plain.connect_as(name) as user, pytest.raises(SqlError) as raised:
        user.execute(CALL.format(ENABLE), ["dbo", "items", "weir_third"])

    assert raised.value.number >= 22962
    assert audit(plain)[-2:] == [
        (name, "enable", "dbo", "items", "weir_third", "attempt", None),
        (name, "enable", "dbo", "items", "weir_third", "failure", 22962),
    ]
    assert "capture instance" in plain.value(
        "SELECT TOP (1) error_message FROM dbo.weir_cdc_audit ORDER BY id DESC"
    )


def test_the_wrappers_check_their_arguments(plain):
    name = plain.set_up("dbo.items", "dbo.lines")
    instances = plain.instances()
    of_lines = plain.value(
        "SELECT capture_instance FROM cdc.change_tables WHERE source_object_id = OBJECT_ID('lines')"
    )
    calls = [
        (ENABLE, None, "items", "weir_new"),
        (ENABLE, "dbo", "absent", "weir_new"),
        (ENABLE, "dbo", "items", None),
        (ENABLE, "dbo", "items", ""),
        (ENABLE, "dbo", "items", "w" * 101),
        (ENABLE, "dbo", "weir_cdc_audit", "weir_new"),
        (DISABLE, "dbo", "items", "all"),
        (DISABLE, "dbo", "items", None),
        (DISABLE, "dbo", "items", "weir_absent"),
        (DISABLE, "dbo", "items", of_lines),
    ]
    with plain.connect_as(name) as user:
        for procedure, *arguments in calls:
            before = len(audit(plain))
            with pytest.raises(SqlError):
                user.execute(CALL.format(procedure), arguments)
            assert [row[5] for row in audit(plain)[before:]] == ["attempt", "failure"], arguments
            assert plain.instances() == instances
