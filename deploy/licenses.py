"""Prints the licences of what is linked into `weir`, for the release archive."""

import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
NOTICE = re.compile(r"(un)?licen[cs]es?|copying|copyright|notice", re.IGNORECASE)
HEAD = """\
# Software in Weir

The binary holds OpenSSL (Apache-2.0), zlib (Zlib), Rust's standard library (MIT OR Apache-2.0), and what
follows. The source of each crate is published under its name and version in the Rust package registry.
"""


def cargo(*arguments: str) -> str:
    command = ["cargo", *arguments, "--locked"]
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


def linked_crates() -> list[dict[str, Any]]:
    built = ["--package", "weir-cli", "--features", "cluster"]
    tree = cargo("tree", *built, "--edges", "normal,no-proc-macro", "--prefix", "none")
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    host = cargo("--version", "--verbose").partition("host: ")[2].split()[0]
    packages = json.loads(cargo("metadata", "--format-version", "1", "--filter-platform", host))["packages"]
    return [it for it in packages if it["source"] and (it["name"], f"v{it['version']}") in linked]


def notices(crate: dict[str, Any]) -> set[str]:
    """A crate that carries a C library has that one's in a folder."""
    folder = Path(crate["manifest_path"]).parent
    files = (it for it in [*folder.glob("*"), *folder.glob("*/*")] if NOTICE.match(it.name) and it.is_file())
    return {it.read_text(encoding="utf-8", errors="replace").strip() for it in files if it.suffix != ".rs"}


def main() -> None:
    crates, holders = linked_crates(), defaultdict(list)
    lines = [HEAD, "| Crate | Version | Licence |", "|---|---|---|"]
    for crate in crates:
        lines.append(f"| {crate['name']} | {crate['version']} | {crate['license'] or 'See below'} |")
        for text in sorted(notices(crate)):
            holders[text].append(crate["name"])
    for text, names in holders.items():
        lines += ["", f"## {', '.join(dict.fromkeys(names))}", "", "````", text, "````"]
    lines += ["", "# Software in the console", "", (ROOT / "console/dist/licenses.md").read_text("utf-8")]
    sys.stdout.buffer.write("\n".join(lines).encode())


if __name__ == "__main__":
    main()
