"""The commands that make, check, apply and query a project."""

import json
import os
import shutil
import subprocess
from decimal import Decimal

import pytest

from harness import judge
from harness.api import Api
from harness.project import REPOSITORY, Project, wait_until

SOURCE = "CREATE SOURCE inbox (id BIGINT, amount INT) TYPE = 'files' WITH 'path' = 'in/', 'format' = 'csv';\n"
RULE = "CREATE VALIDATION positive CHECK (amount > 0);\n"
FLOW = "CREATE FLOW orders SOURCE = 'inbox' VALIDATIONS = ('positive');\n"


@pytest.fixture
def shop(project):
    project.define(SOURCE + RULE + FLOW)
    project.write("in/1.csv", "id,amount\n1,5\n2,-5\n")
    return project


def contents(folder):
    """Everything under a folder, with each file's bytes."""
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def names(project, kinds):
    return [row["name"] for row in project.sql(f"SHOW {kinds}")]


def valid_demo_orders(changes):
    """The demo's table, worked out from its events."""
    orders = {}
    for path in sorted(changes.iterdir()):
        for event in (json.loads(line) for line in path.read_text().splitlines() if line.endswith("}")):
            order = event["after"]
            if order is None or order["status"] == "cancelled":
                orders.pop((order or event["before"])["id"], None)
            elif order["quantity"] >= 0 and order["card"].endswith("4242"):
                email = order["email"][0].lower() + "***@example.com"
                amount = order["quantity"] * Decimal(order["price"])
                orders[order["id"]] = (order["id"], email, order["status"], amount)
    return sorted(orders.values())


def test_the_demo_fills_tables_and_goes_on_when_run_again(project):
    demo = Project(project.folder / "weir-demo")
    for _ in range(2):
        shown = project.weir("demo").stdout
        assert "***@example.com" in shown and "not_negative" in shown
        orders = demo.rows("orders", "SELECT id, email, status, amount FROM t ORDER BY id")
        assert orders == valid_demo_orders(demo.folder / "changes")
    assert demo.rows("quarantine.orders") and demo.rows("status_history")


def test_the_live_demo_keeps_orders_coming_and_names_the_console(project):
    project.weir("demo", ".")
    with project.running("--live", ".", verb="demo") as server:
        api = Api(project)
        wait_until(lambda: f"\n  http://127.0.0.1:{api.port}" in server.log, "it names the console")
        for _ in range(2):
            before = api.flow("orders")["counts"]["read"]
            api.flow_once(lambda it, before=before: it["counts"]["read"] > max(before, 6000), "orders")
        api.flow_once(lambda it: it["counts"]["written"], "revenue")
        assert project.password() not in server.log and server.stop() == 0
    project.run_once()
    orders = project.rows("orders", "SELECT id, email, status, amount FROM t ORDER BY id")
    assert orders == valid_demo_orders(project.folder / "changes")
    assert "--live" in project.weir("demo", "--http-listen", "127.0.0.1:0", status=2).stderr


def test_init_makes_a_project_that_runs(project):
    project.weir("init", ".")
    for bundled in (REPOSITORY / "plugins" / "dist").glob("*.wasm"):
        assert (project.folder / "plugins" / bundled.name).read_bytes() == bundled.read_bytes()
    done = project.run_once()
    assert done.stdout == "orders: 5 read, 3 written, 1 quarantined, 1 dropped\n"
    [notice] = done.stderr.splitlines()
    assert [row["position"] for row in project.sql(notice.partition("with: ")[2])] == ["orders-1.csv:4"]
    assert project.rows("orders") == [
        (1, "a***@example.com", Decimal("19.90")),
        (2, "b***@example.org", Decimal("6.50")),
    ]


@pytest.mark.parametrize("command", ["init", "demo"])
def test_a_new_project_overwrites_nothing(project, command):
    project.write("mine/orders.sql", "-- mine")
    before = contents(project.folder)
    assert "name a new folder" in project.weir(command, "mine", status=1).stderr
    assert contents(project.folder) == before


@pytest.mark.parametrize("command", [["check"], ["plan"], ["sql", "SHOW FLOWS"]], ids=lambda words: words[0])
def test_looking_changes_nothing(project, command):
    project.weir("init", ".")
    project.write(
        "db.sql", "CREATE SOURCE db TYPE = 'postgres' WITH 'url' = 'postgres://me:typed@${HOST}/db'"
    )
    before = contents(project.folder.parent)
    project.weir(*command)
    assert contents(project.folder.parent) == before


def test_check_changes_nothing_in_a_project_that_has_run(shop):
    shop.run_once()
    shop.write("in/2.csv", "id,amount\n3,5\n")
    before = contents(shop.folder)
    assert shop.weir("check").stdout.startswith("ok")
    assert contents(shop.folder) == before


def test_check_fails_for_a_source_that_apply_only_warns_of(shop):
    shutil.rmtree(shop.folder / "in")
    assert "cannot list" in shop.weir("check", status=1).stderr
    assert "warning: " in shop.weir("apply").stderr


def test_check_reports_every_flows_mistake(shop):
    shop.write("more.sql", "CREATE FLOW a SOURCE = 'inbx';\nCREATE FLOW b SOURCE = 'inbox' WRITE_MODE = 'x';")
    said = shop.weir("check", status=1).stderr
    assert "more.sql:1:24: " in said and "more.sql:2:45: " in said


def test_plan_shows_what_apply_does(shop):
    created = "+ create source inbox\n+ create validation positive\n+ create flow orders\n"
    assert shop.weir("plan").stdout == shop.weir("apply").stdout == created
    assert names(shop, "FLOWS") == ["orders"] and shop.rows("orders") == []
    shop.define(SOURCE + RULE.replace("> 0", "> 1") + FLOW)
    assert (
        shop.weir("plan").stdout
        == shop.weir("apply").stdout
        == (
            "~ replace validation positive\n"
            "    - CREATE VALIDATION positive CHECK (amount > 0) ON VIOLATION QUARANTINE\n"
            "    + CREATE VALIDATION positive CHECK (amount > 1) ON VIOLATION QUARANTINE\n"
        )
    )
    before = contents(shop.lake)
    assert shop.weir("plan").stdout == shop.weir("apply").stdout == "no changes\n"
    assert contents(shop.lake) == before


def test_order_files_and_layout_of_definitions_do_not_matter(shop):
    shop.weir("apply")
    shop.define("-- Flows first.\n" + FLOW.replace(" SOURCE", "\n  source"))
    shop.write("z.sql", RULE + SOURCE.rstrip(";\n"))
    assert shop.weir("plan").stdout == "no changes\n"


def test_only_prune_removes_objects_and_it_leaves_the_table(shop):
    shop.run_once()
    shop.define(SOURCE)
    assert "flow orders is not in the files" in shop.weir("apply").stdout
    shop.write("in/2.csv", "id,amount\n3,5\n")
    shop.run_once()
    dropped = shop.weir("apply", "--prune").stdout.splitlines()
    assert sorted(dropped) == ["- drop flow orders", "- drop validation positive"]
    assert (names(shop, "FLOWS"), names(shop, "SOURCES")) == ([], ["inbox"])
    assert shop.rows("orders") == [(1, 5), (3, 5)]


def test_prune_refuses_to_drop_what_a_flow_uses(shop):
    shop.weir("apply")
    shop.define(SOURCE + FLOW)
    assert "orders" in shop.weir("apply", "--prune", status=1).stderr
    assert names(shop, "VALIDATIONS") == ["positive"]


def test_a_change_by_statement_is_drift_and_stays_until_its_file_changes(shop):
    shop.weir("apply")
    shop.sql("CREATE OR REPLACE VALIDATION positive CHECK (amount < 0)")
    assert "drift: validation positive" in shop.weir("plan").stdout
    shop.run_once()
    assert shop.rows("orders") == [(2, -5)]
    shop.define(SOURCE + RULE.replace("> 0", "> 1") + FLOW)
    shop.weir("apply")
    assert shop.sql("SHOW VALIDATIONS")[0]["logic"] == "amount > 1"


@pytest.mark.parametrize("command", [["apply"], ["apply", "--prune"], ["run", "--once"]], ids=" ".join)
def test_a_failed_apply_changes_nothing(shop, command):
    shop.weir("apply")
    before = contents(shop.lake)
    shop.define(SOURCE + "CREATE VALIDATION fine CHECK (true); CREATE FLOW broken SOURCE = 'inbx';")
    assert shop.weir(*command, status=1).stdout == ""
    assert contents(shop.lake) == before


@pytest.mark.parametrize(
    ("text", "place", "advice"),
    [
        ("\nCREATE FLOW f SOURCE = 'inbox'\n\tTABEL_NAME = 't'", "3:2", "`TABLE_NAME`"),
        ("CREATE FLOW f\r\n  SOURCE = 'inbx'", "2:12", "`inbox`"),
        ("\ufeffCREATE FLOW f SOURCE = 'inbx'", "1:24", "`inbox`"),
        (
            "CREATE FLOW f SOURCE = 'inbox' TRANSFORMATIONS = ('t');\n"
            "CREATE TRANSFORMATION t AS\n  SELECT id,\n    'é' AS e, amuont FROM input",
            "4:15",
            "`amount`",
        ),
        (
            "CREATE FLOW f SOURCE = 'inbox' VALIDATIONS = ('v');\nCREATE VALIDATION v CHECK (1 < amuont)",
            "2:32",
            "`amount`",
        ),
        ("-- Comment\nDROP FLOW orders", "2:1", "only CREATE statements"),
        ("CREATE VALIDATION twice CHECK (true);\nCREATE VALIDATION TWICE CHECK (true)", "2:19", "z.sql:1:19"),
    ],
    ids=["clause", "crlf", "bom", "query", "condition", "drop", "twice"],
)
def test_a_mistake_is_placed_in_its_file_before_any_data_moves(shop, text, place, advice):
    shop.write("z.sql", text)
    for command in (["check"], ["plan"], ["run", "--once"]):
        said = shop.weir(*command, status=1).stderr
        assert said.startswith(f"error: z.sql:{place}: ") and advice in said, said
    assert shop.rows("orders") == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_definitions_as_windows_saves_them_are_the_same(shop, encoding):
    shop.weir("apply")
    shop.write("project.sql", (SOURCE + RULE + FLOW).replace("\n", "\r\n").encode(encoding))
    assert shop.weir("plan").stdout == "no changes\n"


def test_definitions_in_an_unknown_encoding_are_refused(shop):
    shop.write("z.sql", "\nCREATE VALIDATION v CHECK (name <> 'José')".encode("cp1252"))
    assert "z.sql: line 2 is not UTF-8" in shop.weir("check", status=1).stderr


@pytest.mark.parametrize(
    "arguments", [[], ["rnu"], ["run", "--twice"], ["init"], ["sql", "SELECT 1", "--format", "xml"]], ids=str
)
def test_wrong_usage_exits_2(project, arguments):
    done = project.weir(*arguments, status=2)
    assert done.stdout == "" and "--help" in done.stderr


def test_a_folder_without_flows_is_a_failure(project):
    assert "no flows" in project.run_once(status=1).stderr
    assert "no flows" in project.weir("check", status=1).stderr
    shutil.rmtree(project.folder)
    assert "weir init" in project.run_once(status=1).stderr


def test_a_failed_flow_exits_1_and_leaves_the_others_to_finish(shop):
    shop.write(
        "z.sql", "CREATE FLOW strict SOURCE = inbox VALIDATIONS = (positive) QUARANTINE_ENABLED = false"
    )
    done = shop.run_once(status=1)
    assert "flow `strict` failed" in done.stderr and "1.csv:3" in done.stderr
    assert "orders: 2 read, 1 written, 1 quarantined, 0 dropped\n" in done.stdout
    assert {flow["name"]: flow["state"] for flow in shop.sql("SHOW FLOWS")} == {
        "orders": "RUNNING",
        "strict": "FAILED",
    }


def test_the_lake_is_named_by_option_then_by_variable(shop, tmp_path):
    by_option, by_variable = tmp_path / "my lake", tmp_path / "other"
    shop.weir("run", "--once", "--lake", by_option.as_uri(), WEIR_LAKE=str(by_variable))
    assert not by_variable.exists()
    shop.run_once(WEIR_LAKE="../other")
    for lake in (by_option, by_variable):
        assert judge.query(lake / "public" / "orders") == [(1, 5)]
    assert not shop.lake.exists()
    reader = Project(tmp_path / "reader")
    count = "SELECT count(*) AS n FROM orders"
    assert reader.weir("--lake", str(by_option), "sql", count, "--format", "csv").stdout == "n\n1\n"


def test_show_tables_gives_each_tables_folder(shop):
    shop.run_once()
    shown = {f"{row['database']}.{row['name']}": row["path"] for row in shop.sql("SHOW TABLES")}
    assert shown["public.orders"] == str(shop.table("orders"))


def test_an_option_reads_the_environment_at_use_and_the_value_is_never_stored(shop):
    shop.define(SOURCE.replace("in/", "${FOLDER}/") + RULE + FLOW)
    assert "FOLDER is not set" in shop.run_once(status=1).stderr
    (shop.folder / "in").rename(shop.folder / "confidential")
    shop.run_once(FOLDER="confidential")
    assert shop.rows("orders") == [(1, 5)]
    assert not any(b"confidential" in content for content in contents(shop.lake).values() if content)


VALUES = """SELECT 9007199254740993 AS id, 1.50 AS price, 'a,"b"' AS text, '' AS empty, NULL AS nothing,
    DATE '2024-02-29' AS day, [1, 2] AS list"""


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        (
            "csv",
            'id,price,text,empty,nothing,day,list\n9007199254740993,1.50,"a,""b""","",,2024-02-29,"[1, 2]"\n',
        ),
        (
            "json",
            '{"id":9007199254740993,"price":1.50,"text":"a,\\"b\\"","empty":"","nothing":null,'
            '"day":"2024-02-29","list":[1,2]}\n',
        ),
    ],
    ids=["csv", "json"],
)
def test_formats_for_programs_are_exact_and_hold_only_rows(project, form, expected):
    assert project.weir("sql", RULE + VALUES, "--format", form).stdout == expected


def test_the_default_format_is_a_table_with_a_header_even_without_rows(project):
    header = "+------+\n| a    |\n+------+\n"
    assert project.weir("sql", "SELECT NULL AS a").stdout == header + "| NULL |\n+------+\n"
    assert "| a |" in project.weir("sql", "SELECT 1 AS a WHERE false").stdout


def test_statements_come_from_standard_input_and_a_closed_pipe_is_no_failure(project):
    command = [os.environ["WEIR_BINARY"], "-C", project.folder, "sql", "--format", "csv"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=project.environment, text=True, **pipes) as process:
        process.stdin.write("-- Many rows\nSELECT unnest(range(200000)) AS n;\n")
        process.stdin.close()
        assert process.stdout.readline() == "n\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 0)
