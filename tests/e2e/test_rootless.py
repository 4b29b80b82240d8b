"""An ordinary user's day: a uid with no account, a home of its own, and no SANDBOXD_HOME."""

import json
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import pytest

from harness import Box, Node, Process, Word, finish, process_status, wait_for
from installing import installed
from netlab import SERVER4, Lab

pytestmark = [pytest.mark.root, pytest.mark.plain]
UID = 61234


class User(Node):
    """On the client side of a lab, with a strict umask and without the sbin folders."""

    def __init__(self, lab: Lab, build: Path) -> None:
        self.lab = lab
        super().__init__(build, UID, spares=True)

    def set_up(self) -> None:
        self.home = self.scratch / ".local/state/sandboxd"
        self.socket = self.home / "sandboxd.sock"
        self.env = {"HOME": str(self.scratch), "PATH": f"{self.build}/bin:/usr/bin:/bin"}
        self.ok("setup", "--allow-emulation", "--backend", "qemu")

    def spawn(self, *command: Word, **options: Any) -> Process:
        return super().spawn(*self.lab.prefix, f"--setuid={UID}", f"--setgid={UID}", *command,
                             user=0, group=0, umask=0o077, **options)

    def shell(self, script: str) -> str:
        return finish(self.spawn("sh", "-ec", script)).ok()


@pytest.fixture(scope="module")
def user(tmp_path_factory: pytest.TempPathFactory, busybox_root: Path) -> Iterator[User]:
    with (installed() as prefix, Lab(tmp_path_factory.mktemp("lab")) as lab,
          closing(User(lab, prefix)) as made):
        made.ok("image", "import", busybox_root, "busybox")
        yield made


@pytest.fixture(scope="module")
def dev(user: User) -> Box:
    user.shell("mkdir data; echo given >data/file")
    return user.create("dev", "--mount", "data:/data:rw")


def test_a_task_runs_with_no_privilege_anywhere(user: User, dev: Box) -> None:
    assert not re.search("^fail", user.ok("doctor"), re.M)
    assert user.run("id -u; exit 3").status == 3
    assert (user.scratch / ".config/sandboxd").is_dir() and user.socket.is_socket()
    for pid in (user.daemon_pid(), dev.inspect()["shim_pid"], dev.inspect()["vmm_pid"]):
        status = process_status(pid)
        assert set(status["Uid"].split()) == {str(UID)} and int(status["CapEff"], 16) == 0


def test_later_launches_start_from_a_template(user: User) -> None:
    def launch() -> Any:
        user.run("true", "--name", "quick").ok()
        return user.records("launch", "quick")[-1]["host"].get("template")

    assert wait_for(launch, "a launch from a template")


def test_mounts_and_copies_belong_to_the_user(user: User, dev: Box) -> None:
    assert dev.sh("cat /data/file; echo made >/data/new; echo copied >/copy").ok() == "given\n"
    user.ok("cp", "dev:/copy", "copy")
    assert user.shell("cat data/new copy; stat -c %u data/new copy").split() == [
        "made", "copied", str(UID), str(UID)]
    user.ctl("grant", "dev", "--mount", f"{user.home}:/state").refused("cannot")


def test_a_workspace_and_its_report(user: User) -> None:
    user.shell("mkdir project; echo old >project/file")
    user.run("echo new >file", "--name", "fix", "--workspace", "project").ok()
    assert "+new" in user.ok("report", "fix")
    user.ok("apply", "fix")
    assert user.shell("cat project/file; stat -c %u project/file").split() == ["new", str(UID)]
    user.ok("rm", "fix")


def test_a_volume(user: User) -> None:
    user.run("echo kept >/v/file", "--volume", "cache:/v").ok()
    assert user.run("cat /v/file", "--volume", "cache:/v").ok() == "kept\n"


def test_the_network(user: User, dev: Box) -> None:
    user.lab.names["echo.test"] = [SERVER4]
    user.lab.tcp(lambda peer: peer.sendall(b"hello\n"), port=7)
    assert "hello" not in dev.sh("nc echo.test 7").out
    user.ok("grant", "dev", "--allow", "echo.test:7", "--publish", "8080:80")
    assert dev.sh("nc echo.test 7").ok() == "hello\n"
    dev.sh("httpd -h /data").ok()
    assert user.shell("curl -qsS --noproxy '*' http://127.0.0.1:8080/file") == "given\n"


def test_checkpoints(user: User, dev: Box) -> None:
    dev.sh("echo before >/state").ok()
    dev.checkpoint("one")
    dev.sh("echo after >/state").ok()
    dev.roll_back("one")
    for box in (dev, dev.fork("one", "twin")):
        assert box.sh("cat /state /data/file").ok() == "before\ngiven\n"
    user.ok("rm", "-f", "twin")


def test_a_sandbox_outlives_the_daemon_and_is_closed_to_others(user: User, dev: Box) -> None:
    user.ok("shutdown")
    assert dev.sh("echo up").ok() == "up\n"
    assert json.loads(user.ok("stats", "--json", "dev"))[0]["memory"] > 0
    assert "ok" in user.ok("audit", "verify")
    os.chmod(user.scratch, 0o755)
    assert subprocess.run(["ls", user.home], user=UID + 1, capture_output=True).returncode != 0


def test_what_needs_a_cgroup_says_how_to_get_one(user: User) -> None:
    user.run("true", "--cpus", "0.5").refused("cgroup", "systemctl --user")
