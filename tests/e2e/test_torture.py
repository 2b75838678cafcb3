"""A short torture on each lake must pass, and one of a Weir with a planted mistake must fail."""

import os
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness.flows import flow, send, source
from harness.project import Project
from torture.disk import Disk

FAULTS = "alter-flow replay swap-plugin compact cut-connections fill-disk delete-cache cut-power"
WRITERS = "second-writer frozen-writer"
PUTS = "fail-puts delay-puts lose-responses"


def torture(*arguments):
    command = [sys.executable, "-m", "torture", "--binary", os.environ["WEIR_BINARY"], "--seed", "8"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    with subprocess.Popen([*command, *arguments], env=environment, stdout=subprocess.PIPE, text=True) as run:
        try:
            output, _ = run.communicate()
        finally:
            # After a timeout, this lets it stop its servers.
            run.terminate()
    print(output)
    return run.returncode, output


@pytest.mark.parametrize(
    ("lake", "options", "faults"),
    [
        ("disk", "--kills 16 --rate 5", f"{FAULTS} {WRITERS}"),
        ("s3", "--kills 12 --rate 2 --sources postgres", f"{FAULTS} {WRITERS} {PUTS}"),
    ],
    ids=["disk", "s3"],
)
def test_every_change_is_accounted_for_after_every_kind_of_fault(lake, options, faults):
    status, output = torture("--lake", lake, *options.split())

    assert status == 0
    (done,) = re.findall(r"(?m)^faults: (.*)", output)
    assert set(re.findall(r"\b[1-9]\d* ([a-z-]+)", done)) == set(faults.split())
    changes, *outcomes = map(int, re.findall(r"(?m)^all +(\d+) +(\d+) +(\d+) +(\d+)", output)[0])
    assert changes == sum(outcomes) and all(outcomes)


@pytest.mark.parametrize(
    ("plant", "options", "finding"),
    [
        ("acknowledge-early", "--aim state-written --faults none", "slot|missing"),
        ("publish-twice", "--aim acknowledged --faults none", "too many"),
        ("skip-fsync", "--aim acknowledged --faults cut-power", r"\.(parquet|bin|run|wasm)\b"),
        ("stale-state", "--aim acknowledged --faults none", r"the table \w+ differs"),
    ],
)
def test_a_planted_mistake_is_caught(plant, options, finding):
    status, output = torture("--sources", "postgres", "--kills", "2", "--plant", plant, *options.split())
    if kept := re.search(r"the logs and the lake are in (.*)", output):
        shutil.rmtree(kept[1])

    assert status == 1
    assert re.search(rf"(?s)FAILED with seed 8: .*({finding}).*repeat with: ", output)


def test_the_same_kills_do_no_harm_without_a_plant():
    status, output = torture("--sources", "postgres", "--kills", "2", "--aim", "state-written")

    assert status == 0
    assert "kills: 2 (2 at state-written)" in output


@pytest.mark.parametrize("put", range(1, 8))
def test_a_commit_that_a_killed_process_had_not_synced_outlives_a_later_power_cut(tmp_path, put):
    disk = Disk(tmp_path)
    project = Project(disk.root / "project")
    project.define(
        source("id INT PRIMARY KEY")
        + flow("JOURNAL_ENABLED = 'true'")
        + "CREATE MATERIALIZED VIEW total AS SELECT count(*) AS n FROM items;"
    )
    send(project, {"id": 1})
    killed = project.run_once(status=None, WEIR_FAULT=f"put-unconfirmed:{put}:kill", **disk.environment)
    assert killed.returncode < 0
    project.run_once(**disk.environment)
    commits = set(project.lake.rglob("0*.json"))
    disk.cut_power(random.Random(1), share=1)

    assert {path for path in commits if not path.exists()} == set()
