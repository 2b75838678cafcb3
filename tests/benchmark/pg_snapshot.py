"""pg-snapshot: a whole Postgres table is copied into a Delta table."""

from collections.abc import Iterator

from benchmark import orders, server
from benchmark.bench import Bench
from benchmark.measure import Sample

PEER = "connectorx + delta-rs"
ROWS = 3_000_000


def run(bench: Bench) -> Iterator[Sample]:
    with server.start(bench) as source:
        source.load("orders", 0, bench.scaled(ROWS, multiple_of=1000))
        expected = source.checksums()
        for number in bench.rounds:
            project = source.project(number)
            yield source.serving(project.run_once)
            orders.verify("Weir's table", orders.delta(project.table), expected)

            if bench.with_peers:
                table = bench.scratch / f"connectorx-{number}"
                yield source.serving(bench.peer, PEER, "snapshot", source.url, table)
                orders.verify("the table of connectorx", orders.delta(table), expected)
