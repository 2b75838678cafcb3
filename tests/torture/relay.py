"""A TCP relay on loopback between Weir and a server, whose connections can be cut."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Self

from harness.stores import HOST


def _hang_up(*ends: socket.socket) -> None:
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)


class Relay:
    """With `renames`, it puts its own address where the server names itself, as a Kafka broker does."""

    def __init__(self, port: int, renames: bool = False) -> None:
        self._server, self._renames = port, renames
        self._listener = socket.create_server((HOST, 0))
        self.port: int = self._listener.getsockname()[1]
        self._clients: set[socket.socket] = set()
        self._is_down = False
        self.cuts = 0
        self.watch: Callable[[bytes], None] = lambda _: None
        """Is shown the bytes that pass."""

    def __enter__(self) -> Self:
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        _hang_up(self._listener, *self._clients.copy())
        self._listener.close()

    @contextmanager
    def down(self) -> Iterator[None]:
        """Each connection ends halfway through the next bytes that it carries, or else on leaving."""
        earlier, self._is_down = self._clients.copy(), True
        try:
            yield
        finally:
            self._is_down = False
            self.cuts += len(earlier)
            _hang_up(*earlier)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        self._clients.add(client)
        with suppress(OSError), client, socket.create_connection((HOST, self._server)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            requests = threading.Thread(target=self._pass, args=[client, server], daemon=True)
            requests.start()
            self._pass(server, client)
            requests.join()
        self._clients.discard(client)

    def _pass(self, source: socket.socket, target: socket.socket) -> None:
        theirs, ours = (HOST.encode() + port.to_bytes(4) for port in (self._server, self.port))
        with suppress(OSError):
            while data := source.recv(1 << 18):
                if self._is_down:
                    target.sendall(data[: len(data) // 2])
                    break
                self.watch(data)
                target.sendall(data.replace(theirs, ours) if self._renames else data)
        _hang_up(source, target)
