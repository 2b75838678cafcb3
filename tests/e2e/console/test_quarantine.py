"""Held rows: found by their rule, then repaired and replayed, or discarded."""

import re
from datetime import datetime
from decimal import Decimal

from playwright.sync_api import expect

from e2e.console.common import order, wait_for_rows
from harness.flows import flow, quarantined, send, source


def held(console):
    return console.card("Held rows").get_by_role("listitem")


def rules(console):
    return console.page.get_by_role("navigation", name="Rules").get_by_role("link")


def field(console, name):
    return console.dialog.get_by_label(name, exact=True)


def states(project):
    return dict(quarantined(project, "row_id, state", "orders"))


def amounts(project):
    return dict(project.rows("orders", "SELECT id, amount FROM t WHERE id > 3"))


def test_a_row_is_repaired_and_replayed(own, console):
    console.link("Review rows").click()
    expect(rules(console)).to_contain_text(["not_negative", "Could not be decoded"])
    row = held(console).filter(has_text="Cy")
    expect(row).to_contain_text("amount >= 0")
    row.get_by_role("button", name="Repair").click()

    amount = field(console, "amount")
    expect(amount).to_have_value("-4.00")
    # Enter sends the last edit, also if nothing has been drawn since.
    amount.evaluate(
        """async (field) => {
          field.value = "4.25";
          field.dispatchEvent(new Event("input"));
          await Promise.resolve();
          field.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter" }));
        }"""
    )
    expect(console.dialog).to_have_count(0)
    expect(held(console)).to_contain_text(["Dora"])
    expect(row).to_have_count(0)

    rules(console).filter(has_text="Could not be decoded").click()
    held(console).filter(has_text="6,50").get_by_role("button", name="Repair").click()
    amount.fill("-6.50")
    amount.press("Enter")
    expect(console.dialog.get_by_role("alert")).to_contain_text(re.compile("1 still held.*amount >= 0"))
    expect(console.text("Could not be decoded")).to_have_count(0)
    amount.fill("6.50")
    console.confirm("Replay")
    assert amounts(own) == {4: Decimal("4.25"), 6: Decimal("6.50")}
    assert states(own) == {4: "replayed", 5: "held", 6: "replayed"}


def test_values_of_every_shape_are_repaired_and_the_others_stay_as_they_were(project, console):
    columns = """big BIGINT, tags TEXT[], size STRUCT<w INT, unit TEXT>, at TIMESTAMP, note TEXT,
      code BYTEA, codes BYTEA[], n INT"""
    project.define(source(columns) + "CREATE VALIDATION v CHECK (n > 0);" + flow("VALIDATIONS = ('v')"))
    send(project, {"big": 2**53 + 1, "size": {"w": 1}, "note": "x", "code": "a", "codes": ["b"], "n": 0})
    edits = {
        "tags": """["it's", null]""",
        "size": '{"w": 2, "unit": "cm"}',
        "at": "2026-02-03 04:05:06",
        "code": "00ff",
        "n": "1",
    }
    project.run_once()
    with project.running():
        console.log_in(project)
        console.go("quarantine")
        held(console).get_by_role("button", name="Repair").click()
        expect(field(console, "big")).to_have_value(str(2**53 + 1))
        expect(field(console, "big")).to_be_focused()
        expect(field(console, "code")).to_have_value("61")
        expect(field(console, "codes")).not_to_be_editable()
        for name, value in edits.items():
            field(console, name).fill(value)
        console.dialog.get_by_label("NULL for note").check()
        console.confirm("Replay")
    size, at = {"w": 2, "unit": "cm"}, datetime(2026, 2, 3, 4, 5, 6)
    assert project.rows("items") == [(2**53 + 1, ["it's", None], size, at, None, b"\x00\xff", [b"b"], 1)]


def test_a_line_without_a_record_is_filled_in_once_the_columns_are_known(own, console):
    send(own, '{"id": 7, "amou')
    wait_for_rows(own, "SELECT count(*) FROM quarantine.orders", [(4,)])
    console.page.route("**/columns?*", lambda route: route.abort(), times=1)
    console.go("quarantine", flow="orders", stage="decode")
    held(console).filter(has_text='"id": 7').get_by_role("button", name="Repair").click()
    expect(console.dialog.get_by_role("alert")).to_be_visible()
    expect(console.dialog.get_by_role("button", name="Replay")).to_be_disabled()

    console.button("Try again").click()
    field(console, "id").fill("7")
    field(console, "amount").fill("7.70")
    console.confirm("Replay")
    assert own.rows("orders", "SELECT * FROM t WHERE id > 3") == [(7, None, Decimal("7.70"))]


def test_a_repair_of_all_spares_rows_that_came_later(own, console):
    console.go("quarantine")
    expect(held(console)).to_have_count(2)
    send(own, order(7, "Flo", -7))
    expect(console.button("Show 1 newer")).to_be_visible()

    console.button("Repair all 2").click()
    console.dialog.get_by_label("SET").fill("amount = abs(amont)")
    console.dialog.get_by_role("button", name="Replay").click()
    expect(console.dialog.get_by_role("alert")).to_contain_text("amont")
    console.dialog.get_by_label("SET").fill("amount = abs(amount) -- the sign slipped")
    console.confirm("Replay")
    assert amounts(own) == {4: 4, 5: 5}
    expect(held(console)).to_contain_text(["Flo"])


def test_rows_are_discarded_or_replayed_as_they_are(own, console):
    console.go("quarantine")
    held(console).filter(has_text="Dora").get_by_role("checkbox").check()
    console.button("Discard 1 selected").click()
    console.confirm("Discard")
    expect(held(console)).to_have_count(1)
    assert states(own) == {4: "held", 5: "discarded", 6: "held"}

    own.sql("ALTER FLOW orders SET VALIDATIONS = ()")
    held(console).get_by_role("button", name="Replay").click()
    expect(console.card("Answers")).to_contain_text("1 replayed")
    assert amounts(own) == {4: -4}

    held(console).filter(has_text="Emil").get_by_role("button", name="Discard").click()
    console.confirm("Discard")
    expect(console.text("No rows are held")).to_be_visible()
    assert states(own) == {4: "replayed", 5: "discarded", 6: "discarded"}
