"""A dataflow writes CSV files into a lake on S3."""

import signal
import threading
from contextlib import closing

from e2e.databases.conftest import OnPostgres
from e2e.postgres import conftest as for_postgres
from harness import dataflows
from harness.dataflows import select
from harness.store_proxy import Proxy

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


def test_a_fenced_machine_deletes_no_file_of_the_next(project, s3, postgres):
    with closing(OnPostgres(postgres, project)) as database, Proxy(s3) as proxy:
        database.add_items()
        dataflows.start(database, select("public", "items"), DataFormat="csv", ProcessType="full-load")
        database.run()
        project.sql("ALTER FLOW items RESTART TABLE items")
        other, project.settings = project.elsewhere(), proxy.settings()
        sent, released = threading.Event(), threading.Event()

        def hold_the_removal(request):
            if b"lake/public/items/LOAD" in request.body and not sent.is_set():
                sent.set()
                released.wait(60)

        proxy.rule = hold_the_removal
        with project.running() as first:
            assert sent.wait(60)
            first.process.send_signal(signal.SIGSTOP)
            other.sql("ALTER FLOW items RESTART TABLE items")
            other.run_once(SHOP_PASSWORD=project.environment["SHOP_PASSWORD"])
            released.set()
            first.process.send_signal(signal.SIGCONT)
            assert first.process.wait(60) == 1
        assert changes(other) == [("I", 1), ("I", 2), ("I", 3)]
