"""Under containerd, beside runc and runsc: a task, an exec, and Python's start on each root."""

import json
import os
import re
import shlex
import statistics
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial

from engines import DEBIAN, IDLE, IMAGE, SNIPPETS, Containerd, debian_archive, new_name
from harness import MIB, Process, Word, finish, read_line
from measure import Bench
from rig import Rig
from starting import await_maker, await_spares, set_policy

VERIFIED = "--annotation=dev.sandboxd.root=verified"
IN_POD = "--annotation=io.kubernetes.cri.container-type=container"
PYTHON = ["python3", "-c", "import argparse, json, logging, subprocess"]
# Entering the rig takes time that is no runtime's, so one shell in there runs and times commands.
STOPWATCH = """while read -r command; do
    start=$EPOCHREALTIME; eval "$command" </dev/null >&2; echo $? $start $EPOCHREALTIME
done"""


def seconds(stopwatch: Process, *command: Word) -> float:
    assert stopwatch.stdin
    stopwatch.stdin.write(f"{shlex.join(map(str, command))}\n".encode())
    status, start, end = read_line(stopwatch).split()
    assert status == "0", command
    return float(end) - float(start)


def measure_overhead(bench: Bench, containerd: Containerd) -> None:
    """A pod's container with a tiny limit is where all that a guest costs falls on the overhead."""
    [declared] = re.findall(r"memory: (\d+)Mi", (SNIPPETS / "runtime-class.yaml").read_text())
    with containerd.detached(IDLE, f"--memory-limit={8 * MIB}", IN_POD) as id:
        finish(containerd.exec(id, "true")).ok()
        rig = containerd.rig
        ceiling = rig.limits(containerd.task(id)[0])[0] / MIB
        used = json.loads(rig.ok("stats", "--json", id))[0]["memory"] / MIB
    bench.report("pod overhead", f"{used:.0f} MiB when idle, and at most {ceiling:.0f} MiB",
                 f"within the declared {declared}", ceiling <= int(declared))


def measure(bench: Bench, rig: Rig, stack: ExitStack) -> None:
    containerd = Containerd(rig)
    timed = partial(seconds, rig.spawn("bash", "-c", STOPWATCH, stderr=None, env={"LC_ALL": "C"}))
    ours = str(rig.build / "bin/sandbox-runtime")
    runsc = "/usr/local/bin/runsc-ptrace"
    # ctr's containers have only loopback, whichever the runtime.
    rig.write(runsc, '#!/bin/sh\nexec runsc --platform=ptrace --network=none "$@"\n').chmod(0o755)
    binaries = (ours, "runc", runsc)

    measure_overhead(bench, containerd)

    def idler(binary: str, image: str, *flags: str) -> str:
        containerd.binary, containerd.image = binary, image
        return stack.enter_context(containerd.detached(IDLE, *flags))

    def run(binary: str) -> float:
        return timed("ctr", "run", "--rm", "--runc-binary", binary, IMAGE, new_name(), "true")

    def exec_in(id: str, *command: str) -> Callable[[], float]:
        return lambda: timed("ctr", "tasks", "exec", "--exec-id", new_name(), id, *command)

    def beside_peers(figures: list[float]) -> str:
        return "{:.2f}x runc: {:.0f} ms, runc {:.0f} ms, runsc {:.0f} ms".format(
            figures[0] / figures[1], *(1000 * figure for figure in figures))

    run(ours)
    await_maker(rig)
    runs = bench.interleave(*(partial(run, binary) for binary in binaries))
    print(f"{'ctr run':24} {beside_peers(runs)}", flush=True)
    set_policy(rig, spares=1)
    run(ours)

    def once_ready(binary: str) -> float:
        await_spares(rig)
        return run(binary)

    runs = bench.interleave(*(partial(once_ready, binary) for binary in binaries))
    print(f"{'ctr run, with a spare':24} {beside_peers(runs)}", flush=True)
    set_policy(rig, spares=0)
    execs = bench.interleave(*(exec_in(idler(binary, IMAGE), "true") for binary in binaries))
    bench.report("ctr exec", beside_peers(execs), "at most 2x", execs[0] <= 2 * execs[1])

    containerd.ok("images", "import", "-", input=debian_archive())

    def first_and_second(*flags: str) -> tuple[float, float]:
        containerd.binary, containerd.image = ours, DEBIAN
        with containerd.detached(IDLE, *flags) as id:
            return exec_in(id, *PYTHON)(), exec_in(id, *PYTHON)()

    samples = [(*first_and_second(), *first_and_second(VERIFIED)) for _ in range(bench.rounds)]
    medians = [statistics.median(column) for column in zip(*samples)]
    for what, (live, verified) in (("first", medians[0::2]), ("second", medians[1::2])):
        bench.report(f"Python's {what} start",
                     f"{live / verified:.2f}x: live root {live:.2f} s, verified {verified:.2f} s",
                     "at most 2x", live <= 2 * verified)
    peers = bench.interleave(*(exec_in(idler(binary, DEBIAN), *PYTHON) for binary in binaries[1:]))
    print("{:24} runc {:.2f} s, runsc {:.2f} s".format("Python under the peers", *peers))


def run(bench: Bench) -> None:
    if os.geteuid() != 0:
        print("engine: skipped, since it needs root")
        return
    with closing(Rig()) as rig, ExitStack() as stack:
        measure(bench, rig, stack)
