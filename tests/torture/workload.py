"""Seeded transactions on one table. Their record is what Weir's tables are held against."""

import itertools
import random
from collections.abc import Iterator
from typing import NamedTuple

FIRST_ROWS = 200
ACCOUNTS = 12
QUOTA = 8
"""A bucket has ten row versions, of which the plugin `rate_limit` lets this many pass."""


class Row(NamedTuple):
    id: int
    account: int
    amount: int
    bucket: int
    serial: int
    """No two versions of any rows have the same."""


COLUMNS = ", ".join(Row._fields)


class Change(NamedTuple):
    op: str
    row: Row
    """Of a delete, the row as it was."""


class Step(NamedTuple):
    """An insert lacks `old`, and a delete `new`."""

    old: Row | None
    new: Row | None

    def changes(self) -> Iterator[Change]:
        if self.old and self.new and self.old.id == self.new.id:
            yield Change("update", self.new)
            return
        if self.old:
            yield Change("delete", self.old)
        if self.new:
            yield Change("insert", self.new)


class Workload:
    def __init__(self, seed: str) -> None:
        self._chance = random.Random(seed)
        self._serials, self._ids = itertools.count(1), itertools.count(1)
        self.rows: dict[int, Row] = {}
        self._deleted: list[int] = []

    def first(self) -> list[Step]:
        return [self._apply(None, self._row(next(self._ids))) for _ in range(FIRST_ROWS)]

    def transaction(self) -> list[Step]:
        """Mostly a few steps, and now and then more than a batch holds."""
        (most,) = self._chance.choices([1, 8, 120], [30, 68, 2])
        return [self._step() for _ in range(self._chance.randint(1, most))]

    def abandoned(self) -> list[Step]:
        """Now and then, the steps of a transaction that is to be rolled back."""
        return [Step(None, self._row(next(self._ids)))] if self._chance.random() < 0.05 else []

    def _row(self, key: int) -> Row:
        serial, amount = next(self._serials), self._chance.randint(-120, 1000)
        return Row(key, self._chance.randrange(ACCOUNTS), amount, serial // 10, serial)

    def _step(self) -> Step:
        chance, keys = self._chance, list(self.rows)
        kinds = {"insert": 20, "return": 6, "update": 40, "touch": 10, "move": 4, "delete": 20}
        (kind,) = chance.choices(list(kinds), list(kinds.values()))
        if kind == "return" and self._deleted:
            return self._apply(None, self._row(self._deleted.pop()))
        if kind in ("insert", "return") or not keys:
            return self._apply(None, self._row(next(self._ids)))
        # Half of the changes go to the newest keys, which so change several times in a sync.
        old = self.rows[chance.choice(chance.choice([keys, keys[-5:]]))]
        if kind == "delete":
            self._deleted.append(old.id)
            return self._apply(old, None)
        new = self._row(next(self._ids) if kind == "move" else old.id)
        return self._apply(old, new._replace(amount=old.amount) if kind == "touch" else new)

    def _apply(self, old: Row | None, new: Row | None) -> Step:
        if old:
            del self.rows[old.id]
        if new:
            self.rows[new.id] = new
        return Step(old, new)
