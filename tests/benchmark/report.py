"""Sums up the rounds, holds them against the targets, and prints the result."""

import json
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from statistics import median
from typing import Literal

from benchmark.bench import WEIR, WEIR_WITH_JOURNAL
from benchmark.measure import Sample

MEMORY_LIMIT_MB = 1000
HEADINGS = {
    "wall_s": "Wall s",
    "cpu_s": "CPU s",
    "cpu_s_per_million": "per million rows",
    "server_cpu_s": "Postgres CPU s",
    "peak_mb": "Peak MB",
    "written_mb": "Written MB",
    "cache_mb": "of which in .weir/",
}


@dataclass(frozen=True)
class Verdict:
    measure: str
    value: float
    bound: Literal["at least", "at most", "under"] | None = None
    # A figure without a target is only reported.
    target: float | None = None

    @property
    def met(self) -> bool | None:
        if self.bound is None or self.target is None:
            return None
        compare = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}[self.bound]
        return bool(compare(self.value, self.target))


@dataclass(frozen=True)
class Goal:
    peer: str
    speedup: float
    written_mb: float | None = None

    def verdicts(self, summary: dict[str, Sample]) -> Iterator[Verdict]:
        weir, peer = summary[WEIR], summary.pop(self.peer, None)
        if peer:
            ratio = peer.wall_s / weir.wall_s
            yield Verdict(f"times the speed of {peer.contender}", ratio, "at least", self.speedup)
        if self.written_mb is not None and weir.written_mb is not None:
            yield Verdict("MB written by a commit", weir.written_mb, "under", self.written_mb)
        for contender, sample in summary.items():
            yield Verdict(f"peak MB of {contender}", sample.peak_mb, "under", MEMORY_LIMIT_MB)


@dataclass(frozen=True)
class CpuGoal:
    """For a workload in which the server decides the wall time."""

    peer: str
    cpu_s_per_million: float
    peak_mb: float
    journal_factor: float

    def verdicts(self, summary: dict[str, Sample]) -> Iterator[Verdict]:
        weir, journalled = summary[WEIR], summary[WEIR_WITH_JOURNAL]
        assert weir.cpu_s_per_million is not None
        yield Verdict("CPU s per million rows", weir.cpu_s_per_million, "at most", self.cpu_s_per_million)
        factor = journalled.cpu_s / weir.cpu_s
        yield Verdict("times the CPU s with a journal", factor, "at most", self.journal_factor)
        for sample in (weir, journalled):
            yield Verdict(f"peak MB of {sample.contender}", sample.peak_mb, "at most", self.peak_mb)
        if peer := summary.get(self.peer):
            yield Verdict(f"times the speed, by CPU s, of {peer.contender}", peer.cpu_s / weir.cpu_s)


@dataclass(frozen=True)
class Result:
    workload: str
    goal: Goal | CpuGoal
    samples: list[Sample]

    def summary(self) -> dict[str, Sample]:
        """For each contender, the median of its times and the largest of its sizes."""
        summary = {}
        for contender in dict.fromkeys(sample.contender for sample in self.samples):
            rounds = [asdict(sample) for sample in self.samples if sample.contender == contender]
            columns = {name: [it[name] for it in rounds] for name in HEADINGS if rounds[0][name] is not None}
            figures = {name: max(it) if name.endswith("_mb") else median(it) for name, it in columns.items()}
            summary[contender] = Sample(contender, **figures)
        return summary

    def verdicts(self) -> Iterator[Verdict]:
        return self.goal.verdicts(self.summary())


def figure(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    body = list(rows)
    widths = [max(map(len, column)) for column in zip(headings, *body, strict=True)]
    lines = [headings, ["-" * width for width in widths], *body]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def markdown(results: Sequence[Result]) -> str:
    costs = (
        [result.workload, contender, *(figure(getattr(sample, name)) for name in HEADINGS)]
        for result in results
        for contender, sample in result.summary().items()
    )
    verdicts = (
        [
            result.workload,
            it.measure,
            figure(it.value),
            f"{it.bound} {it.target:,}" if it.bound else "",
            {True: "met", False: "missed", None: ""}[it.met],
        ]
        for result in results
        for it in result.verdicts()
    )
    return "\n\n".join(
        [
            table(["Workload", "Contender", *HEADINGS.values()], costs),
            table(["Workload", "Measure", "Result", "Target", "Verdict"], verdicts),
        ]
    )


def json_lines(results: Sequence[Result], scale: float) -> Iterator[str]:
    for result in results:
        costs = [{"kind": "cost", **asdict(sample)} for sample in result.summary().values()]
        verdicts = [{"kind": "target", **asdict(it), "met": it.met} for it in result.verdicts()]
        for record in costs + verdicts:
            rounded = {name: round(it, 4) if isinstance(it, float) else it for name, it in record.items()}
            yield json.dumps({"workload": result.workload, "scale": scale, **rounded})
