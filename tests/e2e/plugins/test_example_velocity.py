"""The example `velocity`: a limit on each customer's events and amounts in a sliding window."""

import random
import re
import shutil
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from harness import guests
from harness.flows import flow, insert, plugin, quarantined, send, source, update
from harness.project import REPOSITORY

pytestmark = pytest.mark.timeout(1800)

SAMPLE = str(REPOSITORY / "plugins/velocity/sample.jsonl")
COLUMNS = "id BIGINT PRIMARY KEY, customer TEXT, placed_at TIMESTAMPTZ, amount DECIMAL(12,2)"
OPTIONS = {"key": "customer", "time": "placed_at", "window": "10 minutes", "max_events": 3, "max_amount": 500}
WINDOW = timedelta(minutes=10)
START = datetime(2025, 3, 1, tzinfo=UTC)


@pytest.fixture
def project(project):
    guests.install(project, "plugins/velocity")
    return project


def on_sample(project, options, status=0):
    arguments = [word for name, value in options.items() for word in ("--option", f"{name}={value}")]
    return project.weir("plugin", "test", "velocity", "--input", SAMPLE, *arguments, status=status).stderr


def define(project, kind="jsonl"):
    rule = plugin("VALIDATION", "velocity", **OPTIONS)
    project.define(source(COLUMNS, kind) + rule + flow("VALIDATIONS = ('velocity')", {"flow.batchRows": 50}))


def test_the_sample_breaks_each_limit(project):
    assert re.findall(r"row (\d+) rejected: (.*)", on_sample(project, OPTIONS)) == [
        ("5", "more than 3 events in 10 minutes"),
        ("6", "amounts over 500 in 10 minutes"),
    ]


def breaks_a_limit(order, passed):
    """Tries every window that holds the order, against the whole history."""
    own = [it for it in [*passed, order] if it["customer"] == order["customer"]]
    for end in (
        it["placed_at"] for it in own if timedelta() <= it["placed_at"] - order["placed_at"] < WINDOW
    ):
        amounts = [max(it["amount"] or 0, 0) for it in own if end - WINDOW < it["placed_at"] <= end]
        if len(amounts) > 3 or sum(amounts) > 500:
            return True
    return False


def test_late_events_and_restarts_change_nothing(project):
    chance = random.Random(1)
    orders = [
        {
            "id": id,
            "customer": chance.choice(["ada", "bob", "émile"]),
            "placed_at": START + timedelta(minutes=id - chance.choice([0, 0, 3, 10])),
            "amount": chance.choice([None, *map(Decimal, ("-300", "0.01", "99.99", "250", "400.01"))]),
        }
        for id in range(400)
    ]
    define(project)
    for part in (orders[:170], orders[170:]):
        send(project, *part)
        project.run_once()
        shutil.rmtree(project.folder / ".weir/flows")
    passed = []
    for order in orders:
        if not breaks_a_limit(order, passed):
            passed.append(order)
    assert 100 < len(passed) < 300
    assert project.rows("items", "SELECT id FROM t ORDER BY id") == [(it["id"],) for it in passed]


def test_an_update_is_not_another_event(project):
    define(project, "debezium-json")
    order = {"customer": "ada", "placed_at": START, "amount": 1}
    updates = [update(id=1, **order)] * 5
    send(project, insert(id=1, **order), *updates, *(insert(id=id, **order) for id in (2, 3, 4)))
    project.run_once()
    assert quarantined(project, "row_id") == [(4,)]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"key": "customer", "window": "1 day"}, "set the option 'max_events', 'max_amount' or both"),
        (OPTIONS | {"window": "10"}, "option 'window': expected"),
        (OPTIONS | {"time": "id"}, "column 'id': expected a timestamp, found int64"),
    ],
)
def test_a_mistake_shows_at_set_up(project, options, complaint):
    assert complaint in on_sample(project, options, status=1)
