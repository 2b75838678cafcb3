"""Builds the plugin in the working folder. `weir plugin build` runs this with the file to write."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from leak_repair import repair

# Exact, because `repair` relies on how this version's runtime owns memory.
VERSION = "0.25.1"


def check_version() -> None:
    found = subprocess.check_output(["componentize-py", "--version"], text=True).split()[-1]
    if found != VERSION:
        sys.exit(f"componentize-py is {found}, not {VERSION}. Run `pip install componentize-py=={VERSION}`.")


def componentize(scratch: Path) -> bytes:
    component = scratch / "plugin.wasm"
    # With no virtual environment, componentize-py would take whatever packages the machine has.
    (scratch / "lib/site-packages").mkdir(parents=True)
    packages = ".venv" if Path(".venv/lib").is_dir() else os.environ.get("VIRTUAL_ENV") or str(scratch)
    command = [
        *("componentize-py", "--quiet", "--wit-path", "weir/wit", "--world", "described-plugin"),
        *("componentize", "weir_plugin._component", "--output", str(component)),
        *("--python-path", ".", "--python-path", str(Path(__file__).parent)),
    ]
    environment = os.environ | {"VIRTUAL_ENV": packages}
    done = subprocess.run(command, env=environment, stderr=subprocess.PIPE, text=True)
    if done.returncode != 0:
        sys.exit(plugins_own_error(done.stderr))
    return component.read_bytes()


def plugins_own_error(output: str) -> str:
    """What `_component` marked, if it was the plugin that failed, without the toolchain's tracebacks."""
    parts = output.split("\x1e")
    return parts[1] if len(parts) > 2 else output


def main(target: str) -> None:
    check_version()
    with tempfile.TemporaryDirectory() as scratch:
        Path(target).write_bytes(repair(componentize(Path(scratch))))


if __name__ == "__main__":
    main(sys.argv[1])
