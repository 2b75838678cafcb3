"""A Weir project in a folder, driven through the binary that WEIR_BINARY names."""

import json
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import psycopg

from harness import judge

REPOSITORY = Path(__file__).resolve().parents[2]


def wait_until(condition: Callable[[], object], what: str, seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting until {what}")
        time.sleep(0.05)


class Server:
    """A `weir` in the background."""

    def __init__(self, process: "subprocess.Popen[bytes]", log: Path) -> None:
        self.process = process
        self._log = log

    @property
    def log(self) -> str:
        """Standard output and error so far."""
        return self._log.read_text()

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        self.process.send_signal(how)
        return self.process.wait(60)


class _Run(NamedTuple):
    server: Server
    environment: dict[str, str]
    leftover: int | None
    """The time of the .weir/server.json that an earlier server left."""


class Project:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.lake = folder / "lake"
        self.environment = {"XDG_CONFIG_HOME": str(folder.parent / "config")}
        self._runs: list[_Run] = []
        folder.mkdir(parents=True, exist_ok=True)

    def write(self, name: str, content: str | bytes) -> Path:
        """Puts a finished file in place."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        staged = path.with_name(f".{path.name}.tmp")
        staged.write_bytes(content.encode() if isinstance(content, str) else content)
        # A file that is old enough need not settle.
        os.utime(staged, (time.time() - 10,) * 2)
        return staged.replace(path)

    def define(self, sql: str) -> None:
        self.write("project.sql", sql)

    def add_plugins(self, *names: str) -> None:
        """Copies in bundled plugins, or those that tests/run built into WEIR_FIXTURES."""
        (self.folder / "plugins").mkdir(exist_ok=True)
        for name in names:
            bundled = REPOSITORY / "plugins" / "dist" / f"{name}.wasm"
            source = bundled if bundled.exists() else Path(os.environ["WEIR_FIXTURES"], bundled.name)
            shutil.copy(source, self.folder / "plugins")

    def _command(self, arguments: tuple[str, ...]) -> list[str]:
        return [os.environ["WEIR_BINARY"], "-C", str(self.folder), *arguments]

    def _environment(self, extra: dict[str, str]) -> dict[str, str]:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("WEIR_")}
        return inherited | self.environment | extra

    def weir(
        self, *arguments: str, status: int | None = 0, **environment: str
    ) -> "subprocess.CompletedProcess[str]":
        """Runs a command to its end, and checks its exit status unless `status` is None."""
        done = subprocess.run(
            self._command(arguments),
            env=self._environment(environment),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=240,
        )
        if status not in (None, done.returncode) or "panicked at host/" in done.stderr:
            raise AssertionError(f"weir {arguments} exited {done.returncode}\n{done.stdout}{done.stderr}")
        return done

    def run_once(self, status: int | None = 0, **environment: str) -> "subprocess.CompletedProcess[str]":
        return self.weir("run", "--once", status=status, **environment)

    def sql(self, statements: str) -> list[dict[str, Any]]:
        lines = self.weir("sql", statements, "--format", "json").stdout.splitlines()
        return [json.loads(line, parse_float=Decimal) for line in lines]

    @contextmanager
    def running(self, *arguments: str, verb: str = "run", **environment: str) -> Iterator[Server]:
        """`weir run` in the background, on free ports. It is killed on leaving, if it still runs."""
        given = {argument.partition("=")[0] for argument in arguments}
        for option in ("--sql-listen", "--http-listen"):
            if not given & {"--once", option}:
                arguments += (option, "127.0.0.1:0")
        leftover = self._announced_at()
        log = self.folder.parent / f"weir-{time.monotonic_ns()}.log"
        with log.open("wb") as output:
            command = self._command((verb, *arguments))
            process = subprocess.Popen(
                command, env=self._environment(environment), stdout=output, stderr=output
            )
        run = _Run(Server(process, log), self._environment(environment), leftover)
        self._runs.append(run)
        try:
            yield run.server
        finally:
            self._runs.remove(run)
            process.kill()
            process.wait()
            print(log.read_text())

    def _announced_at(self) -> int | None:
        try:
            return (self.folder / ".weir" / "server.json").stat().st_mtime_ns
        except FileNotFoundError:
            return None

    def address(self, service: str = "sql") -> tuple[str, int]:
        """The host and port of `sql` or `http`, once the `running` server listens."""
        server, _, leftover = self._runs[-1]
        wait_until(
            lambda: server.process.poll() is not None or self._announced_at() not in (None, leftover),
            "the server listens",
        )
        assert server.process.poll() is None, f"the server has ended:\n{server.log}"
        addresses = json.loads((self.folder / ".weir" / "server.json").read_text())
        host, _, port = addresses[service].rpartition(":")
        return host.strip("[]"), int(port)

    def password(self, user: str = "weir") -> str:
        """What the `running` server takes from `user`."""
        self.address()
        environment = self._runs[-1].environment
        if user == "reader":
            return environment["WEIR_READER_PASSWORD"]
        return environment.get("WEIR_PASSWORD") or (self.folder / ".weir" / "password").read_text().strip()

    def connect(
        self, user: str = "weir", password: str | None = None, **options: Any
    ) -> psycopg.Connection[tuple[Any, ...]]:
        """A connection to the `running` server, in autocommit. `options` are those of psycopg."""
        host, port = self.address()
        password = self.password(user) if password is None else password
        defaults: dict[str, Any] = {"host": host, "port": port, "dbname": "weir", "autocommit": True}
        return psycopg.connect(user=user, password=password, **defaults | options)

    def table(self, name: str) -> Path:
        """The folder of `table`, `database.table`, `quarantine.flow` or `journal.name`."""
        database, _, table = name.rpartition(".")
        folders = {"": "public", "quarantine": "_quarantine", "journal": "_journal"}
        return self.lake / folders.get(database, database) / table

    def rows(self, name: str, sql: str = "SELECT * FROM t ORDER BY ALL") -> list[tuple[Any, ...]]:
        """What DuckDB reads, with the table as `t`. A table that does not exist yet has no rows."""
        exists = any(self.table(name).glob("_delta_log/*.json"))
        return judge.query(self.table(name), sql) if exists else []
