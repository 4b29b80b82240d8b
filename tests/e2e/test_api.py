"""The daemon's HTTP API, with requests that sandboxctl would never send."""

import http.client
import json
import os
import resource
import signal
import socket
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress

import pytest

from archives import Json
from harness import MIB, Node, descriptors, finish, wait_for
from rest import Api

Crowd = Callable[[int, int, bytes], list[socket.socket]]


def connect(node: Node) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(str(node.socket))
    connection.settimeout(20)  # below the daemon's patience with a stall
    return connection


def test_socket_is_its_owners_alone(shared_node: Node) -> None:
    assert stat.S_IMODE(shared_node.socket.stat().st_mode) == 0o600
    assert stat.S_IMODE(shared_node.home.stat().st_mode) == 0o700


def test_sandbox_through_curl(shared_node: Node) -> None:
    plan = {"name": "api", "image": "busybox", "keep": True}
    status, created = shared_node.api("POST", "/v1/sandboxes", plan)
    assert (status, created["status"]) == (201, "running")
    assert shared_node.api("GET", "/v1/sandboxes/api")[1]["id"] == created["id"]
    assert shared_node.api("POST", "/v1/sandboxes", plan)[0] == 409
    assert shared_node.api("DELETE", "/v1/sandboxes/api")[0] == 409
    assert shared_node.api("GET", "/v1/sandboxes/api/logs?from=-1")[0] == 400
    assert shared_node.api("DELETE", "/v1/sandboxes/api?force=1")[0] == 200
    assert shared_node.api("GET", "/v1/sandboxes") == (200, {"sandboxes": []})


@pytest.mark.parametrize("method, path, status", [
    ("GET", "/", 404),
    ("GET", "/v2/node", 404),
    ("GET", "/v1/sandboxes/", 404),
    ("GET", "/v1/sandboxes/%ff%1b", 404),
    ("GET", "/v1/sandboxes/..%2f..%2faudit/logs", 404),
    ("GET", "/v1/images/..%2f..%2fsettings", 400),
    ("GET", "/v1/node%00x", 400),
    ("GET", "/v1/sandboxes?lable=a", 400),
    ("GET", "/v1/sandboxes?status=stopped&status=running", 400),
    ("DELETE", "/v1/sandboxes?all=no", 400),
    ("PUT", "/v1/sandboxes", 405),
    ("GET", "/v1/shutdown", 405),
    ("POST", "/v1/runs", 400),
    ("POST", "/v1/sandboxes", 400),
    ("POST", "/v1/images", 400),
])
def test_bad_route(shared_node: Node, method: str, path: str, status: int) -> None:
    answered, reply = shared_node.api(method, path)
    assert answered == status and reply["error"]["message"]


def test_wrong_method_is_told_the_right_ones(shared_node: Node) -> None:
    with Api(shared_node).open("PATCH", "/v1/sandboxes/any") as response:
        assert (response.status, response.headers["Allow"]) == (405, "PUT, GET, DELETE")


def test_number_of_bytes_is_not_taken_for_mebibytes(shared_node: Node) -> None:
    for number, hint in ((256, '"256M"'), (256 * MIB, '"268435456B"')):
        assert hint in Api(shared_node)("POST", "/v1/policy/explain", {"memory": number}
                                        ).refused("invalid", "no unit")["hint"]


BAD_BODIES: dict[str, Json | bytes] = {
    "cut": b'{"image": "busybox"',
    "trailing": b'{"image": "busybox", "keep": true} x',
    "array": b"[]",
    "null": b"null",
    "deep": b"[" * 100_000,
    "not-utf8": b'{"image": "\xff"}',
    "nul": {"image": "busybox\0x", "keep": True},
    "repeated-key": b'{"image": "busybox", "keep": true, "sealed": true, "sealed": false}',
    "repeated-within": b'{"image":"busybox","keep":true,"policy":{"cpus":1,"cpu\\u0073":1}}',
    "nul-in-key": b'{"image\\u0000x": "busybox", "keep": true}',
    "single-quotes": b"""{'image': "busybox", "keep": true}""",
    "raw-newline": b'{"image": "busybox", "keep": true, "labels": ["a=\n"]}',
    "wrong-type": {"image": 7},
    "unknown-key": {"image": "busybox", "keep": True, "privileged": True},
    "negative": {"image": "busybox", "keep": True, "policy": {"version": 1, "memory": -1}},
    "long-argument": {"image": "busybox", "process": {"args": ["x" * MIB]}},
    "host-mount": {"image": "busybox", "guest": {"mounts": [{"target": "/a", "type": "bind"}]}},
}


@pytest.mark.parametrize("body", BAD_BODIES.values(), ids=list(BAD_BODIES))
def test_bad_body(shared_node: Node, body: Json | bytes) -> None:
    status, reply = shared_node.api("POST", "/v1/sandboxes", body)
    assert status in (400, 413, 501) and reply["error"]["message"], reply
    assert shared_node.names() == []


@pytest.mark.parametrize("flags", [(), ("-H", "Transfer-Encoding: chunked")])
def test_oversized_body(shared_node: Node, flags: tuple[str, ...]) -> None:
    status, reply = shared_node.api("POST", "/v1/sandboxes", b" " * (9 * MIB), *flags)
    assert status == 413 and "limit" in reply["error"]["message"]


@pytest.mark.parametrize("request_bytes", [
    b"GET /" + b"a" * MIB,
    b"GET /v1/node HTTP/1.1\r\nX: " + b"a" * MIB,
    b"POST /v1/sandboxes HTTP/1.1\r\nHost: x\r\nContent-Length: -1\r\n\r\n",
    b"POST /v1/sandboxes HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
], ids=["long-path", "long-header", "negative-length", "bad-chunk"])
def test_bad_http(shared_node: Node, request_bytes: bytes) -> None:
    pid = shared_node.daemon_pid()
    with connect(shared_node) as connection:
        with suppress(ConnectionError):
            connection.sendall(request_bytes)
        assert connection.recv(100).startswith(b"HTTP/1.1 4")
    assert shared_node.daemon_pid() == pid


HALF_A_BODY = b"POST /v1/sandboxes HTTP/1.1\r\nHost: x\r\nContent-Length: 1000000\r\n\r\n{"


def read_error(connection: socket.socket) -> tuple[int, Json]:
    with http.client.HTTPResponse(connection) as reply:
        reply.begin()
        return reply.status, json.load(reply)["error"]


@pytest.mark.parametrize("said", [
    bytes(range(256)), b"HELLO\r\n", b"GET /v1\r\n", b'{"op": "exec"}\n', b"\x16\x03\x01",
    b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
], ids=["garbage", "word", "no-version", "json", "tls", "http2"])
def test_what_is_not_http_is_told_so(shared_node: Node, said: bytes) -> None:
    with connect(shared_node) as connection:
        connection.sendall(said)
        status, error = read_error(connection)
    assert (status, error["code"]) == (400, "invalid") and "not HTTP" in error["message"]


def test_request_that_comes_a_byte_at_a_time(shared_node: Node) -> None:
    with connect(shared_node) as connection:
        for byte in b"\r\nGET /v1/sandboxes/" + b"a" * 400 + b" HTTP/1.1\r\n\r\n":
            connection.sendall(bytes([byte]))
        assert read_error(connection)[0] == 404


@pytest.mark.parametrize("part", [
    HALF_A_BODY, HALF_A_BODY + b" " * 100_000, b"GET /v1/node HTTP/1.1\r\nHost:", b"GET /v1/no",
    b"PUT /v1/sandboxes/a/file?path=a HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nab",
], ids=["body", "long-body", "head", "line", "chunk"])
def test_request_that_ends_early(shared_node: Node, part: bytes) -> None:
    pid = shared_node.daemon_pid()
    with connect(shared_node) as connection:
        # So that the end is there already when the daemon reads the bytes before it.
        os.kill(pid, signal.SIGSTOP)
        try:
            connection.sendall(part)
            connection.shutdown(socket.SHUT_WR)
        finally:
            os.kill(pid, signal.SIGCONT)
        status, error = read_error(connection)
    assert (status, error["code"]) == (400, "invalid") and "ended before" in error["message"]


def test_whole_request_is_answered_after_a_half_close(shared_node: Node) -> None:
    with connect(shared_node) as connection, connection.makefile("rb") as replies:
        connection.sendall(b"GET /v1/images HTTP/1.1\r\nHost: x\r\n\r\n" * 3)
        connection.shutdown(socket.SHUT_WR)
        assert replies.read().count(b"HTTP/1.1 200 ") == 3


def test_oversized_body_is_not_waited_for(shared_node: Node) -> None:
    with connect(shared_node) as connection:
        connection.sendall(b"PUT /v1/sandboxes/a/file HTTP/1.1\r\n"
                           b"Content-Length: 2000000000\r\n\r\n")
        status, error = read_error(connection)
    assert status == 413 and "1 GiB" in error["message"]


@pytest.mark.slow
def test_stalled_request_is_told_so(shared_node: Node) -> None:
    with connect(shared_node) as in_body, connect(shared_node) as in_line:
        in_body.sendall(HALF_A_BODY)
        in_line.sendall(b"GET /v1/no")
        assert shared_node.names() == []
        for connection in (in_body, in_line):
            connection.settimeout(60)
            status, error = read_error(connection)
            assert (status, error["code"], error["retry"]) == (408, "stalled", True)


@pytest.fixture
def crowd(shared_node: Node) -> Iterator[Crowd]:
    """Starts a daemon that may open so many files, and has so many clients send it the same."""
    def gather(files: int, count: int, said: bytes) -> list[socket.socket]:
        shared_node.ok("shutdown")
        finish(shared_node.spawn("prlimit", f"--nofile={files}",
                                 shared_node.build / "bin/sandboxctl", "ls")).ok()
        stack.callback(shared_node.ok, "shutdown")
        clients = []
        for _ in range(count):
            clients.append(stack.enter_context(connect(shared_node)))
            clients[-1].sendall(said)
        return clients

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < 4096:
        pytest.skip("needs 4,096 open files")
    with ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        yield gather


def test_silent_clients_hold_nobody_up(shared_node: Node, crowd: Crowd) -> None:
    clients = crowd(4096, 2500, b"GET /v1/no")
    assert shared_node.api("GET", "/v1/node", None, "--max-time", "20")[0] == 200
    assert read_error(clients[0])[1]["code"] == "stalled"


def test_one_connection_too_many_is_told_so(shared_node: Node, crowd: Crowd) -> None:
    clients = crowd(4096, 2049, b"GET /v1/node HTTP/1.1\r\n")
    status, error = read_error(clients[-1])
    assert (status, error["retry"]) == (503, True) and "2048 connections" in error["message"]
    for client in clients[:10]:
        client.close()
    wait_for(lambda: shared_node.api("GET", "/v1/node")[0] == 200, "room", 20)


def test_daemon_goes_on_after_running_out_of_descriptors(shared_node: Node, crowd: Crowd) -> None:
    crowd(128, 1, b"G")
    pid = shared_node.daemon_pid()
    with ExitStack() as stack:
        for _ in range(120):
            stack.enter_context(connect(shared_node))
        wait_for(lambda: len(descriptors(pid)) == 128, "it to run out", 20)
    assert shared_node.daemon_pid() == pid
