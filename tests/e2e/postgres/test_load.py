"""A database under load, with Weir killed along the way: nothing is lost and nothing comes twice."""

import itertools
import random
import signal
import time
from collections import Counter

import pytest

from harness.project import wait_until

ROWS = 8000
THROTTLED = {"source.maxRowsPerSecond": "${RATE}", "source.snapshotParallelism": 3, "flow.batchRows": 200}
SLOW, FAST = {"RATE": "1500"}, {"RATE": "0"}

STAGES = """
CREATE TRANSFORMATION tidy AS SELECT id, lower(email) AS email, amount, stamp FROM input WHERE amount <> 0;
CREATE TRANSFORMATION masked TYPE = 'PLUGIN' WITH 'plugin' = 'mask_email', 'column' = 'email';
CREATE VALIDATION not_negative CHECK (amount >= 0);
CREATE VALIDATION plausible CHECK (amount < 90) ON VIOLATION DROP;
"""
EXPECTED = """SELECT id, regexp_replace(lower(email), '^(.)[^@]*', '\\1***'), amount, stamp FROM items
    WHERE amount > 0 AND amount < 90"""


def stored(database):
    return sum(count for (count,) in database.project.rows("items", "SELECT count(*) FROM t"))


def versions(database):
    return len(list(database.project.table("items").glob("_delta_log/*.json")))


def kill_after_a_sync(database, chance, **environment):
    """Lets a run publish something, and kills it at a random moment after that."""
    before = max(versions(database), 1)
    with database.project.running(**environment) as weir:
        wait_until(lambda: versions(database) > before or weir.process.poll(), "the run has synced")
        time.sleep(chance.uniform(0, 0.25))
        assert weir.stop(signal.SIGKILL) == -signal.SIGKILL


def fill_orders(database):
    database.execute(
        f"""CREATE TABLE items (id int PRIMARY KEY, email text, amount numeric(12,2), stamp int, note text);
        INSERT INTO items SELECT n, 'User' || n || '@Example.com', n % 100 - 2, -n, repeat('x', 200)
        FROM generate_series(1, {ROWS}) n"""
    )


class Orders:
    """Random writes. Each row version has its own stamp; `bad` lists those with a negative amount."""

    def __init__(self):
        self.stamps = itertools.count(ROWS + 1)
        self.bad = []

    def __call__(self, connection, chance):
        for _ in range(chance.randint(1, 4)):
            stamp, amount = next(self.stamps), chance.choice([-1, 0, 95, 1.5, 20, 33.33])
            key = chance.choice([chance.randint(1, ROWS), chance.randint(1, 60), stamp - 3])
            statement = chance.choice(
                [
                    f"INSERT INTO items VALUES ({stamp}, 'New{stamp}@Example.com', {amount}, {stamp})",
                    f"UPDATE items SET amount = {amount}, stamp = {stamp} WHERE id = {key}",
                    f"UPDATE items SET amount = {amount}, stamp = {stamp} WHERE id = {key}",
                    f"UPDATE items SET id = {stamp}, amount = {amount}, stamp = {stamp} WHERE id = {key}",
                    f"DELETE FROM items WHERE id = {key}",
                ]
            )
            written = connection.execute(f"{statement} RETURNING stamp").fetchone()
            if written == (stamp,) and amount < 0:
                self.bad.append(stamp)


def test_a_busy_database_is_replicated_through_every_stage_despite_kills(database):
    fill_orders(database)
    database.project.add_plugins("mask_email")
    clauses = "TRANSFORMATIONS = ('tidy', 'masked') VALIDATIONS = ('not_negative', 'plausible')"
    database.define(clauses, THROTTLED, STAGES)
    chance, orders = random.Random(1), Orders()

    with database.load(orders, 1):
        for _ in range(2):
            kill_after_a_sync(database, chance, **SLOW)
        database.sync(**FAST)
        streamed_from = len(orders.bad)
        for _ in range(3):
            kill_after_a_sync(database, chance, **FAST)
    database.sync(**FAST)

    bad_keys = {key for (key,) in database.query("SELECT id FROM items WHERE amount < 0")}
    rows = database.project.rows("items")
    assert [row for row in rows if row[0] not in bad_keys] == database.query(f"{EXPECTED} ORDER BY id")
    assert len({key for key, *_ in rows}) == len(rows)
    assert all(0 < amount < 90 and "***@" in email for _, email, amount, _ in rows)

    entries = database.quarantined()
    held = [entry["record"]["id"] for entry in entries if entry["state"] == "held"]
    assert sorted(held) == sorted(bad_keys)
    streamed = Counter(entry["record"]["stamp"] for entry in entries if entry["op"] != "snapshot")
    assert set(streamed.values()) == {1}
    assert set(orders.bad[streamed_from:]) <= streamed.keys() <= set(orders.bad)


@pytest.mark.parametrize("write_mode", ["MUTABLE", "IMMUTABLE"])
def test_a_snapshot_resumes_after_a_kill(database, write_mode):
    fill_orders(database)
    database.define(f"WRITE_MODE = '{write_mode}'", THROTTLED)
    chance = random.Random(write_mode)
    for _ in range(2):
        kill_after_a_sync(database, chance, **SLOW)
    done = stored(database)

    assert 0 < done < ROWS
    assert database.sync(**FAST)["read"] <= ROWS - done
    database.assert_mirrored(columns="id, email, amount, stamp, note")
    assert database.project.sql("SHOW FLOWS")[0]["read"] == ROWS


@pytest.mark.parametrize("write_mode", ["MUTABLE", "IMMUTABLE"])
def test_a_snapshot_has_each_row_once_when_the_table_is_rewritten_between_runs(database, write_mode):
    fill_orders(database)
    database.define(f"WRITE_MODE = '{write_mode}'", THROTTLED)
    kill_after_a_sync(database, random.Random(0), **SLOW)
    database.execute("CREATE INDEX backwards ON items (stamp); CLUSTER items USING backwards")
    database.sync(**FAST)

    database.assert_mirrored("SELECT id FROM items", columns="id")


def test_an_append_only_table_under_load_has_each_change_once(database):
    fill_orders(database)
    database.define("WRITE_MODE = 'IMMUTABLE'", THROTTLED)
    chance = random.Random(3)
    with database.load(Orders(), 3):
        kill_after_a_sync(database, chance, **SLOW)
        database.sync(**FAST)
        for _ in range(2):
            kill_after_a_sync(database, chance, **FAST)
    database.sync(**FAST)

    repeats = """SELECT stamp FROM t WHERE _op <> 'delete' GROUP BY stamp, _op = 'snapshot'
        HAVING count(*) > 1"""
    assert database.project.rows("items", repeats) == []
    latest = """SELECT id, stamp FROM t
        QUALIFY row_number() OVER (PARTITION BY id ORDER BY _op = 'snapshot', _position DESC) = 1
        AND _op <> 'delete' ORDER BY id"""
    assert database.project.rows("items", latest) == database.query("SELECT id, stamp FROM items ORDER BY id")


def open_accounts(database, count):
    database.execute(
        f"""CREATE TABLE items (id int PRIMARY KEY, balance bigint, note text);
        INSERT INTO items SELECT n, 100, repeat('x', 200) FROM generate_series(1, {count}) n"""
    )

    def transfer(connection, chance):
        amount = chance.randint(1, 50)
        for change in (-3 * amount, amount, amount, amount):
            account = chance.randint(1, count)
            connection.execute("UPDATE items SET balance = balance + %s WHERE id = %s", [change, account])

    return transfer


def test_no_version_of_a_table_shows_part_of_a_transaction(database):
    transfer = open_accounts(database, 50)
    database.define(options={"flow.batchRows": 3, "flow.syncIntervalMs": 50})
    database.sync()
    snapshot_versions, chance = versions(database), random.Random(4)
    with database.load(transfer, 4):
        for _ in range(3):
            kill_after_a_sync(database, chance)
    database.sync()

    totals = database.in_every_version("SELECT count(*), sum(balance) FROM t")[snapshot_versions:]
    assert len(totals) >= 3
    assert set(totals) == {(50, 5000)}
    database.assert_mirrored()


def test_a_parallel_snapshot_under_load_ends_in_a_consistent_table(database):
    transfer = open_accounts(database, ROWS)
    database.define(options=THROTTLED)
    with database.load(transfer, 5):
        database.sync(RATE="10000")

    assert database.project.rows("items", "SELECT count(*), sum(balance) FROM t") == [(ROWS, 100 * ROWS)]
    database.sync(**FAST)
    database.assert_mirrored()


@pytest.mark.parametrize("point", ["files-written", "committed", "table-published", "acknowledged"])
def test_the_slot_is_never_ahead_of_the_lake(items, point):
    stage = "CREATE VALIDATION not_negative CHECK (amount >= 0);"
    items.define("WRITE_MODE = 'IMMUTABLE' VALIDATIONS = ('not_negative')", stages=stage)
    for key in (10, 20):
        items.execute(f"INSERT INTO items VALUES ({key}, 'good', 1), ({key + 1}, 'bad', -1)")
        assert items.project.run_once(status=None, WEIR_FAULT=f"{point}:1:kill").returncode < 0
        items.sync()

    items.assert_mirrored("SELECT id FROM items WHERE amount >= 0", columns="id")
    assert [entry["record"]["id"] for entry in items.quarantined()] == [11, 21]
    assert len(items.slots()) == len(items.publications()) == 1
