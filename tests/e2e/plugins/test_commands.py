"""`weir plugin`, apart from what differs by language."""

import json
import re

import pytest

ROWS = "id,email\n1,ada@example.com\n2,\n"


@pytest.fixture(autouse=True)
def plugins(project):
    project.add_plugins("mask_email", "luhn", "changed_only", "misbehave", "running_total", "shout")


def attempt(project, name, rows, *arguments, file="sample.csv", status=0):
    project.write(file, rows)
    done = project.weir(
        "plugin", "test", name, "--input", file, "--format", "json", *arguments, status=status
    )
    return [json.loads(line) for line in done.stdout.splitlines()], done.stderr


@pytest.mark.parametrize(
    ("file", "rows"),
    [
        ("a [1].CSV", ROWS.replace(",", ";").replace("\n", "\r\n").encode("utf-16")),
        ("_sample.jsonl", '{"id": 1, "email": "ada@example.com"}\n{"id": 2}'),
    ],
)
def test_it_prints_the_rows_and_the_time_and_stores_nothing(project, file, rows):
    rows, log = attempt(project, "MASK_email", rows, file=file)
    assert rows == [{"id": 1, "email": "a***@example.com"}, {"id": 2, "email": None}]
    assert re.search(r"2 rows in, 2 out, 0 rejected, 0 failed; [\d.]+ ns per row", log)
    assert not list(project.lake.rglob("*.*"))


def test_a_rule_shows_what_passes_and_why_the_rest_does_not(project):
    options = ("--option", "column=card", "--columns", "n INT, card TEXT", "--batch-rows", "2")
    rows, log = attempt(project, "luhn", "n,card\n1,18\nx,18\n3,19\n", *options)
    assert rows == [{"n": 1, "card": "18"}]
    assert re.search(r"row 2 rejected: .*`n`.*\nrow 3 rejected: ", log)


def test_a_policy_has_the_declared_key_and_each_pass_starts_without_state(project):
    options = ("--option", "columns=v", "--columns", "id INT PRIMARY KEY, v INT", "--passes", "3")
    rows, _ = attempt(project, "changed_only", "id,v\n1,1\n1,1\n2,1\n1,2\n", *options)
    assert [tuple(it.values()) for it in rows] == [(1, 1), (2, 1), (1, 2)]


def test_a_failure_shows_the_message_and_backtrace_and_exits_1(project):
    options = [part for pair in ("column=id", "when=2", "how=panic") for part in ("--option", pair)]
    rows, log = attempt(project, "misbehave", ROWS, *options, status=1)
    assert [it["id"] for it in rows] == [1]
    assert re.search(r"row 2 failed: .*asked to panic.*\n +at misbehave::", log)


def test_functions_are_called_on_the_first_columns_or_as_told(project):
    assert attempt(project, "shout", "t,n\nhi,1\n")[0] == [{"t": "hi", "n": 1, "shout": "HI"}]
    assert attempt(project, "shout", ROWS, "--select", "shout(email) AS e")[0][0] == {"e": "ADA@EXAMPLE.COM"}
    assert "--select" in attempt(project, "shout", ROWS, status=1)[1]


@pytest.mark.parametrize(
    ("name", "file", "rows", "arguments", "complaint"),
    [
        ("mask_emial", "s.csv", ROWS, [], "did you mean `mask_email`"),
        ("mask_email", "s.xlsx", ROWS, [], ".csv, .jsonl or .parquet"),
        ("mask_email", "s.jsonl", "", [], "--columns"),
        ("mask_email", "s.csv", ROWS, ["--kind", "rule"], "use it as what it exports: transform"),
        ("mask_email", "s.csv", ROWS, ["--option", "colour=red"], "colour"),
        ("mask_email", "s.csv", ROWS, ["--columns", "id BIGNIT"], "--columns:1:1"),
        ("mask_email", "s.csv", ROWS, ["--option", "column=a", "--option", "COLUMN=b"], "given twice"),
        ("mask_email", "${HOME}.csv", ROWS, [], "rename the sample"),
        ("shout", "s.csv", ROWS, ["--option", "a=b"], "functions take --select"),
    ],
)
def test_a_mistake_says_what_to_do(project, name, file, rows, arguments, complaint):
    assert complaint in attempt(project, name, rows, *arguments, file=file, status=1)[1]


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("My-Plugin", "lower-case"),
        ("lake", "for itself"),
        ("./plugins", "already exists"),
        ("lower", "SQL has"),
    ],
)
def test_new_refuses_a_name_that_it_cannot_use(project, name, complaint):
    done = project.weir("plugin", "new", name, "--lang", "c", "--kind", "function", status=1)
    assert complaint in done.stderr


def test_build_keeps_the_file_if_what_it_made_is_no_plugin(project):
    before = (project.folder / "plugins/shout.wasm").read_bytes()
    project.weir("plugin", "new", "shout", "--lang", "c")
    project.write("shout/empty.wasm", b"\0asm\1\0\0\0")
    project.write("shout/weir/sdk/c/recipe.json", json.dumps({"run": ["cp", "empty.wasm", "{out}"]}))
    assert "plugins/shout.wasm is not written" in project.weir("plugin", "build", "shout", status=1).stderr
    assert (project.folder / "plugins/shout.wasm").read_bytes() == before


@pytest.mark.parametrize(("folder", "complaint"), [("missing", "no folder"), ("plugins", "has none of")])
def test_build_needs_a_plugins_folder(project, folder, complaint):
    assert complaint in project.weir("plugin", "build", folder, status=1).stderr
