"""CSV and JSON Lines that unpack to far more than their size, or are very wide or deep."""

import gzip
import re

import pytest
import zstandard

from e2e.limits.common import MIB, bomb, capped, nest, refused
from harness.inbox import Inbox, json_lines


def line(size):
    return b'{"id": 1, "undeclared": "'.ljust(size - 3, b"x") + b'"}\n'


def load(inbox, content, **options):
    inbox.project.write("in/1.txt", content)
    return capped(inbox.project, "run", "--once", **options).errors


@pytest.mark.parametrize("compress", [zstandard.compress, gzip.compress], ids=["zstd", "gzip"])
def test_a_line_without_end_fails_its_file_until_that_is_replaced(project, compress):
    inbox, first = Inbox(project, "jsonl", "id INT"), b'{"id": 1}\n'
    errors = load(inbox, bomb(b"x", 4096, first, compress=compress), status=1, cap_mib=700)
    assert re.search(r"1.txt: line 2 is longer than 64 MiB.*\n  fix: ", errors), errors
    assert inbox.rows() == inbox.held() == []
    inbox.load({"1.txt": first})
    assert inbox.rows() == [(1,)]


def test_a_quote_that_stays_open_for_16_mib_costs_its_line(project):
    inbox = Inbox(project, "csv", "id INT", delimiter=",")
    load(inbox, bomb(b"2," + b"x" * 4093 + b"\n", 20, b'id,note\n1,"open\n'), cap_mib=500)
    assert inbox.rows("count(*), min(id)") == [(20 * 256, 2)]
    [(position, reason)] = inbox.held("position, reason")
    assert position == "1.txt:2" and "not closed" in reason


def test_a_file_is_not_held_in_memory(project):
    inbox = Inbox(project, "jsonl", "id INT")
    load(inbox, bomb(line(4096), 320), cap_mib=300)
    assert inbox.rows("count(*)") == [(320 * 256,)]


def test_blank_lines_take_no_memory(project):
    inbox = Inbox(project, "jsonl", "id INT")
    load(inbox, bomb(b"\n", 4, after=b"oops\n"), cap_mib=250)
    assert inbox.held() == [(f"1.txt:{4 * MIB + 1}",)]


def test_long_lines_do_not_pile_up(project):
    inbox = Inbox(project, "jsonl", "id INT")
    load(inbox, zstandard.compress(line(33 * MIB)) * 16, cap_mib=600)
    assert inbox.rows("count(*)") == [(16,)]


def test_a_line_of_millions_of_fields_is_held(project):
    inbox = Inbox(project, "csv", "id INT, note TEXT")
    load(inbox, bomb(b",", 30, b"id,note\n" + b"1,a\n" * 100 + b"2", b"b\n3,c\n"), cap_mib=500)
    assert inbox.rows() == [(1, "a")] * 100 + [(3, "c")]
    [(position, reason)] = inbox.held("position, reason")
    assert position == "1.txt:102" and "fields" in reason


def test_a_zstd_window_takes_128_mib(project):
    def frame(window_bits):
        last_raw_block = (100 << 3 | 1).to_bytes(3, "little")
        return zstandard.FRAME_HEADER + bytes([0, window_bits - 10 << 3]) + last_raw_block + line(100)

    inbox = Inbox(project, "jsonl", "id INT")
    errors = load(inbox, frame(31), status=1, cap_mib=200)
    load(inbox, frame(27), cap_mib=400)
    assert inbox.rows() == [(1,)]
    assert re.search(r"1.txt: .*128 MiB", errors), errors


def test_json_nests_64_deep(project):
    inbox = Inbox(project, "jsonl")
    lines = [f'{{"id": {depth}, "deep": {nest("[", "1", "]", depth)}}}\n' for depth in (60, 65, MIB)]
    load(inbox, "".join(lines), cap_mib=300)
    assert inbox.rows("id") == [(60,)]
    assert inbox.held("reason") == [(f"1.txt line {n}: the JSON nests more than 64 deep",) for n in (2, 3)]


def test_more_keys_than_columns_are_refused_until_columns_are_declared(project):
    Inbox(project, "jsonl")
    project.write("in/1.txt", json_lines(*({"id": n, f"key{n}": 1} for n in range(5000))))
    errors = refused(project, "run", "--once", cap_mib=300)
    inbox = Inbox(project, "jsonl", "id INT")
    inbox.load({})
    assert inbox.rows("count(DISTINCT id)") == [(5000,)]
    assert re.search(r"4096 columns.*\n  fix: .*declare", errors), errors


def test_wide_rows_that_are_mostly_empty_come_in_smaller_batches(project):
    inbox = Inbox(project, "jsonl")
    load(inbox, json_lines(*({"id": n, f"key{n % 1000}": 1} for n in range(20_000))), cap_mib=700)
    assert inbox.rows("count(DISTINCT id), sum(key999)") == [(20_000, 20)]


def test_a_columns_name_takes_1024_bytes(project):
    inbox = Inbox(project, "jsonl")
    errors = load(inbox, json_lines({"id": 1, "k" * 100_000: 1}), status=1, cap_mib=300)
    assert "1024 bytes" in errors and inbox.rows() == []
