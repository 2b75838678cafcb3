"""The keyboard, the two themes, a narrow window, and axe-core's rules."""

import re

import pytest
from playwright.sync_api import expect

from e2e.console.common import SPENT, state
from harness.browser import tab


def reach(console, target):
    """Presses Tab until `target` has the focus, which must then show."""
    expect(target).to_be_visible()
    for _ in range(80):
        if target.evaluate("it => it === document.activeElement"):
            assert target.evaluate("it => getComputedStyle(it).outlineStyle") != "none"
            return
        console.page.keyboard.press("Tab")
    raise AssertionError(f"Tab does not lead to {target}")


def press(console, target):
    reach(console, target)
    console.page.keyboard.press("Enter")


def is_dark(console):
    colour = console.page.evaluate("getComputedStyle(document.body).backgroundColor")
    return max(map(int, re.findall(r"\d+", colour))) < 64


def test_the_keyboard_alone_logs_in_pauses_repairs_and_queries(own, console):
    keyboard = console.page.keyboard
    press(console, console.button("Log out"))
    expect(console.page.get_by_label("Password")).to_be_focused()
    keyboard.type(own.password() + "\n")

    expect(console.rows("Flows")).to_have_count(2)
    keyboard.type("/inbox")
    expect(console.rows("Flows")).to_have_count(1)
    press(console, console.rows("Flows").get_by_role("link"))
    press(console, console.button("Pause orders"))
    expect(console.button("Resume orders")).to_be_focused()
    assert state(own) == "PAUSED"

    press(console, console.button("Restart orders"))
    expect(console.dialog.get_by_role("button", name="Cancel")).to_be_focused()
    keyboard.press("Escape")
    expect(console.button("Restart orders")).to_be_focused()

    press(console, console.link("Review held rows"))
    row = console.card("Held rows").get_by_role("listitem").filter(has_text="Cy")
    press(console, row.get_by_role("button", name="Repair"))
    reach(console, console.dialog.get_by_label("amount", exact=True))
    keyboard.press("ControlOrMeta+a")
    keyboard.type("44\n")
    expect(row).to_have_count(0)

    press(console, console.link("SQL"))
    expect(console.editor).to_be_focused()
    keyboard.type("SELECT amount FROM orders WHERE id = 4")
    keyboard.press("ControlOrMeta+Enter")
    expect(console.rows("Result")).to_have_text(["44.00"])
    keyboard.press("Tab")
    expect(console.button("Run")).to_be_focused()


def test_the_theme_is_the_systems_until_the_other_is_chosen(shop, console):
    console.log_in(shop)
    assert not is_dark(console)
    console.page.emulate_media(color_scheme="dark")
    expect(console.button("Switch to the light theme")).to_be_visible()
    assert is_dark(console)
    console.button("Switch to the light theme").click()
    console.page.reload()
    expect(console.button("Switch to the dark theme")).to_be_visible()
    assert not is_dark(console)


def visit_all(console, project):
    """Gives the name of each page once it has loaded."""
    console.open(project)
    console.enter("not the password")
    expect(console.page.get_by_role("alert")).to_be_visible()
    yield "login"
    console.enter(project.password())
    expect(console.link("Review rows")).to_be_visible()
    yield "overview"
    console.go("flow", name="orders")
    expect(console.page.locator("canvas")).to_have_count(3)
    yield "flow"
    console.link("Definition").click()
    expect(console.card("History")).to_be_visible()
    yield "definition"
    console.go("quarantine")
    expect(console.button("Repair all 2")).to_be_visible()
    yield "quarantine"
    console.page.get_by_role("button", name="Repair entry").first.click()
    expect(console.dialog.get_by_label("amount", exact=True)).to_be_visible()
    yield "repair"
    console.go("plugins")
    expect(console.card("Log")).to_contain_text("logged nothing")
    yield "plugins"
    console.go("sql")
    console.run("SHOW FLOWS; SELECT nothing FROM orders")
    expect(console.page.get_by_role("alert")).to_be_visible()
    yield "results"
    console.run(f"ALTER MATERIALIZED VIEW spent AS {SPENT.replace('GROUP', 'WHERE amount < 10 GROUP')}")
    expect(console.button("Apply")).to_be_visible()
    yield "preview"


@pytest.mark.parametrize(("theme", "width"), [("light", 1280), ("dark", 1280), ("light", 400)])
def test_every_page_passes_axe_and_fits_the_window(shop, browser, theme, width):
    with tab(browser, color_scheme=theme, viewport={"width": width, "height": 900}) as console:
        for page in visit_all(console, shop):
            assert is_dark(console) == (theme == "dark")
            assert console.audit() == [], page
            assert console.page.evaluate("document.documentElement.scrollWidth") <= width, page
