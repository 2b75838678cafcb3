"""Tables that statements write: their rows, their columns, and what reads them."""

import os
import random
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import psycopg
import pytest

from harness import judge
from harness.delta_log import commits, second_opinion
from harness.flows import SYNC_PER_FILE, flow, send, source
from harness.postgres import find_binaries
from harness.project import wait_until

KEYS = pytest.mark.parametrize("key", ["PRIMARY KEY", ""], ids=["keyed", "keyless"])
# Each type with a literal and its value.
TYPES = {
    "BOOLEAN": ("true", True),
    "TINYINT": ("-128", -128),
    "SMALLINT": ("32767", 32767),
    "INT": ("-2147483648", -(2**31)),
    "BIGINT": ("9223372036854775807", 2**63 - 1),
    "REAL": ("0.5", 0.5),
    "DOUBLE": ("0.1", 0.1),
    "DECIMAL(38,10)": ("9" * 28 + ".0000000001", Decimal("9" * 28 + ".0000000001")),
    "TEXT": (r"'Zoë''s \ $1; --'", r"Zoë's \ $1; --"),
    "BYTEA": (r"'\x00ff'", b"\0\xff"),
    "DATE": ("'0001-01-01'", date.min),
    "TIMESTAMP": ("'9999-12-31 23:59:59.999999'", datetime.max),
    "TIMESTAMPTZ": ("'2024-01-02 03:04:05.000006+02'", datetime(2024, 1, 2, 1, 4, 5, 6, UTC)),
    "INT[]": ("[1, NULL]", [1, None]),
    "TEXT[]": ("['a,b', '']", ["a,b", ""]),
    "STRUCT<a INT, b TEXT[]>": ("{a: 1, b: ['x']}", {"a": 1, "b": ["x"]}),
    "MAP<TEXT, INT>": ("MAP {'k': 1}", {"k": 1}),
}
LITERALS, VALUES = zip(*TYPES.values(), strict=True)
SCALARS, BINDABLE = 13, 15


def typed(count=None):
    return ", ".join(f"c{at} {kind}" for at, kind in enumerate(list(TYPES)[:count]))


def refusal(project, statement):
    return project.weir("sql", statement, status=1).stderr


def kill(project, point, statement):
    project.weir("sql", statement, status=-signal.SIGABRT, WEIR_FAULT=f"{point}:1:kill")


@KEYS
def test_every_type_is_inserted_updated_and_deleted(project, key):
    assigned = ", ".join(f"c{at} = {literal}" for at, literal in enumerate(LITERALS))
    project.sql(
        f"""CREATE TABLE t (id INT {key}, {typed()});
        CREATE MATERIALIZED VIEW v AS SELECT * FROM t; CREATE SINK s FROM t WITH ('primary_key' = 'id');
        INSERT INTO t VALUES (1, {", ".join(LITERALS)}); INSERT INTO t (id) VALUES (2), (3), (4);
        INSERT INTO t SELECT id + 10, * EXCEPT (id) FROM t; FLUSH;
        UPDATE t SET {assigned} WHERE id = 2; UPDATE t SET id = 5 WHERE id = 1;
        DELETE FROM t WHERE id = 4 OR id > 10; FLUSH"""
    )
    for name in ("t", "v", "s"):
        assert project.rows(name) == [(2, *VALUES), (3, *[None] * len(VALUES)), (5, *VALUES)], name


def test_every_scalar_type_is_a_key(project):
    key, row = ", ".join(f"c{at}" for at in range(SCALARS)), ", ".join(LITERALS[:SCALARS])
    project.sql(
        f"""CREATE TABLE t ({typed(SCALARS)}, n INT, PRIMARY KEY ({key}));
        CREATE SINK s FROM t WITH ('primary_key' = '{key}'); INSERT INTO t VALUES ({row}, 1); FLUSH;
        INSERT OR REPLACE INTO t VALUES ({row}, 2); UPDATE t SET n = n * 10; FLUSH"""
    )
    assert "duplicate-key" in refusal(project, f"INSERT INTO t VALUES ({row}, 3)")
    assert project.rows("t") == project.rows("s") == [(*VALUES[:SCALARS], 20)]


def test_rows_without_a_key_are_told_apart_by_every_bit(project):
    project.sql(
        """CREATE TABLE t (x DOUBLE, s TEXT, l INT[]);
        INSERT INTO t (x) VALUES ('0'), ('-0'), ('NaN'), ('NaN'), ('inf');
        INSERT INTO t (s) VALUES (''), (NULL), (NULL);
        INSERT INTO t (l) VALUES ([]), ([NULL]);
        DELETE FROM t WHERE x::TEXT IN ('0.0', 'NaN') OR s = '' OR array_length(l) = 1"""
    )
    assert project.rows("t", "SELECT x::TEXT, s, l FROM t ORDER BY ALL") == [
        ("-0.0", None, None),
        ("inf", None, None),
        (None, None, []),
        (None, None, None),
        (None, None, None),
    ]


@KEYS
@pytest.mark.parametrize("served", [False, True], ids=["alone", "served"])
def test_random_statements_do_what_they_do_in_duckdb(project, key, served):
    chance, model = random.Random(1), duckdb.connect()

    def statement():
        number, word = chance.randrange(12), chance.choice(["'a'", "'b'", "NULL"])
        where = chance.choice([f"id = {number}", f"id % 3 = {number % 3}", f"word = {word}", "n IS NULL"])
        insert = "INSERT OR REPLACE" if key else "INSERT"
        rows = ", ".join(f"({it}, {word}, {number % 2})" for it in chance.sample(range(12), 4))
        return chance.choice(
            [
                f"{insert} INTO t VALUES {rows}",
                f"{insert} INTO t VALUES {rows}",
                f"{insert} INTO t SELECT id + 1, word, NULL FROM t WHERE {where}",
                f"UPDATE t SET n = n + 1, word = {word} WHERE {where}",
                "UPDATE t SET id = 11 - id",
                f"DELETE FROM t WHERE {where}",
            ]
        )

    model.execute(create := f"CREATE TABLE t (id INT {key}, word TEXT, n INT)")
    project.sql(
        f"{create} WITH 'flow.retention' = '0 seconds'; CREATE MATERIALIZED VIEW v AS SELECT * FROM t"
    )
    with project.running() if served else nullcontext():
        if served:
            project.address()
        for _ in range(3):
            script = ";".join(statement() for _ in range(12))
            model.execute(script)
            project.sql(f"{script}; FLUSH")
            rows = model.execute("FROM t ORDER BY ALL").fetchall()
            assert project.rows("t") == project.rows("v") == rows, script
            if not served:
                shutil.rmtree(project.folder / ".weir/flows")
    assert second_opinion(project.table("t"), "SELECT * FROM t ORDER BY id, word, n") == rows


@KEYS
def test_a_statement_over_many_batches_is_one_commit_or_none(project, key):
    project.sql(f"CREATE TABLE t (id INT {key}, n SMALLINT)")
    before = len(commits(project.table("t")))
    answers = project.weir(
        "sql",
        """INSERT INTO t SELECT value, value FROM range(20000); UPDATE t SET id = id + 1;
        UPDATE t SET n = n + 1; DELETE FROM t WHERE id % 2 = 0; DELETE FROM t WHERE id < 0""",
    )
    assert answers.stdout.splitlines() == [
        "inserted 20000 row(s)",
        *["updated 20000 row(s)"] * 2,
        "deleted 10000 row(s)",
        "deleted 0 row(s)",
    ]
    assert "does not fit" in refusal(project, "UPDATE t SET n = id + 12770")
    assert "does not fit" in refusal(project, "INSERT INTO t SELECT -value, value FROM range(33000)")
    if key:
        assert "duplicate" in refusal(project, "INSERT INTO t SELECT -(value % 19999) FROM range(20000)")
    assert len(commits(project.table("t"))) == before + 4
    assert project.rows("t") == [(it, it) for it in range(1, 20000, 2)]


def test_a_driver_binds_every_type_and_learns_counts_and_errors(project):
    row, marks = VALUES[:BINDABLE], {mark: ", ".join([mark] * BINDABLE) for mark in ("%s", "%t", "%b")}
    with project.running(), project.connect() as connection:
        run = connection.execute
        run(f"CREATE TABLE t (id INT PRIMARY KEY, {typed(BINDABLE)})")
        for number, listed in enumerate(marks.values()):
            done = run(f"INSERT INTO t VALUES (%s, {listed})", [number, *row], prepare=True)
            assert (done.rowcount, done.statusmessage) == (1, "INSERT 0 1")
        run(f"INSERT INTO t VALUES (3, {marks['%s']})", [None] * BINDABLE)
        assigned = ", ".join(f"c{at} = %s" for at in range(BINDABLE))
        assert run(f"UPDATE t SET {assigned} WHERE id >= %s", [*row, 2]).statusmessage == "UPDATE 2"
        assert project.rows("t") == [(number, *row) for number in range(4)]

        cursor = connection.cursor()
        cursor.executemany("INSERT INTO t (id, c8) VALUES (%s, %s)", [(it, f"0{it}") for it in range(4, 12)])
        assert cursor.rowcount == 8
        assert (
            run("DELETE FROM t WHERE id = ANY(%s) OR c8 = %s", [[0, 1, 2], "04"]).statusmessage == "DELETE 4"
        )
        assert run("UPDATE t SET c3 = 1 WHERE id = %s", [-1]).rowcount == 0
        with pytest.raises(psycopg.errors.UniqueViolation):
            run("INSERT INTO t (id) VALUES (%s)", [3])
        with pytest.raises(psycopg.errors.NotNullViolation):
            run("INSERT INTO t (id) VALUES (%s)", [None])
        with pytest.raises(psycopg.DataError):
            run("UPDATE t SET c1 = %s", [128])
        run("BEGIN READ ONLY")
        with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
            run("DELETE FROM t")
    assert project.rows("t", "SELECT list(id ORDER BY id) FROM t") == [([3, *range(5, 12)],)]


def test_a_driver_sends_values_as_text_and_as_they_are(project):
    with project.running(), project.connect() as connection:
        run = connection.execute
        run("CREATE TABLE t (id INT, r REAL, d DECIMAL(5,2), l INT[], s STRUCT<a INT>)")
        inserts = {
            "r": (0.1, pytest.approx(0.1)),
            "d": (19.9, Decimal("19.90")),
            "l": ("{1,2}", [1, 2]),
            "s": ('{"a": 1}', {"a": 1}),
        }
        refused = []
        for number, (column, (given, stored)) in enumerate(inserts.items()):
            try:
                run(f"INSERT INTO t (id, {column}) VALUES (%s, %s)", [number, given])
                assert project.rows("t", f"SELECT {column} FROM t WHERE id = {number}") == [(stored,)]
            except psycopg.Error as error:
                refused.append(str(error))
        assert not refused
        run("INSERT INTO t (id, l) VALUES (9, %s)", [[]])
        assert project.rows("t", "SELECT l FROM t WHERE id = 9") == [([],)]


def test_psql_runs_a_script_and_shows_the_counts(project):
    script = r"""CREATE TABLE t (id INT PRIMARY KEY, name TEXT);
        CREATE MATERIALIZED VIEW v AS SELECT count(*) FROM t;
        INSERT INTO t VALUES (1, 'a;b'), (2, E'c\'d'), (3, $$e'f$$);
        UPDATE t SET name = 'Zoë' WHERE id = 1;
        DELETE FROM t WHERE id = 2; FLUSH; SELECT * FROM v; SELECT name FROM t ORDER BY id;
        ALTER TABLE t ADD note; TRUNCATE TABLE t; DROP MATERIALIZED VIEW v; DROP TABLE t;"""
    program = shutil.which("psql", path=os.pathsep.join([str(find_binaries()), os.environ["PATH"]]))
    with project.running():
        host, port = project.address()
        printed = subprocess.check_output(
            [program, "-XAtw", "-v", "ON_ERROR_STOP=1", "-h", host, "-p", str(port), "-U", "weir"],
            env={"PGPASSWORD": project.password(), "PGCLIENTENCODING": "UTF8"},
            input=script,
            encoding="utf-8",
        )
    assert printed.splitlines() == [
        *("CREATE", "CREATE", "INSERT 0 3", "UPDATE 1", "DELETE 1", "FLUSH"),
        *("2", "Zoë", "e'f", "ALTER", "TRUNCATE", "DROP", "DROP"),
    ]


def test_concurrent_statements_and_a_sink_lose_no_write(project):
    project.sql(
        """CREATE TABLE events (id INT);
        CREATE TABLE t (id INT PRIMARY KEY, hits INT, seen BIGINT) WITH 'flow.syncIntervalMs' = '0';
        INSERT INTO t VALUES (0, 0), (1, 0);
        CREATE SINK counting INTO t AS SELECT id, count(*) AS seen FROM events GROUP BY id"""
    )

    def client(number):
        won = 0
        with project.connect() as connection:
            for turn in range(6):
                connection.execute("UPDATE t SET hits = hits + 1 WHERE id = %s", [turn % 2])
                connection.execute("INSERT INTO events VALUES (%s)", [turn % 2])
                try:
                    won += connection.execute("INSERT INTO t (id) VALUES (%s)", [10 + turn]).rowcount
                except psycopg.errors.UniqueViolation:
                    connection.execute(f"ALTER TABLE events ADD IF NOT EXISTS c{number}")
        return won

    with project.running() as server, ThreadPoolExecutor() as pool:
        project.address()
        assert sum(pool.map(client, range(3))) == 6
        project.sql("FLUSH")
        assert "error" not in server.log
    assert project.rows("t") == [(0, 9, 9), (1, 9, 9), *((it, None, None) for it in range(10, 16))]


def test_concurrent_processes_lose_no_write(project):
    project.sql("CREATE TABLE t (n INT); INSERT INTO t VALUES (0); CREATE SINK s FROM t")
    with ThreadPoolExecutor() as pool:
        list(pool.map(project.sql, ["UPDATE t SET n = n + 1; FLUSH;" * 3] * 3))
    assert project.rows("t") == project.rows("s") == [(9,)]


@KEYS
def test_a_killed_statement_leaves_nothing(project, key):
    project.sql(f"CREATE TABLE t (id INT {key}, n INT); INSERT INTO t VALUES (1, 1), (2, 2)")
    for statement in ("INSERT INTO t VALUES (3, 3)", "UPDATE t SET id = id + 2", "TRUNCATE TABLE t"):
        kill(project, "rows-written", statement)
        assert project.rows("t") == [(1, 1), (2, 2)]
    project.sql("INSERT INTO t VALUES (3, 0), (4, 0); DELETE FROM t WHERE id = 1")
    with project.running(WEIR_FAULT="rows-written:1:error"), project.connect() as connection:
        with pytest.raises(psycopg.Error, match="injected"):
            connection.execute("DELETE FROM t WHERE id < 4")
        assert connection.execute("UPDATE t SET n = n + 1").rowcount == 3
    assert project.rows("t") == [(2, 3), (3, 1), (4, 1)]


@KEYS
def test_columns_come_and_go_under_views_that_do_not_use_them(project, key):
    project.sql(
        f"""CREATE TABLE t (id INT {key}, secret TEXT, n INT);
        INSERT INTO t VALUES (1, 'a', 1), (2, 'b', 1), (3, 'c', 5);
        CREATE MATERIALIZED VIEW total AS SELECT sum(n) FROM t;
        CREATE MATERIALIZED VIEW star AS SELECT * FROM t;
        FLUSH; ALTER TABLE t ADD note; INSERT INTO t VALUES (4, 'd', 1, 'new'); DELETE FROM t WHERE id = 1;
        UPDATE t SET note = 'old' WHERE id = 2; FLUSH"""
    )
    assert project.rows("t") == [(2, "b", 1, "old"), (3, "c", 5, None), (4, "d", 1, "new")]
    assert project.rows("star") == [(2, "b", 1), (3, "c", 5), (4, "d", 1)]
    assert "`star`" in refusal(project, "ALTER TABLE t DROP secret")

    project.sql(
        """DROP MATERIALIZED VIEW star; UPDATE t SET n = 2 WHERE id = 2;
        ALTER TABLE t DROP secret; DELETE FROM t WHERE id = 3; ALTER TABLE t DROP note;
        ALTER TABLE t ADD secret INT; ALTER TABLE t ADD note; UPDATE t SET secret = 7 WHERE id = 4; FLUSH"""
    )
    assert project.rows("t") == [(2, 2, None, None), (4, 1, 7, None)]
    assert list(judge.columns(project.table("t"))) == ["id", "n", "secret", "note"]
    assert project.rows("total") == [(3,)]
    assert "rebuilt" not in str(project.sql("SHOW SYNCS FOR total"))


def test_a_view_may_stop_using_a_column_that_is_then_dropped(project):
    project.sql(
        """CREATE TABLE t (a INT, b INT); INSERT INTO t VALUES (1, 10), (1, 20);
        CREATE MATERIALIZED VIEW v AS SELECT sum(b) AS n FROM t; FLUSH;
        ALTER MATERIALIZED VIEW v AS SELECT sum(a) AS n FROM t; ALTER TABLE t DROP b;
        INSERT INTO t VALUES (1); FLUSH"""
    )
    assert (project.rows("t"), project.rows("v")) == ([(1,)] * 3, [(3,)])


def test_a_killed_change_of_columns_is_finished_by_whatever_comes_next(project):
    project.sql("CREATE TABLE t (id INT PRIMARY KEY, a TEXT, b TEXT); INSERT INTO t VALUES (1, 'a', 'b')")
    kill(project, "altered", "ALTER TABLE t DROP a")
    project.sql("ALTER TABLE t ADD a")
    assert project.rows("t") == [(1, "b", None)]
    kill(project, "altered", "ALTER TABLE t ADD c INT")
    project.sql("UPDATE t SET c = 3")
    kill(project, "altered", "ALTER TABLE t DROP b")
    project.run_once()
    assert project.rows("t") == [(1, None, 3)]
    kill(project, "altered", "ALTER TABLE t DROP c")
    project.sql("CREATE OR REPLACE TABLE t (id INT PRIMARY KEY, a TEXT, c INT)")
    assert project.rows("t") == [(1, None, None)]


def test_a_source_gains_a_column_that_its_files_had_all_along(project):
    send(project, {"id": 1, "age": 30, "city": "Oslo"})
    project.sql(source("id INT") + "CREATE MATERIALIZED VIEW star AS SELECT * FROM inbox")
    project.run_once()
    project.sql(
        "ALTER SOURCE inbox ADD COLUMN age INT; CREATE MATERIALIZED VIEW ages AS SELECT id, age FROM inbox"
    )
    second = send(project, {"id": 2, "age": 40, "city": "Rome"})
    project.run_once()
    assert (project.rows("star"), project.rows("ages")) == ([(1,), (2,)], [(1, 30), (2, 40)])

    second.unlink()
    with project.running():
        project.address()
        project.sql(
            "ALTER SOURCE inbox ADD city; CREATE MATERIALIZED VIEW cities AS SELECT id, city FROM inbox"
        )
        project.write("inbox/9.jsonl", '{"id": 3, "city": "Lima"}\n')
        wait_until(lambda: len(project.rows("cities")) == 3, "the third row arrives", 20)
        project.sql("FLUSH")
    assert project.rows("cities") == [(1, None), (2, None), (3, "Lima")]
    assert project.rows("ages") == [(1, 30), (2, 40), (3, None)]


def test_a_swap_exchanges_columns_keys_and_rows_and_views_follow(project):
    project.sql(
        """CREATE TABLE a (id INT PRIMARY KEY, n INT); CREATE TABLE other.b (note TEXT, n INT);
        INSERT INTO a VALUES (1, 1), (2, 2), (3, 3); DELETE FROM a WHERE id = 3;
        INSERT INTO b VALUES ('x', 10), ('x', 10);
        CREATE MATERIALIZED VIEW total AS SELECT sum(n) FROM a; FLUSH"""
    )
    before = len(commits(project.table("a")))
    project.sql("ALTER TABLE a SWAP WITH other.b")
    assert len(commits(project.table("a"))) == before + 1
    assert "duplicate-key" in refusal(project, "INSERT INTO b VALUES (1, 0)")
    project.sql("INSERT INTO a VALUES ('x', 10); UPDATE b SET n = 5 WHERE id = 2; FLUSH")
    assert (project.rows("a"), project.rows("other.b")) == ([("x", 10)] * 3, [(1, 1), (2, 5)])
    assert project.rows("total") == [(30,)]

    assert "`total`" in refusal(project, "CREATE TABLE c (id INT); ALTER TABLE c SWAP WITH a")
    project.sql("ALTER TABLE b SWAP WITH a; DROP TABLE b; INSERT INTO a VALUES (3, 1); FLUSH")
    assert (project.rows("a"), project.rows("total")) == ([(1, 1), (2, 5), (3, 1)], [(7,)])


@pytest.mark.parametrize(
    "then", ["FLUSH", "DROP TABLE b", "DELETE FROM b; ALTER TABLE a ADD IF NOT EXISTS n"]
)
def test_a_killed_swap_is_finished_and_loses_no_row(project, then):
    project.sql(
        """CREATE TABLE a (n INT PRIMARY KEY); CREATE TABLE b (n INT);
        INSERT INTO a VALUES (1); INSERT INTO b VALUES (2), (2)"""
    )
    kill(project, "altered", "ALTER TABLE a SWAP WITH b")
    project.sql(f"{then}; INSERT INTO a VALUES (2)")
    assert (project.rows("a"), project.rows("b")) == ([(2,)] * 3, [(1,)] if then == "FLUSH" else [])


def test_a_table_in_the_files_gains_columns_and_never_loses_rows(project):
    view = "CREATE MATERIALIZED VIEW v AS SELECT count(*) FROM t;"

    def define(columns):
        project.define(f"{view} CREATE TABLE t ({columns});")

    define("id INT PRIMARY KEY, name TEXT")
    assert "table t" in project.weir("plan").stdout and not project.table("t").exists()
    project.weir("apply")
    project.sql("INSERT INTO t VALUES (1, 'Ada'), (2, NULL)")
    define("id INT PRIMARY KEY, born DATE, name TEXT")
    project.run_once()
    project.sql("INSERT INTO t VALUES (3, '2000-01-01', 'Lin')")
    rows = [(1, None, "Ada"), (2, None, None), (3, date(2000, 1, 1), "Lin")]
    for columns, why in {
        "id INT PRIMARY KEY, born DATE": "would be lost",
        "id INT, born DATE, name TEXT": "another key",
        "id BIGINT PRIMARY KEY, born DATE, name TEXT": "cannot change",
        "id INT PRIMARY KEY, born DATE, name TEXT NOT NULL": "NULL in some rows",
        "id INT PRIMARY KEY, born DATE, name TEXT, age INT NOT NULL": "NULL in some rows",
    }.items():
        define(columns)
        assert why in project.weir("apply", status=1).stderr

    project.define("")
    project.weir("apply", "--prune")
    assert project.rows("t", "SELECT id, born, name FROM t ORDER BY id") == rows
    assert "not made by CREATE TABLE" in refusal(project, "DELETE FROM t")
    define("id INT PRIMARY KEY, born DATE, name TEXT")
    project.weir("apply")
    project.sql("DELETE FROM t WHERE id = 1; ALTER TABLE t ADD note")
    project.run_once()
    assert project.rows("v") == [(2,)] and "note" in judge.columns(project.table("t"))
    assert "drift" in project.weir("plan").stdout


def test_a_flow_looks_rows_up_in_a_table_as_it_is_now(project):
    project.define(
        source("id INT, customer INT")
        + "CREATE TABLE customers (id INT PRIMARY KEY, name TEXT);"
        + "CREATE TRANSFORMATION named AS SELECT o.id, c.name FROM input o"
        + " LEFT JOIN customers c ON c.id = o.customer;"
        + flow("TRANSFORMATIONS = ('named')", SYNC_PER_FILE)
    )
    send(project, {"id": 1, "customer": 1})
    with project.running(), project.connect() as connection:
        wait_until(lambda: project.rows("items"), "the first row arrives", 20)
        for number, statement in enumerate(
            [
                "INSERT INTO customers VALUES (1, 'Ada')",
                "ALTER TABLE customers ADD tier INT; UPDATE customers SET name = 'Lin'",
                "CREATE TABLE fresh (id INT PRIMARY KEY, name TEXT); INSERT INTO fresh VALUES (1, 'Zoë');"
                "ALTER TABLE customers SWAP WITH fresh",
                "TRUNCATE TABLE customers",
            ],
            2,
        ):
            connection.execute(statement)
            send(project, {"id": number, "customer": 1})
            wait_until(lambda number=number: len(project.rows("items")) == number, "the row arrives", 20)
        assert project.rows("items") == [(1, None), (2, "Ada"), (3, "Lin"), (4, "Zoë"), (5, None)]
        with pytest.raises(psycopg.Error, match="`items`"):
            connection.execute("ALTER TABLE customers DROP name")
        with pytest.raises(psycopg.Error, match="flows: items"):
            connection.execute("DROP TABLE customers")


def test_the_reader_sees_results_but_no_source_rows_and_changes_nothing(project):
    project.define(
        source("id INT, card TEXT")
        + """CREATE TABLE t (id INT); CREATE TABLE u (id INT);
        CREATE MATERIALIZED VIEW v AS SELECT id FROM inbox WHERE card::INT > 0;
        CREATE SINK s INTO t AS SELECT id FROM inbox;"""
    )
    send(project, {"id": 1, "card": "1"}, {"id": 2, "card": "confidential"}, "confidential")
    project.run_once()
    with project.running(WEIR_READER_PASSWORD="only-looking"), project.connect("reader") as reader:
        assert reader.execute("SELECT * FROM v JOIN t USING (id)").fetchall() == [(1,)]
        for statement in (
            *("SHOW TABLES", "SHOW MATERIALIZED VIEWS", "SHOW SINKS", "SHOW FLOWS", "SHOW SYNCS FOR v"),
            *("DESCRIBE MATERIALIZED VIEW v", "DESCRIBE SINK s", "SHOW CREATE TABLE t", "SHOW REBUILDS"),
        ):
            assert "confidential" not in str(reader.execute(statement).fetchall()), statement
        for statement in (
            "SHOW TABLES",
            "SELECT table_schema FROM information_schema.columns",
            "SELECT nspname FROM pg_catalog.pg_namespace",
        ):
            assert not {row[0] for row in reader.execute(statement)} & {"_source", "quarantine"}, statement
        for table in (
            "_source.inbox",
            '"_SOURCE".inbox',
            "inbox",
            "quarantine.v",
            'quarantine."source:inbox"',
        ):
            for statement in (f"SELECT * FROM {table}", f"DESCRIBE {table}"):
                with pytest.raises(psycopg.Error):
                    reader.execute(statement)
        for statement in (
            *("INSERT INTO t VALUES (3)", "UPDATE t SET id = 3", "DELETE FROM t", "TRUNCATE TABLE t"),
            *("CREATE TABLE w (id INT)", "CREATE MATERIALIZED VIEW w AS SELECT card FROM inbox"),
            *("CREATE SINK w FROM inbox", "ALTER TABLE t ADD c", "ALTER TABLE t SWAP WITH u"),
            *("ALTER SOURCE inbox ADD c", "ALTER SINK s AS SELECT 1 AS id", "CANCEL REBUILD v"),
            *("DROP TABLE u", "DROP SINK s", "DROP MATERIALIZED VIEW v"),
        ):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                reader.execute(statement)
        with pytest.raises(psycopg.Error):
            reader.execute("EXPLAIN ANALYZE INSERT INTO t VALUES (3)")
    assert project.rows("t") == [(1,), (2,)]


def test_a_running_weir_compacts_a_table_and_vacuums_what_its_views_have_read(project):
    project.sql(
        """CREATE TABLE t (n INT) WITH 'flow.retention' = '0 seconds';
        CREATE MATERIALIZED VIEW v AS SELECT sum(n) FROM t; FLUSH;"""
        + "".join(f"INSERT INTO t VALUES ({n});" for n in range(24))
        + "DELETE FROM t WHERE n < 4"
    )
    with project.running():
        wait_until(lambda: len(list(project.table("t").glob("*.parquet"))) < 10, "files are merged", 20)
        project.sql("DELETE FROM t WHERE n > 5; FLUSH")
    assert (project.rows("t"), project.rows("v")) == ([(4,), (5,)], [(9,)])
    assert "rebuilt" not in str(project.sql("SHOW SYNCS FOR v"))
