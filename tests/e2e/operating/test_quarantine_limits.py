"""`flow.quarantine.maxRatio` and `flow.quarantine.retention`."""

from e2e.operating.common import (
    APPEND,
    CHECKED,
    EVENTS,
    POSITIVE,
    alter,
    eventually,
    quick_flow,
    replay,
    serving,
    status,
    values,
)
from harness.flows import counts, delete, insert, quarantined, send


def send_mixed(project, good, bad):
    send(project, *(insert(id=1, v=v) for v in [1] * good + [-1] * bad))


def test_a_sync_that_rejects_too_much_fails_the_flow_and_commits_nothing(project):
    project.define(EVENTS + POSITIVE + quick_flow(f"{APPEND} {CHECKED}", {"flow.quarantine.maxRatio": 0.1}))
    send_mixed(project, 900, 0)
    send_mixed(project, 180, 20)
    send_mixed(project, 179, 21)
    for _ in range(2):
        assert "flow.quarantine.maxRatio" in project.run_once(status=1).stderr
        assert (len(values(project)), len(quarantined(project, "id"))) == (1080, 20)
    assert (status(project)["state"], counts(project)) == ("FAILED", (1100, 1080, 20, 0))
    assert replay(project) == (0, 20, 0)

    alter(project, "ADVANCED_CONFIGS WITH 'flow.quarantine.maxRatio' = '0.2'")
    project.run_once()
    assert (status(project)["state"], counts(project)) == ("RUNNING", (1300, 1259, 41, 0))


def test_small_syncs_are_judged_together_also_across_runs(project):
    project.define(EVENTS + POSITIVE + quick_flow(f"{APPEND} {CHECKED}", {"flow.quarantine.maxRatio": 0.1}))
    send_mixed(project, 100, 0)
    project.run_once()
    send_mixed(project, 0, 3)
    project.run_once()
    assert counts(project) == (103, 100, 3, 0)

    for _ in range(10):
        send_mixed(project, 0, 3)
    assert "flow.quarantine.maxRatio" in project.run_once(status=1).stderr
    assert 6 <= len(quarantined(project, "id")) <= 12


def test_retention_removes_the_settled_entries_once_they_are_old_and_never_a_held_one(project):
    project.define(EVENTS + POSITIVE + quick_flow(CHECKED, {"flow.quarantine.retention": "30 days"}))
    send(project, *(insert(id=key, v=-key) for key in range(1, 6)), delete(id=3))
    project.run_once()
    replay(project, "SET v = -v WHERE id = 4")
    project.sql("DISCARD QUARANTINE items WHERE id = 5")
    project.run_once()
    assert len(quarantined(project, "id")) == 5

    with serving(project):
        alter(project, "ADVANCED_CONFIGS WITH 'flow.quarantine.retention' = '1 second'")
        eventually(lambda: quarantined(project, "id, state"), [(1, "held"), (2, "held")])
        send(project, insert(id=1, v=10), insert(id=6, v=-6))
        eventually(lambda: quarantined(project, "id, state"), [(2, "held"), (6, "held")])
        assert replay(project, "SET v = -v") == (2, 0, 0)
    assert values(project) == [(1, 10), (2, 2), (4, 4), (6, 6)]
