"""SQL Server for the tests: the simulation, or the real one that WEIR_TEST_SQLSERVER names."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar, Self
from unittest.mock import patch

import pymssql

from harness.database import Rows
from harness.postgres import make_authority
from harness.project import wait_until

ADMINISTRATOR = "sa"
PASSWORD = "Hush-7f3a9c"


def quoted(name: str) -> str:
    return f"[{name.replace(']', ']]')}]"


def unique_name(prefix: str) -> str:
    """A name that no other worker or earlier run has used on a shared server."""
    return f"{prefix}_{uuid.uuid4().hex[:10]}"


def batches(script: str) -> list[str]:
    return [it for it in re.split(r"(?im)^[ \t]*GO[ \t]*$", script) if it.strip()]


def parse_connection_string(text: str) -> dict[str, str]:
    """The pairs of an ADO.NET string, with the keys in lower case."""
    pairs = re.findall(r"""\s*([^=;]+?)\s*=\s*("(?:[^"]|"")*"|'(?:[^']|'')*'|[^;]*)""", text)
    return {key.lower(): _unquoted(value.strip()) for key, value in pairs}


def _unquoted(value: str) -> str:
    return value[1:-1].replace(value[0] * 2, value[0]) if value.startswith(("'", '"')) else value


def _setting(value: object) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return '"' + text.replace('"', '""') + '"' if re.search(r"""[;'"]|^\s|\s$""", text) else text


def make_certificate(folder: Path, names: str = "IP:127.0.0.1") -> tuple[Path, list[str]]:
    """Returns a new authority, and the flags that give the simulation a certificate signed by it."""
    authority = make_authority(folder, "authority")
    certificate, key = str(folder / "server.crt"), str(folder / "server.key")
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"]
    files = ["-subj", "/CN=server", "-keyout", key, "-out", certificate]
    signer = ["-CA", str(authority), "-CAkey", str(authority.with_suffix(".key"))]
    uses = ["-addext", "basicConstraints=critical,CA:FALSE", "-addext", f"subjectAltName={names}"]
    subprocess.run([*request, *files, *signer, *uses], check=True, capture_output=True)
    return authority, ["--tls-cert", certificate, "--tls-key", key]


class SqlError(Exception):
    """An error from the server or from the client, with its number."""

    def __init__(self, number: int, message: str) -> None:
        super().__init__(f"error {number}: {message}")
        self.number = number


@contextmanager
def _numbered_errors() -> Iterator[None]:
    try:
        yield
    except pymssql.Error as error:
        # A failed login nests the pair once more.
        details = error.args[0] if isinstance(error.args[0], tuple) else error.args
        if not isinstance(details[0], int):
            raise
        raise SqlError(details[0], details[1].decode(errors="replace")) from None


class Connection:
    """A pymssql connection in autocommit. `options` go to `pymssql.connect`."""

    def __init__(self, **options: Any) -> None:
        with _numbered_errors():
            self._connection = pymssql.connect(autocommit=True, use_datetime2=True, **options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def execute(self, script: str, parameters: Any = None) -> Rows:
        """Runs a script, split at GO, and returns its last result. `parameters` is a sequence for `%s`."""
        # pymssql would send bytes that happen to be ASCII as text.
        values: Any = tuple(bytearray(it) if isinstance(it, bytes) else it for it in parameters or ())
        rows: Rows = []
        with _numbered_errors(), self._connection.cursor() as cursor:
            for batch in batches(script):
                cursor.execute(batch, *([values] if values else []))
                while cursor.description:
                    rows = list(cursor.fetchall())
                    if not cursor.nextset():
                        break
        return rows

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.execute("BEGIN TRANSACTION")
        try:
            yield
        except BaseException:
            with suppress(SqlError, pymssql.Error):
                self.execute("IF @@TRANCOUNT > 0 ROLLBACK")
            raise
        self.execute("COMMIT")


class SqlServer:
    """A server that somebody else runs."""

    simulated: ClassVar[bool] = False

    def __init__(self, host: str, port: int, user: str = ADMINISTRATOR, password: str = PASSWORD) -> None:
        self.host = host
        self.port = port
        self.user = user
        self.password = password

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def url(
        self,
        database: str | None = "master",
        user: str | None = None,
        password: str | None = None,
        **options: object,
    ) -> str:
        """An ADO.NET string. `options`, such as `Encrypt`, add or replace keys; None leaves one out."""
        pairs = {
            "Server": f"{self.host},{self.port}",
            "Database": database,
            "User Id": user or self.user,
            "Password": self.password if password is None else password,
            "TrustServerCertificate": True,
        } | options
        return ";".join(f"{key}={_setting(value)}" for key, value in pairs.items() if value is not None)

    def connect(self, database: str = "master", **options: Any) -> Connection:
        """The administrator's connection, unless `user` and `password` are among pymssql's `options`."""
        login = {"server": self.host, "port": str(self.port), "user": self.user, "password": self.password}
        return Connection(database=database, **login | options)

    def execute(self, script: str, parameters: Any = None) -> Rows:
        """Runs a script in `master`."""
        with self.connect() as connection:
            return connection.execute(script, parameters)

    def create_database(self, name: str | None = None, collation: str | None = None) -> str:
        """Returns the new database's name."""
        name = name or unique_name("weir")
        self.execute(f"CREATE DATABASE {quoted(name)}" + (f" COLLATE {collation}" if collation else ""))
        return name

    def drop_database(self, name: str) -> None:
        if self.execute("SELECT DB_ID(%s)", [name]) != [(None,)]:
            self.execute(
                f"ALTER DATABASE {quoted(name)} SET ONLINE, SINGLE_USER WITH ROLLBACK IMMEDIATE;"
                f"DROP DATABASE {quoted(name)}"
            )

    def drop_login(self, name: str) -> None:
        self.execute(f"DROP LOGIN {quoted(name)}")


class FakeSqlServer(SqlServer):
    """Runs `fake-sqlserver` with `flags`, from entering to leaving. It keeps its data in memory only.

    A certificate that is given with `--strict` must come from `make_certificate`.
    """

    simulated = True

    sent_by_weir: ClassVar[set[str]] = set()
    """Every statement that Weir has sent to a simulation that this process has left."""

    def __init__(self, *flags: object, host: str = "127.0.0.1") -> None:
        self._flags = [str(flag) for flag in flags]
        super().__init__(host, 0, ADMINISTRATOR, self._flag("--password") or PASSWORD)
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self._folder = Path(tempfile.mkdtemp(prefix="weir-sqlserver-"))
        self._requests = self._folder / "requests.jsonl"
        self._requests.touch()
        try:
            if "--strict" in self._flags and not self._flag("--tls-cert"):
                self._flags += make_certificate(self._folder)[1]
            self.start()
        except BaseException:
            self.stop()
            shutil.rmtree(self._folder)
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self.sent_by_weir.update(request["sql"] for request in self.requests())
        output = self.output
        shutil.rmtree(self._folder)
        assert "panicked at" not in output, output

    def _flag(self, name: str) -> str:
        return self._flags[self._flags.index(name) + 1] if name in self._flags else ""

    @property
    def pid(self) -> int:
        assert self._process, "the server is stopped"
        return self._process.pid

    @property
    def running(self) -> bool:
        return self._process is not None

    @property
    def output(self) -> str:
        """Standard output and error since the last start."""
        return (self._folder / "output").read_text(errors="replace")

    def requests(self, application: str | None = "Weir", database: str | None = None) -> list[dict[str, str]]:
        """The `application`, `database` and `sql` of the requests so far. None stands for any."""
        *finished, _ = self._requests.read_bytes().split(b"\n")
        return [
            request
            for request in map(json.loads, finished)
            if application in (None, request["application"]) and database in (None, request["database"])
        ]

    def start(self) -> None:
        """Starts an empty server, on the same port as before."""
        program = Path(os.environ["WEIR_BINARY"]).with_name("fake-sqlserver")
        own = ["--host", self.host, "--port", str(self.port), "--log", str(self._requests)]
        with (self._folder / "output").open("wb") as output:
            process = self._process = subprocess.Popen(
                [program, *own, *self._flags], stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        listening = re.compile(r"listening on \S+:(\d+)\n")
        wait_until(lambda: process.poll() is not None or listening.search(self.output), "the server listens")
        if not (address := listening.search(self.output)):
            raise RuntimeError(f"fake-sqlserver did not start:\n{self.output}")
        self.port = int(address[1])

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait(60)
            self._process = None

    def connect(self, database: str = "master", **options: Any) -> Connection:
        if "--strict" not in self._flags:
            return super().connect(database, **options)
        # pymssql has no option for TDS 8. The FreeTDS inside it has, and then insists on a known authority.
        authority = Path(self._flag("--tls-cert")).with_name("authority.crt")
        configuration = self._folder / "freetds.conf"
        configuration.write_text(
            f"[global]\nencryption = strict\nca file = {authority}\ncheck certificate hostname = no\n"
        )
        with patch.dict(os.environ, FREETDSCONF=str(configuration)):
            return super().connect(database, **options)

    def drop_database(self, name: str) -> None:
        """Frees the memory. A database that is gone or still in use is no failure."""
        if self.running:
            with suppress(SqlError):
                self.execute(f"DROP DATABASE {quoted(name)}")

    def drop_login(self, name: str) -> None:
        """Logins end with the process."""


def chosen_server() -> SqlServer:
    """The server that WEIR_TEST_SQLSERVER names, or else a simulation."""
    if not (text := os.environ.get("WEIR_TEST_SQLSERVER")):
        return FakeSqlServer()
    pairs = parse_connection_string(text)

    def setting(*keys: str) -> str:
        for key in keys:
            if key.lower() in pairs:
                return pairs[key.lower()]
        raise ValueError(
            f"WEIR_TEST_SQLSERVER lacks `{keys[0]}`. Write it as `Server=HOST,PORT;User Id=sa;Password=…`"
        )

    host, _, port = setting("Server", "Data Source").removeprefix("tcp:").partition(",")
    return SqlServer(host, int(port or 1433), setting("User Id", "UID", "User"), setting("Password", "PWD"))
