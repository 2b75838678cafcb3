"""`source.tableKeys` gives a table a key that the database does not know of."""

import json

import pytest

from harness.project import wait_until

COLUMNS = "code varchar(20) NOT NULL, region int NOT NULL, amount int"


def define(database, *entries, options=None, clauses="WRITE_MODE = 'MUTABLE'"):
    database.define(clauses, {"source.tableKeys": json.dumps(entries)} | (options or {}))


@pytest.fixture
def keyless(database):
    """A database whose table `items` has no key, though `code` and `region` together are unique."""
    database.create_table(COLUMNS)
    database.log_whole_rows()
    database.execute("INSERT INTO items VALUES ('a', 1, 10), ('a', 2, 20), ('b', 1, 30)")
    return database


def assert_follows_changes(database):
    database.execute(
        """UPDATE items SET amount = 11 WHERE code = 'a' AND region = 1;
        UPDATE items SET region = 3 WHERE code = 'a' AND region = 2;
        DELETE FROM items WHERE code = 'b';
        INSERT INTO items VALUES ('c', 1, 40)"""
    )
    database.sync()
    assert database.project.rows("items") == [("a", 1, 11), ("a", 3, 20), ("c", 1, 40)]


@pytest.mark.parametrize("clauses", ["WRITE_MODE = 'MUTABLE'", ""], ids=["mutable", "by default"])
def test_a_logical_key_keeps_a_table_without_a_key_of_its_own(keyless, clauses):
    define(keyless, keyless.entry(logicalKey=["code", "region"]), clauses=clauses)

    assert "warning" not in keyless.run()
    assert_follows_changes(keyless)


def test_column_names_match_in_any_case(keyless):
    define(keyless, keyless.entry(logicalKey=["CODE", "Region"]))
    keyless.sync()

    assert_follows_changes(keyless)


@pytest.mark.parametrize("part", ["database", "schema", "table"])
def test_table_names_match_with_case(keyless, part):
    entry = keyless.entry(logicalKey=["code", "region"])
    define(keyless, entry | {part: entry[part].upper()})
    keyless.run(status=1)

    assert keyless.states() == {"items": "NEW"}


def test_an_entry_that_matches_no_table_is_ignored_even_if_its_key_is_wrong(items):
    define(items, items.entry("absent", logicalKey=["nothing"]), items.entry("gone", logicalKey=[]))
    items.project.weir("check")
    items.sync()

    items.assert_mirrored()


def test_a_logical_key_overrides_the_primary_key_with_a_warning(database):
    database.create_table("id int PRIMARY KEY, code int NOT NULL")
    database.log_whole_rows()
    database.execute("INSERT INTO items VALUES (1, 10), (2, 20)")
    define(database, database.entry(logicalKey=["code"]), clauses="VALIDATIONS = ('small')")
    database.project.write("rule.sql", "CREATE VALIDATION small CHECK (id < 100);")

    assert "primary key" in database.project.weir("check").stderr
    assert "primary key" in database.run()
    database.execute("UPDATE items SET code = 11 WHERE id = 1; INSERT INTO items VALUES (100, 30)")
    database.sync()
    assert database.project.rows("items") == [(1, 11), (2, 20)]
    assert [json.loads(entry["key"]) for entry in database.quarantined()] == [{"code": 30}]


def test_a_rejected_key_leaves_its_table_new_and_says_why_until_it_is_mended(keyless):
    keyless.add_items("other")
    both = keyless.listing("items", "other")
    for key, reason in [
        (None, "missing"),
        ([], "empty"),
        ("code", "array"),
        (["code", "region", "CODE"], "repeats"),
        (["code", "amount"], "`amount`"),
        (["code", "regoin"], "`regoin`"),
    ]:
        define(keyless, keyless.entry(logicalKey=key), options=both)
        assert reason in keyless.project.weir("check", status=1).stderr
        assert reason in keyless.run()
        shown = [(row["state"], reason in (row["error"] or "")) for row in keyless.tables()]
        assert shown == [("NEW", True), ("INCREMENTAL_REPLICATION", False)]
    assert keyless.project.rows("items") == []

    define(keyless, keyless.entry(logicalKey=["code", "region"]), options=both)
    keyless.sync()
    assert keyless.shown()["error"] is None
    assert_follows_changes(keyless)


def test_a_rejected_key_does_not_fall_back_on_the_primary_key(items):
    define(items, items.entry(logicalKey=["name"]))

    assert "`name`" in items.run(status=1)
    assert items.states() == {"items": "NEW"}
    assert items.project.rows("items") == []


def test_a_running_flow_starts_a_table_once_its_key_is_mended(keyless):
    define(keyless, keyless.entry(logicalKey=["amount"]))
    with keyless.project.running() as weir:
        wait_until(lambda: "`amount`" in weir.log, "the key is rejected")
        define(keyless, keyless.entry(logicalKey=["code", "region"]))
        keyless.project.weir("apply")
        keyless.wait_until_mirrored()
        assert weir.stop() == 0


def test_a_float_a_large_object_and_more_than_five_columns_are_warned_of(database):
    numbers = ", ".join(f"{name} int NOT NULL" for name in "abcdef")
    database.create_table(f"{numbers}, ratio float NOT NULL, body {database.LARGE_OBJECT} NOT NULL")
    database.log_whole_rows()

    def warnings(*key):
        define(database, database.entry(logicalKey=key))
        return [line for line in database.project.weir("check").stderr.splitlines() if "warning" in line]

    assert warnings(*"abcde") == []
    for key, named in [(["a", "ratio"], "`ratio`"), (["body"], "`body`"), ("abcdef", "columns")]:
        (warning,) = warnings(*key)
        assert named in warning


@pytest.mark.parametrize("change", ["dropped", "renamed"])
def test_a_key_column_that_goes_away_fails_its_table_alone(keyless, change):
    keyless.add_items("other")
    define(keyless, keyless.entry(logicalKey=["code", "region"]), options=keyless.listing("items", "other"))
    keyless.sync()
    before = keyless.project.rows("items")
    if change == "dropped":
        keyless.execute("ALTER TABLE items DROP COLUMN region")
    else:
        keyless.rename_column("region", "area")
    keyless.execute("UPDATE items SET amount = 0; DELETE FROM other WHERE id = 1")

    assert "`region`" in keyless.run(status=1)
    assert keyless.states() == {"items": "FAILED", "other": "INCREMENTAL_REPLICATION"}
    assert "`region`" in keyless.shown()["error"] and "key" in keyless.shown()["error"]
    assert keyless.project.rows("items") == before
    keyless.assert_mirrored("SELECT * FROM other", "other")


@pytest.mark.parametrize("text", ["[{", '{"table": "items"}', "[1]"])
def test_an_option_that_is_no_array_of_entries_is_an_error_with_its_place(items, text):
    items.define(options={"source.tableKeys": text})
    said = items.project.weir("apply", status=1).stderr

    assert "source.tableKeys" in said and "project.sql:" in said


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_logical_key_that_deletes_do_not_carry_is_refused_with_the_sql(database):
    database.create_table("id int PRIMARY KEY, code int NOT NULL")
    define(database, database.entry(logicalKey=["code"]))

    assert "REPLICA IDENTITY FULL" in database.run(status=1)
    assert database.project.rows("items") == []
