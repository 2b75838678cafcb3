"""The Weir under test: its project folders and its processes."""

import re
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psycopg
from psycopg.rows import dict_row

from harness.remote import Confined
from torture.failure import Failure, require

PASSWORD = "hush-2d81f0"
PATIENCE = 150
"""In seconds. A flow that has failed is tried again at most a minute later."""


class Folder(Confined):
    def start(self, log: Path, *arguments: str, **environment: str) -> "Process":
        with log.open("wb") as output:
            process = subprocess.Popen(
                self._command(("run", *arguments)),
                env=self._environment({"WEIR_PASSWORD": PASSWORD} | environment),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        return Process(process, log)


class Process:
    def __init__(self, process: "subprocess.Popen[bytes]", log: Path) -> None:
        self._process, self._log = process, log
        self.is_excused = False
        """Whether it has met a fault, for which its flows and statements may fail for a while."""

    @property
    def log(self) -> str:
        return self._log.read_text(errors="replace")

    @property
    def status(self) -> int | None:
        return self._process.poll()

    def send(self, how: signal.Signals) -> None:
        self._process.send_signal(how)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def failure(self, what: str) -> Failure:
        last = "".join(f"\n  {line[:500]}" for line in self.log.splitlines()[-30:])
        return Failure(f"{what}. The end of {self._log.name}:{last}")

    def check_log(self) -> None:
        log = self.log
        if panic := re.search(r".*panicked at.*\n.*", log):
            raise self.failure(f"Weir has panicked: {panic[0]}")
        if not self.is_excused and (error := re.search(r"(?m)^error.*", log)):
            raise self.failure(f"Weir has failed while nothing was in its way: {error[0]}")

    def wait_until(self, condition: Callable[[], object], what: str, pause: float = 0.01) -> None:
        deadline = time.monotonic() + PATIENCE
        while True:
            status = self.status
            if condition():
                return
            self.check_log()
            if status is not None:
                raise self.failure(f"Weir has ended with status {status} before {what}")
            if time.monotonic() > deadline:
                raise self.failure(f"{PATIENCE} seconds were not enough until {what}")
            time.sleep(pause)

    def wait_for_end(self, what: str) -> int | None:
        self.wait_until(lambda: self.status is not None, what)
        return self.status

    def port(self) -> int | None:
        serving = re.search(r"serving SQL at 127\.0\.0\.1:(\d+) ", self.log)
        return int(serving[1]) if serving else None

    def sql(self, *statements: str) -> list[dict[str, Any]] | None:
        """The last one's rows, or else its `notice`. None if a kill or another fault got in the way."""
        notices: list[dict[str, Any]] = []
        port = self.port()
        require(port, "Weir serves no SQL")
        login = f"host=127.0.0.1 port={port} user=weir password={PASSWORD} sslmode=disable gssencmode=disable"
        try:
            with psycopg.connect(login, autocommit=True, row_factory=dict_row) as connection:
                connection.add_notice_handler(lambda it: notices.append({"notice": it.message_primary}))
                for statement in statements:
                    cursor = connection.execute(statement)
                return cursor.fetchall() if cursor.description else notices
        except psycopg.Error as error:
            if error.sqlstate and not self.is_excused:
                raise self.failure(f"Weir has refused {statements}: {error}") from None
            return None
