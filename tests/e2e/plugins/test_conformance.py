"""One plugin, written in every language, gives the same results. tests/plugins/README.md specifies it."""

import json
import math
import re
import shutil
import socket
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

import pyarrow as pa
import pytest

from harness import guests, judge
from harness.delta_log import second_opinion
from harness.flows import flow, quarantined, send, send_parquet, source

# The first test of a language installs its tools and builds the plugin.
pytestmark = pytest.mark.timeout(1800)

NAME = "conformance"
FAILURE = "asked to fail: é"
INT64 = (-(2**63), 2**63 - 1)
WIDEST = Decimal("9" * 28 + "." + "9" * 10)
TEXTS = ["", "plain", "é\0ß", "\ufeffmark", "🙂a𝄞", "e\u0301\uffff", 'a "b"\\\n', "long " * 60]


@pytest.fixture
def project(project, language):
    guests.install(project, f"tests/plugins/conformance/{language}", NAME)
    # A busy machine must not make a slow language look like a loop.
    project.environment["WEIR_PLUGIN_TIMEOUT_MS"] = "200000"
    return project


class Trial(NamedTuple):
    """What `weir plugin test` printed. Rows of the sample count from 1."""

    rows: list[dict]
    rejected: dict[int, str]
    failed: dict[int, str]
    log: str

    def column(self, name):
        return [row[name] for row in self.rows]


def trial(project, columns, rows, *arguments, status=0, **options):
    """Runs the plugin on rows that are tuples in the order of `columns`."""
    names = [column.split()[0] for column in columns.split(", ")]
    lines = (json.dumps(dict(zip(names, row, strict=True)), default=as_text) + "\n" for row in rows)
    sample = project.write("sample.jsonl", "".join(lines))
    for name, value in options.items():
        arguments += ("--option", f"{name}={value}")
    command = ("plugin", "test", NAME, "--input", str(sample), "--columns", columns, "--format", "json")
    done = project.weir(*command, *arguments, status=status)

    def reports(what):
        return {int(row): why for row, why in re.findall(rf"row (\d+) {what}: (.*)", done.stderr)}

    printed = [json.loads(line, parse_float=Decimal) for line in done.stdout.split("\n") if line]
    return Trial(printed, reports("rejected"), reports("failed"), done.stderr)


def as_text(value):
    return f"{value:f}" if isinstance(value, Decimal) else value.isoformat()


def numbers(*values):
    return "id BIGINT, n BIGINT", list(enumerate(values, 1))


def stage(kind, name, **options):
    pairs = "".join(f", '{key}' = '{value}'" for key, value in options.items())
    return f"CREATE {kind} {name} TYPE = 'PLUGIN' WITH 'plugin' = '{NAME}'{pairs};\n"


FLOATS = [0.0, -0.0, 0.1, math.nan, math.inf, -math.inf]
TIMES = [
    datetime.min,
    datetime.max,
    datetime(1969, 12, 31, 23, 59, 59, 999999),
    datetime(2024, 2, 29, 1, 2, 3, 4),
]
POINT = pa.struct([("x", pa.int32()), ("Tags", pa.list_(pa.string()))])
EVENT = pa.struct([("où", POINT), ("at", pa.timestamp("us", "UTC")), ("price", pa.decimal128(5, 2))])
EVERY_TYPE = {
    "flag": (pa.bool_(), [True, False, False, True]),
    "tiny": (pa.int8(), [-128, 127, 0, -1]),
    "small": (pa.int16(), [-(2**15), 2**15 - 1]),
    "medium": (pa.int32(), [-(2**31), 2**31 - 1]),
    "large": (pa.int64(), [*INT64, 2**53 + 1, -1]),
    "single": (pa.float32(), [*FLOATS, 1e-45, 3.4028234e38]),
    "wide": (pa.float64(), [*FLOATS, 5e-324, 1.7976931348623157e308]),
    "price": (pa.decimal128(5, 2), [Decimal(it) for it in ("-999.99", "999.99", "0", "-0.01")]),
    "exact": (pa.decimal128(38, 10), [WIDEST, WIDEST.copy_negate(), Decimal("-1e-10"), Decimal(2**64)]),
    "whole": (pa.decimal128(38, 0), [Decimal(it) for it in (10**38 - 1, -(2**64), 2**63, 1000)]),
    "fraction": (pa.decimal128(38, 38), [Decimal("0." + "9" * 38), Decimal("-1e-38")]),
    "words": (pa.string(), TEXTS),
    "bytes": (pa.binary(), [b"", b"\xff\0", bytes(range(256))]),
    "day": (pa.date32(), [it.date() for it in TIMES]),
    "wall": (pa.timestamp("us"), TIMES),
    "instant": (pa.timestamp("us", "UTC"), [it.replace(tzinfo=UTC) for it in TIMES]),
    "nothing": (pa.string(), []),
    "numbers": (pa.list_(pa.int64()), [[], [INT64[0], None, INT64[1]], [None]]),
    "grid": (pa.list_(pa.list_(pa.bool_())), [[[True] * 9, None, []], [[None, False]], []]),
    "point": (POINT, [{"x": None, "Tags": None}, {"x": 1, "Tags": ["🙂", None, ""]}]),
    "points": (pa.list_(POINT), [[None], [{"x": 2, "Tags": []}, {"x": None, "Tags": ["b"]}]]),
    "event": (EVENT, [{"où": None, "at": TIMES[2], "price": Decimal("1.5")}, {"où": {"x": 3}}]),
    "lookup": (pa.map_(pa.string(), pa.int32()), [[], [("é", 1), ("", None), ("__proto__", 2), ("7", 3)]]),
    "index": (pa.map_(pa.int64(), pa.list_(pa.date32())), [[(INT64[1], [date.max, None]), (0, None)], []]),
}


def every_type(rows):
    """Each column goes round its values and NULL, so that NULLs fall at every place in a byte."""
    columns = {"id": pa.array(range(rows))}
    for name, (kind, values) in EVERY_TYPE.items():
        turn = [*values, None] if len(values) % 2 == 0 else [*values, None, None]
        columns[name] = pa.array([turn[row % len(turn)] for row in range(rows)], kind)
    return columns


def spelled(values, kind):
    """Text tells NaN and -0.0 from other floats. The order of a map does not count."""
    return [repr(sorted(it) if it and pa.types.is_map(kind) else it) for it in values]


@pytest.mark.parametrize("case", ["echo", "echo_columns"])
def test_every_type_comes_back_unchanged(project, case):
    sizes = {"few": (21, 5), "many": (8203, 65536)}
    definitions = stage("TRANSFORMATION", "echo", case=case)
    for name, (rows, batch_rows) in sizes.items():
        definitions += source("", "parquet", f"{name}_in")
        definitions += flow("TRANSFORMATIONS = ('echo')", {"flow.batchRows": batch_rows}, name, f"{name}_in")
        send_parquet(project, every_type(rows), to=f"{name}_in")
    project.define(definitions)
    project.run_once()
    for name, (rows, _) in sizes.items():
        assert quarantined(project, "reason", name)[:3] == []
        sent, types = every_type(rows), judge.columns(project.table(name))
        assert list(types) == [*sent, *(f"out_{it}" for it in sent)]
        echoed = ", ".join(f"out_{it}" for it in sent)
        read = second_opinion(project.table(name), f"SELECT {echoed} FROM t ORDER BY id")
        for (column, values), found in zip(sent.items(), zip(*read, strict=True), strict=True):
            assert types[f"out_{column}"] == types[column]
            assert spelled(found, values.type) == spelled(values.to_pylist(), values.type), column


def test_values_are_the_languages_own(project):
    integers = [INT64[0], INT64[1] - 1, 2**53, -1, 2**32 - 1]
    decimals = [WIDEST, WIDEST.copy_negate(), *map(Decimal, ("0", "-0.5", "1e-10", "1000", 2**64))]
    times = [*TIMES, datetime(1582, 10, 10), datetime(1900, 2, 28, 23, 59, 59), datetime(99, 12, 31, 12)]
    times = [min(it, datetime.max - timedelta(seconds=1)).replace(tzinfo=UTC) for it in times]
    turns = [[*it, None] for it in (integers, decimals, TEXTS, [it.date() for it in times[::-1]], times)]
    rows = [tuple(turn[(row + shift) % len(turn)] for shift, turn in enumerate(turns)) for row in range(20)]

    def expected(n, d, t, day, at):
        return {
            "n_next": None if n is None else n + 1,
            "d_text": None if d is None else f"{d:.10f}",
            "d_negated": None if d is None else d.copy_negate(),
            "t_length": None if t is None else len(t),
            "t_reversed": t and t[::-1],
            "day_text": day and day.isoformat(),
            "at_later": at and at + timedelta(seconds=1),
            "at_text": at and at.isoformat(timespec="microseconds").replace("+00:00", "Z"),
        }

    done = trial(
        project, "n BIGINT, d DECIMAL(38,10), t TEXT, day DATE, at TIMESTAMPTZ", rows, case="compute"
    )
    assert done.rejected == {}
    for found, row in zip(done.rows, rows, strict=True):
        found["at_later"] = found["at_later"] and datetime.fromisoformat(found["at_later"])
        assert list(found.items())[len(row) :] == list(expected(*row).items())


def test_rows_are_dropped_repeated_and_rejected(project):
    counts = [2, 0, -1, None, 1, 9000, INT64[0], 0, 3, 0]
    done = trial(project, *numbers(*counts), case="repeat")
    copies = [(id, copy) for id, n in enumerate(counts, 1) for copy in range(max(n or 0, 0))]
    assert [(row["id"], row["copy"]) for row in done.rows] == copies
    assert done.rejected == {3: "négatif: -1", 7: f"négatif: {INT64[0]}"}


def totals(rows):
    sums = {}
    for key, n in rows:
        sums[key or ""] = None if n is None else (sums.get(key or "") or 0) + n
        yield sums[key or ""]


@pytest.mark.parametrize("batch_rows", ["3", "8192"])
def test_state_is_read_written_and_deleted(project, batch_rows):
    keys, amounts = ["a", "é🙂", None, "", "a", "A"], [1, 2**53 + 1, -7, None, -(2**55), 0, 5]
    rows = [(keys[row % 6], amounts[row % 7]) for row in range(45)]
    done = trial(project, "key TEXT, n BIGINT", rows, "--batch-rows", batch_rows, case="total")
    assert done.column("total") == list(totals(rows))


@pytest.mark.parametrize(
    ("how", "message"),
    [("error", FAILURE), ("panic", "asked to panic: é"), ("loop", "time"), ("memory", "memory")],
)
def test_a_failure_costs_its_row_and_says_why(project, how, message):
    if how == "loop":
        project.environment["WEIR_PLUGIN_TIMEOUT_MS"] = "3000"
    done = trial(project, *numbers(1, 13, None), status=1, case="fault", how=how, when=13)
    assert [(row["id"], row["note"], row["price"]) for row in done.rows] == [(1, "ok", 1), (3, "ok", 1)]
    assert (list(done.failed), done.rejected) == ([2], {})
    assert message in (done.failed[2].lower() if how == "memory" else done.failed[2])
    if how == "panic":
        backtrace = done.log.partition("row 2 failed")[2].partition("\n")[2]
        assert "explode" in backtrace


@pytest.mark.parametrize("how", ["too_large", "too_fine"])
def test_a_value_that_does_not_fit_rejects_its_row(project, how):
    done = trial(project, *numbers(13, 1, 13, None), case="fault", how=how, when=13)
    assert [(row["id"], row["note"], row["price"]) for row in done.rows] == [(2, "ok", 1), (4, "ok", 1)]
    assert {row: "price" in why for row, why in done.rejected.items()} == {1: True, 3: True}


def test_messages_reach_the_log(project):
    done = trial(project, "t TEXT", [("one",), (None,), ("é🙂 100%s",)], case="log")
    assert re.findall("saw (.*)", done.log) == ["one", "é🙂 100%s"]
    assert done.column("note") == ["ok"] * 3


def test_the_cases_of_the_benchmark_replace_columns_of_any_case(project):
    masks = {
        "ada@example.com": "a***@example.com",
        "🦀é@exämple.fr": "🦀***@exämple.fr",
        '"a@b"@example.com': '"***@example.com',
        "@example.com": "***@example.com",
        "ada@": "a***@",
        "no address": "***",
        "": "***",
        None: None,
    }
    done = trial(project, "Email TEXT", [(it,) for it in masks], case="mask")
    assert [list(row.values()) for row in done.rows] == [[it] for it in masks.values()]
    rows = [(INT64[0], 0.25), (None, -1.5), (INT64[1], None)] * 4
    done = trial(project, "ID BIGINT, Amount DOUBLE", rows, case="identity")
    assert [tuple(row.values()) for row in done.rows] == rows


def test_a_rule_names_the_rows_that_break_it(project):
    values = [2**53, 2**53 + 1, None, *INT64, 0, 0, 0, 2**53 + 2]
    done = trial(project, *numbers(*values), "--kind", "rule", max=2**53)
    assert done.rejected == {row: f"{values[row - 1]} is over {2**53}" for row in (2, 5, 9)}
    assert done.column("id") == [1, 3, 4, 6, 7, 8]


def kept(rows):
    greatest = {}
    for id, key, n in rows:
        if key is None or key not in greatest or (n or 0) > greatest[key]:
            greatest[key] = n or 0
            yield id


def test_a_dedup_policy_decides_by_what_it_stored(project):
    keys = [None, "", "é🙂", *"abcdefghij"]
    values = [-1, None, 0, 2**53, 2**53 + 1, INT64[0], 256, 1, INT64[1], 255, 2]
    rows = [(id, keys[id % 13], values[id % 11]) for id in range(80)]
    done = trial(project, "id BIGINT, key TEXT, n BIGINT", rows, "--kind", "dedup", "--batch-rows", "30")
    assert done.column("id") == list(kept(rows))


FUNCTIONS = (
    "--kind",
    "function",
    "--select",
    "shout(t), words(t), add_cents(d, n), is_missing(n), checked(n)",
)
ARGUMENTS = "t TEXT, d DECIMAL(12,2), n BIGINT"


def test_functions_see_nulls_and_keep_exact_values(project):
    texts = [*TEXTS, " two  é ", None]
    sums = [
        ("0.10", 20),
        ("-0.01", 1),
        ("9999999999.98", 1),
        ("0", -999999999999),
        ("1", None),
        (None, INT64[0]),
    ]
    rows = [(t, d and Decimal(d), n) for t, (d, n) in zip(texts, sums * 2, strict=False)]
    done = trial(project, ARGUMENTS, rows, *FUNCTIONS)
    assert [list(row.values())[-5:] for row in done.rows] == [
        [
            None if t is None else t + "!",
            None if t is None else t.split(" "),
            None if None in (d, n) else d + Decimal(n) / 100,
            n is None,
            n,
        ]
        for t, d, n in rows
    ]


def test_a_function_fails_on_an_error_or_a_result_that_does_not_fit(project):
    rows = [("a", Decimal(1), 13), ("b", Decimal(1), 1), ("c", Decimal("9999999999.99"), 1)]
    done = trial(project, ARGUMENTS, rows, *FUNCTIONS, status=1)
    assert list(done.failed) == [1, 3]
    assert FAILURE in done.failed[1]


@pytest.mark.parametrize(
    "arguments",
    [
        *(
            pytest.param(("--option", f"case={it}"), id=it)
            for it in ("echo", "echo_columns", "repeat", "total")
        ),
        pytest.param(("--kind", "rule", "--option", "max=1"), id="rule"),
        pytest.param(("--kind", "dedup"), id="dedup"),
        pytest.param(FUNCTIONS, id="function"),
    ],
)
def test_a_batch_may_be_empty(project, arguments):
    columns = f"{ARGUMENTS}, key TEXT, flag BOOLEAN, points STRUCT<tags TEXT[]>[]"
    assert trial(project, columns, [], *arguments)[:3] == ([], {}, {})


@pytest.mark.parametrize(
    ("columns", "kind", "options", "words"),
    [
        pytest.param("n BIGINT", "transform", {}, ["case"], id="missing option"),
        pytest.param(
            "n BIGINT", "rule", {"max": 1, "mxa": 1}, ["mxa", "max", "counted"], id="unknown option"
        ),
        pytest.param("key TEXT, n BIGINT", "dedup", {"colour": "red"}, ["colour"], id="no options"),
        pytest.param("t TEXT", "transform", {"case": "mask"}, ["email"], id="missing column"),
        pytest.param("email DATE", "transform", {"case": "mask"}, ["email", "date"], id="wrong type"),
    ],
)
def test_a_mistake_shows_at_set_up(project, columns, kind, options, words):
    done = trial(project, columns, [], "--kind", kind, status=1, **options)
    assert [word for word in words if word not in done.log.lower()] == []
    assert "panicked" not in done.log


def test_inspect_lists_exports_options_and_functions(project):
    shown = project.weir("plugin", "inspect", NAME).stdout
    words = {"transform", "rule", "dedup", "function", "case", "how", "when", "max", "counted"}
    assert words - set(re.findall(r"\w+", shown)) == set()
    signatures = [
        "shout(TEXT) -> TEXT",
        "add_cents(DECIMAL(12,2), BIGINT) -> DECIMAL(12,2)",
        "is_missing(BIGINT) -> BOOLEAN",
        "words(TEXT) -> TEXT[]",
        "checked(BIGINT) -> BIGINT",
    ]
    assert [it for it in signatures if it not in shown] == []


def test_every_kind_runs_in_flows_and_keeps_its_state_over_a_restart(project):
    policy = {"flow.deduplicationPolicy": f"plugin:{NAME}"}
    project.define(
        source("id BIGINT, key TEXT, n BIGINT")
        + stage("TRANSFORMATION", "total", case="total", when=13)
        + stage("TRANSFORMATION", "copies", case="repeat")
        + stage("VALIDATION", "first_six", max=6, counted="true")
        + "CREATE TRANSFORMATION loud AS SELECT id, shout(key) AS key, checked(n) AS n FROM input;\n"
        + "CREATE VALIDATION present CHECK (NOT is_missing(n));\n"
        + flow("TRANSFORMATIONS = ('total')", name="totals")
        + flow("TRANSFORMATIONS = ('copies')", name="repeated")
        + flow("VALIDATIONS = ('first_six')", name="counted")
        + flow("WRITE_MODE = 'IMMUTABLE'", policy, name="greatest")
        + flow("TRANSFORMATIONS = ('loud') VALIDATIONS = ('present')", name="called")
    )
    pairs = [("é", 2), ("b", 5), ("é", 13), ("é", 3), ("b", None), ("é", 4), ("b", -1), (None, 1), ("b", 6)]
    rows = [(id, *pair) for id, pair in enumerate(pairs, 1)]
    for part in (rows[:5], rows[5:]):
        send(project, *({"id": id, "key": key, "n": n} for id, key, n in part))
        project.run_once()
        shutil.rmtree(project.folder / ".weir/flows")

    def column(table, name):
        return [value for (value,) in project.rows(table, f"SELECT {name} FROM t ORDER BY id")]

    def held(table, text):
        return [(id, text in reason) for id, reason in quarantined(project, "row_id, reason", table)]

    # The failed call had put its 13, which must not count.
    assert column("totals", "total") == list(totals(it for it in pairs if it[1] != 13))
    assert held("totals", FAILURE) == [(3, True)]
    assert held("repeated", "négatif: -1") == [(7, True)]
    assert column("counted", "id") == [1, 2, 3, 4, 5, 6]
    assert held("counted", "too many") == [(7, True), (8, True), (9, True)]
    assert column("greatest", "id") == list(kept(rows))
    assert column("called", "key") == [key and key + "!" for key, n in pairs if n not in (13, None)]
    assert sorted(held("called", FAILURE)) == [(3, True), (5, False)]
    query = "SELECT words(shout(key) || ' x') AS said FROM totals WHERE checked(id) = 1"
    assert project.sql(query) == [{"said": ["é!", "x"]}]


@pytest.mark.parametrize("language", ["python", "go", "c"], ids="lang_{}".format)
def test_a_plugin_reaches_no_file_listener_or_variable(project):
    file = project.write("secret.txt", "secret")
    project.environment["CONFORMANCE_SECRET"] = "secret"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        done = trial(project, *numbers(1), case="reach", file=file, port=port, variable="CONFORMANCE_SECRET")
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert [done.column(it) for it in ("file", "network", "variable")] == [["denied"]] * 3
