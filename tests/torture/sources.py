"""The three sources. Each takes a workload's transactions, and Weir reads it through a relay."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import ClassVar

from harness.kafka import Message, MockCluster
from harness.postgres import Postgres
from harness.sqlserver import FakeSqlServer
from harness.stores import HOST
from torture.relay import Relay
from torture.workload import COLUMNS, Change, Row, Step, Workload

DECLARED = ", ".join(f"{name} BIGINT" for name in Row._fields)
TABLE = f"CREATE TABLE items ({DECLARED}, PRIMARY KEY (id))"
SLOWDOWN = 4


class Source(ABC):
    NAME: ClassVar[str]
    HAS_TRANSACTIONS: ClassVar[bool] = True
    PARTITIONS: ClassVar[int] = 1
    """Changes are in order among the keys that are equal modulo this."""

    relay: Relay
    definition: str
    options: dict[str, object]
    """Those of its flows."""

    def __init__(self, seed: int, resources: ExitStack) -> None:
        self.workload = Workload(f"{seed} {self.NAME}")
        self._start(resources)
        first = self.workload.first()
        self._write(first, commit=True)
        op = "snapshot" if self.HAS_TRANSACTIONS else "insert"
        self.record = [[Change(op, step.new) for step in first if step.new]]
        """The changes of each committed transaction, in order."""

    @abstractmethod
    def _start(self, resources: ExitStack) -> None: ...

    @abstractmethod
    def _write(self, steps: list[Step], commit: bool) -> None: ...

    @abstractmethod
    def present(self) -> list[Row]:
        """The rows that it has now, by key."""

    def transact(self) -> None:
        if abandoned := self.workload.abandoned():
            self._write(abandoned, commit=False)
        steps = self.workload.transaction()
        self._write(steps, commit=True)
        self.record.append([change for step in steps for change in step.changes()])


def _script(steps: list[Step], commit: bool) -> str:
    def statement(old: Row | None, new: Row | None) -> str:
        if old and new:
            moved = (f"{name} = {it}" for name, it in new._asdict().items() if (name, it) != ("id", old.id))
            return f"UPDATE items SET {', '.join(moved)} WHERE id = {old.id}"
        return (
            f"DELETE FROM items WHERE id = {old.id}" if old else f"INSERT INTO items VALUES {(*(new or ()),)}"
        )

    end = "COMMIT" if commit else "ROLLBACK"
    return "; ".join(["BEGIN TRANSACTION", *(statement(*step) for step in steps), end])


class OnPostgres(Source):
    NAME = "postgres"

    def _start(self, resources: ExitStack) -> None:
        server = resources.enter_context(Postgres())
        self.relay = resources.enter_context(Relay(server.port))
        self._connection = resources.enter_context(server.connect())
        self._connection.execute(f"{TABLE}; ALTER TABLE items REPLICA IDENTITY FULL")
        url = server.url().replace(f":{server.port}/", f":{self.relay.port}/")
        self.definition = f"CREATE SOURCE postgres TYPE = 'postgres' WITH 'url' = '{url}'"
        self.options = {"source.table": "public.items"}

    def _write(self, steps: list[Step], commit: bool) -> None:
        self._connection.execute(_script(steps, commit))

    def present(self) -> list[Row]:
        return [Row(*row) for row in self._connection.execute(f"SELECT {COLUMNS} FROM items ORDER BY id")]


class OnSqlServer(Source):
    NAME = "sqlserver"

    def _start(self, resources: ExitStack) -> None:
        server = resources.enter_context(FakeSqlServer())
        self.relay = resources.enter_context(Relay(server.port))
        self._connection = resources.enter_context(server.connect(server.create_database("erp")))
        capture = "sys.sp_cdc_enable_table @source_schema = 'dbo', @source_name = 'items', @role_name = NULL"
        for statement in ("EXEC sys.sp_cdc_enable_db", TABLE, f"EXEC {capture}"):
            self._connection.execute(statement)
        url = server.url("erp", Server=f"{HOST},{self.relay.port}")
        self.definition = f"CREATE SOURCE sqlserver TYPE = 'sqlserver' WITH 'url' = '{url}'"
        self.options = {"source.table": "dbo.items", "source.pollIntervalMs": 50}

    def _write(self, steps: list[Step], commit: bool) -> None:
        self._connection.execute(_script(steps, commit))

    def present(self) -> list[Row]:
        return [Row(*row) for row in self._connection.execute(f"SELECT {COLUMNS} FROM items ORDER BY id")]


class OnKafka(Source):
    """A topic of Debezium's events."""

    NAME = "kafka"
    HAS_TRANSACTIONS = False
    PARTITIONS = 3

    def _start(self, resources: ExitStack) -> None:
        cluster = resources.enter_context(MockCluster())
        self.relay = resources.enter_context(Relay(int(cluster.servers.rpartition(":")[2]), renames=True))
        self._topic = cluster.topic(self.PARTITIONS)
        self.definition = (
            f"CREATE SOURCE kafka ({DECLARED}, PRIMARY KEY (id)) TYPE = 'kafka' "
            f"WITH 'bootstrap.servers' = '{HOST}:{self.relay.port}'"
        )
        self.options = {
            "kafka.topic.name": self._topic.name,
            "kafka.format": "debezium-json",
            "source.pollIntervalMs": 50,
        }

    def _write(self, steps: list[Step], commit: bool) -> None:
        def message(op: str, row: Row) -> Message:
            event = {"op": {"insert": "c", "update": "u", "delete": "d"}[op], "before": None, "after": None}
            image = {"before" if op == "delete" else "after": row._asdict()}
            return Message(event | image, {"id": row.id}, row.id % self.PARTITIONS)

        if commit:
            self._topic.send(*(message(*change) for step in steps for change in step.changes()))

    def present(self) -> list[Row]:
        return sorted(self.workload.rows.values())


SOURCES = {kind.NAME: kind for kind in (OnPostgres, OnSqlServer, OnKafka)}


@contextmanager
def writing(sources: list[Source], pause: float, progress: Callable[[], object]) -> Iterator[None]:
    """Each source commits a transaction after every `pause`, until leaving.

    While Weir's `progress` stays the same they write less, or they would outrun one that mostly restarts.
    """
    stop = threading.Event()

    def write(source: Source) -> None:
        last, waited = progress(), 0
        while not stop.wait(pause):
            now, waited = progress(), waited + 1
            if now != last or waited >= SLOWDOWN:
                source.transact()
                last, waited = now, 0

    with ThreadPoolExecutor(len(sources)) as pool:
        writers = [pool.submit(write, source) for source in sources]
        try:
            yield
        finally:
            stop.set()
            for writer in writers:
                writer.result()
