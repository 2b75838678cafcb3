"""The example `phone`, in Python. The numbers are from ranges kept for fiction, where there are any."""

import json

import pytest

from harness import guests
from harness.flows import flow, plugin, quarantined, send, source
from harness.project import REPOSITORY, Project

READABLE = [
    ("GB", "020 7946 0018", "+442079460018"),
    ("gb ", "7700 900123", "+447700900123"),
    ("GB", "00 33 1 99 00 12 34", "+33199001234"),
    ("US", "+44 (0)20 7946 0018", "+442079460018"),
    ("US", "(202) 555-0143", "+12025550143"),
    ("CA", "1-613-555-0110", "+16135550110"),
    ("US", "011 44 20 7946 0018", "+442079460018"),
    ("FR", "01.99.00.12.34", "+33199001234"),
    ("DE", "030 / 23125 000", "+493023125000"),
    ("IT", "06 1234 5678", "+390612345678"),
    ("IT", "393 123 4567", "+393931234567"),
    ("AU", "0491 570 006", "+61491570006"),
    ("AU", "0011 1 202 555 0143", "+12025550143"),
    ("JP", "０３－１２３４－５６７８", "+81312345678"),
    ("BR", "(11) 91234-5678", "+5511912345678"),
    (None, "\u202a+1\u00a0202\u2011555\u20110143\u202c", "+12025550143"),
    (None, "tel:+1-202-555-0143", "+12025550143"),
    ("SE", "+46 70 174 06 05", "+46701740605"),
    (None, "+٢٠ ١٠٠ ١٢٣ ٤٥٦٧", "+201001234567"),
    ("GB", "  ", None),
    ("GB", None, None),
]

UNREADABLE = [
    ("GB", "ask reception", "not a phone number"),
    ("US", "2.02555E+9", "not a phone number"),
    ("DE", "+493023125000.0", "not a phone number"),
    ("US", "202-555-0143 ext. 12", "extension"),
    ("US", "555-0143", "wrong length or first digits for +1"),
    ("US", "102-555-0143", "wrong length or first digits for +1"),
    ("GB", "020 7946 0018 / 020 7946 0019", "wrong length or first digits for +44"),
    ("DE", "23125000", "no area code"),
    ("SE", "070 174 06 05", "rules of its region are not known"),
    (None, "020 7946 0018", "there is no region"),
    (None, "+46 (0)70 174 06 05", "0 in brackets"),
    (None, "+46 1234 5678 9012 34", "7 to 15 digits"),
]


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "project")
    guests.install(project, "plugins/phone")
    return project


def try_out(project, sample, status=0, **options):
    given = [word for name, value in options.items() for word in ("--option", f"{name}={value}")]
    done = project.weir(
        "plugin", "test", "phone", "--input", str(sample), "--format", "json", *given, status=status
    )
    return [json.loads(line) for line in done.stdout.splitlines()], done.stderr


def write_sample(project, cases):
    lines = (json.dumps({"country": country, "phone": phone}) + "\n" for country, phone, _ in cases)
    return project.write("sample.jsonl", "".join(lines))


def test_numbers_as_people_write_them_become_e164(project):
    rows, _ = try_out(project, write_sample(project, READABLE), region_column="country")
    assert [row.get("phone") for row in rows] == [expected for _, _, expected in READABLE]


def test_what_cannot_be_read_is_rejected_without_repeating_it(project):
    rows, said = try_out(project, write_sample(project, UNREADABLE), region_column="country")
    assert rows == []
    reasons = [line for line in said.splitlines() if " rejected: " in line]
    for reason, (_, phone, expected) in zip(reasons, UNREADABLE, strict=True):
        assert expected in reason and phone not in reason


def test_it_can_write_null_instead_and_keep_the_original(project):
    sample = REPOSITORY / "plugins/phone/sample.jsonl"
    rows, _ = try_out(project, sample, region="us", unreadable="null", into="e164")
    assert [row.get("e164") for row in rows] == [
        "+442079460018",
        "+12025550143",
        None,
        "+12025550188",
        None,
        None,
    ]
    assert rows[4]["phone"] == "ask reception"


def test_an_unknown_region_is_refused_with_those_that_are_known(project):
    _, said = try_out(project, REPOSITORY / "plugins/phone/sample.jsonl", status=1, region="UK")
    assert "the rules of 'UK' are not known" in said and "FR, GB, IE" in said


def test_in_a_flow_the_default_region_fills_in_for_a_missing_one(project):
    stage = plugin("TRANSFORMATION", "phone", column="MOBILE", region="GB", region_column="country")
    project.define(
        source("id BIGINT, mobile TEXT, country TEXT") + stage + flow("TRANSFORMATIONS = ('phone')")
    )
    send(
        project,
        {"id": 1, "mobile": "07700 900123"},
        {"id": 2, "mobile": "202 555 0143", "country": "US"},
        {"id": 3, "mobile": "n/a"},
    )
    project.run_once()
    assert project.rows("items", "SELECT id, mobile FROM t ORDER BY id") == [
        (1, "+447700900123"),
        (2, "+12025550143"),
    ]
    assert quarantined(project, "row_id") == [(3,)]
