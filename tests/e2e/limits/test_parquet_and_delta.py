"""Parquet files and Delta tables that expand hugely, nest deeply or claim huge sizes."""

import json
import os
import re

import deltalake
import pyarrow
import pytest

from e2e.limits.common import MIB, capped, nest, nested_parquet, parquet, refused, repeated
from harness.inbox import Inbox

# They are read but not written, which would take long.
LENGTHS = "CREATE TRANSFORMATION lengths AS SELECT octet_length(note) AS n FROM input;"
FLOW = "CREATE FLOW t SOURCE = 'inbox' TRANSFORMATIONS = ('lengths');"
NOTE, ROWS = "x" * (100 << 10), 8000


def failure(project, content, **options):
    inbox = Inbox(project, "parquet")
    project.write("in/1.parquet", content)
    errors = refused(project, "run", "--once", **options)
    assert re.search(r"1.parquet: .*\n  fix: ", errors), errors
    assert inbox.rows() == inbox.held() == []
    return errors


@pytest.mark.parametrize("depth", [17, 100, 3000])
def test_a_parquet_type_nests_16_deep(project, depth):
    assert "more than 16 deep" in failure(project, nested_parquet(depth), cap_mib=300)


def test_a_parquet_page_takes_256_mib(project):
    content = parquet({"note": ["x" * 257 * MIB]}, use_dictionary=False, write_statistics=False)
    assert "256 MiB" in failure(project, content, cap_mib=500)


def test_a_footer_takes_64_mib(project):
    Inbox(project, "parquet")
    path = project.write("in/1.parquet", b"PAR1")
    with path.open("r+b") as file:
        file.seek(2000 * MIB)
        file.write((1999 * MIB).to_bytes(4, "little") + b"PAR1")
    errors = refused(project, "run", "--once", cap_mib=300)
    assert re.search(r"1.parquet: .*64 MiB", errors), errors


def test_a_footer_that_claims_billions_of_columns_is_refused(project):
    # In Thrift: version 1, and a list of 2^31 - 1 structs.
    footer = b"\x15\x02\x19\xfc\xff\xff\xff\xff\x07\x00"
    content = b"PAR1" + footer + len(footer).to_bytes(4, "little") + b"PAR1"
    assert "not a whole Parquet file" in failure(project, content, cap_mib=200)


def test_a_dictionary_is_expanded_a_little_at_a_time(project):
    source = "CREATE SOURCE inbox TYPE = 'files' WITH 'path' = 'in/', 'format' = 'parquet';"
    project.define(source + LENGTHS + FLOW)
    project.write("in/1.parquet", parquet({"note": repeated(NOTE, ROWS)}))
    capped(project, "run", "--once", cap_mib=600)
    assert project.rows("t", "SELECT n, count(*) FROM t GROUP BY n") == [(len(NOTE), ROWS)]


@pytest.fixture
def commit(project):
    """The path of the second commit of an empty Delta table, which a flow reads."""
    project.define("CREATE SOURCE inbox TYPE = 'delta' WITH 'path' = 'theirs';" + LENGTHS + FLOW)
    deltalake.DeltaTable.create(project.folder / "theirs", pyarrow.schema([("note", pyarrow.string())]))
    return f"theirs/_delta_log/{1:020}.json"


def add_file(project, commit, content):
    project.write("theirs/1.parquet", content)
    add = {"path": "1.parquet", "size": len(content), "partitionValues": {}}
    project.write(commit, json.dumps({"add": add | {"modificationTime": 1, "dataChange": True}}))


def test_a_delta_tables_dictionary_is_expanded_a_little_at_a_time(project, commit):
    add_file(project, commit, parquet({"note": repeated(NOTE, ROWS)}))
    capped(project, "run", "--once", cap_mib=600)
    assert project.rows("t", "SELECT n, count(*) FROM t GROUP BY n") == [(len(NOTE), ROWS)]


def test_a_delta_commit_takes_256_mib(project, commit):
    os.truncate(project.write(commit, ""), 3000 * MIB)
    errors = refused(project, "run", "--once", cap_mib=500)
    assert re.search(r"0001.json.*256 MiB", errors), errors


def test_a_delta_commit_that_nests_too_deep_is_refused(project, commit):
    project.write(commit, nest('{"commitInfo": ', "1", "}", 100_000))
    errors = refused(project, "run", "--once", cap_mib=200)
    assert re.search(r"0001.json: recursion limit", errors), errors


def test_a_delta_tables_file_that_nests_too_deep_is_refused(project, commit):
    add_file(project, commit, nested_parquet(3000))
    errors = refused(project, "run", "--once", cap_mib=300)
    assert re.search(r"1.parquet.*more than 16 deep", errors), errors
