"""The example in C: a rule and two SQL functions for IBANs."""

import json

import pytest

from harness import guests
from harness.flows import flow, plugin, quarantined, send, source
from harness.project import REPOSITORY, Project


def with_check_digits(country: str, account: str) -> str:
    number = int("".join(str(int(character, 36)) for character in f"{account}{country}00"))
    return f"{country}{98 - number % 97:02}{account}"


GERMAN = "DE89370400440532013000"
VALID = {
    GERMAN: GERMAN,
    "gb82 west 1234 5698 7654 32": "GB82WEST12345698765432",
    "IBAN: FR14 2004 1010 0505 0001 3M02 606": "FR1420041010050500013M02606",
    "BE68\u00a05390\u202f0754\u00a07034\r\n": "BE68539007547034",
    " no93-8601.1117-947": "NO9386011117947",
    with_check_digits("RU", "9" * 29): with_check_digits("RU", "9" * 29),
}
INVALID = {
    "DE89370400440532013001": "its check digits are wrong",
    "DEXX370400440532013000": "its check digits are wrong",
    with_check_digits("DE", "1" * 17): "it is too short for its country",
    with_check_digits("DE", "1" * 19): "it is too long for its country",
    with_check_digits("US", "1" * 18): "it does not start with the code of a country that has IBANs",
    "D": "it does not start with the code of a country that has IBANs",
    GERMAN * 500: "it is too long",
    GERMAN + "\0": "it has a character that is not a letter, a digit or a separator",
    GERMAN.replace("0", "\uff10"): "it has a character that is not a letter, a digit or a separator",
    " ": "it is empty",
    "": "it is empty",
}


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "project")
    guests.install(project, "plugins/iban")
    return project


def judged(project, numbers):
    sample = project.write("sample.jsonl", "".join(json.dumps({"n": it}) + "\n" for it in numbers))
    select = ("--kind", "function", "--select", "iban_valid(n), iban_normalize(n)", "--format", "json")
    lines = project.weir("plugin", "test", "iban", "--input", str(sample), *select).stdout.splitlines()
    return [tuple(json.loads(line).values())[-2:] for line in lines]


def test_the_functions_take_printed_forms_and_nothing_invalid(project):
    expected = [(True, it) for it in VALID.values()] + [(False, None)] * len(INVALID) + [(None, None)]
    assert judged(project, [*VALID, *INVALID, None]) == expected


def test_only_the_issued_check_digits_pass(project):
    """00, 01 and 99 leave the same remainder as 97, 98 and 02."""
    accounts = [f"{number:011}" for number in range(97)]
    numbers = [f"NO{digits:02}{account}" for account in accounts for digits in range(100)]
    passed = [normal for valid, normal in judged(project, numbers) if valid]
    assert passed == [with_check_digits("NO", account) for account in accounts]


def test_the_rule_quarantines_with_reasons_that_do_not_repeat_the_number(project):
    rule = plugin("VALIDATION", "iban", column="ACCOUNT")
    project.define(source("id BIGINT, account TEXT") + rule + flow("VALIDATIONS = ('iban')"))
    send(project, *({"id": id, "account": it} for id, it in enumerate([*VALID, None, *INVALID])))
    project.run_once()
    assert project.rows("items") == list(enumerate([*VALID, None]))
    assert quarantined(project, "reason") == [(f"not an IBAN: {it}",) for it in INVALID.values()]


def test_sql_finds_one_account_written_in_two_ways(project):
    project.define(source("account TEXT") + flow())
    send(project, *({"account": it} for it in (GERMAN, "de89 3704 0044 0532 0130 00", "unknown")))
    project.run_once()
    query = "SELECT iban_normalize(account) AS iban, count(*) AS n FROM items"
    assert project.sql(f"{query} WHERE iban_valid(account) GROUP BY 1") == [{"iban": GERMAN, "n": 2}]


def test_the_sample_shows_both_outcomes(project):
    done = project.weir("plugin", "test", "iban", "--input", str(REPOSITORY / "plugins/iban/sample.jsonl"))
    assert "Chloé" in done.stdout and "Dennis" not in done.stdout
    assert "row 4 rejected: not an IBAN: its check digits are wrong" in done.stderr
