"""A client of the HTTP API, which checks each answer against docs/openapi.json."""

import json
import re
import ssl
from collections.abc import Callable, Mapping
from contextlib import closing
from decimal import Decimal
from http.client import HTTPConnection, HTTPMessage, HTTPSConnection
from typing import Any, NamedTuple
from urllib.parse import quote

from jsonschema import Draft202012Validator
from prometheus_client.parser import text_string_to_metric_families

from harness.project import REPOSITORY, Project, wait_until

DOCUMENT = json.loads((REPOSITORY / "docs" / "openapi.json").read_text())


class Answer(NamedTuple):
    status: int
    headers: HTTPMessage
    text: str

    @property
    def json(self) -> Any:
        return json.loads(self.text, parse_float=Decimal)

    @property
    def refusal(self) -> tuple[int, str]:
        return self.status, self.json["error"]["code"]


def _check(method: str, path: str, answer: Answer) -> None:
    for template, operations in DOCUMENT["paths"].items():
        if method.lower() in operations and re.fullmatch(template.replace("{name}", "[^/]+"), path):
            responses = operations[method.lower()]["responses"]
            content = responses.get(str(answer.status), responses["default"]).get("content")
            if content:
                schema = content[answer.headers.get_content_type()]["schema"]
                is_json = answer.headers.get_content_type() == "application/json"
                validator = Draft202012Validator(schema | {"components": DOCUMENT["components"]})
                validator.validate(json.loads(answer.text) if is_json else answer.text)


class Metrics:
    """One scrape."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.samples = [it for family in text_string_to_metric_families(text) for it in family.samples]

    def __call__(self, name: str, **labels: str) -> float | None:
        """The value of the only sample of `weir_NAME` with these labels, if there is one."""
        named = (it for it in self.samples if it.name == f"weir_{name}")
        values = [it.value for it in named if labels.items() <= it.labels.items()]
        assert len(values) <= 1, values
        return values[0] if values else None


class Api:
    """Of a `running` project. A `user` of None sends no password."""

    def __init__(
        self, project: Project, user: str | None = "weir", tls: ssl.SSLContext | None = None
    ) -> None:
        self.port = project.address("http")[1]
        self.headers = {"Authorization": f"Bearer {project.password(user)}"} if user else {}
        self._tls = tls

    def connect(self) -> HTTPConnection:
        if self._tls:
            return HTTPSConnection("127.0.0.1", self.port, timeout=120, context=self._tls)
        return HTTPConnection("127.0.0.1", self.port, timeout=120)

    def request(
        self, method: str, path: str, body: object = None, headers: Mapping[str, str] | None = None
    ) -> Answer:
        """A path without a leading slash is below /api/v1. A body that is not bytes is sent as JSON."""
        path, sent = path if path.startswith("/") else f"/api/v1/{path}", self.headers | dict(headers or {})
        if body is not None and not isinstance(body, bytes):
            body, sent = json.dumps(body).encode(), {"Content-Type": "application/json"} | sent
        with closing(self.connect()) as connection:
            connection.request(method, path, body, sent)
            response = connection.getresponse()
            answer = Answer(response.status, response.headers, response.read().decode())
        _check(method, path.partition("?")[0], answer)
        return answer

    def get(self, path: str) -> Any:
        answer = self.request("GET", path)
        assert answer.status == 200, answer.text
        return answer.json

    def post(self, sql: str, **options: object) -> Answer:
        return self.request("POST", "sql", {"sql": sql} | options)

    def sql(self, sql: str, **options: object) -> list[dict[str, Any]]:
        """The rows of the last statement."""
        answer = self.post(sql, **options)
        assert answer.status == 200, answer.text
        result = answer.json["results"][-1]
        return [
            dict(zip((it["name"] for it in result["columns"]), row, strict=True)) for row in result["rows"]
        ]

    def flow(self, name: str = "items", part: str = "") -> Any:
        return self.get(f"flows/{quote(name, safe='')}{part}")

    def flow_once(self, condition: Callable[[Any], object], name: str = "items") -> Any:
        """Its details, as soon as they meet the condition."""
        seen = [None]

        def holds() -> object:
            seen[0] = self.flow(name)
            return condition(seen[0])

        try:
            wait_until(holds, f"{name} meets the condition")
        except TimeoutError as error:
            error.add_note(str(seen[0]))
            raise
        return seen[0]

    def metrics(self) -> Metrics:
        answer = self.request("GET", "/metrics")
        assert answer.status == 200, answer.text
        return Metrics(answer.text)
