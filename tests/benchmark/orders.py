"""The `orders` rows that every workload uses, and the checksums that judge tables of them."""

import functools
import itertools
import json
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb

from benchmark.measure import Failure
from harness import judge
from harness.judge import literal

Checksums = dict[str, int]

COLUMNS = {
    "id": "BIGINT",
    "customer_id": "BIGINT",
    "email": "TEXT",
    "status": "TEXT",
    "amount": "DECIMAL(12,2)",
    "qty": "INT",
    "country": "TEXT",
    "note": "TEXT",
    "created_at": "TIMESTAMP",
    "updated_at": "TIMESTAMP",
}
DECLARATION = ", ".join(f"{name} {kind}" for name, kind in COLUMNS.items())

_STATUSES = "new paid shipped cancelled test"
_COUNTRIES = "US GB DE FR ES IT NL SE JP BR"
_WORDS = """
    please deliver before weekend fragile package leave with neighbour customer called about invoice
    address changed urgent gift wrapping requested second attempt warehouse delayed refund partial
    shipment signature required front entrance morning only
"""


def _one_of(words: str, die: int | str) -> str:
    # As a DuckDB macro that takes the list, this is ten times slower.
    choices = words.split()
    return f"{choices}[1 + roll(id, {die}, {len(choices)})]"


# Each value is a function of the row's id and version. A fifth of the orders have the status `test`;
# one in 200 has an address without `@`, and one in 200 a negative amount.
_MACROS = f"""
CREATE MACRO roll(id, die, sides) AS (hash(hash(id * 32 + die) >> 1) % sides)::BIGINT;
CREATE MACRO an_order(id, version) AS {{
    id: id,
    customer_id: roll(id, 0, 100000),
    email: concat('user', roll(id, 0, 100000), if(roll(id, 1, 200) = 0, '.', '@'),
        'shop', roll(id, 0, 50), '.example'),
    status: {_one_of(_STATUSES, "2 + version")},
    amount: ((1 + roll(id, 4 + version, 100000))::INT * if(roll(id, 6, 200) = 0, -0.01, 0.01))
        ::DECIMAL(12,2),
    qty: (1 + roll(id, 7, 10))::INT,
    country: {_one_of(_COUNTRIES, 8)},
    note: concat_ws(' ', {", ".join(_one_of(_WORDS, die) for die in range(16, 24))}),
    created_at: epoch_ms(1767225600000 + id * 100),
    updated_at: epoch_ms(1767225600000 + id * 100 + version * 86400000 + roll(id, 9, 86400000))
}};
CREATE MACRO orders(start, stop) AS TABLE SELECT unnest(an_order(range, 0)) FROM range(start, stop);
CREATE MACRO iso(moment) AS strftime(moment, '%Y-%m-%dT%H:%M:%S.%g');
"""


@functools.cache
def database() -> duckdb.DuckDBPyConnection:
    """The judge's connection, on all cores, with the macros that generate orders."""
    settings = f"SET threads = {len(os.sched_getaffinity(0))}; SET enable_progress_bar = false;"
    return judge.connection().execute(settings + _MACROS)


def export(files: Mapping[Path, str], options: str) -> None:
    """Writes the result of each query to its file."""
    # DuckDB scans a `range` on one thread, so the files are written side by side.
    shared = database()

    def write(file: Path) -> None:
        with shared.cursor() as cursor:
            cursor.execute(f"COPY ({files[file]}) TO {literal(file)} ({options})")

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(write, files))


def lines(relation: str) -> str:
    """A query of these orders, for writing as JSON Lines."""
    return f"SELECT * REPLACE (iso(created_at) AS created_at, iso(updated_at) AS updated_at) FROM {relation}"


def slices(start: int, stop: int, count: int) -> list[str]:
    """The orders with ids from `start` up to `stop`, as `count` relations."""
    bounds = [start + (stop - start) * part // count for part in range(count + 1)]
    return [f"orders({low}, {high})" for low, high in itertools.pairwise(bounds)]


def delta(table: Path) -> str:
    return f"delta_scan({literal(table)})"


def checksums(relation: str, columns: Mapping[str, str] = COLUMNS) -> Checksums:
    """The number of rows, and for each column a sum of hashes that ties its values to their ids."""
    sums = ", ".join(f"coalesce(sum(hash(id::BIGINT, {name}::{kind})), 0)" for name, kind in columns.items())
    [row] = database().execute(f"SELECT count(*), {sums} FROM {relation}").fetchall()
    return dict(zip(["rows", *columns], row, strict=True))


def save(file: Path, expected: Checksums) -> None:
    file.write_text(json.dumps(expected))


def load(file: Path) -> Checksums:
    return dict(json.loads(file.read_text()))


def times(expected: Checksums, count: int) -> Checksums:
    """Of the same rows, each `count` times."""
    return {name: value * count for name, value in expected.items()}


def verify(what: str, relation: str, expected: Checksums, columns: Mapping[str, str] = COLUMNS) -> None:
    try:
        found = checksums(relation, columns)
    except duckdb.Error as error:
        raise Failure(f"DuckDB cannot read {what}: {error}") from error
    if found["rows"] != expected["rows"]:
        raise Failure(f"{what} has {found['rows']:,} rows instead of {expected['rows']:,}")
    if wrong := [name for name in columns if found[name] != expected[name]]:
        raise Failure(f"{what} has wrong values in {', '.join(wrong)}")
