"""`api` talks to the shared `shop`, which tests leave as they found it."""

import pytest

from e2e.postgres import conftest as for_postgres
from e2e.server import conftest as for_server
from harness.api import Api

shop, own, endless = for_server.shop, for_server.own, for_server.endless
postgres, database_on, database = for_postgres.postgres, for_postgres.database_on, for_postgres.database


@pytest.fixture
def api(shop):
    return Api(shop)


@pytest.fixture
def reader(shop):
    return Api(shop, "reader")


@pytest.fixture
def stranger(shop):
    return Api(shop, None)
