"""sandbox-runtime's command line. Where runc can run a test, it does, as the control."""

import json
import os
import signal
import socket
from contextlib import closing
from pathlib import Path
from typing import Any

import pytest

from bundles import Container, container, ours_only
from cases import AWAIT_TERM, EXHAUST_MEMORY, Case, each_case, each_unrunnable
from harness import MIB, PATIENCE, alive, find_cgroups, finish, read_line, wait_for
from terminal import WATCH_SIZE, Terminal

pytestmark = pytest.mark.root
__all__ = ["container"]


@each_case
def test_run(container: Container, case: Case) -> None:
    container.shell(case.script, env=["PATH=/bin", *case.env],
                    user={"uid": case.user[0], "gid": case.user[1]})
    case.check(container.run(case.stdin))


@each_unrunnable
def test_command_cannot_run(container: Container, command: str, status: int, words: str) -> None:
    container.config["process"]["args"] = [command]
    result = finish(container.launch("create"))
    assert result.status == 1 and words in result.err.lower()


def test_process_settings(container: Container) -> None:
    container.shell(
        "id -u; id -G; echo $HOME $PWD $$; hostname; ulimit -n; umask;"
        "grep -E 'CapBnd|NoNewPrivs' /proc/self/status; wc -c </etc/group;"
        "touch /tmp/x 2>&1; mkdir /dev/x 2>&1; cat /proc/sys/kernel/msgmax",
        user={"uid": 4242, "gid": 4343, "additionalGids": [77], "umask": 0o27}, cwd="/etc",
        rlimits=[{"type": "RLIMIT_NOFILE", "soft": 100, "hard": 200}], noNewPrivileges=True,
        capabilities={"bounding": ["CAP_KILL"]})
    container.config["hostname"] = "named"
    container.config["root"]["readonly"] = True
    container.config["linux"].update(
        maskedPaths=["/etc/group"], sysctl={"kernel.msgmax": "4321"},
        seccomp={"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [
            {"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO", "errnoRet": 28}]})
    assert container.run().ok().splitlines() == [
        "4242", "4343 77", "/ /etc 1", "named", "100", "0027", "CapBnd:\t0000000000000020",
        "NoNewPrivs:\t1", "0", "touch: /tmp/x: Read-only file system",
        "mkdir: can't create directory '/dev/x': No space left on device", "4321"]


@pytest.mark.both
def test_lifecycle(container: Container, tmp_path: Path) -> None:
    container.shell(AWAIT_TERM)
    container.config["annotations"] = {"a": "b"}
    creator = container.launch("create", "--pid-file", tmp_path / "pid")
    assert creator.wait(PATIENCE) == 0
    state = container.state()
    assert (state["status"], state["bundle"]) == ("created", str(tmp_path))
    assert (state["id"], state["annotations"]) == (container.id, {"a": "b"})
    assert (tmp_path / "pid").read_text() == str(state["pid"])
    assert container.id in Path(f"/proc/{state['pid']}/cgroup").read_text()
    assert os.readlink(f"/proc/{state['pid']}/ns/mnt") != os.readlink("/proc/self/ns/mnt")
    assert "exists" in finish(container.launch("create")).err

    starters = [container.spawn("start", container.id) for _ in range(3 if container.ours else 1)]
    assert [finish(starter).status for starter in starters].count(0) == 1
    assert read_line(creator) == "ready\n"
    assert container.state()["status"] == "running"
    if container.ours:
        container.node.ctl("logs", container.id).refused("the engine's own logs")
    assert container.call("start").status == container.call("delete").status == 1
    container.call("kill").ok()
    container.await_stop()
    assert finish(creator).stderr == b""
    assert "container not running" in container.call("kill", "KILL").err
    container.call("kill", "9", flags=["--all"]).ok()
    container.call("delete").ok()
    assert "does not exist" in container.call("state").err
    container.call("delete", flags=["--force"]).ok()


@pytest.mark.parametrize("name, status", [("TERM", 7), ("SIGKILL", 137)])
def test_kill(container: Container, name: str, status: int) -> None:
    container.shell(AWAIT_TERM)
    task = container.launch("run")
    assert read_line(task) == "ready\n"
    container.call("kill", name).ok()
    assert finish(task).status == status


@pytest.mark.parametrize("verb, flags", [("create", []), ("run", ["--force"])])
def test_delete_ends_it(container: Container, verb: str, flags: list[str]) -> None:
    container.shell("sleep 600")
    assert container.launch(verb, *(["--detach"] if flags else [])).wait(PATIENCE) == 0
    pid = container.state()["pid"]
    container.call("delete", flags=flags).ok()
    assert not alive(pid)


def test_killing_the_pid_ends_it(container: Container) -> None:
    container.shell(AWAIT_TERM)
    task = container.launch("run")
    assert read_line(task) == "ready\n"
    os.kill(container.state()["pid"], signal.SIGKILL)
    assert finish(task).status == 137


def test_console_socket(container: Container) -> None:
    container.shell(f"trap 'exit 9' INT; {WATCH_SIZE}", terminal=True,
                    consoleSize={"height": 41, "width": 133})
    path = container.node.scratch / "console"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        listener.listen()
        finish(container.launch("create", "--console-socket", path)).ok()
        with listener.accept()[0] as connection:
            _, [master], _, _ = socket.recv_fds(connection, 4096, 1)
    with closing(Terminal(master)) as terminal:
        container.call("start").ok()
        terminal.expect("41 133")
        terminal.resize(50, 90)
        terminal.expect("50 90")
        terminal.type("\x03")
        container.await_stop()
    container.call("delete").ok()


def test_out_of_memory(container: Container) -> None:
    container.shell(f"exec {EXHAUST_MEMORY}")
    container.config["linux"]["resources"] = {"memory": {"limit": 128 * MIB, "swap": 128 * MIB}}
    assert finish(container.launch("run", "--keep")).status == 137
    counts = [file.read_text() for folder in find_cgroups({container.id})
              for name in ("memory.oom_control", "memory.events") for file in folder.glob(name)]
    container.call("delete").ok()
    assert "\noom_kill 1\n" in counts[0]


@ours_only
def test_vmm_dies(container: Container) -> None:
    container.shell(AWAIT_TERM)
    task = container.launch("run")
    assert read_line(task) == "ready\n"
    os.kill(container.node.json("inspect", container.id)["vmm_pid"], signal.SIGKILL)
    finish(task).refused("VMM died")


@ours_only
def test_interrupt_during_boot(container: Container) -> None:
    container.shell("sleep 600")
    task = container.launch("run")
    wait_for(lambda: list(container.node.home.glob("sandboxes/*")), "the launch")
    task.send_signal(signal.SIGINT)
    assert finish(task).status == 128 + signal.SIGINT


@ours_only
def test_sample_config(container: Container) -> None:
    finish(container.spawn("spec", "--bundle", container.bundle)).ok()
    container.config = json.loads((container.bundle / "config.json").read_text())
    container.shell("uname -r", terminal=False)
    assert container.run().ok().startswith("6.12.")
    assert container.node.records("launch")[0]["host"]["container"] == container.id


@ours_only
@pytest.mark.parametrize("key, value, words", [
    ("ociVersion", "2.0.0", "ociVersion"),
    ("root.path", "absent", "root.path"),
    ("process", "sh", "process"),
    ("process.args", [], "args"),
    ("process.args", [1], "args"),
    ("process.cwd", "relative", "absolute"),
    ("process.user", {"uid": -1, "gid": 0}, "uid"),
    ("process.terminal", True, "--console-socket"),
    ("process.rlimits", [{"type": "RLIMIT_X", "soft": 1, "hard": 1}], "RLIMIT_X"),
    ("mounts", [{"destination": "/x", "type": "nfs"}], "nfs"),
    ("linux.cgroupsPath", "a/../b", "cgroup"),
    ("linux.namespaces", [{"type": "mount"}], "never shared"),
    ("linux.namespaces", [{"type": "network", "path": "/proc/self/ns/net"}], "never shared"),
    ("linux.namespaces", [{"type": "network", "path": "/proc/self/ns/ipc"}], "not a network"),
    ("linux.namespaces", [{"type": "user"}], "user namespace"),
    ("linux.devices", [{"path": "/dev/sda", "type": "b", "major": 8, "minor": 0}], "host devices"),
    ("linux.resources", {"memory": {"disableOOMKiller": True}}, "disableOOMKiller is refused"),
    ("linux.resources", {"cpu": {"shares": "2"}}, "linux.resources.cpu"),
    ("vm", {"kernel": {"parameters": ["init=/bin/sh"]}}, "vm is refused"),
    ("annotations", {"dev.sandboxd.seald": "true"}, "sealed"),
    ("annotations", {"dev.sandboxd.root": "checked"}, "verified"),
    ("hooks", {"prestart": [{"path": "relative"}]}, "absolute"),
    ("mounts", [{"destination": "/x", "type": "bind", "source": "/etc"}], "system folder"),
    ("mounts", [{"destination": "/x", "type": "bind", "source": "/dev/zero"}], "host devices"),
    ("mounts", [{"destination": "/x", "type": "bind", "source": "absent"}], "not found"),
    ("mounts", [{"destination": "/x", "source": ".", "options": ["bind", "rshared"]}], "rshared"),
    ("linux.resources", {"memory": {"limit": MIB}}, "memory"),
    ("linux.seccomp", {"defaultAction": "SCMP_ACT_X"}, "SCMP_ACT_X"),
])
def test_invalid_config(container: Container, key: str, value: Any, words: str) -> None:
    parent, _, name = key.rpartition(".")
    (container.config[parent] if parent else container.config)[name] = value
    finish(container.launch("create")).refused(words, status=1)


@ours_only
@pytest.mark.parametrize("text", [None, "", '{"ociVersion": ', "[]", "{}"])
def test_unreadable_config_is_logged(container: Container, text: str | None) -> None:
    if text is not None:
        (container.bundle / "config.json").write_text(text)
    log = container.bundle / "log.json"
    finish(container.spawn("--log", log, "--log-format=json", "create", "-b", container.bundle,
                           container.id)).refused("config.json", status=1)
    entry = json.loads(log.read_text())
    assert entry["level"] == "error" and "config.json" in entry["msg"]


@ours_only
@pytest.mark.parametrize("id", ["..", "a/b", ""])
def test_invalid_id(container: Container, id: str) -> None:
    finish(container.spawn("delete", "--force", id)).refused("invalid container ID", status=1)


@ours_only
def test_the_manual_has_the_table_of_fields(container: Container) -> None:
    manual = Path(__file__).parents[2] / "docs/config.md"
    assert manual.read_text().endswith(finish(container.spawn("fields")).ok())


def test_features_and_version(container: Container) -> None:
    features = json.loads(finish(container.spawn("features")).ok())
    assert features["ociVersionMin"] == "1.0.0" and "rro" in features["mountOptions"]
    assert "CAP_KILL" in features["linux"]["capabilities"] and len(features["hooks"]) == 6
    lines = finish(container.spawn("--version")).ok().splitlines()
    assert " version " in lines[0] and lines[1].startswith("commit: ") and "spec: 1." in lines[2]
