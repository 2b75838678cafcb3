"""Cancelling, and the limits on time, memory, clients and messages."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest
from psycopg import errors

from harness import wire
from harness.project import wait_until
from harness.wire import Wire

# Some 4 million rows, and tens of megabytes.
PAIRS = "(SELECT a.n * 20000 + b.n AS k FROM numbers a, numbers b WHERE b.n < 200)"


def cpu_seconds(server):
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def wait_until_idle(server):
    def idle():
        before = cpu_seconds(server)
        time.sleep(0.5)
        return cpu_seconds(server) - before < 0.05

    wait_until(idle, "the query's work ends")


def wait_until_busy(server):
    before = cpu_seconds(server)
    wait_until(lambda: cpu_seconds(server) - before > 0.3, "the query is at work")


def test_a_long_query_holds_up_nothing_and_ends_when_cancelled(own, endless):
    with (
        ThreadPoolExecutor(1) as pool,
        own.running() as server,
        own.connect() as slow,
        own.connect() as other,
    ):
        running = pool.submit(slow.execute, endless)
        wait_until_busy(server)
        other.cancel_safe()
        own.write("customers/2.csv", "id,name\n3,Eve\n")
        wait_until(lambda: other.execute("SELECT * FROM people").rowcount == 3, "a flow goes on")
        assert not running.done()

        slow.cancel_safe()
        assert isinstance(running.exception(60), errors.QueryCanceled)
        wait_until_idle(server)
        # With nothing running, a cancel does not carry over to the next statement.
        slow.cancel_safe()
        assert slow.execute("SELECT count(*) FROM numbers").fetchall() == [(20_000,)]

        running = pool.submit(slow.execute, endless)
        wait_until_busy(server)
        assert server.stop() == 0
        assert isinstance(running.exception(60), psycopg.OperationalError)


def test_a_session_shortens_its_own_time_limit(shop, connection, endless):
    connection.execute("SET statement_timeout = '100ms'")
    recursive = "WITH RECURSIVE r AS (SELECT 1 AS n UNION ALL SELECT n FROM r) SELECT count(*) FROM r"
    constant = "SELECT levenshtein(repeat('a', 4000), repeat('b', 4000))"
    slow = [(endless, False), (f"EXPLAIN ANALYZE {endless}", True), (recursive, False), (constant, False)]
    for query, prepare in slow:
        with pytest.raises(errors.QueryCanceled, match="(?i)time"):
            connection.execute(query, prepare=prepare)
    connection.execute("RESET statement_timeout")
    assert connection.execute(f"SELECT max(k) FROM {PAIRS}").fetchall() == [(19_999 * 20_000 + 199,)]
    with shop.connect(options="-c statement_timeout=100") as other, pytest.raises(errors.QueryCanceled):
        other.execute(endless)


def test_no_session_lengthens_the_servers_time_limit(own, endless):
    with own.running("--query-timeout", "300ms") as server, own.connect() as connection:
        for setting in ("'1h'", "0"):
            connection.execute(f"SET statement_timeout = {setting}")
            with pytest.raises(errors.QueryCanceled, match="(?i)time"):
                connection.execute(endless)
        assert "time" in own.weir("sql", endless, status=1).stderr
        wait_until_idle(server)


def test_a_query_that_needs_too_much_memory_fails_alone_and_gives_it_back(own, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    with own.running("--query-memory", "24MB", TMPDIR=str(scratch)), own.connect() as connection:
        for query in (
            f"SELECT k, -k AS l FROM {PAIRS} ORDER BY k DESC",
            f"SELECT k, count(*) FROM {PAIRS} GROUP BY k HAVING count(*) > 1",
            f"SELECT count(*) FROM {PAIRS} x JOIN {PAIRS} y ON x.k = y.k",
        ):
            with pytest.raises(errors.OutOfMemory, match="--query-memory"):
                connection.execute(query)
            assert connection.execute("SELECT n FROM numbers ORDER BY n DESC").fetchone() == (19_999,)
        assert not list(scratch.iterdir())
        for query in ("SELECT repeat(name, 5000000) FROM people", "SELECT cardinality(range(10000000000))"):
            with pytest.raises(psycopg.DatabaseError, match="at most 6 MiB"):
                connection.execute(query)
        own.write("customers/2.csv", "id,name\n3,Eve\n")
        wait_until(lambda: len(own.rows("crm.people")) == 3, "a flow goes on")


def test_a_statement_that_is_too_deep_does_not_end_the_server(connection):
    for query in (
        "SELECT " + "(" * 5000 + "1" + ")" * 5000,
        "SELECT " + " + ".join(["n"] * 50_000) + " FROM numbers WHERE false",
        "SELECT " + " + ".join(["oid"] * 50_000) + " FROM pg_catalog.pg_class WHERE false",
        " UNION ALL ".join(["SELECT 1 WHERE false"] * 20_000),
    ):
        with pytest.raises(psycopg.DatabaseError) as caught:
            connection.execute(query)
        assert caught.value.sqlstate, caught.value
    assert connection.execute("SELECT 1").fetchall() == [(1,)]


def test_a_message_is_at_most_16_mib(shop, connection):
    assert connection.execute("SELECT length(%s)", ["x" * 2**20]).fetchall() == [(2**20,)]
    # The length alone is enough, both before and after the login.
    too_long = (17 * 2**20).to_bytes(4)
    with shop.connect() as other, Wire.of(other) as link:
        assert wire.kinds(link.exchange(b"Q" + too_long + b"SELECT")) in ("", "E")
    for opening in (
        too_long + b"\0\3\0\0",
        wire.startup("weir") + b"p" + too_long,
        b"GET / HTTP/1.1\r\n\r\n",
    ):
        with Wire.to(shop.address()) as link:
            assert wire.kinds(link.exchange(opening)).removeprefix("R") in ("", "E")
    assert connection.execute("SELECT 1").fetchall() == [(1,)]


def test_the_client_after_the_hundredth_is_told_why_until_one_leaves(own):
    def admitted():
        try:
            own.connect().close()
        except psycopg.OperationalError:
            return False
        return True

    with own.running(), ExitStack() as stack:
        clients = [stack.enter_context(own.connect()) for _ in range(100)]
        with pytest.raises(psycopg.OperationalError, match="(?i)too many|100"):
            own.connect()
        assert clients[-1].execute("SELECT 1").fetchall() == [(1,)]
        clients[0].close()
        wait_until(admitted, "a place is free")
