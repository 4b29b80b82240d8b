"""Runs `sandboxctl selftest` as a user would, and looks for all that it leaves behind."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from archives import BUILD, Json
from harness import BACKEND, SETUP, Process, Result, alive, find_cgroups, finish

PATIENCE = 800  # seconds, for every check on a busy machine

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


@contextmanager
def installation() -> Iterator[Path]:
    """A copy of the build that a test may change, and that any user can run."""
    with tempfile.TemporaryDirectory(prefix="sandboxd-build-") as folder:
        os.chmod(folder, 0o755)
        for part in ("bin", "lib"):
            shutil.copytree(BUILD / part, Path(folder, part))
        yield Path(folder)


@dataclass
class Report:
    status: int
    document: Json

    @property
    def checks(self) -> dict[str, Json]:
        return {check["name"]: check
                for group in self.document["groups"] for check in group["checks"]}

    def having(self, *results: str) -> dict[str, list[str]]:
        """The checks with these results, and why."""
        return {name: check["reasons"] for name, check in self.checks.items()
                if check["result"] in results}


class User:
    """Someone with a home of their own, who has agreed to emulation, and a temporary folder."""

    def __init__(self, build: Path = BUILD, uid: int | None = None, backend: str = BACKEND) -> None:
        self.program = build.resolve() / "bin/sandboxctl"
        self.scratch = Path(tempfile.mkdtemp(prefix="sandboxd-user-"))
        self.home, self.temporary, self.reports = (
            self.scratch / name for name in ("home", "tmp", "reports"))
        self.options: dict[str, Any] = {"cwd": self.scratch, "env": {
            **os.environ, "SANDBOXD_HOME": str(self.home), "TMPDIR": str(self.temporary),
            "ASAN_OPTIONS": f"log_path={self.reports}/asan",
            "UBSAN_OPTIONS": f"log_path={self.reports}/ubsan:print_stacktrace=1"}}
        self.cgroups: set[Path] = set()
        for folder in (self.scratch, self.temporary, self.reports):
            folder.mkdir(exist_ok=True)
            folder.chmod(0o755)
            if uid is not None:
                os.chown(folder, uid, uid)
        if uid is not None:
            self.options.update(user=uid, group=uid, extra_groups=[])
        self.ctl(*SETUP, backend).ok()

    def start(self, *args: str, **options: Any) -> Process:
        settings: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE,
                                    "stderr": subprocess.PIPE, "bufsize": 0}
        return subprocess.Popen([self.program, *args], **{**settings, **self.options, **options})

    def ctl(self, *args: str) -> Result:
        return finish(self.start(*args))

    def selftest(self, *names: str) -> Report:
        with self.start("selftest", "--json", *names) as process:
            try:
                out, err = process.communicate(timeout=PATIENCE)
            finally:
                process.kill()
        assert out and not err, err
        return Report(process.returncode, json.loads(out))

    def processes(self) -> dict[int, str]:
        """Those that have our temporary folder, and their children, which may have no variables."""
        parents, found = {}, {}
        for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
            with suppress(OSError):
                name, rest = Path(f"/proc/{pid}/stat").read_text().split("(", 1)[1].rsplit(")", 1)
                parents[pid] = (int(rest.split()[1]), name)
                if f"TMPDIR={self.temporary}".encode() in Path(f"/proc/{pid}/environ").read_bytes():
                    found[pid] = name
        found.update({pid: name for pid, (parent, name) in parents.items() if parent in found})
        return {pid: name for pid, name in found.items() if alive(pid)}

    def note_cgroups(self) -> set[str]:
        """Remembers those that its processes are in now, and gives their names."""
        names: set[str] = set()
        for pid in self.processes():
            with suppress(OSError):
                names |= set(re.findall(r"/(sandboxd-[^/\n]+)$",
                                        Path(f"/proc/{pid}/cgroup").read_text(), re.M))
        if names:
            self.cgroups |= set(find_cgroups(names))
        return names

    def leftovers(self) -> list[str]:
        return [*(f"process {pid} ({name})" for pid, name in self.processes().items()),
                *(f"cgroup {path}" for path in self.cgroups if path.exists()),
                *(f"file {path}" for path in self.temporary.iterdir()),
                *(f"file {path}" for path in self.home.iterdir() if path.name != "settings.json"),
                *(path.read_text() for path in self.reports.iterdir())]

    def close(self) -> None:
        faults = self.leftovers()
        shutil.rmtree(self.scratch, ignore_errors=True)
        assert not faults, "\n".join(["left behind:", *faults])
