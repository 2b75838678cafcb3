"""Executors and schedulers that die, stop or are missing. Each test has a cluster of its own."""

import signal
import socket
from contextlib import ExitStack

import pytest

from e2e.clusters.twins import BIG, EVENT_COLUMNS, JOURNAL, PLACED, SHARED, Changes, Twins, clusters
from e2e.operating.common import (
    APPEND,
    POSITIVE,
    alter,
    eventually,
    quick_flow,
    serving,
    status,
    wait_for_state,
    wait_for_values,
)
from harness.cluster import ANY_PORT, Ballista, Gate, closed_port, definition, executors_of, is_data_file
from harness.flows import SYNC_PER_FILE, flow, plugin, send, source
from harness.project import Project, wait_until
from harness.store_proxy import Proxy


class Shop(Twins):
    """Changes into a mutable table with a journal, and into one that would show any row twice."""

    def __init__(self, folder, bucket, cluster):
        super().__init__(folder, bucket, cluster)
        self.changes = Changes()
        self.define(
            self.source("inbox", "debezium-json", EVENT_COLUMNS)
            + PLACED
            + POSITIVE
            + plugin("TRANSFORMATION", "echo")
            + flow(
                f"{BIG} TRANSFORMATIONS = ('placed', 'echo') VALIDATIONS = ('positive') {JOURNAL}",
                SYNC_PER_FILE,
            )
            + flow(f"{BIG} {APPEND}", SYNC_PER_FILE, "history"),
            "echo",
        )
        self.deliver()

    def deliver(self):
        for _ in range(4):
            self.send("inbox", *self.changes.some(100))

    def catch_up(self):
        """Waits until the running flows have committed all."""
        eventually(lambda: [it["read"] for it in self.spread.sql("SHOW FLOWS")], [self.changes.count] * 2)

    def check(self):
        self.local.run_once()
        # The plugin writes the key, so the table has a hash of it under the lake's own secret.
        assert [row[:3] for row in self.same("items", "* EXCLUDE (_key)")] == self.changes.rows()
        assert len(self.same("history")) == len(self.same_journal("items")) == self.changes.count
        assert self.same_entries("items")
        self.assert_same_counts()


@pytest.fixture
def shop_on(tmp_path, s3):
    """Makes a shop whose scheduler has that `--executor-timeout`, and no executors yet."""
    with ExitStack() as stack:

        def make(executor_timeout):
            cluster = Ballista(tmp_path / "cluster", s3.settings() | SHARED, executor_timeout)
            return Shop(tmp_path, s3.bucket(), stack.enter_context(cluster))

        yield make


@pytest.fixture
def proxy(s3):
    with Proxy(s3) as proxy:
        yield proxy


@pytest.mark.parametrize("point", ["task-begun:4", "task-written:2"])
def test_the_tasks_of_an_executor_that_is_killed_are_done_once_by_the_other(shop_on, point):
    shop = shop_on("7s")
    cluster = shop.cluster
    victim, survivor = cluster.start_executor(WEIR_FAULT=f"{point}:kill"), cluster.start_executor()
    cluster.wait_for(victim, survivor)
    # Which executor gets a task is up to the scheduler.
    for _ in range(5):
        said = shop.spread.run_once().stderr
        if victim.process.poll() is not None:
            break
        shop.deliver()

    assert victim.process.poll() == -signal.SIGABRT
    assert cluster.workers() == {victim, survivor}
    assert "tries again" not in said, "the sync was retried, and not just the tasks"
    shop.check()
    assert not [key for key in shop.spread.keys("_weir/flows/") if "/staged/" in key]
    shop.assert_discreet(said)
    eventually(cluster.addresses, {survivor.address})


def test_an_executor_that_is_stopped_hands_its_task_back(shop_on, proxy):
    """The scheduler would not miss it within the test's time."""
    shop = shop_on("3600s")
    cluster = shop.cluster
    proxy.rule = gate = Gate(is_data_file)
    leaving = cluster.start_executor(**proxy.settings())
    cluster.wait_for(leaving)
    with shop.spread.running("--once") as run:
        gate.wait()
        staying = cluster.start_executor()
        cluster.wait_for(staying)
        assert leaving.stop() == 0
        assert run.process.wait(120) == 0
    gate.open()

    assert cluster.addresses() == {staying.address} and cluster.workers() == {leaving, staying}
    shop.check()


def test_a_task_is_run_again_when_its_executor_goes_silent_with_the_answer(tmp_path, project):
    with Ballista(tmp_path / "cluster", {}) as cluster:
        silent = cluster.start_executor("--advertise", "127.0.0.2")
        project.define(definition(cluster.port) + source("id BIGINT") + flow(BIG))
        send(project, {"id": 1})
        with socket.create_server(("127.0.0.2", silent.port)) as port, project.running("--once") as run:
            port.settimeout(120)
            with port.accept()[0]:
                cluster.wait_for(cluster.start_executor())
                assert silent.stop() == 0
                assert run.process.wait(120) == 0
    assert project.rows("items") == [(1,)] and "tries again" not in run.log


def test_a_flow_stops_or_moves_while_a_task_of_its_rebuild_hangs(shop_on, proxy):
    shop = shop_on("3600s")
    shop.cluster.wait_for(shop.cluster.start_executor(**proxy.settings()))
    shop.run_once()
    for project in shop.both:
        alter(project, "TRANSFORMATIONS = ('echo') WITH 'backfill' = 'true'")

    proxy.rule = gate = Gate(is_data_file)
    with serving(shop.spread) as server:
        gate.wait()
        assert server.stop() == 0
    assert "tries again" not in server.log and "failed" not in server.log

    with serving(shop.spread) as server:
        alter(shop.spread, "CLUSTER = 'default'")
        eventually(lambda: list(shop.spread.sql("SELECT * FROM items LIMIT 1")[0]).count("place"), 0)
        assert server.stop() == 0
    gate.open()
    shop.local.run_once()
    assert shop.same("items", "id, v, part") == shop.changes.rows()


def test_a_sync_is_tried_again_when_the_scheduler_is_killed(shop_on, proxy):
    shop = shop_on("60s")
    cluster = shop.cluster
    executors = [cluster.start_executor(**proxy.settings()) for _ in range(2)]
    cluster.wait_for(*executors)
    with serving(shop.spread) as server:
        shop.catch_up()
        assert cluster.workers() == set(executors) and "tries again" not in server.log

        proxy.rule = gate = Gate(is_data_file)
        shop.deliver()
        gate.wait()
        cluster.kill_scheduler()
        # The task that was held goes on, and writes a file that nobody may commit twice.
        gate.open()
        wait_until(lambda: "tries again" in server.log, "the flow misses the scheduler")
        assert len(shop.spread.rows("history")) < shop.changes.count

        cluster.start_scheduler()
        cluster.wait_for(*executors)
        cluster.forget()
        shop.deliver()
        shop.catch_up()
        assert server.stop() == 0

    assert cluster.workers() == set(executors)
    assert any("/_weir/flows/" in it.path and "/staged/" in it.path for it in proxy.requests)
    shop.check()
    shop.assert_discreet(server.log)


def test_flows_fail_without_executors_or_a_scheduler_and_recover(tmp_path, project):
    with Ballista(tmp_path / "cluster", {}) as cluster, closed_port() as nowhere:
        project.define(
            definition(cluster.port, "deserted")
            + definition(nowhere.getsockname()[1], "absent")
            + source("id BIGINT, v BIGINT")
            + quick_flow("CLUSTER = 'deserted'", name="waiting")
            + quick_flow("CLUSTER = 'absent'", name="stranded")
            + quick_flow()
        )
        send(project, {"id": 1, "v": 1})
        project.weir("apply")
        listed = clusters(project)
        assert (listed["deserted"]["health"], listed["deserted"]["executors"]) == ("NO_EXECUTORS", 0)
        assert listed["absent"]["health"] == "UNREACHABLE" and listed["absent"]["error"]

        with serving(project) as server:
            wait_for_values(project, [(1, 1)])
            for name, its_cluster in {"waiting": "deserted", "stranded": "absent"}.items():
                failed = f"flow `{name}` failed"
                wait_until(lambda failed=failed: failed in server.log, failed, 180)
                wait_for_state(project, "FAILED", name)
                assert its_cluster in status(project, name)["error"]
                assert f"flow `{name}` tries again" in server.log and project.rows(name) == []

            cluster.start_executor()
            alter(project, "CLUSTER = 'default'", "stranded")
            for name in ("waiting", "stranded"):
                wait_for_values(project, [(1, 1)], name)
                wait_for_state(project, "RUNNING", name)
            assert clusters(project)["deserted"]["health"] == "HEALTHY"
            assert {task.flow for task in cluster.tasks()} == {"waiting"}
            assert server.stop() == 0


def test_an_executor_waits_for_its_scheduler_and_serves_only_its_own_lake(tmp_path):
    own, other = Project(tmp_path / "own"), Project(tmp_path / "other")
    with Ballista(tmp_path / "cluster", {}) as cluster:
        for project in (own, other):
            project.define(definition(cluster.port) + source("id BIGINT") + flow(BIG))
            send(project, {"id": 1})
        own.weir("apply")

        cluster.kill_scheduler()
        executor = cluster.start(
            *("executor", "--scheduler", f"df://{cluster.scheduler.address}", "--listen", ANY_PORT),
            *("--advertise", "127.0.0.1", "--threads", "3", "--work-dir", str(tmp_path / "work")),
            *("--lake", str(own.lake)),
        )
        assert executor.status("/healthz") == 200 and executor.status("/readyz") >= 500
        cluster.start_scheduler()
        eventually(lambda: executor.status("/readyz"), 200)
        eventually(lambda: executors_of(cluster.port), [{"address": executor.address, "threads": 3}])

        said = other.run_once(status=1).stderr
        assert "lake" in said.partition("flow `items` failed")[2]
        assert not cluster.tasks() and not list(other.lake.rglob("*.parquet"))
        own.run_once()
        assert own.rows("items") == [(1,)] and "apply" in cluster.kinds("items")

        cluster.kill_scheduler()
        wait_until(lambda: executor.status("/readyz") >= 500, "the executor misses the scheduler")
        assert executor.stop() == 0
