"""mssql-snapshot and mssql-cdc: what reading SQL Server costs the `weir` process, with and without a journal.

The server is the simulation beside the binary, unless WEIR_TEST_SQLSERVER names a real one. The simulation's
speed says nothing about a real server's, so these workloads are judged by CPU time and not by wall time.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from benchmark import journal, orders
from benchmark.bench import Bench, Project, label
from benchmark.measure import Failure, Sample
from harness.project import wait_until
from harness.sqlserver import Connection, SqlServer, chosen_server

PEER = "mssql-python, only fetching"
ROWS = 1_000_000
TRANSACTIONS = 1000

DECLARATION = """
    id bigint PRIMARY KEY, customer_id bigint, email nvarchar(100), status varchar(16), amount decimal(12,2),
    qty int, country varchar(2), note nvarchar(200), created_at datetime2(6), updated_at datetime2(6)"""

# The changes as Weir needs them: in order, and without the images from before an update.
CHANGES = f"""
    SELECT __$start_lsn, __$operation, {", ".join(orders.COLUMNS)} FROM cdc.dbo_orders_CT
    WHERE __$operation <> 3 ORDER BY __$start_lsn, __$command_id, __$seqval, __$operation"""


def inserts(start: int, stop: int, size: int) -> Iterator[str]:
    """Statements that each insert `size` of the orders with ids from `start` up to `stop`."""
    values = "({}, {}, N'{}', '{}', {}, {}, '{}', N'{}', '{}', '{}')"
    with orders.database().cursor() as cursor:
        cursor.execute(
            f"SELECT format(?, {', '.join(orders.COLUMNS)}) FROM orders({start}, {stop})", [values]
        )
        while rows := cursor.fetchmany(size):
            yield "INSERT INTO orders VALUES " + ", ".join(row for (row,) in rows)


@dataclass(frozen=True)
class Source:
    """A database with the captured table `orders`."""

    bench: Bench
    server: SqlServer
    database: str
    connection: Connection

    def change(self, transactions: int) -> str:
        """Commits the backlog of pg-cdc, and returns a relation of what `orders` must then hold."""
        old_rows = transactions * 400
        all_rows = old_rows + transactions * 600
        update = """UPDATE orders
            SET status = 'shipped', amount = amount + 1, updated_at = DATEADD(day, 1, updated_at)"""
        for number, insert in enumerate(inserts(old_rows, all_rows, 600)):
            # With a prime stride, no old row is changed twice. The simulation would scan for an IN list.
            ids = [(number * 400 + n) * 1000003 % old_rows for n in range(400)]
            updates = (f"{update} WHERE id = {it}" for it in ids[:300])
            deletes = (f"DELETE FROM orders WHERE id = {it}" for it in ids[300:])
            self.connection.execute(";".join(["BEGIN TRANSACTION", insert, *updates, *deletes, "COMMIT"]))

        # An update is two rows there.
        count, captured = "SELECT COUNT(*) FROM cdc.dbo_orders_CT", [(transactions * 1300,)]
        wait_until(lambda: self.connection.execute(count) == captured, "the backlog is captured", 3600)
        return f"""(
            SELECT * REPLACE (
                'shipped' AS status, amount + 1 AS amount, updated_at + INTERVAL 1 DAY AS updated_at)
            FROM orders(0, {old_rows})
            WHERE id IN (SELECT range * 1000003 % {old_rows} FROM range({old_rows}) WHERE range % 400 < 300)
            UNION ALL FROM orders({old_rows}, {all_rows}))"""

    def projects(self, number: int) -> dict[str, Project]:
        """A round's project for each way to run Weir."""

        def project(journalled: bool) -> Project:
            definitions = f"""
                CREATE SOURCE shop TYPE = 'sqlserver' WITH 'url' = '${{SHOP_URL}}';
                CREATE FLOW orders SOURCE = 'shop' TABLE_NAME = 'orders' WRITE_MODE = 'MUTABLE'
                  JOURNAL_ENABLED = '{journalled}' WITH 'source.table' = 'dbo.orders';
            """
            name = label(number, journalled)
            return self.bench.project(name, definitions, SHOP_URL=self.server.url(self.database))

        return {contender: project(journalled) for contender, journalled in self.bench.ways.items()}

    def contest(
        self, projects: dict[str, Project], query: str, rows: int, expected: orders.Checksums
    ) -> Iterator[Sample]:
        """One round, in which each contender reads `rows` rows. The peer gets them with `query`."""

        def per_million(sample: Sample) -> Sample:
            return replace(sample, cpu_s_per_million=sample.cpu_s / rows * 1e6)

        for contender, project in projects.items():
            yield per_million(project.run_once(contender))
            orders.verify(f"the table of {contender}", orders.delta(project.table), expected)
            if self.bench.ways[contender]:
                journal.verify(project, expected)

        if self.bench.with_peers:
            server = self.server
            login = [f"{server.host},{server.port}", self.database, server.user]
            sample = self.bench.peer(PEER, "fetch", *login, query, str(rows), PASSWORD=server.password)
            yield per_million(sample)


@contextmanager
def loaded(bench: Bench, rows: int) -> Iterator[Source]:
    """A source whose table had `rows` orders when its capture was enabled."""
    os.environ["WEIR_BINARY"] = str(bench.binary)
    if not (os.environ.get("WEIR_TEST_SQLSERVER") or bench.binary.with_name("fake-sqlserver").exists()):
        raise Failure(f"put fake-sqlserver beside {bench.binary}, or set WEIR_TEST_SQLSERVER")
    with chosen_server() as server:
        database = server.create_database()
        try:
            with server.connect(database) as connection:
                connection.execute(f"SET NOCOUNT ON; CREATE TABLE orders ({DECLARATION})")
                for insert in inserts(0, rows, 1000):
                    connection.execute(insert)
                connection.execute("EXEC sys.sp_cdc_enable_db")
                connection.execute(
                    "EXEC sys.sp_cdc_enable_table "
                    "@source_schema = 'dbo', @source_name = 'orders', @role_name = NULL"
                )
                yield Source(bench, server, database, connection)
        finally:
            server.drop_database(database)


def snapshot(bench: Bench) -> Iterator[Sample]:
    """A whole table is copied into a mutable Delta table."""
    rows = bench.scaled(ROWS, multiple_of=1000)
    expected = orders.checksums(f"orders(0, {rows})")
    with loaded(bench, rows) as source:
        for number in bench.rounds:
            yield from source.contest(source.projects(number), "SELECT * FROM orders", rows, expected)


def cdc(bench: Bench) -> Iterator[Sample]:
    """A backlog in a change table, in transactions of 600 inserts, 300 updates and 100 deletes."""
    transactions = bench.scaled(TRANSACTIONS)
    with loaded(bench, transactions * 400) as source:
        # Every project has its copy from before the one backlog.
        rounds = [source.projects(number) for number in bench.rounds]
        for projects in rounds:
            for project in projects.values():
                project.run_once()
        expected = orders.checksums(source.change(transactions))
        for projects in rounds:
            yield from source.contest(projects, CHANGES, transactions * 1000, expected)
