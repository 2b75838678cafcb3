"""A Delta table that another tool writes, under a view and under flows."""

import shutil
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from harness import judge
from harness.delta_log import actions
from harness.flows import SYNC_PER_FILE, counts, flow, quarantined
from harness.project import Project, wait_until

SOURCE = "CREATE SOURCE legacy {} TYPE = 'delta' WITH 'path' = '{}';"
VIEW = "CREATE MATERIALIZED VIEW v AS SELECT * FROM legacy WITH 'flow.syncIntervalMs' = '0';"
KEYED = flow("RECORD_KEY_FIELDS = ('id')", SYNC_PER_FILE | {"source.pollIntervalMs": 20}, reads="legacy")


def rows(*ids, n=0, **more):
    return pa.table(
        {"id": ids, "part": [["a b", "c/d=%", None][id % 3] for id in ids], "n": [n] * len(ids)} | more
    )


class Legacy:
    def __init__(self, project):
        self.project, self.path = project, project.folder / "legacy"

    def define(self, readers=VIEW + KEYED, columns=""):
        self.project.define(SOURCE.format(columns, "legacy") + readers)

    def write(self, table, mode="append", **options):
        write_deltalake(self.path, table, mode=mode, **options)

    @property
    def table(self):
        return DeltaTable(self.path)

    def merge(self, table):
        merger = self.table.merge(table, "s.id = t.id", source_alias="s", target_alias="t")
        merger.when_matched_delete(
            "t.id = 4"
        ).when_matched_update_all().when_not_matched_insert_all().execute()

    def vacuum(self):
        self.table.vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=False)

    def is_copied(self):
        return judge.query(self.path) == self.project.rows("v") == self.project.rows("items")

    def check(self):
        self.project.run_once()
        assert self.project.rows("v") == judge.query(self.path)
        assert self.project.rows("items") == judge.query(self.path)

    def rebuilds(self):
        return sum(it.get("note") == "rebuilt" for it in self.project.sql("SHOW SYNCS FOR v"))


@pytest.fixture
def legacy(project):
    return Legacy(project)


@pytest.mark.parametrize(
    ("partitions", "pace"),
    [(["part"], "each commit"), (["part"], "all at once"), (None, "all at once")],
    ids=["each commit", "partitioned", "plain"],
)
def test_every_kind_of_commit_is_followed(project, legacy, partitions, pace):
    legacy.write(rows(1, 2, 3), partition_by=partitions, configuration={"delta.enableChangeDataFeed": "true"})
    legacy.define()
    changes = [
        lambda: legacy.write(rows(4, 5, 6, 7)),
        lambda: legacy.table.delete("id = 1"),
        lambda: legacy.table.update({"n": "n + 1", "part": "'moved'"}, predicate="id = 5"),
        lambda: legacy.table.create_checkpoint(),
        lambda: legacy.merge(rows(3, 4, 8, n=7)),
        lambda: legacy.table.optimize.compact(),
        lambda: legacy.write(rows(3, 9, n=9), "overwrite", predicate="part = 'a b'"),
        lambda: legacy.write(rows(2, 10), "overwrite"),
        lambda: legacy.table.restore(3),
        lambda: legacy.table.delete(),
        lambda: legacy.write(rows(1, 2)),
    ]
    if pace == "each commit":
        with project.running():
            for number, change in enumerate([list, *changes]):
                change()
                project.address()
                project.sql("FLUSH")
                assert project.rows("v") == judge.query(legacy.path), number
                wait_until(legacy.is_copied, f"change {number} arrives", 20)
    else:
        legacy.check()
        for change in changes:
            change()
    files = sorted(legacy.path.rglob("*"))
    legacy.check()
    assert legacy.rebuilds() == 0 and sorted(legacy.path.rglob("*")) == files


def test_rows_that_were_only_rewritten_are_no_changes(project, legacy):
    legacy.write(rows(1, 2, 3))
    legacy.define(flow(reads="legacy"))
    project.run_once()
    legacy.write(rows(4, 4))
    legacy.table.optimize.compact()
    legacy.table.update({"n": "5"}, predicate="id = 2")
    legacy.table.optimize.z_order(["n"])
    legacy.table.delete("id = 4")
    project.run_once()
    assert project.rows("items", "SELECT _op, id, n FROM t ORDER BY _position") == [
        *[("snapshot", id, 0) for id in (1, 2, 3)],
        *[("insert", 4, 0)] * 2,
        *[("delete", 2, 0), ("insert", 2, 5)],
        *[("delete", 4, 0)] * 2,
    ]


def test_a_restore_that_undoes_a_compaction_loses_no_row(project, legacy):
    legacy.write(rows(1))
    legacy.define()
    legacy.check()
    legacy.write(rows(2))
    legacy.table.optimize.compact()
    legacy.table.restore(1)
    legacy.check()


def test_every_type_is_read_also_as_a_partition(project, legacy):
    scalars = {
        "flag": True,
        "tiny": pa.scalar(-1, pa.int8()),
        "ratio": 0.1,
        "amount": Decimal("1.50"),
        "day": date(2024, 2, 29),
        "local": datetime(2024, 1, 2, 3, 4, 5, 6),
        "instant": datetime(2024, 1, 2, 3, 4, 5, 6, UTC),
        "Odd Name": "é:%20",
    }
    nested = {
        "raw": b"\0\xff",
        "tags": ["a", None],
        "pair": {"a": 1, "b": [2]},
        "lookup": pa.scalar([("k", 1)], pa.map_(pa.string(), pa.int64())),
    }
    table = pa.table({"id": [1, 2]} | {name: pa.array([it, None]) for name, it in (scalars | nested).items()})
    legacy.define()
    for partitions in (None, list(scalars)):
        for folder in ("legacy", "lake", ".weir"):
            shutil.rmtree(project.folder / folder, ignore_errors=True)
        legacy.write(table, partition_by=partitions)
        legacy.check()
        legacy.table.update({"id": "id + 2"})
        legacy.check()


def test_a_column_list_picks_converts_and_gives_a_key(project, legacy):
    legacy.write(rows(1, 2, n=5))
    legacy.define(VIEW + flow(reads="legacy"), "(N TINYINT, ID INT PRIMARY KEY, absent TEXT)")
    assert "no column `absent`" in project.run_once().stderr
    legacy.table.update({"n": "500"}, predicate="id = 2")
    legacy.write(rows(3))
    project.run_once()
    assert project.rows("v") == project.rows("items") == [(0, 3, None), (5, 1, None)]
    assert len(quarantined(project, "id")) == len(project.rows("quarantine.v")) == 1
    legacy.table.update({"n": "6"}, predicate="id = 2")
    project.run_once()
    assert project.rows("v") == project.rows("items") == [(0, 3, None), (5, 1, None), (6, 2, None)]


def test_with_a_declared_key_a_row_replaces_the_earlier_one(project, legacy):
    legacy.write(rows(1, 2))
    legacy.define(flow(reads="legacy"), "(id BIGINT PRIMARY KEY, n BIGINT)")
    legacy.write(rows(1, n=1))
    project.run_once()
    legacy.write(rows(2, n=2))
    project.run_once()
    assert project.rows("items") == [(1, 1), (2, 2)]


def test_changes_of_the_schema_are_followed(project, legacy):
    legacy.write(rows(1, 2))
    legacy.define(VIEW + KEYED + "CREATE MATERIALIZED VIEW ids AS SELECT id FROM legacy;")
    legacy.check()
    legacy.write(rows(3, note=["new"]), schema_mode="merge")
    legacy.table.update({"note": "'old'"}, predicate="id = 1")
    project.run_once()
    assert project.rows("items") == judge.query(legacy.path)
    assert project.rows("v") == judge.query(legacy.path, "SELECT id, part, n FROM t ORDER BY id")

    project.sql("DROP FLOW items")
    legacy.define(VIEW + "CREATE MATERIALIZED VIEW ids AS SELECT id FROM legacy;")
    legacy.write(rows(4, n="text"), "overwrite", schema_mode="overwrite")
    project.run_once()
    assert (project.rows("v"), project.rows("ids")) == ([(4, "c/d=%", "text")], [(4,)])
    legacy.write(pa.table({"id": [5]}), "overwrite", schema_mode="overwrite")
    assert "`v`" in project.run_once(status=1).stderr
    assert (project.rows("v"), project.rows("ids")) == ([(4, "c/d=%", "text")], [(5,)])
    legacy.write(rows(6, n="back"), schema_mode="merge")
    project.run_once()
    assert project.rows("v") == judge.query(legacy.path)


def test_a_flow_follows_an_overwrite_that_drops_a_column(project, legacy):
    legacy.write(rows(1, 2))
    legacy.define(KEYED)
    project.run_once()
    legacy.write(rows(3).drop_columns("n"), "overwrite", schema_mode="overwrite")
    project.run_once()
    assert project.rows("items") == [(3, "a b", None)]


def test_a_vacuum_and_a_shortened_log_do_no_harm_once_all_was_read(project, legacy):
    legacy.write(rows(1, 2), configuration={"delta.logRetentionDuration": "interval 0 seconds"})
    legacy.table.delete("id = 1")
    legacy.table.create_checkpoint()
    legacy.table.cleanup_metadata()
    legacy.define()
    legacy.check()
    legacy.write(rows(3, 4))
    legacy.table.delete("id = 3")
    legacy.check()
    legacy.vacuum()
    legacy.check()
    legacy.table.create_checkpoint()
    legacy.table.cleanup_metadata()
    assert len(list(legacy.path.glob("_delta_log/*.json"))) == 1
    legacy.write(rows(5))
    legacy.check()
    assert legacy.rebuilds() == 0


@pytest.mark.parametrize("loss", ["vacuum", "log", "replaced", "replaced by a longer one"])
def test_lost_history_rebuilds_a_view_and_stops_a_flow_until_it_is_restarted(project, legacy, loss):
    legacy.write(rows(1, 2), configuration={"delta.logRetentionDuration": "interval 0 seconds"})
    legacy.write(rows(3))
    legacy.define()
    legacy.check()
    before = project.rows("items")
    if loss.startswith("replaced"):
        shutil.rmtree(legacy.path)
        for id in range(7, 11 if "longer" in loss else 8):
            legacy.write(rows(id))
    else:
        legacy.table.delete("id = 1")
        legacy.write(rows(4))
    if loss == "vacuum":
        legacy.vacuum()
    elif loss == "log":
        legacy.table.create_checkpoint()
        legacy.table.cleanup_metadata()
    said = project.run_once(status=1).stderr
    assert "history-gone" in said and "items" in said.partition("fix:")[2], said
    assert (project.rows("v"), project.rows("items")) == (judge.query(legacy.path), before)
    project.sql("ALTER FLOW items REBUILD")
    legacy.check()


def test_a_table_that_is_replaced_under_a_running_weir_is_noticed(project, legacy):
    legacy.write(rows(1, 2))
    legacy.define()
    with project.running() as server:
        wait_until(legacy.is_copied, "the rows arrive", 20)
        shutil.rmtree(legacy.path)
        legacy.write(rows(3))
        wait_until(lambda: project.rows("v") == judge.query(legacy.path), "the view is rebuilt", 20)
        wait_until(lambda: "flow `items` failed" in server.log, "the flow fails", 20)


def test_deletion_vectors_are_followed(project):
    other = Project(project.folder.parent / "other")
    other.sql(
        """CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t SELECT value, 0 FROM range(500);
        DELETE FROM t WHERE id < 5"""
    )
    project.define(SOURCE.format("", other.table("t")) + VIEW + KEYED)
    for statements in ("FLUSH", "DELETE FROM t WHERE id = 7; UPDATE t SET n = 1 WHERE id IN (8, 499)"):
        other.sql(statements)
        project.run_once()
        assert project.rows("v") == project.rows("items") == other.rows("t")
    assert any(it.get("deletionVector") for it in actions(other.table("t"), "add"))
    assert counts(project)[0] == 495 + 5


def test_what_cannot_be_read_is_explained(project, legacy):
    def refusal(readers, columns=""):
        legacy.define(readers, columns)
        said = project.run_once(status=1).stderr
        assert "[internal]" not in said
        return said

    for readers in (VIEW, KEYED):
        assert "no Delta table at" in refusal(readers) and not legacy.path.exists()
    legacy.write(rows(1))
    (log,) = legacy.path.glob("_delta_log/*.json")
    sound = log.read_text()
    mapped = sound.replace('"minReaderVersion":1', '"minReaderVersion":2').replace(
        '"configuration":{}', '"configuration":{"delta.columnMapping.mode":"name"}'
    )
    for text, why in ((mapped, "mapping"), (sound[:-20], log.name)):
        log.write_text(text)
        for readers in (VIEW, KEYED):
            assert why in refusal(readers).lower()
    log.write_text(sound)
    (data,) = legacy.path.glob("*.parquet")
    data.rename(project.folder / "away")
    assert data.name in refusal(VIEW + KEYED)
    (project.folder / "away").rename(data)
    legacy.check()

    misspelt = "CREATE SOURCE bad TYPE = 'delta' WITH 'pth' = 'legacy'"
    assert "did you mean `path`" in project.weir("sql", misspelt, status=1).stderr
