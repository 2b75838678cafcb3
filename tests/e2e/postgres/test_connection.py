"""TLS, SCRAM and the secrecy of passwords."""

import pytest

from harness.postgres import PASSWORD, Postgres, make_authority


@pytest.fixture(scope="module")
def tls_server():
    with Postgres({"listen_addresses": "localhost"}, tls=True) as server:
        yield server


@pytest.fixture
def secure(tls_server, database_on):
    """A database on a server that takes only encrypted connections."""
    database = database_on(tls_server)
    database.execute("CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1)")
    return database


def refusal(database, url):
    database.define(url=url)
    done = database.project.weir("check", status=1)
    assert PASSWORD not in done.stdout + done.stderr
    return done.stderr


@pytest.mark.parametrize("mode", [None, "require", "verify-ca", "verify-full"])
def test_snapshot_and_stream_work_over_tls(secure, mode):
    options = {"sslmode": mode} if mode else {}
    if mode in ("verify-ca", "verify-full"):
        options["sslrootcert"] = secure.server.authority
    secure.define(url=secure.url(**options))
    secure.sync()
    secure.execute("INSERT INTO items SELECT generate_series(2, 3000)")
    secure.sync()

    secure.assert_mirrored()


@pytest.mark.parametrize("mode", ["require", "verify-ca", "verify-full"])
def test_a_certificate_from_another_authority_is_refused(secure, tmp_path, mode):
    url = secure.url(sslmode=mode, sslrootcert=make_authority(tmp_path, "stranger"))

    assert "certificate" in refusal(secure, url)


def test_verify_full_does_not_trust_an_unknown_authority(secure):
    assert "certificate" in refusal(secure, secure.url(sslmode="verify-full"))


def test_only_verify_full_compares_the_host_name(secure):
    def by_name(mode):
        return secure.url(sslmode=mode, sslrootcert="authority.crt").replace("127.0.0.1", "localhost")

    secure.project.write("authority.crt", secure.server.authority.read_bytes())
    assert "certificate" in refusal(secure, by_name("verify-full"))

    secure.define(url=by_name("verify-ca"))
    secure.project.weir("check")


def test_a_missing_authority_file_is_named(secure):
    assert "absent.crt" in refusal(secure, secure.url(sslmode="verify-full", sslrootcert="absent.crt"))


def test_disable_does_not_encrypt(secure):
    assert "no encryption" in refusal(secure, secure.url(sslmode="disable"))


def test_require_never_falls_back_to_plain_text(items):
    assert "TLS" in refusal(items, items.url(sslmode="require"))


def test_a_misspelled_mode_is_refused(items):
    assert "verify-full" in refusal(items, items.url(sslmode="verify_full"))


def test_a_missing_database_is_named(items):
    assert "absent" in refusal(items, items.server.url("absent"))


def test_a_wrong_password_fails_and_is_not_shown(items):
    items.define(url=items.url(password=f"not-{PASSWORD}"))
    for command in (["check"], ["run", "--once"]):
        done = items.project.weir(*command, status=1)
        assert "password authentication failed" in done.stderr
        assert PASSWORD not in done.stdout + done.stderr


def test_a_malformed_url_is_refused_without_showing_its_password(items):
    assert "url" in refusal(items, items.url().replace(f":{items.server.port}/", ":port/")).lower()


def test_a_password_may_hold_any_character(items):
    user, password = f"{items.name}@shop", "p@ss:/?#% &+wörd"
    items.execute(f"""CREATE ROLE "{user}" LOGIN SUPERUSER PASSWORD '{password}'""")
    items.define(url=items.url(user=user, password=password).replace("postgres://", "postgresql://"))
    items.sync()

    items.assert_mirrored()


@pytest.mark.parametrize("place", ["file", "environment"])
def test_a_password_is_in_no_output_and_no_stored_file(items, place):
    project = items.project
    project.environment["SHOP_URL"] = items.url()
    items.define(url="${SHOP_URL}" if place == "environment" else None)
    statements = (
        "SHOW SOURCES; DESCRIBE SOURCE shop; SHOW CREATE SOURCE shop; SHOW FLOWS; DESCRIBE FLOW items"
    )
    runs = [project.weir(*command) for command in (["plan"], ["check"], ["run", "--once"])]
    items.drop_slots()
    runs += [project.run_once(status=1), project.weir("sql", statements)]

    assert [done.args for done in runs if PASSWORD in done.stdout + done.stderr] == []
    files = [path for path in project.folder.rglob("*") if path.is_file() and path.name != "project.sql"]
    assert [path for path in files if PASSWORD.encode() in path.read_bytes()] == []
