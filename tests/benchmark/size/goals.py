"""What the workloads of size are held against."""

from collections.abc import Iterator
from dataclasses import dataclass

from benchmark.bench import WEIR
from benchmark.measure import Sample
from benchmark.size import age, tenfold
from benchmark.verdict import MEMORY_LIMIT_MB, Verdict, within_memory


@dataclass(frozen=True)
class MemoryGoal:
    def verdicts(self, summary: dict[str, Sample]) -> Iterator[Verdict]:
        yield from within_memory(summary.values())
        for it in summary.values():
            if it.resident_mb is not None:
                yield Verdict(f"% of a core for {it.contender}", it.cpu_s / it.wall_s * 100)


@dataclass(frozen=True)
class TenfoldGoal:
    factor: float

    def verdicts(self, summary: dict[str, Sample]) -> Iterator[Verdict]:
        for name, large in summary.items():
            if name.startswith(tenfold.LARGE):
                small = summary[name.replace(tenfold.LARGE, WEIR)]
                yield Verdict(
                    f"times the time for {name}", large.wall_s / small.wall_s, "at most", self.factor
                )
                yield Verdict(f"times the CPU s for {name}", large.cpu_s / small.cpu_s)
                yield from within_memory([large])


@dataclass(frozen=True)
class AgeGoal:
    factor: float

    def verdicts(self, summary: dict[str, Sample]) -> Iterator[Verdict]:
        syncs, restarts = (
            [it for name, it in summary.items() if name.startswith(kind)] for kind in (age.SYNC, age.RESTART)
        )
        for first, *_, last in (syncs, restarts):
            ratio = last.wall_s / first.wall_s
            yield Verdict(f"times the time of {first.contender}, at the end", ratio, "at most", self.factor)
        yield Verdict(
            f"times the CPU s of {syncs[0].contender}, at the end", syncs[-1].cpu_s / syncs[0].cpu_s
        )

        # What grew with every sync would be four times as much. The rows of the append-only table and of the
        # journal do, so the lake's bytes have no target.
        early = syncs[: -age.LATE_POINTS]
        for field, what, target in (
            ("lake_files", "files in the lake", self.factor),
            ("lake_mb", "MB in the lake", None),
            ("log_files", "files in Delta logs", self.factor),
            ("log_mb", "MB in Delta logs", self.factor),
            ("local_files", "files in .weir/", self.factor),
            ("local_mb", "MB in .weir/", self.factor),
        ):
            ratio = getattr(syncs[-1], field) / max(getattr(it, field) for it in early)
            yield Verdict(f"times the most {what} of the first quarter, at the end", ratio, "at most", target)
        yield Verdict("peak MB", max(it.peak_mb for it in summary.values()), "under", MEMORY_LIMIT_MB)
