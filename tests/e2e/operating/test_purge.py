"""PURGE leaves no file with a key or its values, and tables that still work."""

import pytest

from e2e.operating.common import (
    APPEND,
    CHECKED,
    POSITIVE,
    alter,
    answer,
    archives,
    quick_flow,
    refusal,
    replay,
    serving,
    traces,
    values,
    wait_for_state,
    wait_for_values,
)
from harness.delta_log import second_opinion
from harness.flows import delete, quarantined, send, source, update
from harness.journals import history, journals

# Both sort last, so that they are in the statistics of their files.
KEY, SECRET = "zz-key-7f3a", "zz-secret-9c1e"
PEOPLE = source("name TEXT PRIMARY KEY, v BIGINT, note TEXT", "debezium-json") + POSITIVE
JOURNALED = f"{CHECKED} JOURNAL_ENABLED = 'true'"
PURGE = f"PURGE items KEY ('{KEY}')"


def person(name=KEY, v=1):
    return update(name=name, v=v, note=SECRET if name == KEY else "plain")


def names(project, table="items"):
    """What DuckDB reads, which delta-rs must read too."""
    found = values(project, table, "name, v")
    assert second_opinion(project.table(table), "SELECT name, v FROM t ORDER BY name, v") == found
    return found


def assert_erased(project):
    assert (traces(project, SECRET), traces(project, KEY)) == ([], [])


def test_the_key_is_gone_from_table_journal_and_quarantine_and_can_come_back(project, feed):
    project.define(PEOPLE + quick_flow(JOURNALED))
    feed(person("a"), person(), person("b"), person("c", -1), "{broken")
    feed(person(v=2), person("b", 2))
    feed(person(v=-3), person(v="undecodable"), person("d", -1))
    assert {it.split("/")[1] for it in traces(project, SECRET)} >= {"public", "_journal", "_quarantine"}

    project.sql(PURGE)
    assert_erased(project)
    assert names(project) == [("a", 1), ("b", 2)]
    (journal,) = journals(project)
    assert history(project, "name") == [("a",), ("b",), ("c",), (None,), ("b",), ("d",)]
    assert second_opinion(project.table(journal.table), "SELECT count(*) FROM t") == [(6,)]
    assert quarantined(project, "record ->> 'name', state") == [("c", "held"), (None, "held"), ("d", "held")]
    assert second_opinion(project.table("quarantine.items"), "SELECT count(*) FROM t") == [(3,)]

    feed(person("a", 5), delete(name="b"), person("c", 5), person(v=5))
    assert replay(project, "SET v = -v WHERE key IS NOT NULL") == (1, 0, 0)
    assert names(project) == [("a", 5), ("c", 5), ("d", 1), (KEY, 5)]


@pytest.mark.parametrize(
    ("clauses", "options"),
    [
        ("TABLE_TYPE = 'COPY_ON_WRITE'", {}),
        ("PARTITION_KEY_FIELDS = ('note')", {}),
        ("", {"flow.softDeletes": "true"}),
        ("TRANSFORMATIONS = ('hashed')", {}),
        (f"{APPEND} PERFORMANCE_PROFILE = 'FASTEST_READ'", {}),
        (APPEND, {"flow.deduplicationPolicy": "drop"}),
    ],
    ids=["copy on write", "partitioned", "soft deletes", "masked key", "append only", "deduplicated"],
)
def test_every_kind_of_table_and_its_archive_forget_a_key_that_was_deleted(project, clauses, options):
    hashed = "CREATE TRANSFORMATION hashed AS SELECT left(name, 1) AS name, v, note FROM input;"
    project.define(PEOPLE + hashed + quick_flow(f"{JOURNALED} {clauses}", options))
    send(project, person("a"), person(), person("b"))
    project.run_once()
    alter(project, "STATE = CLEAN_AND_RESTART")
    send(project, person(v=2))
    send(project, delete(name=KEY))
    project.run_once()
    assert traces(project, SECRET)

    project.sql(PURGE)
    assert_erased(project)
    assert names(project) == names(project, *archives(project)) == [("a", 1), ("b", 1)]
    send(project, person(v=7))
    project.run_once()
    assert values(project, columns="v") == [(1,), (1,), (7,)]


def test_the_checkpoints_of_a_long_log_and_compacted_files_are_erased_too(project):
    project.define(PEOPLE + quick_flow())
    for number in range(105):
        send(project, person(f"n{number:03}"), person(v=number))
    project.run_once()
    assert any("checkpoint" in it for it in traces(project, SECRET))

    project.sql(PURGE)
    assert_erased(project)
    send(project, delete(name="n000"))
    project.run_once()
    assert names(project) == [(f"n{number:03}", 1) for number in range(1, 105)]


def test_an_error_that_quoted_the_row_is_erased_and_a_paused_flow_stays_paused(project):
    project.define(PEOPLE + quick_flow(f"{CHECKED} QUARANTINE_ENABLED = 'false'"))
    send(project, person("a"), person(v=-1))
    with serving(project) as server:
        wait_for_state(project, "FAILED")
        alter(project, "VALIDATIONS = ()")
        wait_for_values(project, [(-1,), (1,)], columns="v")
        alter(project, "STATE = PAUSE")
        logged_before = len(server.log)
        project.sql(PURGE)

        shown = answer(project, "SHOW FLOWS; SHOW FLOW TABLES items; SHOW SYNCS FOR items")
        assert "PAUSED" in shown and KEY not in shown + server.log[logged_before:]
    assert_erased(project)


def test_the_values_of_a_repair_are_erased_with_their_row(project):
    project.define(PEOPLE + quick_flow(JOURNALED))
    send(project, person("a"), update(name=KEY, v=-1))
    project.run_once()
    assert replay(project, f"SET v = 1, note = '{SECRET}' WHERE record ->> 'name' = '{KEY}'") == (1, 0, 0)
    project.sql(PURGE)

    assert_erased(project)
    assert names(project) == [("a", 1)]


def test_a_key_of_several_columns_is_given_in_order_or_by_name(project):
    project.define(source("day DATE, n INT, note TEXT, PRIMARY KEY (day, n)") + quick_flow())
    send(
        project,
        *({"day": f"2024-01-0{day}", "n": n, "note": f"row-{day}-{n}"} for day in (1, 2) for n in (1, 2)),
    )
    project.run_once()
    for wrong in ("('2024-01-01')", "(n = 1)", "(day = 'soon', n = 1)", "('2024-01-01', 1.5)"):
        refusal(project, f"PURGE items KEY {wrong}")
    project.sql("PURGE items KEY ('2024-01-01', 2); PURGE items KEY (N = 1, day = '2024-01-02')")
    project.sql("PURGE items KEY ('2030-01-01', 1)")

    assert values(project, columns="note") == [("row-1-1",), ("row-2-2",)]
    assert traces(project, "row-1-2") == traces(project, "row-2-1") == []


def test_a_key_is_found_under_each_name_that_it_has_had(project):
    renamed = "CREATE TRANSFORMATION renamed AS SELECT name AS who, v, note FROM input;"
    project.define(PEOPLE + renamed + quick_flow(APPEND))
    send(project, person("a"), person())
    project.run_once()
    alter(project, "TRANSFORMATIONS = ('renamed')")
    send(project, person("b"), person())
    project.run_once()
    project.sql(PURGE)
    assert_erased(project)

    alter(project, "ADVANCED_CONFIGS WITH 'flow.deduplicationPolicy' = 'drop'")
    send(project, person("a"), person("b"), person("c"))
    project.run_once()
    assert values(project, columns="coalesce(name, who)") == [("a",), ("b",), ("c",)]


@pytest.mark.parametrize("clauses", [CHECKED, JOURNALED], ids=["no journal", "journal"])
def test_the_original_of_a_row_whose_key_was_repaired_is_erased(project, clauses):
    project.define(PEOPLE + quick_flow(clauses))
    send(project, person("a"), update(name="misspelt", v=-1, note=SECRET))
    project.run_once()
    assert replay(project, f"SET v = 1, name = '{KEY}'") == (1, 0, 0)
    project.sql(PURGE)

    assert_erased(project)


def test_the_archive_of_an_earlier_flow_is_searched_by_the_present_key(project):
    project.define(PEOPLE + quick_flow())
    file = send(project, update(name="a", v=1, note="b"), update(name="b", v=2, note="a"))
    project.run_once()
    alter(project, "STATE = CLEAN_AND_RESTART")
    project.run_once()
    project.sql("DROP FLOW items WITH TABLES")
    file.unlink()
    project.define(PEOPLE + quick_flow("RECORD_KEY_FIELDS = ('note')"))
    project.run_once()
    project.sql("PURGE items KEY ('a')")

    assert names(project, *archives(project)) == [("a", 1)]
