"""Sinks share tables, by rows and by columns, through alterations, failures and kills."""

import random
import shutil
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from harness import judge
from harness.delta_log import commits, second_opinion
from harness.flows import flow, send, source
from harness.project import wait_until

POINTS = ["view-loading", "view-switching", "view-state-written", "view-committed", "view-published"]
INPUTS = """
CREATE TABLE a (id INT PRIMARY KEY, x INT); CREATE TABLE b (id INT PRIMARY KEY, x INT, y INT);
"""
SHARED = """
CREATE SINK sa INTO t FROM a WITH ('primary_key' = 'id'); CREATE SINK sb INTO t FROM b;
"""


def after(project, statements, table="t"):
    """The rows of `table` once the sinks have taken `statements` in."""
    project.sql(f"{statements}; FLUSH")
    return project.rows(table)


def shown(project, *columns):
    return {it["name"]: tuple(it.get(name) for name in columns) for it in project.sql("SHOW SINKS")}


def notes(project, sink):
    """What the syncs of a sink were for, other than following its inputs."""
    return [it["note"] for it in project.sql(f"SHOW SYNCS FOR {sink}") if it.get("note")]


def versions_since(project, table, first):
    """The distinct contents that `table` has had from the version `first` on."""
    path, seen = project.table(table), []
    for version in range(first, len(commits(path))):
        rows = Counter(second_opinion(path, "SELECT * FROM t", version))
        seen += [] if seen[-1:] == [rows] else [rows]
    return seen


def test_a_later_sink_adds_only_its_column_and_reads_only_its_input(project):
    born = date(1990, 1, 2)
    assert after(
        project,
        """CREATE TABLE orders (customer_id INT, total_price DECIMAL(8,2));
        CREATE TABLE people (id INT PRIMARY KEY, birth_date DATE);
        INSERT INTO orders VALUES (1, 10), (1, 5), (2, 7);
        INSERT INTO people VALUES (1, '1990-01-02'), (3, '1990-01-02');
        CREATE SINK spent AS SELECT customer_id AS id, sum(total_price) AS total FROM orders GROUP BY 1
          WITH ('table.name' = 't', 'primary_key' = 'id')""",
    ) == [(1, 15), (2, 7)]
    births = "CREATE SINK births INTO t AS SELECT birth_date, id FROM people"
    assert after(project, births) == [(1, 15, born), (2, 7, None), (3, None, born)]
    assert judge.columns(project.table("t")) == {
        "id": "INTEGER",
        "total": "DECIMAL(18,2)",
        "birth_date": "DATE",
    }
    changes = "DELETE FROM orders; INSERT INTO orders VALUES (3, 0.5)"
    assert after(project, changes) == [(1, None, born), (3, Decimal("0.5"), born)]
    assert after(project, "DELETE FROM people") == [(3, Decimal("0.5"), None)]
    assert shown(project, "read") == {"spent": (7,), "births": (4,)} and notes(project, "spent") == ["built"]


def test_the_later_write_wins_and_a_retraction_falls_back(project):
    project.sql(INPUTS + SHARED)
    for statements, rows in [
        ("INSERT INTO a VALUES (1, 10); FLUSH; INSERT INTO b VALUES (1, 20, 5)", [(1, 20, 5)]),
        ("UPDATE a SET x = 11", [(1, 11, 5)]),
        ("UPDATE b SET x = NULL", [(1, None, 5)]),
        ("UPDATE b SET x = 21; UPDATE a SET x = 12", [(1, 12, 5)]),
        ("UPDATE a SET x = 13; UPDATE b SET x = 22", [(1, 22, 5)]),
        ("UPDATE a SET x = x", [(1, 22, 5)]),
        ("DELETE FROM b", [(1, 13, None)]),
        ("INSERT INTO b VALUES (1, 23, 6); FLUSH; UPDATE a SET x = 14; FLUSH; DELETE FROM a", [(1, 23, 6)]),
        ("DELETE FROM b", []),
    ]:
        assert after(project, statements) == rows, statements


def test_within_one_sync_the_sink_with_the_last_commit_wins(project):
    project.sql(f"{INPUTS}{SHARED} FLUSH")
    writes = """INSERT INTO a VALUES (1, 10); INSERT INTO b VALUES (1, 20, 0), (2, 20, 0);
        INSERT INTO a VALUES (2, 10)"""
    assert after(project, writes) == [(1, 10, 0), (2, 10, 0)]


def test_a_key_that_is_seen_again_replaces_and_the_earlier_row_waits(project):
    project.sql(
        "CREATE TABLE log (id INT, x INT); CREATE SINK s INTO t FROM log WITH (primary_key = 'id'); FLUSH"
    )
    for statements, rows in [
        ("INSERT INTO log VALUES (1, 5), (1, 9), (1, 2)", [(1, 2)]),
        ("INSERT INTO log VALUES (1, 7); INSERT INTO log VALUES (1, 3)", [(1, 3)]),
        ("INSERT INTO log VALUES (1, 9)", [(1, 9)]),
        ("DELETE FROM log WHERE x = 3", [(1, 9)]),
        ("DELETE FROM log WHERE x = 9", [(1, 7)]),
        ("DELETE FROM log WHERE x > 2", [(1, 2)]),
        ("DELETE FROM log", []),
    ]:
        assert after(project, statements) == rows, statements


def test_a_build_takes_the_last_row_of_a_key_as_following_would(project):
    project.define(source("id INT, x INT") + "CREATE SINK s INTO t FROM inbox WITH (primary_key = 'id');")
    for x in (3, 8, 1, 6):
        send(project, {"id": 1, "x": 0}, {"id": 1, "x": x})
        project.run_once()
        assert project.rows("t") == [(1, x)]
    assert after(project, "ALTER SINK s AS SELECT id, x * 10 AS x FROM inbox") == [(1, 60)]

    project.sql(
        "CREATE TABLE log (id INT, x INT);" + "".join(f"INSERT INTO log VALUES (1, {x});" for x in range(9))
    )
    assert after(project, "CREATE SINK u FROM log WITH (primary_key = 'id')", "u") == [(1, 8)]
    more = "".join(f"INSERT INTO log VALUES ({x % 2 + 1}, {x}); " for x in range(40, 10, -1))
    project.sql(f"{more} FLUSH")
    assert after(project, "ALTER SINK u AS SELECT id, -x AS x FROM log", "u") == [(1, -12), (2, -11)]


def test_without_a_key_each_sink_owns_its_rows(project):
    assert after(
        project,
        f"""{INPUTS} INSERT INTO a VALUES (1, 7), (2, 7); INSERT INTO b VALUES (1, 7, NULL), (2, 8, 1);
        CREATE SINK sa INTO t AS SELECT x FROM a; FLUSH; INSERT INTO t VALUES (7);
        CREATE SINK sb INTO t AS SELECT y, x FROM b""",
    ) == [(7, None)] * 4 + [(8, 1)]
    assert after(project, "DELETE FROM a") == [(7, None)] * 2 + [(8, 1)]
    assert after(project, "ALTER SINK sb AS SELECT y FROM b") == [(7, None), (None, 1), (None, None)]
    assert after(project, "DROP SINK sa; ALTER TABLE t DROP x; DELETE FROM b") == [(None,)]
    assert after(project, "INSERT INTO b VALUES (1, 1, 1); FLUSH; DELETE FROM t; DELETE FROM b") == []


def test_without_a_key_equal_rows_are_interchangeable(project):
    project.sql(
        f"""{INPUTS} CREATE SINK sa INTO t AS SELECT x FROM a; CREATE SINK sb INTO t AS SELECT x FROM b;
        INSERT INTO a VALUES (1, 7); FLUSH; TRUNCATE TABLE t; INSERT INTO b VALUES (1, 7, 0); FLUSH"""
    )
    assert after(project, "DELETE FROM a") == []
    assert after(project, "DELETE FROM b; FLUSH; INSERT INTO a VALUES (1, 7)") == [(7,)]


def test_sinks_and_statements_share_a_row(project):
    assert after(
        project,
        f"""{INPUTS} CREATE TABLE t (note TEXT, X BIGINT, ID BIGINT PRIMARY KEY);
        INSERT INTO t VALUES ('mine', 0, 1), (NULL, 0, 2), ('alone', 0, 4);
        INSERT INTO a VALUES (1, 1), (2, 2), (3, 3); CREATE SINK sa INTO t FROM a""",
    ) == [("alone", 0, 4), ("mine", 1, 1), (None, 2, 2), (None, 3, 3)]
    changes = "UPDATE t SET note = 'late' WHERE id = 3; DELETE FROM t WHERE id = 2; UPDATE a SET x = -x"
    assert after(project, changes) == [("alone", 0, 4), ("late", -3, 3), ("mine", -1, 1), (None, -2, 2)]
    assert after(project, "DELETE FROM a") == [("alone", 0, 4), ("mine", None, 1)]


def test_rows_that_do_not_fit_are_quarantined_until_they_do(project):
    assert after(
        project,
        """CREATE TABLE raw (n INT, id TEXT, x BIGINT);
        CREATE TABLE t (id INT PRIMARY KEY, x TINYINT NOT NULL);
        INSERT INTO raw VALUES (1, '1', 1), (2, NULL, 2), (3, 'three', 3), (4, '4', 400), (5, '5', NULL);
        CREATE SINK s INTO t AS SELECT id, x FROM raw""",
    ) == [(1, 1)]
    held = "SELECT count(*) FROM t WHERE state = 'held'"
    assert project.rows("quarantine.s", held) == [(4,)] and shown(project, "quarantined") == {"s": (4,)}
    assert after(project, "UPDATE raw SET id = n, x = n WHERE n <> 3") == [(1, 1), (2, 2), (4, 4), (5, 5)]
    assert project.rows("quarantine.s", held) == [(1,)]


def test_an_altered_sink_switches_in_one_commit_and_leaves_the_others_alone(project):
    before = after(
        project,
        f"""{INPUTS} INSERT INTO a VALUES (1, 1), (2, 2), (3, 3); INSERT INTO b VALUES (2, 0, 20), (4, 0, 40);
        CREATE SINK sa INTO t AS SELECT * FROM a WHERE x < 3 WITH ('primary_key' = 'id');
        CREATE SINK sb INTO t AS SELECT id, y FROM b;
        CREATE MATERIALIZED VIEW above AS SELECT count(*) AS n, sum(x) AS total FROM t""",
    )
    first = len(commits(project.table("t"))) - 1
    rows = after(project, "ALTER SINK sa AS SELECT id, -x AS x FROM a WHERE x > 2")
    assert rows == [(2, None, 20), (3, -3, None), (4, None, 40)] and project.rows("above") == [(3, -3)]
    assert versions_since(project, "t", first) == [Counter(before), Counter(rows)]

    other_column = "CREATE OR REPLACE SINK sa INTO t AS SELECT id, x AS z FROM a WHERE x > 1"
    assert after(project, other_column) == [(2, None, 20, 2), (3, None, None, 3), (4, None, 40, None)]
    changes = "DROP MATERIALIZED VIEW above; ALTER TABLE t DROP x; DELETE FROM b"
    assert after(project, changes) == [(2, None, 2), (3, None, 3)]
    assert (notes(project, "sb"), shown(project, "read")["sb"]) == (["built"], (4,))


def test_a_cancelled_rebuild_leaves_the_sink_as_it_was(project):
    project.sql(
        f"{INPUTS}{SHARED} INSERT INTO a VALUES (1, 1); FLUSH; ALTER SINK sa AS SELECT id, -x AS x FROM a"
    )
    project.weir("sql", "FLUSH", status=-signal.SIGABRT, WEIR_FAULT="view-switching:1:kill")
    assert after(project, "INSERT INTO a VALUES (2, 2); CANCEL REBUILD sa") == [(1, 1, None), (2, 2, None)]
    assert notes(project, "sa") == ["built"]


def test_swapped_sinks_exchange_queries_and_keep_their_tables(project):
    project.sql(
        f"""{INPUTS} INSERT INTO a VALUES (1, 1), (2, 2); INSERT INTO b VALUES (2, 20, 0), (3, 30, 0);
        CREATE SINK sa INTO t FROM a WITH (primary_key = 'id'); CREATE SINK sb INTO u FROM b; FLUSH;
        ALTER SINK sa SWAP WITH sb"""
    )
    assert (project.rows("t"), project.rows("u")) == ([(2, 20, 0), (3, 30, 0)], [(1, 1, None), (2, 2, None)])
    assert after(project, "DELETE FROM a WHERE id = 1; DELETE FROM b WHERE id = 2") == [(3, 30, 0)]
    assert project.rows("u") == [(2, 2, None)]

    first = len(commits(project.table("t")))
    rows = after(project, "CREATE SINK sc INTO t FROM a; FLUSH; ALTER SINK sc SWAP WITH sa")
    assert rows == [(2, 2, None), (3, 30, 0)]
    assert versions_since(project, "t", first)[-1:] == versions_since(project, "t", first) == [Counter(rows)]


def test_a_dropped_sink_leaves_its_cells_and_a_new_one_starts_afresh(project):
    project.sql(
        f"{INPUTS}{SHARED} INSERT INTO a VALUES (1, 1), (2, 2); INSERT INTO b VALUES (3, 3, 3); FLUSH"
    )
    states = len(list(project.lake.glob("_weir/flows/*/state/*")))
    rows = after(project, "DROP SINK sb; UPDATE b SET y = 0; DELETE FROM a WHERE id = 2")
    assert rows == [(1, 1, None), (3, 3, 3)] and not project.table("quarantine.sb").exists()
    assert len(list(project.lake.glob("_weir/flows/*/state/*"))) == states - 1
    assert after(project, "CREATE SINK sb INTO t FROM b") == [(1, 1, None), (3, 3, 0)]
    assert after(project, "DELETE FROM b") == [(1, 1, None)] and notes(project, "sa") == ["built"]

    assert after(project, "DROP SINK sa; DROP SINK sb; UPDATE t SET y = 9; DELETE FROM a") == [(1, 1, 9)]
    assert after(project, "DROP TABLE t; INSERT INTO a VALUES (5, 5); CREATE SINK sa INTO t FROM a") == [
        (5, 5)
    ]


def test_the_last_sinks_state_goes_with_it(project):
    project.sql(f"{INPUTS} INSERT INTO a VALUES (1, 1); CREATE SINK s INTO t FROM a; FLUSH")
    assert list(project.lake.glob("_weir/flows/*/state/*/*"))
    assert after(project, "DROP SINK s") == [(1, 1)]
    assert not list(project.lake.glob("_weir/flows/*/state/*/*"))


def test_a_sink_that_fails_stops_no_other_and_recovers(project):
    foreign, away = project.folder / "foreign", project.folder / "away"
    write_deltalake(foreign, pa.table({"id": [1], "z": [1]}))
    project.sql(
        f"""{INPUTS} CREATE SOURCE foreign TYPE = 'delta' WITH 'path' = 'foreign';
        CREATE SINK sa INTO t FROM a WITH (primary_key = 'id'); CREATE SINK sf INTO t FROM foreign; FLUSH"""
    )
    write_deltalake(foreign, pa.table({"id": [2], "z": [2]}), mode="append")
    shutil.move(foreign, away)
    project.sql("INSERT INTO a VALUES (1, 10)")
    assert "`sf`" in project.run_once(status=1).stderr
    assert project.rows("t") == [(1, 10, 1)]
    with project.running():
        project.address()
        project.sql("INSERT INTO a VALUES (3, 30)")
        wait_until(lambda: len(project.rows("t")) == 2, "the other sink goes on", 20)
        assert shown(project, "state") == {"sa": ("RUNNING",), "sf": ("FAILED",)}
        shutil.move(away, foreign)
        wait_until(lambda: shown(project, "state")["sf"] == ("RUNNING",), "the sink recovers", 20)
        assert after(project, "DELETE FROM a WHERE id = 1") == [(1, None, 1), (2, None, 2), (3, 30, None)]
    assert notes(project, "sa") == ["built"]


@pytest.mark.parametrize("waiting_first", [True, False], ids=["first", "second"])
def test_a_sink_waits_for_columns_while_the_others_write(project, waiting_first):
    sinks = [
        "CREATE SINK late INTO t AS SELECT id, name FROM items WITH (primary_key = 'id');",
        "CREATE SINK early INTO t FROM a;",
    ]
    project.define(
        INPUTS
        + source("")
        + flow()
        + "".join(sinks if waiting_first else sinks[::-1])
        + "CREATE SINK direct FROM inbox; CREATE MATERIALIZED VIEW above AS SELECT count(*) FROM direct;"
    )
    (project.folder / "inbox").mkdir()
    project.weir("apply")
    project.weir("sql", "INSERT INTO a VALUES (1, 10)")
    with project.running():
        wait_until(lambda: project.rows("t"), "the other sink writes", 20)
        assert shown(project, "state") == {
            "early": ("RUNNING",),
            "late": ("WAITING",),
            "direct": ("WAITING",),
        }
        send(project, {"id": 1, "name": "Ada"}, {"id": 2, "name": "Lin"})
        wait_until(lambda: len(project.rows("t")) == 2 and project.rows("above") == [(2,)], "rows arrive", 20)
    assert project.rows("t") == [(1, 10, "Ada"), (2, None, "Lin")]


def test_sinks_in_the_files_follow_edits_and_pruning(project):
    def run(sinks, *prune):
        project.define(source("") + sinks)
        project.weir("apply", *prune)
        project.run_once()
        return project.rows("t")

    one = "CREATE SINK one INTO t AS SELECT id, x FROM inbox WITH (primary_key = 'id');"
    two = "CREATE SINK two INTO t AS SELECT id, x * 2 AS y FROM inbox;"
    send(project, {"id": 1, "x": 1})
    assert run(one + two) == [(1, 1, 2)]
    project.define(source("") + one + two.replace("2", "3"))
    assert "rebuil" in project.weir("plan").stdout
    assert run(one + two.replace("2", "3"), "--prune") == [(1, 1, 3)]
    send(project, {"id": 2, "x": 2})
    assert run(two, "--prune") == [(1, 1, 2), (2, None, 4)]
    assert run("", "--prune") == [(1, 1, 2), (2, None, 4)]
    assert run(one + two) == [(1, 1, 2), (2, 2, 4)]


def test_other_tools_may_compact_a_shared_table(project):
    project.sql(
        f"{INPUTS} CREATE SINK sa INTO t FROM a WITH (primary_key = 'id'); CREATE SINK sb INTO u FROM a"
    )
    project.sql("".join(f"INSERT INTO a VALUES ({n}, {n}); FLUSH;" for n in range(3)))
    for name in "tu":
        DeltaTable(project.table(name)).optimize.compact()
    assert after(project, "DELETE FROM a WHERE id = 0; UPDATE a SET x = 9 WHERE id = 1") == [(1, 9), (2, 2)]
    assert project.rows("u") == [(1, 9), (2, 2)]


class Model:
    """Three inputs, each with a sink into a table with a key and one into a table without."""

    COLUMNS = {"a": "x", "b": "xy", "c": "yz"}

    def __init__(self, seed):
        self.chance, self.clock = random.Random(seed), 0
        self.inputs = {name: {} for name in self.COLUMNS}
        self.least = dict.fromkeys(self.COLUMNS, 0)

    def query(self, name, key="id, "):
        columns = ", ".join(f"v AS {column}" for column in self.COLUMNS[name])
        return f"AS SELECT {key}{columns} FROM {name} WHERE id >= {self.least[name]}"

    def create(self):
        options = "WITH 'flow.retention' = '0 seconds', 'flow.syncIntervalMs' = '0'"
        return (
            f"CREATE TABLE keyed (id INT PRIMARY KEY, x INT, y INT, z INT) {options};"
            f"CREATE TABLE bag (x INT, y INT, z INT) {options};"
        ) + "".join(
            f"""CREATE TABLE {name} (id INT PRIMARY KEY, v INT) {options};
            CREATE SINK keyed_{name} INTO keyed {self.query(name)};
            CREATE SINK bag_{name} INTO bag {self.query(name, "")};"""
            for name in self.COLUMNS
        )

    def step(self):
        """Statements for one input, so that it is plain which write is the later."""
        name, self.clock = self.chance.choice("abc"), self.clock + 1
        rows, ids, kind = self.inputs[name], self.chance.sample(range(8), 3), self.chance.random()
        if kind < 0.15:
            rows.update({id: (self.clock, value) for id, (_, value) in rows.items() if id < self.least[name]})
            self.least[name] = (self.least[name] + self.chance.randrange(1, 4)) % 4
            return (
                f"ALTER SINK keyed_{name} {self.query(name)}; ALTER SINK bag_{name} {self.query(name, '')};"
            )
        if kind < 0.4:
            self.inputs[name] = {id: row for id, row in rows.items() if id not in ids}
            return f"DELETE FROM {name} WHERE id IN {tuple(ids)};"
        for id in ids:
            others = [it for it in (1, 2, 3, None) if id not in rows or it != rows[id][1]]
            rows[id] = (self.clock, self.chance.choice(others))
        listed = ", ".join(f"({id}, {rows[id][1] or 'NULL'})" for id in ids)
        return f"INSERT OR REPLACE INTO {name} VALUES {listed};"

    def check(self, project):
        supplied = sorted(
            (clock, id, dict.fromkeys(self.COLUMNS[name], value))
            for name, rows in self.inputs.items()
            for id, (clock, value) in rows.items()
            if id >= self.least[name]
        )
        keyed = {}
        for _, id, cells in supplied:
            keyed.setdefault(id, {}).update(cells)
        assert project.rows("keyed") == [(id, *map(keyed[id].get, "xyz")) for id in sorted(keyed)]
        assert Counter(project.rows("bag")) == Counter(tuple(map(it.get, "xyz")) for *_, it in supplied)


@pytest.mark.parametrize("seed", range(2))
def test_sinks_that_share_tables_agree_with_a_model_across_restarts(project, seed):
    model = Model(seed)
    project.sql(model.create() + "FLUSH")
    for _ in range(2):
        with project.running() as server, project.connect() as connection:
            for _ in range(8):
                connection.execute(model.step() + "FLUSH")
                model.check(project)
            connection.execute(model.step())
            server.stop(model.chance.choice([signal.SIGKILL, signal.SIGTERM]))
            assert "error" not in server.log and "warning" not in server.log
        if model.chance.random() < 0.5:
            shutil.rmtree(project.folder / ".weir/flows")
        project.sql(f"FLUSH; {model.step()} FLUSH")
        model.check(project)


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""], ids=["keyed", "keyless"])
@pytest.mark.parametrize("point", POINTS)
def test_a_fault_at_any_step_loses_and_repeats_nothing(project, point, key):
    def kill(number):
        project.weir("sql", "FLUSH", status=-signal.SIGABRT, WEIR_FAULT=f"{point}:{number}:kill")

    # A build's start takes a sync of its own, before the one that has its rows.
    with_rows = 1 if point in POINTS[:2] else 2
    project.sql(
        f"""{INPUTS} CREATE TABLE t (id INT {key}, x INT, y INT);
        INSERT INTO a VALUES (1, 1), (2, 2); INSERT INTO b VALUES (3, 0, 3), (4, 0, 4);
        CREATE SINK sa INTO t FROM a; CREATE SINK sb INTO t AS SELECT id, y FROM b"""
    )
    kill(with_rows)
    rows = after(project, "INSERT INTO t VALUES (9, 9, 9); DELETE FROM a WHERE id = 1")
    assert rows == [(2, 2, None), (3, None, 3), (4, None, 4), (9, 9, 9)]

    project.sql("ALTER SINK sa AS SELECT id + 3 AS id, x FROM a; UPDATE b SET y = -y")
    kill(with_rows)
    shutil.rmtree(project.folder / ".weir/flows")
    rows = after(
        project, "ALTER TABLE t ADD note; UPDATE t SET x = 0 WHERE id = 9; DELETE FROM b WHERE id = 3"
    )
    assert rows == [(4, None, -4, None), (5, 2, None, None), (9, 0, 9, None)]

    project.sql("ALTER SINK sb AS SELECT id, y * 10 AS y FROM b; INSERT INTO a VALUES (3, 3)")
    said = project.run_once(WEIR_FAULT=f"{point}:{with_rows}:error").stderr
    assert "tries again" in said
    assert project.rows("t") == [
        (4, None, -40, None),
        (5, 2, None, None),
        (6, 3, None, None),
        (9, 0, 9, None),
    ]


@pytest.mark.parametrize(
    ("statement", "rows"),
    [
        ("DELETE FROM t WHERE id = 2", [(3, 3)]),
        ("DROP SINK s", [(2, 2), (3, 3)]),
        ("DROP SINK s; ALTER TABLE t DROP x", [(2,), (3,)]),
        (
            "DROP SINK s; CREATE TABLE u (n INT); ALTER TABLE t SWAP WITH u; ALTER TABLE u SWAP WITH t",
            [(2, 2), (3, 3)],
        ),
        ("DROP SINK s; DROP TABLE t; CREATE TABLE t (n INT)", []),
    ],
    ids=["delete", "drop sink", "drop column", "swap", "drop table"],
)
def test_a_statement_comes_after_a_sync_that_was_committed_but_not_published(project, statement, rows):
    project.sql(
        f"""{INPUTS} INSERT INTO a VALUES (1, 1); CREATE SINK s INTO t FROM a; FLUSH;
        DELETE FROM a; INSERT INTO a VALUES (2, 2), (3, 3)"""
    )
    project.weir("sql", "FLUSH", status=-signal.SIGABRT, WEIR_FAULT="view-committed:1:kill")
    assert project.rows("t") == [(1, 1)]
    assert after(project, statement) == rows


def test_a_table_whose_files_were_deleted_is_filled_again(project):
    rows = after(project, f"{INPUTS}{SHARED} INSERT INTO a VALUES (1, 1); INSERT INTO b VALUES (2, 2, 2)")
    shutil.rmtree(project.table("t"))
    assert after(project, "INSERT INTO t VALUES (3, 3, 3)") == [*rows, (3, 3, 3)]


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""], ids=["keyed", "keyless"])
def test_a_long_rebuild_resumes_after_kills_and_takes_in_what_changed_meanwhile(project, key):
    inserts = "".join(
        f"INSERT INTO a SELECT value, 1 FROM range({n}, {n + 3000});" for n in range(0, 12000, 3000)
    )
    before = after(
        project,
        f"""{INPUTS} CREATE TABLE t (id INT {key}, x INT) WITH 'flow.syncIntervalMs' = '0'; {inserts}
        CREATE SINK s INTO t AS SELECT * FROM a WHERE id % 2 = 0""",
    )
    project.sql("ALTER SINK s AS SELECT id, -x AS x FROM a WHERE id % 4 > 0")
    for change in ("", "DELETE FROM a WHERE id % 1000 = 1;"):
        project.weir("sql", f"{change} FLUSH", status=-signal.SIGABRT, WEIR_FAULT="view-loading:2:kill")
        assert project.rows("t") == before
    rows = after(project, "UPDATE a SET x = 2 WHERE id % 1000 = 2")
    assert rows == [(id, -2 if id % 1000 == 2 else -1) for id in range(12000) if id % 4 and id % 1000 != 1]


def test_columns_and_sinks_come_and_go_while_rows_arrive(project):
    project.sql(f"{INPUTS} CREATE SINK sa INTO t FROM a WITH (primary_key = 'id')")

    def write():
        with project.connect() as connection:
            for number in range(30):
                connection.execute("INSERT OR REPLACE INTO a VALUES (%s, %s)", [number % 10, number])

    with project.running() as server, project.connect() as connection, ThreadPoolExecutor() as pool:
        writing = pool.submit(write)
        for factor in (2, 3):
            connection.execute(
                f"""ALTER TABLE t ADD note; ALTER TABLE a ADD note; UPDATE t SET note = 'n';
                CREATE SINK more INTO t AS SELECT id, x * {factor} AS y FROM a;
                ALTER TABLE t DROP note; ALTER TABLE a DROP note"""
            )
            if factor == 2:
                connection.execute("DROP SINK more; ALTER TABLE t DROP y")
        writing.result()
        connection.execute("FLUSH")
        assert "error" not in server.log and "warning" not in server.log
    assert project.rows("t") == [(id, id + 20, 3 * (id + 20)) for id in range(10)]
    assert notes(project, "sa") == ["built"]


def test_zero_is_one_key_whatever_its_sign(project):
    project.sql(
        """CREATE TABLE a (k DOUBLE, x INT); INSERT INTO a VALUES ('0', 1), ('-0', 2);
        CREATE SINK s INTO t FROM a WITH (primary_key = 'k'); FLUSH"""
    )
    assert after(project, "DELETE FROM a WHERE x = 2") == [(0, 1)]
