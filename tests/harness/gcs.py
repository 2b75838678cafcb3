"""A simulation of Google Cloud Storage's XML API, without logins and multipart uploads."""

import itertools
import json
import threading
import time
from datetime import UTC, datetime
from email.utils import formatdate
from typing import NamedTuple, Self
from urllib.parse import unquote
from xml.sax.saxutils import escape

from harness.store_proxy import Listener, Request, Response, refusal
from harness.stores import HOST, Store

PAGE = 10
"""Far fewer than Google's thousand, so that listings take several pages."""


class _Object(NamedTuple):
    content: bytes
    generation: int
    written: float

    def headers(self) -> list[tuple[str, str]]:
        return [
            ("ETag", f'"{self.generation}"'),
            ("x-goog-generation", str(self.generation)),
            ("Last-Modified", formatdate(self.written, usegmt=True)),
        ]

    def listed(self, key: str) -> str:
        written = datetime.fromtimestamp(self.written, UTC).isoformat(timespec="milliseconds")
        return (
            f"<Contents><Key>{escape(key)}</Key><Size>{len(self.content)}</Size>"
            f'<LastModified>{written}</LastModified><ETag>"{self.generation}"</ETag></Contents>'
        )


class Gcs(Store):
    SCHEME, SECRET = "gs", "hush-gcs-3d8f20b7"

    def __enter__(self) -> Self:
        self._buckets: dict[str, dict[str, _Object]] = {}
        self._generations, self._lock = itertools.count(1), threading.Lock()
        self._listener = Listener(self._answer)
        self.port = self._listener.port
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.close()

    def settings(self, port: int | None = None) -> dict[str, str]:
        url = f"http://{HOST}:{port or self.port}"
        account = {"private_key": self.SECRET, "private_key_id": "1", "client_email": "weir@test.example"}
        key = json.dumps(account | {"gcs_base_url": url, "disable_oauth": True})
        return {"GOOGLE_BASE_URL": url, "GOOGLE_SERVICE_ACCOUNT_KEY": key}

    def _answer(self, request: Request) -> Response:
        bucket, _, key = request.path[1:].partition("/")
        with self._lock:
            if request.method == "PUT" and not key:
                self._buckets[bucket] = {}
                return Response(200)
            if (objects := self._buckets.get(bucket)) is None:
                return refusal(404, "NoSuchBucket")
            match request.method:
                case "GET" if not key:
                    return _list(objects, request.query)
                case _ if request.query:
                    return refusal(501, "NotImplemented")
                case "PUT":
                    return self._put(objects, key, request)
                case _ if key not in objects:
                    return refusal(404, "NoSuchKey")
                case "GET" | "HEAD":
                    return _get(objects[key], request.headers["range"])
                case "DELETE":
                    del objects[key]
                    return Response(204)
        return refusal(501, "NotImplemented")

    def _put(self, objects: dict[str, _Object], key: str, request: Request) -> Response:
        present = objects[key].generation if key in objects else 0
        if request.headers["x-goog-if-generation-match"] not in (None, str(present)):
            return refusal(412, "PreconditionFailed")
        content = request.body
        if source := request.headers["x-goog-copy-source"]:
            bucket, _, original = unquote(source).partition("/")
            if original not in self._buckets.get(bucket, {}):
                return refusal(404, "NoSuchKey")
            content = self._buckets[bucket][original].content
        objects[key] = _Object(content, next(self._generations), time.time())
        return Response(200, objects[key].headers())


def _get(found: _Object, wanted: str | None) -> Response:
    if not wanted:
        return Response(200, found.headers(), found.content)
    size, (first, _, last) = len(found.content), wanted.removeprefix("bytes=").partition("-")
    start, end = (int(first), min(int(last or size) + 1, size)) if first else (max(size - int(last), 0), size)
    if start >= end:
        return refusal(416, "InvalidRange")
    headers = [*found.headers(), ("Content-Range", f"bytes {start}-{end - 1}/{size}")]
    return Response(206, headers, found.content[start:end])


def _list(objects: dict[str, _Object], query: dict[str, str]) -> Response:
    prefix, entries = query.get("prefix", ""), {}
    after = bytes.fromhex(query.get("continuation-token", "")).decode() or query.get("start-after", "")
    for key in (key for key in objects if key.startswith(prefix)):
        folder, slash, _ = key.removeprefix(prefix).partition("/")
        if slash and query.get("delimiter") == "/":
            name = f"{prefix}{folder}/"
            entries[name] = f"<CommonPrefixes><Prefix>{escape(name)}</Prefix></CommonPrefixes>"
        else:
            entries[key] = objects[key].listed(key)
    names = sorted(name for name in entries if name > after)
    page = sorted((entries[name] for name in names[:PAGE]), key=lambda it: it.startswith("<CommonPrefixes"))
    if len(names) > PAGE:
        page.append(f"<NextContinuationToken>{names[PAGE - 1].encode().hex()}</NextContinuationToken>")
    return Response(200, body=f"<ListBucketResult>{''.join(page)}</ListBucketResult>".encode())
