"""ALTER FLOW changes a running flow between two syncs, and for good."""

import shutil
from datetime import datetime
from itertools import pairwise

import pytest

from e2e.operating.common import (
    APPEND,
    CHECKED,
    EVENTS,
    POSITIVE,
    alter,
    described,
    quick_flow,
    refusal,
    serving,
    status,
    values,
    wait_for_state,
    wait_for_values,
)
from harness.flows import counts, insert, quarantined, send, source, update

STAGES = (
    POSITIVE
    + "CREATE TRANSFORMATION doubled AS SELECT id, v * 2 AS v FROM input;"
    + "CREATE TRANSFORMATION raised AS SELECT id, v + 1 AS v FROM input;"
)
WITNESS = quick_flow(name="witness")
DEDUPLICATE = "ADVANCED_CONFIGS WITH 'flow.deduplicationPolicy' = 'drop'"
HOUR = 3_600_000


def test_every_clause_survives_a_kill_and_is_drift_until_the_file_changes(project):
    definitions = EVENTS + STAGES + "CREATE CLUSTER bulk TYPE = 'LOCAL';"
    project.define(definitions + quick_flow(APPEND))
    expected = {
        "SOURCE = 'inbox' WITH 'source.pollIntervalMs' = '30'": ("source.pollIntervalMs", "30"),
        "CLUSTER = 'bulk'": ("cluster", "bulk"),
        "PERFORMANCE_PROFILE = 'FASTEST_READ'": ("performance_profile", "FASTEST_READ"),
        "MIN_SYNC_FREQUENCY_MINS = 0.001": ("min_sync_frequency_mins", "0.001"),
        "TRANSFORMATIONS = ('doubled')": ("transformations", "doubled"),
        "VALIDATIONS = ('positive')": ("validations", "positive"),
        "QUARANTINE_ENABLED = 'false'": ("quarantine_enabled", "false"),
        "ADVANCED_CONFIGS WITH 'flow.batchRows' = '7'": ("flow.batchRows", "7"),
        "STATE = PAUSE": ("state", "PAUSED"),
    }
    with serving(project):
        for clause in expected:
            alter(project, clause)
    shutil.rmtree(project.folder / ".weir")

    send(project, insert(id=1, v=1))
    with serving(project):
        assert described(project).items() >= set(expected.values())
        assert "drift: flow items" in project.weir("plan").stdout
        alter(project, "STATE = RESUME")
        wait_for_values(project, [(1, 2)])

    project.define(definitions + quick_flow(f"{APPEND} TRANSFORMATIONS = ('raised')"))
    send(project, insert(id=2, v=-5))
    project.run_once()
    assert values(project) == [(1, 2), (2, -4)]
    assert "drift" not in project.weir("plan").stdout


def test_a_refused_statement_leaves_a_running_flow_as_it_was(project):
    retyped = "CREATE TRANSFORMATION retyped AS SELECT id, [v] AS v FROM input;"
    project.define(EVENTS + STAGES + retyped + quick_flow("TRANSFORMATIONS = ('doubled')"))
    send(project, insert(id=1, v=1))
    with serving(project):
        wait_for_values(project, [(1, 2)])
        for clause, word in [
            ("STATE = PAUSE SET TRANSFORMATIONS = ()", "one"),
            ("TRANSFORMATIONS = ('raised', 'missing')", "missing"),
            ("TRANSFORMATIONS = ('retyped')", "`v`"),
            ("PERFORMANCE_PROFILE = 'FASTEST_READ'", "append"),
            ("ADVANCED_CONFIGS WITH 'flow.softDeletes' = 'true'", "soft deletes"),
        ]:
            assert word in refusal(project, f"ALTER FLOW items SET {clause}")
        send(project, insert(id=2, v=2))
        wait_for_values(project, [(1, 2), (2, 4)])
        assert (status(project)["state"], status(project)["last_error"]) == ("RUNNING", None)


def test_a_paused_flow_keeps_its_position_through_restarts_while_others_go_on(project):
    project.define(EVENTS + quick_flow(APPEND) + WITNESS)
    send(project, insert(id=1, v=1))
    with serving(project):
        wait_for_values(project, [(1, 1)])
        for _ in range(2):
            alter(project, "STATE = PAUSE")
        send(project, insert(id=2, v=2))
        wait_for_values(project, [(1, 1), (2, 2)], "witness")
        assert (status(project)["state"], values(project)) == ("PAUSED", [(1, 1)])

    send(project, insert(id=3, v=3))
    project.run_once()
    assert (len(values(project, "witness")), values(project)) == (3, [(1, 1)])

    with serving(project):
        alter(project, "MIN_SYNC_FREQUENCY_MINS = 0")
        assert status(project)["state"] == "PAUSED"
        for _ in range(2):
            alter(project, "STATE = RESUME")
        wait_for_values(project, [(1, 1), (2, 2), (3, 3)])
        assert (status(project)["state"], counts(project)) == ("RUNNING", (3, 3, 0, 0))


def test_a_pause_in_a_backlog_returns_once_what_was_read_is_in_the_table(project):
    project.define(EVENTS + quick_flow(APPEND, {"source.maxRowsPerSecond": 50}))
    for file in range(200):
        send(project, *(insert(id=file * 10 + it, v=0) for it in range(10)))
    with serving(project) as server:
        wait_for_values(project, [(True,)], columns="count(*) > 0")
        alter(project, "STATE = PAUSE")
        paused = values(project)
        assert server.stop() == 0
    assert values(project) == paused and counts(project)[0] == len(paused) < 2000

    alter(project, "SOURCE = 'inbox' WITH 'source.maxRowsPerSecond' = ''")
    alter(project, "STATE = RESUME")
    project.run_once()
    assert values(project) == [(key, 0) for key in range(2000)]


def test_stages_apply_to_every_change_after_the_statement_and_to_none_before(project, feed):
    project.define(EVENTS + STAGES + quick_flow())
    feed(insert(id=1, v=-5))
    for key, clause in enumerate(
        [
            "TRANSFORMATIONS = ('DOUBLED', 'Raised')",
            "TRANSFORMATIONS = ('raised', 'doubled')",
            "VALIDATIONS = ('POSITIVE')",
            "TRANSFORMATIONS = ()",
            "VALIDATIONS = ()",
        ],
        2,
    ):
        alter(project, clause)
        feed(insert(id=key, v=-5))

    wait_for_values(project, [(1, -5), (2, -9), (3, -8), (6, -5)])
    assert quarantined(project, "row_id, state") == [(4, "held"), (5, "held")]


def test_without_the_quarantine_a_bad_row_fails_the_flow_until_validations_are_named(project):
    project.define(EVENTS + POSITIVE + quick_flow(CHECKED))
    send(project, insert(id=1, v=-1), insert(id=2, v=2))
    with serving(project):
        wait_for_values(project, [(2, 2)])
        alter(project, "QUARANTINE_ENABLED = 'false'")
        send(project, insert(id=3, v=-3), insert(id=4, v=4))
        wait_for_state(project, "FAILED")
        assert (values(project), quarantined(project, "row_id")) == ([(2, 2)], [(1,)])

        alter(project, CHECKED)
        wait_for_values(project, [(2, 2), (4, 4)])
        wait_for_state(project, "RUNNING")
    assert quarantined(project, "row_id") == [(1,), (3,)]


def test_the_least_time_between_syncs_holds_rows_back_but_no_statement_and_no_stop(project):
    project.define(EVENTS + quick_flow() + WITNESS)
    rows = [(key, 0) for key in range(8)]

    def send_and_see_read(key):
        send(project, insert(id=key, v=0))
        wait_for_values(project, rows[: key + 1], "witness")

    with serving(project) as server:
        alter(project, "MIN_SYNC_FREQUENCY_MINS = 0.01")
        for key in range(3):
            send(project, insert(id=key, v=0))
            wait_for_values(project, rows[: key + 1])
        times = [datetime.fromisoformat(it["committed_at"]) for it in project.sql("SHOW SYNCS FOR items")]
        assert len(times) == 3 and (times[0] - times[2]).total_seconds() > 0.6

        alter(project, "MIN_SYNC_FREQUENCY_MINS = 60")
        for key in (3, 4, 5):
            send_and_see_read(key)
        assert rows[5] not in values(project)
        alter(project, "MIN_SYNC_FREQUENCY_MINS = 0")
        wait_for_values(project, rows[:6])

        alter(project, "MIN_SYNC_FREQUENCY_MINS = 60")
        send_and_see_read(6)
        assert server.stop() == 0
    send(project, insert(id=7, v=0))
    project.run_once()
    assert values(project) == rows
    assert all(a > b for a, b in pairwise(it["sync"] for it in project.sql("SHOW SYNCS FOR items")))


def test_advanced_configs_replace_the_flow_options_and_name_those_removed(project, feed):
    project.define(EVENTS + quick_flow(APPEND, {"flow.deduplicationPolicy": "drop", "flow.batchRows": 5}))
    feed(insert(id=1, v=1), insert(id=1, v=2))
    said = alter(project, "ADVANCED_CONFIGS WITH 'flow.syncIntervalMs' = '1', 'flow.owner' = 'sales'")

    assert all(it in said for it in ("removed", "flow.deduplicationPolicy", "flow.batchRows", "warning"))
    assert {key: value for key, value in described(project).items() if "." in key} == {
        "source.pollIntervalMs": "20",
        "flow.syncIntervalMs": "1",
        "flow.owner": "sales",
    }
    feed(insert(id=1, v=3))
    wait_for_values(project, [(1, 1), (1, 3)])


def test_newly_enabled_deduplication_knows_the_keys_of_the_table_each_time(project, feed):
    project.define(source("id BIGINT, v BIGINT") + quick_flow(f"{APPEND} RECORD_KEY_FIELDS = ('id')"))

    def feed_keys(v, *keys):
        feed(*({"id": key, "v": v} for key in keys))

    feed_keys(1, 1, 1, None)
    alter(project, f"{DEDUPLICATE}, 'flow.syncIntervalMs' = '0'")
    feed_keys(2, 1, 2, None)
    alter(project, "ADVANCED_CONFIGS WITH 'flow.syncIntervalMs' = '0'")
    feed_keys(3, 2, 3)
    alter(project, DEDUPLICATE)
    feed_keys(4, 1, 2, 3, 4)

    wait_for_values(project, [(1, 1), (1, 1), (2, 2), (2, 3), (3, 3), (4, 4), (None, 1), (None, 2)])
    assert counts(project) == (12, 8, 0, 4)


def test_a_new_window_counts_from_the_commit_time_of_the_rows_in_the_table(project):
    project.define(EVENTS + quick_flow(APPEND))
    send(project, insert(0, id=1, v=1), insert(0, id=2, v=1), update(2 * HOUR, id=2, v=2))
    project.run_once()
    alter(project, f"{DEDUPLICATE}, 'flow.deduplicationWindow' = '2 hours'")
    send(project, update(3 * HOUR, id=1, v=3), update(3 * HOUR, id=2, v=3))
    project.run_once()

    assert values(project) == [(1, 1), (1, 3), (2, 1), (2, 2)]


def test_a_new_window_counts_from_the_writing_of_rows_without_a_commit_time(project):
    project.define(source("id BIGINT, v BIGINT") + quick_flow(f"{APPEND} RECORD_KEY_FIELDS = ('id')"))
    send(project, {"id": 1, "v": 1}, {"id": 2, "v": 1})
    project.run_once()
    alter(project, f"{DEDUPLICATE}, 'flow.deduplicationWindow' = '1 hour'")
    send(project, {"id": 1, "v": 2})
    project.run_once()

    assert values(project) == [(1, 1), (2, 1)]


@pytest.mark.parametrize("select", ["v", "id + 1 AS id, v"], ids=["dropped", "changed"])
def test_deduplication_is_refused_once_the_table_has_rows_without_their_key(project, select):
    stage = f"CREATE TRANSFORMATION step AS SELECT {select} FROM input;"
    project.define(EVENTS + stage + quick_flow(f"{APPEND} TRANSFORMATIONS = ('step')"))
    send(project, insert(id=1, v=1))
    project.run_once()

    assert "key" in refusal(project, f"ALTER FLOW items SET {DEDUPLICATE}")


def test_another_source_is_read_from_its_beginning_and_its_rows_join_the_table(project):
    wider = source("id BIGINT PRIMARY KEY, v INT, note TEXT", name="second")
    project.define(EVENTS + wider + quick_flow())
    send(project, insert(id=1, v=1), insert(id=2, v=2))
    send(project, {"id": 2, "v": 20, "note": "again"}, {"id": 3, "v": 30}, to="second")
    joined = [(1, 1, None), (2, 20, "again"), (3, 30, None)]
    with serving(project):
        wait_for_values(project, [(1, 1), (2, 2)])
        alter(project, "SOURCE = 'second'")
        send(project, insert(id=4, v=4))
        wait_for_values(project, joined, columns="*")
    project.run_once()
    assert (project.rows("items"), status(project)["source"]) == (joined, "second")

    alter(project, "SOURCE = 'inbox'")
    project.run_once()
    assert values(project) == [(1, 1), (2, 2), (3, 30), (4, 4)]
