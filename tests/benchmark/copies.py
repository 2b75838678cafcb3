"""Large inputs as copies of a small one with other ids, which are far quicker to make than new orders."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import zstandard

from benchmark import orders
from benchmark.bench import Project, settle
from benchmark.measure import Failure

CHUNK = 1 << 20


@dataclass(frozen=True)
class Copies:
    count: int
    # SQL that tells, from a row's `id`, that of its original and which copy it is in.
    original: str
    number: str


def of_events(count: int) -> Copies:
    """What `deliver` makes: each id has the copy's number as one more digit."""
    assert count <= 10
    return Copies(count, "id // 10", "id % 10")


def of_table(count: int, rows: int) -> Copies:
    """What `Server.load` makes of the ids up to `rows`."""
    return Copies(count, f"id % {rows}", f"id // {rows}")


def _renumbered(events: bytes, copy: int) -> bytes:
    # The id comes just before the customer. JSON allows no leading zero.
    return events.replace(b',"customer_id":', b'%d,"customer_id":' % copy).replace(b'"id":0', b'"id":')


def _chunks(file: Path) -> Iterator[bytes]:
    """Of whole lines."""
    with zstandard.open(file, "rb") if file.suffix == ".zst" else file.open("rb") as reader:
        rest = b""
        while chunk := reader.read(CHUNK):
            lines, end, rest = (rest + chunk).rpartition(b"\n")
            yield lines + end


def deliver(project: Project, files: Sequence[Path], count: int) -> None:
    """Gives a project `count` copies of each file of Debezium's events."""
    if count == 1:
        project.receive(*files)
        return

    def multiply(file: Path) -> None:
        paths = [project.inbox / f"{copy}-{file.name}" for copy in range(count)]
        with ExitStack() as stack:
            writers = [stack.enter_context(_writer(path)) for path in paths]
            for chunk in _chunks(file):
                for copy, writer in enumerate(writers):
                    writer.write(_renumbered(chunk, copy))
        for path in paths:
            settle(path)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(multiply, files))


def _writer(path: Path) -> BinaryIO:
    output = path.open("wb")
    return zstandard.ZstdCompressor(level=1).stream_writer(output) if path.suffix == ".zst" else output


def deliver_as_one(project: Project, file: Path, count: int) -> None:
    """The same in a single file, and so in a single commit."""
    if count == 1:
        project.receive(file)
        return
    events, path = file.read_bytes(), project.inbox / file.name
    path.write_bytes(b"".join(_renumbered(events, copy) for copy in range(count)))
    settle(path)


def verify(what: str, relation: str, expected: orders.Checksums, copies: Copies) -> None:
    """`expected` is of the original."""
    if copies.count == 1:
        orders.verify(what, relation, expected)
        return
    originals = f"(SELECT * REPLACE ({copies.original} AS id) FROM {relation})"
    orders.verify(what, originals, orders.times(expected, copies.count))
    sizes = f"SELECT {copies.number}, count(*), sum(hash({copies.original})) FROM {relation} GROUP BY 1"
    found = orders.database().execute(sizes).fetchall()
    if len(found) != copies.count or len({row[1:] for row in found}) != 1:
        raise Failure(f"{what} does not have the same ids in each copy")
