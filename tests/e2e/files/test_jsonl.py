"""JSON Lines with declared columns, and as people save it."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest

from harness.inbox import Inbox, json_lines

CLEAN = '{"id": 1, "name": "José"}\n{"id": 2, "name": "Zoë €"}\n'
ROWS = [(1, "José"), (2, "Zoë €")]
SAVED = {
    "bom": CLEAN.encode("utf-8-sig"),
    "crlf-and-blank-lines": CLEAN.replace("\n", "\r\n \r\n"),
    "no-last-line-end": CLEAN.rstrip(),
    "utf-16": CLEAN.encode("utf-16"),
    "escapes": json_lines({"id": 1, "name": "José"}, {"id": 2, "name": "Zoë €"}),
    "other-case-and-order": '{"ID": 1, "Name": "José"}\n\t{ "NAME" : "Zoë €" , "id" : 2 } \n',
}


@pytest.mark.parametrize("columns", ["id INT, name TEXT", ""], ids=["declared", "inferred"])
@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_result(project, form, columns):
    inbox = Inbox(project, "jsonl", columns)
    inbox.load({"1.jsonl": SAVED[form]})
    assert inbox.rows() == ROWS and inbox.held() == []


def test_windows_1252_is_named_as_the_cause_and_read_when_declared(project):
    inbox = Inbox(project, "jsonl", "id INT, name TEXT")
    inbox.load({"1.jsonl": CLEAN.encode("cp1252")})
    assert ["'encoding' = 'windows-1252'" in reason for (reason,) in inbox.held("reason")] == [True, True]
    inbox = Inbox(project, "jsonl", "id INT, name TEXT", encoding="windows-1252")
    inbox.load({"2.jsonl": CLEAN.encode("cp1252")})
    assert inbox.rows() == ROWS


@pytest.mark.parametrize("columns", ["id INT", ""], ids=["declared", "inferred"])
def test_a_json_array_is_named_as_the_cause(project, columns):
    inbox = Inbox(project, "jsonl", columns)
    project.write("in/1.json", '[{"id": 1}, {"id": 2}]\n')
    said = project.run_once(status=None).stderr
    assert "JSON array" in said + str(inbox.held("reason"))


def test_every_value_arrives_exact(project):
    inbox = Inbox(
        project,
        "jsonl",
        "id BIGINT, price DECIMAL(38,2), quoted DECIMAL(5,2), at TIMESTAMPTZ, note TEXT, code TEXT, doc JSON,"
        " tags TEXT[], address STRUCT<city TEXT, floors INT[]>",
    )
    line = (
        '{"id": 9007199254740993, "price": 123456789012345678901234567890.10, "quoted": "1.50",'
        ' "at": "2024-01-01T00:00:00.000001Z", "note": "\\ud83d\\ude00\\n\\"\\/", "code": 1.10, "unknown": 1,'
        ' "doc": {"a": [1.0]}, "tags": ["a", null], "address": {"CITY": "Oslo", "floors": [], "other": 1}}\n'
    )
    inbox.load({"1.jsonl": line + '{"id": 1, "note": null}\n'})
    assert inbox.rows() == [
        (1, *[None] * 8),
        (
            9007199254740993,
            Decimal("123456789012345678901234567890.10"),
            Decimal("1.50"),
            datetime(2024, 1, 1, microsecond=1, tzinfo=UTC),
            '😀\n"/',
            "1.10",
            '{"a": [1.0]}',
            ["a", None],
            {"city": "Oslo", "floors": []},
        ),
    ]


def test_a_bad_nested_value_leaves_its_neighbours_whole(project):
    inbox = Inbox(project, "jsonl", "id INT, items STRUCT<n INT, tags INT[]>[]")
    good = [{"n": 1, "tags": [1, 2]}, {"n": 2, "tags": None}]
    items = [good, [good[0], {"n": 3, "tags": [3, "x"]}], good, {"n": 1}, good]
    inbox.load({"1.jsonl": json_lines(*({"id": n, "items": value} for n, value in enumerate(items, 1)))})
    assert inbox.rows() == [(1, good), (3, good), (5, good)]
    assert inbox.held() == [("1.jsonl:2",), ("1.jsonl:4",)]
