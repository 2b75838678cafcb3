"""`weir run` as a server: signals, progress, counts and changes to the catalog."""

import re
import signal

import pytest

from harness.inbox import Inbox
from harness.project import Project, wait_until


def numbers(first, count):
    return "id\n" + "".join(f"{number}\n" for number in range(first, first + count))


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM], ids=lambda how: how.name)
def test_a_signal_ends_an_idle_server_with_its_counts(project, how):
    inbox = Inbox(project, "csv", "id INT")
    project.write("in/1.csv", "id\n1\n2\nthree\n")
    with project.running() as server:
        wait_until(inbox.rows, "the rows arrive")
        assert server.stop(how) == 0
        assert server.log.endswith("t: 3 read, 2 written, 1 quarantined, 0 dropped\n")


@pytest.mark.parametrize("arguments", [(), ("--once",)], ids=["server", "once"])
def test_a_backlog_shows_progress_and_a_signal_finishes_its_sync(project, arguments):
    slow = "MIN_SYNC_FREQUENCY_MINS = 60 WITH 'source.maxRowsPerSecond' = '100'"
    Inbox(project, "csv", "id INT", slow)
    for file in range(200):
        project.write(f"in/{file:03}.csv", numbers(file * 30, 30))
    with project.running(*arguments) as server:
        wait_until(lambda: "% of the backlog" in server.log, "progress shows")
        assert server.stop(signal.SIGINT) == 0
    inbox = Inbox(project, "csv", "id INT")
    written = len(inbox.rows())
    assert 0 < written < 6000 and written % 30 == 0
    assert f"t: {written} read, {written} written" in server.log
    assert f"t: {6000 - written} read" in project.run_once().stdout
    assert inbox.rows() == [(number,) for number in range(6000)]


def test_progress_shows_within_one_large_file(project):
    Inbox(project, "csv", "id INT", "WITH 'source.maxRowsPerSecond' = '2000', 'flow.batchRows' = '500'")
    project.write("in/1.csv", "id,padding\n" + f"1,{'x' * 500}\n" * 60_000)
    with project.running() as server:

        def percentages():
            return {int(number) for number in re.findall(r"(\d+)% of the backlog", server.log)}

        wait_until(lambda: len(percentages() - {0, 100}) > 1, "progress moves on")


def test_a_run_counts_its_own_rows_and_the_catalog_all(project):
    inbox = Inbox(project, "csv", "id INT")
    inbox.load({"1.csv": numbers(0, 3)})
    project.write("in/2.csv", numbers(3, 2))
    assert project.run_once().stdout == "t: 2 read, 2 written, 0 quarantined, 0 dropped\n"
    assert project.run_once().stdout == "t: 0 read, 0 written, 0 quarantined, 0 dropped\n"
    assert project.sql("SHOW FLOWS")[0]["read"] == 5


def test_a_server_follows_the_catalog(project, tmp_path):
    project.write("in/1.csv", "id\n1\n")
    elsewhere = Project(tmp_path / "elsewhere")
    elsewhere.environment["WEIR_LAKE"] = str(project.lake)
    elsewhere.define(
        "CREATE SOURCE inbox (id INT) TYPE = 'files' WITH 'path' = 'in/', 'format' = 'csv';"
        "CREATE TRANSFORMATION scaled AS SELECT id FROM input;"
        "CREATE FLOW t SOURCE = 'inbox' TRANSFORMATIONS = ('scaled');"
        "CREATE FLOW witness SOURCE = 'inbox'"
    )
    with project.running() as server:
        wait_until(lambda: "no flows" in server.log, "the server waits")
        elsewhere.weir("apply")
        wait_until(lambda: project.rows("t") == [(1,)], "the applied flow runs")

        project.sql("CREATE OR REPLACE TRANSFORMATION scaled AS SELECT id * 10 AS id FROM input")
        wait_until(lambda: "`t` goes on with its new definition" in server.log, "the flow restarts")
        project.write("in/2.csv", "id\n2\n")
        wait_until(lambda: project.rows("t") == [(1,), (20,)], "the new logic applies")

        project.sql("DROP FLOW t")
        wait_until(lambda: "`t` was dropped" in server.log, "the flow stops")
        project.write("in/3.csv", "id\n3\n")
        wait_until(lambda: project.rows("witness") == [(1,), (2,), (3,)], "the other flow goes on")
        assert server.stop() == 0
    assert project.sql("SELECT id FROM t ORDER BY id") == [{"id": 1}, {"id": 20}]


def test_a_server_takes_up_a_failed_flow_once_its_cause_is_gone(project):
    inbox = Inbox(project, "csv", "id INT")
    project.write("in/1.csv", "unrelated\n1\n")

    def state():
        return [flow["state"] for flow in project.sql("SHOW FLOWS")]

    with project.running():
        wait_until(lambda: state() == ["FAILED"], "the flow fails")
        project.write("in/1.csv", "id\n1\n")
        wait_until(lambda: inbox.rows() == [(1,)] and state() == ["RUNNING"], "the flow recovers")
