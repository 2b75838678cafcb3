"""What the API tells of flows, views, quarantines and plugins."""

import hashlib
import os
import signal

import pytest

from e2e.plugins.test_reload import MASK, edition, replace
from harness.api import Api
from harness.flows import SYNC_PER_FILE, counts, flow, plugin, send, source
from harness.project import wait_until

ITEMS = source("id BIGINT PRIMARY KEY, v BIGINT") + (
    "CREATE TRANSFORMATION nonzero AS SELECT * FROM input WHERE v <> 0;"
    "CREATE VALIDATION positive CHECK (v > 0); CREATE VALIDATION even CHECK (v % 2 = 0);"
)
CHECKED = flow("TRANSFORMATIONS = ('nonzero') VALIDATIONS = ('positive', 'even')", SYNC_PER_FILE)
ABOVE = """
CREATE MATERIALIZED VIEW total AS SELECT sum(v) AS v FROM items;
CREATE TABLE profiles (id BIGINT PRIMARY KEY, v BIGINT);
CREATE SINK copied INTO profiles AS SELECT id, v FROM items;
"""


def rows(*values, first=0):
    return ({"id": first + number, "v": v} for number, v in enumerate(values))


def four(read, written, quarantined, dropped):
    return {"read": read, "written": written, "quarantined": quarantined, "dropped": dropped}


def test_an_empty_project_has_empty_answers(project):
    with project.running():
        api = Api(project)
        overview = api.get("overview")
        assert (overview["sources"], overview["flows"], overview["tables"]) == ([], [], [])
        assert api.get("quarantine") == {"flows": []} and api.get("plugins") == {"plugins": []}


def test_the_overview_is_the_graph_from_sources_to_tables(project):
    project.define(ITEMS + CHECKED + ABOVE)
    send(project, *rows(2, 4, 0, -2))
    with project.running():
        api = Api(project)
        for name in ("total", "copied"):
            api.flow_once(lambda it: it["state"] == "RUNNING" and it["counts"]["written"], name)
        overview = api.get("overview")
    assert overview["sources"] == [{"name": "inbox", "type": "files"}]
    assert overview["tables"] == ["public.items", "public.profiles", "public.total"]
    assert [
        (it["name"], it["kind"], it["sources"], it["reads"], it["writes"]) for it in overview["flows"]
    ] == [
        ("copied", "sink", [], ["public.items"], ["public.profiles"]),
        ("items", "flow", ["inbox"], [], ["public.items"]),
        ("total", "view", [], ["public.items"], ["public.total"]),
    ]
    assert overview["flows"][1]["counts"] == four(*counts(project)) == four(4, 2, 1, 1)


def test_a_flow_has_its_stages_rules_syncs_and_charts(project):
    project.define(ITEMS + CHECKED)
    send(project, *rows(2, 2))
    project.run_once()
    with project.running():
        api = Api(project)
        assert api.flow()["counts"] == four(2, 2, 0, 0)
        send(project, *rows(2, 0, -2, -1, 3, 4, first=2))
        details = api.flow_once(lambda it: it["counts"]["read"] == 8 and it["stages"][-1]["rows"] == 6)
        assert details["recent_counts"] == four(6, 2, 3, 1) and details["recent_syncs"] >= 1
        assert [(it["step"], it["name"]) for it in details["stages"]] == [
            ("decode", None),
            ("transformation", "nonzero"),
            ("validation", "positive"),
            ("validation", "even"),
            ("write", None),
            ("commit", None),
        ]
        assert [it["rows"] for it in details["stages"][:3]] == [6, 6, 5]
        assert all(it["seconds"] > 0 for it in details["stages"])
        assert {it["name"]: it["changes"] for it in details["rules"]} == {"positive": 2, "even": 2}
        shown = [(it["sync"], it["read"]) for it in project.sql("SHOW SYNCS FOR items")]
        assert [(it["sync"], it["counts"]["read"]) for it in details["syncs"]] == shown

        def charted():
            series = api.flow(part="/series?seconds=600")
            assert len({len(series[it]) for it in ("at", "rate", "quarantine_rate", "lag")}) == 1
            return [round(sum(series[it]) * series["step"]) for it in ("rate", "quarantine_rate")]

        wait_until(lambda: charted()[0] > 0 and charted()[1] > 0, "the charts have the changes")
        api.flow_once(lambda it: it["rate"] == 0 and it["lag"] == 0)


def test_states_are_those_of_show_flows_also_after_a_restart(project):
    strict = flow("QUARANTINE_ENABLED = 'false'", SYNC_PER_FILE, "strict")
    project.define(ITEMS + CHECKED + strict)
    send(project, *rows(2))
    bad = send(project, {"id": 1, "v": "confidential"})

    def states(api):
        told = {it["name"]: it["state"] for it in api.get("overview")["flows"]}
        assert told == {it["name"]: it["state"] for it in project.sql("SHOW FLOWS")}
        return told

    with project.running():
        api = Api(project)
        assert "confidential" in api.flow_once(lambda it: it["state"] == "FAILED", "strict")["error"]
        api.post("ALTER FLOW items SET STATE = PAUSE")
        assert states(api) == {"items": "PAUSED", "strict": "FAILED"}
        assert api.request("GET", "/readyz").status == 200
    with project.running(WEIR_READER_PASSWORD="only-looking"):
        api, reader = Api(project), Api(project, "reader")
        assert states(api) == {"items": "PAUSED", "strict": "FAILED"}
        assert api.flow()["counts"] == four(*counts(project))
        for path in ("overview", "flows/strict", "/metrics"):
            assert "confidential" not in reader.request("GET", path).text
        bad.unlink()
        mended = api.flow_once(lambda it: it["state"] == "RUNNING", "strict")
        assert mended["error"] is None and "confidential" in mended["last_error"]
        api.post("DROP FLOW strict")
        assert api.request("GET", "flows/strict").refusal == (404, "unknown-name")
        assert "strict" not in api.metrics().text


def test_lag_is_the_age_of_what_waits(project):
    project.define(ITEMS + flow("", {"flow.syncIntervalMs": 100}))
    send(project, *rows(2))
    with project.running():
        api = Api(project)
        api.flow_once(lambda it: it["counts"]["read"] == 1 and it["lag"] == 0)
        api.sql("ALTER FLOW items SET MIN_SYNC_FREQUENCY_MINS = 60")
        send(project, *rows(4, first=1))
        api.flow_once(lambda it: it["counts"]["read"] == 2 or it["lag"])
        send(project, *rows(6, first=2))
        api.flow_once(lambda it: (it["lag"] or 0) > 2)
        assert api.metrics()("flow_lag_seconds", flow="items") > 2


def test_a_flow_that_is_stuck_on_a_row_falls_behind_until_it_recovers(project):
    project.define(ITEMS + flow("QUARANTINE_ENABLED = 'false'", SYNC_PER_FILE))
    send(project, *rows(2))
    bad = send(project, {"id": 1, "v": "two"})
    with project.running():
        api = Api(project)
        api.flow_once(lambda it: it["state"] == "FAILED")
        lags = [api.metrics()("flow_lag_seconds", flow="items") for _ in range(20)]
        assert None not in lags and lags == sorted(lags) and lags[0] >= 10
        bad.unlink()
        api.flow_once(lambda it: it["state"] == "RUNNING" and it["lag"] == 0)
        assert [it["lag"] for it in project.sql("SHOW FLOWS")] == [0]


@pytest.mark.parametrize("has_journal", [True, False])
def test_a_flow_that_is_rebuilt_does_not_pass_for_current(project, has_journal):
    project.add_plugins("misbehave")
    endless = plugin("TRANSFORMATION", "misbehave", column="id", when=0, how="loop")
    project.define(ITEMS + endless + flow(f"JOURNAL_ENABLED = '{str(has_journal).lower()}'"))
    send(project, *rows(2))
    project.run_once()
    with project.running(WEIR_PLUGIN_TIMEOUT_MS="600000"):
        api = Api(project)
        assert not api.flow_once(lambda it: it["lag"] == 0)["is_rebuilding"]
        api.sql("ALTER FLOW items SET TRANSFORMATIONS = ('misbehave') WITH 'backfill' = 'true'")
        details = api.flow_once(lambda it: it["state"] == "REBUILDING")
        assert details["is_rebuilding"] and details["lag"] != 0
        assert api.metrics()("flow_state", flow="items", state="REBUILDING") == 1
    project.sql("CANCEL REBUILD items")
    with project.running():
        api = Api(project)
        assert not api.flow_once(lambda it: it["state"] == "RUNNING" and it["lag"] == 0)["is_rebuilding"]


def test_each_table_of_a_database_has_its_state_and_counts(database, project):
    database.execute(
        """CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1), (2);
        CREATE TABLE big (id int PRIMARY KEY); INSERT INTO big SELECT generate_series(1, 200000);
        CREATE TABLE keyless (id int)"""
    )
    tables = {"source.tables": "public.items, public.keyless", "source.targetDatabase": "copy"}
    slow = flow("", {"source.table": "public.big", "source.maxRowsPerSecond": 5000}, "slow", "shop")
    database.define(options=tables, stages=slow)
    with project.running():
        api = Api(project)
        # A sync is counted when it commits, and tables change state once it is published.
        details = api.flow_once(
            lambda it: it["tables"] and it["tables"][0]["state"] == "INCREMENTAL_REPLICATION"
        )
        items, keyless = details["tables"]
        assert items["destination"] == "copy.items" and details["source_tables"]["copying"] == 0
        assert details["counts"]["read"] == 2
        assert items["counts"] == four(2, 2, 0, 0) and details["can_restart_tables"]
        assert "key" in keyless["error"] and details["source_tables"]["total"] == 2
        assert [it["state"] for it in details["tables"]] == [it["state"] for it in database.tables()]
        (big,) = api.flow_once(lambda it: it["tables"] and it["tables"][0]["progress"], "slow")["tables"]
        assert big["state"] == "SNAPSHOT_REPLICATION" and 0 < big["progress"] < 1
        first = api.flow_once(lambda it: it["lag"], "slow")["recent_syncs"]
        assert api.flow_once(lambda it: not it["lag"] or it["recent_syncs"] > first + 1, "slow")["lag"]
        metrics = api.metrics()
        assert metrics("table_changes_written_total", flow="items", table="copy.items") == 2
        assert [metrics("table_failed", source_table=it["name"]) for it in (items, keyless)] == [0, 1]
        assert 0 < metrics("table_snapshot_progress_ratio", flow="slow") < 1


def test_a_database_that_hangs_does_not_pass_for_an_idle_one(database, project):
    database.execute("CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1)")
    database.define(stages=flow("", {"source.table": "public.items"}, "healthy", "shop"))
    with project.running():
        api = Api(project)
        senders = "SELECT active_pid FROM pg_replication_slots WHERE database = current_database() AND active"
        wait_until(lambda: len(database.query(senders)) == 2, "both flows stream")
        for name in ("items", "healthy"):
            api.flow_once(lambda it: it["counts"]["read"] == 1 and it["lag"] == 0, name)
        sender = database.value(f"{senders} AND slot_name LIKE '%items%'")
        os.kill(sender, signal.SIGSTOP)
        try:
            details = api.flow_once(lambda it: it["silence"])
            assert details["lag"] >= 30 and details["tables"][0]["lag"] >= 30
            lags = {it["name"]: it["lag"] for it in project.sql("SHOW FLOWS")}
            assert lags["items"] >= 30 > lags["healthy"] and api.flow("healthy")["silence"] is None
        finally:
            os.kill(sender, signal.SIGCONT)
        api.flow_once(lambda it: it["silence"] is None and it["lag"] == 0)


def test_the_history_has_each_change_of_a_flow_or_its_stages_and_no_secret(project):
    project.define(ITEMS + CHECKED)
    send(project, *rows(2))
    with project.running():
        api = Api(project)
        api.sql("CREATE OR REPLACE VALIDATION positive CHECK (v > 10)")
        api.sql("CREATE TABLE unrelated (id INT); ALTER FLOW items SET STATE = PAUSE")
        hook = "http://weir:hunter2secret@127.0.0.1:1/hook"
        api.sql(f"ALTER FLOW items SET ADVANCED_CONFIGS WITH 'flow.notifyUrl' = '{hook}'")
        revisions = api.flow(part="/history")["revisions"]
    texts = [" ".join(it["sql"] for it in revision["statements"]) for revision in revisions]
    assert [("notifyUrl" in it, "v > 10" in it) for it in texts] == [
        (True, True),
        (False, True),
        (False, False),
    ]
    assert [it["at"] for it in revisions] == sorted((it["at"] for it in revisions), reverse=True)
    assert revisions[0]["statements"][0]["name"] == "items" and "hunter2secret" not in texts[0]


def test_held_rows_are_counted_by_rule_until_they_are_dealt_with(project):
    project.define(ITEMS + CHECKED)
    send(project, *rows(-2, -4, -6, 3, 5, 2), "not JSON")
    project.run_once()
    with project.running():
        api = Api(project)

        def groups():
            flows = api.get("quarantine")["flows"]
            return [(it["stage"], it["rule"], it["held"]) for flow in flows for it in flow["groups"]]

        assert groups() == [("validation", "positive", 3), ("validation", "even", 2), ("decode", None, 1)]
        api.sql("REPLAY QUARANTINE items SET v = -v WHERE rule = 'positive'")
        assert groups() == [("validation", "even", 2), ("decode", None, 1)]
        api.sql("DISCARD QUARANTINE items")
        assert groups() == []


def test_a_repair_can_learn_the_types_of_a_record(api, reader):
    (entry,) = api.sql("SELECT source_table FROM quarantine.orders")
    path = f"flows/orders/columns?source_table={entry['source_table']}"
    types = {it["name"]: it["type"] for it in api.get(path)["columns"]}
    assert types == {"id": "BIGINT", "Customer": "TEXT", "amount": "DECIMAL(12,2)", "tags": "TEXT[]"}
    assert reader.request("GET", path).status == 403


def test_a_plugin_has_its_versions_users_and_costs(project):
    project.write("plugins/stage.wasm", MASK)
    project.define(
        source("id BIGINT, email TEXT")
        + plugin("TRANSFORMATION", "stage")
        + flow("TRANSFORMATIONS = ('stage')", SYNC_PER_FILE)
    )
    send(project, *({"id": id, "email": "ada@b.c"} for id in range(3)))
    with project.running():
        api = Api(project)
        api.flow_once(lambda it: it["counts"]["read"] == 3)
        replace(project, edition(MASK, 1))
        send(project, {"id": 3, "email": "ada@b.c"})
        details = api.flow_once(lambda it: it["counts"]["read"] == 4)
        assert [(it["name"], it["rows"]) for it in details["plugin_costs"]] == [("stage", 4)]
        (told,) = api.get("plugins")["plugins"]
        hashes = [hashlib.sha256(it).hexdigest() for it in (edition(MASK, 1), MASK)]
        assert [(it["hash"], it["cost"]["rows"]) for it in told["versions"]] == [
            (hashes[0], 1),
            (hashes[1], 3),
        ]
        assert (told["used_by"], told["stages"], told["is_rolled_back"]) == (["items"], ["stage"], False)
        assert told["costs"][0]["seconds"] > 0
        api.sql("ALTER PLUGIN stage ROLLBACK")
        (told,) = api.get("plugins")["plugins"]
        assert told["is_rolled_back"] and told["versions"][0]["hash"] == hashes[1]
        assert api.metrics()("plugin_info", plugin="stage", hash=hashes[1]) == 1


def test_the_log_of_a_plugin_says_why_calls_failed_until_a_purge(project):
    project.add_plugins("misbehave")
    stage = plugin("TRANSFORMATION", "misbehave", column="id", when=2, how="panic")
    project.define(ITEMS + stage + flow("TRANSFORMATIONS = ('misbehave')"))
    send(project, *rows(1, 1, 1))
    with project.running():
        api = Api(project)
        (cost,) = api.flow_once(lambda it: it["counts"] == four(3, 2, 1, 0))["plugin_costs"]
        assert cost["rows"] == 2 and cost["failures"] >= 1
        last = api.get("plugins/misbehave/logs")["lines"][-1]
        assert (last["level"], last["flow"]) == ("error", "items") and "asked to panic" in last["message"]
        api.sql("PURGE items KEY (2)")
        assert api.get("plugins/misbehave/logs") == {"lines": []}


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("flows/ordres", 404),
        ("flows/ordres/history", 404),
        ("plugins/none/logs", 404),
        ("flows/orders/columns?source_table=ordres", 404),
        ("flows/orders/columns", 400),
        ("flows/%ff", 400),
        ("flows/orders/series?seconds=0", 400),
        ("flows/orders/series?seconds=86401", 400),
        ("flows/orders/series?minutes=1", 400),
    ],
)
def test_a_wrong_name_or_span_is_refused(api, path, status):
    answer = api.request("GET", path)
    assert answer.status == status and answer.json["error"]["message"]
    assert "ordres" not in path or "orders" in answer.json["error"]["fix"]
