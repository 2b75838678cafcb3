"""Runs a scalar function for SQL."""

from ._annotations import Hint
from ._arrays import MISFIT, Array, encode, misfits
from ._decorators import Declaration
from ._outcomes import Reject
from ._signature import Signature
from ._stage import Columns, Stage
from ._step import BoundStep
from ._types import DataType, Field, Schema


class Function(Stage):
    def __init__(self, declared: Declaration) -> None:
        [step] = declared.steps
        self.name, signature = declared.name, Signature(step.function)
        if signature.further_columns or any(option.required for option in signature.options()):
            raise TypeError(f"{self.name}: a SQL function has neither *arguments nor options")

        def data_type(what: str, hint: Hint) -> DataType:
            try:
                return (hint.item() if step.columns else hint).data_type()
            except TypeError as error:
                raise TypeError(f"{self.name}: {what}: {error}") from None

        fields = [Field(name, data_type(f"'{name}'", hint)) for name, hint in signature.columns.items()]
        self.returns = data_type("its result", signature.returns)
        self._step = BoundStep(step, Schema(fields), {})
        super().__init__([self._step])

    def call(self, columns: Columns, rows: int) -> list[Array]:
        with self.calling():
            results = self._step.run(self.arguments(self._step, columns), rows)
        try:
            return encode(self.returns, results)
        except MISFIT:
            row, why = next(misfits(self.returns, results))
        rejected = isinstance(results[row], Reject)
        raise ValueError(str(results[row]) if rejected else f"the result of {self.name}: {why}")
