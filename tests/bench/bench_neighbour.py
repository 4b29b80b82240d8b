"""The speed of a guest on one core, while a hostile one with the default ceilings has another.

Two cores may share a physical one, or its caches. So the peer is the same guest beside a plain
process that only counts, which no sandbox could improve on.
"""

import os
import signal
import statistics
import subprocess
import time
from itertools import pairwise

from hostile import DISK_FLOOD, FORK_BOMB, MEMORY_HOG, Subject, arena, sandbox
from measure import Bench

# Computing, and then new processes whose writes must reach the disk. The guest is honest, and times
# itself, since our own process shares a core with the hostile load.
WORK = """
now() { read time rest </proc/uptime; echo $time; }
now; i=0; while [ $i -lt 15000 ]; do i=$((i + 1)); done
now; for i in 1 2 3 4 5; do dd if=/dev/zero of=/work bs=64k count=4 conv=fsync 2>/dev/null; done
now
"""
SETTLE_SECONDS = 0.1


def kept(bench: Bench, neighbour: Subject, pid: int) -> list[float]:
    """Its speed beside the process, as a share of its speed alone: in all, and for each part.

    The process is stopped and continued in turn, so that drift falls on both alike.
    """
    def sample(number: signal.Signals) -> list[float]:
        os.kill(pid, number)
        time.sleep(SETTLE_SECONDS)
        times = [float(line) for line in neighbour.box.sh(WORK).ok().split()]
        return [times[-1] - times[0], *(end - start for start, end in pairwise(times))]

    rounds = [[alone / beside for alone, beside in zip(sample(signal.SIGSTOP),
                                                       sample(signal.SIGCONT))]
              for _ in range(bench.rounds)]
    return [statistics.median(part) for part in zip(*rounds)]


def describe(total: float, computing: float, writing: float) -> str:
    return f"{total:.2f}x (computing {computing:.2f}x, writing {writing:.2f}x)"


def measure(bench: Bench, core: int) -> None:
    with arena() as (node, traffic), sandbox(node, name="neighbour") as neighbour:
        neighbour.pin(core)
        neighbour.box.sh(WORK).ok()
        with subprocess.Popen(["sh", "-c", "while :; do i=$((i + 1)); done"]) as counter:
            try:
                peer = kept(bench, neighbour, counter.pid)
            finally:
                counter.kill()
        print(f"{'beside a plain process':24} {describe(*peer)}", flush=True)

        for what, load in (("fork bomb", FORK_BOMB), ("memory hog", MEMORY_HOG),
                           ("disk flood", DISK_FLOOD), ("net flood", traffic.flood(True))):
            with sandbox(node, *traffic.grant) as hostile:
                flood = hostile.box.start(load)
                time.sleep(1)
                ours = kept(bench, neighbour, hostile.box.inspect()["vmm_pid"])
                assert flood.poll() is None, f"the {what} has ended"
            bench.report(f"beside a {what}",
                         f"{describe(*ours)}; {ours[0] / peer[0]:.2f}x the peer",
                         "at least 0.9x", ours[0] >= 0.9)


def run(bench: Bench) -> None:
    cores = os.sched_getaffinity(0)
    if os.geteuid() != 0 or len(cores) < 2:
        print("neighbour: skipped, since it needs root and two cores")
        return
    # The daemon, and the servers that take the floods, are on the hostile side too.
    os.sched_setaffinity(0, {min(cores)})
    try:
        measure(bench, max(cores))
    finally:
        os.sched_setaffinity(0, cores)
