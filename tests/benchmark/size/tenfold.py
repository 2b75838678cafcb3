"""WORKLOAD-x10: Weir without a journal, on a workload's input and then on ten copies of it."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from benchmark.bench import WEIR, Bench
from benchmark.measure import Sample

Workload = Callable[[Bench], Iterator[Sample]]

LARGE = "Weir at ten times the size"


def of(workload: Workload) -> Workload:
    def run(bench: Bench) -> Iterator[Sample]:
        for copies, name in ((1, WEIR), (10, LARGE)):
            scratch = bench.scratch / f"x{copies}"
            scratch.mkdir()
            alone = replace(bench, scratch=scratch, with_peers=False, with_journal=False, copies=copies)
            for sample in workload(alone):
                yield replace(sample, contender=sample.contender.replace(WEIR, name))

    return run
