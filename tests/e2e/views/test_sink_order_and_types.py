"""The order of a sink's writes outlasts its rebuilds, and the table that it created follows its types."""

from contextlib import nullcontext
from decimal import Decimal

import pytest

from e2e.operating.common import refusal
from e2e.views.test_sinks import INPUTS, SHARED, after
from harness.flows import send, source
from harness.project import wait_until


def test_the_last_of_equal_rows_counts_in_a_table_without_a_key_and_through_a_view(project):
    assert after(
        project,
        """CREATE TABLE events (k INT, status TEXT);
        CREATE MATERIALIZED VIEW v AS SELECT * FROM events WHERE k > 0;
        CREATE SINK t FROM v WITH (primary_key = 'k');
        INSERT INTO events VALUES (1, 'on'), (1, 'off'), (1, 'on')""",
    ) == [(1, "on")]


@pytest.mark.parametrize("more", ["", ", id"])
def test_an_alteration_brings_no_earlier_row_of_a_key_back(project, more):
    project.sql(
        """CREATE TABLE o (id INT PRIMARY KEY, k INT, status TEXT, note TEXT);
        CREATE SINK t AS SELECT k, status FROM o WITH (primary_key = 'k');
        INSERT INTO o (id, k, status) VALUES (1, 1, 'first'), (2, 1, 'second'), (3, 1, 'third'); FLUSH;
        UPDATE o SET note = 'x' WHERE id = 2; UPDATE o SET note = 'x' WHERE id = 1; FLUSH"""
    )
    for statement, status in [
        (f"ALTER SINK t AS SELECT k, status{more} FROM o WHERE id > 0", "third"),
        ("DELETE FROM o WHERE id = 3", "second"),
        ("DELETE FROM o WHERE id = 2", "first"),
    ]:
        assert [row[1] for row in after(project, statement)] == [status]


def test_an_alteration_wins_only_the_cells_that_it_changes(project):
    project.sql(f"{INPUTS} {SHARED} INSERT INTO a VALUES (1, 10), (2, 10); FLUSH")
    assert after(project, "INSERT INTO b VALUES (1, 20, 0), (2, 20, 0)") == [(1, 20, 0), (2, 20, 0)]
    assert after(project, "ALTER SINK sa AS SELECT id, x + (id - 1) AS x FROM a") == [(1, 20, 0), (2, 11, 0)]


@pytest.mark.parametrize("is_running", [False, True])
@pytest.mark.parametrize("options", ["WITH (primary_key = 'id')", ""])
def test_a_created_table_widens_with_its_input(project, is_running, options):
    project.define(
        source("", "csv")
        + f"CREATE SINK t AS SELECT id, sum(amount) AS total FROM inbox GROUP BY id {options}"
    )
    project.write("inbox/1.csv", "id,amount\n1,10\n2,5\n")
    project.run_once()
    with project.running() if is_running else nullcontext():
        for name, amount, total in [(2, "0.5", "10.5"), (3, "0.125", "10.625")]:
            project.write(f"inbox/{name}.csv", f"id,amount\n1,{amount}\n")
            if not is_running:
                project.run_once()
            wait_until(lambda it=total: project.rows("t") == [(1, Decimal(it)), (2, 5)], "it follows", 20)


def test_a_wider_key_of_a_later_sink_leaves_the_first_its_rows(project):
    project.sql(f"{INPUTS} CREATE SINK sa INTO t FROM a WITH (primary_key = 'id')")
    assert after(project, "INSERT INTO a VALUES (1, 10), (2, 20)") == [(1, 10), (2, 20)]
    wide = "CREATE TABLE c (id BIGINT, y INT); INSERT INTO c VALUES (1, 7), (5000000000, 8)"
    assert after(project, f"{wide}; CREATE SINK sc INTO t FROM c; DELETE FROM a WHERE id = 2") == [
        (1, 10, 7),
        (5000000000, None, 8),
    ]
    assert after(project, "DELETE FROM a; DELETE FROM c") == []


def test_a_change_that_few_values_would_survive_is_refused(project):
    project.sql(
        f"""{INPUTS} CREATE MATERIALIZED VIEW m AS SELECT * FROM a; CREATE SINK s INTO t FROM m;
        INSERT INTO a VALUES (1, 10); FLUSH"""
    )
    as_text = "AS SELECT id, 'v' || x AS x FROM a"
    assert "`x` is TEXT" in refusal(project, f"ALTER SINK s {as_text}")
    assert "the sink `s`" in refusal(project, f"ALTER MATERIALIZED VIEW m {as_text}")


def test_a_sink_does_not_move_to_another_table(project):
    project.define(source("id INT") + "CREATE SINK s INTO t FROM inbox")
    send(project, {"id": 1})
    project.run_once()
    assert "DROP SINK" in refusal(project, "CREATE OR REPLACE SINK s INTO u FROM inbox")
    project.define(source("id INT") + "CREATE SINK s INTO u FROM inbox")
    assert "DROP SINK" in project.run_once(status=1).stderr
    project.sql("DROP SINK s")
    project.run_once()
    assert project.rows("t") == project.rows("u") == [(1,)]
