"""plugins: what a row costs in each language, and what a Python plugin costs a flow."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmark import orders
from benchmark.bench import Bench, Project
from benchmark.measure import Failure, Sample, measure
from harness import guests
from harness.project import REPOSITORY

ROWS = 1 << 18
BATCH_ROWS = 8192
LANGUAGES = {"rust": "Rust", "c": "C", "go": "Go", "js": "JavaScript", "python": "Python"}
NARROW, WIDE = "Rust, two columns of 10", "Rust, two columns of 200"
MASK, NATIVE = "mask_email", "mask_email compiled natively"
RESTART, RESTART_WITH_PYTHON = "a restart", "a restart with a Python plugin"
FEW_BATCHES, MANY_BATCHES = "Python, 1,000 batches", "Python, 10,000 batches"
FLOW = "a flow through Python"

SOURCE = "CREATE SOURCE inbox TYPE = 'files' WITH 'path' = 'in/', 'format' = 'parquet';"
PLAIN = SOURCE + "CREATE FLOW orders SOURCE = 'inbox';"
MASKING = f"""{SOURCE}
    CREATE TRANSFORMATION masked TYPE = 'PLUGIN' WITH 'plugin' = 'python', 'case' = 'mask';
    CREATE FLOW orders SOURCE = 'inbox' TRANSFORMATIONS = ('masked');"""
MASKED = "if(email LIKE '%@%', email[1] || '***' || email[instr(email, '@'):], '***')"


def generate(folder: Path, rows: int) -> None:
    narrow = f"SELECT * REPLACE (amount::DOUBLE AS amount) FROM orders(0, {rows})"
    wide = f"SELECT *, {', '.join(f'qty + {it} AS c{it}' for it in range(190))} FROM ({narrow})"
    samples = {"narrow": narrow, "wide": wide, "batch": f"{narrow} LIMIT 1024"}
    orders.export({folder / f"{name}.parquet": query for name, query in samples.items()}, "FORMAT parquet")
    orders.export({folder / "emails.txt": f"SELECT email FROM ({narrow})"}, "FORMAT csv, HEADER false")


def attempt(
    project: Project, contender: str, plugin: str, case: str | None, sample: Path, passes: int
) -> Sample:
    """Runs `weir plugin test`, which times all that the stage does in a flow, and checks what it prints."""
    output = project.folder / "test.log"
    output.unlink(missing_ok=True)
    command: list[str | Path] = [
        project.binary,
        "-C",
        project.folder,
        "plugin",
        "test",
        plugin,
        "--input",
        sample,
    ]
    command += ["--passes", str(passes), "--format", "csv", *(["--option", f"case={case}"] if case else [])]
    measured = measure(contender, command, output, project.environment)
    rows, _, summary = output.read_text().rstrip().rpartition("\n")
    output.write_text(rows)
    columns = "SELECT count(*), sum(hash(id, amount, {})) FROM {}"
    made = columns.format("email", f"read_csv('{output}')")
    expected = columns.format("email" if case == "identity" else MASKED, f"'{sample}'")
    pace = re.search(r"([\d.]+) ns per row", summary)
    if not pace or orders.database().sql(made).fetchall() != orders.database().sql(expected).fetchall():
        raise Failure(f"{contender} gave wrong rows: {summary}")
    return replace(measured, ns_per_row=float(pace[1]))


def native(project: Project, emails: Path) -> Sample:
    command: list[str | Path] = [REPOSITORY / "plugins" / "build", "--native", emails]
    # The first call compiles it.
    subprocess.run(command, check=True, capture_output=True)
    output = project.folder / "native.log"
    measured = measure(NATIVE, command, output, os.environ)
    return replace(measured, ns_per_row=float(output.read_text().split()[-1]))


def per_row(project: Project, inputs: Path) -> Iterator[Sample]:
    narrow = inputs / "narrow.parquet"
    yield attempt(project, NARROW, "rust", "identity", narrow, 20)
    yield attempt(project, WIDE, "rust", "identity", inputs / "wide.parquet", 20)
    yield attempt(project, MASK, "mask_email", None, narrow, 20)
    yield native(project, inputs / "emails.txt")
    for language, name in LANGUAGES.items():
        passes = 3 if language in ("js", "python") else 20
        if language != "rust":
            yield attempt(project, f"{name}, two columns of 10", language, "identity", narrow, passes)
        yield attempt(project, f"{name}, masking row by row", language, "mask", narrow, passes)
    for contender, batches in ((FEW_BATCHES, 1000), (MANY_BATCHES, 10_000)):
        yield attempt(project, contender, "python", "mask", inputs / "batch.parquet", batches)


def run(bench: Bench) -> Iterator[Sample]:
    rows = bench.scaled(ROWS, BATCH_ROWS)
    inputs = bench.input(f"plugins-{rows}", lambda folder: generate(folder, rows))
    os.environ["WEIR_BINARY"] = str(bench.binary)
    modules = {language: guests.built(f"tests/plugins/conformance/{language}") for language in LANGUAGES}
    compiled = {"WEIR_PLUGIN_CACHE": str(bench.scratch / "compiled")}
    lab = bench.project("lab", "", "mask_email", **compiled)
    for language, module in modules.items():
        shutil.copy(module, lab.folder / "plugins" / f"{language}.wasm")
    subprocess.run(
        [lab.binary, "-C", lab.folder, "apply"], env=lab.environment, check=True, capture_output=True
    )
    for number in bench.rounds:
        yield from per_row(lab, inputs)
        plain, masking = bench.project(f"{number}-plain", PLAIN), bench.project(number, MASKING, **compiled)
        shutil.copy(modules["python"], masking.folder / "plugins" / "python.wasm")
        for project in (plain, masking):
            project.receive(inputs / "batch.parquet")
            project.run_once()
        yield plain.run_once(RESTART)
        yield masking.run_once(RESTART_WITH_PYTHON)
        for copy in range(8):
            (masking.folder / "in" / f"{copy}.parquet").hardlink_to(inputs / "narrow.parquet")
        yield masking.run_once(FLOW)
