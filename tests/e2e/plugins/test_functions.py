"""Plugins' functions, wherever there is SQL."""

from decimal import Decimal

import psycopg
import pytest

from harness import guests
from harness.flows import SYNC_PER_FILE, flow, quarantined, send, source
from harness.project import wait_until

CONFORMANCE = "tests/plugins/conformance/rust"
ROWS = source("id BIGINT, v TEXT")


@pytest.fixture(autouse=True)
def functions(project):
    guests.install(project, CONFORMANCE, "tools")


def test_they_work_in_transformations_checks_filters_and_replays(project):
    project.define(
        ROWS
        + "CREATE TRANSFORMATION loud AS"
        + " SELECT Checked(id) AS id, unnest(words(shout(v))) AS word FROM input;"
        + "CREATE TRANSFORMATION known TYPE = 'ROW_FILTERING' WITH 'condition' = 'NOT is_missing(id)';"
        + "CREATE VALIDATION calm CHECK (shout(word) <> 'no!!');"
        + flow("TRANSFORMATIONS = ('loud', 'known') VALIDATIONS = ('calm')")
    )
    send(
        project, *({"id": id, "v": v} for id, v in [(1, "a b"), (13, "c"), (None, "d"), (4, "no"), (5, "é")])
    )
    project.run_once()
    assert project.rows("items") == [(1, "a"), (1, "b!"), (5, "é!")]
    ((_, _, failure), broken) = quarantined(project, "row_id, rule, reason")
    assert failure.startswith("plugin `tools` failed: asked to fail: é")
    assert broken[:2] == (4, "calm")
    project.sql("REPLAY QUARANTINE items SET id = 14, v = shout(v) WHERE shout(rule) = 'loud!'")
    assert project.rows("items")[-1] == (14, "c!!")
    assert [(it["used_by"], it["exports"]) for it in project.sql("SHOW PLUGINS")] == [
        ("items", "transform, rule, dedup, function")
    ]


def test_select_needs_only_the_file_and_converts_arguments_exactly(project):
    query = "SELECT add_cents(1.5, 7::INT) AS a, add_cents('2.25'::DECIMAL(20,6), NULL) AS b, shout('x') AS c"
    assert project.sql(query) == [{"a": Decimal("1.57"), "b": None, "c": "x!"}]
    many = "SELECT sum(checked(value)) AS n FROM generate_series(14, 30000)"
    assert project.sql(many) == [{"n": sum(range(14, 30001))}]


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        ("add_cents(1.505, 1)", "argument 1 of add_cents() does not fit DECIMAL(12,2)"),
        ("checked(1.5)", "does not fit BIGINT"),
        ("checked('1')", "checked() takes (BIGINT), and is given (TEXT)"),
        ("checked(1, 2)", "checked() takes (BIGINT)"),
        ("checked(value) FROM generate_series(1, 99)", "asked to fail: é"),
        ("shuot('x')", "did you mean `shout`"),
    ],
)
def test_a_wrong_call_says_what_is_wrong(project, call, complaint):
    assert complaint in project.weir("sql", f"SELECT {call}", status=1).stderr


def test_a_name_that_two_plugins_have_cannot_be_called(project):
    project.add_plugins("shout")
    assert "shout, tools" in project.weir("sql", "SELECT shout('x')", status=1).stderr
    assert project.sql("SELECT checked(1) AS n") == [{"n": 1}]


def test_a_function_may_not_hide_one_of_sql(project):
    project.add_plugins("shout")
    module = (project.folder / "plugins/shout.wasm").read_bytes()
    project.write("plugins/shout.wasm", module.replace(b"shout", b"lower"))
    assert "SQL has a function `lower` already" in project.weir("apply").stderr
    assert project.sql("SELECT lower('A') AS a") == [{"a": "a"}]


def test_a_function_that_fails_on_row_after_row_fails_its_flow(project):
    stage = "CREATE TRANSFORMATION t AS SELECT checked(id) AS id FROM input;"
    project.define(ROWS + stage + flow("TRANSFORMATIONS = ('t')"))
    send(project, *[{"id": 13}] * 30)
    assert "plugin `tools` failed on 20 rows in a row" in project.run_once(status=1).stderr
    assert quarantined(project, "id") == []


def test_a_renamed_file_takes_its_functions_along_also_where_there_are_no_files(project):
    stage = "CREATE TRANSFORMATION t AS SELECT id, shout(v) AS v FROM input;"
    project.define(ROWS + stage + flow("TRANSFORMATIONS = ('t')"))
    project.weir("apply")
    (project.folder / "plugins/tools.wasm").rename(project.folder / "plugins/renamed.wasm")
    project.weir("apply")
    (project.folder / "plugins/renamed.wasm").unlink()
    send(project, {"id": 1, "v": "a"})
    project.run_once()
    assert project.rows("items") == [(1, "a!")]
    assert [it["name"] for it in project.sql("SHOW PLUGINS") if it["used_by"]] == ["renamed"]


def test_a_running_flow_follows_its_function_and_keeps_it_from_being_lost(project):
    tools = project.folder / "plugins/tools.wasm"
    stage = "CREATE TRANSFORMATION t AS SELECT id, shout(v) AS v FROM input;"
    project.define(ROWS + stage + flow("TRANSFORMATIONS = ('t')", SYNC_PER_FILE))

    def next_value():
        number = len(project.rows("items"))
        send(project, {"id": number, "v": "a"})
        wait_until(lambda: len(project.rows("items")) > number, "the row arrives")
        return project.rows("items")[-1][1]

    with project.running(WEIR_READER_PASSWORD="read") as server:
        assert next_value() == "a!"
        with project.connect("reader") as connection:
            assert connection.execute("SELECT shout(v), checked(%s) FROM items", [2]).fetchall() == [
                ("a!!", 2)
            ]
            with pytest.raises(psycopg.Error, match="only read"):
                connection.execute("ALTER PLUGIN tools ROLLBACK")
        project.add_plugins("shout", "echo")
        wait_until(lambda: "several plugins have a function `shout`" in server.log, "a second one is refused")
        (project.folder / "plugins/echo.wasm").replace(tools)
        (project.folder / "plugins/shout.wasm").replace(project.folder / "shout.wasm")
        wait_until(lambda: "unknown function `shout`" in server.log, "one without it is refused")
        assert next_value() == "a!"
        (project.folder / "shout.wasm").replace(tools)
        wait_until(lambda: next_value() == "A", "the new one takes over")
