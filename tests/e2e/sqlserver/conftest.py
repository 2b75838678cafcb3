"""One SQL Server for each worker, and a database in it for each test.

The server is a simulation unless WEIR_TEST_SQLSERVER names a real one.
"""

import signal
from contextlib import ExitStack, suppress

import pytest

from harness import judge
from harness.database import SourceDatabase
from harness.project import wait_until
from harness.sqlserver import PASSWORD, FakeSqlServer, SqlError, chosen_server, quoted, unique_name
from harness.tsql_parser import assert_parses

ITEMS = """CREATE TABLE items (id int PRIMARY KEY, name nvarchar(100), amount int);
    INSERT INTO items VALUES (1, 'one', 10), (2, 'two', 20), (3, 'three', 30)"""


class Database(SourceDatabase):
    SOURCE, TYPE, SCHEMA = "erp", "sqlserver", "dbo"

    def __init__(self, server, project, name=None, collation=None):
        self._collation = collation
        super().__init__(server, project, name)
        self._capturing = True
        self._delayed = False
        self._logins = []
        self._default_user = None

    def create(self, name):
        return self.server.create_database(name, self._collation)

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

    def set_up(self, *tables, platform="onprem", user=None, password=PASSWORD):
        """Runs the script of `weir setup`, by default for `items`, and names its user."""
        user = user or unique_name("user")
        listed = [word for table in tables or ["dbo.items"] for word in ("--table", table)]
        arguments = ["--platform", platform, "--database", self.name, *listed, "--user", user]
        script = self.project.weir("setup", "sqlserver", *arguments).stdout
        with self.connect() as connection:
            connection.execute(script.replace("$(WEIR_SQLSERVER_PASSWORD)", password) if password else script)
        if user not in self._logins:
            self._logins.append(user)
        return user

    def manage(self):
        """Sets `items` up with the script, whose user is from now on the one that flows log in as."""
        self._default_user = self.set_up()

    def url(self, **options):
        login = {"user": self._default_user, "password": PASSWORD} if self._default_user else {}
        return super().url(**login | options)

    def url_as(self, user, **options):
        return self.url(user=user, password=PASSWORD, **options)

    def connect_as(self, user):
        return self.server.connect(self.name, user=user, password=PASSWORD)

    def simulate(self, name, value=1):
        if not self.server.simulated:
            pytest.skip(f"only the simulation can be told to set {name}")
        self.call("sp_simulate", name=name, value=value)

    def read_as(self, **readings):
        """Chooses among readings of what is unverified. With the usual ones a real server does as it does."""
        for name, value in readings.items():
            if value:
                self.simulate(name, value)

    def requests(self):
        """The text of each request that Weir has sent in this database."""
        if not self.server.simulated:
            pytest.skip("only the simulation logs its requests")
        return [request["sql"] for request in self.server.requests(database=self.name)]

    def cut_connections(self):
        """Ends Weir's connections, and says whether there were any."""
        own = "program_name = 'Weir' AND database_id = DB_ID()"
        sessions = self.query(f"SELECT session_id FROM sys.dm_exec_sessions WHERE {own}")
        for (session,) in sessions:
            with suppress(SqlError):
                self.execute(f"KILL {session}")
        return bool(sessions)

    def back_up(self):
        self.wait_for_capture()
        self.server.execute(f"BACKUP DATABASE {self.name} TO DISK = '{self.name}.bak'")

    def restore(self):
        self.stop_capture()
        self._connection.close()
        self.server.execute(
            f"""ALTER DATABASE {self.name} SET OFFLINE WITH ROLLBACK IMMEDIATE;
            RESTORE DATABASE {self.name} FROM DISK = '{self.name}.bak' WITH REPLACE, KEEP_CDC"""
        )
        self._connection = self.connect()
        self.start_capture()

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

    def follow(self, *arguments, **named):
        """`define`, then `sync`."""
        self.define(*arguments, **named)
        return self.sync()

    def warnings(self):
        """Runs until caught up, and returns standard error."""
        self.wait_for_capture()
        return self.project.run_once().stderr

    def failure(self):
        """Standard error of a run that must fail."""
        self.wait_for_capture()
        return self.project.run_once(status=1).stderr

    def kill_at(self, point, number=1):
        self.wait_for_capture()
        self.project.run_once(-signal.SIGABRT, WEIR_FAULT=f"{point}:{number}:kill")

    def shown(self, table="items"):
        """The table's row of SHOW FLOW TABLES."""
        (row,) = (row for row in self.tables() if row["table"].endswith(f".{table}"))
        return row

    def types(self):
        return judge.columns(self.project.table("items"))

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

        def make(server, name=None, cdc=True, collation=None):
            database = Database(server, project, name, collation)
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
    database.execute(ITEMS)
    database.enable_table()
    return database


@pytest.fixture
def followed(items):
    items.follow()
    return items


@pytest.fixture
def managed(database):
    """Like `items`, but set up by Weir's script and read as its user, so that Weir can switch instances."""
    database.execute(ITEMS)
    database.manage()
    return database
