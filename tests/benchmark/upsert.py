"""upsert: commits of scattered changes (80% updates, 10% inserts, 10% deletes) into a large table."""

import json
import os
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from deltalake import write_deltalake

from benchmark import copies, journal, orders
from benchmark.bench import WEIR, Bench, Project, label, say, warm
from benchmark.measure import Sample, listing, written_mb

PEER = "delta-rs MERGE"
SMALL = "Weir, a tenth of the rows"
ROWS = 10_000_000
CHANGES = 10_000
COMMITS = 5
SNAPSHOT_FILES = 10


def definitions(journalled: bool = False) -> str:
    # The events have fixed times. A journal must not fold them as old, since it would not fold fresh ones.
    options = " WITH 'flow.journalRetention' = '50 years'" if journalled else ""
    return f"""
CREATE SOURCE inbox ({orders.DECLARATION})
  TYPE = 'files' WITH 'path' = 'in/', 'format' = 'debezium-json', 'decimals' = 'string',
  'timestampUnit' = 'us';
CREATE FLOW orders SOURCE = 'inbox' TABLE_NAME = 'orders' WRITE_MODE = 'MUTABLE'
  RECORD_KEY_FIELDS = ('id') JOURNAL_ENABLED = '{journalled}'{options};
"""


def image(prefix: str = "") -> str:
    """An order as Debezium writes it, from the columns whose names have this prefix."""
    encodings = {"amount": "{}::TEXT", "created_at": "epoch_us({})", "updated_at": "epoch_us({})"}
    fields = (f"{name}: {encodings.get(name, '{}').format(prefix + name)}" for name in orders.COLUMNS)
    return "{" + ", ".join(fields) + "}"


def events(changes: str) -> str:
    """Debezium's events, without schemas, for a query that gives orders and their `op`."""
    row = image()
    return f"""
        SELECT if(op = 'd', {row}, NULL) AS before, if(op = 'd', NULL, {row}) AS after, op,
            epoch_ms(updated_at) AS ts_ms
        FROM ({changes})"""


def generate(folder: Path, rows: int, changes: int, count: int = COMMITS) -> None:
    tenth = changes // 10
    # No row changes twice: the old rows are dealt out in the order of their hashes.
    orders.database().execute(f"""
        CREATE OR REPLACE TABLE changes AS
        WITH chosen AS (SELECT range AS id FROM range({rows}) ORDER BY hash(id) LIMIT {count * 9 * tenth}),
        dealt AS (SELECT id, row_number() OVER (ORDER BY hash(id)) - 1 AS n FROM chosen),
        keys AS (
            SELECT id, n // {9 * tenth} AS batch, if(n % 9 = 0, 'd', 'u') AS op FROM dealt
            UNION ALL SELECT {rows} + range, range // {tenth}, 'c' FROM range({count * tenth}))
        SELECT unnest(an_order(id, 1)), op, batch FROM keys""")
    commits = [
        f"SELECT * EXCLUDE batch FROM changes WHERE batch = {n} ORDER BY hash(id)" for n in range(count)
    ]
    orders.export({folder / f"commit-{n}.json": events(it) for n, it in enumerate(commits)}, "FORMAT json")
    orders.export({folder / f"commit-{n}.parquet": it for n, it in enumerate(commits)}, "FORMAT parquet")

    parts = enumerate(orders.slices(0, rows, SNAPSHOT_FILES))
    snapshot = {folder / f"all-{n}.json.zst": events(f"SELECT *, 'r' AS op FROM {part}") for n, part in parts}
    orders.export(snapshot, "FORMAT json, COMPRESSION zstd")

    final = f"""(
        FROM orders(0, {rows}) ANTI JOIN changes USING (id)
        UNION ALL SELECT * EXCLUDE (op, batch) FROM changes WHERE op <> 'd')"""
    orders.save(folder / "final.sums", orders.checksums(final))


def generate_peer_table(folder: Path, rows: int) -> None:
    write_deltalake(folder, orders.database().sql(f"FROM orders(0, {rows})").to_arrow_reader())


def commit(project: Project, changes: Path, count: int) -> Sample:
    lake, cache = project.folder / "lake", project.folder / ".weir"
    before = listing(lake) | listing(cache)
    copies.deliver_as_one(project, changes, count)
    sample = project.run_once()
    in_lake, in_cache = written_mb(lake, before), written_mb(cache, before)
    say(f"  {changes.stem}: {sample.wall_s:.3f} s, {in_lake:.2f} MB in lake/, {in_cache:.2f} MB in .weir/")
    return replace(sample, written_mb=in_lake + in_cache, cache_mb=in_cache)


def per_commit(contender: str, commits: list[Sample]) -> Sample:
    """The mean time, so that upkeep in any one commit counts, and the most memory and bytes."""
    largest = max(commits, key=lambda it: it.written_mb or 0)
    return replace(
        largest,
        contender=contender,
        wall_s=fmean(it.wall_s for it in commits),
        cpu_s=fmean(it.cpu_s for it in commits),
        peak_mb=max(it.peak_mb for it in commits),
    )


def inputs(bench: Bench, rows: int) -> Path:
    changes = bench.scaled(CHANGES, multiple_of=10)
    return bench.input(f"upsert-{rows}-{changes}", lambda folder: generate(folder, rows, changes))


def contest(bench: Bench, contender: str, source: Path, name: str, journalled: bool) -> Iterator[Sample]:
    project = bench.project(name, definitions(journalled))
    copies.deliver(project, sorted(source.glob("all-*")), bench.copies)
    yield project.run_once(f"{contender}, initial load")
    commits = [commit(project, file, bench.copies) for file in sorted(source.glob("commit-*.json"))]
    yield per_commit(contender, commits)
    final = orders.load(source / "final.sums")
    copies.verify("Weir's table", orders.delta(project.table), final, copies.of_events(bench.copies))
    if journalled:
        journal.verify(project, final)
    bench.discard(project.folder)


def weir_alone(bench: Bench) -> Iterator[Sample]:
    source = inputs(bench, bench.scaled(ROWS, multiple_of=1000))
    for number in bench.rounds:
        yield from contest(bench, WEIR, source, str(number), journalled=False)


def run(bench: Bench) -> Iterator[Sample]:
    rows = bench.scaled(ROWS, multiple_of=1000)
    source, small = inputs(bench, rows), inputs(bench, rows // 10)
    for number in bench.rounds:
        yield from contest(bench, SMALL, small, f"{number}_small", journalled=False)
        for contender, journalled in bench.ways.items():
            yield from contest(bench, contender, source, label(number, journalled), journalled)

        if bench.with_peers:
            loaded = bench.input(f"upsert-table-{rows}", lambda folder: generate_peer_table(folder, rows))
            table, result = bench.scratch / f"delta-rs-{number}", bench.scratch / "merges.json"
            shutil.copytree(loaded, table, copy_function=os.link)
            warm(*table.glob("*.parquet"))
            process = bench.peer(PEER, "merge", table, result, *sorted(source.glob("commit-*.parquet")))
            yield per_commit(PEER, [replace(process, **cost) for cost in json.loads(result.read_text())])
            orders.verify("the table of delta-rs", orders.delta(table), orders.load(source / "final.sums"))
            # Each MERGE wrote the whole table again.
            shutil.rmtree(table)
