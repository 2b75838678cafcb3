"""Runs the sqllogictest scripts in tests/statements, each in a project of its own.

Blank lines separate records, and `#` before a record starts a comment. A record's first line says what
to do with the rest:

    statement ok             the statements succeed, without a warning
    statement warning REGEX  they succeed, and standard error matches
    statement error REGEX    they fail, and standard error matches
    query                    they print the CSV after `----`, header included
    query matching REGEX     the CSV that they print matches
    secret TEXT              they succeed, and neither what they print nor a file of the lake holds TEXT
    set NAME VALUE           set a variable of the environment
    postgres                 run the SQL in the Postgres database `shop`, whose URL is ${SHOP_URL}
    file PATH                write the lines to that file of the project
    plugins NAME...          add these plugins
    run                      `weir run --once` succeeds

In a regex, `.` matches a line end too.
"""

import re
from contextlib import ExitStack
from functools import cache
from itertools import dropwhile, groupby

import pytest

from harness.postgres import Postgres
from harness.project import REPOSITORY

SCRIPTS = sorted((REPOSITORY / "tests" / "statements").glob("*.slt"))


def records(script):
    """Each record's line number, first line and other lines."""
    numbered = enumerate(script.read_text(encoding="utf-8").splitlines(), 1)
    for _, block in groupby(numbered, key=lambda line: bool(line[1])):
        lines = list(dropwhile(lambda line: not line[1] or line[1].startswith("#"), block))
        if lines:
            yield *lines[0], "\n".join(text for _, text in lines[1:])


def play(project, database, directive, body):
    match directive.split(" ", 2):
        case ["statement", "ok"]:
            assert project.weir("sql", body).stderr == ""
        case ["statement", "warning" | "error" as outcome, pattern]:
            said = project.weir("sql", body, status=int(outcome == "error")).stderr
            assert said.startswith(f"{outcome}: ") and "[internal]" not in said, said
            assert re.search(pattern, said, re.DOTALL), said
        case ["query"]:
            sql, expected = body.split("\n----\n")
            printed = project.weir("sql", sql, "--format", "csv").stdout
            assert printed == expected + "\n", f"printed:\n{printed}"
        case ["query", "matching", pattern]:
            printed = project.weir("sql", body, "--format", "csv").stdout
            assert re.search(pattern, printed, re.DOTALL), f"printed:\n{printed}"
        case ["secret", text]:
            done = project.weir("sql", body)
            assert text not in done.stdout + done.stderr, done.stdout + done.stderr
            files = (path for path in project.lake.rglob("*") if path.is_file())
            assert not [path for path in files if text.encode() in path.read_bytes()]
        case ["set", name, value]:
            project.environment[name] = value
        case ["postgres"]:
            database().execute(body)
        case ["file", path]:
            project.write(path, body + "\n")
        case ["plugins", *_]:
            project.add_plugins(*directive.split()[1:])
        case ["run"]:
            project.run_once()
        case _:
            raise ValueError(f"unknown directive: {directive}")


@pytest.fixture
def database(project):
    """Gives the connection to `shop`, and starts Postgres when first called."""
    with ExitStack() as stack:

        @cache
        def connection():
            server = stack.enter_context(Postgres())
            project.environment["SHOP_URL"] = server.url(server.create_database("shop"))
            return stack.enter_context(server.connect("shop"))

        yield connection


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_script(project, database, script):
    failures = []
    for number, directive, body in records(script):
        try:
            play(project, database, directive, body)
        except AssertionError as error:
            explanation = str(error).split("\nassert ")[0]
            failures.append(f"{script.name}:{number}: {directive}\n{body}\n=> {explanation}")
    if failures:
        pytest.fail("\n\n".join(failures), pytrace=False)
