"""Whatever the changes, the batches and the restarts, a table equals a simple model's."""

import random
import shutil
from collections import Counter
from dataclasses import dataclass

import pytest

from harness.flows import counts, event, flow, quarantined, send, source

COLUMNS = "id BIGINT PRIMARY KEY, region TEXT, amount BIGINT, version INT, tags BIGINT[]"
OPS = {"c": "insert", "u": "update", "d": "delete", "t": "truncate"}

# What a transformation selects, the column that this gives, and the value for an id.
KEY_STYLES = {
    "passed": ("id", "id", lambda key: key),
    "renamed": ("id AS code", "code", lambda key: key),
    "masked": ("id % 3 AS id", "id", lambda key: key % 3),
    "dropped": ("-1 AS nothing", "nothing", lambda key: -1),
}


@dataclass(frozen=True)
class Shape:
    key: str
    filtered: bool
    unnested: bool
    copy_on_write: bool
    partitioned: bool
    sorted: bool
    precombine: bool
    soft_deletes: bool
    validated: bool

    @classmethod
    def draw(cls, chance, key):
        return cls(key, *(chance.random() < 0.5 for _ in range(8)))

    def definitions(self, batch_rows, interval):
        tag = "unnest(tags)" if self.unnested else "cardinality(tags)::BIGINT"
        where = "WHERE amount % 4 <> 0" if self.filtered else ""
        select = f"SELECT {KEY_STYLES[self.key][0]}, region, amount, version, {tag} AS tag FROM input {where}"
        clauses = {
            "TRANSFORMATIONS = ('shaped')": True,
            "TABLE_TYPE = 'COPY_ON_WRITE'": self.copy_on_write,
            "PARTITION_KEY_FIELDS = ('region')": self.partitioned,
            "SORTING_KEY_FIELDS = ('amount')": self.sorted,
            "PRECOMBINE_KEY_FIELD = 'version'": self.precombine,
            "VALIDATIONS = ('not_negative')": self.validated,
        }
        options = {
            "flow.batchRows": batch_rows,
            "flow.syncIntervalMs": interval,
            "flow.softDeletes": str(self.soft_deletes).lower(),
        }
        return (
            source(COLUMNS, "debezium-json")
            + f"CREATE TRANSFORMATION shaped AS {select};"
            + "CREATE VALIDATION not_negative CHECK (amount >= 0);"
            + flow(" ".join(clause for clause, wanted in clauses.items() if wanted), options)
        )


def random_changes(chance, keys):
    """An endless history of a table, as (op, before, after)."""
    live = set()
    while True:
        key, other = chance.randrange(keys), chance.randrange(keys)
        row = {
            "id": key,
            "region": chance.choice(["north", "south", "far east", None]),
            "amount": chance.randrange(-20, 100),
            "version": chance.choice([None, *range(5)]),
            "tags": [chance.randrange(3) for _ in range(chance.choice([0, 1, 1, 2, 3]))],
        }
        dice = chance.random()
        if dice < 0.004:
            live.clear()
            yield "t", None, None
        elif key not in live:
            live.add(key)
            yield "c", None, row
        elif dice < 0.2:
            live.remove(key)
            yield "d", {"id": key}, None
        elif dice < 0.4 and other not in live:
            live ^= {key, other}
            yield "u", {"id": key}, row | {"id": other}
        else:
            yield "u", chance.choice([None, {"id": key}]), row


class Model:
    """Takes one change at a time."""

    def __init__(self, shape):
        self.shape = shape
        self.live, self.deleted, self.ranks = {}, {}, {}
        self.entries, self.held_ranks = [], {}
        self.read = 0

    def apply(self, op, before, after):
        if op == "t":
            self.read += 1
            for key in list(self.held_ranks):
                self._supersede(key)
            for key in list(self.live):
                self._remove(key)
            return
        if before and (not after or before["id"] != after["id"]):
            self.read += 1
            self._supersede(before["id"])
            self._remove(before["id"])
        if after:
            self.read += 1
            self._put(after)

    def rows(self):
        live = [row for rows in self.live.values() for row in rows]
        if not self.shape.soft_deletes:
            return live
        deleted = [row for rows in self.deleted.values() for row in rows]
        return [(*row, False) for row in live] + [(*row, True) for row in deleted]

    def _supersede(self, key):
        self.held_ranks.pop(key, None)
        self.entries = [(held, "superseded" if held == key else state) for held, state in self.entries]

    def _remove(self, key):
        if key in self.live:
            self.deleted[key] = self.live.pop(key)

    def _put(self, row):
        key, shape = row["id"], self.shape
        tags = row["tags"] if shape.unnested else [len(row["tags"])]
        if shape.filtered and row["amount"] % 4 == 0:
            tags = []
        rejected = shape.validated and tags and row["amount"] < 0
        rank = -1 if row["version"] is None else row["version"]
        ranked = shape.precombine and not (rejected and row["version"] is None)
        loses_to_held = ranked and rank < self.held_ranks.get(key, rank)
        if not loses_to_held:
            self._supersede(key)
        if rejected:
            self.entries.append((key, "superseded" if loses_to_held else "held"))
            self.held_ranks.setdefault(key, rank)
            return
        if shape.precombine and key in self.live and rank < self.ranks[key]:
            return
        self._remove(key)
        if tags:
            shown = KEY_STYLES[shape.key][2](key)
            self.live[key] = [(shown, row["region"], row["amount"], row["version"], tag) for tag in tags]
            self.ranks[key] = rank
            self.deleted.pop(key, None)


@pytest.mark.parametrize("seed", range(24))
def test_a_mutable_table_equals_the_model(project, seed):
    chance = random.Random(seed)
    shape = Shape.draw(chance, list(KEY_STYLES)[seed % len(KEY_STYLES)])
    model, changes = Model(shape), random_changes(chance, chance.choice([5, 30, 200]))
    columns = f"{KEY_STYLES[shape.key][1]}, region, amount, version, tag" + ", _deleted" * shape.soft_deletes
    for run in range(4):
        project.define(shape.definitions(chance.choice([1, 3, 17, 8192]), chance.choice([0, 1000])))
        for _ in range(chance.randint(1, 6)):
            batch = [next(changes) for _ in range(chance.choice([1, 5, 20, 60]))]
            send(project, *(event(*change) for change in batch))
            for change in batch:
                model.apply(*change)
        if chance.random() < 0.4:
            shutil.rmtree(project.folder / ".weir", ignore_errors=True)
        project.run_once()
        context = f"run {run} of {shape}"
        assert Counter(project.rows("items", f"SELECT {columns} FROM t")) == Counter(model.rows()), context
        assert quarantined(project, "row_id, state") == model.entries, context
    read, written, held, dropped = counts(project)
    assert (read, held, written + held + dropped) == (model.read, len(model.entries), model.read)


@pytest.mark.parametrize("seed", range(4))
def test_an_append_only_table_has_every_change_once(project, seed):
    chance = random.Random(seed)
    changes, expected = random_changes(chance, 20), []
    for _ in range(3):
        options = {"flow.batchRows": chance.choice([1, 7, 8192]), "flow.syncIntervalMs": seed % 2 * 1000}
        project.define(source(COLUMNS, "debezium-json") + flow("WRITE_MODE = 'IMMUTABLE'", options))
        for _ in range(3):
            batch = [next(changes) for _ in range(chance.randint(1, 60))]
            send(project, *(event(*change) for change in batch))
            for op, before, after in batch:
                row = after or before or {}
                expected.append((OPS[op], row.get("id"), row.get("amount")))
        shutil.rmtree(project.folder / ".weir", ignore_errors=True)
        project.run_once()
        assert Counter(project.rows("items", "SELECT _op, id, amount FROM t")) == Counter(expected)
