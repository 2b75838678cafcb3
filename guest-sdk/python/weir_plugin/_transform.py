"""Runs a transform: from a function's results to columns, dropped rows and rejections."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import NoneType
from typing import Any

from ._annotations import Hint
from ._arrays import MISFIT, Array, encode, misfits
from ._decorators import Declaration
from ._outcomes import Drop, Reject
from ._stage import Columns, Stage
from ._state import State
from ._step import BoundStep
from ._types import Field, Schema

Outcomes = dict[int, Reject | Drop]


@dataclass
class Output:
    # The input row of each output row, or None if they are the same.
    origins: list[int] | None
    columns: list[list[Array]]
    rejected: dict[int, str]


class Transform(Stage):
    def __init__(self, declared: Declaration, schema: Schema, given: Mapping[str, str], state: State) -> None:
        [(step, options)] = declared.resolve(schema, given)
        self._step = BoundStep(step, schema, options, state)
        super().__init__([self._step], state)
        signature = self._step.signature
        self._generates = signature.is_generator and not step.columns
        returns = signature.returns.argument(0) if self._generates else signature.returns
        hints = self._written(returns)
        self._returns_tuples = returns.is_tuple() or len(hints) != 1
        self.writes = [_field(name, hint, schema) for name, hint in hints]
        names = [field.name.lower() if field.name not in schema else field.name for field in self.writes]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"column '{name}' is written twice")

    def _written(self, returns: Hint) -> list[tuple[str, Hint]]:
        step, function = self._step.step, self._step.signature.name
        if isinstance(step.writes, Mapping):
            return [(name, Hint.of(annotation)) for name, annotation in step.writes.items()]
        names = [step.writes] if isinstance(step.writes, str) else step.writes
        own_names: list[str]
        if returns.base is NoneType:
            own_names, hints = [], []
        elif returns.base is tuple:
            own_names, hints = [], [Hint.of(argument) for argument in returns.arguments]
        elif returns.is_tuple():
            own_names, hints = list(returns.members()), list(returns.members().values())
        else:
            own_names, hints = [function], [returns]
        names = own_names if names is None else names
        if len(names) != len(hints):
            raise TypeError(f"{function} is annotated to return {len(hints)} columns; name each in `writes`")
        return [(n, hint.item() if step.columns else hint) for n, hint in zip(names, hints, strict=True)]

    def apply(self, columns: Columns, rows: int) -> Output:
        outcomes: Outcomes = {}
        with self.calling():
            run = self._by_columns if self._step.step.columns else self._by_rows
            origins, values = run(self.arguments(self._step, columns), rows, outcomes)
            rejected = {row: str(why) for row, why in outcomes.items() if isinstance(why, Reject)}
            if origins is None and len(rejected) < len(outcomes):
                origins = [row for row in range(rows) if row not in outcomes]
                values = [[column[row] for row in origins] for column in values]
            written = zip(self.writes, values, strict=True)
            arrays = [_encode_or_reject(field, column, origins, rejected) for field, column in written]
        return Output(origins, arrays, rejected)

    def _by_columns(
        self, arguments: list[list[Any]], rows: int, outcomes: Outcomes
    ) -> tuple[None, list[list[Any]]]:
        returned = self._step.function(*arguments)
        columns = self._checked(returned) if self._returns_tuples else [returned]
        return None, [_take_outcomes(self._step.whole_column(column, rows), outcomes) for column in columns]

    def _by_rows(
        self, arguments: list[list[Any]], rows: int, outcomes: Outcomes
    ) -> tuple[list[int] | None, list[list[Any]]]:
        function, origins = self._step.function, None
        if self._generates:
            results = self._step.each_row(lambda *row: list(function(*row)), arguments, rows)
            origins, results = _flatten(_take_outcomes(results, outcomes), outcomes)
        else:
            results = _take_outcomes(self._step.each_row(function, arguments, rows), outcomes)
        if not self._returns_tuples:
            return origins, [results]
        width = len(self.writes)
        tuples = [
            row if isinstance(row, tuple) and len(row) == width else self._checked(row) for row in results
        ]
        return origins, [[row[place] for row in tuples] for place in range(width)]

    def _checked(self, returned: Any) -> Any:
        """One thing for each written column. None stands for NULL in all of them."""
        width = len(self.writes)
        if returned is None:
            return (None,) * width
        if not isinstance(returned, tuple | list) or len(returned) != width:
            expected = f"a tuple of {width}" if width else "None"
            raise TypeError(
                f"{self._step.signature.name} must return {expected}, as it writes {width} columns"
            )
        return returned


def _field(name: str, hint: Hint, schema: Schema) -> Field:
    replaced = schema.get(name)
    try:
        return Field(replaced.name if replaced else name, hint.data_type(replaced.type if replaced else None))
    except TypeError as error:
        raise ValueError(f"column '{name}': {error}") from None


def _take_outcomes(values: list[Any], outcomes: Outcomes) -> list[Any]:
    """Moves each Reject and Drop to `outcomes`, and leaves None in its place."""
    if any(issubclass(found, Reject | Drop) for found in set(map(type, values))):
        for row, value in enumerate(values):
            if isinstance(value, (Reject, Drop)):
                values[row] = None
                if not isinstance(outcomes.get(row), Reject):
                    outcomes[row] = value
    return values


def _flatten(yielded: list[list[Any] | None], outcomes: Outcomes) -> tuple[list[int], list[Any]]:
    """A row that was skipped for a NULL stays, as one row of NULLs."""
    origins: list[int] = []
    results: list[Any] = []
    for row, made in enumerate(yielded):
        if row not in outcomes:
            made = [None] if made is None else made
            origins += [row] * len(made)
            results += made
    return origins, results


def _encode_or_reject(
    field: Field, values: list[Any], origins: list[int] | None, rejected: dict[int, str]
) -> list[Array]:
    try:
        return encode(field.type, values)
    except MISFIT:
        for place, why in list(misfits(field.type, values)):
            rejected.setdefault(place if origins is None else origins[place], f"column '{field.name}': {why}")
            values[place] = None
    return encode(field.type, values)
