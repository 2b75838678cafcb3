"""many-files: 100,000 files of five lines in one folder; then what idling and one more file cost."""

import itertools
import time
from collections.abc import Iterator
from dataclasses import replace

from benchmark import orders
from benchmark.bench import Bench, settle
from benchmark.measure import Sample
from benchmark.watcher import Watcher

FILES = 100_000
LINES = 5
LATE_FILES = 5
# A flow looks for files less often once none has come for two seconds.
QUIET_S = 3
IDLE_S = 10

DEFINITIONS = f"""
CREATE SOURCE inbox ({orders.DECLARATION}) TYPE = 'files' WITH 'path' = 'in/', 'format' = 'jsonl';
CREATE FLOW orders SOURCE = 'inbox';
"""


def contest(bench: Bench, number: int, files: int, lines: list[bytes]) -> Iterator[Sample]:
    project, numbers = bench.project(number, DEFINITIONS), itertools.count()
    inbox = project.inbox

    def deliver() -> int:
        """The next file. Gives its last id."""
        n = next(numbers)
        partial = inbox / "_partial"
        partial.write_bytes(b"".join(lines[n * LINES : (n + 1) * LINES]))
        settle(partial)
        partial.rename(inbox / f"{n:06}.jsonl")
        return (n + 1) * LINES - 1

    for _ in range(files):
        deliver()
    yield project.run_once(f"{files:,} files")
    deliver()
    yield project.run_once("a restart with one more")

    project.sql("ALTER FLOW orders SET ADVANCED_CONFIGS WITH 'flow.syncIntervalMs' = '0'")
    watcher = Watcher(project.table)
    with project.running("a server") as weir:

        def one_more() -> None:
            last = deliver()
            weir.wait_until(lambda: watcher.has(last), "a file was read", pause_s=0.005)

        # The first waits for the start.
        one_more()
        time.sleep(QUIET_S)
        yield replace(weir.rest(max(2, IDLE_S * bench.scale)), contender="an idle server")
        # This includes the wait for the flow's next look at the folder.
        yield replace(weir.typical(one_more, LATE_FILES), contender="one more for a server")
    expected = bench.checksums(f"orders-{len(lines)}", f"orders(0, {len(lines)})")
    orders.verify("Weir's table", orders.delta(project.table), expected)
    bench.discard(project.folder)


def run(bench: Bench) -> Iterator[Sample]:
    files = bench.scaled(FILES)
    rows = (files + 2 + LATE_FILES) * LINES
    everything = bench.scratch / "all.jsonl"
    orders.export({everything: orders.lines(f"orders(0, {rows})")}, "FORMAT json")
    lines = everything.read_bytes().splitlines(keepends=True)
    for number in bench.rounds:
        yield from contest(bench, number, files, lines)
