"""Runs `weir` under a cap on its memory, and makes small files that unpack to large ones."""

import io
import re
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import pyarrow
import pyarrow.parquet
import zstandard

MIB = 1 << 20
CAP_MIB = 1024
PATIENCE = 90


class Outcome(NamedTuple):
    status: int
    output: str
    errors: str
    peak_mib: int


def peak_mib(process):
    """Its peak resident memory so far. That of `wait4` would start at this process's own."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return int(found[1]) >> 10 if found else 0


def measure(project, arguments, stdin, cap_mib, seconds):
    """Kills it once it is past the cap or the time."""
    given, output, errors = (project.folder.parent / name for name in ("stdin", "stdout", "stderr"))
    given.write_bytes(stdin.encode())
    with given.open("rb") as reading, output.open("wb") as out, errors.open("wb") as err:
        process = subprocess.Popen(
            project._command(arguments), env=project._environment({}), stdin=reading, stdout=out, stderr=err
        )
    peak, deadline = 0, time.monotonic() + seconds
    try:
        while process.poll() is None and peak <= cap_mib and time.monotonic() < deadline:
            peak = max(peak, peak_mib(process))
            time.sleep(0.005)
    finally:
        process.kill()
    return Outcome(process.wait(), output.read_text(), errors.read_text(), peak)


def capped(project, *arguments, status=0, stdin="", cap_mib=CAP_MIB):
    """Runs a command, which must end by itself with `status`, within the cap and with a short message."""
    done = measure(project, arguments, stdin, cap_mib, PATIENCE)
    said = done.errors[:2000]
    assert done.peak_mib <= cap_mib, f"it took more than {cap_mib} MiB\n{said}"
    assert done.status == status and "panicked" not in said, f"it exited {done.status}\n{said}"
    assert len(done.errors) < 20_000, f"it wrote {len(done.errors)} characters of errors\n{said}"
    return done


def refused(project, *arguments, **options):
    """The errors of a command that must fail."""
    return capped(project, *arguments, status=1, **options).errors


def bomb(piece, mib, before=b"", after=b"", compress=zstandard.compress):
    """`piece` over and over for about `mib` MiB, in a frame for each."""
    return compress(before) + compress(piece * max(1, MIB // len(piece))) * mib + compress(after)


def nest(before, inner, after, times):
    return before * times + inner + after * times


def parquet(columns, **options):
    """Without Arrow's own schema, so that a dictionary is read as its values."""
    file = io.BytesIO()
    table = pyarrow.table(columns)
    pyarrow.parquet.write_table(table, file, compression="zstd", store_schema=False, **options)
    return file.getvalue()


def repeated(value, rows):
    """A column that holds its value once."""
    return pyarrow.DictionaryArray.from_arrays(pyarrow.array([0] * rows, pyarrow.int32()), [value])


def nested_parquet(depth):
    kind = pyarrow.int32()
    for _ in range(depth):
        kind = pyarrow.struct([("a", kind)])
    return parquet({"id": [1], "deep": pyarrow.nulls(1, kind)})
