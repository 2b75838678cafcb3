"""A flow's page: its figures, and pausing, resuming and restarting it."""

import re

from playwright.sync_api import expect

from e2e.console.common import order, state, wait_for_rows
from harness.flows import counts, send


def test_it_shows_charts_stages_and_syncs(own, console):
    console.rows("Flows").get_by_role("link", name="orders").click()
    send(own, *map(order, range(10, 50)), order(50, amount=-1))
    expect(console.figure("Read")).to_have_text("47")
    expect(console.figure("Written")).to_have_text("43")
    expect(console.figure("Quarantined")).to_have_text("4")
    expect(console.rows("Stages")).to_contain_text(["decode", "not_negative", "write", "commit"])
    expect(console.rows("Syncs")).to_contain_text(["not_negative: 1", "not_negative: 2"])
    for title in ("Throughput", "Quarantine rate"):
        chart = console.page.get_by_role("figure").filter(has_text=title)
        expect(chart).to_contain_text(re.compile(r"peak [0.]*[1-9]"))
        expect(chart.locator("canvas")).to_be_visible()
    expect(console.page.get_by_role("img", name="Greatest lag over time")).to_be_visible()


def test_a_paused_flow_reads_nothing_until_it_is_resumed(own, console):
    console.go("flow", name="orders")
    console.button("Pause orders").click()
    expect(console.button("Resume orders")).to_be_visible()
    expect(console.text("Changes wait in the source")).to_be_visible()
    expect(console.rows("Source tables")).to_contain_text(["On hold"])
    send(own, order(7))
    assert state(own) == "PAUSED" and counts(own, "orders")[0] == 6

    console.button("Resume orders").click()
    expect(console.figure("Read")).to_have_text("7")
    assert state(own) == "RUNNING"
    assert own.rows("orders", "SELECT id FROM t ORDER BY id") == [(1,), (2,), (3,), (7,)]


def test_a_restart_asks_first_and_then_archives_the_table(own, console):
    def archives():
        return [it.name for it in own.lake.glob("public/orders_archive_*")]

    console.go("flow", name="orders")
    console.button("Restart orders").click()
    expect(console.dialog).to_contain_text('ALTER FLOW "orders" SET STATE = CLEAN_AND_RESTART')
    console.confirm("Cancel")
    console.button("Restart orders").click()
    console.page.go_back()
    expect(console.dialog).to_have_count(0)
    console.page.go_forward()
    assert archives() == []

    send(own, order(7))
    expect(console.figure("Written")).to_have_text("4")
    console.button("Restart orders").click()
    console.confirm("Restart")
    (archive,) = archives()
    assert len(own.rows(archive)) == 4
    wait_for_rows(own, "SELECT id FROM orders ORDER BY id", [(1,), (2,), (3,), (7,)])


def test_a_rebuild_that_has_failed_is_cancelled(own, console):
    own.sql("CREATE VALIDATION small CHECK (amount < 15) ON VIOLATION FAIL")
    own.sql("ALTER FLOW orders SET VALIDATIONS = ('small') WITH 'backfill' = 'true'")
    console.go("flow", name="orders")
    expect(console.text("Mend the cause, or cancel the rebuild")).to_be_visible()
    console.button("Cancel rebuild").click()
    console.confirm("Cancel rebuild")
    expect(console.button("Cancel rebuild")).to_have_count(0)
    send(own, order(7, amount=99))
    wait_for_rows(own, "SELECT id FROM orders ORDER BY id", [(1,), (2,), (3,), (7,)])
    expect(console.rows("Source tables")).to_contain_text(["Following"])


def test_the_history_shows_what_each_revision_changed(own, console):
    own.sql("ALTER FLOW orders SET TRANSFORMATIONS = ('loud')")
    console.go("flow", name="orders")
    console.link("Definition").click()
    expect(console.card("Present definition")).to_contain_text("upper(customer)")
    latest = console.card("History").get_by_role("listitem").first
    expect(latest).to_contain_text("Revision 2")
    expect(latest.locator("ins").filter(has_text="TRANSFORMATIONS = ('loud')")).to_be_visible()
