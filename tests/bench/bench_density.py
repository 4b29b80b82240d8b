"""A hundred small sandboxes at once, under the node policy that ships."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

from harness import MIB, Box
from measure import Bench, seconds

COUNT = 100
IDLE_SECONDS = 3


def run(bench: Bench) -> None:
    node = bench.node
    names = [f"dense-{number}" for number in range(COUNT)]

    def totals(key: str) -> int:
        return sum(int(item[key]) for item in node.api("GET", "/v1/stats")[1]["sandboxes"])

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        boot = seconds(lambda: list(pool.map(
            lambda name: node.create(name, "--memory", "128M", "--wait", "0s"), names)))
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
              f"and {totals('memory') / COUNT / MIB:.0f} MiB each")
        list(pool.map(lambda name: node.ok("rm", "-f", name), names))
