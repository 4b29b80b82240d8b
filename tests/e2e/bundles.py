"""OCI bundles, and a runtime driven through runc's command line."""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any
from uuid import uuid4

import pytest

from archives import Json
from harness import PATIENCE, Node, Process, Result, Word, find_cgroups, finish, wait_for

OURS = "sandbox-runtime"
CAPABILITIES = [f"CAP_{name}" for name in (
    "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID", "NET_BIND_SERVICE")]


def make_config(args: Sequence[str], id: str) -> Json:
    return {
        "ociVersion": "1.0.2",
        "root": {"path": "rootfs"},
        "process": {"args": list(args), "cwd": "/", "env": ["PATH=/bin"],
                    "user": {"uid": 0, "gid": 0},
                    "capabilities": dict.fromkeys(("bounding", "effective", "permitted"),
                                                  CAPABILITIES)},
        "mounts": [
            {"destination": "/proc", "type": "proc", "source": "proc"},
            {"destination": "/dev", "type": "tmpfs", "source": "tmpfs", "options": ["mode=755"]},
            {"destination": "/dev/pts", "type": "devpts", "source": "devpts",
             "options": ["newinstance", "ptmxmode=0666"]}],
        "linux": {
            "cgroupsPath": id,
            "namespaces": [{"type": kind} for kind in ("pid", "network", "ipc", "uts", "mount")]},
    }


class Container:
    """Change `config` as needed; it is written when the container is created."""

    def __init__(self, node: Node, runtime: str, folder: Path, root: Path) -> None:
        self.node, self.bundle, self.ours = node, folder, runtime == OURS
        self.program: Word = node.build / "bin" / runtime if self.ours else runtime
        self.root = folder / "rootfs"
        self.id = f"test-{uuid4().hex[:12]}"
        self.states = folder / "states"
        self.config = make_config(["true"], self.id)
        shutil.copytree(root, self.root, symlinks=True)

    def shell(self, script: str, **process: Any) -> None:
        self.config["process"].update(args=["sh", "-c", script], **process)

    def spawn(self, *args: Word, **options: Any) -> Process:
        return self.node.spawn(self.program, "--root", self.states, *args, **options)

    def call(self, verb: str, *args: Word, flags: Sequence[Word] = ()) -> Result:
        return finish(self.spawn(verb, *flags, self.id, *args))

    def launch(self, verb: str, *flags: Word, **options: Any) -> Process:
        (self.bundle / "config.json").write_text(json.dumps(self.config))
        return self.spawn(verb, "--bundle", self.bundle, *flags, self.id, **options)

    def run(self, stdin: bytes | None = None) -> Result:
        return finish(self.launch("run"), stdin)

    def start(self, script: str = "sleep 600") -> Process:
        """Leaves it running. The process that it gives has exited, but holds its streams."""
        self.shell(script)
        creator = self.launch("run", "--detach")
        assert creator.wait(PATIENCE) == 0, finish(creator).err
        return creator

    def sh(self, script: str, *flags: Word, input: bytes | None = None) -> Result:
        return finish(self.spawn("exec", *flags, self.id, "sh", "-c", script), input)

    def bind(self, source: Path | str, target: str, *options: str) -> None:
        self.config["mounts"].append({"destination": target, "type": "bind", "source": str(source),
                                      "options": ["rbind", *options]})

    def await_stop(self) -> None:
        wait_for(lambda: str(self.state()["status"]) == "stopped", "the container to stop")

    def state(self) -> Json:
        state: Json = json.loads(self.call("state").ok())
        return state

    def close(self) -> None:
        """Fails if the test's last command left the container behind."""
        left = [*self.states.glob("*"), *find_cgroups({self.id})]
        self.call("delete", flags=["--force"])
        assert not left


@pytest.fixture(params=[OURS, "runc"])
def container(request: pytest.FixtureRequest, node: Node, tmp_path: Path,
              busybox_root: Path) -> Iterator[Container]:
    with closing(Container(node, getattr(request, "param"), tmp_path, busybox_root)) as made:
        yield made


ours_only = pytest.mark.parametrize("container", [OURS], indirect=True)
