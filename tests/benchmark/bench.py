"""What a workload runs on: its scale, cached inputs, scratch folders, Weir and the peers."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb

from benchmark import orders
from benchmark.measure import Command, Failure, Sample, measure
from benchmark.service import Service, started

HERE = Path(__file__).resolve().parent
WEIR = "Weir"
WEIR_WITH_JOURNAL = "Weir with a journal"

# Raise this after changing what any workload generates, so that cached inputs are made again.
INPUT_VERSION = 1

# A fixed heap in huge pages, and the collector that has the highest throughput.
JVM_OPTIONS = ["-Xms2g", "-Xmx2g", "-XX:+UseParallelGC", "-XX:+UseTransparentHugePages"]


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def settle(file: Path) -> None:
    """Makes a file old, since Weir waits for one that was just written."""
    os.utime(file, (time.time() - 3600,) * 2)


def warm(*files: Path) -> None:
    """So that each contender reads its input from memory, whichever ran before."""
    for file in files:
        file.read_bytes()


def label(number: int, journal: bool) -> str:
    """Tells a round's projects apart."""
    return f"{number}_journal" if journal else str(number)


@dataclass(frozen=True)
class Project:
    """A Weir project whose flow, if it has only one, fills the table `orders`."""

    binary: Path
    folder: Path
    environment: dict[str, str]

    @property
    def table(self) -> Path:
        return self.folder / "lake" / "public" / "orders"

    @property
    def inbox(self) -> Path:
        (self.folder / "in").mkdir(exist_ok=True)
        return self.folder / "in"

    def receive(self, *files: Path) -> None:
        """Puts cached files in `in/`, without copying them."""
        for file in files:
            os.link(file, self.inbox / file.name)

    def run_once(self, contender: str = WEIR) -> Sample:
        command = [str(self.binary), "-C", str(self.folder), "run", "--once"]
        return measure(contender, command, self.folder / "weir.log", self.environment)

    def sql(self, statement: str) -> list[dict[str, Any]]:
        command = [str(self.binary), "-C", str(self.folder), "sql", statement, "--format", "json"]
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True)
        if done.returncode:
            raise Failure(f"{statement} failed:\n{done.stderr}")
        return [json.loads(line) for line in done.stdout.splitlines()]

    @contextmanager
    def running(self, contender: str) -> Iterator[Service]:
        listen = ["--sql-listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"]
        command = [str(self.binary), "-C", str(self.folder), "run", *listen]
        with started(contender, command, self.folder / "weir.log", self.environment) as service:
            yield service


@dataclass(frozen=True)
class Bench:
    binary: Path
    cache: Path
    scratch: Path
    scale: float
    repeat: int
    with_peers: bool
    with_journal: bool
    keep: bool
    # The five workloads beside peers take their input this many times over: see copies.py.
    copies: int = 1

    @property
    def ways(self) -> dict[str, bool]:
        """The contenders that are Weir, and whether each keeps a journal."""
        return {WEIR: False} | ({WEIR_WITH_JOURNAL: True} if self.with_journal else {})

    @property
    def rounds(self) -> range:
        return range(1, self.repeat + 1)

    def scaled(self, count: int, multiple_of: int = 1) -> int:
        return max(1, round(count * self.scale / multiple_of)) * multiple_of

    def input(self, name: str, generate: Callable[[Path], None]) -> Path:
        """A folder of generated files, made on first use."""
        # Rows and checksums both come from DuckDB's hash function, which may change with its version.
        folder = self.cache / "inputs" / f"v{INPUT_VERSION}-duckdb-{duckdb.__version__}" / name
        if not folder.exists():
            say(f"generating {folder}")
            partial = folder.with_name(f"{name}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            generate(partial)
            for file in partial.iterdir():
                settle(file)
            partial.rename(folder)
        return folder

    def checksums(self, name: str, relation: str) -> orders.Checksums:
        """Of generated orders, worked out on first use."""
        folder = self.input(f"{name}-sums", lambda it: orders.save(it / "sums", orders.checksums(relation)))
        return orders.load(folder / "sums")

    def project(self, name: int | str, definitions: str, *plugins: str, **variables: str) -> Project:
        folder = self.scratch / f"weir-{name}"
        (folder / "plugins").mkdir(parents=True)
        (folder / "project.sql").write_text(definitions)
        for plugin in plugins:
            shutil.copy(HERE.parents[1] / "plugins" / "dist" / f"{plugin}.wasm", folder / "plugins")
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("WEIR_")}
        private = {"XDG_CONFIG_HOME": str(self.scratch / "config")}
        return Project(self.binary, folder, inherited | private | variables)

    def discard(self, folder: Path) -> None:
        """Frees the disk of what has been checked."""
        if not self.keep:
            shutil.rmtree(folder)

    def java(self, main: str, package: str, *jars: str, rehearse: Callable[[Command], object]) -> Command:
        """Compiles a class against jars in a folder of the peers' packages, and gives its command.

        `rehearse` runs a small job first. The JVM archives the classes that it loads, and then starts sooner.
        """
        if not shutil.which("javac"):
            raise Failure("the peer needs a JDK, version 17 or later: install one, or pass `--only weir`")
        [libraries] = self.cache.glob(f"peers/lib/python*/site-packages/{package}")
        found = [jar for pattern in jars for jar in sorted(libraries.glob(f"{pattern}.jar"))]
        classes, jar, archive = (self.scratch / name for name in ("classes", "job.jar", "job.jsa"))
        path = os.pathsep.join(map(str, [jar, *found]))
        subprocess.run(["javac", "-proc:none", "-cp", path, "-d", classes, HERE / f"{main}.java"], check=True)
        # Only classes from jars can be archived.
        subprocess.run(["jar", "--create", "--file", jar, "-C", classes, "."], check=True)
        options = [*JVM_OPTIONS, f"-Djava.io.tmpdir={self.scratch}", "-cp", path, main]
        rehearse(["java", f"-XX:ArchiveClassesAtExit={archive}", *options])
        return ["java", f"-XX:SharedArchiveFile={archive}", *options]

    def peer(self, contender: str, job: str, *arguments: str | Path, **variables: str) -> Sample:
        """Runs one of the jobs in peers.py."""
        command = [self.cache / "peers" / "bin" / "python", "-I", HERE / "peers.py", job, *arguments]
        return measure(contender, command, self.scratch / "peer.log", os.environ | variables)
