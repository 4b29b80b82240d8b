"""A node on a small filesystem of its own: when that is full, and what is left in its blocks."""

import errno
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

import pytest

from aftermath import MISCHIEF, Files, check, mounted
from harness import MIB, Box, Node, wait_for
from killing import kill

pytestmark = pytest.mark.root

BLOCK = 4096


@pytest.fixture
def node(busybox_root: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Node]:
    image = tmp_path / "disk.img"
    subprocess.run(["/sbin/mkfs.ext4", "-q", "-m", "0", "-b", str(BLOCK), image, "64M"], check=True)
    # Not under tmp_path, which is too long for a socket.
    with tempfile.TemporaryDirectory() as disk, mounted(image, Path(disk)):
        with monkeypatch.context() as patch:
            patch.setattr(tempfile, "tempdir", disk)
            small = Node()
        with closing(small):
            small.ok("image", "import", busybox_root, "busybox")
            yield small
            (small.scratch / "ballast").unlink(missing_ok=True)
    image.unlink()


def fill(node: Node, leaving: int = 0) -> None:
    subprocess.run(["sync", "-f", node.home], check=True)
    with (node.scratch / "ballast").open("ab") as ballast:
        for step in (MIB, BLOCK):
            with pytest.raises(OSError) as failure:
                while True:
                    os.posix_fallocate(ballast.fileno(), ballast.seek(0, os.SEEK_END), step)
            assert failure.value.errno == errno.ENOSPC
        ballast.truncate(ballast.seek(0, os.SEEK_END) - leaving)
    subprocess.run(["sync", "-f", node.home], check=True)


def command_line(pid: int) -> str:
    return Path(f"/proc/{pid}/cmdline").read_text()


def test_reach_ends_and_does_not_begin(node: Node, tmp_path: Path) -> None:
    files = Files(tmp_path / "files")
    box = node.create("dev", "--disk", "32M", *files.flags, "--mount", f"{files.project}:/p")
    writer = box.start("read go; echo x >/out/unrecorded", "-i")
    box.sh(MISCHIEF).ok()
    node.ok("shutdown")
    fill(node)

    # What the log had set aside beyond its reserve goes first.
    while (result := box.sh(f"echo ran # {'x' * 30_000}")).status == 0:
        fill(node)
    result.refused("audit log", "no space")
    assert result.out == ""
    assert b"error" in writer.communicate(b"\n")[1] and not (files.out / "unrecorded").exists()
    node.run("echo ran", "--disk", "32M").refused("space")

    # With no daemon and no room in the spool, the shim starts a daemon for its record. The first
    # loss of a mount frees a block, as the stored grants go.
    for source in (files.top / "ro", files.project):
        broker = next(pid for pid in node.processes() if f"{source}\0" in command_line(pid))
        node.ok("shutdown")
        fill(node)
        kill(broker)
        wait_for(lambda: [*node.home.glob("spool/*.json")] or node.socket.exists(), "the record")
    wait_for(lambda: node.log.read_text().count("its broker ended") == 2, "a daemon", 30)

    for words in (["revoke", "dev", "--mount", "/out"], ["stop", "-t", "0s", "dev"]):
        fill(node)
        node.ok(*words)
        kill(node.daemon_pid())
    fill(node)
    check(node, files)
    assert "/out" not in str(node.api("GET", "/v1/sandboxes/dev/grants")[1])
    node.ok("rm", "dev")
    assert [record["kind"] for record in check(node, files)][-4:] == [
        "revoke", "stop", "exit", "remove"]

    (node.scratch / "ballast").unlink()
    assert node.run("echo ran", "--disk", "32M").ok() == "ran\n"


@pytest.mark.slow
def test_launch_with_every_amount_of_room(node: Node, tmp_path: Path) -> None:
    files = Files(tmp_path / "files")
    for step in count():
        fill(node, BLOCK * (step if step < 16 else (step - 12) * 4))
        result = node.ctl("create", "--name", "dev", "--disk", "16M", "--volume", "v:/v",
                          *files.flags, "busybox")
        check(node, files)
        if result.status == 0:
            break
        print(result.refused())
        assert node.names() == []
        node.ctl("volume", "rm", "v")
    assert step > 4

    flooded = Box(node, "dev").sh("dd if=/dev/urandom of=/file bs=1M count=8 conv=fsync")
    assert flooded.status != 0
    node.ok("rm", "-f", "dev")
    check(node, files)


def memory_holds(pid: int, marker: bytes) -> bool:
    """In the guest's memory, which is the VMM's one mapping of that size that is in use."""
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for found in re.finditer(r"^(\w+)-(\w+) rw-", Path(f"/proc/{pid}/maps").read_text(), re.M):
            start, end = int(found[1], 16), int(found[2], 16)
            with suppress(OSError):
                if 16 * MIB <= end - start <= 256 * MIB and marker in os.pread(
                        memory.fileno(), end - start, start):
                    return True
    return False


def files_holding(node: Node, marker: bytes) -> list[str]:
    return [path.name for path in node.home.rglob("*")
            if path.is_file() and marker in path.read_bytes()]


@pytest.mark.parametrize("end", ["rm", "crash"])
def test_nothing_is_left_for_a_later_sandbox(node: Node, tmp_path: Path, end: str) -> None:
    """The disk is so full that the later one gets the blocks that the earlier one had."""
    marker, flags = b"left-42-behind", ["--name", "dev", "--disk", "16M", "--memory", "128M"]
    fill(node, 12 * MIB)
    task = node.start("run", *flags, "busybox", "sh", "-c",
                      "yes left-$((6*7))-behind | head -c 6000000 | tee /dev/shm/file >/file; "
                      "sync; head -n 1 /file; sleep 600")
    assert task.stdout and task.stdout.readline() == marker + b"\n"
    facts = Box(node, "dev").inspect()
    assert "scratch.img" in files_holding(node, marker) and memory_holds(facts["vmm_pid"], marker)
    if end == "rm":
        node.ok("rm", "-f", "dev")
    else:
        kill(node.daemon_pid(), facts["shim_pid"], facts["vmm_pid"])
    check(node, Files(tmp_path / "files"))

    node.ok("create", *flags, "busybox")
    later = Box(node, "dev")
    later.sh("! test -e /file && ! test -e /dev/shm/file && fallocate -l 4000000 /x && sync").ok()
    assert files_holding(node, marker) == []
    assert not memory_holds(later.inspect()["vmm_pid"], marker)
