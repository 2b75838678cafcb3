"""Which columns identify a row, and the ways in which SQL Server reports a change to them."""

import json
import re
from datetime import datetime

import pytest

COLUMNS = "a int NOT NULL, b int NOT NULL, s varchar(9) NOT NULL, t varchar(9) NOT NULL, n int NULL"
MUTABLE = "WRITE_MODE = 'MUTABLE'"


def logical_key(database, *columns):
    entry = {"database": database.name, "schema": "dbo", "table": "items", "logicalKey": columns}
    return {"source.tableKeys": json.dumps([entry])}


def add_indexes(database, *definitions):
    """Each is `name (columns)` for a unique index, `CONSTRAINT …`, or a whole statement."""
    for definition in definitions:
        name, _, rest = definition.partition(" ")
        if name == "CONSTRAINT":
            database.execute(f"ALTER TABLE items ADD {definition}")
        else:
            database.execute(definition if name.isupper() else f"CREATE UNIQUE INDEX {name} ON items {rest}")


UNFIT = {
    "nullable": ["i (a, n)"],
    "filtered": ["i (a) WHERE a > 0"],
    "disabled": ["i (a)", "ALTER INDEX i ON items DISABLE"],
    "not unique": ["CREATE INDEX i ON items (a)"],
}
CHOICES = {
    "the primary key": (["CONSTRAINT c UNIQUE (a)", "CONSTRAINT p PRIMARY KEY (t, s)"], ["t", "s"]),
    "a constraint before an index": (["i (a)", "CONSTRAINT u UNIQUE (s, t)"], ["s", "t"]),
    "fewer columns": (["i (a, b)", "j (s)"], ["s"]),
    "more numeric columns": (["i (s, t)", "j (a, s)", "k (a, b)"], ["a", "b"]),
    "by name": (["z (a)", "y (b)"], ["b"]),
    "without included columns": (["i (a, b)", "j (s) INCLUDE (n, t)"], ["s"]),
} | {f"none that is {flaw}": ([*unfit, "z (b, s, t)"], ["b", "s", "t"]) for flaw, unfit in UNFIT.items()}


@pytest.mark.parametrize(("indexes", "key"), CHOICES.values(), ids=CHOICES)
def test_the_key_is_chosen_in_a_fixed_order(database, indexes, key):
    database.execute(f"CREATE TABLE items ({COLUMNS}); INSERT INTO items VALUES (1, 2, 's', 't', 0)")
    add_indexes(database, *indexes)
    database.enable_table()
    # A quarantine entry shows the key.
    database.define("VALIDATIONS = ('never')", stages="CREATE VALIDATION never CHECK (n > 0);")
    database.sync()

    (entry,) = database.quarantined()
    assert list(json.loads(entry["key"])) == key


@pytest.mark.parametrize("indexes", [[], UNFIT["nullable"]], ids=["no index", "nullable"])
def test_a_table_without_a_key_stays_new_until_it_has_one(database, indexes):
    database.create_table(COLUMNS)
    database.execute("INSERT INTO items VALUES (1, 2, 's', 't', 0), (2, 3, 's', 't', 0)")
    add_indexes(database, *indexes)
    database.define(MUTABLE)
    database.failure()
    shown = database.shown()
    assert shown["state"] == "NEW" and "key" in shown["error"] and "unique" in shown["error"]

    add_indexes(database, "z (b)")
    database.sync()
    database.execute("DELETE FROM items WHERE b = 2; UPDATE items SET b = 4")
    database.sync()
    database.assert_mirrored()


def test_a_table_without_a_key_can_be_appended_to(database):
    database.create_table("line varchar(9)")
    database.execute("INSERT INTO items VALUES ('same'), ('same'), (NULL)")
    database.follow("WRITE_MODE = 'IMMUTABLE'")
    database.execute(
        "INSERT INTO items VALUES ('same'); UPDATE items SET line = 'set' WHERE line IS NULL;"
        "DELETE FROM items WHERE line = 'set'"
    )
    database.sync()

    assert database.project.rows("items", "SELECT _op, line FROM t ORDER BY ALL") == [
        ("delete", "set"),
        ("insert", "same"),
        ("snapshot", "same"),
        ("snapshot", "same"),
        ("snapshot", None),
        ("update", "set"),
    ]


def test_a_computed_column_is_no_key(database):
    columns = "id int NOT NULL, twice AS id * 2 PERSISTED NOT NULL, PRIMARY KEY (twice)"
    database.create_table(columns, supports_net_changes=0)
    database.execute("INSERT INTO items (id) VALUES (1), (2)")
    for options in ({}, logical_key(database, "twice")):
        database.define(MUTABLE, options)
        assert "twice" in database.failure()
        assert database.states() == {"items": "NEW"}

    database.follow(MUTABLE, logical_key(database, "id"))
    database.execute("DELETE FROM items WHERE id = 1")
    database.sync()
    assert database.project.rows("items") == [(2,)]


def test_a_key_that_the_instance_does_not_capture_is_refused(database):
    database.create_table("code int PRIMARY KEY, n int", captured_column_list="n", supports_net_changes=0)
    database.define(MUTABLE)

    assert "code" in database.failure()
    assert database.states() == {"items": "NEW"}


@pytest.mark.parametrize("command_id", [0, 1, 2], ids=["command id", "no command id", "NULL command id"])
@pytest.mark.parametrize("collapsed", [0, 1], ids=["deletes first", "collapsed"])
def test_keys_that_move_onto_each_other_leave_the_right_rows(database, collapsed, command_id):
    database.read_as(collapse_key_shifts=collapsed, command_id=command_id)
    database.create_table("id int PRIMARY KEY, was int")
    database.execute("INSERT INTO items SELECT value, value FROM GENERATE_SERIES(1, 12)")
    database.follow(options={"flow.batchRows": 1})
    database.execute(
        """UPDATE items SET id = id + 1;
        UPDATE items SET id = 100 WHERE id = 2;
        UPDATE items SET id = 16 - id WHERE id < 100"""
    )
    database.sync()

    database.assert_mirrored()


@pytest.mark.parametrize("falling", [0, 1], ids=["rising seqval", "falling seqval"])
def test_the_last_operation_on_a_key_wins_within_a_transaction(items, falling):
    items.read_as(falling_seqval=falling)
    items.follow(options={"flow.batchRows": 1})
    items.execute(
        """BEGIN TRANSACTION;
        DELETE FROM items WHERE id = 1; INSERT INTO items VALUES (1, 'again', 11);
        INSERT INTO items VALUES (4, 'brief', 40); DELETE FROM items WHERE id = 4;
        UPDATE items SET amount = 21 WHERE id = 2; UPDATE items SET amount = 22 WHERE id = 2;
        UPDATE items SET id = 5 WHERE id = 3; UPDATE items SET id = 3, amount = 33 WHERE id = 5;
        COMMIT"""
    )
    items.sync()

    assert items.project.rows("items") == [(1, "again", 11), (2, "two", 22), (3, "three", 33)]


def test_a_deferred_update_keeps_its_row(database):
    database.create_table("id int PRIMARY KEY NONCLUSTERED, place int NOT NULL UNIQUE CLUSTERED")
    database.execute("INSERT INTO items VALUES (1, 1), (2, 2), (3, 3)")
    database.follow()
    database.execute("UPDATE items SET place = place + 1")
    database.sync()

    assert database.project.rows("items") == [(1, 2), (2, 3), (3, 4)]


@pytest.mark.parametrize("as_update", [0, 1], ids=["delete and insert", "update"])
def test_a_key_that_changes_only_in_case_or_padding_leaves_no_old_row(database, as_update):
    database.read_as(case_change_as_update=as_update)
    database.create_table("code varchar(9) PRIMARY KEY, n int")
    database.execute("INSERT INTO items VALUES ('foo', 1), ('bar', 2)")
    database.follow()
    database.execute("UPDATE items SET code = 'FOO' WHERE n = 1; UPDATE items SET code = 'bar ' WHERE n = 2")
    database.sync()

    assert database.project.rows("items") == [("FOO", 1), ("bar ", 2)]


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE items SET code = 9 WHERE id = 1",
        "UPDATE items SET code = code + 1",
        "UPDATE items SET code = 4 - code",
        "UPDATE items SET id = id + 1",
    ],
    ids=["one", "shift", "swap", "primary key"],
)
def test_a_logical_key_follows_updates_that_sql_server_reports_in_place(database, change):
    database.create_table("id int PRIMARY KEY, code int NOT NULL")
    database.execute("INSERT INTO items VALUES (1, 1), (2, 2), (3, 3)")
    database.follow(options=logical_key(database, "code"))
    database.execute(change)
    database.sync()

    database.assert_mirrored()


def test_a_dropped_key_column_fails_the_table_though_its_changes_still_have_it(database):
    database.create_table("code int NOT NULL, n int")
    database.execute("INSERT INTO items VALUES (1, 1), (2, 2)")
    database.follow(options=logical_key(database, "code"))
    database.execute("ALTER TABLE items DROP COLUMN code\nGO\nUPDATE items SET n = 0")

    assert "`code`" in database.failure()
    assert database.states() == {"items": "FAILED"}
    assert database.project.rows("items") == [(1, 1), (2, 2)]


def test_a_better_index_does_not_change_the_key_of_a_followed_table(database):
    database.create_table(COLUMNS)
    database.execute("INSERT INTO items VALUES (1, 2, 's', 't', 0), (2, 3, 'u', 'v', 0)")
    add_indexes(database, "i (s, t)")
    database.follow()
    add_indexes(database, "CONSTRAINT u UNIQUE (a)")
    database.execute("UPDATE items SET a = 7 WHERE a = 1; DELETE FROM items WHERE a = 2")
    database.sync()

    database.assert_mirrored()


@pytest.mark.parametrize("companions", ["true", "false"])
def test_keys_that_differ_in_the_seventh_digit_stay_apart(database, companions):
    database.create_table("at datetime2(7) PRIMARY KEY, n int")
    for digit in range(3):
        database.execute(f"INSERT INTO items VALUES ('2024-01-01T00:00:00.000000{digit}', {digit})")
    database.follow(options={"source.companionColumns": companions})
    database.execute("DELETE FROM items WHERE n = 1; UPDATE items SET n = 5 WHERE n = 2")
    database.sync()

    assert database.project.rows("items", 'SELECT "at", at__100ns, n FROM t ORDER BY n') == [
        (datetime(2024, 1, 1), 0, 0),
        (datetime(2024, 1, 1), 2, 5),
    ]


def test_a_key_that_changes_only_its_offset_is_one_row(database):
    database.create_table("at datetimeoffset(0) PRIMARY KEY")
    database.execute("INSERT INTO items VALUES ('1970-01-01T01:00:00+01:00')")
    database.follow()
    database.execute("UPDATE items SET at = '1970-01-01T05:45:00+05:45'")
    database.sync()

    assert database.project.rows("items", 'SELECT epoch_us("at"), at__offset FROM t') == [(0, 345)]


def test_a_logical_key_that_the_instance_lacks_comes_with_the_sql_that_mends_it(followed):
    followed.execute("ALTER TABLE items ADD code int NOT NULL DEFAULT 0\nGO\nUPDATE items SET code = id + 10")
    followed.define(options=logical_key(followed, "code"))
    followed.restart()
    failure = followed.failure()
    advice = re.search(r"EXEC \S*sp_cdc_enable_table[^;]*;", failure)
    assert advice and "`code`" in failure, failure

    followed.execute(advice[0])
    followed.sync()
    followed.execute("UPDATE items SET amount = 0 WHERE code = 11; DELETE FROM items WHERE code = 12")
    followed.sync()
    assert followed.project.rows("items") == [(1, "one", 0, 11), (3, "three", 30, 13)]
