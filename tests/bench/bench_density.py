"""A hundred small sandboxes at once."""

import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import MIB, Box
from measure import Bench, seconds
from starting import prime

COUNT = 100
IDLE_SECONDS = 3


def private_mib(pids: list[int]) -> float:
    """Of each sandbox: the pages that no other process maps."""
    rollups = "".join(Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    return sum(map(int, re.findall(r"^Private_\w+: +(\d+) kB", rollups, re.M))) / 1024 / COUNT


def run(bench: Bench) -> None:
    node = bench.node
    names = [f"dense-{number}" for number in range(COUNT)]

    def totals(key: str) -> int:
        return sum(int(item[key]) for item in node.api("GET", "/v1/stats")[1]["sandboxes"])

    prime(node, "--memory", "128M")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        boot = seconds(lambda: list(pool.map(
            lambda name: node.create(name, "--memory", "128M", "--wait", "0s"), names)))
        pids = [described[role] for described in (Box(node, name).inspect() for name in names)
                for role in ("shim_pid", "vmm_pid")]
        time.sleep(IDLE_SECONDS)
        private = private_mib(pids)
        bench.report("idle sandbox's memory", f"{private:.1f} MiB private, shim and VMM",
                     "at most 40 MiB", private <= 40)
        answers = list(pool.map(lambda name: Box(node, name).sh("hostname").ok().strip(), names))
        live = sum(answer == name for answer, name in zip(answers, names))
        bench.report("sandboxes at once", f"{live} answer an exec; started in {boot:.0f} s",
                     str(COUNT), live == COUNT)

        listing, metrics = bench.interleave(lambda: seconds(lambda: node.ok("ls")),
                                            lambda: seconds(lambda: node.ok("metrics")))
        bench.report("ls with those", f"{1000 * listing:.1f} ms; metrics {1000 * metrics:.0f} ms",
                     "under 100 ms", listing < 0.1)
        before = totals("cpu_us")
        time.sleep(IDLE_SECONDS)
        print(f"  idle, they take {(totals('cpu_us') - before) / IDLE_SECONDS / 1e6:.2f} CPUs, "
              f"and after that exec {private_mib(pids):.1f} MiB private each; their cgroups "
              f"and shims are charged {totals('memory') / COUNT / MIB:.0f} MiB each")
        list(pool.map(lambda name: node.ok("rm", "-f", name), names))
