"""Headless Chromium on the console of a running project."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlencode

from playwright.sync_api import Browser, ConsoleMessage, Locator, Page, Request, expect, sync_playwright

from harness.project import REPOSITORY, Project

PATIENCE_MS = 90_000
PROGRAMS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
ARGUMENTS = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
)
AXE = REPOSITORY / "console" / "node_modules" / "axe-core" / "axe.min.js"

_REPORT_VIOLATIONS = """addEventListener("securitypolicyviolation", (it) =>
  console.error(`${it.violatedDirective} refused ${it.blockedURI}`))"""
_AUDIT = """async () => (await axe.run({ resultTypes: ["violations"] })).violations.flatMap((rule) =>
  rule.nodes.map((node) => `${rule.id} at ${node.target}: ${node.failureSummary}`))"""


def find_chromium() -> str:
    chosen = os.environ.get("WEIR_TEST_CHROMIUM")
    for program in [chosen] if chosen else PROGRAMS:
        if found := shutil.which(program):
            return found
    raise FileNotFoundError(
        f"there is no {chosen or 'Chromium on PATH'}. Install it (`apt-get install chromium`), "
        "or set WEIR_TEST_CHROMIUM to its program or Chrome's"
    )


@contextmanager
def chromium() -> Iterator[Browser]:
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=ARGUMENTS)
        try:
            yield browser
        finally:
            browser.close()


class Console:
    """A tab, and the parts of the console as a user would name them."""

    def __init__(self, page: Page) -> None:
        self.page = page
        self.origin = ""
        self.faults: list[str] = []
        """Errors of scripts, breaches of the content security policy, and requests to other hosts."""
        page.set_default_timeout(PATIENCE_MS)
        page.add_init_script(_REPORT_VIOLATIONS)
        page.on("pageerror", lambda error: self.faults.append(f"uncaught: {error.stack or error}"))
        page.on("dialog", lambda dialog: self.faults.append(f"a script opened {dialog.message!r}"))
        page.on("console", self._check_message)
        page.on("request", self._check_request)

    def _check_message(self, message: ConsoleMessage) -> None:
        # Chromium also logs each refusal by the API, which the console shows to its user.
        is_refusal = message.text.startswith("Failed to load") and "/api/" in message.location["url"]
        if message.type == "error" and not is_refusal:
            self.faults.append(f"logged: {message.text} at {message.location['url']}")

    def _check_request(self, request: Request) -> None:
        if not request.url.startswith((f"{self.origin}/", "data:")):
            self.faults.append(f"requested {request.url}")

    def open(self, project: Project) -> None:
        host, port = project.address("http")
        self.origin = f"http://{host}:{port}"
        self.page.goto(self.origin)

    def enter(self, password: str) -> None:
        self.page.get_by_label("Password").fill(password)
        self.button("Log in").click()

    def log_in(self, project: Project, user: str = "weir") -> None:
        self.open(project)
        self.enter(project.password(user))
        expect(self.button("Log out")).to_be_visible()

    def go(self, page: str, **parameters: str) -> None:
        """As by a link to it."""
        self.page.goto(f"{self.origin}/#/{page}?{urlencode(parameters)}")

    def button(self, name: str) -> Locator:
        return self.page.get_by_role("button", name=name, exact=True)

    def link(self, name: str) -> Locator:
        return self.page.get_by_role("link", name=name, exact=True)

    def text(self, text: str) -> Locator:
        """The elements that contain it."""
        return self.page.get_by_text(text)

    def card(self, title: str) -> Locator:
        return self.page.get_by_role("region", name=title, exact=True)

    def rows(self, table: str) -> Locator:
        return self.page.get_by_role("table", name=table, exact=True).locator("tbody tr")

    def figure(self, label: str) -> Locator:
        """The number under a label."""
        term = self.page.locator("dt").get_by_text(label, exact=True)
        return self.page.locator(".figure", has=term).locator(".value")

    @property
    def dialog(self) -> Locator:
        return self.page.get_by_role("dialog")

    @property
    def editor(self) -> Locator:
        return self.page.get_by_role("textbox", name="SQL", exact=True)

    def confirm(self, verb: str) -> None:
        """Presses the button of the open dialog, and waits until that has closed."""
        self.dialog.get_by_role("button", name=re.compile(f"^{verb}")).click()
        expect(self.dialog).to_have_count(0)

    def run(self, sql: str) -> None:
        """In the editor, which must be on show."""
        self.editor.press("ControlOrMeta+a")
        self.page.keyboard.insert_text(sql)
        self.button("Run").click()

    def audit(self) -> list[str]:
        """What axe-core finds wrong with the page as it is."""
        if not self.page.evaluate("'axe' in window"):
            assert AXE.exists(), "axe-core is missing. Install it with `console/dev tools`"
            self.page.evaluate(AXE.read_text())
        return list(self.page.evaluate(_AUDIT))


@contextmanager
def tab(browser: Browser, **options: Any) -> Iterator[Console]:
    """With cookies of its own. `options` are those of Playwright's contexts. It fails on any fault."""
    defaults: dict[str, Any] = {"viewport": {"width": 1280, "height": 900}, "reduced_motion": "reduce"}
    with browser.new_context(**defaults | options) as context:
        console = Console(context.new_page())
        yield console
        assert not console.faults, "\n".join(console.faults)
