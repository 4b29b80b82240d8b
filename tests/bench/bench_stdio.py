"""A task's standard input and output, beside the bare console port."""

import time

from harness import MIB, Box, finish, read_line
from measure import Bench

SIZE = 128 * MIB


def input_rate(box: Box) -> float:
    payload = bytes(SIZE)
    task = box.start("echo ready; dd of=/dev/null bs=128k 2>/dev/null; echo done", "-i")
    assert read_line(task) == "ready\n" and task.stdin
    start = time.perf_counter()
    assert task.stdin.write(payload) == SIZE
    assert finish(task).ok() == "done\n"
    return SIZE / (time.perf_counter() - start)


def output_rate(box: Box) -> float:
    task = box.start(f"echo ready; read go; exec dd if=/dev/zero bs=128k count={SIZE >> 17}", "-i")
    assert read_line(task) == "ready\n" and task.stdin and task.stdout
    total = 0
    start = time.perf_counter()
    task.stdin.write(b"\n")
    while part := task.stdout.read(MIB):
        total += len(part)
    elapsed = time.perf_counter() - start
    finish(task).ok()
    assert total == SIZE
    return SIZE / elapsed


def run(bench: Bench) -> None:
    box = bench.node.create("stdio")
    rates = bench.interleave(lambda: input_rate(box), lambda: bench.bare.link_rate(True, SIZE),
                             lambda: output_rate(box), lambda: bench.bare.link_rate(False, SIZE))
    for what, (ours, peer) in (("stdin", rates[:2]), ("stdout", rates[2:])):
        bench.report(what, f"{ours / peer:.2f}x: {ours / 1e6:.0f} MB/s, "
                     f"bare port {peer / 1e6:.0f} MB/s", "at least 0.5x", ours >= peer / 2)
    bench.node.ok("rm", "-f", box.name)
