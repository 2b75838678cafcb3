"""Which version of a key stays: deduplication, precombine and soft deletes."""

import shutil

import pytest

from harness.flows import counts, delete, flow, insert, quarantined, send, source, truncate, update

COLUMNS = "id BIGINT PRIMARY KEY, v BIGINT, note TEXT"
APPEND = "WRITE_MODE = 'IMMUTABLE'"
PRECOMBINE = "PRECOMBINE_KEY_FIELD = 'v'"
DROP = {"flow.deduplicationPolicy": "drop"}
SOFT = {"flow.softDeletes": "true"}
CHANGED_ONLY = {"flow.deduplicationPolicy": "plugin:changed_only", "flow.deduplication.columns": "v"}
HOUR = 3_600_000


@pytest.fixture(params=["one batch", "a run for each change"])
def feed(request, project):
    """Defines a flow and passes changes through it. How they are grouped must not matter."""

    def feed(clauses, options, *events, stages=""):
        project.define(source(COLUMNS, "debezium-json") + stages + flow(clauses, options))
        for number, group in enumerate([events] if request.param == "one batch" else [[it] for it in events]):
            send(project, *group)
            if number % 2:
                shutil.rmtree(project.folder / ".weir/flows", ignore_errors=True)
            project.run_once()

    return feed


def rows(project, columns="id, v"):
    return project.rows("items", f"SELECT {columns} FROM t ORDER BY ALL")


def test_drop_keeps_the_first_row_of_a_key(project, feed):
    feed(APPEND, DROP, insert(id=1, v=1), insert(id=2, v=2), insert(id=1, v=3), insert(id=2, v=2))
    assert rows(project) == [(1, 1), (2, 2)]
    assert counts(project) == (4, 2, 0, 2)


def test_a_quarantined_row_does_not_use_up_its_key(project, feed):
    events = insert(id=1, v=-1), insert(id=1, v=2), insert(id=1, v=3)
    feed(f"{APPEND} VALIDATIONS = ('ok')", DROP, *events, stages="CREATE VALIDATION ok CHECK (v > 0);")
    assert rows(project) == [(1, 2)]
    assert counts(project) == (3, 1, 1, 1)


def test_a_window_runs_from_the_kept_row_by_the_time_of_the_source(project, feed):
    times = [0, HOUR, 2 * HOUR - 1, 2 * HOUR + 1, 3 * HOUR, 5 * HOUR]
    events = (insert(at, id=1, v=number) for number, at in enumerate(times))
    feed(APPEND, DROP | {"flow.deduplicationWindow": "2 hours"}, *events)
    assert rows(project) == [(1, 0), (1, 3), (1, 5)]


def test_a_late_row_counts_as_of_the_latest_time_so_far(project, feed):
    fresh = (insert(24 * HOUR, id=key, v=0) for key in range(2, 7))
    events = insert(0, id=1, v=1), *fresh, insert(60_000, id=1, v=2), insert(60_000, id=2, v=3)
    feed(APPEND, DROP | {"flow.deduplicationWindow": "1 hour"}, *events)
    assert rows(project) == [(1, 1), (1, 2), *((key, 0) for key in range(2, 7))]


def test_the_parts_of_a_key_are_kept_apart(project):
    project.define(source("a TEXT, b TEXT") + flow("RECORD_KEY_FIELDS = ('a', 'b')", DROP))
    pairs = [("", "ab"), ("A", "b"), ("a", "b"), ("ab", ""), ("b", "a")]
    send(project, *({"a": a, "b": b} for a, b in pairs * 2))
    project.run_once()
    assert project.rows("items") == pairs


def test_keys_are_remembered_over_many_syncs_and_a_lost_cache(project):
    project.define(source(COLUMNS) + flow(APPEND, DROP | {"flow.syncIntervalMs": 0}))
    for number in range(20):
        send(project, *({"id": key, "v": number} for key in range(number * 100 + 99, -1, -1)[:300]))
        if number % 10 == 9:
            project.run_once()
            shutil.rmtree(project.folder / ".weir")
    send(project, *({"id": key, "v": -1} for key in range(2000)))
    project.run_once()
    assert rows(project) == [(key, key // 100) for key in range(2000)]


def test_changed_only_drops_a_row_that_equals_the_last_kept_one(project, feed):
    project.add_plugins("changed_only")
    history = [(1, 5), (1, 5), (2, 5), (1, None), (1, None), (1, 5)]
    feed(APPEND, CHANGED_ONLY, *(update(id=key, v=v, note=str(at)) for at, (key, v) in enumerate(history)))
    assert rows(project, "note, id, v") == [("0", 1, 5), ("2", 2, 5), ("3", 1, None), ("5", 1, 5)]
    assert counts(project) == (6, 4, 0, 2)


@pytest.mark.parametrize(
    ("columns", "clauses", "options", "complaint"),
    [
        ("id BIGINT", APPEND, DROP, "key"),
        (COLUMNS, "WRITE_MODE = 'MUTABLE'", DROP, "append-only"),
        (COLUMNS, APPEND, {"flow.deduplicationPolicy": "dorp"}, "drop"),
        (COLUMNS, APPEND, DROP | {"flow.deduplicationWindow": "soon"}, "7 days"),
        (COLUMNS, APPEND, {"flow.deduplicationWindow": "1 day"}, "flow.deduplicationPolicy"),
        (COLUMNS, APPEND, CHANGED_ONLY | {"flow.deduplication.columns": "nope"}, "nope"),
        (COLUMNS, f"{APPEND} {PRECOMBINE}", {}, "mutable"),
        (COLUMNS, "PRECOMBINE_KEY_FIELD = 'noet'", {}, "`note`"),
        (COLUMNS, APPEND, SOFT, "mutable"),
        (f"{COLUMNS}, _deleted BOOLEAN", "", SOFT, "_deleted"),
    ],
)
def test_settings_that_cannot_work_are_refused(project, columns, clauses, options, complaint):
    project.add_plugins("changed_only")
    project.define(source(columns) + flow(clauses, options))
    send(project, {"id": 1})
    assert complaint in project.weir("check", status=1).stderr


def test_the_largest_precombine_value_wins_and_a_tie_goes_to_the_later(project, feed):
    versions = [
        (1, 5, "first"),
        (1, 4, "older"),
        (2, 5, "first"),
        (2, 5, "tie"),
        (3, 9, "first"),
        (3, 10, "newer"),
    ]
    feed(PRECOMBINE, {}, *(update(id=key, v=v, note=note) for key, v, note in versions))
    assert rows(project, "id, note") == [(1, "first"), (2, "tie"), (3, "newer")]


def test_null_ranks_lowest(project, feed):
    versions = [(1, -5), (1, None), (2, None), (2, -5)]
    feed(PRECOMBINE, {}, *(update(id=key, v=v) for key, v in versions))
    assert rows(project) == [(1, -5), (2, -5)]


def test_a_delete_beats_precombine(project, feed):
    feed(
        PRECOMBINE,
        {},
        insert(id=1, v=9),
        delete(id=1, v=1),
        insert(id=2, v=9),
        delete(id=2),
        insert(id=2, v=1),
    )
    assert rows(project) == [(2, 1)]


def test_versions_collapse_only_after_validation(project, feed):
    events = insert(id=1, v=1), update(id=1, v=500), update(id=1, v=2), update(id=1, v=600)
    feed(f"{PRECOMBINE} VALIDATIONS = ('ok')", {}, *events, stages="CREATE VALIDATION ok CHECK (v < 100);")
    assert rows(project) == [(1, 2)]
    assert quarantined(project, "state") == [("superseded",), ("held",)]


MARKS = "id, v, _deleted, epoch_ms(_inserted_at), epoch_ms(_updated_at)"


def test_a_soft_delete_keeps_the_last_values_and_the_times(project, feed):
    events = insert(1, id=1, v=1), update(2, id=1, v=2), delete(3, id=1), delete(4, id=1), delete(5, id=7)
    feed("", SOFT, *events, insert(6, id=2, v=1), update(7, id=2, v=2))
    assert rows(project, MARKS) == [(1, 2, True, 1, 3), (2, 2, False, 6, 7)]


def test_a_key_that_returns_replaces_its_softly_deleted_row(project, feed):
    feed(PRECOMBINE, SOFT, insert(1, id=1, v=9), delete(2, id=1), insert(3, id=1, v=1))
    assert rows(project, MARKS) == [(1, 1, False, 3, 3)]


def test_a_key_change_and_a_truncate_delete_softly(project, feed):
    feed("", SOFT, insert(1, id=1, v=1), update(2, {"id": 1}, id=2, v=2), truncate(3), insert(4, id=3, v=3))
    assert rows(project, MARKS) == [(1, 1, True, 1, 2), (2, 2, True, 2, 3), (3, 3, False, 4, 4)]
