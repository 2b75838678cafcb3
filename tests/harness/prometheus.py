"""The real Prometheus and its `promtool`."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from harness.project import REPOSITORY, Project, wait_until

ALERTS = REPOSITORY / "deploy" / "alerts.yml"


def _find(name: str) -> str:
    cache = Path(os.environ.get("WEIR_TEST_CACHE") or Path.home() / ".cache" / "weir")
    program = shutil.which(name) or shutil.which(name, path=cache / "prometheus" / "usr" / "bin")
    assert program, f"{name} is neither on PATH nor where tests/run unpacks it"
    return program


def promtool(*arguments: str | Path, text: str = "") -> str:
    """What it says. It must succeed."""
    done = subprocess.run([_find("promtool"), *arguments], input=text, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@contextmanager
def scraping(project: Project) -> Iterator[Callable[[str], Any]]:
    """Scrapes a `running` project with the shipped rules, and gives the `data` of a path of its own API."""
    folder = project.folder.parent / "prometheus"
    folder.mkdir()
    job = {
        "job_name": "weir",
        "authorization": {"credentials": project.password("reader")},
        "static_configs": [{"targets": ["{}:{}".format(*project.address("http"))]}],
    }
    often = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    settings = {"global": often, "rule_files": [str(ALERTS)], "scrape_configs": [job]}
    (folder / "prometheus.yml").write_text(json.dumps(settings))
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"]
    log = folder / "log"
    with log.open("wb") as output:
        process = subprocess.Popen([_find("prometheus"), *options], cwd=folder, stdout=output, stderr=output)
    try:
        wait_until(lambda: "ready to receive web requests" in log.read_text(), "Prometheus is ready")
        (port,) = re.findall(r'"Listening on".* address=127\.0\.0\.1:(\d+)', log.read_text())

        def ask(path: str) -> Any:
            with closing(HTTPConnection("127.0.0.1", int(port), timeout=60)) as connection:
                connection.request("GET", f"/api/v1/{path}")
                return json.load(connection.getresponse())["data"]

        yield ask
    finally:
        process.kill()
        process.wait()
        print(log.read_text())
