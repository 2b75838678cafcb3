"""What drivers do: transactions, prepared statements, pipelines, portals and settings."""

from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import psycopg
import pytest
from psycopg import errors, pq

from harness import wire
from harness.project import wait_until
from harness.wire import SYNC, Wire


def notices(connection):
    """A list that gains the severity and text of each notice."""
    heard = []
    connection.add_notice_handler(lambda it: heard.append((it.severity, it.message_primary)))
    return heard


def validations(connection):
    return [row[0] for row in connection.execute("SHOW VALIDATIONS")]


def test_a_transaction_is_accepted_and_a_rollback_says_that_it_undoes_nothing(shop, connection):
    with shop.connect(autocommit=False) as driver:
        heard = notices(driver)
        assert driver.execute("SELECT amount FROM orders WHERE id = %s", [1]).fetchall() == [
            (Decimal("19.9"),)
        ]
        assert driver.info.transaction_status == pq.TransactionStatus.INTRANS
        driver.rollback()
        assert driver.info.transaction_status == pq.TransactionStatus.IDLE and heard == []

        driver.execute("CREATE VALIDATION at_once CHECK (true)")
        assert "at_once" in validations(connection)
        driver.rollback()
        assert [severity for severity, _ in heard] == ["NOTICE", "WARNING"]
        assert "at_once" in validations(connection)

        with pytest.raises(psycopg.DatabaseError):
            driver.execute("SELECT * FROM absent")
        driver.rollback()
        driver.execute("DROP VALIDATION at_once")
        driver.commit()
        assert [severity for severity, _ in heard] == ["NOTICE", "WARNING", "NOTICE"]

        driver.isolation_level, driver.read_only = psycopg.IsolationLevel.READ_COMMITTED, True
        assert validations(driver) == ["not_negative"]


@pytest.mark.parametrize(
    ("statement", "kind", "hint"),
    [
        ("SELECT * FROM ordrs", errors.UndefinedTable, "orders"),
        ("SELECT amuont FROM orders", errors.UndefinedColumn, "amount"),
        ("SHOW FLOW", errors.SyntaxError, "FLOWS"),
        ("DROP FLOW ordrs", psycopg.ProgrammingError, "orders"),
        ("CREATE VALIDATION not_negative CHECK (true)", psycopg.ProgrammingError, "OR REPLACE"),
        ("SELECT 1 / (n - 19999) FROM numbers", psycopg.DataError, ""),
    ],
    ids=["table", "column", "syntax", "object", "duplicate", "late"],
)
def test_an_error_has_its_class_and_hint_and_leaves_the_connection_usable(connection, statement, kind, hint):
    for prepare in (False, True):
        with pytest.raises(kind) as caught:
            connection.execute(statement, prepare=prepare)
        assert hint in (caught.value.diag.message_hint or "")
        assert connection.execute("SELECT 1").fetchall() == [(1,)]


def test_a_prepared_statement_is_described_before_it_is_bound(connection):
    def described(statement):
        assert connection.pgconn.prepare(b"", statement.encode()).status == pq.ExecStatus.COMMAND_OK
        result = connection.pgconn.describe_prepared(b"")
        assert result.status == pq.ExecStatus.COMMAND_OK, result.error_message
        types = connection.adapters.types
        parameters = [types[result.param_type(it)].name for it in range(result.nparams)]
        columns = {result.fname(it).decode(): types[result.ftype(it)].name for it in range(result.nfields)}
        return parameters, columns

    query = "SELECT customer, amount FROM orders WHERE id = $1 AND customer <> $2 AND amount > $3"
    assert described(query) == (["int8", "text", "numeric"], {"Customer": "text", "amount": "numeric"})
    result = connection.pgconn.exec_prepared(b"", [b"2", b"Ada", b"4.99"])
    assert (result.ntuples, result.get_value(0, 0).decode()) == (1, "Zoë")
    assert connection.pgconn.exec_prepared(b"", [b"2"]).status == pq.ExecStatus.FATAL_ERROR

    shown_otherwise = "SELECT $1::int, left(customer, $2) FROM orders WHERE id = ANY($3) LIMIT $4 OFFSET $5"
    assert described(shown_otherwise)[0] == ["int4", "int8", "int8", "int8", "int8"]
    assert (
        connection.pgconn.describe_prepared(b"").param_type(2) == connection.adapters.types["int8"].array_oid
    )

    for statement in ("SHOW FLOWS", "SHOW TABLES", "DESCRIBE FLOW orders", "SHOW SYNCS FOR orders"):
        columns = connection.execute(statement).description
        assert described(statement) == ([], {column.name: column.type_display for column in columns})
    assert described("CREATE VALIDATION never_bound CHECK (true)") == ([], {})
    assert validations(connection) == ["not_negative"]


def test_a_prepared_statement_sees_new_rows_and_can_be_deallocated(own):
    def names():
        query = "SELECT name FROM crm.people WHERE id > %s ORDER BY id"
        return [name for (name,) in driver.execute(query, [1], prepare=True)]

    with own.running(), own.connect() as driver:
        assert names() == ["Zoë"]
        own.write("customers/2.csv", "id,name\n3,Eve\n")
        wait_until(lambda: names() == ["Zoë", "Eve"], "the new row shows")
        # Beyond this many, psycopg deallocates the oldest.
        driver.prepared_max = 2
        for number in range(5):
            assert driver.execute(f"SELECT {number} + %s", [1], prepare=True).fetchall() == [(number + 1,)]
        assert names() == ["Zoë", "Eve"]
        driver.execute("DEALLOCATE ALL")


def test_parameters_work_in_weirs_own_statements(shop, connection):
    path = "it's; $2 -- ü/"
    connection.execute(
        "CREATE SOURCE given TYPE = %s WITH 'path' = %s, 'format' = %b", ["files", path, "csv"]
    )
    connection.execute("CREATE VALIDATION given CHECK (amount-%s > 0 AND name <> '$1')", [-5])
    source = dict(connection.execute("DESCRIBE SOURCE given").fetchall())
    logic = dict(connection.execute("DESCRIBE VALIDATION given").fetchall())["logic"]
    connection.execute("DROP SOURCE given; DROP VALIDATION given")
    assert (source["path"], source["format"]) == (path, "csv")
    assert "'$1'" in logic
    judged = f"SELECT {logic} FROM (VALUES (-4, 'a'), (-5, 'a')) AS t (amount, name)"
    assert connection.execute(judged).fetchall() == [(True,), (False,)]


def test_a_pipeline_answers_in_order_and_skips_from_an_error_to_its_end(connection):
    with connection.pipeline():
        cursors = [connection.execute("SELECT n * 2 FROM numbers WHERE n = %s", [n]) for n in range(8)]
    assert [cursor.fetchall() for cursor in cursors] == [[(n * 2,)] for n in range(8)]
    with pytest.raises(psycopg.DatabaseError, match="absent"), connection.pipeline():
        connection.execute("DROP FLOW absent")
        connection.execute("CREATE VALIDATION skipped CHECK (true)")
    assert validations(connection) == ["not_negative"]


def test_a_portal_gives_its_rows_a_few_at_a_time(connection):
    with Wire.of(connection) as link:
        link.exchange(wire.query("BEGIN"))
        link.exchange(wire.parse("SELECT n FROM numbers ORDER BY n"), wire.bind("up"), SYNC)
        link.exchange(wire.parse("SHOW SOURCES"), wire.bind("other"), SYNC)
        first = link.exchange(wire.execute("up", 3), SYNC)
        assert (wire.kinds(first), wire.first_values(first)) == ("DDDsZ", ["0", "1", "2"])
        assert wire.first_values(link.exchange(wire.execute("other", 2), SYNC)) == ["customers", "numbers"]
        more = link.exchange(wire.execute("up", 9000), wire.execute("up"), SYNC)
        assert wire.kinds(more).replace("D", "") == "sCZ"
        assert wire.first_values(more) == [str(n) for n in range(3, 20_000)]
        # A portal that is left half read holds nothing up.
        link.exchange(wire.parse("SELECT a.n FROM numbers a, numbers b"), wire.bind("left"), SYNC)
        assert wire.kinds(link.exchange(wire.execute("left", 1), SYNC)) == "DsZ"
        assert wire.first_values(link.exchange(wire.query("COMMIT; SELECT 7"))) == ["7"]
        assert wire.kinds(link.exchange(wire.execute("unknown"), SYNC)) == "EZ"
        assert wire.kinds(link.exchange(wire.query(" "))) == "IZ"
        assert wire.kinds(link.exchange(wire.parse(""), wire.bind(), wire.execute(), SYNC)) == "12IZ"


def test_results_count_their_rows_and_may_repeat_a_name(connection):
    cursor = connection.execute(
        "SELECT n FROM numbers; SELECT o.id, p.id FROM orders o, people p WHERE false"
    )
    assert (cursor.statusmessage, sum(n for (n,) in cursor)) == ("SELECT 20000", sum(range(20_000)))
    assert cursor.nextset() and cursor.statusmessage == "SELECT 0"
    assert [column.name for column in cursor.description] == ["id", "id"]


def test_the_settings_of_drivers_are_taken_and_others_refused(connection):
    told = {name: connection.info.parameter_status(name) for name in ("client_encoding", "TimeZone")}
    assert told == {"client_encoding": "UTF8", "TimeZone": "UTC"}
    assert connection.info.parameter_status("standard_conforming_strings") == "on"
    assert connection.info.server_version >= 140000
    for setting in (
        "application_name = 'report'",
        "client_encoding TO 'UTF8'",
        "DateStyle = 'ISO'",
        "TIME ZONE 'UTC'",
        "extra_float_digits = 3",
        "SESSION statement_timeout TO 60000",
    ):
        assert connection.execute(f"SET {setting}").statusmessage == "SET"
    assert connection.execute("SHOW application_name").fetchall() == [("report",)]
    for setting in (
        "TIME ZONE 'Asia/Tokyo'",
        "client_encoding = 'LATIN1'",
        "DateStyle = 'German'",
        "statement_timeout = 'soon'",
        "work_mem = '1GB'",
        "datafusion.runtime.memory_limit = '100G'",
    ):
        with pytest.raises(psycopg.DatabaseError):
            connection.execute(f"SET {setting}")


def test_the_catalogs_describe_the_tables(connection):
    tables = "SELECT table_schema, table_name FROM information_schema.tables WHERE table_schema IN (%s, %s)"
    assert sorted(connection.execute(tables, ["public", "crm"])) == [
        ("crm", "people"),
        ("public", "numbers"),
        ("public", "orders"),
    ]
    columns = """SELECT column_name, data_type FROM information_schema.columns
        WHERE table_schema = 'public' AND table_name = 'orders' ORDER BY ordinal_position"""
    assert connection.execute(columns).fetchall() == [
        ("id", "bigint"),
        ("Customer", "text"),
        ("amount", "numeric"),
        ("tags", "ARRAY"),
    ]
    attributes = """SELECT a.attname, t.typname FROM pg_catalog.pg_attribute a
        JOIN pg_class c ON c.oid = a.attrelid JOIN pg_namespace n ON n.oid = c.relnamespace
        JOIN pg_type t ON t.oid = a.atttypid WHERE n.nspname = 'crm' AND a.attnum > 0 ORDER BY a.attnum"""
    assert connection.execute(attributes).fetchall() == [("id", "int4"), ("name", "text")]
    version, user, schema = connection.execute("SELECT version(), current_user, current_schema()").fetchone()
    assert version.startswith("PostgreSQL ") and (user, schema) == ("weir", "public")


def test_changes_from_many_clients_at_once_are_all_kept(own):
    def create(number):
        with own.connect() as driver:
            driver.execute(f"CREATE VALIDATION v{number} CHECK (true)")

    with own.running(), ThreadPoolExecutor(8) as pool:
        list(pool.map(create, range(8)))
    names = [row["name"] for row in own.sql("SHOW VALIDATIONS")]
    assert names == ["not_negative", *(f"v{number}" for number in range(8))]


def test_what_pools_and_toolkits_send_is_understood(connection):
    connection.execute("SELECT pg_advisory_unlock_all(); CLOSE ALL; UNLISTEN *; RESET ALL")
    assert psycopg.types.TypeInfo.fetch(connection, "int8").oid == 20
    assert psycopg.types.TypeInfo.fetch(connection, "hstore") is None
