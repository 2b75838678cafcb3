"""A password typed into a definition is stored only encrypted, and never shown."""

import socket
import stat

import pytest

from harness.inbox import Inbox

PASSWORD = "hunter2xyzzy"


@pytest.fixture
def closed_port():
    """A local port that is taken, and refuses connections."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


def is_stored(project):
    files = [path for folder in ("lake", ".weir") for path in (project.folder / folder).rglob("*")]
    return any(PASSWORD.encode() in path.read_bytes() for path in files if path.is_file())


@pytest.mark.parametrize(
    "url",
    [
        "postgres://me:{password}@127.0.0.1:{port}/shop",
        "postgresql://me:p%40:{password}@127.0.0.1:{port}/shop?sslmode=disable",
        "postgres://127.0.0.1:{port}/shop?user=me&password={password}",
    ],
    ids=["authority", "escaped", "parameter"],
)
def test_a_typed_password_reaches_neither_the_lake_nor_the_output(project, closed_port, url):
    url = url.format(password=PASSWORD, port=closed_port)
    project.define(
        f"CREATE SOURCE shop TYPE = 'postgres' WITH 'url' = '{url}';"
        "CREATE FLOW orders SOURCE = 'shop' WITH 'source.table' = 'public.orders'"
    )
    shown = "SHOW CREATE SOURCE shop; DESCRIBE SOURCE shop; SHOW SOURCES; SHOW FLOWS; DESCRIBE FLOW orders"
    runs = [
        project.weir("plan"),
        project.weir("apply"),
        project.weir("check", status=1),
        project.run_once(status=1),
        project.weir("sql", shown),
    ]
    said = "".join(done.stdout + done.stderr for done in runs)
    assert "127.0.0.1" in said and PASSWORD not in said
    assert not is_stored(project)
    assert project.weir("plan").stdout == "no changes\n"


@pytest.mark.parametrize(
    "clauses",
    [
        "WITH 'url' 'postgres://me:{}@127.0.0.1/shop'",
        "WITH 'url' = 'postgres://me:{}@127.0.0.1/shop",
        "WITH 'ulr' = 'postgres://me:{}@127.0.0.1/shop'",
        "WITH 'url' = 'postgres://me:{}@127.0.0.1:port/shop'",
        "WITH 'postgres://me:{}@127.0.0.1/shop'",
    ],
    ids=["no-equals", "unclosed", "misspelt", "bad-port", "no-name"],
)
def test_an_error_does_not_repeat_a_password(project, clauses):
    statement = "CREATE SOURCE shop TYPE = 'postgres' " + clauses.format(PASSWORD)
    assert PASSWORD not in project.weir("sql", statement, status=1).stderr


def define_secret(project):
    """A source whose path looks like a password, so that its rows prove the decryption."""
    inbox = Inbox(project, "csv", "id INT", path=f"password={PASSWORD}")
    project.write(f"password={PASSWORD}/1.csv", "id\n1\n")
    return inbox


def test_without_a_key_one_is_made_that_only_its_user_reads(project, tmp_path):
    inbox = define_secret(project)
    project.run_once(HOME=str(tmp_path / "home"))
    assert inbox.rows() == [(1,)] and not is_stored(project)
    [key] = tmp_path.rglob("secret.key")
    assert stat.S_IMODE(key.stat().st_mode) == 0o600 and not key.is_relative_to(project.folder)


def test_a_password_opens_only_under_its_key(project, tmp_path):
    inbox = define_secret(project)
    project.weir("apply", WEIR_SECRET_KEY="first-key")
    project.define("")
    said = project.run_once(status=1, WEIR_SECRET_KEY="second-key").stderr
    assert "WEIR_SECRET_KEY" in said and "first-key" not in said and "second-key" not in said
    project.run_once(WEIR_SECRET_KEY="first-key")
    assert inbox.rows() == [(1,)]
    assert not list(tmp_path.rglob("secret.key"))
