"""What the HTTP broker's tests share: an authority, a scripted server, and a stand-in shim."""

import contextlib
import dataclasses
import http.client
import itertools
import os
import queue
import socket
import ssl
import struct
import subprocess
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from archives import BUILD
from netlab import spawn

READY, FAILED, ASK, DIAL, MISNAMED, UNVERIFIED, SECRET, FLOW, ALLOW, SOCKET, REFUSE = range(1, 12)
OVER_TLS, ODD_PATH, REDACT = 1, 2, 4
MESSAGE = struct.Struct("=IIQHHI256s8200s")
JAIL_UID = 2_000_000_000


class Authority:
    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self.folder = folder
        self.pem = self.issue("ca")

    def issue(self, name: str, *options: str | Path) -> Path:
        path = self.folder / f"{name}.pem"
        subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                        "ec_paramgen_curve:P-256", "-nodes", "-subj", f"/CN={name}", "-out", path,
                        "-keyout", path.with_suffix(".key"), *options],
                       check=True, capture_output=True)
        return path

    def server(self, *names: str) -> ssl.SSLContext:
        leaf = self.issue(names[0], "-CA", self.pem, "-CAkey", self.pem.with_suffix(".key"),
                          "-addext", "basicConstraints=CA:FALSE",
                          "-addext", "subjectAltName=" + ",".join(f"DNS:{n}" for n in names))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(leaf, leaf.with_suffix(".key"))
        return context


class Request:
    """A request as the server got it. The handler reads the body, if it wants it."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.send = connection.sendall
        self.file = connection.makefile("rb", buffering=0)
        self.line = self.file.readline().decode("latin-1").strip()
        self.headers = http.client.parse_headers(self.file)  # type: ignore[arg-type]

    def pieces(self, size: int) -> Iterator[bytes]:
        while size:
            piece = self.connection.recv(min(size, 65536))
            if not piece:
                raise ConnectionResetError
            size -= len(piece)
            yield piece

    def body(self) -> Iterator[bytes]:
        if self.headers["Transfer-Encoding"] != "chunked":
            yield from self.pieces(int(self.headers["Content-Length"] or 0))
            return
        size = -1
        while size:
            line = self.file.readline()
            if not line:
                raise ConnectionResetError
            size = int(line, 16)
            yield from self.pieces(size)
            self.file.readline()

    def start(self, *headers: str, status: str = "200 OK") -> None:
        self.send("\r\n".join([f"HTTP/1.1 {status}", *headers, "", ""]).encode())

    def reply(self, body: bytes, *headers: str, status: str = "200 OK") -> None:
        self.start(f"Content-Length: {len(body)}", *headers, status=status)
        self.send(body)

    def chunk(self, data: bytes) -> None:
        self.send(b"%x\r\n%s\r\n" % (len(data), data))


def mirror(request: Request) -> None:
    request.reply(f"{request.line}\n{request.headers}".encode() + b"".join(request.body()))


class Site:
    """Serves TLS or plain HTTP, whichever a connection starts with."""

    def __init__(self, context: ssl.SSLContext) -> None:
        self.context = context
        self.handler: Callable[[Request], object] = mirror
        self.seen: list[Request] = []

    def __call__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if connection.recv(1, socket.MSG_PEEK) == b"\x16":
            connection = self.context.wrap_socket(connection, server_side=True)
        with connection:
            while (request := Request(connection)).line:
                self.seen.append(request)
                self.handler(request)


class Message(NamedTuple):
    kind: int
    flow: int = 0
    secrets: int = 0
    number: int = 0
    flags: int = 0
    patience_ms: int = 0
    word: bytes = b""
    text: bytes = b""


def allow_all(ask: Message) -> Message:
    return Message(ALLOW, secrets=ask.secrets, flags=REDACT)


@dataclasses.dataclass
class Shim:
    """Starts the real broker. `judge` answers its questions, and every dial reaches `site`."""

    site: Site
    authorities: list[Path]
    judge: Callable[[Message], Message] = allow_all

    def __post_init__(self) -> None:
        self.line, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            command: list[str | Path] = [
                "sh", "-c", 'exec "$@" 3<&0 </dev/null', "sh",
                BUILD / "lib/sandboxd/sandbox-http", str(JAIL_UID), *self.authorities]
            self.process = subprocess.Popen(command, stdin=theirs.fileno())
        self.asked: list[Message] = []
        self.misnamed: queue.Queue[int] = queue.Queue()
        self.dials = 0
        self.ids = itertools.count(1)
        self.sockets = contextlib.ExitStack()
        self.hello = self.receive()
        self.thread = threading.Thread(target=self.serve)
        self.thread.start()

    def receive(self) -> Message:
        data = self.line.recv(2 * MESSAGE.size)
        if not data:
            return Message(0)
        message = Message(*MESSAGE.unpack(data))
        return message._replace(word=message.word.rstrip(b"\0"), text=message.text.rstrip(b"\0"))

    def send(self, message: Message, *sockets: socket.socket) -> None:
        socket.send_fds(self.line, [MESSAGE.pack(*message)], [s.fileno() for s in sockets])

    def serve(self) -> None:
        with contextlib.suppress(ConnectionError), socket.create_server(("127.0.0.1", 0)) as door:
            while (message := self.receive()).kind:
                if message.kind == ASK:
                    self.asked.append(message)
                    self.send(self.judge(message)._replace(flow=message.flow))
                elif message.kind == MISNAMED:
                    self.misnamed.put(message.flow)
                elif message.kind != UNVERIFIED:
                    assert message.kind == DIAL
                    self.dials += 1
                    ours = self.sockets.enter_context(socket.create_connection(door.getsockname()))
                    ours.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    spawn(self.site, door.accept()[0])
                    self.send(Message(SOCKET, message.flow), ours)

    def secret(self, slot: int, placeholder: str, value: str) -> None:
        self.send(Message(SECRET, number=slot, word=placeholder.encode(), text=value.encode()))

    def trust(self) -> ssl.SSLContext:
        """As strict as Python 3.13's default."""
        context = ssl.create_default_context(cadata=self.hello.text.decode())
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        context.set_alpn_protocols(["h2", "http/1.1"])
        return context

    def plain(self, name: str, port: int = 80, patience_ms: int = 60_000) -> socket.socket:
        guest, theirs = (self.sockets.enter_context(end) for end in socket.socketpair())
        self.send(Message(FLOW, next(self.ids), 0, port, 0, patience_ms, name.encode()), theirs)
        guest.settimeout(10)
        return guest

    def tls(self, name: str, sni: str = "", patience_ms: int = 60_000) -> ssl.SSLSocket:
        return self.sockets.enter_context(self.trust().wrap_socket(
            self.plain(name, 443, patience_ms), server_hostname=sni or name))

    def status(self, field: str) -> str:
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(line.split()[1] for line in lines if line.startswith(f"{field}:"))

    def close(self) -> None:
        self.line.shutdown(socket.SHUT_RDWR)
        self.thread.join()
        self.line.close()
        self.sockets.close()
        assert self.process.wait(30) == (os.EX_OK if self.hello.kind == READY else 1)
