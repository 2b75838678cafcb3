"""Who may log in, what the reader sees, and that a query stays inside the lake."""

import stat

import psycopg
import pytest
from psycopg import errors, pq

from harness import wire
from harness.project import wait_until
from harness.wire import SYNC, Wire


@pytest.fixture
def reader(shop):
    with shop.connect("reader") as connection:
        yield connection


def refusal(project, user, password):
    with pytest.raises(psycopg.OperationalError, match="(?i)password") as caught:
        project.connect(user, password)
    return str(caught.value).replace(user, "USER")


def said(connection, statement):
    """The rows or the error, as text."""
    try:
        return repr(connection.execute(statement).fetchall())
    except psycopg.DatabaseError as error:
        return f"{error} {error.diag.message_hint}"


def test_each_user_needs_their_own_password_and_a_refusal_does_not_tell_who_exists(shop):
    with shop.connect(dbname="anything", require_auth="scram-sha-256") as connection:
        assert connection.execute("SELECT count(*) FROM orders").fetchall() == [(2,)]
    password = shop.password()
    attempts = [("weir", password + "x"), ("weir", shop.password("reader")), ("reader", password)]
    assert len({refusal(shop, *attempt) for attempt in [*attempts, ("nobody", password)]}) == 1


def test_a_made_password_is_private_and_lasts_and_a_given_one_takes_its_place(own):
    with own.running() as server:
        made = own.password()
        assert len(made) >= 16 and made not in server.log
        assert stat.S_IMODE((own.folder / ".weir" / "password").stat().st_mode) == 0o600
        refusal(own, "reader", made)
    # Clients normalize a password, which turns the ligature into two letters.
    given = "pässword ﬁve"
    with own.running(WEIR_PASSWORD=given, WEIR_READER_PASSWORD="") as server:
        own.connect().close()
        refusal(own, "weir", made)
        refusal(own, "reader", given)
        stored = [path.read_bytes() for path in (own.folder / ".weir").rglob("*") if path.is_file()]
        assert given not in server.log and not any(given.encode() in content for content in stored)
    with own.running():
        own.connect(password=made).close()


CHANGE = "CREATE VALIDATION uninvited CHECK (true)"
SCRAM_BEGUN = wire.message("p", wire.text("SCRAM-SHA-256") + b"\0\0\0\x10n,,n=,r=abcdefgh")


@pytest.mark.parametrize(
    "opening",
    [[], [wire.startup("weir")], [wire.startup("weir"), SCRAM_BEGUN]],
    ids=["at-once", "after-the-name", "within-the-login"],
)
def test_nothing_runs_before_the_login(shop, connection, opening):
    simple = [wire.query(f"{CHANGE}; SELECT * FROM orders")]
    extended = [wire.parse(CHANGE), wire.bind(), wire.execute(), SYNC]
    for messages in (simple, extended):
        with Wire.to(shop.address()) as link:
            for step in opening:
                assert wire.kinds(link.exchange(step, until="RE")) == "R"
            assert wire.kinds(link.exchange(*messages)) in ("", "E")
    assert [row[0] for row in connection.execute("SHOW VALIDATIONS")] == ["not_negative"]


def test_the_reader_reads_and_changes_nothing(shop, reader, connection):
    assert reader.execute("SELECT name FROM people WHERE id = %s", [2]).fetchall() == [("Zoë",)]
    for statement in ("SHOW SOURCES", "SHOW CLUSTERS", "SHOW CREATE FLOW orders", "DESCRIBE orders"):
        assert reader.execute(statement).fetchall() == connection.execute(statement).fetchall()
    before = connection.execute("DESCRIBE FLOW orders").fetchall()
    for statement in (
        CHANGE,
        f"SELECT 1; {CHANGE}",
        "CREATE CLUSTER mine TYPE = 'LOCAL'",
        "CREATE OR REPLACE FLOW orders SOURCE = 'orders'",
        "ALTER FLOW orders SET STATE = PAUSE",
        "ALTER FLOW orders RESTART TABLE orders",
        "DROP FLOW orders WITH TABLES",
        "DROP TABLE IF EXISTS absent",
        "DROP JOURNAL IF EXISTS absent",
        "TRUNCATE JOURNAL absent",
        "REPLAY QUARANTINE orders",
        "DISCARD QUARANTINE orders",
        "PURGE orders KEY (1)",
    ):
        for prepare in {False, ";" not in statement}:
            with pytest.raises(errors.InsufficientPrivilege):
                reader.execute(statement, prepare=prepare)
    for statement in ("SET ROLE weir", "SET SESSION AUTHORIZATION weir"):
        with pytest.raises(psycopg.DatabaseError):
            reader.execute(statement)
    assert connection.execute("DESCRIBE FLOW orders").fetchall() == before
    assert len(shop.rows("orders")) == 2


def test_the_reader_cannot_name_a_journal_or_a_quarantine(reader, connection):
    [(journal, *_)] = connection.execute("SHOW JOURNALS")
    for table in ("quarantine.orders", f"journal.{journal}"):
        assert "confidential" in said(connection, f"SELECT * FROM {table}")
    for table in (
        "quarantine.orders",
        '"QUARANTINE".`Orders`',
        "_quarantine.orders",
        "weir.quarantine.orders",
        'public."../_quarantine/orders"',
        "customers",
        f"journal.{journal}",
        f"_journal.{journal}",
        journal,
    ):
        for statement in (
            f"SELECT * FROM {table}",
            f"DESCRIBE {table}",
            f"EXPLAIN ANALYZE SELECT * FROM {table}",
            f"WITH c AS (SELECT (SELECT count(*) FROM {table}) AS n) SELECT n FROM c",
            f"SELECT relname FROM pg_catalog.pg_class WHERE EXISTS (SELECT 1 FROM {table})",
        ):
            with pytest.raises(psycopg.ProgrammingError):
                reader.execute(statement)
        reader.pgconn.prepare(b"", f"SELECT * FROM {table}".encode())
        assert reader.pgconn.describe_prepared(b"").status == pq.ExecStatus.FATAL_ERROR
    assert journal not in said(reader, f"SELECT * FROM journal.{journal[:-1]}")
    assert journal not in said(reader, "SHOW JOURNALS")


def test_no_listing_shows_the_reader_a_journal_or_a_quarantine(shop, reader, connection, psql):
    for statement, hidden, shown in (
        ("SHOW TABLES", "quarantine", "people"),
        ("SELECT * FROM information_schema.schemata", "quarantine", "crm"),
        ("SELECT * FROM information_schema.tables", "journal", "people"),
        ("SELECT * FROM information_schema.columns", "quarantined_at", "Customer"),
        ("SELECT nspname FROM pg_catalog.pg_namespace", "quarantine", "crm"),
        ("SELECT relname FROM pg_catalog.pg_class", "journal", "people"),
        ("SELECT attname FROM pg_catalog.pg_attribute", "quarantined_at", "Customer"),
        ("SELECT * FROM pg_catalog.pg_tables", "quarantine", "people"),
    ):
        assert hidden in said(connection, statement).lower(), statement
        seen = said(reader, statement)
        assert shown in seen and "quarantine" not in seen and "journal" not in seen.lower(), statement
    listed = psql(shop, "-c", r"\dt *.*", "-c", r"\dn", user="reader").stdout
    assert "people" in listed and "quarantine" not in listed and "journal" not in listed.lower()


def test_the_reader_sees_that_a_flow_failed_but_not_the_row_that_its_error_quotes(project):
    project.define(
        """CREATE SOURCE inbox (code TEXT) TYPE = 'files' WITH 'path' = 'in/', 'format' = 'csv';
        CREATE TRANSFORMATION typed AS SELECT CAST(code AS INT) AS code FROM input;
        CREATE FLOW strict SOURCE = 'inbox' TRANSFORMATIONS = ('typed') QUARANTINE_ENABLED = 'false'"""
    )
    project.write("in/1.csv", "code\nconfidential\n")
    statements = ("SHOW FLOWS", "DESCRIBE FLOW strict", "SHOW FLOW TABLES strict", "SHOW SYNCS FOR strict")
    with (
        project.running(WEIR_READER_PASSWORD="r"),
        project.connect() as owner,
        project.connect("reader") as reader,
    ):
        wait_until(lambda: "confidential" in said(owner, "SHOW FLOWS"), "the flow fails")
        assert "FAILED" in said(reader, "SHOW FLOWS")
        assert not [it for it in statements if "confidential" in said(reader, it)]

        owner.execute("ALTER FLOW strict SET QUARANTINE_ENABLED = 'true'")
        wait_until(lambda: "RUNNING" in said(owner, "SHOW FLOWS"), "the flow recovers")
        assert "confidential" in said(owner, "SHOW FLOWS")
        assert not [it for it in statements if "confidential" in said(reader, it)]


def test_a_query_neither_reads_nor_writes_files(shop, connection, tmp_path):
    private, target = tmp_path / "private.csv", tmp_path / "out" / "copy.csv"
    private.write_text("word\nconfidential\n")
    target.parent.mkdir()
    statements = [
        f"COPY orders TO '{target}'",
        f"COPY (SELECT 1) TO '{target}' STORED AS CSV",
        f"COPY orders FROM '{private}'",
        "COPY orders TO STDOUT",
        f"CREATE EXTERNAL TABLE outside STORED AS CSV LOCATION '{private}'",
        f"SELECT * FROM '{private}'",
        f'SELECT * FROM "{private.as_uri()}"',
        f"SELECT * FROM '{shop.table('quarantine.orders')}'",
        "SELECT * FROM 'customers/1.csv'",
        f"SELECT * FROM pg_catalog.pg_class, '{private}'",
        f"SELECT * FROM read_csv('{private}')",
        f"SELECT pg_read_file('{private}')",
        f"DESCRIBE '{private}'",
        "SELECT * INTO outside FROM orders",
        "INSERT INTO numbers SELECT oid FROM pg_catalog.pg_class",
        f"PREPARE later AS COPY orders TO '{target}'",
    ]
    for statement in statements:
        for prefix, prepare in (("", False), ("", True), ("EXPLAIN ", False), ("EXPLAIN ANALYZE ", True)):
            with pytest.raises(psycopg.DatabaseError) as caught:
                connection.execute(prefix + statement, prepare=prepare)
            assert caught.value.sqlstate and "confidential" not in str(caught.value), prefix + statement
    assert "unknown table" in said(connection, "SELECT * FROM outside")
    assert not list(target.parent.iterdir())
    assert shop.rows("numbers", "SELECT count(*) FROM t") == [(20_000,)]
