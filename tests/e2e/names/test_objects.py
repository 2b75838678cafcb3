"""Odd names of Weir's own objects and of their columns, and odd values in keys and partitions."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from e2e.names.common import NAMES, WITH_CONTROLS, assert_only_tables, columns, quoted, read
from harness.database import ordered
from harness.flows import flow, send, source
from harness.judge import literal

WORST = ["../../x'\"`]\\", "..", "select", "a.b; -- $$ /* 水%?#"]


def files_source(name, listed):
    return (
        f"CREATE SOURCE {quoted(name)} ({listed}) TYPE = 'files' WITH 'path' = 'inbox/', 'format' = 'jsonl';"
    )


@pytest.mark.parametrize("name", WORST)
def test_every_kind_of_object_works_and_is_shown_as_sql_that_makes_it_again(project, name):
    it, text = quoted(name), literal(name)
    view, sink, intake = (f"{name}{end}" for end in "vsi")
    # CREATE TABLE takes no dots.
    target = name.replace(".", "/")
    table = f"{quoted(target)}.{quoted(target)}"
    objects = {
        f"SOURCE {it}": files_source(name, f"id INT PRIMARY KEY, {it} INT"),
        f"CLUSTER {it}": f"CREATE CLUSTER {it} TYPE = 'LOCAL';",
        f"TRANSFORMATION {it}": f"CREATE TRANSFORMATION {it} AS SELECT *, {text} AS tag FROM input -- ';\n;",
        f"VALIDATION {it}": f"CREATE VALIDATION {it} CHECK ({it} > 0 -- ')\n);",
        f"FLOW {it}": f"""CREATE FLOW {it} SOURCE = {text} CLUSTER = {text} JOURNAL_ENABLED = 'true'
            TRANSFORMATIONS = ({text}) VALIDATIONS = ({text}) SORTING_KEY_FIELDS = ({text});""",
        f"MATERIALIZED VIEW {quoted(view)}": f"""CREATE MATERIALIZED VIEW {quoted(view)} AS
            SELECT tag, sum({it}) AS {it} FROM {it} GROUP BY tag -- ';
            WITH 'flow.retention' = '2 hours';""",
        f"TABLE {table}": f"CREATE TABLE {table} (tag TEXT PRIMARY KEY, {it} BIGINT);",
        f"SINK {quoted(sink)}": f"CREATE SINK {quoted(sink)} INTO {table} FROM {quoted(view)};",
        f"SOURCE {quoted(intake)}": files_source(intake, "id INT"),
        "MATERIALIZED VIEW n": f"CREATE MATERIALIZED VIEW n AS SELECT count(*) FROM {quoted(intake)};",
    }
    project.define("\n".join(objects.values()))
    send(project, {"id": 1, name: 5}, {"id": 2, name: -7}, {"id": 3, name: 100})
    project.run_once()
    project.sql(f"REPLAY QUARANTINE {it} SET {it} = -{it} WHERE rule = {text}; PURGE {it} KEY (3); FLUSH")
    assert read(project, name) == [(1, 5, name), (2, 7, name)]
    assert read(project, view) == read(project, target, target) == [(name, 12)]
    assert read(project, "n") == [(3,)]

    shown = project.sql(";".join(f"SHOW CREATE {what}" for what in objects))
    project.define("".join(f"{[*row.values()][-1]};\n" for row in shown))
    project.weir("plan", "--exit-code")

    project.sql(f"ALTER FLOW {it} SET STATE = CLEAN_AND_RESTART")
    project.run_once()
    assert read(project, target, target) == [(name, 105)]
    tables = [("public", name), ("public", view), ("public", "n"), (target, target)]
    assert_only_tables(project, *tables)
    dropped = f"DROP SINK {quoted(sink)}; DROP MATERIALIZED VIEW {quoted(view)}; DROP FLOW {it} WITH TABLES"
    project.sql(f"{dropped}; DROP TABLE {table}")
    assert_only_tables(project, ("public", "n"))


def test_statements_on_a_table_take_odd_names_and_values(project):
    table, key = '"/a"."/c\'"', quoted(WITH_CONTROLS[-1])
    listed = ", ".join(f"{quoted(name)} TEXT" for name in WITH_CONTROLS[1:])
    first, *rest = WITH_CONTROLS
    rows = ", ".join(f"({literal(name)})" for name in WITH_CONTROLS)
    settings = ", ".join(f"{quoted(name)} = {literal(name)}" for name in NAMES)
    project.sql(
        f"""CREATE TABLE {table} ({listed}, PRIMARY KEY ({key}));
        ALTER TABLE {table} ADD COLUMN {quoted(first)};
        INSERT INTO {table} ({key}) VALUES {rows};
        UPDATE {table} SET {settings};
        DELETE FROM {table} WHERE {key} = {literal(first)};
        ALTER TABLE {table} DROP COLUMN {quoted(first)};
        CREATE TABLE "from"."order" ("where" INT, "null" INT); INSERT INTO "from"."order" VALUES (1, 2);
        UPDATE "from"."order" SET "where" = "null"
        """
    )
    assert columns(project, "/c'", "/a") == rest
    assert read(project, "/c'", "/a") == ordered([(*NAMES[1:], name) for name in rest])
    assert read(project, "order", "from") == [(2, 2)]
    # DuckDB skips files by their statistics, which name the columns. It cannot filter by a name with a dot.
    every = " AND ".join(f"{quoted(name)} = {literal(name)}" for name in NAMES[1:] if "." not in name)
    assert read(project, "/c'", "/a", f"SELECT count(*) FROM t WHERE {every}") == [(len(rest),)]


def test_odd_keys_are_partitioned_traced_replayed_and_purged(project):
    key = "../k'\"=/%"
    keys = [*WITH_CONTROLS, "IT'S", "__HIVE_DEFAULT_PARTITION__", "null", "é" * 200, "é" * 200 + "!"]
    clauses = f"PARTITION_KEY_FIELDS = ({literal(key)}) VALIDATIONS = ('v') JOURNAL_ENABLED = 'true'"
    project.define(
        source(f"{quoted(key)} TEXT PRIMARY KEY, n INT")
        + "CREATE VALIDATION v CHECK (n > 0);"
        + flow(clauses)
    )
    send(project, *({key: it, "n": 1} for it in keys))
    project.run_once()
    send(project, *({key: it, "n": -2} for it in keys))
    project.run_once()
    project.sql("REPLAY QUARANTINE items SET n = -n")
    assert read(project, "items") == ordered([(it, 2) for it in keys])

    traced = project.sql(";".join(f"TRACE items KEY ({literal(it)})" for it in keys))
    assert [json.loads(row["record"])[key] for row in traced] == [it for it in keys for _ in range(3)]
    project.sql(";".join(f"PURGE items KEY ({quoted(key)} = {literal(it)})" for it in keys[::5]))
    assert read(project, "items") == ordered([(it, 2) for it in keys if it not in keys[::5]])
    home = project.table("items")
    data = [path for path in home.rglob("*.parquet") if "_delta_log" not in path.parts]
    assert {len(path.relative_to(home).parts) for path in data} == {2}
    assert_only_tables(project, ("public", "items"))


def test_the_longest_name_fits_its_folders(project):
    name = "é" * 40
    project.define(
        files_source(name, "id INT")
        + flow("JOURNAL_ENABLED = 'true'", name=quoted(name), reads=name)
        + f"CREATE MATERIALIZED VIEW n AS SELECT count(*) FROM {quoted(name)};"
    )
    send(project, {"id": 1}, {"id": "bad"})
    project.run_once()
    project.sql(f"ALTER FLOW {quoted(name)} SET STATE = CLEAN_AND_RESTART")
    project.run_once()
    assert read(project, "n") == read(project, name) == [(1,)]


def test_a_plugin_is_found_by_its_name_and_never_by_a_path(project):
    name = 'it\'s "a" [b]; ..é'
    project.add_plugins("mask_email")
    plugins = project.folder / "plugins"
    (plugins / "mask_email.wasm").rename(project.folder / "outside.wasm")

    def define(plugin):
        options = f"'plugin' = {literal(plugin)}, 'column' = {literal(name)}"
        stage = f"CREATE TRANSFORMATION masked TYPE = 'PLUGIN' WITH {options};"
        project.define(source(f"{quoted(name)} TEXT") + stage + flow("TRANSFORMATIONS = ('masked')"))

    define("../outside")
    assert "unknown plugin" in project.run_once(status=1).stderr
    (project.folder / "outside.wasm").rename(plugins / f"{name}.wasm")
    define(name)
    send(project, {name: "ada@example.org"})
    project.run_once()
    assert project.rows("items") == [("a***@example.org",)]


def run_advice(project, said):
    """Gives the `weir sql` that an error printed to a shell, as a user would paste it."""
    (command,) = re.findall(r"weir sql '.*'", said)
    path = f"{Path(os.environ['WEIR_BINARY']).parent}{os.pathsep}{os.environ['PATH']}"
    environment = project.environment | {"PATH": path}
    subprocess.run(["sh", "-c", command], cwd=project.folder, env=environment, check=True)


@pytest.mark.parametrize("kind", ["flow", "view"])
def test_the_advice_to_drop_a_table_can_be_pasted_into_a_shell(project, kind):
    name = "it's $here"
    project.define(source("id INT") + flow(f"TABLE_NAME = {literal(name)}"))
    send(project, {"id": 1})
    project.run_once()
    project.sql("DROP FLOW items")
    view = f"CREATE MATERIALIZED VIEW {quoted(name)} AS SELECT id FROM inbox;"
    project.define(source("id INT") + (view if kind == "view" else flow(name=quoted(name))))
    run_advice(project, project.run_once(status=1).stderr)
    project.run_once()
    assert read(project, name) == [(1,)]
