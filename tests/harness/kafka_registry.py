"""A stub of Confluent's schema registry that answers look-ups, and Avro in that registry's framing."""

import base64
import io
import json
import re
import ssl
import threading
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple, Self
from urllib.parse import parse_qs, unquote, urlsplit

import fastavro

Json = dict[str, Any]

NO_SUBJECT, NO_VERSION, NO_SCHEMA = 40401, 40402, 40403


def record(name: str = "Order", /, **fields: object) -> Json:
    """A record's schema. Each field is a type, or a pair of a type and a default."""
    listed = [
        {"name": field, "type": it[0], "default": it[1]}
        if isinstance(it, tuple)
        else {"name": field, "type": it}
        for field, it in fields.items()
    ]
    return {"type": "record", "name": name, "fields": listed}


def basic(credentials: str) -> str:
    return "Basic " + base64.b64encode(credentials.encode()).decode()


class Schema(NamedTuple):
    """A version of a subject. Calling it encodes a value."""

    id: int
    subject: str
    version: int
    definition: Any
    references: Mapping[str, "Schema"]

    def __call__(self, value: object = None, /, **fields: object) -> bytes:
        encoded = io.BytesIO()
        fastavro.schemaless_writer(encoded, self._parsed({}), fields or value)
        return b"\0" + self.id.to_bytes(4) + encoded.getvalue()

    def _parsed(self, named: Json) -> Any:
        for name, reference in self.references.items():
            if name not in named:
                reference._parsed(named)
        return fastavro.parse_schema(self.definition, named)


def _split(subject: str) -> tuple[str, str]:
    """A subject's context, such as `.prod-us`, and its name there. The default context is `.`."""
    qualified = re.fullmatch(r":(\.[^:]*):(.*)", subject)
    return (qualified[1], qualified[2]) if qualified else (".", subject)


def _error(code: int, message: str) -> tuple[int, Json]:
    return int(str(code)[:3]), {"error_code": code, "message": message}


class Registry:
    """Serves on loopback from entering to leaving. Each context counts its own ids, from 1."""

    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        self.authorization: str | None = None
        """The header that requests must carry."""
        self.outage: int | str | None = None
        """An HTTP status for every request, or `hang up`."""
        self.requests: list[str] = []
        self._contexts: dict[str, list[Schema]] = defaultdict(list)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        if tls:
            self._server.socket = tls.wrap_socket(
                self._server.socket, server_side=True, do_handshake_on_connect=False
            )
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self._server.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def register(
        self, subject: str, definition: object, references: Mapping[str, Schema] | None = None
    ) -> Schema:
        """Adds a version. `references` are by the full names of their types."""
        schemas = self._contexts[_split(subject)[0]]
        version = sum(schema.subject == subject for schema in schemas) + 1
        schemas.append(Schema(len(schemas) + 1, subject, version, definition, references or {}))
        return schemas[-1]

    def _describe(self, schema: Schema) -> Json:
        def name_of(reference: Schema) -> str:
            # Within a context, a reference does not repeat it.
            context, name = _split(reference.subject)
            return name if context == _split(schema.subject)[0] else f":{context}:{name}"

        references = [
            {"name": name, "subject": name_of(it), "version": it.version}
            for name, it in schema.references.items()
        ]
        return {"schema": json.dumps(schema.definition)} | ({"references": references} if references else {})

    def _answer(self, target: str, authorization: str | None) -> tuple[int, Json]:
        if self.authorization not in (None, authorization):
            return _error(401, "Unauthorized")
        url = urlsplit(target)
        match [unquote(part) for part in url.path.split("/")[1:]]:
            case ["schemas", "ids", number] if number.isdigit():
                context, _ = _split(parse_qs(url.query).get("subject", [""])[0])
                found = [schema for schema in self._contexts[context] if schema.id == int(number)]
                return (200, self._describe(found[0])) if found else _error(NO_SCHEMA, "Schema not found")
            case ["subjects", subject, "versions", version]:
                versions = {
                    str(schema.version): schema
                    for schema in self._contexts[_split(subject)[0]]
                    if _split(schema.subject) == _split(subject)
                }
                if not versions:
                    return _error(NO_SUBJECT, f"Subject '{subject}' not found.")
                if not (it := versions.get(str(len(versions)) if version == "latest" else version)):
                    return _error(NO_VERSION, f"Version {version} not found.")
                return 200, {"subject": it.subject, "version": it.version, "id": it.id} | self._describe(it)
        return _error(404, "HTTP 404 Not Found")

    def _handler(self) -> type[BaseHTTPRequestHandler]:
        registry = self

        class Handler(BaseHTTPRequestHandler):
            def handle(self) -> None:
                with suppress(OSError):
                    super().handle()

            def do_GET(self) -> None:
                outage = registry.outage
                registry.requests.append(self.path)
                if isinstance(outage, int):
                    # As a load balancer would answer.
                    self.send_error(outage)
                elif outage is None:
                    status, answer = registry._answer(self.path, self.headers["Authorization"])
                    body = json.dumps(answer).encode()
                    self.send_response(status)
                    self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
                    self.send_header("Content-Length", str(len(body)))
                    self.end_headers()
                    self.wfile.write(body)

            def log_message(self, *_: object, **__: object) -> None:
                pass

        return Handler
