"""The four kinds of plugin, through the public API."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple

import pytest
from weir_plugin import (
    Drop,
    Int8,
    Keep,
    Reject,
    Schema,
    State,
    Step,
    dedup,
    function,
    numeric,
    rule,
    transform,
)
from weir_plugin._failures import describe
from weir_plugin.testing import Result, call, run


def numbers(*values: int | None) -> list[dict[str, Any]]:
    return [{"n": value} for value in values]


def test_a_row_can_be_skipped_dropped_rejected_or_not_fit() -> None:
    @transform
    def twice(n: int) -> Int8:
        if n == 0:
            raise Drop
        if n < 0:
            raise Reject("negative")
        return 2 * n

    assert run(twice, numbers(1, 0, None, -1, 64)) == Result(
        [{"n": 1, "twice": 2}, {"n": None, "twice": None}],
        {3: "negative", 4: "column 'twice': the int 128 does not fit int8"},
    )
    assert twice(4) == 8


def test_a_generator_makes_rows_and_a_rejection_takes_them_all_back() -> None:
    class Copy(NamedTuple):
        number: int
        last: bool

    @transform
    def copies(n: int) -> Iterator[Copy]:
        yield from (Copy(number, number == n - 1) for number in range(n))
        if n > 2:
            raise Reject("too many")

    result = run(copies, numbers(2, 0, 3, None))
    assert [tuple(row.values()) for row in result.rows] == [(2, 0, False), (2, 1, True), (None, None, None)]
    assert result.rejected == {2: "too many"}


def test_stop_iteration_fails_the_call_and_does_not_end_the_batch() -> None:
    @rule
    def has_a_factor(n: int) -> bool:
        return next(factor for factor in range(2, n) if n % factor == 0) > 0

    with pytest.raises(RuntimeError, match="StopIteration"):
        run(has_a_factor, numbers(4, 5, 6))


def test_a_filter_writes_nothing() -> None:
    @transform
    def odd_only(n: int) -> None:
        if n % 2 == 0:
            raise Drop

    assert run(odd_only, numbers(1, 2)).rows == numbers(1)


def test_whole_columns_hold_their_outcomes() -> None:
    @transform(writes="n", columns=True)
    def sort_out(n: list[int | None]) -> list[int | Reject | Drop | None]:
        return [Drop(), Reject("no"), n[2]]

    assert run(sort_out, numbers(1, 2, 3)) == Result(numbers(3), {1: "no"})
    with pytest.raises(ValueError, match="returned 3 values for 4 rows"):
        run(sort_out, numbers(1, 2, 3, 4))


def test_a_replaced_decimal_keeps_its_name_and_all_its_digits() -> None:
    @transform(writes="amount")
    def negate(amount: Decimal) -> Decimal:
        return -amount

    assert run(negate, [{"Amount": Decimal("9" * 38)}]).rows == [{"Amount": Decimal("-" + "9" * 38)}]


@transform.setup
def scale(schema: Schema, *, columns: list[str], by: int = 2, sign: Literal["+", "-"] = "+") -> Step:
    def multiply(*values: int) -> tuple[int, ...]:
        return tuple(value * int(f"{sign}{by}") for value in values)

    return Step(multiply, reads=columns, writes={name: schema[name].type for name in columns})


def test_set_up_chooses_the_columns() -> None:
    assert run(scale, [{"a": 1, "b": 2}], options={"columns": "B, a", "sign": "-"}).rows == [
        {"a": -2, "b": -4}
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "the option 'columns' is required"),
        ({"colums": "n"}, "unknown option 'colums'; the options are: columns, by, sign"),
        ({"columns": "n", "by": "two"}, "option 'by': expected an integer, found 'two'"),
        ({"columns": "n", "sign": "*"}, "option 'sign': expected one of +, -, found '*'"),
        ({"columns": "m"}, "there is no column 'm'; the columns are: n, t"),
        ({"columns": "t"}, "column 't': expected an integer, found text"),
        ({"columns": "n, N"}, "column 'n' is written twice"),
    ],
)
def test_a_mistake_in_the_set_up_is_named(options: dict[str, str], message: str) -> None:
    with pytest.raises(ValueError) as raised:
        run(scale, [{"n": 1, "t": "a"}], options=options)
    assert str(raised.value) == message


def test_state_lasts_unless_the_call_fails() -> None:
    @rule
    def first_time(n: int, state: State) -> bool:
        seen = state.get(str(n))
        state.put(str(n), str(10 // n))
        return seen is None

    stored: dict[bytes, bytes] = {}
    assert run(first_time, numbers(5, 5), state=stored).rejected == {1: "it breaks the rule first_time"}
    with pytest.raises(ZeroDivisionError):
        run(first_time, numbers(2, 0), state=stored)
    assert stored == {b"5": b"2"}


def test_a_policy_shares_its_options_between_key_and_decide() -> None:
    def key(n: int, *, modulo: int) -> str:
        return str(n % modulo)

    @dedup(key=key)
    def first_few(stored: bytes | None, *, most: int = 1) -> Keep | Drop:
        seen = int(stored or 0) + 1
        return Keep(str(seen)) if seen <= most else Drop()

    result = run(first_few, numbers(1, 3, 5, None, 2), options={"modulo": "2", "most": "2"})
    assert result.rows == numbers(1, 3, None, 2)


def test_a_function_fails_where_a_transform_would_reject() -> None:
    @function
    def third(n: int) -> Annotated[Decimal, numeric(5, 2)]:
        return Decimal(n) / 3

    assert (call(third, 3), call(third, None)) == (Decimal("1.00"), None)
    with pytest.raises(ValueError, match=r"the result of third: .* does not fit decimal\(5,2\)"):
        call(third, 1)


def test_a_failure_shows_its_message_and_only_the_plugins_frames() -> None:
    @rule
    def explode(n: int) -> None:
        raise ValueError("two\nlines \ud800")

    with pytest.raises(ValueError) as raised:
        run(explode, numbers(1))
    message, *backtrace = describe(raised.value).splitlines()
    assert message == "two lines \\ud800"
    assert [line.split()[-1] for line in backtrace[2::2]] == ["explode"]
