"""The speed of a guest on one core, while a hostile one with the default ceilings has another."""

import os
import signal
import statistics
import time

from harness import finish, read_line
from hostile import DISK_FLOOD, FORK_BOMB, MEMORY_HOG, Subject, arena, sandbox
from measure import Bench, seconds

# Some computing, some new processes, and a little writing that must reach the disk.
WORK = ("i=0; while [ $i -lt 12000 ]; do i=$((i + 1)); done; "
        "for i in 1 2 3 4 5; do dd if=/dev/zero of=/work bs=64k count=4 conv=fsync; done")
SETTLE_SECONDS = 0.1


def speed(neighbour: Subject) -> float:
    process = neighbour.box.start(f"echo; {WORK} 2>/dev/null; echo")
    read_line(process)
    elapsed = seconds(lambda: read_line(process))
    finish(process).ok()
    return 1 / elapsed


def kept(bench: Bench, neighbour: Subject, hostile: Subject) -> float:
    """The hostile VMM is stopped and continued in turn, so that drift falls on both alike."""
    vmm = hostile.box.inspect()["vmm_pid"]

    def sample(number: signal.Signals) -> float:
        os.kill(vmm, number)
        time.sleep(SETTLE_SECONDS)
        return speed(neighbour)

    pairs = [(sample(signal.SIGSTOP), sample(signal.SIGCONT)) for _ in range(bench.rounds)]
    return statistics.median(beside / alone for alone, beside in pairs)


def run(bench: Bench) -> None:
    cores = os.sched_getaffinity(0)
    if os.geteuid() != 0 or len(cores) < 2:
        print("neighbour: skipped, since it needs root and two cores")
        return
    # The daemon, and the servers that take the floods, are on the hostile side too.
    os.sched_setaffinity(0, {min(cores)})
    try:
        with arena() as (node, traffic), sandbox(node, name="neighbour") as neighbour:
            neighbour.pin(max(cores))
            speed(neighbour)
            for what, load in (("fork bomb", FORK_BOMB), ("memory hog", MEMORY_HOG),
                               ("disk flood", DISK_FLOOD), ("net flood", traffic.flood(True))):
                with sandbox(node, *traffic.grant) as hostile:
                    hostile.box.start(load)
                    time.sleep(1)
                    before = hostile.cpu_seconds()
                    ratio = kept(bench, neighbour, hostile)
                    used = hostile.cpu_seconds() - before
                bench.report(f"beside a {what}", f"{ratio:.2f}x its speed alone; the load used "
                             f"{used:.1f} s of CPU", "at least 0.9x", ratio >= 0.9)
    finally:
        os.sched_setaffinity(0, cores)
