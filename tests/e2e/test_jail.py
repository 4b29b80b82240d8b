"""The VMM's jail as the host's /proc shows it, for root and for an ordinary user."""

import os
import re
import stat
from collections.abc import Callable
from pathlib import Path

import pytest

from harness import NOBODY, Box, Node, descriptors, process_status, threads


def check_jail(box: Box) -> None:
    facts = box.inspect()
    pid = facts["vmm_pid"]
    assert pid in threads(pid)
    for status in threads(pid).values():
        assert (status["Seccomp"], status["NoNewPrivs"]) == ("2", "1")
        for name in ("CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"):
            assert int(status[name], 16) == 0, name
    for name in ("mnt", "pid", "net", "ipc", "uts", "cgroup"):
        assert os.readlink(f"/proc/{pid}/ns/{name}") != os.readlink(f"/proc/self/ns/{name}")
    assert Path(f"/proc/{pid}/environ").read_bytes() == (
        b"LD_PRELOAD=/guest/qemu-preload.so\0" if facts["backend"] == "qemu" else b"")
    assert re.findall(r"(\w+):", Path(f"/proc/{pid}/net/dev").read_text()) == ["lo"]

    root = Path(f"/proc/{pid}/root")
    for absent in ("etc", "home", "proc", "sys", "tmp", "run", "var", "bin/sh", "usr/bin/sh"):
        assert not os.path.lexists(root / absent)
    assert [path.name for path in root.glob("dev/*")] == (
        ["kvm"] if facts["backend"] == "qemu" and not facts["emulated"] else [])
    for mount in Path(f"/proc/{pid}/mountinfo").read_text().splitlines():
        point, options = mount.split()[4:6]
        assert point == "/dev/kvm" or {"ro", "nosuid"} <= set(options.split(",")), mount

    own = rf"{box.node.home}/(images/blobs/\w+\.(layer|erofs)|sandboxes/{facts['id']}/scratch\S*)"
    for link in Path(f"/proc/{pid}/fd").iterdir():
        target = os.readlink(link)
        if re.fullmatch(rf"{box.node.home}/templates/\w+\.img", target):
            # A descriptor's link has the mode that it was opened with.
            assert not link.lstat().st_mode & stat.S_IWUSR
        else:
            assert re.match(rf"socket:|pipe:|anon_inode:|/memfd:|/dev/kvm$|{own}$", target), target


@pytest.mark.root
@pytest.mark.both
def test_jail_under_root(node: Node) -> None:
    boxes = [node.create("one"), node.create("two")]
    check_jail(boxes[0])
    uids = set()
    for box in boxes:
        facts = box.inspect()
        status = process_status(facts["vmm_pid"])
        [uid] = set(status["Uid"].split() + status["Gid"].split())
        assert int(uid) > NOBODY and status["Groups"] == ""
        assert {"own_uid", "seccomp", "empty_root"} <= set(facts["guards"])
        uids.add(uid)
    assert len(uids) == 2


@pytest.mark.both
def test_rootless(build_copy: Path, make_node: Callable[..., Node]) -> None:
    node = make_node(build_copy, NOBODY if os.geteuid() == 0 else None)
    assert node.run("id -u; touch /mine; cat", "-i", input=b"in").ok() == "0\nin"
    box = node.create("dev")
    check_jail(box)
    facts = box.inspect()
    assert set(process_status(facts["vmm_pid"])["Uid"].split()) == {str(node.uid or os.geteuid())}
    assert os.readlink(f"/proc/{facts['vmm_pid']}/ns/user") != os.readlink("/proc/self/ns/user")
    assert "user_namespace" in facts["guards"] and "own_uid" not in facts["guards"]
    node.ok("shutdown")
    assert box.sh("echo adopted").ok() == "adopted\n"
    node.ok("audit", "verify")


@pytest.mark.root
def test_another_users_daemon_is_not_used(build_copy: Path,
                                          make_node: Callable[..., Node]) -> None:
    theirs, ours = make_node(build_copy, NOBODY), make_node(build_copy)
    ours.ctl("ls", env={"SANDBOXD_HOME": str(theirs.home)}).refused("another user")
    ours.scratch.chmod(0o755)
    theirs.ctl("ls", env={"SANDBOXD_HOME": str(ours.home)}).refused("permission denied")


def test_daemon_inherits_nothing_from_its_first_client(node: Node, tmp_path: Path) -> None:
    node.ok("shutdown")
    with open(tmp_path / "held", "w") as held:
        node.ok("ls", pass_fds=[held.fileno()], env={"API_KEY": "hunter2"})
    pid = node.daemon_pid()
    assert held.name not in descriptors(pid)
    assert b"hunter2" not in Path(f"/proc/{pid}/environ").read_bytes()
