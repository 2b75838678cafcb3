"""ALTER PLUGIN … SET, and what a guest can reach."""

import os
import re
import subprocess

import pytest

from harness import guests
from harness.flows import flow, plugin, quarantined, send, source

TRANSFORM = "TRANSFORMATION"
NUMBERS = source("id BIGINT, v BIGINT")


def define(project, name, rows=NUMBERS, **options):
    project.define(rows + plugin(TRANSFORM, name, **options) + flow(f"TRANSFORMATIONS = ('{name}')"))


@pytest.mark.parametrize(
    ("how", "limit", "reason"),
    [
        ("memory", "'memory' = '8 MB'", "out of memory (8MB)"),
        ("loop", "timeout = '400ms'", "out of time (400ms)"),
    ],
)
def test_a_row_that_goes_past_a_limit_is_held_with_a_backtrace(project, how, limit, reason):
    project.add_plugins("misbehave")
    define(project, "misbehave", column="v", when=13, how=how)
    project.sql(f"ALTER PLUGIN misbehave SET {limit}")
    send(project, {"id": 1, "v": 13}, {"id": 2, "v": 2})
    project.run_once()
    ((text,),) = quarantined(project, "reason")
    assert reason in text
    assert re.search(r"\n +at .*misbehave", text)
    assert project.rows("items", "SELECT id FROM t") == [(2,)]


def test_output_is_limited_for_a_call_so_only_a_large_row_is_held(project):
    project.add_plugins("echo")
    define(project, "echo", source("id BIGINT, v TEXT"))
    project.sql("ALTER PLUGIN echo SET 'output' = '4KB'")
    send(project, *({"id": it, "v": "x" * (5000 if it == 7 else 1000)} for it in range(20)))
    project.run_once()
    assert quarantined(project, "row_id, reason LIKE '%more than its ''output'' (4KB)%'") == [(7, True)]
    assert len(project.rows("items")) == 19


def test_state_is_counted_over_runs_and_deleting_makes_room(project):
    guests.install(project, "tests/plugins/conformance/rust", "totals")
    define(project, "totals", source("key TEXT, n BIGINT"), case="total")
    project.sql("ALTER PLUGIN totals SET 'state' = '1KB'")

    def send_keys(numbers, n):
        # A key and its value are 16 bytes.
        send(project, *({"key": f"{it:08}", "n": n} for it in numbers))

    for numbers, n in [(range(64), 1), (range(64), 2), (range(10), None), (range(64, 74), 1)]:
        send_keys(numbers, n)
        project.run_once()
    send_keys([99], 1)
    assert "ALTER PLUGIN totals SET 'state'" in project.run_once(status=1).stderr
    assert (len(project.rows("items")), quarantined(project, "id")) == (148, [])
    project.sql("ALTER PLUGIN totals SET 'state' = '2KB'")
    project.run_once()
    assert len(project.rows("items")) == 149


def test_what_a_policy_stores_is_limited_too(project):
    project.add_plugins("changed_only")
    options = {"flow.deduplicationPolicy": "plugin:changed_only", "flow.deduplication.columns": "v"}
    project.define(NUMBERS + flow("RECORD_KEY_FIELDS = ('id')", options))
    project.sql("ALTER PLUGIN changed_only SET 'state' = '1KB'")
    send(project, *({"id": it, "v": it} for it in range(200)))
    assert "more than 1KB of state" in project.run_once(status=1).stderr


@pytest.mark.parametrize(("rate", "warns"), [(0, False), (3, True), (1000, False)])
def test_the_log_takes_so_many_messages_a_second(project, rate, warns):
    guests.install(project, "tests/plugins/conformance/rust", "talker")
    define(project, "talker", source("t TEXT"), case="log")
    project.sql(f"ALTER PLUGIN talker SET 'logRate' = {rate}")
    send(project, *({"t": str(it)} for it in range(300)))
    log = project.run_once().stderr
    assert min(rate, 300) <= log.count("plugin talker: saw") <= min(5 * rate, 300)
    assert ("'logRate'" in log) == warns


def test_no_stage_or_flow_sees_the_state_of_another(project):
    project.add_plugins("running_total")
    stage = plugin(TRANSFORM, "running_total", key="id", column="v")
    again = stage.replace(f"{TRANSFORM} running_total", f"{TRANSFORM} again")
    flows = flow("TRANSFORMATIONS = ('running_total')", name="once")
    flows += flow("TRANSFORMATIONS = ('running_total', 'again')", name="twice")
    project.define(NUMBERS + stage + again + flows)
    for v in (1, 10):
        send(project, {"id": 1, "v": v})
        project.run_once()
    project.sql(flow("TRANSFORMATIONS = ('running_total')", name="later"))
    project.run_once()
    for table in ("once", "twice", "later"):
        assert project.rows(table, "SELECT total, seen FROM t ORDER BY v") == [(1, 1), (11, 2)]


def test_a_python_plugin_runs_ten_thousand_batches_in_flat_memory(project):
    guests.install(project, "tests/plugins/conformance/python", "echo")
    sample = send(project, *({"id": it, "t": "x" * 2000} for it in range(1000)))
    command = [
        "plugin",
        "test",
        "echo",
        "--option",
        "case=echo",
        "--input",
        str(sample),
        "--batch-rows",
        "10",
    ]
    # This also compiles it, which takes more memory than running it.
    project.weir(*command)

    def peak_mb(batches):
        whole = [os.environ["WEIR_BINARY"], "-C", project.folder, *command, "--passes", str(batches // 100)]
        process = subprocess.Popen(whole, env=os.environ | project.environment, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        return usage.ru_maxrss / 1024

    # Were the batches kept, they would be 200 MB.
    assert peak_mb(10_000) < peak_mb(1000) + 30
