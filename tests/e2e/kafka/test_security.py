"""TLS and logins, at the broker and at the registry. Their secrets are never shown or stored in the clear."""

import pytest

from harness.kafka_proxy import PASSWORD, USER, Proxy, make_tls
from harness.kafka_registry import Registry, basic, record
from harness.postgres import make_authority

SHOW = "SHOW CREATE SOURCE bus; DESCRIBE SOURCE bus; SHOW SOURCES; SHOW FLOWS; DESCRIBE FLOW orders"
WRONG = "Wrong-77aa"


@pytest.fixture
def tls(project):
    """Its authority is authority.crt in the project."""
    return make_tls(project.folder)


def assert_kept_secret(project, secret, *said):
    shown = project.weir("sql", SHOW, status=None).stdout + project.weir("plan", status=None).stdout
    assert secret not in "".join([shown, *said])
    files = [path for folder in ("lake", ".weir") for path in (project.folder / folder).rglob("*")]
    assert not [path for path in files if path.is_file() and secret.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("protocol", "mechanism"),
    [("SASL_SSL", "PLAIN"), ("SASL_SSL", "SCRAM-SHA-512"), ("SASL_PLAINTEXT", "SCRAM-SHA-256")],
)
def test_a_login_at_the_broker(bus, mock, tls, protocol, mechanism):
    with Proxy(mock.servers, tls if protocol == "SASL_SSL" else None, mechanism) as proxy:
        bus.source = {
            "bootstrap.servers": proxy.servers,
            "security.protocol": protocol,
            "ssl.ca.location": "authority.crt",
            "sasl.mechanism": mechanism,
            "sasl.username": USER,
            "sasl.password": PASSWORD,
            "client.id": "passed-through",
            "debug": "conf,security",
        }
        bus.define("id INT")
        said = bus.load({"id": 1})
        assert bus.ids() == [1] and proxy.client_ids == {"passed-through"}
        assert_kept_secret(bus.project, PASSWORD, said)


def test_a_wrong_password_is_reported_and_the_right_one_may_come_from_the_environment(bus, mock):
    with Proxy(mock.servers, mechanism="PLAIN") as proxy:
        bus.source = {
            "bootstrap.servers": proxy.servers,
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "PLAIN",
            "sasl.username": USER,
            "sasl.password": "${KAFKA_PASSWORD}",
        }
        bus.define("id INT")
        bus.send({"id": 1})
        said = bus.project.run_once(status=1, KAFKA_PASSWORD=WRONG).stderr
        assert "Invalid username or password" in said
        assert_kept_secret(bus.project, WRONG, said)
        bus.project.run_once(KAFKA_PASSWORD=PASSWORD)
    assert bus.ids() == [1]


def test_the_certificate_of_the_broker_is_verified(bus, mock, tls):
    make_authority(bus.project.folder, "stranger")
    with Proxy(mock.servers, tls) as proxy:
        bus.source = {
            "bootstrap.servers": proxy.servers,
            "security.protocol": "SSL",
            "ssl.ca.location": "${ROOTS}",
        }
        bus.define("id INT")
        assert "certificate" in bus.project.weir("check", status=1, ROOTS="stranger.crt").stderr
        assert proxy.client_ids == set()
        bus.project.weir("check", ROOTS="authority.crt")


def test_without_roots_of_its_own_a_source_trusts_those_of_the_system(bus, mock, tls):
    with Proxy(mock.servers, tls) as proxy:
        bus.source = {"bootstrap.servers": proxy.servers, "security.protocol": "SSL"}
        bus.define("id INT")
        assert "certificate" in bus.project.weir("check", status=1).stderr
        bus.project.weir("check", SSL_CERT_FILE=str(bus.project.folder / "authority.crt"))


@pytest.mark.parametrize(
    ("option", "form", "header"),
    [
        ("basic.auth.user.info", "weir:{}", basic(f"weir:{PASSWORD}")),
        ("bearer.auth.token", "{}", f"Bearer {PASSWORD}"),
    ],
    ids=["basic", "bearer"],
)
def test_a_login_at_the_registry(bus, registry, register, option, form, header):
    registry.authorization = header
    bus.send(register(record(id="int"))(id=1))
    bus.source[f"schema.registry.{option}"] = form.format(WRONG)
    bus.define()
    said = bus.failure()
    assert "registry" in said and "401" in said and bus.held() == []
    assert_kept_secret(bus.project, WRONG, said)
    bus.source[f"schema.registry.{option}"] = form.format(PASSWORD)
    bus.define()
    assert_kept_secret(bus.project, PASSWORD, bus.load())
    assert bus.ids() == [1]


def test_the_certificate_of_the_registry_is_verified_and_its_url_may_hold_the_login(bus, tls):
    with Registry(tls) as registry:
        registry.authorization = basic(f"weir:{PASSWORD}")
        bus.send(registry.register(f"{bus.topic.name}-value", record(id="int"))(id=1))
        bus.source["schema.registry.url"] = registry.url.replace("//", f"//weir:{PASSWORD}@") + "/"
        bus.define()
        refusal = bus.project.weir("check", status=1).stderr
        assert "certificate" in refusal and registry.requests == []
        bus.source["schema.registry.ssl.ca.location"] = "authority.crt"
        bus.define()
        assert_kept_secret(bus.project, PASSWORD, refusal, bus.load())
    assert bus.ids() == [1]


@pytest.mark.parametrize("option", ["ssl.key.password", "ssl.key.pem", "sasl.jaas.config"])
def test_other_secrets_of_the_client_are_kept_too_whether_or_not_they_are_accepted(bus, option):
    statement = (
        f"CREATE SOURCE bus TYPE = 'kafka' WITH 'bootstrap.servers' = '{bus.topic.cluster.servers}', "
        f"'{option}' = '{PASSWORD}'; SHOW CREATE SOURCE bus; DESCRIBE SOURCE bus"
    )
    done = bus.project.weir("sql", statement, status=None)
    said = done.stdout + done.stderr
    assert option in said and PASSWORD not in said
    assert not any(PASSWORD in path.read_text() for path in bus.project.lake.rglob("*.json"))
