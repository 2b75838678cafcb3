from contextlib import ExitStack

import pytest

from e2e.operating.common import eventually, serving, status
from harness.flows import send


@pytest.fixture(params=["server", "no server"])
def feed(request, project):
    """Passes a file through the flow `items`. From the first call on a server runs, or none ever does."""
    with ExitStack() as stack:
        servers = []

        def feed(*events):
            if request.param == "no server":
                send(project, *events)
                project.run_once()
                return
            if not servers:
                servers.append(stack.enter_context(serving(project)))
            before = status(project)["read"]
            send(project, *events)
            eventually(lambda: status(project)["read"], before + len(events))

        yield feed


@pytest.fixture(params=["journal", "source"])
def way(request):
    """Where a rebuild takes its rows from."""
    return request.param
