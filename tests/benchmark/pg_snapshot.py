"""pg-snapshot: a whole Postgres table is copied into a Delta table."""

from collections.abc import Iterator

from benchmark import copies, journal, orders, server
from benchmark.bench import Bench
from benchmark.measure import Sample

PEER = "connectorx + delta-rs"
ROWS = 3_000_000


def run(bench: Bench) -> Iterator[Sample]:
    rows = bench.scaled(ROWS, multiple_of=1000)
    expected = bench.checksums(f"orders-{rows}", f"orders(0, {rows})")
    with server.start(bench) as source:
        source.load("orders", 0, rows, bench.copies)
        for number in bench.rounds:
            for contender, journalled in bench.ways.items():
                project = source.project(number, journalled)
                yield source.serving(project.run_once, contender)
                table = orders.delta(project.table)
                copies.verify("Weir's table", table, expected, copies.of_table(bench.copies, rows))
                if journalled:
                    journal.verify(project, expected)
                bench.discard(project.folder)

            if bench.with_peers:
                output = bench.scratch / f"connectorx-{number}"
                yield source.serving(bench.peer, PEER, "snapshot", source.url, output)
                orders.verify("the table of connectorx", orders.delta(output), expected)
