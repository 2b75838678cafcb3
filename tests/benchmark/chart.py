"""Draws Weir beside its peers as SVG, from the JSON lines that a run prints."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from html import escape
from typing import Any

from benchmark.bench import WEIR
from benchmark.measure import Failure

WIDTH, MARGIN, TOP, ROW, BAR = 880, 24, 62, 66, 18
# Where the contenders' names end, and where each panel's bars begin and how long they get.
NAMES_X, TIME_X, TIME_WIDTH, RATIO_X, MEMORY_X, MEMORY_WIDTH = 306, 316, 200, 652, 690, 94

CAPTIONS = {
    "append": "JSON Lines to Parquet",
    "upsert": "one commit",
    "pg-cdc": "a backlog",
    "pg-snapshot": "a copy of a table",
    "view": "changes into sums",
}

# The chart has a ground of its own, because a page's theme need not be the system's.
STYLE = """
text { font: 13px system-ui, "Segoe UI", Helvetica, Arial, sans-serif; fill: #1f2328 }
.ground { fill: #ffffff; stroke: #d1d9e0 } line { stroke: #d1d9e0 }
.quiet { fill: #59636e; font-size: 12px } .strong { font-weight: 600 } .end { text-anchor: end }
.weir { fill: #0969da } .peer { fill: #afb8c1 } .ratio { fill: #0969da; font-size: 20px; font-weight: 600 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .ground { fill: #0d1117; stroke: #3d444d } line { stroke: #3d444d }
  .quiet { fill: #9198a1 } .weir, .ratio { fill: #4493f8 } .peer { fill: #59636e }
}
"""


@dataclass(frozen=True)
class Pair:
    """The costs of Weir and of a peer in one run of a workload."""

    weir: dict[str, Any]
    peer: dict[str, Any]


def pairs(lines: Iterable[str], peers: Mapping[str, str]) -> dict[str, Pair]:
    """For each workload of `peers`, its last run that had the peer. Other lines are passed over."""
    weir, found = {}, {}
    for record in (json.loads(line) for line in lines if line.startswith('{"workload"')):
        name, contender = record["workload"], record.get("contender")
        # A run prints Weir before the peer.
        if contender == WEIR:
            weir[name] = record
        elif name in weir and contender and contender == peers.get(name):
            found[name] = Pair(weir[name], record)
    if not found:
        raise Failure(f"none of {', '.join(peers)} ran beside its peer")
    return {name: found[name] for name in peers if name in found}


def _short(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.1f}" if value >= 0.995 else f"{value:.2f}"


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{style}">{escape(words)}</text>'


def _bar(x: float, y: float, length: float, words: str, style: str) -> str:
    length = max(length, 2)
    bar = f'<rect x="{x}" y="{y}" width="{length:.1f}" height="{BAR}" rx="2" class="{style}"/>'
    return bar + _text(x + length + 6, y + 14, words)


def _row(name: str, pair: Pair, top: int, most_mb: float) -> Iterator[str]:
    yield f'<line x1="{MARGIN}" y1="{top}" x2="{WIDTH - MARGIN}" y2="{top}"/>'
    scale = pair.weir["scale"]
    yield _text(MARGIN, top + 27, name if scale == 1 else f"{name} × {scale:g}", "strong")
    yield _text(MARGIN, top + 47, CAPTIONS[name], "quiet")
    longest = max(pair.weir["wall_s"], pair.peer["wall_s"])
    for it, y, style in ((pair.weir, top + 13, "weir"), (pair.peer, top + 35, "peer")):
        yield _text(NAMES_X, y + 14, it["contender"], "end")
        yield _bar(TIME_X, y, TIME_WIDTH * it["wall_s"] / longest, f"{_short(it['wall_s'])} s", style)
        yield _bar(MEMORY_X, y, MEMORY_WIDTH * it["peak_mb"] / most_mb, f"{it['peak_mb']:,.0f} MB", style)
    ratio = pair.peer["wall_s"] / pair.weir["wall_s"]
    yield _text(RATIO_X, top + 40, f"{ratio:.2f}×" if ratio < 2 else f"{_short(ratio)}×", "ratio end")


def svg(found: Mapping[str, Pair]) -> str:
    height = TOP + ROW * len(found) + 8
    most_mb = max(it["peak_mb"] for pair in found.values() for it in (pair.weir, pair.peer))
    size = f'width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img">',
        "<title>Wall time and peak memory of Weir and its peers</title>",
        f"<style>{STYLE}</style>",
        f'<rect x="0.5" y="0.5" width="{WIDTH - 1}" height="{height - 1}" rx="8" class="ground"/>',
        _text(MARGIN, 32, "Weir beside its peers", "strong"),
        _text(MARGIN, 50, "Shorter bars are better", "quiet"),
        _text(TIME_X, 32, "Wall time", "strong"),
        _text(TIME_X, 50, "each pair on its own scale", "quiet"),
        _text(RATIO_X, 32, "Weir's speed", "strong end"),
        _text(RATIO_X, 50, "times the peer's", "quiet end"),
        _text(MEMORY_X, 32, "Peak memory", "strong"),
        _text(MEMORY_X, 50, "all on one scale", "quiet"),
    ]
    for n, (name, pair) in enumerate(found.items()):
        parts += _row(name, pair, TOP + ROW * n, most_mb)
    return "\n".join([*parts, "</svg>\n"])
