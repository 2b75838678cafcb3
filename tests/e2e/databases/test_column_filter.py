"""`source.columnFilter` chooses the columns that leave the source."""

import json
import re

import pyarrow.parquet
import pytest

from harness import judge
from harness.journals import OWN_COLUMNS, history, journals
from harness.project import wait_until

ALL = ["id", "name", "card", "card_expiry", "amount"]
COLUMNS = "id int PRIMARY KEY, name varchar(50), card varchar(50), card_expiry varchar(50), amount int"


def define(database, *entries, clauses="", options=None, stages=""):
    database.define(clauses, {"source.columnFilter": json.dumps(entries)} | (options or {}), stages)


def add_customers(database, table="items"):
    database.create_table(COLUMNS, table)
    database.execute(
        f"INSERT INTO {table} VALUES (1, 'ada', 'secret-1', 'may', 10), (2, 'bob', 'secret-2', 'june', 20)"
    )


@pytest.fixture
def customers(database):
    add_customers(database)
    return database


def columns(database, table="items"):
    return list(judge.columns(database.project.table(table)))


def journal_columns(database):
    """The source's columns in each journal, oldest first."""
    return [columns(database, journal.table)[len(OWN_COLUMNS) :] for journal in journals(database.project)]


def files_that_hold(project, text):
    """The folders of the lake and the cache in which a file has the text, with Parquet unpacked."""

    def holds(path):
        packed = path.read_bytes()
        unpacked = (
            str(pyarrow.parquet.ParquetFile(path).read().to_pylist()) if packed.endswith(b"PAR1") else ""
        )
        return text.encode() in packed or text in unpacked

    files = (path for path in project.folder.glob("*/**/*") if path.is_file())
    return {path.relative_to(project.folder).parts[1] for path in files if holds(path)}


def test_lists_and_patterns_choose_the_columns(database):
    cases = {
        "listed": ({"included": ["id", "amount", "name"]}, ["id", "name", "amount"]),
        "left_out": ({"excluded": ["card"]}, ["id", "name", "card_expiry", "amount"]),
        "any_case": ({"included": ["ID", "Name", "CARD"], "excluded": ["Card"]}, ["id", "name"]),
        "matched": ({"includedPattern": "card.*"}, ["id", "card", "card_expiry"]),
        "whole_in": ({"includedPattern": "card|am"}, ["id", "card"]),
        "whole_out": ({"excludedPattern": "card|mount"}, ["id", "name", "card_expiry", "amount"]),
        "either": ({"included": ["name"], "includedPattern": "am.*"}, ["id", "name", "amount"]),
        "neither": ({"excluded": ["name"], "excludedPattern": "card.*"}, ["id", "amount"]),
        "pattern_wins": ({"included": ["name", "card"], "excludedPattern": "card.*"}, ["id", "name"]),
        "list_wins": ({"includedPattern": "card.*", "excluded": ["card"]}, ["id", "card_expiry"]),
        "key_listed": ({"excluded": ["id", "name"]}, ["id", "card", "card_expiry", "amount"]),
        "key_matched": ({"excludedPattern": ".*"}, ["id"]),
    }
    for table in cases:
        add_customers(database, table)
    entries = (database.entry(table, **fields) for table, (fields, _) in cases.items())
    define(database, *entries, options=database.listing(*cases))
    database.sync()
    for table in cases:
        database.execute(f"UPDATE {table} SET name = 'eve', amount = 0 WHERE id = 1")
        database.execute(f"UPDATE {table} SET id = 3 WHERE id = 2")
    database.sync()

    assert {table: columns(database, table) for table in cases} == {
        it: kept for it, (_, kept) in cases.items()
    }
    for table, (_, kept) in cases.items():
        database.assert_mirrored(f"SELECT {', '.join(kept)} FROM {table}", table)


def test_one_entry_applies_to_a_table_an_exact_one_before_a_pattern_and_then_the_last(database):
    tables = ["exact", "twice", "matched", "matched_twice", "unmatched", "cased"]
    for table in tables:
        add_customers(database, table)
    anywhere = {"databasePattern": ".*", "schemaPattern": ".*"}
    define(
        database,
        database.entry("exact", included=["name"]),
        database.entry("twice", included=["name"]),
        database.entry("twice", included=["card"]),
        database.entry("CASED", included=["name"]),
        anywhere | {"tablePattern": "exact|twice|matched.*", "included": ["amount"]},
        database.entry(None, tablePattern=".*_twice", included=["card_expiry"]),
        database.entry("exact", schema=None, schemaPattern=".*", included=["card"]),
        database.entry("unmatched", database=None, databasePattern=database.name[:-1], included=["name"]),
        database.entry("unmatched", schema=None, schemaPattern=database.SCHEMA[1:], included=["name"]),
        options=database.listing(*tables),
    )
    database.sync()

    assert {table: columns(database, table) for table in tables} == {
        "exact": ["id", "name"],
        "twice": ["id", "card"],
        "matched": ["id", "amount"],
        "matched_twice": ["id", "card_expiry"],
        "unmatched": ALL,
        "cased": ["id", "name"],
    }


@pytest.mark.parametrize("kind", ["logical", "record"])
def test_a_key_that_the_flow_names_stays_too(database, kind):
    database.create_table("code int NOT NULL, note varchar(20), amount int")
    database.log_whole_rows()
    database.execute("INSERT INTO items VALUES (1, 'a', 10), (2, 'b', 20)")
    entry = database.entry(included=["amount"])
    if kind == "logical":
        define(
            database, entry, options={"source.tableKeys": json.dumps([database.entry(logicalKey=["code"])])}
        )
    else:
        define(database, entry, clauses="RECORD_KEY_FIELDS = ('code')")
    database.sync()
    database.execute("DELETE FROM items WHERE code = 1")
    database.sync()

    assert database.project.rows("items") == [(2, 20)]


@pytest.mark.parametrize("mode", ["MUTABLE", "IMMUTABLE"])
def test_an_excluded_value_is_written_nowhere(database, mode):
    database.create_table(
        f"id int PRIMARY KEY, card varchar(50), name varchar(50), odd {database.UNFIT_TYPE}"
    )
    database.log_whole_rows()

    def write(first):
        database.execute(
            f"""INSERT INTO items VALUES ({first}, 'secret-good', 'public-good', NULL),
            ({first + 1}, 'secret-invalid', 'public-invalid', NULL),
            ({first + 2}, 'secret-unfit', 'public-unfit', {database.UNFIT_VALUE}),
            ({first + 3}, 'secret-deleted', 'public-deleted', NULL);
            UPDATE items SET card = 'secret-updated' WHERE id = {first};
            DELETE FROM items WHERE id = {first + 3}"""
        )

    rule = "CREATE VALIDATION valid CHECK (name <> 'public-invalid');"
    clauses = f"WRITE_MODE = '{mode}' VALIDATIONS = ('valid')"
    define(database, database.entry(excluded=["card"]), clauses=clauses, stages=rule)
    said = ""
    for first in (10, 20):
        write(first)
        said += database.run()
    database.restart()
    said += database.run()

    assert {entry["stage"] for entry in database.quarantined()} == {"decode", "validation"}
    assert files_that_hold(database.project, "public-") >= {"public", "_journal", "_quarantine"}
    assert files_that_hold(database.project, "secret-") == set()
    assert "secret-" not in said


def test_a_value_that_cannot_be_decoded_does_no_harm_in_an_excluded_column(database):
    database.create_table(f"id int PRIMARY KEY, odd {database.UNFIT_TYPE}")
    define(database, database.entry(excluded=["odd"]))
    for key in (1, 2):
        database.execute(f"INSERT INTO items VALUES ({key}, {database.UNFIT_VALUE})")
        database.sync()

    assert database.project.rows("items") == [(1,), (2,)]
    assert database.quarantined() == []


def test_a_stage_cannot_read_an_excluded_column(customers):
    stage = "CREATE TRANSFORMATION leak AS SELECT id, card AS number FROM input;"
    define(customers, customers.entry(excluded=["card"]), clauses="TRANSFORMATIONS = ('leak')", stages=stage)

    assert "card" in customers.project.weir("check", status=1).stderr


def test_a_column_that_becomes_excluded_is_null_from_then_on_until_a_restart_removes_it(customers):
    customers.define()
    customers.sync()
    define(customers, customers.entry(excludedPattern="card.*"))
    customers.execute("UPDATE items SET card = 'later' WHERE id = 2")
    customers.execute("INSERT INTO items VALUES (3, 'cy', 'later', 'july', 30)")
    customers.sync()

    cards = customers.project.rows("items", "SELECT id, card FROM t ORDER BY id")
    assert cards == [(1, "secret-1"), (2, None), (3, None)]
    assert journal_columns(customers) == [ALL, ["id", "name", "amount"]]
    assert [journal.generation for journal in journals(customers.project)] == [1, 2]
    assert files_that_hold(customers.project, "later") == set()

    customers.restart()
    customers.sync()
    customers.assert_mirrored("SELECT id, name, amount FROM items")


@pytest.mark.parametrize("journal", ["true", "false"])
def test_a_column_that_becomes_included_is_backfilled(customers, journal):
    clauses = f"JOURNAL_ENABLED = '{journal}'"
    define(customers, customers.entry(excludedPattern="card.*"), clauses=clauses)
    customers.sync()
    define(customers, customers.entry(excluded=["card"]), clauses=clauses)
    customers.sync()

    kept = "id, name, card_expiry, amount"
    customers.assert_mirrored(f"SELECT {kept} FROM items", columns=kept)
    generations = [{"id", "name", "amount"}, set(kept.split(", "))] if journal == "true" else []
    assert list(map(set, journal_columns(customers))) == generations


def test_a_column_that_is_excluded_for_a_while_has_its_present_values_afterwards(customers):
    for excluded in ("name", "card", "name"):
        customers.execute("UPDATE items SET card = CONCAT(card, '+') WHERE id = 1")
        define(customers, customers.entry(excluded=[excluded]))
        customers.sync()

    customers.assert_mirrored("SELECT id, card FROM items", columns="id, card")


def test_the_filter_applies_to_columns_that_are_added_later(customers):
    define(customers, customers.entry(excludedPattern="card.*"))
    customers.sync()
    customers.execute("ALTER TABLE items ADD card_pin varchar(20) NOT NULL DEFAULT 'secret-pin'")
    customers.execute("ALTER TABLE items ADD town varchar(20)")
    customers.execute("UPDATE items SET card_pin = 'secret-new', town = 'Oslo' WHERE id = 1")
    customers.sync()

    customers.assert_mirrored("SELECT id, name, amount, town FROM items")
    assert files_that_hold(customers.project, "secret-") == set()


def test_a_mistake_in_an_entry_is_an_error_with_its_place(customers):
    for entry, expected in [
        (customers.entry(databasePattern=".*", included=["id"]), "databasePattern"),
        (customers.entry(schemaPattern=".*", included=["id"]), "schemaPattern"),
        (customers.entry(tablePattern=".*", included=["id"]), "tablePattern"),
        (customers.entry(), "included"),
        (customers.entry(exclude=["card"]), "exclude"),
        (customers.entry(excluded="card"), "array"),
        (customers.entry(excludedPattern="card("), "unclosed group"),
        ("card", "source.columnFilter"),
    ]:
        define(customers, entry)
        said = customers.project.weir("apply", status=1).stderr
        assert expected in said and re.search(r"project\.sql:\d+:\d+", said), entry


@pytest.mark.parametrize("remedy", ["excluded", "restarted"])
def test_an_excluded_column_that_is_renamed_fails_its_table_until_the_user_decides(customers, remedy):
    define(customers, customers.entry(excluded=["card"]))
    customers.sync()
    customers.rename_column("card", "pan")
    customers.execute("UPDATE items SET amount = 11 WHERE id = 1")

    assert "`card`" in customers.run(status=1)
    assert customers.states() == {"items": "FAILED"} and "`pan`" in customers.shown()["error"]
    assert not files_that_hold(customers.project, "secret-")

    if remedy == "excluded":
        define(customers, customers.entry(excluded=["pan"]))
        customers.sync()
        customers.assert_mirrored("SELECT id, name, card_expiry, amount FROM items")
        assert not files_that_hold(customers.project, "secret-")
    else:
        customers.restart()
        customers.sync()
        customers.assert_mirrored()


def test_an_excluded_column_that_is_renamed_while_its_table_is_out_stays_out(customers):
    customers.create_table("id int PRIMARY KEY", "other")
    for tables in (["items", "other"], ["other"]):
        define(customers, customers.entry(excluded=["card"]), options=customers.listing(*tables))
        customers.sync()
    customers.rename_column("card", "pan")
    define(customers, customers.entry(excluded=["card"]), options=customers.listing("items", "other"))

    assert "`pan`" in customers.run(status=1)
    assert not files_that_hold(customers.project, "secret-")
    customers.restart()
    customers.sync()
    customers.assert_mirrored()


def test_a_column_that_is_excluded_while_rows_wait_in_the_journal_does_not_reach_the_table(customers):
    customers.define(options={"flow.mergeSchedule": "0 0 0 1 1 ? 2099"})
    customers.wait_for_capture()
    with customers.project.running():
        wait_until(lambda: len(history(customers.project)) == 2, "the journal has the rows")
        customers.wait_for_state("INCREMENTAL_REPLICATION")
    assert customers.project.rows("items") == []
    define(customers, customers.entry(excluded=["card"]))
    customers.sync()

    kept = "id, name, card_expiry, amount"
    customers.assert_mirrored(f"SELECT {kept} FROM items", columns=kept)
    assert "public" not in files_that_hold(customers.project, "secret-")
