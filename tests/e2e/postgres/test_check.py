"""`weir check` prints the SQL for what is missing, and changes nothing."""

import re

import pytest

from harness.postgres import PASSWORD, Postgres

FOOTPRINT = """
    SELECT slot_name::text FROM pg_replication_slots WHERE database = current_database()
    UNION ALL SELECT pubname || xmin FROM pg_publication
    UNION ALL SELECT relname || xmin FROM pg_class
    UNION ALL SELECT rolname || xmin FROM pg_authid
    ORDER BY 1"""


def advised_sql(database):
    """The statements that a failing check prints."""
    before = database.query(FOOTPRINT)
    failure = database.project.weir("check", status=1).stderr
    assert database.query(FOOTPRINT) == before
    statements = re.findall(r"^ +((?:ALTER|CREATE|GRANT) .*;)$", failure, re.MULTILINE)
    assert statements, failure
    return statements


def follow_advice(database):
    """Runs what one check prints, which must be enough for the next to pass. Returns it."""
    statements = advised_sql(database)
    for statement in statements:
        database.execute(statement)
    database.project.weir("check")
    return "\n".join(statements)


def assert_replicates(database, table="items"):
    database.sync()
    database.execute(f"DELETE FROM {table} WHERE id = 1; UPDATE {table} SET amount = 0 WHERE id = 2")
    database.sync()
    database.assert_mirrored(f"SELECT * FROM {table}")


def add_user(database, attributes=""):
    user = f"{database.name} Reader"
    database.execute(f"""CREATE ROLE "{user}" LOGIN PASSWORD '{PASSWORD}' {attributes}""")
    return user


def test_check_plan_and_apply_change_nothing_in_the_database(items):
    items.define()
    before = items.query(FOOTPRINT)
    for command in ("check", "plan", "apply", "check"):
        items.project.weir(command)

    assert items.query(FOOTPRINT) == before


@pytest.fixture
def replica_server():
    with Postgres({"wal_level": "replica"}) as server:
        yield server


def test_the_sql_for_wal_level(replica_server, database_on):
    database = database_on(replica_server)
    database.execute("CREATE TABLE items (id int PRIMARY KEY, amount int); INSERT INTO items VALUES (1), (2)")
    database.define()
    assert "restart" in database.project.run_once(status=1).stderr

    (statement,) = advised_sql(database)
    assert "wal_level" in statement
    database.execute(statement)
    replica_server.restart()
    database.reconnect()

    database.project.weir("check")
    assert_replicates(database)


def test_the_sql_for_a_user_without_any_rights(items):
    items.execute('CREATE SCHEMA "Back office"; ALTER TABLE items SET SCHEMA "Back office"')
    table = '"Back office".items'
    items.define(options={"source.table": table}, url=items.url(user=add_user(items)))
    advice = follow_advice(items)

    assert all(word in advice for word in ("REPLICATION", "GRANT USAGE", "GRANT SELECT", "PUBLICATION"))
    assert "SUPERUSER" not in advice
    assert_replicates(items, table)


def test_the_sql_for_an_owner_who_may_not_create_a_publication(items):
    user = add_user(items, "REPLICATION")
    items.execute(f'ALTER TABLE items OWNER TO "{user}"')
    items.define(url=items.url(user=user))
    follow_advice(items)

    assert_replicates(items)


@pytest.mark.parametrize(
    "publication",
    [
        "",
        "CREATE PUBLICATION mine",
        "CREATE PUBLICATION mine FOR TABLE items WITH (publish = 'insert, update')",
    ],
    ids=["missing", "without the table", "without deletes"],
)
def test_the_sql_for_a_publication_of_the_users(items, publication):
    user = add_user(items, "REPLICATION")
    items.execute(f'GRANT SELECT ON items TO "{user}"; {publication}')
    items.define(options={"source.publication": "mine"}, url=items.url(user=user))

    assert "PUBLICATION" in follow_advice(items)
    assert_replicates(items)


@pytest.mark.parametrize("part", ["WHERE (id > 1)", "(id, amount)"])
def test_a_publication_of_part_of_a_table_gives_that_part_or_is_refused(items, part):
    items.execute(f"CREATE PUBLICATION mine FOR TABLE items {part}")
    items.define(options={"source.publication": "mine"})
    done = items.project.run_once(status=None)

    if done.returncode == 0:
        published = "SELECT * FROM items WHERE id > 1" if "WHERE" in part else "SELECT id, amount FROM items"
        items.assert_mirrored(published)
    else:
        assert "mine" in done.stderr and "fix:" in done.stderr


@pytest.mark.parametrize(
    "damage",
    ["DROP CONSTRAINT items_pkey", "REPLICA IDENTITY NOTHING"],
)
def test_the_sql_for_a_table_whose_deletes_carry_no_key(items, damage):
    items.execute(f"ALTER TABLE items {damage}")
    items.define("RECORD_KEY_FIELDS = ('id')")
    assert "REPLICA IDENTITY" in items.project.run_once(status=1).stderr
    # Postgres refuses updates of such a table once it is in a publication.
    items.execute("UPDATE items SET amount = amount + 1")

    follow_advice(items)
    assert_replicates(items)


def test_the_sql_for_a_record_key_that_deletes_do_not_carry(items):
    items.define("RECORD_KEY_FIELDS = ('name')")
    assert "name" in items.project.run_once(status=1).stderr
    assert items.slots() == []

    assert "REPLICA IDENTITY FULL" in follow_advice(items)
    assert_replicates(items)


def test_the_sql_for_a_primary_key_that_deletes_do_not_carry(items):
    items.execute(
        """ALTER TABLE items ALTER name SET NOT NULL, ADD UNIQUE (name);
        ALTER TABLE items REPLICA IDENTITY USING INDEX items_name_key"""
    )
    items.define("RECORD_KEY_FIELDS = ('id')")
    follow_advice(items)

    assert_replicates(items)


def test_the_sql_for_a_record_key_covers_every_partition(database):
    database.execute(
        """CREATE TABLE items (id int PRIMARY KEY, name text, amount int) PARTITION BY LIST (id);
        CREATE TABLE first PARTITION OF items FOR VALUES IN (1);
        CREATE TABLE other PARTITION OF items DEFAULT;
        INSERT INTO items VALUES (1, 'one', 10), (2, 'two', 20)"""
    )
    database.define("RECORD_KEY_FIELDS = ('name')")
    follow_advice(database)

    assert_replicates(database)


def test_a_user_from_whom_row_security_hides_rows_is_refused(items):
    user = add_user(items, "REPLICATION")
    items.execute(
        f"""GRANT SELECT ON items TO "{user}"; CREATE PUBLICATION mine FOR TABLE items;
        ALTER TABLE items ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON items USING (id = 1)"""
    )
    items.define(options={"source.publication": "mine"}, url=items.url(user=user))

    assert "BYPASSRLS" in follow_advice(items)
    assert_replicates(items)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"source.table": "public.itmes"}, "public.items"),
        ({"source.table": "elsewhere.public.items"}, "elsewhere"),
        ({"source.table": "public.seen"}, "seen"),
        ({"source.table": "public.scratch"}, "scratch"),
        ({"source.table": None}, "source.table"),
        ({"source.tables": "public.items, public.absent"}, "absent"),
        ({"source.tablePattern": "("}, "unclosed group"),
        ({"source.tablePattern": ".*", "source.tables": "public.items"}, "source.tables"),
        ({"source.snapshotParalelism": 2}, "source.snapshotParallelism"),
        ({"source.snapshotParallelism": 0}, "source.snapshotParallelism"),
    ],
)
def test_a_mistake_in_a_flow_is_reported_with_its_place(items, options, expected):
    items.execute("CREATE VIEW seen AS TABLE items; CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY)")
    items.define(options=options)
    failure = items.project.weir("check", status=1).stderr

    assert expected in failure
    assert re.search(r"project\.sql:\d+:\d+", failure)


def test_the_sql_for_a_publication_that_hides_the_truncation_of_a_partition(database):
    database.execute(
        """CREATE TABLE items (id int PRIMARY KEY) PARTITION BY LIST (id);
        CREATE TABLE first PARTITION OF items FOR VALUES IN (1);
        CREATE TABLE other PARTITION OF items DEFAULT;
        INSERT INTO items VALUES (1), (2);
        CREATE PUBLICATION mine FOR TABLE items WITH (publish_via_partition_root)"""
    )
    database.define(options={"source.publication": "mine"})
    assert "publish_via_partition_root" in database.project.run_once(status=1).stderr
    follow_advice(database)
    database.sync()
    database.execute("TRUNCATE first")
    database.sync()

    assert database.project.rows("items") == [(2,)]


def test_a_primary_key_with_a_generated_column_is_refused(database):
    database.execute(
        "CREATE TABLE items (a int, b int GENERATED ALWAYS AS (a * 2) STORED, PRIMARY KEY (a, b))"
    )
    database.define()

    for command in (["check"], ["run", "--once"]):
        said = database.project.weir(*command, status=1).stderr
        assert "has the generated column `b`" in said
        lines = [line for line in said.splitlines() if line.startswith("warning")]
        assert len(lines) == len(set(lines))


@pytest.mark.parametrize(("key", "warned"), [("amount", True), ("id", False)])
def test_a_record_key_that_may_not_be_unique_is_warned_of(items, key, warned):
    items.execute("ALTER TABLE items REPLICA IDENTITY FULL")
    items.define(f"RECORD_KEY_FIELDS = ('{key}')")

    for command in (["check"], ["run", "--once"]):
        assert (f"the record key ({key}) is not the key of" in items.project.weir(*command).stderr) == warned
