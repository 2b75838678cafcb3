"""A Ballista scheduler and its executors: processes on loopback, each in an empty folder of its own."""

import json
import re
import signal
import socket
import subprocess
import threading
from collections.abc import Callable, Mapping
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, NamedTuple, Self

from harness.project import Server, wait_until
from harness.remote import Confined
from harness.store_proxy import Request
from harness.stores import HOST, Answer
from harness.tap import Tap

ANY_PORT = f"{HOST}:0"

_LISTENING = re.compile(r"the (?:scheduler|executor) listens on \S+:(\d+)\s")
_TASK = re.compile(r"flow `([^`]+)`: (\w+) task done: (\d+) rows")


def listening_port(log: str) -> int | None:
    """The port that a scheduler or executor has logged, if it has yet."""
    found = _LISTENING.search(log)
    return int(found[1]) if found else None


def get(port: int, path: str) -> Answer:
    with closing(HTTPConnection(HOST, port, timeout=60)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return Answer(response.status, response.read())


def executors_of(port: int) -> list[dict[str, Any]]:
    """What the scheduler at that port lists."""
    return list(json.loads(get(port, "/executors").checked()))


def definition(port: int, name: str = "big") -> str:
    """A cluster whose scheduler is at that port."""
    return f"CREATE CLUSTER {name} TYPE = 'BALLISTA' WITH 'scheduler' = 'df://{HOST}:{port}';\n"


def closed_port(port: int = 0) -> socket.socket:
    """Refuses connections, and keeps the port from being given to anybody else."""
    bound = socket.socket()
    if port:
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    bound.bind((HOST, port))
    return bound


class Node(Server):
    """A scheduler or an executor."""

    @property
    def port(self) -> int:
        """Waits until it listens."""
        wait_until(lambda: self.process.poll() is not None or listening_port(self.log), "the node listens")
        port = listening_port(self.log)
        assert port, f"the node has ended:\n{self.log}"
        return port

    @property
    def address(self) -> str:
        return f"{HOST}:{self.port}"

    def status(self, path: str) -> int:
        return get(self.port, path).status


class _Machine(Confined):
    def start(self, *arguments: str) -> Node:
        log = self.folder.with_suffix(".log")
        with log.open("wb") as output:
            process = subprocess.Popen(
                self._command(("cluster", *arguments)),
                cwd=self.folder,
                env=self._environment({"WEIR_LOG": "debug"}),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        return Node(process, log)


class Task(NamedTuple):
    executor: Node
    flow: str
    kind: str
    rows: int


class Ballista:
    """Its scheduler runs from entering to leaving. Only executors get `settings`, the credentials."""

    scheduler: Node

    def __init__(self, folder: Path, settings: Mapping[str, str], executor_timeout: str = "60s") -> None:
        self.port = 0
        self.nodes: list[Node] = []
        """All that were ever started."""
        self._folder, self._settings, self._executor_timeout = folder, dict(settings), executor_timeout
        self._forgotten: dict[Node, int] = {}
        self._reserved: socket.socket | None = None

    def __enter__(self) -> Self:
        try:
            self.start_scheduler()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for node in self.nodes:
            node.process.kill()
            node.process.wait()
        if self._reserved:
            self._reserved.close()
        print(self.recent_logs())
        for node in self.nodes:
            assert "panicked at host/" not in node.log, node.log

    def start(self, *arguments: str, **environment: str) -> Node:
        """`weir cluster` with just these arguments."""
        self.nodes.append(
            _Machine(self._folder / f"{arguments[0]}-{len(self.nodes)}", environment).start(*arguments)
        )
        return self.nodes[-1]

    def start_scheduler(self) -> None:
        """After a kill, on the same port."""
        if self._reserved:
            self._reserved.close()
        options = ("--listen", f"{HOST}:{self.port}", "--executor-timeout", self._executor_timeout)
        self.scheduler = self.start("scheduler", *options)
        self.port = self.scheduler.port

    def kill_scheduler(self) -> None:
        assert self.scheduler.stop(signal.SIGKILL) == -signal.SIGKILL, self.scheduler.log
        self._reserved = closed_port(self.port)

    def start_executor(self, *arguments: str, **environment: str) -> Node:
        """One of one thread, which has yet to join."""
        options = ("--scheduler", f"{HOST}:{self.port}", "--listen", ANY_PORT, "--threads", "1")
        return self.start("executor", *options, *arguments, **self._settings | environment)

    def addresses(self) -> set[str]:
        """Of the executors that the scheduler lists."""
        return {it["address"] for it in executors_of(self.port)}

    def wait_for(self, *executors: Node) -> None:
        wanted = {it.address for it in executors}
        wait_until(lambda: wanted <= self.addresses(), "the executors have joined")

    def forget(self) -> None:
        """What has been logged so far no longer counts."""
        self._forgotten = {node: len(node.log) for node in self.nodes}

    def _recent_log(self, node: Node) -> str:
        return node.log[self._forgotten.get(node, 0) :]

    def recent_logs(self) -> str:
        return "".join(f"--- process {it.process.pid}\n{self._recent_log(it)}" for it in self.nodes)

    def tasks(self, flow: str | None = None, kind: str | None = None) -> list[Task]:
        """Those that executors have finished."""
        return [
            Task(node, its_flow, its_kind, int(rows))
            for node in self.nodes
            for its_flow, its_kind, rows in _TASK.findall(self._recent_log(node))
            if flow in (None, its_flow) and kind in (None, its_kind)
        ]

    def kinds(self, flow: str) -> set[str]:
        return {task.kind for task in self.tasks(flow)}

    def workers(self) -> set[Node]:
        """The executors that have finished a task."""
        return {task.executor for task in self.tasks()}


class Wiretap(Tap):
    def carried(self, text: str) -> bool:
        """Whether `text` has passed in either direction, as UTF-8."""
        return any(text.encode() in stream for stream in self._streams)


class Gate:
    """A rule for a store's `Proxy`. It holds up the requests that `chooses` picks, until it is opened."""

    def __init__(self, chooses: Callable[[Request], object]) -> None:
        self._chooses = chooses
        self._is_reached, self._is_open = threading.Event(), threading.Event()

    def __call__(self, request: Request) -> None:
        if not self._is_open.is_set() and self._chooses(request):
            self._is_reached.set()
            self._is_open.wait(240)

    def wait(self) -> None:
        wait_until(self._is_reached.is_set, "a request is held up")

    def open(self) -> None:
        self._is_open.set()


def is_data_file(request: Request) -> bool:
    """Whether it writes a Parquet file of a table in `public`."""
    return request.method == "PUT" and "/public/" in request.path and request.path.endswith(".parquet")
