"""A dataflow writes CSV files into a lake on S3."""

import signal
from contextlib import closing

from e2e.databases.conftest import OnPostgres
from e2e.postgres import conftest as for_postgres
from harness import dataflows
from harness.dataflows import select

postgres = for_postgres.postgres


def changes(project, table="items"):
    """`Op` and id of each row in the bucket, which must be what SELECT reads."""
    rows = [(row["Op"], int(row["id"])) for row in dataflows.csv_rows(project, table)]
    assert sorted(rows) == sorted(tuple(it.values()) for it in project.sql(f'SELECT "Op", id FROM {table}'))
    return rows


def test_each_change_is_in_one_file(project, postgres):
    with closing(OnPostgres(postgres, project)) as database:
        database.add_items()
        dataflows.start(database, select("public", "items"), DataFormat="csv")
        project.run_once(-signal.SIGABRT, WEIR_FAULT="file-revealed:1:kill")
        assert project.keys("public/") == ["public/items/LOAD00000001.csv"]
        database.execute("DELETE FROM items")
        for point in ("files-written", "committed"):
            project.run_once(-signal.SIGABRT, WEIR_FAULT=f"{point}:1:kill")
        database.run()
        assert changes(project) == [(op, key) for op in "ID" for key in (1, 2, 3)]

        project.bucket.delete("lake/public/items/LOAD00000001.csv")
        project.sql("PURGE items TABLE items KEY (2)")
        assert changes(project) == [("D", 1), ("D", 3)]
        project.sql("DROP FLOW items WITH TABLES")
        assert project.keys("public/") + project.keys("_weir/files/") == []
