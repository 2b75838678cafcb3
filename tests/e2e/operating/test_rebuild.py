"""A flow from files is rebuilt with new logic: from its journal, or by reading the files again."""

import os
import shutil
import signal
import time
from itertools import count, groupby
from pathlib import Path

import pytest

from e2e.operating.common import (
    APPEND,
    CHECKED,
    EVENTS,
    POSITIVE,
    alter,
    answer,
    described,
    eventually,
    quick_flow,
    refusal,
    replay,
    serving,
    status,
    values,
    wait_for_state,
    wait_for_values,
)
from harness import judge
from harness.delta_log import commits, live_files, second_opinion
from harness.flows import counts, delete, insert, plugin, quarantined, send, source, truncate, update
from harness.journals import history, journals, replayed, shown

JOURNAL = "JOURNAL_ENABLED = 'true'"
STAGES = f"""{POSITIVE}
CREATE VALIDATION small CHECK (v < 10);
CREATE VALIDATION fatal CHECK (v <> 3) ON VIOLATION FAIL;
CREATE TRANSFORMATION large AS SELECT * FROM input WHERE v > 2;
CREATE TRANSFORMATION doubled AS SELECT id, v * 2 AS v FROM input;
CREATE TRANSFORMATION tripled AS SELECT id, v * 3 AS v FROM input;
"""
DOUBLED, TRIPLED = "TRANSFORMATIONS = ('doubled')", "TRANSFORMATIONS = ('tripled')"
BACKFILL = "WITH 'backfill' = 'true'"
REBUILD, CANCEL = "ALTER FLOW items REBUILD", "CANCEL REBUILD items"
TOTAL = "CREATE MATERIALIZED VIEW total AS SELECT count(*) AS n, sum(v) AS v FROM items;\n"
DEDUPLICATED = {"flow.deduplicationPolicy": "drop"}
ROW_BY_ROW = {"flow.batchRows": 1}


@pytest.fixture(params=["journal", "source"])
def way(request):
    return request.param


def define(project, way, clauses="", options=None, also="", inbox=EVENTS):
    project.define(inbox + STAGES + also + quick_flow(f"{clauses} {JOURNAL * (way == 'journal')}", options))


def load(project, *events):
    file = send(project, *events)
    project.run_once()
    return file


def load_numbers(project, last=4):
    """Each row has its id as `v`, and a file of its own."""
    files = [send(project, insert(id=key, v=key)) for key in range(1, last + 1)]
    project.run_once()
    return files


def numbers(factor=1, last=4):
    return [(key, key * factor) for key in range(1, last + 1)]


def backfilling(clause):
    return f"ALTER FLOW items SET {clause} {BACKFILL}"


def backfill(project, clause):
    said = answer(project, backfilling(clause))
    project.run_once()
    return said


def interrupt(project, way):
    """Kills a run when its rebuild has committed a part."""
    point = "rebuilding" if way == "journal" else "committed"
    project.run_once(-signal.SIGABRT, WEIR_FAULT=f"{point}:2:kill")


def rebuilds(project):
    return project.sql("SHOW REBUILDS")


def last_version(project, table="items"):
    return len(commits(project.table(table))) - 1


def seen_since(project, version, table="items", columns="id, v"):
    """What readers could see from that version on, without repeats."""
    scan = (
        f"SELECT {columns} FROM delta_scan({judge.literal(project.table(table))}, version = ?) ORDER BY ALL"
    )
    versions = range(version, last_version(project, table) + 1)
    seen = (judge.connection().execute(scan.replace("?", str(it))).fetchall() for it in versions)
    return [rows for rows, _ in groupby(seen)]


def held(project):
    return sorted(key for key, state in quarantined(project, "row_id, state") if state == "held")


def test_a_backfill_brings_back_what_a_filter_dropped_in_one_commit_and_views_follow(project, way):
    define(project, way, "TRANSFORMATIONS = ('large')", ROW_BY_ROW, TOTAL)
    load_numbers(project)
    load(project, update(id=3, v=30), delete(id=4), update(id=1, v=2))
    since, view_since = last_version(project), last_version(project, "total")

    assert f"from its {way}" in answer(project, backfilling(DOUBLED))
    (rebuild,) = rebuilds(project)
    assert [rebuild[it] for it in ("name", "kind", "from", "error")] == ["items", "flow", way, None]
    project.run_once()

    assert seen_since(project, since) == [[(3, 30)], [(1, 4), (2, 4), (3, 60)]]
    assert seen_since(project, view_since, "total", "n, v") == [[(1, 30)], [(3, 68)]]
    assert (rebuilds(project), counts(project)) == ([], (7, 7, 0, 0))
    load(project, update(id=2, v=5), delete(id=1))
    assert second_opinion(project.table("items"), "SELECT * FROM t ORDER BY id") == [(2, 10), (3, 60)]
    assert project.rows("total") == [(2, 70)]
    assert sorted(it.name for it in project.lake.glob("public/*")) == ["items", "total"]


def test_a_backfill_of_validations_supersedes_held_rows_and_holds_those_that_now_fail(project, way):
    define(project, way, CHECKED)
    load(project, insert(id=1, v=1), insert(id=2, v=-2), insert(id=3, v=30), update(id=1, v=10), "{broken")
    backfill(project, "VALIDATIONS = ('small')")

    assert values(project) == [(1, 1), (2, -2)]
    entries = quarantined(project, "id, row_id, state")
    assert [it[0] for it in entries] == [1, 2, 3, 4, 5]
    assert {it[1:] for it in entries[:2]} == {(2, "superseded"), (None, "superseded")}
    assert {it[1:] for it in entries[2:]} == {(3, "held"), (1, "held"), (None, "held")}
    assert counts(project) == (5, 2, 3, 0)
    load(project, update(id=3, v=3))
    assert replay(project, "SET v = 9 WHERE stage = 'validation'") == (1, 0, 0)
    assert values(project) == [(1, 9), (2, -2), (3, 3)]


def test_a_backfill_may_leave_no_rows_and_the_next_brings_all_back(project, way):
    define(project, way, also=TOTAL)
    load_numbers(project, 2)
    backfill(project, "TRANSFORMATIONS = ('large')")
    assert (values(project), project.rows("total")) == ([], [(0, None)])
    backfill(project, "TRANSFORMATIONS = ()")
    assert (values(project), project.rows("total")) == (numbers(last=2), [(2, 3)])


def test_without_backfill_the_rows_so_far_stay(project):
    define(project, "journal")
    load_numbers(project, 1)
    alter(project, f"{DOUBLED} WITH 'backfill' = 'false'")
    assert rebuilds(project) == []
    load(project, insert(id=2, v=2))
    assert values(project) == [(1, 1), (2, 4)]


def test_a_flow_that_has_read_nothing_can_be_backfilled(project, way):
    define(project, way)
    send(project, insert(id=1, v=1))
    project.weir("apply")
    backfill(project, DOUBLED)
    assert (values(project), rebuilds(project)) == ([(1, 2)], [])


def test_plan_names_the_rebuild_that_a_replaced_transformation_needs(project, way):
    define(project, way, DOUBLED)
    load_numbers(project)
    text = (project.folder / "project.sql").read_text()
    project.define(text.replace("v * 3", "v * 30"))
    assert "rebuild" not in project.weir("plan").stdout.lower()
    project.define(text.replace("v * 2", "v * 20"))
    assert REBUILD in project.weir("plan").stdout
    project.run_once()
    assert (values(project), rebuilds(project)) == (numbers(2), [])

    project.sql(REBUILD)
    project.run_once()
    assert values(project) == numbers(20)
    project.define(text.replace("v * 2", "v * 20").replace(DOUBLED, TRIPLED))
    assert REBUILD in project.weir("plan").stdout


def test_a_rebuild_applies_a_replaced_plugin_to_all_rows(project):
    project.add_plugins("mask_email")
    masking = plugin("TRANSFORMATION", "mask_email")
    inbox = source("id BIGINT, email TEXT")
    define(project, "journal", "TRANSFORMATIONS = ('mask_email')", also=masking, inbox=inbox)
    load(project, {"id": 1, "email": "ada@b.c"})
    assert project.rows("items") == [(1, "a***@b.c")]

    project.write("plugins/mask_email.wasm", Path(os.environ["WEIR_FIXTURES"], "echo.wasm").read_bytes())
    planned = project.weir("plan").stdout
    project.sql(REBUILD)
    project.run_once()
    assert project.rows("items") == [(1, "ada@b.c")]
    assert REBUILD in planned


def test_a_journal_needs_no_files_and_is_left_as_it_was(project):
    define(project, "journal")
    load_numbers(project)
    before = history(project, "_sequence, _op, id, v")
    (project.folder / "inbox").rename(project.folder / "away")
    project.sql(backfilling(DOUBLED))
    project.run_once(status=None)

    assert (values(project), rebuilds(project)) == (numbers(2), [])
    assert history(project, "_sequence, _op, id, v") == before
    (project.folder / "away").rename(project.folder / "inbox")
    load(project, insert(id=5, v=5))
    assert (values(project), counts(project)[0]) == (numbers(2, 5), 5)


def test_reading_again_completes_a_journal_that_began_late(project):
    define(project, "source")
    files = load_numbers(project, 2)
    define(project, "journal")
    load(project, insert(id=3, v=3))
    project.sql(REBUILD)
    interrupt(project, "source")
    project.sql(CANCEL)
    cancelled = shown(project, "history")
    assert "from its source" in backfill(project, DOUBLED)
    assert replayed(project, "id, v") == numbers(last=3)
    assert shown(project, "history")[-1] == ("complete",)

    files[0].unlink()
    assert "from its journal" in backfill(project, TRIPLED)
    assert values(project) == numbers(3, 3)
    assert ("complete",) not in cancelled


def test_without_its_history_a_rebuild_is_refused_with_both_reasons(project):
    define(project, "source")
    first, second = load_numbers(project, 2)
    project.write(f"inbox/{first.name}", first.read_text() * 2)
    said = refusal(project, backfilling(DOUBLED))
    assert "has no journal" in said and "1 of the 2 file(s)" in said and "CLEAN_AND_RESTART" in said
    second.unlink()
    assert "2 of the 2 file(s)" in refusal(project, REBUILD)
    assert (values(project), rebuilds(project)) == (numbers(last=2), [])


def test_a_journal_that_was_truncated_or_is_turned_off_does_not_count(project):
    define(project, "journal", also=quick_flow(JOURNAL, name="other"))
    first, _ = load_numbers(project, 2)
    project.sql(f"TRUNCATE JOURNAL {journals(project)[0].name}")
    define(project, "journal", also=quick_flow(name="other"))
    load(project, insert(id=3, v=3))
    first.unlink()

    assert "is incomplete" in refusal(project, REBUILD)
    assert "journal" in refusal(project, "ALTER FLOW other REBUILD")


def test_a_journal_that_was_off_for_a_while_does_not_count(project):
    for key, way in enumerate(["journal", "source", "journal"], 1):
        define(project, way)
        load(project, insert(id=key, v=key))
    backfill(project, DOUBLED)
    assert values(project) == numbers(2, 3)


def test_a_folded_journal_rebuilds_a_mutable_table_and_no_history(project):
    folding = {"flow.journalRetention": "0 seconds"}
    others = quick_flow(f"{JOURNAL} {APPEND}", folding, name="log")
    others += quick_flow(JOURNAL, folding | {"flow.softDeletes": "true"}, name="soft")
    define(project, "journal", options=folding, also=others)
    file = load(project, insert(id=1, v=1), update(id=1, v=5), insert(id=2, v=2), delete(id=2))
    project.run_once()
    file.unlink()

    assert all("is folded" in refusal(project, f"ALTER FLOW {it} REBUILD") for it in ("log", "soft"))
    backfill(project, DOUBLED)
    assert values(project) == [(1, 10)]


def test_a_folded_journal_keeps_what_precombine_and_a_discard_kept(project):
    folding = {"flow.journalRetention": "0 seconds"}
    latest = quick_flow(f"{JOURNAL} PRECOMBINE_KEY_FIELD = 'v'", folding, name="latest")
    define(project, "journal", CHECKED, folding, latest)
    load(project, insert(id=1, v=5), update(id=1, v=-1), insert(id=2, v=2), update(id=2, v=-2))
    project.sql("DISCARD QUARANTINE items WHERE record ->> 'id' = '1'")
    project.run_once()
    project.sql(f"{REBUILD}; ALTER FLOW latest REBUILD")
    project.run_once()

    assert [values(project, it) for it in ("items", "latest")] == [[(1, 5), (2, 2)]] * 2


def test_a_folded_journal_keeps_the_last_good_row_also_when_later_entries_have_expired(project):
    define(project, "journal", CHECKED)
    load(project, insert(id=1, v=5), update(id=1, v=-1), update(id=1, v=-2))
    project.sql("DISCARD QUARANTINE items")
    expiring = {"flow.quarantine.retention": "0 seconds"}
    for options in (expiring, expiring | {"flow.journalRetention": "0 seconds"}):
        define(project, "journal", CHECKED, options)
        load(project, update(id=2, v=2))
    project.sql(REBUILD)
    project.run_once()
    assert values(project) == [(1, 5), (2, 2)]


def test_a_table_with_rows_of_an_earlier_source_is_refused(project):
    define(project, "journal", also=source("id BIGINT PRIMARY KEY, v BIGINT", "debezium-json", "second"))
    load_numbers(project, 1)
    send(project, insert(id=2, v=2), to="second")
    alter(project, "SOURCE = 'second'")
    project.run_once()
    assert "earlier source" in refusal(project, backfilling(DOUBLED))


def test_a_backfill_that_cannot_work_is_refused_and_names_the_view_that_it_would_break(project):
    stages = """CREATE TRANSFORMATION renamed AS SELECT id, v AS w FROM input;
        CREATE TRANSFORMATION worded AS SELECT id, [v] AS v FROM input;
        CREATE TRANSFORMATION unknown AS SELECT id, nope FROM input;"""
    define(project, "journal", also=stages + TOTAL)
    load_numbers(project)
    for statement, expected in [
        (backfilling("TRANSFORMATIONS = ('renamed')"), "total"),
        (backfilling("TRANSFORMATIONS = ('worded')"), "total"),
        (backfilling("TRANSFORMATIONS = ('unknown')"), "nope"),
        (backfilling("TRANSFORMATIONS = ('missing')"), "missing"),
        (backfilling("MIN_SYNC_FREQUENCY_MINS = 1"), "WITH"),
        (f"ALTER FLOW items SET {DOUBLED} WITH 'backfill' = 'maybe'", "backfill"),
        ("ALTER FLOW itmes REBUILD", "itmes"),
        (CANCEL, "not being rebuilt"),
    ]:
        assert expected in refusal(project, statement)
    assert rebuilds(project) == []


def test_every_kind_of_table_is_rebuilt_as_a_new_flow_would_write_it(project, way):
    kinds = {
        "mutable": ("", {}),
        "log": (APPEND, {}),
        "soft": ("", {"flow.softDeletes": "true"}),
        "parted": ("PARTITION_KEY_FIELDS = ('v') TABLE_TYPE = 'COPY_ON_WRITE'", {}),
        "latest": ("PRECOMBINE_KEY_FIELD = 'v'", {}),
        "unique": (APPEND, DEDUPLICATED),
    }
    flows = (
        quick_flow(f"{clauses} {JOURNAL * (way == 'journal')}", options, name=f"old_{name}")
        + quick_flow(f"{clauses} {DOUBLED}", options, name=f"new_{name}")
        for name, (clauses, options) in kinds.items()
    )
    project.define(EVENTS + STAGES + "".join(flows))
    at = count(int(time.time() - 60) * 1000, 1000).__next__
    send(project, insert(at(), id=9, v=9), truncate(at()), *(insert(at(), id=it, v=it) for it in (1, 2, 3)))
    load(project, update(at(), id=3, v=1), delete(at(), id=2), update(at(), {"id": 1, "v": 1}, id=4, v=7))
    project.sql(";".join(f"ALTER FLOW old_{it} SET {DOUBLED} {BACKFILL}" for it in kinds))
    load(project, update(at(), id=4, v=2), insert(at(), id=2, v=5))

    for name in kinds:
        assert project.rows(f"old_{name}") == project.rows(f"new_{name}") != [], name
    assert {it["partitionValues"]["v"] for it in live_files(project.table("old_parted"))} == {"2", "4", "10"}


def test_the_table_gets_exactly_the_new_columns_and_stored_key(project):
    stages = """CREATE TRANSFORMATION worded AS SELECT 'x' AS tag, id, CAST(v AS TEXT) AS v FROM input;
        CREATE TRANSFORMATION renamed AS SELECT id AS code, CAST(v AS INT) AS v FROM input;
        CREATE TRANSFORMATION keyless AS SELECT v FROM input;"""
    define(project, "journal", also=stages + "CREATE MATERIALIZED VIEW copy AS SELECT v FROM items;")
    load_numbers(project, 2)
    for v, (names, columns) in enumerate(
        [
            ("'worded'", {"tag": "VARCHAR", "id": "BIGINT", "v": "VARCHAR"}),
            ("'renamed'", {"code": "BIGINT", "v": "INTEGER"}),
            ("'keyless'", {"v": "BIGINT", "_key": None}),
            ("", {"id": "BIGINT", "v": "BIGINT"}),
        ],
        3,
    ):
        backfill(project, f"TRANSFORMATIONS = ({names})")
        load(project, update(id=2, v=v))
        found = judge.columns(project.table("items"))
        assert [(name, columns.get(name) and kind) for name, kind in found.items()] == list(columns.items())
        assert values(project, columns="v::INT") == values(project, "copy", "v::INT") == [(1,), (v,)]


def test_columns_that_appeared_along_the_way_are_all_rebuilt(project, way):
    scaled = "CREATE TRANSFORMATION scaled AS SELECT id, v * 2 AS v, upper(colour) AS colour FROM input;"
    define(project, way, also=scaled, inbox=source(""))
    load(project, {"id": 1, "v": 1})
    load(project, {"id": 2, "v": 2.5, "colour": "red"})
    backfill(project, "TRANSFORMATIONS = ('scaled')")
    assert project.rows("items") == [(1, 2, None), (2, 5, "RED")]


def test_a_column_that_the_source_gained_later_can_be_used_for_all_rows(project, way):
    define(project, way)
    load(project, insert(id=1, v=1))
    project.sql("ALTER SOURCE inbox ADD COLUMN colour")
    load(project, insert(id=2, v=2, colour="red"))
    project.sql("CREATE TRANSFORMATION loud AS SELECT id, upper(colour) AS colour FROM input")
    backfill(project, "TRANSFORMATIONS = ('loud')")
    assert project.rows("items") == [(1, None), (2, "RED")]


def test_the_state_of_plugins_and_deduplication_starts_empty_and_comes_back_with_a_cancel(project, way):
    project.add_plugins("running_total")
    running = plugin("TRANSFORMATION", "running_total", key="id", column="v")
    unique = quick_flow(f"{APPEND} {JOURNAL * (way == 'journal')}", DEDUPLICATED | ROW_BY_ROW, name="unique")
    define(project, way, "TRANSFORMATIONS = ('running_total')", ROW_BY_ROW, running + unique)
    for key, v in [(1, 1), (1, 3), (2, 2), (3, 3)]:
        send(project, update(id=key, v=v))
    project.run_once()
    project.sql(f"{REBUILD}; ALTER FLOW unique SET TRANSFORMATIONS = ('large') {BACKFILL}")
    load(project, update(id=1, v=10), update(id=2, v=20))
    assert values(project, columns="id, total") == [(1, 14), (2, 22), (3, 3)]
    assert values(project, "unique") == [(1, 3), (2, 20), (3, 3)]

    project.sql(f"{REBUILD}; ALTER FLOW unique SET TRANSFORMATIONS = () {BACKFILL}")
    interrupt(project, way)
    project.sql(f"{CANCEL}; CANCEL REBUILD unique")
    load(project, update(id=3, v=30), update(id=1, v=100))
    assert values(project, columns="id, total") == [(1, 114), (2, 22), (3, 33)]
    assert values(project, "unique") == [(1, 3), (2, 20), (3, 3)]


@pytest.mark.parametrize("mode", ["", APPEND], ids=["mutable", "append only"])
def test_the_journal_honours_repairs_and_discards_through_every_rebuild(project, mode):
    define(project, "journal", f"{CHECKED} {mode}")
    bad = [insert(id=2, v=-2), insert(id=3, v=-3), insert(id=4, v=-4), insert(id=5, v="five"), "{broken"]
    load(project, insert(id=1, v=1), *bad)
    assert replay(project, "SET v = id * 3 WHERE record ->> 'id' IN ('2', '5')") == (2, 0, 0)
    project.sql("DISCARD QUARANTINE items WHERE record IS NULL OR record ->> 'id' = '3'")

    backfill(project, "VALIDATIONS = ('small')")
    assert (values(project), held(project)) == ([(1, 1), (2, 6), (4, -4)], [5])
    assert replay(project, "SET v = v - 10") == (1, 0, 0)
    backfill(project, DOUBLED)
    assert (values(project), held(project)) == ([(1, 2), (4, -8)], [2, 5])
    project.sql("DISCARD QUARANTINE items WHERE record ->> 'id' = '2'")
    backfill(project, "VALIDATIONS = ()")
    assert (values(project), held(project)) == ([(1, 2), (4, -8), (5, 10)], [])
    assert not mode or values(project, columns="DISTINCT _op") == [("insert",)]


def test_a_row_that_was_replayed_unchanged_is_rebuilt_once(project):
    define(project, "journal", f"{CHECKED} {APPEND}")
    load(project, insert(id=1, v=-1), insert(id=2, v=2))
    alter(project, "VALIDATIONS = ()")
    assert replay(project) == (1, 0, 0)
    backfill(project, DOUBLED)
    assert values(project) == [(1, -2), (2, 4)]


def test_a_row_that_was_replayed_after_its_column_was_widened_stays(project):
    define(project, "journal", inbox=source("id BIGINT, v INT"))
    load(project, {"id": 1, "v": 5_000_000_000})
    define(project, "journal", inbox=source("id BIGINT, v BIGINT"))
    project.run_once()
    assert replay(project) == (1, 0, 0)
    backfill(project, DOUBLED)
    assert (values(project), held(project)) == ([(1, 10_000_000_000)], [])


def test_a_repaired_row_counts_as_of_its_repair(project):
    define(project, "journal", f"{CHECKED} {APPEND}", DEDUPLICATED)
    load(project, insert(id=1, v=-1), insert(id=1, v=-5))
    assert replay(project, "SET v = 1 WHERE id = 1") == (1, 0, 0)
    backfill(project, "VALIDATIONS = ()")
    assert values(project) == [(1, -5)]


def test_a_purged_key_does_not_come_back_from_the_journal(project):
    define(project, "journal", APPEND)
    load_numbers(project, 3)
    project.sql("PURGE items KEY (3)")
    assert "from its journal" in backfill(project, DOUBLED)
    assert values(project) == numbers(2, 2)


def test_lookups_work_in_a_rebuild_and_into_a_rebuilt_table(project):
    joined = """CREATE TRANSFORMATION joined AS
        SELECT o.id, i.v FROM input o LEFT JOIN items i ON i.id = o.id;"""
    other = quick_flow(f"TRANSFORMATIONS = ('joined') {JOURNAL}", name="other")
    define(project, "source", also=joined + other)
    load_numbers(project)
    project.sql(f"{backfilling(DOUBLED)}; ALTER FLOW other REBUILD")
    project.run_once()
    assert values(project, "other") == numbers(2)
    project.sql("CREATE TRANSFORMATION renamed AS SELECT id, v AS w FROM input")
    assert "other" in refusal(project, backfilling("TRANSFORMATIONS = ('renamed')"))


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
