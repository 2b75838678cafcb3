"""EXPLAIN ALTER changes nothing, and tells what the ALTER then does."""

import json
from collections import Counter

import pytest

from e2e.operating.common import APPEND, CHECKED, EVENTS, POSITIVE, quick_flow, refusal, serving
from harness import judge
from harness.flows import delete, insert, plugin, send, update

JOURNAL = "JOURNAL_ENABLED = 'true'"
BACKFILL = "WITH 'backfill' = 'true'"
STAGES = f"""{POSITIVE}
CREATE TRANSFORMATION odd AS SELECT * FROM input WHERE id % 2 = 1;
CREATE TRANSFORMATION capped AS
  SELECT id, CASE WHEN id % 7 = 0 THEN 0 ELSE least(v, 30) END AS v, 'x' AS tag FROM input WHERE id % 5 <> 0;
"""
CAP = f"ALTER FLOW items SET TRANSFORMATIONS = ('capped') {BACKFILL}"
PEOPLE = """CREATE TABLE people (id BIGINT PRIMARY KEY, town TEXT, age INT, code TEXT);
INSERT INTO people VALUES (1, 'Bern', 30, '1'), (2, 'Bern', 17, 'x'), (3, 'Oslo', 16, '3'),
  (4, 'Rome', 80, '4'), (5, NULL, 20, 'y'), (6, 'Rome', 80, '4');
"""
TOWNS = "SELECT town, count(*) AS n FROM people WHERE age >= 18 GROUP BY town"


def contents(project):
    return {path: path.read_bytes() for path in project.lake.rglob("*") if path.is_file()}


def explain(project, statement):
    """The lines of the answer, which must leave the lake as it was and no scratch folder."""
    before = contents(project)
    lines = project.sql(f"EXPLAIN {statement}")
    assert contents(project) == before and not list(project.folder.glob(".weir/scratch/*"))
    return lines


def details(lines, change):
    return sorted(it["detail"] for it in lines if it["change"] == change)


def affected(lines):
    return sorted((it["change"], it["object"]) for it in lines if it["change"].endswith("affected"))


def figures(lines, table):
    """The numbers of rows added, removed and changed."""
    found = {it["change"]: it["rows"] for it in lines if it["object"] == f"public.{table}"}
    return tuple(found[f"rows {it}"] for it in ("added", "removed", "changed"))


def rejected(lines):
    return sum(it["rows"] for it in lines if it["change"] == "rows quarantined")


def carry_out(project, statement, table, columns, keyed=True):
    """The rows that it adds, removes and changes. A key is the first of `columns`."""
    before = Counter(project.rows(table, f"SELECT {columns} FROM t"))
    project.sql(statement)
    project.run_once()
    after = Counter(project.rows(table, f"SELECT {columns} FROM t"))
    come, gone = after - before, before - after
    changed = len({it[0] for it in come} & {it[0] for it in gone}) if keyed else 0
    return come.total() - changed, gone.total() - changed, changed


def held(project, name="items"):
    return len(project.rows(f"quarantine.{name}", "SELECT 1 FROM t WHERE state = 'held'"))


def load_items(project, clauses="", options=None, also=""):
    project.define(EVENTS + STAGES + quick_flow(f"{CHECKED} {clauses}", options) + also)
    file = send(project, *(insert(id=key, v=key) for key in range(1, 61)), delete(id=1), update(id=3, v=-3))
    project.run_once()
    return file


@pytest.mark.parametrize("journal", [JOURNAL, ""], ids=["journal", "source"])
def test_a_backfill_is_explained_with_its_numbers_samples_and_readers(project, journal):
    readers = """CREATE MATERIALIZED VIEW total AS SELECT sum(v) AS v FROM items;
        CREATE MATERIALIZED VIEW above AS SELECT v + 1 AS v FROM total;
        CREATE MATERIALIZED VIEW apart AS SELECT 1 AS one;
        CREATE SINK copy AS SELECT id FROM items;"""
    load_items(project, f"TRANSFORMATIONS = ('odd') {journal}", also=readers)
    lines = explain(project, CAP)
    old = dict(project.rows("items"))

    assert figures(lines, "items") == carry_out(project, CAP, "items", "id, v") == (20, 9, 11)
    assert rejected(lines) == held(project) == 8
    assert details(lines, "column added") == ["tag TEXT"]
    assert affected(lines) == [
        ("sink affected", "copy"),
        ("view affected", "above"),
        ("view affected", "total"),
    ]
    new = dict(project.rows("items", "SELECT id, v FROM t"))
    samples = {it: details(lines, f"sample {it}") for it in ("added", "removed", "changed", "quarantined")}
    assert [len(set(it)) for it in samples.values()] == [5] * 4
    assert all(it["id"] in new.keys() - old.keys() for it in map(json.loads, samples["added"]))
    assert all(it["id"] in old.keys() - new.keys() for it in map(json.loads, samples["removed"]))
    for before, after in (map(json.loads, it.split(" -> ")) for it in samples["changed"]):
        assert (before["v"], after["v"]) == (old[before["id"]], new[before["id"]])
    assert all("v > 0" in it for it in samples["quarantined"])


@pytest.mark.parametrize(
    ("clauses", "options", "columns"),
    [
        (f"{APPEND} {JOURNAL}", {}, "id, v, _op"),
        (APPEND, {"flow.deduplicationPolicy": "drop"}, "id, v, _op"),
        (f"PARTITION_KEY_FIELDS = ('v') {JOURNAL}", {"flow.softDeletes": "true"}, "id, v, _deleted"),
    ],
    ids=["append only", "deduplicated", "soft deletes"],
)
def test_the_numbers_hold_for_other_kinds_of_table(project, clauses, options, columns):
    load_items(project, clauses, options)
    assert figures(explain(project, "ALTER FLOW items REBUILD"), "items") == (0, 0, 0)
    lines = explain(project, CAP)
    assert figures(lines, "items") == carry_out(project, CAP, "items", columns, APPEND not in clauses)
    assert rejected(lines) == held(project)


@pytest.mark.parametrize("journal", [JOURNAL, ""], ids=["journal", "source"])
def test_the_same_logic_changes_nothing_but_for_changes_that_wait_in_the_source(project, journal):
    project.add_plugins("running_total")
    more = plugin("TRANSFORMATION", "running_total", key="id", column="v") + quick_flow(name="other")
    more += (
        "CREATE TRANSFORMATION joined AS SELECT o.*, i.v AS w FROM input o LEFT JOIN other i ON i.id = o.id;"
    )
    load_items(project, f"TRANSFORMATIONS = ('running_total', 'joined') {journal}", also=more)
    send(project, insert(id=100, v=100))
    lines = explain(project, "ALTER FLOW items REBUILD")
    assert figures(lines, "items") == (0 if journal else 1, 0, 0)
    assert ["wait in the source" in it for it in details(lines, "note")] == ([] if journal else [True])
    project.run_once()
    assert project.rows("items", "SELECT total, w FROM t WHERE id = 100") == [(100, 100)]


def test_changed_columns_and_a_changed_stored_key_are_compared_by_what_is_shared(project):
    more = """CREATE TRANSFORMATION worded AS SELECT id, CAST(v AS DOUBLE) AS v FROM input;
        CREATE TRANSFORMATION keyless AS SELECT v FROM input;"""
    load_items(project, JOURNAL, also=more)
    lines = explain(project, CAP.replace("capped", "worded"))
    assert (details(lines, "column changed"), figures(lines, "items")) == (["v BIGINT -> DOUBLE"], (0, 0, 0))
    lines = explain(project, CAP.replace("capped", "keyless"))
    assert (details(lines, "column removed"), figures(lines, "items")) == (["id BIGINT"], (0, 0, 0))

    project.sql(CAP.replace("capped", "keyless"))
    project.run_once()
    lines = explain(project, "ALTER FLOW items REBUILD")
    assert figures(lines, "items") == (0, 0, 0)


def test_without_backfill_a_note_says_what_the_figures_are_and_without_history_there_are_none(project):
    file = load_items(project)
    lines = explain(project, "ALTER FLOW items SET VALIDATIONS = ()")
    assert "backfill" in " ".join(details(lines, "note")) and figures(lines, "items") == (0, 0, 1)
    file.unlink()
    (line,) = explain(project, "ALTER FLOW items SET VALIDATIONS = ()")
    assert line["change"] == "note" and "gone or changed" in line["detail"]
    assert "gone or changed" in refusal(project, f"EXPLAIN {CAP}")


@pytest.mark.parametrize("journal", [JOURNAL, ""], ids=["journal", "source"])
def test_what_the_alter_would_refuse_or_fail_on_is_an_error(project, journal):
    more = """CREATE TRANSFORMATION bare AS SELECT id, 1 AS w FROM input;
        CREATE VALIDATION fatal CHECK (v <> 9) ON VIOLATION FAIL;
        CREATE MATERIALIZED VIEW total AS SELECT sum(v) AS v FROM items;
        CREATE MATERIALIZED VIEW above AS SELECT v FROM total;"""
    load_items(project, journal, also=more)
    project.sql("ALTER FLOW items SET VALIDATIONS = ()")
    before = contents(project)
    for statement, expected in [
        (CAP.replace("capped", "bare"), "total"),
        (CAP.replace("capped", "missing"), "missing"),
        (f"ALTER FLOW items SET VALIDATIONS = ('fatal') {BACKFILL}", "fatal"),
        ("ALTER FLOW items SET STATE = PAUSE", "logic or columns"),
        ("ALTER FLOW items SET STATE = CLEAN_AND_RESTART", "logic or columns"),
        ("ALTER MATERIALIZED VIEW total AS SELECT 1 AS one", "above"),
        ("ALTER MATERIALIZED VIEW total AS SELECT random() AS v FROM items", "random"),
    ]:
        assert expected in refusal(project, f"EXPLAIN {statement}")
    assert contents(project) == before and not list(project.folder.glob(".weir/scratch/*"))


def test_a_server_explains_beside_its_running_flow_and_during_a_rebuild(project):
    load_items(project, JOURNAL)
    with serving(project) as server, project.connect() as connection:
        first = connection.execute(f"EXPLAIN {CAP}").fetchall()
        connection.execute("ALTER FLOW items SET STATE = PAUSE")
        connection.execute("ALTER FLOW items REBUILD")
        cursor = connection.execute(f"EXPLAIN {CAP}", prepare=True)
        assert [it.name for it in cursor.description] == ["change", "object", "rows", "detail"]
        assert cursor.fetchall() == first and ("rows changed", "public.items", 21, None) in first
        assert server.stop() == 0 and "rows in its quarantine" not in server.log


def test_a_view_is_explained_by_its_groups_or_else_by_whole_rows(project):
    project.define("")
    project.sql(
        f"""{PEOPLE} CREATE MATERIALIZED VIEW towns AS {TOWNS};
        CREATE MATERIALIZED VIEW above AS SELECT sum(n) AS n FROM towns;
        CREATE MATERIALIZED VIEW ages AS SELECT age, code FROM people WHERE age > 16; FLUSH"""
    )
    younger = "ALTER MATERIALIZED VIEW towns AS " + TOWNS.replace(">= 18", "IN (16, 17, 30, 80)")
    lines = explain(project, younger)
    assert figures(lines, "towns") == carry_out(project, younger, "towns", "town, n") == (1, 1, 1)
    assert details(lines, "sample changed") == ['{"town":"Bern","n":1} -> {"town":"Bern","n":2}']
    assert affected(lines) == [("view affected", "above")]

    cast = """ALTER MATERIALIZED VIEW ages AS
        SELECT age::BIGINT AS age, code::INT AS number FROM people WHERE id <> 6"""
    lines = explain(project, cast)
    assert figures(lines, "ages") == carry_out(project, cast, "ages", "age", keyed=False) == (1, 3, 0)
    assert [details(lines, f"column {it}") for it in ("added", "removed", "changed")] == [
        ["number INT"],
        ["code TEXT"],
        ["age INT -> BIGINT"],
    ]
    assert rejected(lines) == held(project, "ages") == 2 and affected(lines) == []

    total = "ALTER MATERIALIZED VIEW above AS SELECT max(n) AS n FROM towns"
    assert figures(explain(project, total), "above") == (0, 0, 1)


def test_a_sink_is_explained_by_its_own_rows_with_a_note_if_it_shares_its_table(project):
    project.define("")
    project.sql(
        f"""{PEOPLE} CREATE TABLE profiles (id BIGINT PRIMARY KEY, age INT, town TEXT);
        CREATE SINK aged INTO profiles AS SELECT id, age FROM people WHERE id IN (1, 2, 3);
        CREATE SINK placed INTO profiles AS SELECT id, town FROM people WHERE id IN (1, 5);
        CREATE MATERIALIZED VIEW total AS SELECT sum(age) AS age FROM profiles; FLUSH"""
    )
    own = """ALTER SINK aged AS
        SELECT nullif(id, 6) AS id, least(age, 17) AS age FROM people WHERE id NOT IN (3, 5)"""
    lines = explain(project, own)
    assert figures(lines, "profiles") == carry_out(project, own, "profiles", "*") == (1, 1, 1)
    assert (rejected(lines), held(project, "aged"), affected(lines)) == (1, 1, [("view affected", "total")])

    shared = "ALTER SINK aged AS SELECT id, least(age, 17) AS age FROM people WHERE id IN (2, 4, 5)"
    lines = explain(project, shared)
    assert figures(lines, "profiles") == (1, 1, 0) and len(details(lines, "note")) == 1
    assert carry_out(project, shared, "profiles", "*") == (0, 0, 2)


def test_a_swap_is_explained_for_both_sides(project):
    project.define("")
    project.sql(
        f"""{PEOPLE} CREATE MATERIALIZED VIEW a AS {TOWNS};
        CREATE MATERIALIZED VIEW b AS {TOWNS.replace("18", "16")};
        CREATE TABLE others (id BIGINT PRIMARY KEY, town TEXT, age INT);
        INSERT INTO others VALUES (1, 'Bern', 30), (2, 'Oslo', 17), (9, 'Rome', 1); FLUSH"""
    )
    views = "ALTER MATERIALIZED VIEW a SWAP WITH b"
    lines = explain(project, views)
    assert figures(lines, "a") == carry_out(project, views, "a", "town, n") == (1, 0, 1)
    assert figures(lines, "b") == (0, 1, 1)

    tables = "ALTER TABLE people SWAP WITH others"
    lines = explain(project, tables)
    assert figures(lines, "people") == carry_out(project, tables, "people", "id, town, age") == (1, 4, 1)
    assert figures(lines, "others") == (4, 1, 1)
    assert details(lines, "column added") == details(lines, "column removed") == ["code TEXT"]
    assert affected(lines) == [("view affected", "a"), ("view affected", "b")]


def test_a_change_of_columns_names_them_and_affects_no_view(project):
    project.define("")
    project.sql(f"{EVENTS} {PEOPLE} CREATE MATERIALIZED VIEW towns AS {TOWNS}; FLUSH")
    for statement, expected in [
        ("ALTER TABLE people ADD COLUMN note", ("column added", "note TEXT")),
        ("ALTER TABLE people DROP COLUMN code", ("column removed", "code TEXT")),
        ("ALTER SOURCE inbox ADD COLUMN w DOUBLE", ("column added", "w DOUBLE")),
    ]:
        assert [(it["change"], it["detail"]) for it in explain(project, statement)] == [expected]
    assert "towns" in refusal(project, "EXPLAIN ALTER TABLE people DROP COLUMN age")
    assert list(judge.columns(project.table("people"))) == ["id", "town", "age", "code"]
