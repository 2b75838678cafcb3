"""What the torture is there to find."""

from collections import Counter
from collections.abc import Hashable, Iterable


class Failure(Exception):
    """Weir has broken a promise."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Failure(otherwise)


def require_same(what: str, found: Iterable[Hashable], expected: Iterable[Hashable]) -> None:
    """Each must be there as often as it is expected, in any order."""
    have, want = Counter(found), Counter(expected)
    differences = {"missing": want - have, "too many": have - want}
    lines = [
        f"  {rows.total()} {how}, such as {', '.join(map(str, list(rows)[:3]))}"
        for how, rows in differences.items()
        if rows
    ]
    require(not lines, "\n".join([f"{what} differs:", *lines]))
