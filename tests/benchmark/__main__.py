"""Measures Weir beside its peers, checks every table, and holds the results against the targets.

Exits 1 if a contender fails or a table is wrong. A missed target is reported, but is not a failure.
"""

import argparse
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmark import (
    append,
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
from benchmark.measure import Failure, Sample
from benchmark.report import (
    CpuGoal,
    Goal,
    GrowthGoal,
    IdleGoal,
    Judge,
    LatencyGoal,
    PluginGoal,
    ProfileGoal,
    Result,
)

SQL_SERVER_GOAL = CpuGoal(mssql.PEER, cpu_s_per_million=3, peak_mb=512, journal_factor=1.5)
WORKLOADS: dict[str, tuple[Callable[[Bench], Iterator[Sample]], Judge]] = {
    "append": (append.run, Goal(append.PEER, speedup=0.6)),
    "upsert": (upsert.run, Goal(upsert.PEER, speedup=10, written_mb=5)),
    "pg-cdc": (pg_cdc.run, Goal(pg_cdc.PEER, speedup=2)),
    "pg-snapshot": (pg_snapshot.run, Goal(pg_snapshot.PEER, speedup=1)),
    "mssql-cdc": (mssql.cdc, SQL_SERVER_GOAL),
    "mssql-snapshot": (mssql.snapshot, SQL_SERVER_GOAL),
    "view": (view.run, Goal(view.PEER, speedup=3, start_up=view.PEER_START_UP)),
    "view-sync": (view_sync.run, GrowthGoal(view_sync.SMALL, view_sync.LARGE, factor=2)),
    "latency": (latency.run, LatencyGoal(latency.RATE, p99_ms={WEIR: 1500, latency.EAGER: 300})),
    "idle": (idle.run, IdleGoal(core_percent=2, resident_mb=200)),
    "profiles": (profiles.run, ProfileGoal(writer="FASTEST_WRITE", reader="FASTEST_READ")),
    "plugins": (plugins.run, PluginGoal(crossing_ns=5, times_native=2.5, restart_s=1)),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/benchmark/run", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help=f"{', '.join(WORKLOADS)} (default: all)")
    add("--scale", type=float, default=1.0, help="multiplies rows, flows and times; the targets are for 1")
    add("--repeat", type=int, default=1, help="rounds to run; times are their median, sizes their largest")
    add("--only", choices=["weir"], help="leave out the peers")
    add("--binary", type=Path, metavar="PATH", help="the weir to measure, instead of a new release build")
    add("--keep", action="store_true", help="leave the projects in place, and print their paths")
    arguments = parser.parse_intermixed_args()
    for name in arguments.workloads:
        if name not in WORKLOADS:
            parser.error(f"there is no workload {name}: choose from {', '.join(WORKLOADS)}")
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
    )
    samples = []
    try:
        for sample in workload(bench):
            costs = f"{sample.wall_s:.3f} s, {sample.cpu_s:.2f} CPU s, {sample.peak_mb:.0f} MB"
            say(f"{name}: {sample.contender}: {costs}")
            samples.append(sample)
    finally:
        if arguments.keep:
            for project in sorted(scratch.glob("weir-*")):
                say(f"{name}: kept {project}")
        else:
            shutil.rmtree(scratch)
    return Result(name, goal, samples)


def main() -> int:
    arguments = parse_arguments()
    results, status = [], 0
    for name in dict.fromkeys(arguments.workloads or WORKLOADS):
        try:
            results.append(run(name, arguments))
        except Failure as failure:
            say(f"error: {name}: {failure}")
            status = 1
    if results:
        cores = len(os.sched_getaffinity(0))
        print(f"Scale: {arguments.scale:g}. Rounds: {arguments.repeat}. Cores: {cores}.\n")
        print(report.markdown(results), end="\n\n")
        print(*report.json_lines(results, arguments.scale), sep="\n")
    return status


if __name__ == "__main__":
    sys.exit(main())
