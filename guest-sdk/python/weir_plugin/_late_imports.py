"""Lets `import` work after the build, when there are no files.

componentize-py keeps only the modules that were loaded while it built, but `strptime`, `encode` and many
packages import on first use. So the sources that may be wanted are kept in memory, compressed.
"""

import linecache
import re
import sys
import zlib
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

# Large parts of the standard library that are of no use in the sandbox.
LEFT_OUT = {"_pyrepl", "ensurepip", "idlelib", "pydoc_data", "tkinter", "turtle", "turtledemo", "venv"}
IMPORT = re.compile(rb"^\s*(?:import|from)\s+(\w+)", re.MULTILINE)


class KeptSources:
    """A finder and loader for `sys.meta_path`."""

    def __init__(self) -> None:
        self._modules: dict[str, tuple[str, bytes, bool]] = {}

    def keep(self, name: str, path: Path) -> None:
        """Keeps a file, or a folder with all that is in it."""
        for module, file, is_package in _walk(name, path):
            # A namespace package has no file.
            source = file.read_bytes() if file.is_file() else b""
            self._modules.setdefault(module, (str(file), zlib.compress(source), is_package))

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._modules:
            return None
        file, _, is_package = self._modules[name]
        spec = ModuleSpec(name, self, origin=file, is_package=is_package)  # type: ignore[arg-type]
        spec.has_location = True
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        file, source, _ = self._modules[module.__name__]
        exec(compile(zlib.decompress(source), file, "exec", dont_inherit=True), vars(module))


def _walk(name: str, path: Path) -> Iterator[tuple[str, Path, bool]]:
    if path.is_file():
        yield name, path, False
        return
    yield name, path / "__init__.py", True
    for child in _importable(path):
        yield from _walk(f"{name}.{child.stem}", child)


def _importable(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.stem in ("__init__", "__pycache__"):
            continue
        if path.suffix == ".py" or (path.is_dir() and not path.suffix and not (path / "pyvenv.cfg").exists()):
            yield path


def keep_sources(plugin_folder: Path) -> None:
    """Keeps the standard library, every package that is loaded, and whatever the plugin's files import."""
    sources = KeptSources()
    wanted = {name.partition(".")[0] for name in sys.modules}
    wanted |= {path.stem for path in _importable(Path(linecache.__file__).parent)}
    wanted |= _imported_from(plugin_folder)
    for name in sorted(wanted - LEFT_OUT - {__package__}, key=str):
        if path := _location(name):
            sources.keep(name, path)
    sys.meta_path.insert(sys.meta_path.index(PathFinder), sources)


def _location(name: str) -> Path | None:
    spec = PathFinder.find_spec(name)
    if spec and spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations)))
    return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None


def _imported_from(plugin_folder: Path) -> set[str]:
    """The names in the `import` statements of the plugin's own modules, even those inside functions.

    Their lines are also cached, for backtraces.
    """
    names, pending = {"plugin"}, ["plugin"]
    while pending:
        path = _location(name := pending.pop())
        if path is None or path.parent != plugin_folder:
            continue
        for _, file, _ in _walk(name, path):
            source = file.read_bytes() if file.is_file() else b""
            lines = source.decode(errors="replace").split("\n")
            # Without a time, the entry is never checked against the file.
            linecache.cache[str(file)] = (len(source), None, [f"{line}\n" for line in lines], str(file))
            new = {match.decode() for match in IMPORT.findall(source)} - names
            names |= new
            pending += new
    return names
