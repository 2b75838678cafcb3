"""The example `similar_names`: it drops other spellings of a name, and keeps other people."""

import json
import shutil

import pytest

from harness import guests
from harness.flows import delete, flow, insert, send, source
from harness.project import REPOSITORY

pytestmark = pytest.mark.timeout(1800)

SAMPLE = REPOSITORY / "plugins/similar_names/sample.jsonl"


@pytest.fixture
def project(project):
    guests.install(project, "plugins/similar_names")
    return project


def trial(project, sample, options, status=0):
    arguments = [word for name, value in options.items() for word in ("--option", f"{name}={value}")]
    command = ("plugin", "test", "similar_names", "--input", str(sample), "--format", "json")
    return project.weir(*command, *arguments, status=status)


def kept(project, sample, **options):
    return [json.loads(line)["id"] for line in trial(project, sample, options).stdout.splitlines()]


@pytest.mark.parametrize(
    ("options", "ids"),
    [
        ({}, [1, 4, 5, 6, 8]),
        ({"scope": "city"}, [1, 3, 4, 5, 6, 8]),
        ({"typos": "false"}, [1, 3, 4, 5, 6, 7, 8]),
        ({"column": "CITY"}, [1, 3, 4, 6]),
    ],
)
def test_the_options_decide_what_the_sample_keeps(project, options, ids):
    assert kept(project, SAMPLE, **options) == ids


def test_different_people_are_all_kept(project):
    names = [
        *("Daniel Cruz", "Daniela Cruz", "Ole Hansen", "Ole Hanson", "Amy Johnson", "Amy Johnston"),
        *("John Smith", "John Smith Jr", "J. Smith", "Store 12345", "Store 12435", "王伟", "王薇"),
        *("", "", "?", "?", "very " * 1000, "very " * 1000),
    ]
    lines = (json.dumps({"id": id, "name": name}) + "\n" for id, name in enumerate(names))
    assert kept(project, project.write("people.jsonl", "".join(lines))) == list(range(len(names)))


def test_a_flow_remembers_names_over_a_restart_and_keeps_deletes(project):
    options = {"flow.deduplicationPolicy": "plugin:similar_names", "flow.deduplication.scope": "born"}
    project.define(
        source("id BIGINT, name TEXT, born DATE", "debezium-json") + flow("WRITE_MODE = 'IMMUTABLE'", options)
    )
    zoe = {"name": "Zoë Williams", "born": "1990-05-01"}
    first = [insert(id=1, **zoe), insert(id=2, name="Zoë Williams", born=None)]
    second = [
        insert(id=3, name="WILIAMS, Zoe", born="1990-05-01"),
        insert(id=4, name="Zoë Williams", born="1962-11-30"),
        insert(id=5, name="Zoë Williams", born=None),
        delete(id=6, **zoe),
    ]
    for events in (first, second):
        send(project, *events)
        project.run_once()
        shutil.rmtree(project.folder / ".weir/flows")
    assert project.rows("items", "SELECT id FROM t ORDER BY id") == [(1,), (2,), (4,), (5,), (6,)]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"scope": "town"}, "there is no column town"),
        ({"column": "id"}, "column id: BIGINT cannot be read as string"),
        ({"typos": "some"}, "it must be true or false"),
    ],
)
def test_a_mistake_shows_at_set_up(project, options, complaint):
    assert complaint in trial(project, SAMPLE, options, status=1).stderr
