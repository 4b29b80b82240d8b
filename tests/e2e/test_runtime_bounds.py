"""What a bundle must not reach on the host, and what a later command takes from the container."""

import json
import os
import signal
from pathlib import Path

import pytest

from bundles import Container, container, ours_only
from harness import MIB, alive, find_cgroups, finish, wait_for

pytestmark = pytest.mark.root
__all__ = ["container"]


@ours_only
def test_nothing_is_made_in_a_root_that_may_only_be_read(container: Container) -> None:
    (container.node.home / "node-policy.json").write_text(
        json.dumps({"paths": {"read_only": [str(container.root)]}}))
    container.config["root"]["readonly"] = True
    container.config["mounts"].append({"destination": "/made", "type": "tmpfs"})
    container.run().refused("root", "read-write", status=1)
    assert not (container.root / "made").exists()


@ours_only
def test_a_cgroup_that_holds_another_is_refused(container: Container) -> None:
    container.config["annotations"] = {"io.kubernetes.cri.container-type": "sandbox"}
    container.config["linux"]["cgroupsPath"] = f"{container.id}/inner"
    container.start()
    parents = find_cgroups({container.id})
    container.config["linux"]["cgroupsPath"] = container.id
    (container.bundle / "config.json").write_text(json.dumps(container.config))
    try:
        finish(container.spawn("create", "-b", container.bundle, "outer")).refused(
            "cgroups in it", status=1)
    finally:
        finish(container.spawn("delete", "--force", "outer"))
        container.call("delete", flags=["--force"]).ok()
        for parent in parents:
            parent.rmdir()


@ours_only
def test_inits_namespace_is_the_hosts(container: Container) -> None:
    """The test makes a host of its own, in which the runtime has another namespace than init."""
    container.config["linux"]["namespaces"] = [{"type": "uts", "path": "/proc/1/ns/uts"}]
    (container.bundle / "config.json").write_text(json.dumps(container.config))
    finish(container.node.spawn(
        "unshare", "--pid", "--fork", "--mount-proc", "--uts", "unshare", "--fork",
        "unshare", "--uts", container.program, "--root", container.states, "create",
        "-b", container.bundle, container.id)).refused("host's uts namespace", status=1)


def test_exec_and_update_keep_what_they_do_not_name(container: Container, tmp_path: Path) -> None:
    container.config["process"]["rlimits"] = [{"type": "RLIMIT_NOFILE", "soft": 90, "hard": 90}]
    container.config["linux"]["resources"] = {"cpu": {"quota": 200_000, "period": 200_000}}
    (tmp_path / "process").write_text(json.dumps({
        "args": ["sh", "-c", "grep CapEff /proc/self/status; ulimit -n"], "cwd": "/",
        "env": ["PATH=/bin"]}))
    container.start()
    try:
        seen = container.call("exec", flags=["--process", tmp_path / "process"]).ok().split()
        assert seen[1] == "00000000000004fb"
        # Not every runc carries rlimits over.
        assert seen[2] == "90" or not container.ours

        container.call("update", flags=["--cpu-quota", "150000"]).ok()
        quota, period = (int(word) for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us", "cpu.max")
                         for folder in find_cgroups({container.id})
                         for file in folder.glob(name) for word in file.read_text().split())
        assert quota / period == 0.75
        assert finish(container.spawn("update", "-r", "-", "--memory", "1G", container.id),
                      b'{"memory": 5}').status == 1
    finally:
        container.call("delete", flags=["--force"]).ok()


@ours_only
def test_a_shim_that_hangs_does_not_keep_its_container(container: Container) -> None:
    container.start()
    [name] = container.node.names()
    described = container.node.json("inspect", name)
    os.kill(described["shim_pid"], signal.SIGSTOP)
    container.call("delete", flags=["--force"]).ok()
    assert not alive(described["vmm_pid"]) and container.node.names() == []


@ours_only
def test_an_update_is_refused_whole_and_an_exec_joins_the_cpuset(container: Container) -> None:
    container.config["linux"]["resources"] = {"memory": {"limit": 256 * MIB}, "cpu": {"cpus": "0"}}
    container.start()
    change = {"memory": {"limit": 300 * MIB}, "unified": {"cgroup.kill": "1"}}
    finish(container.spawn("update", "--resources", "-", container.id),
           json.dumps(change).encode()).refused("cgroup.kill", status=1)
    assert container.node.records("update") == []

    pid_file = container.bundle / "exec.pid"
    container.spawn("exec", "--pid-file", pid_file, container.id, "sleep", "600")
    wait_for(pid_file.exists, "the exec")
    assert os.sched_getaffinity(int(pid_file.read_text())) == {0}
    container.call("delete", flags=["--force"]).ok()


@ours_only
def test_one_that_waits_for_its_daemon_is_creating(container: Container) -> None:
    daemon = container.node.daemon_pid()
    os.kill(daemon, signal.SIGSTOP)
    creator = container.launch("create")
    try:
        wait_for(lambda: container.call("state").status == 0, "its state")
        assert container.state()["status"] == "creating"
        creator.kill()
        creator.wait()
        assert container.state()["status"] == "stopped"
    finally:
        os.kill(daemon, signal.SIGCONT)
    container.call("delete").ok()
