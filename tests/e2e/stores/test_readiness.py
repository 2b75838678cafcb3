"""The health checks, while the lake is slow or away."""

import threading

from harness.api import Api
from harness.flows import flow, send, source
from harness.project import wait_until


def test_it_is_not_ready_while_the_lake_is_silent_and_can_still_be_watched(project, proxy):
    project.define(source("id BIGINT") + flow())
    send(project, {"id": 1})
    with project.running():
        api, stranger = Api(project), Api(project, None)
        api.flow_once(lambda it: it["counts"]["read"] == 1)
        assert stranger.request("GET", "/readyz")[::2] == (200, "ok\n")
        is_back = threading.Event()
        proxy.rule = lambda _: is_back.wait(200) and None
        try:
            wait_until(lambda: stranger.request("GET", "/readyz").status == 503, "it is not ready", 120)
            assert "lake" in stranger.request("GET", "/readyz").text
            assert stranger.request("GET", "/healthz").status == 200
            assert api.metrics()("ready") == 0 and api.flow()["counts"]["read"] == 1
        finally:
            is_back.set()
        wait_until(lambda: stranger.request("GET", "/readyz").status == 200, "it is ready again", 120)
        send(project, {"id": 2})
        api.flow_once(lambda it: it["counts"]["read"] == 2)
