"""The first page, with nothing, with trouble, and with no server."""

import re

from playwright.sync_api import expect

from e2e.console.common import order, state
from harness.flows import SYNC_PER_FILE, flow, send, source
from harness.project import wait_until


def test_counts_rise_without_a_reload(own, console):
    column = console.page.get_by_role("columnheader", name="Read").evaluate("it => it.cellIndex")
    read = console.rows("Flows").filter(has=console.link("orders")).locator("td").nth(column)
    boxes = console.page.get_by_role("group", name="Graph").locator(".box")
    expect(boxes).to_contain_text(["inbox", "orders", "public.orders", "spent"])
    expect(read).to_have_text("6")
    send(own, *map(order, range(10, 110)))
    expect(read).to_have_text("106")
    send(own, *map(order, range(1000, 2000)))
    expect(read).to_have_text("1,106")
    assert own.rows("orders", "SELECT count(*) FROM t") == [(1103,)]


def test_trouble_comes_first_with_its_cause_and_goes_when_it_is_mended(project, console):
    strict = flow("QUARANTINE_ENABLED = 'false'", SYNC_PER_FILE, "c_strict", "doubtful")
    project.define(source("id BIGINT") + flow(name="a_sound") + flow(name="b_resting"))
    project.write("more.sql", source("id BIGINT", name="doubtful") + strict)
    send(project, {"id": 1})
    bad = send(project, {"id": "one"}, to="doubtful")
    with project.running():
        console.log_in(project)
        project.sql("ALTER FLOW b_resting SET STATE = PAUSE")
        trouble = console.card("Needs attention").get_by_role("listitem")
        expect(trouble).to_have_text([re.compile(f"^Failed.*c_strict.*{bad.name}"), re.compile("^Paused")])
        expect(console.rows("Flows")).to_contain_text(["c_strict", "b_resting", "a_sound"])
        boxes = console.page.get_by_role("group", name="Graph").locator(".box.flow")
        expect(boxes).to_contain_text(["c_strict", "b_resting", "a_sound"])
        expect(console.page).to_have_title(re.compile("1 failed"))

        console.button("Resume b_resting").click()
        project.write(f"doubtful/{bad.name}", '{"id": 1}\n')
        expect(console.text("Nothing is late or broken")).to_be_visible()
        assert [state(project, it) for it in ("b_resting", "c_strict")] == ["RUNNING"] * 2


def test_a_lake_that_is_away_is_shown_and_logged(project, console):
    project.define(source("id BIGINT") + flow())
    send(project, {"id": 1})
    project.run_once()
    with project.running() as server:
        console.log_in(project)
        expect(console.text("Nothing is late or broken")).to_be_visible()
        away = project.lake.rename(project.folder / "away")
        project.lake.touch()
        expect(console.text("No flow can commit: the lake does not answer")).to_be_visible()
        expect(console.figure("Healthy")).to_have_text("0 of 1")
        expect(console.text("Nothing is late or broken")).to_have_count(0)
        wait_until(lambda: "error: the lake does not answer" in server.log, "it is logged")
        project.lake.unlink()
        away.rename(project.lake)
        expect(console.text("Nothing is late or broken")).to_be_visible()
        wait_until(lambda: "the lake answers again" in server.log, "its return is logged")
        assert server.log.count("the lake does not answer") == 1


def test_an_empty_project_says_what_to_do_and_shows_its_first_flow(project, console):
    project.define("")
    send(project, {"id": 1})
    with project.running():
        console.log_in(project)
        expect(console.text("No flows yet")).to_be_visible()
        for page, said in [
            ("quarantine", "No rows are held"),
            ("plugins", "No plugins"),
            ("nowhere", "There is no such page"),
            ("sql", "No tables yet"),
        ]:
            console.go(page)
            expect(console.text(said)).to_be_visible()
        console.run(source("id BIGINT") + flow())
        expect(console.text("Done")).to_have_count(2)
        console.link("Overview").click()
        expect(console.rows("Flows")).to_contain_text(["items"])

        console.go("flow", name="itms")
        expect(console.page.get_by_role("alert")).to_contain_text("items")


def test_a_slow_answer_shows_as_loading(shop, console):
    waiting = []
    console.page.route("**/api/v1/flows/orders", lambda route: waiting.append(route))
    console.log_in(shop)
    with console.page.expect_request("**/api/v1/flows/orders"):
        console.go("flow", name="orders")
    expect(console.text("Loading the flow")).to_be_visible()
    console.page.unroute("**/api/v1/flows/orders")
    expect(console.figure("Read")).to_have_text("6")


def test_the_last_figures_stay_while_the_server_is_gone_and_go_on_when_it_is_back(project, console):
    project.define(source("id BIGINT") + flow())
    send(project, {"id": 1})
    with project.running() as server:
        console.log_in(project)
        host, port = project.address("http")
        console.go("flow", name="items")
        expect(console.figure("Read")).to_have_text("1")
        server.stop()
    expect(console.page.get_by_role("alert")).to_contain_text("Weir does not answer")
    expect(console.figure("Read")).to_have_text("1")
    console.button("Pause items").click()
    expect(console.card("Answers")).to_contain_text("Weir does not answer")

    send(project, {"id": 2})
    with project.running("--http-listen", f"{host}:{port}"):
        expect(console.text("Your login has ended")).to_be_visible()
        console.enter(project.password())
        expect(console.figure("Read")).to_have_text("2")
        expect(console.page.get_by_role("alert")).to_have_count(0)
