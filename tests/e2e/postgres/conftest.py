"""One Postgres server for each worker, and a database in it for each test."""

import json
import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest

from harness import judge
from harness.postgres import Postgres
from harness.project import wait_until

EVERYTHING = "SELECT * FROM items"


def ordered(rows):
    return sorted(rows, key=repr)


class Database:
    """A source database with the project that follows it. The flow and both tables default to `items`."""

    def __init__(self, server, project, name=None):
        self.server = server
        self.project = project
        self.name = server.create_database(name)
        self._connection = self.connect()

    def connect(self):
        return self.server.connect(self.name)

    def reconnect(self):
        self._connection.close()
        self._connection = self.connect()

    def url(self, **options):
        return self.server.url(self.name, **options)

    def execute(self, statements, parameters=None):
        """Statements that are given together are one transaction."""
        return self._connection.execute(statements, parameters)

    def query(self, sql, parameters=None):
        return self.execute(sql, parameters).fetchall()

    def value(self, sql, parameters=None):
        ((value,),) = self.query(sql, parameters)
        return value

    def define(self, clauses="", options=None, stages="", url=None):
        """Writes the project. An option of None is left out."""
        options = options or {}
        many = options.keys() & {"source.tables", "source.tablePattern"}
        options = ({} if many else {"source.table": "public.items"}) | {"flow.syncIntervalMs": 100} | options
        pairs = (f"'{key}' = {judge.literal(value)}" for key, value in options.items() if value is not None)
        self.project.define(
            f"CREATE SOURCE shop TYPE = 'postgres' WITH 'url' = '{url or self.url()}';\n"
            f"{stages}\n"
            f"CREATE FLOW items SOURCE = 'shop' {clauses}\n  WITH {', '.join(pairs)};\n"
        )

    def sync(self, **environment):
        """Runs until caught up, and returns the run's counts."""
        done = self.project.run_once(**environment)
        counts = re.findall(r"(\d+) (read|written|quarantined|dropped)\b", done.stdout + done.stderr)
        return {name: int(number) for number, name in counts}

    def rebuild_as_advised(self, failure):
        """Runs the `weir sql '…' && weir run` that an error printed."""
        advice = re.search(r"weir sql '(.*)' && weir run", failure)
        assert advice, failure
        self.project.sql(advice[1])
        self.sync()

    def assert_mirrored(self, query=EVERYTHING, table="items", columns="*"):
        """The lake's table holds just what `query` gives in the source."""
        assert ordered(self.project.rows(table, f"SELECT {columns} FROM t")) == ordered(self.query(query))

    def wait_until_mirrored(self, query=EVERYTHING, table="items"):
        expected = ordered(self.query(query))
        with suppress(TimeoutError):
            wait_until(lambda: ordered(self.project.rows(table)) == expected, "the table catches up", 30)
        self.assert_mirrored(query, table)

    def in_every_version(self, sql, table="items"):
        """The first row of `sql` in each version of the lake's table, oldest first."""
        folder = self.project.table(table)
        versions = sorted(int(path.stem) for path in folder.glob("_delta_log/[0-9]*.json"))
        scan = f"delta_scan({judge.literal(folder)}, version = {{}})"
        queries = (f"WITH t AS (FROM {scan.replace('{}', str(version))}) {sql}" for version in versions)
        return [judge.connection().execute(query).fetchone() for query in queries]

    def quarantined(self, state=None):
        """The flow's entries, oldest first, with `record` parsed."""
        entries = [entry for (entry,) in self.project.rows("quarantine.items", "SELECT t FROM t ORDER BY id")]
        chosen = (entry for entry in entries if state in (None, entry["state"]))
        return [entry | {"record": json.loads(entry["record"] or "null")} for entry in chosen]

    def slots(self):
        names = self.query("SELECT slot_name FROM pg_replication_slots WHERE database = current_database()")
        return sorted(name for (name,) in names)

    def publications(self):
        return sorted(name for (name,) in self.query("SELECT pubname FROM pg_publication"))

    def drop_slots(self):
        own = "FROM pg_replication_slots WHERE database = current_database()"
        busy = f"SELECT pg_terminate_backend(active_pid) {own} AND active"
        wait_until(lambda: not self.query(busy), "the slots are free")
        self.execute(f"SELECT pg_drop_replication_slot(slot_name) {own}")

    @contextmanager
    def load(self, transaction, seed):
        """Calls `transaction(connection, random)` in a transaction, over and over, in the background."""
        stop, chance = threading.Event(), random.Random(seed)

        def write():
            with self.connect() as connection:
                while not stop.wait(0.005):
                    with connection.transaction():
                        transaction(connection, chance)

        with ThreadPoolExecutor(1) as pool:
            writer = pool.submit(write)
            try:
                yield
            finally:
                stop.set()
                writer.result()

    def close(self):
        self.reconnect()
        self.drop_slots()
        self._connection.close()
        with self.server.connect() as connection:
            connection.execute(f'DROP DATABASE "{self.name}" WITH (FORCE)')


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def database_on(project):
    """Makes a database on a given server."""
    databases = []

    def make(server, name=None):
        databases.append(Database(server, project, name))
        return databases[-1]

    yield make
    for database in databases:
        database.close()


@pytest.fixture
def database(postgres, database_on):
    return database_on(postgres)


@pytest.fixture
def items(database):
    """A database whose table `items` has three rows."""
    database.execute(
        """CREATE TABLE items (id int PRIMARY KEY, name text, amount int);
        INSERT INTO items VALUES (1, 'one', 10), (2, 'two', 20), (3, 'three', 30)"""
    )
    return database
