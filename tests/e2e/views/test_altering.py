"""A view's query changes in place: readers see the old result, and then the new one, whatever fails."""

import shutil
import signal
import threading
from itertools import groupby

import psycopg
import pytest

from harness import delta_log, judge
from harness.flows import send, source
from harness.project import wait_until

# With this, a build commits after each file of its input.
STEPWISE = "WITH 'flow.syncIntervalMs' = 0"
ADULTS = "SELECT count(*) AS n FROM people WHERE age >= {}"
LISTED = "SELECT id, age FROM people WHERE age >= {}"
TOTAL = "CREATE MATERIALIZED VIEW total AS SELECT count(*) AS n, min(age) AS least FROM listed;"
POINTS = [
    "view-loading",
    "view-switching",
    "view-state-written",
    "view-committed",
    "view-published",
    "reload-switching",
    "reload-switched",
]


class People:
    """The table `people` in four files, the view `listed` of some of them, and `total` above it."""

    def __init__(self, project):
        self.project, self.ages = project, {}
        project.sql(
            "CREATE TABLE people (id BIGINT PRIMARY KEY, age INT, name TEXT);"
            + "".join(self.additions() for _ in range(4))
            + f"CREATE MATERIALIZED VIEW listed AS {LISTED.format(18)} {STEPWISE}; {TOTAL}"
        )

    def additions(self):
        first = max(self.ages, default=0) + 1
        added = dict(enumerate([15, 16, 17, 18, 40], first))
        self.ages |= added
        return f"INSERT INTO people (id, age) VALUES {', '.join(map(str, added.items()))};"

    def changes(self):
        del self.ages[eldest := max(self.ages, key=self.ages.get)]
        return f"DELETE FROM people WHERE id = {eldest};" + self.additions()

    def alter(self, age):
        self.project.sql(f"ALTER MATERIALIZED VIEW listed AS {LISTED.format(age)}")

    def listed(self, age):
        return sorted(row for row in self.ages.items() if row[1] >= age)

    def check(self, age):
        assert self.project.rows("listed") == self.listed(age)
        assert self.project.rows("total") == [(len(self.listed(age)), age)]


@pytest.fixture
def people(project):
    return People(project)


def history(project, name):
    """The rows of each version of a table, as delta-rs reads them, without repeats."""
    table = project.table(name)
    numbers = range(len(delta_log.commits(table)))
    versions = (sorted(delta_log.second_opinion(table, "SELECT * FROM t", it)) for it in numbers)
    return [rows for rows, _ in groupby(versions)]


def states(project):
    return {it["name"]: it["state"] for it in project.sql("SHOW MATERIALIZED VIEWS")}


def refusal(project, statement):
    return project.weir("sql", statement, status=1).stderr


def kill_at(project, point, number=1):
    project.run_once(status=-signal.SIGABRT, WEIR_FAULT=f"{point}:{number}:kill")


def test_an_altered_view_counts_the_rows_that_came_long_ago_also_when_the_files_are_gone(project):
    project.sql(source("age INT", name="people") + f"CREATE MATERIALIZED VIEW adults AS {ADULTS.format(18)}")
    send(project, *({"age": age} for age in (15, 16, 17, 18, 40)), to="people").rename(
        gone := project.folder / "people/long-ago.jsonl"
    )
    project.run_once()
    gone.unlink()
    project.sql(f"ALTER MATERIALIZED VIEW adults AS {ADULTS.format(16)}")
    assert (project.rows("adults"), states(project)) == ([(2,)], {"adults": "REBUILDING"})
    project.run_once()
    send(project, {"age": 16}, {"age": 3}, to="people")
    project.run_once()
    assert history(project, "adults") == [[(2,)], [(4,)], [(5,)]]
    assert (states(project), project.sql("SHOW REBUILDS")) == ({"adults": "RUNNING"}, [])


def test_every_version_is_one_querys_result_while_rows_keep_coming(project, people):
    inputs, stop = [dict(people.ages)], threading.Event()

    def write():
        with project.connect() as own:
            while not stop.wait(0.15):
                own.execute(people.additions())
                inputs.append(dict(people.ages))

    with project.running(), project.connect() as connection:
        connection.execute("FLUSH")
        (writer := threading.Thread(target=write)).start()
        try:
            for age in (16, 40, 17):
                connection.execute(f"ALTER MATERIALIZED VIEW listed AS {LISTED.format(age)}")
                connection.execute("FLUSH")
        finally:
            stop.set()
            writer.join()
        connection.execute("FLUSH")
    people.check(17)
    versions = [(min(age for _, age in rows), rows) for rows in history(project, "listed")]
    assert [age for age, _ in groupby(age for age, _ in versions)] == [18, 16, 40, 17]
    for age, rows in versions:
        assert rows in [sorted(row for row in ages.items() if row[1] >= age) for ages in inputs]
    totals = {(len(rows), age) for age, rows in versions}
    assert all(total in totals for (total,) in history(project, "total"))


def test_columns_may_change_and_views_above_follow_unless_they_would_break(project, people):
    project.sql(
        "CREATE MATERIALIZED VIEW top AS SELECT least + 1 AS next, least % 2 AS odd FROM total; FLUSH"
    )
    for query, broken in [
        ("SELECT id FROM people", "`total`"),
        ("SELECT id, age::TEXT AS age FROM people", "`top`"),
        ("SELECT next AS id, odd AS age FROM top", "`top`"),
        ("SELECT id, age FROM listed", "`listed`"),
        ("SELECT id, age, now() AS seen FROM people", "now()"),
    ]:
        assert broken in refusal(project, f"ALTER MATERIALIZED VIEW listed AS {query}"), query
    assert set(states(project).values()) == {"RUNNING"}

    project.sql(
        "ALTER MATERIALIZED VIEW listed AS SELECT 'x' AS tag, age + 0.5::DOUBLE AS age FROM people; FLUSH"
    )
    assert judge.columns(project.table("listed")) == {"tag": "VARCHAR", "age": "DOUBLE"}
    assert (project.rows("total"), project.rows("top")) == ([(20, 15.5)], [(16.5, 1.5)])
    project.sql("DELETE FROM people WHERE age < 17; FLUSH")
    assert (project.rows("total"), project.rows("top")) == ([(12, 17.5)], [(18.5, 1.5)])


def test_a_view_and_the_one_above_may_gain_a_column_before_either_is_rebuilt(project, people):
    project.sql(
        "FLUSH; ALTER MATERIALIZED VIEW listed AS SELECT id, age, age * 12 AS months FROM people;"
        "ALTER MATERIALIZED VIEW total AS SELECT max(months) AS most FROM listed;"
        "ALTER MATERIALIZED VIEW listed AS SELECT age * 12 AS months FROM people"
    )
    project.run_once()
    assert history(project, "total") == [[(8, 18)], [(480,)]]


def test_a_swap_exchanges_queries_and_results_and_the_paths_stay(project, people):
    project.sql(
        f"CREATE MATERIALIZED VIEW draft AS {LISTED.format(16)};"
        "CREATE MATERIALIZED VIEW narrow AS SELECT id FROM people; FLUSH"
    )
    assert "`total`" in refusal(project, "ALTER MATERIALIZED VIEW listed SWAP WITH narrow")
    assert "[cycle]" in refusal(project, "ALTER MATERIALIZED VIEW total SWAP WITH listed")
    assert "itself" in refusal(project, "ALTER MATERIALIZED VIEW listed SWAP WITH listed")
    project.sql("ALTER MATERIALIZED VIEW listed SWAP WITH draft")
    assert (
        history(project, "listed")
        == history(project, "draft")[::-1]
        == [people.listed(18), people.listed(16)]
    )
    project.sql(people.changes() + "FLUSH")
    people.check(16)
    with project.running(), project.connect() as connection:
        connection.execute("ALTER MATERIALIZED VIEW draft SWAP WITH listed")
        assert (project.rows("listed"), project.rows("draft")) == (people.listed(18), people.listed(16))


def test_a_change_in_the_files_is_planned_applied_and_pruned(project):
    def define(listed, above=TOTAL):
        project.define(source("id BIGINT, age INT", name="people") + above + listed)

    def listed(query):
        return f"CREATE MATERIALIZED VIEW listed AS {query};"

    define(listed(LISTED.format(18)))
    send(project, {"id": 1, "age": 16}, {"id": 2, "age": 30}, to="people")
    project.run_once()
    define(listed(f"{LISTED.format(18)} {STEPWISE}"))
    assert "rebuil" not in project.weir("plan").stdout + project.run_once().stderr

    define(listed("SELECT id FROM people"))
    assert all("`total`" in project.weir(command, status=1).stderr for command in ("plan", "apply"))
    define(listed(LISTED.format(16)))
    (line,) = (it for it in project.weir("plan").stdout.splitlines() if "rebuil" in it)
    assert "listed" in line and project.sql("SHOW REBUILDS") == []
    project.weir("apply")
    project.run_once()
    assert history(project, "total") == [[(1, 30)], [(2, 16)]]

    define("")
    assert "listed" in project.weir("apply", "--prune", status=1).stderr
    define(listed("SELECT id FROM people"), above="")
    assert "`total`" in project.weir("apply", status=1).stderr
    project.weir("apply", "--prune")
    project.run_once()
    assert (states(project), project.rows("listed")) == ({"listed": "RUNNING"}, [(1,), (2,)])


def test_a_rebuild_shows_its_progress_and_resumes_after_a_kill_while_the_old_query_goes_on(project, people):
    project.sql("FLUSH")
    people.alter(16)
    kill_at(project, "view-loading", 3)
    (shown,) = project.sql("SHOW REBUILDS")
    assert (shown["name"], shown["progress"], shown["read"], shown["error"]) == ("listed", 0.5, 10, None)
    people.check(18)

    project.sql(people.changes())
    shutil.rmtree(project.folder / ".weir")
    kill_at(project, "view-loading", 2)
    assert [it["read"] for it in project.sql("SHOW REBUILDS")] == [15]
    assert project.rows("listed") == people.listed(18)
    project.run_once()
    people.check(16)
    assert project.sql("SHOW REBUILDS") == []


def test_cancelling_goes_back_to_the_earlier_query_and_its_state(project, people):
    assert "no earlier result" in refusal(project, "CANCEL REBUILD listed")
    project.sql("FLUSH")
    assert "not being rebuilt" in refusal(project, "CANCEL REBUILD listed")
    people.alter(16)
    kill_at(project, "view-loading", 3)
    people.alter(17)
    project.sql(people.changes() + "ALTER MATERIALIZED VIEW listed CANCEL REBUILD")
    assert "rebuilt" not in project.run_once().stderr
    people.check(18)
    assert project.sql("SHOW REBUILDS") == []
    assert ">= 18" in str(project.sql("SHOW CREATE MATERIALIZED VIEW listed"))
    assert {min(age for _, age in rows) for rows in history(project, "listed")} == {18}


def test_a_cancel_that_would_break_a_view_above_is_refused(project, people):
    project.sql(
        "FLUSH; ALTER MATERIALIZED VIEW listed AS SELECT id, age, name FROM people;"
        "CREATE MATERIALIZED VIEW names AS SELECT DISTINCT name FROM listed"
    )
    assert "`names`" in refusal(project, "CANCEL REBUILD listed")
    project.sql("FLUSH")
    assert project.rows("names") == [(None,)]


def test_an_alter_during_a_rebuild_starts_it_again(project, people):
    project.sql("FLUSH")
    people.alter(16)
    kill_at(project, "view-loading", 3)
    project.sql(f"CREATE OR REPLACE MATERIALIZED VIEW listed AS {LISTED.format(17)}")
    project.run_once()
    assert history(project, "listed") == [people.listed(18), people.listed(17)]
    people.check(17)


def test_what_a_view_reads_cannot_be_dropped_and_a_dropped_view_leaves_nothing(project, people):
    with project.running(), project.connect() as connection:
        connection.execute("FLUSH")
        for statement, user in [
            ("DROP TABLE people", "listed"),
            ("ALTER TABLE people DROP COLUMN age", "listed"),
            ("DROP MATERIALIZED VIEW listed", "total"),
        ]:
            with pytest.raises(psycopg.Error, match=f"`{user}`"):
                connection.execute(statement)
        connection.execute("ALTER TABLE people DROP COLUMN name")
        connection.execute(f"ALTER MATERIALIZED VIEW listed AS {LISTED.format(16)}")
        connection.execute("DROP MATERIALIZED VIEW total; DROP MATERIALIZED VIEW listed")
        connection.execute("DROP MATERIALIZED VIEW IF EXISTS listed")
        left = [it for it in project.lake.rglob("*") if it.is_file() and {"listed", "total"} & set(it.parts)]
        assert (left, states(project)) == ([], {})

        connection.execute(f"CREATE MATERIALIZED VIEW listed AS {LISTED.format(17)}; {TOTAL}")
        wait_until(lambda: project.rows("total"), "the views are built")
        people.check(17)


@pytest.mark.parametrize("point", POINTS)
def test_a_kill_at_any_step_of_a_build_leaves_the_old_result_or_the_new(project, people, point):
    kill_at(project, point)
    project.run_once()
    people.check(18)

    people.alter(16)
    # The first sync of a rebuild only records its start.
    for number in (2, 4) if point in POINTS[2:5] else (1,):
        kill_at(project, point, number)
        shutil.rmtree(project.folder / ".weir")
    project.run_once()
    assert history(project, "listed") == [people.listed(18), people.listed(16)]
    assert history(project, "total") == [[(8, 18)], [(16, 16)]]

    project.sql(people.changes())
    if point in POINTS[2:5]:
        kill_at(project, point)
    assert "rebuilt" not in project.run_once().stderr
    people.check(16)


def test_an_error_at_any_step_of_a_rebuild_is_retried(project, people):
    project.run_once()
    for number, point in enumerate(POINTS):
        age = 16 + number % 2
        people.alter(age)
        assert "tries again" in project.run_once(WEIR_FAULT=f"{point}:1:error").stderr, point
        people.check(age)
    assert set(states(project).values()) == {"RUNNING"}
