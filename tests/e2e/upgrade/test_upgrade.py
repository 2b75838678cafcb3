"""A lake that an earlier Weir wrote carries on.

`before_journals` is a project as Weir left it before it had journals and table states. That run was killed
when `firsts` had committed the third file and not yet published it.

`with_checksums` has every kind of thing that a lake holds: a plugin and its state, a journal, a
quarantine, a view, a sink, deletion vectors, checkpoints of the log, and a file with checksums of its blocks.
`changes` is paused, and `items` was killed likewise. Never run Weir in these folders themselves.
"""

import shutil
from pathlib import Path

import pytest

from harness.flows import counts, insert, quarantined, send, update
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


def test_a_lake_with_state_of_every_kind_goes_on(project):
    shutil.copytree(Path(__file__).with_name("with_checksums"), project.folder, dirs_exist_ok=True)
    [code] = project.lake.glob("_weir/plugins/*.wasm")
    project.write("plugins/changed_only.wasm", code.read_bytes())
    send(project, update(id=4, customer="b", amount="4.50"), insert(id=8, customer="a", amount="8.50"))
    project.sql("ALTER FLOW changes SET STATE = RESUME; REPLAY QUARANTINE items SET amount = abs(amount)")
    project.run_once()

    def amounts(table, columns):
        return project.rows(table, f"SELECT {columns}::DOUBLE FROM t ORDER BY ALL")

    assert amounts("items", "id, amount") == [(1, 11), (2, 2), (4, 4.5), (5, 5.5), (7, 7.5), (8, 8.5)]
    assert amounts("customers", "name, city, spent") == [("a", "Oslo", 18), ("b", "Rome", 21)]
    assert amounts("cities", "city, items, dearest") == [("Oslo", 3, 8.5), ("Rome", 3, 11)]
    # The plugin remembers the amount of 4.
    assert counts(project, "changes") == (12, 11, 0, 1)
    assert quarantined(project, "row_id, state") == [(2, "replayed")]
    assert [id for (id,) in history(project, "id")] == [1, 2, 3, 4, 5, 1, 2, 3, 7, 2, 4, 8]
    project.sql("UPDATE notes SET note = '' WHERE id < 3")
    same = "SELECT count(*), count(*) FILTER (note = left(md5(id::TEXT), 8)) FROM t"
    assert project.rows("notes", same) == [(4000, 3998)]
