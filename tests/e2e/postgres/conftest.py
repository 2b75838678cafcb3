"""One Postgres server for each worker, and a database in it for each test."""

import pytest

from harness.database import SourceDatabase
from harness.postgres import Postgres
from harness.project import wait_until


class Database(SourceDatabase):
    SOURCE, TYPE, SCHEMA = "shop", "postgres", "public"

    def execute(self, statements, parameters=None):
        """Statements that are given together are one transaction."""
        return self._connection.execute(statements, parameters)

    def query(self, sql, parameters=None):
        return self.execute(sql, parameters).fetchall()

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
