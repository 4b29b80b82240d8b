"""Sandboxes that stay up: create, exec, ls, inspect, logs, rm, and a daemon that comes and goes."""

import os
import signal

import pytest

from harness import Box, Node, alive, finish, read_line, wait_for


def stop_daemon(node: Node, how: str) -> None:
    pid = node.daemon_pid()
    if how == "shutdown":
        node.ok("shutdown")
    else:
        os.kill(pid, signal.Signals[how])
    wait_for(lambda: not alive(pid), "the daemon to exit")


@pytest.mark.both
def test_create_to_rm(node: Node) -> None:
    box = node.create("dev", "--label", "team=a", "-e", "FROM=create", "-w", "/tmp")
    box.sh("echo $FROM >note").ok()
    assert box.sh("cat /tmp/note; hostname").ok() == "create\ndev\n"

    [listed] = node.json("ls", "--json")
    assert (listed["name"], listed["status"], listed["labels"]) == ("dev", "running", ["team=a"])
    assert ("emulated" in node.ok("ls")) == listed["emulated"]
    facts = box.inspect()
    assert facts["digests"]["image"] == node.json("image", "inspect", "busybox")["digest"]
    assert node.json("inspect", facts["id"])["name"] == "dev"

    node.ctl("create", "--name", "dev", "busybox").refused("already", "dev")
    node.ctl("rm", "dev").refused("running", "rm -f")
    running = box.start("echo ready; sleep 600")
    assert read_line(running) == "ready\n"
    node.ok("rm", "-f", "dev")
    assert finish(running).status == 137
    assert not alive(facts["vmm_pid"]) and node.names() == []


def test_logs_and_stopping(node: Node) -> None:
    box = node.create("job", script="echo out; echo err >&2;"
                      "until [ -e /go ]; do sleep 0.1; done; echo last; exit 5")
    follower = node.start("logs", "-f", "job")
    assert read_line(follower) == "out\n"
    box.sh("touch /go")
    assert finish(follower).ok() == "last\n"
    assert box.wait()["code"] == 5
    box.sh("true").refused("not running")

    node.ok("shutdown")
    logs = node.ctl("logs", "job")
    assert (logs.ok(), logs.err) == ("out\nlast\n", "err\n")
    assert (box.inspect()["status"], box.wait()["code"]) == ("stopped", 5)
    node.ok("rm", "job")


def test_logs_are_bounded(node: Node) -> None:
    node.create("loud", script="head -c 60000000 /dev/zero; echo end").wait()
    logs = node.ctl("logs", "loud")
    assert logs.ok().endswith("\0end\n") and len(logs.stdout) < 30_000_000
    assert "not kept" in logs.err


def test_create_with_a_command_that_cannot_run(node: Node) -> None:
    node.ctl("create", "--name", "typo", "busybox", "nosuch").refused("nosuch", status=127)
    assert node.names() == []


def test_sealed_refuses_exec(node: Node) -> None:
    task = node.start("run", "-i", "--name", "task", "busybox", "sh", "-c", "echo ready; cat")
    assert read_line(task) == "ready\n"
    for box in (node.create("kept", "--sealed"), Box(node, "task")):
        box.sh("true").refused("sealed")
    assert node.records("exec") == []
    finish(task).ok()


def test_concurrent_execs_keep_their_streams_apart(box: Box) -> None:
    tasks = [box.start(f"sleep 1; yes {n} | head -n 20000; exit {n}") for n in range(12)]
    for n, result in enumerate(map(finish, tasks)):
        assert (result.status, result.out) == (n, f"{n}\n" * 20000)


def test_exec_ends_with_its_client(box: Box) -> None:
    task = box.start("echo $$; exec sleep 600")
    pid = int(read_line(task))
    task.kill()
    wait_for(lambda: box.sh(f"test -e /proc/{pid}").status == 1, "the process to go", 20)


def test_image_can_be_removed_under_a_sandbox(node: Node) -> None:
    box = node.create("dev")
    node.ok("image", "rm", "busybox")
    assert box.sh("echo 3 >/proc/sys/vm/drop_caches; head -c 5 /etc/group").ok() == "root:"


def test_first_users_share_one_daemon(node: Node) -> None:
    node.ok("shutdown")
    for client in [node.start("ls") for _ in range(8)]:
        finish(client).ok()
    wait_for(lambda: list(node.processes().values()) == ["sandboxd"], "just one daemon", 10)


@pytest.mark.parametrize("how", ["shutdown", "SIGTERM", "SIGKILL"])
def test_sandboxes_outlive_the_daemon(node: Node, how: str) -> None:
    box = node.create("dev")
    vmm = box.inspect()["vmm_pid"]
    session = box.start("echo ready; cat", "-i")
    assert read_line(session) == "ready\n"
    stop_daemon(node, how)
    assert finish(session, b"still here").ok() == "still here"
    assert box.sh("echo adopted").ok() == "adopted\n"
    assert box.inspect()["vmm_pid"] == vmm
    node.ok("audit", "verify")


@pytest.mark.parametrize("how", ["shutdown", "SIGKILL"])
def test_exit_while_the_daemon_is_away_is_recorded(node: Node, how: str) -> None:
    task = node.start("run", "-i", "--name", "task", "busybox", "sh", "-c",
                      "echo ready; cat; exit 6")
    assert read_line(task) == "ready\n"
    stop_daemon(node, how)
    assert finish(task).status == 6
    [record] = wait_for(lambda: node.records("exit", "task"), "the record")
    assert record["guest"]["code"] == 6
    node.ok("audit", "verify")


def test_everything_killed_at_once(node: Node) -> None:
    """As after a power cut: what was declared stays, as stopped, and the rest goes."""
    box = node.create("kept")
    task = node.start("run", "busybox", "sh", "-c", "echo ready; sleep 600")
    assert read_line(task) == "ready\n"
    shims = [node.json("inspect", name)["shim_pid"] for name in node.names()]
    stop_daemon(node, "SIGKILL")
    for shim in shims:
        os.kill(shim, signal.SIGKILL)
    wait_for(lambda: not node.processes(), "the VMMs to die with their shims")
    assert node.names() == ["kept"]
    assert box.wait()["cause"] == "failure"
    assert len(node.records("exit")) == 2
