"""SQL transformations work row by row, and a row that makes one fail costs only itself."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from harness import judge
from harness.flows import counts, delete, flow, insert, quarantined, send, source, update
from harness.project import wait_until

CHANGES = "debezium-json"
LARGEST = 2**63 - 1


def define(project, columns, select, kind="jsonl", clauses="", options=None):
    transformation = f"CREATE TRANSFORMATION step AS {select};\n"
    project.define(
        source(columns, kind) + transformation + flow(f"TRANSFORMATIONS = ('step') {clauses}", options)
    )


def send_values(project, *values):
    send(project, *({"id": number, "v": value} for number, value in enumerate(values, 1)))


def test_transformations_run_in_the_order_that_the_flow_gives(project):
    project.define(
        source("id BIGINT, v BIGINT")
        + "CREATE TRANSFORMATION doubled AS SELECT id, v * 2 AS v FROM input WHERE v > 10;"
        + "CREATE TRANSFORMATION raised AS SELECT id, v + 10 AS v FROM input;"
        + flow("TRANSFORMATIONS = ('raised', 'doubled')")
    )
    send_values(project, 1, 0, None, 5)
    done = project.run_once()
    assert "4 read, 2 written, 0 quarantined, 2 dropped" in done.stdout + done.stderr
    assert project.rows("items") == [(1, 22), (4, 30)]


def test_an_update_that_leaves_a_filter_deletes_and_one_that_enters_inserts(project):
    define(project, "id BIGINT PRIMARY KEY, v INT", "SELECT * FROM input WHERE v > 0", CHANGES)
    send(project, insert(id=1, v=1), insert(id=2, v=0), insert(id=3, v=3), insert(id=4, v=4))
    project.run_once()
    send(project, update(id=1, v=0), update(id=2, v=2), delete(id=3))
    project.run_once()
    assert project.rows("items") == [(2, 2), (4, 4)]


@pytest.mark.parametrize("batch_rows", [1, 8192])
@pytest.mark.parametrize(
    ("kind", "expression", "good", "bad", "result", "reason"),
    [
        ("TEXT", "CAST(v AS INT)", "12", "twelve", 12, "twelve"),
        ("TEXT", "CAST(v AS DATE)", "2024-02-29", "2023-02-29", date(2024, 2, 29), "2023-02-29"),
        ("BIGINT", "100 / v", 4, 0, 25, "division by zero"),
        ("BIGINT", "100 % v", 7, 0, 2, "division by zero"),
    ],
)
def test_a_failing_expression_quarantines_its_row(
    project, kind, expression, good, bad, result, reason, batch_rows
):
    select = f"SELECT id, {expression} AS v FROM input"
    define(project, f"id BIGINT, v {kind}", select, options={"flow.batchRows": batch_rows})
    send_values(project, bad, good, None, bad, good)
    project.run_once()
    assert project.rows("items") == [(2, result), (3, None), (5, result)]
    assert quarantined(project, "row_id, stage, rule") == [(it, "transformation", "step") for it in (1, 4)]
    assert all(reason in text for (text,) in quarantined(project, "reason"))


@pytest.mark.parametrize(
    ("kind", "expression", "bad", "of_one"),
    [
        ("BIGINT", "v + 1", LARGEST, 2),
        ("BIGINT", "v - 2", -LARGEST, -1),
        ("BIGINT", "v * 2", LARGEST, 2),
        ("BIGINT", "-v", -LARGEST - 1, -1),
        ("BIGINT", "abs(v)", -LARGEST - 1, 1),
        ("BIGINT", "v / -1", -LARGEST - 1, -1),
        ("INT", "v * v", 2**16, 1),
        ("SMALLINT", "v + v", 2**14, 2),
        ("BIGINT", "CAST(v AS INT)", 2**31, 1),
        ("BIGINT", "CAST(v AS DECIMAL(4,2))", 100, 1),
        ("DOUBLE", "CAST(v AS BIGINT)", 1e30, 1),
        ("DECIMAL(38,0)", "v + v", 6 * 10**37, 2),
        ("DECIMAL(38,0)", "v * v", 10**19, 1),
    ],
)
def test_an_overflow_is_quarantined_and_never_wraps(project, kind, expression, bad, of_one):
    define(project, f"id BIGINT, v {kind}", f"SELECT id, {expression} AS v FROM input")
    send_values(project, 1, bad)
    project.run_once()
    assert project.rows("items") == [(1, of_one)]
    assert quarantined(project, "row_id") == [(2,)]


@pytest.mark.parametrize("batch_rows", [1, 8192])
@pytest.mark.parametrize(
    "select",
    [
        "SELECT id, 10 / v AS v FROM input WHERE v <> 0",
        "SELECT id, 10 / v AS v FROM input WHERE v <> 0 AND 10 / v > 1",
        "SELECT id, 10 / v AS v FROM input WHERE 10 / nullif(v, 0) > 1",
        "SELECT id, 10 / v AS v FROM input WHERE NOT (v = 0 OR 10 / v < 1)",
        "SELECT * FROM (SELECT id, CASE WHEN v <> 0 THEN 10 / v END AS v FROM input) WHERE v > 0",
        "WITH safe AS (SELECT * FROM input WHERE v <> 0) SELECT id, 10 / v AS v FROM safe WHERE 10 / v > 1",
    ],
)
def test_a_guarded_expression_does_not_fail(project, select, batch_rows):
    define(project, "id BIGINT, v BIGINT", select, options={"flow.batchRows": batch_rows})
    send_values(project, 5, 0, 2, 1)
    project.run_once()
    assert project.rows("items") == [(1, 2), (3, 5), (4, 10)]
    assert quarantined(project, "row_id") == []


def test_unnest_repeats_the_other_columns_and_an_update_replaces_all_its_rows(project):
    define(project, "id BIGINT PRIMARY KEY, v TEXT[]", "SELECT id, unnest(v) AS tag FROM input", CHANGES)
    send(project, insert(id=1, v=["a", "b", "b"]), insert(id=2, v=["c", None]), insert(id=3, v=None))
    project.run_once()
    assert project.rows("items") == [(1, "a"), (1, "b"), (1, "b"), (2, "c"), (2, None)]
    send(project, update(id=1, v=["z"]), update(id=2, v=[]))
    project.run_once()
    assert project.rows("items") == [(1, "z")]


def test_one_failing_row_of_an_unnest_quarantines_the_whole_change(project):
    select = "SELECT id, CAST(part AS INT) AS n FROM (SELECT id, unnest(v) AS part FROM input)"
    define(project, "id BIGINT, v TEXT[]", select)
    send_values(project, ["1", "2"], ["3", "x", "4"], ["5"])
    project.run_once()
    assert project.rows("items") == [(1, 1), (1, 2), (3, 5)]
    assert quarantined(project, "record") == [('{"id":2,"v":["3","x","4"]}',)]
    assert counts(project) == (3, 2, 1, 0)


def test_metadata_columns_can_be_named(project):
    select = (
        "SELECT id, _op AS op, _commit_time AS at, _source_table AS origin, _position AS place FROM input"
    )
    define(project, "id BIGINT PRIMARY KEY", select, CHANGES)
    send(project, insert(1000, id=1), insert(1000, id=2), update(2000, id=2), {"op": "r", "after": {"id": 3}})
    project.run_once()
    rows = project.rows("items")
    assert [row[:2] for row in rows] == [(1, "insert"), (2, "update"), (3, "snapshot")]
    assert [row[2] for row in rows[:2]] == [datetime.fromtimestamp(it, UTC) for it in (1, 2)]
    assert {row[3] for row in rows} == {"inbox"}
    assert len({row[4] for row in rows}) == 3


@pytest.mark.parametrize(
    "select",
    [
        "SELECT * FROM input WHERE _op <> 'update'",
        "SELECT input.* FROM input WHERE _op <> 'update'",
        "SELECT i.* FROM input AS i WHERE i._op <> 'update'",
        "SELECT * FROM (SELECT * FROM input WHERE _OP <> 'update')",
    ],
)
def test_a_star_leaves_out_the_metadata_columns(project, select):
    define(project, "id BIGINT PRIMARY KEY, v INT", select, CHANGES)
    send(project, insert(id=1, v=1), update(id=2, v=2))
    project.run_once()
    assert list(judge.columns(project.table("items"))) == ["id", "v"]
    assert project.rows("items") == [(1, 1)]


def test_deletes_pass_the_transformations_of_an_append_only_flow(project):
    select = "SELECT id, left(email, 1) AS email FROM input"
    define(project, "id BIGINT PRIMARY KEY, email TEXT", select, CHANGES, "WRITE_MODE = 'IMMUTABLE'")
    send(project, insert(id=1, email="ada@example.com"), delete(id=1, email="ada@example.com"))
    project.run_once()
    assert list(judge.columns(project.table("items"))) == ["id", "email", "_op", "_position", "_commit_time"]
    assert project.rows("items", "SELECT _op, email FROM t ORDER BY ALL") == [
        ("delete", "a"),
        ("insert", "a"),
    ]


def test_deletes_skip_the_transformations_of_a_mutable_flow(project):
    define(project, "id BIGINT PRIMARY KEY, v INT", "SELECT id, 10 / v AS v FROM input", CHANGES)
    send(project, insert(id=1, v=5), insert(id=2, v=5), delete(id=1, v=0))
    project.run_once()
    assert (project.rows("items"), quarantined(project, "id")) == ([(2, 2)], [])


def test_a_key_that_a_transformation_makes_serves_a_source_without_deletes(project):
    select = "SELECT lower(v) AS email, id FROM input"
    define(project, "id BIGINT, v TEXT", select, clauses="RECORD_KEY_FIELDS = ('email')")
    send_values(project, "Ada@x", "bob@x", "ADA@X", None)
    project.run_once()
    assert project.rows("items") == [("ada@x", 3), ("bob@x", 2)]
    assert quarantined(project, "row_id") == [(4,)]


def test_a_key_that_a_transformation_makes_is_refused_for_a_source_with_deletes(project):
    define(project, "v TEXT", "SELECT lower(v) AS email FROM input", CHANGES, "RECORD_KEY_FIELDS = ('email')")
    assert "delete" in project.run_once(status=1).stderr


@pytest.mark.parametrize(
    "select",
    [
        "SELECT sum(v) AS v FROM input",
        "SELECT id FROM input GROUP BY id",
        "SELECT id, row_number() OVER (ORDER BY v) AS n FROM input",
        "SELECT DISTINCT id FROM input",
        "SELECT DISTINCT ON (id) id, v FROM input",
        "SELECT id FROM input LIMIT 5",
        "SELECT id FROM input OFFSET 5",
        "SELECT id FROM (SELECT id FROM input LIMIT 5) WHERE id > 0",
        "SELECT id FROM input WHERE v > (SELECT avg(v) FROM input)",
        "SELECT a.id FROM input a JOIN input b ON a.id = b.v",
        "SELECT id FROM input UNION SELECT v FROM input",
    ],
)
def test_sql_that_looks_beyond_one_row_is_refused(project, select):
    define(project, "id BIGINT, v BIGINT", select)
    send_values(project, 1)
    message = project.run_once(status=1).stderr
    assert "project.sql:2:" in message
    assert "view" in message
    assert "sink" in message
    assert not project.table("items").exists()


def test_a_misspelt_column_is_reported_with_its_place_and_the_nearest_name(project):
    define(project, "id BIGINT, amount INT", "SELECT id,\n  amuont FROM input")
    send(project, {"id": 1})
    message = project.weir("check", status=1).stderr
    assert "project.sql:3:3" in message
    assert "`amount`" in message


def test_unquoted_names_match_in_any_case_and_columns_keep_theirs(project):
    select = 'SELECT orderid, UNITPRICE, unitprice * 2 AS Twice, "Full_Name" FROM INPUT WHERE ORDERID > 1'
    define(project, "", select, clauses="RECORD_KEY_FIELDS = ('ORDERID')")
    send(project, *({"OrderId": it, "unitPrice": 3, "Full_Name": "Ada"} for it in (1, 2, 2)))
    project.run_once()
    assert list(judge.columns(project.table("items"))) == ["OrderId", "unitPrice", "Twice", "Full_Name"]
    assert project.rows("items") == [(2, 3, 6, "Ada")]


@pytest.mark.parametrize(
    ("kind", "values", "condition", "kept"),
    [
        ("DOUBLE", [0.1, 0.2], "v = 0.1", [1]),
        ("DOUBLE", [1e300, 0.25, 1e-30], "v > 0.5", [1]),
        ("DOUBLE", [1e300, 0.0, 1e-30], "v > 0.0", [1, 3]),
        ("DOUBLE", [0.1, 0.2, 1e300], "v IN (0.1, 0.3)", [1]),
        ("DOUBLE", [0.1, 0.2, 1e300], "v BETWEEN 0.15 AND 0.2", [2]),
        ("DOUBLE", [0.0, -0.0, -1.0], "v >= 0", [1, 2]),
        ("REAL", [0.1, 0.2], "v = 0.1", [1]),
        ("DECIMAL(12,2)", ["0.10", "0.11"], "v * 3 = 0.3", [1]),
        ("DECIMAL(12,2)", ["999999.99", "1000000.00"], "v < 1e6", [1]),
        ("DECIMAL(12,2)", ["0.10", "0.11"], "v < 0.105", [1]),
        (
            "DECIMAL(22,2)",
            ["12345678901234567890.01", "12345678901234567890.02"],
            "v > 12345678901234567890.01",
            [2],
        ),
        ("BIGINT", [2**53, 2**53 + 1], "v = 9007199254740993", [2]),
        ("BIGINT", [1, 2, LARGEST], "v > 1.5", [2, 3]),
        ("BIGINT", [9, 10, 100], "v > '9'", [2, 3]),
        ("TEXT", ["9", "10", "100"], "v > 9", [2, 3]),
        ("TEXT", ["9", "10", "100"], "v > '10'", [1, 3]),
        ("DATE", ["2024-01-09", "2024-01-10"], "v > '2024-01-09'", [2]),
    ],
)
def test_comparisons_go_by_value(project, kind, values, condition, kept):
    define(project, f"id BIGINT, v {kind}", f"SELECT id FROM input WHERE {condition}")
    send_values(project, *values)
    project.run_once()
    assert quarantined(project, "reason") == []
    assert [number for (number,) in project.rows("items")] == kept


@pytest.mark.parametrize(
    "expression",
    [
        "v * 1.0",
        "v + 0.0",
        "coalesce(v, 0.5)",
        "CASE WHEN id > 0 THEN v ELSE 0.5 END",
        "greatest(v, 0.0)",
        "nullif(v, 0.5)",
    ],
)
def test_a_double_stays_a_double_beside_a_literal_with_a_point(project, expression):
    define(project, "id BIGINT, v DOUBLE", f"SELECT id, {expression} AS v FROM input")
    send_values(project, 1e300, 1e-30, 1 / 3)
    project.run_once()
    assert project.rows("items") == [(1, 1e300), (2, 1e-30), (3, 1 / 3)]


def test_a_column_may_be_replaced_beside_an_unnest(project):
    define(project, "id BIGINT, v TEXT[]", "SELECT id + 1 AS id, unnest(v) AS v FROM input")
    send_values(project, ["a", "b"])
    project.run_once()
    assert project.rows("items") == [(2, "a"), (2, "b")]


@pytest.mark.parametrize(
    ("kind", "expression", "value", "result"),
    [
        ("TEXT", "to_timestamp(v)", "2024-01-01 02:00:00+02:00", datetime(2024, 1, 1, tzinfo=UTC)),
        (
            "TEXT",
            "to_timestamp(v, '%d.%m.%Y %H:%M')",
            "02.01.2024 03:04",
            datetime(2024, 1, 2, 3, 4, tzinfo=UTC),
        ),
        ("BIGINT", "to_timestamp(v)", 86_400, datetime(1970, 1, 2, tzinfo=UTC)),
        ("BIGINT", "to_timestamp_millis(v)", 1000, datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC)),
        ("TEXT", "CAST(v AS TIMESTAMP)", "9999-12-31 00:00:00", datetime(9999, 12, 31)),
        ("TIMESTAMP", "v > now()", "9999-12-31 00:00:00", True),
        ("DATE", "v > now()", "9999-12-31", True),
    ],
)
def test_times_convert_and_compare_over_their_whole_range(project, kind, expression, value, result):
    define(project, f"id BIGINT, v {kind}", f"SELECT {expression} AS v FROM input")
    send_values(project, value)
    project.run_once()
    assert (project.rows("items"), quarantined(project, "reason")) == ([(result,)], [])


@pytest.mark.parametrize(
    "expression", ["lpad('a', v)", "rpad('a', v)", "repeat('a', v)", "cardinality(range(v))"]
)
def test_a_value_too_large_for_memory_costs_only_its_row(project, expression):
    define(project, "id BIGINT, v BIGINT", f"SELECT id, {expression} AS v FROM input")
    send_values(project, 2, 2**50)
    project.run_once()
    assert (project.rows("items", "SELECT id FROM t"), quarantined(project, "row_id")) == ([(1,)], [(2,)])


def test_decimal_arithmetic_is_exact(project):
    define(project, "id BIGINT, v DECIMAL(22,2)", "SELECT v * 1.1 AS more, v + 0.01 AS next FROM input")
    send_values(project, "12345678901234567890.01")
    project.run_once()
    assert project.rows("items") == [
        (Decimal("13580246791358024679.011"), Decimal("12345678901234567890.02"))
    ]


def test_now_is_the_time_of_the_batch_and_not_of_the_plan(project):
    define(project, "id BIGINT", "SELECT id, now() AS at FROM input", options={"flow.syncIntervalMs": 0})
    send(project, {"id": 1})
    with project.running():
        wait_until(lambda: project.rows("items"), "the first row arrives")
        between = datetime.now(UTC)
        send(project, {"id": 2})
        wait_until(lambda: len(project.rows("items")) == 2, "the second row arrives")
    (_, first), (_, second) = project.rows("items")
    assert first < between < second < datetime.now(UTC)


@pytest.mark.parametrize(
    ("column", "cast", "good", "bad"),
    [("TEXT[]", "INT[]", ["1"], ["x"]), ("BYTEA", "TEXT", "\\x41", "\\xff")],
)
def test_a_list_or_bytes_that_cannot_be_cast_cost_only_their_row(project, column, cast, good, bad):
    define(project, f"id BIGINT, v {column}", f"SELECT id, CAST(v AS {cast}) AS v FROM input")
    send_values(project, good, good, bad, good)
    project.run_once()
    assert (len(project.rows("items")), quarantined(project, "row_id")) == (3, [(3,)])
