"""What a type annotation says about a column."""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    NotRequired,
    Required,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

from ._outcomes import Drop, Reject
from ._types import DataType, Field, Kind, list_of, map_of

Int8 = Annotated[int, DataType("int8")]
Int16 = Annotated[int, DataType("int16")]
Int32 = Annotated[int, DataType("int32")]
Int64 = Annotated[int, DataType("int64")]
Float32 = Annotated[float, DataType("float32")]
Timestamp = Annotated[datetime, DataType("timestamp")]
TimestampTz = Annotated[datetime, DataType("timestamp_tz")]

# The kinds that each class reads. It writes the first.
KINDS: dict[type, tuple[Kind, ...]] = {
    bool: ("boolean",),
    int: ("int64", "int32", "int16", "int8"),
    float: ("float64", "float32"),
    Decimal: ("decimal",),
    str: ("text",),
    bytes: ("binary",),
    date: ("date",),
    datetime: ("timestamp_tz", "timestamp"),
}


@dataclass(frozen=True)
class Hint:
    """An annotation without its wrappers: `Annotated`, aliases, and unions with None, Reject or Drop."""

    base: Any
    arguments: tuple[Any, ...] = ()
    notes: tuple[Any, ...] = ()
    nullable: bool = False

    @staticmethod
    def of(annotation: Any, notes: tuple[Any, ...] = (), nullable: bool = False) -> "Hint":
        origin, arguments = get_origin(annotation), get_args(annotation)
        if isinstance(annotation, DataType):
            return Hint(Any, (), (annotation,), True)
        if origin is Annotated:
            return Hint.of(arguments[0], notes + arguments[1:], nullable)
        if origin in (Union, UnionType):
            rest = [option for option in arguments if option not in (NoneType, Reject, Drop)] or [NoneType]
            if len(rest) == 1:
                return Hint.of(rest[0], notes, nullable or NoneType in arguments)
            return Hint(Union, tuple(rest), notes, nullable or NoneType in arguments)
        for alias in ("__value__", "__supertype__"):
            if hasattr(annotation, alias):
                return Hint.of(getattr(annotation, alias), notes, nullable)
        if annotation in (Any, object):
            return Hint(Any, (), notes, True)
        return Hint(NoneType if annotation is None else origin or annotation, arguments, notes, nullable)

    def __str__(self) -> str:
        if stated := self._stated():
            return str(stated)
        if self.base is Union:
            return " or ".join(str(Hint.of(option)) for option in self.arguments)
        if self.base in KINDS:
            return {int: "an integer", float: "a float", datetime: "a timestamp"}.get(
                self.base, KINDS[self.base][0]
            )
        name = getattr(self.base, "__name__", str(self.base))
        return f"{name}[{', '.join(str(Hint.of(a)) for a in self.arguments)}]" if self.arguments else name

    def argument(self, index: int) -> "Hint":
        return Hint.of(self.arguments[index] if index < len(self.arguments) else Any)

    def is_iterator(self) -> bool:
        return self.base in (Iterator, Iterable, Generator)

    def is_tuple(self) -> bool:
        return isinstance(self.base, type) and issubclass(self.base, tuple)

    def members(self) -> dict[str, "Hint"]:
        """Those of a `TypedDict` or a `NamedTuple`."""
        hints = get_type_hints(self.base, include_extras=True)
        return {name: Hint.of(_without_required(annotation)) for name, annotation in hints.items()}

    def item(self) -> "Hint":
        """One value of a column that is passed whole."""
        if self.base is Any:
            return self
        if self.base not in (list, Sequence):
            raise TypeError(f"with columns=True a column is a list, not {self}")
        return self.argument(0)

    def accepts(self, actual: DataType) -> bool:
        if stated := self._stated():
            return stated == actual
        if self.base is Any:
            return True
        if self.base is Union:
            return any(Hint.of(option).accepts(actual) for option in self.arguments)
        if is_typeddict(self.base):
            found = dict(actual.parts()) if actual.kind == "struct" else {}
            return all(name in found and hint.accepts(found[name]) for name, hint in self.members().items())
        if self.base in (list, Sequence):
            return actual.kind == "list" and self.argument(0).accepts(actual.members[0].type)
        if self.base in (dict, Mapping) and actual.kind == "struct":
            values = self.argument(1)
            return self.argument(0).accepts(DataType("text")) and all(
                values.accepts(member.type) for member in actual.members
            )
        if self.base in (dict, Mapping) and actual.kind == "map":
            return all(self.argument(i).accepts(member.type) for i, member in enumerate(actual.members))
        return actual.kind in KINDS.get(self.base, ())

    def data_type(self, replaced: DataType | None = None) -> DataType:
        """The type to write. What the annotation leaves open comes from the column that it replaces."""
        if stated := self._stated():
            return stated
        if replaced and self.base in (Any, Decimal, datetime) and self.accepts(replaced):
            return replaced
        if self.base is Decimal:
            raise TypeError("a Decimal needs its digits, as in Annotated[Decimal, numeric(12, 2)]")
        if self.base in KINDS:
            return DataType(KINDS[self.base][0])
        if is_typeddict(self.base):
            return DataType("struct", tuple(Field(name, h.data_type()) for name, h in self.members().items()))
        if self.base in (list, Sequence):
            return list_of(self.argument(0).data_type())
        if self.base in (dict, Mapping):
            return map_of(self.argument(0).data_type(), self.argument(1).data_type())
        if self.base is Any:
            raise TypeError("it needs a type annotation")
        raise TypeError(f"no column's type is {self}")

    def _stated(self) -> DataType | None:
        return next((note for note in self.notes if isinstance(note, DataType)), None)


def _without_required(annotation: Any) -> Any:
    return get_args(annotation)[0] if get_origin(annotation) in (Required, NotRequired) else annotation
