"""The peers' jobs: `peers.py JOB ARGUMENTS...`, run in the environment that peers.txt pins.

Each job imports only what it uses, because the imports count towards its time and memory.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


def statement(sql: str) -> None:
    import duckdb

    duckdb.connect(config={"autoinstall_known_extensions": False}).execute(sql)


def parquet_settings() -> Any:
    """For delta-rs. Snappy as in Weir, with dictionaries only where they pay, and no page statistics."""
    from deltalake import ColumnProperties, WriterProperties

    def column(dictionary: bool) -> ColumnProperties:
        return ColumnProperties(dictionary_enabled=dictionary, statistics_enabled="CHUNK")

    return WriterProperties(
        compression="SNAPPY",
        default_column_properties=column(dictionary=False),
        column_properties={name: column(dictionary=True) for name in ("status", "qty", "country")},
    )


def merge(path: str, result: str, *commits: str) -> None:
    """Merges each Parquet file of changes, and writes to `result` what each MERGE alone cost."""
    import pyarrow.parquet
    from deltalake import DeltaTable

    def size() -> int:
        return sum(file.stat().st_size for file in Path(path).rglob("*") if file.is_file())

    table, costs = DeltaTable(path), []
    for commit in commits:
        changes = pyarrow.parquet.read_table(commit)
        values = {name: f"change.{name}" for name in changes.column_names if name != "op"}
        before, wall, cpu = size(), time.monotonic(), time.process_time()
        (
            table.merge(
                changes,
                "stored.id = change.id",
                source_alias="change",
                target_alias="stored",
                writer_properties=parquet_settings(),
            )
            .when_matched_delete("change.op = 'd'")
            .when_matched_update(values)
            .when_not_matched_insert(values, "change.op <> 'd'")
            .execute()
        )
        wall, cpu = time.monotonic() - wall, time.process_time() - cpu
        costs.append({"wall_s": wall, "cpu_s": cpu, "written_mb": (size() - before) / 1e6})
    Path(result).write_text(json.dumps(costs))


def snapshot(url: str, path: str) -> None:
    import connectorx
    import pyarrow
    from deltalake import write_deltalake

    cores = len(os.sched_getaffinity(0))
    rows = connectorx.read_sql(
        url,
        "SELECT * FROM orders",
        return_type="arrow_stream",
        batch_size=65536,
        partition_on="id",
        partition_num=cores,
    )
    # connectorx widens every NUMERIC.
    amount = pyarrow.field("amount", pyarrow.decimal128(12, 2))
    schema = rows.schema.set(rows.schema.get_field_index("amount"), amount)
    write_deltalake(path, rows.cast(schema), writer_properties=parquet_settings())


def fetch(server: str, database: str, user: str, query: str, rows: str) -> None:
    """Fetches a result from SQL Server as Arrow batches, and only counts its rows."""
    import mssql_python

    login: dict[str, Any] = {
        "Server": server,
        "Database": database,
        "UID": user,
        "PWD": os.environ["PASSWORD"],
    }
    with mssql_python.connect(Encrypt="yes", TrustServerCertificate="yes", **login) as connection:
        found = sum(batch.num_rows for batch in connection.cursor().execute(query).arrow_reader())
    if found != int(rows):
        sys.exit(f"fetched {found} rows instead of {rows}")


JOBS: dict[str, Callable[..., None]] = {
    "statement": statement,
    "merge": merge,
    "snapshot": snapshot,
    "fetch": fetch,
}

if __name__ == "__main__":
    JOBS[sys.argv[1]](*sys.argv[2:])
