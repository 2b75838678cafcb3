"""The two lakes: a folder on the simulated disk, and a bucket of MinIO behind a proxy."""

import os
import random
import re
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from deltalake import DeltaTable
from deltalake.exceptions import CommitFailedError

from harness.store_proxy import Fault, Proxy, Request, Response, refusal
from harness.stores import S3
from torture.disk import Disk
from torture.failure import Failure
from torture.relay import Relay

CHECKPOINT = re.compile(r"_weir/flows/(\w+)/checkpoints/(\d+)\.json$")


class Lake(ABC):
    @abstractmethod
    def settings(self, may_spoil: bool = False) -> dict[str, str]:
        """The variables that lead Weir to it."""

    @abstractmethod
    def commits(self) -> Counter[str]:
        """The number of each flow's and view's last checkpoint. It only serves to time the faults."""

    @abstractmethod
    def last_write(self) -> float:
        """When Weir last wrote or synced, by the wall clock."""

    @abstractmethod
    def folder(self) -> Path:
        """The lake as it is now, or a copy of it. No Weir may be running."""

    @abstractmethod
    def _open(self, table: str) -> DeltaTable: ...

    def compact(self, table: str) -> bool:
        """Lets delta-rs merge the files of the table at that path. Returns whether it committed."""
        try:
            return bool(self._open(table).optimize.compact(max_concurrent_tasks=1)["numFilesRemoved"])
        except CommitFailedError:
            return False
        except Exception as error:
            raise Failure(f"delta-rs cannot compact {table}: {error}") from error


class OnDisk(Lake):
    def __init__(self, disk: Disk) -> None:
        self._disk, self._folder = disk, disk.root / "lake"

    def settings(self, may_spoil: bool = False) -> dict[str, str]:
        return {"WEIR_LAKE": str(self._folder)}

    def commits(self) -> Counter[str]:
        def last(folder: Path) -> int:
            return max((int(name[:-5]) for name in os.listdir(folder) if name.endswith(".json")), default=0)

        return Counter({it.parent.name: last(it) for it in self._folder.glob("_weir/flows/*/checkpoints")})

    def last_write(self) -> float:
        return self._disk.last_write()

    def folder(self) -> Path:
        return self._folder

    def _open(self, table: str) -> DeltaTable:
        return DeltaTable(self._folder / table)

    def compact(self, table: str) -> bool:
        if has_committed := super().compact(table):
            # Its commit is safe, and so must be the commits of Weir's that it follows.
            self._disk.sync_folder(self._folder / table / "_delta_log")
        return has_committed


class OnS3(Lake):
    def __init__(self, scratch: Path, resources: ExitStack) -> None:
        store = resources.enter_context(S3())
        self._bucket, self._copy = store.bucket(), scratch / "copy"
        self._proxy = resources.enter_context(Proxy(store))
        self._proxy.rule = self._rule
        # The proxy costs more than MinIO, so a Weir whose puts are left alone goes through a plain relay.
        self._relay = resources.enter_context(Relay(store.port))
        self._relay.watch = self._watch
        self._checkpoints: dict[str, int] = {}
        self._last_write = 0.0
        self._spoiling: tuple[str, random.Random] | None = None
        self.spoiled: Counter[str] = Counter()

    def settings(self, may_spoil: bool = False) -> dict[str, str]:
        store = self._proxy.settings() if may_spoil else self._bucket.store.settings(self._relay.port)
        return store | {"WEIR_LAKE": self._bucket.url("lake")}

    @contextmanager
    def spoiling(self, how: str, seed: float) -> Iterator[None]:
        """Meanwhile, half of the puts are `failed` or `delayed`, or have their response `lost`."""
        self._spoiling = how, random.Random(seed)
        try:
            yield
        finally:
            self._spoiling = None

    def _watch(self, data: bytes) -> None:
        if data.startswith(b"PUT /"):
            self._note_put(data.split(maxsplit=2)[1].decode())

    def _note_put(self, path: str) -> None:
        self._last_write = time.time()
        if checkpoint := CHECKPOINT.search(path):
            self._checkpoints[checkpoint[1]] = int(checkpoint[2])

    def _rule(self, request: Request) -> Fault | Response | None:
        self._proxy.requests.clear()
        if request.method != "PUT":
            return None
        self._note_put(request.path)
        if not (spoiling := self._spoiling) or spoiling[1].random() < 0.5:
            return None
        how, chance = spoiling
        self.spoiled[how] += 1
        if how == "delayed":
            # It may so arrive after its process is dead, and the next has begun.
            time.sleep(chance.uniform(0.05, 1))
            return None
        failures: list[Fault | Response]
        failures = [Fault.DROPPED, refusal(500, "InternalError"), refusal(503, "SlowDown")]
        return Fault.LOST if how == "lost" else chance.choice(failures)

    def commits(self) -> Counter[str]:
        return Counter(self._checkpoints.copy())

    def last_write(self) -> float:
        return self._last_write

    def folder(self) -> Path:
        self._bucket.download("lake/", self._copy)
        return self._copy

    def _open(self, table: str) -> DeltaTable:
        options = self._bucket.store.settings() | {"AWS_ALLOW_HTTP": "true"}
        return DeltaTable(self._bucket.url(f"lake/{table}"), storage_options=options)
