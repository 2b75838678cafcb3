"""A held row stays held for just as long as it is its key's latest version."""

from e2e.operating.common import CHECKED, EVENTS, POSITIVE, alter, quick_flow, replay, values
from harness.flows import delete, insert, quarantined, send, source, update

REPAIR = "SET v = -v"


def run(project, *events):
    send(project, *events)
    project.run_once()


def states(project):
    return [state for (state,) in quarantined(project, "state")]


def test_a_change_that_loses_by_precombine_does_not_supersede_the_winner(project):
    columns = source("id BIGINT PRIMARY KEY, v BIGINT, n BIGINT", "debezium-json")
    project.define(columns + POSITIVE + quick_flow(f"{CHECKED} PRECOMBINE_KEY_FIELD = 'n'"))
    run(project, *(update(id=key, v=-1, n=10) for key in (1, 2, 3, 4)), update(id=1, v=2, n=5))
    run(project, update(id=2, v=-2, n=5), update(id=3, v=3, n=10), delete(id=4))

    assert states(project) == ["held", "held", "superseded", "superseded", "superseded"]
    assert replay(project, REPAIR) == (2, 0, 0)
    assert values(project, columns="id, v, n") == [(1, 1, 10), (2, 1, 10), (3, 3, 10)]


def test_a_key_that_a_transformation_makes_is_followed(project):
    keyed = "CREATE TRANSFORMATION keyed AS SELECT n * 10 AS id, v FROM input;"
    clauses = f"{CHECKED} TRANSFORMATIONS = ('keyed') RECORD_KEY_FIELDS = ('id')"
    project.define(source("n BIGINT, v BIGINT") + keyed + POSITIVE + quick_flow(clauses))
    run(project, {"n": 1, "v": 1}, {"n": 1, "v": -2}, {"n": 2, "v": -1}, {"n": 3, "v": -1})
    run(project, {"n": 2, "v": -2}, {"n": 3, "v": 3})

    assert states(project) == ["held", "superseded", "superseded", "held"]
    assert replay(project, REPAIR) == (2, 0, 0)
    assert values(project) == [(10, 2), (20, 2), (30, 3)]


def test_a_key_that_did_not_fit_is_followed_once_its_column_is_wider(project):
    def define(kind):
        project.define(source(f"id {kind} PRIMARY KEY, v BIGINT", "debezium-json") + quick_flow())

    gone, changed = 2**40, 2**41
    define("INT")
    run(project, insert(id=gone, v=1), insert(id=changed, v=1), update(id=changed, v=2))
    define("BIGINT")
    run(project, delete(id=gone))

    assert states(project) == ["superseded", "superseded", "held"]
    assert replay(project) == (1, 0, 0)
    assert values(project) == [(changed, 2)]


def test_a_row_of_an_earlier_source_keeps_the_columns_that_the_new_one_lacks(project):
    first = source("id BIGINT PRIMARY KEY, v BIGINT, n BIGINT", name="first")
    project.define(EVENTS + first + POSITIVE + quick_flow(CHECKED, reads="first"))
    send(project, {"id": 1, "v": 1, "n": 5}, {"id": 1, "v": -2, "n": 6}, to="first")
    send(project, insert(id=2, v=2))
    project.run_once()
    alter(project, "SOURCE = 'inbox'")
    project.run_once()

    assert replay(project, REPAIR) == (1, 0, 0)
    assert values(project, columns="id, v, n") == [(1, 2, 6), (2, 2, None)]
