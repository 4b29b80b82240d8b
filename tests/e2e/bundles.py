"""OCI bundles, and a runtime driven through runc's command line."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from uuid import uuid4

from archives import Json
from harness import Node, Process, Result, Word, find_cgroups, finish


def make_config(args: Sequence[str], id: str) -> Json:
    return {
        "ociVersion": "1.0.2",
        "root": {"path": "rootfs"},
        "process": {"args": list(args), "cwd": "/", "env": ["PATH=/bin"],
                    "user": {"uid": 0, "gid": 0}},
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

    def __init__(self, node: Node, program: Word, folder: Path, root: Path) -> None:
        self.node, self.program, self.bundle = node, program, folder
        self.id = f"test-{uuid4().hex[:12]}"
        self.states = folder / "states"
        self.config = make_config(["true"], self.id)
        shutil.copytree(root, folder / "rootfs", symlinks=True)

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

    def state(self) -> Json:
        state: Json = json.loads(self.call("state").ok())
        return state

    def close(self) -> None:
        """Fails if the test's last command left the container behind."""
        left = [*self.states.glob("*"), *find_cgroups({self.id})]
        self.call("delete", flags=["--force"])
        assert not left
