"""Text formats in gzip and zstd."""

import gzip

import pytest
import zstandard

from harness.inbox import Inbox

CODECS = {"gz": gzip.compress, "zst": zstandard.compress}
TEXTS = {
    "csv": b"id\n1\n2\n",
    "jsonl": b'{"id": 1}\n{"id": 2}\n',
    "debezium-json": b'{"op": "c", "after": {"id": 1}}\n{"op": "c", "after": {"id": 2}}\n',
}

pytestmark = pytest.mark.parametrize("codec", CODECS)


@pytest.mark.parametrize("form", TEXTS)
def test_every_frame_of_a_compressed_file_is_read(project, codec, form):
    inbox, text = Inbox(project, form), TEXTS[form]
    name = "1.csv" if form == "csv" else "1.json"
    inbox.load({f"{name}.{codec}": CODECS[codec](text[:4]) + CODECS[codec](text[4:])})
    assert inbox.rows("id") == [(1,), (2,)]


def test_the_content_tells_compression_and_encoding_whatever_the_name(project, codec):
    inbox = Inbox(project, "csv")
    inbox.load({"1.csv": CODECS[codec]("name\nZoë\n".encode("utf-16")), f"2.csv.{codec}": "name\nAda\n"})
    assert inbox.rows() == [("Ada",), ("Zoë",)]


def test_nothing_is_taken_from_a_file_that_is_cut_off(project, codec):
    inbox = Inbox(project, "csv", "id INT, padding TEXT", "WITH 'flow.syncIntervalMs' = '0'")
    whole = CODECS[codec](b"id,padding\n" + b"".join(b"%d,%b\n" % (n, b"x" * 500) for n in range(10_000)))
    assert f"1.csv.{codec}" in inbox.load({f"1.csv.{codec}": whole[:-20]}, status=1)
    assert inbox.rows() == inbox.held() == []
    inbox.load({f"1.csv.{codec}": whole})
    assert inbox.rows("count(*), count(DISTINCT id)") == [(10_000, 10_000)]
