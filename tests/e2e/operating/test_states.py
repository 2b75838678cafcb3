"""A flow's state is shown, logged and posted, and its syncs are listed."""

import json
import socket
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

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
    status,
    values,
    wait_for_state,
    wait_for_values,
)
from harness.flows import insert, send, source
from harness.project import wait_until

STRICT = f"{CHECKED} QUARANTINE_ENABLED = 'false'"


class Hook(ThreadingHTTPServer):
    """Keeps what is posted. It answers with `statuses` and then with 200, and only while `open` is set."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Receiver)
        self.posts, self.statuses, self.open = [], [], threading.Event()
        self.open.set()
        self.option = {"flow.notifyUrl": f"http://127.0.0.1:{self.server_port}/hook?team=data"}

    def changes(self, name="items"):
        return [(it["previous"], it["state"]) for it in self.posts if it["flow"] == name]


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        answer = self.server.statuses.pop(0) if self.server.statuses else 200
        self.server.request_line = (self.path, self.headers["Content-Type"])
        self.server.posts.append(body)
        self.server.open.wait()
        self.send_response(answer)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hook():
    with Hook() as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.open.set()
        server.shutdown()


def logged(server, state, name="items"):
    return [line for line in server.log.splitlines() if f"`{name}`" in line and state in line]


def test_a_flow_fails_alone_recovers_by_itself_and_tells_of_each_change(project, hook):
    project.define(
        source("id BIGINT, v BIGINT", "csv")
        + quick_flow("", hook.option)
        + source("id BIGINT, v BIGINT", name="other")
        + quick_flow("", hook.option, name="witness", reads="other")
    )
    started = datetime.now(UTC)
    project.write("inbox/1.csv", "unrelated\n1\n")
    send(project, {"id": 1, "v": 1}, to="other")
    with serving(project) as server:
        wait_for_state(project, "FAILED")
        error = status(project)["error"]
        assert "1.csv" in error
        send(project, {"id": 2, "v": 2}, to="other")
        wait_for_values(project, [(1, 1), (2, 2)], "witness")

        project.write("inbox/1.csv", "id,v\n1,1\n")
        wait_for_values(project, [(1, 1)])
        wait_for_state(project, "RUNNING")
        assert (status(project)["error"], status(project)["last_error"]) == (None, error)

        alter(project, "STATE = PAUSE")
        alter(project, "STATE = RESUME")
        there_and_back = [[("RUNNING", it), (it, "RUNNING")] for it in ("FAILED", "PAUSED")]
        eventually(hook.changes, sum(there_and_back, []))
        assert server.stop() == 0

    assert all(logged(server, state) for state in ("FAILED", "PAUSED", "RUNNING"))
    assert status(project)["last_error"] == error
    assert (hook.changes("witness"), status(project, "witness")["last_error"]) == ([], None)
    assert hook.request_line == ("/hook?team=data", "application/json")
    failed, recovered, *_ = hook.posts
    assert list(failed) == ["flow", "state", "previous", "error", "at"]
    assert "1.csv" in failed["error"] and recovered["error"] is None
    assert started <= datetime.fromisoformat(failed["at"]) <= datetime.fromisoformat(recovered["at"])


def test_an_error_that_passes_at_the_next_try_is_no_failure(project, hook):
    project.define(EVENTS + quick_flow("", hook.option))
    send(project, insert(id=1, v=1))
    with serving(project, WEIR_FAULT="files-written:1:error") as server:
        wait_for_values(project, [(1, 1)])
        alter(project, "STATE = PAUSE")
        eventually(hook.changes, [("RUNNING", "PAUSED")])
    assert "injected" in server.log


def test_a_failed_flow_can_be_paused_and_fails_again_when_it_is_resumed(project):
    project.define(EVENTS + POSITIVE + quick_flow(STRICT))
    send(project, insert(id=1, v=-1))
    with serving(project):
        wait_for_state(project, "FAILED")
        alter(project, "STATE = PAUSE")
        assert status(project)["state"] == "PAUSED"
    project.run_once()
    alter(project, "STATE = RESUME")
    assert "positive" in project.run_once(status=1).stderr


def test_a_long_sync_delays_only_a_flow_with_a_threshold_and_a_rest_ends_that(project, hook):
    slow = {"source.maxRowsPerSecond": 100, "flow.batchRows": 10, "flow.syncIntervalMs": 100} | hook.option
    threshold = {"flow.delayThreshold.numSyncIntervals": 5}
    project.define(EVENTS + quick_flow("", slow | threshold) + quick_flow("", slow, name="patient"))
    send(project, *(insert(id=key, v=0) for key in range(400)))
    with serving(project) as server:
        wait_for_state(project, "DELAYED")
        assert status(project)["lag"] > 0
        for name in ("items", "patient"):
            wait_for_values(project, [(400,)], name, "count(*)")
        wait_for_state(project, "RUNNING")
        eventually(hook.changes, [("RUNNING", "DELAYED"), ("DELAYED", "RUNNING")])
        eventually(lambda: status(project)["lag"] or 0, 0)

    assert logged(server, "DELAYED") and not logged(server, "DELAYED", "patient")
    assert hook.changes("patient") == []


def test_a_post_is_tried_three_times_and_the_next_follows_in_order(project, hook):
    project.define(EVENTS + quick_flow("", hook.option))
    send(project, insert(id=1, v=1))
    hook.statuses += [500, 503, 500, 500]
    with serving(project) as server:
        wait_for_values(project, [(1, 1)])
        alter(project, "STATE = PAUSE")
        alter(project, "STATE = RESUME")
        eventually(hook.changes, [("RUNNING", "PAUSED")] * 3 + [("PAUSED", "RUNNING")] * 2)
    assert "flow.notifyUrl" in server.log and "team=data" not in server.log


def test_a_hook_that_hangs_or_is_down_holds_up_no_flow_statement_or_stop(project, hook):
    hook.open.clear()
    # A port that is bound but not listened on refuses connections, and nobody else can take it.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = {"flow.notifyUrl": f"http://127.0.0.1:{closed.getsockname()[1]}/"}
        flows = quick_flow(STRICT, hook.option) + quick_flow(STRICT, down, name="unheard")
        project.define(EVENTS + POSITIVE + flows)
        send(project, insert(id=1, v=-1))
        with serving(project) as server:
            wait_until(hook.changes, "the failure is posted")
            for name in ("items", "unheard"):
                wait_for_state(project, "FAILED", name)
                alter(project, "VALIDATIONS = ()", name)
                wait_for_values(project, [(1, -1)], name)
                wait_for_state(project, "RUNNING", name)
            assert server.stop() == 0


def test_a_single_run_posts_its_failure_before_it_exits(project, hook):
    project.define(EVENTS + POSITIVE + quick_flow(STRICT, hook.option))
    send(project, insert(id=1, v=-1))
    project.run_once(status=1)

    assert hook.changes() == [("RUNNING", "FAILED")]


def test_syncs_are_listed_newest_first_with_the_count_of_each_rule(project, feed):
    project.define(
        EVENTS
        + POSITIVE
        + "CREATE VALIDATION even CHECK (v % 2 = 0) ON VIOLATION WARN;"
        + "CREATE VALIDATION small CHECK (v < 100) ON VIOLATION DROP;"
        + "CREATE TRANSFORMATION divided AS SELECT id, v, 1 / v AS share FROM input;"
        + quick_flow("TRANSFORMATIONS = ('divided') VALIDATIONS = ('positive', 'even', 'small')")
    )
    started = datetime.now(UTC)
    feed(insert(id=1, v=2))
    feed(*(insert(id=key, v=v) for key, v in enumerate([-1, -2, 0, 3, 4, 101], 2)))
    assert replay(project, "SET v = 8 WHERE rule = 'divided'") == (1, 0, 0)
    replayed, mixed, clean = syncs = project.sql("SHOW SYNCS FOR items")

    tallies = ["read", "written", "quarantined", "dropped"]
    assert list(clean) == ["sync", "committed_at", "duration_ms", *tallies, "rules", "note", "plugins"]
    assert [[it[name] for name in tallies] for it in (clean, mixed)] == [[1, 1, 0, 0], [6, 2, 3, 1]]
    assert json.loads(mixed["rules"]) == {"positive": 2, "even": 3, "small": 1, "divided": 1}
    assert not any(json.loads(clean["rules"]).values())
    assert "replay" in replayed["note"].lower() and mixed["note"] is None
    assert replayed["sync"] > mixed["sync"] > clean["sync"]
    times = [datetime.fromisoformat(it["committed_at"]) for it in syncs]
    assert datetime.now(UTC) >= times[0] >= times[1] >= times[2] >= started
    assert all(it["duration_ms"] >= 0 for it in syncs)
    assert [status(project)[name] for name in tallies] == [7, 3, 3, 1]


def test_the_last_fifty_syncs_are_kept(project):
    project.define(EVENTS + quick_flow())
    for size in range(1, 54):
        send(project, *(insert(id=key, v=size) for key in range(size)))
    project.run_once()
    project.run_once()

    assert [it["read"] for it in project.sql("SHOW SYNCS FOR items")] == list(range(53, 3, -1))
    assert values(project) == [(key, 53) for key in range(53)]
