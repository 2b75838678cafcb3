"""Several machines on one lake. They share nothing but the bucket."""

import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from e2e.operating.common import (
    CHECKED,
    EVENTS,
    POSITIVE,
    alter,
    eventually,
    quick_flow,
    replay,
    serving,
    values,
    wait_for_values,
)
from e2e.stores.common import RemoteLedger, is_commit
from harness.flows import insert, send
from harness.project import wait_until


def test_a_machine_with_an_empty_folder_takes_over_from_a_running_one(project, plugins):
    ledger, elsewhere = RemoteLedger(project, "mutable", plugins), project.elsewhere()
    ledger.send(3)
    with project.running() as first:
        wait_until(ledger.is_caught_up, "the first machine has caught up")
        ledger.send(6)
        elsewhere.run_once()
        assert first.process.wait(60) == 1 and "fenced" in first.log
    ledger.check()

    ledger.send(2)
    project.run_once()
    ledger.check()


MOMENTS = {
    "a data file": lambda request: request.method == "PUT" and request.path.endswith(".parquet"),
    "its checkpoint": is_commit,
    "a table's commit": lambda request: request.is_conditional_put and "/items/_delta_log/" in request.path,
}


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_machine_that_was_frozen_as_it_sent_something_cannot_commit(project, proxy, plugins, moment):
    """Its request reaches the store only after the other machine has gone on for several syncs."""
    ledger, elsewhere = RemoteLedger(project, "mutable", plugins), project.elsewhere()
    shutil.copytree(project.folder, elsewhere.folder, dirs_exist_ok=True)
    ledger.send(2)
    project.run_once()
    is_sent, may_arrive = threading.Event(), threading.Event()

    def hold(request):
        if MOMENTS[moment](request):
            is_sent.set()
            may_arrive.wait(120)

    def logs():
        return {key: tag for key, tag in project.bucket.versions().items() if "/_delta_log/" in key}

    proxy.rule = hold
    ledger.send(4)
    with project.running() as first:
        assert is_sent.wait(60)
        first.process.send_signal(signal.SIGSTOP)
        elsewhere.run_once()
        before = logs()
        may_arrive.set()
        first.process.send_signal(signal.SIGCONT)
        assert first.process.wait(60) == 1 and "fenced" in first.log
    assert logs() == before

    ledger.send(1)
    elsewhere.run_once()
    ledger.check()


def test_orders_from_another_machine_are_carried_out_by_the_owner(project):
    elsewhere = project.elsewhere()
    project.define(EVENTS + POSITIVE + quick_flow(CHECKED))
    send(project, insert(id=1, v=1), insert(id=2, v=-2))
    with serving(project) as owner:
        wait_for_values(project, [(1, 1)])
        assert replay(elsewhere, "SET v = abs(v)") == (1, 0, 0)
        assert values(project) == [(1, 1), (2, 2)]
        alter(elsewhere, "STATE = CLEAN_AND_RESTART")
        send(project, insert(id=3, v=3))
        wait_for_values(project, [(1, 1), (3, 3)])
        assert owner.stop() == 0 and "fenced" not in owner.log
    assert len(project.keys("_weir/owners/default/")) == 1


def test_an_order_is_carried_out_once_the_lease_of_a_dead_owner_has_lapsed(project):
    project.define(EVENTS + POSITIVE + quick_flow(CHECKED))
    send(project, insert(id=1, v=1), insert(id=2, v=-2))
    with serving(project):
        wait_for_values(project, [(1, 1)])
    assert replay(project.elsewhere(), "SET v = abs(v)") == (1, 0, 0)
    assert values(project) == [(1, 1), (2, 2)]


def test_statements_of_two_machines_and_a_sink_take_turns_on_a_table(project):
    project.define(
        EVENTS
        + quick_flow()
        + """CREATE TABLE shared (id BIGINT, n BIGINT, v BIGINT, PRIMARY KEY (id));
        CREATE SINK latest INTO shared AS SELECT id, v FROM items;"""
    )
    send(project, insert(id=1, v=0))
    with serving(project) as owner, ThreadPoolExecutor(2) as pool:
        eventually(lambda: project.rows("shared"), [(1, None, 0)])
        add = "UPDATE shared SET n = coalesce(n, 0) + 1;" * 3
        writers = [pool.submit(project.elsewhere(name).sql, add) for name in ("second", "third")]
        for v in range(1, 4):
            send(project, insert(id=1, v=v))
        for writer in writers:
            writer.result()
        eventually(lambda: project.rows("shared"), [(1, 6, 3)])
        assert owner.stop() == 0
