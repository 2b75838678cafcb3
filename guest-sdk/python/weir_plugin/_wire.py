"""The contract's types, as componentize-py binds them, to the SDK's and back."""

from collections.abc import Iterator
from typing import Any, get_args

from wit_world.imports import types

from ._failures import encodable
from ._types import DataType, Field, Kind, Schema, map_of, numeric

CASES: dict[Kind, Any] = {
    kind: getattr(types, f"Kind_{kind.title().replace('_', '')}") for kind in get_args(Kind)
}
KINDS = {case: kind for kind, case in CASES.items()}


def schema(fields: list[types.Field]) -> Schema:
    return Schema(Field(field.name, _lift(iter(field.data_type)).type) for field in fields)


def _lift(nodes: Iterator[types.TypeNode]) -> Field:
    node = next(nodes)
    match node.kind:
        case types.Kind_Decimal(digits):
            data_type = numeric(digits.precision, digits.scale)
        case types.Kind_List():
            data_type = DataType("list", (_lift(nodes),))
        case types.Kind_Struct(count):
            data_type = DataType("struct", tuple(_lift(nodes) for _ in range(count)))
        case types.Kind_Map():
            key, value = _lift(nodes).type.members
            data_type = map_of(key.type, value.type)
        case scalar:
            data_type = DataType(KINDS[type(scalar)])
    return Field(node.name, data_type)


def nodes(data_type: DataType, name: str = "") -> list[types.TypeNode]:
    members = [node for member in data_type.members for node in nodes(member.type, member.name)]
    kind: types.Kind
    match data_type.kind:
        case "decimal":
            kind = types.Kind_Decimal(types.DecimalType(data_type.precision, data_type.scale))
        case "struct":
            kind = types.Kind_Struct(len(data_type.members))
        case "map":
            kind = types.Kind_Map()
            members.insert(0, types.TypeNode("", types.Kind_Struct(2)))
        case other:
            kind = CASES[other]()
    return [types.TypeNode(name, kind), *members]


def rejections(reasons: dict[int, str]) -> list[types.Rejection]:
    return [types.Rejection(row, encodable(reasons[row])) for row in sorted(reasons)]
