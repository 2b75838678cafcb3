"""What Weir asks of a store, and what it does with bad answers."""

import itertools
import threading
from collections import Counter

import pytest

from e2e.operating.common import EVENTS, values
from e2e.stores.common import RemoteLedger, define_one_row, is_commit, on_every_store, said
from e2e.test_faults import Ledger
from harness.flows import SYNC_PER_FILE, flow, insert, send
from harness.project import wait_until
from harness.store_proxy import Fault, refusal


def kind(request):
    if "list-type" in request.query:
        return "LIST"
    return "DELETE" if "delete" in request.query else request.method


def work(requests):
    """Counts by kind, without leases and polling. Each look at the catalog comes with one at the owner."""
    own = [it for it in requests if "/leases/" not in it.path]
    counted = Counter(map(kind, own))
    for poll in (it for it in own if "/_weir/catalog/" in it.path):
        counted[kind(poll)] -= 2
    return counted


def listed_bytes(requests):
    return sum(it.answered_bytes for it in requests if kind(it) == "LIST")


def test_requests_for_a_sync_do_not_grow_with_the_age_of_the_table(project, proxy):
    def is_last(request):
        return is_commit(request) and request.path.endswith("0252.json")

    project.define(EVENTS + flow(options=SYNC_PER_FILE))
    for number in range(252):
        send(project, insert(id=number, v=0), insert(id=number // 2, v=1))
    # Not `--once`, which polls the owner alone.
    with project.running() as server:
        wait_until(lambda: any(map(is_last, proxy.requests[-200:])), "each file has had its sync", 300)
        assert server.stop() == 0
    assert values(project) == [(id, int(id < 126)) for id in range(252)]

    # Fifty syncs have three or four compactions, each of which reads its files.
    commits = [number for number, request in enumerate(proxy.requests) if is_commit(request)]
    young, old = (proxy.requests[commits[first] : commits[first + 50]] for first in (21, 201))
    print(f"requests in 50 syncs, early: {dict(work(young))}, late: {dict(work(old))}")
    assert work(old).total() <= work(young).total() * 1.1
    # A listing that grows is still one request, until it has a thousand names.
    assert listed_bytes(old) <= listed_bytes(young) * 1.1


@pytest.mark.parametrize(
    "answer", [Fault.UNCONDITIONAL, refusal(501, "NotImplemented")], ids=["ignored", "501"]
)
def test_a_store_without_conditional_put_is_refused(project, proxy, answer):
    proxy.rule = lambda request: answer if request.is_conditional_put else None
    define_one_row(project)
    for command in (["check"], ["run", "--once"]):
        assert "conditional put" in said(project.weir(*command, status=1))
    assert project.keys() == []


@on_every_store
def test_a_check_tries_a_conditional_put_and_leaves_nothing(project, proxy):
    define_one_row(project)
    project.weir("check")
    assert any(it.is_conditional_put for it in proxy.requests)
    assert project.bucket.keys() == []


class Weather:
    """Gives every `nth` request the next of `faults`, but spares a request that was spoiled just before."""

    def __init__(self, nth, *faults):
        self.nth, self.faults, self.spoiled = nth, itertools.cycle(faults), 0
        self.numbers, self.repeats, self.lock = itertools.count(1), set(), threading.Lock()

    def __call__(self, request):
        with self.lock:
            if (key := (request.method, request.target)) in self.repeats:
                self.repeats.remove(key)
            elif next(self.numbers) % self.nth == 0:
                self.repeats.add(key)
                self.spoiled += 1
                return next(self.faults)
        return None


@on_every_store
def test_throttling_errors_and_broken_connections_are_retried(project, proxy, plugins):
    ledger = RemoteLedger(project, "mutable", plugins)
    refusals = refusal(503, "SlowDown"), refusal(429, "TooManyRequests"), refusal(500, "InternalError")
    proxy.rule = weather = Weather(5, *refusals, Fault.DROPPED, Fault.LOST, Fault.CUT)
    ledger.send(4)
    assert "tries again" not in project.run_once().stderr
    assert weather.spoiled >= 12
    assert [it["id"] for it in project.sql("SELECT id FROM items ORDER BY id")] == [
        row[0] for row in ledger.expected()[0]
    ]
    ledger.check()


def test_a_body_that_is_cut_short_is_asked_for_again(project, proxy, plugins):
    ledger, weather = RemoteLedger(project, "mutable", plugins), Weather(1, Fault.CUT)
    ledger.send(2)
    project.run_once()
    ledger.send(1)
    (project.folder / ".weir/flows").rename(project.folder.parent / "old-cache")
    proxy.rule = lambda request: weather(request) if request.method == "GET" else None
    assert "tries again" not in project.run_once().stderr
    assert weather.spoiled >= 10
    proxy.rule = lambda _: None
    ledger.check()


@on_every_store
def test_a_conditional_put_whose_response_is_lost_takes_effect_once(project, proxy, plugins):
    ledger, weather = Ledger(project, "append", plugins), Weather(1, Fault.LOST)
    proxy.rule = lambda request: weather(request) if request.is_conditional_put else None
    ledger.send(3)
    assert "tries again" not in project.run_once().stderr
    assert weather.spoiled >= 9
    ledger.check()
    assert len(project.keys("_weir/catalog/")) == len(project.keys("_weir/owners/")) == 1


def test_a_running_flow_outlasts_an_outage(project, proxy, plugins):
    ledger = Ledger(project, "mutable", plugins)
    ledger.send(1)
    with project.running() as server:
        wait_until(ledger.is_caught_up, "the first file arrives")
        proxy.rule = lambda _: refusal(503, "SlowDown")
        ledger.send(2)
        wait_until(lambda: "SlowDown" in server.log, "the outage is reported")
        proxy.rule = lambda _: None
        wait_until(ledger.is_caught_up, "the flow recovers")
        assert server.stop() == 0
    assert project.bucket.url("lake") in server.log
    ledger.check()
