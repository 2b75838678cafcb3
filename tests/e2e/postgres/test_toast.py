"""Postgres leaves large unchanged values out of an update. They survive it all the same."""

import pytest

from harness.project import wait_until

DIGESTS = "SELECT id, amount, md5(body) FROM items"


def large(text):
    return f"repeat({text}, 5000)"


@pytest.fixture
def documents(database):
    database.execute(
        f"""CREATE TABLE items (id int PRIMARY KEY, amount int, body text);
        ALTER TABLE items ALTER body SET STORAGE EXTERNAL;
        INSERT INTO items SELECT n, n, {large("n::text")} FROM generate_series(1, 4) n"""
    )
    assert database.value("SELECT pg_relation_size(reltoastrelid) FROM pg_class WHERE relname = 'items'") > 0
    return database


@pytest.fixture(params=["passed through", "only read"])
def follow(request, documents):
    """Starts a flow whose table holds `body`, or only its digest. Returns a check that it has caught up."""
    passed = request.param == "passed through"

    def start(where="true", validation="true", options=None):
        body = "body" if passed else "md5(body) AS digest"
        stages = f"""CREATE TRANSFORMATION shaped AS SELECT id, amount, {body} FROM input WHERE {where};
            CREATE VALIDATION allowed CHECK ({validation});"""
        documents.define("TRANSFORMATIONS = ('shaped') VALIDATIONS = ('allowed')", options, stages)
        documents.sync()

        def catch_up():
            documents.sync()
            columns = "id, amount, md5(body)" if passed else "*"
            documents.assert_mirrored(f"{DIGESTS} WHERE {where}", columns=columns)

        return catch_up

    return start


def test_an_unchanged_value_survives_updates_and_key_changes(documents, follow):
    catch_up = follow()
    documents.execute("UPDATE items SET amount = 10 WHERE id = 1")
    documents.execute("UPDATE items SET id = 20 WHERE id = 2")
    documents.execute("UPDATE items SET body = NULL WHERE id = 3")
    catch_up()

    documents.execute(
        """UPDATE items SET id = 0 WHERE id = 1;
        UPDATE items SET id = 1 WHERE id = 4;
        UPDATE items SET id = 4 WHERE id = 0;
        UPDATE items SET amount = amount + 1"""
    )
    catch_up()
    assert documents.quarantined() == []


@pytest.mark.parametrize("batch_rows", [1, 1000])
def test_the_newest_value_survives_several_updates_in_one_transaction(documents, follow, batch_rows):
    catch_up = follow(options={"flow.batchRows": batch_rows})
    documents.execute(
        f"""UPDATE items SET amount = 10 WHERE id = 1;
        UPDATE items SET amount = 11 WHERE id = 1;
        UPDATE items SET body = {large("'b'")} WHERE id = 2;
        UPDATE items SET amount = 20 WHERE id = 2;
        INSERT INTO items VALUES (5, 5, {large("'c'")});
        UPDATE items SET id = 50 WHERE id = 5;
        UPDATE items SET amount = 50 WHERE id = 50;
        DELETE FROM items WHERE id = 3;
        INSERT INTO items VALUES (3, 3, {large("'d'")});
        UPDATE items SET amount = 30 WHERE id = 3;
        UPDATE items SET amount = 40 WHERE id = 4;
        DELETE FROM items WHERE id = 4"""
    )
    catch_up()
    assert documents.quarantined() == []


def test_a_row_that_enters_a_filter_brings_its_value(documents, follow):
    catch_up = follow(where="amount > 2")
    documents.execute("UPDATE items SET amount = 10 WHERE id = 1")
    documents.execute(f"UPDATE items SET amount = 0, body = {large('id || $$new$$')} WHERE id = 3")
    documents.execute("UPDATE items SET amount = 30 WHERE id = 3")
    catch_up()


def test_a_value_written_by_a_quarantined_update_survives_the_update_that_mends_the_row(documents, follow):
    catch_up = follow(validation="amount > 1")
    documents.execute(f"UPDATE items SET amount = 0, body = {large('$$new$$')} WHERE id = 2")
    documents.sync()
    documents.execute("UPDATE items SET amount = 10 WHERE id < 3")
    catch_up()
    assert documents.quarantined("held") == []


def test_a_value_survives_when_the_row_moves_on_before_the_update_is_read(documents, follow):
    catch_up = follow()
    documents.execute("UPDATE items SET amount = 10 WHERE id = 1")
    documents.execute("UPDATE items SET id = 10 WHERE id = 1")
    documents.execute(f"INSERT INTO items VALUES (1, 1, {large('$$other$$')})")
    documents.execute("UPDATE items SET id = 100 WHERE id = 10")
    catch_up()


def test_a_quarantined_update_is_recorded_with_its_unchanged_value(documents):
    documents.define("VALIDATIONS = ('positive')", stages="CREATE VALIDATION positive CHECK (amount > 0);")
    documents.sync()
    documents.execute("UPDATE items SET amount = -1 WHERE id = 1")
    documents.sync()

    assert [entry["record"] for entry in documents.quarantined()] == [
        {"id": 1, "amount": -1, "body": "1" * 5000}
    ]


@pytest.mark.parametrize("identity", ["DEFAULT", "FULL"])
def test_an_append_only_table_has_the_value_in_the_row_of_an_update(documents, identity):
    documents.execute(f"ALTER TABLE items REPLICA IDENTITY {identity}")
    documents.define("WRITE_MODE = 'IMMUTABLE'")
    documents.sync()
    documents.execute("UPDATE items SET amount = 10 WHERE id = 1")
    documents.sync()

    rows = documents.project.rows("items", "SELECT id, amount, body FROM t WHERE _op = 'update'")
    assert rows == [(1, 10, "1" * 5000)]


def test_a_full_replica_identity_gives_the_value_as_it_was_at_the_update(documents):
    documents.execute("ALTER TABLE items REPLICA IDENTITY FULL")
    documents.define("WRITE_MODE = 'IMMUTABLE'")
    documents.sync()
    documents.execute("UPDATE items SET amount = 10 WHERE id = 1")
    documents.execute("UPDATE items SET body = 'short' WHERE id = 1")
    documents.sync()

    rows = documents.project.rows("items", "SELECT body FROM t WHERE _op = 'update' ORDER BY _position")
    assert rows == [("1" * 5000,), ("short",)]


def test_unchanged_values_of_every_type_are_fetched_by_a_key_of_several_columns(database):
    database.execute(
        f"""CREATE TABLE items ("Shop" text, id uuid, amount int, document jsonb, picture bytea,
            numbers int[], PRIMARY KEY (id, "Shop"));
        ALTER TABLE items ALTER document SET STORAGE EXTERNAL, ALTER picture SET STORAGE EXTERNAL,
            ALTER numbers SET STORAGE EXTERNAL;
        INSERT INTO items SELECT 'it''s \\ "' || n % 2, md5((n / 2)::text)::uuid, 0,
            jsonb_build_object('text', {large("n::text")}), {large("n::text")}::bytea,
            array_fill(n, ARRAY[2000]) FROM generate_series(1, 40) n"""
    )
    stage = "CREATE TRANSFORMATION positive AS SELECT * FROM input WHERE amount > 0;"
    database.define("TRANSFORMATIONS = ('positive')", stages=stage)
    database.sync()
    for _ in ("from the source", "from the lake"):
        database.execute("UPDATE items SET amount = amount + 1")
        database.sync()
        database.assert_mirrored(
            'SELECT "Shop", id::text, amount, document::text, picture, numbers FROM items'
        )


def test_a_key_that_is_stored_out_of_line_still_finds_its_row(database):
    database.execute(
        """CREATE TABLE items (id text PRIMARY KEY, amount int);
        ALTER TABLE items ALTER id SET STORAGE EXTERNAL;
        INSERT INTO items SELECT repeat(n::text, 2400), n FROM generate_series(1, 2) n"""
    )
    database.define()
    database.sync()
    database.execute("UPDATE items SET amount = 10 WHERE amount = 1; DELETE FROM items WHERE amount = 2")
    database.sync()

    assert database.project.rows("items") == [("1" * 2400, 10)]


def test_values_survive_random_changes_while_the_flow_runs(documents):
    def change(connection, chance):
        key, other, number = chance.randint(1, 8), chance.randint(1, 8), chance.randint(1, 999)
        body = large(f"'{number}'")
        statements = [
            f"INSERT INTO items VALUES ({key}, {number}, {body}) ON CONFLICT DO NOTHING",
            f"UPDATE items SET amount = {number} WHERE id = {key}",
            f"UPDATE items SET amount = {number} WHERE id = {key}",
            f"UPDATE items SET body = {body} WHERE id = {key}",
            f"UPDATE items SET id = {other} WHERE id = {key} AND {other} NOT IN (SELECT id FROM items)",
            f"DELETE FROM items WHERE id = {key}",
        ]
        connection.execute(chance.choice(statements))

    stage = "CREATE TRANSFORMATION some AS SELECT * FROM input WHERE amount % 3 <> 0;"
    documents.define("TRANSFORMATIONS = ('some')", {"flow.batchRows": 5}, stage)
    for seed in range(3):
        with documents.load(change, seed):
            documents.sync()
        documents.sync()
        documents.assert_mirrored(f"{DIGESTS} WHERE amount % 3 <> 0", columns="id, amount, md5(body)")


def test_an_update_that_keeps_an_unfit_value_is_quarantined_too(database):
    database.execute(
        """CREATE TABLE items (id int PRIMARY KEY, amount int, prices numeric(9,2)[]);
        ALTER TABLE items ALTER prices SET STORAGE EXTERNAL;
        INSERT INTO items VALUES (1, 1, '{}')"""
    )
    database.define()
    database.sync()
    database.execute("UPDATE items SET prices = array_fill('NaN'::numeric, ARRAY[2000])")
    database.execute("UPDATE items SET amount = 2")
    database.sync()

    assert database.project.rows("items") == [(1, 1, [])]
    assert [entry["record"]["amount"] for entry in database.quarantined("held")] == [2]


def test_a_value_survives_in_a_partitioned_table(database):
    database.execute(
        f"""CREATE TABLE items (id int PRIMARY KEY, amount int, body text) PARTITION BY LIST (id);
        ALTER TABLE items ALTER body SET STORAGE EXTERNAL;
        CREATE TABLE first PARTITION OF items FOR VALUES IN (1, 2);
        CREATE TABLE other PARTITION OF items DEFAULT;
        INSERT INTO items SELECT n, n, {large("n::text")} FROM generate_series(1, 3) n"""
    )
    stage = "CREATE TRANSFORMATION measured AS SELECT id, amount, md5(body) AS digest FROM input;"
    database.define("TRANSFORMATIONS = ('measured')", stages=stage)
    database.sync()
    database.execute("UPDATE items SET amount = 0; UPDATE items SET id = 10 WHERE id = 1")
    database.sync()

    database.assert_mirrored(DIGESTS)


def test_values_survive_updates_made_while_the_snapshot_is_interrupted(documents):
    documents.execute(f"INSERT INTO items SELECT n, n, {large('$$x$$')} FROM generate_series(5, 600) n")
    documents.define(options={"flow.batchRows": 8, "flow.syncIntervalMs": 0})
    assert documents.project.run_once(status=None, WEIR_FAULT="acknowledged:2:kill").returncode < 0
    documents.execute("UPDATE items SET amount = 0 WHERE id % 50 = 1")
    documents.execute(f"UPDATE items SET body = {large('$$y$$')} WHERE id % 100 = 1")
    documents.execute("UPDATE items SET id = -id WHERE id % 75 < 2")
    documents.sync()

    documents.assert_mirrored(DIGESTS, columns="id, amount, md5(body)")


@pytest.mark.parametrize(
    "earlier",
    [["id, amount"], ["id, amount, 'masked' AS body"], ["*", "id, amount, left(body, 3) AS body"]],
    ids=["left out", "masked", "masked for a while"],
)
def test_a_value_that_earlier_logic_did_not_pass_through_comes_from_the_source(documents, earlier):
    for columns in [*earlier, "id, amount, body"]:
        stage = f"CREATE TRANSFORMATION shaped AS SELECT {columns} FROM input;"
        documents.define("TRANSFORMATIONS = ('shaped')", stages=stage)
        documents.sync()
        documents.execute("UPDATE items SET amount = amount + 1")
        documents.sync()

    documents.assert_mirrored(DIGESTS, columns="id, amount, md5(body)")


@pytest.mark.parametrize("batch_rows", [1, 2, 3, 4])
def test_a_row_that_passes_through_a_key_does_not_take_its_next_owners_value(documents, follow, batch_rows):
    catch_up = follow(options={"flow.batchRows": batch_rows})
    documents.execute(
        f"""UPDATE items SET amount = 0 WHERE id = 4;
        UPDATE items SET id = 10 WHERE id = 1;
        UPDATE items SET amount = 0 WHERE id = 10;
        UPDATE items SET id = 20 WHERE id = 10;
        INSERT INTO items VALUES (10, 10, {large("'b'")})"""
    )
    catch_up()


def test_a_value_is_not_fetched_from_an_inheriting_table(documents):
    documents.execute("CREATE TABLE heir () INHERITS (items); INSERT INTO heir VALUES (1, 1, 'other')")
    stage = "CREATE TRANSFORMATION measured AS SELECT id, amount, md5(body) AS digest FROM input;"
    documents.define("TRANSFORMATIONS = ('measured')", stages=stage)
    documents.sync()
    documents.execute("UPDATE ONLY items SET amount = 0")
    documents.sync()

    documents.assert_mirrored("SELECT id, amount, md5(body) FROM ONLY items")


def test_a_look_up_behind_an_alter_table_that_waits_for_the_copy_is_no_deadlock(documents):
    documents.execute(
        """CREATE TABLE long (id int PRIMARY KEY, name text);
        INSERT INTO long SELECT n, repeat('x', 200) FROM generate_series(1, 4000) n"""
    )
    options = {"source.tables": "public.items, public.long", "source.targetDatabase": "public"}
    documents.define(options=options)
    documents.sync()
    for table in ("items", "long"):
        documents.project.sql(f"ALTER FLOW items RESTART TABLE {table}")
    slowly = {"source.maxRowsPerSecond": 500, "flow.batchRows": 50, "flow.mergeSchedule": "* * * * * ?"}
    documents.define(options=options | slowly)

    def is_copying_the_second():
        return any(row["table"].endswith(".long") and row["progress"] for row in documents.tables())

    with documents.project.running():
        wait_until(is_copying_the_second, "the snapshot has gone on to the second table")
        documents.execute("UPDATE items SET amount = 0 WHERE id = 1")
        documents.execute("SET LOCAL lock_timeout = '90s'; ALTER TABLE items ADD score int")
        documents.execute("UPDATE items SET score = 7")
        documents.wait_until_mirrored()
    documents.sync()

    documents.assert_mirrored()
    documents.assert_mirrored("SELECT * FROM long", "long")
