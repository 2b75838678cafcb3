"""A Kafka cluster for each test: librdkafka's mock, unless WEIR_TEST_KAFKA names a real one."""

import socket

import pytest

from harness.kafka import REAL_SERVERS, MockCluster, RealCluster
from harness.kafka_flow import Bus
from harness.kafka_registry import Registry

collect_ignore = [] if REAL_SERVERS else ["test_real_broker.py"]


@pytest.fixture
def cluster():
    with RealCluster(REAL_SERVERS) if REAL_SERVERS else MockCluster() as cluster:
        yield cluster


@pytest.fixture
def mock(cluster):
    if REAL_SERVERS:
        pytest.skip("only the mock broker can be made to fail, or be put behind the proxy")
    return cluster


@pytest.fixture
def bus(project, cluster):
    """Its topic has three partitions."""
    return Bus(project, cluster.topic(3))


@pytest.fixture
def registry(bus):
    """A schema registry that the source names."""
    with Registry() as registry:
        bus.source["schema.registry.url"] = registry.url
        yield registry


@pytest.fixture
def register(bus, registry):
    """Adds a version to the subject of the topic's values."""
    return lambda *arguments: registry.register(f"{bus.topic.name}-value", *arguments)


@pytest.fixture
def closed_port():
    """A local port that is taken, and refuses connections."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]
