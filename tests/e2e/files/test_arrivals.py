"""Which files are read, when, and in what order."""

import os
import shutil

import pytest

from harness.inbox import Inbox
from harness.project import wait_until


@pytest.fixture
def inbox(project):
    return Inbox(project, "csv", "id INT", "WITH 'flow.syncIntervalMs' = '0', 'source.pollIntervalMs' = '20'")


def test_each_file_is_read_once_wherever_its_name_sorts(project, inbox):
    inbox.load({"m.csv": "id\n1\n"})
    inbox.load({"a.csv": "id\n2\n", "z.csv": "id\n3\n"})
    shutil.rmtree(project.folder / ".weir")
    assert inbox.load({"b/m.csv": "id\n1\n"}) == ""
    assert inbox.rows() == [(1,), (1,), (2,), (3,)]


def test_a_moved_project_reads_nothing_again(project, inbox, tmp_path):
    inbox.load({"1.csv": "id\n1\n"})
    project.folder = shutil.copytree(project.folder, tmp_path / "moved", copy_function=shutil.copy)
    done = project.run_once()
    assert done.stdout.startswith("t: 0 read") and done.stderr == ""


@pytest.mark.parametrize(
    ("path", "expected"), [("in/", [1, 2]), ("**/1.csv", [1, 2]), ("./in/a/*.csv", [1]), ("in/b/", [1, 2])]
)
def test_a_file_is_known_by_its_path_whatever_the_source_points_at(project, path, expected):
    Inbox(project, "csv", "id INT", path="in/a/").load({"a/1.csv": "id\n1\n", "b/1.csv": "id\n2\n"})
    inbox = Inbox(project, "csv", "id INT", path=path)
    assert "has changed" not in inbox.load({})
    assert inbox.rows() == [(number,) for number in expected]


def test_files_that_arrive_together_go_in_name_order(project):
    inbox = Inbox(project, "csv", "id INT PRIMARY KEY, file TEXT")
    inbox.load({f"{name}.csv": f"id,file\n1,{name}\n" for name in ("b", "d", "a", "c")})
    assert inbox.rows() == [(1, "d")]
    inbox.load({"0.csv": "id,file\n1,late\n"})
    assert inbox.rows() == [(1, "late")]


def test_a_server_reads_files_as_they_arrive(project):
    inbox = Inbox(project, "jsonl", clauses="WITH 'flow.syncIntervalMs' = '0'")
    with project.running():
        project.write("in/z.jsonl", '{"id": 1}\n')
        wait_until(lambda: inbox.rows() == [(1,)], "the first file is read")
        project.write("in/a.jsonl", '{"id": 2, "late": true}\n')
        wait_until(lambda: inbox.rows() == [(1, None), (2, True)], "the second file is read")


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("in/*.csv", [1, 2]),
        ("in/orders-?.*", [1, 4]),
        ("in/**/orders-*.csv", [1, 3]),
        ("in/*/*.csv", [3]),
        ("in/other.csv", [2]),
        ("in", [1, 2, 3]),
    ],
)
def test_the_path_is_a_glob_a_file_or_a_folder(project, path, expected):
    inbox = Inbox(project, "csv", "id INT", path=path)
    names = ["orders-1.csv", "other.csv", "2024/orders-3.csv", "orders-4.export"]
    inbox.load({name: f"id\n{number}\n" for number, name in enumerate(names, 1)})
    assert inbox.rows() == [(number,) for number in expected]


def test_hidden_temporary_and_foreign_files_are_left(inbox):
    left = [".a.csv", "_SUCCESS", "~$a.csv", "a.csv.tmp", "a.csv.part", "a.csv~", "_temporary/a.csv", "a.pdf"]
    said = inbox.load(dict.fromkeys(left, "id\n0\n") | {"Größe (1).CSV": "id\n1\n"})
    assert inbox.rows() == [(1,)]
    assert "a.pdf" in said


def test_an_empty_file_is_read_once_it_has_content(inbox):
    inbox.load({"1.csv": "", "2.csv": "id\n", "3.csv": "\n\n"})
    assert inbox.rows() == inbox.held() == []
    inbox.load({"1.csv": "id\n1\n"})
    assert inbox.rows() == [(1,)]


def test_a_file_that_is_open_for_writing_is_not_finished(project, inbox):
    with (project.folder / "in" / "1.csv").open("w") as file:
        file.write("id\n1\n")
        file.flush()
        assert "1.csv is still being written" in inbox.load({"2.csv": "id\n3\n"})
        assert inbox.rows() == [(3,)]
        file.write("2\n")
    inbox.load({})
    assert inbox.rows() == [(1,), (2,), (3,)]


def test_a_file_that_grows_is_left_until_it_has_settled(project):
    inbox = Inbox(project, "csv", "id INT", "WITH 'flow.syncIntervalMs' = '0'", settleMs="3600000")

    def settle(path):
        os.utime(path, (1e9, 1e9))

    settle(project.write("in/1.csv", "id\n1\n"))
    growing = project.write("in/2.csv", "id\n2")
    with project.running():
        wait_until(inbox.rows, "the settled file is read")
        assert inbox.rows() == [(1,)]
        with growing.open("a") as file:
            file.write("3\n")
        settle(growing)
        wait_until(lambda: inbox.rows() == [(1,), (23,)], "the grown file is read")


@pytest.mark.parametrize("changed", ["id\n1\n2\n", "id\n2\n"], ids=["longer", "same-size"])
def test_a_file_that_changed_after_it_was_read_is_reported(inbox, changed):
    inbox.load({"1.csv": "id\n1\n"})
    assert "1.csv has changed since it was read" in inbox.load({"1.csv": changed})
    assert inbox.rows() == [(1,)]


def test_a_server_reports_a_changed_file(project, inbox):
    project.write("in/1.csv", "id\n1\n")
    with project.running() as server:
        wait_until(inbox.rows, "the file is read")
        project.write("in/1.csv", "id\n1\n2\n")
        wait_until(lambda: "1.csv has changed" in server.log, "the change is reported")
    assert inbox.rows() == [(1,)]


def test_a_file_that_is_removed_or_delivered_again_changes_nothing(project, inbox):
    inbox.load({"1.csv": "id\n1\n"})
    (project.folder / "in" / "1.csv").unlink()
    assert inbox.load({}) == inbox.load({"1.csv": "id\n1\n"}) == ""
    assert inbox.rows() == [(1,)]
