"""What a flow of pipeline.py makes of its changes, in plain Python."""

from collections import Counter
from typing import NamedTuple

from torture.workload import QUOTA, Row


class Written(NamedTuple):
    op: str | None
    """None in a mutable table."""
    row: Row
    total: int
    seen: int


class Held(NamedTuple):
    op: str
    row: Row
    rules: frozenset[str]
    state: str


class Moment(NamedTuple):
    """Enough of the tables to tell one moment from another."""

    journaled: int
    quarantined: int
    rows: int
    serials: int
    seen: int


class Model:
    def __init__(self, is_mutable: bool) -> None:
        self._is_mutable = is_mutable
        self.table: dict[int, Written] = {}
        """By key if it is mutable, and else by arrival."""
        self.quarantine: dict[str, Held] = {}
        """By position."""
        self.counts: Counter[str] = Counter()
        self._journaled = self._serials = self._seen_in_table = 0
        self._held: dict[int, str] = {}
        # The state of running_total, rate_limit and changed_only.
        self._seen = 0
        self._totals: Counter[int] = Counter()
        self._buckets: Counter[int] = Counter()
        self._last_amounts: dict[int, int | None] = {}

    def moment(self) -> Moment:
        table = len(self.table), self._serials, self._seen_in_table
        return Moment(self._journaled, len(self.quarantine), *table)

    def change(self, op: str, row: Row, position: str) -> None:
        if self._is_mutable and (earlier := self._held.pop(row.id, None)):
            self._settle(earlier, "superseded")
        self.counts.update(["read", self._pass(op, row, position)])

    def repaired(self, position: str) -> Row | None:
        """What a replay makes of the row at that position, if it is held."""
        held = self.quarantine.get(position)
        if not held or held.state != "held":
            return None
        return held.row._replace(amount=abs(held.row.amount), bucket=-held.row.serial)

    def replay(self, row: Row, position: str) -> None:
        self._held.pop(row.id, None)
        self._settle(position, "replayed")
        self._pass(self.quarantine[position].op, row, position)

    def _settle(self, position: str, state: str) -> None:
        self.quarantine[position] = self.quarantine[position]._replace(state=state)

    def _pass(self, op: str, row: Row, position: str) -> str:
        self._journaled += 1
        if self._is_mutable and op == "delete":
            self._put(row.id, None)
            return "written"
        if row.amount % 11 == 0:
            if self._is_mutable:
                self._put(row.id, None)
            return "dropped"
        self._seen += 1
        self._totals[row.account] += row.amount
        if op != "delete" and (rules := self._broken_by(row)):
            self.quarantine[position], self._held[row.id] = Held(op, row, rules, "held"), position
            return "quarantined"
        written = Written(None if self._is_mutable else op, row, self._totals[row.account], self._seen)
        if self._is_mutable:
            self._put(row.id, written)
        elif op != "delete" and self._last_amounts.get(row.id) == row.amount:
            return "dropped"
        else:
            self._last_amounts[row.id] = None if op == "delete" else row.amount
            self._put(len(self.table), written)
        return "written"

    def _broken_by(self, row: Row) -> frozenset[str]:
        self._buckets[row.bucket] += 1
        is_broken = {"not_negative": row.amount < 0, "in_quota": self._buckets[row.bucket] > QUOTA}
        return frozenset(rule for rule in is_broken if is_broken[rule])

    def _put(self, key: int, new: Written | None) -> None:
        for sign, written in ((-1, self.table.pop(key, None)), (1, new)):
            if written:
                self._serials += sign * written.row.serial
                self._seen_in_table += sign * written.seen
        if new:
            self.table[key] = new
