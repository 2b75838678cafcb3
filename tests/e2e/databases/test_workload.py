"""Under random writes, DDL, clean-up, cut connections and kills, the lake ends equal to the source."""

import itertools
import os
import queue
import random
import signal
import time

import pytest

from harness.journals import entries, replayed
from harness.project import wait_until

ROWS = 1500
TABLES = ("items", "other")
OPTIONS = {"source.maxRowsPerSecond": "${RATE}", "source.snapshotParallelism": 2, "flow.batchRows": 40}


class Writer:
    """Random transactions on the keys of one parity, so that two writers never deadlock."""

    def __init__(self, parity):
        self.parity = parity
        self.fresh = itertools.count(ROWS + 2 + parity, 2)
        self.columns = {table: ["amount"] for table in TABLES}

    def __call__(self, connection, chance):
        for _ in range(chance.randint(1, 4)):
            connection.execute(self.statement(chance))

    def statement(self, chance):
        table, fresh = chance.choice(TABLES), next(self.fresh)
        column, value = chance.choice(self.columns[table]), chance.randrange(1000)
        near = chance.choice([chance.randrange(ROWS), chance.randrange(40), fresh - chance.randrange(2, 40)])
        key = near - near % 2 + self.parity
        insert = f"INSERT INTO {table} (id, name, {column}) VALUES"
        return chance.choice(
            [
                f"{insert} ({fresh}, 'new {fresh}', {value})",
                f"DELETE FROM {table} WHERE id = {key}",
                f"DELETE FROM {table} WHERE id = {key}; {insert} ({key}, NULL, {value})"
                if key <= ROWS
                else f"{insert} ({fresh}, NULL, {value})",
                f"UPDATE {table} SET {column} = {value} WHERE id = {key}",
                f"UPDATE {table} SET name = 'set {fresh}' WHERE id IN ({key}, {key + 2}, {key + 4})",
                f"UPDATE {table} SET id = {fresh}, {column} = {value} WHERE id = {key}",
            ]
        )


class Migrator(Writer):
    """A writer that also changes columns when it is asked to, and writes to those that it added."""

    def __init__(self, parity, database):
        super().__init__(parity)
        self.database = database
        self.requests = queue.SimpleQueue()
        self.names = (f"extra{number}" for number in itertools.count())

    def __call__(self, connection, chance):
        if self.requests.empty():
            super().__call__(connection, chance)
        else:
            connection.execute(self.migration(*self.requests.get()))

    def migration(self, kind, table):
        columns = self.columns[table]
        if kind == "widen":
            return self.database.retyping("amount", "bigint", table)
        # SQL Server does not drop a column that has a default.
        plain = [name for name in columns[1:] if not name.endswith("_filled")]
        if kind == "drop" and plain:
            columns.remove(plain[0])
            return f"ALTER TABLE {table} DROP COLUMN {plain[0]}"
        columns.append(next(self.names) + ("_filled" if kind == "fill" else ""))
        return f"ALTER TABLE {table} ADD {columns[-1]} int {'NOT NULL DEFAULT 7' * (kind == 'fill')}"


def commits(project):
    return len(list(project.lake.glob("*/*/_delta_log/*.json")))


@pytest.mark.parametrize("seed", range(int(os.environ.get("WEIR_TEST_SEEDS", 1))))
@pytest.mark.parametrize(
    ("journal", "schedule"),
    [("true", None), ("true", "0/2 * * * * ?"), ("false", None)],
    ids=["journal", "scheduled", "no journal"],
)
def test_the_destination_and_the_replayed_journal_end_equal_to_the_source(database, journal, schedule, seed):
    project, chance = database.project, random.Random(f"{journal} {schedule} {seed}")
    for table in TABLES:
        database.add_items(table)
        database.grow(ROWS, table)
    options = database.listing(*TABLES) | OPTIONS | {"flow.mergeSchedule": schedule}
    database.define(f"JOURNAL_ENABLED = '{journal}'", options)
    migrator, writer = Migrator(0, database), Writer(1)

    def migrate(kind):
        return lambda table: migrator.requests.put((kind, table))

    def cut_connections(_):
        wait_until(database.cut_connections, "Weir is connected")

    events = [migrate(kind) for kind in ("add", "add", "fill", "fill", "drop", "drop", "drop", "widen")]
    events += [database.tidy] * 4 + [cut_connections] * 2 + [database.restart]
    chance.shuffle(events)

    with database.load(migrator, 2 * seed), database.load(writer, 2 * seed + 1):
        for first in range(0, len(events), 3):
            with project.running(RATE="2000" if first == 0 else "0") as weir:
                for event in events[first : first + 3]:
                    before = commits(project)
                    wait_until(lambda before=before: commits(project) > before, "a sync is published")
                    event(chance.choice(TABLES))
                time.sleep(chance.uniform(0, 0.3))
                assert weir.stop(signal.SIGKILL) == -signal.SIGKILL
        wait_until(migrator.requests.empty, "the last migration has begun")
    database.sync()

    assert database.states() == dict.fromkeys(TABLES, "INCREMENTAL_REPLICATION")
    assert database.quarantined() == []
    for table in TABLES:
        columns = ", ".join(["id", "name", *migrator.columns[table]])
        expected = database.query(f"SELECT {columns} FROM {table} ORDER BY id")
        assert project.rows(table, f"SELECT {columns} FROM t ORDER BY id") == expected
        if journal == "true":
            assert replayed(project, columns, table) == expected
            sequence = [entry["_sequence"] for entry in entries(project, table)]
            assert sequence == list(range(1, len(sequence) + 1))
