"""A project with one files source on `in/`, and one flow from it into the table `t`."""

import json
from collections.abc import Mapping
from typing import Any

from harness import judge
from harness.project import Project


def json_lines(*records: object) -> str:
    return "".join(json.dumps(record) + "\n" for record in records)


class Inbox:
    def __init__(
        self, project: Project, format: str, columns: str = "", clauses: str = "", **options: str
    ) -> None:
        """Without `columns`, they are inferred. `clauses` are the flow's and `options` the source's."""
        self.project = project
        settings = {"path": "in/", "format": format} | options
        pairs = ", ".join(f"'{name}' = {judge.literal(value)}" for name, value in settings.items())
        project.define(
            f"CREATE SOURCE inbox {columns and f'({columns})'} TYPE = 'files' WITH {pairs};\n"
            f"CREATE FLOW t SOURCE = 'inbox' {clauses};\n"
        )
        (project.folder / "in").mkdir(exist_ok=True)

    def load(self, files: Mapping[str, str | bytes], status: int = 0) -> str:
        """Delivers files and runs until caught up. Returns standard error."""
        for name, content in files.items():
            self.project.write(f"in/{name}", content)
        return self.project.run_once(status).stderr

    def rows(self, columns: str = "*") -> list[tuple[Any, ...]]:
        return self.project.rows("t", f"SELECT {columns} FROM t ORDER BY ALL")

    def values(self, column: str) -> list[Any]:
        """One column, in the order of `id`."""
        return [value for _, value in self.rows(f"id, {column}")]

    def types(self) -> dict[str, str]:
        return judge.columns(self.project.table("t"))

    def held(self, columns: str = "position") -> list[tuple[Any, ...]]:
        sql = f"SELECT {columns} FROM t WHERE state = 'held' ORDER BY id"
        return self.project.rows("quarantine.t", sql)
