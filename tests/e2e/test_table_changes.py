"""What happens to a table when its columns, its flow or its files change."""

import os
import shutil
import subprocess
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from harness import judge
from harness.delta_log import commits, second_opinion
from harness.flows import flow, send, send_parquet, source
from harness.project import wait_until

KEYED = "RECORD_KEY_FIELDS = ('id')"
COLUMNS = "id BIGINT, v BIGINT, w BIGINT"


def define(project, select="*", clauses=KEYED, options=None, columns=COLUMNS):
    step = f"CREATE TRANSFORMATION step AS SELECT {select} FROM input;\n"
    project.define(source(columns) + step + flow(f"TRANSFORMATIONS = ('step') {clauses}", options))


def run(project, *keys, v=0):
    send(project, *({"id": key, "v": v, "w": 7} for key in keys))
    project.run_once()


def follow_advice(project, message):
    """Runs the command that an error gives, in a shell."""
    assert message.count("weir sql") == 1
    command = message[message.index("weir sql") :].splitlines()[0]
    assert command.endswith("weir run")
    path = f"{Path(os.environ['WEIR_BINARY']).resolve().parent}{os.pathsep}{os.environ['PATH']}"
    environment = project.environment | {"PATH": path}
    subprocess.run(
        f"{command} --once", shell=True, check=True, cwd=project.folder, env=environment, timeout=240
    )


@pytest.mark.parametrize("clauses", [KEYED, f"{KEYED} TABLE_TYPE = 'COPY_ON_WRITE'"])
def test_a_new_column_is_added_and_a_dropped_one_stays_as_null(project, clauses):
    define(project, "id, v", clauses)
    run(project, 1, 2, v=1)
    define(project, "w, v, id", clauses)
    run(project, 2, 3, v=2)
    define(project, "id, w", clauses)
    run(project, 3, 4, v=3)
    expected = [(1, 1, None), (2, 2, 7), (3, None, 7), (4, None, 7)]
    assert project.rows("items") == expected
    assert second_opinion(project.table("items"), "SELECT * FROM t ORDER BY id") == expected


@pytest.mark.parametrize(
    ("narrow", "wide", "value", "name"),
    [
        (pa.int32(), pa.int64(), 2**40, "BIGINT"),
        (pa.float32(), pa.float64(), 0.1, "DOUBLE"),
        (pa.decimal128(5, 2), pa.decimal128(12, 4), Decimal("12345678.0001"), "DECIMAL(12,4)"),
    ],
)
def test_a_wider_type_rewrites_the_table(project, narrow, wide, value, name):
    project.define(source("", "parquet") + flow(KEYED))
    for keys in ([1, 2, 3], [3]):
        send_parquet(project, {"id": keys, "v": pa.array(keys, narrow)})
        project.run_once()
    send_parquet(project, {"id": [2, 4], "v": pa.array([value] * 2, wide)})
    project.run_once()
    assert judge.columns(project.table("items"))["v"] == name
    expected = [(1, 1), (2, value), (3, 3), (4, value)]
    assert project.rows("items") == expected
    assert second_opinion(project.table("items"), "SELECT * FROM t ORDER BY id") == expected


@pytest.mark.parametrize("select", ["id, v", "id % 2 AS parity, v"], ids=["stored", "hashed"])
@pytest.mark.parametrize("wide", ["BIGINT", "DECIMAL(22,2)"])
def test_a_widened_key_still_finds_its_rows(project, select, wide):
    define(project, select, columns="id INT, v INT, w INT")
    run(project, 1, 2, 3, v=1)
    define(project, select, columns=f"id {wide}, v INT, w INT")
    run(project, 2, 2**40, v=2)
    run(project, 3, v=3)
    assert project.rows("items", "SELECT v FROM t ORDER BY v") == [(1,), (2,), (2,), (3,)]


def test_a_narrower_type_leaves_the_column_as_it_is(project):
    define(project, "id, v")
    run(project, 1, v=2**40)
    define(project, "id, CAST(v AS INT) AS v")
    run(project, 2, v=2)
    assert project.rows("items") == [(1, 2**40), (2, 2)]


@pytest.mark.parametrize(
    ("change", "rebuilt"),
    [
        ({"select": "id, CAST(v AS TEXT) AS v"}, [(1, "1")]),
        ({"select": "id, CAST(v AS DOUBLE) AS v"}, [(1, 1.0)]),
        ({"clauses": "RECORD_KEY_FIELDS = ('id', 'v')"}, [(1, 0), (1, 1)]),
        ({"clauses": f"{KEYED} WRITE_MODE = 'IMMUTABLE'"}, [(1, 0), (1, 1)]),
        ({"clauses": f"{KEYED} PARTITION_KEY_FIELDS = ('v')"}, [(1, 1)]),
        ({"options": {"flow.softDeletes": "true"}}, [(1, 1)]),
    ],
    ids=["text", "double", "key", "mode", "partitions", "soft deletes"],
)
def test_a_change_that_needs_a_rebuild_is_refused_with_the_command_that_does_it(project, change, rebuilt):
    define(project)
    run(project, 1)
    before = commits(project.table("items"))
    define(project, **change)
    send(project, {"id": 1, "v": 1})
    message = project.run_once(status=1).stderr
    assert commits(project.table("items")) == before
    follow_advice(project, message)
    assert project.rows("items", "SELECT id, v FROM t ORDER BY ALL") == rebuilt


def test_undoing_a_refused_change_lets_the_flow_go_on(project):
    define(project)
    run(project, 1)
    define(project, clauses="RECORD_KEY_FIELDS = ('v')")
    assert "record key" in project.run_once(status=1).stderr
    define(project)
    run(project, 1, 2, v=1)
    assert project.rows("items") == [(1, 1, 7), (2, 1, 7)]


def test_a_new_flow_refuses_the_rows_of_a_dropped_one(project):
    define(project)
    run(project, 1)
    project.sql("DROP FLOW items")
    assert "already has rows" in project.run_once(status=1).stderr
    assert project.rows("items") == [(1, 0, 7)]
    project.sql("DROP TABLE items")
    project.run_once()
    assert project.rows("items") == [(1, 0, 7)]


def test_a_new_flow_refuses_the_rows_of_another_tool(project):
    write_deltalake(project.table("items"), pa.table({"id": [9]}))
    define(project)
    send(project, {"id": 1})
    assert "already has rows" in project.run_once(status=1).stderr
    assert project.rows("items") == [(9,)]


def roll_back(table):
    max(table.glob("_delta_log/*.json")).unlink()


@pytest.mark.parametrize("damage", [shutil.rmtree, roll_back])
def test_a_table_that_lost_rows_is_noticed(project, damage):
    define(project)
    for key in (1, 2, 3):
        run(project, key)
    # A sync that leaves the table alone, so that recovery has nothing to publish again.
    send(project, "{broken")
    project.run_once()
    damage(project.table("items"))
    send(project, {"id": 4})
    follow_advice(project, project.run_once(status=1).stderr)
    assert project.rows("items", "SELECT id FROM t ORDER BY id") == [(1,), (2,), (3,), (4,)]


@pytest.mark.parametrize("clauses", [KEYED, ""], ids=["mutable", "append"])
def test_a_table_deleted_after_its_first_sync_is_noticed(project, clauses):
    define(project, clauses=clauses)
    run(project, 1)
    shutil.rmtree(project.table("items"))
    send(project, {"id": 2})
    follow_advice(project, project.run_once(status=1).stderr)
    assert project.rows("items", "SELECT id FROM t ORDER BY id") == [(1,), (2,)]


def test_a_table_deleted_under_a_running_flow_is_noticed(project):
    define(project, clauses="")
    run(project, 1)
    with project.running() as server:
        send(project, {"id": 2})
        wait_until(lambda: len(project.rows("items")) == 2, "the flow runs")
        project.table("items").rename(project.folder / "removed")
        send(project, {"id": 3})
        wait_until(lambda: "lacks rows" in server.log, "the loss is reported", seconds=20)


@pytest.mark.parametrize(
    "clauses", ["TABLE_NAME = 'items'", "TABLE_NAME = 'ITEMS'", "DATABASE = 'Public' TABLE_NAME = 'items'"]
)
def test_two_flows_never_share_a_table(project, clauses):
    project.define(source(COLUMNS) + flow() + flow(clauses, name="rival"))
    send(project, {"id": 1})
    message = project.run_once(status=1).stderr
    assert "already written by" in message
    assert not (project.lake / "public").exists()


def test_columns_that_differ_only_in_case_are_refused(project):
    define(project, 'id, v AS "a", w AS "A"')
    send(project, {"id": 1})
    assert "rename" in project.run_once(status=1).stderr
    assert project.rows("items") == []


def test_a_table_name_cannot_leave_the_lake(project):
    project.define(source(COLUMNS) + flow("DATABASE = '..' TABLE_NAME = '../out'"))
    run(project, 1)
    logs = list(project.folder.parent.rglob("_delta_log"))
    assert {log.relative_to(project.lake).parts[2] for log in logs} == {"_delta_log"}
