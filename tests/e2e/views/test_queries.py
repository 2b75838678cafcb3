"""What a view's query may have, what it may read, and what becomes of the rows that it fails on."""

import json
import math
import shutil
from collections import Counter
from decimal import Decimal

import psycopg
import pytest
from deltalake import DeltaTable

from harness import delta_log, judge
from harness.flows import SYNC_PER_FILE, delete, flow, insert, send, source, truncate, update
from harness.project import wait_until

NUMBERS = "CREATE TABLE a (id BIGINT PRIMARY KEY, k TEXT, v BIGINT, f DOUBLE);"
REBUILT = "is being rebuilt"


def views(**queries):
    return "".join(f"CREATE MATERIALIZED VIEW {name} AS {query};" for name, query in queries.items())


def flush(project, statements=""):
    """Runs the statements, and lets the views follow them without a rebuild."""
    assert REBUILT not in project.weir("sql", f"{statements}; FLUSH".lstrip(";")).stderr


def shown(project, name):
    (row,) = (it for it in project.sql("SHOW MATERIALIZED VIEWS") if it["name"] == name)
    return row


def held(project, name):
    """The values of each record in a view's quarantine."""
    records = project.rows(f"quarantine.{name}", "SELECT record FROM t WHERE state = 'held' ORDER BY record")
    return [tuple(json.loads(record).values()) for (record,) in records]


REFUSED = {
    "SELECT now() AS x FROM a": "now()",
    "SELECT id FROM a WHERE k::DATE > current_date": "current_date",
    "SELECT k FROM a GROUP BY k HAVING max(k)::TIMESTAMP < current_timestamp": "current_timestamp",
    "SELECT a.id FROM a JOIN a b ON a.id = b.v AND random() < 0.5": "random()",
    "WITH w AS (SELECT uuid() AS x FROM a) SELECT count(x) FROM w": "uuid()",
    "SELECT id FROM a ORDER BY id": "ORDER BY",
    "SELECT id FROM (SELECT id FROM a LIMIT 3)": "LIMIT",
    "SELECT (SELECT max(id) FROM a) AS x FROM a": "scalar subquery",
    "SELECT id FROM a WHERE id IN (SELECT v FROM a)": "IN with a subquery",
    "SELECT id FROM a WHERE NOT EXISTS (SELECT 1 FROM a)": "EXISTS",
    "SELECT k, count(*) FROM a GROUP BY ROLLUP (k)": "ROLLUP",
    "SELECT rank() OVER (ORDER BY id) AS r FROM a": "rank()",
    "SELECT sum(v) OVER (PARTITION BY k) AS r FROM a": "sum()",
    "SELECT ROW_NUMBER() OVER (ORDER BY id) AS n FROM a": "ROW_NUMBER() without a filter",
    "SELECT id FROM a QUALIFY ROW_NUMBER() OVER (ORDER BY id) > 3": "ROW_NUMBER() without a filter",
    "SELECT id FROM a QUALIFY ROW_NUMBER() OVER (ORDER BY id) <= 10001": "up to 10000",
    "SELECT DISTINCT ON (k) id FROM a": "DISTINCT ON",
    "SELECT id FROM a EXCEPT SELECT v FROM a": "EXCEPT",
    "SELECT id FROM a INTERSECT SELECT v FROM a": "INTERSECT",
    "SELECT a.id FROM a, a b": "CROSS JOIN",
    "SELECT a.id FROM a JOIN a b ON a.id < b.id": "without an equality",
    "WITH RECURSIVE r AS (SELECT id FROM a UNION ALL SELECT id + 1 FROM r) SELECT * FROM r": "RECURSIVE",
    "SELECT median(v) FROM a": "median()",
    "SELECT string_agg(k, ',') FROM a": "string_agg()",
    "SELECT * FROM generate_series(1, 3)": "generate_series()",
    "SELECT id, id FROM a": "`id`",
    "SELECT * FROM nowhere": "`nowhere`",
    "SELECT nothing FROM a": "`nothing`",
    "SELECT * FROM v": "`v`",
    "SELECT FROM a": "column",
}


def test_what_cannot_be_kept_up_to_date_is_refused_by_name(project):
    project.sql(NUMBERS)
    with project.running(), project.connect() as connection:
        for query, name in REFUSED.items():
            with pytest.raises(psycopg.Error) as refusal:
                connection.execute(f"CREATE MATERIALIZED VIEW v AS {query}")
            assert name in refusal.value.diag.message_primary.removeprefix("materialized view `v`"), query
        assert connection.execute("SHOW MATERIALIZED VIEWS").fetchall() == []
    assert not project.table("v").exists()


def test_the_table_has_just_the_columns_of_the_query_under_their_names(project):
    query = """SELECT k AS "The Key", count(*), sum(v::INT), avg(v), sum(f::DECIMAL(9,2)) AS "Total", 1 + 1
        FROM a GROUP BY k"""
    flush(project, NUMBERS + views(v=query))
    assert list(judge.columns(project.table("v")).items()) == [
        ("The Key", "VARCHAR"),
        ("count", "BIGINT"),
        ("sum", "BIGINT"),
        ("avg", "DOUBLE"),
        ("Total", "DECIMAL(19,2)"),
        ("column6", "BIGINT"),
    ]


def test_a_group_that_empties_goes_and_an_aggregate_over_nothing_is_one_row(project):
    calls = "count(*) AS n, count(DISTINCT v) AS m, sum(v) AS s, avg(f) AS mean, min(v) AS lo, max(v) AS hi"
    defined = views(
        grouped=f"SELECT k, {calls} FROM a GROUP BY k",
        overall=f"SELECT {calls} FROM a",
        many="SELECT count(*) AS n FROM a HAVING count(*) > 2",
    )
    nothing = (0, 0, None, None, None, None)

    def results():
        return [project.rows(name) for name in ("grouped", "overall", "many")]

    flush(project, NUMBERS + defined)
    assert results() == [[], [nothing], []]
    flush(
        project, "INSERT INTO a VALUES (1, 'x', 1, 1), (2, 'x', 9, 2), (3, 'x', 9, 3), (4, NULL, NULL, NULL)"
    )
    assert results() == [[("x", 3, 2, 19, 2, 1, 9), (None, 1, *nothing[1:])], [(4, 2, 19, 2, 1, 9)], [(4,)]]
    flush(project, "DELETE FROM a WHERE id <> 2")
    assert results() == [[("x", 1, 1, 9, 2, 9, 9)], [(1, 1, 9, 2, 9, 9)], []]
    flush(project, "TRUNCATE TABLE a")
    assert results() == [[], [nothing], []]


def test_a_float_that_is_taken_back_leaves_no_trace_in_the_sum(project):
    small, huge = [0.1, 0.2, 0.3, 1e-300], ["1e300", "1.7e308", "1.7e308", "inf", "-inf", "NaN"]
    rows = ", ".join(f"({number}, '{value}'::DOUBLE)" for number, value in enumerate(small + huge))
    flush(project, NUMBERS + views(v="SELECT sum(f), avg(f) FROM a") + f"INSERT INTO a (id, f) VALUES {rows}")
    assert all(map(math.isnan, project.rows("v")[0]))
    for rest, total in [(8, math.inf), (6, 1e300 + 1.7e308), (4, math.fsum(small))]:
        flush(project, f"DELETE FROM a WHERE id >= {rest}")
        assert project.rows("v") == [(total, total / rest)]
    flush(project, "DELETE FROM a WHERE id < 3")
    assert project.rows("v") == [(1e-300, 1e-300)]


def test_zeros_of_either_sign_are_one_key_and_so_are_nans(project):
    defined = views(
        grouped="SELECT count(*) AS n FROM a GROUP BY f",
        counted="SELECT count(DISTINCT f) AS n FROM a",
        joined="SELECT count(*) AS n FROM a JOIN a b ON a.f = b.f",
    )
    rows = ", ".join(f"({at}, '{value}'::DOUBLE)" for at, value in enumerate(["0", "-0.0", "NaN", "NaN"]))
    flush(project, NUMBERS + defined + f"INSERT INTO a (id, f) VALUES {rows}")
    assert [project.rows(it) for it in ("grouped", "counted", "joined")] == [[(2,), (2,)], [(2,)], [(8,)]]


def test_an_outer_join_with_using_has_the_key_of_either_side(project):
    tables = (
        "CREATE TABLE a (k INT); CREATE TABLE b (k INT); INSERT INTO a VALUES (1); INSERT INTO b VALUES (2);"
    )
    both, right = "SELECT k FROM a FULL JOIN b USING (k)", "SELECT * FROM a RIGHT JOIN b USING (k)"
    flush(project, tables + views(either=both, second=right))
    assert (project.rows("either"), project.rows("second")) == ([(1,), (2,)], [(2,)])


def test_a_row_that_fails_is_in_the_quarantine_for_as_long_as_it_is_in_the_input(project):
    defined = views(
        parsed="SELECT k::INT AS n FROM a",
        divided="SELECT count(*) AS n, sum(12 / v) AS total FROM a",
        joined="SELECT a.id, b.id AS other FROM a JOIN a b ON a.k = b.k AND a.id < b.id AND 6 / a.v < b.id",
    )
    rows = "(1, '1', 3), (2, 'x', 0), (3, 'x', 4), (4, NULL, NULL)"
    flush(project, NUMBERS + defined + f"INSERT INTO a (id, k, v) VALUES {rows}")
    assert (project.rows("parsed"), held(project, "parsed")) == ([(1,), (None,)], [("x",), ("x",)])
    assert (project.rows("divided"), held(project, "divided")) == ([(3, 7)], [(0,)])
    assert (project.rows("joined"), len(held(project, "joined"))) == ([], 1)
    assert "zero" in project.rows("quarantine.divided", "SELECT reason FROM t")[0][0]
    assert (shown(project, "parsed")["state"], shown(project, "parsed")["quarantined"]) == ("RUNNING", 2)

    shutil.rmtree(project.folder / ".weir")
    flush(project, "UPDATE a SET v = 6 WHERE id = 2")
    assert (project.rows("divided"), held(project, "divided")) == ([(4, 9)], [])
    assert (project.rows("joined"), held(project, "joined")) == ([(2, 3)], [])
    flush(project, "DELETE FROM a WHERE id = 3")
    assert held(project, "parsed") == [("x",)]
    project.sql("ALTER MATERIALIZED VIEW parsed AS SELECT try_cast(k AS INT) AS n FROM a; FLUSH")
    assert (project.rows("parsed"), held(project, "parsed")) == ([(1,), (None,), (None,)], [])


def test_a_row_that_the_query_guards_against_does_not_fail(project):
    queries = {
        "anded": "SELECT id FROM a WHERE v <> 0 AND 6 / v > 1",
        "cased": "SELECT id FROM a WHERE CASE WHEN v <> 0 THEN 6 / v END > 1",
        "nested": "SELECT id FROM (SELECT * FROM a WHERE v <> 0) WHERE 6 / v > 1",
        "computed": "SELECT id FROM (SELECT id, 6 / v AS x FROM a WHERE v <> 0) WHERE x > 1",
        "filtered": "SELECT max(3 / v) FILTER (WHERE v <> 0) AS id FROM a",
    }
    flush(
        project, NUMBERS + views(**queries) + "INSERT INTO a (id, k, v) VALUES (1, 'good', 3), (2, 'bad', 0)"
    )
    results = {name: (project.rows(name), held(project, name)) for name in queries}
    assert results == dict.fromkeys(queries, ([(1,)], []))


def test_a_sum_that_overflows_is_in_the_quarantine_until_it_fits_again(project):
    most, digits = 2**63 - 1, 10**38 - 1
    defined = views(
        whole="SELECT k, sum(v) AS total FROM a GROUP BY k",
        wide="SELECT k, sum(d) AS total FROM a GROUP BY k",
        added="SELECT id, v + 1 AS next FROM a",
    )
    rows = f"(1, 'big', {most}, '{digits}'), (2, 'big', 5, '5'), (3, 'small', 1, '1')"
    table = "CREATE TABLE a (id BIGINT PRIMARY KEY, k TEXT, v BIGINT, d DECIMAL(38,0));"
    flush(project, table + defined + f"INSERT INTO a VALUES {rows}")
    for name in ("whole", "wide"):
        assert (project.rows(name), [it[0] for it in held(project, name)]) == ([("small", 1)], ["big"])
    assert (project.rows("added"), held(project, "added")) == ([(2, 6), (3, 2)], [(1, most)])
    flush(project, "INSERT INTO a VALUES (4, 'big', -6, -6)")
    assert (project.rows("whole"), held(project, "whole")) == ([("big", most - 1), ("small", 1)], [])
    assert (project.rows("wide"), held(project, "wide")) == ([("big", digits - 1), ("small", 1)], [])


def test_nested_values_pass_every_operator_and_are_taken_back(project):
    queries = {
        "copied": "SELECT l, s, m, b FROM a",
        "grouped": "SELECT l, s, count(*) AS n, max(b) AS b FROM a GROUP BY l, s",
        "joined": "SELECT x.m, y.l, y.s FROM a x LEFT JOIN a y ON x.s['n'] = y.id",
        "first": "SELECT id, l, s, m FROM a QUALIFY ROW_NUMBER() OVER (PARTITION BY l ORDER BY id) = 1",
        "flat": "SELECT e, count(*) AS n FROM (SELECT unnest(l) AS e FROM a) GROUP BY e",
    }
    columns = "id BIGINT PRIMARY KEY, l BIGINT[], s STRUCT<n BIGINT, t TEXT[]>, m MAP<TEXT,BIGINT>, b BYTEA"
    rows = [
        "(1, [1, NULL, 1], {n: 2, t: ['a']}, MAP {'x': 1, 'y': 2}, 'ab'::BYTEA)",
        "(2, [], {n: NULL, t: []}, MAP {'x': NULL}, ''::BYTEA)",
        "(3, NULL, NULL, NULL, NULL)",
    ]
    for statements in [
        f"CREATE TABLE a ({columns});"
        + views(**queries)
        + ";".join(f"INSERT INTO a VALUES {it}" for it in rows),
        "INSERT INTO a SELECT id + 3, l, s, m, b FROM a",
        "DELETE FROM a WHERE id IN (1, 3, 5)",
    ]:
        flush(project, statements)
        for name, query in queries.items():
            expected = project.rows("a", f", a AS (FROM t) {query}")
            assert Counter(map(str, project.rows(name, "FROM t"))) == Counter(map(str, expected)), query


def test_a_view_calls_a_plugin_and_is_rebuilt_when_that_is_replaced(project):
    project.add_plugins("shout")
    defined = views(loud="SELECT shout(k) AS k, count(*) AS n FROM a GROUP BY 1", plain="SELECT k FROM a")
    flush(project, NUMBERS + defined + "INSERT INTO a (id, k) VALUES (1, 'ab'), (2, 'aB'), (3, 'c')")
    flush(project, "DELETE FROM a WHERE id = 3")
    assert project.rows("loud") == [("AB", 2)]

    # The same code with another hash, by a custom section.
    module = (project.folder / "plugins/shout.wasm").read_bytes()
    project.write("plugins/shout.wasm", module + b"\0\3\2ed")
    said = project.run_once().stderr
    assert f"`loud` {REBUILT}" in said and f"`plain` {REBUILT}" not in said
    (project.folder / "plugins/shout.wasm").unlink()
    assert "loud" in project.weir("sql", "DROP PLUGIN shout", status=1).stderr
    flush(project, "DELETE FROM a WHERE id = 1")
    assert project.rows("loud") == [("AB", 1)]


def test_views_share_a_source_of_files_whose_bad_lines_are_quarantined(project):
    defined = views(total="SELECT count(*) AS n, sum(v) AS v FROM inbox", listed="SELECT * FROM inbox")
    project.define(source("v BIGINT") + defined)
    send(project, {"v": 1}, {"v": 1}, {"v": "many"}, "{")
    project.run_once()
    send(project, {"v": 5})
    project.run_once()
    assert (project.rows("total"), project.rows("listed")) == ([(3, 7)], [(1,), (1,), (5,)])
    assert project.sql('SELECT count(*) AS n FROM quarantine."source:inbox"') == [{"n": 2}]


def test_a_source_of_changes_needs_a_key_and_then_takes_rows_back(project):
    view = views(v="SELECT k, sum(v) AS v FROM inbox GROUP BY k")
    send(project, insert(id=1, k="a", v=1), insert(id=2, k="a", v=2), insert(id=3, k="b", v=4))
    project.define(source("id BIGINT, k TEXT, v BIGINT", "debezium-json") + view)
    assert "PRIMARY KEY" in project.run_once(status=1).stderr
    project.define(source("id BIGINT PRIMARY KEY, k TEXT, v BIGINT", "debezium-json") + view)
    for events, expected in [
        ([update(id=1, k="c", v=8), delete(id=3)], [("a", 2), ("c", 8)]),
        ([update(before={"id": 2}, id=1, k="a", v=3), delete(id=99)], [("a", 3)]),
        ([truncate(), insert(id=5, k=None, v=0)], [(None, 0)]),
    ]:
        send(project, *events)
        project.run_once()
        assert project.rows("v") == expected


def test_a_view_waits_for_a_source_whose_columns_are_inferred(project):
    (project.folder / "inbox").mkdir()
    project.define(source("") + views(v="SELECT * FROM inbox", above="SELECT sum(x) AS x FROM v"))
    project.run_once()
    assert shown(project, "v")["state"] == "WAITING"
    send(project, {"x": 1})
    project.run_once()
    send(project, {"x": 2, "later": "a"})
    project.run_once()
    assert (project.rows("v"), project.rows("above")) == ([(1,), (2,)], [(3,)])


def test_a_column_that_widens_rebuilds_the_views_that_read_it(project):
    defined = views(total="SELECT sum(v) AS v FROM items", above="SELECT v * 2 AS v FROM total")
    project.define(source("") + flow() + defined + views(ids="SELECT id FROM items"))
    send(project, {"id": 1, "v": 1})
    project.run_once()
    with project.running() as server:
        project.address()
        send(project, {"id": 2, "v": 0.25})
        wait_until(lambda: project.rows("above") == [(Decimal("2.5"),)], "the views have the fraction")
        wait_until(lambda: project.rows("ids") == [(1,), (2,)], "the other view has the row")
        assert f"`total` {REBUILT}" in server.log and f"`ids` {REBUILT}" not in server.log


@pytest.mark.parametrize("table_type", ["MERGE_ON_READ", "COPY_ON_WRITE"])
def test_a_view_follows_a_partitioned_table_through_its_rewrites(project, table_type):
    clauses = f"TABLE_TYPE = '{table_type}' PARTITION_KEY_FIELDS = ('k')"
    view = views(v="SELECT k, count(*) AS n, max(id) AS hi FROM items GROUP BY k")
    project.define(source("id BIGINT PRIMARY KEY, k TEXT", "debezium-json") + flow(clauses) + view)
    send(project, *(insert(id=number, k=["a/b", None][number % 2]) for number in range(6)))
    project.run_once()
    send(project, update(id=5, k="c"), delete(id=4))
    assert REBUILT not in project.run_once().stderr
    assert project.rows("v") == [("a/b", 2, 2), ("c", 1, 5), (None, 2, 3)]


def test_compaction_is_no_change(project):
    project.define(
        source("id BIGINT PRIMARY KEY") + flow(options=SYNC_PER_FILE) + views(v="SELECT * FROM items")
    )
    for files in (range(4), range(4, 24)):
        for number in files:
            send(project, {"id": number})
        project.run_once()
    assert len(delta_log.live_files(project.table("items"))) < 20
    assert shown(project, "v")["read"] == 24

    send(project, {"id": 24})
    project.run_once()
    commits = len(delta_log.commits(project.table("v")))
    assert DeltaTable(project.table("items")).optimize.compact()["numFilesRemoved"] > 1
    flush(project)
    assert (shown(project, "v")["read"], len(delta_log.commits(project.table("v")))) == (25, commits)
    assert project.rows("v") == [(number,) for number in range(25)]


def test_vacuum_waits_for_a_view_that_lags(project):
    options = SYNC_PER_FILE | {"flow.retention": "0 seconds"}
    view = "SELECT sum(v) AS v FROM items WITH 'flow.syncIntervalMs' = 600000"
    items = flow("TABLE_TYPE = 'COPY_ON_WRITE'", options)
    project.define(source("id BIGINT PRIMARY KEY, v BIGINT") + items + views(v=view))
    send(project, {"id": 1, "v": 1}, {"id": 2, "v": 100})
    with project.running() as server:
        wait_until(lambda: project.rows("v"), "the view is built")
        (first,) = project.table("items").glob("*.parquet")
        for value in range(2, 8):
            send(project, {"id": 1, "v": value})
        wait_until(
            lambda: project.sql("SELECT min(v) AS v FROM items") == [{"v": 7}], "the table has moved on"
        )
        assert project.rows("v") == [(101,)] and first.exists()
        assert server.stop() == 0
    assert REBUILT not in project.run_once().stderr
    assert project.rows("v") == [(107,)]
    project.run_once()
    assert not first.exists()


def test_a_key_that_is_purged_leaves_the_views(project):
    defined = views(
        v="SELECT a.id, b.name FROM items a JOIN items b USING (id)", above="SELECT max(name) FROM v"
    )
    project.define(source("id BIGINT PRIMARY KEY, name TEXT") + flow() + defined)
    send(project, {"id": 1, "name": "kept"}, {"id": 2, "name": "secret"})
    project.run_once()
    project.sql("PURGE items KEY (2); FLUSH")
    assert (project.rows("v"), project.rows("above")) == ([(1, "kept")], [("kept",)])
    send(project, {"id": 1, "name": "new"})
    project.run_once()
    assert (project.rows("v"), project.rows("above")) == ([(1, "new")], [("new",)])


def test_a_view_whose_table_is_deleted_is_filled_again_and_those_above_follow(project):
    defined = views(v="SELECT k, count(*) AS n FROM a GROUP BY k", above="SELECT sum(n) AS n FROM v")
    flush(project, NUMBERS + defined + "INSERT INTO a (id, k) VALUES (1, 'x'), (2, 'y')")
    shutil.rmtree(project.table("v"))
    project.sql("INSERT INTO a (id, k) VALUES (3, 'x')")
    with project.running(), project.connect() as connection:
        connection.execute("FLUSH")
        assert (project.rows("v"), project.rows("above")) == ([("x", 2), ("y", 1)], [(3,)])
        project.table("v").rename(project.folder.parent / "deleted")
        connection.execute("DELETE FROM a WHERE id = 2")
        wait_until(lambda: project.rows("above") == [(2,)], "the view above follows")
        assert project.rows("v") == [("x", 2)]
