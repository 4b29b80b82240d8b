"""A private internet for tests: two network namespaces, joined by one veth pair and nothing else.

The client side is the host as sandboxd sees it: a LabNode runs every command there, so that the
daemon and its shims are there too. The server side has addresses that the policy takes for public,
and the only resolver. Neither side has a default route, so no packet can leave the machine.
"""

import contextlib
import ctypes
import os
import resource
import shutil
import socket
import struct
import subprocess
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import roots
from archives import BUILD
from harness import Node, Process, Word

CLONE_NEWNET = 0x40000000

HOST4, HOST6 = "11.22.33.1", "2a0b:5b0::1"  # the client side's own
SERVER4, SERVER6 = "11.22.33.2", "2a0b:5b0::2"
OTHER4, OTHER6 = "11.22.33.3", "2a0b:5b0::3"  # also the server side's
PRIVATE4 = "10.99.0.2"  # likewise
SILENT4 = "11.22.33.99"  # on the link, and nobody's: packets to it are dropped

Handler = Callable[[socket.socket], object]


def family_of(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def spawn(work: Callable[..., object], *args: Any) -> None:
    """Runs `work` in a thread that ends quietly when its socket fails."""

    def guarded() -> None:
        with contextlib.suppress(OSError):
            work(*args)

    threading.Thread(target=guarded, daemon=True).start()


def echo(connection: socket.socket) -> None:
    while data := connection.recv(65536):
        connection.sendall(data)


class Side:
    """A network and mount namespace, which lasts as long as a process that waits on our pipe."""

    def __init__(self) -> None:
        self.holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "--propagation", "private", "cat"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        assert self.holder.stdin and self.holder.stdout
        self.holder.stdin.write(b".")
        assert self.holder.stdout.read(1) == b".", "cannot make namespaces: this needs root"
        self.prefix = ["nsenter", "--target", str(self.holder.pid), "--net", "--mount", "--wd=."]

    def run(self, *argv: str, stdin: str = "") -> None:
        subprocess.run([*self.prefix, *argv], input=stdin, text=True, check=True)

    def holds(self, pid: int) -> bool:
        return os.path.samefile(f"/proc/{pid}/ns/net", f"/proc/{self.holder.pid}/ns/net")

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Sockets that this thread makes meanwhile, and processes that it starts, belong here."""
        libc = ctypes.CDLL(None, use_errno=True)
        with (open("/proc/thread-self/ns/net") as ours,
              open(f"/proc/{self.holder.pid}/ns/net") as theirs):
            if libc.setns(theirs.fileno(), CLONE_NEWNET) != 0:
                raise OSError(ctypes.get_errno(), "setns")
            try:
                yield
            finally:
                if libc.setns(ours.fileno(), CLONE_NEWNET) != 0:
                    raise OSError(ctypes.get_errno(), "setns")

    def connect(self, address: str, port: int) -> socket.socket:
        with self.entered():
            return socket.create_connection((address, port), timeout=30)

    def close(self) -> None:
        self.holder.communicate()


class Server:
    """A TCP server with a thread for each connection, or a UDP server that answers datagrams."""

    def __init__(self, listener: socket.socket) -> None:
        self.listener = listener
        self.port: int = listener.getsockname()[1]
        self.reached: list[str] = []  # for each connection, the address that it came to

    def accept(self, handler: Handler) -> None:
        def serve(connection: socket.socket) -> None:
            with connection:
                handler(connection)

        while True:
            connection, _ = self.listener.accept()
            self.reached.append(connection.getsockname()[0].removeprefix("::ffff:"))
            spawn(serve, connection)

    def answer(self, reply_to: Callable[[bytes], bytes | None]) -> None:
        while True:
            data, peer = self.listener.recvfrom(65536)
            if not peer:  # closed
                return
            if (reply := reply_to(data)) is not None:
                self.listener.sendto(reply, peer)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()


class Lab:
    """`names` is the resolver's zone, and `queries` the names that it has been asked for."""

    def __init__(self, folder: Path) -> None:
        self.client, self.server = Side(), Side()
        self.prefix = self.client.prefix
        self.names: dict[str, list[str]] = {}
        self.queries: list[str] = []
        self.unanswered: set[str] = set()
        self.servers: list[Server] = []
        # A sandbox may have more flows than the usual 1,024 descriptors could serve.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

        # With one hardware address and no link-local ones, neighbour discovery has nothing to do.
        mac = "address 02:00:00:00:00:01"
        self.client.run("ip", "-batch", "-", stdin=(
            f"link add lab {mac} type veth peer name lab {mac} netns {self.server.holder.pid}\n"))
        for side, addresses in ((self.client, [HOST4, HOST6, "10.99.0.1"]),
                                (self.server, [SERVER4, SERVER6, OTHER4, OTHER6, PRIVATE4])):
            lines = ["link set lab addrgenmode none arp off", "link set lab up", "link set lo up"]
            lines += [f"address add {address}{'/64 nodad' if ':' in address else '/24'} dev lab"
                      for address in addresses]
            side.run("ip", "-batch", "-", stdin="\n".join(lines) + "\n")

        for name, text in (("resolv.conf", f"nameserver {SERVER4}\nsearch search.test\n"),
                           ("hosts", "127.0.0.1 localhost\n"),
                           ("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n")):
            (folder / name).write_text(text)
            self.client.run("mount", "--bind", str(folder / name), f"/etc/{name}")
        self.resolver = self.udp(self.resolve, port=53)

    def bind(self, kind: socket.SocketKind, address: str, port: int, side: Side | None) -> Server:
        with (side or self.server).entered():
            listener = socket.socket(family_of(address), kind)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((address, port))
        self.servers.append(Server(listener))
        return self.servers[-1]

    def tcp(self, handler: Handler = echo, address: str = "::", port: int = 0,
            side: Side | None = None) -> Server:
        """By default it listens on every address of the server side."""
        server = self.bind(socket.SOCK_STREAM, address, port, side)
        server.listener.listen(4096)
        spawn(server.accept, handler)
        return server

    def udp(self, reply_to: Callable[[bytes], bytes | None] = bytes, address: str = SERVER4,
            port: int = 0) -> Server:
        server = self.bind(socket.SOCK_DGRAM, address, port, None)
        spawn(server.answer, reply_to)
        return server

    def resolve(self, query: bytes) -> bytes | None:
        labels, at = [], 12
        while query[at]:
            labels.append(query[at + 1:at + 1 + query[at]].decode())
            at += 1 + query[at]
        name, kind = ".".join(labels), int.from_bytes(query[at + 1:at + 3], "big")
        self.queries.append(name)
        if name in self.unanswered:
            return None

        family = {1: socket.AF_INET, 28: socket.AF_INET6}.get(kind)
        found = [socket.inet_pton(family_of(address), address)
                 for address in self.names.get(name, []) if family_of(address) == family]
        flags = 0x8180 if name in self.names else 0x8183
        records = [struct.pack(">HHHIH", 0xC00C, kind, 1, 0, len(data)) + data for data in found]
        return b"".join([query[:2], struct.pack(">5H", flags, 1, len(found), 0, 0),
                         query[12:at + 5], *records])

    def reset(self) -> None:
        """Between tests: stops their servers, and forgets their names."""
        for server in self.servers[1:]:
            server.close()
        del self.servers[1:]
        self.names.clear()
        self.queries.clear()
        self.unanswered.clear()

    def __enter__(self) -> "Lab":
        return self

    def __exit__(self, *_: object) -> None:
        self.reset()
        self.resolver.close()
        self.client.close()
        self.server.close()


class LabNode(Node):
    """A node on the lab's client side. Its image "busybox" has netprobe too."""

    def __init__(self, lab: Lab, build: Path = BUILD) -> None:
        self.lab = lab
        with TemporaryDirectory(prefix="sandboxd-netprobe-") as folder:
            root = roots.make_busybox(Path(folder))
            shutil.copy(BUILD / "tests/e2e/guest/netprobe", root / "bin")
            super().__init__(build)
            self.ok("image", "import", root, "busybox")
        assert lab.client.holds(self.daemon_pid()), "the daemon is outside the lab"

    def spawn(self, *command: Word, **options: Any) -> Process:
        return super().spawn(*self.lab.prefix, *command, **options)
