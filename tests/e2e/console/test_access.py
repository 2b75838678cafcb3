"""Logging in and out, and what the reader is offered."""

import re

from playwright.sync_api import expect

from e2e.console.common import state

ACTIONS = re.compile("^(Pause|Resume|Restart|Alter|Repair|Replay|Discard|Roll back|Reload)")


def test_only_the_right_password_leads_to_the_linked_page_and_only_until_logging_out(shop, console):
    console.open(shop)
    console.go("flow", name="orders")
    console.enter("not the password")
    expect(console.page.get_by_role("alert")).to_have_text("The password is wrong")
    expect(console.text("orders")).to_have_count(0)

    console.enter(shop.password())
    expect(console.figure("Read")).to_have_text("6")
    console.page.reload()
    expect(console.figure("Read")).to_have_text("6")
    kept = console.page.evaluate("JSON.stringify([document.cookie, localStorage, sessionStorage])")
    assert shop.password() not in kept

    console.button("Log out").click()
    expect(console.button("Log in")).to_be_visible()
    console.page.reload()
    expect(console.button("Log in")).to_be_visible()


def test_the_reader_sees_figures_but_no_actions_held_rows_or_logs(shop, console):
    actions = console.page.get_by_role("button", name=ACTIONS)
    console.log_in(shop, "reader")
    expect(console.text("Read only")).to_be_visible()
    expect(console.card("Needs attention")).to_contain_text("resting")
    expect(actions).to_have_count(0)

    console.go("flow", name="orders")
    expect(console.figure("Quarantined")).to_have_text("3")
    expect(actions).to_have_count(0)

    console.go("quarantine")
    expect(console.text("A reader cannot see the quarantine")).to_be_visible()

    console.go("plugins")
    expect(console.rows("Versions")).to_have_count(1)
    expect(console.card("Log")).to_have_count(0)

    console.go("sql")
    console.run("SELECT count(*) FROM orders")
    expect(console.rows("Result")).to_have_text(["3"])
    console.run("ALTER FLOW orders SET STATE = PAUSE")
    expect(console.page.get_by_role("alert")).to_contain_text("can only read")
    assert state(shop) == "RUNNING"
