import pytest

from e2e.clusters.twins import SHARED, Twins
from harness.cluster import Ballista, Wiretap
from harness.stores import HOST, S3


@pytest.fixture(scope="module")
def s3():
    with S3() as server:
        yield server


@pytest.fixture(scope="module")
def shared_cluster(s3, tmp_path_factory):
    with Ballista(tmp_path_factory.mktemp("cluster"), s3.settings() | SHARED) as cluster:
        cluster.wait_for(cluster.start_executor(), cluster.start_executor())
        yield cluster
        cluster.forget()


@pytest.fixture
def cluster(shared_cluster):
    """It has two executors of one thread, which a test must leave running."""
    shared_cluster.forget()
    yield shared_cluster
    print(shared_cluster.recent_logs())


@pytest.fixture
def twins(tmp_path, s3, cluster):
    with Wiretap(HOST, cluster.port) as tap:
        yield Twins(tmp_path, s3.bucket(), cluster, tap)
