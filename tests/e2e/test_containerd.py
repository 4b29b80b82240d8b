"""`ctr run` on a containerd of the tests' own, with sandbox-runtime in place of runc."""

import subprocess
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any
from uuid import uuid4

import pytest

from archives import docker_save
from cases import AWAIT_TERM, CASES
from harness import Node, Process, Word, find_cgroups, finish, read_line, wait_for
from terminal import WATCH_SIZE, Terminal

pytestmark = pytest.mark.root

IMAGE = "localhost/busybox:latest"
CONFIG = """version = 2
root = "{0}/root"
state = "{0}/state"
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
[grpc]
address = "{0}/sock"
"""


class Containerd:
    """It has a mount namespace with an empty /run, since its shims put their sockets there."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.folder = node.scratch / "containerd"
        self.folder.mkdir()
        (self.folder / "config.toml").write_text(CONFIG.format(self.folder))
        with open(self.folder / "log", "w") as log:
            self.process = node.spawn(
                "unshare", "--mount", "sh", "-c",
                'mount -t tmpfs run /run && exec containerd --config "$0"',
                self.folder / "config.toml", stdout=log, stderr=log)
        wait_for((self.folder / "sock").exists, "containerd's socket", 30)
        self.ids: set[str] = set()

    def ctr(self, *args: Word, **options: Any) -> Process:
        return self.node.spawn("nsenter", "--mount", f"--target={self.process.pid}", "ctr",
                               "--address", self.folder / "sock", *args, **options)

    def run(self, *command: str, flags: tuple[str, ...] = (), **options: Any) -> Process:
        self.last = f"test-{uuid4().hex[:12]}"
        self.ids.add(self.last)
        return self.ctr("run", "--rm", "--snapshotter", "native", "--cgroup", self.last,
                        "--runc-binary", self.node.build / "bin/sandbox-runtime", *flags,
                        IMAGE, self.last, *command, **options)

    def close(self) -> None:
        left = finish(self.ctr("containers", "ls", "-q")).ok().split()
        for id in left:
            finish(self.ctr("tasks", "rm", "--force", id))
        self.process.terminate()
        finish(self.process)
        assert not left and not find_cgroups(self.ids)


@pytest.fixture(scope="module")
def containerd(shared_node: Node, busybox_root: Path) -> Iterator[Containerd]:
    layer = subprocess.check_output(["tar", "-C", busybox_root, "-c", "."])
    with closing(Containerd(shared_node)) as engine:
        finish(engine.ctr("images", "import", "--snapshotter", "native", "-"),
               docker_save({IMAGE: [layer]}, {"Env": ["PATH=/bin"]}, legacy=True)).ok()
        yield engine


@pytest.mark.both
def test_task_runs_in_a_guest_and_is_recorded(containerd: Containerd) -> None:
    assert finish(containerd.run("uname", "-r")).ok().startswith("6.12.")
    [launch] = containerd.node.records("launch", containerd.last)
    assert launch["host"]["command"] == ["uname", "-r"]
    containerd.node.ok("audit", "verify")


def test_output_and_status(containerd: Containerd) -> None:
    case = CASES["output-at-exit"]
    case.check(finish(containerd.run("sh", "-c", case.script)))
    assert finish(containerd.run("sh", "-c", "exit 42")).status == 42


def test_input(containerd: Containerd) -> None:
    case = CASES["end-of-input"]
    task = containerd.run("sh", "-c", f"echo ready; {case.script}")
    # ctr forgets an end of input that comes before the task exists.
    assert read_line(task) == "ready\n"
    case.check(finish(task, case.stdin))


def test_terminal(containerd: Containerd) -> None:
    with closing(Terminal()) as terminal:
        task = containerd.run("sh", "-c", f"trap 'exit 9' INT; {WATCH_SIZE}", flags=("-t",),
                              **terminal.attached())
        terminal.expect("41 133")
        terminal.resize(50, 90)
        terminal.expect("50 90")
        terminal.type("\x03")
        assert finish(task).status == 9


@pytest.mark.parametrize("name, status", [("SIGTERM", 7), ("SIGKILL", 137)])
def test_kill(containerd: Containerd, name: str, status: int) -> None:
    task = containerd.run("sh", "-c", AWAIT_TERM)
    assert read_line(task) == "ready\n"
    finish(containerd.ctr("tasks", "kill", "--signal", name, containerd.last)).ok()
    assert finish(task).status == status


@pytest.mark.parametrize("command, words", [("nosuch", "executable file not found in"),
                                            ("/etc/passwd", "permission denied")])
def test_command_cannot_run(containerd: Containerd, command: str, words: str) -> None:
    """ctr exits with 1. The engines above containerd make 127 and 126 of these words."""
    result = finish(containerd.run(command))
    assert result.status == 1 and words in result.err.lower()


def test_host_network_is_refused(containerd: Containerd) -> None:
    result = finish(containerd.run("true", flags=("--net-host",)))
    assert result.status == 1 and "never shared" in result.err
