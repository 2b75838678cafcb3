"""Each test here runs on Postgres and on SQL Server. It writes SQL that both take, or asks its database."""

import itertools
import signal
from contextlib import closing

import pytest

from e2e.postgres import conftest as for_postgres
from e2e.sqlserver import conftest as for_sqlserver
from harness import journals
from harness.project import wait_until
from harness.sqlserver import PASSWORD, SqlError, unique_name

postgres = for_postgres.postgres
sqlserver = for_sqlserver.sqlserver
weir_sends_valid_tsql = for_sqlserver.weir_sends_valid_tsql

ITEMS = "id int PRIMARY KEY, name varchar(300), amount int"


class Shared:
    """What is the same on both servers."""

    def add_items(self, table="items"):
        self.create_table(ITEMS, table)
        self.execute(f"INSERT INTO {table} VALUES (1, 'one', 10), (2, 'two', 20), (3, 'three', 30)")

    def grow(self, rows, table="items"):
        """Adds rows with an amount of 1 from id 4 on, wide enough to fill many pages."""
        self.execute(f"INSERT INTO {table} SELECT n, '{'x' * 200}', 1 FROM {self.numbers(4, rows)}")

    def full_name(self, table="items"):
        return f"{self.name}.{self.SCHEMA}.{table}"

    def entry(self, table="items", **fields):
        """An entry of `source.tableKeys` or `source.columnFilter`. A field of None is left out."""
        given = {"database": self.name, "schema": self.SCHEMA, "table": table} | fields
        return {name: value for name, value in given.items() if value is not None}

    def listing(self, *tables):
        """The options of a flow of these tables, which land in `public`."""
        names = ", ".join(f"{self.SCHEMA}.{table}" for table in tables)
        return {"source.tables": names, "source.targetDatabase": "public"}

    def shown(self, table="items"):
        """The table's row of SHOW FLOW TABLES, which is empty if there is none."""
        return next((row for row in self.tables() if row["table"] == self.full_name(table)), {})

    def wait_for_state(self, state, table="items"):
        wait_until(lambda: self.shown(table).get("state") == state, f"{table} is in the state {state}")

    def wait_for_progress(self, table="items", beyond=0):
        wait_until(lambda: (self.shown(table).get("progress") or 0) > beyond, f"part of {table} is copied")

    def run(self, status=0, **environment):
        """Runs until caught up, and returns standard error."""
        self.wait_for_capture()
        return self.project.run_once(status, **environment).stderr

    def sync_with_kills_at(self, point):
        """Kills a run at its first pass, the next at its second, and so on until one has caught up."""
        self.wait_for_capture()
        for number in itertools.count(1):
            done = self.project.run_once(None, WEIR_FAULT=f"{point}:{number}:kill")
            if done.returncode != -signal.SIGABRT:
                break
        assert done.returncode == 0, done.stderr
        assert number > 1, f"no run passed {point}"


class OnPostgres(Shared, for_postgres.Database):
    LARGE_OBJECT = "bytea"
    UNFIT_TYPE, UNFIT_VALUE = "date", "'infinity'"

    def create_table(self, columns, table="items"):
        self.execute(f"CREATE TABLE {table} ({columns})")

    def log_whole_rows(self, table="items"):
        """Makes deletes carry every column, as a key other than the primary one needs."""
        self.execute(f"ALTER TABLE {table} REPLICA IDENTITY FULL")

    def numbers(self, first, last):
        return f"generate_series({first}, {last}) n"

    def retyping(self, column, kind, table="items"):
        return f"ALTER TABLE {table} ALTER {column} TYPE {kind}"

    def rename_column(self, old, new):
        self.execute(f"ALTER TABLE items RENAME {old} TO {new}")

    def wait_for_capture(self):
        """The log holds a change as soon as it is committed."""

    def tidy(self, table):
        self.execute(f"VACUUM {table}")

    def cut_connections(self):
        """Ends Weir's connections, and says whether there were any."""
        own = "datname = current_database() AND application_name ILIKE 'weir%'"
        return bool(self.query(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {own}"))


class OnSqlServer(Shared, for_sqlserver.Database):
    """Tables are set up by the script that Weir prints, and read as the user that it makes."""

    LARGE_OBJECT = "nvarchar(max)"
    UNFIT_TYPE, UNFIT_VALUE = "nvarchar(10)", "CAST(0x00D8 AS nvarchar(10))"

    def __init__(self, server, project):
        super().__init__(server, project)
        self._user = unique_name("weir")

    def url(self, **options):
        return super().url(user=self._user, password=PASSWORD, **options)

    def create_table(self, columns, table="items"):
        self.execute(f"CREATE TABLE {table} ({columns})")
        self.set_up(f"dbo.{table}", user=self._user)

    def log_whole_rows(self, table="items"):
        """Change tables always hold whole rows."""

    def numbers(self, first, last):
        return f"(SELECT value AS n FROM GENERATE_SERIES({first}, {last})) AS numbers"

    def retyping(self, column, kind, table="items"):
        return f"ALTER TABLE {table} ALTER COLUMN {column} {kind}"

    def rename_column(self, old, new):
        self.simulate("allow_captured_rename")
        self.call("sp_rename", objname=f"dbo.items.{old}", newname=new, objtype="COLUMN")

    def tidy(self, table):
        """Deletes the changes before the last transaction that the table's journal has."""
        changes = journals.history(self.project, "_op, _position", table)
        if not (positions := [position for op, position in changes if op == "delete"]):
            return
        mark = bytes.fromhex("".join(max(positions).split(":")[:3]))
        behind = """SELECT capture_instance FROM cdc.change_tables
            WHERE source_object_id = OBJECT_ID(%s) AND start_lsn < %s"""
        for (instance,) in self.query(behind, [table, mark]):
            try:
                self.clean_up(instance, mark)
            except SqlError:
                # Weir may have dropped it meanwhile.
                if instance in self.instances():
                    raise


@pytest.fixture(params=["postgres", "sqlserver"])
def database(request, project):
    """An empty database. A flow may take its rate from ${RATE}, which is unlimited unless a run sets it."""
    project.environment["RATE"] = "0"
    kind = {"postgres": OnPostgres, "sqlserver": OnSqlServer}[request.param]
    with closing(kind(request.getfixturevalue(request.param), project)) as made:
        yield made


@pytest.fixture
def items(database):
    """A database whose table `items` has three rows."""
    database.add_items()
    return database


@pytest.fixture
def pair(items):
    """A database whose tables `items` and `other` have the same three rows."""
    items.add_items("other")
    return items
