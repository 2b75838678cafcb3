"""Finds a table's journals in the lake, and reads them with DuckDB."""

import re
from typing import Any, NamedTuple

from harness.project import Project

OWN_COLUMNS = ["_sequence", "_op", "_position", "_commit_time", "_flaws"]
MARKS = ("reload", "start-over")


class Journal(NamedTuple):
    epoch: int
    generation: int
    name: str

    @property
    def table(self) -> str:
        return f"journal.{self.name}"


def journals(project: Project, table: str = "items") -> list[Journal]:
    """The journals of a table in `public`, oldest first."""
    names = (log.parent.name for log in project.lake.glob("_journal/*/_delta_log"))
    matches = (re.fullmatch(rf"public_{table}_JOURNAL_(\d+)_(\d+)", name) for name in names)
    return sorted(Journal(int(it[1]), int(it[2]), it[0]) for it in matches if it)


def entries(project: Project, table: str = "items") -> list[dict[str, Any]]:
    """The rows of every generation since the table was last added, in order."""
    found = journals(project, table)
    latest = (journal for journal in found if journal.epoch == found[-1].epoch)
    sql = "SELECT t FROM t ORDER BY _sequence"
    return [entry for journal in latest for (entry,) in project.rows(journal.table, sql)]


def history(project: Project, columns: str = "_op, id", table: str = "items") -> list[tuple[Any, ...]]:
    """Some columns of the entries that are rows. A column that a generation lacks is None."""
    rows = (entry for entry in entries(project, table) if entry["_op"] not in MARKS)
    return [tuple(entry.get(name) for name in columns.split(", ")) for entry in rows]


def replayed(project: Project, columns: str, table: str = "items") -> list[tuple[Any, ...]]:
    """The rows that the entries add up to, by `id`."""
    rows: dict[int, tuple[Any, ...]] = {}
    for entry in entries(project, table):
        if entry["_op"] in ("truncate", *MARKS):
            rows.clear()
        elif entry["_op"] == "delete":
            rows.pop(entry["id"], None)
        else:
            rows[entry["id"]] = tuple(entry.get(name) for name in columns.split(", "))
    return [rows[key] for key in sorted(rows)]


def shown(project: Project, columns: str) -> list[tuple[Any, ...]]:
    """Some columns of SHOW JOURNALS, in the order of the names."""
    listed = sorted(project.sql("SHOW JOURNALS"), key=lambda journal: journal["name"])
    return [tuple(journal[name] for name in columns.split(", ")) for journal in listed]
