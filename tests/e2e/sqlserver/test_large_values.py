"""Large values that changes leave out, and those that are too large."""

import json

import pytest

LIMIT = {"source.maxValueBytes": 100}
BOTH_READINGS = pytest.mark.parametrize("omitted", [0, 1], ids=["in after-images", "left out of them"])
FILLER = ", ".join(f"c{number} int" for number in range(7))


@BOTH_READINGS
@pytest.mark.parametrize("journal", ["true", "false"])
def test_an_unchanged_large_value_is_kept_and_one_set_to_null_is_not(database, omitted, journal):
    database.read_as(omit_unchanged_lobs=omitted)
    # The large columns' bits are in different bytes of the update mask.
    database.create_table(f"id int PRIMARY KEY, body nvarchar(max), {FILLER}, bytes varbinary(max), tree xml")
    insert = (
        "INSERT INTO items (id, body, bytes, tree) SELECT value, N'水', 0x01, '<a/>' FROM GENERATE_SERIES"
    )
    database.execute(f"{insert}(1, 4)")
    database.follow(f"JOURNAL_ENABLED = '{journal}'")
    database.execute(
        f"""{insert}(5, 5); UPDATE items SET c0 = 1;
        UPDATE items SET body = NULL WHERE id = 2; UPDATE items SET bytes = NULL WHERE id = 3;
        UPDATE items SET body = N'new' WHERE id = 4; UPDATE items SET c6 = 1;
        UPDATE items SET id = 9 WHERE id = 1"""
    )
    database.sync()

    database.assert_mirrored()


@pytest.mark.parametrize(("mode", "omitted"), [("IMMUTABLE", 0), ("MUTABLE", 0), ("MUTABLE", 1)])
def test_an_unchanged_large_value_passes_the_stages(database, mode, omitted):
    database.read_as(omit_unchanged_lobs=omitted)
    database.create_table("id int PRIMARY KEY, n int, body varchar(max)")
    database.execute("INSERT INTO items VALUES (1, 0, 'text')")
    stage = "CREATE TRANSFORMATION loud AS SELECT id, n, upper(body) AS body FROM input;"
    database.define(f"WRITE_MODE = '{mode}' TRANSFORMATIONS = ('loud')", stages=stage)
    database.sync()
    database.execute("UPDATE items SET n = 1")
    database.sync()

    assert database.project.rows("items", "SELECT body FROM t WHERE n = 1") == [("TEXT",)]


@BOTH_READINGS
def test_json_and_vectors_survive_an_update_of_another_column(database, omitted):
    database.simulate("omit_unchanged_lobs", omitted)
    database.create_table("id int PRIMARY KEY, n int, document json, embedding vector(2)")
    database.execute("INSERT INTO items VALUES (1, 0, '[1]', '[1, 2]')")
    database.follow()
    database.execute("UPDATE items SET n = 1")
    database.sync()

    assert database.project.rows("items") == [(1, 1, "[1]", [1.0, 2.0])]


def test_legacy_large_types_survive_updates_and_key_changes(database):
    database.create_table("id int PRIMARY KEY, n int, a text, b ntext, c image")
    database.execute("INSERT INTO items SELECT value, 0, 'a', N'水', 0x01 FROM GENERATE_SERIES(1, 3)")
    database.follow()
    database.execute(
        "UPDATE items SET n = 1; UPDATE items SET id = 9 WHERE id = 1; DELETE items WHERE id = 2"
    )
    database.sync()

    assert database.project.rows("items") == [(3, 1, "a", "水", b"\1"), (9, 1, "a", "水", b"\1")]


@pytest.fixture
def documents(database):
    """Row 1 is at the limit, which counts the source's bytes, and row 2 is above it."""
    database.create_table("id int PRIMARY KEY, body nvarchar(max), bytes varbinary(max)")
    database.execute("INSERT INTO items VALUES (1, %s, 0x01), (2, %s, 0x02)", ["x" * 50, "x" * 51])
    return database


def test_an_oversized_value_quarantines_its_row_until_it_shrinks(documents):
    documents.follow(options=LIMIT)
    documents.execute("UPDATE items SET bytes = %s WHERE id = 1; INSERT items (id) VALUES (3)", [bytes(101)])
    documents.sync()

    assert documents.project.rows("items") == [(1, "x" * 50, b"\1"), (3, None, None)]
    copied, changed = documents.quarantined("held")
    assert [json.loads(entry["key"]) for entry in (copied, changed)] == [{"id": 2}, {"id": 1}]
    assert "`body`" in copied["reason"] and "102" in copied["reason"] and "`bytes`" in changed["reason"]

    documents.execute("UPDATE items SET body = N'short' WHERE id = 2; DELETE FROM items WHERE id = 1")
    documents.sync()
    documents.assert_mirrored()
    assert documents.quarantined("held") == []


@BOTH_READINGS
def test_an_oversized_value_can_be_null_instead(documents, omitted):
    documents.read_as(omit_unchanged_lobs=omitted)
    documents.define(options=LIMIT | {"source.oversizedValues": "null"})
    assert "body" in documents.warnings()
    documents.execute("UPDATE items SET body = body + N'x' WHERE id = 1; UPDATE items SET bytes = 0x03")
    documents.sync()

    assert documents.project.rows("items") == [(1, None, b"\3"), (2, None, b"\3")]
    assert documents.quarantined() == []


@pytest.mark.parametrize("phase", ["snapshot", "changes"])
def test_an_oversized_value_can_fail_the_table_until_the_limit_is_raised(documents, phase):
    options = {"source.maxValueBytes": 100 if phase == "snapshot" else 102, "source.oversizedValues": "fail"}
    documents.define(options=options)
    if phase == "changes":
        documents.sync()
        documents.execute("UPDATE items SET body = body + N'x' WHERE id = 2")
    failure = documents.failure()
    assert "`body`" in failure and "maxValueBytes" in failure
    assert documents.states() == {"items": "FAILED"}

    documents.follow(options=options | {"source.maxValueBytes": 104})
    documents.assert_mirrored()


def test_an_excluded_column_is_never_oversized_because_it_is_never_read(documents):
    entry = {"database": documents.name, "schema": "dbo", "table": "items", "excluded": ["body"]}
    documents.follow(options=LIMIT | {"source.columnFilter": json.dumps([entry])})
    documents.execute("UPDATE items SET bytes = 0x03")
    documents.sync()

    assert documents.project.rows("items") == [(1, b"\3"), (2, b"\3")]


def test_the_default_limit_is_16_mib(database):
    database.execute("CREATE TABLE items (id int PRIMARY KEY, body varchar(max))")
    for key, size in [(1, 2**24), (2, 2**24 + 1)]:
        database.execute(f"INSERT INTO items VALUES ({key}, REPLICATE(CAST('x' AS varchar(max)), {size}))")
    database.enable_table()
    database.follow("JOURNAL_ENABLED = 'false'")

    assert database.project.rows("items", "SELECT id, length(body) FROM t") == [(1, 2**24)]
    assert [json.loads(entry["key"]) for entry in database.quarantined()] == [{"id": 2}]


@pytest.mark.parametrize(("option", "value"), [("oversizedValues", "truncate"), ("maxValueBytes", "many")])
def test_a_wrong_setting_is_refused(items, option, value):
    items.define(options={f"source.{option}": value})

    assert option in items.project.weir("check", status=1).stderr
