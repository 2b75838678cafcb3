"""The log as JSON."""

import json
from datetime import UTC, datetime

from harness.flows import flow, plugin, send, source
from harness.project import wait_until


def entries(text):
    parsed = [json.loads(line) for line in text.splitlines()]
    for entry in parsed:
        assert abs((datetime.now(UTC) - datetime.fromisoformat(entry["time"])).total_seconds()) < 3600
        assert entry["level"] in ("info", "warn", "error") and entry["message"]
    return parsed


def test_each_line_is_an_object_that_names_its_flow(project):
    project.add_plugins("misbehave")
    project.define(
        source("id BIGINT")
        + plugin("TRANSFORMATION", "misbehave", column="id", when=2, how="panic")
        + flow("TRANSFORMATIONS = ('misbehave') QUARANTINE_ENABLED = 'false'")
    )
    send(project, {"id": 2})
    done = project.weir("--log-format", "json", "run", "--once", status=1)
    (failure, *_) = (it for it in entries(done.stderr) if it["level"] == "error")
    assert failure["flow"] == "items" and "asked to panic" in failure["message"]
    assert done.stdout.startswith("items: 0 read")


def test_a_server_logs_so_by_the_variable(project):
    project.define(source("id BIGINT") + flow())
    send(project, {"id": 1})
    with project.running(WEIR_LOG_FORMAT="json") as server:
        project.address()
        project.sql("ALTER FLOW items SET STATE = PAUSE")
        project.sql("DISCARD QUARANTINE items")
        wait_until(lambda: "PAUSED" in server.log, "the state is logged")
        logged = entries(server.log)
    assert any("the console is at http://" in it["message"] for it in logged)
    (discard,) = (it for it in logged if "0 discarded" in it["message"])
    assert discard["flow"] == "items" and "`items`" in discard["message"]
    assert {it.get("flow") for it in logged if "PAUSED" in it["message"]} >= {"items"}


def test_the_error_that_ends_a_command_is_one_too(project):
    project.define("CREATE FLOW\n")
    (entry,) = entries(project.weir("check", status=1, WEIR_LOG_FORMAT="json").stderr)
    assert entry["level"] == "error" and "project.sql" in entry["message"]
