"""Plugins in flows: what they may do, and that a bad one costs only its row or its flow."""

import shutil
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from harness import judge
from harness.delta_log import second_opinion
from harness.flows import (
    counts,
    delete,
    flow,
    insert,
    plugin,
    quarantined,
    send,
    send_parquet,
    source,
    update,
)
from harness.project import Project, wait_until

TRANSFORM, RULE = "TRANSFORMATION", "VALIDATION"
NUMBERS = "id BIGINT, v BIGINT"
SHORT_LIMIT = {"WEIR_PLUGIN_TIMEOUT_MS": "1000"}


@pytest.fixture(scope="module")
def machine_code(tmp_path_factory):
    return tmp_path_factory.mktemp("machine-code")


@pytest.fixture
def project(tmp_path, machine_code):
    """The projects share their compiled plugins."""
    project = Project(tmp_path / "project")
    (project.folder / ".weir").mkdir()
    (project.folder / ".weir/plugins").symlink_to(machine_code)
    return project


def define(project, kind, name, columns=NUMBERS, reads="jsonl", batch_rows=8192, more="", **options):
    project.add_plugins(name)
    stage = plugin(kind, name, **options)
    project.define(
        source(columns, reads) + stage + flow(f"{kind}S = ('{name}')", {"flow.batchRows": batch_rows}) + more
    )


def send_values(project, *values):
    send(project, *({"id": number, "v": value} for number, value in enumerate(values, 1)))


def test_mask_email_keeps_one_letter_and_the_domain(project):
    define(project, TRANSFORM, "mask_email", "id BIGINT, v TEXT", column="V")
    send_values(project, "ada@example.com", None, "élise@example.fr", "no address here")
    project.run_once()
    assert project.rows("items")[:3] == [(1, "a***@example.com"), (2, None), (3, "é***@example.fr")]
    assert "address" not in str(project.rows("items"))


def test_a_masked_key_still_finds_its_rows(project):
    define(project, TRANSFORM, "mask_email", "email TEXT PRIMARY KEY, v INT", "debezium-json", column="email")
    send(project, *(insert(email=f"{name}@example.com", v=len(name)) for name in ("al", "ada", "alan")))
    project.run_once()
    send(project, delete(email="al@example.com"), update(email="ada@example.com", v=9))
    project.run_once()
    assert project.rows("items", "SELECT v, email FROM t ORDER BY v") == [
        (it, "a***@example.com") for it in (4, 9)
    ]
    assert list(judge.columns(project.table("items"))) == ["email", "v", "_key"]


def test_luhn_holds_bad_card_numbers_without_repeating_them(project):
    define(project, RULE, "luhn", "id BIGINT, v TEXT", column="v")
    send_values(project, "4111111111111111", "4111111111111112", None, "79927398713", "card")
    project.run_once()
    assert project.rows("items", "SELECT id FROM t ORDER BY id") == [(1,), (3,), (4,)]
    assert quarantined(project, "row_id, stage, rule, reason LIKE '%4111%'") == [
        (it, "validation", "luhn", False) for it in (2, 5)
    ]


POINT = pa.struct([("x", pa.int32()), ("tags", pa.list_(pa.string()))])
EVERY_TYPE = {
    "flag": (pa.bool_(), [True, False]),
    "tiny": (pa.int8(), [-128, 127]),
    "small": (pa.int16(), [-(2**15), 2**15 - 1]),
    "medium": (pa.int32(), [-(2**31), 2**31 - 1]),
    "large": (pa.int64(), [-(2**63), 2**63 - 1]),
    "single": (pa.float32(), [0.5, float("-inf")]),
    "double": (pa.float64(), [5e-324, 1.7976931348623157e308]),
    "price": (pa.decimal128(5, 2), [Decimal("-999.99"), Decimal("0.01")]),
    "wide": (pa.decimal128(38, 10), [Decimal("9" * 28 + "." + "9" * 10), Decimal("-1e-10")]),
    "text": (pa.string(), ["", "é\0🙂"]),
    "bytes": (pa.binary(), [b"", b"\xff\0"]),
    "day": (pa.date32(), [date(1, 1, 1), date(9999, 12, 31)]),
    "local": (pa.timestamp("us"), [datetime(1969, 12, 31, 23, 59, 59, 999999), datetime(2300, 1, 1)]),
    "instant": (
        pa.timestamp("us", "UTC"),
        [datetime(1900, 1, 1, tzinfo=UTC), datetime(2024, 2, 29, 1, 2, 3, 4, UTC)],
    ),
    "numbers": (pa.list_(pa.int64()), [[], [1, None, 3]]),
    "grid": (pa.list_(pa.list_(pa.bool_())), [[[True], None, []], [[None, False]]]),
    "point": (POINT, [{"x": None, "tags": None}, {"x": 1, "tags": ["a", None]}]),
    "points": (pa.list_(POINT), [[None], [{"x": 2, "tags": []}, {"x": 3, "tags": ["b"]}]]),
    "lookup": (pa.map_(pa.string(), pa.int32()), [[], [("a", 1), ("b", None)]]),
}


@pytest.mark.parametrize("batch_rows", [5, 8192])
def test_every_column_type_crosses_a_plugin_unchanged(project, batch_rows):
    define(project, TRANSFORM, "echo", "", "parquet", batch_rows)
    columns = {name: pa.array([one, None, two] * 7, kind) for name, (kind, (one, two)) in EVERY_TYPE.items()}
    sent = pa.table({"id": range(21)} | columns)
    send_parquet(project, dict(zip(sent.column_names, sent.columns, strict=True)))
    project.run_once()
    assert quarantined(project, "reason") == []
    read = second_opinion(project.table("items"), "SELECT * FROM t ORDER BY id")
    assert read == [tuple(row.values()) for row in sent.to_pylist()]
    expected = judge.connection().from_arrow(sent).fetchall()
    assert project.rows("items", "SELECT * FROM t ORDER BY id") == expected


def test_a_plugin_drops_repeats_and_rejects_rows(project):
    define(project, TRANSFORM, "repeat", "id BIGINT PRIMARY KEY, v BIGINT", column="v")
    send_values(project, 2, 0, -1, None, 3)
    project.run_once()
    assert project.rows("items") == [(1, 2, 0), (1, 2, 1), (5, 3, 0), (5, 3, 1), (5, 3, 2)]
    assert quarantined(project, "row_id, stage, rule") == [(3, "transformation", "repeat")]
    assert counts(project) == (5, 2, 1, 2)
    send(project, {"id": 5, "v": 1}, {"id": 1, "v": 0})
    project.run_once()
    assert project.rows("items") == [(5, 1, 0)]


@pytest.mark.parametrize("batch_rows", [3, 8192])
def test_state_sees_rows_in_order_and_lives_in_the_lake(project, batch_rows):
    define(project, TRANSFORM, "running_total", batch_rows=batch_rows, key="id", column="v")
    for start in (0, 100):
        send(project, *({"id": it % 2, "v": it} for it in range(start, start + 100)))
        project.run_once()
        shutil.rmtree(project.folder / ".weir/flows")
    expected = [(it, sum(range(it % 2, it + 1, 2)), it + 1) for it in range(200)]
    assert project.rows("items", "SELECT v, total, seen FROM t ORDER BY v") == expected


def test_the_puts_of_a_failed_call_are_discarded(project):
    define(project, TRANSFORM, "running_total", key="id", column="v", panic_on=1000)
    send(project, *({"id": 1, "v": it} for it in (1, 2, 1000, 3, 1000, 4)))
    project.run_once()
    assert project.rows("items", "SELECT total, seen FROM t ORDER BY v") == [(1, 1), (3, 2), (6, 3), (10, 4)]
    assert quarantined(project, "reason LIKE '%asked to panic on 1000%'") == [(True,)] * 2


def test_a_rule_keeps_state_across_runs(project):
    define(project, RULE, "rate_limit", key="id", max=2)
    for values in ([(1, 1), (2, 2)], [(1, 3), (1, 4), (2, 5)], [(2, 6)]):
        send(project, *({"id": key, "v": v} for key, v in values))
        project.run_once()
    assert project.rows("items") == [(1, 1), (1, 3), (2, 2), (2, 5)]
    assert quarantined(project, "row_id, reason") == [(it, "more than 2 rows for this key") for it in (1, 2)]


EITHER = {
    "loop": "time",
    "memory": "memory",
    "stack_overflow": "misbehave",
    "panic": "asked to panic",
    "error": "asked to fail",
    "reject": "asked to reject",
    "bad_rejection": "outside the batch",
    "state_undeclared": "state",
}
BAD_OUTPUT = {
    "bad_offsets": "note",
    "bad_utf8": "note",
    "short_column": "note",
    "missing_column": "columns",
    "bad_rows": "row numbers",
    "descending_rows": "row numbers",
    "bad_decimal": "price",
}
FAULTS = [(TRANSFORM, *it) for it in (EITHER | BAD_OUTPUT).items()] + [(RULE, *it) for it in EITHER.items()]
BYSTANDER = flow(name="bystander")


@pytest.mark.parametrize(("kind", "how", "reason"), FAULTS)
def test_a_plugin_that_misbehaves_on_one_row_costs_that_row(project, kind, how, reason):
    define(project, kind, "misbehave", column="v", when=13, how=how)
    send_values(project, 1, 2, 13, 4, 5)
    project.run_once(**SHORT_LIMIT if how == "loop" else {})
    assert project.rows("items", "SELECT id FROM t ORDER BY id") == [(1,), (2,), (4,), (5,)]
    ((row, rule, text),) = quarantined(project, "row_id, rule, reason")
    assert (row, rule) == (3, "misbehave")
    assert reason in text


@pytest.mark.parametrize(
    ("kind", "how"),
    [
        (TRANSFORM, "loop"),
        (TRANSFORM, "panic"),
        (TRANSFORM, "bad_offsets"),
        (TRANSFORM, "error"),
        (RULE, "panic"),
        (RULE, "error"),
    ],
)
def test_a_plugin_that_fails_on_row_after_row_costs_its_flow(project, kind, how):
    define(project, kind, "misbehave", more=BYSTANDER, column="v", when="always", how=how)
    send_values(project, *range(50))
    assert "misbehave" in project.run_once(status=1, **SHORT_LIMIT).stderr
    assert (project.rows("items"), quarantined(project, "id")) == ([], [])
    assert len(project.rows("bystander")) == 50


@pytest.mark.parametrize("kind", [TRANSFORM, RULE])
def test_failures_in_a_row_are_counted_over_syncs_and_runs(project, kind):
    define(project, kind, "misbehave", column="v", when=13, how="error")
    for values in ([13] * 15, [13, 1] + [13] * 10, [13] * 9):
        send_values(project, *values)
        project.run_once()
    send_values(project, 13, 1)
    for _ in range(2):
        assert "failed on 20 rows in a row" in project.run_once(status=1).stderr
    assert counts(project) == (36, 1, 35, 0)
    project.sql("ALTER PLUGIN misbehave SET 'memory' = '512MB'")
    project.run_once()
    assert counts(project) == (38, 2, 36, 0)


def test_the_process_outlives_a_failed_flow_which_resumes_once_mended(project):
    define(project, TRANSFORM, "misbehave", more=BYSTANDER, column="v", when="always", how="panic")
    send_values(project, *range(30))
    with project.running() as server:
        wait_until(lambda: "flow `items` failed" in server.log, "the flow fails")
        send_values(project, 30)
        wait_until(lambda: len(project.rows("bystander")) == 31, "the other flow goes on")
        assert {it["name"]: it["state"] for it in project.sql("SHOW FLOWS")} == {
            "items": "FAILED",
            "bystander": "RUNNING",
        }
        define(project, TRANSFORM, "misbehave", more=BYSTANDER, column="v", when=-1, how="panic")
        project.weir("apply")
        wait_until(lambda: len(project.rows("items")) == 31, "the mended flow catches up")
        assert server.stop() == 0
    assert counts(project) == (31, 31, 0, 0)


@pytest.mark.parametrize("kind", [TRANSFORM, RULE])
@pytest.mark.parametrize(("how", "reason"), [("init_loop", "time"), ("init_panic", "asked to panic in init")])
def test_a_plugin_that_cannot_start_is_refused_before_data_moves(project, kind, how, reason):
    define(project, kind, "misbehave", how=how)
    send_values(project, 1)
    message = project.run_once(status=1, **SHORT_LIMIT).stderr
    assert reason in message
    assert "project.sql:2:" in message
    assert not project.table("items").exists()


@pytest.mark.parametrize(
    ("kind", "name", "options", "complaint"),
    [
        (TRANSFORM, "luhn", {"column": "v"}, "weir:plugin/transform"),
        (RULE, "mask_email", {"column": "v"}, "weir:plugin/rule"),
        (TRANSFORM, "shout", {}, "function"),
        (TRANSFORM, "mask_email", {}, "column"),
        (TRANSFORM, "mask_email", {"column": "missing"}, "missing"),
        (TRANSFORM, "mask_email", {"column": "id"}, "id"),
        (TRANSFORM, "mask_email", {"column": "v", "colour": "red"}, "colour"),
    ],
)
def test_a_wrong_interface_or_option_is_refused(project, kind, name, options, complaint):
    define(project, kind, name, "id BIGINT, v TEXT", **options)
    send_values(project, "a")
    message = project.weir("check", status=1).stderr
    assert all(part in message for part in (complaint, name, "project.sql:2:"))


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda _: b"", id="empty"),
        pytest.param(lambda _: b"#!/bin/sh\n", id="text"),
        pytest.param(lambda _: b"\0asm\1\0\0\0", id="empty module"),
        pytest.param(lambda _: b"\0asm\x0d\0\1\0", id="empty component"),
        pytest.param(lambda whole: whole[: len(whole) // 2], id="cut short"),
    ],
)
def test_a_file_that_is_not_a_plugin_is_refused(project, spoil):
    define(project, TRANSFORM, "echo")
    project.write("plugins/echo.wasm", spoil((project.folder / "plugins/echo.wasm").read_bytes()))
    send_values(project, 1)
    assert "echo" in project.run_once(status=1).stderr
    assert not project.table("items").exists()


def test_an_unknown_plugin_gets_the_nearest_name(project):
    project.add_plugins("mask_email")
    project.define(
        source(NUMBERS) + plugin(TRANSFORM, "mask_emial") + flow("TRANSFORMATIONS = ('mask_emial')")
    )
    assert "`mask_email`" in project.weir("check", status=1).stderr
