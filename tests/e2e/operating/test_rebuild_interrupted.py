"""A rebuild is cancelled, altered, killed, fails or runs beside new changes."""

import shutil
import signal
import time

import pytest

from e2e.operating.common import (
    APPEND,
    CHECKED,
    alter,
    answer,
    described,
    eventually,
    replay,
    serving,
    status,
    values,
    wait_for_state,
    wait_for_values,
)
from e2e.operating.rebuilds import (
    CANCEL,
    DEDUPLICATED,
    DOUBLED,
    REBUILD,
    ROW_BY_ROW,
    TOTAL,
    TRIPLED,
    backfill,
    backfilling,
    define,
    held,
    interrupt,
    last_version,
    load,
    load_numbers,
    numbers,
    rebuilds,
    seen_since,
)
from harness.flows import counts, delete, insert, quarantined, send, source
from harness.journals import history, journals, shown


def test_a_cancel_brings_back_stages_counts_position_and_quarantine(project, way):
    define(project, way, f"{CHECKED} {TRIPLED}", ROW_BY_ROW | {"flow.retention": "0 seconds"})
    send(project, insert(id=0, v=0))
    load_numbers(project)
    before = described(project)["transformations"], counts(project), quarantined(project, "id, state")
    project.sql(f"{backfilling(DOUBLED)}; {backfilling('VALIDATIONS = ()')}")
    interrupt(project, way)
    (rebuild,) = rebuilds(project)
    assert quarantined(project, "id, state") == before[2]

    assert "cancelled" in answer(project, "ALTER FLOW items CANCEL REBUILD")
    assert (
        described(project)["transformations"],
        counts(project),
        quarantined(project, "id, state"),
    ) == before
    assert rebuilds(project) == [] and "drift" not in project.weir("plan").stdout
    load(project, insert(id=5, v=5), delete(id=4), insert(id=6, v=-6))
    assert (values(project), held(project)) == ([*numbers(3, 3), (5, 15)], [0, 6])
    assert replay(project, "SET v = 1 WHERE id = 1") == (1, 0, 0)
    assert counts(project)[0] == 8
    assert 0 < rebuild["progress"] < 1 and 0 < rebuild["read"] < 5 and rebuild["seconds"] > 0


def test_a_stage_that_a_cancel_would_need_is_not_lost(project):
    define(project, "journal", TRIPLED)
    load_numbers(project)
    project.sql(backfilling(DOUBLED))
    dropped = project.weir("sql", "DROP TRANSFORMATION tripled", status=None)
    cancelled = project.weir("sql", CANCEL, status=None)
    assert "tripled" in dropped.stderr + cancelled.stderr
    project.run_once()
    assert values(project) == numbers(2 if cancelled.returncode else 3)


def test_a_rebuild_whose_logic_changes_starts_again(project, way):
    define(project, way, APPEND, ROW_BY_ROW)
    load_numbers(project)
    since = last_version(project)
    project.sql(backfilling(DOUBLED))
    for statement in [
        backfilling(TRIPLED),
        "CREATE OR REPLACE TRANSFORMATION tripled AS SELECT id, v * 30 AS v FROM input",
        "ALTER FLOW items SET TRANSFORMATIONS = ('tripled', 'doubled')",
    ]:
        project.run_once(-signal.SIGABRT, WEIR_FAULT="committed:3:kill")
        project.sql(statement)
    project.run_once()
    assert (seen_since(project, since), counts(project)[0]) == ([numbers(), numbers(60)], 4)


def test_deduplication_that_is_turned_on_during_a_rebuild_applies_to_all_of_it(project):
    define(project, "journal", APPEND)
    for v in (1, 2, 3):
        send(project, insert(id=1, v=v))
    project.run_once()
    project.sql(REBUILD)
    interrupt(project, "journal")
    alter(project, "ADVANCED_CONFIGS WITH 'flow.deduplicationPolicy' = 'drop'")
    project.run_once()
    assert values(project) == [(1, 1)]


def test_statements_that_would_interfere_are_refused_and_a_restart_ends_the_rebuild(project, way):
    second = source("id BIGINT PRIMARY KEY, v BIGINT", "debezium-json", "second")
    define(project, way, CHECKED, ROW_BY_ROW, second)
    send(project, insert(id=0, v=0))
    send(project, insert(id=9, v=9), to="second")
    load_numbers(project)
    project.sql(backfilling(DOUBLED))
    interrupt(project, way)
    for statement in [
        "REPLAY QUARANTINE items SET v = 1",
        "DISCARD QUARANTINE items",
        "PURGE items KEY (1)",
        "ALTER FLOW items SET SOURCE = 'second'",
    ]:
        assert "being rebuilt" in answer(project, statement, status=1)

    alter(project, "STATE = CLEAN_AND_RESTART")
    assert rebuilds(project) == []
    project.run_once()
    (archive,) = project.lake.glob("public/items_archive_*")
    assert (values(project, archive.name), values(project), held(project)) == (numbers(), numbers(2), [0])


def test_history_that_goes_during_a_rebuild_never_gives_a_partial_table(project, way):
    define(project, way, options=ROW_BY_ROW)
    files = load_numbers(project)
    project.sql(backfilling(DOUBLED))
    interrupt(project, way)
    if way == "journal":
        project.weir("sql", f"TRUNCATE JOURNAL {journals(project)[0].name}", status=None)
    else:
        files[-1].unlink()
    done = project.run_once(status=None)
    assert values(project) == (numbers() if done.returncode else numbers(2))


def test_dropping_the_flow_during_a_rebuild_leaves_the_old_table(project):
    define(project, "journal", options=ROW_BY_ROW)
    load_numbers(project)
    project.sql(backfilling(DOUBLED))
    interrupt(project, "journal")
    project.sql("DROP FLOW items")
    assert (values(project), rebuilds(project)) == (numbers(), [])
    assert [it["name"] for it in project.sql("SHOW TABLES") if it["database"] == "public"] == ["items"]


def test_a_backfill_mends_a_failed_flow_with_the_changes_that_waited(project, way):
    define(project, way, f"VALIDATIONS = ('fatal') {APPEND}")
    load_numbers(project, 2)
    send(project, insert(id=3, v=3), insert(id=4, v=4))
    project.run_once(status=1)
    backfill(project, DOUBLED)
    assert (values(project), status(project)["state"]) == (numbers(2), "RUNNING")
    assert set(shown(project, "unmerged")) <= {(0,)}


@pytest.mark.parametrize(
    ("way", "point"),
    [("journal", it) for it in ("rebuilding", "files-written", "reload-switching")]
    + [("source", it) for it in ("committed", "reload-switched")],
)
def test_a_rebuild_resumes_after_kills_and_repeats_nothing(project, way, point):
    options = (
        ROW_BY_ROW | DEDUPLICATED | {"flow.retention": "0 seconds"} if point == "committed" else ROW_BY_ROW
    )
    define(project, way, f"{APPEND} {CHECKED}", options)
    send(project, insert(id=0, v=0))
    load_numbers(project, 3)
    project.weir("sql", backfilling(DOUBLED), status=None, WEIR_FAULT=f"{point}:1:kill")
    kills = 0
    for number in (1, 2, 2, 2, 2, 2):
        if project.run_once(None, WEIR_FAULT=f"{point}:{number}:kill").returncode != -signal.SIGABRT:
            break
        kills += 1
        assert values(project) in (numbers(last=3), numbers(2, 3)) and held(project) == [0]
        shutil.rmtree(project.folder / ".weir")
    load(project, insert(id=4, v=4))

    assert kills and (values(project), counts(project)) == (numbers(2), (5, 4, 1, 0))
    assert quarantined(project, "id, state") == [(1, "superseded"), (2, "held")]
    assert way == "source" or history(project, "id") == [(0,), (1,), (2,), (3,), (4,)]


def test_a_kill_between_the_switch_of_table_and_quarantine_is_made_good(project, way):
    define(project, way, f"{APPEND} {CHECKED}", {"flow.syncIntervalMs": 1000})
    load(project, insert(id=1, v=1), insert(id=2, v=-2), insert(id=3, v=30))
    project.sql(backfilling("VALIDATIONS = ('small')"))
    project.run_once(-signal.SIGABRT, WEIR_FAULT="table-published:1:kill")
    project.run_once()
    assert values(project) == [(1, 1), (2, -2)]
    assert quarantined(project, "row_id, state") == [(2, "superseded"), (3, "held")]


def test_a_server_rebuilds_in_the_background_and_loses_no_change_that_arrives_meanwhile(project, way):
    define(project, way, APPEND, {"flow.batchRows": 100}, TOTAL)
    load(project, *(insert(id=key, v=1) for key in range(2000)))
    since = last_version(project)
    with serving(project) as server, project.connect() as connection:
        connection.execute(backfilling(DOUBLED))
        for key in range(2000, 2010):
            send(project, insert(id=key, v=1))
            time.sleep(0.03)
        eventually(lambda: project.rows("total"), [(2010, 4020)])
        assert connection.execute("SHOW REBUILDS").fetchall() == []
        assert server.stop() == 0

    old, *new = seen_since(project, since, columns="count(*), count(DISTINCT id), min(v), max(v)")
    assert old == [(2000, 2000, 1, 1)]
    assert all(rows == keys >= 2000 and least == most == 2 for ((rows, keys, least, most),) in new)


def test_a_failing_rebuild_keeps_the_old_rows_until_it_is_cancelled_or_altered(project, way):
    define(project, way, options=ROW_BY_ROW)
    load_numbers(project)
    with serving(project):
        project.sql(backfilling("VALIDATIONS = ('fatal')"))
        wait_for_state(project, "FAILED")
        assert "fatal" in rebuilds(project)[0]["error"] and values(project) == numbers()
        send(project, insert(id=5, v=5))
        project.sql(CANCEL)
        wait_for_values(project, numbers(last=5))
        wait_for_state(project, "RUNNING")

        project.sql(backfilling("VALIDATIONS = ('fatal')"))
        wait_for_state(project, "FAILED")
        alter(project, DOUBLED)
        wait_for_values(project, numbers(2, 5))
        wait_for_state(project, "RUNNING")
        assert rebuilds(project) == []


def test_a_paused_flow_is_rebuilt_when_it_resumes_without_waiting_for_its_next_sync(project, way):
    define(project, way, "MIN_SYNC_FREQUENCY_MINS = 60")
    load_numbers(project)
    with serving(project):
        alter(project, "STATE = PAUSE")
        project.sql(f"{backfilling(TRIPLED)}; {CANCEL}; {backfilling(DOUBLED)}")
        assert (status(project)["state"], len(rebuilds(project)), values(project)) == ("PAUSED", 1, numbers())
        alter(project, "STATE = RESUME")
        wait_for_values(project, numbers(2))
