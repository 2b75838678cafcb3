from e2e.kafka.conftest import bus, closed_port, cluster, mock, register, registry
from e2e.postgres.conftest import database, database_on, items, postgres

__all__ = [
    "bus",
    "closed_port",
    "cluster",
    "database",
    "database_on",
    "items",
    "mock",
    "postgres",
    "register",
    "registry",
]
