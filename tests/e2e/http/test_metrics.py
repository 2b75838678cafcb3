"""The metrics and the shipped alerts, judged by Prometheus itself."""

import re
from pathlib import Path

import pytest

from harness.api import Api
from harness.flows import flow, plugin, send, source
from harness.project import REPOSITORY, wait_until
from harness.prometheus import ALERTS, promtool, scraping

ODD = 'a "b"\\n é}/%2F?#'


@pytest.fixture
def busy(project):
    """A flow with a plugin and a rule, a view above it, and a flow that has failed."""
    project.add_plugins("mask_email")
    project.define(
        source("id BIGINT, email TEXT")
        + plugin("TRANSFORMATION", "mask_email")
        + "CREATE VALIDATION positive CHECK (id > 0);"
        + flow("TRANSFORMATIONS = ('mask_email') VALIDATIONS = ('positive')")
        + flow("QUARANTINE_ENABLED = 'false'", name="strict")
        + "CREATE MATERIALIZED VIEW total AS SELECT count(*) AS n FROM items;"
    )
    send(project, *({"id": id, "email": "ada@b.c"} for id in (1, 2, -3)), "not JSON")
    with project.running(WEIR_READER_PASSWORD="only-looking"):
        api = Api(project)
        api.flow_once(lambda it: it["tables"])
        api.flow_once(lambda it: it["counts"]["read"] == 2, "total")
        api.flow_once(lambda it: it["state"] == "FAILED", "strict")
        yield api


def test_metrics_are_by_flow_table_rule_stage_and_plugin(busy):
    metrics = busy.metrics()
    assert promtool("check", "metrics", text=metrics.text) == ""
    for labels in ({"flow": "items"}, {"flow": "items", "table": "public.items"}):
        name = "table_changes_{}_total" if "table" in labels else "flow_changes_{}_total"
        kinds = ("read", "written", "quarantined", "dropped")
        assert [metrics(name.format(it), **labels) for it in kinds] == [4, 2, 2, 0]
    assert metrics("rule_violations_total", flow="items", rule="positive") == 1
    assert metrics("stage_rows_total", flow="items", stage="positive") == 3
    assert metrics("plugin_rows_total", flow="items", plugin="mask_email") == 3
    assert metrics("plugin_seconds_total", plugin="mask_email") > 0
    assert metrics("table_changes_written_total", flow="total", table="public.total") >= 1
    failed = [metrics("flow_state", flow=it, state="FAILED") for it in ("items", "strict", "total")]
    assert failed == [0, 1, 0]

    page = (REPOSITORY / "docs" / "monitoring.md").read_text()
    for name in {it.name for it in metrics.samples}:
        assert re.sub(r"changes_[a-z]+_total", "changes_*_total", name) in page


def test_prometheus_scrapes_as_the_reader_and_its_alerts_find_the_failure(busy, project):
    with scraping(project) as ask:

        def alerts():
            return {(it["labels"]["alertname"], it["labels"].get("flow")) for it in ask("alerts")["alerts"]}

        wait_until(lambda: ("WeirFlowFailed", "strict") in alerts(), "the alert is raised")
        assert {flow for _, flow in alerts()} == {"strict"}
        assert set(re.findall(r"weir_\w+", ALERTS.read_text())) <= set(ask("label/__name__/values"))


def test_each_alert_fires_when_it_should_and_only_then():
    promtool("check", "rules", ALERTS)
    assert "SUCCESS" in promtool("test", "rules", Path(__file__).with_name("alerts.test.yml"))


def test_names_stay_text_in_labels_and_paths(project):
    project.define(source("id BIGINT") + flow(name=f"`{ODD}`"))
    send(project, {"id": 1})
    with project.running():
        api = Api(project)
        (written,) = api.flow_once(lambda it: it["stages"][-1]["rows"] and it["tables"], ODD)["writes"]
        assert api.sql(f"SELECT id FROM {written}") == [{"id": 1}]
        metrics = api.metrics()
        assert promtool("check", "metrics", text=metrics.text) == ""
        assert metrics("table_changes_written_total", flow=ODD, table=written) == 1
