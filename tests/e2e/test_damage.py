"""Damage to the cache is mended. Damage to the lake stops the flow with the file's name."""

import random
import shutil

import pytest

from harness.flows import SYNC_PER_FILE, flow, send, source

ROWS = 5000
VIEW = """CREATE MATERIALIZED VIEW sums AS
  SELECT id % 1000 AS part, sum(n) AS n, max(note) AS note FROM items GROUP BY 1;"""


def rows(n, step=1):
    return [{"id": id, "n": n, "note": f"{hash((id, n)):x}"} for id in range(0, ROWS, step)]


@pytest.fixture
def filled(project):
    """A mutable table with a deletion vector, under a view, beside a flow with state."""
    project.add_plugins("mask_email")
    project.define(
        source("id BIGINT PRIMARY KEY, n INT, note TEXT")
        + flow(options=SYNC_PER_FILE)
        + flow(options={"flow.deduplicationPolicy": "drop"}, name="firsts")
        + VIEW
    )
    send(project, *rows(1))
    send(project, *rows(2, step=3))
    project.run_once()
    return project


def flip(path, share=0.5):
    content = bytearray(path.read_bytes())
    content[int(len(content) * share)] ^= 1
    path.write_bytes(content)


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def empty(path):
    path.write_bytes(b"")


def assert_goes_on(project):
    project.run_once()
    assert project.rows("items", "SELECT count(*), min(n) FROM t") == [(ROWS, 3)]
    assert project.rows("firsts", "SELECT count(*), max(n) FROM t") == [(ROWS, 1)]
    assert project.rows("sums", "SELECT count(*), sum(n) FROM t") == [(1000, 3 * ROWS)]


def largest(paths):
    return max(paths, key=lambda path: path.stat().st_size)


def folder_of(project, name):
    """Of a flow or view, in `_weir/flows`."""
    marks = (
        it
        for it in project.lake.glob("_weir/flows/*")
        if it.name in project.lake.joinpath("public", name, "_delta_log", f"{0:020}.json").read_text()
    )
    return next(marks)


@pytest.mark.parametrize("damage", [flip, cut, empty])
def test_a_damaged_cache_is_made_again(filled, damage):
    cached = [path for path in filled.folder.glob(".weir/**/*") if path.is_file()]
    assert {path.suffix for path in cached} >= {".run", ".json", ".code"}
    for path in cached:
        damage(path)
    send(filled, *rows(3))
    assert_goes_on(filled)


FILES = {
    "checkpoint": lambda it: max(folder_of(it, "items").glob("checkpoints/*.json")),
    "checkpoint of a view": lambda it: max(folder_of(it, "sums").glob("checkpoints/*.json")),
    "catalog": lambda it: max(it.lake.glob("_weir/catalog/*.json")),
    "state": lambda it: largest(folder_of(it, "firsts").rglob("*.run")),
    "state of a view": lambda it: largest(folder_of(it, "sums").rglob("*.run")),
    "commit": lambda it: max(it.table("items").glob("_delta_log/*.json")),
    "data": lambda it: largest(it.table("items").glob("*.parquet")),
    "deletion vector": lambda it: largest(it.table("items").glob("*.bin")),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_damaged_file_stops_with_its_name_until_it_is_restored(filled, kind):
    path = FILES[kind](filled)
    sound, backup = path.read_bytes(), filled.folder.parent / "backup"
    send(filled, *rows(3))
    shutil.copytree(filled.lake, backup)
    for damage in (cut, empty, flip):
        shutil.rmtree(filled.lake)
        shutil.copytree(backup, filled.lake)
        shutil.rmtree(filled.folder / ".weir" / "flows", ignore_errors=True)
        damage(path)
        said = filled.run_once(status=1).stderr
        assert path.name in said and "[damaged]" in said, said
    path.write_bytes(sound)
    assert_goes_on(filled)


def test_no_flipped_bit_of_a_data_file_is_read_as_another_value(filled):
    path, chance = largest(filled.table("items").glob("*.parquet")), random.Random(1)
    sound = path.read_bytes()
    assert len(sound) > 64 << 10
    for share in [0.0001, 0.995, 0.9999, *(chance.random() for _ in range(8))]:
        path.write_bytes(sound)
        flip(path, share)
        said = filled.weir("sql", "SELECT max(id), max(n), max(note) FROM items", status=1).stderr
        assert f"{path.name}: its checksum is wrong" in said


def test_a_damaged_checkpoint_of_the_log_is_refused(filled):
    filled.sql("PURGE items KEY (1)")
    [path] = filled.table("items").glob("_delta_log/*.checkpoint.parquet")
    content = path.read_bytes()
    path.write_bytes(content.replace(b"numRecords", b"numRecordz", 1))
    assert path.read_bytes() != content
    assert f"{path.name}: its checksum is wrong" in filled.run_once(status=1).stderr


def test_a_lost_checkpoint_is_not_a_new_start(filled):
    path = FILES["checkpoint"](filled)
    sound = path.read_bytes()
    path.unlink()
    send(filled, *rows(3))
    assert f"{path.parent}/*.json: it is missing" in filled.run_once(status=1).stderr
    path.write_bytes(sound)
    assert_goes_on(filled)


def test_a_checkpoint_that_is_older_than_its_table_is_refused(filled):
    folder, old = folder_of(filled, "items"), filled.folder.parent / "old"
    shutil.copytree(folder, old)
    send(filled, *rows(3))
    filled.run_once()
    shutil.rmtree(folder)
    shutil.copytree(old, folder)
    assert "has sync 3, but the last checkpoint" in filled.run_once(status=1).stderr


def test_a_lost_catalog_is_not_a_new_lake(filled):
    shutil.rmtree(filled.lake / "_weir" / "catalog")
    assert "_weir/catalog: it is missing" in filled.run_once(status=1).stderr


def test_a_damaged_checkpoint_shows_as_the_failure_of_its_flow_alone(filled):
    path = FILES["checkpoint"](filled)
    flip(path)
    shown = {row["name"]: row for row in filled.sql("SHOW FLOWS")}
    assert shown["items"]["state"] == "FAILED" and path.name in shown["items"]["error"]
    assert (shown["firsts"]["error"], shown["firsts"]["written"]) == (None, ROWS)
