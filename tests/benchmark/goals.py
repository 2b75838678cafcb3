"""What the workloads of a default run are held against."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from benchmark import cluster, plugins
from benchmark.bench import WEIR, WEIR_WITH_JOURNAL
from benchmark.measure import Sample
from benchmark.verdict import Verdict, within_memory


@dataclass(frozen=True)
class PeerGoal:
    """The targets are for Weir without a journal. With one, the same ratios are only reported."""

    peer: str
    speedup: float
    # Weir's most, as a share of the peer's.
    cpu_share: float | None = None
    memory_share: float | None = None
    written_mb: float | None = None
    # The peer's job with next to no input.
    start_up: str | None = None
    # The peer with its usual settings, beside which the ratios are only reported.
    untuned: str | None = None
    # Weir's same work on a tenth of the rows, which may be twice as quick.
    small: str | None = None

    def verdicts(self, summary: dict[str, Sample]) -> Iterator[Verdict]:
        weir, journalled = summary[WEIR], summary.get(WEIR_WITH_JOURNAL)
        if peer := summary.get(self.peer):
            yield from self._ratios(weir, peer, "", self.speedup, self.cpu_share, self.memory_share)
            if self.start_up:
                ratio = (peer.wall_s - summary[self.start_up].wall_s) / weir.wall_s
                yield Verdict(f"times the speed of {peer.contender} without its start-up", ratio)
            if self.untuned:
                yield from self._ratios(weir, summary[self.untuned], "", None, None, None)
            if journalled:
                yield from self._ratios(journalled, peer, "with a journal: ", None, None, None)
        if journalled:
            yield Verdict("with a journal: times the time without", journalled.wall_s / weir.wall_s)
        if self.small:
            ratio = weir.wall_s / summary[self.small].wall_s
            yield Verdict("times the time into a tenth of the rows", ratio, "at most", 2)
        if self.written_mb is not None and weir.written_mb is not None:
            yield Verdict("MB written by a commit", weir.written_mb, "under", self.written_mb)
        yield from within_memory(it for it in summary.values() if it.contender.startswith(WEIR))

    @staticmethod
    def _ratios(
        weir: Sample, peer: Sample, way: str, speed: float | None, cpu: float | None, memory: float | None
    ) -> Iterator[Verdict]:
        of = f"of {peer.contender}"
        # A tie is not faster.
        ratio = peer.wall_s / weir.wall_s
        yield Verdict(f"{way}times the speed {of}", ratio, "over" if speed == 1 else "at least", speed)
        yield Verdict(f"{way}share of the CPU s {of}", weir.cpu_s / peer.cpu_s, "at most", cpu)
        yield Verdict(f"{way}share of the peak MB {of}", weir.peak_mb / peer.peak_mb, "at most", memory)


@dataclass(frozen=True)
class CpuGoal:
    """For a workload in which the server decides the wall time."""

    peer: str
    cpu_s_per_million: float
    peak_mb: float
    journal_factor: float

    def verdicts(self, summary: dict[str, Sample]) -> Iterator[Verdict]:
        weir, journalled = summary[WEIR], summary.get(WEIR_WITH_JOURNAL)
        assert weir.cpu_s_per_million is not None
        yield Verdict("CPU s per million rows", weir.cpu_s_per_million, "at most", self.cpu_s_per_million)
        if journalled:
            factor = journalled.cpu_s / weir.cpu_s
            yield Verdict("times the CPU s with a journal", factor, "at most", self.journal_factor)
        for sample in filter(None, (weir, journalled)):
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
class ClusterGoal:
    speedup: float

    def verdicts(self, summary: dict[str, Sample]) -> Iterator[Verdict]:
        local, one, two = (summary[name] for name in (cluster.LOCAL, cluster.ONE, cluster.TWO))
        ratio = one.wall_s / two.wall_s
        yield Verdict(f"times the speed of {cluster.ONE} with two", ratio, "at least", self.speedup)
        yield Verdict(f"times the time of {cluster.LOCAL} with {cluster.ONE}", one.wall_s / local.wall_s)
        yield Verdict(f"times the CPU s of {cluster.LOCAL} with {cluster.ONE}", one.cpu_s / local.cpu_s)
        for contender in (cluster.TWO, cluster.LIGHT, cluster.KEYED):
            it = summary[contender]
            assert it.process_cpu_s is not None
            share = it.process_cpu_s / it.cpu_s
            yield Verdict(f"{contender}: % of the CPU s in the flow's process", share * 100)
            # Amdahl's law, as if all that the process does were sequential and nothing else were.
            yield Verdict(f"{contender}: estimated limit, in times the speed of one core", 1 / share)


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
