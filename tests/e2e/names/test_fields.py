"""Odd names of fields and files in CSV, JSON and Kafka's messages, and of the columns that stages name."""

import csv
import io
import json

import pytest

from e2e.names.common import NAMES, WITH_CONTROLS, assert_only_tables, columns, quoted, read
from harness.database import ordered
from harness.flows import flow, send, source
from harness.inbox import Inbox, json_lines
from harness.judge import literal

RECORD = {name: name for name in WITH_CONTROLS}
DECLARED = ", ".join(f"{quoted(name)} TEXT" for name in NAMES)
declared_or_not = pytest.mark.parametrize("listed", [DECLARED, ""], ids=["declared", "inferred"])


def expected(listed):
    return [tuple(NAMES if listed else WITH_CONTROLS)]


def as_csv(record):
    text = io.StringIO()
    csv.writer(text).writerows([record.keys(), record.values()])
    return text.getvalue()


@declared_or_not
@pytest.mark.parametrize(("form", "write"), [("csv", as_csv), ("jsonl", json_lines)], ids=["csv", "jsonl"])
def test_fields_and_files(project, form, write, listed):
    inbox = Inbox(project, form, listed)
    inbox.load({f"it's [a] {{b}}/*?#%20\\ 水..\n.{form}": write(RECORD)})
    inbox.load({})
    assert inbox.rows() == expected(listed)
    assert not listed or columns(project, "t") == NAMES
    assert_only_tables(project, ("public", "t"))


@declared_or_not
def test_fields_of_messages(bus, listed):
    bus.define(listed, f"RECORD_KEY_FIELDS = ({literal('../../up')}) PARTITION_KEY_FIELDS = ('..', '/root')")
    bus.load(RECORD, RECORD)
    assert bus.rows() == expected(listed)
    assert_only_tables(bus.project, ("public", "orders"))


def test_fields_that_would_be_one_column_are_held_and_not_merged(project):
    inbox = Inbox(project, "jsonl")
    inbox.load({"1.jsonl": json_lines({"id": 1, "a b": 1, "a_b": 2}, {"id": 2, "é": 1, "É": 2}, {"id": 3})})
    assert inbox.rows("id") == [(3,)] and len(inbox.held()) == 2


def test_columns_of_plain_files(project):
    flows = (
        flow(f"TABLE_NAME = '../{kind}' TABLE_TYPE = '{kind}'", name=kind) for kind in ("csv", "parquet")
    )
    project.define(source(DECLARED) + "".join(flows))
    send(project, RECORD)
    project.run_once()
    own = {name: name for name in NAMES}
    for row in project.sql('SELECT * FROM "../csv"; SELECT * FROM "../parquet"'):
        assert row.items() >= own.items()
    (written,) = project.lake.glob("public/*csv/*.csv")
    with written.open(newline="", encoding="utf-8") as file:
        assert [row.items() >= own.items() for row in csv.DictReader(file)] == [True]
    assert_only_tables(project, ("public", "../csv"), ("public", "../parquet"))


def test_built_in_stages_and_lookups(project):
    secret, doc, member, items, time, table = (f"{it}'\"`]\\/..;--" for it in "sdmitl")

    def stage(name, kind, **options):
        pairs = ", ".join(f"'{key}' = {literal(value)}" for key, value in options.items())
        return f"CREATE TRANSFORMATION {name} TYPE = '{kind}' WITH {pairs};\n"

    listed = (
        f"{quoted(secret)} TEXT PRIMARY KEY, {quoted(doc)} TEXT, {quoted(items)} INT[], {quoted(time)} TEXT"
    )
    joined = f"""SELECT o.*, l.{quoted(time)} AS found
        FROM input o LEFT JOIN {quoted(table)} l USING ({quoted(secret)})"""
    project.define(
        source(listed)
        + flow(name=quoted(table))
        + f"CREATE TRANSFORMATION a AS {joined};"
        + stage("b", "DATA_MASKING", columns=secret, method="truncate", length=2)
        + stage("c", "PARSE_JSON", column=doc, schema=f"{quoted(member)} INT")
        + stage("d", "FLATTEN_STRUCT", column=doc, prefix="'.")
        + stage("e", "EXPLODE_ARRAY", column=items, output="a.b`")
        + stage("f", "DERIVED_DATE", column=time, output="from", format="%Y'%m\\%d", outputFormat="%d';--")
        + flow("TRANSFORMATIONS = ('a', 'b', 'c', 'd', 'e', 'f') WRITE_MODE = 'IMMUTABLE'")
    )
    send(project, {secret: "'\\x", doc: json.dumps({member: 5}), items: [1, 2], time: "2024'01\\02"})
    project.run_once()
    chosen = ", ".join(map(quoted, [secret, "found", f"'.{member}", "a.b`", "from"]))
    rows = [("'\\", "2024'01\\02", 5, item, "02';--") for item in (1, 2)]
    assert read(project, "items", sql=f"SELECT {chosen} FROM t") == ordered(rows)
