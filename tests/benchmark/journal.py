"""Checks a journal by replaying it."""

from collections.abc import Mapping

from benchmark import orders
from benchmark.bench import Project
from benchmark.measure import Failure


def replayed(project: Project, count: int = 1) -> str:
    """The rows that the project's `count` journals add up to. No id may be in two of them."""
    journals = sorted(project.folder.glob("lake/_journal/*"))
    if len(journals) != count:
        raise Failure(f"Weir wrote {len(journals)} journals instead of {count}")
    entries = " UNION ALL ".join(f"FROM {orders.delta(it)}" for it in journals)
    return f"""(
        WITH entries AS NOT MATERIALIZED ({entries})
        FROM entries SEMI JOIN (SELECT id, max(_sequence) AS _sequence FROM entries GROUP BY id)
            USING (id, _sequence)
        WHERE _op <> 'delete')"""


def verify(
    project: Project, expected: orders.Checksums, columns: Mapping[str, str] = orders.COLUMNS, count: int = 1
) -> None:
    orders.verify("the journal, replayed,", replayed(project, count), expected, columns)
