"""A malformed line goes to the quarantine with its bytes, file and line number."""

import gzip

import pytest

from harness.inbox import Inbox

GOOD = {
    "csv": b"%d,fine",
    "jsonl": b'{"id": %d, "note": "fine"}',
    "debezium-json": b'{"op": "c", "after": {"id": %d, "note": "fine"}}',
}
BAD = {
    "csv": [b"1", b"1,a,b", b'1,"a"b', b"1,\xff\xfe", b'1,"never closed'],
    "jsonl": [
        b'{"id": 1, "note": ',
        b"[1, 2]",
        b"42",
        b"words",
        b'{"id": 1} {"id": 2}',
        b'{"id": 1, "id": 2}',
        b'{"id": 1,}',
        b'{"id": 01}',
        b"{'id': 1}",
        b'{"id": 1, "note": "\xff"}',
        b'{"id": 1, "note": "\\ud800"}',
        b'{"id": 1, "note": "\\x"}',
        b'{"id": 1, "note": [1, }',
        b'{"id": 1, "note": ' + b"[" * 100_000,
        b"\0\0\0",
    ],
    "debezium-json": [
        b'{"op": "c", "after": {"id":',
        b'{"id": 1, "note": "no envelope"}',
        b'{"op": "x", "after": {"id": 1}}',
        b'{"op": "c", "after": null}',
        b'{"op": "d", "before": null}',
        b'{"payload":' * 100_000,
    ],
}


@pytest.mark.parametrize("columns", ["id BIGINT, note TEXT", ""], ids=["declared", "inferred"])
@pytest.mark.parametrize("form", GOOD)
def test_a_malformed_line_costs_only_itself(project, form, columns):
    lines, expected = [b"id,note" if form == "csv" else b"", GOOD[form] % 0], []
    for number, bad in enumerate(BAD[form], 1):
        expected.append((f"day/1.txt:{len(lines) + 1}", bad, "decode"))
        lines += [bad, GOOD[form] % number]
    inbox = Inbox(project, form, columns)
    inbox.load({"day/1.txt": b"\r\n".join(lines) + b"\r\n"})
    assert inbox.rows("id, note") == [(number, "fine") for number in range(len(expected) + 1)]
    assert inbox.held("position, raw, stage") == expected


def test_line_numbers_count_titles_blank_lines_and_lines_within_quotes(project):
    inbox = Inbox(project, "csv", "id INT, note TEXT", "WITH 'flow.batchRows' = '1'")
    inbox.load({"1.csv.gz": gzip.compress(b'Title\n\nid,note\n1,"a\nb"\n\nx,"c\nd"\n3\n')})
    assert inbox.held("position, raw") == [("1.csv.gz:7", b'x,"c\nd"'), ("1.csv.gz:9", b"3")]


def test_a_line_with_several_bad_values_is_one_entry_that_names_them_all(project):
    inbox = Inbox(project, "jsonl", "id INT, day DATE")
    line = b'{"id": "one", "day": "today"}'
    inbox.load({"1.jsonl": line + b"\n"})
    [(raw, reason)] = inbox.held("raw, reason")
    assert raw == line and "`id`" in reason and "`day`" in reason


def test_a_file_that_ends_within_a_record_keeps_its_whole_lines(project):
    inbox = Inbox(project, "jsonl")
    inbox.load({"1.jsonl": '{"id": 1}\n{"id": 2'})
    assert (inbox.rows(), inbox.held("position, raw")) == ([(1,)], [("1.jsonl:2", b'{"id": 2')])


def test_a_first_file_of_only_malformed_lines_does_not_stop_an_inferred_source(project):
    inbox = Inbox(project, "jsonl")
    inbox.load({"1.jsonl": "oops\n", "2.jsonl": '{"id": 1}\n'})
    assert (inbox.rows(), inbox.held()) == ([(1,)], [("1.jsonl:1",)])


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_a_first_file_of_only_blank_lines_does_not_stop_an_inferred_source(project, form):
    inbox = Inbox(project, form)
    inbox.load({"1.txt": "\n\n"})
    inbox.load({"2.txt": "id\n1\n" if form == "csv" else '{"id": 1}\n'})
    assert inbox.rows() == [(1,)]


def test_without_a_quarantine_the_flow_fails_names_the_line_and_commits_nothing_past_it(project):
    inbox = Inbox(project, "csv", "id INT", "QUARANTINE_ENABLED = 'false'")
    assert "2.csv:3" in inbox.load(
        {"1.csv": "id\n1\n", "2.csv": "id\n2\nx\n3\n", "3.csv": "id\n4\n"}, status=1
    )
    assert set(inbox.rows()) <= {(1,), (2,)}
    inbox.load({"2.csv": "id\n2\n3\n"})
    assert inbox.rows() == [(1,), (2,), (3,), (4,)]
