"""view-sync: what a small sync costs under a view, over a table and over one of ten times the rows."""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

from benchmark import orders, upsert, view
from benchmark.bench import Bench, Project, say
from benchmark.measure import Sample
from benchmark.service import Service

SMALL = "Weir, small table"
LARGE = "Weir, ten times the rows"
ROWS = 1_000_000
CHANGES = 1000
SYNCS = 20
# The least time between syncs, so that no duration includes a wait for it.
PAUSE_S = 1
# Asking for a sync while it runs would slow it. An idle flow looks for files once a second.
QUIET_S = 1.5


class Syncs:
    """The syncs of a flow or a view, from now on."""

    def __init__(self, project: Project, name: str) -> None:
        self.project, self.name = project, name
        self.last = -1
        self.take()

    def take(self) -> list[dict[str, Any]]:
        """Those since the last call."""
        new = [it for it in self.project.sql(f"SHOW SYNCS FOR {self.name}") if it["sync"] > self.last]
        self.last = max((it["sync"] for it in new), default=self.last)
        return new

    def await_seconds(self, weir: Service) -> float:
        """The duration of the new ones, once there are any."""
        new: list[dict[str, Any]] = []

        def synced() -> bool:
            new.extend(self.take())
            return bool(new)

        weir.wait_until(synced, f"{self.name} synced")
        return sum(float(it["duration_ms"]) for it in new) / 1000


def follow(project: Project, weir: Service, files: list[Path]) -> Sample:
    """The median durations, and the mean CPU time, so that upkeep between syncs counts."""
    weir.wait_until((project.folder / ".weir" / "server.json").exists, "it listened")
    project.sql("FLUSH")
    flow, totals = Syncs(project, "orders"), Syncs(project, "totals")
    in_all, in_view = [], []

    def deliver() -> None:
        for file in files:
            time.sleep(PAUSE_S)
            project.receive(file)
            time.sleep(QUIET_S)
            in_flow = flow.await_seconds(weir)
            project.sql("FLUSH")
            in_view.append(totals.await_seconds(weir))
            in_all.append(in_flow + in_view[-1])
            say(f"  {file.stem}: {in_flow:.3f} s in the flow, {in_view[-1]:.3f} s in the view")

    sample = weir.during(deliver)
    return replace(sample, wall_s=median(in_all), view_s=median(in_view), cpu_s=sample.cpu_s / len(files))


def contest(bench: Bench, contender: str, rows: int, number: int) -> Sample:
    changes = bench.scaled(CHANGES, multiple_of=10)
    source = bench.input(f"view-sync-{rows}-{changes}", lambda it: upsert.generate(it, rows, changes, SYNCS))
    project = bench.project(f"{number}-{rows}", upsert.definitions() + view.VIEW)
    project.receive(*source.glob("all-*"))
    project.run_once(contender)
    with project.running(contender) as weir:
        sample = follow(project, weir, [source / f"commit-{n}.json" for n in range(SYNCS)])
    table = orders.delta(project.table)
    orders.verify("Weir's table", table, orders.load(source / "final.sums"))
    view.verify(project, view.answer(table))
    return sample


def run(bench: Bench) -> Iterator[Sample]:
    rows = bench.scaled(ROWS, multiple_of=1000)
    for number in bench.rounds:
        yield contest(bench, SMALL, rows, number)
        yield contest(bench, LARGE, 10 * rows, number)
