"""A node inside namespaces and cgroups of its own, where engines run as on a machine of theirs.

They keep their usual paths, and what they do to /etc, /run, /var, the firewall and cgroups ends
with the rig. It has no route to anywhere. Process ids that its programs print are its own.
"""

import ctypes
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import engine_programs
from harness import Node, Process, Result, Word, finish, read_line, wait_for

CLONE_NEWPID = 0x20000000
CGROUPS = Path("/sys/fs/cgroup")
UNIFIED = (CGROUPS / "cgroup.procs").exists()
PATH = "/usr/sbin:/usr/bin:/usr/local/bin"
RUNTIME = "/usr/local/bin/sandbox-runtime"  # where the files in packaging/ expect it
NETNS = "/run/docker/netns"


def own_cgroups() -> list[Path]:
    """A parent in each hierarchy. Under v2 only the root can hold processes and children both."""
    if UNIFIED:
        return [CGROUPS]
    found = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, names, path = line.split(":", 2)
        top = CGROUPS / (names.removeprefix("name=") or "unified")
        found += [folder for folder in (top / path[1:], top) if folder.exists()][:1]
    return found


def joining(cgroups: list[Path]) -> list[str]:
    """A prefix for commands. Moving a single thread avoids a lock that waits for every CPU."""
    files = [folder / ("tasks" if (folder / "tasks").exists() else "cgroup.procs")
             for folder in cgroups]
    return ["sh", "-ec", "".join(f"echo 0 >{shlex.quote(str(file))}; " for file in files)
            + 'exec "$@"', "join"]


def remove_cgroup(top: Path) -> None:
    def removed() -> bool:
        for folder, _, _ in os.walk(top, topdown=False):
            with suppress(OSError):
                os.rmdir(folder)
        return not top.exists()

    wait_for(removed, f"{top} to empty", 30)


@contextmanager
def children_in(pid: int) -> Iterator[None]:
    """nsenter would fork to enter a pid namespace, and signals would then miss the command."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/self/ns/pid") as ours, open(f"/proc/{pid}/ns/pid") as theirs:
        assert libc.setns(theirs.fileno(), CLONE_NEWPID) == 0, os.strerror(ctypes.get_errno())
        try:
            yield
        finally:
            assert libc.setns(ours.fileno(), CLONE_NEWPID) == 0, os.strerror(ctypes.get_errno())


class Rig(Node):
    """Every command runs inside, and so does sandboxd. `folder` has one path on both sides."""

    def __init__(self, name: str = "rig") -> None:
        self.name = name
        self.services: dict[str, Process] = {}
        with ExitStack() as stack:
            self.base = Path(tempfile.mkdtemp(prefix="sandboxd-rig-"))
            stack.callback(shutil.rmtree, self.base)
            self.folder = self.base / "files"
            self.folder.mkdir()
            self.cgroups = [parent / self.base.name for parent in own_cgroups()]
            for cgroup in self.cgroups:
                cgroup.mkdir()
                stack.callback(remove_cgroup, cgroup)
                for setting in ("cpuset.cpus", "cpuset.mems"):
                    if not UNIFIED and (cgroup / setting).exists():
                        (cgroup / setting).write_text((cgroup.parent / setting).read_text())
            self.boot(stack)
            super().__init__()
            self.install_runtime()
            self.teardown = stack.pop_all()

    def boot(self, stack: ExitStack) -> None:
        command: list[Word] = [
            *joining(self.cgroups), "unshare", "--mount", "--net", "--uts", "--ipc", "--cgroup",
            "--mount-proc", Path(__file__).with_name("rig-init"), self.base,
            engine_programs.debian(), self.name]
        outer = stack.enter_context(subprocess.Popen(
            ["unshare", "--pid", "--fork", "--kill-child", *command], env={"PATH": PATH},
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True))
        assert read_line(outer) == "ready\n", "cannot set up the rig's namespaces"
        self.pid = int(subprocess.check_output(["pgrep", "--parent", str(outer.pid)]))
        self.prefix = [*joining([self.cgroups[0] / "init"] if UNIFIED else self.cgroups),
                       "nsenter", f"--target={self.pid}", "--mount", "--net", "--uts", "--ipc",
                       "--cgroup", f"--wdns={self.base}"]

    def install_runtime(self) -> None:
        """Engines clear the environment, which names the home and the sanitizers' reports."""
        settings = " ".join(f"{name}={shlex.quote(self.env[name])}"
                            for name in ("SANDBOXD_HOME", "ASAN_OPTIONS", "UBSAN_OPTIONS"))
        program = shlex.quote(str(self.build / "bin/sandbox-runtime"))
        self.write(RUNTIME, f'#!/bin/sh\nexport {settings}\nexec {program} "$@"\n').chmod(0o755)
        self.daemon_pid()

    def spawn(self, *command: Word, **options: Any) -> Process:
        for name in [name for name in self.env if name.lower().endswith("_proxy")
                     or name.startswith(("DOCKER_", "CONTAINER", "KUBE", "XDG_"))]:
            del self.env[name]
        self.env.update(PATH=PATH, HOME=str(self.base))
        with children_in(self.pid):
            return super().spawn(*self.prefix, *command, **options)

    def call(self, *command: Word, input: bytes | None = None, **options: Any) -> Result:
        return finish(self.spawn(*command, **options), input)

    def path(self, inside: Word) -> Path:
        """How a test reaches a file of the rig's."""
        return Path(f"/proc/{self.pid}/root{inside}")

    def write(self, inside: Word, text: str) -> Path:
        path = self.path(inside)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.write_text(text)
        return path

    def new_folder(self) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        folder.chmod(0o755)
        return folder

    def serve(self, *command: Word) -> None:
        name = Path(command[0]).name
        with open(self.base / f"{name}.log", "a") as log:
            self.services[name] = self.spawn(*command, stdin=subprocess.DEVNULL, stdout=log,
                                             stderr=log)

    def await_success(self, *command: Word) -> None:
        """Repeats a command until the services answer it."""
        def answered() -> bool:
            for name, service in self.services.items():
                assert service.poll() is None, (self.base / f"{name}.log").read_text()[-3000:]
            return self.call(*command).status == 0

        wait_for(answered, shlex.join(map(str, command)))

    def stop(self, name: str) -> None:
        service = self.services.pop(name)
        service.terminate()
        finish(service)

    def limits(self, pid: int) -> tuple[int, float]:
        """The bytes of memory and the CPUs that a process's own cgroup may use."""
        lines = self.call("cat", f"/proc/{pid}/cgroup").ok().splitlines()
        paths = {name: path for _, names, path in (line.split(":", 2) for line in lines)
                 for name in names.split(",")}

        def read(controller: str, *files: str) -> list[int]:
            folder = self.path(f"{CGROUPS}/{controller}{paths[controller]}")
            return [int(word) for file in files for word in (folder / file).read_text().split()]

        memory, quota, period = read("", "memory.max", "cpu.max") if UNIFIED else (
            read("memory", "memory.limit_in_bytes")
            + read("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"))
        return memory, quota / period

    def kill_vmm(self, name: str) -> None:
        self.call("kill", "-KILL", str(self.json("inspect", name)["vmm_pid"])).ok()

    def footprint(self) -> set[str]:
        """All that a container could leave behind, to compare with the same from before it."""
        found = set()
        for folder in self.path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                found.add(f"process {folder.name} ({(folder / 'comm').read_text().strip()})")
        mounts = Path(f"/proc/{self.pid}/mountinfo").read_text().splitlines()
        found |= {f"mount {line.split()[4]}" for line in mounts}
        found |= {f"cgroup {folder}" for top in self.cgroups for folder, _, _ in os.walk(top)}
        for top in (self.path("/run"), self.home / "sandboxes", self.home / "spool"):
            found |= {f"file {folder}/{name}" for folder, folders, files in os.walk(top)
                      for name in folders + files}
        # These empty files are dockerd's own, and it can lose track of one when a start fails. A
        # namespace that is still bound to one shows among the mounts.
        return {entry for entry in found if not entry.startswith(f"file {self.path(NETNS)}/")}

    def assert_nothing_since(self, before: set[str]) -> None:
        with suppress(AssertionError):
            wait_for(lambda: self.footprint() <= before, "all to go", 90)
        left = sorted(self.footprint() - before)
        assert not left, "\n".join(["left behind:", *left])

    def close(self) -> None:
        with self.teardown:
            try:
                for name in reversed(list(self.services)):
                    self.stop(name)
                super().close()
            finally:
                # A pid namespace does not end until its members' parents have reaped them.
                for process in self.started:
                    with process:
                        process.kill()
