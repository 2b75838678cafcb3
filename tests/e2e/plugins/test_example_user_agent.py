"""The example plugins/user_agent, in TypeScript."""

import json

import pytest

from harness import guests
from harness.flows import flow, plugin, send, source
from harness.project import REPOSITORY

WEBKIT = "AppleWebKit/537.36 (KHTML, like Gecko)"
CHROME = f"{WEBKIT} Chrome/126.0.1"
WINDOWS = "Mozilla/5.0 (Windows NT 10.0; Win64; x64)"
MAC = "Mozilla/5.0 (Macintosh; Intel Mac OS X 10_15_7)"
IPHONE = f"Mozilla/5.0 (iPhone; CPU iPhone OS 17_5 like Mac OS X) {WEBKIT}"
IPAD = f"Mozilla/5.0 (iPad; CPU OS 17_5 like Mac OS X) {WEBKIT}"
ANDROID = "Mozilla/5.0 (Linux; Android 14;"

PEOPLE = {
    f"{WINDOWS} {CHROME} Safari/537.36": ("Chrome", "126.0.1", "Windows", "desktop"),
    f"{WINDOWS} {CHROME} Safari/537.36 Edg/125.2": ("Edge", "125.2", "Windows", "desktop"),
    f"{MAC} {CHROME} Safari/537.36 OPR/111.0": ("Opera", "111.0", "macOS", "desktop"),
    f"{MAC} {WEBKIT} Version/17.4.1 Safari/605.1.15": ("Safari", "17.4.1", "macOS", "desktop"),
    f"Mozilla/5.0 (X11; CrOS x86_64 1.0) {CHROME}": ("Chrome", "126.0.1", "ChromeOS", "desktop"),
    "Mozilla/5.0 (X11; Linux; rv:127.0) Gecko/2010 Firefox/127.0": ("Firefox", "127.0", "Linux", "desktop"),
    "Mozilla/5.0 (Windows NT 6.1; Trident/7.0; rv:11.0)": ("Internet Explorer", "11.0", "Windows", "desktop"),
    "Opera/9.80 (Windows NT 6.1) Presto/2.12 Version/12.16": ("Opera", "12.16", "Windows", "desktop"),
    f"{IPHONE} Version/17.5 Mobile/15E148 Safari/604.1": ("Safari", "17.5", "iOS", "phone"),
    f"{IPHONE} Mobile/15E148": ("Apple WebView", None, "iOS", "phone"),
    f"{IPHONE} Mobile/15E148 Instagram 337.0.3 (fr_FR)": ("Instagram", "337.0.3", "iOS", "phone"),
    f"{IPAD} CriOS/126.0 Mobile/15E148 Safari/604.1": ("Chrome", "126.0", "iOS", "tablet"),
    f"{ANDROID} SM-X700) {CHROME} Safari/537.36": ("Chrome", "126.0.1", "Android", "tablet"),
    f"{ANDROID} K) SamsungBrowser/25.0 {CHROME} Mobile": ("Samsung Internet", "25.0", "Android", "phone"),
    f"{ANDROID} Pixel 8; wv) {CHROME} Mobile": ("Android WebView", "126.0.1", "Android", "phone"),
    f"{ANDROID} CUBOT X30) {CHROME} Mobile Safari/537.36": ("Chrome", "126.0.1", "Android", "phone"),
    f"{ANDROID} BRAVIA 4K) {CHROME} Safari/537.36": ("Chrome", "126.0.1", "Android", "tv"),
    f"Mozilla/5.0 (Windows NT 10.0; Xbox One) {CHROME} Edge/44.1": ("Edge", "44.1", "Xbox", "console"),
    "Dalvik/2.1.0 (Linux; U; Android 14; Pixel 8)": (None, None, "Android", "other"),
}

BOTS = {
    f"{ANDROID} Nexus 5X) {CHROME} Mobile (compatible; Googlebot/2.1; +http://example.com/bot.html)": (
        "Googlebot",
        "2.1",
    ),
    "Mozilla/5.0 (compatible; Baiduspider-render/2.0)": ("Baiduspider-render", "2.0"),
    "Slackbot-LinkExpanding 1.0 (+https://example.com/robots)": ("Slackbot-LinkExpanding", None),
    "Mozilla/5.0 (compatible; Indexer; +https://example.com/crawler)": (None, None),
    f"Mozilla/5.0 (X11; Linux x86_64) {WEBKIT} HeadlessChrome/126.0": ("Headless Chrome", "126.0"),
    "python-requests/2.32.3": ("Python", "2.32.3"),
}

UNTIDY = {
    None: (None, None, None, None),
    "": (None, None, None, None),
    " - ": (None, None, None, None),
    "日本語 🦀": (None, None, None, "other"),
    "a" * 511 + "🦀" + "bot" * 100_000: (None, None, None, "other"),
    "a" * 500 + "-spider-xxx🦀": ("a" * 500 + "-spider-xxx\ufffd", None, None, "bot"),
    f"{WINDOWS} Chrome/x": ("Chrome", None, "Windows", "desktop"),
    "Mozilla/4.0+(compatible;+MSIE+8.0;+Windows+NT+6.1)": ("Internet Explorer", "8.0", "Windows", "desktop"),
}


@pytest.fixture(autouse=True)
def installed(project):
    guests.install(project, "plugins/user_agent")


def test_headers_are_recognised_in_a_flow(project):
    expected = PEOPLE | {header: (*bot, None, "bot") for header, bot in BOTS.items()} | UNTIDY
    headers = list(expected) * 2
    project.define(
        source("id BIGINT, Agent TEXT")
        + plugin("TRANSFORMATION", "user_agent", column="agent", prefix="ua_")
        + flow("TRANSFORMATIONS = ('user_agent')")
    )
    send(project, *({"id": number, "Agent": header} for number, header in enumerate(headers)))
    project.run_once()
    added = "SELECT ua_browser, ua_browser_version, ua_os, ua_device FROM t ORDER BY id"
    assert project.rows("items", added) == [expected[header] for header in headers]


def test_the_sample_needs_no_options(project):
    sample = REPOSITORY / "plugins/user_agent/sample.jsonl"
    done = project.weir("plugin", "test", "user_agent", "--input", str(sample), "--format", "json")
    devices = [json.loads(line).get("device") for line in done.stdout.splitlines()]
    assert devices == ["desktop", "phone", "tablet", "bot", "bot", None]
