"""`shop` is a running project that tests share and leave as they found it. `own` is theirs to change."""

import os
import shutil
import subprocess

import pytest

from harness.postgres import find_binaries
from harness.project import Project

NUMBERS = """
CREATE SOURCE numbers (n BIGINT) TYPE = 'files' WITH 'path' = 'numbers/', 'format' = 'csv';
CREATE FLOW numbers SOURCE = 'numbers';
"""
SHOP = """
CREATE SOURCE orders (id BIGINT PRIMARY KEY, "Customer" TEXT, amount DECIMAL(12,2), tags TEXT[])
  TYPE = 'files' WITH 'path' = 'orders/', 'format' = 'jsonl';
CREATE VALIDATION not_negative CHECK (amount >= 0);
CREATE FLOW orders SOURCE = 'orders' VALIDATIONS = ('not_negative') JOURNAL_ENABLED = 'true';
CREATE SOURCE customers (id INT, name TEXT) TYPE = 'files' WITH 'path' = 'customers/', 'format' = 'csv';
CREATE FLOW customers SOURCE = 'customers' DATABASE = 'crm' TABLE_NAME = 'people';
"""
ORDERS = """\
{"id": 1, "Customer": "Ada", "amount": 19.90, "tags": ["new", "a b"]}
{"id": 2, "Customer": "Zoë", "amount": 5.00}
{"id": 3, "Customer": "confidential", "amount": -1.00}
"""


def stock(project):
    project.define(SHOP + NUMBERS)
    project.write("orders/1.jsonl", ORDERS)
    project.write("customers/1.csv", "id,name\n1,Ada\n2,Zoë\n")
    project.write("numbers/1.csv", "n\n" + "".join(f"{n}\n" for n in range(20_000)))
    project.run_once()
    return project


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    project = stock(Project(tmp_path_factory.mktemp("shop") / "project"))
    with project.running(WEIR_READER_PASSWORD="only-looking") as server:
        yield project
        assert server.process.poll() is None and "panicked" not in server.log, server.log


@pytest.fixture
def own(project):
    """The same tables as `shop`, with no server yet."""
    return stock(project)


@pytest.fixture
def connection(shop):
    with shop.connect() as connection:
        yield connection


@pytest.fixture
def endless():
    """A query that needs no memory and days of time. A cross join holds its left side, so that is small."""
    pairs = "SELECT b.n + c.n AS n FROM numbers b, numbers c"
    return f"SELECT max(a.n + pairs.n) FROM numbers a, ({pairs}) pairs"


@pytest.fixture(scope="session")
def psql():
    """Runs the real `psql` against a running project. Fields are separated by `|`."""
    program = shutil.which("psql", path=os.pathsep.join([str(find_binaries()), os.environ["PATH"]]))
    assert program, "psql is neither beside Postgres's programs nor on PATH"

    def run(project, *arguments, user="weir", script="", status=0):
        host, port = project.address()
        done = subprocess.run(
            [program, "-XAw", "-P", "footer=off", "-h", host, "-p", str(port), "-U", user, *arguments],
            env={"PGPASSWORD": project.password(user), "PGCLIENTENCODING": "UTF8"},
            input=script,
            capture_output=True,
            encoding="utf-8",
            timeout=120,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run
