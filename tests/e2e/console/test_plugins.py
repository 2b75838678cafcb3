"""A plugin's versions, users, cost and log, and rolling it back."""

import hashlib
import os
import re
from pathlib import Path

from playwright.sync_api import expect

from e2e.console.common import wait_for_rows
from harness.flows import SYNC_PER_FILE, flow, plugin, quarantined, send, source

MARKUP = "<img src=nope>"


def short_hash(module):
    return hashlib.sha256(module).hexdigest()[:12]


def test_a_version_is_rolled_back_and_what_it_logged_stays_text(project, console):
    first = Path(os.environ["WEIR_FIXTURES"], "misbehave.wasm").read_bytes()
    # Of the same length, so the module stays sound.
    second = first.replace(b"asked to panic", MARKUP.encode())
    project.write("plugins/misbehave.wasm", first)
    stage = plugin("TRANSFORMATION", "misbehave", column="n", when=13, how="panic")
    project.define(source("n BIGINT") + stage + flow("TRANSFORMATIONS = ('misbehave')", SYNC_PER_FILE))
    send(project, {"n": 1}, {"n": 2})
    versions, users = console.rows("Versions"), console.rows("Users")
    with project.running():
        console.log_in(project)
        console.go("flow", name="items")
        console.rows("Plugins").get_by_role("link", name="misbehave").click()
        expect(users.locator("td")).to_have_text(["items", "2", "0", *[re.compile(r"[1-9].* [nµm]?s")] * 2])
        expect(console.button("Roll back")).to_have_count(0)

        project.write("plugins/misbehave.wasm", second)
        expect(versions).to_contain_text([f"{short_hash(second)} In force", short_hash(first)])
        # A statement about it returns when the flows are as the catalog says.
        project.sql("ALTER PLUGIN misbehave SET ()")
        send(project, {"n": 13})
        expect(console.card("Log")).to_contain_text(MARKUP)
        expect(console.page.locator("main img")).to_have_count(0)

        console.button("Roll back").click()
        expect(console.dialog).to_contain_text(short_hash(first))
        console.confirm("Roll back")
        expect(versions.first).to_contain_text(f"{short_hash(first)} In force")
        send(project, {"n": 13})
        wait_for_rows(project, "SELECT count(*) FROM quarantine.items", [(2,)])
        (before,), (after,) = quarantined(project, "reason")
        assert MARKUP in before and "asked to panic" in after

        console.button("Reload file").click()
        console.confirm("Reload file")
        expect(versions.first).to_contain_text(f"{short_hash(second)} In force")
