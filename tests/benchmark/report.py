"""Sums up the rounds, holds them against the targets, and prints the result."""

import json
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import median
from typing import Literal, Protocol

from benchmark import plugins
from benchmark.bench import WEIR, WEIR_WITH_JOURNAL
from benchmark.measure import Sample

MEMORY_LIMIT_MB = 1000
HEADINGS = {
    "wall_s": "Wall s",
    "view_s": "of which in the view",
    "cpu_s": "CPU s",
    "cpu_s_per_million": "per million rows",
    "server_cpu_s": "Postgres CPU s",
    "peak_mb": "Peak MB",
    "written_mb": "Written MB",
    "cache_mb": "of which in .weir/",
    "table_mb": "Table MB",
    "lookups_s": "Lookups s",
    "ranges_s": "Ranges s",
    "ns_per_row": "ns a row",
}


@dataclass(frozen=True)
class Verdict:
    measure: str
    value: float
    bound: Literal["at least", "at most", "under"] | None = None
    # A figure without a target is only reported.
    target: float | None = None
    # A figure that was taken under an easier load than the target's misses it.
    counts: bool = True

    @property
    def met(self) -> bool | None:
        if self.bound is None or self.target is None:
            return None
        compare = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}[self.bound]
        return self.counts and bool(compare(self.value, self.target))


class Judge(Protocol):
    def verdicts(self, summary: dict[str, Sample]) -> Iterator[Verdict]: ...


@dataclass(frozen=True)
class Goal:
    peer: str
    speedup: float
    written_mb: float | None = None
    # The peer's job with next to no input.
    start_up: str | None = None

    def verdicts(self, summary: dict[str, Sample]) -> Iterator[Verdict]:
        weir, peer = summary[WEIR], summary.pop(self.peer, None)
        if peer:
            ratio = peer.wall_s / weir.wall_s
            yield Verdict(f"times the speed of {peer.contender}", ratio, "at least", self.speedup)
            if self.start_up:
                ratio = (peer.wall_s - summary.pop(self.start_up).wall_s) / weir.wall_s
                yield Verdict(f"times the speed of {peer.contender} without its start-up", ratio)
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
class GrowthGoal:
    """Names the contenders that do the same work over few rows and over ten times as many."""

    small: str
    large: str
    factor: float

    def verdicts(self, summary: dict[str, Sample]) -> Iterator[Verdict]:
        small, large = summary[self.small], summary[self.large]
        assert small.view_s is not None and large.view_s is not None
        over = "over ten times the rows"
        yield Verdict(f"times a sync's time {over}", large.wall_s / small.wall_s, "at most", self.factor)
        yield Verdict(f"times the view's time {over}", large.view_s / small.view_s)
        yield Verdict(f"times the CPU s {over}", large.cpu_s / small.cpu_s)


@dataclass(frozen=True)
class LatencyGoal:
    changes_per_s: float
    # For each contender.
    p99_ms: Mapping[str, float]

    def verdicts(self, summary: dict[str, Sample]) -> Iterator[Verdict]:
        for contender, it in summary.items():
            assert it.changes_per_s is not None and it.p50_s is not None and it.p99_s is not None
            rate = Verdict(
                f"changes a second for {contender}", it.changes_per_s, "at least", self.changes_per_s
            )
            yield rate
            yield Verdict(f"p50 ms of {contender}", it.p50_s * 1000)
            target = self.p99_ms[contender]
            yield Verdict(f"p99 ms of {contender}", it.p99_s * 1000, "under", target, counts=bool(rate.met))


@dataclass(frozen=True)
class IdleGoal:
    core_percent: float
    resident_mb: float

    def verdicts(self, summary: dict[str, Sample]) -> Iterator[Verdict]:
        for contender, it in summary.items():
            assert it.resident_mb is not None
            yield Verdict(
                f"% of a core for {contender}", it.cpu_s / it.wall_s * 100, "under", self.core_percent
            )
            yield Verdict(f"resident MB of {contender}", it.resident_mb, "under", self.resident_mb)


@dataclass(frozen=True)
class ProfileGoal:
    """Names the contenders that must beat all others."""

    writer: str
    reader: str

    def verdicts(self, summary: dict[str, Sample]) -> Iterator[Verdict]:
        writing = {name: it.wall_s for name, it in summary.items()}
        reading = {name: (it.lookups_s or 0) + (it.ranges_s or 0) for name, it in summary.items()}
        for verb, best, seconds in (("writes", self.writer, writing), ("reads", self.reader, reading)):
            for other in (name for name in summary if name != best):
                ratio = seconds[other] / seconds[best]
                yield Verdict(f"times the speed of {other} at which {best} {verb}", ratio, "at least", 1)


@dataclass(frozen=True)
class PluginGoal:
    crossing_ns: float
    times_native: float
    restart_s: float

    def verdicts(self, summary: dict[str, Sample]) -> Iterator[Verdict]:
        pace = {name: it.ns_per_row for name, it in summary.items() if it.ns_per_row is not None}
        for contender in (plugins.NARROW, plugins.WIDE):
            yield Verdict(f"ns a row for {contender}", pace[contender], "at most", self.crossing_ns)
        ratio = pace[plugins.MASK] / pace[plugins.NATIVE]
        yield Verdict(f"times the time of {plugins.NATIVE}", ratio, "at most", self.times_native)
        more = summary[plugins.RESTART_WITH_PYTHON].wall_s - summary[plugins.RESTART].wall_s
        yield Verdict(f"s more for {plugins.RESTART_WITH_PYTHON}", more, "under", self.restart_s)
        growth = summary[plugins.MANY_BATCHES].peak_mb / summary[plugins.FEW_BATCHES].peak_mb
        yield Verdict("times the memory for ten times the batches of Python", growth, "under", 1.1)
        yield Verdict(
            f"cores used by {plugins.FLOW}", summary[plugins.FLOW].cpu_s / summary[plugins.FLOW].wall_s
        )


def over_rounds(name: str, values: list[float]) -> float:
    """The median of a time, the largest of a size, and the lowest of a rate."""
    if name.endswith("_mb"):
        return max(values)
    return min(values) if name.endswith("_per_s") else median(values)


@dataclass(frozen=True)
class Result:
    workload: str
    goal: Judge
    samples: list[Sample]

    def summary(self) -> dict[str, Sample]:
        """For each contender, one sample that stands for its rounds."""
        summary = {}
        for contender in dict.fromkeys(sample.contender for sample in self.samples):
            rounds = [asdict(sample) for sample in self.samples if sample.contender == contender]
            names = (name for name, it in rounds[0].items() if name != "contender" and it is not None)
            figures = {name: over_rounds(name, [it[name] for it in rounds]) for name in names}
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
    samples = [sample for result in results for sample in result.samples]
    used = [name for name in HEADINGS if any(getattr(sample, name) is not None for sample in samples)]
    costs = (
        [result.workload, contender, *(figure(getattr(sample, name)) for name in used)]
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
            table(["Workload", "Contender", *(HEADINGS[name] for name in used)], costs),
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
