"""Registries on loopback: Debian's docker-registry, and a mock that misbehaves on request."""

import base64
import ctypes
import http.client
import json
import os
import re
import select
import socket
import ssl
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import TCPServer
from typing import Any

from archives import OCI, Json, Layout, digest
from harness import Node, wait_for

USER, PASSWORD = "ann", "pass:wörd"
AUTH = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
# libcurl itself takes this name for loopback, and sandboxd takes it for another machine.
FAR = "registry.localhost"


def isolate(node: Node) -> Node:
    """Keeps the tester's own logins, authorities and proxies out of what the node does."""
    for name in list(node.env):
        if name.lower().endswith("_proxy") or name in ("REGISTRY_AUTH_FILE", "SSL_CERT_FILE"):
            del node.env[name]
    for name in "HOME", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "DOCKER_CONFIG":
        node.env[name] = str(node.scratch / "user")
    return node


def make_certificate(folder: Path) -> Path:
    """Its own authority. The key is beside it, as key.pem."""
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                    "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=registry", "-addext",
                    f"subjectAltName=IP:127.0.0.1,DNS:localhost,DNS:{FAR}", "-keyout",
                    folder / "key.pem", "-out", folder / "ca.crt"], check=True, capture_output=True)
    return folder / "ca.crt"


def blobs_of(layout: Layout) -> dict[str, bytes]:
    return {f"sha256:{path.name}": path.read_bytes()
            for path in layout.path.glob("blobs/sha256/*")}


@dataclass
class Registry:
    port: int
    certificate: Path

    @property
    def host(self) -> str:
        return f"127.0.0.1:{self.port}"

    def call(self, method: str, path: str, body: bytes = b"", kind: str = "") -> str:
        """Gives the reply's Location."""
        connection = http.client.HTTPSConnection(
            self.host, context=ssl.create_default_context(cafile=self.certificate))
        connection.request(method, path, body, {"Authorization": f"Basic {AUTH}",
                                                "Content-Type": kind or "application/octet-stream"})
        reply = connection.getresponse()
        assert reply.status in (201, 202), reply.read()
        connection.close()
        return str(reply.headers["Location"]).removeprefix(f"https://{self.host}")

    def push(self, layout: Layout, descriptor: Json, repository: str, tag: str = "") -> None:
        blobs = blobs_of(layout)
        document = json.loads(blobs[descriptor["digest"]])
        for child in document.get("manifests", []):
            self.push(layout, child, repository)
        for blob in [document["config"], *document["layers"]] if "config" in document else []:
            place = self.call("POST", f"/v2/{repository}/blobs/uploads/")
            self.call("PUT", f"{place}&digest={blob['digest']}", blobs[blob["digest"]])
        self.call("PUT", f"/v2/{repository}/manifests/{tag or descriptor['digest']}",
                  blobs[descriptor["digest"]], descriptor["mediaType"])


@contextmanager
def docker_registry(folder: Path, certificate: Path) -> Iterator[Registry]:
    """With TLS, and a password for USER."""
    crypt = ctypes.CDLL("libcrypt.so.1").crypt
    crypt.restype = ctypes.c_char_p
    (folder / "htpasswd").write_bytes(
        USER.encode() + b":" + crypt(PASSWORD.encode(), b"$2b$04$" + b"." * 22))
    (folder / "config.yml").write_text(json.dumps({
        "version": "0.1", "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
        "auth": {"htpasswd": {"realm": "tests", "path": str(folder / "htpasswd")}},
        "http": {"addr": "127.0.0.1:0", "tls": {"certificate": str(certificate),
                                                "key": str(certificate.with_name("key.pem"))}}}))
    with open(folder / "log", "wb") as log, subprocess.Popen(
            ["docker-registry", "serve", folder / "config.yml"], stdout=log, stderr=log,
            env={"PATH": os.environ["PATH"]}) as server:
        try:
            port = wait_for(lambda: re.search(r"listening on 127.0.0.1:(\d+)",
                                              (folder / "log").read_text()), "the registry", 30)
            yield Registry(int(port[1]), certificate)
        finally:
            server.kill()


@dataclass
class Seen:
    method: str
    path: str
    headers: dict[str, str]  # by lower-case name
    body: bytes


@dataclass
class Reply:
    status: int = 200
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)
    cut: int | None = None  # hang up after this much of the body
    stall: threading.Event | None = None  # and wait for this first


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "Mock"

    def log_message(self, *args: Any) -> None:
        pass

    def note(self) -> Seen:
        seen = Seen(self.command, self.path,
                    {name.lower(): value for name, value in self.headers.items()},
                    self.rfile.read(int(self.headers.get("Content-Length", 0))))
        self.server.seen.append(seen)
        return seen

    def answer(self, reply: Reply) -> None:
        self.send_response(reply.status)
        for name, value in {"Content-Length": str(len(reply.body)), **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.body[:reply.cut])
        if reply.stall:
            reply.stall.wait()
        self.close_connection = reply.cut is not None

    def do_GET(self) -> None:
        seen = self.note()
        self.answer(self.server.hook(seen) or self.server.serve(seen))

    do_POST = do_GET

    def do_CONNECT(self) -> None:
        """As a proxy, it leads only to loopback, whatever the name."""
        if refusal := self.server.hook(self.note()):
            return self.answer(refusal)
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as far:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {far: self.connection, self.connection: far}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                other[ready].sendall(data)
        self.close_connection = True


class Mock(ThreadingHTTPServer):
    """Serves `blobs` and `tags` under any repository, unless `hook` has another reply."""

    def __init__(self, certificate: Path | None = None, address: str = "127.0.0.1") -> None:
        super().__init__((address, 0), Handler)
        self.blobs: dict[str, bytes] = {}
        self.tags: dict[str, str] = {}
        self.seen: list[Seen] = []
        self.hook: Callable[[Seen], Reply | None] = lambda seen: None
        self.host = f"{address}:{self.server_port}"
        self.url = f"{'https' if certificate else 'http'}://{self.host}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_name("key.pem"))
            self.socket = context.wrap_socket(self.socket, True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def server_bind(self) -> None:
        """Without HTTPServer's lookup of its own name."""
        TCPServer.server_bind(self)
        self.server_port = self.server_address[1]

    def handle_error(self, *args: Any) -> None:
        """Clients hang up on purpose."""

    def __exit__(self, *args: Any) -> None:
        self.shutdown()
        with suppress(OSError):
            self.server_close()

    def publish(self, layout: Layout, descriptor: Json, tag: str = "latest") -> None:
        self.blobs.update(blobs_of(layout))
        self.tags[tag] = descriptor["digest"]

    def add(self, data: bytes) -> Json:
        """A download, as a spec names it."""
        self.blobs[digest(data)] = data
        return {"url": f"{self.url}/files/{digest(data)}", "sha256": digest(data)[7:]}

    def asked(self, part: str) -> list[Seen]:
        return [seen for seen in self.seen if part in seen.path]

    def serve(self, seen: Seen) -> Reply:
        name = seen.path.partition("?")[0].rpartition("/")[2]
        data = self.blobs.get(self.tags.get(name, name))
        if data is None:
            return Reply(404, b'{"errors":[{"code":"MANIFEST_UNKNOWN","message":"unknown"}]}')
        if start := int(seen.headers.get("range", "bytes=0-")[6:-1]):
            return Reply(206, data[start:],
                         {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"})
        return Reply(200, data, {"Content-Type": f"{OCI}.manifest.v1+json"})
