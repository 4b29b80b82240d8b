"""A cold `run IMAGE true`, beside bare QEMU booting the same kernel."""

from measure import Bench, seconds


def run(bench: Bench) -> None:
    ours, peer = bench.interleave(lambda: seconds(lambda: bench.node.ok("run", "busybox", "true")),
                                  bench.bare.boot_seconds)
    bench.report("cold run", f"{ours / peer:.2f}x: {ours:.2f} s, bare QEMU {peer:.2f} s",
                 "at most 1.5x", ours <= 1.5 * peer)
