"""A proxy in front of an object store, which records requests and spoils some."""

import socket
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from enum import Enum
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple, Self
from urllib.parse import parse_qsl, unquote

from harness.stores import HOST, Store


@dataclass
class Request:
    method: str
    target: str
    headers: Message
    body: bytes
    answered_bytes: int = 0

    @property
    def path(self) -> str:
        return unquote(self.target.partition("?")[0])

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.target.partition("?")[2], keep_blank_values=True))

    @property
    def is_conditional_put(self) -> bool:
        is_conditional = self.headers["if-none-match"] == "*" or self.headers["x-goog-if-generation-match"]
        return self.method == "PUT" and bool(is_conditional)


class Response(NamedTuple):
    status: int
    headers: Iterable[tuple[str, str]] = ()
    body: bytes = b""
    is_cut: bool = False


def refusal(status: int, code: str, more: str = "") -> Response:
    body = f"<Error><Code>{code}</Code><Message>Refused by the test.</Message>{more}</Error>"
    return Response(status, [("Content-Type", "application/xml")], body.encode())


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "Listener"

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *arguments: Any) -> None:
        pass

    def serve(self) -> None:
        length = int(self.headers["content-length"] or 0)
        request = Request(self.command, self.path, self.headers, self.rfile.read(length))
        response = self.server.answer(request) if len(request.body) == length else None
        if response:
            headers = {"content-length": str(len(response.body))}
            headers |= {name.lower(): value for name, value in response.headers}
            self.send_response_only(response.status)
            for name, value in headers.items():
                if name not in ("connection", "transfer-encoding"):
                    self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(response.body[: len(response.body) // 2 if response.is_cut else None])
        if not response or response.is_cut:
            self.close_connection = True

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve


class Listener(ThreadingHTTPServer):
    """Serves on a free port until it is closed. Where `answer` gives None, it hangs up."""

    request_queue_size = socket.SOMAXCONN

    def __init__(self, answer: Callable[[Request], Response | None]) -> None:
        super().__init__((HOST, 0), _Handler)
        self.answer, self.port = answer, self.socket.getsockname()[1]
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class Fault(Enum):
    DROPPED = "the connection closes, and the store hears nothing"
    LOST = "the store carries it out, and the connection closes"
    CUT = "the connection closes in the middle of the response's body"
    UNCONDITIONAL = "a put overwrites, whatever its condition"


class Proxy:
    """`rule` is asked about each request, and may hold it up. It gives a fault, a response, or None."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.requests: list[Request] = []
        self.rule: Callable[[Request], Fault | Response | None] = lambda _: None

    def __enter__(self) -> Self:
        self._listener = Listener(self._answer)
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.close()

    def settings(self) -> dict[str, str]:
        return self.store.settings(self._listener.port)

    def _answer(self, request: Request) -> Response | None:
        self.requests.append(request)
        match self.rule(request):
            case Response() as response:
                return response
            case Fault.DROPPED:
                return None
            case Fault.LOST:
                self._forward(request)
                return None
            case Fault.CUT:
                return self._forward(request)._replace(is_cut=True)
            case Fault.UNCONDITIONAL:
                # Signed anew, since the condition is part of the signature.
                answer = self.store.request("PUT", request.path, body=request.body)
                return Response(answer.status, [("ETag", '"0"')], answer.body)
        return self._forward(request)

    def _forward(self, request: Request) -> Response:
        connection = HTTPConnection(HOST, self.store.port, timeout=60)
        try:
            connection.request(request.method, request.target, request.body or None, dict(request.headers))
            response = connection.getresponse()
            body = response.read()
            request.answered_bytes = len(body)
            return Response(response.status, response.getheaders(), body)
        finally:
            connection.close()
