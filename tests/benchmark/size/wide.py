"""wide: mutable tables of 1,000 columns, from JSON Lines and from Postgres. Then a tenth is updated."""

from collections.abc import Iterator

from benchmark import journal, orders, server
from benchmark.bench import Bench, settle
from benchmark.measure import Sample

ROWS = 50_000
WIDTH = 1000
FILES = 4

# Each type's value for a number. Postgres and DuckDB both run this SQL. A row fits one of Postgres's pages.
VALUES = {
    "BIGINT": "{}",
    "INT": "{} % 1000",
    "DATE": "DATE '2026-01-01' + ({} % 1000)::INT",
    "DECIMAL(12,2)": "{} * 0.01",
    "TEXT": "'v' || {} % 10000",
    "BOOLEAN": "nullif({} % 3, 2) = 1",
}
COLUMNS = {"id": "BIGINT"} | {f"c{n}": list(VALUES)[n % len(VALUES)] for n in range(1, WIDTH)}
DECLARATION = ", ".join(f"{name} {kind}" for name, kind in COLUMNS.items()) + ", PRIMARY KEY (id)"
CHANGED = "id % 10 = 0"

FROM_FILES = f"""
CREATE SOURCE inbox ({DECLARATION}) TYPE = 'files' WITH 'path' = 'in/', 'format' = 'jsonl';
CREATE FLOW orders SOURCE = 'inbox' WRITE_MODE = 'MUTABLE';
"""


def select(start: int, stop: int, version: str = "0") -> str:
    values = (
        f"({VALUES[kind].format(f'(seed * {7919 * n} % 1000003)')})::{kind} AS {name}"
        for n, (name, kind) in enumerate(COLUMNS.items())
        if name != "id"
    )
    ids = f"generate_series({start}::BIGINT, {stop - 1}) AS ids (id)"
    return f"SELECT id, {', '.join(values)} FROM (SELECT id, id + {version} AS seed FROM {ids}) AS seeds"


def changes(rows: int) -> str:
    return f"{select(0, rows, '1')} WHERE {CHANGED}"


def from_files(bench: Bench, number: int, rows: int, expected: orders.Checksums) -> Iterator[Sample]:
    project = bench.project(f"{number}_files", FROM_FILES)
    load = {f"{n}.jsonl": select(rows * n // FILES, rows * (n + 1) // FILES) for n in range(FILES)}
    for step, files in (("load", load), ("changes", {"changes.jsonl": changes(rows)})):
        orders.export({project.inbox / name: query for name, query in files.items()}, "FORMAT json")
        for name in files:
            settle(project.inbox / name)
        yield project.run_once(f"the {step} from JSON Lines")
    orders.verify("the table from JSON Lines", orders.delta(project.table), expected, COLUMNS)
    bench.discard(project.folder)


def from_postgres(bench: Bench, number: int, rows: int, expected: orders.Checksums) -> Iterator[Sample]:
    with server.start(bench, jit="off") as source:
        source.execute(
            f"CREATE TABLE orders ({DECLARATION})", f"INSERT INTO orders {select(0, rows)}", "VACUUM orders"
        )
        project = source.project(number, bench.with_journal)
        yield source.serving(project.run_once, "the snapshot from Postgres")
        updates = ", ".join(f"{name} = excluded.{name}" for name in COLUMNS)
        source.execute(f"INSERT INTO orders {changes(rows)} ON CONFLICT (id) DO UPDATE SET {updates}")
        yield source.serving(project.run_once, "the changes from Postgres")
    orders.verify("the table from Postgres", orders.delta(project.table), expected, COLUMNS)
    if bench.with_journal:
        journal.verify(project, expected, COLUMNS)
    bench.discard(project.folder)


def run(bench: Bench) -> Iterator[Sample]:
    rows = bench.scaled(ROWS, multiple_of=100)
    expected = orders.checksums(f"({select(0, rows, f'({CHANGED})::INT')})", COLUMNS)
    for number in bench.rounds:
        yield from from_files(bench, number, rows, expected)
        yield from from_postgres(bench, number, rows, expected)
