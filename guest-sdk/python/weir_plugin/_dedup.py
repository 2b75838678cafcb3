"""Runs a deduplication policy."""

from collections.abc import Iterable, Mapping
from typing import Any

from ._arrays import Array, decode, encode
from ._decorators import Declaration
from ._outcomes import Drop, Keep
from ._stage import Columns, Stage
from ._state import as_bytes
from ._step import BoundStep
from ._types import DataType, Schema

BINARY = DataType("binary")


class Dedup(Stage):
    def __init__(self, declared: Declaration, schema: Schema, given: Mapping[str, str]) -> None:
        (key, key_options), (decide, decide_options) = declared.resolve(schema, given)
        self._key = BoundStep(key, schema, key_options)
        self._decide = BoundStep(decide, schema, decide_options, leading=1)
        super().__init__([self._key, self._decide])
        stored = next(iter(self._decide.signature.columns.values()), None)
        if stored is None or not (stored.item() if decide.columns else stored).accepts(BINARY):
            raise TypeError(f"{self._decide.signature.name} must first take what is stored, as bytes | None")

    def keys(self, columns: Columns, rows: int) -> Array:
        with self.calling():
            return _binary(self._key.run(self.arguments(self._key, columns), rows))

    def decide(self, columns: Columns, rows: int, stored: Array) -> tuple[list[bool], Array]:
        """Whether to keep each row, and what to store for its key."""
        with self.calling():
            arguments = [decode(BINARY, [stored]), *self.arguments(self._decide, columns)]
            verdicts = self._decide.run(arguments, rows)
        for verdict in verdicts:
            if verdict is not None and not isinstance(verdict, (Keep, Drop)):
                name = self._decide.signature.name
                raise TypeError(f"{name} must return Keep(...) or Drop(...), not {verdict!r:.80}")
        keep = [not isinstance(verdict, Drop) for verdict in verdicts]
        return keep, _binary(None if verdict is None else verdict.store for verdict in verdicts)


def _binary(values: Iterable[Any]) -> Array:
    return encode(BINARY, [None if value is None else as_bytes(value) for value in values])[0]
