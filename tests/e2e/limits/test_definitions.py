"""A project's files: SQL, resources, table mappings, connection strings and plugins."""

import os
import re

import pytest

from e2e.limits.common import MIB, capped, nest, refused
from harness.flows import flow, plugin, quarantined, send, source

TAG = '{"r": {"Type": "Tag", "Properties": {"TagKey": "a", "TagValue": "b", "Other": %s}}}'


def test_a_file_of_definitions_takes_16_mib(project):
    os.truncate(project.write("project.sql", ""), 4096 * MIB)
    assert "project.sql: it is larger than 16 MiB" in refused(project, "check", cap_mib=200)


def test_a_project_takes_10000_definitions(project):
    project.define("".join(f"CREATE VALIDATION v{n} CHECK (true);\n" for n in range(10_001)))
    errors = refused(project, "check", cap_mib=400)
    assert re.search(r"project.sql:10001:.*10,?000.*\[limit\]", errors), errors


def test_a_resource_file_nests_32_deep(project):
    project.write("tags.json", TAG % nest("[", "", "]", 20_000))
    errors = refused(project, "check", cap_mib=200)
    assert re.search(r"tags.json:1:\d+: \$.r.Properties.Other.*more than 32 deep", errors), errors


def test_a_resource_file_takes_500000_values(project):
    project.write("tags.json", TAG % f"[{'[1],' * 3 * MIB}1]")
    errors = refused(project, "check", cap_mib=600)
    assert re.search(r"tags.json.*500,?000", errors), errors


def test_table_mappings_nest_32_deep(project, closed_port):
    project.define(
        f"CREATE SOURCE inbox TYPE = 'postgres' WITH 'url' = 'postgres://weir@127.0.0.1:{closed_port}/shop';\n"
        + flow(options={"source.tableMappings": nest('{"rules": ', "1", "}", 20_000)})
    )
    errors = refused(project, "check", cap_mib=200)
    assert re.search(r"project.sql:2:.*'source.tableMappings'.*more than 32 deep", errors), errors


@pytest.mark.parametrize(
    ("kind", "start", "more"),
    [
        ("postgres", "postgres://weir:hush@127.0.0.1:{}/shop?", "application_name=a&"),
        ("sqlserver", "Server=127.0.0.1,{};User Id=weir;Password=hush;Database=shop;", "Application Name=a;"),
    ],
    ids=["postgres", "sqlserver"],
)
def test_a_connection_string_takes_64_kib(project, closed_port, kind, start, more):
    url = start.format(closed_port) + more * 4000
    project.define(
        f"CREATE SOURCE inbox TYPE = '{kind}' WITH 'url' = '{url}';\n" + flow(options={"source.table": "a.b"})
    )
    errors = refused(project, "check", cap_mib=200)
    assert re.search(r"project.sql:1:.*64 KiB", errors) and "hush" not in errors, errors


def test_a_plugins_file_takes_256_mib(project):
    os.truncate(project.write("plugins/large.wasm", ""), 4096 * MIB)
    project.define(source("id INT") + plugin("TRANSFORMATION", "large") + flow("TRANSFORMATIONS = ('large')"))
    assert "large.wasm: it is larger than 256 MiB" in refused(project, "check", cap_mib=200)


def test_a_row_that_unnests_to_gigabytes_is_held(project):
    project.define(
        source("id INT, note TEXT, tags INT[]")
        + "CREATE TRANSFORMATION opened AS SELECT id, note, unnest(tags) AS tag FROM input;"
        + flow("TRANSFORMATIONS = ('opened')")
    )
    small = [{"id": 2, "note": "", "tags": [7]}] * 20
    send(project, {"id": 1, "note": "x" * MIB, "tags": [0] * 1500}, *small)
    capped(project, "run", "--once")
    assert project.rows("items", "SELECT id, tag FROM t") == [(2, 7)] * 20
    [(row, reason)] = quarantined(project, "row_id, reason")
    assert row == 1 and "512 MiB" in reason
