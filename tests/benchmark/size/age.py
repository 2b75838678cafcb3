"""age: what a sync and a restart cost, and what lies on the disk, as a server takes 20,000 small syncs.

Two flows read one Postgres table of constant size. One keeps a mutable table with a journal, under a view.
The other appends, through the stateful plugin `changed_only`. A sync is timed from its transaction until both
tables and the view show it, and only then does the next begin. A restart is timed from the start of the
process until they show a transaction. Old versions are kept for RETENTION instead of an hour, so that vacuum
and the clean-up of logs are at work throughout.
"""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import psycopg

from benchmark import journal, orders, server, view
from benchmark.bench import Bench, Project, say
from benchmark.measure import Failure, Sample
from benchmark.service import Service
from benchmark.watcher import Watcher

SYNC = "a sync after"
RESTART = "a restart after"
SYNCS = 20_000
YOUNG = 100
# Shares of the syncs after which to measure. LATE_POINTS of them lie beyond the first quarter.
POINTS = (0.05, 0.15, 0.25, 0.5, 0.75, 1)
LATE_POINTS = 3
# The syncs that are timed at each point, and the restarts at the first and the last.
WINDOW = 100
RESTARTS = 5
ROWS = 10_000
RETENTION = "2 seconds"

OPTIONS = f"'flow.syncIntervalMs' = '0', 'flow.retention' = '{RETENTION}'"
# By its `id`, the view shows which transaction it has.
QUERY = "SELECT customer_id, sum(amount) AS total, count(*) AS orders, max(id) AS id FROM {} GROUP BY 1"
DEFINITIONS = f"""
CREATE SOURCE shop TYPE = 'postgres' WITH 'url' = '${{SHOP_URL}}';
CREATE FLOW orders SOURCE = 'shop' WRITE_MODE = 'MUTABLE' JOURNAL_ENABLED = 'true'
  WITH 'source.table' = 'public.orders', {OPTIONS};
CREATE FLOW history SOURCE = 'shop' WRITE_MODE = 'IMMUTABLE' JOURNAL_ENABLED = 'false'
  WITH 'source.table' = 'public.orders', {OPTIONS},
  'flow.deduplicationPolicy' = 'plugin:changed_only', 'flow.deduplication.columns' = 'amount';
CREATE MATERIALIZED VIEW totals AS {QUERY.format("orders")} WITH {OPTIONS};
"""


def transaction(n: int) -> str:
    """Two new rows, six scattered updates of which the plugin drops one, and the two oldest rows deleted."""
    oldest = 2 * n
    quiet, *changed = (oldest + 2 + (6 * n + it) * 7919 % (ROWS - 2) for it in range(6))
    return f"""
        INSERT INTO orders SELECT * FROM arrivals WHERE id IN ({oldest + ROWS}, {oldest + ROWS + 1});
        UPDATE orders SET amount = amount + 1 WHERE id IN {tuple(changed)};
        UPDATE orders SET amount = amount WHERE id = {quiet};
        DELETE FROM orders WHERE id IN ({oldest}, {oldest + 1})"""


class Load:
    """Commits transactions, each once the tables show the one before."""

    def __init__(self, project: Project, connection: psycopg.Connection[tuple[Any, ...]]) -> None:
        self.connection, self.done = connection, 0
        self.watchers = [Watcher(project.table.with_name(it)) for it in ("orders", "history", "totals")]

    def sync(self, weir: Service) -> None:
        self.connection.execute(transaction(self.done).encode())
        self.done += 1
        newest = ROWS + 2 * self.done - 1
        weir.wait_until(
            lambda: all(it.has(newest) for it in self.watchers), f"sync {self.done} showed", pause_s=0.0005
        )


def on_disk(project: Project) -> dict[str, Any]:
    """As fields of a sample."""
    found: Counter[str] = Counter()
    for root, kind in (("lake", "lake"), (".weir", "local")):
        for folder, _, names in os.walk(project.folder / root):
            where = "log" if folder.endswith("_delta_log") else kind
            for name in names:
                # The server is running.
                with suppress(FileNotFoundError):
                    found[f"{where}_mb"] += Path(folder, name).stat().st_size
                    found[f"{where}_files"] += 1
    return {name: it / 1e6 if name.endswith("_mb") else it for name, it in found.items()}


def restarts(project: Project, load: Load, point: int) -> Iterator[Sample]:
    for _ in range(RESTARTS):
        with project.running(f"{RESTART} {point:,}") as weir:
            sample = weir.during(partial(load.sync, weir))
        yield sample


def serve(project: Project, load: Load, points: list[int], window: int) -> Iterator[Sample]:
    """One process takes the syncs up to the last point."""
    with project.running("Weir") as weir:
        for point in points:
            while load.done < point:
                load.sync(weir)
            sample = weir.typical(partial(load.sync, weir), window)
            yield replace(sample, contender=f"{SYNC} {point:,}", **on_disk(project))


def verify(source: server.Server, project: Project, transactions: int) -> None:
    expected, table = source.checksums(), orders.delta(project.table)
    orders.verify("Weir's table", table, expected)
    journal.verify(project, expected)
    answer = orders.checksums(f"({QUERY.format(table)})", view.TOTALS)
    orders.verify("Weir's view", orders.delta(project.table.with_name("totals")), answer, view.TOTALS)

    history = orders.delta(project.table.with_name("history"))
    last = "row_number() OVER (PARTITION BY id ORDER BY _op = 'snapshot', _position DESC) = 1"
    replayed = f"(FROM {history} QUALIFY {last} AND _op <> 'delete')"
    orders.verify("the append-only table, replayed,", replayed, expected)
    found = dict(orders.database().execute(f"SELECT _op, count(*) FROM {history} GROUP BY 1").fetchall())
    wanted = {
        "snapshot": ROWS,
        "insert": 2 * transactions,
        "update": 5 * transactions,
        "delete": 2 * transactions,
    }
    if found != wanted:
        raise Failure(f"the append-only table has {found} instead of {wanted}")


def run(bench: Bench) -> Iterator[Sample]:
    syncs = bench.scaled(SYNCS, multiple_of=200)
    young, window = min(YOUNG, syncs // 100), min(WINDOW, syncs // 50)
    points = [round(syncs * share) for share in POINTS]
    say(f"age: 'flow.retention' is {RETENTION}")
    for number in bench.rounds:
        with server.start(bench) as source, source.postgres.connect(source.database) as connection:
            source.load("orders", 0, ROWS)
            source.load("arrivals", ROWS, ROWS + 2 * (syncs + 2 * WINDOW))
            project = bench.project(number, DEFINITIONS, "changed_only", SHOP_URL=source.url)
            project.run_once()
            load = Load(project, connection)
            yield from serve(project, load, [young], window)
            yield from restarts(project, load, young)
            yield from serve(project, load, points, window)
            yield from restarts(project, load, syncs)
            verify(source, project, load.done)
            bench.discard(project.folder)
