"""Connection strings, TLS, logins, routing, and the secrecy of passwords."""

import json
import random
import socket
import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl

import pytest

from harness.postgres import make_authority
from harness.project import wait_until
from harness.sqlserver import PASSWORD, FakeSqlServer, make_certificate
from harness.tap import Tap

TOKEN = "eyJ0b2tlbi.c2VjcmV0.5f1d"


@pytest.fixture
def database_with(fake_sqlserver, database_on):
    """Makes a database with one row in `items`, on a simulation of its own with given flags."""

    def make(*flags, name=None, row=1, **options):
        database = database_on(fake_sqlserver(*flags, **options), name)
        database.create_table("id int PRIMARY KEY")
        database.execute(f"INSERT INTO items VALUES ({row})")
        return database

    return make


def url_without_login(database, **options):
    return database.url(**{"User Id": None, "Password": None}, **options)


def assert_replicates(database, url, **source):
    database.define(url=url, source=source)
    database.sync()
    database.execute("INSERT INTO items (id) SELECT value FROM GENERATE_SERIES(10, 1000)")
    database.sync()
    database.assert_mirrored()


def refusal(database, url, **source):
    database.define(url=url, source=source)
    done = database.project.weir("check", status=1)
    assert PASSWORD not in done.stdout + done.stderr and TOKEN not in done.stdout + done.stderr
    return done.stderr


def jdbc(database, rest=""):
    server = database.server
    login = f"user={server.user};password={{{server.password}}};trustServerCertificate=true"
    return f"jdbc:sqlserver://{server.host}:{server.port};databaseName={database.name};{login};{rest}"


@pytest.mark.parametrize(
    "form",
    [
        "Server=tcp:{host},{port};Initial Catalog={name};Persist Security Info=False;User ID={user};"
        "Password={password};MultipleActiveResultSets=False;Encrypt=True;TrustServerCertificate=True;"
        "Connection Timeout=30;",
        " data source = {host}, {port} ; database = '{name}' ; uid = {user} ; pwd = \"{password}\" ;; "
        "Encrypt=Mandatory; Trust Server Certificate=yes; Pooling=true; Max Pool Size=5; Command Timeout=60;"
        "MultiSubnetFailover=True; Authentication=SqlPassword; Integrated Security=false; Packet Size=8000",
        "jdbc:sqlserver://{host}:{port};database={name};user={user};password={{{password}}};encrypt=true;"
        "trustServerCertificate=true;loginTimeout=30;",
        "jdbc:sqlserver://;serverName={host};portNumber={port};databaseName={name};userName={user};"
        "password={password};encrypt=false;trustServerCertificate=true;applicationIntent=ReadWrite",
    ],
    ids=["ADO.NET from the Azure portal", "ADO.NET with synonyms", "JDBC", "JDBC with properties only"],
)
def test_connection_strings_are_taken_as_users_have_them(items, form):
    server = items.server
    login = {"user": server.user, "password": server.password}
    items.follow(url=form.format(host=server.host, port=server.port, name=items.name, **login))

    items.assert_mirrored()


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("Encrpyt=false", "encrpyt"),
        ("encrypt=perhaps", "encrypt"),
        ("trustStore=authorities.jks", "truststore"),
        ("integratedSecurity=true", "integrated"),
        ("authentication=Handshake", "authentication"),
    ],
)
def test_a_setting_that_would_have_no_effect_is_named(items, setting, named):
    for url in (f"{items.url()};{setting}", jdbc(items, setting)):
        assert named in refusal(items, url).lower()


def test_a_malformed_string_is_refused_without_showing_its_password(items):
    url = f'{url_without_login(items)};User Id=sa;Password="{PASSWORD}'

    assert "connection string" in refusal(items, url)


def test_a_missing_database_is_named(items):
    assert "absent" in refusal(items, items.server.url("absent"))


def test_a_wrong_password_fails_and_is_not_shown(items):
    items.define(url=items.url(user=items.create_reader(), password=f"not-{PASSWORD}"))
    for command in (["check"], ["run", "--once"]):
        done = items.project.weir(*command, status=1)
        assert "Login failed" in done.stderr
        assert PASSWORD not in done.stdout + done.stderr


@pytest.mark.parametrize("place", ["ADO.NET", "JDBC", "option"])
def test_a_password_may_hold_any_character(database_with, place):
    password = """ p;a=s's"{w}ö水rd """
    database = database_with("--password", password)
    if place == "option":
        assert_replicates(database, database.url(user="nobody", password="x"), user="sa", password=password)
    elif place == "JDBC":
        assert_replicates(database, jdbc(database).replace(password, password.replace("}", "}}")))
    else:
        assert_replicates(database, database.url())


@pytest.mark.parametrize("place", ["ADO.NET", "JDBC", "environment", "token", "accessToken"])
def test_a_secret_is_in_no_output_and_no_stored_file(database_with, place):
    database = database_with("--password", PASSWORD, "--token", TOKEN)
    project = database.project
    project.environment["ERP_URL"] = database.url()
    url = {
        "ADO.NET": database.url(),
        "JDBC": jdbc(database),
        "environment": "${ERP_URL}",
        "token": url_without_login(database),
        "accessToken": url_without_login(database, accessToken=TOKEN),
    }[place]
    database.define(url=url, source={"token": TOKEN} if place == "token" else {})
    statements = "SHOW SOURCES; DESCRIBE SOURCE erp; SHOW CREATE SOURCE erp; SHOW FLOW TABLES items"
    runs = [project.weir(*command) for command in (["plan"], ["check"], ["run", "--once"])]
    database.assert_mirrored()
    database.disable_table()
    runs += [project.run_once(status=1), project.weir("sql", statements)]

    files = [path for path in project.folder.rglob("*") if path.is_file() and path.name != "project.sql"]
    for secret in (PASSWORD, TOKEN):
        assert [done.args for done in runs if secret in done.stdout + done.stderr] == []
        assert [path for path in files if secret.encode() in path.read_bytes()] == []


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """An authority, and the flags for a certificate that it gave to 127.0.0.1 and to erp.example."""
    return make_certificate(tmp_path_factory.mktemp("tls"), "IP:127.0.0.1,DNS:erp.example")


@pytest.mark.parametrize(("flag", "encrypt"), [("--force-encryption", None), ("--strict", "strict")])
def test_a_root_certificate_admits_only_the_servers_that_it_signed(
    database_with, certificate, tmp_path, flag, encrypt
):
    authority, flags = certificate
    database = database_with(flag, *flags)
    url = database.url(TrustServerCertificate=None, Encrypt=encrypt)
    database.project.write("right.pem", authority.read_bytes())
    database.project.write("wrong.pem", make_authority(tmp_path, "stranger").read_bytes())

    assert "certificate" in refusal(database, url)
    assert "certificate" in refusal(database, url, rootCertificate="wrong.pem")
    assert "absent.pem" in refusal(database, url, rootCertificate="absent.pem")
    assert database.server.requests() == []
    assert_replicates(database, url, rootCertificate="right.pem")


def test_the_certificate_must_name_the_host(database_with, certificate):
    authority, flags = certificate
    database = database_with(*flags, host="127.0.0.2")

    def url(name):
        return database.url(TrustServerCertificate=False, HostNameInCertificate=name)

    for name in (None, "other.example"):
        assert "certificate" in refusal(database, url(name), rootCertificate=authority)
    assert_replicates(database, url("erp.example"), rootCertificate=authority)


def test_the_root_certificate_may_be_named_in_the_string(database_with, certificate, tmp_path):
    authority, flags = certificate
    database = database_with(*flags)

    def url(root):
        return database.url(TrustServerCertificate=None, ServerCertificate=root)

    assert "certificate" in refusal(database, url(make_authority(tmp_path, "stranger")))
    assert_replicates(database, url(authority))


@pytest.mark.parametrize("form", ["UTF-16", "binary", "the server's own"])
def test_a_root_certificate_is_taken_as_users_export_it(database_with, certificate, form):
    authority, flags = certificate
    database = database_with(*flags)
    content = {
        "UTF-16": authority.read_text().replace("\n", "\r\n").encode("utf-16"),
        "binary": ssl.PEM_cert_to_DER_cert(authority.read_text()),
        "the server's own": authority.with_name("server.crt").read_bytes(),
    }
    database.project.write("root.cer", content[form])

    assert_replicates(database, database.url(TrustServerCertificate=None), rootCertificate="root.cer")


def test_a_file_without_a_certificate_is_named(items, certificate):
    key = certificate[0].with_name("server.key")

    failure = refusal(items, items.url(TrustServerCertificate=None), rootCertificate=key)
    assert "server.key holds no certificate" in failure


@pytest.mark.parametrize(
    ("flags", "encrypt", "readable"),
    [
        ([], None, []),
        (["--strict"], "strict", []),
        (["--force-encryption"], "false", []),
        ([], "false", ["query", "row"]),
        (["--no-tls"], "false", ["login", "query", "row"]),
    ],
    ids=str,
)
def test_what_the_network_can_read(database_with, certificate, flags, encrypt, readable):
    authority, own = certificate
    database = database_with(*flags, *([] if "--no-tls" in flags else own))
    database.execute("DROP TABLE items")
    database.create_table("id int PRIMARY KEY, name nvarchar(20)")
    database.execute("INSERT INTO items VALUES (1, 'confidential')")
    with Tap(database.server.host, database.server.port) as tap:
        keys = {"Server": f"127.0.0.1,{tap.port}", "Workstation ID": "workstation-7"}
        url = database.url(Encrypt=encrypt, TrustServerCertificate=None, **keys)
        assert_replicates(database, url, **{} if encrypt == "false" else {"rootCertificate": authority})

    marks = {"login": "workstation-7", "query": "SELECT", "row": "confidential"}
    assert [name for name, text in marks.items() if tap.saw(text)] == readable


def test_encryption_is_the_default_and_never_falls_back_to_plain_text(database_with):
    database = database_with("--no-tls")
    for encrypt in (None, "true", "strict"):
        assert "encrypt" in refusal(database, database.url(Encrypt=encrypt)).lower()

    assert database.server.requests() == []


@pytest.mark.parametrize("flags", [[], ["--no-tls"], ["--force-encryption"]], ids=str)
def test_optional_encryption_suits_any_server(database_with, flags):
    database = database_with(*flags)

    assert_replicates(database, database.url(Encrypt="optional"))


def test_a_wrong_token_is_refused(database_with):
    database = database_with("--token", TOKEN)

    assert "Login failed" in refusal(database, url_without_login(database), token=f"{TOKEN}-expired")


@pytest.mark.parametrize(("flags", "cause"), [(["--no-tls"], "encryption"), ([], "certificate")], ids=str)
def test_a_token_is_protected_even_where_encryption_is_optional(database_with, flags, cause):
    database = database_with("--token", TOKEN, *flags)
    url = url_without_login(database, Encrypt="false", TrustServerCertificate=None)

    assert cause in refusal(database, url, token=TOKEN)


def test_a_token_file_is_read_anew_for_each_connection(database_with):
    database = database_with("--token", TOKEN)
    assert "token.txt" in refusal(database, url_without_login(database), tokenFile="token.txt")

    database.project.write("token.txt", f"{TOKEN}\n")
    with database.project.running() as weir:
        database.wait_until_mirrored()
        database.project.write("token.txt", "expired")
        database.cut_connections()
        wait_until(lambda: "Login failed" in weir.log, "the new token is tried")
        database.project.write("token.txt", TOKEN)
        database.execute("INSERT INTO items VALUES (2)")
        database.wait_until_mirrored()


@pytest.fixture
def entra(project):
    """Stands in for Entra ID, which gives TOKEN for PASSWORD. Yields the path and form of each request."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
            requests.append((self.path, form))
            granted = {"token_type": "Bearer", "expires_in": 3599, "access_token": TOKEN}
            denied = {"error": "invalid_client", "error_description": "AADSTS7000215: Invalid client secret"}
            status, answer = (200, granted) if form["client_secret"] == f"{PASSWORD}&+=" else (401, denied)
            body = json.dumps(answer).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        address = f"http://127.0.0.1:{server.server_port}"
        project.environment |= {"AZURE_AUTHORITY_HOST": address, "NO_PROXY": "*", "no_proxy": "*"}
        yield requests
        server.shutdown()


def test_a_service_principal_trades_its_secret_for_a_token(database_with, entra):
    database = database_with("--token", TOKEN)

    def url(secret):
        return database.url(
            user="client-1", password=secret, Authentication="ActiveDirectoryServicePrincipal"
        )

    assert "tenantId" in refusal(database, url(PASSWORD))
    assert "AADSTS7000215" in refusal(database, url(PASSWORD), tenantId="tenant-1")
    assert_replicates(database, url(f"{PASSWORD}&+="), tenantId="tenant-1")
    assert entra[-1] == (
        "/tenant-1/oauth2/v2.0/token",
        {
            "grant_type": "client_credentials",
            "client_id": "client-1",
            "client_secret": f"{PASSWORD}&+=",
            "scope": "https://database.windows.net/.default",
        },
    )


def test_a_service_principal_keeps_its_secret_from_an_authority_that_is_not_trusted(items, certificate):
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(self.path)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*certificate[1][1::2])
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.handle_request, daemon=True).start()
        address = f"https://127.0.0.1:{server.server_port}"
        items.project.environment |= {"AZURE_AUTHORITY_HOST": address, "NO_PROXY": "*", "no_proxy": "*"}
        url = items.url(user="client-1", Authentication="ActiveDirectoryServicePrincipal")

        assert "certificate" in refusal(items, url, tenantId="tenant-1")
    assert requests == []


@pytest.mark.parametrize(
    "form",
    [r"Server={host}\ERP", r"jdbc:sqlserver://{host}\erp", "jdbc:sqlserver://{host};instanceName=ERP"],
    ids=["ADO.NET", "JDBC", "JDBC property"],
)
def test_a_named_instance_is_found_through_the_browser(database_with, form):
    # The browser's port is fixed, so each test takes a loopback address of its own.
    host = "127." + ".".join(str(random.SystemRandom().randrange(1, 255)) for _ in range(3))
    database = database_with("--instance", "ERP", host=host)
    rest = f"database={database.name};user=sa;password={PASSWORD};trustServerCertificate=true"

    assert_replicates(database, f"{form.format(host=host)};{rest}")


def test_read_only_intent_is_routed_and_everything_is_read_from_that_replica(database_with):
    secondary = database_with(name="erp", row=2)
    primary = database_with("--route-read-only", f"127.0.0.1:{secondary.server.port}", name="erp")

    assert_replicates(secondary, primary.url(ApplicationIntent="ReadOnly"))
    assert primary.server.requests() == []


@pytest.mark.parametrize(
    ("name", "fits"), [("IP:127.0.0.1", True), ("DNS:*.db.example", True), ("DNS:other.example", False)]
)
def test_a_routed_login_takes_the_wildcard_or_the_hosts_own_name(database_with, tmp_path_factory, name, fits):
    issued = [make_certificate(tmp_path_factory.mktemp("tls"), it) for it in (name, "DNS:*.db.example")]
    worker = database_with(*issued[0][1], name="erp", row=2)
    gateway = database_with(*issued[1][1], "--route-read-only", f"127.0.0.1:{worker.server.port}", name="erp")
    worker.project.write("roots.pem", b"".join(authority.read_bytes() for authority, _ in issued))
    url = gateway.url(
        ApplicationIntent="ReadOnly", TrustServerCertificate=None, HostNameInCertificate="*.db.example"
    )

    if fits:
        assert_replicates(worker, url, rootCertificate="roots.pem")
    else:
        assert "certificate" in refusal(worker, url, rootCertificate="roots.pem")


def test_routing_in_a_circle_is_given_up(database_with):
    database = database_with()
    port = database.server.port
    circle = FakeSqlServer("--route-read-only", f"127.0.0.1:{port}")
    database.server.stop()
    circle.port = port
    with circle:
        failure = refusal(database, circle.url(ApplicationIntent="ReadOnly"))

    assert "rout" in failure.lower() or "redirect" in failure


@pytest.fixture
def mute():
    """A socket that refuses connections, and after `listen` takes them and never answers."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound


def test_the_failover_partner_is_tried_when_the_server_is_down(items, mute):
    partner = {"Failover Partner": f"{items.server.host},{items.server.port}"}

    assert_replicates(items, items.url(Server=f"127.0.0.1,{mute.getsockname()[1]}", **partner))


def test_a_server_that_never_answers_is_given_up(items, mute):
    mute.listen()
    port = mute.getsockname()[1]

    assert str(port) in refusal(items, items.url(Server=f"127.0.0.1,{port}", **{"Connect Timeout": 1}))


@pytest.mark.parametrize("encrypt", ["true", "false", "strict"])
def test_a_port_of_another_service_is_named(items, mute, encrypt):
    def answer():
        with mute.accept()[0] as client:
            client.sendall(b"SSH-2.0-Server\r\n")
            with suppress(OSError):
                while client.recv(4096):
                    pass

    mute.listen()
    threading.Thread(target=answer, daemon=True).start()
    port = mute.getsockname()[1]

    failure = refusal(items, items.url(Server=f"127.0.0.1,{port}", Encrypt=encrypt))
    assert str(port) in failure
    assert ("TDS 8" if encrypt == "strict" else "does not answer as SQL Server does") in failure


def test_a_connection_that_falls_silent_is_replaced(items):
    with Tap(items.server.host, items.server.port) as tap:
        items.define(url=items.url(Server=f"127.0.0.1,{tap.port}", **{"Command Timeout": 2}))
        with items.project.running() as weir:
            items.wait_until_mirrored()
            tap.silence()
            items.execute("INSERT INTO items VALUES (4, 'four', 40)")
            items.wait_until_mirrored()
            assert f"{tap.port} does not answer" in weir.log

    assert items.states() == {"items": "INCREMENTAL_REPLICATION"}


@pytest.mark.parametrize("size", [512, 32767])
def test_rows_and_requests_may_span_packets_of_any_size(database, size):
    database.create_table("id int PRIMARY KEY, name nvarchar(max), amount decimal(38, 4), at datetime2(6)")
    insert = """INSERT INTO items
        SELECT value, REPLICATE(CAST(N'水a' AS nvarchar(max)), value * value % 9000),
        value * -1.5, DATEADD(day, value, CAST('2020-01-01' AS datetime2)) FROM GENERATE_SERIES({}, {})"""
    database.execute(insert.format(0, 200))
    database.follow(url=database.url(**{"Packet Size": size}))
    database.execute(insert.format(201, 400))
    database.sync()

    database.assert_mirrored()


@pytest.mark.parametrize("rights", ["ALTER ROLE db_datareader ADD MEMBER", "GRANT SELECT ON dbo.items TO"])
def test_reading_rights_are_enough(items, rights):
    user = items.create_user(f"{rights} {{user}}", "GRANT SELECT ON SCHEMA::cdc TO {user}")

    assert_replicates(items, items.url_as(user))
    items.project.weir("check")
