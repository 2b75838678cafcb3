"""CSV: its syntax, its options, and files as people save them."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from harness.inbox import Inbox

CLEAN = "id,full_name,amount\n1,José,19.90\n2,Zoë €,-5.25\n"
ROWS = [(1, "José", Decimal("19.90")), (2, "Zoë €", Decimal("-5.25"))]
COLUMNS = "id BIGINT, full_name TEXT, amount DECIMAL(12,2)"
SAVED = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no-last-line-end": CLEAN.rstrip(),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal-commas": CLEAN.replace(",", ";").replace(".", ","),
    "sep-line": "sep=;\r\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "utf-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "utf-16-le-without-bom": CLEAN.encode("utf-16-le"),
    "utf-16-be": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "title": "Orders of March\n\n" + CLEAN,
    "title-in-cells": "Orders of March,,\n,,\n" + CLEAN,
    "title-with-a-comma": "Orders, March 2024\n" + CLEAN,
    "labelled-lines": "Exported by,Ada\nDate,2024-01-01\n\n" + CLEAN,
    "space-after-commas": CLEAN.replace(",", ", "),
    "empty-rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "empty-last-column": CLEAN.replace("\n", ",\n"),
    "header-in-upper-case": CLEAN.replace("id,full_name,amount", "ID,FULL_NAME,AMOUNT"),
    "header-with-spaces": CLEAN.replace("id,full_name,amount", " Id , Full Name ,Amount "),
    "all-quoted": '"id","full_name","amount"\n"1","José","19.90"\n"2","Zoë €","-5.25"\n',
}


@pytest.mark.parametrize("columns", [COLUMNS, ""], ids=["declared", "inferred"])
@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_result(project, form, columns):
    inbox = Inbox(project, "csv", columns)
    inbox.load({"1.csv": SAVED[form]})
    assert inbox.rows() == ROWS and inbox.held() == []
    assert [name.lower() for name in inbox.types()] == ["id", "full_name", "amount"]


def test_each_file_of_a_folder_may_be_saved_in_its_own_way(project):
    inbox = Inbox(project, "csv")
    inbox.load({"0.csv": CLEAN})
    said = inbox.load({f"{form}.csv": content for form, content in SAVED.items()})
    assert inbox.rows() == sorted(ROWS * (len(SAVED) + 1))
    assert "windows-1252.csv: it is not UTF-8" in said and "Orders of March" in said


@pytest.mark.parametrize(
    ("options", "content"),
    [
        ({"delimiter": ":"}, CLEAN.replace(",", ":")),
        ({"delimiter": "tab"}, CLEAN.replace(",", "\t")),
        ({"header": "false"}, CLEAN.partition("\n")[2]),
        ({"skipRows": "2"}, "id,full_name,amount\nunits,text,euros\n" + CLEAN),
        ({"encoding": "iso-8859-15"}, CLEAN.encode("iso-8859-15")),
        ({"decimalSeparator": ","}, 'id,full_name,amount\n1,José,"19,900"\n2,Zoë €,"-5,25"\n'),
    ],
    ids=["delimiter", "tab", "header", "skipRows", "encoding", "decimalSeparator"],
)
def test_an_option_says_what_cannot_be_guessed(project, options, content):
    inbox = Inbox(project, "csv", COLUMNS, **options)
    assert inbox.load({"1.csv": content}) == ""
    assert inbox.rows() == ROWS and inbox.held() == []


def test_quotes_hold_delimiters_quotes_and_line_ends(project):
    inbox = Inbox(project, "csv", "id INT, note TEXT", "WITH 'flow.batchRows' = '2'")
    inbox.load(
        {"1.csv": 'id,note\n1,"a,b"\n2,"say ""hi"""\n3,"two\r\n\nlines"\n4,5" disk\n5,""\n6,\n7, x \n'}
    )
    assert inbox.values("note") == ["a,b", 'say "hi"', "two\r\n\nlines", '5" disk', "", None, " x "]


def test_records_survive_the_ends_of_read_buffers(project):
    inbox = Inbox(project, "csv", "id INT, note TEXT")
    note = 'é,"\n' * 250
    quoted = note.replace('"', '""')
    inbox.load({"1.csv": "id,note\n" + "".join(f'{row},"{quoted}"\r\n' for row in range(3000)) + "bad\n"})
    assert inbox.values("note") == [note] * 3000
    assert inbox.held() == [(f"1.csv:{3000 * 251 + 2}",)]


def test_only_the_declared_word_unquoted_is_null(project):
    inbox = Inbox(project, "csv", "id INT, n INT, note TEXT", nullValue="NA")
    inbox.load({"1.csv": 'id,n,note\n1,NA,NA\n2,2,"NA"\n3,3,NULL\n'})
    assert inbox.rows() == [(1, None, None), (2, 2, "NA"), (3, 3, "NULL")]


def test_declared_columns_are_found_by_name(project):
    inbox = Inbox(project, "csv", "order_id INT, note TEXT, absent INT")
    said = inbox.load({"1.csv": "note,ignored,orderId\na,b,1\n"})
    assert inbox.rows() == [(1, "a", None)]
    assert "warning" in said and "absent" in said


def test_every_type_arrives_exact(project):
    cases = {
        "BOOLEAN": ("TRUE", True),
        "SMALLINT": ("-32768", -32768),
        "BIGINT": ("9223372036854775807", 2**63 - 1),
        "DOUBLE": ("0.30000000000000004", 0.1 + 0.2),
        "DECIMAL(38,9)": (wide := "12345678901234567890123456789.123456789", Decimal(wide)),
        "TEXT": ("007", "007"),
        "DATE": ("2024-02-29", date(2024, 2, 29)),
        "TIMESTAMP": ("1969-12-31 23:59:59.999999", datetime(1969, 12, 31, 23, 59, 59, 999999)),
        "TIMESTAMPTZ": ("2024-01-01T00:30:00+01:00", datetime(2023, 12, 31, 23, 30, tzinfo=UTC)),
        "INT[]": ('"[1, null]"', [1, None]),
    }
    inbox = Inbox(project, "csv", ", ".join(f"c{n} {kind}" for n, kind in enumerate(cases)), header="false")
    inbox.load({"1.csv": ",".join(text for text, _ in cases.values()) + "\n"})
    assert inbox.rows() == [tuple(value for _, value in cases.values())]


@pytest.mark.parametrize(
    ("kind", "texts"),
    [
        ("INT", ["1.5", "2147483648", "abc", '"1,234"']),
        ("DECIMAL(5,2)", ["1.005", "1000", "$1", '"1,23"', "NaN"]),
        ("DATE", ["01/02/2024", "2023-02-29", "45000", "2024-01-01 10:00:00"]),
        ("TIMESTAMP", ["2024-01-01 00:00:00.0000001", "2024-01-01 25:00:00"]),
        ("BOOLEAN", ["2", "maybe"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_value_is_never_rounded_or_guessed(project, kind, texts):
    inbox = Inbox(project, "csv", f"id INT, v {kind}")
    inbox.load({"1.csv": "id,v\n" + "".join(f"1,{text}\n" for text in texts)})
    assert inbox.rows() == []
    for (reason,), text in zip(inbox.held("reason"), texts, strict=True):
        assert "`v`" in reason and text.strip('"') in reason


def test_a_comma_that_may_mark_thousands_is_not_guessed(project):
    inbox = Inbox(project, "csv", "id INT, v DECIMAL(9,3)")
    inbox.load({"1.csv": "id;v\n1;1,234\n"})
    [(reason,)] = inbox.held("reason")
    assert inbox.rows() == [] and "decimalSeparator" in reason


@pytest.mark.parametrize("columns", ["id INT, v DECIMAL(9,2)", ""], ids=["declared", "inferred"])
def test_a_point_among_decimal_commas_is_not_guessed(project, columns):
    inbox = Inbox(project, "csv", columns)
    inbox.load({"1.csv": "id;v\n1;19,90\n2;1.000\n"})
    assert inbox.held() == [("1.csv:3",)] or inbox.values("v") == ["19,90", "1.000"]


def test_a_header_that_looks_like_a_row_is_reported(project):
    Inbox(project, "csv")
    project.write("in/1.csv", CLEAN.partition("\n")[2])
    said = project.run_once(status=None).stderr
    assert "1.csv" in said and "header" in said


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("1,José,19.90\n", "'header' = 'false'"),
        (CLEAN.replace(",", ":"), "'delimiter'"),
        ("id,ID,amount\n1,2,3\n", "twice"),
        (CLEAN.encode("utf-32"), "UTF-32"),
        (b"PK\x03\x04" + bytes(30), "Excel"),
    ],
    ids=["no-header", "other-delimiter", "repeated-column", "utf-32", "workbook"],
)
def test_a_file_that_cannot_be_read_fails_with_its_cause_and_can_be_replaced(project, content, cause):
    inbox = Inbox(project, "csv", COLUMNS)
    said = inbox.load({"1.csv": content}, status=1)
    assert "1.csv" in said and cause in said
    inbox.load({"1.csv": CLEAN})
    assert inbox.rows() == ROWS
