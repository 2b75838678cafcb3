"""While messages keep coming, and whenever Weir is killed, each takes effect once."""

import itertools
import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from harness.flows import counts
from harness.kafka import Message, tombstone
from harness.kafka_flow import KEYED, PROMPT, pairs
from harness.kafka_registry import record
from harness.project import wait_until

STEPS = ["files-written", "committed", "table-published", "acknowledged"]
# More would pass the 5 MiB that the mock keeps of a partition.
MOST = 60_000


class Writer:
    """Sends orders, tombstones and garbage, and keeps what the tables must then hold."""

    def __init__(self, bus, encode, seed):
        self.bus, self.encode, self.chance = bus, encode, random.Random(seed)
        self.numbers = itertools.count()
        self.latest, self.log, self.garbage, self.sent = {}, [], [], 0

    def message(self):
        number, key, luck = next(self.numbers), self.chance.randrange(200), self.chance.random()
        partition = key % self.bus.topic.partitions
        if luck < 0.02:
            self.garbage.append(b"garbage %d" % number)
            return Message(self.garbage[-1], partition=partition)
        if luck < 0.15:
            self.latest.pop(key, None)
            return tombstone({"id": key}, partition)
        self.latest[key] = number
        self.log.append((key, number))
        return Message(self.encode(id=key, number=number), {"id": key}, partition)

    def send(self, count):
        self.sent += len(self.bus.send(*(self.message() for _ in range(count))))

    @contextmanager
    def writing(self):
        def write():
            while not done.wait(0.05) and self.sent < MOST:
                self.send(self.chance.randint(1, 60))

        done = threading.Event()
        with ThreadPoolExecutor() as threads:
            writing = threads.submit(write)
            try:
                yield
            finally:
                done.set()
        writing.result()


@pytest.mark.parametrize("seed", range(int(os.environ.get("WEIR_TEST_SEEDS", 1))))
@pytest.mark.parametrize("format", ["json", "avro"])
def test_kills_under_load_lose_and_repeat_nothing(bus, register, format, seed):
    project, chance = bus.project, random.Random(f"{format} {seed}")
    options = {"kafka.topic.name": bus.topic.name, "kafka.format": format, "flow.batchRows": 25} | PROMPT
    bus.define("", KEYED, options, also=f"CREATE FLOW log SOURCE = 'bus' WITH {pairs(options)}")
    writer = Writer(bus, register(record(id="long", number="long")) if format == "avro" else dict, seed)
    writer.send(100)

    def commits():
        return len(list(project.table("log").glob("_delta_log/*.json")))

    def await_commits(count):
        goal = commits() + count
        wait_until(lambda: commits() >= goal, "syncs are published")

    with writer.writing():
        for step in STEPS:
            with project.running(WEIR_FAULT=f"{step}:{chance.randint(1, 4)}:kill") as weir:
                assert weir.process.wait(120) == -signal.SIGABRT
        for setting in ("STATE = PAUSE", "STATE = RESUME", "SOURCE = 'bus' WITH 'kafka.group.id' = 'moved'"):
            with project.running() as weir:
                project.address()
                await_commits(chance.randint(1, 3))
                bus.alter(setting)
                assert weir.stop(signal.SIGKILL) == -signal.SIGKILL
    bus.load()

    assert bus.rows("id, number") == sorted(writer.latest.items())
    assert bus.rows("id, number", "log") == sorted(writer.log)
    for flow in ("orders", "log"):
        assert bus.rows("raw", f"quarantine.{flow}") == [(raw,) for raw in sorted(writer.garbage)]
        assert counts(project, flow)[0] == writer.sent
    assert bus.topic.committed("weir-log") == bus.topic.ends()
