"""CLEAN_AND_RESTART keeps the old rows as an archive, and reads the source again into the same path."""

import time

import pytest

from e2e.operating.common import (
    APPEND,
    CHECKED,
    EVENTS,
    POSITIVE,
    alter,
    archives,
    quick_flow,
    replay,
    serving,
    status,
    values,
    wait_for_values,
)
from harness.delta_log import second_opinion
from harness.flows import counts, delete, insert, quarantined, send, update
from harness.journals import history, journals

CLEAN = "STATE = CLEAN_AND_RESTART"
DOUBLED = "CREATE TRANSFORMATION doubled AS SELECT id, v * 2 AS v FROM input;"


@pytest.mark.parametrize(
    "clauses",
    ["", "TABLE_TYPE = 'COPY_ON_WRITE' PARTITION_KEY_FIELDS = ('v')"],
    ids=["deletion vectors", "partitions"],
)
def test_the_archive_outlives_a_vacuum_and_a_drop_of_its_table(project, clauses):
    project.define(EVENTS + DOUBLED + quick_flow(clauses, {"flow.retention": "0 seconds"}))
    send(project, *(insert(id=key, v=key % 3) for key in range(2000)))
    send(project, *(delete(id=key) for key in range(0, 2000, 4)))
    project.run_once()
    old = [(key, key % 3) for key in range(2000) if key % 4]
    old_files = list(project.table("items").rglob("part-*.parquet"))

    alter(project, "TRANSFORMATIONS = ('doubled')")
    started = int(time.time())
    said = alter(project, CLEAN)
    (archive,) = archives(project)
    assert started <= int(archive.removeprefix("items_archive_")) <= time.time() and archive in said
    assert (values(project), counts(project)) == ([], (0, 0, 0, 0))

    project.run_once()
    assert values(project) == [(key, v * 2) for key, v in old]
    assert counts(project)[0] == 2500
    assert old_files and not any(it.exists() for it in old_files)

    project.sql("DROP FLOW items WITH TABLES")
    assert values(project, archive) == old
    assert second_opinion(project.table(archive), "SELECT id, v FROM t ORDER BY id") == old
    assert project.sql(f"SELECT count(*) AS n FROM {archive}") == [{"n": 1500}]
    project.sql(f"DROP TABLE {archive}")
    assert archives(project) == []


def test_state_held_rows_and_journals_start_anew_also_in_a_paused_flow(project):
    clauses = f"{APPEND} {CHECKED} JOURNAL_ENABLED = 'true'"
    project.define(EVENTS + POSITIVE + quick_flow(clauses, {"flow.deduplicationPolicy": "drop"}))
    send(project, insert(id=1, v=1), update(id=1, v=2), insert(id=2, v=-2))
    with serving(project) as server:
        wait_for_values(project, [(1, 1)])
        alter(project, "STATE = PAUSE")
        send(project, insert(id=3, v=3))
        alter(project, CLEAN)
        wait_for_values(project, [(1, 1), (3, 3)])
        assert status(project)["state"] == "RUNNING"
        assert server.stop() == 0

    assert [values(project, it) for it in archives(project)] == [[(1, 1)]]
    assert counts(project) == (4, 2, 1, 1)
    assert quarantined(project, "id, row_id, state") == [(1, 2, "superseded"), (2, 2, "held")]
    assert [len(project.rows(it.table)) for it in journals(project)] == [3, 4]
    assert history(project, "_sequence, id") == [(1, 1), (2, 1), (3, 2), (4, 3)]
    assert replay(project, "SET v = -v") == (1, 0, 0)
    assert values(project) == [(1, 1), (2, 2), (3, 3)]


def test_two_restarts_in_a_row_keep_both_archives(project):
    project.define(EVENTS + quick_flow())
    file = send(project, insert(id=1, v=1))
    with serving(project):
        wait_for_values(project, [(1, 1)])
        send(project, insert(id=2, v=2))
        wait_for_values(project, [(1, 1), (2, 2)])
        file.unlink()
        for _ in range(2):
            alter(project, CLEAN)
            wait_for_values(project, [(2, 2)])

    assert [values(project, it) for it in archives(project)] == [[(1, 1), (2, 2)], [(2, 2)]]


def test_softly_deleted_rows_go_to_the_archive_and_leave_the_table(project):
    project.define(EVENTS + quick_flow("", {"flow.softDeletes": "true"}))
    file = send(project, insert(id=1, v=1), insert(id=2, v=2), delete(id=2))
    send(project, insert(id=3, v=3))
    project.run_once()
    file.unlink()
    alter(project, CLEAN)
    project.run_once()

    assert values(project, *archives(project), "id, _deleted") == [(1, False), (2, True), (3, False)]
    assert values(project, columns="id, _deleted") == [(3, False)]


def test_a_flow_that_has_written_nothing_can_be_restarted(project):
    project.define(EVENTS + quick_flow())
    send(project, insert(id=1, v=1))
    project.weir("apply")
    alter(project, CLEAN)
    project.run_once()

    assert (values(project), archives(project)) == ([(1, 1)], [])
