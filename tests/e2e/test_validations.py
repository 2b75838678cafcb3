"""Validations, their four actions, and the quarantine."""

import json
from datetime import UTC, datetime

import pytest

from harness import judge
from harness.flows import counts, delete, flow, insert, quarantined, send, source, truncate, update


def define(project, *rules, clauses="", select="SELECT * FROM input", options=None):
    """`rules` are the validations, each from its name on."""
    names = ", ".join(f"'{rule.split()[0]}'" for rule in rules)
    project.define(
        source("id BIGINT PRIMARY KEY, v BIGINT, note TEXT", "debezium-json")
        + f"CREATE TRANSFORMATION step AS {select};\n"
        + "".join(f"CREATE VALIDATION {rule};\n" for rule in rules)
        + flow(f"TRANSFORMATIONS = ('step') VALIDATIONS = ({names}) {clauses}", options)
    )


def values(project):
    return project.rows("items", "SELECT id, v FROM t ORDER BY ALL")


def run(project, *events):
    send(project, *events)
    return project.run_once()


@pytest.mark.parametrize(
    ("action", "rows", "held", "totals"),
    [
        ("", [(1, 1), (3, None)], [(2,)], (3, 2, 1, 0)),
        ("ON VIOLATION QUARANTINE", [(1, 1), (3, None)], [(2,)], (3, 2, 1, 0)),
        ("ON VIOLATION DROP", [(1, 1), (3, None)], [], (3, 2, 0, 1)),
        ("ON VIOLATION WARN", [(1, 1), (2, -2), (3, None)], [], (3, 3, 0, 0)),
    ],
)
def test_an_action_decides_where_a_bad_row_goes_and_null_passes(project, action, rows, held, totals):
    define(project, f"positive CHECK (v > 0) {action}")
    done = run(project, insert(id=1, v=1), insert(id=2, v=-2), insert(id=3, v=None))
    assert (values(project), quarantined(project, "row_id"), counts(project)) == (rows, held, totals)
    assert ("`positive`" in done.stderr) == action.endswith("WARN")
    assert ("FROM quarantine.items" in done.stderr) == bool(held)


@pytest.mark.parametrize(
    ("action", "clauses"),
    [("ON VIOLATION FAIL", ""), ("", "QUARANTINE_ENABLED = 'false'")],
    ids=["fail", "off"],
)
def test_a_fatal_row_is_named_and_nothing_past_it_is_committed(project, action, clauses):
    define(project, f"positive CHECK (v > 0) {action}", clauses=clauses)
    run(project, insert(id=1, v=1))
    send(project, insert(id=72, v=-2), insert(id=3, v=3))
    send(project, insert(id=4, v=4))
    for _ in range(2):
        message = project.run_once(status=1).stderr
        assert all(part in message for part in ("positive", "00001.jsonl", '"id":72'))
        assert (values(project), quarantined(project, "id")) == ([(1, 1)], [])
    assert project.sql("SHOW FLOWS")[0]["state"] == "FAILED"

    define(project, "positive CHECK (v > 0) ON VIOLATION DROP", clauses=clauses)
    project.run_once()
    assert values(project) == [(1, 1), (3, 3), (4, 4)]
    assert project.sql("SHOW FLOWS")[0]["state"] == "RUNNING"


@pytest.mark.parametrize("bad", [insert(id=2, v=0), insert(id=2, v="many"), insert(id=None, v=1), "{broken"])
def test_with_quarantine_off_any_bad_row_fails_the_flow(project, bad):
    select = "SELECT id, 10 / v AS v FROM input"
    define(project, "positive CHECK (v > 0)", select=select, clauses="QUARANTINE_ENABLED = 'false'")
    send(project, bad, insert(id=3, v=1))
    assert "00000.jsonl" in project.run_once(status=1).stderr
    assert values(project) == []
    assert not project.table("quarantine.items").exists()


def test_an_entry_has_the_row_as_it_entered_the_flow_and_why_it_is_held(project):
    define(project, "positive CHECK (v > 0)", select="SELECT id, -v AS v FROM input")
    started = datetime.now(UTC)
    run(project, insert(id=1, v=-1), update(id=2, v=2**63 - 1, note='"é"\n'))
    columns = [
        "id",
        "quarantined_at",
        "source_table",
        "position",
        "op",
        "key",
        "stage",
        "rule",
        "reason",
        "record",
        "raw",
        "state",
    ]
    assert list(judge.columns(project.table("quarantine.items")))[: len(columns)] == columns
    (entry,) = (dict(zip(columns, row, strict=True)) for row in quarantined(project, ", ".join(columns)))
    assert started <= entry.pop("quarantined_at") <= datetime.now(UTC)
    assert "00000.jsonl:2" in entry.pop("position")
    assert "v > 0" in entry.pop("reason")
    assert json.loads(entry.pop("record")) == {"id": 2, "v": 2**63 - 1, "note": '"é"\n'}
    assert json.loads(entry.pop("key")) == {"id": 2}
    assert entry == {
        "id": 1,
        "source_table": "inbox",
        "op": "update",
        "stage": "validation",
        "rule": "positive",
        "raw": None,
        "state": "held",
    }
    assert project.sql("SELECT rule, state FROM quarantine.items") == [{"rule": "positive", "state": "held"}]


def test_a_line_that_cannot_be_decoded_is_held_with_its_bytes(project):
    define(project, "positive CHECK (v > 0)")
    run(project, "{broken", insert(id=1, v=1))
    assert quarantined(project, "stage, raw, state") == [("decode", b"{broken", "held")]
    assert values(project) == [(1, 1)]


def test_a_row_that_breaks_several_rules_is_one_entry_that_names_them_all(project):
    define(project, "positive CHECK (v > 0)", "even CHECK (v % 2 = 0)", "small CHECK (v < 100)")
    run(project, insert(id=1, v=-3), insert(id=2, v=2), insert(id=3, v=101))
    assert quarantined(project, "row_id, rule") == [(1, "positive, even"), (3, "even, small")]
    assert counts(project) == (3, 1, 2, 0)


def test_the_gravest_action_wins(project):
    define(
        project,
        "warned CHECK (v < 1) ON VIOLATION WARN",
        "dropped CHECK (v < 2) ON VIOLATION DROP",
        "held CHECK (v < 3)",
    )
    run(project, *(insert(id=it, v=it) for it in range(4)))
    assert (values(project), quarantined(project, "row_id")) == ([(0, 0), (1, 1)], [(3,)])
    assert counts(project) == (4, 2, 1, 1)


@pytest.mark.parametrize("action", ["QUARANTINE", "DROP", "WARN"])
def test_a_check_that_cannot_be_evaluated_quarantines_its_row(project, action):
    define(project, f"ratio CHECK (10 / v > 0) ON VIOLATION {action}")
    run(project, insert(id=1, v=0), insert(id=2, v=2))
    assert values(project) == [(2, 2)]
    assert quarantined(project, "row_id, rule, reason LIKE '%division by zero%'") == [(1, "ratio", True)]


@pytest.mark.parametrize("together", [True, False], ids=["one batch", "two runs"])
@pytest.mark.parametrize(
    ("action", "change", "rows"),
    [
        ("QUARANTINE", update(id=1, v=-1), [(1, 1)]),
        ("DROP", update(id=1, v=-1), []),
        ("QUARANTINE", update(before={"id": 1}, id=2, v=-1), []),
        ("FAIL", delete(id=1, v=-1), []),
    ],
    ids=["held update", "dropped update", "held key change", "delete"],
)
def test_what_a_bad_change_leaves_of_its_key(project, action, change, rows, together):
    define(project, f"positive CHECK (v > 0) ON VIOLATION {action}")
    for events in [[insert(id=1, v=1), change]] if together else [[insert(id=1, v=1)], [change]]:
        run(project, *events)
    assert values(project) == rows


@pytest.mark.parametrize("together", [True, False], ids=["one batch", "two runs"])
def test_a_later_change_supersedes_a_held_entry(project, together):
    define(project, "positive CHECK (v > 0)")
    bad = [insert(id=it, v=-1) for it in range(1, 6)]
    later = [update(id=1, v=1), delete(id=2), update(id=3, v=-2), update(before={"id": 4}, id=9, v=9)]
    for events in [bad + later] if together else [bad, later]:
        run(project, *events)
    superseded = [(it, it, "superseded") for it in range(1, 5)]
    assert quarantined(project, "id, row_id, state") == [*superseded, (5, 5, "held"), (6, 3, "held")]
    run(project, truncate())
    assert quarantined(project, "state") == [("superseded",)] * 6


def test_an_append_only_flow_supersedes_nothing_and_does_not_validate_deletes(project):
    define(project, "positive CHECK (v > 0)", clauses="WRITE_MODE = 'IMMUTABLE'")
    run(project, insert(id=1, v=-1), update(id=1, v=1), delete(id=1, v=-5))
    assert values(project) == [(1, -5), (1, 1)]
    assert quarantined(project, "op, state") == [("insert", "held")]


@pytest.mark.parametrize(
    ("action", "rows"), [("QUARANTINE", [(2, 1), (2, 2)]), ("DROP", [(1, 1), (2, 1), (2, 2)])]
)
def test_a_bad_row_of_an_unnest_holds_its_change_or_is_dropped_alone(project, action, rows):
    select = "SELECT id, unnest([v, v - 1]) AS v FROM input"
    define(project, f"positive CHECK (v > 0) ON VIOLATION {action}", select=select)
    run(project, insert(id=1, v=1), insert(id=2, v=2))
    assert values(project) == rows


def test_a_check_sees_the_output_in_any_case_and_the_metadata(project):
    define(project, "rule CHECK (TOTAL > 0 OR _op = 'insert')", select='SELECT id, v AS "Total" FROM input')
    run(project, insert(id=1, v=-1), update(id=2, v=-1), update(id=3, v=1))
    assert project.rows("items") == [(1, -1), (3, 1)]


@pytest.mark.parametrize(
    ("check", "complaint"),
    [
        ("v + 1", "BOOLEAN"),
        ("sum(v) > 0", "aggregate"),
        ("note <> ''", "note"),
        ("v > (SELECT 1)", "subquery"),
    ],
)
def test_a_check_that_cannot_work_is_refused_before_data_moves(project, check, complaint):
    define(project, f"rule CHECK ({check})", select="SELECT id, v FROM input")
    send(project, insert(id=1, v=1))
    message = project.run_once(status=1).stderr
    assert complaint in message
    assert "project.sql:3:" in message
    assert not project.table("items").exists()
