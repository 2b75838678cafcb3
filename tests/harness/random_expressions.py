"""Awkward rows, random expressions over them, and what SQLite makes of those."""

import hashlib
import random
import re
import sqlite3
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

Value = int | float | str | bytes | None
LEAST, MOST = -(2**63), 2**63 - 1

WORDS = ["", " ", "a", "A", "abc", "aBcabc", "  a b  ", "éÉß", "日本語", "a😀b", "it's", "5%_", "[a]\\"]
NUMERALS = ["0", "1", "12", "-7", "+3", "007", " 12 ", "1.0", "2.5", ".5", "5.", "1e3", "1E-2", "1e", "12abc"]
NUMERALS += ["1.5x", "-", "-0", "0x10", "1 2", "Inf", "\t4\n", str(MOST), str(LEAST), str(MOST + 1)]
TIMES = ["2024-01-31T08:05", "2024-01-01 00:30:00+02:00", "2024-06-30 23:00:00.5 -05:30", "12:34"]
TIMES += ["01:02:03.5", "2024-05-05 05:05:05Z", "2024-13-01", "2024-1-1", " 2024-01-01", "2024-01-01 "]
TIMES += ["2460000.5", "soon"]
# Each column's type in Postgres, and its values as an expression sees them. Milliseconds are in eighths of a
# second, since SQLite 3.38 may lose one of any other.
COLUMNS: dict[str, tuple[str, Sequence[Value]]] = {
    "n": ("smallint", [0, 1, -1, 2, -2, 3, -3, 5, 7, -7, 10, 63, 64, -64, 65]),
    "i": ("bigint", [0, 1, -1, 12, 233, 2**31, -(2**31) - 1, 2**53 + 1, 1700000000, MOST, LEAST, LEAST + 1]),
    "r": ("float8", [0.0, 1.0, -1.0, 0.5, -0.5, 2.5, -7.75, 12.0, 0.1, 1234.5678, 1e-5, 1e20, 2460000.25]),
    "x": ("float8", [-0.0, 0.1 + 0.2, 1 / 3, 2.0**53, 2.0**63, -(2.0**63), 1e308, 5e-324, 1e999, -1e999]),
    "f": ("real", [0.1, -2.5, 3.0, 1e10]),
    "m": ("numeric(12, 3)", [0.0, 12.0, -0.001, 19.99, 123456789.125]),
    "k": ("numeric", [0, 12, -1.5, 0.25, MOST]),
    "t": ("text", WORDS),
    "s": ("text", NUMERALS),
    "b": ("bytea", [b"", b"a", b"abc", b"12", b"2.5", "é".encode(), b"\0", b"a\0b", b"\xff\xfe"]),
    "yes": ("boolean", [0, 1]),
    "d": ("date", ["2024-02-29", "2023-01-31", "1970-01-01", "1969-12-31", "2021-01-03", "1600-03-01"]),
    "ts": ("timestamp", ["2024-12-31 23:59:59", "2000-02-29 12:00:00.250000", "1969-07-20 20:17:40.125456"]),
    "tz": ("timestamptz", ["2024-03-31 01:30:00", "1999-12-31 23:59:59.500000", "9999-12-31 23:59:59"]),
    "w": ("text", TIMES),
}


def _rows(count: int) -> list[dict[str, Value]]:
    chance, columns = random.Random(0), {}
    for name, (_, values) in COLUMNS.items():
        columns[name] = ([*values, None] * count)[:count]
        chance.shuffle(columns[name])
    return [{name: values[at] for name, values in columns.items()} for at in range(count)]


ROWS = _rows(52)


def _bytes(value: Value) -> bytes:
    return value if isinstance(value, bytes) else _text(value).encode()


def _text(value: Value) -> str:
    return str(_CASTS.execute("SELECT CAST(? AS TEXT)", [value]).fetchone()[0])


def _hash(value: Value) -> str | None:
    return None if value is None else hashlib.sha256(_bytes(value)).hexdigest().upper()


def _replace_chars(*values: Value) -> str | None:
    if None in values:
        return None
    text, old, new = map(_text, values)
    return "".join(new[old.index(it) :][:1] if it in old else it for it in text)


def _connect() -> sqlite3.Connection:
    connection = sqlite3.connect(":memory:")
    connection.text_factory = lambda data: data.decode(errors="replace")
    connection.create_function("hash_sha256", 1, _hash)
    connection.create_function("replaceChars", 3, _replace_chars)
    return connection


_SQLITE, _CASTS = _connect(), _connect()


def evaluate(expression: str) -> list[Value]:
    """Its value in each row."""
    return [_SQLITE.execute(f"SELECT {expression}", row).fetchone()[0] for row in ROWS]


def _is_settled_text(value: Value) -> bool:
    # Newer versions write up to 17 digits of a real, and older ones 15.
    if isinstance(value, float):
        return (
            float(f"{value:.13g}") == value and not 1e15 <= abs(value) < 1e17 and not 0 < abs(value) < 1e-99
        )
    # SQLite leaves open what becomes of text with a NUL, or that is not UTF-8.
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return not {"\0", "\ufffd"} & set(text)


def _is_settled_number(value: Value) -> bool:
    # Versions differ in the last bit of a real that they read from many digits, or with a large exponent.
    if not isinstance(value, str | bytes):
        return True
    text = value.decode("latin-1") if isinstance(value, bytes) else value
    is_long = re.match(r"\s*[-+]?([\d.]{16}|[\d.]+[eE][-+]?\d\d)", text)
    return "\0" not in text and (not is_long or text in NUMERALS)


def _is_settled_count(value: Value) -> bool:
    # Older versions cut a count or a place to 32 bits.
    return abs(float(_CASTS.execute("SELECT total(?)", [value]).fetchone()[0])) < 50_000


def _is_settled_rounding(value: Value) -> bool:
    # Versions differ on a real that is nearly a half, and on one with more digits than they write.
    real = float(_CASTS.execute("SELECT total(?)", [value]).fetchone()[0])
    return abs(real) < 1e9 and (real * 64 % 1 == 0 or not f"{real:.12g}".endswith("5"))


def _is_settled_time(value: Value) -> bool:
    # Versions differ on the first centuries. No row has a day past its month's end, where they differ too.
    (day,) = _CASTS.execute("SELECT julianday(?)", [value]).fetchone()
    return _is_settled_text(value) and (day is None or day > 2_000_000)


# What a letter in a form stands for, and which values all versions of SQLite treat alike there.
ROLES: dict[str, Callable[[Value], bool]] = {
    "V": lambda _: True,
    "N": _is_settled_number,
    "T": _is_settled_text,
    "C": lambda it: _is_settled_number(it) and _is_settled_text(it),
    "P": _is_settled_count,
    "R": _is_settled_rounding,
    "D": _is_settled_time,
}
FORMS = [
    *(f"<N> {it} <N>" for it in ("+", "-", "*", "/", "%", "&", "|", "<<", ">>", "AND", "OR")),
    *(f"<C> {it} <C>" for it in ("=", "==", "<>", "!=", "<", "<=", ">", ">=", "IS", "IS NOT")),
    *(f"<N> IS {it}" for it in ("NULL", "NOT NULL", "TRUE", "FALSE", "NOT TRUE", "NOT FALSE")),
    *("- <N>", "+ <V>", "~ <N>", "NOT <N>", "<T> || <T>", "<T> || <T> || <T>", "<N> - <N> - <N>"),
    *("<C> IN (<C>, <C>, <C>)", "<C> NOT IN (<C>, <C>)", "<C> BETWEEN <C> AND <C>"),
    *("<C> NOT BETWEEN <C> AND <C>", "CASE <C> WHEN <C> THEN <V> WHEN <C> THEN <V> ELSE <V> END"),
    *("CASE WHEN <N> THEN <V> END", "CASE WHEN <N> THEN <V> WHEN <N> THEN <V> ELSE <V> END"),
    # Whether a blob is ever like anything depends on how SQLite was built.
    *("<T> || '' LIKE <like>", "<T> || '' NOT LIKE <T> || ''", "<T> || '' LIKE <like> ESCAPE <escape>"),
    *("<T> || '' GLOB <glob>", "<T> || '' NOT GLOB <T> || ''"),
    *(f"CAST(<N> AS {it})" for it in ("INTEGER", "REAL", "NUMERIC")),
    *(f"CAST(<T> AS {it})" for it in ("TEXT", "BLOB")),
    *(f"{it}(<T>)" for it in ("lower", "upper", "ltrim", "rtrim", "trim", "length", "hex", "unicode")),
    *(f"{it}(<T>, <T>)" for it in ("ltrim", "rtrim", "trim", "instr")),
    # Versions differ on the type of a value in which nothing is to be replaced.
    *("replace(<T> || '', <T>, <T>)", "replaceChars(<T>, <T>, <T>)", "hash_sha256(<T>)"),
    *("substr(<T>, <P>)", "substr(<T>, <P>, <P>)", "char(<N> & 255 | 1, 8364)", "zeroblob(<N> % 4)"),
    *("abs(<N>)", "round(<R>)", "round(<R>, <N> % 5)", "max(<V>, <V>)", "min(<V>, <V>, <V>)"),
    *("coalesce(<V>, <V>, <V>)", "ifnull(<V>, <V>)", "nullif(<V>, <V>)", "iif(<N>, <V>, <V>)", "typeof(<V>)"),
    *(f"{it}(<D><modifiers>)" for it in ("date", "time", "datetime", "julianday", "unixepoch")),
    "strftime(<format>, <D><modifiers>)",
]
LITERALS = ["NULL", "0", "1", "2", "3", "-1", "12", "0x10", str(MOST), str(LEAST), "0.0", "1.0", "2.5", "-.5"]
LITERALS += ["1e3", "''", "'a'", "'bc'", "' '", "'é'", "'1'", "'12'", "'2.5'", "'1e2'", "x''", "x'3132'"]
# What came after 3.38 is not here: `subsec`, `floor`, `+0001-02-03`, `%e`, `%F` and so on.
CODES = "dfHjJmMsSwWY%"
MODIFIERS = ["start of day", "start of month", "start of year", "+01:30", "-00:00:01.5", "never"]
UNITS = ["seconds", "minutes", "hours", "days", "months", "years", "day", "MONTH"]
OPERATORS = [*"*/%+-&|<>=", "||", "<<", ">>", "<=", ">=", "<>", "IS", "AND", "OR", "LIKE"]
TESTS = ["ISNULL", "NOT NULL", "IN (1, 2)", "NOT IN (0, $n)", "IS TRUE", "IS NOT FALSE", "IS NULL"]


class Expression(NamedTuple):
    text: str
    unsettled: frozenset[int] = frozenset()
    """The rows in which versions of SQLite may disagree."""


class Expressions:
    def __init__(self, seed: int) -> None:
        self.chance = random.Random(seed)

    def pick(self, choices: Any) -> str:
        return str(self.chance.choice(choices))

    def several(self, choices: Any, most: int) -> str:
        return "".join(self.chance.choices(choices, k=self.chance.randint(0, most)))

    def modifier(self) -> str:
        amount = self.pick(["+1", "-1", "2", "-13", "+30", "1.5", "-0.25", "0"])
        shift, weekday = f"{amount} {self.pick(UNITS)}", f"weekday {self.chance.randint(0, 7)}"
        return self.pick([shift, shift, shift, weekday, self.pick(MODIFIERS), self.pick(MODIFIERS)])

    def word(self, kind: str) -> str:
        return {
            "like": f"'{self.several('%%%__aAbcé1.!', 4)}'",
            "escape": self.pick(["'!'", "'a'", "'A'", "'%'", "'_'", "'é'"]),
            "glob": f"'{self.several([*'***??aAbcé1[]^-', '[a-c]', '[^a]', '[0-9]', '[]a]'], 4)}'",
            "format": f"'{self.several([' ', 'é', *(f'%{it}' for it in CODES)], 4)}'",
            "modifiers": "".join(f", '{self.modifier()}'" for _ in range(self.chance.randint(0, 3))),
        }[kind]

    def operand(self, role: str, depth: int) -> Expression:
        usual = {"D": ["d", "ts", "tz", "w"], "P": "n", "R": "rm", "N": "nirxs", "T": "ts"}.get(role)
        if depth <= 0 or self.chance.random() < (0.8 if role == "D" else 0.3):
            column = self.pick(usual if usual and self.chance.random() < 0.6 else list(COLUMNS))
            return Expression(self.pick(LITERALS) if self.chance.random() < 0.2 else f"${column}")
        text, unsettled = self.fill(self.pick(FORMS), depth)
        return Expression(f"({text})", unsettled)

    def fill(self, form: str, depth: int) -> Expression:
        """`form` with operands of up to `depth - 1` levels. No part of it fails in any row."""
        unsettled: set[int] = set()

        def part(found: re.Match[str]) -> str:
            if found[1] not in ROLES:
                return self.word(found[1])
            operand, is_settled = self.operand(found[1], depth - 1), ROLES[found[1]]
            values = enumerate(evaluate(operand.text))
            unsettled.update(operand.unsettled, (at for at, value in values if not is_settled(value)))
            return operand.text

        text = re.sub(r"<(\w+)>", part, form)
        try:
            evaluate(text)
        except sqlite3.OperationalError as error:
            # Python cannot take text that is not UTF-8 as an argument.
            assert re.match("integer overflow|user-defined function", str(error)), text
            return self.fill(form, depth)
        return Expression(text, frozenset(unsettled))

    def nested(self) -> Expression:
        return self.fill(self.pick(FORMS), self.chance.randint(2, 4))

    def chain(self) -> Expression:
        """Operators without parentheses, over integers that stay small."""

        def operand() -> str:
            return self.pick(["", "", "", "", "- ", "~", "NOT "]) + self.pick(["$n % 4", "$yes", 0, 1, 2, 3])

        def step() -> str:
            between = f"BETWEEN {self.pick([0, '$n', '1 = 1', '1 < 2'])} AND {operand()}"
            usual = f"{self.pick(OPERATORS)} {operand()}"
            return self.pick([usual] * 6 + [between, self.pick(TESTS)])

        return Expression(" ".join([operand(), *(step() for _ in range(self.chance.randint(2, 4)))]))
