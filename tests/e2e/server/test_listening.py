"""Addresses, TLS and the health check."""

import errno
import http.client
import json
import os
import socket
import subprocess
from contextlib import ExitStack, closing

import psycopg
import pytest

from harness import wire
from harness.inbox import Inbox
from harness.project import wait_until
from harness.wire import Wire

FREE = {"--sql-listen": "127.0.0.1:0", "--http-listen": "127.0.0.1:0"}


@pytest.fixture
def inbox(project):
    inbox = Inbox(project, "csv", "id INT")
    project.write("in/1.csv", "id\n1\n")
    return inbox


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """A folder with `server` and `other`, each a self-signed .crt for 127.0.0.1 and its .key."""
    folder = tmp_path_factory.mktemp("keys")
    for name in ("server", "other"):
        request = f"openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN={name}"
        files = f"-addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.crt"
        subprocess.run(f"{request} {files}".split(), cwd=folder, check=True, capture_output=True)
    (folder / "garbage").write_text("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n")
    return folder


def failed_start(inbox, options, status=1):
    """What a `weir run` says that must end by itself, before any data moves."""
    project = inbox.project
    with project.running(*(f"{name}={value}" for name, value in (FREE | options).items())) as server:
        assert server.process.wait(60) == status, server.log
    assert inbox.rows() == [] and not (project.folder / ".weir" / "server.json").exists()
    return server.log


def get(address, path):
    with closing(http.client.HTTPConnection(*address, timeout=60)) as client:
        client.request("GET", path)
        answer = client.getresponse()
        return answer.status, answer.read().decode().strip()


def test_the_log_names_the_addresses_and_health_needs_no_login(inbox, project):
    with project.running() as server:
        for service in ("sql", "http"):
            address = "{}:{}".format(*project.address(service))
            wait_until(lambda address=address: address in server.log, "the log names the address")
        assert get(project.address("http"), "/healthz") == (200, "ok")
        assert get(project.address("http"), "/.weir/password")[0] == 404
        address = "{}:{}".format(*project.address())
        with project.connect():
            assert server.stop() == 0
    assert not (project.folder / ".weir" / "server.json").exists()
    # Closed connections linger on the port, which must not keep a restart from it.
    with project.running("--sql-listen", address):
        assert "{}:{}".format(*project.address()) == address


def test_a_second_run_leaves_the_first_one_reachable(inbox, project):
    with project.running():
        address = project.address()
        with project.running() as second:
            assert second.process.wait(60) == 1
        assert project.address() == address
        project.connect().close()


def test_a_single_run_serves_nothing(inbox, project):
    assert "127.0.0.1" not in project.run_once().stderr
    assert not {path.name for path in project.folder.glob(".weir/*")} & {"server.json", "password"}


@pytest.mark.parametrize("option", FREE)
def test_an_address_that_cannot_be_used_stops_the_start(inbox, option):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = "{}:{}".format(*taken.getsockname())
        said = failed_start(inbox, {option: address})
    assert address in said and "in use" in said and option in said
    assert "--tls-cert" in failed_start(inbox, {option: "0.0.0.0:0"})


@pytest.mark.parametrize("option", ["--sql-listen", "--query-memory", "--query-timeout"])
def test_a_value_that_makes_no_sense_is_wrong_usage(inbox, option):
    assert option in failed_start(inbox, {option: "plenty"}, status=2)


def test_default_ports_that_are_in_use_give_way_to_free_ones(inbox, project):
    announced = project.folder / ".weir" / "server.json"
    with ExitStack() as stack:
        for port in (5470, 8470):
            try:
                stack.enter_context(socket.create_server(("127.0.0.1", port)))
            except OSError as error:
                assert error.errno == errno.EADDRINUSE
        command = [os.environ["WEIR_BINARY"], "-C", project.folder, "run"]
        process = subprocess.Popen(command, env=project.environment, stderr=subprocess.PIPE, text=True)
        stack.callback(process.kill)
        wait_until(lambda: announced.exists() or process.poll() is not None, "the server listens")
        addresses = json.loads(announced.read_text())
        process.terminate()
        warnings = [line for line in process.communicate(timeout=60)[1].splitlines() if "warning" in line]
    for service, port in (("sql", "5470"), ("http", "8470")):
        host, _, taken = addresses[service].partition(":")
        assert host == "127.0.0.1" and taken != port and any(port in line for line in warnings)


@pytest.mark.parametrize(
    ("certificate", "key", "blamed"),
    [
        ("absent", "server.key", "absent"),
        ("garbage", "server.key", "garbage"),
        ("server.key", "server.key", "server.key"),
        ("server.crt", "garbage", "garbage"),
        ("server.crt", "other.key", "match"),
    ],
)
def test_a_bad_certificate_stops_the_start(inbox, keys, certificate, key, blamed):
    assert blamed in failed_start(inbox, {"--tls-cert": keys / certificate, "--tls-key": keys / key})


def test_a_certificate_and_its_key_come_together(inbox, keys):
    assert "--tls-key" in failed_start(inbox, {"--tls-cert": keys / "server.crt"}, status=2)
    assert "--tls-cert" in failed_start(inbox, {"--tls-key": keys / "server.key"}, status=2)


def test_without_a_certificate_a_client_that_needs_tls_is_told_so(shop):
    with pytest.raises(psycopg.OperationalError, match="does not support SSL"):
        shop.connect(sslmode="require")


@pytest.mark.parametrize("host", ["127.0.0.1", "0.0.0.0"])
def test_with_a_certificate_every_client_uses_tls(inbox, project, keys, host):
    tls = ("--tls-cert", str(keys / "server.crt"), "--tls-key", str(keys / "server.key"))
    with project.running("--sql-listen", f"{host}:0", *tls, FOLDER="in"):
        verified = {"host": "127.0.0.1", "sslmode": "verify-full", "sslrootcert": str(keys / "server.crt")}
        with project.connect(**verified) as connection:
            assert connection.pgconn.ssl_in_use and connection.execute("SELECT 1").fetchall() == [(1,)]
        with pytest.raises(psycopg.OperationalError, match="(?i)password"):
            project.connect(password="wrong", **verified)
        with pytest.raises(psycopg.OperationalError, match="TLS|SSL"):
            project.connect(host="127.0.0.1", sslmode="disable")
        with Wire.to(("127.0.0.1", project.address()[1])) as link:
            assert wire.kinds(link.exchange(wire.startup("weir"), until="R")) == "E"
        # Only the server knows the variable, so without it this would warn.
        through = """CREATE SOURCE s TYPE = 'files' WITH 'path' = '${FOLDER}', 'format' = 'csv';
            CREATE FLOW f SOURCE = 's'
        """
        assert project.weir("sql", through).stderr == ""
