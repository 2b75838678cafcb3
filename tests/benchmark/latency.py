"""latency: the time from a commit in Postgres to its rows being in the table, under a steady load.

Postgres makes the load and records when it commits. Meanwhile the benchmark only notes when each entry of the
Delta log appears; which entry first held a transaction's rows is worked out afterwards.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from benchmark import orders, pg_cdc, server
from benchmark.bench import WEIR, Bench, say
from benchmark.measure import Failure, Sample
from benchmark.service import Service
from benchmark.watcher import Watcher
from harness.judge import literal

EAGER = "Weir, syncing every 100 ms"
OPTIONS = {WEIR: "", EAGER: ", 'flow.syncIntervalMs' = 100"}
RATE = 20_000
SECONDS = 30
SIZE = 200
# A load paced at exactly the rate would fall just short of it half of the time.
PERIOD_S = SIZE / RATE / 1.01
LOOK_EVERY_S = 0.002

DEFINITIONS = """
CREATE SOURCE shop TYPE = 'postgres' WITH 'url' = '${{SHOP_URL}}';
CREATE FLOW orders SOURCE = 'shop' WRITE_MODE = 'MUTABLE' WITH 'source.table' = 'public.orders'{options};
"""


def follow(source: server.Server, weir: Service, watcher: Watcher, transactions: int, last_id: int) -> None:
    """Runs the load, and watches until its last row is in the table."""
    with ThreadPoolExecutor(1) as pool:
        statement = pg_cdc.backlog(transactions, SIZE, PERIOD_S)
        load = pool.submit(source.execute, "SET enable_seqscan = off", statement)

        def synced() -> bool:
            if load.done():
                load.result()
            return watcher.look()

        while watcher.highest_id < last_id:
            weir.wait_until(synced, "its next sync", LOOK_EVERY_S)


def delays(source: server.Server, watcher: Watcher, transactions: int) -> tuple[float, float, float]:
    """The rate, p50 and p99. A transaction has arrived once every row that it wrote has."""
    dump = source.bench.scratch / "commits.csv"
    # No row changes twice, so `xmin` is still the transaction that wrote it.
    written = "SELECT id, updated_at, xmin, extract(epoch FROM pg_xact_commit_timestamp(xmin)) FROM orders"
    source.export(written, dump)
    columns = {"id": "BIGINT", "updated_at": "TIMESTAMP", "xid": "BIGINT", "committed": "DOUBLE"}
    query = f"""
        WITH files AS (SELECT unnest($files) AS filename, unnest($times) AS appeared),
        arrivals AS (
            SELECT id, updated_at, min(appeared) AS appeared
            FROM read_parquet($files, filename = true) JOIN files USING (filename) GROUP BY ALL),
        commits AS (
            SELECT any_value(committed) AS committed, max(appeared - committed) AS delay
            FROM read_csv({literal(dump)}, header = false, columns = {columns})
            JOIN arrivals USING (id, updated_at) GROUP BY xid HAVING count(*) = {SIZE * 9 // 10})
        SELECT count(*), max(committed) - min(committed), quantile_disc(delay, [0, 0.5, 0.99, 1])
        FROM commits"""
    parameters = {"files": list(watcher.appeared), "times": list(watcher.appeared.values())}
    [(found, seconds, quantiles)] = orders.database().execute(query, parameters).fetchall()
    dump.unlink()
    if found != transactions:
        raise Failure(f"the table's versions hold {found:,} whole transactions instead of {transactions:,}")
    least, p50, p99, most = quantiles
    if least < 0:
        raise Failure("a row was in the table before its commit: was the clock set?")
    rate = (transactions - 1) * SIZE / seconds
    say(f"  {rate:,.0f} changes/s: p50 {p50:.3f} s, p99 {p99:.3f} s, at most {most:.3f} s")
    return rate, p50, p99


def contest(source: server.Server, contender: str, name: str) -> Sample:
    transactions = source.bench.scaled(RATE * SECONDS // SIZE, multiple_of=10)
    old_rows, all_rows = transactions * SIZE * 4 // 10, transactions * SIZE
    source.load("orders", 0, old_rows)
    source.load("arrivals", old_rows, all_rows)
    project = source.bench.project(name, DEFINITIONS.format(options=OPTIONS[contender]), SHOP_URL=source.url)
    project.run_once(contender)
    watcher = Watcher(project.table)
    with project.running(contender) as weir:
        with source.postgres.connect(source.database) as connection:
            streaming = "SELECT FROM pg_stat_replication WHERE state = 'streaming'"
            weir.wait_until(lambda: connection.execute(streaming).rowcount, "it followed the log")
        sample = source.serving(
            weir.during, lambda: follow(source, weir, watcher, transactions, all_rows - 1)
        )
    orders.verify(f"the table of {contender}", orders.delta(project.table), source.checksums())
    rate, p50, p99 = delays(source, watcher, transactions)
    return replace(sample, changes_per_s=rate, p50_s=p50, p99_s=p99)


def run(bench: Bench) -> Iterator[Sample]:
    for number in bench.rounds:
        for place, contender in enumerate(OPTIONS, 1):
            with server.start(bench, track_commit_timestamp="on") as source:
                yield contest(source, contender, f"{number}-{place}")
