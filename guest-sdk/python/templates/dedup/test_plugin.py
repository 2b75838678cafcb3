"""Run `pytest` in this folder. It needs no build."""

from plugin import newer_only
from weir_plugin.testing import run


def test_an_older_version_is_dropped() -> None:
    result = run(newer_only, [{"id": 1, "version": version} for version in (2, 1, 3)])
    assert [row["version"] for row in result.rows] == [2, 3]
