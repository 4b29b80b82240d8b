"""Hostile loads that run inside a guest, and what the host's kernel says that a sandbox takes."""

import os
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import MIB, Box, find_cgroups, process_status
from netlab import SERVER4, Lab, LabNode


def relentless(script: str) -> str:
    """It starts again whenever the guest's kernel kills it."""
    return ("echo -1000 >/proc/self/oom_score_adj; while :; do "
            f"sh -c 'echo 0 >/proc/self/oom_score_adj; {script}'; done 2>/dev/null")


# Through `command`, a fork that fails does not end the shell.
FORK_BOMB = relentless('bomb() { while :; do command eval "bomb &"; done; }; bomb')
MEMORY_HOG = relentless("dd if=/dev/zero of=/cached bs=1M count=150; "
                        "dd if=/dev/zero of=/dev/null bs=1G count=1; tail /dev/zero")
DISK_FLOOD = relentless("dd if=/dev/zero of=/flood bs=1M count=64 conv=fsync")


class Traffic:
    """Servers that take or give bytes without end, and count them."""

    def __init__(self, lab: Lab) -> None:
        self.moved = 0
        self.sink, self.source = lab.tcp(self.take).port, lab.tcp(self.give).port
        self.echo = lab.tcp().port
        self.grant = ["--allow", f"{SERVER4}:{self.sink},{self.source},{self.echo}"]

    def take(self, connection: socket.socket) -> None:
        while data := connection.recv(MIB):
            self.moved += len(data)

    def give(self, connection: socket.socket) -> None:
        # A small buffer, so that what was sent is soon what was received.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 65536)
        while True:
            sent = connection.send(bytes(16384))
            self.moved += sent

    def flood(self, upload: bool, flows: int = 4) -> str:
        verb, port = ("pour", self.sink) if upload else ("drink", self.source)
        return f"netprobe {verb} tcp {SERVER4} {port} {1 << 50} & " * flows + "wait"


@contextmanager
def arena() -> Iterator[tuple[LabNode, Traffic]]:
    with TemporaryDirectory() as folder, Lab(Path(folder)) as lab, closing(LabNode(lab)) as node:
        yield node, Traffic(lab)


class Subject:
    """A sandbox's host processes, measured without asking sandboxd."""

    def __init__(self, box: Box) -> None:
        self.box = box
        facts = box.inspect()
        self.shim: int = facts["shim_pid"]
        self.groups = find_cgroups({f"sandboxd-{facts['id']}"})
        self.scratch = box.node.home / "sandboxes" / facts["id"] / "scratch.img"

    def read(self, *names: str) -> str:
        return next(path.read_text() for group in self.groups for name in names
                    if (path := group / name).exists())

    def pids(self) -> list[int]:
        return [self.shim, *map(int, self.read("cgroup.procs").split())]

    def cpu_seconds(self, pids: list[int] | None = None) -> float:
        fields = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
                  for pid in pids or self.pids()]
        return sum(int(row[11]) + int(row[12]) for row in fields) / os.sysconf("SC_CLK_TCK")

    def memory(self) -> int:
        shim = int(process_status(self.shim)["RssAnon"].split()[0]) * 1024
        return int(self.read("memory.current", "memory.usage_in_bytes")) + shim

    def remove(self) -> None:
        self.box.node.ok("rm", "-f", self.box.name)

    def pin(self, core: int) -> None:
        for pid in self.pids():
            for thread in os.listdir(f"/proc/{pid}/task"):
                os.sched_setaffinity(int(thread), {core})


@contextmanager
def sandbox(node: LabNode, *flags: str, name: str = "hostile") -> Iterator[Subject]:
    box = node.create(name, *flags)
    try:
        yield Subject(box)
    finally:
        node.ctl("rm", "-f", name)
