"""Every clause, with replays and discards, against running flows under load and with kills in between.

Nobody can tell just where in a running load a statement takes effect. So the load is made of changes whose
end does not depend on that: no stage that is switched touches them, and the last replay and discard settle
what earlier ones missed. Changes that do depend on it have keys below 100, and are sent between statements.
"""

import itertools
import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import NamedTuple

import psycopg
import pytest

from e2e.operating.common import APPEND, archives, eventually, quick_flow, serving
from harness.flows import delete, quarantined, send, source, update
from harness.project import wait_until

FLOWS = ("latest", "every")
FILES_PER_STEP = 12
HOPELESS = -1000
TRANSFORMATIONS = {"doubled": lambda v: v * 2, "raised": lambda v: v + 7}
AMOUNT = "CAST(record ->> 'v' AS BIGINT)"
DEFINITIONS = (
    "".join(source("id BIGINT, serial BIGINT, v BIGINT", "debezium-json", it) for it in ("first", "second"))
    + """CREATE CLUSTER side TYPE = 'LOCAL' WITH 'threads' = 1, 'memory' = '16MB';
    CREATE TRANSFORMATION doubled AS
        SELECT id, serial, CASE WHEN id < 100 THEN v * 2 ELSE v END AS v FROM input;
    CREATE TRANSFORMATION raised AS
        SELECT id, serial, CASE WHEN id < 100 THEN v + 7 ELSE v END AS v FROM input;
    CREATE VALIDATION positive CHECK (v > 0);
    CREATE VALIDATION small CHECK (id >= 100 OR v < 60);"""
    + "".join(
        quick_flow(
            f"{clauses} VALIDATIONS = ('positive')", {"flow.syncIntervalMs": 50}, name=name, reads="first"
        )
        for name, clauses in [
            ("latest", "RECORD_KEY_FIELDS = ('id') JOURNAL_ENABLED = 'true'"),
            ("every", f"{APPEND} RECORD_KEY_FIELDS = ('serial') SORTING_KEY_FIELDS = ('id')"),
        ]
    )
)


class Change(NamedTuple):
    id: int
    serial: int
    v: int | None
    """None in a delete."""

    def event(self):
        return (delete if self.v is None else update)(**self._asdict())


class Model:
    """The flow `latest` if it is mutable, and else `every`."""

    def __init__(self, mutable):
        self.mutable = mutable
        self.transformations, self.only_small, self.deduplicates = [], False, False
        self.clear()

    def clear(self):
        self.rows, self.held = [], []

    def take(self, change):
        if self.mutable:
            self.held = [it for it in self.held if it.id != change.id]
        if not self.write(change):
            self.held.append(change)

    def write(self, change):
        """Says whether the change passed the validations."""
        v = change.v
        if v is not None:
            for name in self.transformations if change.id < 100 else []:
                v = TRANSFORMATIONS[name](v)
            if v <= 0 or (self.only_small and change.id < 100 and v >= 60):
                return False
        if self.mutable:
            self.rows = [it for it in self.rows if it.id != change.id]
            if v is None:
                return True
        if not (self.deduplicates and any(it.serial == change.serial for it in self.rows)):
            self.rows.append(change._replace(v=v))
        return True

    def replay(self):
        self.held = [it for it in self.held if it.v == HOPELESS or not self.write(it._replace(v=abs(it.v)))]

    def discard(self):
        self.held = [it for it in self.held if it.v != HOPELESS]


class Trial:
    def __init__(self, project, seed):
        self.project, self.chance = project, random.Random(seed)
        self.models = {name: Model(name == "latest") for name in FLOWS}
        self.serials, self.lock, self.done = itertools.count(1000), threading.Lock(), threading.Event()
        self.source = "first"
        self.load = {"first": [], "second": []}
        self.probes = {"first": [], "second": []}
        self.sources_in_table = ["first"]
        self.running = ExitStack()
        # Files that the load may still send, so that a slow machine does not fall behind for good.
        self.allowance = FILES_PER_STEP

    def send(self, changes, log, to=None):
        with self.lock:
            send(self.project, *(it.event() for it in changes), to=to or self.source)
            log[to or self.source] += changes

    def keep_loading(self, chance):
        def change():
            serial, v = next(self.serials), chance.choice([None, HOPELESS, -5, -9, *range(1, 9)])
            return Change(serial if v == HOPELESS else chance.randrange(100, 160), serial, v)

        while not self.done.wait(0.1):
            if self.allowance > 0:
                self.allowance -= 1
                self.send([change() for _ in range(12)], self.load)

    def catch_up(self, to=None):
        """Returns when both tables have all that was sent before."""
        serial = next(self.serials)
        self.send([Change(serial, serial, 1)], self.load, to)
        for name in FLOWS:
            found = f"SELECT 1 FROM t WHERE serial = {serial}"
            wait_until(lambda name=name, found=found: self.project.rows(name, found), f"{name} catches up")

    def probe(self):
        """Sends changes that show the present stages, and compares them with the model."""
        amounts = [None, HOPELESS, -3, -20, -45, 2, 25, 40, 55, 70]
        changes = [Change(self.chance.randrange(25), self.chance.randrange(200), v) for v in amounts]
        self.chance.shuffle(changes)
        self.send(changes, self.probes)
        self.tell_models(changes)
        self.catch_up()
        self.allowance = FILES_PER_STEP
        self.compare("id < 100")

    def tell_models(self, changes):
        for model, change in itertools.product(self.models.values(), changes):
            model.take(change)

    def compare(self, condition):
        for name, model in self.models.items():
            rows = self.project.rows(name, f"SELECT id, serial, v FROM t WHERE {condition}")
            assert sorted(rows, key=repr) == sorted(map(tuple, model.rows), key=repr), name

    def start(self):
        self.server = self.running.enter_context(serving(self.project))
        self.connection = self.running.enter_context(self.project.connect())

    def kill_and_start(self):
        assert self.server.stop(signal.SIGKILL) == -signal.SIGKILL
        self.running.close()
        self.start()

    def execute(self, statement):
        """Now and then the server is killed under the statement, which its user then gives again."""
        print(statement)
        if self.chance.random() < 0.2:
            killer = threading.Timer(self.chance.uniform(0, 0.15), self.server.process.kill)
            killer.start()
            with suppress(psycopg.OperationalError):
                self.connection.execute(statement)
            killer.join()
            self.kill_and_start()
        self.connection.execute(statement)

    def alter(self, clause, flows=FLOWS, **effects):
        for name in flows:
            self.execute(f"ALTER FLOW {name} SET {clause}")
            vars(self.models[name]).update(effects)

    def shown(self, column):
        flows = self.connection.cursor(row_factory=psycopg.rows.dict_row).execute("SHOW FLOWS")
        return {it["name"]: it[column] for it in flows}

    def transform(self, *names):
        self.alter(f"TRANSFORMATIONS = ({', '.join(map(repr, names))})", transformations=names)

    def validate(self, only_small):
        names = "'positive', 'small'" if only_small else "'positive'"
        self.alter(f"VALIDATIONS = ({names})", only_small=only_small)

    def configure(self, policy):
        options = f"'flow.syncIntervalMs' = '50', 'flow.deduplicationPolicy' = '{policy}'"
        self.alter(f"ADVANCED_CONFIGS WITH {options}", ["every"], deduplicates=policy == "drop")

    def replay(self):
        for name, model in self.models.items():
            self.execute(f"REPLAY QUARANTINE {name} SET v = abs(v) WHERE {AMOUNT} <> {HOPELESS}")
            model.replay()

    def discard(self):
        for name, model in self.models.items():
            self.execute(f"DISCARD QUARANTINE {name} WHERE {AMOUNT} = {HOPELESS}")
            model.discard()

    def pause(self):
        self.alter("STATE = PAUSE")
        read = self.shown("read")
        self.kill_and_start()
        self.replay()
        assert (self.shown("read"), self.shown("state")) == (read, dict.fromkeys(FLOWS, "PAUSED"))
        self.alter("STATE = RESUME")

    def fail(self):
        self.alter("QUARANTINE_ENABLED = 'false'")
        eventually(lambda: self.shown("state"), dict.fromkeys(FLOWS, "FAILED"))
        self.validate(only_small=True)

    def change_source(self):
        with self.lock:
            self.source = "second"
        self.catch_up("first")
        self.alter("SOURCE = 'second'")
        self.sources_in_table.append("second")

    def clean(self):
        self.alter("STATE = CLEAN_AND_RESTART")
        for model in self.models.values():
            model.clear()
        self.tell_models(self.probes[self.source])
        self.sources_in_table = [self.source]

    def steps(self):
        steps = [
            lambda: self.transform("doubled", "raised"),
            lambda: self.transform(*self.chance.sample(sorted(TRANSFORMATIONS), self.chance.randrange(2))),
            lambda: self.validate(only_small=False),
            lambda: self.configure("drop"),
            lambda: self.configure("none"),
            lambda: self.alter("CLUSTER = 'side'"),
            lambda: self.alter("PERFORMANCE_PROFILE = 'FASTEST_READ'", ["every"]),
            lambda: self.alter("MIN_SYNC_FREQUENCY_MINS = 0.002"),
            lambda: self.alter(f"SOURCE = '{self.source}' WITH 'source.pollIntervalMs' = '30'"),
            *(self.replay, self.replay, self.discard, self.pause, self.fail, self.change_source),
        ]
        self.chance.shuffle(steps)
        # Early, since it wipes out what earlier steps may have done wrong.
        steps.insert(3, self.clean)
        return steps


@pytest.mark.parametrize("seed", range(int(os.environ.get("WEIR_TEST_SEEDS", 1))))
def test_the_tables_end_as_the_model_says(project, seed):
    project.define(DEFINITIONS)
    trial = Trial(project, seed)
    for name in ("first", "second"):
        (project.folder / name).mkdir()
    with trial.running, ThreadPoolExecutor(1) as pool:
        loader = pool.submit(trial.keep_loading, random.Random(seed))
        try:
            trial.start()
            trial.probe()
            for step in trial.steps():
                step()
                if trial.chance.random() < 0.4:
                    time.sleep(trial.chance.uniform(0, 0.1))
                    trial.kill_and_start()
                trial.probe()
        finally:
            trial.done.set()
        loader.result()
        trial.catch_up()
        for name in trial.sources_in_table:
            trial.tell_models(trial.load[name])
        trial.replay()
        trial.discard()
        read = sum(len(trial.load[it] + trial.probes[it]) for it in trial.sources_in_table)
        assert trial.shown("read") == dict.fromkeys(FLOWS, read)
        assert trial.shown("state") == dict.fromkeys(FLOWS, "RUNNING")

    trial.compare("true")
    for name, model in trial.models.items():
        entries = quarantined(
            project, "state, row_id, (record ->> 'serial')::INT, (record ->> 'v')::INT", name
        )
        assert [entry for state, *entry in entries if state == "held"] == [list(it) for it in model.held]
        assert archives(project, name)
