"""What works in a folder works in a bucket."""

import random

import pyarrow
import pytest

from e2e.operating.common import CHECKED, EVENTS, POSITIVE, alter, replay, values
from e2e.postgres.conftest import Database
from e2e.stores.common import RemoteLedger, define_one_row, on_every_store, on_s3_and_azure
from harness.delta_log import second_opinion
from harness.flows import SYNC_PER_FILE, counts, delete, flow, insert, send, send_parquet, source, update
from harness.postgres import Postgres
from harness.remote import Remote


@on_every_store
def test_a_flow_keeps_its_plugins_state_its_quarantine_and_a_view(project, plugins):
    ledger = RemoteLedger(project, "mutable", plugins)
    project.write(
        "view.sql", "CREATE MATERIALIZED VIEW v AS SELECT count(*) AS n, sum(amount) AS s FROM items"
    )
    for number in range(2):
        ledger.send(2)
        project.run_once()
        (project.folder / ".weir/flows").rename(project.folder.parent / f"cache-{number}")
    ledger.check()
    rows, entries = ledger.expected()
    assert project.rows("v") == [(len(rows), sum(row[2] for row in rows))]
    assert second_opinion(project.table("items"), "SELECT * FROM t ORDER BY id") == rows
    assert project.sql("SELECT id FROM items ORDER BY id; SELECT count(*) AS n FROM quarantine.items") == [
        *({"id": row[0]} for row in rows),
        {"n": len(entries)},
    ]
    assert not (project.folder / "lake").exists()


@on_every_store
def test_a_flow_is_replayed_restarted_and_dropped(project):
    first_only = flow("WRITE_MODE = 'IMMUTABLE'", {"flow.deduplicationPolicy": "drop"}, name="firsts")
    project.define(EVENTS + POSITIVE + flow(CHECKED) + first_only)
    send(project, insert(id=1, v=1), insert(id=2, v=2), insert(id=3, v=-3))
    project.run_once()
    send(project, update(id=1, v=10), delete(id=2), insert(id=4, v=4))
    project.run_once()
    assert values(project, "firsts") == [(1, 1), (2, 2), (3, -3), (4, 4)]
    assert replay(project, "SET v = abs(v)") == (1, 0, 0)
    assert values(project) == [(1, 10), (3, 3), (4, 4)]

    alter(project, "STATE = CLEAN_AND_RESTART")
    (archive,) = {key.split("/")[1] for key in project.keys("public/items_archive_")}
    assert values(project) == []
    project.run_once()
    assert values(project) == [(1, 10), (4, 4)]

    project.sql("DROP FLOW items WITH TABLES")
    assert project.keys("public/items/") == []
    assert values(project, archive) == [(1, 10), (3, 3), (4, 4)]


@on_every_store
def test_statements_and_a_sink_write_a_table(project):
    project.sql(
        """CREATE TABLE people (id BIGINT, name TEXT, v BIGINT, PRIMARY KEY (id));
        CREATE TABLE scores (id BIGINT, v BIGINT);
        CREATE SINK scored INTO people AS SELECT id, sum(v)::BIGINT AS v FROM scores GROUP BY id;
        INSERT INTO people (id, name) VALUES (1, 'Ada'), (2, 'Lin'), (3, 'Max');
        INSERT INTO scores VALUES (1, 5), (1, 6);
        FLUSH;
        UPDATE people SET name = 'Lyn' WHERE id = 2;
        DELETE FROM people WHERE id = 3"""
    )
    assert project.rows("people") == [(1, "Ada", 11), (2, "Lyn", None)]
    assert project.sql("SELECT name FROM people WHERE v > 0") == [{"name": "Ada"}]
    project.sql("DROP SINK scored; DROP TABLE people")
    assert project.keys("public/people/") == []
    assert [list(it.values()).count("scores") for it in project.sql("SHOW TABLES")] == [1]


@on_every_store
def test_odd_prefixes_names_and_partitions_are_where_other_readers_look(tmp_path, bucket):
    project = Remote(tmp_path / "project", bucket, "a b/ü+=~")
    parts = ["a b", "c/d=%41", "ü+#?", "~*", None]
    clauses = "TABLE_NAME = 'odd name' PARTITION_KEY_FIELDS = ('part')"
    project.define(source("id BIGINT PRIMARY KEY, part TEXT, v BIGINT") + flow(clauses, SYNC_PER_FILE))
    send(project, *({"id": id, "part": parts[id % 5], "v": 0} for id in range(15)))
    send(project, *({"id": id, "part": parts[id % 5], "v": 1} for id in range(5)))
    project.run_once()
    expected = [(id, parts[id % 5], int(id < 5)) for id in range(15)]
    assert project.rows("odd~20name", "SELECT id, part, v FROM t ORDER BY id") == expected
    selected = project.sql('SELECT id, part, v FROM "odd name" ORDER BY id')
    assert [(it["id"], it.get("part"), it["v"]) for it in selected] == expected
    assert bucket.keys() == bucket.keys("a b/ü+=~/")


@pytest.mark.parametrize(
    ("store", "url", "prefix"),
    [
        ("s3", "s3a://{}/deep/er/", "deep/er"),
        ("s3", "s3://{}", ""),
        ("azure", "abfss://{}@weirtests.dfs.core.windows.net/lake", "lake"),
    ],
    indirect=["store"],
)
def test_other_forms_of_url(tmp_path, bucket, url, prefix):
    project = Remote(tmp_path / "project", bucket, prefix)
    del project.environment["WEIR_LAKE"]
    define_one_row(project)
    project.weir("--lake", url.format(bucket.name), "run", "--once")
    assert project.rows("items") == [(1,)]


def test_a_lake_moves_from_a_folder_to_a_bucket(project, bucket):
    project.define(EVENTS + flow())
    send(project, insert(id=1, v=1), insert(id=2, v=2))
    project.run_once(WEIR_LAKE="lake")
    bucket.upload(project.folder / "lake", "lake/")
    send(project, update(id=1, v=10))
    project.run_once()
    assert (values(project), counts(project)) == ([(1, 10), (2, 2)], (3, 3, 0, 0))


@on_s3_and_azure
def test_a_large_file_goes_in_parts(project, proxy):
    chance = random.Random(1)
    blobs = [chance.randbytes(10_000) for _ in range(2000)]
    project.define(source("id BIGINT, blob BYTEA", "parquet") + flow())
    send_parquet(project, {"id": range(2000), "blob": pyarrow.array(blobs)})
    project.run_once()
    parts = [
        it for it in proxy.requests if it.method == "PUT" and it.query.keys() & {"partNumber", "blockid"}
    ]
    assert len(parts) >= 2
    assert project.rows("items") == list(enumerate(blobs))
    assert project.sql("SELECT blob FROM items WHERE id = 1999") == [{"blob": blobs[-1].hex()}]


def test_a_postgres_table_is_followed(project):
    with Postgres() as postgres:
        database = Database(postgres, project)
        database.execute(
            """CREATE TABLE items (id int PRIMARY KEY, name text);
            INSERT INTO items SELECT id, 'first' FROM generate_series(1, 500) id"""
        )
        database.define()
        database.sync()
        database.execute(
            "UPDATE items SET name = 'second' WHERE id % 3 = 0; DELETE FROM items WHERE id > 490"
        )
        with project.running() as server:
            database.wait_until_mirrored()
            database.execute("INSERT INTO items VALUES (1000, 'third')")
            database.wait_until_mirrored()
            assert server.stop() == 0
        (journal,) = {key.split("/")[1] for key in project.keys("_journal/")}
        assert project.sql(f"SELECT count(*) AS n FROM journal.{journal}") == [{"n": 500 + 166 + 10 + 1}]
        project.sql("DROP FLOW items")
        assert database.slots() == []
        database.close()
