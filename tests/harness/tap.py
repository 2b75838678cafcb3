"""A TCP relay on loopback that shows a test what a client and its server exchange, and can hold it up."""

import socket
import threading
from contextlib import suppress
from typing import Self


class Tap:
    def __init__(self, host: str, port: int) -> None:
        self._server = (host, port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self._streams: list[bytearray] = []
        self._silenced = 0
        self.port: int = self._listener.getsockname()[1]

    def __enter__(self) -> Self:
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        for each in list(self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def saw(self, text: str) -> bool:
        """Whether `text` has passed in either direction, as UTF-16."""
        return any(text.encode("utf-16-le") in stream for stream in self._streams)

    def silence(self) -> None:
        """The connections so far stay open and pass nothing more."""
        self._silenced = len(self._streams)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(self._server)
                self._sockets += [client, server]
                for ends in ((client, server), (server, client)):
                    ends[1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._streams.append(bytearray())
                    threading.Thread(
                        target=self._pass, args=[len(self._streams) - 1, *ends], daemon=True
                    ).start()

    def _pass(self, number: int, source: socket.socket, target: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self._streams[number] += data
                if number >= self._silenced:
                    target.sendall(data)
            target.shutdown(socket.SHUT_WR)
