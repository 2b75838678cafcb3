"""A flow from files is rebuilt with new logic: from its journal, or by reading the files again."""

import os
import time
from itertools import count
from pathlib import Path

import pytest

from e2e.operating.common import (
    APPEND,
    CHECKED,
    EVENTS,
    alter,
    answer,
    quick_flow,
    refusal,
    replay,
    values,
)
from e2e.operating.rebuilds import (
    BACKFILL,
    CANCEL,
    DEDUPLICATED,
    DOUBLED,
    JOURNAL,
    REBUILD,
    ROW_BY_ROW,
    STAGES,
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
from harness import judge
from harness.delta_log import live_files, second_opinion
from harness.flows import counts, delete, insert, plugin, quarantined, send, source, truncate, update
from harness.journals import history, journals, replayed, shown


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
