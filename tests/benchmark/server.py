"""The Postgres server that the Postgres workloads read."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from benchmark import orders
from benchmark.bench import Bench, Project, label
from benchmark.measure import Sample
from harness.judge import literal
from harness.postgres import Postgres

FILES = 8


@dataclass(frozen=True)
class Server:
    bench: Bench
    postgres: Postgres
    database: str

    @property
    def url(self) -> str:
        return self.postgres.url(self.database, sslmode="disable")

    def execute(self, *statements: str) -> None:
        with self.postgres.connect(self.database) as connection:
            for statement in statements:
                connection.execute(statement.encode())

    def load(self, table: str, start: int, stop: int, copies: int = 1) -> None:
        """Creates a table of the orders with ids from `start` up to `stop`.

        With `copies`, they follow each other, and both ends of the range of ids are that many times as high.
        """

        def generate(folder: Path) -> None:
            parts = enumerate(orders.slices(start, stop, FILES))
            orders.export({folder / f"{n}.csv": f"FROM {part}" for n, part in parts}, "HEADER false")

        source = self.bench.input(f"rows-{start}-{stop}", generate)
        self.execute(f"CREATE TABLE {table} ({orders.DECLARATION})")
        if copies > 1:
            self.execute(f"CREATE UNLOGGED TABLE originals (LIKE {table})")
        target = "originals" if copies > 1 else table
        with (
            self.postgres.connect(self.database) as connection,
            connection.cursor().copy(f"COPY {target} FROM STDIN (FORMAT csv)".encode()) as copy,
        ):
            for file in sorted(source.iterdir()):
                copy.write(file.read_bytes())
        if copies > 1:
            others = ", ".join(list(orders.COLUMNS)[1:])
            shifts = (start * (copies - 1) + (stop - start) * n for n in range(copies))
            inserts = (f"INSERT INTO {table} SELECT id + {it}, {others} FROM originals" for it in shifts)
            self.execute(*inserts, "DROP TABLE originals")
        self.execute(f"ALTER TABLE {table} ADD PRIMARY KEY (id)", f"VACUUM ANALYZE {table}", "CHECKPOINT")

    def export(self, query: str, file: Path) -> None:
        """Writes a result as CSV, without a header."""
        with (
            self.postgres.connect(self.database) as connection,
            connection.cursor().copy(f"COPY ({query}) TO STDOUT (FORMAT csv)".encode()) as copy,
            file.open("wb") as output,
        ):
            output.writelines(copy)

    def checksums(self) -> orders.Checksums:
        """Of the table `orders`, as the server has it now."""
        dump = self.bench.scratch / "orders.csv"
        self.export("TABLE orders", dump)
        found = orders.checksums(f"read_csv({literal(dump)}, header = false, columns = {orders.COLUMNS})")
        dump.unlink()
        return found

    def project(self, number: int, journalled: bool) -> Project:
        """A project that replicates `orders` through a slot of its own."""
        name = label(number, journalled)
        definitions = f"""
            CREATE SOURCE shop TYPE = 'postgres' WITH 'url' = '${{SHOP_URL}}';
            CREATE FLOW orders_{name} SOURCE = 'shop' TABLE_NAME = 'orders' WRITE_MODE = 'MUTABLE'
              JOURNAL_ENABLED = '{journalled}' WITH 'source.table' = 'public.orders';
        """
        return self.bench.project(name, definitions, SHOP_URL=self.url)

    def serving(self, contender: Callable[..., Sample], *arguments: object) -> Sample:
        """Calls `contender`, and adds to its costs the server's CPU time meanwhile."""
        before = self._cpu_seconds()
        sample = contender(*arguments)
        return replace(sample, server_cpu_s=self._cpu_seconds() - before)

    def _cpu_seconds(self) -> float:
        # A backend that ends during the scan would be counted twice, or not at all.
        time.sleep(0.3)
        ticks = 0
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                fields = stat.read_text().rpartition(")")[2].split()
                if self.postgres.pid in (int(stat.parent.name), int(fields[1])):
                    # User and system time: its own, and that of its children that have ended.
                    ticks += sum(map(int, fields[11:15]))
        return ticks / os.sysconf("SC_CLK_TCK")


@contextmanager
def start(bench: Bench, **more_settings: str) -> Iterator[Server]:
    settings = {
        "shared_buffers": "1GB",
        "max_wal_size": "8GB",
        "maintenance_work_mem": "512MB",
        "fsync": "off",
        "autovacuum": "off",
        "max_replication_slots": str(10 + 3 * bench.repeat),
    }
    with Postgres(settings | more_settings) as postgres:
        yield Server(bench, postgres, postgres.create_database())
