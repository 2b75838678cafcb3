"""One server of each kind for each worker, and a bucket for each test. `store` is S3 unless a test says."""

import pytest

from e2e.test_faults import plugins  # noqa: F401
from harness.gcs import Gcs
from harness.remote import Remote
from harness.store_proxy import Proxy
from harness.stores import S3, Azure


@pytest.fixture(scope="session")
def s3():
    with S3() as server:
        yield server


@pytest.fixture(scope="session")
def azure():
    with Azure() as server:
        yield server


@pytest.fixture(scope="session")
def gcs():
    with Gcs() as server:
        yield server


@pytest.fixture
def store(request):
    return request.getfixturevalue(getattr(request, "param", "s3"))


@pytest.fixture
def bucket(store):
    return store.bucket()


@pytest.fixture
def project(tmp_path, bucket):
    return Remote(tmp_path / "project", bucket)


@pytest.fixture
def proxy(store, project):
    """It stands between `project` and the store."""
    with Proxy(store) as proxy:
        project.settings = proxy.settings()
        yield proxy
