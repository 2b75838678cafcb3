"""A disk that can be full, and can lose what was not synced. disk.c is its half within Weir."""

import hashlib
import os
import random
import shutil
import subprocess
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.stores import CACHE

BLOCK = 4096


def _library() -> Path:
    source = Path(__file__).with_name("disk.c")
    built = CACHE / "torture" / f"disk-{hashlib.sha256(source.read_bytes()).hexdigest()[:16]}.so"
    if not built.exists():
        built.parent.mkdir(parents=True, exist_ok=True)
        staged = built.with_suffix(f".{os.getpid()}")
        flags = ["-shared", "-fPIC", "-O1", "-Wall", "-U_FORTIFY_SOURCE"]
        subprocess.run(["cc", *flags, "-o", staged, source], check=True)
        staged.replace(built)
    return built


def _has_name(kept: Path) -> bool:
    return kept.exists() and kept.stat().st_nlink > 1


class Disk:
    """Holds the folder `root`. What any process but Weir writes there is safe at once."""

    def __init__(self, scratch: Path) -> None:
        self.root, self._own = scratch / "machine", scratch / "disk"
        self._trace, self._kept = self._own / "trace", self._own / "kept"
        self.root.mkdir()
        self._kept.mkdir(parents=True)
        self._trace.touch()
        self.environment = {
            "LD_PRELOAD": str(_library()),
            "TORTURE_ROOT": str(self.root),
            "TORTURE_DISK": str(self._own),
        }
        self.seen: Counter[str] = Counter()
        """The lines of the trace, by their kind."""
        self.lost: Counter[str] = Counter()
        self._earlier: dict[str, dict[str, list[str]]] = defaultdict(dict)
        """For each name in each folder, what it has stood for since the folder was synced."""
        self._unsynced: dict[str, int] = {}
        """For each inode, the offset from which its content is not safe."""

    @contextmanager
    def full(self, room: int) -> Iterator[None]:
        staged = self._own / "nearly-full"
        staged.write_bytes(bytes(room))
        flag = staged.replace(self._own / "full")
        try:
            yield
        finally:
            flag.unlink()

    def has_refused(self) -> bool:
        """Whether the running Weir has been told that the disk is full."""
        return b"\nrefused " in self._trace.read_bytes()

    def last_write(self) -> float:
        return self._trace.stat().st_mtime

    def sync_folder(self, folder: Path) -> None:
        with self._trace.open("a") as trace:
            trace.write(f"synced-folder {time.monotonic_ns()} - {folder}\n")

    def take_stock(self) -> None:
        """Reads and empties the trace, while no Weir runs. What is not synced stays so."""
        # A kill may cut the last line short, and then its change was not made.
        lines = (line.split(" ", 3) for line in self._trace.read_text().split("\n")[:-1])
        for kind, _, subject, rest in sorted(lines, key=lambda line: int(line[1])):
            self.seen[kind] += 1
            if kind == "name":
                folder, name = os.path.split(os.path.normpath(rest))
                self._earlier[folder].setdefault(name, []).append(subject)
            elif kind == "write":
                self._unsynced[subject] = min(int(rest), self._unsynced.get(subject, int(rest)))
            elif kind == "synced-folder":
                self._earlier.pop(rest, None)
            elif kind == "synced-file":
                self._unsynced.pop(subject, None)
        self._trace.write_bytes(b"")
        needed = {was for names in self._earlier.values() for states in names.values() for was in states}
        for inode in set(os.listdir(self._kept)) - needed:
            if inode not in self._unsynced or not _has_name(self._kept / inode):
                self._unsynced.pop(inode, None)
                os.unlink(self._kept / inode)

    def cut_power(self, chance: random.Random, share: float) -> None:
        """Undoes about that share of what is not synced, each name and each file by itself."""
        self.take_stock()
        for folder, names in sorted(self._earlier.items()):
            for name, states in names.items():
                if chance.random() < share:
                    self._restore(Path(folder, name), chance.choice([states[0], chance.choice(states)]))
        for inode, offset in self._unsynced.items():
            if chance.random() < share:
                self._damage(self._kept / inode, offset, chance)
        self._earlier.clear()
        self._unsynced.clear()
        self.take_stock()

    def _damage(self, file: Path, safe: int, chance: random.Random) -> None:
        if not _has_name(file) or (size := file.stat().st_size) <= safe:
            return
        start = chance.choice([safe, chance.randrange(safe, size)])
        with file.open("r+b") as content:
            if chance.random() < 0.5:
                content.truncate(start)
                self.lost["files cut short"] += 1
            else:
                content.seek(start)
                content.write(bytes(min(size - start, chance.choice([BLOCK, size]))))
                self.lost["files partly zeroed"] += 1

    def _restore(self, path: Path, was: str) -> None:
        present = "folder" if path.is_dir() else str(path.stat().st_ino) if path.exists() else "absent"
        is_gone = was.isdigit() and not (self._kept / was).exists()
        if was == present or is_gone or not path.parent.is_dir():
            return
        if present == "folder":
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
        if was == "folder":
            path.mkdir()
        elif was != "absent":
            path.hardlink_to(self._kept / was)
        self.lost["names lost" if was == "absent" else "names back"] += 1
