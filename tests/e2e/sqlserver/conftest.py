"""One SQL Server for each worker, and a database in it for each test.

The server is a simulation unless WEIR_TEST_SQLSERVER names a real one.
"""

from contextlib import ExitStack

import pytest

from harness.database import SourceDatabase
from harness.project import wait_until
from harness.sqlserver import PASSWORD, FakeSqlServer, chosen_server, quoted, unique_name
from harness.tsql_parser import assert_parses


class Database(SourceDatabase):
    SOURCE, TYPE, SCHEMA = "erp", "sqlserver", "dbo"

    def __init__(self, server, project, name=None):
        super().__init__(server, project, name)
        self._capturing = True
        self._delayed = False
        self._logins = []

    def execute(self, script, parameters=None):
        """Runs a script, split at GO, and returns its last result. Each statement commits by itself."""
        return self._connection.execute(script, parameters)

    def query(self, sql, parameters=None):
        return self.execute(sql, parameters)

    def transaction(self):
        """Makes what is executed inside the `with` one transaction."""
        return self._connection.transaction()

    def call(self, procedure, **arguments):
        named = ", ".join(f"@{name} = %s" for name in arguments)
        return self.execute(f"EXEC {procedure} {named}", arguments.values())

    def enable_table(self, table="items", schema="dbo", **arguments):
        """`arguments`, such as `capture_instance`, go to `sp_cdc_enable_table`."""
        arguments = {"source_schema": schema, "source_name": table, "role_name": None} | arguments
        self.call("sys.sp_cdc_enable_table", **arguments)

    def disable_table(self, table="items", schema="dbo", capture_instance="all"):
        arguments = {"source_schema": schema, "source_name": table, "capture_instance": capture_instance}
        self.call("sys.sp_cdc_disable_table", **arguments)

    def create_table(self, columns, table="items", **arguments):
        """Creates a table in `dbo` and enables its capture."""
        self.execute(f"CREATE TABLE dbo.{quoted(table)} ({columns})")
        self.enable_table(table, **arguments)

    def instances(self):
        return sorted(name for (name,) in self.query("SELECT capture_instance FROM cdc.change_tables"))

    def create_user(self, *grants):
        """Makes a login with PASSWORD and its user, runs `grants` with `{user}` filled in, and names it."""
        user = unique_name("user")
        self.server.execute(f"CREATE LOGIN {user} WITH PASSWORD = '{PASSWORD}'")
        self._logins.append(user)
        self.execute(f"CREATE USER {user} FOR LOGIN {user}")
        for grant in grants:
            self.execute(grant.format(user=user))
        return user

    def create_reader(self):
        """A user with just the rights that Weir asks for."""
        return self.create_user(
            "ALTER ROLE db_datareader ADD MEMBER {user}", "GRANT SELECT ON SCHEMA::cdc TO {user}"
        )

    def url_as(self, user, **options):
        return self.url(user=user, password=PASSWORD, **options)

    def connect_as(self, user):
        return self.server.connect(self.name, user=user, password=PASSWORD)

    def simulate(self, name, value=1):
        if not self.server.simulated:
            pytest.skip(f"only the simulation can be told to set {name}")
        self.call("sp_simulate", name=name, value=value)

    def wait_for_capture(self):
        """Returns once the change tables hold all that is committed, or at once if capture is stopped."""
        if not self._capturing:
            return
        if self.server.simulated:
            # Unless it is delayed, the simulation captures at each commit.
            if self._delayed:
                self.call("sys.sp_cdc_stop_job", job_type="capture")
                self.call("sys.sp_cdc_scan")
                self.call("sys.sp_cdc_start_job", job_type="capture")
        elif self.value("SELECT OBJECT_ID('cdc.change_tables')") and self.instances():
            now = self.value("SELECT DATEADD(millisecond, 100, GETDATE())")
            idle = """SELECT 1 FROM sys.dm_cdc_log_scan_sessions
                WHERE session_id > 0 AND tran_count = 0 AND end_time > CAST(%s AS datetime2)"""
            wait_until(lambda: self.query(idle, [now]), "a scan of the log finds nothing new")

    def stop_capture(self):
        """Captures what is committed, then stops the job."""
        self.wait_for_capture()
        self.call("sys.sp_cdc_stop_job", job_type="capture")
        self._capturing = False
        job = "SELECT 1 FROM sys.dm_exec_sessions WHERE database_id = DB_ID() AND program_name LIKE %s"
        wait_until(lambda: not self.query(job, ["SQLAgent%"]), "the capture job has ended")

    def start_capture(self):
        self.call("sys.sp_cdc_start_job", job_type="capture")
        self._capturing = True

    def delay_capture(self, seconds):
        """Makes the job pause that long between scans."""
        self.stop_capture()
        self.call("sys.sp_cdc_change_job", job_type="capture", pollinginterval=seconds)
        self._delayed = seconds > 0
        self.start_capture()

    def max_lsn(self):
        self.wait_for_capture()
        return self.value("SELECT sys.fn_cdc_get_max_lsn()")

    def clean_up(self, instance="dbo_items", below=None):
        """Deletes the changes before an LSN, by default all but the database's last transaction."""
        mark = below or self.max_lsn()
        self.call("sys.sp_cdc_cleanup_change_table", capture_instance=instance, low_water_mark=mark)

    def sync(self, **environment):
        self.wait_for_capture()
        return super().sync(**environment)

    def close(self):
        self._connection.close()
        self.server.drop_database(self.name)
        for login in self._logins:
            self.server.drop_login(login)


@pytest.fixture(scope="session", autouse=True)
def weir_sends_valid_tsql():
    """After the worker's last server has ended, Microsoft's parser reads all that Weir sent to any."""
    yield
    assert_parses(*FakeSqlServer.sent_by_weir)


@pytest.fixture(scope="session")
def sqlserver(weir_sends_valid_tsql):
    with chosen_server() as server:
        yield server


@pytest.fixture
def fake_sqlserver():
    """Starts a simulation for this test alone, with given flags, even where there is a real server."""
    with ExitStack() as servers:
        yield lambda *flags, **options: servers.enter_context(FakeSqlServer(*flags, **options))


@pytest.fixture
def database_on(project, fake_sqlserver):
    """Makes a database on a given server. It is dropped before the test's own servers end."""
    with ExitStack() as databases:

        def make(server, name=None, cdc=True):
            database = Database(server, project, name)
            databases.callback(database.close)
            if cdc:
                database.call("sys.sp_cdc_enable_db")
            return database

        yield make


@pytest.fixture
def database(sqlserver, database_on):
    """An empty database with CDC enabled."""
    return database_on(sqlserver)


@pytest.fixture
def simulate(database):
    return database.simulate


@pytest.fixture
def items(database):
    """A database whose table `items` had three rows when its capture was enabled."""
    database.execute(
        """CREATE TABLE items (id int PRIMARY KEY, name nvarchar(100), amount int);
        INSERT INTO items VALUES (1, 'one', 10), (2, 'two', 20), (3, 'three', 30)"""
    )
    database.enable_table()
    return database
