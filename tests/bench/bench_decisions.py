"""One decision among the most grants that a sandbox holds, beside a plain scan. See decide.c."""

import subprocess

from measure import Bench


def run(bench: Bench) -> None:
    status = subprocess.call([bench.node.build / "tests/bench-decide"])
    bench.report("a decision", "as above", "under 10 µs, and right", status == 0)
