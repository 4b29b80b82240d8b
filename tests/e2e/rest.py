"""Plain HTTP on a node's socket. Each JSON reply is checked against the OpenAPI description."""

import http.client
import json
import posixpath
import re
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import jsonschema
import yaml

from archives import Json
from harness import PATIENCE, Node
from roots import REPOSITORY

SCHEMAS = REPOSITORY / "docs/schema"
METHODS = ("get", "put", "post", "delete")


@cache
def load(name: str) -> Json:
    document: Json = yaml.load((SCHEMAS / name).read_text(), yaml.CSafeLoader)
    return document


def inline(value: Any, name: str, strict: bool = True) -> Any:
    """With references followed. A client must put up with unknown members; the tests do not."""
    if isinstance(value, list):
        return [inline(item, name, strict) for item in value]
    if not isinstance(value, dict):
        return value
    result = {key: inline(item, name, strict) for key, item in value.items()
              if key not in ("$ref", "$id", "$schema", "$defs")}
    if "$ref" in value:
        file, _, pointer = value["$ref"].partition("#")
        file = posixpath.normpath(posixpath.join(posixpath.dirname(name), file)) if file else name
        target = load(file)
        for step in pointer.split("/")[1:]:
            target = target[step]
        return {**inline(target, file, strict and not file.endswith(".json")), **result}
    if strict and result.get("type") == "object" and "properties" in result:
        result.setdefault("additionalProperties", False)
    return result


@cache
def operations() -> dict[tuple[str, str], Json]:
    found = {}
    for path, item in inline(load("openapi.yaml")["paths"], "openapi.yaml").items():
        for method in set(METHODS) & set(item):
            parameters = [*item.get("parameters", []), *item[method].get("parameters", [])]
            found[method.upper(), path] = {**item[method], "parameters": parameters}
    return found


def operation_for(method: str, target: str) -> Json | None:
    for (known, path), operation in operations().items():
        if known == method and re.fullmatch(re.sub("{.*?}", "[^/]+", path), target.split("?")[0]):
            return operation
    return None


def validate(value: Any, schema: Json) -> None:
    faults = [f"{list(fault.absolute_path)}: {fault.message[:300]}"
              for fault in jsonschema.Draft202012Validator(schema).iter_errors(value)]
    assert not faults, f"this differs from {SCHEMAS}/api/types.yaml: {faults}"


class Connection(http.client.HTTPConnection):
    def __init__(self, node: Node) -> None:
        super().__init__("sandboxd")
        self.node = node

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(PATIENCE)
        self.sock.connect(str(self.node.socket))


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    data: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.data)

    def ok(self, status: int = 200) -> Any:
        assert self.status == status, self.data
        return self.json if self.headers["Content-Type"] == "application/json" else self.data

    def refused(self, code: str, *words: str) -> Json:
        error: Json = self.json["error"]
        assert error["code"] == code and all(word in error["message"] for word in words), error
        return error


class Api:
    def __init__(self, node: Node) -> None:
        self.node = node
        self.succeeded: set[str] = set()
        node.names()  # starts the daemon

    @contextmanager
    def open(self, method: str, target: str,
             body: Json | bytes | None = None) -> Iterator[http.client.HTTPResponse]:
        with closing(Connection(self.node)) as connection:
            connection.request(method, target, json.dumps(body) if isinstance(body, dict) else body)
            with connection.getresponse() as response:
                yield response

    def __call__(self, method: str, target: str, body: Json | bytes | None = None) -> Reply:
        with self.open(method, target, body) as response:
            reply = Reply(response.status, response.headers, response.read())
        if reply.status < 300 and isinstance(body, dict):
            operation = operation_for(method, target) or {}
            validate(body, operation["requestBody"]["content"]["application/json"]["schema"])
        self.check(method, target, reply)
        return reply

    @contextmanager
    def lines(self, method: str, target: str, body: Json | None = None) -> Iterator[Iterator[Json]]:
        """For a reply that is read as it comes."""
        def read() -> Iterator[Json]:
            for line in response:
                self.check(method, target, Reply(response.status, response.headers, line))
                yield json.loads(line)

        with self.open(method, target, body) as response:
            assert response.status == 200, response.read()
            yield read()

    @contextmanager
    def session(self, target: str) -> Iterator[Iterator[Json]]:
        """The messages of one. The kernel closes the descriptors that come with them."""
        def read() -> Iterator[Json]:
            for line in stream:
                self.check("POST", target, Reply(101, headers, line))
                yield json.loads(line)

        with closing(Connection(self.node)) as connection:
            connection.request("POST", target,
                               headers={"Connection": "Upgrade", "Upgrade": "sandboxd-session"})
            with connection.sock.makefile("rb") as stream:
                assert stream.readline().split()[1] == b"101"
                headers = http.client.parse_headers(stream)
                headers["Content-Type"] = "application/x-ndjson"
                yield read()

    def check(self, method: str, target: str, reply: Reply) -> None:
        operation = operation_for(method, target)
        assert operation, f"openapi.yaml lacks {method} {target}"
        described = operation["responses"].get(str(reply.status))
        if reply.status < 300:
            assert described, f"openapi.yaml lacks the status {reply.status} for {method} {target}"
            self.succeeded.add(operation["operationId"])
        described = described or operation["responses"]["default"]
        ours = {name for name in reply.headers if name.startswith("Sandboxd-")}
        assert ours <= set(described.get("headers", {}))
        for name in ours:
            if content := described["headers"][name].get("content"):
                validate(json.loads(reply.headers[name]), content["application/json"]["schema"])
        kind = reply.headers["Content-Type"].split(";")[0]
        schema = described["content"][kind].get("schema")
        if kind == "application/json":
            validate(reply.json, schema)
        elif kind == "application/x-ndjson":
            for line in reply.data.splitlines():
                validate(json.loads(line), schema)
