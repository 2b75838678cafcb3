"""With the lake on S3, whatever fails and when, each change takes effect once."""

import random
import shutil
import signal
import threading

import pytest

from e2e.stores.common import RemoteLedger, is_commit
from e2e.test_faults import STEPS, Ledger, fail_at, kill_at


@pytest.mark.parametrize("step", STEPS)
def test_a_kill_or_an_error_at_any_step_loses_and_repeats_nothing(project, plugins, step):
    ledger = Ledger(project, "mutable", plugins)
    ledger.send(5)
    kill_at(project, step, 1)
    kill_at(project, step, 2)
    shutil.rmtree(project.folder / ".weir/flows")
    fail_at(project, step, 1)
    ledger.check()


def test_kills_at_each_step_in_turn_leave_an_append_only_table_exact(project, plugins):
    ledger = Ledger(project, "append", plugins)
    for step in STEPS:
        ledger.send(2)
        kill_at(project, step, 1)
    project.run_once()
    ledger.check()


# The puts of a first run: the catalog, the owner, and then each sync's checkpoint and tables.
@pytest.mark.parametrize("number", range(1, 7))
def test_a_put_that_was_not_confirmed_takes_effect_once(project, plugins, number):
    ledger = Ledger(project, "mutable", plugins)
    ledger.send(3)
    kill_at(project, "put-unconfirmed", number)
    project.run_once(WEIR_FAULT="put-unconfirmed:2:error")
    ledger.check()


def test_a_kill_in_upkeep_loses_nothing(project, plugins):
    ledger = Ledger(project, "mutable", plugins, retention="0 seconds")
    ledger.send(22, accounts=400)
    kill_at(project, "compaction", 1)
    ledger.send(2, accounts=400)
    kill_at(project, "vacuum", 1)
    project.run_once()
    ledger.check()


@pytest.mark.parametrize("mode", ["mutable", "append"])
def test_kills_at_random_requests_lose_and_repeat_nothing(project, proxy, plugins, mode):

    chance, ledger = random.Random(mode), RemoteLedger(project, mode, plugins, retention="0 seconds")
    for _ in range(6):
        ledger.send(3, accounts=60)
        # Most kills land among syncs, and the others in start-up and recovery.
        left, counting, due = chance.randrange(1, 30), chance.random() < 0.25, threading.Event()

        def count_down(request, due=due):
            nonlocal left, counting
            counting = counting or is_commit(request)
            left -= counting
            if left <= 0:
                due.set()

        proxy.rule = count_down
        with project.running() as server:
            assert due.wait(60)
            assert server.stop(signal.SIGKILL) == -signal.SIGKILL
        if chance.random() < 0.3:
            shutil.rmtree(project.folder / ".weir/flows", ignore_errors=True)
    project.run_once()
    ledger.check()
