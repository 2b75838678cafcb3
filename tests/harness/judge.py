"""Reads Delta tables with DuckDB, which shares no code with Weir."""

import functools
import importlib.resources
from pathlib import Path
from typing import Any

import duckdb


@functools.cache
def connection() -> duckdb.DuckDBPyConnection:
    package = Path(str(importlib.resources.files("duckdb_extension_delta")))
    extension = next(package.rglob("delta.duckdb_extension"))
    database = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
    database.execute(f"LOAD {literal(extension)}; SET TimeZone = 'UTC'")
    return database


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def query(table: Path, sql: str = "SELECT * FROM t ORDER BY ALL") -> list[tuple[Any, ...]]:
    """Runs `sql`, in which `t` is the Delta table at `table`."""
    return connection().execute(f"WITH t AS (FROM delta_scan({literal(table)})) {sql}").fetchall()


def columns(table: Path) -> dict[str, str]:
    """Each column's type, in the table's order."""
    described = connection().execute(f"DESCRIBE FROM delta_scan({literal(table)})").fetchall()
    return {name: kind for name, kind, *_ in described}
