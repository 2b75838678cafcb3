"""profiles: one append-only load under each performance profile, and then queries on its sorting key."""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmark import orders
from benchmark.bench import Bench
from benchmark.measure import Sample
from harness.delta_log import live_files
from harness.judge import literal

PROFILES = ["FASTEST_WRITE", "BALANCED", "FASTEST_READ"]
ROWS = 3_000_000
FILES = 30

# There are 100,000 customers, whose orders are scattered over the input.
LOOKUPS = [f"customer_id = {it}" for it in range(2_500, 100_000, 5_000)]
RANGES = [f"customer_id BETWEEN {it} AND {it + 999}" for it in range(4_500, 100_000, 10_000)]

DEFINITIONS = f"""
CREATE SOURCE inbox ({orders.DECLARATION}) TYPE = 'files' WITH 'path' = 'in/', 'format' = 'parquet';
CREATE FLOW orders SOURCE = 'inbox' WRITE_MODE = 'IMMUTABLE' SORTING_KEY_FIELDS = ('customer_id')
  PERFORMANCE_PROFILE = '{{profile}}';
"""


def generate(folder: Path, rows: int) -> None:
    parts = enumerate(orders.slices(0, rows, FILES))
    orders.export({folder / f"{n:02}.parquet": f"FROM {part}" for n, part in parts}, "FORMAT parquet")


def ask(what: str, table: Path, answers: dict[str, orders.Checksums]) -> float:
    """The seconds that DuckDB takes to open the table and read the rows of each condition."""
    start = time.monotonic()
    for condition, expected in answers.items():
        orders.verify(f"{what}, where {condition},", f"{orders.delta(table)} WHERE {condition}", expected)
    return time.monotonic() - start


def run(bench: Bench) -> Iterator[Sample]:
    rows = bench.scaled(ROWS, multiple_of=FILES * 100)
    source = bench.input(f"profiles-{rows}", lambda folder: generate(folder, rows))
    given = f"read_parquet({literal(source / '*.parquet')})"
    everything = orders.checksums(given)
    lookups, ranges = (
        {it: orders.checksums(f"{given} WHERE {it}") for it in its} for its in (LOOKUPS, RANGES)
    )
    for number in bench.rounds:
        for profile in PROFILES:
            project = bench.project(f"{number}-{profile}", DEFINITIONS.format(profile=profile))
            project.receive(*source.glob("*.parquet"))
            sample = project.run_once(profile)
            what = f"the table of {profile}"
            # This also leaves every profile's files equally cached.
            orders.verify(what, orders.delta(project.table), everything)
            yield replace(
                sample,
                table_mb=sum(add["size"] for add in live_files(project.table)) / 1e6,
                lookups_s=ask(what, project.table, lookups),
                ranges_s=ask(what, project.table, ranges),
            )
