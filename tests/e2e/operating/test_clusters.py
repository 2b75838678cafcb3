"""A cluster gives its flows threads and memory of their own."""

from contextlib import suppress
from pathlib import Path

from e2e.operating.common import alter, eventually, quick_flow, serving, wait_for_values
from harness.delta_log import actions
from harness.flows import send, send_parquet, source


def threads(server, cluster):
    """The processor time of each of a cluster's threads, in ticks."""
    ticks = []
    for task in Path(f"/proc/{server.process.pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):
            if (task / "comm").read_text().startswith(f"weir:{cluster}"):
                fields = (task / "stat").read_text().rpartition(")")[2].split()
                ticks.append(int(fields[11]) + int(fields[12]))
    return ticks


def test_a_flow_works_on_the_threads_of_its_cluster_and_moves_while_it_runs(project):
    project.define(
        source("id BIGINT")
        + "CREATE CLUSTER one TYPE = 'LOCAL' WITH 'threads' = 1;"
        + "CREATE CLUSTER two TYPE = 'LOCAL' WITH 'threads' = 3;"
        + "CREATE TRANSFORMATION heavy AS SELECT id, md5(repeat(id::TEXT, 100000)) AS digest FROM input;"
        + quick_flow("CLUSTER = 'one' TRANSFORMATIONS = ('heavy')")
        + source("id BIGINT", name="idle")
        + quick_flow("CLUSTER = 'one'", name="first", reads="idle")
        + quick_flow("CLUSTER = 'two'", name="second", reads="idle")
    )
    (project.folder / "idle").mkdir()
    sent = []

    def busiest_cluster():
        before = {name: sum(threads(server, name)) for name in ("one", "two", "default")}
        sent.append(send(project, *({"id": key} for key in range(1000, 1200))))
        wait_for_values(project, [(200 * len(sent),)], columns="count(*)")
        spent = {name: sum(threads(server, name)) - ticks for name, ticks in before.items()}
        busiest = max(spent, key=spent.get)
        assert spent[busiest] > 0.75 * sum(spent.values()), spent
        return busiest

    (project.folder / "inbox").mkdir()
    with serving(project) as server:
        eventually(lambda: (len(threads(server, "one")), len(threads(server, "two"))), (1, 3))
        assert busiest_cluster() == "one"
        for cluster in ("two", "default"):
            alter(project, f"CLUSTER = '{cluster}'")
            assert busiest_cluster() == cluster

        alter(project, "CLUSTER = 'two'")
        listed = {it["name"]: it for it in project.sql("SHOW CLUSTERS")}
        assert sorted(listed) == ["default", "one", "two"]
        assert list(listed["two"])[:5] == ["name", "type", "threads", "memory", "used_by"]
        assert (listed["two"]["type"], int(listed["two"]["threads"])) == ("LOCAL", 3)
        assert sorted(listed["two"]["used_by"].split(", ")) == ["items", "second"]

        project.sql("CREATE OR REPLACE CLUSTER two TYPE = 'LOCAL' WITH 'threads' = 2")
        eventually(lambda: len(threads(server, "two")), 2)
        project.sql("DROP FLOW first; DROP CLUSTER one")
        eventually(lambda: threads(server, "one"), [])


def test_a_cluster_with_little_memory_writes_a_large_sync_in_more_files(project):
    options = {"flow.batchRows": 500}
    project.define(
        source("", "parquet")
        + "CREATE CLUSTER small TYPE = 'LOCAL' WITH 'memory' = '16MB';"
        + quick_flow("CLUSTER = 'small'", options, name="tight")
        + quick_flow("", options, name="roomy")
    )
    send_parquet(project, {"id": range(10_000), "body": [f"{key:05}" * 800 for key in range(10_000)]})
    project.run_once()

    assert len(actions(project.table("roomy"), "add")) == 1
    assert len(actions(project.table("tight"), "add")) >= 3
    for table in ("tight", "roomy"):
        assert project.rows(table, "SELECT count(*), count(DISTINCT body) FROM t") == [(10_000, 10_000)]
