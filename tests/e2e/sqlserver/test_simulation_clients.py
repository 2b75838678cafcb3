"""Two clients that share no code with Weir or with each other read the same values from the server."""

import struct
from contextlib import closing
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import mssql_python
import pytest

from harness.sqlserver import PASSWORD, SqlError, make_certificate

mssql_python.pooling(enabled=False)


def numbers(kind, *texts):
    return [(text, kind(text)) for text in texts]


def parsed(kind, *texts):
    return [(f"'{text}'", kind.fromisoformat(text)) for text in texts]


def strings(*texts):
    return [("N'" + text.replace("'", "''") + "'", text) for text in texts]


def blobs(*values):
    return [(f"0x{value.hex()}", value) for value in values]


def cast(kind, values):
    return [(f"CAST({literal} AS {kind})", value) for literal, value in values]


def single(text):
    return struct.unpack("f", struct.pack("f", float(text)))[0]


NINES = "9" * 38
POINT = struct.pack("<iBBdd", 4326, 1, 0x0C, 47.5, -122.25)
GUID = "00112233-4455-6677-8899-AABBCCDDEEFF"

# For each type, literals and the values that they stand for. Python's times stop at microseconds.
TYPES = {
    "bit": [("0", False), ("1", True)],
    "tinyint": numbers(int, "0", "255"),
    "smallint": numbers(int, "-32768", "32767"),
    "int": numbers(int, "-2147483648", "2147483647"),
    "bigint": numbers(int, "-9223372036854775808", "9223372036854775807"),
    "decimal(9,2)": numbers(Decimal, "-9999999.99", "0.01"),
    "numeric(19,4)": numbers(Decimal, "999999999999999.9999", "-0.0001"),
    "decimal(28,0)": numbers(Decimal, NINES[:28], "0"),
    "decimal(38,0)": numbers(Decimal, NINES, f"-{NINES}"),
    "decimal(38,38)": numbers(Decimal, f"0.{NINES}", f"-0.{1:038}"),
    "money": numbers(Decimal, "-922337203685477.5808", "922337203685477.5807", "0.0001"),
    "smallmoney": numbers(Decimal, "-214748.3648", "214748.3647"),
    "real": numbers(single, "3.4e38", "-3.4e38", "0.1"),
    "float(24)": numbers(single, "0.1"),
    "float": numbers(float, "1.79e308", "-1.79e308", "2.3e-308", "0.1"),
    "date": parsed(date, "0001-01-01", "1969-12-31", "9999-12-31"),
    "time(0)": parsed(time, "00:00:00", "23:59:59"),
    "time(3)": parsed(time, "23:59:59.999"),
    "time(7)": parsed(time, "00:00:00.000001", "23:59:59.9999999"),
    "smalldatetime": parsed(datetime, "1900-01-01T00:00:00", "2079-06-06T23:59:00"),
    "datetime": [
        *parsed(datetime, "1753-01-01T00:00:00", "2024-02-29T12:00:00.003", "9999-12-31T23:59:59.997"),
        ("'2023-12-31T23:59:59.999'", datetime(2024, 1, 1)),
    ],
    "datetime2(0)": parsed(datetime, "0001-01-01T00:00:00", "9999-12-31T23:59:59"),
    "datetime2(3)": parsed(datetime, "1969-12-31T23:59:59.999"),
    "datetime2(6)": parsed(datetime, "0001-01-01T00:00:00.000001", "9999-12-31T23:59:59.999999"),
    "datetime2(7)": parsed(datetime, "0001-01-01T00:00:00", "9999-12-31T23:59:59.9999999"),
    "datetimeoffset(0)": parsed(datetime, "2024-01-01T00:00:00+14:00", "2024-12-31T23:59:59-14:00"),
    "datetimeoffset(7)": parsed(datetime, "2024-06-01T01:02:03.1234567+05:45", "0001-01-01T00:00:00+00:00"),
    "char(5)": [("''", "     "), ("'é'", "é    ")],
    "varchar(20)": strings("", "it's ", "Größe €"),
    "varchar(20) COLLATE Cyrillic_General_CI_AS": strings("Привет"),
    "varchar(20) COLLATE Latin1_General_100_CI_AS_SC_UTF8": strings("Zoë 水 🙂"),
    "varchar(max)": strings("", "é" * 9000),
    "text": strings("", "é" * 9000),
    "nchar(3)": [("N'水'", "水  ")],
    "nvarchar(20)": [*strings("", "Zoë 水 🙂 "), ("N'a' + NCHAR(0) + N'b'", "a\0b")],
    "nvarchar(max)": strings("", "水🙂" * 4000),
    "ntext": strings("", "水" * 9000),
    "binary(4)": [("0x01", b"\1\0\0\0")],
    "varbinary(8)": blobs(b"", b"\0\xff\0"),
    "varbinary(max)": blobs(b"", bytes(range(256)) * 80),
    "image": blobs(b"", bytes(range(256)) * 80),
    "uniqueidentifier": [(f"'{GUID}'", UUID(GUID))],
    "xml": strings('<a b="1">Zoë</a>'),
    "hierarchyid": cast("hierarchyid", blobs(b"", b"\x58", b"\x5b\x5e")),
    "geography": cast("geography", blobs(POINT)),
    "geometry": cast("geometry", blobs(POINT)),
    "sysname": strings("name"),
    "dbo.price": numbers(Decimal, "12.34"),
}
VARIANTS = [
    *cast("int", numbers(int, "-7")),
    *cast("bigint", numbers(int, "9223372036854775807")),
    *cast("float", numbers(float, "0.1")),
    *cast("decimal(20,3)", numbers(Decimal, "12345678901234567.891")),
    *cast("money", numbers(Decimal, "922337203685477.5807")),
    *cast("varchar(9)", strings("Größe")),
    *cast("nvarchar(9)", strings("水")),
    *cast("varbinary(9)", blobs(b"\0\xff")),
    *cast("date", parsed(date, "0001-01-01")),
    *cast("datetime2(3)", parsed(datetime, "2024-02-29T01:02:03.456")),
    *cast("uniqueidentifier", [(f"'{GUID}'", UUID(GUID))]),
]


def with_pymssql(server, database, encrypt):
    return server.connect(database, encryption="require" if encrypt else "off")


class Odbc:
    def __init__(self, server, database, encrypt, **options):
        login = {"UID": server.user, "PWD": server.password, "TrustServerCertificate": "yes"}
        settings = {"Server": f"{server.host},{server.port}", "Database": database, **login}
        settings |= {"Encrypt": "yes" if encrypt else "no"} | options
        self._connection = mssql_python.connect(autocommit=True, timeout=20, **settings)

    def execute(self, sql, *parameters):
        with self._connection.cursor() as cursor:
            return [tuple(row) for row in cursor.execute(sql, *parameters).fetchall()]

    def close(self):
        self._connection.close()


@pytest.fixture(params=[with_pymssql, Odbc], ids=["pymssql", "mssql-python"])
def client(request):
    return request.param


@pytest.fixture
def connection(database, client):
    with closing(client(database.server, database.name, True)) as connection:
        yield connection


def fill(database, table, kind, values):
    """Makes a captured table with a row for each value, and a last one with NULL. Returns the values."""
    values = [*values, ("NULL", None)]
    database.create_table(f"id int PRIMARY KEY, v {kind} NULL", table)
    inserts = (f"INSERT INTO {table} VALUES ({n}, {literal})" for n, (literal, _) in enumerate(values))
    database.execute(";".join(inserts))
    return [value for _, value in values]


def exact(values):
    """Equality alone would take 1 for True, and one instant in two zones for the same value."""
    return [(type(it), it.isoformat() if isinstance(it, datetime) else it) for it in values]


def column(connection, table, expression="v"):
    return [value for (value,) in connection.execute(f"SELECT {expression} FROM {table} ORDER BY id")]


@pytest.mark.parametrize("encryption", ["all", "login", "none"])
def test_every_type_is_read_from_a_table_and_from_its_changes(
    sqlserver, fake_sqlserver, database_on, client, encryption
):
    database = database_on(fake_sqlserver("--no-tls") if encryption == "none" else sqlserver)
    database.execute("CREATE TYPE dbo.price FROM decimal(9,2)")
    written = {kind: fill(database, f"t{n}", kind, TYPES[kind]) for n, kind in enumerate(TYPES)}
    database.wait_for_capture()
    with closing(client(database.server, database.name, encryption == "all")) as connection:
        for n, (kind, values) in enumerate(written.items()):
            assert exact(column(connection, f"t{n}")) == exact(values), kind
            # A real server may damage text of another collation inside the change table.
            if "COLLATE" not in kind:
                assert exact(column(connection, f"cdc.dbo_t{n}_CT")) == exact(values), kind


def test_variants_keep_their_base_types(database, connection):
    values = fill(database, "t", "sql_variant", VARIANTS)
    kinds = [literal.rpartition(" AS ")[2].removesuffix(")") for literal, _ in VARIANTS]
    names = [kind.partition("(")[0] for kind in kinds]
    assert column(connection, "t", "CAST(SQL_VARIANT_PROPERTY(v, 'BaseType') AS sysname)") == [*names, None]
    for n, kind in enumerate(kinds):
        assert connection.execute(f"SELECT CAST(v AS {kind}) FROM t WHERE id = {n}") == [(values[n],)]
    if isinstance(connection, Odbc):
        assert exact(column(connection, "t")) == exact(values)
    else:
        # pymssql leaves a variant's value undecoded, and lets one row's encoding spoil the next.
        read = [connection.execute(f"SELECT v FROM t WHERE id = {n}")[0][0] for n in range(len(values))]
        assert read[:3] == [struct.pack(f"<{form}", it) for form, it in zip("iqd", values, strict=False)]
        assert read[5:8] == ["Größe".encode(), "水".encode(), b"\0\xff"] and read[-1] is None


def test_json_and_vectors_arrive_as_text(database, connection):
    if not database.server.simulated and int(database.value("SELECT @@MICROSOFTVERSION / 16777216")) < 17:
        pytest.skip("json and vector need SQL Server 2025")
    documents = fill(database, "documents", "json", strings('{"a":[1,"Zoë",null]}'))
    fill(database, "vectors", "vector(3)", strings("[1, -0.5, 1024]"))
    assert column(connection, "documents") == documents
    assert column(connection, "vectors") == ["[1.0000000e+000,-5.0000000e-001,1.0240000e+003]", None]


def test_a_rowversion_is_eight_bytes_that_rise(database, connection):
    database.execute("CREATE TABLE t (id int PRIMARY KEY, n int, v rowversion); INSERT t (id) VALUES (1)")
    (before,) = column(connection, "t")
    database.execute("UPDATE t SET n = 1")
    (after,) = column(connection, "t")
    assert len(before) == len(after) == 8 and before < after


def test_the_seventh_digit_is_kept(database, connection):
    texts = {
        "time(7)": "23:59:59.9999999",
        "datetime2(7)": "9999-12-31 23:59:59.9999999",
        "datetimeoffset(7)": "2024-06-01 01:02:03.1234567 +05:45",
    }
    for n, (kind, text) in enumerate(texts.items()):
        fill(database, f"t{n}", kind, strings(text))
        assert column(connection, f"t{n}", "CAST(v AS varchar(40))") == [text, None]


def test_a_result_spans_many_packets(database, connection):
    rows = connection.execute("SELECT value, REPLICATE(N'水', 50) FROM GENERATE_SERIES(1, 2000) ORDER BY 1")
    assert rows == [(n, "水" * 50) for n in range(1, 2001)]


def test_bound_parameters_come_back(database):
    zoned = datetime(2024, 6, 1, 1, 2, 3, tzinfo=timezone(timedelta(hours=5, minutes=45)))
    values = (2**40, "Zoë 🙂", b"\0\xff", Decimal("-12.345"), 0.1, True, date(9999, 12, 31), zoned)
    with closing(Odbc(database.server, database.name, True)) as connection:
        assert connection.execute(f"SELECT {', '.join('?' * len(values))}", *values) == [values]


def test_forced_encryption_serves_a_client_that_did_not_ask(fake_sqlserver):
    with closing(Odbc(fake_sqlserver("--force-encryption"), "master", False)) as connection:
        assert connection.execute("SELECT 1") == [(1,)]


def test_a_client_that_insists_on_encryption_leaves_a_server_without(fake_sqlserver, client):
    with pytest.raises((SqlError, mssql_python.Error)):
        client(fake_sqlserver("--no-tls"), "master", True)


def test_strict_encryption(fake_sqlserver, tmp_path):
    _, flags = make_certificate(tmp_path)
    server = fake_sqlserver("--strict", *flags)
    assert server.execute("SELECT 1") == [(1,)]
    pinned = str(tmp_path / "server.crt")
    with closing(Odbc(server, "master", True, Encrypt="strict", ServerCertificate=pinned)) as connection:
        assert connection.execute("SELECT 1") == [(1,)]


def test_a_wrong_password_is_refused(database):
    with pytest.raises(SqlError, match="error 18456"):
        database.server.connect(database.name, user=database.create_user(), password=f"not {PASSWORD}")
