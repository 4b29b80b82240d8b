"""What a guest is like after a checkpoint, a rollback and a fork."""

import hashlib
import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from archives import BUILD
from folders import fill
from harness import MIB, Box, Node, finish, read_line, wait_for

# Its count is only in its memory. It gives the next for each line that it is sent.
COUNTER = """mkfifo /ask /answer
(n=0; while :; do read line </ask; n=$((n+1)); echo $n >/answer; done) >/dev/null 2>&1 &"""
# Runs each line that it is sent, in one shell, which so keeps its descriptors.
SERVANT = """mkfifo /order /done
(while :; do read -r line </order; eval "$line" >/said 2>&1; echo >/done; done) >/dev/null 2>&1 &"""


def count(box: Box) -> int:
    return int(box.sh("echo >/ask; cat /answer").ok())


def order(box: Box, line: str) -> str:
    return box.sh('printf "%s\\n" "$LINE" >/order; cat /done >/dev/null; cat /said',
                  "-e", f"LINE={line}").ok()


@pytest.fixture(scope="module")
def saved(shared_node: Node) -> Box:
    box = shared_node.create("saved", "--memory", "256M")
    box.sh(f"{COUNTER}\n{SERVANT}").ok()
    box.checkpoint("clean")
    return box


@pytest.fixture
def dev(saved: Box) -> Iterator[Box]:
    """A sandbox with a counter and a servant, as new for each test."""
    yield saved
    for grant in saved.node.json("grant", saved.name, "--json"):
        saved.node.ok("revoke", saved.name, *(["--mount", grant["target"]] if "target" in grant
                                              else ["--publish", str(grant["port"])]))
    saved.roll_back("clean")
    for name in set(saved.node.names()) - {saved.name}:
        saved.node.ok("rm", "-f", name)


def test_rollback_brings_back_memory_and_disk_in_any_order(dev: Box) -> None:
    def state() -> tuple[int, str]:
        return count(dev), dev.sh("cat /file /dev/shm/file 2>/dev/null; true").ok()

    for word in ("one", "two"):
        count(dev)
        dev.sh(f"echo {word} | tee /file >/dev/shm/file; sync").ok()
        dev.checkpoint(word)
    dev.sh("rm -r /file /bin/*").ok()

    dev.roll_back("one")
    assert state() == (2, "one\none\n")
    dev.sh("echo branch >/file").ok()
    dev.checkpoint("branch")
    for tag, expected in [("two", (3, "two\ntwo\n")), ("clean", (1, "")),
                          ("branch", (3, "branch\none\n"))]:
        dev.roll_back(tag)
        assert state() == expected
    listed = dev.node.json("checkpoint", "ls", "--json", dev.name)
    assert {one["tag"]: one.get("parent") for one in listed} == {
        "clean": None, "one": "clean", "two": "one", "branch": "one"}

    # The disk itself, and not only what the guest has cached of it.
    dev.node.ok("stop", "-t", "0s", dev.name)
    dev.node.ok("start", dev.name)
    assert dev.sh("cat /file").ok() == "branch\n"
    dev.node.ok("stop", "-t", "0s", dev.name)
    dev.roll_back("two")
    assert state() == (3, "two\ntwo\n")


def test_the_clock_is_right_and_randomness_is_fresh(dev: Box) -> None:
    time.sleep(3)
    seen = set()
    for box in (dev, dev, dev.fork("clean", "a"), dev.fork("clean", "b")):
        if box is dev:
            dev.roll_back("clean")
        before = time.time()
        now, random = box.sh("date +%s; head -c 16 /dev/urandom | md5sum").ok().splitlines()
        assert before - 1.1 <= int(now) <= time.time()
        seen.add(random)
    assert len(seen) == 4


def test_a_running_exec_ends_with_its_own_cause(dev: Box) -> None:
    sleeper = dev.start("echo started; exec sleep 1234")
    assert read_line(sleeper) == "started\n"
    dev.checkpoint("sleeping")
    assert "sleep 1234" in dev.sh("ps").ok()
    dev.roll_back("sleeping")

    result = finish(sleeper)
    assert result.status == 137 and "rolled back" in result.err
    wait_for(lambda: "sleep 1234" not in dev.sh("ps").ok(), "the exec to be killed")
    assert count(dev) == 1


def test_exec_can_save_first(dev: Box) -> None:
    result = dev.sh("rm -r /bin/*; exit 3", "--checkpoint")
    assert result.status == 3 and result.out == ""
    tag = result.err.split()[-1]
    assert result.err == f"sandboxctl: saved as {tag}\n" and tag.startswith("step-")
    dev.roll_back(tag)
    assert count(dev) == 1


def test_bytes_in_flight_are_neither_lost_nor_taken_for_frames(dev: Box, tmp_path: Path) -> None:
    data = os.urandom(4 * MIB)
    digest = hashlib.md5(data).hexdigest()
    (tmp_path / "data").write_bytes(data)
    dev.node.ok("grant", dev.name, "--mount", f"{tmp_path}:/m")
    dev.sh("while :; do dd if=/m/data iflag=direct bs=256k 2>/dev/null | md5sum; done "
           ">/sums 2>&1 &").ok()

    with ThreadPoolExecutor() as pool:
        echoed = pool.submit(dev.sh, "cat", "-i", input=data * 12)
        tags = [dev.checkpoint() for _ in range(5)]
        assert echoed.result().stdout == data * 12
    for tag in tags:
        dev.roll_back(tag)
        sums = dev.sh("n=$(wc -l </sums); until [ $(wc -l </sums) -gt $n ]; do sleep 0.1; done; "
                      "cat /sums").ok()
        assert set(sums.splitlines()) == {f"{digest}  -"}


def test_open_files_of_a_mount_go_on_working(dev: Box, tmp_path: Path) -> None:
    fill(tmp_path, {"deep/lines": "1\n2\n3\n", "log": "", "same": "same\n", "edited": "old\n",
                    "removed": "x\n"})
    dev.node.ok("grant", dev.name, "--mount", f"{tmp_path}:/m:rw")
    assert order(dev, "cd /m/deep; exec 3<lines 4>>../log 5<../removed; read a <&3; "
                      "cat ../same ../edited; ls ../added").startswith("same\nold\n")
    dev.checkpoint("open")
    assert order(dev, "read a <&3; echo $a; echo first >&4") == "2\n"

    fill(tmp_path, {"edited": "new and longer\n", "added": "added\n"})
    (tmp_path / "removed").unlink()
    dev.roll_back("open")
    for box in (dev, dev.fork("open", "twin")):
        assert order(box, "read a <&3; echo $a; echo again >&4; ls") == "2\nlines\n"
        assert box.sh("cd /m; cat same edited added; ls").ok().split() == [
            "same", "new", "and", "longer", "added", "added", "deep", "edited", "log", "same"]
        assert "Stale" in order(box, "cat <&5")
    assert (tmp_path / "log").read_text() == "first\nagain\nagain\n"
    assert [record["host"]["path"] for record in dev.node.records("mount.write", "twin")] == [
        str(tmp_path / "log")]

    fill(tmp_path, {"same": "watched again\n"})
    wait_for(lambda: dev.sh("cat /m/same").ok() == "watched again\n", "the change to show")


def test_the_grants_are_those_of_the_moment(dev: Box, tmp_path: Path) -> None:
    for name in ("revoked", "narrowed", "later"):
        fill(tmp_path / name, {"f": f"{name}\n"})
    for name in ("revoked", "narrowed"):
        dev.node.ok("grant", dev.name, "--mount", f"{tmp_path}/{name}:/{name}:rw")
    assert order(dev, "exec 3</revoked/f 4>>/revoked/f 5>>/narrowed/f; "
                      "cat /revoked/f") == "revoked\n"
    dev.checkpoint("granted")
    for name in ("revoked", "narrowed"):
        dev.node.ok("revoke", dev.name, "--mount", f"/{name}")
    for name in ("narrowed", "later"):
        dev.node.ok("grant", dev.name, "--mount", f"{tmp_path}/{name}:/{name}")

    dev.roll_back("granted")
    for box in (dev, dev.fork("granted", "twin")):
        assert "revoked\n" not in order(box, "cat <&3; cat /revoked/f 2>/dev/null")
        order(box, "echo x >&4; echo x >&5; echo x >>/narrowed/f")
        assert box.sh("cat /narrowed/f /later/f").ok() == "narrowed\nlater\n"
        assert box.sh("awk '$2 == \"/narrowed\" { print $4 }' /proc/mounts").ok().startswith("ro,")
        assert sorted(grant["target"] for grant in box.inspect()["grants"]) == [
            "/later", "/narrowed"]
    assert [(tmp_path / name / "f").read_text() for name in ("revoked", "narrowed")] == [
        "revoked\n", "narrowed\n"]


def test_connections_are_reset_and_listeners_stay(dev: Box) -> None:
    dev.sh("nc -ll -p 80 -e sh -c 'echo hello; cat; echo >/ended' >/dev/null 2>&1 &").ok()
    wait_for(lambda: ":80 " in dev.sh("netstat -ltn").ok(), "the server")
    dev.node.ok("grant", dev.name, "--publish", "80")
    address = ("127.0.0.1", dev.inspect()["grants"][0]["host_port"])

    with socket.create_connection(address, timeout=60) as client:
        assert client.recv(6) == b"hello\n"
        dev.checkpoint("connected")
        client.sendall(b"x")
        assert client.recv(1) == b"x"
        dev.roll_back("connected")
        with pytest.raises(ConnectionResetError):
            client.recv(1)
    wait_for(lambda: dev.sh("test -e /ended").status == 0, "the guest's end to be reset")
    with socket.create_connection(address, timeout=60) as client:
        assert client.recv(6) == b"hello\n"
    assert dev.node.records("flow.end", dev.name)[0]["host"]["reason"] == "rollback"
    assert dev.fork("connected", "twin").inspect()["grants"] == []


def test_a_fork_is_its_own_sandbox(shared_node: Node, tmp_path: Path) -> None:
    fill(tmp_path, {"kept": "kept\n"})
    parent = shared_node.create("parent", "--workspace", tmp_path, "--memory", "256M",
                                "--label", "team=a")
    parent.sh(f"{COUNTER}\necho before >/workspace/before").ok()
    parent.checkpoint("before")
    assert count(parent) == 1
    child = parent.fork(None, "child")
    parent.sh("echo parent >/workspace/parent").ok()
    child.sh("echo child >/workspace/child").ok()
    assert (count(parent), count(parent), count(child)) == (2, 3, 2)
    assert child.inspect()["labels"] == ["team=a"]
    assert shared_node.records("launch", "child")[0]["host"]["from"]["name"] == "parent"

    def changed(box: Box) -> list[str]:
        return [line[6:] for line in shared_node.ok("diff", box.name).splitlines()
                if line.startswith("+++ b/")]

    assert (changed(parent), changed(child)) == (["before", "parent"], ["before", "child"])
    parent.roll_back("before")
    assert changed(parent) == ["before"]

    shared_node.ok("rm", "-f", "parent")
    grandchild = child.fork(None, "grandchild")
    child.roll_back("before")
    assert (count(child), count(grandchild)) == (1, 3)
    shared_node.ok("apply", "grandchild")
    assert sorted(os.listdir(tmp_path)) == ["before", "child", "kept"]
    shared_node.ok("rm", "-f", "child", "grandchild")


def test_a_sealed_sandbox_goes_on_printing_and_can_end(shared_node: Node, tmp_path: Path) -> None:
    box = shared_node.create("sealed", "--sealed", "--memory", "256M", "--mount", f"{tmp_path}:/m",
                             script="echo up; until [ -e /m/go ]; do sleep 0.1; done; "
                                    "echo done; exit 7")
    wait_for(lambda: shared_node.ok("logs", "sealed"), "its output")
    twin = box.fork(box.checkpoint("up"), "twin")
    box.roll_back("up")
    twin.sh("true").refused("sealed")
    (tmp_path / "go").touch()
    assert (box.wait()["code"], twin.wait()["code"]) == (7, 7)
    assert [shared_node.ok("logs", name) for name in ("sealed", "twin")] == ["up\ndone\n", "done\n"]
    shared_node.ok("rm", "sealed", "twin")


def test_they_need_no_help_from_the_guest(build_copy: Path, make_node: Callable[..., Node],
                                          tmp_path: Path) -> None:
    subprocess.run([Path(__file__).parents[2] / "images/guest/assemble",
                    BUILD / "tests/e2e/guest/rogue-init", build_copy / "lib/sandboxd"], check=True)
    box = make_node(build_copy).create("rogue", "--memory", "256M", "--mount", f"{tmp_path}:/m:rw")
    box.checkpoint("sane")
    hangs = box.start("touch /m/hanging; nc example.com 23")
    wait_for((tmp_path / "hanging").exists, "the guest")
    time.sleep(1)
    unheard = box.start("touch /m/heard", "-e", "PADDING=" + "x" * 100000)
    wait_for(lambda: len(box.node.records("exec")) == 2, "the second exec to be sent")

    box.roll_back(box.checkpoint("hung"))
    assert [finish(process).status for process in (hangs, unheard)] == [137, 137]
    box.checkpoint("still-hung")
    box.roll_back("sane")
    assert box.sh("ls /m").ok() == "hanging\n"


def test_refusals_say_what_to_do(dev: Box) -> None:
    node = dev.node
    node.ctl("checkpoint", dev.name, "clean").refused("already", "--replace")
    node.ctl("checkpoint", dev.name, "../x").refused("cannot be the name")
    node.ctl("rollback", dev.name, "nosuch").refused("no checkpoint named nosuch", "checkpoint ls")
    node.ctl("fork", f"{dev.name}@nosuch", "twin").refused("no checkpoint named nosuch")
    node.ctl("fork", dev.name, dev.name).refused("already a sandbox")
    node.ctl("checkpoint", "rm", dev.name, "nosuch").refused("no checkpoint named nosuch")
    node.ctl("checkpoint", "rm", dev.name, "a/b").refused("no checkpoint named")
    node.ctl("fork", "@clean", "twin").refused("NAME@TAG")

    node.create("volume", "--volume", "v:/v", "--memory", "256M")
    node.ctl("checkpoint", "volume").refused("has a volume")
    node.ok("stop", "-t", "0s", "volume")
    node.ctl("checkpoint", "volume").refused("not running", "sandboxctl start")
    node.ctl("fork", "volume", "twin").refused("not running", "volume@TAG")
    assert sorted(node.names()) == [dev.name, "volume"]
