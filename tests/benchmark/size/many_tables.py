"""many-tables: one flow copies 500 Postgres tables, then takes changes to all, then changes to one."""

import itertools
from collections.abc import Iterator

from benchmark import journal, orders, server
from benchmark.bench import Bench, Project
from benchmark.measure import Sample
from benchmark.watcher import Watcher

TABLES = 500
# Table N has the orders whose id leaves N when divided by the number of tables.
ROWS = 1000
# The backlog has this many transactions for each table, of 60 inserts, 30 updates and 10 deletes.
PASSES = 5
SYNCS = 20

DEFINITIONS = """
CREATE SOURCE shop TYPE = 'postgres' WITH 'url' = '${{SHOP_URL}}';
CREATE FLOW parts SOURCE = 'shop' WRITE_MODE = 'MUTABLE' JOURNAL_ENABLED = '{journalled}'
  WITH 'source.tablePattern' = '.*[.]part_[0-9]+', 'source.targetDatabase' = 'public';
"""


def insert(table: int, tables: int, start: int, stop: int) -> str:
    """Gives a table its rows from the `start`th up to the `stop`th."""
    ids = f"ARRAY(SELECT n * {tables} + {table} FROM generate_series({start}, {stop - 1}) n)"
    return f"INSERT INTO part_{table} SELECT * FROM arrivals WHERE id = ANY ({ids})"


def backlog(tables: int) -> Iterator[str]:
    for turn, table in itertools.product(range(PASSES), range(tables)):
        chosen = f"id < {ROWS * tables} AND id / {tables} % 100 - {4 * turn}"
        yield f"""
            {insert(table, tables, ROWS + 60 * turn, ROWS + 60 * (turn + 1))};
            UPDATE part_{table} SET status = 'shipped', amount = amount + 1 WHERE {chosen} IN (0, 1, 2);
            DELETE FROM part_{table} WHERE {chosen} = 3"""


def small_syncs(source: server.Server, project: Project, tables: int) -> Sample:
    """From the commit of one row until its table has it."""
    project.sql("ALTER FLOW parts SET ADVANCED_CONFIGS WITH 'flow.syncIntervalMs' = '0'")
    watcher, rows = Watcher(project.table.with_name("part_0")), itertools.count(ROWS + 60 * PASSES)
    with (
        project.running(f"a sync of one of {tables} tables") as weir,
        source.postgres.connect(source.database) as connection,
    ):

        def sync() -> None:
            row = next(rows)
            connection.execute(insert(0, tables, row, row + 1).encode())
            weir.wait_until(lambda: watcher.has(row * tables), "a row arrived", pause_s=0.001)

        # The first waits for the start.
        sync()
        return weir.typical(sync, SYNCS)


def verify(source: server.Server, project: Project, tables: int) -> None:
    # A row in the wrong table loses its id.
    parts = (
        f"""SELECT * REPLACE (if(id % {tables} = {n}, id, -1) AS id)
        FROM {orders.delta(project.table.with_name(f"part_{n}"))}"""
        for n in range(tables)
    )
    expected = source.checksums()
    orders.verify("Weir's tables", f"({' UNION ALL '.join(parts)})", expected)
    if source.bench.with_journal:
        journal.verify(project, expected, count=tables)


def run(bench: Bench) -> Iterator[Sample]:
    tables = bench.scaled(TABLES)
    for number in bench.rounds:
        with server.start(bench) as source:
            source.load("arrivals", 0, tables * (ROWS + 60 * PASSES + SYNCS + 1))
            source.execute(
                *(f"CREATE TABLE part_{n} (LIKE arrivals INCLUDING ALL)" for n in range(tables)),
                *(insert(n, tables, 0, ROWS) for n in range(tables)),
                "CREATE VIEW orders AS " + " UNION ALL ".join(f"TABLE part_{n}" for n in range(tables)),
                "VACUUM ANALYZE",
            )
            definitions = DEFINITIONS.format(journalled=bench.with_journal)
            project = bench.project(number, definitions, SHOP_URL=source.url)
            yield source.serving(project.run_once, f"the snapshot of {tables} tables")
            source.execute(*backlog(tables))
            yield source.serving(project.run_once, f"{tables * PASSES * 100:,} changes to all")
            yield small_syncs(source, project, tables)
            verify(source, project, tables)
            bench.discard(project.folder)
