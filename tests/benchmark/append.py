"""append: JSON Lines are filtered, given a derived column, masked, validated and written."""

from collections.abc import Iterator
from pathlib import Path

from benchmark import orders
from benchmark.bench import Bench
from benchmark.measure import Sample
from harness.judge import literal

PEER = "DuckDB"
ROWS = 3_000_000
FILES = 30
KEPT = orders.COLUMNS | {"total": "DECIMAL(23,2)"}
REJECTED = {"id": "BIGINT"}

DEFINITIONS = f"""
CREATE SOURCE inbox ({orders.DECLARATION})
  TYPE = 'files' WITH 'path' = 'in/', 'format' = 'jsonl';
CREATE TRANSFORMATION priced AS SELECT *, amount * qty AS total FROM input WHERE status <> 'test';
CREATE TRANSFORMATION masked TYPE = 'PLUGIN' WITH 'plugin' = 'mask_email', 'column' = 'email';
CREATE VALIDATION plausible CHECK (amount >= 0 AND strpos(email, '@') > 0);
CREATE FLOW orders SOURCE = 'inbox' TABLE_NAME = 'orders' WRITE_MODE = 'IMMUTABLE'
  TRANSFORMATIONS = ('priced', 'masked') VALIDATIONS = ('plausible');
"""


def same_work(folder: Path) -> str:
    """The flow as one DuckDB query, in which `rejected` marks the rows for the quarantine."""
    return f"""
        SELECT * REPLACE (
                if(contains(email, '@'), email[1] || '***@' || split_part(email, '@', 2), '***') AS email),
            amount * qty AS total,
            NOT (amount >= 0 AND contains(email, '@')) AS rejected
        FROM read_json(
            {literal(folder / "*.jsonl")}, format = 'newline_delimited', columns = {orders.COLUMNS})
        WHERE status <> 'test'"""


def generate(folder: Path, rows: int) -> None:
    lines = "SELECT * REPLACE (iso(created_at) AS created_at, iso(updated_at) AS updated_at)"
    parts = enumerate(orders.slices(0, rows, FILES))
    orders.export({folder / f"{n:02}.jsonl": f"{lines} FROM {part}" for n, part in parts}, "FORMAT json")
    result = f"FROM ({same_work(folder)})"
    orders.save(folder / "kept.sums", orders.checksums(f"({result} WHERE NOT rejected)", KEPT))
    orders.save(folder / "rejected.sums", orders.checksums(f"({result} WHERE rejected)", REJECTED))


def run(bench: Bench) -> Iterator[Sample]:
    rows = bench.scaled(ROWS, multiple_of=FILES * 100)
    source = bench.input(f"append-{rows}", lambda folder: generate(folder, rows))
    kept, rejected = orders.load(source / "kept.sums"), orders.load(source / "rejected.sums")
    for number in bench.rounds:
        project = bench.project(number, DEFINITIONS, "mask_email")
        project.receive(*source.glob("*.jsonl"))
        yield project.run_once()
        quarantine = orders.delta(project.folder / "lake" / "_quarantine" / "orders")
        held = f"(SELECT record ->> 'id' AS id FROM {quarantine})"
        orders.verify("Weir's table", orders.delta(project.table), kept, KEPT)
        orders.verify("Weir's quarantine", held, rejected, REJECTED)

        if bench.with_peers:
            output = bench.scratch / f"duckdb-{number}"
            copy = f"COPY ({same_work(source)}) TO {literal(output)} (FORMAT parquet, PARTITION_BY rejected)"
            yield bench.peer(PEER, "statement", f"SET preserve_insertion_order = false; {copy}")
            written = f"read_parquet({literal(output / 'rejected=false' / '*.parquet')})"
            orders.verify("DuckDB's output", written, kept, KEPT)
