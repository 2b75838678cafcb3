"""A function, the columns that it reads, and calling it on a batch."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from itertools import compress, count, repeat, starmap
from operator import is_
from typing import Any

from ._annotations import Hint
from ._outcomes import Drop, Reject
from ._signature import Signature
from ._state import State
from ._types import Field, Schema

Reads = str | Sequence[str] | None
Writes = str | Sequence[str] | Mapping[str, Any] | None


@dataclass(frozen=True)
class Step:
    """A function and its columns, as a set-up function returns them.

    `reads` names a column for each parameter; the default is the parameters' own names.

    `writes` names a transform's results, or maps each name to a type (an annotation or a `DataType`).
    The default is the function's name, or the fields of the `NamedTuple` that it returns.

    With `columns=True` the function takes and returns whole columns, as lists.
    """

    function: Callable[..., Any]
    _: KW_ONLY
    reads: Reads = None
    writes: Writes = None
    columns: bool = False


class BoundStep:
    """A step that has been checked against the input, and given its options and state."""

    def __init__(
        self,
        step: Step,
        schema: Schema,
        options: Mapping[str, Any],
        state: State | None = None,
        leading: int = 0,
    ) -> None:
        """`leading` parameters come before those that are columns of the input."""
        self.step = step
        self.signature = signature = Signature(step.function)
        keywords = dict(options)
        if signature.state:
            if state is None:
                raise TypeError(f"{signature.name}: only a transform or a rule can have State")
            keywords[signature.state] = state
        self.function = partial(step.function, **keywords) if keywords else step.function
        self.reads: list[Field] = []
        # The places of the arguments whose annotation excludes None.
        self._strict: list[int] = []
        for place, (name, hint) in enumerate(self._parameters(leading), leading):
            field = schema[name]
            hint = hint.item() if step.columns else hint
            if not hint.accepts(field.type):
                raise ValueError(f"column '{field.name}': expected {hint}, found {field.type}")
            self.reads.append(field)
            if not hint.nullable:
                self._strict.append(place)

    def _parameters(self, leading: int) -> Iterable[tuple[str, Hint]]:
        signature, reads = self.signature, self.step.reads
        own_names, hints = list(signature.columns)[leading:], list(signature.columns.values())[leading:]
        names = own_names if reads is None else [reads] if isinstance(reads, str) else list(reads)
        if signature.further_columns:
            hints += [signature.further_columns] * (len(names) - len(hints))
        if len(names) != len(hints):
            raise TypeError(f"{signature.name} takes {len(hints)} columns, but `reads` names {len(names)}")
        return zip(names, hints, strict=True)

    def run(self, columns: Sequence[list[Any]], rows: int) -> list[Any]:
        """A result for each row."""
        if self.step.columns:
            return self.whole_column(self.function(*columns), rows)
        return self.each_row(self.function, columns, rows)

    def whole_column(self, returned: Any, rows: int) -> list[Any]:
        name = self.signature.name
        if isinstance(returned, str | bytes) or not isinstance(returned, Iterable):
            raise TypeError(f"{name} must return a list for a column, not {type(returned).__name__}")
        values = list(returned)
        if len(values) != rows:
            raise ValueError(f"{name} returned {len(values)} values for {rows} rows")
        return values

    def each_row(self, function: Callable[..., Any], columns: Sequence[list[Any]], rows: int) -> list[Any]:
        """A raised Reject or Drop is the row's result. A NULL that the function does not take gives None."""
        nulls = {row for place in self._strict for row in _null_rows(columns[place])}
        if not nulls:
            return _call_each(function, columns, rows)
        taken = [row not in nulls for row in range(rows)]
        results = iter(_call_each(function, [compress(c, taken) for c in columns], rows - len(nulls)))
        return [next(results) if is_taken else None for is_taken in taken]


# These two loop in C, because bytecode is slow in WebAssembly.


def _null_rows(column: list[Any]) -> Iterable[int]:
    return compress(count(), map(is_, column, repeat(None)))


def _call_each(function: Callable[..., Any], columns: Sequence[Iterable[Any]], rows: int) -> list[Any]:
    calls = map(function, *columns) if columns else starmap(function, repeat((), rows))
    results: list[Any] = []
    while True:
        try:
            # After an exception the results so far remain, and `calls` goes on from the next row.
            results.extend(calls)
            break
        except (Reject, Drop) as outcome:
            results.append(outcome.with_traceback(None))
    if len(results) < rows:
        raise RuntimeError("the function raised StopIteration, as `next` does when nothing is left")
    return results
