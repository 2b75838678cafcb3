"""Projects that must give the same tables locally and on executors."""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from harness import guests, journals, judge
from harness.cluster import definition
from harness.flows import delete, insert, source, truncate, update
from harness.inbox import json_lines
from harness.remote import Confined, Remote
from harness.stores import S3

SECRETS = {
    "WEIR_SECRET_KEY": "hush-key-40d1b6e2",
    "MASK_SECRET": "hush-mask-77aa03c9",
    "REGISTRY_LOGIN": "weir:hush-registry-2e9f",
}
SHARED = SECRETS | {"WEIR_PLUGIN_CACHE": str(guests.COMPILED)}
"""The variables that executors and the flows' processes have alike, beside those of the store."""

BIG = "CLUSTER = 'big'"
JOURNAL = "JOURNAL_ENABLED = 'true'"
SMALL_SPLITS = {"WEIR_SPLIT_BYTES": "4096"}
EVENT_COLUMNS = "id BIGINT PRIMARY KEY, v BIGINT, part BIGINT"
ENTRY = "source_table, position, op, key, stage, rule, reason, record, raw, state"
PLACED = "CREATE TRANSFORMATION placed AS SELECT *, _position AS place, _commit_time AS since FROM input;\n"


class Twins:
    """Two projects with the same definitions and sources. Only in `spread` is the cluster `big` Ballista."""

    def __init__(self, folder, bucket, cluster, tap=None):
        self.bucket, self.cluster, self.tap = bucket, cluster, tap
        self.local = Confined(folder / "local", bucket.store.settings())
        self.spread = Remote(folder / "spread", bucket)
        self.both = (self.local, self.spread)
        self.secrets = [S3.SECRET, *SECRETS.values()]
        self._numbers = itertools.count()
        for project in self.both:
            project.environment |= SHARED | SMALL_SPLITS

    def source(self, name, kind, columns=""):
        """A source that reads the bucket's folder of its own name."""
        return source(columns, kind, name).replace(f"'{name}/'", f"'{self.bucket.url(name)}/'")

    def define(self, sql, *plugins):
        self.local.define("CREATE CLUSTER big TYPE = 'LOCAL';\n" + sql)
        self.spread.define(definition((self.tap or self.cluster).port) + sql)
        for project in self.both:
            project.add_plugins(*plugins)

    def send(self, to, *records):
        self.bucket.put(f"{to}/{next(self._numbers):05}.jsonl", json_lines(*records))

    def run_once(self, **environment):
        """`environment` is for `spread`."""
        self.local.run_once()
        done = self.spread.run_once(WEIR_LOG="debug", **environment)
        assert not [key for key in self.spread.keys("_weir/flows/") if "/staged/" in key]
        self.assert_discreet(done.stdout + done.stderr)

    def assert_discreet(self, said):
        logs = said + self.cluster.recent_logs()
        assert not [secret for secret in self.secrets if secret in logs]
        if self.tap:
            # A plan has to name the lake, so this shows that the tap can read plans.
            assert self.tap.carried(self.bucket.name)
            assert not [secret for secret in self.secrets if self.tap.carried(secret)]

    def same(self, table, columns="*"):
        """The rows of a table, which both must have."""
        expected, found = (it.rows(table, f"SELECT {columns} FROM t ORDER BY ALL") for it in self.both)
        assert found == expected
        if expected:
            wanted, types = (list(judge.columns(it.table(table)).items()) for it in self.both)
            assert types == wanted
        return found

    def same_entries(self, name, columns="stage, state"):
        """Some columns of a flow's quarantine, which both must have but for ids and times."""
        self.same(f"quarantine.{name}", ENTRY)
        ids = self.spread.rows(f"quarantine.{name}", "SELECT id FROM t")
        assert len(set(ids)) == len(ids)
        return self.spread.rows(f"quarantine.{name}", f"SELECT {columns} FROM t ORDER BY ALL")

    def same_journal(self, table):
        self.spread.copy_lake()
        expected, found = (journals.entries(it, table) for it in self.both)
        assert found == expected
        return found

    def assert_same_counts(self):
        columns = ("name", "state", "read", "written", "quarantined", "dropped")
        expected, found = ([[row[it] for it in columns] for row in p.sql("SHOW FLOWS")] for p in self.both)
        assert found == expected


class Changes:
    """Random events about few keys, and the table that they add up to if `v` must be positive."""

    def __init__(self, keys=60):
        self._chance, self._keys, self._present = random.Random(1), keys, set()
        self.count = 0
        self._table = {}
        # A journal would fold old changes.
        self._began_ms = int(time.time() * 1000) - 60_000

    def some(self, count):
        return [self._one() for _ in range(count)]

    def _one(self):
        self.count += 1
        key = self._chance.randrange(self._keys)
        is_present = key in self._present
        if is_present and self._chance.random() < 0.15:
            self._present.remove(key)
            self._table.pop(key, None)
            return delete(self._began_ms + self.count, id=key)
        v = -self.count if self._chance.random() < 0.15 else self.count
        self._present.add(key)
        if v > 0:
            self._table[key] = (key, v, v % 3)
        return (update if is_present else insert)(self._began_ms + self.count, id=key, v=v, part=v % 3)

    def truncate(self):
        self.count += 1
        self._present.clear()
        self._table.clear()
        return truncate(self._began_ms + self.count)

    def rows(self):
        return sorted(self._table.values())


def places(project, name):
    """Where EXPLAIN FLOW says that each step runs."""
    steps = project.sql(f"EXPLAIN FLOW {name}")
    assert list(steps[0]) == ["table", "step", "runs_on", "why"]
    return {step["step"]: step["runs_on"] for step in steps}


def assert_places(project, name, executors=(), process=()):
    found = places(project, name)
    expected = dict.fromkeys(executors, "executors") | dict.fromkeys(process, "process")
    assert {step: found.get(step) for step in expected} == expected, name


def clusters(project):
    return {row["name"]: row for row in project.sql("SHOW CLUSTERS")}


@contextmanager
def repeating(action, pause_s=0.25):
    """Calls `action` over and over in the background."""
    stop = threading.Event()

    def repeat():
        while not stop.wait(pause_s):
            action()

    with ThreadPoolExecutor(1) as pool:
        worker = pool.submit(repeat)
        try:
            yield
        finally:
            stop.set()
            worker.result()
