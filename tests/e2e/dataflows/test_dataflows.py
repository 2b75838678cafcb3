"""A resource file with a selection and two renames, from either database into each format."""

import pytest

from harness import dataflows
from harness.dataflows import select, transform

LOADED = [(1, "one", 10), (2, "two", 20), (3, "three", 30)]


def start(database, **properties):
    schema = database.SCHEMA
    dataflows.start(
        database,
        select(schema, "item%"),
        transform("rename", "schema", schema, value="sales"),
        transform("rename", "table", schema, "items", value="goods"),
        **properties,
    )


def change(database):
    database.execute("INSERT INTO items VALUES (4, 'four', 40)")
    database.execute("UPDATE items SET amount = 11 WHERE id = 1")
    database.execute("DELETE FROM items WHERE id = 2")


def test_into_delta(pair):
    start(pair)
    pair.run()
    assert pair.project.rows("sales.goods") == LOADED
    change(pair)
    pair.run()
    pair.assert_mirrored(table="sales.goods")
    assert [path.name for path in (pair.project.lake / "sales").iterdir()] == ["goods"]


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_into_files(pair, form):
    start(pair, DataFormat=form)
    pair.run()
    change(pair)
    pair.run()
    names = [path.name for path in dataflows.files(pair.project, "sales.goods")]
    assert names[0] == f"LOAD00000001.{form}"
    assert not any(name.startswith("LOAD") for name in names[1:])
    expected = [("I", 1), ("I", 2), ("I", 3), ("I", 4), ("U", 1), ("D", 2)]
    read = pair.project.sql('SELECT "Op", id FROM sales.goods')
    assert sorted((row["Op"], row["id"]) for row in read) == sorted(expected)
    if form == "csv":
        rows = dataflows.csv_rows(pair.project, "sales.goods")
        assert [(row["Op"], int(row["id"])) for row in rows] == expected
        assert rows[4] == {"Op": "U", "id": "1", "name": "one", "amount": "11"}


@pytest.mark.parametrize("form", ["delta", "csv"])
def test_a_full_load_completes(pair, form):
    start(pair, ProcessType="full-load", DataFormat=form)
    pair.run()
    change(pair)
    pair.run()
    read = pair.project.sql("SELECT id, name, amount FROM sales.goods ORDER BY id")
    assert [tuple(row.values()) for row in read] == LOADED
    assert [flow["state"] for flow in pair.project.sql("SHOW FLOWS")] == ["COMPLETED"]
