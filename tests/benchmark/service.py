"""A process that runs until it is stopped, and what it costs over a stretch of that time."""

import os
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from benchmark.measure import Command, Failure, Sample

PATIENCE_S = 120


@dataclass(frozen=True)
class Service:
    contender: str
    process: "subprocess.Popen[bytes]"
    log: Path

    def failure(self, what: str) -> Failure:
        return Failure(f"{self.contender} {what}:\n{self.log.read_text(errors='replace')[-4000:]}")

    def wait_until(self, condition: Callable[[], object], what: str, pause_s: float = 0.1) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            self._must_run()
            if time.monotonic() > deadline:
                raise self.failure(f"took more than {PATIENCE_S} s until {what}")
            time.sleep(pause_s)

    def during(self, work: Callable[[], object]) -> Sample:
        """The costs while `work` is called. Peak memory is that since the process started."""
        wall, cpu = time.monotonic(), self.cpu_seconds()
        work()
        wall, cpu = time.monotonic() - wall, self.cpu_seconds() - cpu
        return Sample(self.contender, wall, cpu, self.peak_mb())

    def typical(self, step: Callable[[], object], count: int) -> Sample:
        """The median time of a step, and its mean CPU time, so that upkeep between steps counts."""
        seconds = []

        def steps() -> None:
            for _ in range(count):
                start = time.monotonic()
                step()
                seconds.append(time.monotonic() - start)

        sample = self.during(steps)
        return replace(sample, wall_s=median(seconds), cpu_s=sample.cpu_s / count)

    def rest(self, seconds: float) -> Sample:
        """The costs of being left alone."""
        resident = []

        def watch() -> None:
            for _ in range(20):
                time.sleep(seconds / 20)
                resident.append(self._megabytes("VmRSS"))

        sample = self.during(watch)
        return replace(sample, resident_mb=max(resident))

    def cpu_seconds(self) -> float:
        # User and system time: its own, and that of its children that have ended.
        return sum(map(int, self._read("stat").rpartition(")")[2].split()[11:15])) / os.sysconf("SC_CLK_TCK")

    def peak_mb(self) -> float:
        return self._megabytes("VmHWM")

    def _must_run(self) -> None:
        if self.process.poll() is not None:
            raise self.failure(f"exited with {self.process.returncode}")

    def _read(self, name: str) -> str:
        self._must_run()
        return Path("/proc", str(self.process.pid), name).read_text()

    def _megabytes(self, field: str) -> float:
        return int(self._read("status").partition(f"{field}:")[2].split()[0]) * 1024 / 1e6


@contextmanager
def started(contender: str, command: Command, log: Path, environment: Mapping[str, str]) -> Iterator[Service]:
    """Runs a command, appending its output to `log`. On leaving, it must stop cleanly when asked to."""
    # What the setup left unwritten would otherwise slow the command's own fsync.
    os.sync()
    with log.open("ab") as output:
        process = subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    service = Service(contender, process, log)
    try:
        yield service
        process.terminate()
        if process.wait(PATIENCE_S):
            raise service.failure(f"exited with {process.returncode}")
    except subprocess.TimeoutExpired:
        raise service.failure("did not stop") from None
    finally:
        process.kill()
        process.wait()
