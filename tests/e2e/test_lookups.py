"""Transformations that LEFT JOIN a table of the lake by its key."""

import random
import shutil
import time

import pytest

from harness.flows import SYNC_PER_FILE, delete, flow, insert, quarantined, send, source, update
from harness.project import wait_until

ORDERS = source("id BIGINT PRIMARY KEY, customer INT")
CUSTOMERS = source("Id BIGINT PRIMARY KEY, name TEXT, tier INT", "debezium-json", "people")
JOIN = "SELECT o.id, c.name FROM input o LEFT JOIN customers c ON c.id = o.customer"


def define(project, query=JOIN, customers=CUSTOMERS, clauses="", options=SYNC_PER_FILE):
    # The flow that joins comes first, so that it has to wait for the other.
    stage = f"CREATE TRANSFORMATION enrich AS {query};\n" + flow("TRANSFORMATIONS = ('enrich')", options)
    project.define(ORDERS + customers + stage + flow(clauses, SYNC_PER_FILE, "customers", "people"))


def order(project, *pairs):
    send(project, *({"id": id, "customer": customer} for id, customer in pairs))


def people(project, *events):
    send(project, *events, to="people")


@pytest.fixture
def shop(project):
    people(project, insert(id=1, name="Ada", tier=1), insert(id=2, name="Émile", tier=2))
    order(project, (10, 1), (11, 2), (12, 3), (13, None))
    return project


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        (JOIN, [(10, "Ada"), (11, "Émile"), (12, None), (13, None)]),
        (JOIN + " AND c.tier > 1", [(10, None), (11, "Émile"), (12, None), (13, None)]),
        (JOIN + " WHERE c.id IS NOT NULL", [(10, "Ada"), (11, "Émile")]),
        (JOIN + " * 1.5 - 1", [(10, None), (11, "Émile"), (12, None), (13, None)]),
        (
            "SELECT n, name FROM (SELECT id AS n, customer AS id FROM input) LEFT JOIN customers USING (id)",
            [(10, "Ada"), (11, "Émile"), (12, None), (13, None)],
        ),
        (
            "SELECT input.id AS n, _op, b.* FROM input LEFT JOIN public.customers a ON customer = a.id"
            " LEFT JOIN customers b ON b.id = a.tier + 1 WHERE a.tier = 1",
            [(10, "insert", 2, "Émile", 2)],
        ),
    ],
)
def test_the_first_run_joins_the_whole_table(shop, query, expected):
    define(shop, query)
    shop.weir("check")
    shop.run_once()
    assert shop.rows("items") == expected


def test_a_row_keeps_what_the_table_said_at_its_sync(shop):
    define(shop)
    with shop.running():
        wait_until(lambda: len(shop.rows("items")) == 4, "the first orders arrive")
        people(shop, update(id=1, name="Ada L."), delete(id=2), insert(id=3, name="Grace"))
        wait_until(lambda: ("Grace",) in shop.rows("customers", "SELECT name FROM t"), "the customers change")
        order(shop, (20, 1), (21, 2), (12, 3))
        wait_until(lambda: len(shop.rows("items")) == 6, "more orders arrive")
    assert shop.rows("items") == [
        (10, "Ada"),
        (11, "Émile"),
        (12, "Grace"),
        (13, None),
        (20, "Ada L."),
        (21, None),
    ]


def test_all_rows_of_a_sync_see_one_version(shop):
    define(shop, options={"flow.batchRows": 10, "source.maxRowsPerSecond": 100})
    order(shop, *((it, 1) for it in range(100, 500)))
    versions = []

    def rename():
        versions.append(people(shop, update(id=1, name=f"version {len(versions)}")))
        time.sleep(0.2)
        return len(shop.rows("items")) == 404

    with shop.running():
        wait_until(rename, "the orders arrive")
    assert len(versions) > 5
    assert shop.rows("items", "SELECT count(DISTINCT name), count(*) FROM t WHERE id >= 100") == [(1, 400)]


def test_a_random_history_gives_what_a_map_does(project):
    chance, names, expected = random.Random(5), {}, []
    define(project, options={"flow.batchRows": 64})
    for step in range(8):
        for _ in range(5):
            events = []
            for key in (chance.randrange(300) for _ in range(40)):
                names[key] = None if chance.random() < 0.2 else f"{key}/{len(events)}/{step}"
                events.append(update(id=key, name=names[key]) if names[key] else delete(id=key))
            people(project, *events)
        orders = [(len(expected) + it, chance.randrange(300)) for it in range(200)]
        order(project, *orders)
        expected += [(id, names.get(customer)) for id, customer in orders]
        project.run_once()
        if step == 4:
            shutil.rmtree(project.folder / ".weir")
    assert project.rows("items") == expected


def test_a_key_of_two_columns_with_several_rows_gives_each(project):
    people_ = source("a INT, b TEXT, tags TEXT[], PRIMARY KEY (a, b)", name="people")
    people_ += "CREATE TRANSFORMATION open AS SELECT a, b, unnest(tags) AS tag FROM input;"
    query = "SELECT id, tag FROM input LEFT JOIN customers ON b = 'x' AND customer = a"
    define(project, query, people_, "TRANSFORMATIONS = ('open')")
    people(project, {"a": 1, "b": "x", "tags": ["p", "q"]}, {"a": 1, "b": "y", "tags": ["r"]})
    order(project, (1, 1), (2, 2))
    project.run_once()
    assert project.rows("items") == [(1, "p"), (1, "q"), (2, None)]


def test_a_row_that_fails_beside_the_join_is_held_and_a_replay_joins_anew(shop):
    define(shop, JOIN.replace("c.name", "c.name, 6 / (c.tier - 1) AS share"))
    shop.run_once()
    assert quarantined(shop, "row_id, reason") == [(10, "division by zero")]
    people(shop, update(id=1, name="Ada", tier=3))
    shop.run_once()
    shop.sql("REPLAY QUARANTINE items")
    assert shop.rows("items")[0] == (10, "Ada", 3)


def test_a_table_that_is_dropped_and_made_again_is_joined_as_it_is_now(shop):
    define(shop)
    with shop.running():
        wait_until(lambda: len(shop.rows("items")) == 4, "the first orders arrive")
        shop.sql("DROP FLOW customers WITH TABLES")
        shutil.rmtree(shop.folder / "people")
        people(shop, insert(id=1, name="Grace", tier=1))
        shop.sql(flow("", SYNC_PER_FILE, "customers", "people"))
        wait_until(lambda: shop.rows("customers") == [(1, "Grace", 1)], "the table is made again")
        order(shop, (20, 1), (21, 2))
        wait_until(lambda: len(shop.rows("items")) > 4, "more orders arrive")
    assert shop.rows("items")[4:] == [(20, "Grace"), (21, None)]


def test_a_column_that_widens_is_followed(shop):
    define(shop, JOIN.replace("c.name", "c.tier"))
    with shop.running():
        wait_until(lambda: len(shop.rows("items")) == 4, "the first orders arrive")
        shop.sql(CUSTOMERS.replace("CREATE", "CREATE OR REPLACE").replace("tier INT", "tier BIGINT"))
        people(shop, update(id=1, tier=2**40))
        wait_until(lambda: (2**40,) in shop.rows("customers", "SELECT tier FROM t"), "the column widens")
        order(shop, (20, 1))
        wait_until(lambda: (20, 2**40) in shop.rows("items"), "it is joined")


@pytest.mark.parametrize(
    ("query", "clauses", "complaint"),
    [
        (JOIN.replace("LEFT ", ""), "", "only with LEFT JOIN"),
        (JOIN.replace("LEFT", "FULL"), "", "only with LEFT JOIN"),
        (JOIN.replace("c.id =", "c.tier ="), "", "key column"),
        (JOIN.replace("c.id =", "c.id >"), "", "key column"),
        (JOIN.replace("c.id = o.customer", "c.id::TEXT = '01'"), "", "key column"),
        (JOIN.replace("c.name", "c.nmae"), "", "did you mean `name`"),
        (JOIN.replace("customers", "clients"), "", "unknown table `public.clients`"),
        (JOIN.replace("customers", "quarantine.items"), "", "cannot join a journal or a quarantine"),
        (JOIN.replace("customers", "(SELECT 1 AS id, 2 AS name)"), "", "anything but a table"),
        ("SELECT * FROM customers", "", "FROM input"),
        (JOIN, "WRITE_MODE = 'IMMUTABLE'", "is append only"),
    ],
)
def test_any_other_join_is_refused_before_data_moves(shop, query, clauses, complaint):
    define(shop, query, clauses=clauses)
    message = shop.run_once(status=1).stderr
    assert complaint in message
    assert "project.sql:3:" in message
    assert not shop.table("customers").exists()


def test_flows_that_join_each_others_tables_both_run(shop):
    define(shop)
    shop.run_once()
    back = "SELECT p.*, i.name AS seen_as FROM input p LEFT JOIN items i ON i.id = p.id + 9"
    shop.sql(f"CREATE TRANSFORMATION back AS {back}; ALTER FLOW customers SET TRANSFORMATIONS = ('back')")
    people(shop, update(id=1, name="Ada L."))
    shop.run_once()
    assert shop.rows("customers", "SELECT name, seen_as FROM t WHERE id = 1") == [("Ada L.", "Ada")]
