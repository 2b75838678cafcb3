"""A lake that an earlier Weir wrote carries on.

`before_journals` is a project as Weir left it before it had journals and table states. That run was killed
when `firsts` had committed the third file and not yet published it. Never run Weir in the folder itself.
"""

import shutil
from pathlib import Path

import pytest

from harness.flows import counts, quarantined, send
from harness.journals import history, shown


@pytest.fixture
def old(project):
    shutil.copytree(Path(__file__).with_name("before_journals"), project.folder, dirs_exist_ok=True)
    return project


def test_an_old_lake_publishes_what_it_had_committed_and_goes_on(old):
    send(old, {"id": 1, "amount": 12}, {"id": 3, "amount": 30}, {"id": 6, "amount": -6})
    old.run_once()

    assert old.rows("items") == [(1, 12), (2, 21), (3, 30), (4, 40)]
    assert quarantined(old, "id, row_id, state") == [(1, 3, "superseded"), (2, 5, "held"), (3, 6, "held")]
    assert counts(old) == (10, 7, 3, 0)
    assert old.rows("firsts") == [(1, 10), (2, 20), (3, -1), (4, 40), (5, -5), (6, -6)]
    assert counts(old, "firsts") == (10, 6, 0, 4)
    assert [row["state"] for row in old.sql("SHOW FLOW TABLES items")] == ["INCREMENTAL_REPLICATION"]
    assert old.sql("SHOW JOURNALS") == []


def test_a_journal_that_an_old_flow_gains_starts_there_and_is_marked_incomplete(old):
    definitions = (old.folder / "project.sql").read_text()
    old.define(definitions.replace("CREATE FLOW items", "CREATE FLOW items JOURNAL_ENABLED = 'true'"))
    old.run_once()
    send(old, {"id": 1, "amount": 12})
    old.run_once()

    assert old.rows("items") == [(1, 12), (2, 21), (4, 40)]
    assert history(old, "id, amount")[-1] == (1, 12)
    assert shown(old, "history") == [("incomplete",)]
