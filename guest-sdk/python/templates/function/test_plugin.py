"""Run `pytest` in this folder. It needs no build."""

from plugin import my_plugin
from weir_plugin.testing import call


def test_initials() -> None:
    assert call(my_plugin, "Ada Lovelace") == "AL"
    assert call(my_plugin, None) is None
