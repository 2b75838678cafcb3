"""Resource files and definitions as templates, editors and AWS's tools write them."""

import codecs
import json

import pytest

from harness import dataflows
from harness.dataflows import mappings, select, transform
from harness.flows import flow, send, source

on_postgres = pytest.mark.parametrize("database", ["postgres"], indirect=True)


def rules(number=int, word=str):
    """Keeps the items from 2 on, with decimal amounts. The arguments spell numbers and keywords."""
    condition = {"filter-operator": word("gte"), "value": number(2)}
    filters = [{"filter-type": word("source"), "column-name": "id", "filter-conditions": [condition]}]
    decimal = {"type": word("numeric"), "precision": number(9), "scale": number(2)}
    return mappings(
        select("public", "items", word("include"), filters=filters, rule_id=number(1), load_order=number(1)),
        transform(word("change-data-type"), word("column"), "%", "%", "amount", data_type=decimal),
    )


SPELLED = {
    "numbers-as-text": {"DataflowConfig": {"TableMappings": rules(number=str)}, "CreateDataset": "False"},
    "upper-case": {"DataflowConfig": {"TableMappings": rules(word=str.upper)}, "DataFormat": "DELTA"},
    "mappings-as-text": {"DataflowConfig": {"TableMappings": json.dumps(rules(), indent=2)}},
    "null-for-what-is-not-set": {
        "DataflowConfig": {"TableMappings": rules(), "WeirOptions": {"flow.batchRows": None}},
        "DataFormat": None,
        "DatasetDetails": None,
    },
}


@on_postgres
@pytest.mark.parametrize("form", SPELLED)
def test_a_dataflow_means_the_same_however_it_is_spelled(items, form):
    dataflows.start(items, ProcessType="Full-Load", **SPELLED[form])
    items.run()
    assert items.project.rows("items", "SELECT id, amount::TEXT FROM t ORDER BY id") == [
        (2, "20.00"),
        (3, "30.00"),
    ]


def test_a_resource_that_was_copied_without_a_new_logical_name_is_not_lost(project):
    tags = [json.dumps({"Type": "Tag", "Properties": {"TagKey": key, "TagValue": "x"}}) for key in "ab"]
    project.write("tags.json", "{" + ", ".join(f'"rTag": {tag}' for tag in tags) + "}")
    said = project.weir("apply", status=1).stderr
    assert "tags.json" in said and "rTag" in said


def test_definitions_mean_the_same_however_they_are_saved(project):
    stage = "CREATE TRANSFORMATION home AS -- Köln\n  SELECT id, 'Köln' AS city\n  FROM input;\n"
    text = source("id INT") + stage + flow("TRANSFORMATIONS = ('home')")
    windows = text.replace("\n", "\r\n")
    project.define(text)
    send(project, {"id": 1})
    project.run_once()
    assert project.rows("items") == [(1, "Köln")]
    for content in (
        windows.encode("utf-8-sig"),
        codecs.BOM_UTF16_LE + windows.encode("utf-16-le"),
        text.replace("\n", "\r").rstrip(";\r"),
        "\n\n" + text.replace("CREATE ", "create\t"),
    ):
        project.write("project.sql", content)
        project.weir("plan", "--exit-code")
