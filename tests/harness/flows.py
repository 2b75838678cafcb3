"""Flows from a files source: their definitions, and the files and change events that feed them."""

import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from harness.project import Project

Row = Mapping[str, Any]

SYNC_PER_FILE = {"flow.syncIntervalMs": 0}


def source(columns: str, kind: str = "jsonl", name: str = "inbox") -> str:
    """A source that reads the folder of its own name. Without `columns` they are inferred."""
    listed = f"({columns})" if columns else ""
    return f"CREATE SOURCE {name} {listed} TYPE = 'files' WITH 'path' = '{name}/', 'format' = '{kind}';\n"


def flow(
    clauses: str = "", options: Mapping[str, object] | None = None, name: str = "items", reads: str = "inbox"
) -> str:
    """A flow that writes the table of its own name."""
    pairs = ", ".join(f"'{key}' = '{value}'" for key, value in (options or {}).items())
    return f"CREATE FLOW {name} SOURCE = '{reads}' {clauses} {pairs and 'WITH ' + pairs};\n"


def plugin(kind: str, name: str, /, **options: object) -> str:
    """A TRANSFORMATION or VALIDATION named after its plugin."""
    pairs = "".join(f", '{key}' = '{value}'" for key, value in options.items())
    return f"CREATE {kind} {name} TYPE = 'PLUGIN' WITH 'plugin' = '{name}'{pairs};\n"


def _next_name(project: Project, folder: str) -> str:
    return f"{folder}/{len(list(project.folder.glob(f'{folder}/[0-9]*'))):05}"


def send(project: Project, *records: Row | str, to: str = "inbox") -> Path:
    """Adds a file with a line for each record. Text is written as it is."""
    lines = (it if isinstance(it, str) else json.dumps(it, default=str) for it in records)
    return project.write(f"{_next_name(project, to)}.jsonl", "".join(f"{line}\n" for line in lines))


def send_parquet(project: Project, columns: Mapping[str, Any], to: str = "inbox") -> Path:
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(columns), buffer)
    return project.write(f"{_next_name(project, to)}.parquet", buffer.getvalue())


def event(op: str, before: Row | None = None, after: Row | None = None, at_ms: int | None = None) -> Row:
    """A Debezium event."""
    return {"op": op, "before": before, "after": after, "source": {"ts_ms": at_ms}}


def insert(at_ms: int | None = None, **row: Any) -> Row:
    return event("c", after=row, at_ms=at_ms)


def update(at_ms: int | None = None, before: Row | None = None, **row: Any) -> Row:
    return event("u", before, row, at_ms)


def delete(at_ms: int | None = None, **row: Any) -> Row:
    return event("d", before=row, at_ms=at_ms)


def truncate(at_ms: int | None = None) -> Row:
    return event("t", at_ms=at_ms)


def counts(project: Project, name: str = "items") -> tuple[int, int, int, int]:
    """The rows that a flow has ever read, written, quarantined and dropped."""
    (shown,) = (it for it in project.sql("SHOW FLOWS") if it["name"] == name)
    return shown["read"], shown["written"], shown["quarantined"], shown["dropped"]


def quarantined(project: Project, columns: str, name: str = "items") -> list[tuple[Any, ...]]:
    """Quarantine entries in their order. `row_id` is the `id` in an entry's record."""
    entries = "SELECT *, (record ->> 'id')::BIGINT AS row_id FROM t"
    return project.rows(f"quarantine.{name}", f"SELECT {columns} FROM ({entries}) ORDER BY id")
