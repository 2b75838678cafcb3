"""Arrow's buffers to lists of Python values and back, a column at a time."""

from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Context, Decimal, Inexact, InvalidOperation
from itertools import accumulate, chain, pairwise, repeat
from types import NoneType
from typing import Any, Literal

from ._types import DataType

NUMBERS: dict[str, Literal["b", "h", "i", "q", "f", "d"]] = {
    "int8": "b",
    "int16": "h",
    "int32": "i",
    "int64": "q",
    "float32": "f",
    "float64": "d",
}
EPOCH_DAY = date(1970, 1, 1).toordinal()
EPOCHS = {"timestamp": datetime(1970, 1, 1), "timestamp_tz": datetime(1970, 1, 1, tzinfo=UTC)}
MICROSECOND = timedelta(microseconds=1)
MICROSECONDS = range(
    (datetime.min - EPOCHS["timestamp"]) // MICROSECOND,
    (datetime.max - EPOCHS["timestamp"]) // MICROSECOND + 1,
)
TO_DIGITS, FROM_DIGITS = bytes.maketrans(b"\0\1", b"01"), bytes.maketrans(b"01", b"\0\1")

# For each kind: the classes that it takes, a subclass that it does not, and what fills a NULL's place.
VALUES: dict[str, tuple[tuple[type, ...], type | None, Any]] = {
    "boolean": ((bool,), None, False),
    **dict.fromkeys(("int8", "int16", "int32", "int64"), ((int,), bool, 0)),
    **dict.fromkeys(("float32", "float64"), ((float, int), bool, 0.0)),
    "decimal": ((Decimal, int), bool, 0),
    "text": ((str,), None, ""),
    "binary": ((bytes, bytearray), None, b""),
    "date": ((date,), datetime, date.min),
    **{kind: ((datetime,), None, epoch) for kind, epoch in EPOCHS.items()},
    "list": ((list, tuple), None, ()),
    **dict.fromkeys(("struct", "map"), ((Mapping,), None, {})),
}

# What `encode` raises when a value does not fit.
MISFIT = (TypeError, ValueError, ArithmeticError)


@dataclass(slots=True)
class Array:
    """The contract's record of that name. The bindings go by attributes, so theirs and this both serve."""

    length: int
    validity: bytes = b""
    offsets: bytes = b""
    data: bytes = b""


def pack_bits(flags: Sequence[bool]) -> bytes:
    digits = bytes(flags).translate(TO_DIGITS)[::-1]
    return int(digits or b"0", 2).to_bytes((len(flags) + 7) // 8, "little")


def unpack_bits(bits: bytes, length: int) -> bytes:
    """A byte, 0 or 1, for each bit."""
    digits = f"{int.from_bytes(bits, 'little'):0{length}b}".encode()
    return digits[::-1][:length].translate(FROM_DIGITS)


def decode(data_type: DataType, column: Iterable[Array]) -> list[Any]:
    """Takes as many arrays from `column` as the type has nodes."""
    arrays = iter(column)
    node = next(arrays)
    if not node.validity:
        return _decode_values(data_type, node, arrays, None)
    valid = unpack_bits(node.validity, node.length)
    values = _decode_values(data_type, node, arrays, valid)
    return [value if is_valid else None for value, is_valid in zip(values, valid, strict=True)]


def _decode_values(data_type: DataType, node: Array, rest: Iterator[Array], valid: bytes | None) -> list[Any]:
    data, kind = node.data, data_type.kind
    if kind in NUMBERS:
        return _numbers(data, NUMBERS[kind])
    match kind:
        case "boolean":
            return list(map(bool, unpack_bits(data, node.length)))
        case "decimal":
            unit, exact = _decimal_rules(38, data_type.scale)
            return list(map(exact.multiply, _unscaled(data, data_type.precision), repeat(unit)))
        case "text" if data.isascii():
            return _slices(data.decode(), node)
        case "text":
            return list(map(bytes.decode, _slices(data, node)))
        case "binary":
            return _slices(data, node)
        case "date":
            return [date.fromordinal(days + EPOCH_DAY) for days in _zero_nulls(_numbers(data, "i"), valid)]
        case "timestamp" | "timestamp_tz":
            epoch = EPOCHS[kind]
            return [epoch + timedelta(0, 0, micros) for micros in _zero_nulls(_numbers(data, "q"), valid)]
        case "list":
            return _slices(decode(data_type.members[0].type, rest), node)
        case "struct":
            names = [member.name for member in data_type.members]
            members = [decode(member.type, rest) for member in data_type.members]
            return [dict(zip(names, row, strict=True)) for row in zip(*members, strict=True)]
        case _:
            return _decode_maps(data_type, node, rest, valid)


def _decode_maps(data_type: DataType, node: Array, rest: Iterator[Array], valid: bytes | None) -> list[Any]:
    next(rest)
    keys, values = [decode(member.type, rest) for member in data_type.members]
    entries = _slices(list(zip(keys, values, strict=True)), node)
    maps = list(map(dict, entries))
    if sum(map(len, maps)) < len(keys):
        for row, (pairs, unique) in enumerate(zip(entries, maps, strict=True)):
            if len(unique) < len(pairs) and (valid is None or valid[row]):
                raise ValueError("a map has the same key twice, which a dict cannot hold")
    return maps


def _numbers(data: bytes, code: str) -> list[Any]:
    return array(code, data).tolist()


def _slices(whole: Sequence[Any], node: Array) -> list[Any]:
    return [whole[start:end] for start, end in pairwise(_numbers(node.offsets, "i"))]


def _zero_nulls(numbers: list[int], valid: bytes | None) -> Iterable[int]:
    """A NULL's place may hold anything, even a number that is no date."""
    return numbers if valid is None else map(int.__mul__, numbers, valid)


def _unscaled(data: bytes, precision: int) -> list[int]:
    if precision <= 18:
        return array("q", data)[::2].tolist()
    halves = zip(array("Q", data)[::2], array("q", data)[1::2], strict=True)
    return [high << 64 | low for low, high in halves]


def _decimal_rules(precision: int, scale: int) -> tuple[Decimal, Context]:
    """The smallest step, and a context that raises where another would round."""
    return Decimal(f"1e-{scale}"), Context(prec=precision, traps=[Inexact, InvalidOperation])


def encode(data_type: DataType, values: Sequence[Any]) -> list[Array]:
    """Raises one of `MISFIT` unless every value fits exactly."""
    accepted, refused, filler = VALUES[data_type.kind]
    classes = set(map(type, values))
    for found in classes - {NoneType}:
        if not issubclass(found, accepted) or (refused and issubclass(found, refused)):
            raise TypeError(found)
    node = Array(len(values))
    if NoneType in classes:
        node.validity = pack_bits([value is not None for value in values])
        values = [filler if value is None else value for value in values]
    if data_type.members:
        return [node, *_encode_members(data_type, values, node)]
    _encode_scalars(data_type, values, classes, node)
    return [node]


def _encode_scalars(data_type: DataType, values: Sequence[Any], classes: set[type], node: Array) -> None:
    match kind := data_type.kind:
        case "boolean":
            node.data = pack_bits(values)
        case "float32" | "float64":
            floats = array(NUMBERS[kind], values)
            may_round = kind == "float32" or not classes <= {float, NoneType}
            if may_round and any(a != b and b == b for a, b in zip(floats, values, strict=True)):
                raise ValueError("rounded")
            node.data = floats.tobytes()
        case "decimal":
            unit, exact = _decimal_rules(data_type.precision, data_type.scale)
            scaled = map(exact.scaleb, map(exact.quantize, values, repeat(unit)), repeat(data_type.scale))
            node.data = b"".join([int(number).to_bytes(16, "little", signed=True) for number in scaled])
        case "text":
            text = "".join(values)
            node.offsets = _offsets(values if text.isascii() else map(str.encode, values))
            node.data = text.encode()
        case "binary":
            node.offsets, node.data = _offsets(values), b"".join(values)
        case "date":
            node.data = array("i", [day.toordinal() - EPOCH_DAY for day in values]).tobytes()
        case "timestamp" | "timestamp_tz":
            # Subtraction raises if only one of the two has a zone.
            epoch = EPOCHS[kind]
            micros = [(moment - epoch) // MICROSECOND for moment in values]
            if micros and not (min(micros) in MICROSECONDS and max(micros) in MICROSECONDS):
                raise OverflowError("beyond the years 1 to 9999 in UTC")
            node.data = array("q", micros).tobytes()
        case _:
            node.data = array(NUMBERS[kind], values).tobytes()


def _encode_members(data_type: DataType, values: Sequence[Any], node: Array) -> list[Array]:
    if data_type.kind == "struct":
        if not set(chain.from_iterable(values)) <= {member.name for member in data_type.members}:
            raise ValueError("an unknown member")
        members = [encode(member, [row.get(name) for row in values]) for name, member in data_type.parts()]
        return list(chain.from_iterable(members))
    node.offsets = _offsets(values)
    items = list(chain.from_iterable(values))
    arrays = encode(data_type.members[0].type, items)
    if data_type.kind == "list":
        return arrays
    if arrays[0].validity:
        raise ValueError("a NULL key")
    mapped = [value for entries in values for value in entries.values()]
    return [Array(len(items)), *arrays, *encode(data_type.members[1].type, mapped)]


def _offsets(values: Iterable[Any]) -> bytes:
    return array("i", list(accumulate(map(len, values), initial=0))).tobytes()


def misfits(data_type: DataType, values: Sequence[Any], start: int = 0) -> Iterator[tuple[int, str]]:
    """The place of each value that `encode` refuses, and why. Halving keeps a few of them cheap."""
    try:
        encode(data_type, values)
    except MISFIT:
        pass
    else:
        return
    if len(values) == 1:
        yield start, f"{_shown(values[0])} does not fit {data_type}"
    else:
        half = len(values) // 2
        yield from misfits(data_type, values[:half], start)
        yield from misfits(data_type, values[half:], start + half)


def _shown(value: object) -> str:
    if isinstance(value, int) and value.bit_length() > 256:
        return f"an int of {value.bit_length()} bits"
    text = str(value) if isinstance(value, Decimal | date) else repr(value)
    return f"the {type(value).__name__} {text if len(text) <= 80 else text[:77] + '...'}"
