"""Reads a Delta table's log as plain JSON, and its rows with delta-rs."""

import json
from pathlib import Path
from typing import Any

import pyarrow
from deltalake import DeltaTable, QueryBuilder


def commits(table: Path) -> list[list[dict[str, Any]]]:
    """The actions of each commit that the log still has, oldest first."""
    files = sorted(table.glob("_delta_log/[0-9]*.json"))
    return [[json.loads(line) for line in file.read_text().splitlines()] for file in files]


def actions(table: Path, kind: str) -> list[dict[str, Any]]:
    return [action[kind] for commit in commits(table) for action in commit if kind in action]


def live_files(table: Path) -> list[dict[str, Any]]:
    """The `add` of each current file. The log must be whole."""
    live: dict[str, dict[str, Any]] = {}
    for commit in commits(table):
        for removed in (action["remove"] for action in commit if "remove" in action):
            del live[removed["path"]]
        live |= {action["add"]["path"]: action["add"] for action in commit if "add" in action}
    return list(live.values())


def second_opinion(table: Path, sql: str, version: int | None = None) -> list[tuple[Any, ...]]:
    """What delta-rs reads, with the table as `t`."""
    reader = QueryBuilder().register("t", DeltaTable(table, version=version)).execute(sql)
    return [tuple(row.values()) for row in pyarrow.table(reader.read_all()).to_pylist()]
