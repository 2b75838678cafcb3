"""Values and files as other tools write them are read right, or held with the way out."""

import codecs
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from harness.flows import event
from harness.inbox import Inbox, json_lines

MORNING = datetime(2024, 1, 2, 9, 30, tzinfo=UTC)


def load_values(project, kind, texts, **options):
    """One CSV file with each text as the `v` of a row."""
    inbox = Inbox(project, "csv", f"id INT, v {kind}", **options)
    inbox.load({"1.csv": "id,v\n" + "".join(f'{row},"{text}"\n' for row, text in enumerate(texts))})
    return inbox


SPELLINGS = {
    "numbers": ("DECIMAL(9,2)", ["1200", "1200.0", "+1200", " 1200 ", "1.2E+03", "001200.000"], 1200),
    "booleans": ("BOOLEAN", ["true", "True", "t", "1", "YES", "y"], True),
    "dates": ("DATE", ["2024/01/02", "2024-01-02 00:00:00.000", "2024-01-02T00:00:00Z"], date(2024, 1, 2)),
    "times-of-databases": (
        "TIMESTAMPTZ",
        [
            "2024-01-02 09:30:00+00",
            "2024-01-02 10:30:00.0000000 +01:00",
            "2024-01-02 09:30:00 UTC",
            "2024-01-02 09:30:00.000 Z",
            "2024-01-02T04:30-0500",
        ],
        MORNING,
    ),
    "dates-without-padding": ("DATE", ["2024-1-2", "2024/1/2", "20240102"], date(2024, 1, 2)),
    "times-of-spreadsheets-and-logs": (
        "TIMESTAMPTZ",
        ["2024-01-02 9:30:00", "2024/1/2 9:30", "2024-01-02 09:30:00,000", "20240102T093000Z"],
        MORNING,
    ),
    "midnight-in-its-own-zone": (
        "DATE",
        ["2024-01-02T00:00:00+01:00", "2024-01-02 00:00:00-05"],
        date(2024, 1, 2),
    ),
    "bytes-of-postgres-and-sql-server": ("BYTEA", ["\\x00ff", "0x00FF"], b"\0\xff"),
    "arrays-of-postgres": ("INT[]", ["[1, null]", "{1,NULL}"], [1, None]),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_spelling_with_one_meaning_is_read(project, spelling):
    kind, texts, value = SPELLINGS[spelling]
    assert load_values(project, kind, texts).values("v") == [value] * len(texts)


def test_an_evening_is_not_the_date_of_the_next_day(project):
    inbox = load_values(project, "DATE", ["2024-01-01T19:00:00-05:00"])
    assert inbox.rows() == [] and len(inbox.held()) == 1


@pytest.mark.parametrize(
    ("kind", "texts", "way_out"),
    [
        ("DATE", ["02/01/2024", "1/2/2024", "02.01.2024", "2 Jan 2024"], "parse_timestamp"),
        ("INT", ["NULL", "\\N", "NA", "n/a"], "'nullValue'"),
        ("DECIMAL(12,2)", ["1,234.50", "1.234,50", "1 234,50"], "thousands"),
    ],
    ids=["dates", "null-words", "thousands"],
)
def test_a_spelling_that_is_not_read_is_held_with_the_way_out(project, kind, texts, way_out):
    inbox = load_values(project, kind, texts)
    assert [way_out in reason for (reason,) in inbox.held("reason")] == [True] * len(texts)


def test_what_inference_cannot_read_for_sure_stays_text_as_it_was(project):
    texts = ["02/01/2024", "(5.25)", "5.25-", "$19.90", "1,234.50", "−5", "１９", "12%", "#DIV/0!"]
    inbox = Inbox(project, "csv")
    header = ",".join(f"c{number}" for number in range(len(texts)))
    inbox.load({"1.csv": f"{header}\n" + ",".join(f'"{text}"' for text in texts) + "\n"})
    assert inbox.rows() == [tuple(texts)]


MAY_BE_THOUSANDS = {
    "only-such-numbers": "id;v\n1;12\n2;25.000\n",
    "a-late-decimal-comma": "id;v\n" + "1;5\n" * 60 + "1;19,90\n2;25.000\n",
    "between-tabs": "id\tv\n1\t19,90\n2\t25.000\n",
}


def test_a_list_in_a_text_casts_no_doubt_on_decimal_points(project):
    inbox = Inbox(project, "csv", "id INT, tags TEXT, v DECIMAL(9,3)")
    inbox.load({"1.csv": 'id,tags,v\n1,"3,4",1.250\n2,x,19.90\n'})
    assert inbox.values("v") == [Decimal("1.25"), Decimal("19.9")]


@pytest.mark.parametrize("form", MAY_BE_THOUSANDS)
def test_a_point_that_may_mark_thousands_is_not_guessed(project, form):
    inbox = Inbox(project, "csv", "id INT, v DECIMAL(9,2)")
    inbox.load({"1.csv": MAY_BE_THOUSANDS[form]})
    assert (2, Decimal(25)) not in inbox.rows()
    assert any("25.000" in reason and "decimalSeparator" in reason for (reason,) in inbox.held("reason"))


@pytest.mark.parametrize("columns", ["id TEXT, name TEXT", ""], ids=["declared", "inferred"])
def test_the_header_of_a_file_that_was_appended_is_no_row(project, columns):
    inbox = Inbox(project, "csv", columns)
    inbox.load({"1.csv": "id,name\n1,Ada\nid,name\n2,Lin\n\ufeffid,name\n3,Bo\n"})
    assert inbox.rows("name") == [("Ada",), ("Bo",), ("Lin",)]
    assert columns or inbox.types()["id"] == "BIGINT"


def test_a_field_that_only_resembles_a_column_gives_way_to_the_column_itself(project):
    inbox = Inbox(project, "csv", "id INT, margin INT")
    inbox.load({"1.csv": "id,margin %,margin\n1,5,200\n"})
    assert inbox.rows() == [(1, 200)]


@pytest.mark.parametrize(
    ("options", "content"),
    [
        ({"escape": "\\"}, 'id,note\n1,"\\"Big\\" deal"\n2,"\\"open"\n3,"shut\\""\n'),
        ({"quote": "none"}, 'id\tnote\n1\t"Big" deal\n2\t"open\n3\tshut"\n'),
    ],
    ids=["backslashes-of-spark", "tabs-without-quoting"],
)
def test_an_option_names_another_way_of_quoting(project, options, content):
    inbox = Inbox(project, "csv", "id INT, note TEXT", **options)
    inbox.load({"1.csv": content})
    assert inbox.values("note") == ['"Big" deal', '"open', 'shut"']


def test_exports_of_common_tools(project):
    inbox = Inbox(project, "csv", "id INT, name TEXT")
    inbox.load(
        {
            "1-powershell.csv": '#TYPE System.Data.DataRow\r\n"id","name"\r\n"1","Ada"\r\n',
            "2-pandas.csv": ",id,name\n0,2.0,Ada\n",
            "3-dos.csv": "id,name\r\n3,Ada\r\n\x1a",
            "4-sqlcmd.csv": "id,name\n--,----\n4,Ada\n\n(1 rows affected)\n",
            "5-totals.csv": "id,name\n5,Ada\nTotal,1\n",
        }
    )
    assert inbox.rows() == [(number, "Ada") for number in range(1, 6)]
    assert inbox.held() == [("4-sqlcmd.csv:2",), ("4-sqlcmd.csv:5",), ("5-totals.csv:3",)]


def test_json_values_may_be_spelled_as_text_or_as_floats(project):
    inbox = Inbox(project, "jsonl", "id INT, amount DECIMAL(9,2), paid BOOLEAN, day DATE")
    lines = '{"id": "1", "amount": "19.90", "paid": "true", "day": "2024/01/02"}\r'
    inbox.load({"1.jsonl": lines + '{"id": 2.0, "amount": 1.99e1, "paid": true, "day": "2024-01-02"}\r'})
    assert inbox.rows() == [(number, Decimal("19.90"), True, date(2024, 1, 2)) for number in (1, 2)]


def test_change_events_as_windows_saves_them(project):
    inbox = Inbox(project, "debezium-json", "id INT PRIMARY KEY, name TEXT")

    def saved(number):
        lines = json_lines(event("c", after={"id": number, "name": "?"}), None)
        return lines.replace("?", "Zoë").replace("\n", "\r\n\r\n")

    big_endian = codecs.BOM_UTF16_BE + saved(3).encode("utf-16-be")
    inbox.load(
        {"1.json": saved(1).encode("utf-8-sig"), "2.json": saved(2).encode("utf-16"), "3.json": big_endian}
    )
    assert inbox.rows() == [(number, "Zoë") for number in (1, 2, 3)] and inbox.held() == []
