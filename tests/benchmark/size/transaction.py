"""transaction: one Postgres transaction inserts 5 million rows, which must appear in one commit."""

from collections.abc import Iterator

from benchmark import copies, journal, orders, server
from benchmark.bench import WEIR, WEIR_WITH_JOURNAL, Bench
from benchmark.measure import Failure, Sample
from harness.delta_log import commits

ROWS = 5_000_000
COPIES = 10


def run(bench: Bench) -> Iterator[Sample]:
    rows = bench.scaled(ROWS // COPIES, multiple_of=100)
    expected, made = bench.checksums(f"orders-{rows}", f"orders(0, {rows})"), copies.of_table(COPIES, rows)
    with server.start(bench) as source:
        source.load("arrivals", 0, rows, COPIES)
        source.execute("CREATE TABLE orders (LIKE arrivals INCLUDING ALL)")
        projects = [source.project(number, bench.with_journal) for number in bench.rounds]
        for project in projects:
            project.run_once()
        source.execute("INSERT INTO orders TABLE arrivals", "DROP TABLE arrivals", "CHECKPOINT")

        for project in projects:
            yield source.serving(project.run_once, WEIR_WITH_JOURNAL if bench.with_journal else WEIR)
            copies.verify("Weir's table", orders.delta(project.table), expected, made)
            if bench.with_journal:
                copies.verify("the journal, replayed,", journal.replayed(project), expected, made)
            log = commits(project.table)
            parts = sum(any(action.get("add", {}).get("dataChange") for action in it) for it in log)
            if parts != 1:
                raise Failure(f"the transaction reached Weir's table in {parts} commits")
            bench.discard(project.folder)
