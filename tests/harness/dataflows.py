"""Resource files, DMS's rules, and the files that a dataflow writes."""

import csv
import json
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from harness.database import SourceDatabase
from harness.project import Project
from harness.sqlserver import parse_connection_string

Json = dict[str, Any]


def _dashed(fields: Json) -> Json:
    return {name.replace("_", "-"): value for name, value in fields.items()}


def _locator(schema: str, table: str | None, column: str | None = None) -> Json:
    names = {"schema-name": schema, "table-name": table, "column-name": column}
    return {"object-locator": {key: name for key, name in names.items() if name is not None}}


def select(schema: str, table: str, action: str = "include", **fields: Any) -> Json:
    """A selection rule. An underscore in a field's name stands for a dash."""
    return {"rule-type": "selection", "rule-action": action} | _locator(schema, table) | _dashed(fields)


def transform(
    action: str, target: str, schema: str, table: str | None = None, column: str | None = None, **fields: Any
) -> Json:
    rule = {"rule-type": "transformation", "rule-action": action, "rule-target": target}
    return rule | _locator(schema, table, column) | _dashed(fields)


def mappings(*rules: Json) -> Json:
    """Numbers the rules that have no id by their place."""
    return {"rules": [{"rule-id": str(place)} | rule for place, rule in enumerate(rules, 1)]}


def connection(database: SourceDatabase) -> Json:
    """The `DatasourceConfig` of a database."""
    if database.TYPE == "postgres":
        url = urlsplit(database.url())
        address = f"jdbc:postgresql://{url.hostname}:{url.port}{url.path}"
        user, password = unquote(url.username or ""), unquote(url.password or "")
    else:
        given = parse_connection_string(database.url())
        host = given["server"].removeprefix("tcp:").replace(",", ":")
        address = f"jdbc:sqlserver://{host};databaseName={database.name};trustServerCertificate=true"
        user, password = given["user id"], given["password"]
    return {"JdbcURL": address, "Username": user, "Password": password}


def resources(config: Json, *rules: Json, **properties: Any) -> Json:
    """The datasource `shop` and the dataflow `items`, which has these rules and properties."""
    source = {"DatasourceName": "shop", "DatasourceType": "jdbc", "DatasourceConfig": config}
    flow = {
        "DataflowName": "items",
        "DatasourceId": {"!DependsOn": "rShop.DatasourceId"},
        "ProcessType": "full-load-and-cdc",
        "DataflowConfig": {"TableMappings": mappings(*rules)},
    }
    return {
        "rShop": {"Type": "Datasource", "Properties": source},
        "rItems": {"Type": "Dataflow", "Properties": flow | properties},
    }


def write(database: SourceDatabase, *rules: Json, **properties: Any) -> None:
    """Writes `shop.json`, whose password comes from the environment."""
    config = connection(database)
    database.project.environment["SHOP_PASSWORD"] = config["Password"]
    config["Password"] = {"!Environ": "SHOP_PASSWORD"}
    database.project.write("shop.json", json.dumps(resources(config, *rules, **properties), indent=2))


def start(database: SourceDatabase, *rules: Json, **properties: Any) -> None:
    """Writes and applies the dataflow, and resumes it."""
    write(database, *rules, **properties)
    database.project.weir("apply")
    database.project.sql("ALTER FLOW items SET STATE = RESUME")


def files(project: Project, table: str) -> list[Path]:
    """The files of `schema.table`: those of the copy, then those of changes."""
    found = (path for path in project.table(table).glob("*") if path.suffix in (".csv", ".parquet"))
    return sorted(found, key=lambda path: (not path.name.startswith("LOAD"), path.name))


def csv_rows(project: Project, table: str) -> list[dict[str, str]]:
    """The rows of all files in order, without their time."""
    rows = []
    for path in files(project, table):
        with path.open(newline="", encoding="utf-8") as file:
            rows += list(csv.DictReader(file))
    return [{name: it for name, it in row.items() if name != "RecordModifiedTimeStamp"} for row in rows]
