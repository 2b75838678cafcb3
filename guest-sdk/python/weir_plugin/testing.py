"""Runs a plugin's functions natively, with the conversions and checks that they get in Weir.

result = run(domain, [{"email": "ada@example.com"}, {"email": "ada"}])
assert result.rows == [{"email": "ada@example.com", "domain": "example.com"}]
assert result.rejected == {1: "the address has no @"}
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

from ._annotations import Hint
from ._arrays import Array, decode, encode, misfits
from ._decorators import Declaration, declarations
from ._dedup import BINARY, Dedup
from ._function import Function
from ._rule import Rule
from ._stage import Stage
from ._state import State
from ._transform import Transform
from ._types import DataType, Field, Schema, list_of, numeric

__all__ = ["Result", "call", "run"]

Row = Mapping[str, Any]


@dataclass
class Result:
    """The rows that come out, and the reason for each rejected one by its index in the input."""

    rows: list[dict[str, Any]]
    rejected: dict[int, str]


def run(
    plugin: Callable[..., Any],
    rows: Sequence[Row],
    *,
    options: Mapping[str, str] | None = None,
    types: Mapping[str, Any] | None = None,
    state: dict[bytes, bytes] | None = None,
) -> Result:
    """Runs a transform, rule or deduplication policy on one batch. Its exceptions are not caught.

    A column has the type of its values, unless `types` gives it an annotation or a `DataType`; a dict is
    a struct. `state` is read and changed in place.
    """
    declared = _declaration(plugin, "@transform, @rule or @dedup", lambda one: one.role != "function")
    schema, stored = _schema(rows, types or {}), {} if state is None else state
    if declared.role == "dedup":
        return _deduplicate(Dedup(declared, schema, options or {}), rows, stored)
    if declared.role == "rule":
        rule = Rule(declared, schema, options or {}, State(_Store(stored)))
        rejected = rule.check(_batch(rule, rows), len(rows))
        return Result([dict(row) for index, row in enumerate(rows) if index not in rejected], rejected)
    return _transform(Transform(declared, schema, options or {}, State(_Store(stored))), rows)


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a SQL function as Weir does, with its rules for NULL and for results that do not fit."""
    stage = Function(_declaration(function, "@function", lambda one: one.role == "function"))
    row = {field.name: value for field, value in zip(stage.reads, arguments, strict=True)}
    return decode(stage.returns, stage.call(_batch(stage, [row]), 1))[0]


def _declaration(plugin: Callable[..., Any], marks: str, fits: Callable[[Declaration], bool]) -> Declaration:
    for declared in filter(fits, declarations(plugin)):
        return declared
    raise TypeError(f"{plugin!r} is not marked {marks}")


def _transform(stage: Transform, rows: Sequence[Row]) -> Result:
    output = stage.apply(_batch(stage, rows), len(rows))
    written = {f.name: decode(f.type, arrays) for f, arrays in zip(stage.writes, output.columns, strict=True)}
    made = [
        {**rows[origin], **{name: values[place] for name, values in written.items()}}
        for place, origin in enumerate(range(len(rows)) if output.origins is None else output.origins)
        if origin not in output.rejected
    ]
    return Result(made, output.rejected)


def _deduplicate(stage: Dedup, rows: Sequence[Row], stored: dict[bytes, bytes]) -> Result:
    kept = []
    for row, key in zip(rows, decode(BINARY, [stage.keys(_batch(stage, rows), len(rows))]), strict=True):
        keep = True
        if key is not None:
            [keep], store = stage.decide(_batch(stage, [row]), 1, encode(BINARY, [stored.get(key)])[0])
            if (value := decode(BINARY, [store])[0]) is not None:
                stored[key] = value
        if keep:
            kept.append(dict(row))
    return Result(kept, {})


def _batch(stage: Stage, rows: Sequence[Row]) -> list[list[Array]]:
    columns = [(field, [row.get(field.name) for row in rows]) for field in stage.reads]
    for field, values in columns:
        for _, why in misfits(field.type, values):
            raise ValueError(f"input column '{field.name}': {why}")
    return [encode(field.type, values) for field, values in columns]


def _schema(rows: Sequence[Row], types: Mapping[str, Any]) -> Schema:
    names = dict.fromkeys([*(name for row in rows for name in row), *types])
    return Schema(
        Field(
            name, Hint.of(types[name]).data_type() if name in types else _infer([r.get(name) for r in rows])
        )
        for name in names
    )


def _infer(values: list[Any]) -> DataType:
    present = [value for value in values if value is not None]
    match present[0] if present else "":
        case Decimal():
            return numeric(38, max(len(f"{Decimal(value):f}".partition(".")[2]) for value in present))
        case datetime(tzinfo=None):
            return DataType("timestamp")
        case list():
            return list_of(_infer([item for value in present for item in value]))
        case dict():
            return DataType("struct", tuple(_schema(present, {})))
        case first:
            return Hint.of(type(first)).data_type()


@dataclass
class _Store:
    entries: dict[bytes, bytes]

    def get(self, keys: list[bytes]) -> list[bytes | None]:
        return [self.entries.get(key) for key in keys]

    def put(self, entries: list[tuple[bytes, bytes | None]]) -> None:
        for key, value in entries:
            if value is None:
                self.entries.pop(key, None)
            else:
                self.entries[key] = value
