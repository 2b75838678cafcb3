"""`weir check` names what is missing and the fix, and changes nothing."""

import re

import pytest


def check(database, status=0):
    done = database.project.weir("check", status=status)
    return done.stdout + done.stderr


def statements_in(report):
    statements = re.findall(r"^ +((?:USE|ALTER|CREATE|GRANT|EXEC|RECONFIGURE)\b.*;)$", report, re.MULTILINE)
    assert statements, report
    return "\n".join(statements)


def follow_advice(database, steps=1):
    """Runs what each failing check prints, which must be enough for the last to pass. Returns it."""
    advice = []
    for _ in range(steps):
        advice.append(statements_in(check(database, status=1)))
        database.execute(advice[-1])
    check(database)
    return "\n".join(advice)


def assert_replicates(database):
    database.sync()
    database.execute("INSERT INTO items (id) VALUES (9); DELETE FROM items WHERE id = 1")
    database.sync()
    database.assert_mirrored()


def test_check_plan_and_apply_change_nothing_in_the_database(managed):
    managed.execute("ALTER TABLE items ADD score int")
    managed.define()
    before = managed.instances(), managed.query("SELECT id FROM dbo.weir_cdc_audit")
    for command in ("check", "plan", "apply", "check"):
        managed.project.weir(command)

    assert (managed.instances(), managed.query("SELECT id FROM dbo.weir_cdc_audit")) == before


@pytest.mark.parametrize("cdc", [False, True], ids=["database", "table"])
def test_the_sql_for_cdc_that_is_off(sqlserver, database_on, cdc):
    database = database_on(sqlserver, cdc=cdc)
    database.execute("CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1), (2)")
    database.define()
    advice = follow_advice(database, steps=1 if cdc else 2)

    assert "sp_cdc_enable_table" in advice and ("sp_cdc_enable_db" in advice) != cdc
    assert_replicates(database)


def test_a_missing_table_is_named(items):
    items.define(options={"source.table": "dbo.absent"})

    assert "dbo.absent" in check(items, status=1)


@pytest.mark.parametrize(
    "grants",
    [
        ["GRANT SELECT ON dbo.items TO {user}"],
        ["GRANT SELECT ON SCHEMA::cdc TO {user}", "GRANT VIEW DEFINITION TO {user}"],
    ],
    ids=["on the changes", "on the table"],
)
def test_the_sql_for_a_missing_right(items, grants):
    items.define(url=items.url_as(items.create_user(*grants)))

    assert "db_owner" not in follow_advice(items)
    assert_replicates(items)


def test_a_table_that_is_hidden_from_the_user_may_lack_a_grant(items):
    user = items.create_user()
    items.define(url=items.url_as(user))
    report = check(items, status=1)

    assert all(words in report for words in ("dbo.items", "GRANT SELECT", user))


def test_a_column_of_a_hidden_alias_type_is_named_and_still_replicated(database):
    database.execute("CREATE TYPE price FROM decimal(9,2)")
    database.create_table("id int PRIMARY KEY, cost price")
    database.execute("INSERT INTO items VALUES (1, 1.25), (2, 2.5)")
    database.define(url=database.url_as(database.create_reader()))
    report = check(database)
    assert "cost" in report and "GRANT VIEW DEFINITION" in report

    assert_replicates(database)
    assert database.types() == {"id": "INTEGER", "cost": "DECIMAL(9,2)"}
    database.execute(re.search(r"GRANT VIEW DEFINITION[^;\n]*", report)[0])
    assert "VIEW DEFINITION" not in check(database)


@pytest.fixture
def own_server(fake_sqlserver):
    """For what concerns a whole server."""
    return fake_sqlserver()


def test_max_text_repl_size_is_named_until_it_is_lifted(own_server, database_on):
    database = database_on(own_server)
    database.create_table("id int PRIMARY KEY, body varchar(max)")
    database.define()
    report = check(database)
    assert "max text repl size" in report

    database.execute(re.search(r"EXEC \S*sp_configure.*?RECONFIGURE", report, re.DOTALL)[0])
    assert "max text repl size" not in check(database)
    database.execute("INSERT INTO items VALUES (1, REPLICATE(CAST('x' AS varchar(max)), 70000))")


def test_on_rds_the_fixes_are_those_of_rds(own_server, database_on):
    own_server.create_database("rdsadmin")
    database = database_on(own_server, cdc=False)
    database.execute("CREATE TABLE items (id int PRIMARY KEY, body varchar(max))")
    database.define()
    assert "msdb.dbo.rds_cdc_enable_db" in follow_advice(database, steps=2)

    report = check(database)
    assert all(words in report for words in ("max text repl size", "parameter group", "reboot"))


@pytest.mark.parametrize(("tier", "too_small"), [("S0", True), ("S2", True), ("S3", False), ("S12", False)])
def test_on_azure_sql_a_tier_below_s3_is_named(sqlserver, database_on, tier, too_small):
    database = database_on(sqlserver, cdc=False)
    database.simulate("engine_edition", 5)
    database.simulate("dtu_tier", int(tier[1:]) + 1)
    database.execute("CREATE TABLE items (id int PRIMARY KEY)")
    database.define()
    report = check(database, status=1)

    assert ("S3" in report and tier in report) == too_small


def test_on_azure_sql_an_owner_from_entra_is_named_and_the_table_goes_on(managed):
    managed.simulate("engine_edition", 5)
    managed.simulate("entra_owner")
    managed.define()
    report = check(managed, status=None)
    assert "33171" in report and "ALTER AUTHORIZATION" in report

    managed.sync()
    managed.execute("ALTER TABLE items ADD score int NOT NULL DEFAULT 7; DELETE FROM items WHERE id = 1")
    assert "ALTER AUTHORIZATION" in managed.warnings()
    managed.assert_mirrored("SELECT id, name, amount FROM items")

    managed.simulate("entra_owner", 0)
    managed.sync()
    managed.assert_mirrored()


def test_a_stopped_capture_job_is_named(items, simulate):
    items.execute("DELETE FROM items WHERE id = 1")
    items.stop_capture()
    simulate("clock_minutes", 30)
    items.define()

    assert "capture job" in check(items)


def test_text_of_another_collation_is_named_because_capture_may_damage_it(database):
    database.create_table(
        """id int PRIMARY KEY, usual varchar(9), russian varchar(9) COLLATE Cyrillic_General_CI_AS,
        wide nvarchar(9) COLLATE Cyrillic_General_CI_AS"""
    )
    database.define()
    report = check(database)

    assert "russian" in report and "collation" in report
    assert "`usual`" not in report and "`wide`" not in report


def test_a_table_whose_partitions_may_be_switched_is_named(database):
    database.execute(
        """CREATE PARTITION FUNCTION half (int) AS RANGE LEFT FOR VALUES (10);
        CREATE PARTITION SCHEME halves AS PARTITION half ALL TO ([PRIMARY]);
        CREATE TABLE items (id int PRIMARY KEY) ON halves (id)"""
    )
    database.enable_table()
    database.define()
    assert "switch" in check(database).lower()

    database.disable_table()
    database.enable_table(allow_partition_switch=0)
    assert "switch" not in check(database).lower()


def test_a_masked_column_is_a_warning_until_the_user_may_unmask_it(database):
    database.create_table("id int PRIMARY KEY, ssn varchar(20) MASKED WITH (FUNCTION = 'default()')")
    user = database.create_reader()
    database.define(url=database.url_as(user))
    report = check(database)
    assert "masking hides the values of ssn" in report
    advice = re.search(r"GRANT UNMASK[^;]*;", report)
    assert advice and user in advice[0], report

    database.execute(advice[0])
    assert "masking" not in check(database)
