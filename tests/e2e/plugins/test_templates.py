"""What `weir plugin new` makes builds and runs as it stands, outside this repository."""

import json
import shutil
import subprocess
import sys

import pytest

from harness import guests
from harness.project import REPOSITORY

pytestmark = pytest.mark.timeout(1800)

KINDS = ["transform", "rule", "dedup", "function"]
ONLY_TYPE_CHECKED = {("python", "rule"), ("python", "dedup")}
"""Each build of Python takes a minute, and the conformance suite runs these kinds."""


def new(project, language, kind):
    project.weir("plugin", "new", f"first_{kind}", "--lang", language, "--kind", kind)
    return project.folder / f"first_{kind}"


@pytest.mark.parametrize("kind", KINDS)
def test_a_template_builds_and_runs_on_its_sample(project, language, kind):
    folder = new(project, language, kind)
    assert (folder / "weir/wit/plugin.wit").read_bytes() == (REPOSITORY / "wit/plugin.wit").read_bytes()
    assert (folder / ".gitignore").exists()
    if language == "python":
        checked = subprocess.run([sys.executable, "-m", "mypy", "plugin.py"], cwd=folder, capture_output=True)
        assert checked.returncode == 0, checked.stdout.decode()
    if (language, kind) in ONLY_TYPE_CHECKED:
        return

    guests.install(project, folder)
    sample = folder / "sample.jsonl"
    done = project.weir("plugin", "test", folder.name, "--input", str(sample), "--format", "json")
    given = [json.loads(line) for line in sample.read_text().splitlines()]
    shown = [json.loads(line) for line in done.stdout.splitlines()]
    assert shown
    if kind == "transform":
        assert shown != given
    elif kind == "function":
        assert len(shown) == len(given)
        assert f"{folder.name}(" in project.weir("plugin", "inspect", folder.name).stdout
    else:
        assert len(shown) < len(given)
        assert ("rejected: " in done.stderr) == (kind == "rule")


def test_a_missing_tool_gives_its_advice(project, language, tmp_path):
    folder = new(project, language, "transform")
    bare = tmp_path / "bin"
    bare.mkdir()
    for program in ("sh", "dirname"):
        (bare / program).symlink_to(shutil.which(program))
    recipe = json.loads((REPOSITORY / "guest-sdk" / language / "recipe.json").read_text())
    advice = [*recipe["needs"], *recipe["hints"]][0]["fix"]
    assert advice in project.weir("plugin", "build", str(folder), status=1, PATH=str(bare)).stderr
    assert not list(project.folder.glob("plugins/*"))
