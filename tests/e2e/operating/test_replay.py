"""REPLAY brings held rows back, once and never over a newer state, and DISCARD gives them up."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from e2e.operating.common import (
    APPEND,
    CHECKED,
    EVENTS,
    POSITIVE,
    alter,
    answer,
    quick_flow,
    replay,
    serving,
    status,
    values,
    wait_for_state,
    wait_for_values,
)
from harness.delta_log import second_opinion
from harness.flows import counts, delete, insert, quarantined, send, send_parquet, source, truncate, update
from harness.journals import history

REPAIR = "SET v = -v"


def run(project, *events):
    send(project, *events)
    project.run_once()


def states(project):
    return [state for (state,) in quarantined(project, "state")]


def test_rows_are_picked_repaired_replayed_once_and_discarded(project, feed):
    small = "CREATE VALIDATION small CHECK (v < 100);"
    clauses = "VALIDATIONS = ('positive', 'small') JOURNAL_ENABLED = 'true'"
    project.define(EVENTS + POSITIVE + small + quick_flow(clauses))
    feed(*(insert(id=key, v=v) for key, v in enumerate([1, -2, -300, 400, 500], 1)))

    assert replay(project) == (0, 4, 0)
    assert replay(project, f"{REPAIR} WHERE rule = 'positive'") == (1, 1, 0)
    assert values(project) == [(1, 1), (2, 2)]
    assert quarantined(project, "id, rule, record ->> 'v', state")[1] == (2, "small", "-300", "held")

    assert "2" in answer(project, "DISCARD QUARANTINE items WHERE record ->> 'v' IN ('-300', '500')")
    alter(project, CHECKED)
    assert [replay(project), replay(project)] == [(1, 0, 0), (0, 0, 0)]
    assert values(project) == [(1, 1), (2, 2), (4, 400)]
    assert states(project) == ["replayed", "discarded", "replayed", "discarded"]
    assert counts(project) == (5, 1, 4, 0)
    assert sorted(history(project, "_op, _position, id")[5:]) == [
        ("discard", "00000.jsonl:3", 3),
        ("discard", "00000.jsonl:5", 5),
        ("repair", "00000.jsonl:2", 2),
    ]
    assert history(project, "v")[5] == (2,)

    feed(update(id=2, v=7), delete(id=4), update(id=5, v=5))
    wait_for_values(project, [(1, 1), (2, 7), (5, 5)])
    assert states(project) == ["replayed", "discarded", "replayed", "discarded"]


@pytest.mark.parametrize(
    ("clauses", "options"),
    [
        ("", {}),
        ("TABLE_TYPE = 'COPY_ON_WRITE' PARTITION_KEY_FIELDS = ('v')", {}),
        ("", {"flow.softDeletes": "true"}),
    ],
    ids=["merge on read", "copy on write", "soft deletes"],
)
def test_a_row_replaces_its_last_good_version_and_never_a_newer_state(project, clauses, options):
    project.define(EVENTS + POSITIVE + quick_flow(f"{CHECKED} {clauses}", options))
    run(project, insert(id=9, v=-9), truncate())
    run(project, *(insert(id=key, v=1) for key in range(1, 6)), delete(id=5))
    run(project, *(update(id=key, v=-2) for key in range(1, 7)))
    run(project, update(id=2, v=3), delete(id=3), update(id=4, v=-4), delete(id=6))
    shutil.rmtree(project.folder / ".weir")

    assert replay(project, REPAIR)[:2] == (3, 0)
    present = f"SELECT id, v FROM t {'WHERE NOT _deleted' * bool(options)} ORDER BY id"
    assert project.rows("items", present) == [(1, 2), (2, 3), (4, 4), (5, 2)]
    assert second_opinion(project.table("items"), present) == [(1, 2), (2, 3), (4, 4), (5, 2)]
    entries = quarantined(project, "row_id, state")
    assert [key for key, state in entries if state == "replayed"] == [1, 5, 4]
    assert [key for key, state in entries if state == "superseded"] == [9, 2, 3, 4, 6]


def test_a_row_that_failed_again_is_still_superseded_by_its_key(project):
    project.define(EVENTS + POSITIVE + quick_flow(CHECKED))
    run(project, insert(id=1, v=-1), insert(id=2, v=-2))
    assert replay(project, "SET v = 10 / (v + 1)") == (0, 2, 0)
    assert "zero" in quarantined(project, "reason")[0][0]
    assert quarantined(project, "id, record ->> 'v'") == [(1, "-1"), (2, "-2")]
    run(project, delete(id=1))

    assert replay(project, REPAIR)[0] == 1
    assert (values(project), states(project)) == ([(2, 2)], ["superseded", "replayed"])


def test_a_key_that_weir_could_not_follow_is_superseded_if_the_table_has_it(project):
    project.define(EVENTS + POSITIVE + quick_flow(CHECKED))
    run(project, insert(id=None, v=1), insert(id=None, v=2), insert(id=13, v=-3), insert(id=14, v=-4))
    run(project, insert(id=1, v=100), insert(id=3, v=300))

    assert replay(project, "SET id = abs(v), v = abs(v)") == (2, 0, 2)
    assert values(project) == [(1, 100), (2, 2), (3, 300), (4, 4)]
    assert states(project) == ["superseded", "replayed", "superseded", "replayed"]


def test_a_key_that_a_transformation_makes_is_superseded_if_the_table_has_it(project):
    keyed = "CREATE TRANSFORMATION keyed AS SELECT lower(name) AS code, 100 / v AS v FROM input;"
    clauses = "TRANSFORMATIONS = ('keyed') RECORD_KEY_FIELDS = ('code')"
    project.define(source("name TEXT, v BIGINT") + keyed + quick_flow(clauses))
    run(project, {"name": "A", "v": 0}, {"name": "B", "v": 0}, {"name": "a", "v": 1})

    assert replay(project, "SET v = 50") == (1, 0, 1)
    assert project.rows("items") == [("a", 100), ("b", 2)]


def test_a_replayed_row_competes_by_its_precombine_value(project):
    project.define(EVENTS + POSITIVE + quick_flow(f"{CHECKED} PRECOMBINE_KEY_FIELD = 'v'"))
    run(project, insert(id=1, v=5), insert(id=2, v=5), update(id=1, v=-4), update(id=2, v=-6))
    replay(project, REPAIR)

    assert values(project) == [(1, 5), (2, 6)] and "held" not in states(project)


def test_an_append_only_table_gets_each_row_with_the_facts_of_its_change(project):
    stage = "CREATE TRANSFORMATION origin AS SELECT *, _source_table AS origin, _op AS op FROM input;"
    project.define(EVENTS + POSITIVE + stage + quick_flow(f"{APPEND} {CHECKED} TRANSFORMATIONS = ('origin')"))
    run(project, insert(1000, id=1, v=-1), update(2000, id=1, v=-2), update(3000, id=1, v=3))

    assert replay(project, REPAIR) == (2, 0, 0)
    assert values(project, columns="v, _op, op, origin, _position, epoch_ms(_commit_time)") == [
        (1, "insert", "insert", "inbox", "00000.jsonl:1", 1000),
        (2, "update", "update", "inbox", "00000.jsonl:2", 2000),
        (3, "update", "update", "inbox", "00000.jsonl:3", 3000),
    ]


def test_a_row_that_a_filter_a_drop_or_deduplication_removes_counts_as_replayed(project):
    project.define(
        EVENTS
        + POSITIVE
        + "CREATE TRANSFORMATION filtered AS SELECT * FROM input WHERE v <> 2;"
        + "CREATE VALIDATION dropped CHECK (v <> 3) ON VIOLATION DROP;"
        + quick_flow(
            f"{APPEND} TRANSFORMATIONS = ('filtered') VALIDATIONS = ('positive', 'dropped')",
            {"flow.deduplicationPolicy": "drop"},
        )
    )
    run(project, *(insert(id=key, v=-key) for key in range(1, 5)), insert(id=1, v=10))

    assert replay(project, REPAIR) == (4, 0, 0)
    run(project, insert(id=4, v=40))
    assert (values(project), states(project)) == ([(1, 10), (4, 4)], ["replayed"] * 4)


@pytest.mark.parametrize("change", ["QUARANTINE_ENABLED = 'false'", "VALIDATIONS = ('fatal')"])
def test_a_row_that_would_now_fail_the_flow_stays_held_and_the_flow_goes_on(project, change):
    fatal = "CREATE VALIDATION fatal CHECK (v > 0) ON VIOLATION FAIL;"
    project.define(EVENTS + POSITIVE + fatal + quick_flow(CHECKED))
    run(project, insert(id=1, v=-1))
    alter(project, change)
    project.weir("sql", "REPLAY QUARANTINE items", status=None)
    run(project, insert(id=2, v=2))

    assert (values(project), states(project), status(project)["state"]) == ([(2, 2)], ["held"], "RUNNING")


def test_a_value_that_could_not_be_decoded_is_not_guessed_at(project):
    def define(kind):
        project.define(source(f"id BIGINT PRIMARY KEY, amount DECIMAL(8,2), n {kind}") + quick_flow())

    define("INT")
    run(project, {"id": 1, "amount": "1,5x", "n": 1}, {"id": 2, "amount": 2, "n": 2**40}, "{broken")
    first, _, broken = quarantined(project, "record, raw")
    assert json.loads(first[0]) == {"id": 1, "amount": "1,5x", "n": 1} and broken == (None, b"{broken")

    for attempt in ("", "SET id = id", "SET amount = coalesce(amount, 0), n = coalesce(n, 0)"):
        assert replay(project, attempt) == (0, 3, 0), attempt
    mended = "SET amount = replace(rtrim(_record ->> 'amount', 'x'), ',', '.')"
    assert replay(project, f"{mended} WHERE stage = 'decode'") == (1, 2, 0)

    define("BIGINT")
    project.weir("apply")
    assert replay(project) == (1, 1, 0)
    assert replay(project, "SET id = 3, amount = 3") == (0, 1, 0)
    assert replay(project, "SET id = 3, amount = 3, n = NULL") == (1, 0, 0)
    assert project.rows("items") == [(1, Decimal("1.5"), 1), (2, 2, 2**40), (3, 3, None)]


def test_a_repair_that_does_not_fit_its_column_is_not_rounded(project):
    project.define(source("id BIGINT, v DECIMAL(4,2)") + POSITIVE + quick_flow(CHECKED))
    run(project, {"id": 1, "v": -1})
    for value in ("1.005", "100", "'many'"):
        project.weir("sql", f"REPLAY QUARANTINE items SET v = {value}", status=None)
        assert (values(project), states(project)) == ([], ["held"]), value


def test_a_row_from_before_a_column_was_added_is_replayed_without_it(project):
    project.define(source("") + POSITIVE + quick_flow(CHECKED))
    run(project, {"id": 1, "v": -1}, {"id": 2, "v": -2})
    run(project, {"id": 3, "v": 3.5, "Colour": "red"})

    assert replay(project, f"{REPAIR} WHERE id = 1") == (1, 0, 0)
    assert replay(project, "SET V = -v, colour = 'blue'") == (1, 0, 0)
    assert project.rows("items") == [(1, 1, None), (2, 2, "blue"), (3, Decimal("3.5"), "red")]


MOMENTS = [datetime.min, datetime.max, datetime(1969, 12, 31, 23, 59, 59, 999_999)]
FLOATS = [0.1, -0.0, float("nan"), float("inf"), float("-inf")]
NESTED = pa.struct({"at": pa.timestamp("us"), "raw": pa.binary(), "xs": pa.list_(pa.float64())})
EXTREMES = {
    "flag": (pa.bool_(), [True, False]),
    "tiny": (pa.int8(), [-128, 127]),
    "big": (pa.int64(), [-(2**63), 2**63 - 1, 2**53 + 1]),
    "single": (pa.float32(), [*FLOATS, 1e-45, 3.4028234e38]),
    "double": (pa.float64(), [*FLOATS, 5e-324, 0.30000000000000004, 1.7976931348623157e308]),
    "whole": (pa.decimal128(38, 0), [Decimal("9" * 38), Decimal("-" + "9" * 38)]),
    "fraction": (pa.decimal128(38, 38), [Decimal("0." + "9" * 38), Decimal("-1e-38")]),
    'Odd "name"': (pa.string(), ["", "null", '"\\\n\0', " é🐎 ", '{"a": 1}', "007"]),
    "bytes": (pa.binary(), [b"", b"\0\xff", b"cafe"]),
    "day": (pa.date32(), [date.min, date.max]),
    "local": (pa.timestamp("us"), MOMENTS),
    "instant": (pa.timestamp("us", "UTC"), [it.replace(tzinfo=UTC) for it in MOMENTS]),
    "texts": (pa.list_(pa.string()), [[], [None], ["", "null"]]),
    "grid": (pa.list_(pa.list_(pa.decimal128(5, 2))), [[[], None, [Decimal("-0.05"), None]]]),
    "nested": (NESTED, [{}, {"at": MOMENTS[2], "raw": b"\xff", "xs": FLOATS}]),
    "pairs": (pa.map_(pa.int32(), pa.string()), [[], [(2, "b"), (1, None)]]),
}


@pytest.mark.parametrize("repair", ["", REPAIR], ids=["as they are", "repaired"])
def test_values_of_every_type_survive_exactly(project, repair):
    project.define(source("", "parquet") + POSITIVE + quick_flow(CHECKED) + quick_flow(name="direct"))
    rows = 10
    columns = {name: pa.array((it + [None] * rows)[:rows], kind) for name, (kind, it) in EXTREMES.items()}
    send_parquet(project, {"id": range(rows), "v": [-1] * rows} | columns)
    project.run_once()
    alter(project, "VALIDATIONS = ()")

    assert replay(project, repair) == (rows, 0, 0)
    as_text = "SELECT COLUMNS(* EXCLUDE (v))::TEXT FROM t ORDER BY id"
    assert project.rows("items", as_text) == project.rows("direct", as_text)


def test_a_paused_or_failed_flow_replays_and_discards_and_reads_nothing(project):
    project.define(EVENTS + POSITIVE + quick_flow(CHECKED))
    send(project, insert(id=9, v=9), *(insert(id=key, v=-key) for key in range(1, 5)))
    with serving(project):
        wait_for_values(project, [(9, 9)])
        project.write("inbox/cut.jsonl.gz", b"\x1f\x8b\x08\0\0\0\0\0\0\x03cut off")
        wait_for_state(project, "FAILED")
        assert replay(project, f"{REPAIR} WHERE id = 1") == (1, 0, 0)

        alter(project, "STATE = PAUSE")
        (project.folder / "inbox/cut.jsonl.gz").unlink()
        send(project, insert(id=8, v=8))
        assert replay(project, f"{REPAIR} WHERE id = 2") == (1, 0, 0)
        project.sql("DISCARD QUARANTINE items WHERE id = 3")
    assert replay(project, REPAIR) == (1, 0, 0)

    assert values(project) == [(1, 1), (2, 2), (4, 4), (9, 9)]
    assert status(project)["state"] == "PAUSED"


def test_replays_at_the_same_time_bring_each_row_once(project):
    project.define(EVENTS + POSITIVE + quick_flow(f"{APPEND} {CHECKED}", {"flow.batchRows": 16}))
    run(project, *(insert(id=key, v=-key) for key in range(1, 101)))
    with serving(project), ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(lambda _: replay(project, REPAIR), range(3)))

    assert sorted(answers) == [(0, 0, 0), (0, 0, 0), (100, 0, 0)]
    assert values(project) == [(key, key) for key in range(1, 101)]
