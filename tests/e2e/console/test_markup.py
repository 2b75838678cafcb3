"""Names and values that look like markup or SQL are shown as text, and sent back as they are."""

from playwright.sync_api import expect

from e2e.console.common import state
from e2e.names.common import quoted, read
from harness.flows import SYNC_PER_FILE, flow, send, source
from harness.judge import literal

SCRIPT = "<script>alert('value')</script>"
FLOW = "<img src=x onerror=alert(1)>\"'; --/?#%25&"
RULE = "<script>alert(2)</script>' OR '' = '"
COLUMN = '<iframe src=x>" = 1, "n'
REPAIRED = "</textarea><img src=x>', n = 99 -- \\"


def shows_as_text(console, *texts):
    for text in texts:
        expect(console.page.get_by_role("main")).to_contain_text(text)
    expect(console.page.locator("body :is(script, iframe, [onerror], img:not(.brand img))")).to_have_count(0)


def test_hostile_names_and_values_stay_text_on_every_page(project, console):
    project.define(
        source(f"id BIGINT PRIMARY KEY, {quoted(COLUMN)} TEXT, n INT")
        + f"CREATE VALIDATION {quoted(RULE)} CHECK (n > 0);"
        + "CREATE VALIDATION small CHECK (n < 100);"
        + flow(f"VALIDATIONS = ({literal(RULE)}, 'small')", SYNC_PER_FILE, quoted(FLOW))
        + f"CREATE MATERIALIZED VIEW seen AS SELECT id, {quoted(COLUMN)} FROM {quoted(FLOW)};"
    )
    send(project, *({"id": id, COLUMN: SCRIPT, "n": n} for id, n in enumerate([1, -1, -2, -3, 100])))
    project.run_once()
    with project.running():
        console.log_in(project)
        shows_as_text(console, FLOW, RULE)

        console.rows("Flows").get_by_role("link", name=FLOW).click()
        console.button(f"Pause {FLOW}").click()
        expect(console.button(f"Resume {FLOW}")).to_be_visible()
        assert state(project, FLOW) == "PAUSED"
        shows_as_text(console, FLOW, RULE)
        console.link("Definition").click()
        shows_as_text(console, quoted(RULE), quoted(COLUMN))

        console.go("quarantine", flow=FLOW)
        expect(console.card("Held rows").get_by_role("listitem")).to_have_count(3)
        shows_as_text(console, FLOW, RULE, COLUMN, SCRIPT)
        console.card("Held rows").get_by_role("button", name="Repair entry").first.click()
        expect(console.dialog.get_by_label(COLUMN, exact=True)).to_have_value(SCRIPT)
        console.dialog.get_by_label(COLUMN, exact=True).fill(REPAIRED)
        console.dialog.get_by_label("n", exact=True).fill("3")
        shows_as_text(console, literal(REPAIRED))
        console.confirm("Replay")
        assert read(project, FLOW) == [(0, SCRIPT, 1), (3, REPAIRED, 3)]
        console.button("Discard all 2").click()
        console.confirm("Discard")
        held = project.sql(f"SELECT rule FROM quarantine.{quoted(FLOW)} WHERE state = 'held'")
        assert held == [{"rule": "small"}]

        console.go("sql")
        console.page.get_by_role("complementary").get_by_role("button", name="onerror").click()
        console.button("Run").click()
        shows_as_text(console, COLUMN, SCRIPT, REPAIRED)
        console.run(
            f"ALTER MATERIALIZED VIEW seen AS SELECT id, {quoted(COLUMN)} FROM {quoted(FLOW)} WHERE n > 9"
        )
        expect(console.rows("Sample rows").filter(has_text=SCRIPT)).to_have_count(1)
        shows_as_text(console, COLUMN)
        console.run(f"SELECT {literal(SCRIPT)}::INT")
        expect(console.page.get_by_role("alert")).to_contain_text(SCRIPT)
        shows_as_text(console)
