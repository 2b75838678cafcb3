"""view: Debezium's events (60% inserts, 30% updates, 10% deletes) into a sum and a count a customer."""

import os
from collections.abc import Iterator
from pathlib import Path

from benchmark import copies, journal, orders, upsert
from benchmark.bench import Bench, Project, label, warm
from benchmark.measure import Command, Sample, measure
from harness.judge import literal

PEER = "Flink"
PEER_START_UP = "Flink, with ten changes"
CHANGES = 3_000_000
FILES = 30
# The time between checkpoints. Weir syncs as often in a backlog. One that falls just as the input ends makes
# Flink wait for the next, which must not count as its start-up.
CHECKPOINTS = {PEER: "3s", PEER_START_UP: "100ms"}

QUERY = "SELECT customer_id, sum(amount) AS total, count(*) AS orders FROM {} GROUP BY customer_id"
TOTALS = {"customer_id": "BIGINT", "total": "DECIMAL(38,2)", "orders": "BIGINT"}
VIEW = f"CREATE MATERIALIZED VIEW totals AS {QUERY.format('orders')};\n"
DEFINITIONS = f"""
CREATE SOURCE orders ({orders.DECLARATION}, PRIMARY KEY (id))
  TYPE = 'files' WITH 'path' = 'in/', 'format' = 'debezium-json', 'decimals' = 'string',
  'timestampUnit' = 'us';
{VIEW}"""


def keyed(totals: str) -> str:
    """With the `id` that checksums need."""
    return f"(SELECT customer_id AS id, * FROM {totals})"


def answer(rows: str) -> orders.Checksums:
    return orders.checksums(keyed(f"({QUERY.format(rows)})"), TOTALS)


def verify(project: Project, expected: orders.Checksums) -> None:
    orders.verify("Weir's view", keyed(orders.delta(project.table.with_name("totals"))), expected, TOTALS)


def history(start: int, stop: int) -> str:
    """The events of these ids. Of six orders, one is later deleted and three are updated."""
    return f"""
        WITH changes AS (
            SELECT range AS id, 'c' AS op, 2 * id AS lsn FROM range({start}, {stop})
            UNION ALL
            SELECT range AS id, if(id % 6 = 0, 'd', 'u'), 2 * (id + roll(id, 10, {stop} - id)) + 1
            FROM range({start}, {stop}) WHERE id % 6 < 4),
        versions AS (SELECT *, an_order(id, 0) AS was, an_order(id, (op = 'u')::INT) AS now FROM changes)
        SELECT if(op = 'c', NULL, {upsert.image("was.")}) AS before,
            if(op = 'd', NULL, {upsert.image("now.")}) AS after,
            {{db: 'shop', schema: 'public', "table": 'orders', lsn: lsn}} AS source,
            op, 1767225600000 + lsn AS ts_ms
        FROM versions ORDER BY lsn, id"""


def final(changes: int) -> str:
    """The orders that are left."""
    ids = f"range({changes * 6 // 10})"
    return f"(SELECT unnest(an_order(range, (range % 6 < 4)::INT)) FROM {ids} WHERE range % 6 > 0)"


def generate(folder: Path, changes: int, files: int) -> None:
    # Flink reads files in any order, so each holds the whole history of its keys, as a partition would.
    ids = changes // files * 6 // 10
    orders.export(
        {folder / f"{n:02}.json": history(n * ids, (n + 1) * ids) for n in range(files)}, "FORMAT json"
    )
    # Flink would take the checksums for events, but for the underscore.
    orders.save(folder / "_totals.sums", answer(final(changes)))


def events(bench: Bench, changes: int, files: int) -> Path:
    return bench.input(f"view-{changes}-{files}", lambda folder: generate(folder, changes, files))


def flink(contender: str, java: Command, source: Path, folder: Path) -> Sample:
    def table(name: str, columns: dict[str, str], path: Path) -> str:
        declaration = ", ".join(f"{column} {kind}" for column, kind in columns.items())
        return f"""CREATE TABLE {name} ({declaration})
            WITH ('connector' = 'filesystem', 'path' = {literal(path)}, 'format' = 'debezium-json')"""

    statements = [
        # Flink need not convert the columns that the query leaves out.
        table("orders", {name: orders.COLUMNS[name] for name in ("customer_id", "amount")}, source),
        table("totals", TOTALS, folder / "totals"),
        f"INSERT INTO totals {QUERY.format('orders')}",
    ]
    command = [*java, folder / "checkpoints", CHECKPOINTS[contender], *statements]
    sample = measure(contender, command, folder.with_name("peer.log"), os.environ)

    # Only committed files are named `part-*`. They hold an update as a delete and an insert.
    row = f"STRUCT({', '.join(f'{name} {kind}' for name, kind in TOTALS.items())})"
    standing = f"""(
        SELECT unnest(image) FROM (
            SELECT coalesce(after, before) AS image, sum(if(op = 'd', -1, 1)) AS copies
            FROM read_json({literal(folder / "totals" / "part-*")}, format = 'newline_delimited',
                columns = {dict(before=row, after=row, op="TEXT")})
            GROUP BY image), range(abs(copies)::BIGINT))"""
    orders.verify(f"the output of {contender}", keyed(standing), orders.load(source / "_totals.sums"), TOTALS)
    return sample


def run(bench: Bench) -> Iterator[Sample]:
    changes = bench.scaled(CHANGES, multiple_of=FILES * 10)
    source = events(bench, changes, FILES)
    files = sorted(source.glob("*.json"))
    expected = orders.load(source / "_totals.sums")
    if bench.copies > 1:
        expected = answer(f"(FROM {final(changes)}, range({bench.copies}))")

    def start_up(java: Command, name: str = "rehearsal") -> Sample:
        return flink(PEER_START_UP, java, events(bench, 10, 1), bench.scratch / f"flink-{name}")

    java = bench.java("FlinkJob", "pyflink/lib", "*", rehearse=start_up) if bench.with_peers else None
    for number in bench.rounds:
        for contender, journalled in bench.ways.items():
            # Only a flow has a journal, so then the view reads a flow's table instead of the source.
            definitions = upsert.definitions(journalled=True) + VIEW if journalled else DEFINITIONS
            project = bench.project(label(number, journalled), definitions)
            copies.deliver(project, files, bench.copies)
            warm(*project.inbox.iterdir())
            yield project.run_once(contender)
            verify(project, expected)
            if journalled:
                journal.verify(project, bench.checksums(f"view-{changes}", final(changes)))
            bench.discard(project.folder)

        if java:
            yield start_up(java, f"{number}-start-up")
            warm(*files)
            yield flink(PEER, java, source, bench.scratch / f"flink-{number}")
