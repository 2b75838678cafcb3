"""SQL that is too long, too deep or too costly to plan, on standard input and in a project's files."""

import re

import pytest

from e2e.limits.common import MIB, capped, nest, refused
from harness.flows import flow, send, source

MANY = 20_000


def select(expression):
    return f"SELECT {expression} AS v FROM (VALUES (1)) t(n)"


def listed(pattern, count, between=", "):
    return between.join(pattern.format(n=n, next=n + 1) for n in range(count))


def steps(body, count):
    """A `WITH` in which each query reads the one before."""
    later = listed(f"t{{next}} AS ({body})", count)
    return f"WITH t0 AS (SELECT 1 AS v), {later} SELECT min(v) AS v FROM t{count}"


DEEP_EXPRESSIONS = {
    "parentheses": nest("(", "n", ")", MANY),
    "sum": " + ".join(["n"] * MANY),
    "conjunction": " AND ".join(["n > 0"] * MANY),
    "casts": "n" + "::BIGINT" * MANY,
    "nested casts": nest("CAST(", "n", " AS INT)", 60),
    "mistake within casts": nest("CAST(", "n +", " AS INT)", 40),
    "list type": "CAST(NULL AS INT" + "[]" * 3000 + ")",
    "array type": "CAST(NULL AS " + nest("ARRAY<", "INT", ">", 1300) + ")",
    "intervals": "INTERVAL " * MANY + "'1'",
    # Planning copies the operand at each level.
    "coalesce": nest("coalesce(", "n", ", 1)", 30),
    "between": nest("(", "n", " BETWEEN 1 AND 2)::INT", 20),
}
LARGE_QUERIES = {
    "unions": (" UNION ALL ".join(["SELECT 1"] * MANY), "500"),
    "tables": ("SELECT 1 FROM " + listed("(SELECT 1) t{n}", 5000), "500"),
    "steps": (steps("SELECT v FROM t{n}", 5000), "500"),
    "doubling steps": (steps("SELECT v FROM t{n} UNION ALL SELECT v FROM t{n}", 30), "10,?000"),
    "cube": (f"SELECT 1 FROM (SELECT {listed('1 c{n}', 30)}) GROUP BY CUBE({listed('c{n}', 30)})", "12"),
    "blanks": ("SELECT 1" + " " * 15 * MIB, "1,?000,?000"),
    "apostrophes": ("/* it's */ SELECT E'it\\'s' " + ",1" * 4 * MIB, "1,?000,?000"),
    "values": ("VALUES " + "(1)," * 3 * MIB + "(1)", "1,?000,?000"),
}
USUAL_QUERIES = {
    "parentheses": select(nest("(", "n", ")", 40)),
    "functions": select(nest("abs(", "n", ")", 40)),
    "coalesce": select(nest("coalesce(", "n", ", 1)", 8)),
    "choices": select(f"CASE {listed('WHEN n = {n} THEN {n}', 300, ' ')} END"),
    "disjunction": select(f"({listed('n = {n}', 100, ' OR ')})::INT"),
    "list": select(f"(n IN ({listed('{n}', 2000)}))::INT"),
    "unions": f"SELECT min(v) AS v FROM ({listed('SELECT {next} AS v', 100, ' UNION ALL ')})",
    "steps": steps("SELECT v FROM t{n}", 50),
}


@pytest.mark.parametrize("name", DEEP_EXPRESSIONS)
def test_an_expression_that_is_too_deep_is_refused(project, name):
    errors = refused(project, "sql", stdin=select(DEEP_EXPRESSIONS[name]), cap_mib=400)
    assert re.search(r"statement:1:\d+: .*too deep.*\[limit\]\n  fix: ", errors), errors


@pytest.mark.parametrize("name", LARGE_QUERIES)
def test_a_query_that_is_too_large_is_refused(project, name):
    query, limit = LARGE_QUERIES[name]
    errors = refused(project, "sql", stdin=query, cap_mib=400)
    assert re.search(rf"\b{limit}\b.*\[limit\]", errors), errors


def test_what_people_and_tools_write_is_within_the_limits(project):
    done = capped(project, "sql", "--format", "json", stdin=";\n".join(USUAL_QUERIES.values()))
    assert done.output.split() == ['{"v":1}'] * len(USUAL_QUERIES)


@pytest.mark.parametrize(
    ("definition", "clause"),
    [
        ("TRANSFORMATION deep AS SELECT {} AS v FROM input", "TRANSFORMATIONS = ('deep')"),
        ("VALIDATION deep CHECK ({} > 0)", "VALIDATIONS = ('deep')"),
        ("MATERIALIZED VIEW deep AS SELECT {} AS v FROM items", ""),
    ],
    ids=["transformation", "validation", "view"],
)
def test_a_definition_that_is_too_deep_is_refused_at_its_line(project, definition, clause):
    deep = definition.format(DEEP_EXPRESSIONS["sum"])
    project.define(f"{source('n BIGINT')}{flow(clause)}CREATE {deep};")
    send(project, {"n": 1})
    errors = refused(project, "run", "--once", cap_mib=400)
    assert re.search(r"project.sql:3:\d+: .*too deep", errors), errors
    assert project.rows("items") == []


def test_a_flow_runs_an_expression_that_is_too_deep_for_a_usual_stack(project):
    project.define(
        source("n BIGINT")
        + f"CREATE TRANSFORMATION long AS SELECT n FROM input WHERE {listed('n > {n}', 700, ' OR ')};"
        + flow("TRANSFORMATIONS = ('long')")
    )
    send(project, {"n": 0}, {"n": 1})
    project.run_once()
    assert project.rows("items") == [(1,)]


def test_standard_input_takes_16_mib(project):
    assert "longer than 16 MiB" in refused(project, "sql", stdin=" " * (16 * MIB + 1), cap_mib=200)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("a INT" + "[]" * MANY, "nests more than 16 deep"),
        ("a " + nest("STRUCT<a ", "INT", ">", MANY), "nests more than 16 deep"),
        (listed("c{n} INT", 4097), "more than 4096 columns"),
    ],
    ids=["lists", "structs", "columns"],
)
def test_a_column_list_is_limited(project, columns, message):
    errors = refused(project, "sql", stdin=f"CREATE TABLE t ({columns})", cap_mib=400)
    assert re.search(rf"statement:1:\d+: .*({message}|too deep)", errors), errors


@pytest.mark.parametrize("statement", ["SELECT {}", "DESCRIBE FLOW {}"])
def test_an_error_does_not_repeat_a_huge_name(project, statement):
    assert "[unknown-name]" in refused(project, "sql", stdin=statement.format("a" * MIB), cap_mib=400)
