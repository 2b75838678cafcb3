"""A proxy that adds what the mock broker lacks: TLS, SASL, and partitions that appear later."""

import base64
import hashlib
import hmac
import os
import socket
import ssl
import struct
import subprocess
import threading
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path
from typing import Self

from kafka.protocol.consumer import FetchRequest
from kafka.protocol.metadata import MetadataResponse

from harness.kafka import FETCH, FIND_COORDINATOR, METADATA
from harness.postgres import make_authority

SASL_HANDSHAKE, API_VERSIONS, SASL_AUTHENTICATE = 17, 18, 36
UNSUPPORTED_SASL_MECHANISM, SASL_AUTHENTICATION_FAILED = 33, 58
USER, PASSWORD = "weir", "Hush-51c0de"

# A login is sent each message of the client, yields the challenges, and returns its last word if it succeeds.
Login = Generator[bytes, bytes, bytes | None]


def make_tls(folder: Path) -> ssl.SSLContext:
    """A server's side of TLS for 127.0.0.1, under the authority that it writes to `folder`/authority.crt."""
    make_authority(folder, "authority")
    command = """openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=server
        -keyout server.key -out server.crt -CA authority.crt -CAkey authority.key
        -addext basicConstraints=critical,CA:FALSE -addext subjectAltName=IP:127.0.0.1"""
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.crt", folder / "server.key")
    return context


def _plain() -> Login:
    _, user, password = (yield b"").decode().split("\0")
    return b"" if (user, password) == (USER, PASSWORD) else None


def _scram(digest: str) -> Login:
    """RFC 5802."""
    first = (yield b"").decode().split(",", 2)[2]
    user, nonce = (part[2:] for part in first.split(",")[:2])
    salt, rounds = os.urandom(16), 4096
    challenge = f"r={nonce}{os.urandom(8).hex()},s={base64.b64encode(salt).decode()},i={rounds}"
    final, _, proof = (yield challenge.encode()).decode().rpartition(",p=")
    exchange = f"{first},{challenge},{final}".encode()
    salted = hashlib.pbkdf2_hmac(digest, PASSWORD.encode(), salt, rounds)
    key = hmac.digest(salted, b"Client Key", digest)
    signature = hmac.digest(hashlib.new(digest, key).digest(), exchange, digest)
    if user != USER or base64.b64decode(proof) != bytes(a ^ b for a, b in zip(key, signature, strict=True)):
        return None
    return b"v=" + base64.b64encode(hmac.digest(hmac.digest(salted, b"Server Key", digest), exchange, digest))


def _text(text: str) -> bytes:
    return struct.pack(">h", len(text)) + text.encode()


def _body(request: bytes) -> bytes:
    """What follows the client's id, with which a plain header ends."""
    (length,) = struct.unpack_from(">h", request, 8)
    return request[10 + max(length, 0) :]


def _receive(peer: socket.socket) -> bytes:
    def exactly(size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            if not (part := peer.recv(min(size - len(data), 1 << 16))):
                raise ConnectionError
            data += part
        return bytes(data)

    return exactly(int.from_bytes(exactly(4)))


def _send(peer: socket.socket, frame: bytes) -> None:
    peer.sendall(len(frame).to_bytes(4) + frame)


class Proxy:
    """Stands for a cluster of one broker, whose address it replaces with its own in the answers.

    With a `mechanism`, it passes nothing on until the client has logged in as USER with PASSWORD.
    """

    def __init__(self, broker: str, tls: ssl.SSLContext | None = None, mechanism: str | None = None) -> None:
        host, _, port = broker.rpartition(":")
        self._broker, self._tls, self._mechanism = (host, int(port)), tls, mechanism
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self._port: int = self._listener.getsockname()[1]
        self.servers = f"127.0.0.1:{self._port}"
        self.partitions: int | None = None
        """How many of each topic's partitions clients are told of, if not all."""
        self.client_ids: set[str] = set()
        self.isolation_levels: set[int] = set()

    def __enter__(self) -> Self:
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        for each in list(self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, accepted: socket.socket) -> None:
        """Answers one request at a time, as a broker does."""
        with suppress(OSError), accepted, socket.create_connection(self._broker) as broker:
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self._tls.wrap_socket(accepted, server_side=True) if self._tls else accepted as client:
                self._sockets += [client, broker]
                admitted = self._mechanism is None
                while True:
                    request = _receive(client)
                    kind = int.from_bytes(request[:2])
                    if admitted or kind == API_VERSIONS:
                        _send(client, self._relay(request, broker))
                    elif kind == SASL_HANDSHAKE and self._log_in(request, client):
                        admitted = True
                    else:
                        return

    def _log_in(self, handshake: bytes, client: socket.socket) -> bool:
        mechanism = self._mechanism or ""
        error = 0 if _body(handshake) == _text(mechanism) else UNSUPPORTED_SASL_MECHANISM
        _send(client, handshake[4:8] + struct.pack(">hi", error, 1) + _text(mechanism))
        if error:
            return False
        login = _plain() if mechanism == "PLAIN" else _scram(mechanism.replace("SCRAM-SHA-", "sha"))
        next(login)
        finished = False
        while not finished:
            request = _receive(client)
            try:
                answer: bytes | None = login.send(_body(request)[4:])
            except StopIteration as end:
                answer, finished = end.value, True
            if answer is None:
                refusal = _text("Authentication failed: Invalid username or password")
                _send(client, request[4:8] + SASL_AUTHENTICATION_FAILED.to_bytes(2) + refusal + bytes(4))
                return False
            _send(client, request[4:8] + struct.pack(">hhi", 0, -1, len(answer)) + answer)
        return True

    def _relay(self, request: bytes, broker: socket.socket) -> bytes:
        kind, version = struct.unpack_from(">hh", request)
        self.client_ids.add(request[10 : len(request) - len(_body(request))].decode())
        if kind == FETCH:
            self.isolation_levels.add(FetchRequest.decode(request, version, header=True).isolation_level)
        _send(broker, request)
        answer = _receive(broker)
        if kind == API_VERSIONS and self._mechanism and answer[4:6] == bytes(2):
            assert version < 3, "later versions list the requests in another way"
            added = struct.pack(">6h", SASL_HANDSHAKE, 0, 1, SASL_AUTHENTICATE, 0, 0)
            answer = answer[:6] + (int.from_bytes(answer[6:10]) + 2).to_bytes(4) + added + answer[10:]
        if kind in (METADATA, FIND_COORDINATOR):
            host, port = self._broker
            answer = answer.replace(host.encode() + port.to_bytes(4), host.encode() + self._port.to_bytes(4))
        if kind == METADATA and self.partitions is not None:
            metadata = MetadataResponse.decode(answer, version, header=True)
            for topic in metadata.topics:
                topic.partitions = topic.partitions[: self.partitions]
            answer = bytes(metadata.encode(header=True))
        return answer
