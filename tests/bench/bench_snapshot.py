"""What an unchanged workspace adds to a second start, and how that grows with its files."""

import json
import shutil
import statistics
from pathlib import Path
from tempfile import TemporaryDirectory

from files import make_tree
from harness import Node, finish
from measure import Bench, seconds

SMALL, LARGE = 100_000, 500_000


def pack(node: Node, project: Path) -> tuple[float, float]:
    """The packer's seconds and peak MiB, on the request that the daemon would send it."""
    into = node.scratch / "snapshot"
    request = {"cache": str(node.home / "snapshots"), "source": str(project), "into": str(into),
               "scrub": True}
    packer = finish(node.spawn("time", "-f", "%e %M",
                               node.build / "lib/sandboxd/sandbox-image", "snapshot"),
                    json.dumps(request).encode())
    packer.ok()
    shutil.rmtree(into)
    elapsed, peak = map(float, packer.err.split())
    return elapsed, peak / 1024


def measure(bench: Bench, project: Path) -> tuple[float, float, float, str]:
    first, first_peak = pack(bench.node, project)
    ours, plain, peak = bench.interleave(
        lambda: seconds(lambda: bench.node.run("true", "--workspace", project).ok()),
        lambda: seconds(lambda: bench.node.run("true").ok()),
        lambda: pack(bench.node, project)[1])
    again = statistics.median(pack(bench.node, project)[0] for _ in range(3))
    return ours - plain, again, peak, (f"+{ours - plain:.2f} s; packer {again:.2f} s, {peak:.0f} "
                                       f"MiB (first: {first:.1f} s, {first_peak:.0f} MiB)")


def run(bench: Bench) -> None:
    with TemporaryDirectory(prefix="sandboxd-bench-") as folder:
        project = Path(folder).resolve()
        *small, figure = measure(bench, make_tree(project, SMALL))
        bench.report("restart, 100,000 files", figure, "under 1 s", small[0] < 1)
        shutil.rmtree(bench.node.home / "snapshots")
        *large, figure = measure(bench, make_tree(project, LARGE, SMALL))
    growth = [after / before for before, after in zip(small, large)]
    bench.report("restart, 500,000 files", figure,
                 "at most 5x (is {:.1f}x; {:.1f}x, {:.1f}x)".format(*growth),
                 growth[0] <= LARGE / SMALL and growth[2] <= LARGE / SMALL)
