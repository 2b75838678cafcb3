"""Whatever fails and when, each change takes effect once."""

import random
import shutil
import signal
import time
from collections import Counter

import pytest

from harness.flows import SYNC_PER_FILE, counts, flow, plugin, quarantined, send, source
from harness.project import Project, wait_until

STEPS = [
    "data-file",
    "files-written",
    "state-written",
    "committed",
    "table-published",
    "quarantine-published",
    "acknowledged",
    "cleaned-up",
]
KEYS = {"mutable": "RECORD_KEY_FIELDS = ('account')", "append": ""}


class Ledger:
    """Payments that pass a plugin with state and a rule. One that is lost or repeated shows in all totals."""

    def __init__(self, project, mode, plugins, **options):
        self.project, self.mutable, self.payments = project, mode == "mutable", []
        self.chance = random.Random(1)
        shutil.copytree(plugins, project.folder, dirs_exist_ok=True)
        project.define(
            source("id BIGINT, account BIGINT, amount BIGINT")
            + plugin("TRANSFORMATION", "running_total", key="account", column="amount")
            + "CREATE VALIDATION not_negative CHECK (amount >= 0);"
            + flow(
                f"{KEYS[mode]} TRANSFORMATIONS = ('running_total') VALIDATIONS = ('not_negative')",
                SYNC_PER_FILE | {"flow.batchRows": 5} | {f"flow.{key}": it for key, it in options.items()},
            )
        )

    def send(self, files, accounts=15):
        for _ in range(files):
            amounts = [self.chance.randrange(100) for _ in range(10)] + [-1, -2]
            self.chance.shuffle(amounts)
            rows = [
                {"id": number, "account": self.chance.randrange(accounts), "amount": amount}
                for number, amount in enumerate(amounts, len(self.payments) + 1)
            ]
            self.payments += rows
            send(self.project, *rows)

    def expected(self):
        totals, table, entries = Counter(), {}, []
        last = {row["account"]: row["id"] for row in self.payments}
        for number, account, amount in (row.values() for row in self.payments):
            totals[account] += amount
            if amount < 0:
                entries.append((number, "superseded" if self.mutable and last[account] > number else "held"))
            else:
                table[account if self.mutable else number] = (
                    number,
                    account,
                    amount,
                    totals[account],
                    number,
                )
        return sorted(table.values()), entries

    def is_caught_up(self):
        return self.project.rows("items") == self.expected()[0]

    def check(self):
        rows, entries = self.expected()
        assert self.project.rows("items") == rows
        assert quarantined(self.project, "row_id, state") == entries
        assert quarantined(self.project, "id") == [(number + 1,) for number in range(len(entries))]
        assert counts(self.project) == (
            len(self.payments),
            len(self.payments) - len(entries),
            len(entries),
            0,
        )


@pytest.fixture(scope="module")
def plugins(tmp_path_factory):
    """A folder with the plugin and its machine code, so that it is compiled once."""
    project = Project(tmp_path_factory.mktemp("compiled") / "project")
    project.add_plugins("running_total")
    project.define(
        source("id BIGINT")
        + plugin("TRANSFORMATION", "running_total", key="id", column="id")
        + flow("TRANSFORMATIONS = ('running_total')")
    )
    send(project, {"id": 1})
    project.run_once()
    for name in ("lake", "inbox", ".weir/flows"):
        shutil.rmtree(project.folder / name, ignore_errors=True)
    return project.folder


def kill_at(project, step, number):
    project.run_once(status=-signal.SIGABRT, WEIR_FAULT=f"{step}:{number}:kill")


def fail_at(project, step, number):
    said = project.run_once(WEIR_FAULT=f"{step}:{number}:error").stderr
    assert "tries again" in said and "has recovered" in said


@pytest.mark.parametrize("mode", KEYS)
@pytest.mark.parametrize("step", STEPS)
def test_a_kill_at_any_step_loses_and_repeats_nothing(project, plugins, step, mode):
    ledger = Ledger(project, mode, plugins)
    ledger.send(7)
    for number in (1, 3, 1):
        kill_at(project, step, number)
    project.run_once()
    ledger.check()

    ledger.send(3)
    kill_at(project, step, 2)
    shutil.rmtree(project.folder / ".weir/flows")
    project.run_once()
    ledger.check()


@pytest.mark.parametrize("mode", KEYS)
@pytest.mark.parametrize("step", STEPS)
def test_an_error_at_any_step_is_retried_and_repeats_nothing(project, plugins, step, mode):
    ledger = Ledger(project, mode, plugins)
    for number in (1, 2):
        ledger.send(3)
        fail_at(project, step, number)
        ledger.check()


# The puts of a first run: the catalog, the owner, and then each sync's checkpoint and tables.
@pytest.mark.parametrize("number", range(1, 10))
def test_a_put_that_was_not_confirmed_takes_effect_once(tmp_path, plugins, number):
    killed, failed = (Ledger(Project(tmp_path / name), "mutable", plugins) for name in ("killed", "failed"))
    killed.send(4)
    kill_at(killed.project, "put-unconfirmed", number)
    killed.project.run_once()
    killed.check()

    # Weir reads the put back and says nothing. The kill above shows that the run gets this far.
    failed.send(4)
    failed.project.run_once(WEIR_FAULT=f"put-unconfirmed:{number}:error")
    failed.check()


@pytest.mark.parametrize("inject", [kill_at, fail_at])
@pytest.mark.parametrize("step", ["compaction", "vacuum"])
def test_a_fault_in_upkeep_loses_nothing(project, plugins, step, inject):
    ledger = Ledger(project, "mutable", plugins, retention="0 seconds")
    ledger.send(22, accounts=400)
    inject(project, step, 1)
    ledger.send(2, accounts=400)
    project.run_once()
    ledger.check()


@pytest.mark.parametrize("mode", KEYS)
@pytest.mark.parametrize("seed", range(2))
def test_kills_at_random_moments_lose_and_repeat_nothing(project, plugins, seed, mode):
    chance, ledger = random.Random(seed), Ledger(project, mode, plugins, retention="0 seconds")

    def commits():
        return len(list(project.table("items").glob("_delta_log/*.json")))

    for _ in range(10):
        ledger.send(4, accounts=60)
        before = commits()
        with project.running() as server:
            # Most kills land among syncs, and the others in start-up and recovery.
            if chance.random() < 0.7:
                wait_until(lambda before=before: commits() != before, "a sync is published")
            time.sleep(chance.random() * 0.08)
            assert server.stop(signal.SIGKILL) == -signal.SIGKILL
        if chance.random() < 0.3:
            shutil.rmtree(project.folder / ".weir/flows", ignore_errors=True)
    project.run_once()
    ledger.check()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM], ids=lambda how: how.name)
def test_a_signal_finishes_the_sync_and_exits_cleanly(project, plugins, how):
    ledger = Ledger(project, "append", plugins)
    ledger.send(15)
    with project.running() as server:
        wait_until(lambda: project.rows("items"), "rows arrive")
        assert server.stop(how) == 0
    _, written, held, _ = counts(project)
    assert (len(project.rows("items")), len(quarantined(project, "id"))) == (written, held)
    project.run_once()
    ledger.check()


def test_a_second_run_in_the_same_folder_is_refused(project, plugins):
    ledger = Ledger(project, "mutable", plugins)
    ledger.send(1)
    with project.running() as server:
        wait_until(ledger.is_caught_up, "the first file arrives")
        assert "already running" in project.run_once(status=1).stderr
        ledger.send(1)
        wait_until(ledger.is_caught_up, "the second file arrives")
        assert server.stop() == 0
    ledger.check()


def test_deleting_the_cache_under_a_running_flow_loses_nothing(project, plugins):
    ledger = Ledger(project, "mutable", plugins)
    ledger.send(3)
    with project.running() as server:
        wait_until(ledger.is_caught_up, "the first files arrive")
        (project.folder / ".weir").rename(project.folder.parent / "old-cache")
        assert "already running" in project.run_once(status=1).stderr
        ledger.send(3)
        wait_until(ledger.is_caught_up, "the other files arrive")
        assert server.stop() == 0
    ledger.check()


@pytest.mark.parametrize("mode", KEYS)
def test_a_run_elsewhere_on_the_lake_fences_the_first(project, plugins, mode):
    ledger = Ledger(project, mode, plugins)
    elsewhere = Project(project.folder.parent / "elsewhere")
    shutil.copytree(project.folder, elsewhere.folder, dirs_exist_ok=True)
    ledger.send(25)
    (elsewhere.folder / "inbox").symlink_to(project.folder / "inbox")
    with project.running() as first:
        wait_until(lambda: project.rows("items"), "the first run writes")
        elsewhere.run_once(WEIR_LAKE=str(project.lake))
        assert first.process.wait(60) == 1
        assert "fenced" in first.log
    ledger.check()

    ledger.send(2)
    project.run_once()
    ledger.check()


def test_a_paused_run_writes_nothing_after_it_was_fenced(project, plugins):
    ledger = Ledger(project, "append", plugins)
    elsewhere = Project(project.folder.parent / "elsewhere")
    shutil.copytree(project.folder, elsewhere.folder, dirs_exist_ok=True)
    ledger.send(12)
    (elsewhere.folder / "inbox").symlink_to(project.folder / "inbox")
    with project.running() as first:
        wait_until(lambda: project.rows("items"), "the first run writes")
        first.process.send_signal(signal.SIGSTOP)
        ledger.send(3)
        elsewhere.run_once(WEIR_LAKE=str(project.lake))
        first.process.send_signal(signal.SIGCONT)
        assert first.process.wait(60) == 1
    ledger.check()
