"""What the four kinds of plugin share once they are set up."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from decimal import Context, localcontext
from typing import Any

from ._arrays import Array, decode
from ._state import State
from ._step import BoundStep
from ._types import Field

Columns = Sequence[Sequence[Array]]

# Room for the exact product of two 38-digit decimals. Python's default would round at 28 digits.
DECIMAL_CONTEXT = Context(prec=80)


class Stage:
    def __init__(self, steps: Iterable[BoundStep], state: State | None = None) -> None:
        steps = list(steps)
        self.reads: list[Field] = list(dict.fromkeys(field for step in steps for field in step.reads))
        self.state = state if any(step.signature.state for step in steps) else None

    def arguments(self, step: BoundStep, columns: Columns) -> list[list[Any]]:
        """The values of those columns of a batch that the step reads."""
        arrays = dict(zip(self.reads, columns, strict=True))
        return [decode(field.type, arrays[field]) for field in step.reads]

    @contextmanager
    def calling(self) -> Iterator[None]:
        with localcontext(DECIMAL_CONTEXT), self.state or nullcontext():
            yield
