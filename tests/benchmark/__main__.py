"""Measures Weir beside its peers, checks every table, and holds the results against the targets.

Exits 1 if a contender fails or a table is wrong. A missed target is reported, but is not a failure.
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from benchmark import (
    append,
    chart,
    cluster,
    idle,
    latency,
    mssql,
    pg_cdc,
    pg_snapshot,
    plugins,
    profiles,
    report,
    upsert,
    view,
    view_sync,
)
from benchmark.bench import WEIR, Bench, say
from benchmark.goals import (
    ClusterGoal,
    CpuGoal,
    GrowthGoal,
    IdleGoal,
    LatencyGoal,
    PeerGoal,
    PluginGoal,
    ProfileGoal,
)
from benchmark.measure import Failure, Sample
from benchmark.report import Result
from benchmark.size import age, many_files, many_tables, tenfold, transaction, wide
from benchmark.size.goals import AgeGoal, MemoryGoal, TenfoldGoal
from benchmark.verdict import Judge

Workloads = dict[str, tuple[Callable[[Bench], Iterator[Sample]], Judge]]

SQL_SERVER_GOAL = CpuGoal(mssql.PEER, cpu_s_per_million=3, peak_mb=512, journal_factor=1.5)
FIVE: Workloads = {
    "append": (append.run, PeerGoal(append.PEER, speedup=1, memory_share=0.5, untuned=append.PEER_UNTUNED)),
    "upsert": (upsert.run, PeerGoal(upsert.PEER, speedup=40, written_mb=5, small=upsert.SMALL)),
    "pg-cdc": (pg_cdc.run, PeerGoal(pg_cdc.PEER, speedup=3.5, cpu_share=0.1)),
    "pg-snapshot": (pg_snapshot.run, PeerGoal(pg_snapshot.PEER, speedup=1.8)),
    "view": (view.run, PeerGoal(view.PEER, speedup=5, start_up=view.PEER_START_UP)),
}
DEFAULT: Workloads = FIVE | {
    "mssql-cdc": (mssql.cdc, SQL_SERVER_GOAL),
    "mssql-snapshot": (mssql.snapshot, SQL_SERVER_GOAL),
    "view-sync": (view_sync.run, GrowthGoal(view_sync.SMALL, view_sync.LARGE, factor=2)),
    "latency": (latency.run, LatencyGoal(latency.RATE, p99_ms={WEIR: 1500, latency.EAGER: 300})),
    "idle": (idle.run, IdleGoal(core_percent=2, resident_mb=200)),
    "profiles": (profiles.run, ProfileGoal(writer="FASTEST_WRITE", reader="FASTEST_READ")),
    "plugins": (plugins.run, PluginGoal(crossing_ns=5, times_native=2.5, restart_s=1)),
    "cluster": (cluster.run, ClusterGoal(speedup=1.6)),
}
SIZE: Workloads = {
    "append-x10": (tenfold.of(append.run), TenfoldGoal(factor=12)),
    "upsert-x10": (tenfold.of(upsert.weir_alone), TenfoldGoal(factor=12)),
    "pg-cdc-x10": (tenfold.of(pg_cdc.run), TenfoldGoal(factor=12)),
    "pg-snapshot-x10": (tenfold.of(pg_snapshot.run), TenfoldGoal(factor=12)),
    "view-x10": (tenfold.of(view.run), TenfoldGoal(factor=12)),
    "transaction": (transaction.run, MemoryGoal()),
    "many-tables": (many_tables.run, MemoryGoal()),
    "wide": (wide.run, MemoryGoal()),
    "many-files": (many_files.run, MemoryGoal()),
    "age": (age.run, AgeGoal(factor=2)),
}
WORKLOADS = DEFAULT | SIZE
GROUPS = {"five": FIVE, "size": SIZE}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/benchmark/run", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    names = f"by default {', '.join(DEFAULT)}. `five` is the first five. `size` is {', '.join(SIZE)}."
    add("workloads", nargs="*", metavar="WORKLOAD", help=names)
    add("--scale", type=float, default=1.0, help="multiplies rows, flows and times; the targets are for 1")
    add("--repeat", type=int, default=1, help="rounds to run; times are their median, sizes their largest")
    add("--only", choices=["weir"], help="leave out the peers")
    add("--no-journal", action="store_true", help="leave out the runs with a journal; age keeps its own")
    add("--binary", type=Path, metavar="PATH", help="the weir to measure, instead of a new release build")
    add("--keep", action="store_true", help="leave the projects in place, and print their paths")
    add("--chart", type=Path, metavar="SVG", help="draw Weir beside its peers in the first five workloads")
    add(
        "--from",
        dest="saved",
        type=Path,
        action="append",
        metavar="FILE",
        help="run nothing, and draw the chart from a run's saved output; of several, the later counts",
    )
    arguments = parser.parse_intermixed_args()
    if arguments.saved:
        if arguments.workloads or not arguments.chart:
            parser.error("--from needs --chart, and takes no workloads")
        return arguments
    for name in arguments.workloads:
        if name not in WORKLOADS and name not in GROUPS:
            parser.error(f"there is no workload {name}: choose from {', '.join([*WORKLOADS, *GROUPS])}")
    if not (arguments.scale > 0 and arguments.repeat > 0):
        parser.error("--scale and --repeat must be above 0")
    if not (arguments.binary and arguments.binary.is_file() and os.access(arguments.binary, os.X_OK)):
        parser.error("--binary must name an executable file")
    return arguments


def run(name: str, arguments: argparse.Namespace) -> Result:
    workload, goal = WORKLOADS[name]
    # Projects lie beside the cached inputs, because hard links cannot cross file systems.
    cache = Path(os.environ["WEIR_TEST_CACHE"], "benchmark")
    (cache / "runs").mkdir(exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=cache / "runs"))
    bench = Bench(
        binary=arguments.binary.absolute(),
        cache=cache,
        scratch=scratch,
        scale=arguments.scale,
        repeat=arguments.repeat,
        with_peers=arguments.only is None,
        with_journal=not arguments.no_journal,
        keep=arguments.keep,
    )
    samples, began = [], time.monotonic()
    try:
        for sample in workload(bench):
            costs = f"{sample.wall_s:.3f} s, {sample.cpu_s:.2f} CPU s, {sample.peak_mb:.0f} MB"
            say(f"{name}: {sample.contender}: {costs}")
            samples.append(sample)
    finally:
        if arguments.keep:
            for project in sorted(scratch.glob("**/project.sql")):
                say(f"{name}: kept {project.parent}")
        else:
            shutil.rmtree(scratch)
    say(f"{name}: took {time.monotonic() - began:.0f} s in all")
    return Result(name, goal, samples)


def draw(lines: Iterable[str], file: Path) -> int:
    peers = {name: goal.peer for name, (_, goal) in FIVE.items() if isinstance(goal, PeerGoal)}
    try:
        file.write_text(chart.svg(chart.pairs(lines, peers)))
    except (Failure, OSError, ValueError) as failure:
        say(f"error: no chart: {failure}")
        return 1
    return 0


def main() -> int:
    arguments = parse_arguments()
    if arguments.saved:
        saved = (line for file in arguments.saved for line in file.read_text().splitlines())
        return draw(saved, arguments.chart)
    names = [name for it in arguments.workloads for name in GROUPS.get(it, [it])]
    results, status = [], 0
    for name in dict.fromkeys(names or DEFAULT):
        try:
            results.append(run(name, arguments))
        except Failure as failure:
            say(f"error: {name}: {failure}")
            status = 1
    lines = list(report.json_lines(results, arguments.scale))
    if results:
        cores = len(os.sched_getaffinity(0))
        print(f"Scale: {arguments.scale:g}. Rounds: {arguments.repeat}. Cores: {cores}.\n")
        print(report.markdown(results), end="\n\n")
        print(*lines, sep="\n")
    return max(status, draw(lines, arguments.chart)) if arguments.chart else status


if __name__ == "__main__":
    sys.exit(main())
