"""A flow carries on from a checkpoint that has only the fields of the time before journals."""

import json

import pytest

from harness.project import wait_until


def fields(names, **nested):
    return dict.fromkeys(names.split()) | nested


OLD_CHECKPOINT = fields(
    "sync state clock quarantine last_quarantine_id counts definition_version plugins",
    position=fields(
        "lsn publication",
        tables=fields(
            "name oid stage copied_at overlap_until paused_at published_as",
            columns=fields("name number revision type_oid type_modifier type_name kind"),
            leaves=fields("oid file link next_page"),
        ),
    ),
    tables=fields(
        "",
        shape=fields("source_table destination mutable key soft_deletes layout origins"),
        standing=fields("published", pending=fields("layout schema truncated widened files masks")),
    ),
)
THROTTLED = {"source.maxRowsPerSecond": "${RATE}", "flow.batchRows": 200}
NO_JOURNAL = "WRITE_MODE = 'IMMUTABLE' JOURNAL_ENABLED = 'false'"


def only(kept, value):
    if kept is None or value is None:
        return value
    if isinstance(value, list):
        return [only(kept, element) for element in value]
    return {name: only(kept[name], member) for name, member in value.items() if name in kept}


def age_checkpoint(project):
    path = max(project.lake.glob("_weir/flows/*/checkpoints/*.json"))
    record = json.loads(path.read_text())
    path.write_text(json.dumps(record | {"body": only(OLD_CHECKPOINT, record["body"])}))


def test_a_stream_goes_on_without_a_new_copy(items):
    items.define(NO_JOURNAL)
    items.sync()
    items.execute("INSERT INTO items VALUES (4)")
    items.sync()
    age_checkpoint(items.project)
    items.define("WRITE_MODE = 'IMMUTABLE'")
    items.execute("INSERT INTO items VALUES (5)")
    items.sync()

    items.assert_mirrored(columns="id, name, amount")
    assert [row["state"] for row in items.tables()] == ["INCREMENTAL_REPLICATION"]
    assert [row["history"] for row in items.project.sql("SHOW JOURNALS")] == ["incomplete"]


def test_a_copy_resumes(items):
    items.execute("INSERT INTO items SELECT n, repeat('x', 200), n FROM generate_series(4, 8000) n")
    items.define(NO_JOURNAL, THROTTLED)
    with items.project.running(RATE="1000"):
        wait_until(lambda: items.project.rows("items", "FROM t LIMIT 1"), "the copy is under way")
    age_checkpoint(items.project)
    items.define("WRITE_MODE = 'IMMUTABLE'", THROTTLED)

    assert 0 < items.sync(RATE="0")["read"] < 8000
    items.assert_mirrored(columns="id, name, amount")


@pytest.mark.parametrize("journal", ["true", "false"])
def test_a_table_that_had_failed_catches_up_once(items, journal):
    def define(limit, journal):
        items.define(
            f"WRITE_MODE = 'IMMUTABLE' JOURNAL_ENABLED = '{journal}' VALIDATIONS = ('small')",
            {"source.tables": "public.items, public.other", "source.targetDatabase": "public"},
            f"CREATE VALIDATION small CHECK (amount < {limit}) ON VIOLATION FAIL;",
        )

    items.execute("CREATE TABLE other (LIKE items INCLUDING ALL)")
    define(100, "false")
    items.sync()
    items.execute("INSERT INTO items VALUES (4, '', 500); INSERT INTO other VALUES (4, '', 0)")
    items.project.run_once(status=1)
    age_checkpoint(items.project)
    define(1000, journal)

    assert items.sync()["written"] == 1
    for table in ("items", "other"):
        items.assert_mirrored(f"SELECT * FROM {table}", table, "id, name, amount")
