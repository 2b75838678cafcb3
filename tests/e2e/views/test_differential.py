"""Whatever the query, the changes, the restarts and the alters, a view equals its query's batch answer."""

import os
import random
import shutil
import signal
import time
from collections import Counter

import duckdb
import psycopg
import pytest

from harness.flows import delete, flow, send, source, truncate, update
from harness.project import wait_until
from harness.random_queries import TYPES, Column, Queries, Relation, literal, random_row

SEEDS = int(os.environ.get("WEIR_TEST_SEEDS", 1))
KINDS = {"k": "int", "v": "int", "s": "text", "d": "decimal", "f": "float", "b": "bool", "t": "time"}
COLUMNS = [Column("id", "int"), *(Column(*it) for it in KINDS.items())]
DECLARED = ", ".join(f"{name} {'INT' if name == 'k' else TYPES[kind]}" for name, kind in COLUMNS)
NAMES = ", ".join(name for name, _ in COLUMNS)
# `keyed` and `loose` take statements. `inbox` is a source of changes, and `items` is a flow's table of it.
TABLES = [Relation(name, COLUMNS, 16) for name in ("keyed", "keyed", "loose", "loose", "inbox", "items")]
KEYS = 16


class World:
    """Inputs that change at random, and views over them."""

    def __init__(self, project, seed):
        self.project, self.chance, self.events, self.views = project, random.Random(seed), {}, {}
        self.duck = duckdb.connect(config={"threads": 1})
        self.duck.execute("CREATE MACRO date_bin(step, moment) AS time_bucket(step, moment)")
        tables = f"CREATE TABLE keyed ({DECLARED}, PRIMARY KEY (id)); CREATE TABLE loose ({DECLARED});"
        self.duck.execute(f"{tables} CREATE TABLE inbox ({DECLARED}, PRIMARY KEY (id))")
        self.duck.execute("CREATE VIEW items AS FROM inbox")
        (project.folder / "inbox").mkdir()
        project.sql(
            tables
            + source(f"{DECLARED}, PRIMARY KEY (id)", "debezium-json").replace(
                ";", ", 'decimals' = 'string';"
            )
            + flow(options={"flow.syncIntervalMs": 0, "source.pollIntervalMs": 50})
            + "CREATE MATERIALIZED VIEW mirror AS SELECT * FROM inbox"
        )

    def row(self, key):
        return random_row(self.chance, COLUMNS) | {"id": key}

    @staticmethod
    def values(rows):
        listed = (", ".join(literal(row[name], kind) for name, kind in COLUMNS) for row in rows)
        return ", ".join(f"({it})" for it in listed)

    def additions(self, table):
        keys = self.chance.sample(range(KEYS), self.chance.randint(3, 9))
        rows = [self.row(key) for key in keys]
        if table == "keyed":
            return f"INSERT OR REPLACE INTO keyed VALUES {self.values(rows)}"
        return f"INSERT INTO loose VALUES {self.values([*rows, *self.chance.choices(rows, k=3)])}"

    def statement(self, table):
        name, kind = self.chance.choice(COLUMNS[1:])
        value, dice = literal(self.row(0)[name], kind), self.chance.random()
        some = f"id % 4 = {self.chance.randrange(4)}"
        (rows, extreme) = self.duck.execute(
            f"SELECT count(*), {self.chance.choice(['min', 'max'])}({name})::TEXT FROM {table}"
        ).fetchone()
        if dice < 0.35 and rows < 20 or extreme is None:
            return self.additions(table)
        if dice < 0.6:
            return f"UPDATE {table} SET {name} = {value} WHERE {some}"
        if dice < 0.8:
            return f"DELETE FROM {table} WHERE {name} = CAST('{extreme}' AS {TYPES[kind]})"
        return f"DELETE FROM {table} WHERE {some} OR {name} IS NULL"

    def send_events(self, empties=False):
        events = []
        for key in self.chance.choices(range(KEYS), k=self.chance.randint(4, 14)):
            self.duck.execute(f"DELETE FROM inbox WHERE id = {key}")
            if self.chance.random() < 0.25:
                events.append(delete(id=key))
            else:
                events.append(update(**(row := self.row(key))))
                self.duck.execute(f"INSERT INTO inbox VALUES {self.values([row])}")
        if empties:
            events.append(truncate())
            self.duck.execute("DELETE FROM inbox")
        send(self.project, *events)

    def change(self, run, empties=()):
        """`run` takes a statement. The inputs in `empties` lose all their rows."""
        self.send_events("inbox" in empties)
        for table in ["keyed", "loose", *self.chance.choices(["keyed", "loose"], k=3)]:
            statement = f"DELETE FROM {table}" if table in empties else self.statement(table)
            self.duck.execute(statement)
            run(statement)

    def draw(self, name):
        """A query for a new view or a present one. It may read the views that were made before."""
        earlier = list(self.views)[: list(self.views).index(name)] if name in self.views else self.views
        views = [Relation(it, self.views[it].columns, self.views[it].rows) for it in earlier]
        queries = Queries(self.chance, TABLES + [it for it in views if it.rows < 200][-4:])
        kinds = self.views[name].kinds if name in self.views else None
        self.views[name] = queries.query(self.chance.choice([0, 1, 1, 2]), kinds)
        return self.views[name].sql

    def catch_up(self, connection):
        expected = self.duck.execute("FROM inbox ORDER BY ALL").fetchall()
        for table in ("mirror", "items"):
            wait_until(
                lambda table=table: (
                    self.project.rows(table, f"SELECT {NAMES} FROM t ORDER BY ALL") == expected
                ),
                f"{table} has the events",
            )
        connection.execute("FLUSH")

    def check(self, name, query, expected):
        actual, expected = Counter(self.project.rows(name, "FROM t")), Counter(expected)
        assert actual == expected, f"{name} has {actual - expected} and lacks {expected - actual}: {query}"
        assert self.project.rows(f"quarantine.{name}") == [], query


def compare_with_batch(world, connection):
    world.catch_up(connection)
    for name, query in world.views.items():
        try:
            expected = connection.execute(query.sql).fetchall()
        except psycopg.Error:
            # DataFusion cannot run some windows, such as those whose order repeats their partition.
            assert "ROW_NUMBER" in query.sql
            for other, own in world.views.items():
                world.duck.execute(f"CREATE OR REPLACE VIEW {other} AS {own.sql}")
            expected = world.duck.execute(query.sql).fetchall()
        world.check(name, query.sql, expected)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_views_equal_the_batch_answer(project, seed):
    world = World(project, seed)
    chance = world.chance

    def create(run, number):
        for name in [f"v{len(world.views) + it}" for it in range(number)]:
            options = f"WITH 'flow.syncIntervalMs' = {chance.choice([0, 0, 100])}"
            run(f"CREATE MATERIALIZED VIEW {name} AS {world.draw(name)} {options}")

    def alter(run):
        for name in chance.sample(list(world.views), 2):
            run(f"ALTER MATERIALIZED VIEW {name} AS {world.draw(name)}")

    for life in range(3):
        statements = []
        world.change(statements.append)
        create(statements.append, 2 if life else 7)
        if chance.random() < 0.5:
            alter(statements.append)
        project.sql(";".join(statements))
        if chance.random() < 0.3:
            project.run_once()
        with project.running() as server, project.connect() as connection:
            compare_with_batch(world, connection)
            create(connection.execute, 1)
            for _ in range(2):
                if chance.random() < 0.4:
                    alter(connection.execute)
                world.change(connection.execute, [it.sql for it in TABLES if chance.random() < 0.06])
                compare_with_batch(world, connection)
            if life < 2:
                world.change(connection.execute)
                if chance.random() < 0.5:
                    alter(connection.execute)
                time.sleep(chance.random() * 0.1)
            how = chance.choice([signal.SIGTERM, signal.SIGKILL, signal.SIGKILL])
            assert server.stop(how) == (0 if how == signal.SIGTERM else -how)
            # Either would be mended by a rebuild, which hides the fault.
            assert "panicked" not in server.log and "inconsistent" not in server.log
            assert all("has changed" in it or "have changed" in it for it in rebuilds(server.log))
        if chance.random() < 0.5:
            shutil.rmtree(project.folder / ".weir")


def rebuilds(log):
    return [line for line in log.splitlines() if "is being rebuilt" in line]


FIXED = [
    "SELECT id, k + v AS x, upper(s) AS y, d * 2 AS z FROM keyed WHERE v > 0 OR s IS NULL",
    "SELECT k, s FROM loose",
    "SELECT count(*) AS n, count(v) AS m, sum(d) AS x, avg(v) AS y, min(s) AS lo, max(t) AS hi FROM loose",
    "SELECT k, sum(f) AS x, avg(f) AS y, min(d) AS lo, max(f) AS hi, bool_and(b) AS every, bool_or(b) AS one"
    " FROM inbox GROUP BY k",
    "SELECT s, count(DISTINCT v) AS n, sum(DISTINCT v) AS x, max(v) FILTER (WHERE b) AS hi,"
    " count(*) FILTER (WHERE d > 0) AS m FROM loose GROUP BY s HAVING count(*) > 1",
    "SELECT date_bin(INTERVAL '15 minutes', t) AS quarter, count(*) AS n FROM items GROUP BY 1",
    "SELECT DISTINCT k, b FROM loose UNION ALL (SELECT k, b FROM keyed UNION SELECT k, b FROM inbox)",
    "SELECT a.id, o.id AS other FROM keyed a JOIN keyed o ON a.k = o.v AND a.id < o.id",
    "SELECT a.id, o.s FROM keyed a LEFT JOIN loose o ON a.k = o.k AND o.v > a.v",
    "SELECT a.d, o.id FROM loose a RIGHT JOIN inbox o ON a.s = o.s AND a.b",
    "SELECT coalesce(a.k, o.k) AS k, a.v, o.f FROM loose a FULL JOIN items o ON a.k = o.k",
    "SELECT a.id FROM keyed a LEFT JOIN loose o ON a.id = o.id WHERE o.id IS NULL",
    "SELECT a.id, o.id AS other FROM keyed a, inbox o WHERE a.s IS NOT DISTINCT FROM o.s",
    "WITH most AS (SELECT k, max(v) AS v FROM loose GROUP BY k)"
    " SELECT id, k, v FROM keyed JOIN most USING (k, v)",
    "SELECT n, count(*) AS groups FROM (SELECT k, count(*) AS n FROM loose GROUP BY k) GROUP BY n",
    "SELECT * FROM (SELECT k, id, v, ROW_NUMBER() OVER (PARTITION BY k ORDER BY v DESC NULLS LAST, id) AS n"
    " FROM keyed) WHERE n <= 2",
    "SELECT s, v FROM loose QUALIFY ROW_NUMBER() OVER (ORDER BY s NULLS FIRST, v NULLS LAST) <= 5",
    "SELECT word, count(id) AS n FROM (VALUES (1, 'one'), (5, 'five')) AS w (k, word)"
    " LEFT JOIN keyed USING (k) GROUP BY word",
    "SELECT fixed1.s, count(*) AS n, max(hi) AS hi FROM fixed1 JOIN fixed3 USING (k) GROUP BY fixed1.s",
]


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_fixed_set_of_views_equals_duckdb(project, seed):
    world, views = World(project, seed), {f"fixed{number}": query for number, query in enumerate(FIXED)}
    statements = [f"CREATE MATERIALIZED VIEW {name} AS {query}" for name, query in views.items()]
    world.duck.execute(";".join(statements).replace("MATERIALIZED ", ""))
    for empties in [(), (), (), ("keyed", "loose", "inbox"), ()]:
        world.change(statements.append, empties)
        project.sql(";".join(statements))
        statements.clear()
        assert rebuilds(project.run_once().stderr) == []
        for name, query in views.items():
            world.check(name, query, world.duck.execute(f"FROM {name}").fetchall())
