"""Messages of the Postgres protocol, for what no driver will send."""

import os
import socket
import struct
from typing import Any, Self

import psycopg

Message = tuple[str, bytes]


def text(*values: str) -> bytes:
    return b"".join(value.encode() + b"\0" for value in values)


def message(kind: str, body: bytes = b"") -> bytes:
    """The first message of a connection has no kind."""
    return kind.encode() + struct.pack("!i", len(body) + 4) + body


def startup(user: str) -> bytes:
    return message("", struct.pack("!hh", 3, 0) + text("user", user, "database", "weir", ""))


def query(sql: str) -> bytes:
    return message("Q", text(sql))


def parse(sql: str) -> bytes:
    return message("P", text("", sql) + bytes(2))


def bind(portal: str = "") -> bytes:
    return message("B", text(portal, "") + bytes(6))


def execute(portal: str = "", rows: int = 0) -> bytes:
    return message("E", text(portal) + struct.pack("!i", rows))


SYNC = message("S")


def kinds(messages: list[Message]) -> str:
    return "".join(kind for kind, _ in messages)


def first_values(messages: list[Message]) -> list[str]:
    """The first column of the rows among `messages`."""
    rows = (body for kind, body in messages if kind == "D")
    return [body[6 : 6 + int.from_bytes(body[2:6])].decode() for body in rows]


class Wire:
    def __init__(self, link: socket.socket) -> None:
        link.settimeout(60)
        self._link = link
        self._reader = link.makefile("rb")

    @classmethod
    def to(cls, address: tuple[str, int]) -> Self:
        return cls(socket.create_connection(address))

    @classmethod
    def of(cls, connection: psycopg.Connection[Any]) -> Self:
        """Takes over a connection that has logged in without TLS."""
        return cls(socket.socket(fileno=os.dup(connection.fileno())))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.close()
        self._link.close()

    def exchange(self, *messages: bytes, until: str = "Z") -> list[Message]:
        """The answers up to one of a kind in `until`, or to the end of the connection."""
        answers: list[Message] = []
        try:
            self._link.sendall(b"".join(messages))
            while not (answers and answers[-1][0] in until) and (head := self._reader.read(5)):
                answers.append((chr(head[0]), self._reader.read(int.from_bytes(head[1:]) - 4)))
        except ConnectionError:
            pass
        return answers
