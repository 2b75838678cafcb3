"""Odd schemas, tables, columns and keys of a source database, through all that happens to a table."""

import json
import re

import pytest

from e2e.names.common import NAMES, WITH_CONTROLS, assert_only_tables, columns, quoted, read
from harness import dataflows
from harness.database import ordered
from harness.dataflows import select, transform
from harness.judge import literal
from harness.sqlserver import quoted as bracketed

SCHEMA = "../s'\"]\\ $$;--"
KEY = "k'\"]\\/..\n%"
LARGE = "big'\"]\\ $1 ?"
on_postgres = pytest.mark.parametrize("database", ["postgres"], indirect=True)


class Odd:
    """Writes SQL about odd names in the way of either server."""

    def __init__(self, database):
        self.database = database
        self.is_postgres = database.TYPE == "postgres"
        self.name = quoted if self.is_postgres else bracketed
        # `weir setup` refuses a table whose name has a control character.
        self.table_names = WITH_CONTROLS if self.is_postgres else NAMES
        self.key_type = "text" if self.is_postgres else "nvarchar(60) COLLATE Latin1_General_BIN2"

    def text(self, value):
        return literal(value) if self.is_postgres else f"N{literal(value)}"

    def table(self, schema, table):
        return f"{self.name(schema)}.{self.name(table)}"

    def create(self, tables, listed="id int PRIMARY KEY, n int"):
        for schema in {schema for schema, _ in tables} - {self.database.SCHEMA}:
            self.database.execute(f"CREATE SCHEMA {self.name(schema)}")
        names = [self.table(*path) for path in tables]
        for name in names:
            self.database.execute(f"CREATE TABLE {name} ({listed})")
        if not self.is_postgres:
            self.database.set_up(*names, user=self.database._user)
        return names

    def assert_mirrored(self, tables):
        for schema, table in tables:
            expected = ordered(self.database.query(f"SELECT * FROM {self.table(schema, table)}"))
            assert read(self.database.project, table, schema) == expected, (schema, table)


@pytest.fixture
def odd(database):
    return Odd(database)


def by_schema(names):
    return {"source.tables": ", ".join(names), "source.targetDatabase": "{schema}"}


def test_tables_are_copied_followed_and_reloaded(database, odd):
    tables = [(SCHEMA, name) for name in odd.table_names] + [("..", ".."), ("{database}", "_")]
    names = odd.create(tables)
    for number, name in enumerate(names):
        database.execute(f"INSERT INTO {name} VALUES (1, {number}), (2, {number})")
    database.define(options=by_schema(names))
    database.run()
    for name in names:
        database.execute(f"UPDATE {name} SET id = 3 WHERE id = 2")
    restarts = (f"ALTER FLOW items RESTART TABLE {quoted(it)}.{quoted(table)}" for it, table in tables[::2])
    database.project.sql(";".join(restarts))
    database.run()

    odd.assert_mirrored(tables)
    assert_only_tables(database.project, *tables)
    assert [row["state"] for row in database.tables()] == ["INCREMENTAL_REPLICATION"] * len(tables)
    reads = (f"SELECT max(n) AS n FROM {quoted(schema)}.{quoted(table)}" for schema, table in tables)
    assert database.project.sql(";".join(reads)) == [{"n": number} for number in range(len(tables))]


def test_columns_and_keys_through_chunks_large_values_and_schema_changes(database, odd):
    path = (SCHEMA, "t'\"]\\/..$$")
    key, large, *others = map(odd.name, [KEY, LARGE, *WITH_CONTROLS[:-5]])
    large_type = "text" if odd.is_postgres else "nvarchar(max)"
    listed = ", ".join(f"{it} int" for it in others)
    (table,) = odd.create([path], f"{key} {odd.key_type} PRIMARY KEY, {large} {large_type}, {listed}")
    if odd.is_postgres:
        database.execute(f"ALTER TABLE {table} ALTER {large} SET STORAGE EXTERNAL")
    keys = [*WITH_CONTROLS, "IT'S", "", "NULL", "\\N"]
    for number, value in enumerate(keys):
        values = ", ".join([odd.text(value), odd.text(f"{value}." * 3000), *[str(number)] * len(others)])
        database.execute(f"INSERT INTO {table} VALUES ({values})")
    # The stage keeps the table from holding the large value as it is, so it is read again by key.
    cut = f"left({quoted(LARGE)}, 9) AS {quoted(LARGE)}"
    stage = f"CREATE TRANSFORMATION cut AS SELECT * REPLACE ({cut}) FROM input;"
    database.define("TRANSFORMATIONS = ('cut')", by_schema([table]) | {"flow.batchRows": 2}, stage)

    def assert_follows():
        database.run()
        rows = [(it, text[:9], *rest) for it, text, *rest in database.query(f"SELECT * FROM {table}")]
        assert read(database.project, path[1], SCHEMA) == ordered(rows)

    assert_follows()
    database.execute(f"UPDATE {table} SET {others[0]} = -1")
    database.execute(f"DELETE FROM {table} WHERE {key} = {odd.text(keys[0])}")
    assert_follows()
    for name in WITH_CONTROLS[-5:]:
        database.execute(f"ALTER TABLE {table} ADD {odd.name(name)} int NOT NULL DEFAULT 7")
    database.execute(database.retyping(others[1], "bigint", table))
    assert_follows()
    assert columns(database.project, path[1], SCHEMA) == [KEY, LARGE, *WITH_CONTROLS]
    assert_only_tables(database.project, path)

    about = f"items TABLE {quoted(SCHEMA)}.{quoted(path[1])} KEY ({quoted(KEY)} = {literal(keys[11])})"
    traced = database.project.sql(f"TRACE {about}")
    assert {json.loads(row["record"])[KEY] for row in traced if row["record"]} == {keys[11]}
    database.project.sql(f"PURGE {about}")
    left = read(database.project, path[1], SCHEMA, f"SELECT {quoted(KEY)} FROM t")
    assert left == ordered([(it,) for it in keys[1:] if it != keys[11]])


def test_tables_whose_dotted_names_read_alike_are_refused_in_one_flow(database, odd):
    database.define(options=by_schema(odd.create([("a.b", "c"), ("a", "b.c")])))
    said = database.project.run_once(status=1).stderr
    assert '"a.b".c' in said and 'a."b.c"' in said and "give each its own flow" in said


def test_a_table_is_not_taken_for_one_whose_dotted_name_reads_alike(database, odd):
    chosen, other = odd.create([("a.b", "c"), ("a", "b.c")])
    database.define(options=by_schema([chosen]))
    database.run()
    database.execute(f"INSERT INTO {chosen} VALUES (1, 1); INSERT INTO {other} VALUES (2, 2)")
    database.run()
    odd.assert_mirrored([("a.b", "c")])
    assert_only_tables(database.project, ("a.b", "c"))


@on_postgres
def test_tables_that_differ_only_by_case_are_never_mixed(database, odd):
    upper, lower = odd.create([("public", "Größe"), ("public", "größe")])
    database.execute(f"INSERT INTO {upper} VALUES (1, 1); INSERT INTO {lower} VALUES (2, 2)")
    database.define(options=by_schema([upper, lower]))
    said = database.project.weir("check", status=1).stderr
    assert "Größe" in said and "größe" in said

    database.define(options=by_schema([lower]))
    database.run()
    odd.assert_mirrored([("public", "größe")])


@pytest.mark.parametrize("form", ["delta", "csv"])
def test_filters_and_rules_take_odd_values_as_text(database, odd, form):
    path = (SCHEMA, "t'\"]\\/..${HOME}")
    (table,) = odd.create([path], f"id int PRIMARY KEY, {odd.name(KEY)} {odd.key_type}")
    values = [*WITH_CONTROLS, "${HOME}"]
    rows = list(enumerate([*values, "other", "IT'S"]))

    def insert(first):
        listed = ", ".join(f"({first + number}, {odd.text(value)})" for number, value in rows)
        database.execute(f"INSERT INTO {table} VALUES {listed}")

    insert(0)
    conditions = [{"filter-operator": "eq", "value": value} for value in values]
    dataflows.start(
        database,
        select(*path, "explicit", filters=[{"column-name": KEY, "filter-conditions": conditions}]),
        transform("rename", "schema", "%", value="../.."),
        transform("rename", "table", "%", "%", value="/t/../'"),
        transform("add-suffix", "column", "%", "%", "k%", value='", 1 AS "x'),
        DataFormat=form,
    )
    database.run()
    insert(100)
    database.run()

    renamed = KEY + '", 1 AS "x'
    expected = [(first + number, value) for first in (0, 100) for number, value in enumerate(values)]
    found = database.project.sql(f"""SELECT id, {quoted(renamed)} AS v FROM "../.."."/t/../'" ORDER BY id""")
    assert [(row["id"], row["v"]) for row in found] == expected
    if form == "delta":
        assert read(database.project, "/t/../'", "../..") == ordered(expected)
    assert_only_tables(database.project, ("../..", "/t/../'"))


@on_postgres
def test_types_partitions_publications_and_users_of_postgres(database, odd):
    name = quoted("x'\"\\ $$;--")
    kind, domain, table, part = (quoted(f"{it}'\"\\ $$;--") for it in "edtp")
    database.execute(
        f"""CREATE SCHEMA {name}; SET search_path = {name};
        CREATE TYPE {kind} AS ENUM ('it''s', 'a\\'); CREATE DOMAIN {domain} AS text;
        CREATE TABLE {table} (e {kind}, d {domain}, big text, n int, PRIMARY KEY (e, d))
            PARTITION BY LIST (e);
        CREATE TABLE {part} PARTITION OF {table} DEFAULT;
        ALTER TABLE {table} ALTER big SET STORAGE EXTERNAL;
        INSERT INTO {table} SELECT e, e, repeat('x', 5000), 0 FROM unnest(enum_range(NULL::{kind})) e;
        ALTER DATABASE {database.name} SET standard_conforming_strings = off"""
    )
    user, publication = f"u'\"\\ ;@/{database.name}", "P'\"\\, x"
    database.execute(f"CREATE ROLE {quoted(user)} LOGIN PASSWORD 'hush-7f3a9c'")
    stage = "CREATE TRANSFORMATION cut AS SELECT e, d, length(big) AS size, n FROM input;"
    options = {"source.table": f"{name}.{table}", "source.publication": publication}
    database.execute(f"CREATE PUBLICATION {quoted(publication)} FOR TABLE {table}")
    database.define("TRANSFORMATIONS = ('cut')", options, stage, database.url(user=user))
    said = database.project.weir("check", status=1).stderr
    for advice in re.findall(r"(?m)\b(?:ALTER ROLE|GRANT) .*;$", said):
        database.execute(advice)
    database.run()
    database.execute(f"UPDATE {table} SET n = 1")
    database.run()
    database.assert_mirrored(f"SELECT e::text, d::text, 5000, n FROM {table}")
