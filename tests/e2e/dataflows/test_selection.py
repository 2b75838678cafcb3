"""Selection rules and table settings: which tables are read, which of their rows, and in which order."""

import json
import re

import pytest

from harness import dataflows
from harness.dataflows import csv_rows, mappings, select, transform

on_postgres = pytest.mark.parametrize("database", ["postgres"], indirect=True)


def define(database, *rules, clauses="", options=None, stages=""):
    """A flow in SQL with these rules."""
    chosen = {"source.table": None, "source.tableMappings": json.dumps(mappings(*rules))}
    database.define(clauses, chosen | (options or {}), stages)


def planned(database, *rules, status=0, **properties):
    dataflows.write(database, *rules, **properties)
    return json.loads(database.project.weir("plan", "--format", "json", status=status).stdout)


def sources(plan):
    return sorted(table["source"].split(".", 1)[1] for it in plan["changes"] for table in it["tables"])


def where(column, *conditions):
    """A filter. A condition is an operator with none, one or two values."""
    listed = []
    for operator, *values in conditions:
        names = ["start-value", "end-value"] if len(values) == 2 else ["value"]
        listed.append({"filter-operator": operator} | dict(zip(names, values, strict=False)))
    return {"filter-type": "source", "column-name": column, "filter-conditions": listed}


def settings(schema, table, **load):
    locator = {"schema-name": schema, "table-name": table}
    return {"rule-type": "table-settings", "object-locator": locator, "parallel-load": load}


def execute(database, *statements):
    for statement in statements:
        database.execute(statement)
    database.run()


def ids(database, table):
    return [
        key for (key,) in database.project.rows(f"{database.SCHEMA}.{table}", "SELECT id FROM t ORDER BY 1")
    ]


def operations(database, table="items"):
    return " ".join(row["Op"] + row["id"] for row in csv_rows(database.project, f"{database.SCHEMA}.{table}"))


@on_postgres
def test_locators_match_by_wildcards_and_with_case_and_exclusion_wins(database):
    database.execute("CREATE SCHEMA hr")
    for name in ["a_1", "ab1", "b_1", "e_1", '"A_2"', '"a%"', "hr.a_1"]:
        database.create_table("id int PRIMARY KEY", name)
    cases = [
        ([select("%", "%")], "hr.a_1 public.A_2 public.a% public.a_1 public.ab1 public.b_1 public.e_1"),
        ([select("%", "a_1")], "hr.a_1 public.a_1 public.ab1"),
        ([select("public", "a[_]%"), select("h_", "[A]%")], "public.a_1"),
        (
            [select("public", "[a-d][_]1"), select("public", "[Ae]%")],
            "public.A_2 public.a_1 public.b_1 public.e_1",
        ),
        ([select("public", "a_1", "explicit"), select("public", "a%", "explicit")], "public.a% public.a_1"),
        (
            [select("%", "ab1", "exclude"), select("%", "a%"), select("hr", "%", "exclude")]
            + [select("public", "ab1", "explicit")],
            "public.a% public.a_1",
        ),
    ]
    for rules, expected in cases:
        assert sources(planned(database, *rules)) == expected.split(), rules


def test_a_name_in_another_case_finds_no_table(pair):
    plan = planned(pair, select(pair.SCHEMA, "other"), select(pair.SCHEMA, "Items"))
    assert sources(plan) == [f"{pair.SCHEMA}.other"]
    assert any(f"{pair.SCHEMA}.Items finds no table" in warning for warning in plan["warnings"])

    (error,) = planned(pair, select(pair.SCHEMA.upper(), "%"), status=1)["errors"]
    assert "find no table" in error
    assert "case-sensitive" in error


def test_everything_leaves_out_what_belongs_to_the_server(items):
    for kind in ["full-load", "full-load-and-cdc"]:
        rule = select("%", "%")
        rule["object-locator"]["table-type"] = "all"
        assert sources(planned(items, rule, ProcessType=kind)) == [f"{items.SCHEMA}.items"]


@on_postgres
def test_messy_rules_are_taken_and_what_has_no_meaning_is_reported(items):
    everything = {"schema-name": "%", "table-name": "%"}
    rules = [
        transform("rename", "table", "public", "items", value="late", old_value=None) | {"rule-id": "100"},
        transform("rename", "table", "public", "items", value="goods", old_value=None) | {"rule-id": 20},
        select("public", "items", filters=[], load_order="3", isAutoSelected=True) | {"rule-id": "987654321"},
        transform("rename", "schema", "public", "%", value="sales", expression=None, data_type=None),
        transform("change-data-type", "column", "%", "%", "amount")
        | {"data-type": {"type": "numeric", "precision": "9", "scale": "", "length": None}},
        transform("rename", "table-tablespace", "%", "%", value="fast"),
        {"rule-type": "table-settings", "object-locator": everything, "lob-settings": {"mode": "none"}},
        {"rule-type": "post-processing", "rule-action": "add-tag", "object-locator": everything},
        {"rule-type": "object-mapping", "rule-action": "map-record-to-record", "object-locator": everything},
    ]
    dataflows.write(items, *(rule | {"rule-name": "same"} for rule in rules))

    plan = items.project.weir("plan")
    assert f"{items.full_name()} -> sales.goods (id INT, name TEXT, amount DECIMAL(9,0))" in plan.stdout
    for ignored in ["table-tablespace", "lob-settings", "post-processing", "object-mapping"]:
        assert (plan.stdout + plan.stderr).count(f"`{ignored}` is ignored") == 1


@on_postgres
def test_a_mistake_in_a_rule_is_named_and_nothing_is_applied(pair):
    def filtered(*filters):
        return select("public", "items", filters=list(filters))

    every = select("public", "%")
    cases = [
        ([select("public", "items", "exclude")], ["no selection rule"]),
        ([select("public", "items", "inclde")], ["rules[0].rule-action", "include"]),
        ([every, transform("drop-column", "column", "%", "%", "name")], ["rules[1].rule-action"]),
        ([every, transform("remove-column", "column", "%", "%")], ["rules[1].object-locator", "column-name"]),
        ([every | {"filter": []}], ["rules[0].filter", "`filters`"]),
        ([filtered(where("id", ("like", "1")))], ["filter-conditions[0].filter-operator"]),
        ([filtered(where("id", ("between", "1")))], ["filter-conditions[0]", "start-value"]),
        ([filtered(where("amuont", ("eq", "1")))], ["public.items", "`amuont`", "`amount`"]),
        ([filtered(where("amount", ("eq", "1 OR true")))], ["`amount`", "'1 OR true' is not a value of"]),
        (
            [every, transform("rename", "table", "%", "%", value="both")],
            ["public.items", "public.other", "both"],
        ),
        ([every, transform("rename", "column", "%", "%", "name", value="amount")], ["`amount`"]),
        ([every, settings("%", "items", type="ranges", columns=["no"], boundaries=[["1"]])], ["`no`"]),
    ]
    for rules, expected in cases:
        dataflows.write(pair, *rules)
        error = pair.project.weir("apply", status=1).stderr
        assert all(part in error for part in ["shop.json", *expected]), error
    assert pair.project.sql("SHOW FLOWS") == []


@on_postgres
def test_a_new_table_is_picked_up_unless_its_target_is_taken(items):
    dataflows.start(items, select("public", "%"), transform("remove-suffix", "table", "%", "%", value="_v2"))
    items.run()
    items.add_items("other_v2")
    items.add_items("items_v2")
    items.execute("DELETE FROM items_v2 WHERE id = 1; UPDATE items SET amount = 0")

    items.run(status=None)

    items.assert_mirrored()
    items.assert_mirrored("SELECT * FROM other_v2", "other")
    assert items.full_name() in items.shown("items_v2")["error"]


@on_postgres
def test_a_partition_is_read_as_part_of_its_table(database):
    database.execute(
        """CREATE TABLE items (id int PRIMARY KEY, amount int) PARTITION BY RANGE (id);
        CREATE TABLE items_low PARTITION OF items FOR VALUES FROM (0) TO (10);
        CREATE TABLE items_high PARTITION OF items FOR VALUES FROM (10) TO (100);
        INSERT INTO items VALUES (1, 1), (2, 0), (11, 1), (12, 0)"""
    )
    rule = select("public", "%", filters=[where("amount", ("eq", "1"))])
    dataflows.start(database, rule, settings("public", "items", type="partitions-auto"))
    database.run()
    assert ids(database, "items") == [1, 11]
    database.execute("UPDATE items SET id = id + 20 WHERE id < 10; UPDATE items SET amount = 1 WHERE id = 12")
    database.run()
    assert ids(database, "items") == [11, 12, 21]
    assert list(database.states()) == ["items"]


@on_postgres
def test_a_flow_in_sql_takes_the_rules_before_its_own_stages(items):
    schema = items.SCHEMA
    define(
        items,
        select(schema, "items", filters=[where("name", ("noteq", "two"), ("eq", "it's"))]),
        transform("rename", "schema", schema, value="sales"),
        transform("rename", "column", schema, "items", "amount", value="price"),
        transform("rename", "column", schema, "items", "id", value="no"),
        clauses="TRANSFORMATIONS = ('doubled') VALIDATIONS = ('cheap')",
        stages="""CREATE TRANSFORMATION doubled AS SELECT no, price * 2 AS twice FROM input;
            CREATE VALIDATION cheap CHECK (twice < 100);""",
    )
    assert re.search(r"-> sales\.items \(no INT, twice \w+\)", items.project.weir("plan").stdout)
    items.run()
    assert items.project.rows("sales.items") == [(1, 20), (3, 60)]
    items.execute("DELETE FROM items WHERE id = 1; INSERT INTO items VALUES (4, 'four', 4), (5, 'five', 50)")
    items.run()
    assert items.project.rows("sales.items") == [(3, 60), (4, 8)]
    assert [entry["record"] for entry in items.quarantined()] == [{"id": 5, "name": "five", "amount": 50}]


TYPES = {
    "postgres": "n int, d decimal(6,2), f real, b boolean, day date, at timestamp, z timestamptz, "
    + "s varchar(20), c char(5), u uuid",
    "sqlserver": "n int, d decimal(6,2), f real, b bit, day date, at datetime, z datetimeoffset, "
    + "s nvarchar(20), c char(5), u uniqueidentifier",
}
GUID = "0000000{}-0000-0000-0000-00000000000{}"
VALUES = [
    f"-1, -0.5, 0.1, '0', '2025-12-31', '2026-01-01 00:00:00', '2026-01-01 01:00:00+02:00', 'O''Neil', 'a', "
    f"'{GUID.format(1, 'c')}'",
    f"2, 1.25, 1.5, '1', '2026-01-01', '2026-01-01 00:00:00.010', '2026-01-01 00:00:00+00:00', 'apple', "
    f"'ab', '{GUID.format(2, 'b')}'",
    f"10, 10, 2, '1', '2026-02-01', '2026-01-02 12:00:00', '2025-12-31 23:00:00-02:00', 'Apple', 'b', "
    f"'{GUID.format(3, 'a')}'",
    "0, 0, 0, '0', '2000-01-01', '2000-01-01', '2000-01-01 00:00:00+00:00', 'äpfel ', '', NULL",
    ", ".join(["NULL"] * 10),
]
FILTERS = [
    ([where("n", ("eq", 2), ("null",))], [2, 5]),
    ([where("n", ("noteq", "2"))], [1, 3, 4]),
    ([where("n", ("ste", "2")), where("d", ("gte", "0"))], [2, 4]),
    ([where("d", ("between", "-0.5", "1.25"))], [1, 2, 4]),
    ([where("f", ("eq", "0.1"), ("gte", "2"))], [1, 3]),
    ([where("b", ("eq", "true")), where("u", ("notnull",))], [2, 3]),
    ([where("day", ("notbetween", "2025-12-31", "2026-01-01"))], [3, 4]),
    ([where("at", ("between", "2026-01-01", "2026-01-01 00:00:00.009"))], [1]),
    ([where("z", ("lte", "2026-01-01 00:00:00"))], [1, 2, 4]),
    (
        [where("s", ("eq", "O'Neil"), ("eq", "apple"), ("eq", "äpfel"), ("eq", "'; DROP TABLE t0 --\\"))],
        [1, 2],
    ),
    ([where("s", ("noteq", "apple")), where("s", ("noteq", "äpfel"))], [1, 3, 4]),
    ([where("s", ("notbetween", "B", "ä"))], [3, 4]),
    ([where("c", ("eq", "ab"), ("lte", "a"))], [1, 2, 4]),
    ([where("u", ("gte", GUID.format(2, "B")))], [2, 3]),
]


def test_filters_choose_the_same_rows_in_the_copy_and_in_the_changes(database):
    def insert(first):
        rows = ", ".join(f"({key}, {values})" for key, values in enumerate(VALUES, first))
        database.execute("; ".join(f"INSERT INTO {table} VALUES {rows}" for table in tables))

    tables = {f"t{number}": case for number, case in enumerate(FILTERS)}
    for table in tables:
        database.create_table(f"id int PRIMARY KEY, {TYPES[database.TYPE]}", table)
    insert(1)
    dataflows.start(
        database, *(select(database.SCHEMA, name, filters=it) for name, (it, _) in tables.items())
    )
    read = database.sync()["read"]
    insert(11)
    database.run()

    expected = {table: keys + [key + 10 for key in keys] for table, (_, keys) in tables.items()}
    assert {table: ids(database, table) for table in tables} == expected
    assert database.quarantined() == []
    passing = sum(len(keys) for _, keys in FILTERS)
    if database.TYPE == "postgres":
        assert read == passing
    else:
        assert read < passing + 12
        assert not any(value in sql for sql in database.requests() for value in ["Neil", "DROP TABLE t0"])


@on_postgres
def test_filters_on_types_that_land_as_text(database):
    database.execute("CREATE TYPE mood AS ENUM ('sad', 'fine', 'happy'); CREATE DOMAIN code AS char(4)")
    columns = "id int PRIMARY KEY, n numeric, m mood, c code, a int[]"
    rows = (
        "({0}1, 9, 'sad', 'x', '{{1}}'), ({0}2, 10.50, 'fine', 'y', NULL), ({0}3, 1e45, 'happy', 'z', '{{}}')"
    )
    cases = {
        "exact": (where("n", ("gte", "10.5")), [2, 3]),
        "labels": (where("m", ("lte", "happy")), [2, 3]),
        "domains": (where("c", ("eq", "y")), [2]),
        "arrays": (where("a", ("notnull",)), [1, 3]),
    }
    for table in cases:
        database.create_table(columns, table)
        database.execute(f"INSERT INTO {table} VALUES {rows.format('')}")
    dataflows.start(database, *(select("public", name, filters=[it]) for name, (it, _) in cases.items()))
    database.run()
    for table in cases:
        database.execute(f"INSERT INTO {table} VALUES {rows.format(1)}")
    database.run()

    expected = {table: keys + [key + 10 for key in keys] for table, (_, keys) in cases.items()}
    assert {table: ids(database, table) for table in cases} == expected
    execute(database, "INSERT INTO exact VALUES (20, 1e50)")
    assert [entry["record"]["id"] for entry in database.quarantined()] == [20]


def start_filtered(database, *rules, **properties):
    """Of `items`, 2 and 3 pass."""
    rule = select(database.SCHEMA, "items", filters=[where("amount", ("gte", "20"))])
    dataflows.start(database, rule, *rules, **properties)
    database.run()


def test_an_update_moves_a_row_across_a_filter_in_delta(items):
    start_filtered(items, transform("remove-column", "column", "%", "%", "amount"))
    execute(items, "UPDATE items SET amount = 40 - amount", "INSERT INTO items VALUES (4, 'four', NULL)")
    assert ids(items, "items") == [1, 2]
    execute(
        items,
        "UPDATE items SET amount = NULL WHERE id = 1",
        "UPDATE items SET id = 5, amount = 0 WHERE id = 2",
        "UPDATE items SET id = 6, amount = 20 WHERE id = 3",
        "DELETE FROM items WHERE id = 4",
    )
    assert items.project.rows(f"{items.SCHEMA}.items") == [(6, "three")]


def cross_twice(items):
    execute(
        items,
        "UPDATE items SET amount = 11 WHERE id = 1",
        "UPDATE items SET amount = 21 WHERE id = 2",
        "UPDATE items SET amount = 0 WHERE id = 3",
        "INSERT INTO items VALUES (4, 'four', 0), (5, 'five', 0)",
        "UPDATE items SET amount = 40 WHERE id = 4",
    )
    execute(
        items,
        "UPDATE items SET amount = 1 WHERE id = 3",
        "UPDATE items SET amount = 41 WHERE id = 4",
        "UPDATE items SET amount = 20 WHERE id = 1",
        "DELETE FROM items WHERE id IN (2, 3)",
        "UPDATE items SET id = 6 WHERE id = 4",
        "UPDATE items SET id = 7 WHERE id = 5",
    )


@pytest.mark.parametrize("kind", ["full-load-and-cdc", "cdc"])
def test_in_files_a_row_that_crosses_a_filter_is_inserted_or_deleted(items, kind):
    if kind == "cdc":
        items.log_whole_rows()
    start_filtered(items, DataFormat="csv", ProcessType=kind)
    cross_twice(items)
    assert operations(items) == ("" if kind == "cdc" else "I2 I3 ") + "U2 D3 I4 U4 I1 D2 D4 I6"
    rows = csv_rows(items.project, f"{items.SCHEMA}.items")
    assert all(row["amount"] == "" or int(row["amount"]) >= 20 for row in rows)


@on_postgres
def test_without_a_snapshot_or_old_rows_each_update_outside_a_filter_is_a_delete(items):
    start_filtered(items, DataFormat="csv", ProcessType="cdc")
    cross_twice(items)
    assert operations(items) == "D1 U2 D3 U4 D3 U4 U1 D2 D3 D4 I6 D5"


@on_postgres
def test_the_keys_that_pass_a_filter_survive_kills_and_end_with_a_truncate(items):
    start_filtered(items, DataFormat="csv")
    for point in ["state-written", "committed"]:
        items.execute("UPDATE items SET amount = 40 - amount WHERE id <> 2")
        items.sync_with_kills_at(point)
    assert operations(items) == "I2 I3 I1 D3 D1 I3"
    execute(
        items,
        "TRUNCATE items; INSERT INTO items VALUES (2, 'two', 0), (3, 'three', 0)",
        "UPDATE items SET amount = 1 WHERE id = 2; UPDATE items SET amount = 30 WHERE id = 3",
    )
    assert operations(items).endswith("D1 I3 T I3")


@on_postgres
def test_a_row_that_enters_a_filter_brings_its_unchanged_large_values(database):
    database.create_table("id int PRIMARY KEY, name text, amount int")
    database.execute("ALTER TABLE items ALTER name SET STORAGE EXTERNAL")
    database.execute("INSERT INTO items VALUES (1, repeat('x', 9000), 10), (2, repeat('y', 9000), 20)")
    start_filtered(database)
    execute(database, "UPDATE items SET amount = amount + 10")
    database.assert_mirrored()


@on_postgres
def test_a_table_fails_once_the_column_of_its_filter_is_gone(items):
    start_filtered(items)
    items.execute("ALTER TABLE items DROP amount; UPDATE items SET name = 'new'")
    assert "the filter on `amount`" in items.run(status=1)
    assert ids(items, "items") == [2, 3]


@pytest.mark.parametrize("kind", ["full-load", "full-load-and-cdc"])
def test_a_higher_load_order_is_copied_first(pair, kind):
    pair.add_items("third")
    orders = {"items": None, "other": "7", "third": 3}
    rules = (select(pair.SCHEMA, table, load_order=order) for table, order in orders.items())
    numbered = transform("add-column", "column", "%", "%", value="at", expression="$AR_H_STREAM_POSITION")
    options = {"source.changes": str(kind != "full-load").lower(), "source.snapshotParallelism": 1}
    define(pair, *rules, numbered, options=options)
    pair.run()

    if pair.TYPE == "postgres":
        copied = sorted(orders, key=lambda table: pair.project.rows(table, "SELECT min(t.at) FROM t"))
    else:
        reads = (re.search(r"\[amount\].* FROM \[dbo\]\.\[(\w+)\]", sql, re.S) for sql in pair.requests())
        copied = list(dict.fromkeys(read[1] for read in reads if read))
    assert copied == ["other", "third", "items"]


@pytest.mark.parametrize("kind", ["full-load", "full-load-and-cdc"])
def test_each_kind_of_parallel_load_copies_each_row_once(database, kind):
    loads = {
        "serial": {"type": "none"},
        "listed": {"type": "partitions-list", "partitions": ["p1"]},
        "by_key": {"type": "ranges", "columns": ["id"], "boundaries": [["200"], [50], ["50"], ["9999"]]},
        "by_two": {
            "type": "ranges",
            "columns": ["name", "amount"],
            "boundaries": [["o'c", "1"], ["two", "20"]],
        },
    }
    for table in loads:
        database.add_items(table)
        database.grow(300, table)
        database.execute(f"INSERT INTO {table} VALUES (0, NULL, 1), (-1, 'two', NULL), (-2, 'TWO', 21)")
    schema = database.SCHEMA
    define(
        database,
        select(schema, "%", filters=[where("id", ("noteq", "7"))]),
        *(settings(schema, table, **load) for table, load in loads.items()),
        clauses="WRITE_MODE = 'IMMUTABLE' JOURNAL_ENABLED = 'false'",
        options={"source.changes": str(kind != "full-load").lower(), "flow.batchRows": 100},
    )
    database.run()

    for table in loads:
        database.assert_mirrored(
            f"SELECT * FROM {table} WHERE id <> 7", f"{schema}.{table}", "id, name, amount"
        )
    if database.TYPE == "sqlserver":
        assert len({sql for sql in database.requests() if "[by_key]" in sql and "NOT (" in sql}) >= 5
