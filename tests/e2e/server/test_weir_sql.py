"""`weir sql` with a server and without one, and as a shell."""

import fcntl
import os
import pty
import re
import select
import signal
import socket
import stat
import struct
import subprocess
import termios
from contextlib import contextmanager, nullcontext, suppress

import pytest

from harness.project import wait_until

VALUES = """SELECT 9007199254740993 AS id, 99999999999999999999999999999999999.990 AS wide, '' AS empty,
    'a,"b"\né' AS text, NULL AS nothing, true AS flag, CAST('NaN' AS DOUBLE) AS nan, CAST(0.1 AS REAL) AS r,
    decode('00ff', 'hex') AS octets, DATE '2024-02-29' AS day, TIMESTAMP '2024-02-29 01:02:03.5' AS naive,
    CAST('2024-02-29T01:02:03+01:00' AS TIMESTAMPTZ) AS zoned, INTERVAL '1 day' AS span, [1, NULL] AS list,
    named_struct('a', [1.50], 'b', 'x') AS nested, MAP {'k': 1} AS lookup"""
GOOD = f"""{VALUES}; SELECT * FROM orders ORDER BY id; SELECT n FROM numbers WHERE n < 9000 ORDER BY n;
    SELECT * FROM orders WHERE false; SELECT * FROM quarantine.orders; SHOW TABLES; DESCRIBE orders;
    CREATE FLOW extra SOURCE = 'nothing' WITH 'flow.softDelete' = 'true'; DROP FLOW extra"""
BAD = ["SELECT 1 AS a;\nSELECT id,\n  amuont FROM orders; SELECT 2", "SELECT 1; CRAETE FLOW f"]
NEEDS_FOLDER = (
    "CREATE SOURCE s TYPE = 'files' WITH 'path' = '${FOLDER}', 'format' = 'csv'; CREATE FLOW f SOURCE = s"
)


def test_the_output_is_the_same_through_the_server(own):
    def outcomes():
        runs = [own.weir("sql", GOOD, "--format", form) for form in ("table", "csv", "json")]
        runs += [own.weir("sql", statements, status=1) for statements in BAD]
        return [(done.stdout.splitlines(), done.stderr) for done in runs]

    (own.folder / "nothing").mkdir()
    own.sql("CREATE SOURCE nothing TYPE = 'files' WITH 'path' = 'nothing/', 'format' = 'csv'")
    alone = outcomes()
    with own.running():
        own.address()
        for served, expected in zip(outcomes(), alone, strict=True):
            assert served == expected


def test_statements_have_the_servers_environment_and_need_no_password(own):
    with own.running(FOLDER="customers", WEIR_PASSWORD="only-the-server-knows"):
        own.address()
        assert own.weir("sql", NEEDS_FOLDER).stderr == ""
        wait_until(lambda: own.rows("f") == [(1, "Ada"), (2, "Zoë")], "the new flow runs")
        # Another lake is not this server's.
        assert own.weir("--lake", "other", "sql", "SHOW SOURCES", "--format", "json").stdout == ""


def test_after_a_kill_it_works_on_the_lake_and_leaves_the_old_port_alone(own):
    with own.running() as server:
        address = own.address()
        server.stop(signal.SIGKILL)
    assert own.sql("SELECT count(*) AS n FROM orders") == [{"n": 2}]
    with socket.create_server(address) as successor:
        assert "FOLDER is not set" in own.weir("sql", NEEDS_FOLDER).stderr
        assert select.select([successor], [], [], 0)[0] == []


class Shell:
    """`weir sql` on a terminal."""

    def __init__(self, process, terminal):
        self.process, self._terminal, self._unread = process, terminal, ""

    def type(self, keys):
        """Waits until the line editor has the terminal, since it would otherwise lose or mistake keys."""
        wait_until(lambda: not termios.tcgetattr(self._terminal)[3] & termios.ICANON, "the shell reads keys")
        self.press(keys)

    def press(self, keys):
        os.write(self._terminal, keys.encode())

    def expect(self, pattern):
        """Consumes and returns the output up to a match."""

        def found():
            with suppress(OSError):
                while select.select([self._terminal], [], [], 0)[0] and (
                    more := os.read(self._terminal, 4096)
                ):
                    self._unread += more.decode(errors="replace")
            return re.search(pattern, self._unread, re.DOTALL)

        with suppress(TimeoutError):
            wait_until(found, "the shell answers")
        match = found()
        assert match, f"no {pattern!r} in {self._unread!r}"
        consumed, self._unread = self._unread[: match.end()], self._unread[match.end() :]
        return consumed

    def answer(self, keys, pattern):
        """Types, and waits for `pattern` and the prompt after it."""
        self.type(keys)
        return self.expect(f"{pattern}.*?weir> ")

    def begin(self, line):
        """Types a line that does not end a statement, and waits until the shell asks for the next."""
        self.type(f"{line}\r")
        self.expect("\n.*?   -> ")


@contextmanager
def shell(project):
    terminal, device = pty.openpty()
    fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("4H", 40, 200, 0, 0))
    process = subprocess.Popen(
        [os.environ["WEIR_BINARY"], "-C", project.folder, "sql"],
        env=project.environment | {"TERM": "xterm"},
        stdin=device,
        stdout=device,
        stderr=device,
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    os.close(device)
    try:
        session = Shell(process, terminal)
        session.expect("> ")
        yield session
    finally:
        process.kill()
        process.wait()
        os.close(terminal)


UP, CTRL_C, CTRL_D = "\x1b[A", "\x03", "\x04"


def test_the_shell_reads_to_the_semicolon_and_remembers_all_but_passwords(own):
    history = own.folder / ".weir" / "history"
    with shell(own) as session:
        session.begin("SELECT upper('a;")
        session.begin("b') AS text, -- not yet;")
        session.answer("count(*) * 111 AS n FROM orders;\r", r"\| A; +\| 222 \|")
        session.answer("SELECT * FROM ordrs;\r", "did you mean `public.orders`")
        session.begin("DROP FLOW orders")
        session.answer(CTRL_C, "\n")
        session.answer("SELECT 6 * 7 AS a; SHOW FLOWS;\r", r"\| 42 .*\| orders +\| RUNNING")
        for name, options in (
            ("a", "'url' = 'postgres://me:hunter2@127.0.0.1/shop'"),
            ("b", "'url' = '${URL}', 'PASSWORD' = 'hunter2'"),
        ):
            session.answer(f"CREATE SOURCE {name} TYPE = 'postgres' WITH {options};\r", "created source")
        session.answer("CRAETE SOURCE c WITH 'url' = 'Server=db;Pwd=hunter2';\r", "unknown statement")
        session.answer("SELECT 1000 +\r234 AS n;\r", r"\| 1234 \|")
        session.type("\\q\r")
        assert session.process.wait(60) == 0
    assert "ordrs" in history.read_text() and "hunter2" not in history.read_text()
    assert stat.S_IMODE(history.stat().st_mode) == 0o600

    with shell(own) as session:
        session.answer(UP + "\r", r"\| 1234 \|")
        session.type(CTRL_D)
        assert session.process.wait(60) == 0


@pytest.mark.parametrize("served", [False, True], ids=["alone", "served"])
def test_ctrl_c_ends_a_query_and_not_the_shell(own, endless, served):
    with own.running() if served else nullcontext():
        if served:
            own.address()
        with shell(own) as session:
            session.type(f"SELECT 6 * 7 AS a; {endless};\r")
            session.expect(r"\| 42 ")
            session.press(CTRL_C)
            session.expect("(?i)cancel.*?> ")
            session.answer("SELECT 7 * 7 AS a;\r", r"\| 49 ")


def test_the_shell_outlives_the_server(own):
    with own.running() as server:
        own.address()
        with shell(own) as session:
            session.answer("SELECT 6 * 7 AS a;\r", r"\| 42 ")
            assert server.stop() == 0
            session.answer("SELECT count(*) * 111 AS n FROM orders;\r", r"\| 222 ")


def test_a_flow_that_has_only_just_written_its_table_is_dropped_with_it(own):
    with own.running():
        own.address()
        for _ in range(5):
            own.sql("CREATE FLOW extra SOURCE = 'customers'; DROP FLOW extra WITH TABLES")
            assert own.rows("extra") == []
