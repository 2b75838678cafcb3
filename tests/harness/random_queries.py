"""Random queries that a view can keep up to date, and random rows for the tables that they read.

Every query has one right answer: floats are quarters, whose sums are exact, and row numbers follow a total
order. No expression can fail.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

# The values of each kind of column. They are few, so that rows meet in groups and joins.
VALUES: dict[str, Sequence[str | int | float | bool]] = {
    "int": [-2, 0, 1, 2, 3, 7],
    "text": ["", "a", "b", "ab", "é", "a text that is longer than the blocks of an encoded row"],
    "decimal": ["-1.50", "0.00", "0.01", "2.00", "19.99"],
    "float": [-2.5, 0.25, 1.0, 3.75, 1024.5],
    "bool": [False, True],
    "time": ["1969-12-31 23:59:59", "2024-01-01 00:00:00", "2024-01-01 00:14:59", "2024-01-02 07:00:00"],
}
TYPES = {
    "int": "BIGINT",
    "text": "TEXT",
    "decimal": "DECIMAL(12,2)",
    "float": "DOUBLE",
    "bool": "BOOLEAN",
    "time": "TIMESTAMP",
    # An average, which is rounded and so is not summed again.
    "mean": "DOUBLE",
}
KINDS = ["int", "int", "int", "text", "text", "decimal", "float", "bool", "time"]
# A join may give about this many rows at most.
MOST_ROWS = 1500

Row = dict[str, str | int | float | bool | None]


class Column(NamedTuple):
    sql: str
    kind: str


@dataclass(frozen=True)
class Relation:
    """A name or a query, with its columns and an estimate of its rows."""

    sql: str
    columns: list[Column]
    rows: float

    @property
    def kinds(self) -> list[str]:
        return [column.kind for column in self.columns]


def random_row(chance: random.Random, columns: Sequence[Column]) -> Row:
    return {name: None if chance.random() < 0.15 else chance.choice(VALUES[kind]) for name, kind in columns}


def literal(value: object, kind: str) -> str:
    if value is None or kind in ("decimal", "float", "mean", "time"):
        return f"CAST({'NULL' if value is None else repr(value)} AS {TYPES[kind]})"
    return f"'{value}'" if kind == "text" else f"({value})"


class Queries:
    """Draws queries over `tables`. Their columns are `c0`, `c1` and so on."""

    def __init__(self, chance: random.Random, tables: Sequence[Relation]) -> None:
        self.chance, self.tables, self.aliases = chance, list(tables), 0

    def query(self, depth: int, kinds: Sequence[str] | None = None) -> Relation:
        """With columns of `kinds`, if they are given."""
        kinds = kinds or self.chance.choices([*KINDS, "mean"], k=self.chance.randint(1, 5))
        forms = [self._projection, self._projection, self._aggregate, self._aggregate, self._top]
        sql, rows = self.chance.choice(forms + [self._union, self._with] * (depth > 0))(depth, kinds)
        return Relation(sql, [Column(f"c{place}", kind) for place, kind in enumerate(kinds)], rows)

    def _happens(self, share: float) -> bool:
        return self.chance.random() < share

    def _alias(self) -> str:
        self.aliases += 1
        return f"r{self.aliases}"

    def _constant(self, kind: str) -> str:
        return literal(self.chance.choice(VALUES["float" if kind == "mean" else kind]), kind)

    def _column(self, columns: Sequence[Column], kind: str) -> str:
        """A column of that kind, or else something of that kind that depends on another."""
        if fitting := [column.sql for column in columns if column.kind == kind]:
            return self.chance.choice(fitting)
        other = self.chance.choice(columns)
        return (
            f"CASE WHEN {other.sql} > {self._constant(other.kind)} THEN {self._constant(kind)}"
            f" WHEN {other.sql} IS NOT NULL THEN {self._constant(kind)} END"
        )

    def _value(self, columns: Sequence[Column], kind: str) -> str:
        a, b = self._column(columns, kind), self._column(columns, kind)
        if self._happens(0.65):
            return a
        own = {
            "int": [f"({a} + {b})", f"({a} % 2)", f"(1 - {a})", f"abs({a})"],
            "text": [f"upper({a})", f"({a} || {b})", f"substr({a}, 1, 1)"],
            "decimal": [f"({a} - {b})"],
            "float": [f"({a} + {b})"],
            "bool": [f"({self._condition(columns)})"],
            "time": [f"date_bin(INTERVAL '{step}', {a})" for step in ("15 minutes", "1 day")],
        }
        common = [
            f"coalesce({a}, {self._constant(kind)})",
            f"nullif({a}, {b})",
            f"CASE WHEN {self._condition(columns)} THEN {a} ELSE {b} END",
        ]
        return self.chance.choice(own.get(kind, []) + common)

    def _condition(self, columns: Sequence[Column]) -> str:
        name, kind = self.chance.choice(columns)
        if self._happens(0.2):
            word = self.chance.choice(["AND", "OR", "OR", "OR NOT"])
            return f"(({self._condition(columns)}) {word} ({self._condition(columns)}))"
        others = [column for column in columns if column.kind == kind and column.sql != name]
        other = self.chance.choice(others).sql if others and self._happens(0.5) else self._constant(kind)
        tests = [f"{sign} {other}" for sign in ("<", "<=", "<>", "<>", ">=", ">", "IS DISTINCT FROM")]
        listed = f"IN ({', '.join(self._constant(kind) for _ in range(3))})"
        return f"({name} {self.chance.choice([*tests, listed, 'IS NULL', 'IS NOT NULL', 'IS NOT NULL'])})"

    def _input(self, depth: int) -> Relation:
        alias = self._alias()
        if depth > 0 and self._happens(0.6):
            own = self.query(depth - 1)
            sql = f"({own.sql})"
        else:
            own = self.chance.choice(self.tables)
            sql = own.sql
        columns = [Column(f"{alias}.{name}", kind) for name, kind in own.columns]
        return Relation(f"{sql} AS {alias}", columns, own.rows)

    def _join(self, left: Relation, right: Relation) -> Relation:
        pairs = [(a, b) for a in left.columns for b in right.columns if a.kind == b.kind]
        rows = left.rows + right.rows + left.rows * right.rows / 5
        if not pairs or rows > MOST_ROWS:
            return left
        columns = left.columns + right.columns
        chosen = self.chance.choices(pairs, k=self.chance.choice([1, 1, 1, 2]))
        conditions = [f"{a.sql} = {b.sql}" for a, b in chosen]
        if self._happens(0.15):
            (a, b), instead = chosen[0], self._constant(chosen[0][0].kind)
            conditions[0] = f"coalesce({a.sql}, {instead}) = coalesce({b.sql}, {instead})"
        if self._happens(0.4):
            conditions.append(self._condition(columns))
        kind = self.chance.choice(["INNER", "LEFT", "RIGHT", "FULL"])
        return Relation(f"{left.sql} {kind} JOIN {right.sql} ON {' AND '.join(conditions)}", columns, rows)

    def _from(self, depth: int) -> Relation:
        own = self._input(depth)
        for _ in range(self.chance.choice([0, 0, 1, 1, 2])):
            own = self._join(own, self._input(depth - 1))
        where = f" WHERE {self._condition(own.columns)}" if self._happens(0.35) else ""
        return Relation(f"FROM {own.sql}{where}", own.columns, own.rows)

    @staticmethod
    def _named(values: Sequence[str], prefix: str = "c") -> str:
        return ", ".join(f"{value} AS {prefix}{place}" for place, value in enumerate(values))

    def _projection(self, depth: int, kinds: Sequence[str]) -> tuple[str, float]:
        own = self._from(depth)
        values = self._named([self._value(own.columns, kind) for kind in kinds])
        return f"SELECT {'DISTINCT ' * self._happens(0.3)}{values} {own.sql}", own.rows

    def _call(self, columns: Sequence[Column], kind: str) -> str:
        own = {
            "int": ["count", "count", "sum", "sum"],
            "decimal": ["sum", "sum"],
            "float": ["sum", "sum"],
            "bool": ["bool_and", "bool_or"],
            "mean": ["avg"] * 6,
        }
        name = self.chance.choice(["min", "max", *own.get(kind, [])])
        takes = {"count": self.chance.choice(columns).kind, "avg": self.chance.choice(["int", "float"])}
        argument = "DISTINCT " * self._happens(0.25) + self._value(columns, takes.get(name, kind))
        if name == "count" and self._happens(0.4):
            argument = "*"
        only = f" FILTER (WHERE {self._condition(columns)})" if self._happens(0.25) else ""
        return f"{name}({argument}){only}"

    def _aggregate(self, depth: int, kinds: Sequence[str]) -> tuple[str, float]:
        own, is_global = self._from(depth), self._happens(0.2)
        is_key = [not is_global and self._happens(0.4) for _ in kinds]
        values = [
            (self._value if key else self._call)(own.columns, kind)
            for key, kind in zip(is_key, kinds, strict=True)
        ]
        keys = [value for value, key in zip(values, is_key, strict=True) if key]
        # A key that is not selected makes rows that are alike.
        if not is_global and (not keys or self._happens(0.2)):
            keys.append(self.chance.choice(own.columns).sql)
        sql = f"SELECT {self._named(values)} {own.sql}"
        if keys:
            sql += f" GROUP BY {', '.join(dict.fromkeys(keys))}"
        if self._happens(0.25) and not (is_global and self._happens(0.5)):
            kind = self.chance.choice(KINDS)
            sql += f" HAVING {self._condition([Column(self._call(own.columns, kind), kind)])}"
        return sql, min(own.rows, 6 ** len(keys))

    def _top(self, depth: int, kinds: Sequence[str]) -> tuple[str, float]:
        own, alias = self._from(depth), self._alias()
        values = [self._value(own.columns, kind) for kind in kinds]
        partition = {self._value(own.columns, it.kind): 0 for it in self.chance.choices(own.columns, k=2)}
        by = ", ".join(list(partition)[: self.chance.choice([0, 1, 1, 2])])
        order = ", ".join(
            f"{value} {self.chance.choice(['ASC', 'DESC'])} NULLS {self.chance.choice(['FIRST', 'LAST'])}"
            for value in dict.fromkeys(self.chance.sample(values, len(values)))
        )
        number = f"ROW_NUMBER() OVER ({by and 'PARTITION BY ' + by} ORDER BY {order}) AS n"
        shown = [
            "CAST(n AS BIGINT)" if kind == "int" and self._happens(0.4) else f"v{place}"
            for place, kind in enumerate(kinds)
        ]
        limit = self.chance.choice(["n = 1", "n <= 2", "n < 4", "n = 2", "3 >= n", "n BETWEEN 2 AND 5"])
        if self._happens(0.2):
            limit += f" AND {self._condition([Column(f'v{at}', kind) for at, kind in enumerate(kinds)])}"
        numbered = f"SELECT {self._named(values, 'v')}, {number} {own.sql}"
        return f"SELECT {self._named(shown)} FROM ({numbered}) AS {alias} WHERE {limit}", min(own.rows, 30)

    def _union(self, depth: int, kinds: Sequence[str]) -> tuple[str, float]:
        parts = [self.query(depth - 1, kinds) for _ in range(self.chance.choice([2, 2, 3]))]
        sql = f"({parts[0].sql})"
        for part in parts[1:]:
            sql += f" {self.chance.choice(['UNION', 'UNION ALL'])} ({part.sql})"
        return sql, sum(part.rows for part in parts)

    def _with(self, depth: int, kinds: Sequence[str]) -> tuple[str, float]:
        common, name, tables = self.query(depth - 1), self._alias(), self.tables
        self.tables = tables + [Relation(name, common.columns, common.rows)] * (2 * len(tables))
        sql, rows = self.chance.choice([self._projection, self._aggregate, self._union])(depth, kinds)
        self.tables = tables
        return f"WITH {name} AS ({common.sql}) {sql}", rows
