"""What is past a limit costs a running server only that flow or that connection."""

import socket
from contextlib import ExitStack

import pytest

from e2e.limits.common import MIB, bomb, nested_parquet, peak_mib
from harness import wire
from harness.flows import flow, send, source
from harness.project import wait_until
from harness.wire import Wire

ITEMS = source("id INT") + flow()


def assert_goes_on(project, server, cap_mib):
    send(project, {"id": 1})
    wait_until(lambda: server.process.poll() is not None or project.rows("items"), "the other flow goes on")
    assert server.process.poll() is None and peak_mib(server.process) < cap_mib


@pytest.mark.parametrize(
    ("form", "make", "message"),
    [
        ("jsonl", lambda: bomb(b"x", 4096), "longer than 64 MiB"),
        ("parquet", lambda: nested_parquet(3000), "more than 16 deep"),
    ],
    ids=["endless line", "deep parquet"],
)
def test_a_file_past_a_limit_fails_only_its_flow(project, form, make, message):
    project.define(ITEMS + source("id INT", form, "theirs") + flow(name="theirs", reads="theirs"))
    for folder in ("inbox", "theirs"):
        (project.folder / folder).mkdir()
    with project.running() as server:
        project.address()
        project.write(f"theirs/1.{form}", make())
        wait_until(lambda: server.process.poll() is not None or message in server.log, "the file is refused")
        assert_goes_on(project, server, 800)


def test_connections_that_never_log_in_or_never_end_a_message_cost_nothing_lasting(project):
    project.define(ITEMS)
    (project.folder / "inbox").mkdir()
    with project.running() as server, project.connect() as early:
        with ExitStack() as silent:
            for _ in range(210):
                silent.enter_context(socket.create_connection(project.address()))
            assert early.execute("SELECT 1").fetchall() == [(1,)]

        with Wire.to(project.address()) as link:
            assert wire.kinds(link.exchange(wire.startup("a" * MIB), until="RE")) in ("", "E")
        for service, start in [
            ("sql", wire.startup("weir") + b"p" + (900 * MIB).to_bytes(4)),
            ("http", b"GET /healthz HTTP/1.1\r\nName: "),
        ]:
            with socket.create_connection(project.address(service), 60) as link:
                link.sendall(start)
                with pytest.raises(ConnectionError):
                    for _ in range(500):
                        link.sendall(b"a" * MIB)

        with project.connect() as late:
            assert late.execute("SELECT 1").fetchall() == [(1,)]
        assert_goes_on(project, server, 300)
