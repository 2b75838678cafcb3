"""What a process costs: time, memory and bytes written. A megabyte is a million bytes."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

Command = Sequence[str | Path]
Listing = dict[Path, tuple[int, int]]


class Failure(Exception):
    """A contender failed, or wrote a wrong table."""


@dataclass(frozen=True)
class Sample:
    """One contender's costs in one round of a workload."""

    contender: str
    wall_s: float
    cpu_s: float
    peak_mb: float
    # For a million rows read.
    cpu_s_per_million: float | None = None
    server_cpu_s: float | None = None
    # On a Ballista cluster, the parts of `cpu_s`. `peak_mb` is then that of the flow's own process.
    process_cpu_s: float | None = None
    scheduler_cpu_s: float | None = None
    executors_cpu_s: float | None = None
    executor_mb: float | None = None
    # The part of a sync's `wall_s` that its view took.
    view_s: float | None = None
    written_mb: float | None = None
    # The part of `written_mb` that went to `.weir/` rather than to the lake.
    cache_mb: float | None = None
    # The files of the table's latest version, and the time that DuckDB takes to query them.
    table_mb: float | None = None
    lookups_s: float | None = None
    ranges_s: float | None = None
    # Under a steady load: what the source committed, and how long a transaction took to show in the table.
    changes_per_s: float | None = None
    p50_s: float | None = None
    p99_s: float | None = None
    # Within a plugin's stage, in its quickest pass.
    ns_per_row: float | None = None
    # The most while it was measured, whereas `peak_mb` is since the process started.
    resident_mb: float | None = None
    # What lies on the disk: in the lake without its Delta logs, in those logs, and in `.weir/`.
    lake_files: float | None = None
    lake_mb: float | None = None
    log_files: float | None = None
    log_mb: float | None = None
    local_files: float | None = None
    local_mb: float | None = None


def measure(contender: str, command: Command, log: Path, environment: Mapping[str, str]) -> Sample:
    """Runs a command from start to exit, and appends its output to `log`."""
    # What the setup left unwritten would otherwise slow the command's own fsync.
    os.sync()
    stopwatch = Path(__file__).with_name("stopwatch.py")
    with tempfile.NamedTemporaryFile() as result, log.open("ab") as output:
        done = subprocess.run(
            [sys.executable, "-I", "-S", stopwatch, result.name, *command],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
        if done.returncode:
            raise Failure(f"{contender} failed:\n{log.read_text(errors='replace')[-4000:]}")
        return Sample(contender, **json.load(result))


def listing(folder: Path) -> Listing:
    """The size and modification time of each file."""
    stats = {path: path.stat() for path in folder.rglob("*") if path.is_file()}
    return {path: (stat.st_size, stat.st_mtime_ns) for path, stat in stats.items()}


def written_mb(folder: Path, before: Listing) -> float:
    """The whole size of the files that are new or changed since `before`."""
    return sum(stamp[0] for path, stamp in listing(folder).items() if stamp != before.get(path)) / 1e6
