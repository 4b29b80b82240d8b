"""How many `inspect` calls the API answers, beside a server that only sends the same bytes."""

import multiprocessing
import re
import socket
import time
from contextlib import ExitStack
from pathlib import Path

from measure import Bench, seconds

CALLS = 5000
SILENT_CLIENTS = 500
REQUEST = b"GET /v1/sandboxes/api HTTP/1.1\r\nHost: sandboxd\r\n\r\n"


def connect(path: Path) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(str(path))
    return connection


def ask(connection: socket.socket) -> bytes:
    connection.sendall(REQUEST)
    reply = connection.recv(65536)
    length = re.match(rb"HTTP/1.1 200 .*?Content-Length: (\d+).*?\r\n\r\n", reply, re.S)
    assert length, reply
    while len(reply) < length.end() + int(length[1]):
        reply += connection.recv(65536)
    return reply


def rate(path: Path, reconnect: bool) -> float:
    """One client, which waits for each answer."""
    start = time.perf_counter()
    for _ in range(CALLS if reconnect else 1):
        with connect(path) as connection:
            for _ in range(1 if reconnect else CALLS):
                ask(connection)
    return CALLS / (time.perf_counter() - start)


def parrot(listener: socket.socket, reply: bytes) -> None:
    while True:
        with listener.accept()[0] as connection:
            while connection.recv(65536):
                connection.sendall(reply)


def run(bench: Bench) -> None:
    node, box = bench.node, bench.node.create("api")
    peer = node.scratch / "parrot.sock"
    with connect(node.socket) as connection, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(peer))
        listener.listen()
        server = multiprocessing.get_context("fork").Process(
            target=parrot, args=(listener, ask(connection)), daemon=True)
        server.start()

    def report(what: str, reconnect: bool) -> None:
        ours, bare = bench.interleave(lambda: rate(node.socket, reconnect),
                                      lambda: rate(peer, reconnect))
        bench.report(what, f"{ours:,.0f} a second; canned replies {bare:,.0f} ({ours / bare:.2f}x)",
                     "5,000 a second", ours >= 5000)

    report("inspect", False)
    report("inspect, reconnecting", True)
    with ExitStack() as stack:
        for _ in range(SILENT_CLIENTS):
            stack.enter_context(connect(node.socket)).sendall(REQUEST[:-4])
        report(f"beside {SILENT_CLIENTS} stalled", False)
    server.kill()
    server.join()

    def over_http() -> None:
        assert node.api("POST", "/v1/sandboxes/api/exec", {"args": ["true"]})[0] == 200

    http, session = bench.interleave(lambda: seconds(over_http),
                                     lambda: seconds(lambda: node.ok("exec", "api", "true")))
    print(f"{'exec with curl':24} {http * 1000:.0f} ms; with sandboxctl {session * 1000:.0f} ms")
    node.ok("rm", "-f", box.name)
