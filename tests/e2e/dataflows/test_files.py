"""Tables of CSV and Parquet files, in DMS's layout."""

import codecs
import json
import re
import shutil
import signal
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from e2e.operating.common import answer, archives, refusal, serving, status, traces
from e2e.postgres.test_types import AS_TEXT, NATIVE, USER_TYPES
from harness import dataflows, judge
from harness.dataflows import select, transform
from harness.flows import flow, send, source
from harness.project import wait_until

on_postgres = pytest.mark.parametrize("database", ["postgres"], indirect=True)
in_both_formats = pytest.mark.parametrize("form", ["csv", "parquet"])

LOADED = [("I", 1), ("I", 2), ("I", 3)]


def begin(database, form="csv", *rules, **properties):
    dataflows.start(database, select(database.SCHEMA, "items"), *rules, DataFormat=form, **properties)
    database.run()


def change(database, statements):
    database.execute(statements)
    database.run()


def files(database, table="items"):
    return dataflows.files(database.project, f"{database.SCHEMA}.{table}")


def read(paths, columns="Op, id::int"):
    """What DuckDB reads in these files, in order."""
    readers = {".csv": "read_csv(?, all_varchar = true, header = true)", ".parquet": "read_parquet(?)"}
    queries = ((f"SELECT {columns} FROM {readers[path.suffix]}", [str(path)]) for path in paths)
    return [row for query in queries for row in judge.connection().execute(*query).fetchall()]


def selected(project, columns='"Op", id', table="items"):
    return sorted(tuple(row.values()) for row in project.sql(f"SELECT {columns} FROM {table}"))


@on_postgres
@in_both_formats
def test_the_layout_and_each_kind_of_change(items, form):
    project, started = items.project, datetime.now(UTC).replace(tzinfo=None)
    project.environment["TZ"] = "Asia/Kathmandu"
    begin(items, form)
    items.run()
    change(items, "UPDATE items SET amount = 11 WHERE id = 1; UPDATE items SET id = 5 WHERE id = 2")
    change(items, "DELETE FROM items WHERE id = 3; TRUNCATE items; INSERT INTO items VALUES (1, 'new', 0)")
    load, *changes = files(items)
    assert sorted(project.table("items").iterdir()) == [*changes, load]
    assert (load.name, len(changes)) == (f"LOAD00000001.{form}", 2)
    assert all(re.fullmatch(rf"\d{{8}}-\d{{9}}\.{form}", path.name) for path in changes)
    assert read(changes, "Op, id::int, name, amount::int") == [
        ("U", 1, "one", 11),
        ("D", 2, None, None),
        ("I", 5, "two", 20),
        ("D", 3, None, None),
        ("T", None, None, None),
        ("I", 1, "new", 0),
    ]
    times = [datetime.strptime(path.stem, "%Y%m%d-%H%M%S%f") for path in changes]
    times += [time for (time,) in read(files(items), "RecordModifiedTimeStamp::timestamp")]
    assert all(timedelta(0) < time - started < timedelta(minutes=5) for time in times)
    assert selected(project, "count(*)") == [(9,)]
    assert [row["name"] for row in project.sql("SHOW TABLES") if row["database"] == "public"] == ["items"]


@on_postgres
def test_how_values_are_spelled_in_csv(database):
    texts = ["", " a ", "a,b", 'say "hi"', "two\nlines", "cr\r", "=1+1", "NULL", "🐎"]
    database.create_table('id int PRIMARY KEY, "a, ""b""" text, at timestamptz, raw bytea, list text[]')
    database.execute(
        """INSERT INTO items VALUES (0, NULL, '2026-01-31 23:59:59+01', '\\x00ff', '{a,NULL}')"""
    )
    database.execute("INSERT INTO items SELECT n, t FROM unnest(%s::text[]) WITH ORDINALITY u(t, n)", [texts])
    begin(database)
    written = re.sub(r"(?m)^I,[\d-]{10} [\d:]{8}\.\d{6},", "", files(database)[0].read_bytes().decode())
    assert written == (
        'Op,RecordModifiedTimeStamp,id,"a, ""b""",at,raw,list\n'
        '0,,2026-01-31 22:59:59.000000,00ff,"[""a"",null]"\n'
        '1,"",,,\n2, a ,,,\n3,"a,b",,,\n4,"say ""hi""",,,\n5,"two\nlines",,,\n6,"cr\r",,,\n'
        "7,=1+1,,,\n8,NULL,,,\n9,🐎,,,\n"
    )
    assert selected(database.project, 'id, "a, ""b"""') == list(enumerate([None, *texts]))


@on_postgres
def test_every_type_reads_as_it_does_from_delta(database):
    project = database.project
    samples = {kind: values for kind, (_, values) in NATIVE.items()} | AS_TEXT
    names = {kind: f"c{place}" for place, kind in enumerate(samples)}
    database.execute(USER_TYPES)
    database.create_table(f"id int PRIMARY KEY, {', '.join(f'{names[it]} {it}' for it in samples)}")
    for row in range(max(map(len, samples.values())) + 1):
        values = [judge.literal(it[row]) if row < len(it) else "NULL" for it in samples.values()]
        database.execute(f"INSERT INTO items VALUES ({row}, {', '.join(values)})")
    flows = (
        f"CREATE FLOW {form} SOURCE = 'shop' TABLE_NAME = 'as_{form}' TABLE_TYPE = '{form}'"
        " WITH 'source.table' = 'public.items';"
        for form in ("CSV", "PARQUET")
    )
    database.define(stages="".join(flows))
    database.run()
    expected = project.sql("SELECT * FROM items ORDER BY id")
    for table in ("as_csv", "as_parquet"):
        rows = project.sql(f"SELECT * FROM {table} ORDER BY id")
        for kind, name in names.items():
            got, wanted = ([row[name] for row in it] for it in (rows, expected))
            if table == "as_csv" and isinstance(wanted[0], list):
                got = [it and json.loads(it, parse_float=Decimal) for it in got]
            assert got == wanted, (table, kind)


@pytest.mark.parametrize("database", ["sqlserver"], indirect=True)
def test_sql_servers_rows_are_whole_and_have_no_companion_columns(database):
    database.create_table("id int PRIMARY KEY, at datetime2(7), zoned datetimeoffset, flag bit, cost money")
    time = "2026-01-31 23:59:59.1234561"
    database.execute(f"INSERT INTO items VALUES (1, '{time}', '{time} +01:00', 1, 1.5)")
    begin(database)
    change(database, "UPDATE items SET id = 2")
    row = {"at": time[:-1], "zoned": "2026-01-31 22:59:59.123456", "flag": "true", "cost": "1.5000"}
    expected = [{"Op": op, "id": key} | row for op, key in ("I1", "D1", "I2")]
    assert dataflows.csv_rows(database.project, "dbo.items") == expected


@on_postgres
def test_an_update_has_the_large_value_that_it_left_alone(database):
    database.create_table("id int PRIMARY KEY, body text, amount int")
    database.execute("ALTER TABLE items ALTER body SET STORAGE EXTERNAL")
    database.execute("INSERT INTO items VALUES (1, repeat('x', 9000), 1)")
    begin(database)
    change(database, "UPDATE items SET amount = 2")
    assert read(files(database), "Op, length(body)") == [("I", 9000), ("U", 9000)]


@on_postgres
def test_kills_at_each_step_lose_and_repeat_nothing(items):
    points = ["data-file", "files-written", "committed", "file-revealed", "table-published", "acknowledged"]
    dataflows.start(items, select("public", "items"), DataFormat="csv")
    items.sync_with_kills_at("file-revealed")
    expected = list(LOADED)
    for key, point in enumerate(points, 4):
        items.execute(f"INSERT INTO items VALUES ({key}); DELETE FROM items WHERE id = {key - 1}")
        killed = items.project.run_once(None, WEIR_FAULT=f"{point}:1:kill")
        assert killed.returncode == -signal.SIGABRT, point
        if point in points[:2]:
            assert read(files(items)) == expected, point
        items.run()
        expected += [("I", key), ("D", key - 1)]
        assert read(files(items)) == expected, point
    assert sorted(items.project.table("items").iterdir()) == sorted(files(items))
    assert selected(items.project) == sorted(expected)


@on_postgres
def test_a_file_that_is_taken_after_a_kill_does_not_come_again(items):
    begin(items)
    items.execute("INSERT INTO items VALUES (4)")
    items.project.run_once(-signal.SIGABRT, WEIR_FAULT="file-revealed:1:kill")
    taken = read(files(items))
    for path in files(items):
        path.unlink()
    items.run()
    assert taken + read(files(items)) == [*LOADED, ("I", 4)]


@pytest.mark.parametrize(
    ("database", "changes"),
    [("postgres", "true"), ("postgres", "false"), ("sqlserver", "true")],
    indirect=["database"],
)
def test_a_copy_that_is_killed_gives_each_row_once(items, changes):
    items.grow(1500)
    options = {"source.maxRowsPerSecond": "${RATE}", "flow.batchRows": 50, "source.changes": changes}
    items.define("TABLE_TYPE = 'CSV'", options)
    items.wait_for_capture()
    with serving(items.project, RATE="300"):
        wait_until(lambda: dataflows.files(items.project, "items"), "part of the table is copied")
    assert len(read(dataflows.files(items.project, "items"))) < 1500
    items.run()
    paths = dataflows.files(items.project, "items")
    assert sorted(read(paths)) == [("I", key) for key in range(1, 1501)]
    first = int(paths[0].stem.removeprefix("LOAD"), 16)
    assert [path.name for path in paths] == [f"LOAD{first + n:08X}.csv" for n in range(len(paths))]
    assert selected(items.project, "count(*)") == [(1500,)]


@on_postgres
@in_both_formats
def test_columns_that_are_added_widened_and_dropped(items, form):
    begin(items, form)
    first = files(items)[0].read_bytes()
    items.execute("INSERT INTO items VALUES (4, 'four', 40)")
    change(items, "ALTER TABLE items ADD note text; INSERT INTO items VALUES (5, 'five', 50, 'new')")
    change(items, "ALTER TABLE items DROP name; INSERT INTO items VALUES (6, 60, 'less')")
    change(items, f"{items.retyping('amount', 'bigint')}; INSERT INTO items VALUES (7, 7e10, 'wide')")
    assert selected(items.project, "id, name, amount, note")[2:] == [
        (3, "three", 30, None),
        (4, "four", 40, None),
        (5, "five", 50, "new"),
        (6, None, 60, "less"),
        (7, None, 70_000_000_000, "wide"),
    ]
    assert (files(items)[0].read_bytes(), len(read(files(items)))) == (first, 7)


@on_postgres
def test_a_column_named_op_needs_another_name_but_one_named_like_weirs_does_not(database):
    project = database.project
    database.create_table("id int PRIMARY KEY, op text, _op text, _position int")
    database.execute("INSERT INTO items VALUES (1, 'a', 'b', 7)")
    dataflows.write(database, select("public", "items"), DataFormat="csv")
    said = project.weir("apply", status=1).stderr
    assert "`Op`" in said and "rename" in said and "public.items" in said
    begin(database, "csv", transform("rename", "column", "public", "items", "op", value="kind"))
    change(database, "UPDATE items SET op = 'c'")
    assert dataflows.csv_rows(project, "items") == [
        {"Op": op, "id": "1", "kind": kind, "_op": "b", "_position": "7"} for op, kind in ("Ia", "Uc")
    ]


@on_postgres
@in_both_formats
def test_files_may_be_moved_away(items, form):
    project = items.project
    begin(items, form)
    change(items, "INSERT INTO items VALUES (4)")
    files(items)[0].unlink()
    assert (selected(project), selected(project, "count(*)")) == ([("I", 4)], [(1,)])
    assert selected(project, "min(id)") == [(4,)]
    shutil.rmtree(project.table("items"))
    assert selected(project) == []
    change(items, "INSERT INTO items VALUES (5)")
    assert read(files(items)) == selected(project) == [("I", 5)]
    project.sql("PURGE items TABLE items KEY (1); ALTER FLOW items SET STATE = CLEAN_AND_RESTART")
    assert selected(project, table=archives(project)[0]) == [("I", 5)]


@on_postgres
def test_a_file_that_was_edited_is_not_misread(items):
    begin(items)
    (path,) = files(items)
    written, query = path.read_bytes(), "SELECT * FROM items"
    expected = items.project.weir("sql", query).stdout
    for content in (written[:-4], written.replace(b"\n", b"\r\n"), codecs.BOM_UTF8 + written):
        path.write_bytes(content)
        done = items.project.weir("sql", query, status=None)
        assert done.stdout == expected or path.name in done.stderr


@on_postgres
def test_files_are_never_merged_or_expired(items):
    items.define("TABLE_TYPE = 'PARQUET'", {"flow.retention": "0 seconds"})
    with serving(items.project):
        wait_until(lambda: files(items), "the table is copied")
        for key in range(4, 22):
            items.execute(f"INSERT INTO items VALUES ({key})")
            wait_until(lambda key=key: len(files(items)) == key - 2, "the change has its file")
    items.run()
    assert (len(files(items)), read(files(items))) == (19, [("I", key) for key in range(1, 22)])


@on_postgres
def test_a_view_follows_the_files(items):
    project = items.project
    begin(items)
    project.define('CREATE MATERIALIZED VIEW ops AS SELECT "Op" AS op, count(*) AS n FROM items GROUP BY 1')
    items.run()
    assert project.rows("ops") == [("I", 3)]
    files(items)[0].unlink()
    change(items, "DELETE FROM items WHERE id < 3; INSERT INTO items VALUES (4)")
    assert project.rows("ops") == [("D", 2), ("I", 4)]
    project.sql("ALTER FLOW items SET STATE = CLEAN_AND_RESTART")
    items.run()
    assert project.rows("ops") == [("I", 2)]


@on_postgres
@in_both_formats
def test_purge_erases_a_key_from_the_files_and_their_archives(items, form):
    project = items.project
    items.execute("UPDATE items SET name = 'zz-secret' WHERE id = 2")
    begin(items, form)
    project.sql("ALTER FLOW items SET STATE = CLEAN_AND_RESTART")
    items.run()
    change(items, "UPDATE items SET amount = 0 WHERE id < 3")
    names = files(items)
    change(items, "UPDATE items SET amount = 1 WHERE id = 2")
    project.sql("PURGE items TABLE items KEY (2)")
    assert traces(project, "zz-secret") == []
    assert files(items)[:2] == names
    assert read(files(items)) == selected(project) == [("I", 1), ("I", 3), ("U", 1)]
    (archive,) = archives(project)
    assert read(files(items, archive)) == selected(project, table=archive) == [("I", 1), ("I", 3)]


@on_postgres
def test_a_clean_restart_archives_the_files_and_loads_anew(items):
    project = items.project
    begin(items)
    change(items, "DELETE FROM items WHERE id = 1")
    before = {path.name: path.read_bytes() for path in files(items)}
    project.sql("ALTER FLOW items SET STATE = CLEAN_AND_RESTART")
    items.run()
    assert [path.name for path in files(items)] == ["LOAD00000002.csv"]
    assert read(files(items)) == selected(project) == LOADED[1:]
    assert {path.name: path.read_bytes() for path in files(items, *archives(project))} == before


def test_a_reload_follows_a_truncate_and_gives_each_row_once_though_it_is_killed(items):
    project = items.project
    items.define("TABLE_TYPE = 'CSV'", {"source.maxRowsPerSecond": "${RATE}", "flow.batchRows": 50})
    items.grow(1500)
    items.run()
    # A slow machine may sync in the middle of the load.
    loads = dataflows.files(project, "items")
    items.restart()
    with serving(project, RATE="300"):
        wait_until(
            lambda: len(dataflows.files(project, "items")) > len(loads) + 1, "part of the table is copied"
        )
    items.run()
    written = dataflows.files(project, "items")
    changes = written[len(loads) :]
    assert loads and written[: len(loads)] == loads
    assert not any(path.name.startswith("LOAD") for path in changes)
    rows = read(changes)
    assert rows[0] == rows[-1501] == ("T", None)
    assert sorted(rows[-1500:]) == [("I", key) for key in range(1, 1501)]


@on_postgres
def test_what_is_dropped_and_what_is_refused(pair):
    project = pair.project
    begin(pair, "csv", select("public", "other"))
    assert "files" in refusal(project, "ALTER FLOW items REBUILD")
    assert "items" in refusal(project, "DROP TABLE other")
    project.sql("DROP FLOW items")
    assert read(files(pair)) == selected(project) == LOADED
    for statement in (
        "INSERT INTO items (id) VALUES (9)",
        "DELETE FROM items",
        "ALTER TABLE items DROP name",
    ):
        answer(project, statement, status=1)
    project.sql("DROP TABLE items; DROP TABLE other")
    assert files(pair) + files(pair, "other") == []

    begin(pair, "parquet")
    assert read(files(pair)) == LOADED
    project.sql("DROP FLOW items WITH TABLES")
    assert files(pair) + [it for it in project.lake.glob("_weir/files/**/*") if it.is_file()] == []


@on_postgres
def test_a_folder_that_has_files_is_refused(items):
    project = items.project
    dataflows.write(items, select("public", "items"), DataFormat="csv")
    theirs = project.write("lake/public/items/LOAD00000001.csv", "theirs\n")
    assert "already has files" in project.weir("apply", status=1).stderr
    theirs.unlink()
    project.weir("apply")
    project.sql("ALTER FLOW items SET STATE = RESUME")
    theirs.write_text("theirs\n")
    assert "already has files" in items.run(1)
    assert theirs.read_text() == "theirs\n"
    theirs.unlink()
    items.run()
    assert (read(files(items)), status(project)["state"]) == (LOADED, "RUNNING")


def test_a_flow_in_sql_writes_files_from_any_source(project):
    project.define(source("id BIGINT, tags TEXT[]") + flow("TABLE_TYPE = 'CSV'"))
    for key in (1, 2):
        send(project, {"id": key, "tags": ["a"]})
        project.run_once()
    expected = [{"Op": "I", "id": key, "tags": '["a"]'} for key in "12"]
    assert dataflows.csv_rows(project, "items") == expected
