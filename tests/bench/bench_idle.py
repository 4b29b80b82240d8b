"""What the shim and the daemon cost while a sandbox that has done some work sits idle."""

import os
import re
import time
from pathlib import Path

from harness import MIB, process_status
from measure import Bench

QUIET_SECONDS = 10
# The kernel's io_uring worker wakes once, five seconds after its last job, to see if it may retire.
SETTLE_SECONDS = 7


def memory(pid: int, fields: str) -> float:
    """In MiB."""
    rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return sum(map(int, re.findall(rf"^(?:{fields}): +(\d+) kB", rollup, re.M))) / 1024


def switches(pid: int) -> int:
    return sum(int(value) for thread in os.listdir(f"/proc/{pid}/task")
               for name, value in process_status(thread).items() if name.endswith("ctxt_switches"))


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
    bench.report("idle daemon wake-ups", f"{wakeups} in {QUIET_SECONDS} s", "none", wakeups == 0)
    bench.node.ok("rm", "-f", box.name)
