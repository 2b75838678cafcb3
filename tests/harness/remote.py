"""Projects that use an object store, and can reach none but the test's own."""

import functools
import socket
from pathlib import Path
from typing import Any

from harness import judge
from harness.project import Project
from harness.stores import HOST, Bucket, without_cloud_settings


@functools.cache
def _dead_end() -> socket.socket:
    """A local port that is taken, and refuses connections."""
    bound = socket.socket()
    bound.bind((HOST, 0))
    return bound


class Confined(Project):
    """It inherits no account. Should Weir overlook an endpoint, the request ends at a closed local port."""

    def __init__(self, folder: Path, settings: dict[str, str]) -> None:
        super().__init__(folder)
        self.settings = settings
        self.environment["HOME"] = str(folder.parent / "home")

    def _environment(self, extra: dict[str, str]) -> dict[str, str]:
        nowhere = f"http://{HOST}:{_dead_end().getsockname()[1]}"
        fence = {"HTTP_PROXY": nowhere, "HTTPS_PROXY": nowhere, "NO_PROXY": HOST}
        return without_cloud_settings(super()._environment({})) | fence | self.settings | extra


class Remote(Confined):
    """Its lake is in a bucket. `lake` is a copy, which `table` and `rows` bring up to date."""

    def __init__(self, folder: Path, bucket: Bucket, prefix: str = "lake") -> None:
        super().__init__(folder, bucket.store.settings())
        self.bucket, self.prefix = bucket, prefix and f"{prefix}/"
        self.lake = folder.with_name(f"{folder.name}-copy")
        self.environment["WEIR_LAKE"] = bucket.url(prefix)

    def elsewhere(self, name: str = "elsewhere") -> "Remote":
        """An empty folder with the same lake, as on another machine."""
        return Remote(self.folder.with_name(name), self.bucket, self.prefix.rstrip("/"))

    def table(self, name: str) -> Path:
        folder = super().table(name)
        self.bucket.download(f"{self.prefix}{folder.relative_to(self.lake)}/", folder)
        return folder

    def keys(self, prefix: str = "") -> list[str]:
        """The lake's objects whose names in it start with `prefix`."""
        return [key.removeprefix(self.prefix) for key in self.bucket.keys(self.prefix + prefix)]

    def copy_lake(self) -> None:
        self.bucket.download(self.prefix, self.lake)

    def rows(self, name: str, sql: str = "SELECT * FROM t ORDER BY ALL") -> list[tuple[Any, ...]]:
        folder = self.table(name)
        return judge.query(folder, sql) if any(folder.glob("_delta_log/*.json")) else []
