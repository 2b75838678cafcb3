"""The tutorial of each language works as it is written.

Its blocks are taken in order. An `sh` block is run, a block with a `title` is written to that file, and each
line of a `text` block must be within the output of the `sh` block before it.
"""

import os
import re
import subprocess
from pathlib import Path

import pytest

from harness import guests
from harness.project import REPOSITORY

pytestmark = pytest.mark.timeout(1800)


def blocks(language):
    """The info string and the text of each block under the heading `Tutorial`."""
    page = (REPOSITORY / "docs" / "plugins" / f"{language}.md").read_text()
    rest = page.partition("\n## Tutorial\n")[2]
    for found in re.finditer(r"^```([^\n]*)\n(.*?)^```$|^## ", rest, re.MULTILINE | re.DOTALL):
        if found[1] is None:
            return
        yield found[1], found[2]


class Shell:
    """Runs scripts, each in the folder in which the one before it ended."""

    def __init__(self, scratch, variables):
        self.folder = scratch / "home"
        self.folder.mkdir()
        (scratch / "bin").mkdir()
        (scratch / "bin/weir").symlink_to(Path(os.environ["WEIR_BINARY"]).resolve())
        self._last_folder = scratch / "last-folder"
        self._environment = {
            name: value for name, value in os.environ.items() if not name.startswith("WEIR_")
        }
        self._environment |= variables | {
            "PATH": f"{scratch / 'bin'}{os.pathsep}{variables['PATH']}",
            "XDG_CONFIG_HOME": str(scratch / "config"),
        }

    def run(self, script):
        done = subprocess.run(
            ["bash", "-e", "-c", f'{script}\npwd >"$0"', self._last_folder],
            cwd=self.folder,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == 0, f"{script}\n{done.stdout}"
        self.folder = Path(self._last_folder.read_text().strip())
        return done.stdout


def test_a_tutorial_works(language, tmp_path):
    steps = list(blocks(language))
    assert {"sh", "text"} <= {info for info, _ in steps}
    with guests.toolchain(language) as variables:
        shell, output = Shell(tmp_path, variables), ""
        for info, text in steps:
            if title := re.search(r'title="(.+?)"', info):
                (shell.folder / title[1]).parent.mkdir(parents=True, exist_ok=True)
                (shell.folder / title[1]).write_text(text)
            elif info == "sh":
                output = shell.run(text)
            elif info == "text":
                assert [line for line in text.splitlines() if line not in output] == [], output
