"""The journal of a files source, whose events say when they happened."""

import signal
import time

import pytest

from harness.flows import delete, flow, insert, send, source, truncate, update
from harness.journals import history, journals, replayed, shown

JOURNAL = "JOURNAL_ENABLED = 'true'"
EVENTS = source("id BIGINT PRIMARY KEY, amount BIGINT", "debezium-json")


def days_ago(days):
    return int((time.time() - days * 86400) * 1000)


def test_a_files_flow_has_no_journal_unless_it_asks(project):
    project.define(source("id BIGINT") + flow() + flow(JOURNAL, name="kept"))
    send(project, {"id": 1}, {"id": 2})
    project.run_once()

    assert shown(project, "flow, source_table, rows") == [("kept", "inbox", 2)]
    assert history(project, "_sequence, _op, id", "kept") == [(1, "insert", 1), (2, "insert", 2)]


def test_a_malformed_line_goes_through_the_journal_to_the_quarantine_with_its_bytes(project):
    project.define(source("id BIGINT") + flow(f"{JOURNAL} QUARANTINE_ENABLED = 'false'"))
    file = send(project, {"id": 1}, "{broken", {"id": 3})
    project.run_once(status=1)
    assert [(key, bool(flaws)) for key, flaws in history(project, "id, _flaws")] == [
        (1, False),
        (None, True),
        (3, False),
    ]

    file.unlink()
    project.define(source("id BIGINT") + flow(JOURNAL))
    project.run_once()
    assert project.rows("items") == [(1,), (3,)]
    held = project.rows("quarantine.items", "SELECT position, stage, raw FROM t")
    assert held == [("00000.jsonl:2", "decode", b"{broken")]


def test_a_field_that_appears_starts_a_generation(project):
    project.define(source("") + flow(JOURNAL))
    for record in ({"id": 1}, {"id": 2, "colour": "red"}):
        send(project, record)
        project.run_once()

    assert [journal.generation for journal in journals(project)] == [1, 2]
    assert history(project, "_sequence, id, colour") == [(1, 1, None), (2, 2, "red")]


def send_a_long_history(project):
    send(
        project,
        *(insert(days_ago(50), id=key, amount=0) for key in (1, 2, 3, 4)),
        update(days_ago(40), id=1, amount=1),
        update(days_ago(40), id=4, amount=1),
        delete(days_ago(35), id=2),
        update(days_ago(31), id=1, amount=2),
        update(days_ago(29), id=4, amount=2),
        update(days_ago(1), id=4, amount=3),
    )


def sequence(project):
    return [number for (number,) in history(project, "_sequence")]


@pytest.mark.parametrize(
    ("retention", "kept"),
    [(None, [3, 6, 7, 8, 9, 10]), ("7 days", [3, 7, 8, 9, 10]), ("60 days", list(range(1, 11)))],
)
def test_history_older_than_the_retention_folds_to_the_latest_row_of_each_key(project, retention, kept):
    project.define(EVENTS + flow(JOURNAL, retention and {"flow.journalRetention": retention}))
    send_a_long_history(project)
    for _ in range(2):
        project.run_once()

    assert sequence(project) == kept
    assert replayed(project, "id, amount") == project.rows("items") == [(1, 2), (3, 0), (4, 3)]


def test_a_kill_while_folding_loses_nothing(project):
    project.define(EVENTS + flow(JOURNAL, {"flow.journalRetention": "60 days"}))
    send_a_long_history(project)
    project.run_once()
    project.define(EVENTS + flow(JOURNAL))
    project.run_once(status=-signal.SIGABRT, WEIR_FAULT="journal-folding:1:kill")
    assert replayed(project, "id, amount") == [(1, 2), (3, 0), (4, 3)]

    send(project, delete(days_ago(0), id=3))
    project.run_once()
    assert sequence(project) == [3, 6, 7, 8, 9, 10, 11]
    assert replayed(project, "id, amount") == project.rows("items") == [(1, 2), (4, 3)]


def test_folding_does_not_bring_back_what_a_truncate_removed(project):
    project.define(EVENTS + flow(JOURNAL))
    old = days_ago(40)
    send(
        project,
        insert(old, id=1, amount=0),
        insert(old, id=2, amount=0),
        truncate(old),
        insert(old, id=2, amount=1),
    )
    for _ in range(2):
        project.run_once()

    assert replayed(project, "id, amount") == project.rows("items") == [(2, 1)]


def test_folding_does_not_lose_a_late_change_to_an_earlier_one(project):
    project.define(EVENTS + flow(JOURNAL))
    send(project, insert(days_ago(35), id=1, amount=0), update(days_ago(45), id=1, amount=1))
    for _ in range(2):
        project.run_once()

    assert replayed(project, "id, amount") == project.rows("items") == [(1, 1)]


def test_a_journal_without_a_key_does_not_fold(project):
    project.define(source("id BIGINT") + flow(JOURNAL, {"flow.journalRetention": "0 seconds"}))
    send(project, {"id": 1}, {"id": 1})
    for _ in range(2):
        project.run_once()

    assert history(project) == [("insert", 1), ("insert", 1)]


def test_check_warns_of_a_journal_that_keeps_what_a_plugin_masks(project):
    project.add_plugins("mask_email")
    stage = "CREATE TRANSFORMATION masked TYPE = 'PLUGIN' WITH 'plugin' = 'mask_email', 'column' = 'email';"
    project.define(source("id BIGINT, email TEXT") + stage + flow(f"{JOURNAL} TRANSFORMATIONS = ('masked')"))
    send(project, {"id": 1, "email": "ada@example.com"})
    said = project.weir("check").stderr

    assert "journal" in said and "email" in said
