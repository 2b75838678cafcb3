"""A real Postgres server in a temporary folder, set up for logical replication."""

import base64
import hashlib
import hmac
import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, urlencode

import psycopg
from psycopg import sql

from harness.project import wait_until

SUPERUSER = "postgres"
PASSWORD = "hush-7f3a9c"
SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "wal_level": "logical",
    "max_replication_slots": "32",
    "max_wal_senders": "32",
    "password_encryption": "scram-sha-256",
    "fsync": "off",
    "timezone": "UTC",
}


def find_binaries() -> Path:
    """The folder that holds `initdb` and `postgres`."""
    cache = Path(os.environ.get("WEIR_TEST_CACHE") or "~/.cache/weir").expanduser() / "postgres"
    if chosen := os.environ.get("WEIR_TEST_POSTGRES"):
        folders = [Path(chosen)]
    else:
        on_path = shutil.which("initdb")
        folders = [Path(on_path).resolve().parent] if on_path else []
        folders += sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        folders.append(cache / "bin")
    for folder in folders:
        if (folder / "initdb").exists() and (folder / "postgres").exists():
            return folder
    raise FileNotFoundError(
        f"no Postgres server in {', '.join(map(str, folders))}. Install one (`apt-get install postgresql`, "
        f"`brew install postgresql` or `micromamba create -p {cache} -c conda-forge postgresql`), "
        "or set WEIR_TEST_POSTGRES to the folder that holds `initdb`"
    )


def make_authority(folder: Path, name: str) -> Path:
    """Writes a self-signed authority, NAME.crt and NAME.key, and returns the certificate."""
    _make_certificate(folder, name, "-addext", "keyUsage=keyCertSign")
    return folder / f"{name}.crt"


def _make_certificate(folder: Path, name: str, *options: str) -> None:
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"]
    files = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.crt"]
    subprocess.run([*request, *files, *options], cwd=folder, check=True, capture_output=True)


def _account() -> pwd.struct_passwd | None:
    """Whom to run the server as, since it refuses to run as root."""
    if os.geteuid() != 0:
        return None
    try:
        return pwd.getpwnam("postgres")
    except KeyError:
        return pwd.getpwnam("nobody")


def _quick_verifier(password: str) -> str:
    """A SCRAM verifier of two rounds. The usual 4,096 cost a debug build more than the rest of a run."""
    rounds, salt = 2, os.urandom(16)
    salted = hashlib.pbkdf2_hmac("sha256", password.encode(), salt, rounds)
    stored = hashlib.sha256(hmac.digest(salted, b"Client Key", "sha256")).digest()
    parts = (salt, stored, hmac.digest(salted, b"Server Key", "sha256"))
    return "SCRAM-SHA-256${}:{}${}:{}".format(rounds, *(base64.b64encode(part).decode() for part in parts))


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Postgres:
    """Runs from entering to leaving. Every login needs a SCRAM password.

    With `tls`, the server takes only encrypted connections. Its certificate names 127.0.0.1 alone and is
    signed by `authority`.
    """

    def __init__(self, settings: dict[str, str] | None = None, tls: bool = False) -> None:
        self.bin = find_binaries()
        self._settings = SETTINGS | ({"ssl": "on"} if tls else {}) | (settings or {})
        self._tls = tls
        self._account = _account()
        self._numbers = itertools.count(1)
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self._folder = Path(tempfile.mkdtemp(prefix="weir-postgres-"))
        self._data = self._folder / "data"
        self.authority = self._folder / "authority.crt"
        try:
            self._initialize()
            # As late as can be, since another test may be given the same port until this one listens.
            self.port = _free_port()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(signal.SIGQUIT)
        shutil.rmtree(self._folder)

    @property
    def pid(self) -> int:
        assert self._process, "the server is stopped"
        return self._process.pid

    @property
    def log(self) -> str:
        return (self._folder / "log").read_text(errors="replace")

    def url(
        self, database: str = "postgres", user: str = SUPERUSER, password: str = PASSWORD, **options: object
    ) -> str:
        """`options`, such as `sslmode`, become the query string."""
        user, password, database = (quote(part, safe="") for part in (user, password, database))
        query = f"?{urlencode(options, safe='/', quote_via=quote)}" if options else ""
        return f"postgres://{user}:{password}@127.0.0.1:{self.port}/{database}{query}"

    def connect(self, database: str = "postgres") -> psycopg.Connection[tuple[Any, ...]]:
        """The superuser's connection, in autocommit."""
        return psycopg.connect(self.url(database), autocommit=True)

    def create_database(self, name: str | None = None) -> str:
        """Returns the new database's name."""
        name = name or f"db{next(self._numbers)}"
        with self.connect() as connection:
            connection.execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(name)))
        return name

    def start(self) -> None:
        process = self._process = self._spawn("postgres", "-D", str(self._data), "-p", str(self.port))
        wait_until(lambda: process.poll() is not None or self._answers(), "Postgres answers")
        if process.poll() is not None:
            raise RuntimeError(f"Postgres did not start:\n{self.log}")

    def stop(self, how: signal.Signals = signal.SIGINT) -> None:
        """SIGINT is a clean shutdown that disconnects the clients; SIGQUIT is a crash."""
        if self._process:
            self._process.send_signal(how)
            self._process.wait(60)
            self._process = None

    def restart(self, how: signal.Signals = signal.SIGINT) -> None:
        """Keeps the port and the data."""
        self.stop(how)
        self.start()

    def _answers(self) -> bool:
        try:
            self.connect().close()
        except psycopg.OperationalError:
            return False
        return True

    def _initialize(self) -> None:
        password = self._folder / "password"
        password.write_text(_quick_verifier(PASSWORD))
        if self._tls:
            self._make_certificates()
        if self._account:
            for path in (self._folder, *self._folder.iterdir()):
                os.chown(path, self._account.pw_uid, self._account.pw_gid)
        login = ["--username", SUPERUSER, "--pwfile", str(password), "--auth", "scram-sha-256"]
        if self._spawn("initdb", *login, "--no-sync", "--no-locale", "-E", "UTF8", str(self._data)).wait():
            raise RuntimeError(f"initdb failed:\n{self.log}")
        with (self._data / "postgresql.conf").open("a") as configuration:
            for name, value in self._settings.items():
                configuration.write(f"{name} = '{value}'\n")
        if self._tls:
            rules = (f"hostssl {what} all all scram-sha-256\n" for what in ("all", "replication"))
            (self._data / "pg_hba.conf").write_text("".join(rules))

    def _make_certificates(self) -> None:
        make_authority(self._folder, "authority")
        _make_certificate(
            self._folder,
            "server",
            *("-CA", "authority.crt", "-CAkey", "authority.key"),
            *("-addext", "basicConstraints=critical,CA:FALSE"),
            *("-addext", "subjectAltName=IP:127.0.0.1"),
        )
        (self._folder / "server.key").chmod(0o600)
        self._settings["ssl_cert_file"] = str(self._folder / "server.crt")
        self._settings["ssl_key_file"] = str(self._folder / "server.key")

    def _spawn(self, program: str, *arguments: str) -> "subprocess.Popen[bytes]":
        account = self._account
        with (self._folder / "log").open("ab") as log:
            return subprocess.Popen(
                [self.bin / program, *arguments],
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                user=account.pw_uid if account else None,
                group=account.pw_gid if account else None,
                extra_groups=[] if account else None,
            )
