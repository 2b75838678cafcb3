"""idle: what a server costs while its many flows, which have all synced rows, have nothing to do."""

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmark import orders, server
from benchmark.bench import Bench, Project
from benchmark.measure import Sample
from harness.delta_log import live_files
from harness.kafka import MockCluster

FLOWS = 100
SECONDS = 20
# Kafka flows come to rest after ten seconds.
SETTLE_S = 15
# Every flow gets a batch before the server starts, one while it runs, and one after the measurement, which
# shows that it was still listening.
BATCHES = 3
BATCH_ROWS = 200


def first_id(flow: int, batch: int) -> int:
    return (flow * BATCHES + batch) * BATCH_ROWS


def batch_of(flow: int, batch: int) -> str:
    return f"orders({first_id(flow, batch)}, {first_id(flow, batch + 1)})"


def count(table: Path) -> int:
    return sum(json.loads(add["stats"])["numRecords"] for add in live_files(table))


@dataclass(frozen=True)
class Contest:
    """One round, in which flow N fills the table `orders_N`."""

    bench: Bench
    number: int
    flows: range
    # Holds the JSON lines of each batch, as FLOW-BATCH.jsonl.
    lines: Path

    def measure(
        self, kind: str, project: Project, send: Callable[[int], None], source: server.Server | None = None
    ) -> Sample:
        """`send` gives every flow's source a batch."""
        contender = f"{len(self.flows)} {kind} flows"
        tables = [project.table.with_name(f"orders_{flow}") for flow in self.flows]

        def await_batch(batch: int) -> None:
            def synced(table: Path) -> bool:
                return count(table) >= (batch + 1) * BATCH_ROWS

            for table in tables:
                weir.wait_until(partial(synced, table), f"{table.name} had batch {batch + 1}")

        send(0)
        with project.running(contender) as weir:
            await_batch(0)
            send(1)
            await_batch(1)
            time.sleep(SETTLE_S)
            seconds = max(2, SECONDS * self.bench.scale)
            sample = source.serving(weir.rest, seconds) if source else weir.rest(seconds)
            send(2)
            await_batch(2)
        for flow, table in enumerate(tables):
            expected = orders.checksums(f"orders({first_id(flow, 0)}, {first_id(flow, BATCHES)})")
            orders.verify(f"{table.name} of {contender}", orders.delta(table), expected)
        return sample

    def files(self) -> Sample:
        definitions = "".join(
            f"""
            CREATE SOURCE inbox_{flow} ({orders.DECLARATION})
              TYPE = 'files' WITH 'path' = 'in/{flow}/', 'format' = 'jsonl';
            CREATE FLOW orders_{flow} SOURCE = 'inbox_{flow}';"""
            for flow in self.flows
        )
        project = self.bench.project(f"{self.number}-files", definitions)

        def send(batch: int) -> None:
            for flow in self.flows:
                inbox = project.folder / "in" / str(flow)
                inbox.mkdir(parents=True, exist_ok=True)
                (inbox / f"{batch}.jsonl").hardlink_to(self.lines / f"{flow}-{batch}.jsonl")

        return self.measure("files", project, send)

    def postgres(self) -> Sample:
        definitions = "CREATE SOURCE shop TYPE = 'postgres' WITH 'url' = '${SHOP_URL}';" + "".join(
            f"\nCREATE FLOW orders_{flow} SOURCE = 'shop' WITH 'source.table' = 'public.orders_{flow}';"
            for flow in self.flows
        )
        # While it copies, a flow has a second slot and several connections.
        slots, connections = str(10 + 2 * len(self.flows)), str(20 + 8 * len(self.flows))
        limits = {"max_replication_slots": slots, "max_wal_senders": slots, "max_connections": connections}
        with server.start(self.bench, **limits) as source:
            source.load("arrivals", 0, first_id(len(self.flows), 0))
            source.execute(*(f"CREATE TABLE orders_{it} (LIKE arrivals INCLUDING ALL)" for it in self.flows))

            def send(batch: int) -> None:
                inserts = (
                    f"""INSERT INTO orders_{flow} SELECT * FROM arrivals
                    WHERE id >= {first_id(flow, batch)} AND id < {first_id(flow, batch + 1)}"""
                    for flow in self.flows
                )
                source.execute(*inserts)

            project = self.bench.project(f"{self.number}-postgres", definitions, SHOP_URL=source.url)
            return self.measure("Postgres", project, send, source)

    def kafka(self) -> Sample:
        with MockCluster() as cluster:
            topics = [cluster.topic() for _ in self.flows]
            definitions = f"""
                CREATE SOURCE bus ({orders.DECLARATION})
                  TYPE = 'kafka' WITH 'bootstrap.servers' = '{cluster.servers}';"""
            for flow, topic in enumerate(topics):
                definitions += f"""
                CREATE FLOW orders_{flow} SOURCE = 'bus' WITH 'kafka.topic.name' = '{topic.name}';"""

            def send(batch: int) -> None:
                for flow, topic in enumerate(topics):
                    topic.send(*(self.lines / f"{flow}-{batch}.jsonl").read_bytes().splitlines())

            return self.measure("Kafka", self.bench.project(f"{self.number}-kafka", definitions), send)


def generate(folder: Path, flows: range) -> None:
    batches = ((flow, batch) for flow in flows for batch in range(BATCHES))
    files = {folder / f"{flow}-{batch}.jsonl": orders.lines(batch_of(flow, batch)) for flow, batch in batches}
    orders.export(files, "FORMAT json")


def run(bench: Bench) -> Iterator[Sample]:
    flows = range(bench.scaled(FLOWS))
    lines = bench.input(f"idle-{len(flows)}-{BATCH_ROWS}", lambda folder: generate(folder, flows))
    for number in bench.rounds:
        contest = Contest(bench, number, flows, lines)
        yield contest.files()
        yield contest.postgres()
        yield contest.kafka()
