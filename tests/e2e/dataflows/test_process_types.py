"""A full load copies once and needs only SELECT. `cdc` copies nothing."""

import json
import signal

import pytest

from harness import dataflows
from harness.dataflows import csv_rows, mappings, select, transform
from harness.project import wait_until
from harness.sqlserver import PASSWORD, unique_name

on_postgres = pytest.mark.parametrize("database", ["postgres"], indirect=True)
one_form_each = pytest.mark.parametrize(
    ("database", "form"), [("postgres", "delta"), ("sqlserver", "csv")], indirect=["database"]
)
in_both_forms = pytest.mark.parametrize("form", ["delta", "csv"])


def everything(database, kind="all"):
    """The rules for all of the schema, which lands in `public`."""
    rule = select(database.SCHEMA, "%")
    rule["object-locator"]["table-type"] = kind
    return rule, transform("rename", "schema", "%", value="public")


def start(database, form="delta"):
    dataflows.start(database, *everything(database), ProcessType="full-load", DataFormat=form)


def define_slow(database, form):
    """A full load in SQL, which commits every few rows."""
    options = {
        "source.table": None,
        "source.tableMappings": json.dumps(mappings(*everything(database))),
        "source.changes": "false",
        "source.maxRowsPerSecond": "${RATE}",
        "flow.batchRows": 50,
    }
    database.define("TABLE_TYPE = 'CSV'" if form == "csv" else "", options)
    database.project.weir("apply")


def reader(database, *tables):
    """Makes flows log in as a user who may only read these tables, and names it."""
    if database.TYPE == "postgres":
        user = unique_name("reader")
        database.execute(f"CREATE ROLE {user} LOGIN PASSWORD '{PASSWORD}'")
    else:
        user = database.create_user()
    for table in tables:
        database.execute(f"GRANT SELECT ON {table} TO {user}")
    database.url = lambda: database.server.url(database.name, user=user, password=PASSWORD)
    return user


def state(database):
    (flow,) = database.project.sql("SHOW FLOWS")
    return flow["state"]


def read(database, table="items", columns="id, amount"):
    return [tuple(row.values()) for row in database.project.sql(f"SELECT {columns} FROM {table} ORDER BY id")]


def assert_loaded(database, table="items"):
    assert read(database, table) == database.query(f"SELECT id, amount FROM {table} ORDER BY id")


def test_a_full_load_needs_only_select_and_then_leaves_the_database_alone(database):
    doubled = (
        "int GENERATED ALWAYS AS (amount * 2) STORED" if database.TYPE == "postgres" else "AS amount * 2"
    )
    database.execute(f"CREATE TABLE items (id int, amount int, twice {doubled})")
    database.execute("INSERT INTO items (id, amount) VALUES (1, 10), (1, 10), (2, NULL)")
    database.execute("CREATE TABLE nothing (id int PRIMARY KEY, amount int)")
    reader(database, "items", "nothing")
    start(database)
    assert "warning" not in database.project.weir("check").stderr

    database.project.run_once()

    assert read(database, columns="*") == [(1, 10, 20), (1, 10, 20), (2, None, None)]
    assert read(database, "nothing") == []
    assert state(database) == "COMPLETED"
    assert set(database.states().values()) == {"COMPLETED"}
    if database.TYPE == "postgres":
        assert database.slots() == database.publications() == []
    database.project.environment["SHOP_PASSWORD"] = "no longer right"
    database.project.run_once()
    assert state(database) == "COMPLETED"
    database.project.sql("DROP FLOW items")


@on_postgres
def test_a_table_that_may_not_be_read_holds_up_no_other_and_is_loaded_once_it_may(pair):
    user = reader(pair, "items", "other")
    start(pair)
    pair.execute(f"REVOKE SELECT ON other FROM {user}")
    pair.run(status=None)
    assert_loaded(pair)
    assert state(pair) != "COMPLETED"
    assert "GRANT SELECT" in pair.shown("other")["error"]

    pair.execute(f"GRANT SELECT ON other TO {user}")
    assert pair.sync()["read"] == 3
    assert_loaded(pair, "other")
    assert state(pair) == "COMPLETED"


def test_a_full_load_takes_a_key_from_a_rule(database):
    database.execute(
        "CREATE TABLE items (id int, amount int); INSERT INTO items VALUES (1, 10), (1, 10), (2, 20)"
    )
    reader(database, "items")
    key = transform("define-primary-key", "table", "%", "%", primary_key_def={"columns": ["id"]})
    dataflows.start(database, *everything(database), key, ProcessType="full-load")
    database.project.run_once()
    assert read(database) == [(1, 10), (2, 20)]


def test_only_a_full_load_reads_views(items):
    stored = "MATERIALIZED" if items.TYPE == "postgres" else ""
    items.execute("CREATE VIEW doubled AS SELECT id, amount * 2 AS amount FROM items")
    items.execute("CREATE VIEW hidden AS SELECT id FROM items")
    items.execute(f"CREATE {stored} VIEW kept AS SELECT id, amount FROM items")
    rules = [*everything(items, "view"), select("%", "hidden", "exclude")]
    dataflows.write(items, *rules, select("%", "items"))
    plan = items.project.weir("plan")
    assert "only a full load reads views" in plan.stdout + plan.stderr
    assert plan.stdout.count(" -> ") == 1

    reader(items, "items", "doubled", "hidden", "kept")
    load = {"type": "ranges", "columns": ["id"], "boundaries": [["1"], ["2"]]}
    ranges = {"rule-type": "table-settings", "object-locator": {"schema-name": "%"}, "parallel-load": load}
    dataflows.start(items, *rules, ranges, ProcessType="full-load")
    items.run()
    assert set(items.states()) == {"doubled", "kept"}
    assert_loaded(items, "doubled")
    assert_loaded(items, "kept")


@one_form_each
def test_a_restart_loads_again(pair, form):
    start(pair, form)
    pair.run()
    before = read(pair)
    for table in ["items", "other"]:
        pair.execute(f"DELETE FROM {table} WHERE id = 1; UPDATE {table} SET amount = 0")
    pair.add_items("late")

    pair.restart()
    assert state(pair) == "RUNNING"
    pair.run()
    assert_loaded(pair)
    assert read(pair, "other") == before
    assert state(pair) == "COMPLETED"

    pair.project.sql("ALTER FLOW items SET STATE = CLEAN_AND_RESTART")
    assert state(pair) == "RUNNING"
    pair.run()
    for table in ["items", "other", "late"]:
        assert_loaded(pair, table)
    (archive,) = pair.project.lake.glob("public/other_archive_*")
    assert read(pair, archive.name) == before
    assert state(pair) == "COMPLETED"


@on_postgres
def test_a_restart_replaces_the_rows_of_a_table_without_a_key(database):
    database.execute("CREATE TABLE items (id int, amount int); INSERT INTO items VALUES (1, 10), (1, 10)")
    start(database)
    database.run()
    database.restart()
    database.run()
    assert_loaded(database)


def test_under_a_running_weir_a_full_load_completes_hangs_up_and_can_be_restarted(items):
    def wait_until_loaded():
        expected = items.query("SELECT * FROM items ORDER BY id")
        wait_until(lambda: items.project.rows("items") == expected, "the table is loaded", 30)
        wait_until(lambda: state(items) == "COMPLETED", "the load is complete", 30)

    dataflows.write(items, *everything(items), ProcessType="full-load")
    items.project.weir("apply")
    with items.project.running() as weir:
        items.project.address()
        items.project.sql("ALTER FLOW items SET STATE = RESUME")
        wait_until_loaded()
        assert not items.cut_connections()
        for statement in ["RESTART TABLE items", "SET STATE = CLEAN_AND_RESTART"]:
            items.execute("UPDATE items SET amount = amount + 1")
            items.project.sql(f"ALTER FLOW items {statement}")
            wait_until_loaded()
        assert weir.stop() == 0


@one_form_each
def test_a_copy_that_is_interrupted_starts_over(database, form):
    database.add_items("early")
    database.add_items()
    database.grow(3000)
    if database.TYPE == "postgres":
        database.execute("ALTER TABLE items DROP CONSTRAINT items_pkey")
    define_slow(database, form)

    with database.project.running(RATE="500") as weir:
        database.wait_for_progress(beyond=0.02)
        weir.stop(signal.SIGKILL)
    assert state(database) != "COMPLETED"
    database.execute("DELETE FROM items WHERE id < 10; UPDATE items SET amount = 2")
    database.run()

    assert_loaded(database)
    assert_loaded(database, "early")
    assert state(database) == "COMPLETED"


@on_postgres
@in_both_forms
def test_a_kill_at_any_step_of_a_full_load_loses_and_repeats_nothing(pair, form):
    pair.execute("ALTER TABLE other DROP CONSTRAINT other_pkey")
    start(pair, form)
    for point in ["files-written", "committed", "file-revealed" if form == "csv" else "table-published"]:
        pair.sync_with_kills_at(point)
        assert_loaded(pair)
        assert_loaded(pair, "other")
        assert state(pair) == "COMPLETED"
        pair.project.sql("ALTER FLOW items SET STATE = CLEAN_AND_RESTART")


@on_postgres
def test_postgres_tables_are_loaded_as_of_one_moment(pair):
    pair.grow(1500)
    define_slow(pair, "delta")
    with pair.project.running("--once", RATE="1000") as weir:
        pair.wait_for_progress()
        pair.execute("DELETE FROM items; DELETE FROM other")
        assert weir.process.wait(60) == 0
    assert (len(read(pair)), len(read(pair, "other"))) == (1500, 3)


@one_form_each
def test_cdc_reads_the_changes_from_its_first_start_on(items, form):
    dataflows.start(items, *everything(items, "table"), ProcessType="cdc", DataFormat=form)
    items.execute("INSERT INTO items VALUES (4, 'four', 40)")
    items.run()
    items.execute("INSERT INTO items VALUES (5, 'five', 50)")
    items.execute("UPDATE items SET amount = 11 WHERE id = 1")
    items.execute("DELETE FROM items WHERE id = 2")
    items.run()

    if form == "csv":
        assert [row["Op"] + row["id"] for row in csv_rows(items.project, "items")] == ["I5", "U1", "D2"]
        assert not list(items.project.table("items").glob("LOAD*"))
    else:
        assert read(items) == [(1, 11), (5, 50)]
    assert state(items) == "RUNNING"
