"""Statements that operate a flow, and what they leave in the lake."""

import re
from contextlib import contextmanager, suppress

import pyarrow.parquet

from harness.flows import flow, source
from harness.project import wait_until

QUICK = {"flow.syncIntervalMs": 0, "source.pollIntervalMs": 20}
EVENTS = source("id BIGINT PRIMARY KEY, v BIGINT", "debezium-json")
POSITIVE = "CREATE VALIDATION positive CHECK (v > 0);\n"
CHECKED = "VALIDATIONS = ('positive')"
APPEND = "WRITE_MODE = 'IMMUTABLE'"


def quick_flow(clauses="", options=None, **names):
    return flow(clauses, QUICK | (options or {}), **names)


@contextmanager
def serving(project, **environment):
    """`weir run`, from when it takes statements."""
    with project.running(**environment) as server:
        project.address()
        yield server
    assert "panicked at host/" not in server.log


def answer(project, statement, status=0, **environment):
    """All that `weir sql` prints."""
    done = project.weir("sql", statement, status=status, **environment)
    return done.stdout + done.stderr


def alter(project, clause, name="items"):
    return answer(project, f"ALTER FLOW {name} SET {clause}")


def refusal(project, statement):
    """The error of a statement, which must leave the catalog as it was."""
    before = max(project.lake.glob("_weir/catalog/*.json"))
    said = answer(project, statement, status=1)
    assert max(project.lake.glob("_weir/catalog/*.json")) == before and "[internal]" not in said, said
    return said


def replay(project, rest="", name="items"):
    """The answer's counts of rows replayed, still held and superseded."""
    said = answer(project, f"REPLAY QUARANTINE {name} {rest}")
    found = [re.search(rf"(\d+) {word}", said) for word in ("replayed", "still held", "superseded")]
    assert all(found), said
    return tuple(int(it[1]) for it in found)


def status(project, name="items"):
    """The flow's row of SHOW FLOWS."""
    (row,) = (it for it in project.sql("SHOW FLOWS") if it["name"] == name)
    return row


def described(project, name="items"):
    return {it["property"]: it["value"] for it in project.sql(f"DESCRIBE FLOW {name}")}


def eventually(observe, expected):
    with suppress(TimeoutError):
        return wait_until(lambda: observe() == expected, "it is as expected")
    assert (observed := observe()) == expected, f"{observed} is not {expected}"


def wait_for_state(project, state, name="items"):
    eventually(lambda: status(project, name)["state"], state)


def values(project, table="items", columns="id, v"):
    return project.rows(table, f"SELECT {columns} FROM t ORDER BY ALL")


def wait_for_values(project, expected, table="items", columns="id, v"):
    eventually(lambda: values(project, table, columns), expected)


def archives(project, table="items"):
    """The names of a table's archives, oldest first."""
    return sorted(it.name for it in project.lake.glob(f"public/{table}_archive_*"))


def traces(project, text):
    """The files of the lake and of .weir that have `text` in their path or content."""
    data = text.encode()
    spellings = [data, data.hex().encode(), ",".join(map(str, data)).encode()]
    found = []
    for path in [*project.lake.rglob("*"), *project.folder.glob(".weir/**/*")]:
        content = str(path).encode()
        # A running server may remove a file meanwhile.
        with suppress(FileNotFoundError, IsADirectoryError):
            content += path.read_bytes()
            if path.suffix == ".parquet":
                content += repr(pyarrow.parquet.ParquetFile(path).read().to_pylist()).encode()
        if any(it in content for it in spellings):
            found.append(str(path.relative_to(project.folder)))
    return found
