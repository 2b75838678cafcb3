"""What the tests of rebuilds share."""

import signal
from itertools import groupby

from e2e.operating.common import (
    EVENTS,
    POSITIVE,
    answer,
    quick_flow,
)
from harness import judge
from harness.delta_log import commits
from harness.flows import insert, quarantined, send

JOURNAL = "JOURNAL_ENABLED = 'true'"
STAGES = f"""{POSITIVE}
CREATE VALIDATION small CHECK (v < 10);
CREATE VALIDATION fatal CHECK (v <> 3) ON VIOLATION FAIL;
CREATE TRANSFORMATION large AS SELECT * FROM input WHERE v > 2;
CREATE TRANSFORMATION doubled AS SELECT id, v * 2 AS v FROM input;
CREATE TRANSFORMATION tripled AS SELECT id, v * 3 AS v FROM input;
"""
DOUBLED, TRIPLED = "TRANSFORMATIONS = ('doubled')", "TRANSFORMATIONS = ('tripled')"
BACKFILL = "WITH 'backfill' = 'true'"
REBUILD, CANCEL = "ALTER FLOW items REBUILD", "CANCEL REBUILD items"
TOTAL = "CREATE MATERIALIZED VIEW total AS SELECT count(*) AS n, sum(v) AS v FROM items;\n"
DEDUPLICATED = {"flow.deduplicationPolicy": "drop"}
ROW_BY_ROW = {"flow.batchRows": 1}


def define(project, way, clauses="", options=None, also="", inbox=EVENTS):
    project.define(inbox + STAGES + also + quick_flow(f"{clauses} {JOURNAL * (way == 'journal')}", options))


def load(project, *events):
    file = send(project, *events)
    project.run_once()
    return file


def load_numbers(project, last=4):
    """Each row has its id as `v`, and a file of its own."""
    files = [send(project, insert(id=key, v=key)) for key in range(1, last + 1)]
    project.run_once()
    return files


def numbers(factor=1, last=4):
    return [(key, key * factor) for key in range(1, last + 1)]


def backfilling(clause):
    return f"ALTER FLOW items SET {clause} {BACKFILL}"


def backfill(project, clause):
    said = answer(project, backfilling(clause))
    project.run_once()
    return said


def interrupt(project, way):
    """Kills a run when its rebuild has committed a part."""
    point = "rebuilding" if way == "journal" else "committed"
    project.run_once(-signal.SIGABRT, WEIR_FAULT=f"{point}:2:kill")


def rebuilds(project):
    return project.sql("SHOW REBUILDS")


def last_version(project, table="items"):
    return len(commits(project.table(table))) - 1


def seen_since(project, version, table="items", columns="id, v"):
    """What readers could see from that version on, without repeats."""
    scan = (
        f"SELECT {columns} FROM delta_scan({judge.literal(project.table(table))}, version = ?) ORDER BY ALL"
    )
    versions = range(version, last_version(project, table) + 1)
    seen = (judge.connection().execute(scan.replace("?", str(it))).fetchall() for it in versions)
    return [rows for rows, _ in groupby(seen)]


def held(project):
    return sorted(key for key, state in quarantined(project, "row_id, state") if state == "held")
