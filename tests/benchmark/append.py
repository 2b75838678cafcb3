"""append: JSON Lines are filtered, given a derived column, masked, validated and written."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmark import journal, orders
from benchmark.bench import Bench, label, warm
from benchmark.measure import Sample
from harness.judge import literal

PEER = "DuckDB"
PEER_UNTUNED = "DuckDB, untuned"
# Settings, and options of COPY. Writing partitions early saves two thirds of the memory, and giving up on
# dictionaries early, with their bloom filters, saves time.
TUNING = {
    PEER: (
        "SET preserve_insertion_order = false; SET partitioned_write_flush_threshold = 32768;",
        ", DICTIONARY_SIZE_LIMIT 1000, WRITE_BLOOM_FILTER false",
    ),
    PEER_UNTUNED: ("SET preserve_insertion_order = false;", ""),
}
ROWS = 3_000_000
FILES = 30
KEPT = orders.COLUMNS | {"total": "DECIMAL(23,2)"}
REJECTED = {"id": "BIGINT"}


def definitions(journalled: bool) -> str:
    return f"""
CREATE SOURCE inbox ({orders.DECLARATION})
  TYPE = 'files' WITH 'path' = 'in/', 'format' = 'jsonl';
CREATE TRANSFORMATION priced AS SELECT *, amount * qty AS total FROM input WHERE status <> 'test';
CREATE TRANSFORMATION masked TYPE = 'PLUGIN' WITH 'plugin' = 'mask_email', 'column' = 'email';
CREATE VALIDATION plausible CHECK (amount >= 0 AND strpos(email, '@') > 0);
CREATE FLOW orders SOURCE = 'inbox' TABLE_NAME = 'orders' WRITE_MODE = 'IMMUTABLE'
  TRANSFORMATIONS = ('priced', 'masked') VALIDATIONS = ('plausible') JOURNAL_ENABLED = '{journalled}';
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
    parts = enumerate(orders.slices(0, rows, FILES))
    orders.export({folder / f"{n:02}.jsonl": orders.lines(part) for n, part in parts}, "FORMAT json")
    result = f"FROM ({same_work(folder)})"
    orders.save(folder / "kept.sums", orders.checksums(f"({result} WHERE NOT rejected)", KEPT))
    orders.save(folder / "rejected.sums", orders.checksums(f"({result} WHERE rejected)", REJECTED))


def duckdb(bench: Bench, contender: str, source: Path) -> Sample:
    output, (settings, options) = bench.scratch / "duckdb", TUNING[contender]
    target = f"{literal(output)} (FORMAT parquet, PARTITION_BY rejected{options})"
    warm(*source.iterdir())
    sample = bench.peer(contender, "statement", f"{settings} COPY ({same_work(source)}) TO {target}")
    for part, name, columns in (("false", "kept", KEPT), ("true", "rejected", REJECTED)):
        written = f"read_parquet({literal(output / f'rejected={part}' / '*.parquet')})"
        orders.verify(f"what {contender} {name}", written, orders.load(source / f"{name}.sums"), columns)
    shutil.rmtree(output)
    return sample


def run(bench: Bench) -> Iterator[Sample]:
    rows = bench.scaled(ROWS, multiple_of=FILES * 100)
    source = bench.input(f"append-{rows}", lambda folder: generate(folder, rows))
    kept, rejected = orders.load(source / "kept.sums"), orders.load(source / "rejected.sums")
    files = sorted(source.glob("*.jsonl"))
    for number in bench.rounds:
        for contender, journalled in bench.ways.items():
            project = bench.project(label(number, journalled), definitions(journalled), "mask_email")
            # The table has no key, so copies need no ids of their own.
            for copy in range(bench.copies):
                for file in files:
                    (project.inbox / f"{copy}-{file.name}").hardlink_to(file)
            warm(*files)
            yield project.run_once(contender)
            quarantine = orders.delta(project.folder / "lake" / "_quarantine" / "orders")
            held = f"(SELECT record ->> 'id' AS id FROM {quarantine})"
            orders.verify("Weir's table", orders.delta(project.table), orders.times(kept, bench.copies), KEPT)
            orders.verify("Weir's quarantine", held, orders.times(rejected, bench.copies), REJECTED)
            if journalled:
                journal.verify(project, bench.checksums(f"orders-{rows}", f"orders(0, {rows})"))
            bench.discard(project.folder)

        if bench.with_peers:
            yield from (duckdb(bench, contender, source) for contender in TUNING)
