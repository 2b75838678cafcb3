"""Several `weir run --cluster NAME` on one lake, each with the flows of its cluster."""

import shutil
import signal
from contextlib import ExitStack, closing, contextmanager

import pytest

from e2e import test_faults
from e2e.clusters.twins import JOURNAL, clusters, repeating
from e2e.operating.common import (
    CHECKED,
    EVENTS,
    POSITIVE,
    alter,
    answer,
    eventually,
    quick_flow,
    refusal,
    replay,
    status,
    values,
    wait_for_values,
)
from e2e.postgres.conftest import Database
from e2e.stores.common import RemoteLedger, is_commit
from e2e.test_faults import Ledger
from harness.cluster import Gate, is_data_file
from harness.flows import insert, send, source, update
from harness.postgres import Postgres
from harness.project import Project, wait_until
from harness.remote import Remote
from harness.store_proxy import Proxy

plugins = test_faults.plugins

CLUSTERS = "CREATE CLUSTER east TYPE = 'LOCAL'; CREATE CLUSTER west TYPE = 'LOCAL';\n"
EAST, WEST = "CLUSTER = 'east'", "CLUSTER = 'west'"
TOTAL = "CREATE MATERIALIZED VIEW total AS SELECT count(*) AS id, sum(v)::BIGINT AS v FROM eastern;\n"


@contextmanager
def running(project, cluster=None):
    """The process of a cluster, or a plain `weir run`."""
    with project.running(*(("--cluster", cluster) if cluster else ())) as server:
        yield server
    assert "panicked at host/" not in server.log


def run_once(project, cluster, status=0):
    return project.weir("run", "--once", "--cluster", cluster, status=status).stderr


def elsewhere(project, name):
    """An empty folder with the same lake."""
    other = Project(project.folder.with_name(name))
    other.environment["WEIR_LAKE"] = str(project.lake)
    return other


def health(project):
    return {name: row["health"] for name, row in clusters(project).items()}


def assert_fenced(server):
    assert server.process.wait(60) == 1 and "fenced" in server.log


def assert_undisturbed(*servers):
    for server in servers:
        assert server.process.poll() is None and server.stop() == 0
        assert "is fenced" not in server.log


def define_three_flows(project, clauses="", also=""):
    """One in each cluster, from a folder that a process finds wherever it runs."""
    project.define(
        CLUSTERS
        + EVENTS.replace("'inbox/'", f"'{project.folder}/inbox/'")
        + quick_flow(f"{EAST} {clauses}", name="eastern")
        + quick_flow(f"{WEST} {clauses}", name="western")
        + quick_flow(clauses, name="central")
        + also
    )


def put_on_east(ledger, also=""):
    definitions = (ledger.project.folder / "project.sql").read_text()
    ledger.project.define(
        CLUSTERS + definitions.replace("CREATE FLOW items", f"CREATE FLOW items {EAST}") + also
    )


def test_a_process_runs_only_its_cluster_and_views_and_sinks_belong_to_the_default(project):
    sink = """CREATE TABLE shared (id BIGINT, v BIGINT, PRIMARY KEY (id));
        CREATE SINK latest INTO shared AS SELECT id, v FROM eastern;"""
    define_three_flows(project, also=TOTAL + sink)
    send(project, insert(id=1, v=5))

    def filled():
        tables = ("eastern", "western", "central", "total", "shared")
        return {table for table in tables if values(project, table) == [(1, 5)]}

    assert "north" in run_once(project, "north", status=1)
    assert filled() == set()
    run_once(project, "east")
    assert filled() == {"eastern"}
    run_once(project, "default")
    assert filled() == {"eastern", "central", "total", "shared"}
    run_once(project, "west")
    assert filled() == {"eastern", "western", "central", "total", "shared"}


def test_processes_share_a_folder_and_statements_fence_none_of_them(project):
    doubled = "CREATE TRANSFORMATION doubled AS SELECT id, v * 2 AS v FROM input;"
    define_three_flows(project, f"{CHECKED} {JOURNAL}", POSITIVE + doubled + TOTAL)
    send(project, insert(id=1, v=1), insert(id=2, v=-2), insert(id=3, v=3))
    with running(project, "east") as east:
        wait_for_values(project, [(1, 1), (3, 3)], "eastern")
        run_once(project, "west")
        assert "already running" in run_once(project, "east", status=1)
        assert health(project) == {"default": "NO_PROCESS", "east": "HEALTHY", "west": "NO_PROCESS"}

        # One flow has a process and the other none; one folder has a server and the other none.
        for name in ("eastern", "western"):
            assert replay(project, "SET v = -v", name) == (1, 0, 0)
            answer(elsewhere(project, "desk"), f"PURGE {name} KEY (3)")
        assert values(project, "eastern") == values(project, "western") == [(1, 1), (2, 2)]
        assert values(project, "central") == []
        project.sql("FLUSH")
        assert values(project, "total") == [(2, 3)]

        with running(project, "default") as default:
            wait_for_values(project, [(1, 1), (3, 3)], "central")
            for name in ("eastern", "western"):
                alter(project, "TRANSFORMATIONS = ('doubled') WITH 'backfill' = 'true'", name)
            wait_for_values(project, [(1, 2), (2, 4)], "eastern")
            project.sql("FLUSH")
            assert values(project, "total") == [(2, 6)]

            send(project, update(id=1, v=10))
            wait_for_values(project, [(2, 24)], "total")
            run_once(project, "west")
            assert values(project, "western") == [(1, 20), (2, 4)]
            assert health(project) == {"default": "HEALTHY", "east": "HEALTHY", "west": "NO_PROCESS"}
            assert_undisturbed(east, default)


def test_a_newer_process_fences_those_whose_flows_it_runs(project):
    define_three_flows(project)
    project.weir("apply")
    sent = []

    def deliver(*tables):
        """Only these tables get one more row, and have all that came before."""
        sent.append((len(sent), 1))
        send(project, insert(id=sent[-1][0], v=1))
        for table in tables:
            wait_for_values(project, sent, table)
        for table in {"eastern", "western", "central"} - set(tables):
            assert sent[-1] not in values(project, table)

    with ExitStack() as stack:

        def start(folder, cluster=None):
            return stack.enter_context(running(elsewhere(project, folder), cluster))

        east, west = start("first", "east"), start("second", "west")
        deliver("eastern", "western")

        replacement = start("third", "east")
        assert_fenced(east)
        deliver("eastern", "western")
        assert west.process.poll() is None

        plain = start("fourth")
        assert_fenced(replacement)
        assert_fenced(west)
        deliver("eastern", "western", "central")

        last = start("fifth", "west")
        assert_fenced(plain)
        deliver("western")
        assert_undisturbed(last)


def test_a_flow_moves_between_running_processes_under_load(project, plugins):
    ledger = Ledger(project, "mutable", plugins)
    put_on_east(ledger)
    ledger.send(1)

    def goes_on():
        before = status(project)["read"]
        wait_until(lambda: status(project)["read"] > before, "the flow goes on")

    project.weir("apply")
    with running(project, "east") as east, running(project, "west") as west:
        with repeating(lambda: ledger.send(1), 0.1):
            goes_on()
            for cluster in (WEST, EAST, WEST):
                alter(project, cluster)
                goes_on()
                goes_on()
            assert_undisturbed(east)
            goes_on()
        wait_until(ledger.is_caught_up, "the flow has caught up")
        assert_undisturbed(west)
    ledger.check()


MOMENTS = {
    "its checkpoint": is_commit,
    "a table's commit": lambda request: request.is_conditional_put and "/items/_delta_log/" in request.path,
}


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_process_that_was_frozen_while_its_flow_moved_gives_up_only_that_flow(
    tmp_path, s3, plugins, moment
):
    """Its request reaches the store only after the other process has gone on for several syncs."""
    project = Remote(tmp_path / "project", s3.bucket())
    ledger = RemoteLedger(project, "mutable", plugins)
    old, new = project.elsewhere("old"), project.elsewhere("new")
    side = source("id BIGINT, v BIGINT", name="side")
    put_on_east(ledger, side + quick_flow(EAST, name="stays", reads="side"))
    for copy in (old, new):
        shutil.copytree(project.folder, copy.folder, dirs_exist_ok=True)
    send(old, {"id": 1, "v": 1}, to="side")
    ledger.send(2)

    def log():
        return project.bucket.versions("lake/public/items/_delta_log/")

    with Proxy(s3) as proxy, ExitStack() as stack:
        old.settings = proxy.settings()
        east = stack.enter_context(running(old, "east"))
        wait_until(ledger.is_caught_up, "the flow has caught up")
        wait_for_values(project, [(1, 1)], "stays")
        west = stack.enter_context(running(new, "west"))
        new.address()

        proxy.rule = gate = Gate(MOMENTS[moment])
        ledger.send(4)
        gate.wait()
        east.process.send_signal(signal.SIGSTOP)
        alter(project, WEST)
        wait_until(ledger.is_caught_up, "the other process has taken the flow over")
        before = log()
        gate.open()
        east.process.send_signal(signal.SIGCONT)

        send(old, {"id": 2, "v": 2}, to="side")
        wait_for_values(project, [(1, 1), (2, 2)], "stays")
        assert east.process.poll() is None and east.stop() == 0
        assert log() == before
        ledger.send(2)
        wait_until(ledger.is_caught_up, "the flow goes on")
        assert_undisturbed(west)
    ledger.check()


def test_a_flow_that_joins_a_table_waits_for_its_writer_in_another_process(tmp_path, s3):
    project = Remote(tmp_path / "project", s3.bucket())
    project.define(
        CLUSTERS
        + source("id BIGINT PRIMARY KEY, name TEXT", name="people")
        + source("id BIGINT, customer BIGINT")
        + "CREATE TRANSFORMATION named AS"
        + " SELECT o.id, c.name FROM input o LEFT JOIN customers c ON c.id = o.customer;"
        + quick_flow(WEST, name="customers", reads="people")
        + quick_flow(f"{EAST} TRANSFORMATIONS = ('named')")
        + quick_flow(EAST, name="unjoined")
    )
    send(project, {"id": 1, "name": "Ada"}, to="people")
    send(project, {"id": 2, "name": "Émile"}, to="people")
    send(project, {"id": 10, "customer": 1}, {"id": 11, "customer": 2})
    writer = project.elsewhere()
    shutil.copytree(project.folder, writer.folder, dirs_exist_ok=True)

    def is_customers(request):
        return is_data_file(request) and "/customers/" in request.path

    with Proxy(s3) as proxy:
        writer.settings = proxy.settings()
        proxy.rule = gate = Gate(lambda it: is_customers(it) and sum(map(is_customers, proxy.requests)) > 1)
        with running(writer, "west") as west:
            gate.wait()
            with project.running("--once", "--cluster", "east") as east:
                wait_until(lambda: project.rows("unjoined"), "the cluster's other flow has run")
                assert project.rows("items") == [] and (2, "Émile") not in project.rows("customers")
                gate.open()
                assert east.process.wait(60) == 0
            assert_undisturbed(west)
    assert project.rows("items") == [(10, "Ada"), (11, "Émile")]


def test_flows_of_different_clusters_cannot_come_to_write_one_table(project):
    """Each follows a schema, and tables of one name appear in both at once."""
    sides = ("east", "west")
    with Postgres() as server, closing(Database(server, project)) as database:
        definitions = f"{CLUSTERS} CREATE SOURCE shop TYPE = 'postgres' WITH 'url' = '{database.url()}';"
        for side in sides:
            database.execute(f"CREATE SCHEMA {side}; CREATE TABLE {side}.of_{side} (id int PRIMARY KEY)")
            database.execute(f"INSERT INTO {side}.of_{side} VALUES (1)")
            options = {"source.tablePattern": f".*[.]{side}[.].*", "source.targetDatabase": "public"}
            definitions += quick_flow(f"CLUSTER = '{side}'", options, name=side, reads="shop")
        project.define(definitions + EVENTS + quick_flow(EAST, name="named"))
        send(project, insert(id=1, v=1))
        project.weir("apply")
        second = f"CREATE FLOW second SOURCE = 'inbox' TABLE_NAME = 'named' {WEST}"
        assert "already written" in refusal(project, second)

        def outcomes():
            """Of the flows whose table `items` has started or been refused, whether it has started."""
            rows = ((side, row) for side in sides for row in database.tables(side))
            return {
                side: not row["error"]
                for side, row in rows
                if row["table"].endswith(".items")
                and (row["error"] or row["state"] == "INCREMENTAL_REPLICATION")
            }

        with running(project, "east") as east, running(project, "west") as west:
            for side in sides:
                wait_for_values(project, [(1,)], f"of_{side}", "id")
            # They stay empty at first, since a table that has rows is refused in any case.
            database.execute(
                "".join(f"CREATE TABLE {it}.items (id int PRIMARY KEY, side text);" for it in sides)
            )
            eventually(lambda: sorted(outcomes().values()), [False, True])
            (winner,) = (side for side, has_started in outcomes().items() if has_started)
            for key, side in enumerate(sides):
                database.execute(f"INSERT INTO {side}.items VALUES ({key}, '{side}')")
                database.execute(f"INSERT INTO {side}.of_{side} VALUES (2)")
            for side in sides:
                wait_for_values(project, [(1,), (2,)], f"of_{side}", "id")
            wait_for_values(project, [(winner,)], columns="side")
            assert_undisturbed(east, west)
        assert values(project, columns="side") == [(winner,)]
