"""A test that takes `database` runs on Postgres and on SQL Server."""

import pytest

from e2e.databases import conftest as for_both
from e2e.kafka import conftest as for_kafka
from harness.project import Project

postgres = for_both.postgres
sqlserver = for_both.sqlserver
weir_sends_valid_tsql = for_both.weir_sends_valid_tsql
database = for_both.database
cluster = for_kafka.cluster
bus = for_kafka.bus


@pytest.fixture
def project(tmp_path):
    """Its path is odd too, and so deep that whatever climbs out of it is still in `tmp_path`."""
    made = Project(tmp_path / "a" / "b" / "it's [a] {b} $c é")
    yield made
    beside = (path for path in tmp_path.rglob("*") if path.is_file() and made.folder not in path.parents)
    assert [path for path in beside if path.suffix != ".log" and path.name != "secret.key"] == []
