"""A statement that is killed on its way takes effect all the same, and once."""

import shutil
import signal

import pytest

from e2e.operating.common import (
    APPEND,
    CHECKED,
    EVENTS,
    POSITIVE,
    alter,
    answer,
    archives,
    quick_flow,
    serving,
    traces,
    values,
)
from harness.delta_log import second_opinion
from harness.flows import counts, insert, quarantined, send, source
from harness.journals import history

STEPS = ["files-written", "committed", "table-published", "quarantine-published"]
SECRET = 7_310_582_946_113


@pytest.fixture(autouse=True)
def loaded(project):
    """An append-only table, in which whatever is done twice shows, with two rows written and two held."""
    second = source("id BIGINT PRIMARY KEY, v BIGINT", "debezium-json", "second")
    project.define(EVENTS + second + POSITIVE + quick_flow(f"{APPEND} {CHECKED} JOURNAL_ENABLED = 'true'"))
    send(project, insert(id=1, v=1), insert(id=2, v=SECRET), insert(id=2, v=-SECRET), insert(id=3, v=-3))
    project.run_once()


def interrupt(project, statement, point):
    """Kills `weir sql` at the point, and lets a run without a cache finish what it began."""
    answer(project, statement, -signal.SIGABRT, WEIR_FAULT=f"{point}:1:kill")
    shutil.rmtree(project.folder / ".weir")
    project.run_once()


def go_on(project, *events):
    send(project, *events)
    project.run_once()


@pytest.mark.parametrize("point", STEPS)
def test_a_replay(project, point):
    interrupt(project, "REPLAY QUARANTINE items SET v = -v", point)
    go_on(project, insert(id=4, v=-4))

    assert values(project) == [(1, 1), (2, SECRET), (2, SECRET), (3, 3)]
    assert quarantined(project, "id, state") == [(1, "replayed"), (2, "replayed"), (3, "held")]
    assert history(project)[4:] == [("repair", 2), ("repair", 3), ("insert", 4)]
    assert counts(project) == (5, 2, 3, 0)


@pytest.mark.parametrize("point", ["files-written", "committed", "quarantine-published"])
def test_a_discard(project, point):
    interrupt(project, "DISCARD QUARANTINE items", point)
    go_on(project, insert(id=4, v=-4))

    assert quarantined(project, "id, state") == [(1, "discarded"), (2, "discarded"), (3, "held")]
    assert history(project)[4:] == [("discard", 2), ("discard", 3), ("insert", 4)]


@pytest.mark.parametrize("point", ["archived", "cleared", "committed", "quarantine-published"])
def test_a_clean_and_restart(project, point):
    interrupt(project, "ALTER FLOW items SET STATE = CLEAN_AND_RESTART", point)
    go_on(project, insert(id=4, v=4))

    assert [values(project, it) for it in archives(project)] == [[(1, 1), (2, SECRET)]]
    assert values(project) == [(1, 1), (2, SECRET), (4, 4)]
    assert quarantined(project, "state") == [("superseded",)] * 2 + [("held",)] * 2
    assert history(project, "_sequence") == [(1,), (2,), (3,), (4,), (5,)]
    assert counts(project) == (5, 3, 2, 0)


@pytest.mark.parametrize("point", ["files-written", "purged", "history-forgotten", "committed"])
def test_a_purge(project, point):
    interrupt(project, "PURGE items KEY (2)", point)
    assert traces(project, str(SECRET)) == []
    go_on(project, insert(id=2, v=2))
    project.run_once()

    assert values(project) == [(1, 1), (2, 2)]
    assert second_opinion(project.table("items"), "SELECT id, v FROM t ORDER BY id") == [(1, 1), (2, 2)]
    assert quarantined(project, "row_id, state") == [(3, "held")]
    assert history(project, "id") == [(1,), (3,), (2,)]


def test_a_change_of_source(project):
    send(project, insert(id=5, v=5), to="second")
    answer(project, "ALTER FLOW items SET SOURCE = 'second'", -signal.SIGABRT, WEIR_FAULT="committed:1:kill")
    project.run_once(-signal.SIGABRT, WEIR_FAULT="committed:1:kill")
    send(project, insert(id=6, v=6), to="second")
    go_on(project, insert(id=4, v=4))

    assert values(project) == [(1, 1), (2, SECRET), (5, 5), (6, 6)]


@pytest.mark.parametrize("point", ["state-written", "committed"])
def test_enabling_deduplication(project, point):
    alter(project, "ADVANCED_CONFIGS WITH 'flow.deduplicationPolicy' = 'drop'")
    send(project, insert(id=1, v=10), insert(id=3, v=30))
    project.run_once(-signal.SIGABRT, WEIR_FAULT=f"{point}:1:kill")
    go_on(project, insert(id=2, v=20), insert(id=3, v=31))

    assert values(project) == [(1, 1), (2, SECRET), (3, 30)]


def test_a_client_whose_server_dies_is_told_and_statements_keep_their_order(project):
    alter(project, "STATE = PAUSE")
    with serving(project, WEIR_FAULT="files-written:1:kill") as server:
        assert "error" in answer(project, "REPLAY QUARANTINE items SET v = -v WHERE id = 2", status=1)
        assert server.process.wait(60) == -signal.SIGABRT
    project.sql("DISCARD QUARANTINE items")

    assert values(project) == [(1, 1), (2, SECRET), (3, 3)]
    assert quarantined(project, "state") == [("discarded",), ("replayed",)]


@pytest.mark.parametrize(
    ("statement", "point", "rows"),
    [
        ("REPLAY QUARANTINE items SET v = 9", "committed", [(1, 1), (2, 9), (2, SECRET), (3, 9)]),
        ("PURGE items KEY (2)", "purged", [(1, 1)]),
    ],
    ids=["replay", "purge"],
)
def test_an_error_that_passes_is_retried_while_the_statement_waits(project, statement, point, rows):
    with serving(project, WEIR_FAULT=f"{point}:1:error") as server:
        project.sql(statement)
        assert values(project) == rows
    assert "injected" in server.log
