"""What `plan` says of a dataflow, and what `apply` does to one that has begun."""

import json
from contextlib import closing

import pytest

from e2e.databases.conftest import OnPostgres
from e2e.operating.common import alter, archives, eventually, serving, status
from harness import dataflows
from harness.dataflows import select, transform

pytestmark = pytest.mark.parametrize("database", ["postgres"], indirect=True)

ITEMS, OTHER = select("public", "items"), select("public", "other")
NO_NAME = transform("remove-column", "column", "public", "items", "name")
RESTART = "ALTER FLOW items SET STATE = CLEAN_AND_RESTART"


def plan(project, *options, status=0):
    return json.loads(project.weir("plan", "--format", "json", *options, status=status).stdout)


def apply(database, *rules, **properties):
    """All that `apply` prints for these rules."""
    dataflows.write(database, *rules, **properties)
    done = database.project.weir("apply")
    return done.stdout + done.stderr


def begin(database, *rules, **properties):
    dataflows.start(database, *rules, **properties)
    database.run()


def edit(project, old, new):
    text = (project.folder / "shop.json").read_text()
    assert old in text
    project.write("shop.json", text.replace(old, new))


def stored(project):
    return {path: path.stat().st_mtime_ns for path in project.lake.rglob("*")}


def test_a_plan_shows_what_would_be_created_and_creates_nothing(items):
    project = items.project
    dataflows.write(items, ITEMS, NO_NAME, transform("rename", "schema", "public", value="sales"))
    text = project.weir("plan").stdout
    assert "+ create source shop\n" in text and "+ create flow items\n" in text
    assert "public.items -> sales.items (id INT, amount INT)" in text
    assert "ALTER FLOW items SET STATE = RESUME" in text

    planned = plan(project, "--exit-code", status=3)
    source, flow = planned.pop("changes")
    assert planned == {"warnings": [], "errors": []}
    assert list(flow) == ["action", "kind", "name", "resource", "id", "diff", "tables", "notes"]
    assert list(source.values())[:4] == ["create", "source", "shop", "rShop"]
    columns = [{"name": "id", "type": "INT"}, {"name": "amount", "type": "INT"}]
    assert flow["tables"] == [{"source": items.full_name(), "target": "sales.items", "columns": columns}]
    assert (items.slots(), items.publications(), list(project.lake.rglob("*.json"))) == ([], [], [])

    edit(project, "remove-column", "remove-colum")
    (error,) = plan(project, "--exit-code", status=1)["errors"]
    assert "shop.json:" in error and "rules[1].rule-action" in error


def test_applying_twice_changes_nothing_and_a_change_shows_line_by_line(pair):
    project = pair.project
    begin(pair, ITEMS, Description="old")
    before = stored(project)
    assert project.weir("apply", "--prune").stdout == "no changes\n"
    assert project.weir("plan", "--exit-code").stdout == "no changes\n"
    project.write(
        "shop.json", json.dumps(json.loads((project.folder / "shop.json").read_text()), sort_keys=True)
    )
    assert (project.weir("apply").stdout, stored(project)) == ("no changes\n", before)

    dataflows.write(pair, ITEMS, OTHER, Description="new")
    (change,) = plan(project, "--exit-code", status=3)["changes"]
    removed, rule, added = change["diff"]
    assert (change["action"], change["notes"]) == ("replace", [])
    assert (removed, added) == ("- description: old", "+ description: new")
    assert rule.startswith("+ rule ") and '"other"' in rule


def test_a_statement_shows_as_drift_and_a_missing_resource_as_extra(items):
    project = items.project
    begin(items, ITEMS)
    alter(project, "MIN_SYNC_FREQUENCY_MINS = 5")
    project.weir("apply")
    (change,) = plan(project, "--exit-code", status=3)["changes"]
    assert change["action"] == "drift" and "MIN_SYNC_FREQUENCY_MINS" in change["diff"][0]
    (project.folder / "shop.json").unlink()
    changes = plan(project, "--exit-code", status=3)["changes"]
    assert [(it["action"], it["resource"]) for it in changes] == [("extra", "rItems"), ("extra", "rShop")]


def test_applying_never_starts_stops_or_resumes(pair):
    project = pair.project
    dataflows.write(pair, ITEMS)
    pair.run()
    assert "restart" not in apply(pair, ITEMS, NO_NAME, DataFormat="csv")
    assert "restart" not in apply(pair, ITEMS)
    pair.run()
    assert (status(project)["state"], pair.slots(), project.rows("items")) == ("PAUSED", [], [])

    alter(project, "STATE = RESUME")
    assert plan(project)["changes"] == []
    pair.run()
    apply(pair, ITEMS, Description="new")
    assert status(project)["state"] == "RUNNING"
    alter(project, "STATE = PAUSE")
    apply(pair, ITEMS, OTHER)
    pair.run()
    assert (status(project)["state"], project.rows("other")) == ("PAUSED", [])


def test_against_a_running_server(pair):
    project = pair.project
    project.environment["SHOP_PASSWORD"] = dataflows.connection(pair)["Password"]
    with serving(project):
        apply(pair, ITEMS)
        assert (status(project)["state"], pair.slots()) == ("PAUSED", [])
        alter(project, "STATE = RESUME")
        pair.wait_until_mirrored()
        assert "restart" not in apply(pair, ITEMS, OTHER)
        pair.wait_until_mirrored("SELECT * FROM other", "other")

        assert RESTART in apply(pair, ITEMS, OTHER, NO_NAME)
        pair.execute("INSERT INTO items VALUES (4, 'four', 40)")
        pair.wait_until_mirrored()
        project.sql(RESTART)
        pair.wait_until_mirrored("SELECT id, amount FROM items")

        (project.folder / "shop.json").unlink()
        project.weir("apply", "--prune")
        eventually(pair.slots, [])


@pytest.mark.parametrize("form", ["delta", "csv"])
def test_tables_are_added_and_removed_at_once(pair, form):
    project = pair.project
    count = "SELECT (SELECT count(*) FROM items) AS items, (SELECT count(*) FROM other) AS other"
    begin(pair, ITEMS, DataFormat=form)
    for rules, key, expected in [([ITEMS, OTHER], 4, (4, 4)), ([OTHER], 5, (4, 5))]:
        pair.execute(f"INSERT INTO items VALUES ({key}); INSERT INTO other VALUES ({key})")
        said = apply(pair, *rules, DataFormat=form)
        assert "restart" not in said and "rebuild" not in said
        pair.run()
        assert tuple(project.sql(count)[0].values()) == expected
    assert (list(pair.states()), archives(project)) == (["other"], [])

    apply(pair, ITEMS, OTHER, DataFormat=form)
    pair.run()
    # Files keep their four rows, and get a `T` before the new copy.
    assert tuple(project.sql(count)[0].values()) == ({"delta": 5, "csv": 10}[form], 5)


ONLY_TWO = {"filter-operator": "eq", "value": "2"}
FILTERED = ITEMS | {
    "filters": [{"filter-type": "source", "column-name": "id", "filter-conditions": [ONLY_TWO]}]
}
PLAIN, WITH_OP = ["id", "name", "amount"], ["Op", "RecordModifiedTimeStamp", "id", "name", "amount"]
RENAMED = transform("rename", "table", "public", "items", value="goods")
# The format at first, the new rules and properties, and the table's name, columns and ids after the restart.
SHAPES = {
    "filter": ("delta", [FILTERED], {}, ("items", PLAIN, [2])),
    "name": ("delta", [ITEMS, RENAMED], {}, ("goods", PLAIN, [1, 2, 3, 4])),
    "process": ("delta", [ITEMS], {"ProcessType": "full-load"}, ("items", PLAIN, [1, 2, 3, 4])),
    "to csv": ("delta", [ITEMS], {"DataFormat": "csv"}, ("items", WITH_OP, [1, 2, 3, 4])),
    "to delta": ("csv", [ITEMS], {"DataFormat": "delta"}, ("items", PLAIN, [1, 2, 3, 4])),
    "to parquet": ("csv", [ITEMS], {"DataFormat": "parquet"}, ("items", WITH_OP, [1, 2, 3, 4])),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_change_of_shape_waits_for_a_restart(items, shape):
    project, (form, rules, properties, (table, columns, ids)) = items.project, SHAPES[shape]
    begin(items, ITEMS, DataFormat=form)
    dataflows.write(items, *rules, **{"DataFormat": form} | properties)
    ((note,),) = (it["notes"] for it in plan(project)["changes"])
    assert RESTART in note and RESTART in project.weir("apply").stdout
    waiting = plan(project, "--exit-code")
    assert RESTART in waiting["warnings"][0]

    items.execute("INSERT INTO items VALUES (4, 'four', 40)")
    items.run()
    before = project.sql("SELECT * FROM items ORDER BY id")
    assert [row["name"] for row in before] == ["one", "two", "three", "four"]
    project.sql(RESTART)
    items.run()
    rows = project.sql(f"SELECT * FROM {table} ORDER BY id")
    assert (list(rows[0]), [row["id"] for row in rows]) == (columns, ids)
    (archive,) = archives(project)
    assert project.sql(f"SELECT * FROM {archive} ORDER BY id") == before
    assert plan(project) == {"changes": [], "warnings": [], "errors": []}
    assert len(items.slots()) == (shape != "process")
    if shape in ("to csv", "to parquet"):
        assert [path.suffix for path in project.table(table).iterdir()] == [f".{shape[3:]}"]


def test_a_change_that_waits_is_checked_and_can_be_taken_back(items):
    project = items.project
    begin(items, ITEMS)
    added = {"value": "twice", "expression": "$missing * 2", "data_type": {"type": "int4"}}
    dataflows.write(items, ITEMS, transform("add-column", "column", "public", "items", **added))
    assert "missing" in project.weir("apply", status=1).stderr
    assert RESTART in apply(items, ITEMS, NO_NAME)
    assert "restart" not in apply(items, ITEMS)
    project.sql(RESTART)
    items.run()
    items.assert_mirrored()


def test_any_change_to_a_full_loads_rules_waits(pair):
    project = pair.project
    begin(pair, ITEMS, ProcessType="full-load")
    assert RESTART in apply(pair, ITEMS, OTHER, ProcessType="full-load")
    pair.run()
    assert (status(project)["state"], project.rows("other")) == ("COMPLETED", [])
    project.sql(RESTART)
    pair.run()
    pair.assert_mirrored("SELECT * FROM other", "other")


def test_another_database_needs_another_datasource_and_a_restart(items):
    project = items.project
    begin(items, ITEMS)
    with closing(OnPostgres(items.server, project)) as moved:
        moved.add_items()
        moved.execute("UPDATE items SET name = 'moved'")
        kept = json.loads((project.folder / "shop.json").read_text())["rShop"]
        dataflows.write(moved, ITEMS)
        assert "add a Datasource" in project.weir("apply", status=1).stderr

        edit(project, "rShop", "rStore")
        edit(project, '"shop"', '"store"')
        project.write("old.json", json.dumps({"rShop": kept}))
        assert RESTART in project.weir("apply").stdout
        items.execute("DELETE FROM items WHERE id = 1")
        items.run()
        items.assert_mirrored()
        project.sql(RESTART)
        moved.run()
        moved.assert_mirrored()
        assert items.slots() == []


def test_other_names_and_settings_keep_the_position(items):
    begin(items, ITEMS)
    for old, new in [
        ('"shop"', '"store"'),
        ("rShop", "rStore"),
        ("rItems", "rGoods"),
        ('"rule-id": "1"', '"rule-id": 7'),
        (f'{items.name}"', f'{items.name}?sslmode=disable"'),
    ]:
        edit(items.project, old, new)
        said = items.project.weir("apply", "--prune").stdout
        assert "restart" not in said and "rebuild" not in said, new
    items.execute("DELETE FROM items WHERE id = 1")
    assert items.sync()["read"] == 1
    assert plan(items.project)["changes"] == []


def test_a_table_that_comes_back_with_its_rules_needs_no_restart(pair):
    begin(pair, FILTERED, OTHER)
    for rules in ([OTHER], [FILTERED, OTHER]):
        assert "restart" not in apply(pair, *rules)
        pair.execute("UPDATE items SET amount = amount + 1")
        pair.run()
    assert pair.project.rows("items") == [(2, "two", 22)]


def test_a_dataflow_takes_the_options_of_a_flow(items):
    config = {"TableMappings": dataflows.mappings(ITEMS), "WeirOptions": {"flow.softDeletes": True}}
    begin(items, DataflowConfig=config)
    items.execute("DELETE FROM items WHERE id = 1")
    items.run()
    assert items.project.rows("items", "SELECT id FROM t WHERE _deleted") == [(1,)]


def test_a_password_before_the_host_is_not_shown(items):
    config = dataflows.connection(items)
    url = config["JdbcURL"].replace("//", f"//{config['Username']}:zz-secret@")
    items.project.write("shop.json", json.dumps(dataflows.resources(config | {"JdbcURL": url}, ITEMS)))
    done = items.project.weir("plan")
    assert "zz-secret" not in done.stdout + done.stderr
