"""Kills the daemon, a shim, a VMM or a broker at the steps of launch and teardown."""

import os
import re
import select
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pytest

from aftermath import MISCHIEF, Files, check
from harness import Box, Node, Process, finish, process_status, read_line, wait_for
from killing import gone

# LeakSanitizer cannot run in a process that is being traced.
pytestmark = [pytest.mark.root, pytest.mark.plain]

# Each prints the kind of record that a command's success promises.
LIVES = {
    "task": "ctl run --name $0 $flags busybox sh -c \"$mischief\" $0 && echo exit",
    "secret": "KEY=0123456789 ctl run --name $0 --allow api.test:443 --secret KEY@api.test "
              "busybox true && echo exit",
    "workspace": "ctl run --name $0 --workspace $project busybox touch new >&2 && echo launch && "
                 "ctl rm -f $0 >&2 && echo remove",
    "kept": "ctl create --name $0 --volume $0:/v busybox >&2 && echo launch && "
            "ctl stop -t 0s $0 >&2 && echo exit && ctl start $0 >&2 && "
            "ctl rm -f $0 >&2 && echo remove",
}


def children(pid: int) -> list[int]:
    with suppress(FileNotFoundError, ProcessLookupError):
        return sorted(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))
    return []


@dataclass
class Trial:
    node: Node
    files: Files
    bystander: Box
    number: int = 0

    def find_victim(self, victim: str, daemon: int, held: int) -> int | None:
        """A shim starts its VMM first, and then its brokers."""
        if victim == "daemon":
            return daemon
        parent = int(process_status(held)["PPid"])
        shim = held if parent == daemon else parent
        family = [shim, *children(shim)]
        rank = ["shim", "vmm", "broker"].index(victim)
        return family[rank] if rank < len(family) else None

    def step_through(self, stepper: Process, user: Process, victim: str, daemon: int,
                     is_due: Callable[[str], bool]) -> str | None:
        assert stepper.stdin and stepper.stdout
        while user.poll() is None:
            if not select.select([stepper.stdout], [], [], 0.05)[0]:
                continue
            held, _, step = read_line(stepper).strip().partition(" ")
            with suppress(FileNotFoundError, ProcessLookupError):
                if (pid := self.find_victim(victim, daemon, int(held))) and is_due(step):
                    os.kill(pid, signal.SIGKILL)
                    return step
            stepper.stdin.write(b"\n")
        return None

    def run(self, life: str, victim: str, is_due: Callable[[str], bool]) -> str | None:
        """Gives the step at which the victim was killed, if one was due."""
        node, daemon = self.node, self.node.daemon_pid()
        self.number += 1
        name = f"{life}{self.number}"
        stepper = node.spawn(node.build / "tests/stepper", str(daemon),
                             "sandboxd" if victim == "daemon" else "sandbox-shim")
        assert read_line(stepper) == "ready\n"
        user = node.spawn("sh", "-c", f'ctl() {{ "$program" "$@"; }}; {LIVES[life]}', name, env={
            "program": str(node.build / "bin/sandboxctl"), "flags": " ".join(self.files.flags),
            "mischief": MISCHIEF, "project": str(self.files.project)})
        step = self.step_through(stepper, user, victim, daemon, is_due)
        stepper.kill()
        finish(stepper)
        # Or the next command could still reach it, and lose its reply.
        wait_for(lambda: not step or victim != "daemon" or gone(daemon), "the daemon to end")
        print(f"{name}: killed the {victim} before: {step}")

        result = finish(user)
        assert step or result.status == 0, result.err
        kinds = [record["kind"] for record in check(node, self.files) if record.get("name") == name]
        promised = result.out.split()
        assert set(promised) <= set(kinds), result
        if "launch" in promised:
            assert (name in node.names()) == ("remove" not in kinds)
        if name in node.names():
            node.ok("rm", "-f", name)
        if life == "kept":
            node.ctl("volume", "rm", name)
        assert self.bystander.inspect()["status"] == "running"
        return step


@pytest.fixture(scope="module")
def trial(box: Box, tmp_path_factory: pytest.TempPathFactory) -> Trial:
    return Trial(box.node, Files(tmp_path_factory.mktemp("files")), box)


def at(*patterns: str) -> Callable[[str], bool]:
    """Is due at a step like the last pattern, once steps like the others have passed in turn."""
    left = list(patterns)

    def is_due(step: str) -> bool:
        if re.match(left[0], step):
            left.pop(0)
        return not left

    return is_due


@pytest.mark.parametrize("life, victim, patterns", [
    ("task", "daemon", ["renameat sandbox.json", "io_uring_enter"]),
    ("task", "daemon", ["renameat sandbox.json", "io_uring_enter", "sendmsg", "sendmsg"]),
    ("task", "daemon", ["unlink sandbox.json"]),
    ("kept", "daemon", [r"rename .*\.ext4"]),
    ("kept", "daemon", ["renameat stopped.json"]),
    ("kept", "daemon", ["renameat removed.json", "fsync"]),
    ("task", "shim", ["pivot_root|execve sandbox-vmm"]),
    ("kept", "shim", ["renameat shim.json", "renameat shim.json"]),
    ("task", "vmm", ["execve (qemu|sandbox-vmm)"]),
    ("task", "broker", ["execve sandbox-broker"]),
], ids=lambda value: value if isinstance(value, str) else value[-1])
def test_kill_at_a_telling_step(trial: Trial, life: str, victim: str, patterns: list[str]) -> None:
    assert trial.run(life, victim, at(*patterns))


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("life, victim", [
    ("task", "daemon"), ("task", "shim"), ("task", "vmm"), ("task", "broker"),
    ("secret", "broker"), ("workspace", "daemon"), ("kept", "daemon"), ("kept", "shim")])
def test_kill_at_every_step(trial: Trial, life: str, victim: str) -> None:
    for steps in count():
        if not trial.run(life, victim, at(*[""] * (steps + 1))):
            break
    assert steps > 5
    assert trial.bystander.sh("echo alive").ok() == "alive\n"
