"""Accounts for every change of the workload's record. It reads with DuckDB, and uses nothing of Weir's."""

import itertools
import json
import random
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import duckdb

from harness import delta_log, judge
from torture.failure import Failure, require, require_same
from torture.model import Held, Model, Moment, Written
from torture.pipeline import BALLAST, Flow, Pipeline
from torture.workload import COLUMNS, Change, Row

SAMPLED_VERSIONS = 8


def _query(sql: str, **tables: str) -> list[tuple[Any, ...]]:
    """`tables` are the arguments of each one's `delta_scan`."""
    named = ", ".join(f"{name} AS (FROM delta_scan({scan}))" for name, scan in tables.items())
    try:
        return judge.connection().execute(f"WITH {named} {sql}").fetchall()
    except duckdb.Error as error:
        raise Failure(f"DuckDB cannot read {' or '.join(tables.values())}: {error}") from None


def _read(table: Path, sql: str) -> list[tuple[Any, ...]]:
    return _query(sql, t=judge.literal(table))


def _rows_by_version(table: Path) -> Iterator[tuple[int, int]]:
    """Each version and the number of its rows, by the log alone."""
    rows: dict[str, int] = {}
    for version, commit in enumerate(delta_log.commits(table)):
        for removed in (action["remove"] for action in commit if "remove" in action):
            is_live = rows.pop(removed["path"], None) is not None
            require(is_live, f"version {version} of {table.name} removes a file that it does not have")
        for added in (action["add"] for action in commit if "add" in action):
            deleted = (added.get("deletionVector") or {}).get("cardinality", 0)
            rows[added["path"]] = json.loads(added["stats"])["numRecords"] - deleted
        yield version, sum(rows.values())


def _require_whole(table: Path, versions: Iterable[tuple[int, object]], moments: Sequence[object]) -> None:
    """Each version must show a moment between transactions, and none an earlier one than the last."""
    place = 0
    for version, shown in versions:
        try:
            place = moments.index(shown, place)
        except ValueError:
            raise Failure(
                f"version {version} of {table.parent.name}/{table.name} shows part of a transaction, or "
                f"goes back: it has {shown}, after {moments[place]}"
            ) from None


class _FlowAudit:
    def __init__(self, lake: Path, flow: Flow) -> None:
        self._flow, self._source = flow, flow.source
        self._table, self._quarantine = lake / "public" / flow.name, lake / "_quarantine" / flow.name
        journals = list(lake.glob(f"_journal/public_{flow.name}_JOURNAL_*"))
        require(len(journals) == 1, f"{flow.name} has {len(journals)} journals")
        self._journal = journals[0]
        self.model = Model(flow.is_mutable)
        self._moments = [self.model.moment()]
        self.versions = 0

    def journal(self) -> None:
        """Holds it against the record, and feeds the model.

        Only the journal knows how partitions were interleaved, and when a replay took effect.
        """
        what = f"the journal of {self._flow.name}"
        entries = _read(self._journal, f"SELECT _sequence, _op, _position, {COLUMNS} FROM t ORDER BY 1")
        changes = [Change(op, Row(*row)) for _, op, _, *row in entries]
        require_same(what, (it for it in changes if it.op != "repair"), itertools.chain(*self._source.record))
        require_same(f"the sequence of {what}", (entry[0] for entry in entries), range(1, len(entries) + 1))
        due: list[deque[tuple[Change, bool]]] = [deque() for _ in range(self._source.PARTITIONS)]
        for number, transaction in enumerate(self._source.record):
            for place, change in enumerate(transaction, 1):
                may_end = place == len(transaction) or number == 0 or not self._source.HAS_TRANSACTIONS
                due[change.row.id % len(due)].append((change, may_end))
        is_between = True
        for (sequence, _, position, *_), change in zip(entries, changes, strict=True):
            where = f"entry {sequence} of {what}, {change},"
            if change.op == "repair":
                require(is_between, f"{where} lies within a transaction")
                require(change.row == self.model.repaired(position), f"{where} repairs no row that was held")
                self.model.replay(change.row, position)
            else:
                expected, is_between = due[change.row.id % len(due)].popleft()
                require(change == expected, f"{where} is out of order: {expected} was due")
                self.model.change(*change, position)
            if is_between:
                self._moments.append(self.model.moment())

    def table(self) -> None:
        flow = self._flow
        op = "NULL" if flow.is_mutable else "_op"
        rows = _read(self._table, f"SELECT {op}, total, seen, logic, {COLUMNS} FROM t ORDER BY seen")
        found = (Written(op, Row(*row), total, seen) for op, total, seen, _, *row in rows)
        require_same(f"the table {flow.name}", found, self.model.table.values())

        torn = _read(self._table, f"SELECT serial FROM t WHERE ballast IS DISTINCT FROM {BALLAST}")
        require(not torn, f"the table {flow.name} has the wrong ballast for the serials {torn}")

        logics = [row[3] for row in rows]
        require(logics == sorted(logics), f"{flow.name} has gone back to the logic before an ALTER FLOW")
        for logic, first in flow.stamps.items():
            later = self._source.record[first:] if first is not None else []
            serials = {row.serial for op, row in itertools.chain(*later) if op != "delete"}
            stale = [row for row in rows if row[3] < logic and row[-1] in serials]
            require(not stale, f"{flow.name} has confirmed the logic {logic}, and then written {stale[:3]}")

    def quarantine(self) -> None:
        entries = _read(self._quarantine, "SELECT id, position, op, record, rule, state FROM t")
        found = (
            (position, Held(op, Row(**json.loads(record)), frozenset(rules.split(", ")), state))
            for _, position, op, record, rules, state in entries
        )
        what = f"the quarantine of {self._flow.name}"
        require_same(what, found, self.model.quarantine.items())
        require(len({entry[0] for entry in entries}) == len(entries), f"{what} has an id twice")
        replayed, confirmed = sum(entry[-1] == "replayed" for entry in entries), self._flow.replayed
        require(replayed >= confirmed, f"{what} has {replayed} rows replayed, and Weir confirmed {confirmed}")

    def history(self, chance: random.Random) -> None:
        """Counts the rows of every version, and reads those of a few."""
        counted = {self._journal: "journaled", self._quarantine: "quarantined", self._table: "rows"}
        for table, figure in counted.items():
            versions = list(_rows_by_version(table))
            _require_whole(table, versions, [getattr(moment, figure) for moment in self._moments])
            self.versions += len(versions)
        sample = sorted(chance.sample(range(len(versions)), min(SAMPLED_VERSIONS, len(versions))))
        sums = "SELECT count(*), coalesce(sum(serial), 0), coalesce(sum(seen), 0) FROM t"
        read = ((it, _query(sums, t=f"{judge.literal(self._table)}, version = {it}")[0]) for it in sample)
        _require_whole(
            self._table, read, [moment[Moment._fields.index("rows") :] for moment in self._moments]
        )


def audit(
    lake: Path, pipeline: Pipeline, shown: list[dict[str, Any]], chance: random.Random
) -> dict[str, Counter[str]]:
    """Returns each flow's figures. Weir must have caught up and stopped, and `shown` is its SHOW FLOWS."""
    for source in pipeline.sources:
        assert source.present() == sorted(source.workload.rows.values()), "the workload's record is wrong"
    figures = {}
    for flow in pipeline.flows:
        of_flow = _FlowAudit(lake, flow)
        of_flow.journal()
        of_flow.table()
        of_flow.quarantine()
        of_flow.history(chance)
        counts = of_flow.model.counts
        (own,) = (row for row in shown if row["name"] == flow.name)
        claimed = Counter({name: own[name] for name in ("read", "written", "quarantined", "dropped")})
        require(claimed == counts, f"Weir counts {dict(claimed)} for {flow.name}, and not {dict(counts)}")
        states = Counter(held.state for held in of_flow.model.quarantine.values())
        figures[flow.name] = counts + states + Counter(syncs=own["syncs"], versions=of_flow.versions)
    inputs = {flow.name: judge.literal(lake / "public" / flow.name) for flow in pipeline.flows}
    for name, query in pipeline.views.items():
        require_same(f"the view {name}", _read(lake / "public" / name, "FROM t"), _query(query, **inputs))
    return figures
