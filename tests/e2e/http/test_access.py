"""Who may ask what, and from where."""

import re
import socket
import ssl
import subprocess
from contextlib import ExitStack, closing

import pytest

from harness.api import DOCUMENT, Api
from harness.project import wait_until

OPEN = {"/healthz", "/readyz", "/api/v1/login"}
CLOSED = [
    (method.upper(), path.replace("{name}", "orders"))
    for path, operations in DOCUMENT["paths"].items()
    for method in operations
    if path not in OPEN
]
QUERY = {"sql": "SELECT 1"}


def log_in(api, password):
    answer = api.request("POST", "login", {"password": password})
    assert answer.status == 200, answer.text
    return {"Cookie": answer.headers["Set-Cookie"].partition(";")[0]}


@pytest.mark.parametrize(("method", "path"), CLOSED)
def test_all_but_the_health_checks_and_the_page_need_the_password(stranger, method, path):
    for headers in ({}, {"Cookie": f"weir_{stranger.port}=guessed"}, {"Authorization": "Basic d2Vpcjo="}):
        answer = stranger.request(method, path, QUERY if method == "POST" else None, headers)
        assert answer.refusal == (401, "login") and answer.headers["WWW-Authenticate"] == "Bearer"


def test_the_page_and_all_that_it_loads_come_from_the_binary(stranger):
    page = stranger.request("GET", "/")
    assert page.status == 200 and page.headers.get_content_type() == "text/html"
    policy = page.headers["Content-Security-Policy"]
    assert "default-src 'self'" in policy and "frame-ancestors 'none'" in policy
    loaded = re.findall(r'(?:src|href)="([^"]+)"', page.text)
    assert len(loaded) >= 2
    for path in loaded:
        assert "//" not in path and stranger.request("GET", "/" + path.lstrip("./")).status == 200


@pytest.mark.parametrize(
    "path", ["/../project.sql", "/assets/../../.weir/password", "/%2e%2e/lake", "/assets"]
)
def test_no_other_file_is_served(api, path):
    assert api.request("GET", path).refusal == (404, "not-found")


def test_a_login_gives_a_cookie_that_a_logout_ends(shop, stranger):
    answer = stranger.request("POST", "login", {"password": shop.password()})
    assert answer.json["user"] == "weir" and not answer.json["is_reader"]
    assert {"HttpOnly", "SameSite=Strict"} <= set(answer.headers["Set-Cookie"].split("; "))
    assert shop.password() not in str(answer.headers)
    cookie, other = log_in(stranger, shop.password()), log_in(stranger, "only-looking")
    assert stranger.request("POST", "sql", QUERY, cookie).status == 200
    as_form = stranger.request("POST", "sql", QUERY, cookie | {"Content-Type": "text/plain"})
    assert as_form.status == 415
    assert stranger.request("POST", "logout", {}, cookie).status == 204
    assert stranger.request("GET", "session", headers=cookie).status == 401
    assert stranger.request("GET", "session", headers=other).json["user"] == "reader"


def test_the_reader_changes_nothing_and_sees_no_rejected_row(reader):
    assert reader.sql("SELECT count(*) AS n FROM orders") == [{"n": 2}]
    assert reader.metrics()("ready") == 1 and len(reader.get("overview")["flows"]) == 3
    assert reader.post("ALTER FLOW orders SET STATE = PAUSE").refusal == (403, "permission")
    for path in ("quarantine", "plugins/any/logs"):
        assert reader.request("GET", path).refusal == (403, "permission")
    refused = reader.post("SELECT * FROM quarantine.orders")
    assert refused.status in (400, 403) and "confidential" not in refused.text
    assert reader.flow("orders")["state"] == "RUNNING"


def test_a_password_that_both_users_have_only_reads(own):
    with own.running(WEIR_PASSWORD="one-for-both", WEIR_READER_PASSWORD="one-for-both") as server:
        assert Api(own).get("session")["is_reader"]
        assert "WEIR_READER_PASSWORD" in server.log and "one-for-both" not in server.log


def test_wrong_passwords_are_slowed_down_and_those_logged_in_go_on(own):
    with own.running() as server:
        api, stranger = Api(own), Api(own, None)
        cookie, answers = log_in(stranger, own.password()), []
        while len(answers) < 200 and not (answers and answers[-1].status == 429):
            guess = f"guess-{len(answers)}"
            by_login = ("POST", "login", {"password": guess})
            by_header = ("GET", "/metrics", None, {"Authorization": f"Bearer {guess}"})
            answers.append(stranger.request(*(by_login if len(answers) % 2 else by_header)))
        assert {it.refusal for it in answers[:10]} == {(401, "password")}
        assert answers[-1].refusal == (429, "guesses") and 1 <= int(answers[-1].headers["Retry-After"]) <= 4
        assert stranger.request("GET", "overview", headers=cookie).status == 200
        wait_until(lambda: api.request("GET", "session").status == 200, "the right password is taken again")
        assert "guess-" not in server.log and own.password() not in server.log


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://example.com"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "http://127.0.0.1:{port}.example.com"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
    ids=str,
)
def test_another_origin_is_refused_even_with_the_password(shop, api, headers):
    headers = {name: value.format(port=api.port) for name, value in headers.items()}
    login = {"password": shop.password()}
    for request in (("POST", "sql", QUERY), ("POST", "login", login), ("GET", "overview", None)):
        assert api.request(*request, headers).refusal == (403, "origin")
    preflight = api.request("OPTIONS", "sql", None, headers)
    assert preflight.status == 403 and "Access-Control-Allow-Origin" not in preflight.headers


def test_the_own_origin_and_a_link_from_elsewhere_are_taken(api, stranger):
    own = {"Origin": f"http://127.0.0.1:{api.port}", "Sec-Fetch-Site": "same-origin"}
    assert api.request("POST", "sql", QUERY, own).status == 200
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"}
    assert stranger.request("GET", "/", headers=link).status == 200


@pytest.mark.parametrize("host", ["example.com", "localhost.example.com:80", "192.0.2.1", "a@localhost", ""])
def test_a_foreign_host_is_refused(api, host):
    for path in ("/", "/healthz", "overview"):
        answer = api.request("GET", path, headers={"Host": host})
        assert answer.refusal == (403, "host") and "--http-host" in answer.json["error"]["fix"]


def test_the_names_of_the_server_are_taken(own):
    with own.running("--http-host", "Weir.Example.com", "--http-host", "192.0.2.1"):
        api = Api(own)
        for host in ("localhost:1", "[::1]:8470", "weir.example.com", "weir.example.com.:443", "192.0.2.1"):
            assert api.request("GET", "overview", headers={"Host": host}).status == 200, host
        assert api.request("GET", "overview", headers={"Host": "example.com"}).status == 403
        proxied = {"Host": "weir.example.com", "Origin": "https://weir.example.com"}
        cookie = api.request("POST", "login", {"password": own.password()}, proxied).headers["Set-Cookie"]
        assert cookie.startswith("weir=") and cookie.endswith("; Secure")
    assert "without a port" in own.weir("run", "--http-host", "example.com:80", status=2).stderr


def test_beyond_loopback_it_speaks_tls_under_the_names_of_its_certificate(own, tmp_path):
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=weir -keyout key -out crt"
    names = "-addext subjectAltName=IP:127.0.0.1,DNS:*.example.com"
    subprocess.run(f"{request} {names}".split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ("--tls-cert", str(tmp_path / "crt"), "--tls-key", str(tmp_path / "key"))
    with own.running("--http-listen", "0.0.0.0:0", *tls) as server:
        api = Api(own, tls=ssl.create_default_context(cafile=tmp_path / "crt"))
        assert api.sql("SELECT 1 AS n") == [{"n": 1}]
        assert api.request("GET", "/", headers={"Host": "weir.example.com"}).status == 200
        assert api.request("GET", "/", headers={"Host": "weir.example.org"}).status == 403
        login = api.request("POST", "login", {"password": own.password()})
        assert login.headers["Set-Cookie"].endswith("; Secure")
        wait_until(lambda: "https://" in server.log, "the log names the console")
        with socket.create_connection(("127.0.0.1", api.port), timeout=60) as plain:
            plain.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
            assert b"200" not in plain.recv(100)


def test_bodies_are_limited(api, stranger):
    assert api.post("SELECT 1 -- " + "x" * 1_000_000).status == 200
    assert api.post("SELECT 1 -- " + "x" * (1 << 20)).refusal == (413, "limit")
    assert stranger.request("POST", "login", {"password": "x" * 4096}).refusal == (413, "limit")
    with closing(api.connect()) as connection:
        connection.request("POST", "/api/v1/login", (b" " * 1024 for _ in range(5)))
        assert connection.getresponse().status == 413


def test_silent_strangers_keep_no_one_out(own):
    with own.running(), ExitStack() as stack:
        api = Api(own)
        known = stack.enter_context(closing(api.connect()))

        def ask():
            known.request("GET", "/api/v1/session", headers=api.headers)
            return known.getresponse().read()

        first = ask()
        for _ in range(520):
            stack.enter_context(socket.create_connection(("127.0.0.1", api.port), timeout=60))
        assert api.sql("SELECT 1 AS n") == [{"n": 1}] and ask() == first
