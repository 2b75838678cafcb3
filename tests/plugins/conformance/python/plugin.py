"""The conformance plugin, which behaves the same in every language."""

import logging
import os
import socket
from collections.abc import Callable, Iterator
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any, NamedTuple

from weir_plugin import (
    Drop,
    Int32,
    Int64,
    Keep,
    Reject,
    Schema,
    State,
    Step,
    TimestampTz,
    dedup,
    function,
    numeric,
    rule,
    transform,
)

Wide = Annotated[Decimal, numeric(38, 10)]
Price = Annotated[Decimal, numeric(5, 2)]
Money = Annotated[Decimal, numeric(12, 2)]


@transform.setup
def choose(
    schema: Schema,
    *,
    case: Annotated[str, "Which behaviour to show"],
    how: Annotated[str | None, "The kind of fault"] = None,
    when: Annotated[int | None, "The n at which to fail"] = None,
    file: Annotated[str | None, "A file to try to read"] = None,
    port: Annotated[int | None, "A local port to try to connect to"] = None,
    variable: Annotated[str | None, "An environment variable to look for"] = None,
) -> Step:
    match case:
        case "echo" | "echo_columns":
            return echo(schema, columns=case == "echo_columns")
        case "compute":
            return Step(compute)
        case "repeat":
            return Step(copy)
        case "total":
            return total(when)
        case "fault":
            return fault(how, when)
        case "log":
            return Step(log, writes="note")
        case "identity":
            return Step(identity, writes=["id", "amount"], columns=True)
        case "mask":
            return Step(mask, writes="email")
        case "reach":
            return reach(file, port, variable)
    raise ValueError(f"unknown case '{case}'")


def echo(schema: Schema, columns: bool) -> Step:
    def same(*values: Any) -> tuple[Any, ...]:
        return values

    fields = [field for field in schema if not field.name.startswith("_")]
    writes = {f"out_{field.name}": field.type for field in fields}
    return Step(same, reads=[field.name for field in fields], writes=writes, columns=columns)


class Computed(NamedTuple):
    n_next: int | None
    d_text: str | None
    d_negated: Wide | None
    t_length: Int32 | None
    t_reversed: str | None
    day_text: str | None
    at_later: TimestampTz | None
    at_text: str | None


def compute(
    n: Int64 | None, d: Wide | None, t: str | None, day: date | None, at: TimestampTz | None
) -> Computed:
    return Computed(
        n_next=None if n is None else n + 1,
        d_text=None if d is None else f"{d:f}",
        d_negated=None if d is None else -d,
        t_length=None if t is None else len(t),
        t_reversed=None if t is None else t[::-1],
        day_text=None if day is None else day.isoformat(),
        at_later=None if at is None else at + timedelta(seconds=1),
        at_text=None if at is None else timestamp_text(at),
    )


def timestamp_text(at: datetime) -> str:
    return at.isoformat(timespec="microseconds").replace("+00:00", "Z")


def copy(n: Int64 | None) -> Iterator[Int32]:
    if n is not None and n < 0:
        raise Reject(f"négatif: {n}")
    yield from range(n or 0)


def to_bytes(number: int) -> bytes:
    return number.to_bytes(8, "little", signed=True)


def from_bytes(stored: bytes | None) -> int:
    return int.from_bytes(stored or b"", "little", signed=True)


def total(when: int | None) -> Step:
    def add(key: str | None, n: Int64 | None, state: State) -> int | None:
        key = key or ""
        if n is None:
            state.delete(key)
            return None
        so_far = from_bytes(state.get(key)) + n
        state.put(key, to_bytes(so_far))
        if n == when:
            raise ValueError("asked to fail: é")
        return so_far

    return Step(add, writes="total")


def explode() -> None:
    raise RuntimeError("asked to panic: é")


def fault(how: str | None, when: int | None) -> Step:
    def misbehave(n: int | None) -> tuple[str, Price]:
        hoard = []
        match how if n is not None and n == when else None:
            case "error":
                raise ValueError("asked to fail: é")
            case "panic":
                explode()
            case "loop":
                while True:
                    pass
            case "memory":
                while True:
                    hoard.append(bytearray(1 << 20))
            case "too_large":
                return "ok", Decimal("1000.00")
            case "too_fine":
                return "ok", Decimal("1.005")
        return "ok", Decimal("1.00")

    return Step(misbehave, writes=["note", "price"])


def log(t: str | None) -> str:
    if t is not None:
        logging.info("saw %s", t)
    return "ok"


def identity(
    id: list[Int64 | None], amount: list[float | None]
) -> tuple[list[Int64 | None], list[float | None]]:
    return id, amount


def mask(email: str) -> str:
    local, at, domain = email.rpartition("@")
    return f"{local[:1]}***@{domain}" if at else "***"


def reach(file: str | None, port: int | None, variable: str | None) -> Step:
    def read() -> None:
        with open(file or "", "rb") as opened:
            opened.read(1)

    def connect() -> None:
        with socket.socket() as connection:
            connection.connect(("127.0.0.1", port))

    def attempt(named: object, action: Callable[[], object]) -> str:
        if named is None:
            return "denied"
        try:
            action()
        except (OSError, KeyError):
            return "denied"
        return "reached"

    def attempts() -> tuple[str, str, str]:
        seen = attempt(variable, lambda: os.environ[variable or ""])
        return attempt(file, read), attempt(port, connect), seen

    return Step(attempts, writes=["file", "network", "variable"])


@rule.setup
def limit(
    *,
    max: Annotated[int, "The largest n, or with `counted` the most rows"],
    counted: Annotated[bool, "Whether to count rows instead"] = False,
) -> Step:
    def at_most(n: Int64) -> None:
        if n > max:
            raise Reject(f"{n} is over {max}")

    def count(n: Int64 | None, state: State) -> None:
        seen = from_bytes(state.get("seen")) + 1
        state.put("seen", to_bytes(seen))
        if seen > max:
            raise Reject("too many")

    return Step(count) if counted else Step(at_most)


def key_of(key: str) -> str:
    return key


@dedup(key=key_of)
def greater(stored: bytes | None, n: Int64 | None) -> Keep | Drop:
    n = n or 0
    return Keep(store=to_bytes(n)) if stored is None or n > from_bytes(stored) else Drop()


@function
def shout(text: str) -> str:
    return f"{text}!"


@function
def add_cents(amount: Money, cents: int) -> Money:
    return amount + Decimal(cents) / 100


@function
def is_missing(n: int | None) -> bool:
    return n is None


@function
def words(text: str) -> list[str]:
    return text.split(" ")


@function
def checked(n: int) -> int:
    if n == 13:
        raise ValueError("asked to fail: é")
    return n
