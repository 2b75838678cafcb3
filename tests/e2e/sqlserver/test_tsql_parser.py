"""Microsoft's parser, which judges the syntax of all that Weir sends, tells good T-SQL from bad."""

import pytest

from harness.tsql_parser import assert_parses, syntax_errors

GOOD = [
    "SELECT TOP (@n) [key], N'Zoë 🙂' FROM cdc.dbo_items_CT WHERE __$start_lsn > 0x00 ORDER BY 1",
    "USE erp\nGO\nCREATE PROCEDURE p WITH EXECUTE AS OWNER AS SELECT 1\nGO\n",
    "-- nothing",
]
BAD = [
    "SELECT a FROM t WHERE (a, b) > (1, 2)",
    "SELECT a FROM t LIMIT 5",
    "SELECT a > 1 FROM t",
    "SELECT TOP @n a FROM t",
    "SELECT key FROM t",
    "SELECT 'unclosed",
    "SELECT 1\nGO\nSELECT FROM",
    "SELECT 1; CREATE PROCEDURE p AS SELECT 1",
]


def test_only_bad_statements_are_rejected():
    assert syntax_errors(GOOD + BAD).keys() == set(BAD)


def test_a_rejection_shows_the_statement_and_the_reason():
    with pytest.raises(AssertionError, match=r"SELECT 1\nLIMIT 5\nline 2: Incorrect syntax near"):
        assert_parses("SELECT 1", "SELECT 1\nLIMIT 5")
