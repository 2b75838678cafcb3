"""A figure held against its target."""

import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, Protocol

from benchmark.measure import Sample

MEMORY_LIMIT_MB = 1000
COMPARISONS = {"over": operator.gt, "at least": operator.ge, "at most": operator.le, "under": operator.lt}


@dataclass(frozen=True)
class Verdict:
    measure: str
    value: float
    bound: Literal["over", "at least", "at most", "under"] | None = None
    # A figure without a target is only reported.
    target: float | None = None
    # A figure that was taken under an easier load than the target's misses it.
    counts: bool = True

    @property
    def met(self) -> bool | None:
        if self.bound is None or self.target is None:
            return None
        return self.counts and bool(COMPARISONS[self.bound](self.value, self.target))


class Judge(Protocol):
    def verdicts(self, summary: dict[str, Sample]) -> Iterator[Verdict]: ...


def within_memory(samples: Iterable[Sample]) -> Iterator[Verdict]:
    for sample in samples:
        yield Verdict(f"peak MB of {sample.contender}", sample.peak_mb, "under", MEMORY_LIMIT_MB)
