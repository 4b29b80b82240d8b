"""Fifty containers come and go, some killed on the way, and the machine is as it was."""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from itertools import cycle, islice

import pytest

from engines import IDLE, IMAGE, Containerd, Engine
from harness import finish, read_line, wait_for
from rig import RUNTIME, Rig

pytestmark = [pytest.mark.root, pytest.mark.slow]

CYCLES = 50
ENDINGS = ["exit", "remove", "paused", "exec", "task"]
# runc has no VMM or shim, and does leave things behind if its `create` is killed.
OUR_ENDINGS = [*ENDINGS, "vmm_pid", "create", "shim_pid", "create"]


def repeat(rig: Rig, runtime: str, one: Callable[[str, float], None]) -> None:
    """`one` takes an ending, and a delay that grows from nothing to about the length of a boot."""
    for ending in ("exit", "exec"):  # An engine makes some things on first use, and keeps them.
        one(ending, 0)
    before = rig.footprint()
    endings = cycle(ENDINGS if runtime == "runc" else OUR_ENDINGS)
    for number, ending in enumerate(islice(endings, CYCLES)):
        one(ending, (number / CYCLES) ** 3)
    rig.assert_nothing_since(before)


def kill_part(rig: Rig, id: str, task: int, part: str) -> None:
    rig.call("kill", "-KILL", str(task if part == "task" else rig.json("inspect", id)[part])).ok()


def kill_create(rig: Rig, id: str, delay: float) -> None:
    """Kills the runtime's `create` some way in, unless it has finished by then."""
    def creators() -> list[str]:
        found = []
        for folder in rig.path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                words = (folder / "cmdline").read_text().split("\0")
                if words[0].endswith("/sandbox-runtime") and {"create", id} <= set(words):
                    found.append(folder.name)
        return sorted(found, key=int)

    with suppress(AssertionError):
        pid = wait_for(creators, "create", 10)[0]
        time.sleep(delay)
        rig.call("kill", "-KILL", pid)


def containerd_cycle(containerd: Containerd, ending: str, delay: float) -> None:
    rig = containerd.rig
    mount = f"--mount=type=bind,src={rig.folder},dst=/shared,options=rbind:rw"
    if ending in ("exit", "create"):
        process = containerd.run("true", flags=["--rm", mount])
        if ending == "create":
            kill_create(rig, containerd.last, delay)
        assert finish(process).status == 0 or ending == "create"
        return
    with containerd.detached(IDLE, mount) as id:
        if ending == "exec":
            process = containerd.exec(id, "echo ready; sleep 600")
            assert read_line(process) == "ready\n"
            containerd.ok("tasks", "kill", "--signal=KILL", id)
            assert finish(process).status != 0
        elif ending == "paused":
            containerd.ok("tasks", "pause", id)
        elif ending != "remove":
            kill_part(rig, id, containerd.task(id)[0], ending)
            wait_for(lambda: containerd.task(id)[1] == "STOPPED", "the task to stop")


def test_containerd(runtime: str) -> None:
    with closing(Rig()) as rig:
        containerd = Containerd(rig)
        containerd.binary = RUNTIME if runtime == "sandboxd" else runtime
        repeat(rig, runtime, partial(containerd_cycle, containerd))


def engine_cycle(engine: Engine, ending: str, delay: float) -> None:
    rig, mount = engine.rig, f"--volume={engine.rig.folder}:/shared"
    if ending == "exit":
        engine.run("true", mount).ok()
    elif ending == "create":
        id = engine.ok("create", "--runtime", engine.runtime, mount, IMAGE, "true").strip()
        process = engine.start("start", "--attach", id)
        kill_create(rig, id, delay)
        finish(process)
        engine.ok("rm", "--force", id)
    elif ending == "exec":
        with engine.detached(IDLE, mount) as container:
            process = container.start("echo ready; sleep 600")
            assert read_line(process) == "ready\n"
            engine.ok("kill", container.name)
            assert finish(process).status != 0
    else:
        with engine.detached(IDLE, mount) as container:
            if ending == "paused":
                engine.ok("pause", container.name)
            elif ending != "remove":
                described = container.inspect()
                kill_part(rig, described["Id"], described["State"]["Pid"], ending)
                assert container.wait() != 0


def test_docker_and_podman(engine: Engine) -> None:
    repeat(engine.rig, engine.runtime, partial(engine_cycle, engine))
