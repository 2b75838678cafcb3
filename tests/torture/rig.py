"""All that a torture runs on: sources, a disk, a lake, two project folders, and the Weir of the moment."""

import itertools
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from torture.disk import Disk
from torture.lakes import Lake, OnDisk, OnS3
from torture.pipeline import PLUGINS, Pipeline
from torture.sources import SOURCES
from torture.weir import Folder, Process

LISTEN = ("--sql-listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0")


class Rig:
    def __init__(
        self, scratch: Path, resources: ExitStack, seed: int, lake: str, sources: list[str], plant: str | None
    ) -> None:
        self.pipeline = Pipeline([SOURCES[name](seed, resources) for name in sources])
        self.disk = Disk(scratch)
        self.lake: Lake = OnDisk(self.disk) if lake == "disk" else OnS3(scratch, resources)
        self.compiled = self.disk.root / "compiled"
        settings = self.lake.settings() | {"WEIR_PLUGIN_CACHE": str(self.compiled)}
        self.folders = [Folder(self.disk.root / name, settings) for name in ("one", "other")]
        """The first is the one in use."""
        for folder in self.folders:
            folder.define(self.pipeline.definitions())
            folder.add_plugins(*PLUGINS)
        self._environment = self.disk.environment | ({"WEIR_PLANT": plant} if plant else {})
        (scratch / "logs").mkdir()
        self._logs = (scratch / "logs" / f"weir-{number}.log" for number in itertools.count(1))
        self._resources = resources
        self.tables: list[str] = []
        """The paths of the lake's Delta tables."""
        self.done: Counter[str] = Counter()
        """The faults that have taken effect."""

    weir: Process

    def start(self, *arguments: str, **environment: str) -> None:
        arguments = arguments or LISTEN
        self.weir = self.folders[0].start(next(self._logs), *arguments, **self._environment | environment)
        self._resources.callback(self.weir.kill)

    def wait_for_commit(self, since: Counter[str]) -> None:
        weir = self.weir
        weir.wait_until(lambda: weir.port() and self.lake.commits() - since, "it commits a sync")

    def wait_for_recovery(self) -> None:
        """Every flow must read what its source has now, and every view must run."""
        weir, flows = self.weir, self.pipeline.flows
        due = {flow.name: sum(map(len, flow.source.record)) for flow in flows}

        def has_recovered() -> bool:
            shown = weir.sql("SHOW FLOWS") or []
            for statement in self.resumptions(shown):
                weir.sql(statement)
            if not shown or any(row["error"] or row["read"] < due[row["name"]] for row in shown):
                return False
            return {row["state"] for row in weir.sql("SHOW MATERIALIZED VIEWS") or []} == {"RUNNING"}

        weir.wait_until(has_recovered, "every flow and view has caught up", pause=0.1)

    def resumptions(self, shown: list[dict[str, Any]]) -> list[str]:
        return [f"ALTER FLOW {row['name']} SET STATE = RESUME" for row in shown if row["state"] == "PAUSED"]
