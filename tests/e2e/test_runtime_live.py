"""Commands on a running container, and its live root and binds. runc is the control."""

import json
import os
import signal
import socket
import stat
import subprocess
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

from bundles import OURS, Container, container, ours_only
from harness import MIB, PATIENCE, Node, alive, find_cgroups, finish, read_line, wait_for
from terminal import WATCH_SIZE, Terminal

pytestmark = pytest.mark.root
__all__ = ["container"]


@pytest.fixture(scope="module", params=[OURS, "runc"])
def live(request: pytest.FixtureRequest, shared_node: Node, busybox_root: Path,
         tmp_path_factory: pytest.TempPathFactory) -> Iterator[Container]:
    """Its root is an overlay, as an engine's is."""
    folder = tmp_path_factory.mktemp("live")
    with closing(Container(shared_node, getattr(request, "param"), folder, busybox_root)) as made:
        lower = made.root.rename(folder / "lower")
        for name in ("upper", "work", "rootfs", "volume", "volume/inner", "lower/old", "lower/run"):
            (folder / name).mkdir()
        (folder / "note").write_text("first\n")
        (lower / "run/kept").write_text("copied up\n")
        (lower / "etc/link").symlink_to("../nowhere/yet")
        made.bind(folder / "volume", "/volume")
        made.config["mounts"] += [
            {"destination": "/volume/inner", "type": "tmpfs", "source": "tmpfs"},
            {"destination": "/run", "type": "tmpfs", "source": "tmpfs", "options": ["tmpcopyup"]}]
        made.bind(folder / "volume", "/frozen", "ro")
        made.bind(folder / "note", "/dev/termination-log")
        made.bind(folder / "note", "/etc/link", "ro")
        made.config["linux"]["resources"] = {
            "memory": {"limit": 256 * MIB}, "pids": {"limit": 40}, "cpu": {"shares": 102}}
        subprocess.run(["mount", "-t", "overlay", "overlay", made.root, "-o",
                        f"lowerdir={lower},upperdir={folder}/upper,workdir={folder}/work"],
                       check=True)
        try:
            made.start()
            yield made
        finally:
            made.call("delete", flags=["--force"]).ok()
            subprocess.run(["umount", made.root], check=True)


def cgroup_file(live: Container, *names: str) -> str:
    """The first name is cgroup v1's, and the second v2's."""
    [text] = [file.read_text().strip() for folder in find_cgroups({live.id})
              for name in names for file in folder.glob(name)]
    return text


def test_exec_streams_and_status(live: Container) -> None:
    result = live.sh("wc -c; echo $V $PWD $(id -G) >&2; exit 3", "-e", "V=v", "--cwd", "/etc",
                     "-u", "1234:5", "-g", "77", input=bytes(300_000))
    assert (result.status, result.out, result.err) == (3, "300000\n", "v /etc 5 77\n")


def test_exec_that_cannot_run(live: Container) -> None:
    result = live.call("exec", "nosuch")
    assert result.status == 255 and "executable file not found in" in result.err


def test_a_detached_exec_has_a_pid_that_stands_for_it(live: Container, tmp_path: Path) -> None:
    script = "trap 'echo caught' ALRM; echo ready; while :; do sleep 0.1; done # marked"
    process = {"args": ["sh", "-c", script], "cwd": "/", "env": ["PATH=/bin"]}
    (tmp_path / "process").write_text(json.dumps(process))
    starter = live.spawn("exec", "--process", tmp_path / "process", "--detach", "--pid-file",
                         tmp_path / "pid", live.id)
    assert starter.wait(PATIENCE) == 0 and read_line(starter) == "ready\n"
    pid, main = int((tmp_path / "pid").read_text()), live.state()["pid"]
    for name in ("ns/pid", "ns/net", "ns/mnt"):
        assert os.readlink(f"/proc/{pid}/{name}") == os.readlink(f"/proc/{main}/{name}")
    assert {pid, main} <= set(json.loads(live.call("ps", flags=["--format", "json"]).ok()))
    assert "sleep 600" in live.call("ps").ok()

    os.kill(pid, signal.SIGALRM)
    assert read_line(starter) == "caught\n"
    os.kill(pid, signal.SIGKILL)
    wait_for(lambda: "marked" not in live.sh("ps").ok(), "the process to go")


def test_exec_with_a_terminal(live: Container) -> None:
    path = live.node.scratch / f"console-{live.id}"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        listener.listen()
        live.sh(f"trap 'exit 9' INT; echo up; read go; {WATCH_SIZE}", "-t", "-d",
                "--console-socket", path).ok()
        with listener.accept()[0] as connection:
            _, [master], _, _ = socket.recv_fds(connection, 4096, 1)
    with closing(Terminal(master)) as terminal:
        terminal.expect("up")
        wait_for(lambda: live.sh("stty size </dev/pts/0").out == "41 133\n", "the size")
        terminal.type("\n")
        terminal.expect("41 133")
        terminal.resize(50, 90)
        terminal.expect("50 90")
        terminal.type("\x03")


def test_pause(live: Container) -> None:
    counter = live.spawn("exec", live.id, "sh", "-c", "echo ready; read go; echo ran")
    assert read_line(counter) == "ready\n" and counter.stdin
    live.call("pause").ok()
    try:
        counter.stdin.write(b"\n")
        assert live.state()["status"] == "paused"
        assert "paused" in live.call("exec", "true").err
        with pytest.raises(subprocess.TimeoutExpired):
            counter.wait(0.5)
    finally:
        live.call("resume").ok()
    assert finish(counter).ok() == "ran\n"
    assert live.call("resume").status == 1


def test_limits_update_and_events(live: Container) -> None:
    forks = "sh -c 'for i in $(seq 20); do sleep 1 & done; wait' 2>&1"
    assert cgroup_file(live, "cpu.shares", "cpu.weight") in ("102", "4")
    assert "fork" not in live.sh(forks).out
    changes = {"memory": {"limit": 300 * MIB}, "pids": {"limit": 15},
               "cpu": {"quota": 90000, "period": 100000, "cpus": "0"}}
    finish(live.spawn("update", "--resources", "-", live.id), json.dumps(changes).encode()).ok()
    assert "fork" in live.sh(forks).out
    live.call("update", flags=["--pids-limit", "40"]).ok()
    assert "Cpus_allowed_list:\t0\n" in Path(f"/proc/{live.state()['pid']}/status").read_text()

    event = json.loads(live.call("events", flags=["--stats"]).ok())
    assert (event["type"], event["id"]) == ("stats", live.id)
    assert 290 * MIB < event["data"]["memory"]["usage"]["limit"] <= 300 * MIB
    assert event["data"]["cpu"]["usage"]["total"] > 0 and event["data"]["pids"]["current"] > 0
    [listed] = json.loads(finish(live.spawn("list", "--format=json")).ok())
    assert (listed["id"], listed["status"]) == (live.id, "running")


def test_owners_and_modes_are_real(live: Container) -> None:
    live.sh("cd /old && touch new && chown 7:8 new && chmod 600 new && pwd -P &&"
            "mkdir -m 1777 /volume/open && cp /bin/busybox /old/su && chmod 4755 /old/su").ok()
    assert "Permission denied" in live.sh("cat /old/new", "-u", "9:9").err
    live.sh("touch /volume/open/mine", "-u", "9:10").ok()
    made, mine = (live.root / "old/new").stat(), (live.bundle / "volume/open/mine").stat()
    assert (made.st_uid, made.st_gid, stat.S_IMODE(made.st_mode)) == (7, 8, 0o600)
    assert (mine.st_uid, mine.st_gid) == (9, 10)
    assert (live.root / "old/su").stat().st_mode & stat.S_ISUID

    live.sh("touch /volume/program && chmod 4755 /volume/program").ok()
    assert bool((live.bundle / "volume/program").stat().st_mode & stat.S_ISUID) != live.ours


def test_a_unix_socket_can_be_bound(live: Container) -> None:
    assert "heard" in live.sh(
        "ln -s /old/socket /dev/log; syslogd -n -O /old/heard & sleep 0.1;"
        "until grep -s heard /old/heard; do logger heard; sleep 0.1; done; kill $!").ok()


def test_binds(live: Container) -> None:
    assert live.sh("echo second >>/dev/termination-log; cat /etc/link /run/kept;"
                   "touch /volume/inner/private").ok() == "first\nsecond\ncopied up\n"
    assert (live.bundle / "note").read_text() == "first\nsecond\n"
    assert not (live.bundle / "volume/inner/private").exists()
    assert "Read-only" in live.sh("touch /frozen/x").err
    (live.bundle / "volume/late").write_text("from the host")
    wait_for(lambda: live.sh("cat /frozen/late").out == "from the host", "the host's change")


def test_the_pids_root_is_the_containers(live: Container) -> None:
    root = Path(f"/proc/{live.state()['pid']}/root")
    (root / "volume/copied").write_text("in")
    (root / "copied").write_text("too")
    assert live.sh("cat /volume/copied /copied").ok() == "intoo"
    assert not Path("/copied").exists()


@ours_only
def test_a_read_only_root_is_so_on_the_host(container: Container) -> None:
    container.config["root"]["readonly"] = True
    container.config["process"]["capabilities"] = dict.fromkeys(
        ("bounding", "effective", "permitted"), ["CAP_SYS_ADMIN", "CAP_DAC_OVERRIDE"])
    container.config["linux"].update(
        resources={"devices": [{"allow": True, "access": "rwm"}]},
        devices=[{"path": "/dev/sda", "type": "b", "major": 8, "minor": 0}])
    container.shell("ls /dev/sda /dev/fuse; mount -o remount,rw / && touch /new")
    result = container.run()
    assert result.out == "/dev/fuse\n" and "/new: Read-only" in result.err
    assert container.node.records("mount.denied") and not (container.root / "new").exists()


@ours_only
@pytest.mark.parametrize("by_node", [False, True])
def test_verified_and_sealed(container: Container, by_node: bool) -> None:
    if by_node:
        (container.node.home / "node-policy.json").write_text(
            '{"engines": {"root": "verified", "sealed": true}}')
    container.config["annotations"] = {"dev.sandboxd.root": "live" if by_node else "verified",
                                       "dev.sandboxd.sealed": "false" if by_node else "true"}
    assert read_line(container.start("touch /new && echo ready; sleep 600")) == "ready\n"
    assert "sealed" in container.call("exec", "true").err
    assert not os.listdir(f"/proc/{container.state()['pid']}/root")
    container.call("delete", flags=["--force"]).ok()
    launch = container.node.records("launch")[0]["host"]
    assert launch["engine"]["root"] == "verified" and launch["digests"]["image"]
    assert not (container.root / "new").exists()


@ours_only
def test_a_node_that_lists_images_refuses_a_live_root(container: Container) -> None:
    (container.node.home / "node-policy.json").write_text(
        json.dumps({"images": {"allowed": ["sha256:" + "0" * 64]}}))
    container.run().refused("root", status=1)


@ours_only
def test_the_end_of_the_roots_broker_ends_the_container(container: Container) -> None:
    container.shell("echo ready; sleep 600")
    task = container.launch("run")
    assert read_line(task) == "ready\n"
    [broker] = [pid for pid, name in container.node.processes().items() if "broker" in name]
    os.kill(broker, signal.SIGKILL)
    finish(task).refused("broker")
    assert not alive(broker)
