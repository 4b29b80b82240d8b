"""What the shim and the daemon cost while a sandbox that has done some work sits idle."""

import re
import time
from collections import Counter
from pathlib import Path

from harness import MIB, threads
from measure import Bench

QUIET_SECONDS = 10
# The kernel's io_uring worker wakes once, five seconds after its last job, to see if it may retire.
SETTLE_SECONDS = 7


def memory(pid: int, fields: str) -> float:
    """In MiB."""
    rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return sum(map(int, re.findall(rf"^(?:{fields}): +(\d+) kB", rollup, re.M))) / 1024


def switches(pid: int) -> Counter[str]:
    """By thread, so that one that retires does not take its count away from the others'."""
    return Counter({f"{status['Name']} ({thread})": int(status["voluntary_ctxt_switches"])
                    + int(status["nonvoluntary_ctxt_switches"])
                    for thread, status in threads(pid).items()})


def run(bench: Bench) -> None:
    box = bench.node.create("idle")
    box.sh("cat", "-i", input=bytes(16 * MIB)).ok()
    shim, daemon = box.inspect()["shim_pid"], bench.node.daemon_pid()
    time.sleep(SETTLE_SECONDS)
    before = switches(daemon)
    time.sleep(QUIET_SECONDS)
    wakeups = switches(daemon) - before

    private, resident = memory(shim, "Private_Clean|Private_Dirty"), memory(daemon, "Rss")
    bench.report("shim memory", f"{private:.2f} MiB private", "under 3 MiB", private < 3)
    bench.report("idle daemon memory",
                 f"{resident:.2f} MiB resident, {memory(daemon, 'Anonymous'):.2f} MiB anonymous",
                 "under 10 MiB resident", resident < 10)
    bench.report("idle daemon wake-ups",
                 ", ".join([f"{wakeups.total()} in {QUIET_SECONDS} s", *wakeups]), "none",
                 not wakeups)
    bench.node.ok("rm", "-f", box.name)
