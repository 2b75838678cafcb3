"""The editor: results, errors at their place, and the preview of an ALTER."""

from playwright.sync_api import expect

from e2e.console.common import SPENT, query, wait_for_rows

TOTALS = "SELECT * FROM spent ORDER BY customer"


def marked(console):
    return console.editor.locator(".cm-lintRange-error")


def test_results_keep_every_digit_and_come_in_pages(shop, console):
    console.log_in(shop)
    console.page.get_by_role("group", name="Graph").get_by_role("link", name="public.orders").click()
    expect(console.editor).to_have_text("SELECT * FROM public.orders LIMIT 100")
    console.editor.press("ControlOrMeta+Enter")
    expect(console.rows("Result")).to_have_count(3)

    console.run("SELECT 9007199254740993 AS n, 0.10 AS d, NULL AS nothing")
    expect(console.rows("Result").locator("td")).to_have_text(["9007199254740993", "0.10", "NULL"])

    console.run("SELECT unnest(range(0, 5000)) AS n")
    expect(console.text("Only the first 1,000 rows")).to_be_visible()
    console.button("Next page of results").click()
    expect(console.rows("Result").first).to_have_text("100")


def test_an_error_is_marked_at_its_place_and_ends_the_run(shop, console):
    console.log_in(shop)
    console.go("sql")
    console.run("SELECT 1;\nSELECT '😀', amont FROM orders;\nSELECT 3")
    expect(marked(console)).to_have_text("amont")
    expect(console.page.get_by_role("alert")).to_contain_text("amount")
    expect(console.button("Line 2, column 13")).to_be_visible()
    expect(console.text("1 more statement did not run")).to_be_visible()

    console.editor.fill("ALTER FLOW orders SET STATE = SLEEP")
    expect(marked(console)).to_have_text("SLEEP")

    console.run("SELECT 1;\nALTER MATERIALIZED VIEW spent AS\n  SELECT custmer FROM orders")
    expect(marked(console)).to_have_text("custmer")
    expect(console.button("Line 3, column 10")).to_be_visible()


def test_the_alter_of_a_view_is_previewed_and_waits_to_be_applied(own, console):
    before = [("Ada", 15), ("Bob", 20)]
    wait_for_rows(own, TOTALS, before)
    console.go("flow", name="spent")
    console.button("Alter").click()
    expect(console.editor).to_contain_text(SPENT)
    alter = """ALTER MATERIALIZED VIEW spent AS
      SELECT customer, sum(amount) AS total, count(*) AS n FROM orders WHERE amount < 10 GROUP BY customer"""
    console.run(alter)
    expect(console.page.get_by_role("list", name="Columns")).to_contain_text("column added n")
    expect(console.figure("Rows removed")).to_have_text("1")
    expect(console.figure("Rows changed")).to_have_text("1")
    changed = console.rows("Sample rows").filter(has_text="Ada")
    expect(changed.locator("del")).to_have_text("15.00")
    expect(changed.locator("ins")).to_have_text("5.00")
    console.button("Cancel").click()
    expect(console.text("It changed nothing")).to_be_visible()
    assert query(own, "SHOW REBUILDS") == [] and query(own, TOTALS) == before

    console.button("Run").click()
    console.button("Apply").click()
    expect(console.text("Done")).to_be_visible()
    wait_for_rows(own, TOTALS, [("Ada", 5, 1)])


def test_the_alter_of_a_flow_is_previewed_and_backfills(own, console):
    console.go("flow", name="orders")
    console.button("Alter").click()
    expect(console.editor).to_contain_text("SET TRANSFORMATIONS = ()")
    offered = console.editor.inner_text()
    console.run("ALTER FLOW orders SET TRANSFORMATIONS = ('loud')")
    expect(console.text("only WITH 'backfill'")).to_be_visible()
    console.run(offered.replace("()", "('loud', 'loud')"))
    expect(console.text("only WITH 'backfill'")).to_have_count(0)
    expect(console.figure("Rows changed")).to_have_text("3")
    expect(console.page.locator(".remarks")).to_contain_text("spent")
    assert own.rows("orders", "SELECT customer FROM t WHERE id = 1") == [("Ada",)]
    console.button("Apply").click()
    wait_for_rows(own, TOTALS, [("ADA", 15), ("BOB", 20)])

    console.go("flow", name="orders")
    expect(console.rows("Stages").filter(has_text="loud")).to_have_count(1)
    console.button("Alter").click()
    expect(console.editor).to_have_text(offered.replace("()", "('loud', 'loud')"), use_inner_text=True)
