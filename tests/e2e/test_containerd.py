"""ctr on a containerd of the tests' own. Each test runs under runc too, as the control."""

import json
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing

import pytest

from cases import AWAIT_TERM, CASES
from engines import FETCH, IDLE, SERVE, Containerd, only_sandboxd, set_up_cni
from harness import MIB, finish, read_line, wait_for
from rig import RUNTIME, Rig
from terminal import WATCH_SIZE, Terminal

pytestmark = pytest.mark.root
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def shared() -> Iterator[Containerd]:
    with closing(Rig()) as rig:
        yield Containerd(rig)


@pytest.fixture
def containerd(shared: Containerd, runtime: str) -> Containerd:
    shared.binary = RUNTIME if runtime == "sandboxd" else runtime
    return shared


@pytest.fixture(scope="module")
def idlers(shared: Containerd) -> Iterator[tuple[ExitStack, dict[str, str]]]:
    with ExitStack() as stack:
        yield stack, {}


@pytest.fixture
def task(containerd: Containerd, idlers: tuple[ExitStack, dict[str, str]]) -> str:
    """The id of one that tests share. It has 256 MiB, and the rig's `folder` at /shared."""
    stack, ids = idlers
    if containerd.binary not in ids:
        ids[containerd.binary] = stack.enter_context(containerd.detached(
            IDLE, f"--memory-limit={256 * MIB}",
            f"--mount=type=bind,src={containerd.rig.folder},dst=/shared,options=rbind:rw"))
    return ids[containerd.binary]


@only_sandboxd
@pytest.mark.both
def test_task_runs_in_a_guest_and_is_recorded(containerd: Containerd) -> None:
    assert finish(containerd.run("uname", "-r")).ok().endswith("-sandboxd\n")
    [launch] = containerd.rig.records("launch", containerd.last)
    assert launch["host"]["command"] == ["uname", "-r"]
    containerd.rig.ok("audit", "verify")


def test_streams_and_status(containerd: Containerd) -> None:
    case = CASES["output-at-exit"]
    process = containerd.run("sh", "-c", f"echo ready; wc -c; {case.script}; exit 42")
    # ctr forgets an end of input that comes before the task exists.
    assert read_line(process) == "ready\n"
    result = finish(process, bytes(5_000_000))
    assert result.status == 42
    assert (result.stdout, result.stderr) == (b"5000000\n" + case.stdout, case.stderr)


@pytest.mark.parametrize("verb", [pytest.param("run", marks=slow), "exec"])
def test_terminal(containerd: Containerd, task: str, verb: str) -> None:
    script = f"trap 'exit 9' INT; {WATCH_SIZE}"
    with closing(Terminal()) as terminal:
        process = (containerd.exec(task, script, "-t", **terminal.attached()) if verb == "exec" else
                   containerd.run("sh", "-c", script, flags=["--rm", "-t"], **terminal.attached()))
        terminal.expect("41 133")
        terminal.resize_until_shown(50, 90)
        terminal.type("\x03")
        assert finish(process).status == 9


@pytest.mark.parametrize("flags, status", [
    (["--signal=TERM"], 7), pytest.param(["--signal=KILL"], 137, marks=slow),
    pytest.param(["--signal=KILL", "--all"], 137, marks=slow)], ids=["term", "kill", "all"])
def test_kill(containerd: Containerd, flags: list[str], status: int) -> None:
    process = containerd.run("sh", "-c", AWAIT_TERM)
    assert read_line(process) == "ready\n"
    containerd.ok("tasks", "kill", *flags, containerd.last)
    assert finish(process).status == status


@slow
@only_sandboxd
def test_signal_just_after_the_start_finds_its_handler(containerd: Containerd) -> None:
    with containerd.detached(f"sleep 0.5; {AWAIT_TERM}") as id:
        containerd.ok("tasks", "kill", id)
        wait_for(lambda: containerd.task(id)[1] == "STOPPED", "the task to stop", 20)


def test_exec(containerd: Containerd, task: str) -> None:
    result = finish(containerd.exec(task, "echo a; sleep 1; echo b >&2; exit 3"))
    assert (result.status, result.out, result.err) == (3, "a\n", "b\n")


@pytest.mark.parametrize("name, status", [("TERM", 7), ("KILL", 137)])
def test_kill_an_exec(containerd: Containerd, task: str, name: str, status: int) -> None:
    script = "trap 'exit 7' TERM; echo $$; while :; do sleep 0.1; done"
    process = containerd.exec(task, script)
    pid = int(read_line(process))
    containerd.ok("tasks", "kill", f"--signal={name}", "--exec-id", containerd.last, task)
    assert finish(process).status == status
    wait_for(lambda: finish(containerd.exec(task, f"kill -0 {pid}")).status, "it to be gone", 20)


def test_pause(containerd: Containerd, task: str) -> None:
    ticks = containerd.rig.new_folder() / "ticks"
    process = containerd.exec(task, f"cd /shared/{ticks.parent.name}; "
                              "until [ -e end ]; do echo >>ticks; usleep 20000; done")
    wait_for(ticks.exists, "the first tick")
    containerd.ok("tasks", "pause", task)
    try:
        assert containerd.task(task)[1] == "PAUSED"
        before = ticks.stat().st_size
        time.sleep(1)
        assert ticks.stat().st_size == before
    finally:
        containerd.ok("tasks", "resume", task)
    wait_for(lambda: ticks.stat().st_size > before, "the next tick")
    ticks.with_name("end").touch()
    finish(process).ok()


@slow
def test_paused_task_can_be_removed(containerd: Containerd) -> None:
    with containerd.detached(IDLE) as id:
        containerd.ok("tasks", "pause", id)
        containerd.ok("tasks", "rm", "--force", id)


def test_metrics_follow_the_workload(containerd: Containerd, task: str) -> None:
    def usage() -> tuple[int, int, float]:
        shown = json.loads(containerd.ok("tasks", "metrics", "--format=json", task))
        memory, cpu = shown["memory"], shown["cpu"]
        if "usage_usec" in cpu:  # cgroup v2
            return memory["usage_limit"], memory["usage"], cpu["usage_usec"] / 1e6
        return memory["usage"]["limit"], memory["usage"]["usage"], cpu["usage"]["total"] / 1e9

    _, memory, cpu = usage()
    finish(containerd.exec(task, "dd if=/dev/zero of=/dev/shm/held bs=1M count=48; "
                           "(ulimit -t 1; while :; do :; done); true")).ok()
    limit, more_memory, more_cpu = usage()
    assert limit == 256 * MIB and more_memory > memory + 24 * MIB and more_cpu > cpu + 0.1
    assert str(containerd.task(task)[0]) in containerd.ok("tasks", "ps", task).split()


def test_task_outlives_containerd_and_sandboxd(containerd: Containerd, task: str) -> None:
    rig, before = containerd.rig, containerd.task(task)
    finish(containerd.exec(task, "echo kept >/dev/shm/mark")).ok()
    rig.stop("containerd")
    rig.call("kill", "-KILL", str(rig.daemon_pid())).ok()
    containerd.serve()
    assert containerd.task(task) == before
    assert finish(containerd.exec(task, "cat /dev/shm/mark")).ok() == "kept\n"


def test_interface_added_between_create_and_start(containerd: Containerd) -> None:
    rig = containerd.rig
    set_up_cni(rig, "10.77.0.0/24")
    process = containerd.run("sh", "-c", f"ip -o -4 address | grep -o '10[.0-9]*/24'; "
                             f"{SERVE.format(80)}; read end", flags=["--rm", "--cni"])
    address = read_line(process).partition("/")[0]
    assert address.startswith("10.77.0.")
    assert rig.call("busybox", "sh", "-c", FETCH.format(address)).ok() == "served\n"
    finish(process, b"\n").ok()


@slow
@pytest.mark.parametrize("command, words", [("nosuch", "executable file not found in"),
                                            ("/etc/passwd", "permission denied")])
def test_command_cannot_run(containerd: Containerd, command: str, words: str) -> None:
    """ctr exits with 1. The engines above containerd make 127 and 126 of these words."""
    result = finish(containerd.run(command))
    assert result.status == 1 and words in result.err.lower()


@only_sandboxd
def test_host_network_is_refused(containerd: Containerd) -> None:
    result = finish(containerd.run("true", flags=["--rm", "--net-host"]))
    assert result.status == 1 and "network namespace" in result.err
