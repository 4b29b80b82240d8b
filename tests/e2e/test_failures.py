"""Bad input and sudden deaths. Each gives one clear error; the fixture looks for leftovers."""

import gzip
import json
import os
import signal
import struct
import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest

from archives import digest, file, flip_byte, tarball
from harness import Box, Node, Process, alive, finish, read_line, wait_for

NOISE = tarball([file("noise", os.urandom(200_000))])


def start_task(node: Node) -> Process:
    task = node.start("run", "--name", "task", "busybox", "sh", "-c", "echo ready; sleep 600")
    assert read_line(task) == "ready\n"
    return task


def test_missing_image(node: Node) -> None:
    node.ctl("run", "ghost", "true").refused("no image ghost", "image import")


@pytest.mark.parametrize("data", [b"", b"not an archive" * 100, NOISE[:100_000],
                                  gzip.compress(NOISE)[:-4000]],
                         ids=["empty", "garbage", "cut", "cut-gzip"])
def test_damaged_archive(node: Node, tmp_path: Path, data: bytes) -> None:
    before = set(node.home.glob("images/**/*"))
    (tmp_path / "bad.tar").write_bytes(data)
    node.ctl("image", "import", tmp_path / "bad.tar", "bad").refused("bad.tar")
    assert set(node.home.glob("images/**/*")) == before


def test_interrupted_import(node: Node) -> None:
    before = set(node.home.glob("images/**/*"))
    client = node.start("image", "import", "-", "half")
    assert client.stdin
    client.stdin.write(NOISE[:150_000])
    client.send_signal(signal.SIGINT)
    assert client.wait(30) != 0
    wait_for(lambda: list(node.processes().values()) == ["sandboxd"], "the packer to go", 20)
    assert set(node.home.glob("images/**/*")) == before


def test_broken_or_missing_qemu(node: Node, tmp_path: Path) -> None:
    qemu = tmp_path / "bin/qemu"
    qemu.parent.mkdir()
    (tmp_path / "share/qemu").mkdir(parents=True)
    qemu.write_bytes(Path("/bin/false").read_bytes())
    qemu.chmod(0o755)
    node.ok("setup", "--backend", "qemu", "--qemu", qemu)
    node.run("true").refused("VMM failed", "doctor")
    qemu.unlink()
    node.run("true").refused("QEMU is not installed", str(qemu))


def test_no_kvm_and_no_consent(node: Node) -> None:
    if "with KVM" in node.ok("setup", "--forbid-emulation"):
        pytest.skip("this host has KVM")
    node.run("true").refused("KVM", "not a security boundary", "setup --allow-emulation")
    assert node.records("launch") == []


@pytest.mark.parametrize("text", ["{", '{"version": 99}'])
def test_bad_settings(node: Node, text: str) -> None:
    (node.home / "settings.json").write_text(text)
    node.run("true").refused("settings.json")


@pytest.mark.both
@pytest.mark.parametrize("victim, words", [("vmm_pid", "VMM died"), ("shim_pid", "shim died")])
def test_killed(node: Node, victim: str, words: str) -> None:
    task = start_task(node)
    facts = Box(node, "task").inspect()
    os.kill(facts[victim], signal.SIGKILL)
    finish(task).refused(words)
    [record] = wait_for(lambda: node.records("exit"), "the record")
    assert record["host"]["cause"] == "failure"
    wait_for(lambda: not alive(facts["vmm_pid"]), "the VMM to go")


def test_killed_client(node: Node) -> None:
    start_task(node).kill()
    wait_for(lambda: not node.names(), "the sandbox to go", 20)
    assert node.records("exit")[0]["host"]["cause"] == "killed"


def test_guest_that_reboots(node: Node) -> None:
    node.run("reboot -f; sleep 600", "--timeout", "30s")
    [record] = node.records("exit")
    outcome = record.get("guest", record["host"])
    assert outcome["code"] != 0 and outcome["cause"] != "timeout"


@pytest.mark.parametrize("verb", ["run", "create"])
@pytest.mark.parametrize("moment", ["sandboxes/*", "sandboxes/*/shim.json"])
def test_interrupt_during_boot(node: Node, verb: str, moment: str) -> None:
    task = node.start(verb, "busybox", "sleep", "600")
    wait_for(lambda: list(node.home.glob(moment)), moment)
    task.send_signal(signal.SIGINT)
    assert finish(task).status in (-signal.SIGINT, 128 + signal.SIGINT)
    wait_for(lambda: not list(node.home.glob("sandboxes/*")), "the sandbox to go", 20)


def test_interrupt_after_boot(node: Node) -> None:
    task = start_task(node)
    task.send_signal(signal.SIGINT)
    assert finish(task).status == 128 + signal.SIGINT
    assert node.names() == []


def test_second_interrupt_kills(node: Node) -> None:
    task = node.start("run", "busybox", "sh", "-c",
                      "trap 'echo no' INT; echo ready; while :; do sleep 1; done")
    for line in ("ready\n", "no\n"):
        assert read_line(task) == line
        task.send_signal(signal.SIGINT)
    assert finish(task).status == 128 + signal.SIGKILL


@pytest.mark.parametrize("pattern", ["vmlinux", "init.cpio", "*.layer", "*.erofs"])
def test_changed_byte(build_copy: Path, make_node: Callable[..., Node], pattern: str) -> None:
    node = make_node(build_copy)
    node.run("true").ok()
    [path] = [*build_copy.glob(f"lib/sandboxd/{pattern}"),
              *node.home.glob(f"images/blobs/{pattern}")]
    flip_byte(path)
    node.run("true").refused(path.name, "damaged")
    assert path.name in node.records("refusal")[0]["host"]["error"]["message"]
    assert len(node.records("launch")) == 1


DATA, CREDIT, HELLO, CREATED, EXITED, START = 1, 2, 5, 6, 7, 13


def frame(kind: int, body: bytes = b"", id: int = 0, epoch: int = 1) -> bytes:
    return struct.pack("<HHII", kind, epoch, id, len(body)) + body


GREETING = frame(HELLO, struct.pack("<I", 1), epoch=0)
# What the guest sends first, what it sends once the host has answered, and the host's verdict.
MISDEEDS = {
    "garbage": (b"not a frame at all", b"", "a malformed frame"),
    "other-version": (frame(HELLO, struct.pack("<I", 99), epoch=0), b"", "another version"),
    "exit-before-greeting": (frame(EXITED, bytes(4), 1, epoch=0), b"", "out of turn"),
    "exit-before-start": (GREETING, frame(EXITED, bytes(4), 1), "out of turn"),
    "second-greeting": (GREETING, frame(HELLO, struct.pack("<I", 1)), "out of turn"),
    "unknown-process": (GREETING, frame(CREATED, bytes(12), 99), "out of turn"),
    "command": (GREETING, frame(START, id=1), "a malformed frame"),
    "huge-frame": (GREETING, struct.pack("<HHII", DATA, 1, 5, 2**32 - 1), "a malformed frame"),
    "old-epoch": (GREETING, frame(DATA, b"x", 5, epoch=0), "another epoch"),
}
ROGUE_INIT = """#!/busybox sh
/busybox mkdir -p /dev
/busybox mount -t devtmpfs dev /dev
until [ -e /dev/vport0p1 ]; do /busybox usleep 10000; done
exec 3<>/dev/vport0p1
/busybox cat /first >&3
/busybox head -c 1 <&3 >/dev/null
/busybox cat /second >&3
/busybox sleep 600
"""


@pytest.mark.parametrize("name", MISDEEDS)
def test_guest_that_breaks_the_link(build_copy: Path, make_node: Callable[..., Node],
                                    tmp_path: Path, name: str) -> None:
    """The link's port opens only once, so this guest's root takes the place of init."""
    first, second, verdict = MISDEEDS[name]
    files = {"init": ROGUE_INIT.encode(), "busybox": Path("/bin/busybox").read_bytes(),
             "first": first, "second": second}
    for path, data in files.items():
        (tmp_path / path).write_bytes(data)
        (tmp_path / path).chmod(0o755)
    initramfs = subprocess.check_output(["cpio", "--quiet", "-o", "-H", "newc"], cwd=tmp_path,
                                        input="\n".join(files).encode())
    manifest = build_copy / "lib/sandboxd/guest.json"
    manifest.with_name("init.cpio").write_bytes(initramfs)
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()),
                                    "init.cpio": digest(initramfs)}))

    node = make_node(build_copy)
    node.run("true", "--timeout", "60s").refused("the guest was stopped", verdict)
    [record] = wait_for(lambda: node.records("exit"), "the record")
    assert verdict in record["host"]["error"]["message"]
