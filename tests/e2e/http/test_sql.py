"""Statements over HTTP."""

import json
from contextlib import ExitStack, closing
from decimal import Decimal

import pytest
from openapi_spec_validator import validate

from harness.api import DOCUMENT, Api
from harness.project import wait_until


def test_the_committed_description_is_sound_and_is_the_served_one(api):
    validate(DOCUMENT)
    assert api.get("openapi.json") == DOCUMENT, "write what the server answers to docs/openapi.json"


def test_rows_come_with_their_columns(api):
    (result,) = api.post("SELECT * FROM orders ORDER BY id").json["results"]
    assert [(it["name"], it["type"]) for it in result["columns"]] == [
        ("id", "BIGINT"),
        ("Customer", "TEXT"),
        ("amount", "DECIMAL(12,2)"),
        ("tags", "TEXT[]"),
    ]
    assert result["rows"] == [[1, "Ada", Decimal("19.90"), ["new", "a b"]], [2, "Zoë", Decimal("5.00"), None]]
    assert not result["truncated"] and result["message"] is None


@pytest.mark.parametrize(
    ("expression", "value", "text"),
    [
        ("9223372036854775807", 2**63 - 1, "9223372036854775807"),
        (f"CAST('{'9' * 28}.{'1' * 10}' AS DECIMAL(38,10))", Decimal(f"{'9' * 28}.{'1' * 10}"), None),
        ("CAST('NaN' AS DOUBLE)", "NaN", "NaN"),
        ("true", True, "true"),
        ("DATE '2026-01-31'", "2026-01-31", "2026-01-31"),
        ("'<script>\"\\' || chr(10)", '<script>"\\\n', '<script>"\\\n'),
        ("named_struct('a', [1, NULL])", {"a": [1, None]}, '{"a":[1,null]}'),
    ],
)
def test_values_are_exact(api, expression, value, text):
    assert api.sql(f"SELECT {expression} AS v, NULL AS n") == [{"v": value, "n": None}]
    assert api.sql(f"SELECT {expression} AS v, NULL AS n", values="text") == [
        {"v": text or str(value), "n": None}
    ]


def test_a_result_is_cut_and_says_so(api):
    def fetch(sql, **options):
        (result,) = api.post(sql, **options).json["results"]
        return len(result["rows"]), result["truncated"]

    assert fetch("SELECT n FROM numbers") == (10_000, True)
    assert fetch("SELECT n FROM numbers", max_rows=20_000) == (20_000, False)
    assert fetch("SELECT n FROM numbers", max_rows=0) == (0, True)
    assert fetch("SELECT n FROM numbers WHERE n < 0") == (0, False)
    assert fetch("SELECT repeat('x', 10000000) FROM numbers WHERE n < 8") == (6, True)


def test_any_statement_runs_and_the_first_that_fails_ends_the_request(own):
    with own.running():
        api = Api(own)
        answer = api.post(
            "CREATE TABLE notes (id INT);\nINSERT INTO notes VALUES (1);\n"
            "SELECT nope FROM notes; DROP TABLE notes"
        )
        assert answer.status == 400 and [bool(it["message"]) for it in answer.json["results"]] == [True] * 2
        assert "nope" in answer.json["error"]["message"] and answer.json["error"]["line"] == 3
        assert own.rows("notes") == [(1,)]
        (replay,) = api.post("REPLAY QUARANTINE orders SET amount = abs(amount)").json["results"]
        assert "1 replayed" in replay["message"]
        assert own.rows("orders", "SELECT amount FROM t WHERE id = 3") == [(1,)]


@pytest.mark.parametrize("route", ["sql", "parse"])
def test_an_error_of_syntax_has_its_place_and_nothing_runs(api, route):
    answer = api.request(
        "POST", route, {"sql": "DROP FLOW orders;\n/* é😀 */ ALTER FLOW orders SET STAET = PAUSE"}
    )
    assert answer.status == 400 and (answer.json["error"]["line"], answer.json["error"]["column"]) == (2, 32)
    assert api.flow("orders")["state"] == "RUNNING"


def test_a_text_is_split_into_statements_and_none_runs(api):
    text = "SELECT ';é';\r\n-- next\n  ALTER FLOW orders SET VALIDATIONS = (); DROP FLOW orders"
    statements = api.request("POST", "parse", {"sql": text}).json["statements"]
    assert [(it["line"], it["column"], it["only_reads"], it["can_explain"]) for it in statements] == [
        (1, 1, True, False),
        (3, 3, False, True),
        (3, 43, False, False),
    ]
    assert statements[1]["sql"] == "ALTER FLOW orders SET VALIDATIONS = ();"
    assert api.flow("orders")["rules"] == [{"name": "not_negative", "changes": 0}]


@pytest.mark.parametrize(
    "body",
    [b"", b"SELECT 1", b"\xff\xfe", b"[" * 100_000, b"{}", b'{"sql": 1}', b'{"sql": "SELECT 1", "limit": 1}'],
    ids=lambda body: str(body[:30]),
)
def test_a_body_that_is_no_request_is_told_what_one_is(api, body):
    answer = api.request("POST", "sql", body)
    assert answer.refusal == (400, "request") and '{"sql"' in answer.json["error"]["fix"]


def test_a_request_as_curl_or_an_editor_sends_it(api):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    answer = api.request("POST", "sql", '\ufeff{"sql": "SELECT 1"}\r\n'.encode(), form)
    assert answer.json["results"][0]["rows"] == [[1]]
    assert api.post(" -- nothing").json == {"results": []}
    assert api.request("GET", "sql").refusal == (405, "request")


def test_so_many_queries_run_at_a_time_and_each_ends_when_its_client_goes(own, endless):
    with own.running():
        api = Api(own)
        with ExitStack() as stack:

            def is_full():
                connection = stack.enter_context(closing(api.connect()))
                connection.request("POST", "/api/v1/sql", json.dumps({"sql": endless}), api.headers)
                return api.request("POST", "sql", {"sql": ""}).status == 429

            wait_until(is_full, "no further request is taken", 240)
            assert api.get("overview")["flows"] and api.metrics()("ready") == 1
        wait_until(lambda: api.post("SELECT 1").status == 200, "the queries have ended", 240)


def test_a_query_has_the_time_limit_of_the_server(own, endless):
    with own.running("--query-timeout", "1s"):
        assert Api(own).post(endless).refusal == (400, "timeout")
