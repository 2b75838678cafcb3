"""cluster: how a flow speeds up with a second executor, and what share of its work stays in its own process.

The lake and the input are folders that all processes share. Each executor has a core to itself among the
executors, but the flow's process and the scheduler may run on any.
"""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from benchmark import append, orders
from benchmark.bench import Bench, Project, warm
from benchmark.measure import Command, Failure, Sample
from benchmark.service import Service, started
from harness import guests
from harness.cluster import ANY_PORT, definition, executors_of, listening_port

LOCAL, ONE, TWO = "a local cluster of one thread", "one executor", "two executors"
LIGHT, KEYED = "two executors, no plugin", "two executors, no plugin, keyed"

# At about 5 ns a round, one executor takes half a minute.
ROUNDS = 2200
MULTIPLIER, MODULUS = 48_271, 2_147_483_647
SPUN = append.KEPT | {"spun": "BIGINT"}


@dataclass(frozen=True)
class Way:
    executors: int
    spins: bool = True
    # No key comes twice, so the index is searched and filled, and no row is replaced.
    is_keyed: bool = False

    def definitions(self, scheduler_port: int | None) -> str:
        local = "CREATE CLUSTER big TYPE = 'LOCAL' WITH 'threads' = 1;"
        mode = "RECORD_KEY_FIELDS = ('id')" if self.is_keyed else "WRITE_MODE = 'IMMUTABLE'"
        return f"""{definition(scheduler_port) if scheduler_port else local}
CREATE SOURCE inbox ({orders.DECLARATION}) TYPE = 'files' WITH 'path' = 'in/', 'format' = 'jsonl';
CREATE TRANSFORMATION priced AS SELECT *, amount * qty AS total FROM input WHERE status <> 'test';
CREATE TRANSFORMATION spun TYPE = 'PLUGIN' WITH 'plugin' = 'spin', 'column' = 'id', 'rounds' = '{ROUNDS}';
CREATE FLOW orders SOURCE = 'inbox' CLUSTER = 'big' {mode}
  TRANSFORMATIONS = ('priced'{", 'spun'" if self.spins else ""});
"""


WAYS = {
    LOCAL: Way(0),
    ONE: Way(1),
    TWO: Way(2),
    LIGHT: Way(2, spins=False),
    KEYED: Way(2, spins=False, is_keyed=True),
}


def expected(rows: int) -> orders.Checksums:
    spun = f"id * {pow(MULTIPLIER, ROUNDS, MODULUS)} % {MODULUS}"
    result = f"SELECT *, amount * qty AS total, {spun} AS spun FROM orders(0, {rows}) WHERE status <> 'test'"
    return orders.checksums(f"({result})", SPUN)


def port_of(node: Service) -> int:
    node.wait_until(lambda: listening_port(node.log.read_text()), "it listens")
    port = listening_port(node.log.read_text())
    assert port
    return port


@contextmanager
def ballista(project: Project, cores: list[int]) -> Iterator[tuple[Service, list[Service]]]:
    """A scheduler, and an executor of one thread on each of these cores."""
    with ExitStack() as stack:

        def start(name: str, *arguments: str, before: Command = ()) -> Service:
            command = [*before, project.binary, "-C", project.folder, "cluster", *arguments]
            log = project.folder / f"{name.replace(' ', '-')}.log"
            return stack.enter_context(
                started(name, [*command, "--listen", ANY_PORT], log, project.environment)
            )

        scheduler = start("scheduler", "scheduler")
        port = port_of(scheduler)
        options = ("executor", "--scheduler", f"127.0.0.1:{port}", "--threads", "1")
        executors = [start(f"executor {it}", *options, before=["taskset", "-c", str(it)]) for it in cores]
        for executor in executors:
            executor.wait_until(lambda: len(executors_of(port)) == len(cores), "all executors have joined")
        yield scheduler, executors


def apply(project: Project, definitions: str) -> None:
    """This compiles the plugin, into a cache that the executors share."""
    (project.folder / "project.sql").write_text(definitions)
    command: Command = [project.binary, "-C", project.folder, "apply"]
    done = subprocess.run(command, env=project.environment, capture_output=True, text=True)
    if done.returncode:
        raise Failure(f"the definitions were refused:\n{done.stderr}")


def attempt(project: Project, contender: str, way: Way, cores: list[int]) -> Sample:
    """The time and memory of `weir run --once`, and the CPU time of all processes meanwhile."""
    if not way.executors:
        apply(project, way.definitions(None))
        return project.run_once(contender)
    with ballista(project, cores[: way.executors]) as (scheduler, executors):
        apply(project, way.definitions(port_of(scheduler)))
        nodes = [scheduler, *executors]
        before = [node.cpu_seconds() for node in nodes]
        own = project.run_once(contender)
        scheduling, *working = (node.cpu_seconds() - it for node, it in zip(nodes, before, strict=True))
        return replace(
            own,
            cpu_s=own.cpu_s + scheduling + sum(working),
            process_cpu_s=own.cpu_s,
            scheduler_cpu_s=scheduling,
            executors_cpu_s=sum(working),
            executor_mb=max(executor.peak_mb() for executor in executors),
        )


def run(bench: Bench) -> Iterator[Sample]:
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2 or not shutil.which("taskset"):
        raise Failure("two executors need two cores, and util-linux's `taskset` to pin them")
    rows = bench.scaled(append.ROWS, multiple_of=append.FILES * 100)
    source = bench.input(f"append-{rows}", lambda folder: append.generate(folder, rows))
    files = sorted(source.glob("*.jsonl"))
    sums = expected(rows)
    os.environ["WEIR_BINARY"] = str(bench.binary)
    module = guests.built("tests/plugins/spin")
    for number in bench.rounds:
        for index, (contender, way) in enumerate(WAYS.items()):
            project = bench.project(
                f"{number}-{index}", "", WEIR_PLUGIN_CACHE=str(bench.scratch / "compiled")
            )
            shutil.copy(module, project.folder / "plugins")
            project.receive(*files)
            warm(*files)
            yield attempt(project, contender, way, cores)
            columns = SPUN if way.spins else append.KEPT
            orders.verify(f"the table of {contender}", orders.delta(project.table), sums, columns)
            bench.discard(project.folder)
