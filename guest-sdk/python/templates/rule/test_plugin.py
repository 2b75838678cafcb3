"""Run `pytest` in this folder. It needs no build."""

from plugin import quantity_in_range
from weir_plugin.testing import run


def test_a_large_quantity_is_rejected() -> None:
    result = run(quantity_in_range, [{"quantity": 3}, {"quantity": 11}], options={"most": "10"})
    assert result.rejected == {1: "the quantity 11 is not from 1 to 10"}
