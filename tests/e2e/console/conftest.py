"""`shop` is a running project that tests share and leave as they found it. `own` is theirs to change."""

import pytest

from e2e.console.common import stock
from harness.browser import chromium, tab
from harness.flows import SYNC_PER_FILE, flow, plugin, send, source
from harness.project import Project

MORE = (
    source("id BIGINT, email TEXT", name="people")
    + plugin("TRANSFORMATION", "mask_email")
    + flow("TRANSFORMATIONS = ('mask_email')", SYNC_PER_FILE, "people", "people")
    + flow(name="resting", reads="people")
)


# Playwright keeps an event loop running, which would be in the way of other folders' tests of asyncio.
@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def console(browser):
    with tab(browser) as console:
        yield console


@pytest.fixture(scope="session")
def stocked(tmp_path_factory):
    project = stock(Project(tmp_path_factory.mktemp("shop") / "project"), MORE)
    project.add_plugins("mask_email")
    send(project, {"id": 1, "email": "ada@example.com"}, to="people")
    project.run_once()
    project.sql("ALTER FLOW resting SET STATE = PAUSE")
    return project


@pytest.fixture(scope="module")
def shop(stocked):
    with stocked.running(WEIR_READER_PASSWORD="only-looking") as server:
        yield stocked
        assert server.process.poll() is None and "panicked" not in server.log, server.log


@pytest.fixture
def own(project, console):
    """The shop's orders alone, with `console` logged in."""
    stock(project).run_once()
    with project.running():
        console.log_in(project)
        yield project
