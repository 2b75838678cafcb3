"""Files and Delta tables that are read from a bucket."""

import gzip
import io

import pyarrow
import pyarrow.parquet
import pytest
from deltalake import DeltaTable, write_deltalake

from e2e.operating.common import eventually
from e2e.stores.common import on_every_store
from harness import judge
from harness.flows import counts, flow, quarantined
from harness.remote import Confined


@pytest.fixture
def project(tmp_path, store):
    """Its lake is a folder."""
    return Confined(tmp_path / "project", store.settings())


def reading(name, url, kind, columns="(id BIGINT)"):
    definition = (
        f"CREATE SOURCE {name}_files {columns} TYPE = 'files' WITH 'path' = '{url}', 'format' = '{kind}';"
    )
    return definition + flow(name=name, reads=f"{name}_files")


def ids(project, name):
    return [id for (id,) in project.rows(name, "SELECT id FROM t ORDER BY id")]


@on_every_store
def test_a_folder_a_glob_and_a_file_are_read_in_each_format(project, bucket):
    parquet = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({"id": range(1000)}), parquet, row_group_size=300)
    objects = {
        "in/1.csv": "id\n1\n",
        "in/deep/er/2.csv.gz": gzip.compress(b"id\n2\n"),
        "in/deep/3.csv": "id\n3\nthree\n",
        "in/_hidden/4.csv": "id\n4\n",
        "in/5.csv.tmp": "id\n5\n",
        "in/empty.csv": "",
        "in/table/_delta_log/00000000000000000000.json": "{}",
        "in/table/6.csv": "id\n6\n",
        "inner/7.csv": "id\n7\n",
        "one.jsonl": '{"id": 8}\n',
        "one.jsonl.old": '{"id": 9}\n',
        "columns/1.parquet": parquet.getvalue(),
    }
    for key, content in objects.items():
        bucket.put(key, content)
    project.define(
        reading("folder", bucket.url("in"), "csv")
        + reading("glob", bucket.url("in/**/*.csv.gz"), "csv", columns="")
        + reading("file", bucket.url("one.jsonl"), "jsonl")
        + reading("columns", bucket.url("columns/"), "parquet", columns="")
    )
    project.run_once()
    assert ids(project, "folder") == [1, 2, 3]
    assert (ids(project, "glob"), ids(project, "file")) == ([2], [8])
    assert ids(project, "columns") == list(range(1000))
    [(position,)] = quarantined(project, "position", "folder")
    assert "deep/3.csv" in position
    assert bucket.keys() == sorted(objects)


@on_every_store
def test_objects_with_odd_names_are_read_once_even_if_they_change(project, bucket):
    names = ["a b", "a+b", "a%20b", "100%", "ü日本", "a#b", "a?b", "a&b=c", "[a]{b}*", "a~b", "it's", "d=1/x"]
    for id, name in enumerate(names):
        bucket.put(f"in/{name}.csv", f"id\n{id}\n")
    project.define(reading("items", bucket.url("in/"), "csv"))
    project.run_once()
    assert ids(project, "items") == list(range(12))

    bucket.put("in/a b.csv", "id\n100\n101\n")
    bucket.put("in/a+b.csv", "id\n1\n")
    bucket.put("in/0.csv", "id\n12\n")
    said = project.run_once().stderr
    assert "a b.csv" in said and "changed" in said
    assert ids(project, "items") == list(range(13))


def test_a_running_flow_takes_objects_as_they_appear(project, bucket):
    project.define(reading("items", bucket.url("in/"), "csv"))
    with project.running() as server:
        project.address()
        for id in range(2):
            bucket.put(f"in/{9 - id}.csv", f"id\n{id}\n")
            eventually(lambda: ids(project, "items"), list(range(id + 1)))
        assert server.stop() == 0
    assert counts(project) == (2, 2, 0, 0)


def test_a_folder_marker_of_a_console_is_no_file(project, bucket):
    for key, content in {"in/": "", "in/sub/": "", "in/sub/1.csv": "id\n1\n", "in/bare/": ""}.items():
        bucket.put(key, content)
    project.define(reading("items", bucket.url("in/"), "csv"))
    assert "warning" not in project.run_once().stderr
    assert ids(project, "items") == [1]


def test_a_delta_table_is_followed_by_a_flow_and_a_view(project, bucket, tmp_path):
    def rows(*keys):
        return pyarrow.table({"id": keys, "part": [["a b", "c/d=%", None][key % 3] for key in keys]})

    def check():
        bucket.upload(original, "legacy/")
        keys = bucket.keys()
        project.run_once()
        assert project.rows("items") == project.rows("v") == judge.query(original)
        assert bucket.keys() == keys

    original = tmp_path / "legacy"
    project.define(
        f"CREATE SOURCE legacy TYPE = 'delta' WITH 'path' = '{bucket.url('legacy')}';"
        "CREATE MATERIALIZED VIEW v AS SELECT * FROM legacy;"
        + flow("RECORD_KEY_FIELDS = ('id')", reads="legacy")
    )
    write_deltalake(original, rows(1, 2, 3), partition_by=["part"])
    DeltaTable(original).create_checkpoint()
    check()
    write_deltalake(original, rows(4, 5), mode="append")
    DeltaTable(original).delete("id = 1")
    check()
    assert ids(project, "items") == [2, 3, 4, 5]
