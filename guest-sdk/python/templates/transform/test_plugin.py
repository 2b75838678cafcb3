"""Run `pytest` in this folder. It needs no build."""

from plugin import domain
from weir_plugin.testing import run


def test_the_domain_is_added() -> None:
    result = run(domain, [{"email": "ada@Example.com"}, {"email": "ada"}])
    assert result.rows == [{"email": "ada@Example.com", "domain": "example.com"}]
    assert result.rejected == {1: "the address has no @"}
