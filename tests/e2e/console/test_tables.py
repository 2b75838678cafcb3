"""The tables of a flow from Postgres: their states, their copies, and 500 of them."""

import re

import pytest
from playwright.sync_api import expect

from harness.postgres import Postgres


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def database(postgres, project):
    """A connection to a new database, whose URL the project has as ERP."""
    name = postgres.create_database()
    project.environment["ERP"] = postgres.url(name)
    with postgres.connect(name) as connection:
        yield connection


def define(project, clauses="", options=""):
    project.define(
        f"""CREATE SOURCE erp TYPE = 'postgres' WITH 'url' = '${{ERP}}';
        CREATE VALIDATION small CHECK (id < 1000000) ON VIOLATION FAIL;
        CREATE FLOW erp SOURCE = 'erp' {clauses}
          WITH 'source.tablePattern' = '.*', 'source.targetDatabase' = 'erp' {options};"""
    )


def test_a_copy_shows_its_progress(project, database, console):
    database.execute("CREATE TABLE big AS SELECT generate_series(1, 20000) AS id")
    database.execute("ALTER TABLE big ADD PRIMARY KEY (id); ANALYZE big")
    define(project, options=", 'source.maxRowsPerSecond' = 200, 'flow.batchRows' = 20")
    with project.running():
        console.log_in(project)
        console.go("flow", name="erp")
        expect(console.rows("Source tables")).to_contain_text([re.compile(r"big.*Copying\s*[1-9]\d?%")])


def test_a_failed_table_comes_first_with_its_error_and_is_reloaded(project, database, console):
    for table in ("a_sound", "z_broken"):
        database.execute(f"CREATE TABLE {table} (id int PRIMARY KEY); INSERT INTO {table} VALUES (1)")
    define(project, "VALIDATIONS = ('small')")
    project.run_once()
    database.execute("INSERT INTO z_broken VALUES (1000000)")
    with project.running():
        console.log_in(project)
        expect(console.card("Needs attention")).to_contain_text(re.compile("Failed.*z_broken"))
        console.link("Inspect").click()
        tables = console.rows("Source tables")
        expect(tables).to_have_text([re.compile("z_broken.*small.*Failed", re.S), re.compile("Following")])

        database.execute("UPDATE z_broken SET id = 2 WHERE id > 1")
        tables.filter(has_text="z_broken").get_by_role("button", name="Reload").click()
        console.confirm("Reload")
        expect(console.card("Source tables")).to_contain_text("2 following")
        assert project.rows("erp.z_broken") == [(1,), (2,)]


def test_any_of_500_tables_is_found_on_pages_that_stay_small(project, database, console):
    def is_small():
        return console.page.locator("body *").count() < 1500

    database.execute("".join(f"CREATE TABLE t{n:03} (id int PRIMARY KEY);" for n in range(499)))
    database.execute("CREATE TABLE without_key (id int); INSERT INTO t377 VALUES (377)")
    define(project, "WRITE_MODE = 'MUTABLE' JOURNAL_ENABLED = 'false'")
    with project.running():
        console.log_in(project)
        console.go("flow", name="erp")
        expect(console.card("Source tables")).to_contain_text("1 waiting, 499 following", timeout=400_000)
        expect(console.rows("Source tables").first).to_contain_text("without_key")
        console.button("Next page of tables").click()
        expect(console.card("Source tables")).to_contain_text("11–20 of 500")
        console.page.get_by_label("Find a table").fill("t377")
        expect(console.rows("Source tables")).to_have_text([re.compile("t377.*Following")])
        assert is_small()

        console.go("overview")
        graph = console.page.get_by_role("group", name="Graph")
        expect(graph).to_contain_text(re.compile(r"\d{3} tables"))
        assert is_small()
        console.page.get_by_role("searchbox").fill("t377")
        graph.get_by_role("link", name="erp.t377").click()
        expect(console.editor).to_contain_text("erp.t377")
        console.button("Run").click()
        expect(console.rows("Result")).to_have_text(["377"])
        assert is_small()
