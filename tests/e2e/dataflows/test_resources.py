"""What a resource file is, what its resources become, and how its mistakes are told."""

import codecs
import json
from urllib.parse import quote

import pytest

from e2e.operating.common import answer, refusal, traces
from harness import dataflows
from harness.dataflows import select

on_postgres = pytest.mark.parametrize("database", ["postgres"], indirect=True)

FLOW = "$.rItems.Properties"
CONFIG = "$.rShop.Properties.DatasourceConfig"
SECRET = "zz'7f3a ${x};@ä"


def resource(kind, **properties):
    return {"Type": kind, "Properties": properties}


def tag(key, value="yes"):
    return resource("Tag", TagKey=key, TagValue=value)


def of(reference):
    return {"!DependsOn": reference}


def detail(table, **more):
    return {"SchemaName": "public", "TableName": table} | more


def shop(database, config=None, **properties):
    given = dataflows.connection(database) | (config or {})
    return dataflows.resources(given, select(database.SCHEMA, "items"), **properties)


def save(project, resources, name="shop.json"):
    project.write(name, json.dumps(resources, indent=2, ensure_ascii=False))


def plan(project, **environment):
    return json.loads(project.weir("plan", "--format", "json", **environment).stdout)


def planned(project):
    return [(it["action"], it["kind"], it["name"]) for it in plan(project)["changes"]]


def shown(project, what, column="name"):
    return {row["name"]: row[column] for row in project.sql(f"SHOW {what}")}


def described(project, what):
    return {row["property"]: row["value"] for row in project.sql(f"DESCRIBE {what}")}


def refused(project):
    """The error of `apply --prune`, which must leave the catalog as it was."""
    before = sorted(project.lake.glob("_weir/catalog/*"))
    done = project.weir("apply", "--prune", status=1)
    assert sorted(project.lake.glob("_weir/catalog/*")) == before and "[internal]" not in done.stderr
    return done.stderr


def load(database):
    database.project.weir("apply")
    database.project.sql("ALTER FLOW items SET STATE = RESUME")
    database.run()
    database.assert_mirrored(table=f"{database.SCHEMA}.items")


def test_files_are_read_in_the_folder_and_under_resources(project):
    for name in ("top.json", "UPPER.JSON", "resources/a/b/deep.json", "data/no.json", "resources/.no.json"):
        save(project, {name: tag(name.rpartition("/")[2].lower().removesuffix(".json"))}, name)
    save(project, {"rLinked": tag("linked")}, "library/tags.json")
    (project.folder / "resources/common").symlink_to("../library")
    assert sorted(name for _, _, name in planned(project)) == ["deep", "linked", "top", "upper"]


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"{broken",
        b'[{"Type": "Tag", "Properties": {}}]',
        b'{"Type": "Tag", "Properties": {}}\n{"Type": "Tag", "Properties": {}}\n',
        b'{"Resources": {"bucket": {"Type": "AWS::S3::Bucket", "Properties": {}}}}',
        b'{"car": {"Type": "van"}, "name": "x"}',
        b'{"Type": "caf\xe9"}',
        b'{"Type": "large"}',
    ],
    ids=["empty", "broken", "array", "lines", "cloudformation", "data", "latin-1", "large"],
)
def test_other_json_is_left_alone(project, content):
    project.write("other.json", content.replace(b"large", b"x" * (17 << 20)))
    assert plan(project) == {"changes": [], "warnings": [], "errors": []}


def test_a_file_means_the_same_however_it_is_saved(project):
    text = json.dumps({"rTag": tag("size", "Größe")}, indent=2, ensure_ascii=False)
    project.write("tags.json", text)
    project.weir("apply")
    windows = text.replace("\n", "\r\n")
    for content in (
        windows.encode("utf-8-sig"),
        codecs.BOM_UTF16_LE + windows.encode("utf-16-le"),
        codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
        "\n " + json.dumps(json.loads(text), sort_keys=True),
    ):
        project.write("tags.json", content)
        assert planned(project) == []
    project.write("tags.json", text.encode("cp1252"))
    assert "tags.json: line 6 is not UTF-8" in refused(project)


DAMAGE = {
    "cut off": lambda text: text[:-3],
    "a comma too many": lambda text: text.replace('"yes"', '"yes",'),
    "a brace too many": lambda text: text + "\n}",
    "closed early": lambda text: text.replace('}}, "rB"', '}}}, "rB"'),
    "a comment first": lambda text: "// Tags\n" + text,
    "a conflict first": lambda text: f"<<<<<<< HEAD\n{text}\n=======\n{text}\n>>>>>>> main\n",
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_an_error_and_prunes_nothing(project, damage):
    text = json.dumps({"rA": tag("a"), "rB": tag("b")})
    project.write("tags.json", text)
    project.weir("apply")
    project.write("tags.json", DAMAGE[damage](text))
    said = refused(project)
    assert "tags.json:" in said and "not valid JSON" in said


def test_a_project_takes_5000_resources(project):
    save(project, {f"r{n}": tag(f"t{n}") for n in range(5001)})
    assert "$.r5000: a project takes at most 5000 resources" in refused(project)


def test_values_come_from_other_resources_and_the_environment(project):
    resources = {
        "rCopy": tag("copy", of("rStage.TagValue")),
        "rStage": tag("stage", {"!Environ": "STAGE"}),
        "rId": tag("id", of("rSet.DatasetId")),
        "rSet": resource("Dataset", DatasetName="set", Domain=of("rDomain.DomainName")),
        "rDomain": resource("Domain", DomainName="sales"),
    }
    save(project, resources)
    said = refused(project)
    assert "shop.json:" in said and "STAGE" in said and ".Properties.TagValue" in said
    project.environment["STAGE"] = "it's ${not} expanded"
    assert [name for _, _, name in planned(project)] == ["stage", "copy", "set", "id"]
    project.weir("apply")
    (dataset,) = project.sql("SHOW DATASETS")
    stage = project.environment["STAGE"]
    assert shown(project, "TAGS", "value") == {"stage": stage, "copy": stage, "id": dataset["id"]}
    assert (dataset["domain"], planned(project)) == ("sales", [])
    assert [it["name"] for it in plan(project, STAGE="prod")["changes"]] == ["stage", "copy"]


def test_an_id_follows_from_the_type_and_the_logical_name_alone(project):
    save(project, {"rTag": tag("team")})
    project.weir("apply")
    assert shown(project, "TAGS", "id") == {"team": "37509b43-5744-814d-8e03-61ff3e5f4418"}
    (project.folder / "shop.json").unlink()
    save(project, {"rOther": tag("other"), "rTag": tag("crew", "no")}, "resources/tags.json")
    project.weir("apply", "--prune")
    ids = shown(project, "TAGS", "id")
    assert ids.pop("crew") == "37509b43-5744-814d-8e03-61ff3e5f4418" != ids.pop("other") and not ids


@on_postgres
def test_resources_are_created_in_order_and_pruned_in_reverse(items):
    project = items.project
    resources = shop(items, DatasetDetails=[detail("items", DatasetId=of("rSet.DatasetId"))])
    resources["rSet"] = resource("Dataset", DatasetName="set", Keywords=[of("rTeam.TagKey")])
    resources |= {"rLast": tag("last", of("rItems.DataflowId")), "rTeam": tag("team")}
    save(project, dict(reversed(resources.items())))
    order = [name for _, _, name in planned(project)]
    needs = [("team", "set"), ("set", "items"), ("shop", "items"), ("items", "last")]
    assert all(order.index(first) < order.index(then) for first, then in needs)
    load(items)
    for dropped in ("TAG team", "DATASET set", "SOURCE shop", "FLOW items"):
        assert "shop.json at $." in refusal(project, f"DROP {dropped}")

    (project.folder / "shop.json").unlink()
    project.weir("apply")
    assert {action for action, _, _ in planned(project)} == {"extra"}
    order = [line.split()[-1] for line in project.weir("apply", "--prune").stdout.splitlines()]
    assert all(order.index(first) > order.index(then) for first, then in needs)
    assert (planned(project), items.slots(), items.publications()) == ([], [], [])
    items.assert_mirrored()


def altered(resources, path, value):
    """A copy with `value` at a JSON path. None removes what is there."""
    inner = resources = json.loads(json.dumps(resources))
    *steps, last = path.split(".")[1:]
    for step in steps:
        inner = inner[step]
    if value is None:
        del inner[last]
    else:
        inner[last] = value
    return resources


RULES = f"{FLOW}.DataflowConfig.TableMappings.rules"
# Where, what is put there, and what the error says beside the file and that path.
MISTAKES = [
    (f"{FLOW}.DatasourceId", None, "is missing"),
    (f"{FLOW}.DatasourceId", of("rShip.DatasourceId"), "rShop"),
    (f"{FLOW}.DatasourceId", of("rShop.DatasourceID"), "DatasourceId"),
    (f"{FLOW}.DatasourceId", of("rShop"), "a logical name and a key"),
    (f"{FLOW}.DatasourceId", of("rItems.DataflowId"), "rItems → rItems"),
    (f"{FLOW}.DatasourceId", "0b1c2d3e-0000-4000-8000-000000000000", "no datasource"),
    (f"{FLOW}.DatasourceId", {"!Dependson": "rShop.DatasourceId"}, "!DependsOn"),
    (f"{FLOW}.DataflowName", "", "name"),
    (f"{FLOW}.DataflowName", {"!Environ": "NOT_SET"}, "NOT_SET"),
    (f"{FLOW}.ProcessType", "full_load", "full-load"),
    (f"{FLOW}.DataFormat", "orc", "parquet"),
    (f"{FLOW}.DataFromat", "csv", "DataFormat"),
    (f"{FLOW}.CreateDataset", "maybe", "true"),
    (f"{FLOW}.DatasetDetails", {}, "array"),
    (f"{FLOW}.DatasetDetails", [{"SchemaName": "public"}], "[0].TableName is missing"),
    (f"{FLOW}.DataflowConfig", None, "is missing"),
    (RULES, [], "selection"),
    (RULES, [select("public", "%", "inclde")], "[0].rule-action"),
    (f"{CONFIG}.JdbcURL", None, "is missing"),
    (f"{CONFIG}.JdbcURL", "jdbc:oracle:thin:scott/tiger@db", "neither SQL Server nor Postgres"),
    (f"{CONFIG}.JdbcURL", {"!Environ": "NOT_SET"}, "NOT_SET"),
    (f"{CONFIG}.Password", ["tiger"], "string"),
    ("$.rShop.Properties.DatasourceType", "s3", "jdbc"),
    ("$.rShop.Type", "DataSorce", "Datasource"),
    ("$.rShop.Type", None, "is missing"),
    ("$.rShop.Properties", None, "is missing"),
    ("$.rShop.Properties", [], "object"),
]


@on_postgres
def test_a_mistake_names_its_file_and_path_and_changes_nothing(items, subtests):
    project, good = items.project, shop(items)
    save(project, good)
    project.weir("apply")
    save(project, {"rNew": tag("new")}, "new.json")
    for path, value, told in MISTAKES:
        with subtests.test(f"{path} = {value}"):
            save(project, altered(good, path, value))
            said = refused(project)
            assert "shop.json:" in said and path in said and told in said and "tiger" not in said, said


@on_postgres
def test_mistakes_between_resources(items):
    project, good = items.project, shop(items)
    save(project, good)
    project.weir("apply")
    source_id = described(project, "SOURCE shop")["id"]
    for reference in (of("rShop.DatasourceId"), source_id, "shop"):
        save(project, {"rItems": altered(good, f"{FLOW}.DatasourceId", reference)["rItems"]})
        said = refused(project)
        assert "shop.json:" in said and f"{FLOW}.DatasourceId" in said, said

    save(project, good)
    for more, told in [
        ({"rA": tag("a", of("rB.TagKey")), "rB": tag("b", of("rA.TagKey"))}, "rA → rB → rA"),
        ({"rShop": tag("a")}, "already used at shop.json:2"),
        ({"rTwin": good["rItems"]}, "already defined at shop.json:"),
    ]:
        save(project, more, "twin.json")
        said = refused(project)
        assert "twin.json:" in said and told in said, said


def test_datasets_and_tags_that_share_a_name(project):
    sets = {it: resource("Dataset", DatasetName="orders", Domain=it) for it in ("eu", "us")}
    save(project, sets | {"rA": tag("team", "a"), "rB": tag("team", "b c"), "rC": tag("cost-center")})
    project.weir("apply")
    assert shown(project, "DATASETS", "domain") == {"eu.orders": "eu", "us.orders": "us"}
    assert shown(project, "TAGS", "value") == {"team=a": "a", "team=b c": "b c", "cost-center": "yes"}
    assert planned(project) == []


@on_postgres
def test_details_tie_tables_to_datasets_and_select_them(pair):
    project, foreign = pair.project, "5e1f0c2a-1111-4222-8333-944445555666"
    pair.add_items("third")
    pair.add_items("unlisted")
    details = [detail("items", DatasetId=of("rSet.DatasetId")), detail("other", DatasetId=foreign)]
    resources = shop(pair, DatasetDetails=[*details, detail("third")], DataflowConfig={})
    resources["rSet"] = resource("Dataset", DatasetName="stock", DatasetDescription="What we have")
    save(project, resources)
    load(pair)
    assert sorted(pair.states()) == ["items", "other", "third"]
    assert shown(project, "DATASETS", "tables") == {"stock": "public.items"}
    assert shown(project, "DATASETS", "description") == {"stock": "What we have"}
    assert described(project, "FLOW items")["dataset public.other"] == foreign

    save(project, altered(resources, f"{FLOW}.CreateDataset", True))
    assert "restart" not in project.weir("apply").stdout
    tied = {"stock": "public.items", "other": "public.other", "third": "public.third"}
    assert (shown(project, "DATASETS", "tables"), planned(project)) == (tied, [])
    assert foreign in described(project, "DATASET other").values()
    save(project, resources)
    project.weir("apply", "--prune")
    assert list(shown(project, "DATASETS")) == ["stock"]


@on_postgres
def test_what_has_no_effect_is_listed_once(items):
    project = items.project
    resources = shop(items, TargetLocation="s3athena", DataflowType="tasks", Keywords=["a", "b"])
    instance = {"InstanceClass": "dms.t3.small", "AllocatedStorage": 50, "DmsVersion": {"!Environ": "UNSET"}}
    resources["rItems"]["Properties"]["DataflowConfig"] |= instance
    resources["rShop"]["Properties"] |= {"IngestionType": "bulkdataload", "Description": "The shop"}
    resources["rSecond"] = altered(resources, f"{FLOW}.DataflowName", "second")["rItems"]
    resources["rSecond"]["Properties"]["DataflowConfig"]["TableMappings"] = json.dumps(
        dataflows.mappings(select("public", "other"))
    )
    items.add_items("other")
    save(project, resources | {"rJob": resource("GlueJob"), "rOtherJob": resource("GlueJob")})
    said = project.weir("apply").stderr
    assert [said.count(it) for it in (*instance, "IngestionType", "GlueJob", "no effect")] == [1] * 6
    assert described(project, "SOURCE shop")["description"] == "The shop"
    assert described(project, "FLOW items")["keywords"] == "a, b"


@on_postgres
def test_a_dataflow_reads_a_source_that_sql_defines(items):
    project = items.project
    source = f"CREATE SOURCE erp TYPE = 'postgres' WITH 'url' = '{items.url()}'"
    project.define(source)
    save(project, {"rItems": shop(items, DatasourceId="erp")["rItems"]})
    load(items)
    (created,) = project.sql("SHOW CREATE FLOW items")
    project.define("")
    assert "used by these flows: items" in refused(project)

    (project.folder / "shop.json").unlink()
    project.define(f"{source}; {created['statement']}")
    items.execute("DELETE FROM items WHERE id = 1")
    assert items.sync()["read"] == 1


@on_postgres
@pytest.mark.parametrize("way", ["variable", "typed", "in the URL", "URL from a variable"])
def test_a_password_is_never_stored_or_shown(items, way):
    project, user = items.project, f"user_{items.name}"
    items.execute(f"CREATE ROLE {user} LOGIN SUPERUSER PASSWORD $q${SECRET}$q$")
    url = f"{dataflows.connection(items)['JdbcURL']}?user={user}&password={quote(SECRET)}"
    project.environment |= {"shop-db.password": SECRET, "URL": url}
    config = {
        "variable": {"Username": user, "Password": {"!Environ": "shop-db.password"}},
        "typed": {"Username": user, "Password": SECRET},
        "in the URL": {"JdbcURL": url, "Username": None, "Password": None},
        "URL from a variable": {"JdbcURL": {"!Environ": "URL"}, "Username": None, "Password": None},
    }
    save(project, shop(items, config[way]))
    runs = [project.weir(*it) for it in (["plan"], ["plan", "--format", "json"], ["apply"])]
    said = answer(
        project, "ALTER FLOW items SET STATE = RESUME; SHOW CREATE SOURCE shop; DESCRIBE SOURCE shop"
    )
    said += items.run()
    items.assert_mirrored()
    assert planned(project) == []
    items.execute(f"ALTER ROLE {user} PASSWORD 'another'")
    runs.append(project.run_once(1))
    assert "7f3a" not in said + "".join(it.stdout + it.stderr for it in runs)
    assert traces(project, "7f3a ") + traces(project, "7f3a%") == []
    if way == "variable":
        project.environment["shop-db.password"] = "another"
        assert planned(project) == []
        items.run()


def test_a_jdbc_url_may_have_the_drivers_settings(items):
    settings = {
        "postgres": "?ssl=false&currentSchema=public&ApplicationName=weir&connectTimeout=0&loginTimeout=30"
        "&reWriteBatchedInserts=true&stringtype=unspecified",
        "sqlserver": ";encrypt=true;loginTimeout=30;sendStringParametersAsUnicode=false;",
    }
    url = dataflows.connection(items)["JdbcURL"] + settings[items.TYPE]
    save(items.project, shop(items, {"JdbcURL": url}))
    load(items)
