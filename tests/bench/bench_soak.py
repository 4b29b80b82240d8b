"""The daemon's size after a thousand sandboxes, beside its size after the first hundred."""

import time
from contextlib import closing

from harness import Node
from measure import Bench
from roots import make_busybox
from soaking import AT_ONCE, COUNT, SLACK, WARM_UP, grew, soak


def run(bench: Bench) -> None:
    """On a node of its own, which has the shipped policy, and looks for leftovers at its end."""
    with closing(Node()) as node:
        node.ok("image", "import", make_busybox(node.scratch / "busybox"), "busybox")
        start = time.monotonic()
        early, late = soak(node)
        elapsed = time.monotonic() - start
    print(f"{'soak':24} {COUNT:,} in {elapsed:.0f} s, {AT_ONCE} at a time; no failure, no leftover")
    for what in early:
        bench.report(f"  {what}", f"{late[what]:,} at the end, {early[what]:,} after {WARM_UP}",
                     f"{SLACK.get(what, 0)} more at most", not grew(what, early[what], late[what]))
