"""What the tests do with a source database, whichever kind of server holds it."""

import json
import random
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, ClassVar

from harness import judge
from harness.project import Project, wait_until

Rows = list[tuple[Any, ...]]

EVERYTHING = "SELECT * FROM items"


def ordered(rows: Rows) -> Rows:
    return sorted(rows, key=repr)


def _listed(options: Mapping[str, object]) -> str:
    return ", ".join(f"'{key}' = {judge.literal(it)}" for key, it in options.items() if it is not None)


class SourceDatabase(ABC):
    """A source database with the project that follows it. The flow and both tables default to `items`."""

    SOURCE: ClassVar[str]
    TYPE: ClassVar[str]
    SCHEMA: ClassVar[str]

    def __init__(self, server: Any, project: Project, name: str | None = None) -> None:
        self.server = server
        self.project = project
        self.name = self.create(name)
        self._connection = self.connect()

    def create(self, name: str | None) -> str:
        return str(self.server.create_database(name))

    def connect(self) -> Any:
        return self.server.connect(self.name)

    def reconnect(self) -> None:
        self._connection.close()
        self._connection = self.connect()

    def url(self, **options: object) -> str:
        return str(self.server.url(self.name, **options))

    @abstractmethod
    def query(self, sql: str, parameters: Any = None) -> Rows: ...

    def value(self, sql: str, parameters: Any = None) -> Any:
        ((value,),) = self.query(sql, parameters)
        return value

    def define(
        self,
        clauses: str = "",
        options: Mapping[str, object] | None = None,
        stages: str = "",
        url: str | None = None,
        source: Mapping[str, object] | None = None,
    ) -> None:
        """Writes the project. `options` are the flow's, `source` the source's. One of None is left out."""
        given = dict(options or {})
        many = given.keys() & {"source.tables", "source.tablePattern"}
        table = None if many else f"{self.SCHEMA}.items"
        chosen = {"source.table": table, "flow.syncIntervalMs": 100} | given
        connection = {"url": url or self.url(), **(source or {})}
        self.project.define(
            f"CREATE SOURCE {self.SOURCE} TYPE = '{self.TYPE}' WITH {_listed(connection)};\n"
            f"{stages}\n"
            f"CREATE FLOW items SOURCE = '{self.SOURCE}' {clauses}\n  WITH {_listed(chosen)};\n"
        )

    def sync(self, **environment: str) -> dict[str, int]:
        """Runs until caught up, and returns the run's counts."""
        done = self.project.run_once(0, **environment)
        counts = re.findall(r"(\d+) (read|written|quarantined|dropped)\b", done.stdout + done.stderr)
        return {name: int(number) for number, name in counts}

    def rebuild_as_advised(self, failure: str) -> None:
        """Runs the `weir sql '…' && weir run` that an error printed."""
        advice = re.search(r"weir sql '(.*)' && weir run", failure)
        assert advice, failure
        self.project.sql(advice[1])
        self.sync()

    def tables(self, flow: str = "items") -> list[dict[str, Any]]:
        return self.project.sql(f"SHOW FLOW TABLES {flow}")

    def states(self) -> dict[str, str]:
        return {row["table"].rpartition(".")[2]: row["state"] for row in self.tables()}

    def restart(self, table: str = "items") -> None:
        self.project.sql(f"ALTER FLOW items RESTART TABLE {table}")

    def assert_mirrored(self, query: str = EVERYTHING, table: str = "items", columns: str = "*") -> None:
        """The lake's table holds just what `query` gives in the source."""
        assert ordered(self.project.rows(table, f"SELECT {columns} FROM t")) == ordered(self.query(query))

    def wait_until_mirrored(self, query: str = EVERYTHING, table: str = "items") -> None:
        expected = ordered(self.query(query))
        with suppress(TimeoutError):
            wait_until(lambda: ordered(self.project.rows(table)) == expected, "the table catches up", 30)
        self.assert_mirrored(query, table)

    def in_every_version(self, sql: str, table: str = "items") -> list[tuple[Any, ...] | None]:
        """The first row of `sql` in each version of the lake's table, oldest first."""
        folder = self.project.table(table)
        versions = sorted(int(path.stem) for path in folder.glob("_delta_log/[0-9]*.json"))
        scan = f"delta_scan({judge.literal(folder)}, version = {{}})"
        queries = (f"WITH t AS (FROM {scan.replace('{}', str(version))}) {sql}" for version in versions)
        return [judge.connection().execute(query).fetchone() for query in queries]

    def quarantined(self, state: str | None = None) -> list[dict[str, Any]]:
        """The flow's entries, oldest first, with `record` parsed."""
        entries = [entry for (entry,) in self.project.rows("quarantine.items", "SELECT t FROM t ORDER BY id")]
        chosen = (entry for entry in entries if state in (None, entry["state"]))
        return [entry | {"record": json.loads(entry["record"] or "null")} for entry in chosen]

    @contextmanager
    def load(self, transaction: Callable[[Any, random.Random], object], seed: int) -> Iterator[None]:
        """Calls `transaction(connection, random)` in a transaction, over and over, in the background."""
        stop, chance = threading.Event(), random.Random(seed)

        def write() -> None:
            with self.connect() as connection:
                while not stop.wait(0.005):
                    with connection.transaction():
                        transaction(connection, chance)

        with ThreadPoolExecutor(1) as pool:
            writer = pool.submit(write)
            try:
                yield
            finally:
                stop.set()
                writer.result()
