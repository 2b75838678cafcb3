"""Files that come, change and go in plugins/, with and without a running Weir."""

import hashlib
import json
import os
import shutil
import threading
from itertools import groupby
from pathlib import Path

import pytest

from harness import delta_log
from harness.flows import SYNC_PER_FILE, counts, flow, plugin, send, source
from harness.project import REPOSITORY, wait_until

DIST = REPOSITORY / "plugins" / "dist"
MASK, RULE = (DIST / "mask_email.wasm").read_bytes(), (DIST / "luhn.wasm").read_bytes()
MASKED, PLAIN = "a***@b.c", "ada@b.c"
DEFINITIONS = source("id BIGINT, email TEXT") + plugin("TRANSFORMATION", "stage")
DEFINITIONS += flow("TRANSFORMATIONS = ('stage')", SYNC_PER_FILE)


def fixture(name):
    return Path(os.environ["WEIR_FIXTURES"], f"{name}.wasm").read_bytes()


def sha(module):
    return hashlib.sha256(module).hexdigest()


def edition(module, number):
    """The same code with another hash, by a custom section."""
    return module + bytes([0, 4, 2]) + b"ed" + bytes([number])


def shown(project, name="stage"):
    (row,) = (it for it in project.sql("SHOW PLUGINS") if it["name"] == name)
    return row


def next_email(project, running=True):
    """What becomes of one more row."""
    number = len(project.rows("items"))
    send(project, {"id": number, "email": PLAIN})
    if running:
        wait_until(lambda: len(project.rows("items")) > number, "the row arrives")
    else:
        project.run_once()
    return project.rows("items")[number][1]


def replace(project, module, name="stage"):
    project.write(f"plugins/{name}.wasm", module)
    wait_until(lambda: shown(project, name)["hash"] == sha(module), "the plugin is taken")
    # A statement about it returns when the flows are as the catalog says.
    project.sql(f"ALTER PLUGIN {name} SET ()")


def recorded(project):
    """The plugins' hashes in each commit of rows."""
    infos = delta_log.actions(project.table("items"), "commitInfo")
    return [json.loads(it["userMetadata"])["plugins"] for it in infos if "userMetadata" in it]


@pytest.fixture
def masking(project):
    project.write("plugins/stage.wasm", MASK)
    project.define(DEFINITIONS)
    (project.folder / "inbox").mkdir()
    return project


def test_a_new_file_takes_over_and_a_rollback_holds_until_the_file_changes(masking):
    project, echo = masking, fixture("echo")
    with project.running() as server:
        assert next_email(project) == MASKED
        replace(project, echo)
        assert next_email(project) == PLAIN
        assert f"plugin `stage` is now {sha(echo)[:12]}" in server.log
        syncs = project.sql("SHOW SYNCS FOR items")
        assert [json.loads(it["plugins"]) for it in syncs] == [{"stage": sha(it)} for it in (echo, MASK)]
        assert sha(MASK)[:12] in project.weir("sql", "ALTER PLUGIN stage ROLLBACK").stdout
        assert next_email(project) == MASKED
        assert "no earlier version" in project.weir("sql", "ALTER PLUGIN stage ROLLBACK", status=1).stderr
    assert next_email(project, running=False) == MASKED
    assert "drift: plugin stage" in project.weir("plan").stdout
    assert "rolled back" in shown(project)["problem"]
    project.sql("ALTER PLUGIN stage RELOAD")
    assert next_email(project, running=False) == PLAIN
    assert recorded(project)[-5:] == [{"stage": sha(it)} for it in (MASK, echo, MASK, MASK, echo)]
    assert {it.stem: sha(it.read_bytes()) for it in project.lake.glob("_weir/plugins/*")} == {
        sha(it): sha(it) for it in (MASK, echo)
    }


def test_a_rollback_without_a_server_also_undoes_a_file_that_has_not_run(masking):
    masking.run_once()
    masking.write("plugins/stage.wasm", fixture("echo"))
    assert shown(masking)["hash"] == sha(fixture("echo"))
    masking.sql("ALTER PLUGIN stage ROLLBACK")
    assert (shown(masking)["hash"], next_email(masking, running=False)) == (sha(MASK), MASKED)


def test_an_unfit_file_leaves_the_old_version_running_and_says_why(masking):
    project = masking
    unfit = [
        (b"not code", "not WebAssembly"),
        (fixture("echo")[:20_000], "cannot load"),
        (b"\0asm\1\0\0\0", "exports no"),
        (RULE, "does not export weir:plugin/transform"),
        (fixture("repeat"), "column"),
        (fixture("echo").replace(b"@0.1.", b"@0.9."), "weir:plugin"),
        (None, "is gone"),
    ]
    with project.running() as server:
        assert next_email(project) == MASKED
        for module, why in unfit:
            said = len(server.log)
            if module is None:
                (project.folder / "plugins/stage.wasm").unlink()
            else:
                project.write("plugins/stage.wasm", module)
            wait_until(lambda: "stays at" in server.log[said:], f"it is refused: {why}")  # noqa: B023
            assert why in server.log[said:]
            assert why in shown(project)["problem"]
            assert (shown(project)["hash"], next_email(project)) == (sha(MASK), MASKED)
        project.write("plugins/stage.wasm", MASK)
        wait_until(lambda: shown(project)["problem"] is None, "the problem is gone")


def test_a_file_that_is_copied_slowly_is_taken_when_it_is_whole(masking):
    project, echo = masking, fixture("echo")
    with project.running() as server:
        assert next_email(project) == MASKED
        with (project.folder / "plugins/stage.wasm").open("wb", buffering=0) as file:
            file.write(echo[:5000])
            wait_until(lambda: "stays at" in server.log, "the first part is refused")
            assert next_email(project) == MASKED
            file.write(echo[5000:])
        wait_until(lambda: next_email(project) == PLAIN, "the whole is taken")


@pytest.mark.parametrize("module", [b"", RULE, None], ids=["broken", "incompatible", "deleted"])
def test_the_lake_has_the_code_after_a_restart_without_the_cache(masking, module):
    project = masking
    assert next_email(project, running=False) == MASKED
    shutil.rmtree(project.folder / "plugins")
    shutil.rmtree(project.folder / ".weir")
    if module is not None:
        project.write("plugins/stage.wasm", module)
    for command in ("check", "plan", "apply"):
        assert "stays at" in project.weir(command, status=0 if module is None else 1).stderr
    assert "stays at" in project.run_once().stderr
    assert next_email(project, running=False) == MASKED


def test_code_that_is_damaged_in_the_lake_is_not_run(masking):
    project = masking
    project.run_once()
    shutil.rmtree(project.folder / ".weir")
    (project.lake / f"_weir/plugins/{sha(MASK)}.wasm").write_bytes(fixture("echo"))
    send(project, {"id": 1, "email": PLAIN})
    assert "its hash is wrong" in project.run_once(status=1).stderr


def test_a_file_and_the_options_that_it_needs_change_together(masking):
    project = masking
    with project.running() as server:
        assert next_email(project) == MASKED
        project.write("plugins/stage.wasm", fixture("repeat"))
        wait_until(lambda: "stays at" in server.log, "it is refused without its option")
        project.sql(plugin("OR REPLACE TRANSFORMATION", "stage", column="id"))
        assert (shown(project)["hash"], shown(project)["problem"]) == (sha(fixture("repeat")), None)
        assert next_email(project) == PLAIN


def test_a_flow_that_a_limit_has_failed_recovers_when_that_is_raised(masking):
    project = masking
    project.run_once()
    project.sql("ALTER PLUGIN stage SET 'output' = '1KB'")
    send(project, *({"id": it, "email": "a@" + "b" * 2000} for it in range(30)))
    with project.running() as server:
        wait_until(lambda: "flow `items` failed" in server.log, "the flow fails")
        project.sql("ALTER PLUGIN stage SET 'output' = '1MB'")
        wait_until(lambda: len(project.rows("items")) == 30, "it recovers")


def test_a_plugin_is_dropped_only_without_a_file_and_without_users(masking):
    project = masking
    project.write("plugins/spare.wasm", RULE)
    assert "+ create plugin spare" in project.weir("apply").stdout
    assert "still has its file" in project.weir("sql", "DROP PLUGIN spare", status=1).stderr
    shutil.rmtree(project.folder / "plugins")
    assert "used by: stage, items" in project.weir("sql", "DROP PLUGIN stage", status=1).stderr
    assert "used by: stage, items" in project.weir("apply", "--prune", status=1).stderr
    project.write("plugins/stage.wasm", MASK)
    assert "- drop plugin spare" in project.weir("apply", "--prune").stdout
    assert [it["name"] for it in project.sql("SHOW PLUGINS")] == ["stage"]


def test_a_broken_file_that_nothing_uses_stops_nothing(masking):
    masking.write("plugins/draft.wasm", b"")
    assert "draft.wasm" in masking.run_once().stderr
    assert (shown(masking, "draft")["hash"], next_email(masking, running=False)) == (None, MASKED)


def test_a_plugin_of_the_first_version_of_the_contract_still_runs(masking):
    masking.write(
        "plugins/stage.wasm", (REPOSITORY / "tests/plugins/released/mask_email-0.1.0.wasm").read_bytes()
    )
    assert next_email(masking, running=False) == MASKED
    described = {it["property"]: it["value"] for it in masking.sql("DESCRIBE PLUGIN stage")}
    assert (described["wit"], described["exports"], described["used_by"]) == ("0.1.0", "transform", "items")


def test_fifty_replacements_under_load_lose_and_repeat_no_row_and_keep_the_state(project):
    module, sent, done = fixture("running_total"), [0], threading.Event()
    project.write("plugins/running_total.wasm", module)
    stage = plugin("TRANSFORMATION", "running_total", key="id", column="v")
    options = {"flow.syncIntervalMs": 100, "flow.batchRows": 16, "source.pollIntervalMs": 20}
    project.define(
        source("id BIGINT, v BIGINT") + stage + flow("TRANSFORMATIONS = ('running_total')", options)
    )

    def load():
        while not done.wait(0.1):
            # A slow machine must not fall behind for good.
            if sent[0] < connection.execute("SHOW FLOWS").fetchall()[0][5] + 300:
                send(project, *({"id": it % 7, "v": it} for it in range(sent[0], sent[0] + 50)))
                sent[0] += 50

    def latest():
        rows = connection.execute("SHOW SYNCS FOR items").fetchall()
        return json.loads(rows[0][-1])["running_total"] if rows else None

    loading = threading.Thread(target=load)
    with project.running() as server, project.connect() as connection:
        loading.start()
        try:
            for number in (it % 3 for it in range(51)):
                project.write("plugins/running_total.wasm", edition(module, number))
                wait_until(lambda: latest() == sha(edition(module, number)), "it makes a sync")  # noqa: B023
        finally:
            done.set()
            loading.join()
        assert server.stop() == 0
    project.run_once()
    totals, expected = [0] * 7, []
    for it in range(sent[0]):
        totals[it % 7] += it
        expected.append((it, totals[it % 7], it + 1))
    assert project.rows("items", "SELECT v, total, seen FROM t ORDER BY v") == expected
    assert counts(project) == (sent[0], sent[0], 0, 0)
    runs = [hash for hash, _ in groupby(it["running_total"] for it in recorded(project))]
    assert runs[-51:] == [sha(edition(module, it % 3)) for it in range(51)]
