"""Inferred columns hold every value as it was written, and follow the files."""

import shutil
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from harness.inbox import Inbox, json_lines

# A column's two values as written, and as read. The class counts too.
FROM_CSV = {
    "whole": (["-1", "9223372036854775807"], [-1, 2**63 - 1]),
    "padded": (["7", "007"], ["7", "007"]),
    "phone": (["+4912345", "1"], ["+4912345", "1"]),
    "code": (["12E5", "1"], ["12E5", "1"]),
    "long_id": (["1", "1234567890123456789012"], [Decimal(1), Decimal("1234567890123456789012")]),
    "longer_id": (["1", "9" * 45], ["1", "9" * 45]),
    "money": (["19.90", "5"], [Decimal("19.90"), Decimal(5)]),
    "mixed": (["0.5", "9007199254740993"], [Decimal("0.5"), Decimal(9007199254740993)]),
    "double": (["0.30000000000000004", "1.5e-7"], [0.1 + 0.2, 1.5e-7]),
    "words": (["NaN", "1"], ["NaN", "1"]),
    "flag": (["true", "FALSE"], [True, False]),
    "country": (["NO", "NA"], ["NO", "NA"]),
    "day": (["2024-02-29", ""], [date(2024, 2, 29), None]),
    "local_day": (["01/02/2024", "03/04/2024"], ["01/02/2024", "03/04/2024"]),
    "clock": (["2024-01-01 10:00:00", ""], [datetime(2024, 1, 1, 10), None]),
    "instant": (["2024-01-01T10:00:00+01:00", ""], [datetime(2024, 1, 1, 9, tzinfo=UTC), None]),
    "nanos": (["2024-01-01 10:00:00.123456789", ""], ["2024-01-01 10:00:00.123456789", None]),
    "blank": (["", ""], [None, None]),
}
FROM_JSON = {
    "whole": (["-1", "9007199254740993"], [-1, 9007199254740993]),
    "padded": (['"007"', '"7"'], ["007", "7"]),
    "quoted": (['"1"', '"2"'], ["1", "2"]),
    "long_id": (["18446744073709551615", "1"], [Decimal(2**64 - 1), Decimal(1)]),
    "money": (["0.10", "2"], [Decimal("0.10"), Decimal(2)]),
    "huge": (["1e400", "1"], ["1e400", "1"]),
    "mixed": (["1.10", '"a"'], ["1.10", "a"]),
    "flag": (["true", "null"], [True, None]),
    "day": (['"2024-02-29"', "null"], [date(2024, 2, 29), None]),
    "list": (["[]", "[1, null]"], [[], [1, None]]),
    "object": (['{"a": 1.0}', "null"], ['{"a": 1.0}', None]),
}


def assert_read_as(inbox, cases):
    def typed(values):
        return [(type(value), value) for value in values]

    read = {name: typed(inbox.values(f'"{name}"')) for name in cases}
    assert read == {name: typed(values) for name, (_, values) in cases.items()}


def test_csv_types_change_no_value(project):
    inbox = Inbox(project, "csv")
    rows = [[str(row), *(texts[row] for texts, _ in FROM_CSV.values())] for row in (0, 1)]
    inbox.load({"1.csv": "".join(",".join(row) + "\n" for row in [["id", *FROM_CSV], *rows])})
    assert_read_as(inbox, FROM_CSV)


def test_json_types_change_no_value(project):
    inbox = Inbox(project, "jsonl")
    rows = [", ".join(f'"{name}": {texts[row]}' for name, (texts, _) in FROM_JSON.items()) for row in (0, 1)]
    inbox.load({"1.jsonl": "".join(f'{{"id": {number}, {row}}}\n' for number, row in enumerate(rows))})
    assert_read_as(inbox, FROM_JSON)


def test_the_last_row_of_a_long_file_counts_too(project):
    inbox = Inbox(project, "jsonl")
    early = [{"id": number, "code": 7} for number in range(20_000)]
    inbox.load({"1.jsonl": json_lines(*early, {"id": 20_000, "code": "007", "late": 1})})
    assert inbox.rows()[-2:] == [(19_999, "7", None), (20_000, "007", 1)]


@pytest.mark.parametrize("clauses", ["", "RECORD_KEY_FIELDS = ('id')"], ids=["append", "mutable"])
@pytest.mark.parametrize(
    ("form", "files"),
    [
        ("csv", ["id,a\n1,x\n", "b,ID,a\n5,2,y\n", "id,b\n3,6\n"]),
        ("jsonl", ['{"id": 1, "a": "x"}\n', '{"b": 5, "ID": 2, "a": "y"}\n', '{"id": 3, "b": 6}\n']),
    ],
    ids=["csv", "jsonl"],
)
def test_a_field_that_first_appears_later_is_added(project, form, files, clauses):
    inbox = Inbox(project, form, clauses=clauses)
    for number, content in enumerate(files):
        inbox.load({f"{number}.txt": content})
        (project.folder / "in" / f"{number}.txt").unlink()
        shutil.rmtree(project.folder / ".weir")
    assert list(inbox.types()) == ["id", "a", "b"]
    assert inbox.rows() == [(1, "x", None), (2, "y", 5), (3, None, 6)]


def test_a_number_widens_for_later_values_and_its_key_stays_the_same(project):
    inbox = Inbox(project, "csv", clauses="RECORD_KEY_FIELDS = ('id')")
    inbox.load({"1.csv": "id,n\n1,5\n2,9007199254740993\n"})
    inbox.load({"2.csv": f"id,n\n1,0.25\n{10**21},0.125\n"})
    assert inbox.rows() == [(1, Decimal("0.25")), (2, 9007199254740993), (10**21, Decimal("0.125"))]


@pytest.mark.parametrize(
    ("form", "first", "later"),
    [
        ("csv", "id,n\n1,7\n", "id,n\n2,007\n3,+7\n4,seven\n5,8\n"),
        ("jsonl", '{"id": 1, "n": 7}\n', json_lines(*({"id": 5, "n": n} for n in ("007", True, [7], 8)))),
    ],
    ids=["csv", "jsonl"],
)
def test_a_later_value_that_the_type_would_change_is_quarantined(project, form, first, later):
    inbox = Inbox(project, form)
    inbox.load({"1.txt": first})
    inbox.load({"2.txt": later})
    assert inbox.rows() == [(1, 7), (5, 8)]
    assert ["declare the columns" in reason for (reason,) in inbox.held("reason")] == [True] * 3


def test_a_later_code_is_not_taken_for_a_number_with_an_exponent(project):
    inbox = Inbox(project, "csv")
    inbox.load({"1.csv": "id,code\n1,1234\n"})
    inbox.load({"2.csv": "id,code\n2,12E5\n"})
    assert (inbox.rows(), inbox.held("raw")) == ([(1, 1234)], [(b"2,12E5",)])


def test_a_column_of_only_nulls_takes_any_later_value(project):
    inbox = Inbox(project, "jsonl")
    inbox.load({"1.jsonl": '{"id": 1, "n": null}\n'})
    inbox.load({"2.jsonl": '{"id": 2, "n": 1.50}\n'})
    assert inbox.values("n::TEXT") == [None, "1.50"]


def test_names_that_delta_forbids_are_made_plain(project):
    inbox = Inbox(project, "csv")
    inbox.load({"1.csv": "Order ID,,Größe,a.b,x=y\n1,2,3,4,5\n"})
    assert list(inbox.types()) == ["Order_ID", "column_2", "Größe", "a.b", "x_y"]
    assert inbox.rows() == [(1, 2, 3, 4, 5)]
