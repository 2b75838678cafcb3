"""A project with the Kafka source `bus`, and one flow from a topic into the table `orders`."""

from collections.abc import Mapping
from typing import Any

from harness import judge
from harness.kafka import Topic
from harness.project import Project, wait_until

Options = Mapping[str, object]

KEYED = "RECORD_KEY_FIELDS = ('id')"
# The mock holds an empty fetch for its whole wait, even if a message comes meanwhile.
PROMPT = {"source.pollIntervalMs": 20, "flow.syncIntervalMs": 50}


def pairs(options: Options) -> str:
    return ", ".join(f"'{name}' = {judge.literal(value)}" for name, value in options.items())


class Bus:
    def __init__(self, project: Project, topic: Topic) -> None:
        self.project, self.topic = project, topic
        self.send = topic.send
        self.source: dict[str, object] = {"bootstrap.servers": topic.cluster.servers}
        """The source's options, for the next `define`."""

    def define(
        self, columns: str = "", clauses: str = "", options: Options | None = None, also: str = ""
    ) -> None:
        """Without `columns`, they are inferred. `clauses` and `options` are the flow's."""
        settings = {"kafka.topic.name": self.topic.name, **PROMPT, **(options or {})}
        self.project.define(
            f"CREATE SOURCE bus {columns and f'({columns})'} TYPE = 'kafka' WITH {pairs(self.source)};\n"
            f"CREATE FLOW orders SOURCE = 'bus' {clauses} WITH {pairs(settings)};\n{also}"
        )

    def load(self, *messages: object) -> str:
        """Sends messages and runs until caught up. Returns standard error."""
        if messages:
            self.send(*messages)
        return self.project.run_once().stderr

    def failure(self) -> str:
        """Standard error of a run that must fail."""
        return self.project.run_once(status=1).stderr

    def alter(self, setting: str, status: int = 0) -> str:
        """Returns all that the statement says."""
        done = self.project.weir("sql", f"ALTER FLOW orders SET {setting}", status=status)
        return done.stdout + done.stderr

    def rows(self, columns: str = "*", table: str = "orders") -> list[tuple[Any, ...]]:
        return self.project.rows(table, f"SELECT {columns} FROM t ORDER BY ALL")

    def ids(self, table: str = "orders") -> list[int]:
        return [number for (number,) in self.rows("id", table)]

    def types(self) -> dict[str, str]:
        return judge.columns(self.project.table("orders"))

    def held(self, columns: str = "position") -> list[tuple[Any, ...]]:
        sql = f"SELECT {columns} FROM t WHERE state = 'held' ORDER BY id"
        return self.project.rows("quarantine.orders", sql)

    def position(self, offset: int, partition: int = 0) -> str:
        return f"{self.topic.name}:{partition}:{offset}"

    def shown(self) -> dict[str, Any]:
        """The flow's row of SHOW FLOWS."""
        (row,) = (row for row in self.project.sql("SHOW FLOWS") if row["name"] == "orders")
        return row

    def await_ids(self, *ids: int) -> None:
        """Waits until the running server has made the table hold just these."""
        self.project.address()
        wait_until(lambda: self.ids() == list(ids), f"the table holds {ids}")

    def await_state(self, state: str) -> dict[str, Any]:
        self.project.address()
        wait_until(lambda: self.shown()["state"] == state, f"the flow is {state}", 120)
        return self.shown()
