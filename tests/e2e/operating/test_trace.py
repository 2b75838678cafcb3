"""TRACE lists a key's changes, what became of each, and the version of the logic that handled it."""

import json
import os
from pathlib import Path

import psycopg
import pytest

from e2e.operating.common import CHECKED, EVENTS, POSITIVE, alter, quick_flow, refusal, serving
from harness.flows import delete, insert, plugin, send, source, truncate, update
from harness.journals import journals

JOURNAL = "JOURNAL_ENABLED = 'true'"
DOUBLED = "CREATE TRANSFORMATION doubled AS SELECT id, v * 2 AS v FROM input;"


def load(project, *events):
    send(project, *events)
    project.run_once()


def trace(project, columns, key="1"):
    """Some columns of each step. `v` is that of its record."""
    steps = project.sql(f"TRACE items KEY ({key})")
    steps = [it | {"v": json.loads(it["record"] or "{}").get("v")} for it in steps]
    return [tuple(it[name] for name in columns.split(", ")) for it in steps]


def test_a_key_has_its_changes_in_order_as_they_were_before_any_stage(project):
    project.define(EVENTS + DOUBLED + quick_flow(f"{JOURNAL} TRANSFORMATIONS = ('doubled')"))
    send(project, truncate(), insert(1000, id=1, v=1), insert(id=2, v=2), update(id=1, v=3))
    load(project, update(before={"id": 1, "v": 3}, id=5, v=4), truncate(), insert(id=1, v=6), delete(id=1))

    assert trace(project, "sequence, position, op, v") == [
        (2, "00000.jsonl:2", "insert", 1),
        (4, "00000.jsonl:4", "update", 3),
        (5, "00001.jsonl:1", "delete", 3),
        (7, "00001.jsonl:2", "truncate", None),
        (8, "00001.jsonl:3", "insert", 6),
        (9, "00001.jsonl:4", "delete", None),
    ]
    first = trace(project, "commit_time, version, logic, outcome, reason")[0]
    assert first == ("1970-01-01T00:00:01Z", 1, "doubled v1", "merged", None)
    assert trace(project, "op", "5") == [("insert",), ("truncate",)]
    assert trace(project, "op", "77") == []


def test_a_truncate_in_the_same_file_as_the_change_before_it_is_listed(project):
    project.define(EVENTS + quick_flow(JOURNAL))
    load(project, insert(id=1, v=1), truncate())
    assert trace(project, "op") == [("insert",), ("truncate",)]


def test_the_version_rises_with_stages_and_plugins_and_a_rebuild_handles_all_again(project):
    project.add_plugins("echo")
    stages = DOUBLED + POSITIVE + plugin("TRANSFORMATION", "echo")
    project.define(EVENTS + stages + quick_flow(f"{JOURNAL} TRANSFORMATIONS = ('echo')"))
    load(project, insert(id=1, v=0))
    for v, statement in enumerate(
        [
            "ALTER FLOW items SET MIN_SYNC_FREQUENCY_MINS = 1",
            "ALTER FLOW items SET TRANSFORMATIONS = ('doubled', 'echo')",
            "CREATE OR REPLACE TRANSFORMATION doubled AS SELECT id, v + v AS v FROM input",
            "ALTER FLOW items REBUILD; CANCEL REBUILD items",
        ],
        1,
    ):
        project.sql(statement)
        load(project, update(id=1, v=v))
    # A custom section gives the same code another hash.
    module = Path(os.environ["WEIR_FIXTURES"], "echo.wasm").read_bytes()
    project.write("plugins/echo.wasm", module + bytes([0, 4, 2]) + b"ed1")
    load(project, update(id=1, v=5))

    steps = trace(project, "version, logic")
    assert [version for version, _ in steps] == [1, 1, 2, 3, 3, 4]
    assert "doubled" not in steps[0][1] and "doubled v1" in steps[2][1] and "doubled v2" in steps[3][1]
    assert project.sql("SHOW PLUGINS")[0]["hash"][:12] in steps[5][1] != steps[4][1]
    project.sql(f"ALTER FLOW items SET {CHECKED} WITH 'backfill' = 'true'")
    assert trace(project, "version, logic") == steps
    project.run_once()
    assert trace(project, "version, outcome") == [(5, "quarantined, superseded")] + [(5, "merged")] * 5


def test_quarantined_repaired_and_discarded_changes_show_also_after_a_rebuild(project):
    project.define(EVENTS + POSITIVE + quick_flow(f"{JOURNAL} {CHECKED}"))
    bad = [
        update(id=1, v=-1),
        update(id=1, v=-2),
        insert(id=2, v=-2),
        insert(id=3, v="x"),
        insert(id=4, v=-4),
    ]
    load(project, *bad)
    assert trace(project, "v, outcome") == [(-1, "quarantined, superseded"), (-2, "quarantined, held")]
    assert trace(project, "v, outcome", "3") == [("x", "quarantined, held")]
    project.sql(
        """REPLAY QUARANTINE items SET v = 7 WHERE key ->> 'id' = '1';
        DISCARD QUARANTINE items WHERE key ->> 'id' = '2'"""
    )
    repaired = [(-2, "quarantined, replayed"), (7, "repaired")]
    discarded = [("insert", "quarantined, discarded"), ("discard", "discarded")]
    assert trace(project, "v, outcome")[1:] == repaired
    assert trace(project, "op, outcome", "2") == discarded
    assert "v > 0" in trace(project, "reason", "2")[0][0]

    alter(project, "VALIDATIONS = () WITH 'backfill' = 'true'")
    project.run_once()
    assert trace(project, "v, outcome") == [(-1, "merged"), *repaired]
    assert trace(project, "op, outcome", "2") == discarded
    assert trace(project, "version, outcome, reason", "4") == [(2, "merged", None)]


def test_a_row_that_is_replayed_after_a_stage_was_mended_shows_the_logic_that_let_it_through(project):
    project.define(EVENTS + POSITIVE + quick_flow(f"{JOURNAL} {CHECKED}"))
    load(project, insert(id=1, v=-1))
    project.sql("ALTER FLOW items SET VALIDATIONS = (); REPLAY QUARANTINE items")
    assert trace(project, "version, outcome")[0] == (1, "quarantined, replayed")


def test_a_repaired_row_that_a_rebuild_rejects_is_held_in_its_place(project):
    small = "CREATE VALIDATION small CHECK (v < 5);"
    project.define(EVENTS + POSITIVE + small + quick_flow(f"{JOURNAL} {CHECKED}"))
    load(project, insert(id=1, v=-1))
    project.sql("REPLAY QUARANTINE items SET v = 7")
    alter(project, "VALIDATIONS = ('small') WITH 'backfill' = 'true'")
    project.run_once()
    assert trace(project, "v, outcome") == [(-1, "quarantined, replayed"), (7, "quarantined, held")]


def test_a_composite_key_is_given_in_order_or_by_name_and_a_wrong_one_is_refused(project):
    lines = source("shop TEXT, day DATE, v BIGINT, PRIMARY KEY (shop, day)")
    keyless = source("v BIGINT", name="loose") + quick_flow(JOURNAL, name="loose", reads="loose")
    project.define(lines + quick_flow(JOURNAL) + keyless)
    send(project, {"v": 1}, to="loose")
    rows = [("it's", "2024-01-01"), ("it's", "2024-01-02"), ("b", "2024-01-01"), ("it's", "2024-01-01")]
    load(project, *({"shop": shop, "day": day, "v": v} for v, (shop, day) in enumerate(rows)))

    for key in ("'it''s', '2024-01-01'", "day = '2024-01-01', shop = 'it''s'"):
        assert trace(project, "v", key) == [(0,), (3,)]
    for statement, expected in [
        ("TRACE items KEY ('b')", "day"),
        ("TRACE items KEY ('b', 'never')", "DATE"),
        ("TRACE items KEY (shop = 'b', dya = '2024-01-01')", "day"),
        ("TRACE itmes KEY (1)", "items"),
        ("TRACE loose KEY (1)", "key"),
    ]:
        said = refusal(project, statement)
        assert expected in said and "PURGE" not in said and "erase" not in said


def test_without_a_journal_only_the_quarantine_is_known_and_a_warning_says_so(project):
    project.define(EVENTS + POSITIVE + quick_flow(CHECKED))
    load(project, insert(id=1, v=1), update(id=1, v=-1))
    assert trace(project, "sequence, position, v, version, outcome") == [
        (None, "00000.jsonl:2", -1, 1, "quarantined, held")
    ]
    assert "no journal" in project.weir("sql", "TRACE items KEY (2)").stderr
    with serving(project):
        assert "no journal" in project.weir("sql", "TRACE items KEY (2)").stderr


def test_a_purged_key_has_no_trace_and_a_journal_that_lacks_changes_says_so(project):
    project.define(EVENTS + POSITIVE + quick_flow(f"{JOURNAL} {CHECKED}"))
    load(project, insert(id=1, v=1), update(id=1, v=-1), insert(id=2, v=-2))
    project.sql("PURGE items KEY (1)")
    assert trace(project, "v") == []
    project.sql(f"TRUNCATE JOURNAL {journals(project)[0].name}")
    load(project, update(id=2, v=2))
    assert trace(project, "v, outcome", "2") == [(-2, "quarantined, superseded"), (2, "merged")]
    assert "incomplete" in project.weir("sql", "TRACE items KEY (2)").stderr


def test_the_server_traces_for_its_owner_and_not_for_the_reader(project):
    project.define(EVENTS + quick_flow(JOURNAL))
    load(project, insert(id=1, v=1))
    with serving(project, WEIR_READER_PASSWORD="only-looking"):
        with project.connect() as owner:
            (step,) = owner.execute("TRACE items KEY (1)", prepare=True).fetchall()
            assert (step[0], step[3], json.loads(step[4])) == (1, "insert", {"id": 1, "v": 1})
        with project.connect("reader") as reader:
            for statement in ("TRACE items KEY (1)", "EXPLAIN ALTER FLOW items REBUILD"):
                with pytest.raises(psycopg.errors.InsufficientPrivilege):
                    reader.execute(statement)
            assert reader.execute("SHOW REBUILDS").fetchall() == []
