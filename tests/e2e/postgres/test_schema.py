"""Columns that are added, dropped, renamed and retyped in the source."""

import pytest

from harness import judge


@pytest.fixture
def followed(items):
    items.define()
    items.sync()
    return items


def types(database):
    return judge.columns(database.project.table("items"))


def test_an_added_column_is_added_without_reading_the_table_again(followed):
    followed.execute(
        """UPDATE items SET amount = 11 WHERE id = 1;
        ALTER TABLE items ADD tags text[];
        INSERT INTO items VALUES (4, 'four', 40, '{new}')"""
    )

    assert followed.sync()["read"] == 2
    followed.assert_mirrored()


@pytest.mark.parametrize("default", ["7", "random() * 1000", "7; ALTER TABLE items ALTER rank DROP DEFAULT"])
def test_a_column_added_with_a_default_has_it_in_the_old_rows(followed, default):
    followed.execute(f"ALTER TABLE items ADD rank int NOT NULL DEFAULT {default}")
    followed.execute("INSERT INTO items VALUES (4, 'four', 40, 1); DELETE FROM items WHERE id = 2")
    followed.sync()

    followed.assert_mirrored()
    assert followed.sync()["read"] == 0


def test_a_column_added_with_a_default_arrives_though_no_row_changes(followed):
    followed.execute("ALTER TABLE items ADD rank int DEFAULT 7")
    followed.sync()

    followed.assert_mirrored()


def test_a_running_flow_follows_one_change_of_columns_after_another(followed):
    with followed.project.running() as weir:
        for change in (
            "ADD colour text",
            "ADD size int DEFAULT 5",
            "ALTER amount TYPE bigint USING amount * 10000000000",
        ):
            followed.execute(f"ALTER TABLE items {change}")
            followed.execute("UPDATE items SET name = name || '!' WHERE id = 1")
            followed.wait_until_mirrored()
        assert weir.stop() == 0


def test_an_append_only_table_is_not_reloaded_for_a_default(items):
    items.define("WRITE_MODE = 'IMMUTABLE'")
    items.sync()
    items.execute("ALTER TABLE items ADD rank int DEFAULT 7; INSERT INTO items VALUES (4)")
    items.sync()

    rows = items.project.rows("items", "SELECT id, rank FROM t ORDER BY id")
    assert rows == [(1, None), (2, None), (3, None), (4, 7)]


def test_a_dropped_column_stays_and_is_null_from_then_on(followed):
    followed.execute("UPDATE items SET name = 'uno' WHERE id = 1")
    followed.execute("ALTER TABLE items DROP name")
    followed.execute("UPDATE items SET amount = 21 WHERE id = 2; INSERT INTO items VALUES (4, 40)")
    followed.sync()

    assert followed.project.rows("items") == [(1, "uno", 10), (2, None, 21), (3, "three", 30), (4, None, 40)]


def test_a_column_that_is_dropped_and_added_again_loses_its_old_values(followed):
    followed.execute("ALTER TABLE items DROP amount, ADD amount int")
    followed.execute("UPDATE items SET amount = 1 WHERE id = 1")
    followed.sync()

    followed.assert_mirrored()


def test_a_renamed_column_has_its_values_under_the_new_name(followed):
    followed.execute("ALTER TABLE items RENAME name TO title; INSERT INTO items VALUES (4, 'four', 40)")
    followed.sync()

    followed.assert_mirrored(columns="id, title, amount")


def test_a_column_that_is_renamed_and_renamed_back_keeps_its_values(followed):
    followed.execute("ALTER TABLE items RENAME name TO title; UPDATE items SET amount = 0")
    followed.execute("ALTER TABLE items RENAME title TO name")
    followed.sync()

    followed.assert_mirrored(columns="id, name, amount")


def test_columns_dropped_before_the_snapshot_and_generated_ones_do_not_shift_the_rest(items):
    items.execute("ALTER TABLE items DROP name, ADD twice int GENERATED ALWAYS AS (amount * 2) STORED")
    items.execute("ALTER TABLE items ADD colour text DEFAULT 'red'")
    items.define()
    warnings = items.project.run_once().stderr
    items.execute("INSERT INTO items (id, amount, colour) VALUES (4, 40, 'blue')")
    items.sync()

    items.assert_mirrored("SELECT id, amount, colour FROM items", columns="id, amount, colour")
    if "twice" in types(items):
        items.assert_mirrored("SELECT id, twice FROM items", columns="id, twice")
    else:
        assert "twice" in warnings


def test_wider_types_rewrite_the_table_and_keys_still_match(followed):
    followed.execute("UPDATE items SET amount = 11 WHERE id = 1")
    followed.execute("ALTER TABLE items ALTER id TYPE bigint, ALTER amount TYPE bigint")
    followed.execute(
        """INSERT INTO items VALUES (5000000000, 'large', 6000000000);
        UPDATE items SET amount = 21 WHERE id = 2;
        DELETE FROM items WHERE id = 3"""
    )
    followed.sync()

    assert types(followed) == {"id": "BIGINT", "name": "VARCHAR", "amount": "BIGINT"}
    followed.assert_mirrored()


def test_a_decimal_may_gain_precision_and_scale(items):
    items.execute("ALTER TABLE items ALTER amount TYPE numeric(6,2)")
    items.define()
    items.sync()
    for key, kind, value in [(4, "numeric(10,2)", "12345678.9"), (5, "numeric(14,4)", "0.0001")]:
        items.execute(f"ALTER TABLE items ALTER amount TYPE {kind}")
        items.execute(f"INSERT INTO items VALUES ({key}, NULL, {value})")
        items.sync()
        items.assert_mirrored()

    assert types(items)["amount"] == "DECIMAL(14,4)"


def test_values_changed_by_a_rewrite_to_the_same_type_are_reloaded(followed):
    followed.execute("ALTER TABLE items ALTER amount TYPE int USING amount * 100")
    followed.execute("INSERT INTO items VALUES (4, 'four', 4)")
    followed.sync()

    followed.assert_mirrored()


def test_any_other_change_of_type_fails_with_the_command_that_rebuilds_the_table(followed):
    before = followed.project.rows("items")
    followed.execute("ALTER TABLE items ALTER name TYPE int USING length(name)")
    followed.execute("INSERT INTO items VALUES (4, 4, 40)")

    failure = followed.project.run_once(status=1).stderr
    assert "`name`" in failure
    assert followed.project.rows("items") == before

    followed.rebuild_as_advised(failure)
    followed.assert_mirrored()
    assert len(followed.slots()) == 1


def test_a_transformation_reads_a_dropped_column_as_null_with_a_warning(items):
    stage = "CREATE TRANSFORMATION loud AS SELECT id, upper(name) AS shouted FROM input;"
    items.define("TRANSFORMATIONS = ('loud')", stages=stage)
    items.sync()
    items.execute("ALTER TABLE items DROP name; INSERT INTO items VALUES (4, 40)")

    assert "`name`" in items.project.run_once().stderr
    assert items.project.rows("items") == [(1, "ONE"), (2, "TWO"), (3, "THREE"), (4, None)]


def test_a_changed_primary_key_fails_the_flow(followed):
    before = followed.project.rows("items")
    followed.execute("ALTER TABLE items DROP CONSTRAINT items_pkey, ADD PRIMARY KEY (name)")
    followed.execute("DELETE FROM items WHERE id = 1")

    assert "key" in followed.project.run_once(status=1).stderr
    assert followed.project.rows("items") == before


def test_changes_made_while_the_replica_identity_lacked_the_key_are_never_silently_wrong(items):
    items.execute("ALTER TABLE items REPLICA IDENTITY FULL")
    items.define("RECORD_KEY_FIELDS = ('name')")
    items.sync()
    items.execute("ALTER TABLE items REPLICA IDENTITY DEFAULT; UPDATE items SET name = 'dos' WHERE id = 2")
    items.execute("ALTER TABLE items REPLICA IDENTITY FULL")
    done = items.project.run_once(status=None)

    if done.returncode == 0:
        items.assert_mirrored()
    else:
        assert "fix:" in done.stderr


def test_a_dropped_table_fails_the_flow_and_leaves_the_copy(followed):
    before = followed.project.rows("items")
    followed.execute("DROP TABLE items")

    assert "public.items" in followed.project.run_once(status=1).stderr
    assert followed.project.rows("items") == before


def test_a_table_that_is_replaced_under_its_name_is_never_silently_stale(followed):
    followed.execute(
        """CREATE TABLE fresh (LIKE items INCLUDING ALL); INSERT INTO fresh VALUES (7, 'seven', 70);
        DROP TABLE items; ALTER TABLE fresh RENAME TO items"""
    )
    followed.execute("INSERT INTO items VALUES (8, 'eight', 80)")
    done = followed.project.run_once(status=None)

    if done.returncode == 0:
        followed.assert_mirrored()
    else:
        assert "public.items" in done.stderr and "fix:" in done.stderr


def test_a_table_that_is_copied_again_keeps_when_its_rows_were_inserted(items):
    items.define(options={"flow.softDeletes": "true"})
    items.sync()
    items.execute("INSERT INTO items VALUES (4); DELETE FROM items WHERE id = 1")
    items.sync()
    marks = "SELECT id, _deleted, epoch_us(_inserted_at) FROM t ORDER BY id"
    before = items.project.rows("items", marks)
    items.execute("ALTER TABLE items ADD rank int DEFAULT 5")
    items.sync()

    assert items.project.rows("items", "SELECT rank FROM t WHERE NOT _deleted") == [(5,)] * 3
    assert items.project.rows("items", marks) == before
