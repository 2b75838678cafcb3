"""The types of columns, and the columns of a plugin's input."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

Kind = Literal[
    "boolean",
    "int8",
    "int16",
    "int32",
    "int64",
    "float32",
    "float64",
    "decimal",
    "text",
    "binary",
    "date",
    "timestamp",
    "timestamp_tz",
    "list",
    "struct",
    "map",
]


@dataclass(frozen=True)
class DataType:
    """A column's type. `members` are a struct's, or a list's one item, or a map's key and value."""

    kind: Kind
    members: tuple["Field", ...] = ()
    precision: int = 0
    scale: int = 0

    def __str__(self) -> str:
        if self.kind == "decimal":
            return f"decimal({self.precision},{self.scale})"
        named = self.kind == "struct"
        members = [f"{name}: {member}" if named else str(member) for name, member in self.parts()]
        return f"{self.kind}<{', '.join(members)}>" if members else self.kind

    def parts(self) -> list[tuple[str, "DataType"]]:
        """The name and type of each member."""
        return [(member.name, member.type) for member in self.members]


@dataclass(frozen=True)
class Field:
    """A column, or a member of a struct."""

    name: str
    type: DataType


def numeric(precision: int, scale: int) -> DataType:
    """SQL's `DECIMAL(precision, scale)`, for `Annotated[Decimal, numeric(12, 2)]`."""
    if not (1 <= precision <= 38 and 0 <= scale <= precision):
        raise ValueError(f"numeric({precision}, {scale}): a decimal has 1 to 38 digits, its scale among them")
    return DataType("decimal", precision=precision, scale=scale)


def list_of(item: DataType) -> DataType:
    return DataType("list", (Field("", item),))


def map_of(key: DataType, value: DataType) -> DataType:
    return DataType("map", (Field("key", key), Field("value", value)))


class Schema:
    """The columns that a plugin may read: the row's, then `_op`, `_position` and the like."""

    def __init__(self, fields: Iterable[Field]) -> None:
        self._fields = list(fields)

    def __iter__(self) -> Iterator[Field]:
        return iter(self._fields)

    def __contains__(self, name: str) -> bool:
        return self.get(name) is not None

    def __getitem__(self, name: str) -> Field:
        field = self.get(name)
        if field is None:
            known = ", ".join(field.name for field in self)
            raise ValueError(f"there is no column '{name}'; the columns are: {known}")
        return field

    def get(self, name: str) -> Field | None:
        """Finds a column. Case counts only where it tells two columns apart."""
        exact = [field for field in self if field.name == name]
        found = exact or [field for field in self if field.name.lower() == name.lower()]
        if len(found) > 1:
            raise ValueError(f"column '{name}' could be any of: {', '.join(field.name for field in found)}")
        return found[0] if found else None
