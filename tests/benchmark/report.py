"""Sums up the rounds, holds them against the targets, and prints the result."""

import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from statistics import median

from benchmark.measure import Sample
from benchmark.verdict import Judge, Verdict

HEADINGS = {
    "wall_s": "Wall s",
    "view_s": "of which in the view",
    "cpu_s": "CPU s",
    "cpu_s_per_million": "per million rows",
    "server_cpu_s": "Postgres CPU s",
    "process_cpu_s": "of which in the flow's process",
    "scheduler_cpu_s": "in the scheduler",
    "executors_cpu_s": "in executors",
    "peak_mb": "Peak MB",
    "executor_mb": "Peak MB of an executor",
    "written_mb": "Written MB",
    "cache_mb": "of which in .weir/",
    "table_mb": "Table MB",
    "lookups_s": "Lookups s",
    "ranges_s": "Ranges s",
    "ns_per_row": "ns a row",
    "lake_files": "Files in the lake",
    "lake_mb": "MB",
    "log_files": "in Delta logs",
    "log_mb": "MB",
    "local_files": "in .weir/",
    "local_mb": "MB",
}


def over_rounds(name: str, values: list[float]) -> float:
    """The median of a time, the largest of a size, and the lowest of a rate."""
    if name.endswith(("_mb", "_files")):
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

    def columns(self) -> list[str]:
        return [name for name in HEADINGS if any(getattr(it, name) is not None for it in self.samples)]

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


def cost_table(results: Sequence[Result]) -> str:
    """For results that have the same columns."""
    used = results[0].columns()
    costs = (
        [result.workload, contender, *(figure(getattr(sample, name)) for name in used)]
        for result in results
        for contender, sample in result.summary().items()
    )
    return table(["Workload", "Contender", *(HEADINGS[name] for name in used)], costs)


def markdown(results: Sequence[Result]) -> str:
    verdicts = (
        [
            result.workload,
            it.measure,
            figure(it.value),
            f"{it.bound} {it.target:,}" if it.met is not None else "",
            {True: "met", False: "missed", None: ""}[it.met],
        ]
        for result in results
        for it in result.verdicts()
    )
    tables = [cost_table(list(alike)) for _, alike in itertools.groupby(results, Result.columns)]
    return "\n\n".join([*tables, table(["Workload", "Measure", "Result", "Target", "Verdict"], verdicts)])


def json_lines(results: Sequence[Result], scale: float) -> Iterator[str]:
    for result in results:
        costs = [{"kind": "cost", **asdict(sample)} for sample in result.summary().values()]
        verdicts = [{"kind": "target", **asdict(it), "met": it.met} for it in result.verdicts()]
        for record in costs + verdicts:
            rounded = {name: round(it, 4) if isinstance(it, float) else it for name, it in record.items()}
            yield json.dumps({"workload": result.workload, "scale": scale, **rounded})
