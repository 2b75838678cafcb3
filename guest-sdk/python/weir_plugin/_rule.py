"""Runs a rule."""

from collections.abc import Mapping

from ._decorators import Declaration
from ._outcomes import Reject
from ._stage import Columns, Stage
from ._state import State
from ._step import BoundStep
from ._types import Schema


class Rule(Stage):
    def __init__(self, declared: Declaration, schema: Schema, given: Mapping[str, str], state: State) -> None:
        [(step, options)] = declared.resolve(schema, given)
        self._step = BoundStep(step, schema, options, state)
        super().__init__([self._step], state)

    def check(self, columns: Columns, rows: int) -> dict[int, str]:
        """The reason for each row that breaks the rule."""
        with self.calling():
            results = self._step.run(self.arguments(self._step, columns), rows)
            return {
                row: self._reason(result)
                for row, result in enumerate(results)
                if result is not None and result is not True
            }

    def _reason(self, result: object) -> str:
        name = self._step.signature.name
        if result is False:
            return f"it breaks the rule {name}"
        if isinstance(result, Reject):
            return str(result)
        raise TypeError(f"{name} must give None, True, False or a Reject, not {type(result).__name__}")
