"""What the benchmarks share: a node, its peer, and the way that figures are taken and shown."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

from bare import Bare
from harness import Node


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


@dataclass
class Bench:
    node: Node  # has the image "busybox", with pump in it
    bare: Bare
    rounds: int
    missed: int = 0

    def interleave(self, *samplers: Callable[[], float]) -> list[float]:
        """The median of each. They take turns, so that a change in load falls on all alike."""
        rounds = [[sampler() for sampler in samplers] for _ in range(self.rounds)]
        return [statistics.median(samples) for samples in zip(*rounds)]

    def report(self, what: str, figure: str, target: str, met: bool) -> None:
        self.missed += not met
        print(f"{what:24} {figure:54} target {target}: {'met' if met else 'MISSED'}", flush=True)

    def report_rate(self, what: str, ours: float, peer: float) -> None:
        self.report(what, f"{ours / peer:.2f}x: {ours / 1e6:.0f} MB/s, "
                    f"bare port {peer / 1e6:.0f} MB/s", "at least 0.5x", ours >= peer / 2)
