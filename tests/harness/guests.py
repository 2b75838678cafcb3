"""Plugins built from source with `weir plugin build`, in any language, and cached between runs."""

import fcntl
import functools
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from harness.project import REPOSITORY, Project

MARKERS = {"rust": "Cargo.toml", "go": "go.mod", "js": "package.json", "python": "plugin.py", "c": "plugin.c"}
LANGUAGES = tuple(MARKERS)

CACHE = Path(os.environ.get("WEIR_TEST_CACHE") or Path.home() / ".cache" / "weir").resolve()
COMPILED = CACHE / "compiled"
"""Machine code that projects share through WEIR_PLUGIN_CACHE."""

_SDKS = REPOSITORY / "guest-sdk"
_WIT = REPOSITORY / "wit" / "plugin.wit"
_WORKSPACE = REPOSITORY / "plugins"
_PRODUCTS = {"node_modules", "target", "__pycache__"}


def built(folder: str | Path) -> Path:
    """The .wasm of the plugin in `folder`, which is absolute or relative to the repository."""
    folder = REPOSITORY / folder
    language = language_of(folder)
    sources = _sources(folder, language)
    # `dev` and `plugins/build` pin the tools.
    settings = [_SDKS / language / "dev"]
    if language == "rust":
        settings += [_WORKSPACE / name for name in ("build", "Cargo.toml", "Cargo.lock")]
    digest = _digest(sources | {f"/{path.name}": path for path in settings})
    module = CACHE / "guests" / f"{language}-{folder.name}-{digest}" / f"{folder.name}.wasm"
    with _locked(module.parent.name):
        if not module.exists():
            _build(folder, language, sources, module)
    return module


def install(project: Project, folder: str | Path, name: str | None = None) -> Path:
    """Puts the plugin in `folder` into the project, under the folder's name unless given another."""
    module = built(folder)
    _compile(module)
    project.environment["WEIR_PLUGIN_CACHE"] = str(COMPILED)
    return project.write(f"plugins/{name or module.stem}.wasm", module.read_bytes())


def language_of(folder: Path) -> str:
    for language, marker in MARKERS.items():
        if (folder / marker).exists():
            return language
    raise FileNotFoundError(f"{folder} has none of {', '.join(MARKERS.values())}")


def path(*languages: str) -> str:
    """PATH with the tools of these languages, or of all. What is missing is installed."""
    folders = [_tools(language) for language in languages or LANGUAGES]
    return os.pathsep.join(filter(None, [*folders, os.environ["PATH"]]))


@contextmanager
def toolchain(language: str) -> Iterator[dict[str, str]]:
    """The variables with which to run `weir plugin build`, for as long as the block lasts."""
    variables = {
        "PATH": path(language),
        "CARGO_TARGET_DIR": str(CACHE / "guest-target"),
        "WEIR_PLUGIN_CACHE": str(COMPILED),
    }
    # Crates of one name write the same file in the shared folder, so they take turns.
    with _locked("cargo") if language == "rust" else nullcontext():
        yield variables


@functools.cache
def _tools(language: str) -> str:
    with _locked(f"tools-{language}"):
        return _run([_SDKS / language / "dev", "tools"], {"WEIR_TEST_CACHE": str(CACHE)}).strip()


def _build(folder: Path, language: str, sources: dict[str, Path], module: Path) -> None:
    with tempfile.TemporaryDirectory(prefix="weir-guest-") as scratch, toolchain(language) as variables:
        project = Path(scratch, "project")
        project.mkdir()
        if not (language == "rust" and folder.parent == _WORKSPACE):
            folder = _copy(sources, Path(scratch, "source", folder.name))
        _run([os.environ["WEIR_BINARY"], "-C", project, "plugin", "build", folder], variables)
        module.parent.mkdir(parents=True, exist_ok=True)
        Path(shutil.copy(project / "plugins" / module.name, module.with_suffix(".part"))).replace(module)


@functools.cache
def _compile(module: Path) -> None:
    """Fills COMPILED, so that tests which start together wait for one compilation and do not each make it."""
    with tempfile.TemporaryDirectory(prefix="weir-guest-") as project, _locked(module.parent.name):
        shutil.copytree(module.parent, Path(project, "plugins"))
        command: list[str | Path] = [
            os.environ["WEIR_BINARY"],
            "-C",
            project,
            "plugin",
            "inspect",
            module.stem,
        ]
        _run(command, {"WEIR_PLUGIN_CACHE": str(COMPILED)})


def _sources(folder: Path, language: str) -> dict[str, Path]:
    """The files of a build, by their place in it. The SDK is the checkout's, unless `plugin new` gave one."""
    if (folder / "weir").exists() and not folder.is_relative_to(REPOSITORY):
        return _files(folder)
    sdk = _files(_SDKS / language, without=("templates", "tests", "dev"))
    return (
        _files(folder, without=("weir",))
        | {f"weir/sdk/{language}/{name}": file for name, file in sdk.items()}
        | {"weir/wit/plugin.wit": _WIT}
    )


def _files(folder: Path, without: tuple[str, ...] = ()) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for entry in folder.iterdir():
        if entry.name.startswith(".") or entry.name in _PRODUCTS or entry.name in without:
            continue
        if entry.is_dir():
            found |= {f"{entry.name}/{name}": file for name, file in _files(entry).items()}
        else:
            found[entry.name] = entry
    return found


def _digest(files: dict[str, Path]) -> str:
    hashes = sorted((name, hashlib.sha256(file.read_bytes()).hexdigest()) for name, file in files.items())
    return hashlib.sha256(repr(hashes).encode()).hexdigest()[:16]


def _copy(files: dict[str, Path], folder: Path) -> Path:
    """The copies get new times, or cargo could take another crate's build for theirs."""
    for name, file in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder / name)
    if (manifest := folder / "weir/sdk/rust/Cargo.toml").exists():
        manifest.write_text(re.sub(r"(?m)^workspace = .*\n", "", manifest.read_text()))
    return folder


def _run(command: list[str | Path], variables: dict[str, str]) -> str:
    done = subprocess.run(
        command, env=os.environ | variables, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if done.returncode != 0:
        words = " ".join(map(str, command))
        raise RuntimeError(f"`{words}` exited {done.returncode}\n{done.stdout}{done.stderr}")
    return done.stdout


@contextmanager
def _locked(name: str) -> Iterator[None]:
    """Keeps out other processes, such as the workers of pytest-xdist."""
    (CACHE / "locks").mkdir(parents=True, exist_ok=True)
    with (CACHE / "locks" / name).open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
