"""Object stores on loopback, each with a client that shares no code with Weir's."""

import base64
import hashlib
import hmac
import itertools
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from email.utils import formatdate
from http.client import HTTPConnection
from pathlib import Path
from typing import ClassVar, NamedTuple, Self
from urllib.parse import quote
from xml.etree import ElementTree

from harness.project import wait_until

HOST = "127.0.0.1"
CACHE = Path(os.environ.get("WEIR_TEST_CACHE") or "~/.cache/weir").expanduser()


def without_cloud_settings(environment: Mapping[str, str]) -> dict[str, str]:
    """Leaves out whatever could lead a program to a real account, or through a proxy."""
    cloud = re.compile(r"(AWS|AZURE|AZURITE|GOOGLE|MINIO|IDENTITY|MSI)_.*|SERVICE_ACCOUNT|.*_PROXY", re.I)
    return {name: value for name, value in environment.items() if not cloud.fullmatch(name)}


class Answer(NamedTuple):
    status: int
    body: bytes

    def checked(self) -> bytes:
        assert self.status < 300, self
        return self.body


class Store(ABC):
    """Runs from entering to leaving."""

    SCHEME: ClassVar[str]
    SECRET: ClassVar[str]
    port: int
    _numbers = itertools.count(1)

    @abstractmethod
    def __enter__(self) -> Self: ...

    @abstractmethod
    def __exit__(self, *_: object) -> None: ...

    @abstractmethod
    def settings(self, port: int | None = None) -> dict[str, str]:
        """Weir's variables: static credentials, and the endpoint, or that of a proxy at `port`."""

    def _sign(self, method: str, path: str, query: Mapping[str, str], headers: dict[str, str]) -> None:
        """Adds the headers of a login."""
        return

    def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: bytes = b"",
        headers: Mapping[str, str] | None = None,
    ) -> Answer:
        path, query = quote(path), query or {}
        sent = {"host": f"{HOST}:{self.port}", "content-length": str(len(body)), **(headers or {})}
        self._sign(method, path, query, sent)
        connection = HTTPConnection(HOST, self.port, timeout=60)
        try:
            connection.request(method, f"{path}?{_encoded(query)}" if query else path, body, sent)
            response = connection.getresponse()
            return Answer(response.status, response.read())
        finally:
            connection.close()

    def bucket(self) -> "Bucket":
        """A new and empty one."""
        name = f"bucket{next(self._numbers)}"
        self.create(name).checked()
        return Bucket(self, name)

    def create(self, bucket: str) -> Answer:
        return self.request("PUT", f"/{bucket}")

    def versions(self, bucket: str, prefix: str) -> dict[str, str]:
        """The ETag of each key that starts with `prefix`."""
        found, query = {}, {"list-type": "2", "prefix": prefix}
        while True:
            page = ElementTree.fromstring(self.request("GET", f"/{bucket}", query).checked())
            for entry in page.iterfind("{*}Contents"):
                found[entry.findtext("{*}Key", "")] = entry.findtext("{*}ETag", "")
            if not (token := page.findtext("{*}NextContinuationToken")):
                return found
            query["continuation-token"] = token


def _encoded(query: Mapping[str, str]) -> str:
    return "&".join(f"{name}={quote(value, safe='')}" for name, value in sorted(query.items()))


class Bucket:
    def __init__(self, store: Store, name: str) -> None:
        self.store, self.name = store, name
        self._copied: dict[Path, str] = {}

    def url(self, key: str) -> str:
        return f"{self.store.SCHEME}://{self.name}/{key}"

    def put(self, key: str, content: str | bytes) -> None:
        body = content.encode() if isinstance(content, str) else content
        self.store.request("PUT", f"/{self.name}/{key}", body=body).checked()

    def get(self, key: str) -> bytes | None:
        answer = self.store.request("GET", f"/{self.name}/{key}")
        return None if answer.status == 404 else answer.checked()

    def delete(self, key: str) -> None:
        self.store.request("DELETE", f"/{self.name}/{key}").checked()

    def versions(self, prefix: str = "") -> dict[str, str]:
        return self.store.versions(self.name, prefix)

    def keys(self, prefix: str = "") -> list[str]:
        return sorted(self.versions(prefix))

    def upload(self, folder: Path, prefix: str) -> None:
        """Adds the files of a Delta table that are missing, and those of its log last."""
        present = self.versions(prefix)
        files = (path for path in folder.rglob("*") if path.is_file())
        for path in sorted(files, key=lambda path: (path.parent.name == "_delta_log", path)):
            if (key := f"{prefix}{path.relative_to(folder)}") not in present:
                self.put(key, path.read_bytes())

    def download(self, prefix: str, folder: Path) -> None:
        """Makes `folder` a copy of the objects under `prefix`, as they were at one moment."""
        listed = self.versions(prefix)
        while True:
            wanted = {folder / key.removeprefix(prefix): key for key in listed}
            for path in folder.rglob("*"):
                if path.is_file() and path not in wanted:
                    path.unlink()
            for path, key in wanted.items():
                is_current = path.exists() and self._copied.get(path) == listed[key]
                if not is_current and (content := self.get(key)) is not None:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(content)
                    self._copied[path] = listed[key]
            before, listed = listed, self.versions(prefix)
            if listed == before:
                return


def _memory() -> str | None:
    """A roomy folder in memory, if there is one. On a disk MinIO syncs every object."""
    folder = "/dev/shm"
    return folder if os.access(folder, os.W_OK) and shutil.disk_usage(folder).free > 2 << 30 else None


class _Program(Store):
    """A server in a process of its own, with a temporary folder."""

    @abstractmethod
    def _command(self) -> tuple[list[str | Path], dict[str, str]]:
        """Its arguments and variables."""

    def __enter__(self) -> Self:
        with socket.create_server((HOST, 0)) as listener:
            self.port = listener.getsockname()[1]
        self._folder = Path(tempfile.mkdtemp(prefix="weir-store-", dir=_memory()))
        command, variables = self._command()
        log = self._folder / "log"
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                command,
                cwd=self._folder,
                env=without_cloud_settings(os.environ) | {"HOME": str(self._folder)} | variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        try:
            wait_until(lambda: self._process.poll() is not None or self._answers(), "the store answers")
            assert self._process.poll() is None, f"{command[0]} did not start:\n{log.read_text()}"
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder)

    def _answers(self) -> bool:
        try:
            return self.create("ready").status < 300
        except ConnectionError:
            return False


class S3(_Program):
    """MinIO."""

    SCHEME = "s3"
    KEY_ID, SECRET, REGION = "weir-tests", "hush-s3-5c1e77d0", "eu-west-1"

    def _command(self) -> tuple[list[str | Path], dict[str, str]]:
        return [CACHE / "minio/bin/minio", "server", "--quiet", "--address", f"{HOST}:{self.port}", "data"], {
            "MINIO_ROOT_USER": self.KEY_ID,
            "MINIO_ROOT_PASSWORD": self.SECRET,
            "MINIO_SITE_REGION": self.REGION,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CALLHOME_ENABLE": "off",
        }

    def settings(self, port: int | None = None) -> dict[str, str]:
        return {
            "AWS_ENDPOINT_URL": f"http://{HOST}:{port or self.port}",
            "AWS_ACCESS_KEY_ID": self.KEY_ID,
            "AWS_SECRET_ACCESS_KEY": self.SECRET,
            "AWS_REGION": self.REGION,
        }

    def _sign(self, method: str, path: str, query: Mapping[str, str], headers: dict[str, str]) -> None:
        now, payload = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), "UNSIGNED-PAYLOAD"
        headers |= {"x-amz-content-sha256": payload, "x-amz-date": now}
        names = sorted(headers)
        lines = "".join(f"{name}:{headers[name]}\n" for name in names)
        request = "\n".join([method, path, _encoded(query), lines, ";".join(names), payload])
        scope = f"{now[:8]}/{self.REGION}/s3/aws4_request"
        text = f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
        signature = f"AWS4{self.SECRET}".encode()
        for part in (*scope.split("/"), text):
            signature = hmac.digest(signature, part.encode(), "sha256")
        headers["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={self.KEY_ID}/{scope}, "
            f"SignedHeaders={';'.join(names)}, Signature={signature.hex()}"
        )


class Azure(_Program):
    """Azurite's blob service. The account's name is the first part of each path."""

    SCHEME = "az"
    ACCOUNT, SECRET = "weirtests", base64.b64encode(b"hush-azure-91b04e6a-hush-azure-9").decode()

    def _command(self) -> tuple[list[str | Path], dict[str, str]]:
        node = shutil.which("node", path=f"{CACHE}/node/bin{os.pathsep}{os.environ['PATH']}") or "node"
        program = CACHE / "azurite/node_modules/.bin/azurite-blob"
        address = ["--blobHost", HOST, "--blobPort", str(self.port)]
        options = ["--disableTelemetry", "--inMemoryPersistence", "--silent"]
        return [node, program, *address, *options], {"AZURITE_ACCOUNTS": f"{self.ACCOUNT}:{self.SECRET}"}

    def settings(self, port: int | None = None) -> dict[str, str]:
        return {
            "AZURE_STORAGE_ENDPOINT": f"http://{HOST}:{port or self.port}/{self.ACCOUNT}",
            "AZURE_STORAGE_ACCOUNT_NAME": self.ACCOUNT,
            "AZURE_STORAGE_ACCOUNT_KEY": self.SECRET,
        }

    def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: bytes = b"",
        headers: Mapping[str, str] | None = None,
    ) -> Answer:
        return super().request(method, f"/{self.ACCOUNT}{path}", query, body, headers)

    def _sign(self, method: str, path: str, query: Mapping[str, str], headers: dict[str, str]) -> None:
        headers |= {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
        if method == "PUT" and not query:
            headers["x-ms-blob-type"] = "BlockBlob"
        # Of the eleven standard headers that are signed, only the third is sent.
        lines = [method, "", "", headers["content-length"].lstrip("0"), *[""] * 8]
        lines += [f"{name}:{value}" for name, value in sorted(headers.items()) if name.startswith("x-ms-")]
        lines += [f"/{self.ACCOUNT}{path}", *(f"{name}:{value}" for name, value in sorted(query.items()))]
        signature = hmac.digest(base64.b64decode(self.SECRET), "\n".join(lines).encode(), "sha256")
        headers["authorization"] = f"SharedKey {self.ACCOUNT}:{base64.b64encode(signature).decode()}"

    def create(self, bucket: str) -> Answer:
        return self.request("PUT", f"/{bucket}", {"restype": "container"})

    def versions(self, bucket: str, prefix: str) -> dict[str, str]:
        found, query = {}, {"restype": "container", "comp": "list"} | ({"prefix": prefix} if prefix else {})
        while True:
            page = ElementTree.fromstring(self.request("GET", f"/{bucket}", query).checked())
            for entry in page.iterfind("Blobs/Blob"):
                found[entry.findtext("Name", "")] = entry.findtext("Properties/Etag", "")
            if not (marker := page.findtext("NextMarker")):
                return found
            query["marker"] = marker
